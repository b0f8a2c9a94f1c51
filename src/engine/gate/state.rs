//! Who may go, who waits and who is turned away. Runs under the gate's lock.

use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::lane::Lane;
use super::line::{Candidate, Line, WaiterId};
use super::ticket::{Answer, Blocker, Denial, Grant, Ticket};
use crate::policy::admission::{Admission, Wait};
use crate::policy::breaker::Breaker;
use crate::policy::limiter::{CAPACITY, LONGEST_BURST, Sent};
use crate::policy::{Priority, seconds};

/// How many requests at each end of a queue are considered for a probe.
const PROBE_CHOICES: usize = 32;
/// The longest wait in a line that has become an overload. As in CoDel (RFC 8289), it is short, but long
/// enough to keep the limit in use.
const WAIT_IN_OVERLOAD: Duration = Duration::from_secs(1);

enum Ruling {
    Wait(Blocker, Wait),
    Deny(Denial),
}

pub enum Entry {
    Decided(Answer),
    Waiting { place: WaiterId, answer: oneshot::Receiver<Answer>, until: Instant, blocker: Blocker },
}

pub struct State {
    pub circuit: Breaker,
    pub lanes: Vec<Lane>,
    pub line: Line,
}

impl State {
    pub fn enter(
        &mut self,
        lane: usize,
        ticket: Ticket,
        fingerprint: impl Fn() -> u64,
        now: Instant,
    ) -> Entry {
        // Those already waiting go first.
        self.serve_due(now);
        let own = &mut self.lanes[lane];
        if ticket.priority == Priority::Optional && own.health.sheds_optional(now) {
            return Entry::Decided(Err(Denial::SHED));
        }
        let mut candidate = Candidate { lane, ticket };
        // Hashing the whole request is kept off the healthy path.
        if self.circuit.is_open() || !own.limiters.is_idle() {
            candidate.ticket.identify(&fingerprint);
        }
        let mut ruling = self.judge(&candidate, now);
        if let Some(Ruling::Wait(blocker, wait)) = ruling {
            candidate.ticket.identify(&fingerprint);
            candidate.ticket.wait_until =
                ticket.wait_until.min(self.longest_stay(&candidate, blocker, &wait, now));
            ruling = self.judge(&candidate, now);
        }
        let (blocker, wait) = match ruling {
            None => return Entry::Decided(Ok(self.admit(&candidate, now))),
            Some(Ruling::Deny(denial)) => return Entry::Decided(Err(denial)),
            Some(Ruling::Wait(blocker, wait)) => (blocker, wait),
        };
        // A retry keeps its old place, near the front.
        let goes_last = ticket.attempts == 0 && !blocker.serves_newest_first();
        let ahead = if goes_last { self.line.ahead(blocker, &ticket) } else { 0 };
        if let Some(denial) = self.hopeless(&candidate, blocker, &wait, ahead, now) {
            return Entry::Decided(Err(denial));
        }
        if self.is_full(lane) {
            let Some(victim) = self.line.victim(lane, &ticket) else {
                return Entry::Decided(Err(Denial::OVERLOADED));
            };
            self.expire(victim, |_| Denial::OVERLOADED, now);
        }
        let (place, answer) = self.line.join(candidate, blocker, now);
        self.set_timer(blocker, &wait);
        Entry::Waiting { place, answer, until: self.latest_start(&candidate), blocker }
    }

    /// A request can wait no longer. It goes if nothing but a guess holds it.
    pub fn expire(&mut self, place: WaiterId, denial: impl FnOnce(Blocker) -> Denial, now: Instant) {
        let Some(mut candidate) = self.line.candidate(place) else { return };
        candidate.ticket.wait_until = now;
        let grant = self.judge(&candidate, now).is_none().then(|| self.admit(&candidate, now));
        self.line.answer(place, |blocker| grant.ok_or_else(|| denial(blocker)));
    }

