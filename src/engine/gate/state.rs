//! Puts requests to [`Admission`], and keeps those that must wait in line. Runs under the gate's lock.

use std::iter;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::endpoints::EndpointCircuits;
use super::line::{Admittance, Answer, Candidate, Line, WaiterId};
use crate::policy::admission::{
    Admission, Basis, Blocker, Decision, Denial, Grant, Lane, Limit, Ticket, Wait,
};
use crate::policy::caution::Caution;
use crate::policy::speed::Speeds;
use crate::policy::{Priority, seconds};

/// How many requests at one end of the line are considered for a probe, or for making room.
const CHOICES: usize = 32;
/// A queue passes on so many to their next obstacle in one tick of the timer. Where two limits take turns to bind, the
/// whole line would otherwise move from one to the other for each call.
const MOST_PASSED_ON: usize = 16;
const TICK: Duration = Duration::from_millis(1);

#[expect(clippy::large_enum_variant, reason = "nearly every request is granted")]
pub enum Entrance {
    Decided(Admittance),
    Waiting { place: WaiterId, answer: oneshot::Receiver<Answer>, wait: Wait },
}

/// What the engine keeps for one upstream, beside its lane.
#[derive(Default)]
pub struct Records {
    /// Empty while the lane is vacant.
    pub upstream: String,
    pub endpoints: EndpointCircuits,
    pub speeds: Speeds,
    pub caution: Caution,
    /// How often the deliveries that wait for it have been called back, other than by its circuit.
    pub recalls: u64,
}

pub struct State {
    pub admission: Admission,
    /// By lane.
    pub records: Vec<Records>,
    pub line: Line,
}

impl State {
    pub fn lane_of(&self, upstream: &str) -> Option<usize> {
        self.records.iter().position(|records| records.upstream == upstream)
    }

    pub fn lanes_in_use(&self) -> impl Iterator<Item = (usize, &Records)> {
        self.records.iter().enumerate().filter(|(_, records)| !records.upstream.is_empty())
    }

    /// Returns its place, which is that of a vacant lane if there is one.
    pub fn add_lane(&mut self, upstream: &str, lane: Lane) -> usize {
        let records = Records { upstream: upstream.to_owned(), ..Records::default() };
        if let Some(place) = self.lane_of("") {
            (self.admission.lanes[place], self.records[place]) = (lane, records);
            return place;
        }
        self.admission.lanes.push(lane);
        self.records.push(records);
        self.records.len() - 1
    }

    pub fn enter(
        &mut self,
        lane: usize,
        ticket: &mut Ticket,
        fingerprint: impl Fn() -> u64,
        now: Instant,
    ) -> Entrance {
        // Those already waiting go first.
        self.serve_due(now);
        let own = &mut self.admission.lanes[lane];
        if ticket.priority == Priority::Optional && !ticket.is_observed && own.health.sheds_optional(now) {
            return Entrance::Decided(Err(Denial::shed()));
        }
        let is_full = self.line.waiting_in(lane) >= own.limits.waiting as usize
            && !(ticket.is_first_attempt() && self.end_a_hold(lane, ticket, now));
        if is_full {
            ticket.hold_until = ticket.asked;
        }
        let own = &self.admission.lanes[lane];
        // Hashing the whole request is kept off the healthy path.
        let identify = |ticket: &mut Ticket| {
            if ticket.identity.fingerprint == 0 {
                ticket.identity.fingerprint = fingerprint();
            }
        };
        if !own.scopes.is_calm() || own.tenants.has_failed(ticket) || self.admission.circuit.is_open() {
            identify(ticket);
        }
        let wait = match self.admission.admit(
            lane,
            ticket,
            |blocker| self.line.is_behind(blocker, ticket, None),
            now,
        ) {
            Decision::Go(grant) => {
                if !self.line.is_empty() && !ticket.costs().is_empty() {
                    self.admission
                        .affected_by(&grant)
                        .into_iter()
                        .for_each(|blocker| self.line.record_overtaking(blocker, ticket));
                }
                return Entrance::Decided(Ok(grant));
            }
            Decision::Refuse(denial) => return Entrance::Decided(Err(denial)),
            Decision::Wait(wait) => wait,
        };
        identify(ticket);
        if let Some(denial) = self.hopeless(lane, ticket, &wait, now) {
            return Entrance::Decided(Err(denial));
        }
        if is_full {
            let Some(victim) = self.line.victim(lane, ticket) else {
                return Entrance::Decided(Err(Denial::line_full(wait.cause)));
            };
            self.evict(victim, now);
        }
        let (place, answer) = self.line.join(Candidate { lane, ticket: ticket.clone() }, &wait);
        Entrance::Waiting { place, answer, wait }
    }

