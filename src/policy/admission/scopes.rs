//! What one upstream's replies have shown of each scope: its use, its announced allowances and its refusals.

use std::time::{Duration, Instant};

use super::adaptive::{CallSample, Refusal};
use super::announced::Announcements;
use super::breaker::Pass;
use super::budget::{Budget, BudgetSettings};
use super::counted::Mark;
use super::drain::Drain;
use super::holds::Holds;
use super::named_waits::NamedWaits;
use super::obstacle::{Basis, Limit, Obstacle};
use super::table::Table;
use super::throttle::Throttle;
use super::ticket::{CallReport, Scope, Ticket};
use super::usage::Usage;
use crate::policy::Priority;
use crate::policy::allowance::Allowance;
use crate::policy::health::Health;

/// The owner of what concerns the whole upstream, and not one scope.
pub const EVERYONE: u64 = 0;

/// What a call took from one throttle, or would have if there had been one.
#[derive(Clone, Copy, Debug)]
struct Draw {
    owner: u64,
    pass: Option<Pass>,
    sample: CallSample,
}

/// What a call took, and hands back with its result.
#[derive(Clone, Copy, Debug)]
pub struct Draws {
    own: Option<Draw>,
    capacity: Draw,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Settled {
    /// Those who wait in the call's scope may now be refused, or all be let go.
    pub changed: bool,
    /// It was a recheck, and has ended its scope's pause.
    pub lifted: bool,
    /// It was refused for want of an allowance that is being counted, so only its copies wait.
    pub is_explained: bool,
    /// Its key has left the pool, or come back.
    pub has_changed_pool: bool,
}

#[derive(Debug)]
pub struct Scopes {
    all: Usage,
    usage: Table<Usage>,
    pub announcements: Announcements,
    pub named_waits: NamedWaits,
    /// By scope, by the fingerprint of a request whose copies have been held, or for [`EVERYONE`].
    pub(super) throttles: Table<Box<Throttle>>,
    pub(super) holds: Holds,
    budget: BudgetSettings,
}

impl Scopes {
    pub fn new(budget: BudgetSettings, now: Instant) -> Self {
        let (usage, announcements, named_waits, throttles, holds) = Default::default();
        Self { all: Usage::new(now), usage, announcements, named_waits, throttles, holds, budget }
    }

    pub fn renew_budgets(&mut self, budget: BudgetSettings, now: Instant) {
        self.budget = budget;
        self.throttles.values_mut().for_each(|throttle| throttle.budget = Budget::for_refusals(budget, now));
    }

    /// The calls under way still count.
    pub fn reset(&mut self) {
        (self.announcements, self.named_waits, self.throttles, self.holds) = Default::default();
    }

    pub fn in_flight(&self) -> u32 {
        self.all.in_flight
    }

    pub fn usage_of(&self, owner: u64) -> Option<&Usage> {
        if owner == EVERYONE { Some(&self.all) } else { self.usage.get(&owner) }
    }

    /// How many requests guesses are holding in this one's scope, or for the whole upstream.
    pub fn held_with(&self, ticket: &Ticket) -> u32 {
        self.holds.count(EVERYONE) + ticket.scope.map_or(0, |scope| self.holds.count(scope.id))
    }

    /// Nothing has been refused lately, so requests need no fingerprint.
    pub fn is_calm(&self) -> bool {
        self.throttles.is_empty() && self.named_waits.latest.is_none()
    }

    /// The end of the longest wait that the upstream has named.
    pub fn paused_until(&self, now: Instant) -> Option<Instant> {
        let pauses = self.throttles.values().filter_map(|throttle| throttle.paused_until());
        pauses.chain(self.named_waits.latest).max().filter(|until| now < *until)
    }

    /// Whose throttle the request answers to.
    pub fn owner(&self, scope: Scope, ticket: &Ticket) -> u64 {
        let copies = Some(ticket.identity.fingerprint).filter(|copies| *copies != EVERYONE);
        copies.filter(|copies| self.throttles.contains_key(copies)).unwrap_or(scope.id)
    }

    /// Whether something spaces out this request's retries.
    pub fn is_pacing(&self, scope: Scope, ticket: &Ticket, now: Instant) -> bool {
        let is_active = |owner| self.throttles.get(&owner).is_some_and(|throttle| throttle.is_active(now));
        is_active(self.owner(scope, ticket))
            || is_active(EVERYONE)
            || self.announcements.is_spent(scope, ticket.arrived)
            || (ticket.was_throttled && self.announcements.windows(scope).next().is_some())
    }