    pub fn hang_up(&mut self, place: WaiterId, now: Instant) {
        let mut held_by = None;
        self.line.answer(place, |blocker| {
            held_by = Some(blocker);
            Err(Denial::OVERLOADED)
        });
        if let Some(blocker @ Blocker::Limiter(lane, key)) = held_by {
            self.lanes[lane].limiters.record_hang_up(key, now);
            self.serve(blocker, now);
        }
    }

    /// The circuit is the host's, so it closes for the other lanes too.
    pub fn reset(&mut self, lane: usize, now: Instant) {
        self.circuit.reset();
        self.lanes[lane].reset();
        self.serve_all(now);
    }

    pub fn serve_all(&mut self, now: Instant) {
        self.line.blockers().into_iter().for_each(|blocker| self.serve(blocker, now));
    }

    pub fn serve_due(&mut self, now: Instant) {
        while let Some(blocker) = self.line.pop_due(now) {
            self.serve(blocker, now);
        }
    }

    /// Lets through, or passes on to their next obstacle, those that `blocker` no longer holds.
    pub fn serve(&mut self, blocker: Blocker, now: Instant) {
        while let Some((place, candidate)) = self.next_in(blocker, now) {
            match self.check(blocker, &candidate, now) {
                Some(Ruling::Wait(_, wait)) => return self.set_timer(blocker, &wait),
                Some(Ruling::Deny(denial)) => self.line.answer(place, |_| Err(denial)),
                None => {
                    self.line.take_turn(blocker, candidate.ticket.share);
                    self.move_on(place, &candidate, now);
                }
            }
        }
    }

    /// After `blocker` has changed: also answers at once those who can no longer be served in time.
    pub fn review(&mut self, blocker: Blocker, now: Instant) {
        self.serve(blocker, now);
        for (place, candidate) in self.line.queue(blocker).collect::<Vec<_>>() {
            let denial = match self.check(blocker, &candidate, now) {
                Some(Ruling::Deny(denial)) => Some(denial),
                Some(Ruling::Wait(_, wait)) => self.hopeless(&candidate, blocker, &wait, 0, now),
                None => None,
            };
            if let Some(denial) = denial {
                self.line.answer(place, |_| Err(denial));
            }
        }
    }

    pub fn release(&mut self, lane: usize, ticket: &Ticket, now: impl Fn() -> Instant) {
        self.lanes[lane].in_flight -= 1;
        if let Some(scope) = ticket.scope {
            self.lanes[lane].limiters.record_end(scope);
        }
        if !self.line.is_empty() {
            let now = now();
            self.serve(Blocker::Slot(lane), now);
            self.serve_limiters(lane, ticket, now);
        }
    }

    pub fn serve_limiters(&mut self, lane: usize, ticket: &Ticket, now: Instant) {
        for key in ticket.scope.into_iter().flat_map(|scope| [scope.key, CAPACITY]) {
            self.serve(Blocker::Limiter(lane, key), now);
        }
    }

    fn move_on(&mut self, place: WaiterId, candidate: &Candidate, now: Instant) {
        let answer = match self.judge(candidate, now) {
            None => Ok(self.admit(candidate, now)),
            Some(Ruling::Deny(denial)) => Err(denial),
            Some(Ruling::Wait(blocker, wait)) => match self.hopeless(candidate, blocker, &wait, 0, now) {
                Some(denial) => Err(denial),
                None => {
                    self.line.refile(place, blocker, now);
                    return self.set_timer(blocker, &wait);
                }
            },
        };
        self.line.answer(place, |_| answer);
    }