    /// Asks again for one who waits, and may have the turn in one queue. `None` if it has had its answer.
    fn ask(&mut self, place: WaiterId, has_turn_in: Option<Blocker>, now: Instant) -> Option<Wait> {
        let Candidate { lane, ticket } = self.line.candidate(place)?;
        let is_behind =
            |blocker| Some(blocker) != has_turn_in && self.line.is_behind(blocker, ticket, Some(place));
        match self.admission.admit(*lane, ticket, is_behind, now) {
            Decision::Go(grant) => self.line.answer(place, Ok(grant)),
            Decision::Refuse(denial) => self.line.answer(place, Err(denial)),
            Decision::Wait(wait) => {
                self.line.refile(place, &wait);
                return Some(wait);
            }
        }
        None
    }

    pub fn serve_due(&mut self, now: Instant) {
        while let Some(first) = self.line.pop_due(now) {
            let due = iter::once(first).chain(iter::from_fn(|| self.line.pop_due(now))).collect();
            self.serve_each(due, now);
        }
        while let Some(place) = self.line.first_overdue(now) {
            let blocker = self.line.blocker_of(place);
            self.ask(place, None, now);
            self.serve_behind(blocker, now);
        }
    }

    pub fn hang_up(&mut self, place: WaiterId, now: Instant) {
        let blocker = self.line.blocker_of(place);
        self.line.hang_up(place);
        self.serve_behind(blocker, now);
    }

    /// One has left this queue, and those behind it may need less.
    fn serve_behind(&mut self, blocker: Option<Blocker>, now: Instant) {
        if let Some(blocker) = blocker.filter(|blocker| blocker.limit.is_stated()) {
            self.serve(blocker, now);
        }
    }

    /// Lets through, or passes on to their next obstacle, those that `blocker` no longer holds.
    pub fn serve(&mut self, blocker: Blocker, now: Instant) {
        let (mut least_urgent, mut passed_on) = (Priority::Optional, 0);
        while let Some((place, Candidate { ticket, .. })) = self.next_in(blocker, least_urgent) {
            if passed_on == MOST_PASSED_ON {
                return self.line.set_timer(blocker, now + TICK);
            }
            let (share, priority) = (ticket.share, ticket.priority);
            let next = self.ask(place, Some(blocker), now).map(|wait| wait.blocker);
            if next != Some(blocker) {
                passed_on += usize::from(next.is_some());
                self.line.take_turn(blocker, share);
            } else if priority != Priority::Interactive
                && (blocker.limit.is_stated() || blocker.limit == Limit::Concurrency)
            {
                // One caller's background request must not keep another's interactive one from what is reserved.
                least_urgent = Priority::Interactive;
            } else {
                return;
            }
        }
    }

    pub fn serve_after(&mut self, grant: &Grant, now: impl Fn() -> Instant) {
        if !self.line.is_empty() {
            self.serve_each(self.admission.affected_by(grant), now());
        }
    }

    /// Several queues may wait for the same room, and the oldest request should get it.
    fn serve_each(&mut self, mut queues: Vec<Blocker>, now: Instant) {
        queues.sort_by_key(|blocker| self.line.first_of(*blocker));
        queues.into_iter().for_each(|blocker| self.serve(blocker, now));
    }

    /// After a change, asks again for everyone whom it concerns.
    pub fn review(&mut self, now: impl Fn() -> Instant) {
        loop {
            if std::mem::take(&mut self.admission.has_shortened_holds) {
                self.admission.changed.extend(self.line.blockers());
            }
            let Some(blocker) = self.admission.changed.pop_first() else { return };
            let now = now();
            self.serve(blocker, now);
            for place in self.line.queue(blocker).map(|(place, _)| place).collect::<Vec<_>>() {
                self.ask(place, None, now);
            }
        }
    }

    pub fn review_all(&mut self) {
        self.admission.changed.extend(self.line.blockers());
    }

    /// Makes room for a new request by ending early the hold of one like it. If the new ones went instead, beside those
    /// whose turn or time has come, calls would leave up to twice as fast as requests came.
    fn end_a_hold(&mut self, lane: usize, newcomer: &Ticket, now: Instant) -> bool {
        let kind =
            |lane: usize, ticket: &Ticket| (lane, ticket.share, ticket.identity.tenant, ticket.priority);
        let alike = |(_, held): &(_, &Candidate)| kind(held.lane, &held.ticket) == kind(lane, newcomer);
        let place = self.line.ending_holds(CHOICES).find(alike).map(|(place, _)| place);
        place.map(|place| self.evict(place, now)).is_some()
    }

