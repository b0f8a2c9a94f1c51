//! The requests that wait at one gate, filed by what they wait for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use tokio::sync::oneshot;

use super::ticket::{Answer, Blocker, Denial, Grant, Ticket};
use crate::policy::share::{Share, Turns};
use crate::policy::{FOREVER, Named, Priority};

/// Sorts by priority, then by age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WaiterId {
    priority: Priority,
    arrived: Instant,
    number: u64,
}

#[derive(Clone, Copy)]
pub struct Candidate {
    pub lane: usize,
    pub ticket: Ticket,
}

struct Waiter {
    candidate: Candidate,
    blocker: Blocker,
    answer: oneshot::Sender<Answer>,
}

struct Waiters {
    /// It has not been empty since then.
    since: Instant,
    callers: BTreeMap<Share, CallersPlaces>,
    turns: Turns,
    timer: Option<Instant>,
}

#[derive(Default)]
struct CallersPlaces {
    places: BTreeSet<WaiterId>,
    per_priority: [usize; Priority::ALL.len()],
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

    /// How many would be served before a new request: those of its own caller that are at least as urgent, and the turns
    /// that the other callers get meanwhile.
    pub fn ahead(&self, blocker: Blocker, newcomer: &Ticket) -> usize {
        let Some(Waiters { callers, .. }) = self.queues.get(&blocker) else { return 0 };
        let as_urgent =
            |own: &CallersPlaces| own.per_priority.iter().take(newcomer.priority as usize + 1).sum();
        let own = callers.get(&newcomer.share).map_or(0, as_urgent);
        let others = callers.iter().filter(|(share, _)| **share != newcomer.share).map(|(share, theirs)| {
            theirs.places.len().min((newcomer.share.weighed(own) / share.weighed(1)) as usize)
        });
        own + others.sum::<usize>()
    }

    pub fn queue(&self, blocker: Blocker) -> impl DoubleEndedIterator<Item = (WaiterId, Candidate)> {
        let callers = self.queues.get(&blocker).into_iter().flat_map(|queue| queue.callers.values());
        callers.flat_map(|own| &own.places).filter_map(|place| Some((*place, self.candidate(*place)?)))
    }

    /// The next to be served, of those that are at least so urgent. The callers take turns, and each one's most urgent
    /// request goes first: the oldest of those, or the newest.
    pub fn head(&self, blocker: Blocker, least_urgent: Priority) -> Option<(WaiterId, Candidate)> {
        let Waiters { callers, turns, .. } = self.queues.get(&blocker)?;
        let firsts =
            callers.iter().filter_map(|(share, own)| Some((*share, *own.places.first()?, &own.places)));
        let (_, mut head, places) = firsts
            .filter(|(_, first, _)| first.priority <= least_urgent)
            .min_by_key(|(share, first, _)| (turns.rank(*share), *first))?;
        if blocker.serves_newest_first() {
            head = *places.range(..WaiterId { arrived: head.arrived + FOREVER, ..head }).next_back()?;
        }
        Some((head, self.candidate(head)?))
    }

    pub fn take_turn(&mut self, blocker: Blocker, share: Share) {
        self.queues.get_mut(&blocker).into_iter().for_each(|queue| queue.turns.take(share));
    }

    pub fn candidate(&self, place: WaiterId) -> Option<Candidate> {
        Some(self.waiters.get(&place)?.candidate)
    }

    pub fn standing_since(&self, blocker: Blocker) -> Option<Instant> {
        Some(self.queues.get(&blocker)?.since)
    }

    pub fn join(
        &mut self,
        candidate: Candidate,
        blocker: Blocker,
        now: Instant,
    ) -> (WaiterId, oneshot::Receiver<Answer>) {
        let Candidate { lane, ticket } = candidate;
        self.joined += 1;
        let place = WaiterId { priority: ticket.priority, arrived: ticket.arrived, number: self.joined };
        let (answer, receiver) = oneshot::channel();
        self.waiters.insert(place, Waiter { candidate, blocker, answer });
        self.file(place, ticket.share, blocker, now);
        let shares = self.lanes.entry(lane).or_default();
        shares.count += 1;
        shares.callers.entry(ticket.share).or_default().insert(place);
        shares.tenants.change(ticket.identity.tenant, |members| members.insert(place));
        shares.paths.change(path_key(&ticket), |members| members.insert(place));
        (place, receiver)
    }

    pub fn refile(&mut self, place: WaiterId, blocker: Blocker, now: Instant) {
        if let Some(waiter) = self.waiters.get_mut(&place) {
            let before = std::mem::replace(&mut waiter.blocker, blocker);
            let share = waiter.candidate.ticket.share;
            self.unfile(place, share, before);
            self.file(place, share, blocker, now);
        }
    }

    /// Takes a request out of the line and gives it the answer made from what it was waiting for.
    pub fn answer(&mut self, place: WaiterId, answer: impl FnOnce(Blocker) -> Answer) {
        let Some(waiter) = self.waiters.remove(&place) else { return };
        self.unfile(place, waiter.candidate.ticket.share, waiter.blocker);
        let Candidate { lane, ticket } = waiter.candidate;
        if let Some(shares) = self.lanes.get_mut(&lane) {
            shares.count -= 1;
            shares.callers.get_mut(&ticket.share).map(|places| places.remove(&place));
            shares.tenants.change(ticket.identity.tenant, |members| members.remove(&place));
            shares.paths.change(path_key(&ticket), |members| members.remove(&place));
        }
        let waited_for = Some(waiter.blocker);
        let answer = answer(waiter.blocker)
            .map(|grant| Grant { waited_for, ..grant })
            .map_err(|denial| Denial { waited_for, ..denial });
        // A waiter leaves the line before it drops its receiver, so this cannot fail.
        let _ = waiter.answer.send(answer);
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

    /// Has the queue looked at no later than `at`.
    pub fn wake_by(&mut self, blocker: Blocker, at: Instant) {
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
        self.timers.first().map(|(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<Blocker> {
        self.next_timer().filter(|at| *at <= now)?;
        let (_, blocker) = self.timers.pop_first()?;
        self.queues.get_mut(&blocker)?.timer = None;
        Some(blocker)
    }

    fn file(&mut self, place: WaiterId, share: Share, blocker: Blocker, now: Instant) {
        let new = || Waiters { since: now, callers: BTreeMap::new(), turns: Turns::default(), timer: None };
        let own = self.queues.entry(blocker).or_insert_with(new).callers.entry(share).or_default();
        own.places.insert(place);
        own.per_priority[place.priority as usize] += 1;
    }

    fn unfile(&mut self, place: WaiterId, share: Share, blocker: Blocker) {
        let Some(queue) = self.queues.get_mut(&blocker) else { return };
        let Some(own) = queue.callers.get_mut(&share) else { return };
        own.places.remove(&place);
        own.per_priority[place.priority as usize] -= 1;
        if own.places.is_empty() {
            queue.callers.remove(&share);
        }
        if queue.callers.is_empty() {
            if let Some(timer) = queue.timer {
                self.timers.remove(&(timer, blocker));
            }
            self.queues.remove(&blocker);
        }
    }
}

fn path_key(ticket: &Ticket) -> u64 {
    ticket.identity.endpoint ^ ticket.identity.tenant
}
