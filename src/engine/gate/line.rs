//! The requests that wait at one gate, filed by what they wait for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use tokio::sync::oneshot;

use crate::policy::admission::{Basis, Blocker, Denial, Grant, Limit, Ticket, Wait};
use crate::policy::cost::Cost;
use crate::policy::share::{Share, Turns};
use crate::policy::{FOREVER, Named, Priority, WaitCause};

/// New interactive requests may go ahead of a large one until they have taken this share of what it needs.
const MOST_OVERTAKEN: f64 = 0.5;

pub type Admittance = Result<Grant, Denial>;
/// With what the request last waited for.
pub type Answer = (Blocker, WaitCause, Admittance);

/// Sorts by priority, then by age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WaiterId {
    priority: Priority,
    arrived: Instant,
    number: u64,
}

pub struct Candidate {
    pub lane: usize,
    pub ticket: Ticket,
}

struct Waiter {
    candidate: Candidate,
    blocker: Blocker,
    cause: WaitCause,
    until: Instant,
    is_hold: bool,
    /// It is a first attempt, and began by waiting for a fact.
    came_from_fact: bool,
    /// What has gone ahead of it, as a share of its own cost.
    overtaken: f64,
    answer: oneshot::Sender<Answer>,
}

#[derive(Default)]
struct Waiters {
    /// A caller has hung up in it. From then on, the one who came last is the likeliest to be there for the reply.
    serves_newest_first: bool,
    is_stopped: bool,
    callers: BTreeMap<Share, CallersPlaces>,
    count: usize,
    turns: Turns,
    /// Each caller's first request: in the order of the callers' turns, and in that of the line.
    by_turn: BTreeSet<(u64, WaiterId, Share)>,
    firsts: BTreeSet<WaiterId>,
    timer: Option<Instant>,
}

impl Waiters {
    /// For a change to one caller's places or its turn.
    fn change(&mut self, share: Share, change: impl FnOnce(&mut CallersPlaces, &mut Turns)) {
        let own = self.callers.entry(share).or_default();
        if let Some(first) = own.places.first() {
            self.by_turn.remove(&(own.turn, *first, share));
            self.firsts.remove(first);
        }
        self.count -= own.places.len();
        change(own, &mut self.turns);
        self.count += own.places.len();
        match own.places.first() {
            Some(first) => {
                own.turn = self.turns.next_of(share);
                self.by_turn.insert((own.turn, *first, share));
                self.firsts.insert(*first);
            }
            None => drop(self.callers.remove(&share)),
        }
    }
}

#[derive(Default)]
struct CallersPlaces {
    places: BTreeSet<WaiterId>,
    per_priority: [usize; Priority::ALL.len()],
    /// As it is filed. A caller whose weight a reload has changed is here twice, and the turns of each move both on.
    turn: u64,
}

/// How much of the line each tenant, or each path, holds.
#[derive(Default)]
struct Shares {
    members: BTreeMap<u64, BTreeSet<WaiterId>>,
    by_size: BTreeSet<(usize, u64)>,
}

impl Shares {
    fn change(&mut self, key: u64, change: impl FnOnce(&mut BTreeSet<WaiterId>) -> bool) {
        let members = self.members.entry(key).or_default();
        self.by_size.remove(&(members.len(), key));
        change(members);
        if members.is_empty() {
            self.members.remove(&key);
        } else {
            self.by_size.insert((members.len(), key));
        }
    }

    /// The last request of the largest holder, if that holds more than `key` would with one more.
    fn last_of_larger(&self, key: u64) -> Option<WaiterId> {
        let &(size, largest) = self.by_size.last()?;
        let own = self.members.get(&key).map_or(0, BTreeSet::len);
        self.members.get(&largest)?.last().copied().filter(|_| size > own + 1)
    }
}

#[derive(Default)]
struct LaneShares {
    count: usize,
    callers: BTreeMap<Share, BTreeSet<WaiterId>>,
    tenants: Shares,
    paths: Shares,
}

#[derive(Default)]
pub struct Line {
    waiters: BTreeMap<WaiterId, Waiter>,
    queues: BTreeMap<Blocker, Waiters>,
    timers: BTreeSet<(Instant, Blocker)>,
    /// When each will have waited as long as it may.
    deadlines: BTreeSet<(Instant, WaiterId)>,
    lanes: BTreeMap<usize, LaneShares>,
    joined: u64,
}

impl Line {
    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub fn blockers(&self) -> Vec<Blocker> {
        self.queues.keys().copied().collect()
    }

    pub fn waiting_in(&self, lane: usize) -> usize {
        self.lanes.get(&lane).map_or(0, |shares| shares.count)
    }