    /// It goes if nothing but a guess holds it.
    fn evict(&mut self, place: WaiterId, now: Instant) {
        let Some(Candidate { lane, ticket }) = self.line.candidate(place) else { return };
        match self.admission.admit(
            *lane,
            &Ticket { hold_until: ticket.asked, ..ticket.clone() },
            |blocker| self.line.is_behind(blocker, ticket, Some(place)),
            now,
        ) {
            Decision::Go(grant) => self.line.answer(place, Ok(grant)),
            _ => self.line.turn_away(place),
        }
    }

    /// The head of the queue, unless the next to go is a probe that will probably fail. That should be a
    /// request with attempts to spare, on an endpoint that has not failed, and safe to repeat.
    fn next_in(&self, blocker: Blocker, least_urgent: Priority) -> Option<(WaiterId, &Candidate)> {
        let is_probe = match blocker.limit {
            Limit::Circuit => self.admission.circuit.is_open(),
            limit => matches!(limit, Limit::Refusals | Limit::TenantCircuit) && self.line.is_stopped(blocker),
        };
        if !is_probe {
            return self.line.head(blocker, least_urgent);
        }
        let ends = self.line.queue(blocker).rev().take(CHOICES).chain(self.line.queue(blocker).take(CHOICES));
        ends.min_by_key(|(_, Candidate { lane, ticket })| {
            (
                ticket.attempts,
                self.records[*lane].endpoints.has_failed(ticket.identity.endpoint),
                !ticket.is_repeatable && blocker.limit.is_circuit(),
            )
        })
    }

    /// A new request that would still be in line at the end of its time is better refused at once.
    fn hopeless(
        &self,
        lane: usize,
        ticket: &Ticket,
        Wait { blocker, obstacle, cause, .. }: &Wait,
        now: Instant,
    ) -> Option<Denial> {
        let spacing =
            obstacle.spacing.filter(|_| obstacle.basis == Basis::Fact && ticket.is_first_attempt())?;
        let turn_behind = |ahead: usize| obstacle.opens + seconds(spacing.as_secs_f64() * ahead as f64);
        let latest = self.admission.lanes[lane].latest_start(ticket);
        // Its exact place takes a look at every caller, so that is worked out only if the whole queue is too long.
        let turn = (turn_behind(self.line.len_of(*blocker)) > latest)
            .then(|| turn_behind(self.line.ahead(*blocker, ticket)))?;
        // Coming back any sooner than this would meet the same line.
        let worth_retrying = obstacle.opens.max(now + turn.saturating_duration_since(latest));
        (turn > latest).then(|| Denial { cause: *cause, ..Denial::by(blocker.limit, worth_retrying, now) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::admission::breaker::BreakerSettings;
    use crate::policy::admission::{Actual, BudgetSettings, Limits, Rate, RateLimit, Reserve};
    use crate::policy::cost::REQUESTS;

    #[test]
    fn a_long_line_is_not_moved_whole_between_a_rate_and_its_slots() {
        let (now, second) = (Instant::now(), Duration::from_secs(1));
        let rate = Rate { amount: 1.0, period: second, unit: REQUESTS, burst: None };
        let limits = Limits {
            concurrency: 1,
            reserve: Reserve { share: 0.0, is_whole: false },
            waiting: 1000,
            rates: vec![RateLimit { id: 1, rate, per: 0, is_per_key: false }],
        };
        let admission = Admission::new(BreakerSettings {
            enabled: false,
            failures: None,
            failure_rate: None,
            hold: second,
            probe_interval: second,
            max_probe_interval: second,
        });
        let mut state = State { admission, records: Vec::new(), line: Line::default() };
        let budget = BudgetSettings { enabled: true, ratio: 0.3, burst: None };
        let lane = state.add_lane("api", Lane::new(0, &limits, budget, now));
        let mut entrances =
            (0..=1000).map(|_| state.enter(lane, &mut Ticket::new(now, now + 3600 * second), || 1, now));
        let Some(Entrance::Decided(Ok(first))) = entrances.next() else { panic!("the first must go") };
        let _waiting = Vec::from_iter(entrances);
        let for_a_slot =
            |state: &State| state.line.len_of(Blocker { limit: Limit::Concurrency, lane, owner: 0 });

        // The rate has room by then, but the first call still has the slot.
        let later = now + 2 * second;
        state.serve_due(later);
        assert_eq!(for_a_slot(&state), MOST_PASSED_ON);
        (1..100).for_each(|tick| state.serve_due(later + tick * TICK));
        assert_eq!(for_a_slot(&state), 1000);

        state.admission.release(&first, &Actual::Unknown, || later + second);
        state.serve_after(&first, || later + second);
        assert_eq!((state.line.waiting_in(lane), for_a_slot(&state)), (999, 999 - MOST_PASSED_ON));
    }
}
