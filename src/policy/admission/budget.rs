//! A retry budget: successes earn credit and retries spend it. A retry that succeeds is refunded, so only futile
//! retries run it dry, and an upstream that has collapsed gets hardly more calls than it has callers.

use std::time::Instant;

use super::breaker::SHORTEST_RUN;
use super::bucket::{Bucket, Refill};
use super::ticket::Ticket;
use crate::policy::GAIN;

/// What successes can save up, besides one credit for each call in flight. It is five times the resting credit, which
/// carries a busy upstream through a run of bad luck.
const MOST_CREDIT: f64 = 100.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BudgetSettings {
    pub enabled: bool,
    pub ratio: f64,
    /// If the user has set it, this much credit is there without having been earned.
    pub burst: Option<u32>,
}

#[derive(Debug)]
pub struct Budget {
    pub settings: BudgetSettings,
    /// Its size is the credit that comes back without traffic.
    bucket: Bucket,
    /// The moving share of retries that fail.
    failing_share: f64,
    /// When the resting credit is next restored.
    renews_at: Option<Instant>,
}

impl Budget {
    /// It starts with two retries for each request that a blip can fail without opening the circuit, and regains one
    /// a second.
    pub fn for_failures(settings: BudgetSettings, now: Instant) -> Self {
        Self::new(settings, 2 * SHORTEST_RUN, 1.0, now)
    }

    /// Many providers count refused calls, so it starts with half that, and regains one request's retries a minute.
    pub fn for_refusals(settings: BudgetSettings, now: Instant) -> Self {
        Self::new(settings, SHORTEST_RUN, 3.0 / 60.0, now)
    }

    fn new(settings: BudgetSettings, resting: u32, per_second: f64, now: Instant) -> Self {
        let resting = settings.burst.unwrap_or(resting).into();
        Self {
            settings,
            bucket: Bucket::new(resting, resting, Refill::PerSecond(per_second), now),
            failing_share: 0.0,
            renews_at: None,
        }
    }

    /// `None` if a retry can be paid for now. If every caller waits for credit, nobody earns any. So from `probe` on, a
    /// retry may run up a debt of half the resting credit.
    pub fn lacks_credit_until(&mut self, probe: Option<Instant>, now: Instant) -> Option<Instant> {
        if self.renews_at.take_if(|renewal| *renewal <= now).is_some() {
            (self.bucket.level, self.failing_share) = (self.bucket.level.max(self.bucket.size), 0.0);
        }
        // With `burst = 0` there never is any.
        if !self.settings.enabled || !self.refills() {
            return self.settings.enabled.then_some(now);
        }
        let credit = self.bucket.ready_at(1.0, now)?;
        let loan = probe
            .map(|probe| self.bucket.ready_at(1.0 - self.bucket.size / 2.0, now).unwrap_or(now).max(probe));
        [Some(credit), loan, self.renews_at].into_iter().flatten().min().filter(|next| now < *next)
    }

    pub fn renew_at(&mut self, time: Instant) {
        self.renews_at = Some(self.renews_at.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn refills(&self) -> bool {
        self.bucket.size >= 1.0
    }

    /// Whether credit is on its way: it is about to be restored, or retries lately earn more than they lose, so that
    /// those under way will bring it back.
    pub fn expects_credit(&self) -> bool {
        self.renews_at.is_some() || self.failing_share < (1.0 - self.failing_share) * self.settings.ratio
    }

    /// Whether so little is left that it should not go to retries that are likely to fail.
    pub fn is_low(&self, now: Instant) -> bool {
        self.settings.enabled && self.bucket.ready_at(self.bucket.size / 2.0, now).is_some()
    }

    pub fn spend(&mut self, now: Instant) {
        self.bucket.take(self.settings.enabled.into(), now);
    }

    pub fn earn(&mut self, ticket: &Ticket, in_flight: u32, now: Instant) {
        self.add(if ticket.earns_credit { self.settings.ratio } else { 0.0 }, in_flight, now);
    }

    pub fn settle_retry(&mut self, is_refunded: bool, in_flight: u32, now: Instant) {
        self.failing_share += GAIN * (f64::from(!is_refunded) - self.failing_share);
        if is_refunded {
            self.add(1.0, in_flight, now);
        }
    }

    fn add(&mut self, credit: f64, in_flight: u32, now: Instant) {
        let most = self.settings.burst.map_or(MOST_CREDIT + f64::from(in_flight), f64::from);
        self.bucket.fill(now);
        self.bucket.level = (self.bucket.level + credit).min(most);
    }
}