    pub fn first_of(&self, blocker: Blocker) -> Option<WaiterId> {
        self.queues.get(&blocker)?.firsts.first().copied()
    }

    pub fn len_of(&self, blocker: Blocker) -> usize {
        self.queues.get(&blocker).map_or(0, |queue| queue.count)
    }

    /// How many would be served before a new request: those of its own caller that are at least as urgent, and the turns
    /// that the other callers get meanwhile.
    pub fn ahead(&self, blocker: Blocker, newcomer: &Ticket) -> usize {
        let Some(Waiters { callers, serves_newest_first: false, .. }) = self.queues.get(&blocker) else {
            return 0;
        };
        let as_urgent =
            |own: &CallersPlaces| own.per_priority.iter().take(newcomer.priority as usize + 1).sum();
        let own = callers.get(&newcomer.share).map_or(0, as_urgent);
        let others = callers.iter().filter(|(share, _)| **share != newcomer.share).map(|(share, theirs)| {
            theirs.places.len().min((newcomer.share.weighed(own) / share.weighed(1)) as usize)
        });
        own + others.sum::<usize>()
    }

    pub fn queue(&self, blocker: Blocker) -> impl DoubleEndedIterator<Item = (WaiterId, &Candidate)> {
        let callers = self.queues.get(&blocker).into_iter().flat_map(|queue| queue.callers.values());
        callers.flat_map(|own| &own.places).filter_map(|place| Some((*place, self.candidate(*place)?)))
    }

    /// The next to be served, of those that are at least so urgent. The callers take turns, and each one's most urgent
    /// request goes first: the oldest of those, or the newest.
    pub fn head(&self, blocker: Blocker, least_urgent: Priority) -> Option<(WaiterId, &Candidate)> {
        let Waiters { callers, by_turn, firsts, serves_newest_first, .. } = self.queues.get(&blocker)?;
        firsts.first().filter(|first| first.priority <= least_urgent)?;
        let &(_, mut head, share) = by_turn.iter().find(|(_, first, _)| first.priority <= least_urgent)?;
        if *serves_newest_first {
            head = *callers
                .get(&share)?
                .places
                .range(..WaiterId { arrived: head.arrived + FOREVER, ..head })
                .next_back()?;
        }
        Some((head, self.candidate(head)?))
    }

    /// Small requests would take each bit of room as it came, and starve a large one. So they stay behind the first in a
    /// queue, if that came earlier and needs more. A request that is not in line yet has no `place`.
    pub fn is_behind(&self, blocker: Blocker, ticket: &Ticket, place: Option<WaiterId>) -> bool {
        self.larger_first(blocker, ticket, place).is_some_and(|(first, share)| {
            let overtaken = self.waiters.get(&first).map_or(0.0, |waiter| waiter.overtaken);
            place.is_some() || ticket.priority != Priority::Interactive || overtaken + share > MOST_OVERTAKEN
        })
    }

    /// A new request has gone without waiting in this queue.
    pub fn record_overtaking(&mut self, blocker: Blocker, ticket: &Ticket) {
        if let Some((first, share)) = self.larger_first(blocker, ticket, None) {
            self.waiters.entry(first).and_modify(|waiter| waiter.overtaken += share);
        }
    }

    /// With the request's cost as a share of that one's.
    fn larger_first(
        &self,
        blocker: Blocker,
        ticket: &Ticket,
        place: Option<WaiterId>,
    ) -> Option<(WaiterId, f64)> {
        let own = place.unwrap_or(WaiterId {
            priority: ticket.priority,
            arrived: ticket.arrived,
            number: u64::MAX,
        });
        let first = *self.queues.get(&blocker)?.firsts.first().filter(|first| **first < own)?;
        let costs = self.candidate(first)?.ticket.costs().iter().filter(|cost| cost.estimate > 0.0);
        let shares = costs.map(|cost| Cost::in_unit(cost.unit, ticket.costs()).estimate / cost.estimate);
        Some((first, shares.reduce(f64::min).filter(|share| *share < 1.0)?))
    }

    /// All in a queue, and the interactive ones among them.
    pub fn count(&self, blocker: Blocker) -> [usize; 2] {
        let callers = self.queues.get(&blocker).into_iter().flat_map(|queue| queue.callers.values());
        [self.len_of(blocker), callers.map(|own| own.per_priority[Priority::Interactive as usize]).sum()]
    }

    pub fn blocker_of(&self, place: WaiterId) -> Option<Blocker> {
        Some(self.waiters.get(&place)?.blocker)
    }

    pub fn take_turn(&mut self, blocker: Blocker, share: Share) {
        self.queues
            .get_mut(&blocker)
            .into_iter()
            .for_each(|queue| queue.change(share, |_, turns| turns.take(share)));
    }

