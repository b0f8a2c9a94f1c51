//! What one upstream's requests to one host share, and what each of its limits says to a request.

use std::time::{Duration, Instant};

use super::backlog::Backlog;
use super::breaker::Breaker;
use super::budget::{Budget, BudgetSettings};
use super::configured::{ConfiguredRates, RateLimit, Turn};
use super::counted::Mark;
use super::demand::Reserve;
use super::estimates::Estimates;
use super::obstacle::{Basis, Limit, Obstacle};
use super::pool::Pool;
use super::scopes::{Draws, EVERYONE, Scopes, Settled};
use super::tenants::Tenants;
use super::ticket::{CallReport, Ticket};
use super::usage::Usage;
use crate::policy::Priority;
use crate::policy::cost::{Cost, Unit};
use crate::policy::health::Health;
use crate::policy::lease::Leases;

#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    pub concurrency: u32,
    /// What only interactive requests may use.
    pub reserve: Reserve,
    pub waiting: u32,
    pub rates: Vec<RateLimit>,
}

/// What a call took from a lane, and hands back with its result.
#[derive(Clone, Debug)]
pub struct Charges {
    pub at: Instant,
    pub draws: Draws,
    pub costs: Vec<Cost>,
    pub(super) turns: Vec<Turn>,
    pub(super) marks: Vec<Mark>,
}

/// What a call really cost.
#[derive(Clone, Debug, Default)]
pub enum Actual {
    /// The estimates stand.
    #[default]
    Unknown,
    /// It never left.
    Unsent,
    /// The upstream refused it, and so did no work.
    Refused,
    /// What its reply said. One that was cut short may have cost more.
    Read { amounts: Vec<(Unit, f64)>, is_whole: bool },
}

impl Actual {
    pub fn of(&self, cost: &Cost) -> Option<f64> {
        match self {
            Self::Unknown => None,
            Self::Unsent => Some(0.0),
            Self::Refused => cost.is_provisional.then_some(0.0),
            Self::Read { amounts, is_whole } => {
                let (_, amount) = amounts.iter().find(|(unit, _)| *unit == cost.unit)?;
                Some(if *is_whole { *amount } else { amount.max(cost.expected) })
            }
        }
    }
}

#[derive(Debug)]
pub struct Lane {
    pub limits: Limits,
    pub(super) leases: Leases,
    pub(super) rates: ConfiguredRates,
    pub(super) estimates: Estimates,
    pub pool: Pool,
    pub budget: Budget,
    pub scopes: Scopes,
    pub tenants: Tenants,
    pub health: Health,
    backlog: Option<Backlog>,
    /// The calls in flight that have [`Ticket::workers`].
    busy_workers: usize,
}

impl Lane {
    /// `name` is the same for this upstream and host on every instance.
    pub fn new(name: u64, limits: &Limits, budget: BudgetSettings, now: Instant) -> Self {
        let mut lane = Self {
            limits: limits.clone(),
            leases: Leases::default().for_lane(name),
            rates: ConfiguredRates::default(),
            estimates: Estimates::default(),
            pool: Pool::default(),
            budget: Budget::for_failures(budget, now),
            scopes: Scopes::new(budget, now),
            tenants: Tenants::default(),
            health: Health::default(),
            backlog: None,
            busy_workers: 0,
        };
        lane.reconfigure(limits, budget, now);
        lane
    }

    pub fn reconfigure(&mut self, limits: &Limits, budget: BudgetSettings, now: Instant) {
        // A reload may have mended a key.
        (self.limits, self.pool) = (limits.clone(), Pool::default());
        self.tenants.forget_failures();
        if budget != self.budget.settings {
            self.budget = Budget::for_failures(budget, now);
            self.scopes.renew_budgets(budget, now);
        }
        self.rates.reconfigure(&limits.rates, &self.leases, now);
    }

    pub fn set_leases(&mut self, leases: &Leases, now: Instant) {
        let leases = leases.for_lane(self.leases.lane);
        if std::mem::replace(&mut self.leases, leases) != self.leases {
            self.rates.reconfigure(&self.limits.rates, &self.leases, now);
        }
    }

    /// Forgets what has been learned of the upstream.
    pub fn reset(&mut self, now: Instant) {
        (self.budget, self.health) = (Budget::for_failures(self.budget.settings, now), Health::default());
        (self.estimates, self.pool) = Default::default();
        self.scopes.reset();
        self.tenants.forget_failures();
    }

