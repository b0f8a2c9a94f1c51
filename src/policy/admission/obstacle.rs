//! What can stand in a request's way, and how sure retryd is of it.

use std::time::{Duration, Instant};

use super::bucket::Bucket;
use crate::policy::cost::Unit;
use crate::policy::{Culprit, Outcome, WaitCause, WaitSource};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    Circuit,
    TenantCircuit,
    /// Those who waited out an outage take turns.
    Backlog,
    NamedWait,
    Refusals,
    /// A learned rate that a named wait has confirmed. Each call beyond it would pause the whole scope again.
    BetweenPauses,
    Learned,
    /// Learned from 503s, for the whole upstream.
    Capacity,
    Announced,
    Configured,
    /// Each of the keys that it may have is held by one of the others.
    Keys,
    Concurrency,
    /// A `delivery.concurrency` that the user has set.
    Workers,
    Budget,
}

impl Limit {
    /// A scope's learned limit, as a fact and as a guess.
    pub const LEARNED: [Self; 2] = [Self::BetweenPauses, Self::Learned];

    pub fn cause(self) -> WaitCause {
        match self {
            Self::Circuit => WaitSource::Circuit.into(),
            Self::TenantCircuit => WaitSource::Circuit
                .because("the end of its own tenant's run of failures")
                .blaming(Culprit::Tenant),
            Self::Backlog => WaitSource::Circuit.because("its turn after an outage"),
            Self::NamedWait => WaitSource::RateLimit.because("a pause that the upstream asked for"),
            Self::Refusals => WaitSource::RateLimit.because("the end of an unbroken run of refusals"),
            Self::BetweenPauses => {
                WaitSource::RateLimit.because("a turn at the rate that gets through between pauses")
            }
            Self::Learned => WaitSource::RateLimit.into(),
            Self::Capacity => WaitSource::Admission
                .because("a turn within the capacity learned from 503s")
                .blaming(Culprit::Fault),
            Self::Announced => WaitSource::RateLimit.because("the limit that the upstream announced"),
            Self::Configured => WaitSource::RateLimit
                .because("a turn of limits.rate or rate_limits")
                .blaming(Culprit::ConfiguredLimit),
            Self::Keys => WaitSource::RateLimit.because("a key that has room"),
            Self::Concurrency => WaitSource::Admission.into(),
            Self::Workers => WaitSource::Admission.because("a place within delivery.concurrency"),
            Self::Budget => {
                WaitSource::Admission.because("credit in the retry budget").blaming(Culprit::Fault)
            }
        }
    }

    /// It is counted in units, from a limit that the user or the upstream has stated.
    pub fn is_stated(self) -> bool {
        matches!(self, Self::Announced | Self::Configured | Self::Keys)
    }

    pub fn is_circuit(self) -> bool {
        matches!(self, Self::Circuit | Self::TenantCircuit | Self::Backlog)
    }

    /// Another of the upstream's keys would meet it too.
    pub fn covers_all_keys(self) -> bool {
        self.is_circuit() || matches!(self, Self::Capacity | Self::Concurrency | Self::Workers)
    }

    pub fn outcome(self) -> Outcome {
        match self {
            Self::Circuit | Self::TenantCircuit | Self::Backlog => Outcome::CircuitOpen,
            Self::Concurrency | Self::Workers | Self::Capacity => Outcome::Overloaded,
            Self::Budget => Outcome::Budget,
            _ => Outcome::Throttled,
        }
    }
}

/// One limit of one lane, for one scope, tenant or request. Those who wait for it form a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Blocker {
    pub limit: Limit,
    pub lane: usize,
    pub owner: u64,
}

impl Blocker {
    /// It is the host's, and so the same for every lane.
    pub const CIRCUIT: Self = Self { limit: Limit::Circuit, lane: 0, owner: 0 };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Basis {
    /// It may delay a first attempt, but never prevent it.
    Guess,
    /// It holds a request, and refuses one that cannot wait.
    Fact,
    /// A fact with no end in sight, so nobody waits for it.
    Lasting,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Obstacle {
    pub basis: Basis,
    /// No request can pass before this.
    pub opens: Instant,
    /// `None` if only the end of a call can change the answer.
    pub look_again: Option<Instant>,
    /// The time between two requests that pass. `None` while traffic is stopped altogether.
    pub spacing: Option<Duration>,
    /// It is a day's allowance or the like, and is spent.
    pub is_quota: bool,
    /// It spaces out a backlog, which would do harm if it went all at once. So its holds are never cut back.
    pub is_backlog: bool,
}

impl Obstacle {
    pub fn stop(basis: Basis, opens: Instant) -> Self {
        Self { basis, opens, look_again: Some(opens), spacing: None, is_quota: false, is_backlog: false }
    }

    pub fn unless_in(bucket: &Bucket, cost: f64, basis: Basis, now: Instant) -> Option<Self> {
        Some(Self { spacing: Some(bucket.spacing(cost)), ..Self::stop(basis, bucket.ready_at(cost, now)?) })
    }

    pub fn no_slot(basis: Basis, spacing: Duration, now: Instant) -> Self {
        Self { look_again: None, spacing: Some(spacing), ..Self::stop(basis, now) }
    }

    /// There is room for it, but a larger request has been waiting for more.
    pub fn in_line(now: Instant) -> Self {
        Self::no_slot(Basis::Fact, Duration::ZERO, now)
    }
}

/// Why a request was turned away.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum DenialReason {
    #[error("it could not wait any longer for {}", .0.detail)]
    CannotWait(WaitCause),
    #[error("the line was full (limits.waiting)")]
    LineFull,
    #[error("optional requests are shed while the upstream is failing or slow")]
    Optional,
    #[error("it would take about {cost:.0} {unit}, and one of rate_limits allows only {limit} in {}", humantime::format_duration(*.period))]
    TooLarge { cost: f64, unit: Unit, limit: f64, period: Duration },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Denial {
    pub outcome: Outcome,
    pub reason: Option<DenialReason>,
    pub retry_after: Option<Duration>,
    /// What it would have had to wait for.
    pub cause: WaitCause,
}

impl Denial {
    pub fn line_full(cause: WaitCause) -> Self {
        Self { outcome: Outcome::Overloaded, reason: Some(DenialReason::LineFull), retry_after: None, cause }
    }

    pub fn shed() -> Self {
        Self { reason: Some(DenialReason::Optional), ..Self::line_full(Limit::Circuit.cause()) }
    }

    pub fn by(limit: Limit, opens: Instant, now: Instant) -> Self {
        // The caller of a retry that cannot be paid for gets the upstream's own reply, as it was.
        let explained = (limit != Limit::Budget).then_some(());
        Self {
            outcome: limit.outcome(),
            reason: explained.map(|()| DenialReason::CannotWait(limit.cause())),
            retry_after: explained.map(|()| opens.saturating_duration_since(now)),
            cause: limit.cause(),
        }
    }
}