    pub fn candidate(&self, place: WaiterId) -> Option<&Candidate> {
        Some(&self.waiters.get(&place)?.candidate)
    }

    pub fn is_stopped(&self, blocker: Blocker) -> bool {
        self.queues.get(&blocker).is_some_and(|queue| queue.is_stopped)
    }

    pub fn join(&mut self, mut candidate: Candidate, wait: &Wait) -> (WaiterId, oneshot::Receiver<Answer>) {
        allow_for_pause(&mut candidate.ticket, wait);
        let (lane, ticket) = (candidate.lane, candidate.ticket.clone());
        self.joined += 1;
        // A retry keeps its place, unless that would keep others from their first attempts at a guessed limit.
        let is_guessed_limit = wait.obstacle.basis == Basis::Guess && wait.blocker != Blocker::CIRCUIT;
        let arrived = if is_guessed_limit { ticket.asked } else { ticket.arrived };
        let place = WaiterId { priority: ticket.priority, arrived, number: self.joined };
        let (answer, receiver) = oneshot::channel();
        self.waiters.insert(
            place,
            Waiter {
                candidate,
                blocker: wait.blocker,
                cause: wait.cause,
                until: wait.until,
                is_hold: wait.is_hold,
                came_from_fact: ticket.is_first_attempt() && wait.obstacle.basis == Basis::Fact,
                overtaken: 0.0,
                answer,
            },
        );
        self.deadlines.insert((wait.until, place));
        self.file(place, ticket.share, wait.blocker);
        self.await_change(wait);
        let shares = self.lanes.entry(lane).or_default();
        shares.count += 1;
        shares.callers.entry(ticket.share).or_default().insert(place);
        shares.tenants.change(ticket.identity.tenant, |members| members.insert(place));
        shares.paths.change(path_key(&ticket), |members| members.insert(place));
        (place, receiver)
    }

    pub fn refile(&mut self, place: WaiterId, wait: &Wait) {
        let Some(waiter) = self.waiters.get_mut(&place) else { return };
        self.deadlines.remove(&(std::mem::replace(&mut waiter.until, wait.until), place));
        self.deadlines.insert((wait.until, place));
        (waiter.cause, waiter.is_hold) = (wait.cause, wait.is_hold);
        let (before, share) =
            (std::mem::replace(&mut waiter.blocker, wait.blocker), waiter.candidate.ticket.share);
        if before != wait.blocker {
            allow_for_pause(&mut waiter.candidate.ticket, wait);
            self.unfile(place, share, before);
            self.file(place, share, wait.blocker);
        }
        self.await_change(wait);
    }

    pub fn hang_up(&mut self, place: WaiterId) {
        // Those whom a learned limit holds go in the end anyway, and beside the newest would make a burst. Their holds are
        // cut back instead, which does nothing for those whom a fact has already kept waiting.
        let waiter = self.waiters.get(&place).filter(|waiter| {
            waiter.came_from_fact || !matches!(waiter.blocker.limit, Limit::Learned | Limit::Capacity)
        });
        if let Some(queue) = waiter.and_then(|waiter| self.queues.get_mut(&waiter.blocker)) {
            queue.serves_newest_first = true;
        }
        self.turn_away(place);
    }

    pub fn turn_away(&mut self, place: WaiterId) {
        if let Some(cause) = self.waiters.get(&place).map(|waiter| waiter.cause) {
            self.answer(place, Err(Denial::line_full(cause)));
        }
    }

    /// Takes a request out of the line.
    pub fn answer(&mut self, place: WaiterId, verdict: Admittance) {
        let Some(waiter) = self.waiters.remove(&place) else { return };
        self.unfile(place, waiter.candidate.ticket.share, waiter.blocker);
        self.deadlines.remove(&(waiter.until, place));
        let Candidate { lane, ticket } = waiter.candidate;
        if let Some(shares) = self.lanes.get_mut(&lane) {
            shares.count -= 1;
            shares.callers.get_mut(&ticket.share).map(|places| places.remove(&place));
            shares.tenants.change(ticket.identity.tenant, |members| members.remove(&place));
            shares.paths.change(path_key(&ticket), |members| members.remove(&place));
        }
        // A waiter leaves the line before it drops its receiver, so this cannot fail.
        let _ = waiter.answer.send((waiter.blocker, waiter.cause, verdict));
    }

