//! Whether a call may go now. One rule decides: facts bind, and guesses only delay.
//!
//! A *fact* is a configured limit, an announced allowance, a named wait, or a run of failures that probes confirm. It
//! holds requests, and refuses those that cannot wait. A *guess* is anything learned. It spaces out retries, and may hold
//! a first attempt for a while, but that attempt is always made.

mod adaptive;
mod announced;
pub mod breaker;
mod bucket;
mod budget;
mod configured;
mod holds;
mod lane;
mod named_waits;
mod obstacle;
mod scopes;
mod suspicion;
mod table;
mod throttle;
mod ticket;
mod usage;

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use breaker::{Breaker, BreakerSettings, Pass, Signal};
pub use bucket::Bucket;
pub use budget::BudgetSettings;
pub use configured::RateSettings;
use holds::Loss;
use lane::Charges;
pub use lane::{Lane, Limits};
pub use obstacle::{Basis, Blocker, Denial, DenialReason, Limit, Obstacle};
use scopes::{EVERYONE, Settled};
pub use table::Table;
pub use ticket::{CallReport, Scope, Ticket, Unit};

use super::Priority;
use super::allowance::Allowance;

/// Providers count by the second at the shortest, and seldom by more than the minute.
const SHORTEST_WINDOW: Duration = Duration::from_secs(1);
const LONGEST_WINDOW: Duration = Duration::from_secs(60);

/// In the order in which they are asked.
const LIMITS: [Limit; 10] = [
    Limit::Circuit,
    Limit::NamedWait,
    Limit::Refusals,
    Limit::BetweenPauses,
    Limit::Learned,
    Limit::Capacity,
    Limit::Announced,
    Limit::Configured,
    Limit::Concurrency,
    Limit::Budget,
];

/// Leave to make one call.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub lane: usize,
    /// With the key whose limits it spends, and its cost.
    pub ticket: Ticket,
    pub pass: Pass,
    pub charges: Charges,
}

#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub blocker: Blocker,
    pub obstacle: Obstacle,
    /// The request should ask again then, since it will have waited as long as it may.
    pub until: Instant,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every decision is a grant")]
pub enum Decision {
    Go(Grant),
    Wait(Wait),
    Refuse(Denial),
}

/// A request whose first attempt a guess has held. Its end shows whether holding is worth it.
#[derive(Clone, Copy, Debug)]
pub struct HeldRequest {
    lane: usize,
    account: u64,
    arrived: Instant,
    /// It waited out a suspected outage, so it may have been sent at a worse time than its own.
    pub was_stopped: bool,
}

/// All that is known of one host.
#[derive(Debug)]
pub struct Admission {
    pub circuit: Breaker,
    pub lanes: Vec<Lane>,
    /// Everyone who waits for these may now get another answer, and not only the first in line.
    pub changed: BTreeSet<Blocker>,
    /// So may everyone who waits for a guess.
    pub has_shortened_holds: bool,
}

impl Admission {
    pub fn new(circuit: BreakerSettings) -> Self {
        let (lanes, changed) = (Vec::with_capacity(1), BTreeSet::new());
        Self { circuit: Breaker::new(circuit), lanes, changed, has_shortened_holds: false }
    }

    pub fn admit(&mut self, lane: usize, ticket: &Ticket, now: Instant) -> Decision {
        for limit in LIMITS {
            if let Some((blocker, obstacle)) = self.obstacle(limit, lane, ticket, now)
                && let Some(decision) = self.decide(blocker, obstacle, lane, ticket, now)
            {
                return decision;
            }
        }
        let (pass, charges) = (self.circuit.admit(ticket, now), self.lanes[lane].take(ticket, now));
        Decision::Go(Grant { lane, ticket: *ticket, pass, charges })
    }

    /// Takes a call's result. `left` is when its request went out on a connection.
    pub fn settle(&mut self, grant: &Grant, report: CallReport, left: Instant, now: Instant) -> Settled {
        let (ticket, lane) = (&grant.ticket, &mut self.lanes[grant.lane]);
        if self.circuit.record(grant.pass, &ticket.identity, Signal::of(report, ticket.timeout), now) {
            self.changed.insert(Blocker::CIRCUIT);
        }
        let settled = lane.settle(ticket, &grant.charges, report, left, now);
        // A host that is back after a moment was more likely pushed over by the load.
        if self.circuit.outage(now).is_some_and(|outage| outage.age > SHORTEST_WINDOW / 4) {
            lane.scopes.record_outage();
        }
        if let Some(scope) = ticket.scope.filter(|_| settled.changed) {
            let owner = lane.scopes.owner(scope, ticket);
            let limits = [Limit::NamedWait, Limit::Refusals, Limit::Learned];
            self.changed.extend(limits.map(|limit| Blocker { limit, lane: grant.lane, owner }));
        }
        settled
    }

    pub fn announce(&mut self, grant: &Grant, allowances: &[Allowance], now: Instant) {
        if let Some(scope) = grant.ticket.scope {
            self.lanes[grant.lane].scopes.announce(scope, &grant.charges.draws, allowances, now);
        }
    }

    /// Frees a call's slot, once its reply has ended.
    pub fn release(&mut self, grant: &Grant) {
        self.lanes[grant.lane].scopes.release(&grant.ticket, &grant.charges.draws);
    }

