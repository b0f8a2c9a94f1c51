//! Tells a tenant's trouble from its host's. A tenant that fails gets a breaker of its own, and its failures count
//! against the host only if several tenants fail, or if the host has no other.

use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::breaker::{Breaker, BreakerSettings, OutageStatus, Pass, Signal};
use super::budget::{Budget, BudgetSettings};
use super::obstacle::Obstacle;
use super::table::Table;
use super::ticket::Ticket;

/// Two customers' endpoints are often broken at once, but seldom three with no answer from any other between.
pub const SEVERAL: usize = 3;
/// How long a tenant is remembered after its last call. It is longer than the queue's longest rest between probes.
const MEMORY: Duration = Duration::from_secs(600);

#[derive(Debug)]
struct Failing {
    breaker: Breaker,
    /// Pays for its retries while that breaker is open, so that its probes leave the others their credit.
    budget: Budget,
    /// The [`Ticket::settings_version`] that it failed with.
    settings_version: i64,
    /// Its failures since its last answer, and when the first of them came.
    streak: Option<(usize, Instant)>,
    /// Another tenant was answered between two of those.
    is_alone: bool,
    /// It has been answered after a failure, so it is not simply broken.
    has_recovered: bool,
    last_failure: Instant,
}

/// Whose doing a call's failure is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blame {
    Host,
    /// Too few tenants have failed to say that it is the host's.
    Unclear,
    /// It keeps failing while others are answered, so it shows nothing of the host's capacity either.
    Tenant,
}

#[derive(Debug, Default)]
pub struct Tenants {
    /// The latest few that differ, newest first, each with the time of its latest call.
    latest: SmallVec<[(u64, Instant); SEVERAL]>,
    failing: Table<Box<Failing>>,
    /// When the latest call that was answered had been sent, and the first few who have failed since.
    answered: Option<Instant>,
    failed: SmallVec<[u64; SEVERAL]>,
    next_trial: Option<Instant>,
}

impl Tenants {
    /// Whether more than one has called lately.
    pub fn are_several(&self) -> bool {
        self.latest.len() > 1
    }

    pub fn forget_failures(&mut self) {
        *self = Self { latest: std::mem::take(&mut self.latest), ..Self::default() };
    }

    pub fn has_failed(&self, ticket: &Ticket) -> bool {
        self.of(ticket).is_some_and(|own| own.streak.is_some())
    }

    /// Whether its 503 is a sign of the host's load. A host that has no room refuses now one tenant and now another,
    /// while any number of broken ones are always refused.
    pub fn shows_load(&self, ticket: &Ticket) -> bool {
        !self.are_several() || self.of(ticket).is_some_and(|own| own.has_recovered)
    }

    /// How long until a tenant that has not failed may try a host whose circuit is open. Those with a backlog are the
    /// likeliest to be broken, so their failures say little of a newcomer, and these tries never slow down.
    pub fn next_trial(&self, now: Instant) -> Duration {
        self.next_trial.map_or(Duration::ZERO, |next| next.saturating_duration_since(now))
    }

    pub fn may_try(&self, ticket: &Ticket, now: Instant) -> bool {
        let is_new = self.latest.iter().any(|(other, _)| *other != ticket.identity.tenant)
            || self.failing.contains_key(&ticket.identity.tenant) && self.of(ticket).is_none();
        is_new && self.next_trial(now).is_zero() && !self.has_failed(ticket)
    }

    pub fn begin_trial(&mut self, settings: BreakerSettings, now: Instant) {
        self.next_trial = Some(now + settings.probe_interval);
    }

    pub fn outage(&self, tenant: u64, now: Instant) -> Option<OutageStatus> {
        self.failing.get(&tenant).filter(|_| self.are_several())?.breaker.outage(now)
    }