    /// The head of the queue, unless the next to go is a probe that will probably fail. That should be a
    /// request with attempts to spare, on an endpoint that has not failed, and safe to repeat.
    fn next_in(&self, blocker: Blocker, now: Instant) -> Option<(WaiterId, Candidate)> {
        let is_probe = match blocker {
            Blocker::Circuit => self.circuit.is_open(),
            Blocker::Limiter(lane, key) => self.lanes[lane].limiters.next_is_probe(key, now),
            Blocker::Allowance(..) | Blocker::Rate(..) | Blocker::Slot(_) => false,
        };
        if !is_probe {
            // One caller's background request must not keep another's interactive one from the reserved slots.
            let has_only_reserve = matches!(blocker, Blocker::Slot(lane)
                if self.lanes[lane].in_flight >= self.lanes[lane].slots(Priority::Background));
            return self
                .line
                .head(blocker, if has_only_reserve { Priority::Interactive } else { Priority::Optional });
        }
        let ends = self
            .line
            .queue(blocker)
            .rev()
            .take(PROBE_CHOICES)
            .chain(self.line.queue(blocker).take(PROBE_CHOICES));
        ends.min_by_key(|(_, Candidate { lane, ticket })| {
            (
                ticket.attempts,
                self.lanes[*lane].endpoints.has_failed(ticket.identity.endpoint),
                !ticket.is_repeatable && blocker == Blocker::Circuit,
            )
        })
    }

    /// The first obstacle, if there is one.
    fn judge(&mut self, candidate: &Candidate, now: Instant) -> Option<Ruling> {
        let Candidate { lane, ticket } = *candidate;
        let own = &self.lanes[lane];
        let limited = ticket.scope.filter(|_| !own.limiters.is_idle());
        let limiters = limited.into_iter().flat_map(|scope| scope.keys(&ticket.identity));
        let announced = ticket.scope.filter(|scope| own.credits.concerns(scope.key));
        let allowance = announced.map(|scope| Blocker::Allowance(lane, scope.key));
        let rate = own
            .rate
            .as_ref()
            .filter(|_| !ticket.has_turn)
            .map(|rate| Blocker::Rate(lane, rate.key(ticket.identity.tenant)));
        let mut blockers = [Blocker::Circuit]
            .into_iter()
            .chain(limiters.map(|key| Blocker::Limiter(lane, key)))
            .chain(allowance)
            .chain(rate)
            .chain([Blocker::Slot(lane)]);
        blockers.find_map(|blocker| self.check(blocker, candidate, now))
    }

    fn check(&mut self, blocker: Blocker, candidate: &Candidate, now: Instant) -> Option<Ruling> {
        let ticket = &candidate.ticket;
        let deny = |opens| Some(Ruling::Deny(Denial::by(blocker, opens, now)));
        let wait = match self.ask(blocker, candidate, now) {
            Admission::Go => return None,
            Admission::Refuse { retry_at } => return deny(retry_at),
            Admission::Wait(wait) => wait,
        };
        if ticket.has_turn && matches!(blocker, Blocker::Limiter(..)) && wait.spacing.is_some() {
            return None;
        }
        let sits_out_a_stop =
            ticket.has_no_fallback && (ticket.priority != Priority::Optional || blocker != Blocker::Circuit);
        if wait.spacing.is_none() && !sits_out_a_stop {
            return deny(wait.opens.max(wait.look_again.unwrap_or(now)));
        }
        // Only the upstream knows for sure, so a request that cannot wait takes its chance.
        let takes_its_chance =
            (wait.is_guess && ticket.attempts == 0) || matches!(blocker, Blocker::Allowance(..));
        if takes_its_chance && wait.opens.max(now) >= self.latest_start(candidate) {
            return None;
        }
        Some(Ruling::Wait(blocker, wait))
    }

