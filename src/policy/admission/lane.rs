//! What one upstream's requests to one host share, and what each of its limits says to a request.

use std::time::{Duration, Instant};

use super::budget::{Budget, BudgetSettings};
use super::configured::{ConfiguredRate, RateSettings};
use super::obstacle::{Basis, Limit, Obstacle};
use super::scopes::{Draws, EVERYONE, Scopes, Settled};
use super::ticket::{CallReport, Ticket};
use crate::policy::Priority;
use crate::policy::health::Health;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub concurrency: u32,
    /// The share of `concurrency` that only interactive requests may use.
    pub reserve: f64,
    pub waiting: u32,
    pub rate: Option<RateSettings>,
}

/// What a call took from a lane, and hands back with its result.
#[derive(Clone, Copy, Debug)]
pub struct Charges {
    pub at: Instant,
    pub draws: Draws,
    /// The owner of its turn of `limits.rate`, and the round that the turn belongs to.
    turn: Option<(u64, u64)>,
}

#[derive(Debug)]
pub struct Lane {
    pub limits: Limits,
    /// The instances that `limits.rate` is divided among.
    sharers: u32,
    rate: Option<ConfiguredRate>,
    pub budget: Budget,
    pub scopes: Scopes,
    pub health: Health,
}

impl Lane {
    pub fn new(limits: Limits, budget: BudgetSettings, now: Instant) -> Self {
        Self {
            limits,
            sharers: 1,
            rate: limits.rate.map(ConfiguredRate::new),
            budget: Budget::for_failures(budget, now),
            scopes: Scopes::new(budget, now),
            health: Health::default(),
        }
    }

    pub fn reconfigure(&mut self, limits: Limits, budget: BudgetSettings, now: Instant) {
        self.limits = limits;
        if budget != self.budget.settings {
            self.budget = Budget::for_failures(budget, now);
            self.scopes.renew_budgets(budget, now);
        }
        self.divide_rate(self.sharers, now);
    }

    pub fn divide_rate(&mut self, sharers: u32, now: Instant) {
        self.sharers = sharers.max(1);
        match (&mut self.rate, self.limits.rate.map(|rate| rate.divided(self.sharers))) {
            (Some(rate), Some(share)) => rate.reconfigure(share, now),
            (rate, share) => *rate = share.map(ConfiguredRate::new),
        }
    }

    /// Forgets what has been learned of the upstream.
    pub fn reset(&mut self, now: Instant) {
        (self.budget, self.health) = (Budget::for_failures(self.budget.settings, now), Health::default());
        self.scopes.reset();
    }

    /// How many calls may be in flight for one more of this priority to wait.
    pub fn slots(&self, priority: Priority) -> u32 {
        let Limits { concurrency, reserve, .. } = self.limits;
        match priority {
            Priority::Interactive => concurrency,
            _ => concurrency.saturating_sub((f64::from(concurrency) * reserve).ceil() as u32).max(1),
        }
    }

    pub fn next_turn(&self, now: Instant) -> Option<Instant> {
        self.rate.as_ref()?.bucket(EVERYONE)?.ready_at(1.0, now)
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
        ticket: &Ticket,
        is_circuit_closed: bool,
        now: Instant,
    ) -> Option<(u64, Obstacle)> {
        match limit {
            Limit::Announced => {
                let scope = ticket.scope?;
                Some((scope.id, self.scopes.announcements.obstacle(scope, now)?))
            }
            Limit::Configured => {
                let rate = self.rate.as_ref().filter(|_| !ticket.has_turn)?;
                let (owner, cost) = (rate.owner(ticket.identity.tenant), ticket.cost.of(rate.settings.unit));
                Some((owner, Obstacle::unless_in(rate.bucket(owner)?, cost, Basis::Fact, now)?))
            }
            Limit::Concurrency => {
                let slots =
                    Some(self.slots(ticket.priority)).filter(|slots| self.scopes.in_flight() >= *slots)?;
                Some((EVERYONE, Obstacle::no_slot(Basis::Fact, self.health.usual_latency() / slots, now)))
            }
            Limit::Budget if !ticket.needs_credit => None,
            Limit::Budget => {
                let is_paced = !is_circuit_closed
                    || ticket.scope.is_some_and(|scope| self.scopes.is_pacing(scope, ticket, now));
                let (owner, budget) = self.payer(ticket);
                // Retries that something spaces out will mostly succeed and earn more, so they wait for credit.
                let basis = if is_paced && budget.refills() { Basis::Guess } else { Basis::Lasting };
                let look_again = Some(budget.lacks_credit_until(now)?);
                Some((owner, Obstacle { look_again, ..Obstacle::no_slot(basis, Duration::ZERO, now) }))
            }
            _ if self.scopes.is_calm() => None,
            Limit::BetweenPauses | Limit::Learned | Limit::Capacity if ticket.has_turn => None,
            _ => self.scopes.obstacle(limit, ticket, self.health.usual_latency(), now),
        }
    }

    pub(super) fn take(&mut self, ticket: &Ticket, now: Instant) -> Charges {
        if ticket.needs_credit {
            self.payer(ticket).1.spend(now);
        }
        let turn = self.rate.as_mut().filter(|_| !ticket.has_turn).map(|rate| {
            let owner = rate.owner(ticket.identity.tenant);
            (owner, rate.take(owner, ticket.cost.of(rate.settings.unit), now))
        });
        Charges { at: now, draws: self.scopes.take(ticket, now), turn }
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
        if ticket.needs_credit && matches!(report, CallReport::Success | CallReport::Nothing) {
            self.payer(ticket).1.refund(in_flight, now);
        }
        match report {
            CallReport::Success => {
                self.health.record_reply(now.saturating_duration_since(charges.at));
                self.budget.earn(ticket, in_flight, now);
            }
            CallReport::Throttled { .. } | CallReport::Failed { .. } => self.health.record_error(now),
            CallReport::Answered => self.health.record_refusal(),
            CallReport::Abandoned | CallReport::Nothing => {}
        }
        if let Some((rate, (owner, round))) =
            self.rate.as_mut().zip(charges.turn).filter(|_| report != CallReport::Nothing)
        {
            rate.settle(
                owner,
                round,
                left.saturating_duration_since(charges.at),
                now.saturating_duration_since(left),
            );
        }
        self.scopes.settle(ticket, &charges.draws, report, &self.health, now)
    }

    /// The budget that pays for this retry, and its owner. So one scope's refusals leave the others their retries.
    fn payer(&mut self, ticket: &Ticket) -> (u64, &mut Budget) {
        let owner =
            ticket.scope.filter(|_| ticket.was_throttled).map(|scope| self.scopes.owner(scope, ticket));
        match owner.and_then(|owner| Some((owner, self.scopes.throttles.get_mut(&owner)?))) {
            Some((owner, throttle)) => (owner, &mut throttle.budget),
            None => (EVERYONE, &mut self.budget),
        }
    }
}