    /// How many calls may be in flight for one more of this priority to wait.
    pub fn slots(&self, priority: Priority) -> u32 {
        let Limits { concurrency, reserve: Reserve { share: reserve, .. }, .. } = self.limits;
        match priority {
            Priority::Interactive => concurrency,
            _ => concurrency.saturating_sub((f64::from(concurrency) * reserve).ceil() as u32).max(1),
        }
    }

    pub fn next_turn(&self, now: Instant) -> Option<Instant> {
        self.rates.accounts().filter_map(|(_, owned)| owned.account.next_turn(now)).max()
    }

    /// Sent any later, a request would probably be cut off. The usual latency is only an estimate, so it
    /// never takes more than half of a request's time.
    pub fn latest_start(&self, ticket: &Ticket) -> Instant {
        let time = ticket.deadline.saturating_duration_since(ticket.arrived);
        ticket.wait_until.min(ticket.arrived + (time - self.health.usual_latency().min(time / 2)))
    }

    /// What `limit` puts in the request's way, with the owner of that.
    pub(super) fn obstacle(
        &mut self,
        limit: Limit,
        (ticket, costs): (&Ticket, &[Cost]),
        is_behind: impl Fn(u64) -> bool,
        circuit: &Breaker,
        now: Instant,
    ) -> Option<(u64, Obstacle)> {
        let terms = (&self.leases, self.limits.reserve);
        match limit {
            Limit::TenantCircuit => {
                let own =
                    self.tenants.obstacle(ticket, circuit.is_closed(), self.health.usual_latency(), now);
                Some((ticket.identity.tenant, own?))
            }
            Limit::Backlog => {
                let recovery = circuit.last_recovery().max(self.tenants.last_recovery(ticket));
                let recovery = recovery.filter(|recovery| ticket.arrived <= *recovery)?;
                let usage = self.scopes.usage_of(EVERYONE)?;
                if self.backlog.as_ref().is_none_or(|backlog| backlog.since < recovery) {
                    let held = self.scopes.held_with(ticket);
                    self.backlog = Backlog::new(recovery, held, usage, self.health.usual_latency());
                }
                Some((EVERYONE, self.backlog.as_ref()?.obstacle(ticket, usage.in_flight, now)?))
            }
            Limit::Announced => {
                let scope = ticket.scope.filter(|scope| self.scopes.announcements.concerns(scope.id))?;
                let in_flight = self.scopes.usage_of(scope.id).map_or(0, |usage| usage.in_flight);
                let own = self.scopes.announcements.obstacle((scope, in_flight), ticket, costs, terms, now);
                Some((scope.id, own.or_else(|| is_behind(scope.id).then(|| Obstacle::in_line(now)))?))
            }
            Limit::Configured => self.rates.obstacle(ticket, costs, terms, is_behind, now),
            Limit::Concurrency => {
                let slots =
                    Some(self.slots(ticket.priority)).filter(|slots| self.scopes.in_flight() >= *slots)?;
                Some((EVERYONE, Obstacle::no_slot(Basis::Fact, self.health.usual_latency() / slots, now)))
            }
            Limit::Workers => (self.busy_workers >= ticket.workers?)
                .then(|| (EVERYONE, Obstacle::no_slot(Basis::Fact, Duration::ZERO, now))),
            Limit::Budget if !ticket.needs_credit => None,
            Limit::Budget => {
                let is_paced = !circuit.is_closed()
                    || (ticket.was_throttled && ticket.priority != Priority::Interactive)
                    || ticket.scope.is_some_and(|scope| self.scopes.is_pacing(scope, ticket, now));
                let scope = ticket.scope.filter(|_| ticket.was_throttled);
                let probe = scope.and_then(|scope| self.scopes.usage_of(scope.id)).map(Usage::next_probe);
                let (owner, budget) = self.payer(ticket);
                // Retries that something spaces out will mostly succeed and earn more, so they wait for credit. So does
                // background work, which has the time.
                let basis = if (is_paced || budget.expects_credit()) && budget.refills() {
                    Basis::Guess
                } else {
                    Basis::Lasting
                };
                let look_again =
                    Some(budget.lacks_credit_until(probe.filter(|_| basis == Basis::Guess), now)?);
                Some((owner, Obstacle { look_again, ..Obstacle::no_slot(basis, Duration::ZERO, now) }))
            }
            _ if self.scopes.is_calm() => None,
            Limit::BetweenPauses | Limit::Learned | Limit::Capacity if ticket.has_turn => None,
            _ => self.scopes.obstacle(limit, ticket, self.health.usual_latency(), now),
        }
    }