    /// For the limits that come of refusals. With the obstacle's owner.
    pub fn obstacle(
        &mut self,
        limit: Limit,
        ticket: &Ticket,
        latency: Duration,
        now: Instant,
    ) -> Option<(u64, Obstacle)> {
        let (scope, fingerprint) = (ticket.scope?, ticket.identity.fingerprint);
        if limit == Limit::NamedWait
            && let Some(until) = self.named_waits.not_before(scope.id, fingerprint, now)
        {
            // Copies that a wait has dammed up would all leave at its end, so they become a scope of their own.
            let usage = self.usage.get(&scope.id).copied().unwrap_or(Usage::new(now));
            let is_limited = self.throttles.get(&scope.id).is_some_and(|whole| whole.limit.is_active());
            if ticket.is_first_attempt()
                && !scope.is_stated
                && let Some(copies) = self.throttle(fingerprint, true, now)
            {
                // In an overload, the scope's limit no longer spaces them out.
                copies.drain = is_limited.then(|| Drain::new(until));
                if copies.pause(until, None, Priority::Interactive, now) && !copies.limit.is_active() {
                    let refusal = Refusal { took: latency, wait: None, began_pause: true };
                    copies.limit.suspect(&usage, refusal, latency, now);
                }
            }
            let is_quota =
                self.throttles.get(&scope.id).is_some_and(|throttle| throttle.quota_until > Some(now));
            return Some((fingerprint, Obstacle { is_quota, ..Obstacle::stop(Basis::Fact, until) }));
        }
        let (owner, in_flight) = match limit {
            Limit::Capacity => (EVERYONE, self.all.in_flight),
            _ => (self.owner(scope, ticket), self.usage.get(&scope.id).map_or(0, |usage| usage.in_flight)),
        };
        // Copies with a throttle of their own still keep to what has been learned of their scope.
        let whole = Some(scope.id).filter(|whole| Limit::LEARNED.contains(&limit) && *whole != owner);
        [owner].into_iter().chain(whole).find_map(|owner| {
            Some((owner, self.throttles.get_mut(&owner)?.obstacle(limit, ticket, in_flight, latency, now)?))
        })
    }

    pub fn take(&mut self, ticket: &Ticket, now: Instant) -> Draws {
        // Throttles and announcements tell calls apart by their numbers, so the count must last as long as they do.
        let is_in_use = |id| self.throttles.contains_key(&id) || self.announcements.concerns(id);
        self.usage.sweep(now, |id, usage| usage.is_needed(now) || is_in_use(id));
        self.throttles.sweep(now, |_, throttle| throttle.is_needed(now));
        self.named_waits.sweep(now);
        if ticket.is_first_attempt() {
            for owner in [EVERYONE].into_iter().chain(ticket.scope.map(|scope| scope.id)) {
                self.holds.record_request(owner, ticket.arrived, now);
            }
        }
        let own = ticket.scope.and_then(|scope| {
            let usage = self.usage.get_or_add(scope.id, || Usage::new(now))?.record_send(now);
            let owner = self.owner(scope, ticket);
            // Copies spend their scope's limit too, but their results may be their own doing, and so do not move it.
            if let Some(whole) =
                self.throttles.get_mut(&scope.id).filter(|whole| owner != scope.id && whole.covers(ticket))
            {
                whole.take(ticket, usage, now);
            }
            Some(self.draw(owner, ticket, usage, now))
        });
        let usage = self.all.record_send(now);
        Draws { own, capacity: self.draw(EVERYONE, ticket, usage, now) }
    }

    pub fn release(&mut self, ticket: &Ticket, draws: &Draws) {
        self.all.in_flight -= 1;
        if let Some(usage) = draws.own.and(ticket.scope).and_then(|scope| self.usage.get_mut(&scope.id)) {
            usage.in_flight -= 1;
        }
    }

    pub fn announce(
        &mut self,
        ticket: &Ticket,
        draws: &Draws,
        marks: &[Mark],
        allowances: &[Allowance],
        left: Instant,
        now: Instant,
    ) {
        if let Some((draw, usage)) = draws.own.zip(ticket.scope.and_then(|scope| self.usage.get(&scope.id))) {
            self.announcements.record(ticket, allowances, marks, [&draw.sample.usage, usage], left, now);
        }
    }

    /// Holds a request's copies, and all of its scope if that is stated. True if it begins a pause.
    pub fn name_wait(
        &mut self,
        scope: Scope,
        (fingerprint, priority): (u64, Priority),
        until: Instant,
        recheck: Option<Duration>,
        now: Instant,
    ) -> bool {
        self.named_waits.sweep(now);
        self.named_waits.hold(scope.id, fingerprint, until);
        if !scope.is_stated {
            return self
                .throttles
                .get_mut(&fingerprint)
                .is_some_and(|copies| copies.pause(until, None, priority, now));
        }
        let began =
            self.throttle(scope.id, true, now).map(|throttle| throttle.pause(until, recheck, priority, now));
        if began.is_none() {
            self.named_waits.hold(scope.id, scope.id, until);
        }
        began == Some(true)
    }