    pub fn obstacle(
        &mut self,
        ticket: &Ticket,
        is_host_closed: bool,
        latency: Duration,
        now: Instant,
    ) -> Option<Obstacle> {
        let is_shared = self.are_several();
        let own = self.of_mut(ticket)?;
        // The host's circuit speaks for it, and must not be slowed by a second one when the host is back.
        if !(is_shared && (is_host_closed || own.is_alone)) {
            own.breaker.reset();
        }
        own.breaker.obstacle(ticket, latency, now)
    }

    pub fn last_recovery(&self, ticket: &Ticket) -> Option<Instant> {
        self.of(ticket)?.breaker.last_recovery()
    }

    pub fn own_budget(&mut self, ticket: &Ticket) -> Option<&mut Budget> {
        self.of_mut(ticket).filter(|own| own.breaker.is_open()).map(|own| &mut own.budget)
    }

    pub fn take(&mut self, ticket: &Ticket, now: Instant) -> Option<Pass> {
        let tenant = ticket.identity.tenant;
        self.latest.retain(|(other, seen)| *other != tenant && now < *seen + MEMORY);
        self.latest.truncate(SEVERAL - 1);
        self.latest.insert(0, (tenant, now));
        self.failing.sweep(now, |_, own| now < own.last_failure + MEMORY);
        if self.of(ticket).is_none() {
            self.failing.remove(&tenant);
        }
        Some(self.of_mut(ticket)?.breaker.admit(ticket, now))
    }

    /// Also returns whether those who wait for the tenant's breaker may now get another answer.
    pub fn record(
        &mut self,
        ticket: &Ticket,
        (pass, sent): (Option<Pass>, Instant),
        signal: Signal,
        (host, budget): (BreakerSettings, BudgetSettings),
        now: Instant,
    ) -> (Blame, bool) {
        let (tenant, mut blame) = (ticket.identity.tenant, Blame::Host);
        let record = |own: &mut Failing| {
            pass.is_some_and(|pass| own.breaker.record(pass, &ticket.identity, signal, now))
        };
        match signal {
            Signal::Nothing => return (blame, self.of_mut(ticket).is_some_and(record)),
            Signal::Answered => {
                self.answered = self.answered.max(Some(sent));
                self.failed.clear();
                let Some(own) = self.of_mut(ticket) else { return (blame, false) };
                (own.streak, own.is_alone, own.has_recovered) = (None, false, true);
                return (blame, record(own));
            }
            Signal::Failed | Signal::Barred | Signal::Abandoned(_) => {}
        }
        let new = || {
            Box::new(Failing {
                breaker: Breaker::new(host),
                budget: Budget::for_refusals(budget, now),
                settings_version: ticket.settings_version,
                streak: None,
                is_alone: false,
                has_recovered: false,
                last_failure: now,
            })
        };
        let (mut is_alone, mut has_changed) = (false, false);
        if let Some(own) = self.failing.get_or_add(tenant, new) {
            let (count, since) = own.streak.unwrap_or((0, now));
            is_alone = self.answered > Some(since);
            (own.streak, own.is_alone, own.last_failure) = (Some((count + 1, since)), is_alone, now);
            has_changed = record(own);
            if is_alone && count + 1 >= SEVERAL {
                blame = Blame::Tenant;
            }
        }
        if !is_alone && self.failed.len() < SEVERAL && !self.failed.contains(&tenant) {
            self.failed.push(tenant);
        }
        match blame {
            _ if !self.are_several() => (Blame::Host, has_changed),
            Blame::Host if is_alone || self.failed.len() < self.latest.len() => (Blame::Unclear, has_changed),
            _ => (blame, has_changed),
        }
    }

    /// New settings may have mended it, so what it did with earlier ones does not count.
    fn of(&self, ticket: &Ticket) -> Option<&Failing> {
        let own = self.failing.get(&ticket.identity.tenant)?;
        (own.settings_version >= ticket.settings_version).then_some(own)
    }

    fn of_mut(&mut self, ticket: &Ticket) -> Option<&mut Failing> {
        let own = self.failing.get_mut(&ticket.identity.tenant)?;
        (own.settings_version >= ticket.settings_version).then_some(own)
    }
}