    /// The queues that a call's result or end may let move.
    pub fn affected_by(&self, grant: &Grant) -> impl Iterator<Item = Blocker> + use<> {
        let (lane, ticket) = (grant.lane, &grant.ticket);
        let scoped = ticket.scope.map(|scope| {
            let owner = self.lanes[lane].scopes.owner(scope, ticket);
            [
                (Limit::BetweenPauses, owner),
                (Limit::Learned, owner),
                (Limit::Budget, owner),
                (Limit::Learned, scope.id),
                (Limit::Announced, scope.id),
            ]
        });
        let shared = [Limit::Capacity, Limit::Concurrency, Limit::Budget].map(|limit| (limit, EVERYONE));
        scoped.into_iter().flatten().chain(shared).map(move |(limit, owner)| Blocker { limit, lane, owner })
    }

    /// `None` unless the wait is a guess's hold on a first attempt.
    pub fn begin_hold(
        &mut self,
        lane: usize,
        ticket: &Ticket,
        wait: &Wait,
        now: Instant,
    ) -> Option<HeldRequest> {
        let (account, was_stopped) = (account_of(wait.blocker, ticket), wait.blocker == Blocker::CIRCUIT);
        is_hold(wait.blocker, wait.obstacle, ticket).then(|| {
            self.lanes[lane].scopes.holds.begin(account, now);
            HeldRequest { lane, account, arrived: ticket.arrived, was_stopped }
        })
    }

    pub fn end_hold(
        &mut self,
        HeldRequest { lane, account, arrived, .. }: HeldRequest,
        is_lost: bool,
        now: Instant,
    ) {
        let holds = &mut self.lanes[lane].scopes.holds;
        let loss = Loss::Left(now.saturating_duration_since(arrived));
        self.has_shortened_holds |= is_lost && holds.record_loss(account, loss, now);
        holds.end(account);
    }

    /// False if a retry would be refused for want of credit, so that it need not wait to hear that.
    pub fn can_pay_for_retry(&mut self, lane: usize, ticket: &Ticket, now: Instant) -> bool {
        let retry = Ticket { needs_credit: true, ..*ticket };
        self.obstacle(Limit::Budget, lane, &retry, now)
            .is_none_or(|(_, obstacle)| obstacle.basis != Basis::Lasting)
    }

    fn obstacle(
        &mut self,
        limit: Limit,
        lane: usize,
        ticket: &Ticket,
        now: Instant,
    ) -> Option<(Blocker, Obstacle)> {
        let (own, is_closed) = (&mut self.lanes[lane], self.circuit.is_closed());
        match limit {
            Limit::Circuit if is_closed => None,
            Limit::Circuit => {
                Some((Blocker::CIRCUIT, self.circuit.obstacle(ticket, own.health.usual_latency(), now)?))
            }
            _ => own
                .obstacle(limit, ticket, is_closed, now)
                .map(|(owner, obstacle)| (Blocker { limit, lane, owner }, obstacle)),
        }
    }

    /// The rule. `None` if the request goes past the obstacle.
    fn decide(
        &mut self,
        blocker: Blocker,
        obstacle: Obstacle,
        lane: usize,
        ticket: &Ticket,
        now: Instant,
    ) -> Option<Decision> {
        let (own, limit, is_stop) = (&mut self.lanes[lane], blocker.limit, obstacle.spacing.is_none());
        let refusal =
            Denial::by(limit, obstacle.opens.max(obstacle.look_again.unwrap_or(now + SHORTEST_WINDOW)), now);
        let is_spent = obstacle.basis == Basis::Fact
            && matches!(limit, Limit::BetweenPauses | Limit::Announced | Limit::Configured);
        if obstacle.basis == Basis::Lasting || (!ticket.has_no_fallback && (is_stop || is_spent)) {
            return Some(Decision::Refuse(refusal));
        }
        if ticket.priority == Priority::Optional && limit == Limit::Circuit && is_stop {
            return Some(Decision::Refuse(Denial { reason: Some(DenialReason::Optional), ..refusal }));
        }
        let (account, mut until) = (account_of(blocker, ticket), own.latest_start(ticket));
        let cutback = own.scopes.holds.cutback(account);
        let longest_hold = ticket.hold_until.saturating_duration_since(ticket.arrived);
        if is_hold(blocker, obstacle, ticket) {
            until = until.min(ticket.hold_until).min(cutback.release(ticket.arrived).unwrap_or(until));
            // A stop says nothing of the load, and holds through its last moments are worth it however long it was.
            if ticket.asked < until && until <= now && !is_stop {
                let loss = Loss::RanOut(now.saturating_duration_since(ticket.arrived));
                self.has_shortened_holds |= own.scopes.holds.record_loss(account, loss, now);
            }
            // One that has a fallback loses nothing by trying at once.
            return (now < until && ticket.has_no_fallback).then_some(Decision::Wait(Wait {
                blocker,
                obstacle,
                until,
            }));
        }
        // This is no burst but an overload, in which a long wait helps nobody.
        let is_overload = cutback.overload.is_some_and(|(since, _)| ticket.arrived > since + longest_hold);
        if is_overload && obstacle.basis == Basis::Guess && !is_stop {
            until = until.min(ticket.asked + SHORTEST_WINDOW);
        }
        let can_wait = now < until && obstacle.opens <= until;
        Some(if can_wait {
            Decision::Wait(Wait { blocker, obstacle, until })
        } else {
            Decision::Refuse(refusal)
        })
    }
}

/// A caller's own retry is a first attempt here, but is no more owed credit than any other retry.
fn is_hold(blocker: Blocker, obstacle: Obstacle, ticket: &Ticket) -> bool {
    obstacle.basis == Basis::Guess && ticket.is_first_attempt() && blocker.limit != Limit::Budget
}

fn account_of(blocker: Blocker, ticket: &Ticket) -> u64 {
    let is_scoped = !matches!(blocker.limit, Limit::Circuit | Limit::Capacity);
    ticket.scope.filter(|_| is_scoped).map_or(EVERYONE, |scope| scope.id)
}
