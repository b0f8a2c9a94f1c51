//! What the gate is told about a request, and what it answers.

use std::time::{Duration, Instant};

use crate::policy::admission::Applicant;
use crate::policy::breaker::Pass;
use crate::policy::identity::Identity;
use crate::policy::limiter::{CAPACITY, Scope, Sent};
use crate::policy::share::Share;
use crate::policy::{Outcome, Priority, WaitCause, WaitSource};

#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub priority: Priority,
    pub share: Share,
    /// When the request began, so that a retry keeps its place.
    pub arrived: Instant,
    /// When it will have used up `retry.max_wait`.
    pub wait_until: Instant,
    /// When it needs its reply.
    pub deadline: Instant,
    pub identity: Identity,
    pub scope: Option<Scope>,
    pub attempts: u32,
    pub earns_credit: bool,
    pub needs_credit: bool,
    /// It has had its turn of `limits.rate`, and of any learned limit, already.
    pub has_turn: bool,
    pub is_repeatable: bool,
    /// With nowhere else to go, it waits through a pause or the start of an outage.
    pub has_no_fallback: bool,
    /// The attempt timeout, by which a silent host is judged.
    pub timeout: Duration,
}

impl Ticket {
    pub fn applicant(&self) -> Applicant {
        Applicant { identity: self.identity, arrived: self.arrived, is_first_attempt: self.attempts == 0 }
    }

    pub fn identify(&mut self, fingerprint: impl Fn() -> u64) {
        if self.identity.fingerprint == 0 {
            self.identity.fingerprint = fingerprint();
        }
    }
}

/// What a request is waiting for. The number after the lane is the key of a limiter or an allowance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blocker {
    Circuit,
    Limiter(usize, u64),
    Allowance(usize, u64),
    Rate(usize, u64),
    Slot(usize),
}

impl Blocker {
    pub fn cause(self) -> WaitCause {
        match self {
            Self::Circuit => WaitSource::Circuit.into(),
            Self::Slot(_) => WaitSource::Admission.into(),
            Self::Limiter(_, CAPACITY) => {
                WaitSource::Admission.because("a turn within the capacity learned from 503s")
            }
            Self::Limiter(..) => WaitSource::RateLimit.into(),
            Self::Allowance(..) => WaitSource::RateLimit.because("the limit that the upstream announced"),
            Self::Rate(..) => WaitSource::RateLimit.because("a turn of limits.rate"),
        }
    }

    pub fn outcome(self) -> Outcome {
        match self {
            Self::Circuit => Outcome::CircuitOpen,
            Self::Slot(_) | Self::Limiter(_, CAPACITY) => Outcome::Overloaded,
            Self::Limiter(..) | Self::Allowance(..) | Self::Rate(..) => Outcome::Throttled,
        }
    }

    /// Where nobody knows how long the line will take, the caller who came last is the likeliest to be still
    /// there when the reply comes.
    pub fn serves_newest_first(self) -> bool {
        matches!(self, Self::Circuit | Self::Limiter(..))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub pass: Pass,
    pub endpoint_pass: Option<Pass>,
    pub sent: Sent,
    /// Its endpoint usually answers quickly.
    pub is_quick: bool,
    pub waited_for: Option<Blocker>,
}

/// Why the gate turned a request away.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum DenialReason {
    #[error("it could not wait any longer for {}", .0.detail)]
    CannotWait(WaitCause),
    #[error("the line was full (limits.waiting)")]
    LineFull,
    #[error("optional requests are shed while the upstream is failing or slow")]
    Optional,
}

#[derive(Clone, Copy, Debug)]
pub struct Denial {
    pub outcome: Outcome,
    pub refusal: Option<DenialReason>,
    pub retry_after: Option<Duration>,
    pub waited_for: Option<Blocker>,
}

impl Denial {
    pub const OVERLOADED: Self = Self {
        outcome: Outcome::Overloaded,
        refusal: Some(DenialReason::LineFull),
        retry_after: None,
        waited_for: None,
    };
    pub const SHED: Self = Self { refusal: Some(DenialReason::Optional), ..Self::OVERLOADED };
    pub const BUDGET: Self = Self { outcome: Outcome::Budget, refusal: None, ..Self::OVERLOADED };

    pub fn by(blocker: Blocker, opens: Instant, now: Instant) -> Self {
        let retry_after = Some(opens.saturating_duration_since(now));
        Self {
            outcome: blocker.outcome(),
            refusal: Some(DenialReason::CannotWait(blocker.cause())),
            retry_after,
            waited_for: None,
        }
    }
}

pub type Answer = Result<Grant, Denial>;
