//! Whether a call may go now. One rule decides: facts bind, and guesses only delay.
//!
//! A *fact* is a configured limit, an announced allowance, a named wait, or a run of failures that probes confirm. It
//! holds requests, and refuses those that cannot wait. A *guess* is anything learned. It spaces out retries, and may hold
//! a first attempt for a while, but that attempt is always made. One learned thing counts as a fact: a rate that the
//! upstream has confirmed by pausing the whole scope.

mod account;
mod adaptive;
mod announced;
mod backlog;
pub mod breaker;
mod bucket;
mod budget;
mod configured;
mod counted;
mod demand;
mod drain;
mod estimates;
mod holds;
mod lane;
mod named_waits;
mod obstacle;
mod pool;
mod scopes;
mod status;
mod suspicion;
mod table;
mod tenants;
mod throttle;
mod ticket;
mod usage;
mod window;

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

pub use account::{Account, Rate};
use breaker::{Breaker, BreakerSettings, OutageStatus, Pass, Signal};
pub use budget::BudgetSettings;
pub use configured::RateLimit;
pub use demand::Reserve;
use holds::{Cutback, Loss};
use lane::Charges;
pub use lane::{Actual, Lane, Limits};
pub use obstacle::{Basis, Blocker, Denial, DenialReason, Limit, Obstacle};
pub use pool::MOST_KEYS;
use scopes::{EVERYONE, Settled};
pub use status::{LimitSource, LimitStatus};
pub use table::Table;
use tenants::Blame;
pub use ticket::{CallReport, Key, KeySet, Owner, Scope, Spending, Ticket};

use super::allowance::Allowance;
use super::cost::Cost;
use super::{Outcome, Priority, WaitCause};

/// Providers count by the second at the shortest, and seldom by more than the minute.
const SHORTEST_WINDOW: Duration = Duration::from_secs(1);
const LONGEST_WINDOW: Duration = Duration::from_secs(60);
/// A limit over this long or more is a quota.
const QUOTA_PERIOD: Duration = Duration::from_secs(3600);

/// The weight now of what happened then, where `memory` is the time in which a weight falls to 1/e.
fn fade(then: Instant, now: Instant, memory: Duration) -> f64 {
    (-now.saturating_duration_since(then).div_duration_f64(memory)).exp()
}

/// In the order in which they are asked.
const LIMITS: [Limit; 13] = [
    Limit::TenantCircuit,
    Limit::Circuit,
    Limit::Backlog,
    Limit::NamedWait,
    Limit::Refusals,
    Limit::BetweenPauses,
    Limit::Learned,
    Limit::Capacity,
    Limit::Announced,
    Limit::Configured,
    Limit::Concurrency,
    Limit::Workers,
    Limit::Budget,
];

/// Leave to make one call.
#[derive(Clone, Debug)]
pub struct Grant {
    pub lane: usize,
    /// With the key whose limits it spends, and its cost.
    pub ticket: Ticket,
    pub pass: Pass,
    key_pass: Option<Pass>,
    tenant_pass: Option<Pass>,
    /// The upstream has refused its key, or has no more for it.
    pub is_key_refused: bool,
    pub charges: Charges,
}

