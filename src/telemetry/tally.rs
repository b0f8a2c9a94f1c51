//! The figures that are kept of requests and calls. They add up over time, callers and instances.

use std::iter::Sum;
use std::ops::AddAssign;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use crate::policy::{Culprit, Named};

/// People notice a wait from about this long.
pub const NOTICEABLE_DELAY: Duration = Duration::from_millis(500);

/// What a request got, if that was less than a prompt answer at the first attempt.
#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr, VariantArray)]
pub enum Harm {
    /// A retry mended it, and quickly.
    Retried,
    Delayed,
    /// A fallback or a stale copy answered it, or the queue will try it later.
    Diverted,
    Failed,
}

/// Of direct requests, and of the runs of deliveries.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tally {
    pub requests: u64,
    harmed: [[u32; Harm::ALL.len()]; Culprit::ALL.len()],
    pub upstream_seconds: f64,
    pub waited_seconds: f64,
}

impl Tally {
    pub fn record(&mut self, culprit: Culprit, harm: Harm) {
        let count = &mut self.harmed[culprit as usize][harm as usize];
        *count = count.saturating_add(1);
    }

    /// For a request whose harm has turned out to be its tenant's doing.
    pub fn blame_tenant(&mut self, culprit: Culprit, harm: Harm) {
        let count = &mut self.harmed[culprit as usize][harm as usize];
        if let Some(less) = count.checked_sub(1) {
            *count = less;
            self.record(Culprit::Tenant, harm);
        }
    }

    /// No more than there were requests, since a reply can break long after its request was counted.
    pub fn by(&self, culprit: Culprit, harms: &[Harm]) -> u64 {
        let counts = harms.iter().map(|harm| u64::from(self.harmed[culprit as usize][*harm as usize]));
        counts.sum::<u64>().min(self.requests)
    }

    pub fn with(&self, harms: &[Harm]) -> u64 {
        Culprit::ALL.iter().map(|culprit| self.by(*culprit, harms)).sum::<u64>().min(self.requests)
    }

    pub fn share(&self, count: u64) -> f64 {
        self.mean(count as f64)
    }

    pub fn mean(&self, sum: f64) -> f64 {
        sum / self.requests.max(1) as f64
    }

    /// The share that the upstream itself served.
    pub fn served_ratio(&self) -> Option<f64> {
        (self.requests > 0).then(|| self.share(self.requests - self.with(&[Harm::Diverted, Harm::Failed])))
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.upstream_seconds += other.upstream_seconds;
        self.waited_seconds += other.waited_seconds;
        for (count, more) in self.harmed.as_flattened_mut().iter_mut().zip(other.harmed.as_flattened()) {
            *count = count.saturating_add(*more);
        }
    }
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        let mut total = Self::default();
        tallies.for_each(|tally| total += tally);
        total
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct TrafficCounts {
    /// Callers' own, so a delivery counts once, when it is accepted.
    pub requests: u64,
    pub ended_well: u64,
    pub attempts: u64,
    pub first_attempts: u64,
    /// The attempts that tell of the upstream, and those of them that it accepted.
    pub calls: u64,
    pub accepted_calls: u64,
    /// Counted as accepted above, until their bodies broke off.
    pub broken_replies: u64,
}

impl TrafficCounts {
    pub fn amplification(&self) -> f64 {
        self.attempts.max(1) as f64 / self.first_attempts.max(1) as f64
    }

    pub fn accepted_ratio(&self) -> f64 {
        match self.requests {
            0 => 1.0,
            all => self.ended_well.saturating_sub(self.broken_replies) as f64 / all as f64,
        }
    }

    pub fn whole_replies(&self) -> u64 {
        self.accepted_calls.saturating_sub(self.broken_replies)
    }
}

impl AddAssign for TrafficCounts {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.ended_well += other.ended_well;
        self.attempts += other.attempts;
        self.first_attempts += other.first_attempts;
        self.calls += other.calls;
        self.accepted_calls += other.accepted_calls;
        self.broken_replies += other.broken_replies;
    }
}
