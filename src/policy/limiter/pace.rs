//! Learns the rate of a scope in which every refusal costs a whole pause. The rate holds just under the limit,
//! and tests it less and less often.

use std::time::{Duration, Instant};

use super::experiment::MOST_SETBACKS;
use super::limit::{Kind, Limit};
use crate::policy::admission::Wait;
use crate::policy::seconds;

/// Little may have got through only because the window was nearly used up, so the search starts no lower.
const LOWEST_FIRST_RATE: f64 = 5.0;
/// The rate holds at this share of the one that was refused, for timers that fire unevenly.
const MARGIN: f64 = 0.98;
/// The cut after a refusal at a rate that had been holding.
const CUT: f64 = 0.9;
/// If three such cuts of a rate that has lasted are not enough, the rate is not what causes the refusals.
const DEEPEST_CUT: f64 = 0.7;
/// Each time the limit is met the period grows by this factor, up to this many windows. A pause of one window
/// then costs about 3% of the time.
const PERIOD_GROWTH: f64 = 2.5;
const LONGEST_PERIOD: f64 = 20.0;

#[derive(Debug)]
pub struct Pace {
    limit: Option<Limit>,
    /// The first estimate, which is corrected as the refusals of calls in flight come in.
    got_through: Option<f64>,
    window: f64,
    /// The calls since the last pause began that have not been throttled.
    accepted: f64,
    last_pause: Instant,
    /// Calls that left before the last pause and were not throttled, less those that were.
    balance: f64,
    /// The latest rate that lasted.
    lasting_rate: f64,
    setbacks: u32,
    pauses_to_skip: u32,
}

impl Pace {
    /// Starts from the calls that `got_through` in the `window` before the first refusal.
    pub fn new(got_through: f64, window: Duration, now: Instant) -> Self {
        Self {
            limit: None,
            got_through: Some(got_through),
            window: window.as_secs_f64(),
            accepted: 0.0,
            last_pause: now,
            balance: 0.0,
            lasting_rate: 0.0,
            setbacks: 0,
            pauses_to_skip: 0,
        }
    }

    pub fn window(&self) -> Duration {
        seconds(self.window)
    }

    pub fn check(&self, now: Instant) -> Option<Wait> {
        self.limit.as_ref()?.check(0, Duration::default, now)
    }

    pub fn record_send(&mut self, now: Instant) {
        // Without a limit most calls were refused, so one is needed after all.
        if let Some(got_through) =
            self.got_through.take().filter(|_| self.pauses_to_skip == 0 || self.balance < 0.0)
        {
            let proven_rate = got_through / self.window;
            let rate = proven_rate.max(LOWEST_FIRST_RATE);
            let mut limit = Limit::new(Kind::Rate, rate, rate * self.window.min(1.0), now);
            limit.rise_now();
            // Across the boundary of two fixed windows, twice the limit can get through.
            (self.limit, self.lasting_rate, self.pauses_to_skip) = (Some(limit), proven_rate / 2.0, 0);
        }
        self.accepted += 1.0;
        if let Some(limit) = &mut self.limit {
            limit.record_send(now);
        }
    }

    /// A call that left before the pause began was throttled too.
    pub fn record_late_throttle(&mut self) {
        self.balance -= 2.0;
        if let Some(got_through) = &mut self.got_through {
            *got_through -= 1.0;
        }
    }

    /// Nothing got through since the last pause, which says nothing about the rate.
    pub fn restart(&mut self, now: Instant) {
        (self.accepted, self.last_pause) = (0.0, now);
    }

    pub fn record_throttle(&mut self, window: Duration, now: Instant) {
        let (accepted, window) = ((self.accepted - 1.0).max(1.0), window.as_secs_f64());
        // The limiter was empty at both ends of this stretch, so it refills at least this fast.
        let proven = accepted / now.saturating_duration_since(self.last_pause).as_secs_f64().max(window);
        (self.window, self.balance) = (window, accepted);
        self.restart(now);
        let Some(limit) = &mut self.limit else {
            self.pauses_to_skip = self.pauses_to_skip.saturating_sub(1);
            self.got_through = Some(proven * window);
            return;
        };
        let period = limit.period / limit.base;
        // A limiter's burst allowance hides an excess for about a window.
        let offered = limit.value_before(window / period);
        let has_lasted = limit.is_rising() && accepted >= limit.period;
        let (rate, period) = match has_lasted {
            true => (offered * MARGIN, (period * PERIOD_GROWTH).min(LONGEST_PERIOD * window)),
            false if self.lasting_rate < limit.base => {
                (self.lasting_rate.max(limit.base * CUT).min(accepted / window), period)
            }
            false => ((limit.base * CUT).min(accepted / window), period),
        };
        if has_lasted {
            self.lasting_rate = limit.base;
        } else if rate < self.lasting_rate * DEEPEST_CUT {
            self.setbacks = (self.setbacks + 1).min(MOST_SETBACKS);
            (self.limit, self.pauses_to_skip) = (None, 1 << self.setbacks);
            return;
        }
        limit.hold_at(rate.max(proven * MARGIN));
        limit.period = period * limit.base;
    }
}