#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub blocker: Blocker,
    pub obstacle: Obstacle,
    pub cause: WaitCause,
    /// The request should ask again then, since it will have waited as long as it may.
    pub until: Instant,
    /// A guess holds its first attempt, which goes at that time.
    pub is_hold: bool,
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

    /// `is_behind` says whether a larger request has been waiting in a queue for longer.
    pub fn admit(
        &mut self,
        lane: usize,
        ticket: &Ticket,
        is_behind: impl Fn(Blocker) -> bool,
        now: Instant,
    ) -> Decision {
        let own = &mut self.lanes[lane];
        let costs = own.estimates.costs_of(ticket);
        if ticket.is_observed {
            let with_key = ticket.allowed_keys().next().map(|(place, _)| ticket.with_key(place));
            return self.grant(lane, with_key.as_ref().unwrap_or(ticket), costs, now);
        }
        if let Some(reason) = own.rates.never_fits(&costs) {
            return Decision::Refuse(Denial {
                outcome: Outcome::Rejected,
                reason: Some(reason),
                retry_after: None,
                cause: WaitCause {
                    detail: "more than the whole of one of rate_limits",
                    ..Limit::Configured.cause()
                },
            });
        }
        if ticket.keys == 0 {
            return self.admit_with_key(lane, ticket, costs, &is_behind, now);
        }
        let pool = Blocker { limit: Limit::Keys, lane, owner: ticket.pool() };
        let choices = own.pool.choices(ticket, own.health.usual_latency(), now);
        if is_behind(pool)
            && let Some(decision) = self.decide(pool, Obstacle::in_line(now), lane, ticket, now)
        {
            return decision;
        }
        let (mut waits, mut denials) = (Vec::new(), Vec::new());
        for place in choices {
            match self.admit_with_key(lane, &ticket.with_key(place), costs.clone(), &is_behind, now) {
                Decision::Go(grant) => return Decision::Go(grant),
                Decision::Wait(wait) => waits.push(wait),
                Decision::Refuse(denial) => denials.push(denial),
            }
        }
        let soonest = |wait: &&Wait| (wait.obstacle.look_again.is_none(), wait.obstacle.look_again);
        let Some(&(mut wait)) = waits.iter().min_by_key(soonest) else {
            return Decision::Refuse(
                denials
                    .into_iter()
                    .min_by_key(|denial| denial.retry_after)
                    .unwrap_or(Denial::line_full(Limit::Keys.cause())),
            );
        };
        // Those who wait for whichever key is first to have room form one queue.
        let is_common = wait.blocker.limit.covers_all_keys()
            || (waits.len() > 1 && waits.iter().all(|other| other.blocker == wait.blocker));
        if ticket.keys.count_ones() > 1 && !is_common {
            wait.obstacle.spacing = Some(wait.obstacle.spacing.unwrap_or_default() / waits.len() as u32);
            (wait.blocker, wait.cause) = (pool, Limit::Keys.cause().blaming(wait.cause.culprit));
        }
        Decision::Wait(wait)
    }

    fn admit_with_key(
        &mut self,
        lane: usize,
        ticket: &Ticket,
        costs: Vec<Cost>,
        is_behind: &impl Fn(Blocker) -> bool,
        now: Instant,
    ) -> Decision {
        for limit in LIMITS {
            if let Some((blocker, obstacle)) = self.obstacle(limit, lane, (ticket, &costs), is_behind, now)
                && let Some(decision) = self.decide(blocker, obstacle, lane, ticket, now)
            {
                return decision;
            }
        }
        self.grant(lane, ticket, costs, now)
    }

    fn grant(&mut self, lane: usize, ticket: &Ticket, costs: Vec<Cost>, now: Instant) -> Decision {
        let own = &mut self.lanes[lane];
        let key_pass = ticket.chosen_key().map(|key| own.pool.take(key, ticket, now));
        let (mut pass, charges) = (self.circuit.admit(ticket, now), own.take(ticket, costs, now));
        if self.circuit.is_open() && own.tenants.may_try(ticket, now) {
            own.tenants.begin_trial(self.circuit.settings(), now);
            pass.is_probe = true;
        }
        let (tenant_pass, ticket) = (own.tenants.take(ticket, now), ticket.clone());
        Decision::Go(Grant { lane, ticket, pass, key_pass, tenant_pass, is_key_refused: false, charges })
    }

    /// Takes a call's result. `left` is when its request went out on a connection.
    pub fn settle(&mut self, grant: &Grant, mut report: CallReport, left: Instant, now: Instant) -> Settled {
        let (ticket, lane) = (&grant.ticket, &mut self.lanes[grant.lane]);
        let mut has_changed_pool = false;
        if let Some((key, pass)) = ticket.chosen_key().zip(grant.key_pass) {
            let signal =
                if grant.is_key_refused { Signal::Failed } else { Signal::of(report, ticket.timeout) };
            has_changed_pool = lane.pool.record(key, pass, ticket, signal, now);
            // While another key works, a failure is this one's and not the upstream's.
            let has_another =
                ticket.all_keys().iter().any(|other| other != key && lane.pool.is_in_use(other));
            if has_another && ticket.keys.count_ones() > 1 && matches!(report, CallReport::Failed { .. }) {
                report = CallReport::Abandoned;
            }
        }
        let signal = match report {
            CallReport::Abandoned if ticket.key.is_some() => Signal::Nothing,
            _ => Signal::of(report, ticket.timeout),
        };
        let (sent, settings) = (grant.charges.at, (self.circuit.settings(), lane.budget.settings));
        let (blame, has_changed) =
            lane.tenants.record(ticket, (grant.tenant_pass, sent), signal, settings, now);
        if has_changed {
            let owner = ticket.identity.tenant;
            self.changed.insert(Blocker { limit: Limit::TenantCircuit, lane: grant.lane, owner });
        }
        let has_failed = signal == Signal::Failed;
        let signal = if blame == Blame::Host { signal } else { Signal::Nothing };
        if self.circuit.record(grant.pass, &ticket.identity, signal, now) {
            self.changed.insert(Blocker::CIRCUIT);
        }
        if blame == Blame::Tenant {
            report = CallReport::Abandoned;
        } else if let CallReport::Failed { overloaded, .. } = &mut report {
            *overloaded &= lane.tenants.shows_load(ticket);
        }
        let settled = Settled { has_changed_pool, ..lane.settle(ticket, &grant.charges, report, left, now) };
        // The first 503s of a tenant's own outage were taken for the host's load too.
        let own_outage = || {
            let outage = lane.tenants.outage(ticket.identity.tenant, now);
            outage.filter(|outage| !outage.is_confirmed && lane.tenants.shows_load(ticket))
        };
        // A host that is back after a moment was more likely pushed over by the load. Only a later call that fails shows
        // that it is not, since a good one can take any time.
        let is_lasting = |outage: OutageStatus| outage.age > now - sent + SHORTEST_WINDOW / 4;
        if has_failed && self.circuit.outage(now).or_else(own_outage).is_some_and(is_lasting) {
            lane.scopes.record_outage();
        }
        if let Some(scope) = ticket.scope.filter(|_| settled.changed) {
            let owner = lane.scopes.owner(scope, ticket);
            let limits = [Limit::NamedWait, Limit::Refusals, Limit::BetweenPauses, Limit::Learned];
            self.changed.extend(limits.map(|limit| Blocker { limit, lane: grant.lane, owner }));
        }
        settled
    }

    pub fn announce(
        &mut self,
        Grant { lane, ticket, charges, .. }: &Grant,
        allowances: &[Allowance],
        left: Instant,
        now: Instant,
    ) {
        self.lanes[*lane].scopes.announce(ticket, &charges.draws, &charges.marks, allowances, left, now);
    }

    /// Frees a call's slot once its reply has ended, and puts what it really cost in place of the estimate.
    pub fn release(&mut self, grant: &Grant, actual: &Actual, now: impl Fn() -> Instant) {
        self.lanes[grant.lane].release(&grant.ticket, &grant.charges, actual, now);
    }

    /// The queues that a call's result or end may let move.
    pub fn affected_by(&self, Grant { lane, ticket, charges, .. }: &Grant) -> Vec<Blocker> {
        let common = [Limit::Backlog, Limit::Capacity, Limit::Concurrency, Limit::Workers, Limit::Budget];
        let mut queues = common.map(|limit| (limit, EVERYONE)).to_vec();
        if let Some(scope) = ticket.scope {
            let owner = self.lanes[*lane].scopes.owner(scope, ticket);
            let learned = |owner| Limit::LEARNED.map(|limit| (limit, owner)).into_iter();
            let own = learned(owner).chain([(Limit::Budget, owner)]);
            let copies_scope = learned(scope.id).filter(|_| owner != scope.id);
            queues.splice(..0, own.chain(copies_scope).chain([(Limit::Announced, scope.id)]));
        }
        queues.extend(charges.turns.iter().map(|turn| (Limit::Configured, turn.account)));
        queues.extend(ticket.key.map(|_| (Limit::Keys, ticket.pool())));
        queues.into_iter().map(|(limit, owner)| Blocker { limit, lane: *lane, owner }).collect()
    }

    /// `None` unless the wait is a guess's hold on a first attempt.
    pub fn begin_hold(
        &mut self,
        lane: usize,
        ticket: &Ticket,
        wait: &Wait,
        now: Instant,
    ) -> Option<HeldRequest> {
        let (account, was_stopped) = (account_of(wait.blocker, ticket), wait.blocker.limit.is_circuit());
        wait.is_hold.then(|| {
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
        let Lane { scopes, health, .. } = &mut self.lanes[lane];
        let loss = Loss::left_after(now.saturating_duration_since(arrived), health.usual_latency());
        self.has_shortened_holds |= is_lost && scopes.holds.record_loss(account, loss, now);
        scopes.holds.end(account);
    }

    /// False if a retry would be refused for want of credit, so that it need not wait to hear that.
    pub fn can_pay_for_retry(&mut self, lane: usize, ticket: &Ticket, now: Instant) -> bool {
        let retry = Ticket { needs_credit: true, ..ticket.clone() };
        self.obstacle(Limit::Budget, lane, (&retry, &[]), &|_| false, now)
            .is_none_or(|(_, obstacle)| obstacle.basis != Basis::Lasting)
    }

    fn obstacle(
        &mut self,
        limit: Limit,
        lane: usize,
        (ticket, costs): (&Ticket, &[Cost]),
        is_behind: &impl Fn(Blocker) -> bool,
        now: Instant,
    ) -> Option<(Blocker, Obstacle)> {
        let (own, is_closed) = (&mut self.lanes[lane], self.circuit.is_closed());
        match limit {
            Limit::Circuit if is_closed || (self.circuit.is_open() && own.tenants.may_try(ticket, now)) => {
                None
            }
            Limit::Circuit => {
                Some((Blocker::CIRCUIT, self.circuit.obstacle(ticket, own.health.usual_latency(), now)?))
            }
            _ => own
                .obstacle(
                    limit,
                    (ticket, costs),
                    |owner| is_behind(Blocker { limit, lane, owner }),
                    &self.circuit,
                    now,
                )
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
        let mut refusal =
            Denial::by(limit, obstacle.opens.max(obstacle.look_again.unwrap_or(now + SHORTEST_WINDOW)), now);
        if obstacle.is_quota {
            refusal.outcome = Outcome::Quota;
        }
        let is_spent = obstacle.basis == Basis::Fact && (limit.is_stated() || limit == Limit::BetweenPauses);
        if obstacle.basis == Basis::Lasting || (!ticket.has_no_fallback && (is_stop || is_spent)) {
            return Some(Decision::Refuse(refusal));
        }
        if ticket.priority == Priority::Optional && limit.is_circuit() && is_stop {
            return Some(Decision::Refuse(Denial { reason: Some(DenialReason::Optional), ..refusal }));
        }
        let (account, mut until) = (account_of(blocker, ticket), own.latest_start(ticket));
        let cutback =
            if obstacle.is_backlog { Cutback::default() } else { own.scopes.holds.cutback(account) };
        // A caller's own retry is a first attempt here, but is no more owed credit than any other retry.
        let is_hold = obstacle.basis == Basis::Guess && ticket.is_first_attempt() && limit != Limit::Budget;
        let wait = |until| Decision::Wait(Wait { blocker, obstacle, cause: limit.cause(), until, is_hold });
        if is_hold {
            until = until.min(ticket.hold_until).min(cutback.release(ticket.arrived).unwrap_or(until));
            // A stop says nothing of the load, and holds through its last moments are worth it however long it was.
            if ticket.asked < until && until <= now && !is_stop {
                let loss = Loss::RanOut(now.saturating_duration_since(ticket.arrived));
                self.has_shortened_holds |= own.scopes.holds.record_loss(account, loss, now);
            }
            // One that has a fallback loses nothing by trying at once.
            return (now < until && ticket.has_no_fallback).then(|| wait(until));
        }
        // This is no burst but an overload, in which a long wait helps nobody who is waiting for an answer.
        let is_overload =
            cutback.overload.is_some_and(|(since, _)| ticket.arrived > since + ticket.longest_hold());
        if is_overload
            && ticket.priority == Priority::Interactive
            && obstacle.basis == Basis::Guess
            && !is_stop
        {
            until = until.min(ticket.asked + SHORTEST_WINDOW);
        }
        let can_wait = now < until && obstacle.opens <= until;
        Some(if can_wait { wait(until) } else { Decision::Refuse(refusal) })
    }
}

fn account_of(blocker: Blocker, ticket: &Ticket) -> u64 {
    let is_scoped = !matches!(blocker.limit, Limit::Circuit | Limit::Backlog | Limit::Capacity);
    ticket.scope.filter(|_| is_scoped).map_or(EVERYONE, |scope| scope.id)
}