    fn ask(&mut self, blocker: Blocker, Candidate { lane, ticket }: &Candidate, now: Instant) -> Admission {
        let Lane { health, limiters, credits, rate, .. } = &mut self.lanes[*lane];
        let latency = || health.usual_latency();
        let wait = match (blocker, ticket.scope) {
            (Blocker::Circuit, _) => return self.circuit.check(&ticket.applicant(), latency, now),
            (Blocker::Limiter(_, key), Some(scope)) => {
                return limiters.check(key, scope, &ticket.applicant(), latency, now);
            }
            (Blocker::Limiter(..), None) => None,
            (Blocker::Allowance(_, key), _) => {
                credits.closed_until(key, now).map(|(opens, spacing)| Wait::for_turn(opens, spacing))
            }
            (Blocker::Rate(_, key), _) => rate.as_ref().and_then(|rate| {
                Some(Wait::for_turn(rate.closed_until(key, now)?, seconds(1.0 / rate.per_second())))
            }),
            (Blocker::Slot(_), _) => {
                let lane = &self.lanes[*lane];
                let slots = lane.slots(ticket.priority);
                (lane.in_flight >= slots).then(|| Wait::for_slot(now, lane.health.usual_latency() / slots))
            }
        };
        wait.map_or(Admission::Go, Admission::Wait)
    }

    /// Until when a newcomer may stay in this queue, whatever time it has.
    fn longest_stay(
        &self,
        Candidate { lane, ticket }: &Candidate,
        blocker: Blocker,
        wait: &Wait,
        now: Instant,
    ) -> Instant {
        let is_overload = matches!(blocker, Blocker::Limiter(..))
            && wait.spacing.is_some() != wait.is_guess
            && self.line.standing_since(blocker).is_some_and(|since| ticket.arrived >= since + LONGEST_BURST);
        let mut until = ticket.wait_until;
        if is_overload {
            until = until.min(now + WAIT_IN_OVERLOAD.max(2 * wait.spacing.unwrap_or_default()));
        }
        if wait.is_guess && ticket.attempts == 0 {
            // A guess leaves the request half its time, and gives way to it when the line is full.
            let share = ticket.deadline.saturating_duration_since(ticket.arrived) / 2;
            until = until.min(if self.is_full(*lane) { now } else { ticket.arrived + share });
        }
        until
    }

    fn is_full(&self, lane: usize) -> bool {
        self.line.waiting_in(lane) >= self.lanes[lane].limits.waiting as usize
    }

    fn hopeless(
        &self,
        candidate: &Candidate,
        blocker: Blocker,
        wait: &Wait,
        ahead: usize,
        now: Instant,
    ) -> Option<Denial> {
        let turn = wait.opens + seconds(wait.spacing.unwrap_or_default().as_secs_f64() * ahead as f64);
        let latest = self.latest_start(candidate);
        // Coming back any sooner than this would meet the same line.
        let worth_retrying = wait.opens.max(now + turn.saturating_duration_since(latest));
        (turn > latest).then(|| Denial::by(blocker, worth_retrying, now))
    }

    /// Sent any later, a request would probably be cut off. The usual latency is only an estimate, so it
    /// never takes more than half of a request's time.
    pub fn latest_start(&self, Candidate { lane, ticket }: &Candidate) -> Instant {
        let time = ticket.deadline.saturating_duration_since(ticket.arrived);
        let latency = self.lanes[*lane].health.usual_latency().min(time / 2);
        ticket.wait_until.min(ticket.arrived + (time - latency))
    }

    fn set_timer(&mut self, blocker: Blocker, wait: &Wait) {
        if let Some(at) = wait.look_again {
            self.line.wake_by(blocker, at);
        }
    }

    fn admit(&mut self, Candidate { lane, ticket }: &Candidate, now: Instant) -> Grant {
        let (lane, who) = (&mut self.lanes[*lane], ticket.applicant());
        lane.in_flight += 1;
        if let Some(rate) = lane.rate.as_mut().filter(|_| !ticket.has_turn) {
            rate.record_send(rate.key(ticket.identity.tenant), now);
        }
        let sent = ticket.scope.map_or(Sent::outside_any_scope(now), |scope| {
            let sent = lane.limiters.record_send(scope, &who, now);
            lane.credits.record_send(scope.key, sent.number, now);
            sent
        });
        Grant {
            pass: self.circuit.admit(&who, now),
            endpoint_pass: lane.endpoints.record_send(&who, now),
            sent,
            is_quick: lane.speeds.is_quick(ticket.identity.endpoint),
            waited_for: None,
        }
    }
}