    pub fn settle(
        &mut self,
        ticket: &Ticket,
        draws: &Draws,
        report: CallReport,
        health: &Health,
        now: Instant,
    ) -> Settled {
        let Some(scope) = ticket.scope else { return Settled::default() };
        let sent = draws.capacity.sample.usage.last_sent;
        let began_pause = matches!(report, CallReport::Throttled { wait: Some(wait), recheck, .. }
            if !wait.is_zero() && self.name_wait(scope, (ticket.identity.fingerprint, ticket.priority), now + wait, recheck, now));
        let refusal =
            || Refusal { took: now.saturating_duration_since(sent), wait: report.wait(), began_pause };
        let is_accepted = matches!(report, CallReport::Success | CallReport::Answered);
        let is_overloaded = matches!(report, CallReport::Failed { overloaded: true, .. });
        if is_accepted || is_overloaded {
            self.learn(scope, ticket, draws.capacity, is_overloaded.then(refusal), health, now);
        }
        // Its copies may have become a scope since it left.
        let owner = self.owner(scope, ticket);
        let moved = |own: Draw| Draw { owner, pass: None, sample: CallSample::unlimited(own.sample.usage) };
        let own = draws.own.map(|own| if own.owner == owner { own } else { moved(own) });
        let is_throttled = matches!(report, CallReport::Throttled { .. });
        if let Some(own) = own.filter(|_| is_accepted || is_throttled) {
            self.learn(scope, ticket, own, is_throttled.then(refusal), health, now);
        }
        let mut settled = Settled { changed: began_pause, ..Settled::default() };
        if let Some(throttle) = self.throttles.get_mut(&owner).filter(|throttle| throttle.covers(ticket)) {
            if let CallReport::Throttled { wait: Some(wait), is_quota: true, .. } = report {
                throttle.quota_until = Some(now + wait);
            }
            if report == CallReport::Success {
                throttle.budget.earn(ticket, self.all.in_flight, now);
                settled.lifted = throttle.lift(sent, now);
            }
            let (pass, is_outrun) = (
                own.and_then(|own| own.pass),
                is_throttled && self.announcements.is_spent_by_fleet(scope, sent),
            );
            settled.changed |= throttle.record_run(ticket, pass, report, is_outrun, now) || settled.lifted;
        }
        settled
    }

    /// A circuit is open, so its 503s say nothing of the host's capacity.
    pub fn record_outage(&mut self) {
        self.throttles.entry(EVERYONE).and_modify(|throttle| throttle.limit.record_outage());
    }

    fn learn(
        &mut self,
        scope: Scope,
        ticket: &Ticket,
        mut draw: Draw,
        refusal: Option<Refusal>,
        health: &Health,
        now: Instant,
    ) {
        let is_own = draw.owner != EVERYONE;
        let usage = if is_own { self.usage.get_mut(&scope.id) } else { Some(&mut self.all) };
        if let Some(usage) = usage {
            draw.sample.usage = usage.record_result(draw.sample.usage, refusal.is_some());
        }
        if refusal.is_some()
            && let Some(throttle) = self.throttle(draw.owner, is_own && scope.is_stated, now)
        {
            throttle.record_refusal(ticket, now);
            if is_own && throttle.owner.label.is_empty() {
                throttle.owner = ticket.scope_owner();
            }
        }
        // A guess at the rate would only hold requests back from the room that the next window has.
        if refusal.is_some() && self.announcements.is_spent(scope, draw.sample.usage.last_sent) {
            return;
        }
        let is_overloaded = self.holds.cutback(if is_own { scope.id } else { EVERYONE }).overload.is_some();
        if let Some(throttle) = self.throttles.get_mut(&draw.owner).filter(|throttle| throttle.covers(ticket))
        {
            throttle.learn(&draw.sample, refusal, is_overloaded, health.usual_latency(), now);
        }
    }

    /// `None` if the table is full. Such a scope learns nothing, and its requests are retried one by one.
    fn throttle(&mut self, owner: u64, is_stated: bool, now: Instant) -> Option<&mut Throttle> {
        let new = || Box::new(Throttle::new(is_stated, self.budget, now));
        self.throttles.get_or_add(owner, new).map(Box::as_mut)
    }

    fn draw(&mut self, owner: u64, ticket: &Ticket, usage: Usage, now: Instant) -> Draw {
        let (pass, sample) = match self.throttles.get_mut(&owner).filter(|throttle| throttle.covers(ticket)) {
            Some(throttle) => {
                ((owner != EVERYONE).then(|| throttle.pass(ticket, now)), throttle.take(ticket, usage, now))
            }
            None => (None, CallSample::unlimited(usage)),
        };
        Draw { owner, pass, sample }
    }
}