    /// Who should give way to `newcomer` in a full line: a caller with more than its share. Failing that, among
    /// the newcomer's caller's own, less urgent work first, then the tenant or the path that holds the most.
    pub fn victim(&self, lane: usize, newcomer: &Ticket) -> Option<WaiterId> {
        let shares = self.lanes.get(&lane)?;
        let own = shares.callers.get(&newcomer.share);
        let (largest, places) =
            shares.callers.iter().max_by_key(|(share, places)| share.weighed(places.len()))?;
        if largest.weighed(places.len()) > newcomer.share.weighed(own.map_or(0, BTreeSet::len) + 1) {
            return places.last().copied();
        }
        let own = own?;
        let less_urgent = own.last().copied().filter(|last| last.priority > newcomer.priority);
        less_urgent
            .or_else(|| shares.tenants.last_of_larger(newcomer.identity.tenant))
            .or_else(|| {
                let same_tenant = |place: &WaiterId| {
                    self.waiters.get(place).is_some_and(|waiter| {
                        waiter.candidate.ticket.identity.tenant == newcomer.identity.tenant
                    })
                };
                shares.paths.last_of_larger(path_key(newcomer)).filter(same_tenant)
            })
            .filter(|victim| victim.priority >= newcomer.priority && own.contains(victim))
    }

    fn await_change(&mut self, &Wait { blocker, obstacle, .. }: &Wait) {
        self.queues.entry(blocker).and_modify(|queue| queue.is_stopped = obstacle.spacing.is_none());
        obstacle.look_again.into_iter().for_each(|at| self.set_timer(blocker, at));
    }

    /// The queue is served at that time, if not before.
    pub fn set_timer(&mut self, blocker: Blocker, at: Instant) {
        if let Some(queue) =
            self.queues.get_mut(&blocker).filter(|queue| queue.timer.is_none_or(|timer| at < timer))
        {
            if let Some(before) = queue.timer.replace(at) {
                self.timers.remove(&(before, blocker));
            }
            self.timers.insert((at, blocker));
        }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers
            .first()
            .map(|(at, _)| *at)
            .into_iter()
            .chain(self.deadlines.first().map(|(at, _)| *at))
            .min()
    }

    pub fn first_overdue(&self, now: Instant) -> Option<WaiterId> {
        self.deadlines.first().filter(|(at, _)| *at <= now).map(|(_, place)| *place)
    }

    /// The requests that a guess holds, among the `most` whose waits end soonest.
    pub fn ending_holds(&self, most: usize) -> impl Iterator<Item = (WaiterId, &Candidate)> {
        let waiters =
            self.deadlines.iter().take(most).filter_map(|(_, place)| self.waiters.get_key_value(place));
        waiters.filter(|(_, waiter)| waiter.is_hold).map(|(place, waiter)| (*place, &waiter.candidate))
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<Blocker> {
        self.timers.first().filter(|(at, _)| *at <= now)?;
        let (_, blocker) = self.timers.pop_first()?;
        self.queues.get_mut(&blocker)?.timer = None;
        Some(blocker)
    }

    fn file(&mut self, place: WaiterId, share: Share, blocker: Blocker) {
        self.queues.entry(blocker).or_default().change(share, |own, _| {
            own.places.insert(place);
            own.per_priority[place.priority as usize] += 1;
        });
    }

    fn unfile(&mut self, place: WaiterId, share: Share, blocker: Blocker) {
        let Some(queue) = self.queues.get_mut(&blocker) else { return };
        queue.change(share, |own, _| {
            own.per_priority[place.priority as usize] -= usize::from(own.places.remove(&place))
        });
        if queue.callers.is_empty() {
            if let Some(timer) = queue.timer {
                self.timers.remove(&(timer, blocker));
            }
            self.queues.remove(&blocker);
        }
    }
}

/// A pause is no guess's doing, so a hold starts afresh at its end.
fn allow_for_pause(ticket: &mut Ticket, wait: &Wait) {
    if wait.blocker.limit == Limit::NamedWait {
        ticket.hold_until = wait.obstacle.opens + ticket.longest_hold();
    }
}

fn path_key(ticket: &Ticket) -> u64 {
    ticket.identity.endpoint ^ ticket.identity.tenant
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_with_two_weights_leaves_nothing_behind() {
        let (mut queue, arrived) = (Waiters::default(), Instant::now());
        let own = [1, 2].map(|weight| {
            (
                Share { caller: 7, weight },
                WaiterId { priority: Priority::Interactive, arrived, number: weight.into() },
            )
        });
        own.into_iter()
            .for_each(|(share, place)| queue.change(share, |own, _| assert!(own.places.insert(place))));

        for (share, place) in own {
            queue.change(share, |own, _| assert!(own.places.remove(&place)));
            queue.change(share, |_, turns| turns.take(share));
        }

        assert_eq!((queue.by_turn.len(), queue.firsts.len(), queue.count), (0, 0, 0));
    }
}