    pub(super) fn take(&mut self, ticket: &Ticket, costs: Vec<Cost>, now: Instant) -> Charges {
        if ticket.needs_credit {
            self.payer(ticket).1.spend(now);
        }
        self.busy_workers += usize::from(ticket.workers.is_some());
        let turns = self.rates.take(ticket, &costs, &self.leases, now);
        let marks = ticket
            .scope
            .map(|scope| self.scopes.announcements.take(scope, ticket, &costs, &self.leases, now));
        Charges {
            at: now,
            draws: self.scopes.take(ticket, now),
            costs,
            turns,
            marks: marks.unwrap_or_default(),
        }
    }

    /// The call's reply has ended.
    pub(super) fn release(
        &mut self,
        ticket: &Ticket,
        charges: &Charges,
        actual: &Actual,
        now: impl Fn() -> Instant,
    ) {
        self.scopes.release(ticket, &charges.draws);
        self.busy_workers -= usize::from(ticket.workers.is_some());
        if ticket.spending.is_none() {
            return;
        }
        let now = now();
        self.rates.settle(&charges.turns, |cost| actual.of(cost), charges.at, now);
        if let Some(scope) = ticket.scope {
            self.scopes.announcements.settle(
                scope,
                &charges.costs,
                &charges.marks,
                |cost| actual.of(cost),
                now,
            );
        }
        for cost in charges.costs.iter().filter(|_| matches!(actual, Actual::Read { is_whole: true, .. })) {
            actual.of(cost).inspect(|amount| self.estimates.record(ticket, cost, *amount));
        }
    }

    /// `left` is when the request went out on its connection.
    pub(super) fn settle(
        &mut self,
        ticket: &Ticket,
        charges: &Charges,
        report: CallReport,
        left: Instant,
        now: Instant,
    ) -> Settled {
        let in_flight = self.scopes.in_flight();
        if ticket.needs_credit {
            let is_refunded = matches!(report, CallReport::Success | CallReport::Nothing);
            self.payer(ticket).1.settle_retry(is_refunded, in_flight, now);
        }
        match report {
            CallReport::Success => {
                self.health.record_reply(now.saturating_duration_since(charges.at));
                self.budget.earn(ticket, in_flight, now);
                ticket.scope.inspect(|scope| self.scopes.announcements.record_success(*scope));
            }
            CallReport::Throttled { .. } | CallReport::Failed { .. } => self.health.record_error(now),
            CallReport::Answered => self.health.record_refusal(),
            CallReport::Abandoned | CallReport::Nothing => {}
        }
        if !charges.turns.is_empty() && report != CallReport::Nothing {
            self.rates.record_reply(&charges.turns, charges.at, left, now);
        }
        if let (CallReport::Throttled { wait, is_quota: false, .. }, Some(scope)) = (report, ticket.scope)
            && self.scopes.announcements.explains_refusal(
                scope,
                &charges.costs,
                wait.unwrap_or_default(),
                charges.at,
            )
        {
            wait.inspect(|wait| {
                self.scopes.named_waits.hold(scope.id, ticket.identity.fingerprint, now + *wait)
            });
            return Settled { is_explained: true, ..Settled::default() };
        }
        self.scopes.settle(ticket, &charges.draws, report, &self.health, now)
    }

    /// The budget that pays for this retry, and its owner. So one scope's or tenant's trouble leaves the others their retries.
    fn payer(&mut self, ticket: &Ticket) -> (u64, &mut Budget) {
        let owner =
            ticket.scope.filter(|_| ticket.was_throttled).map(|scope| self.scopes.owner(scope, ticket));
        match owner.and_then(|owner| Some((owner, self.scopes.throttles.get_mut(&owner)?))) {
            Some((owner, throttle)) => (owner, &mut throttle.budget),
            None => match self.tenants.own_budget(ticket) {
                Some(own) => (ticket.identity.tenant, own),
                None => (EVERYONE, &mut self.budget),
            },
        }
    }
}
