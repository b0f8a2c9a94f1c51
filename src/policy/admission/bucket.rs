//! The one way to count against a limit. Configured, announced and learned limits, pauses, callers' rates and the
//! retry budget differ only in who sets the bucket.

use std::time::{Duration, Instant};

use crate::policy::seconds;

/// A slow start begins with this many calls, as TCP does with ten segments (RFC 6928).
const SLOW_START: f64 = 10.0;
/// Its total doubles this often, so that a full line of 10,000 is out in a second.
pub const DOUBLING: Duration = Duration::from_millis(100);
/// Whatever paces calls lets a timer catch up that is this late.
pub const TIMER_SLACK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refill {
    PerSecond(f64),
    /// It is full again at `next`, and then once in each `period`.
    Whole {
        next: Instant,
        period: Duration,
    },
    /// Faster and faster, so that those who were held do not all leave at once.
    SlowStart,
}

#[derive(Clone, Copy, Debug)]
pub struct Bucket {
    /// Below zero if more was taken than it held.
    pub level: f64,
    /// It refills no higher.
    pub size: f64,
    pub refill: Refill,
    pub not_before: Instant,
    updated: Instant,
}

impl Bucket {
    pub fn new(level: f64, size: f64, refill: Refill, now: Instant) -> Self {
        Self { level, size, refill, not_before: now, updated: now }
    }

    /// It gives nothing before `until`, and then starts slowly.
    pub fn stopped_until(until: Instant) -> Self {
        Self::new(SLOW_START, f64::INFINITY, Refill::SlowStart, until)
    }

    /// Brings the level up to date, and returns what it gained.
    pub fn fill(&mut self, now: Instant) -> f64 {
        let offered = match &mut self.refill {
            _ if now <= self.updated => return 0.0,
            Refill::PerSecond(rate) => *rate * (now - self.updated).as_secs_f64(),
            Refill::Whole { next, period } if now >= *next => {
                *next = if now < *next + *period { *next + *period } else { now + *period };
                f64::INFINITY
            }
            Refill::Whole { .. } => 0.0,
            Refill::SlowStart => self.released_by(now) - self.released_by(self.updated),
        };
        let gained = offered.min(self.size - self.level).max(0.0);
        (self.level, self.updated) = (self.level + gained, now);
        gained
    }

    /// `None` if it has `cost` now. A cost above its size needs it full.
    pub fn ready_at(&self, cost: f64, now: Instant) -> Option<Instant> {
        let mut current = *self;
        current.fill(now);
        let (missing, from) = (cost.min(self.size) - current.level, current.updated);
        let ready = match current.refill {
            _ if missing <= 0.0 => now,
            Refill::PerSecond(rate) => from + seconds(missing / rate),
            Refill::Whole { next, .. } => next,
            Refill::SlowStart => {
                let doublings = ((self.released_by(from) + missing) / SLOW_START).log2();
                self.not_before + seconds(DOUBLING.as_secs_f64() * doublings)
            }
        };
        Some(ready.max(self.not_before)).filter(|ready| now < *ready)
    }

    /// Takes `cost` even if it is not there. Returns what was gained since the last change.
    pub fn take(&mut self, cost: f64, now: Instant) -> f64 {
        let gained = self.fill(now);
        self.level -= cost;
        gained
    }

    /// The time between two calls of this cost while it stays empty.
    pub fn spacing(&self, cost: f64) -> Duration {
        match self.refill {
            Refill::PerSecond(rate) => seconds(cost / rate),
            Refill::Whole { period, .. } => seconds(period.as_secs_f64() * cost / self.size),
            Refill::SlowStart => Duration::ZERO,
        }
    }

    fn released_by(&self, time: Instant) -> f64 {
        let doublings = time.saturating_duration_since(self.not_before).div_duration_f64(DOUBLING);
        SLOW_START * doublings.min(f64::MANTISSA_DIGITS.into()).exp2()
    }
}
