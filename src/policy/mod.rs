//! Retry logic as plain state machines. Nothing here does I/O or reads a clock: time and randomness are
//! arguments, so every decision can be replayed.

pub mod address;
pub mod admission;
pub mod allowance;
pub mod backoff;
pub mod breaker;
pub mod budget;
pub mod caution;
pub mod class;
pub mod condition;
pub mod credentials;
pub mod delay;
pub mod dialect;
pub mod digest;
pub mod embedded;
pub mod escapes;
pub mod events;
pub mod health;
pub mod identity;
pub mod inspect;
pub mod json;
pub mod limiter;
pub mod mask;
pub mod origin;
pub mod query;
pub mod rate;
pub mod request;
pub mod schedule;
pub mod share;
pub mod speed;
pub mod splice;
pub mod wait;
pub mod write;

#[cfg(test)]
mod properties;

use std::time::Duration;

use strum::{IntoStaticStr, VariantArray};

/// The longest duration that is ever stored. Adding it to an `Instant` cannot overflow.
pub const FOREVER: Duration = Duration::from_secs(100 * 365 * 86_400);

/// The weight of one sample in a moving average, as in TCP's estimate of the round trip (RFC 6298).
const GAIN: f64 = 1.0 / 8.0;
/// The most scopes, tenants or endpoints that one table of an upstream keeps apart.
pub const MOST_SCOPES: usize = 10_000;
/// How often such a table is cleared of what it no longer needs.
pub const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// Converts without panicking: negative and NaN become zero, and huge values [`FOREVER`].
pub fn seconds(value: f64) -> Duration {
    Duration::try_from_secs_f64(value.max(0.0)).map_or(FOREVER, |duration| duration.min(FOREVER))
}

/// An enum whose variants have public names, as used in the configuration, headers and metric labels.
pub trait Named: Copy + VariantArray + Into<&'static str> {
    const ALL: &'static [Self] = Self::VARIANTS;

    fn name(self) -> &'static str {
        self.into()
    }

    fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|value| value.name().eq_ignore_ascii_case(name))
    }

    /// The names, for an error message.
    fn choices() -> String {
        Self::ALL.iter().map(|value| value.name()).collect::<Vec<_>>().join(", ")
    }
}

impl<T: Copy + VariantArray + Into<&'static str>> Named for T {}

/// Most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Priority {
    Interactive,
    Background,
    Optional,
}

/// How a request ended.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray, serde::Serialize,
)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Success,
    Verified,
    Stale,
    Queued,
    Permanent,
    Quota,
    Unknown,
    Exhausted,
    Deadline,
    Budget,
    NotReplayable,
    Throttled,
    CircuitOpen,
    Overloaded,
    NoCredentials,
    Rejected,
    Cancelled,
}

impl Outcome {
    pub fn ended_well(self) -> bool {
        matches!(self, Self::Success | Self::Verified | Self::Stale | Self::Queued)
    }

    /// Why retryd stopped, with the settings that bear on it. `None` if it ended well.
    pub fn explanation(self) -> Option<&'static str> {
        Some(match self {
            Self::Success | Self::Verified | Self::Stale | Self::Queued => return None,
            Self::Permanent => "no retry would mend this error",
            Self::Quota => "the upstream's quota is used up",
            Self::Unknown => "the write may have been carried out, and cannot safely be repeated",
            Self::Exhausted => "all of retry.max_attempts were used",
            Self::Deadline => "no time was left within timeouts.total, retry.max_wait or Retryd-Timeout",
            Self::Budget => "the retry budget is spent, or the endpoint keeps failing",
            Self::NotReplayable => "the body was not kept for a retry (retry.max_body, spool)",
            Self::Throttled => "the upstream asked for a longer wait than there was time for",
            Self::CircuitOpen => "the host is failing, so its circuit is open",
            Self::Overloaded => "retryd had no room for it",
            Self::NoCredentials => "no token could be had",
            Self::Rejected => "retryd refused it",
            Self::Cancelled => "the caller hung up",
        })
    }
}

/// What a request waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum WaitSource {
    Backoff,
    RetryAfter,
    RateLimit,
    Circuit,
    Admission,
    Credentials,
    Settle,
    Body,
    Store,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WaitCause {
    pub source: WaitSource,
    /// What was waited for, in a few words that can stand in a header's quotes.
    pub detail: &'static str,
}

impl WaitSource {
    pub fn because(self, detail: &'static str) -> WaitCause {
        WaitCause { source: self, detail }
    }
}

impl From<WaitSource> for WaitCause {
    fn from(source: WaitSource) -> Self {
        source.because(match source {
            WaitSource::Backoff => "the backoff before a retry",
            WaitSource::RetryAfter => "a wait that the upstream named",
            WaitSource::RateLimit => "a pause or a pace learned from throttled replies",
            WaitSource::Circuit => "the host to recover",
            WaitSource::Admission => "a free slot of limits.concurrency",
            WaitSource::Credentials => "a token",
            WaitSource::Settle => "verify.settle",
            WaitSource::Body => "the caller to send its body",
            WaitSource::Store => "the queue's store",
        })
    }
}
