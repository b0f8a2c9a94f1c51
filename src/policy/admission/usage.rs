//! How much one scope is sending, which is where a learned limit starts from.

use std::time::{Duration, Instant};

use super::{SHORTEST_WINDOW, fade};
use crate::policy::GAIN;

/// How long a refusal has taken, and how long a good reply usually does.
#[derive(Clone, Copy, Debug)]
pub struct ReplyTimes {
    pub refusal: Duration,
    pub good: Duration,
}

impl ReplyTimes {
    pub fn is_refusal_quicker(self) -> bool {
        2 * self.refusal < self.good
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// How many calls it has made.
    pub sent: u64,
    pub in_flight: u32,
    /// The moving average of calls in flight when one more is accepted.
    pub usual_in_flight: f64,
    /// The calls of about the last second that have not been refused. Older ones fade.
    pub recent: f64,
    /// Likewise all calls, all results, and the results that were no refusals.
    offered: f64,
    pub results: f64,
    pub accepted: f64,
    pub last_sent: Instant,
    /// The moving average of seconds between accepted calls, and when the latest of those left.
    gap: f64,
    last_accepted: Instant,
}

impl Usage {
    pub fn new(now: Instant) -> Self {
        Self {
            sent: 0,
            in_flight: 0,
            usual_in_flight: 0.0,
            recent: 0.0,
            offered: 0.0,
            results: 0.0,
            accepted: 0.0,
            last_sent: now,
            gap: f64::INFINITY,
            last_accepted: now,
        }
    }

    /// Returns how things stood as the call left.
    pub fn record_send(&mut self, now: Instant) -> Self {
        let weight = weight(std::mem::replace(&mut self.last_sent, now), now);
        for count in [&mut self.recent, &mut self.offered, &mut self.results, &mut self.accepted] {
            *count *= weight;
        }
        self.offered += 1.0;
        self.sent += 1;
        let before = *self;
        (self.in_flight, self.recent) = (self.in_flight + 1, self.recent + 1.0);
        before
    }

    /// Returns `at_send` with the results that have come since.
    pub fn record_result(&mut self, at_send: Self, is_refused: bool) -> Self {
        (self.results, self.accepted) = (self.results + 1.0, self.accepted + f64::from(!is_refused));
        if is_refused {
            self.recent = (self.recent - weight(at_send.last_sent, self.last_sent)).max(0.0);
        } else {
            self.usual_in_flight += GAIN * (f64::from(at_send.in_flight) - self.usual_in_flight);
            let gap = at_send.last_sent.saturating_duration_since(self.last_accepted).as_secs_f64();
            let usual = if self.gap.is_finite() { self.gap } else { SHORTEST_WINDOW.as_secs_f64() };
            (self.gap, self.last_accepted) =
                (usual + GAIN * (gap - usual), self.last_accepted.max(at_send.last_sent));
        }
        let offered = at_send.offered.max(self.offered);
        Self { offered, results: self.results, accepted: self.accepted, ..at_send }
    }

    /// Calls a second that get through. `refill` is what other evidence shows them to be at least.
    pub fn goodput(&self, refill: f64, times: ReplyTimes) -> f64 {
        let mut busy = self.recent.max(refill);
        // A call counts as accepted until its refusal comes. If many more leave by then, the share of the results is a bound.
        if !times.is_refusal_quicker() && times.refusal > SHORTEST_WINDOW / 10 {
            busy = busy.min(self.offered * (self.accepted + 1.0) / (self.results + 1.0));
        }
        // Under light traffic one second is too short to tell, so the last few calls do.
        let quiet = self.last_sent.saturating_duration_since(self.last_accepted).as_secs_f64();
        busy.max((self.gap + GAIN * quiet).max(GAIN).recip())
    }

    /// When it will have been idle for as long as its calls were refused before that.
    pub fn next_probe(&self) -> Instant {
        self.last_sent + self.last_sent.saturating_duration_since(self.last_accepted).max(SHORTEST_WINDOW)
    }

    pub fn per_second(&self, now: Instant) -> f64 {
        self.recent * weight(self.last_sent, now)
    }

    pub fn is_needed(&self, now: Instant) -> bool {
        self.in_flight > 0 || self.per_second(now) > GAIN
    }
}

fn weight(then: Instant, now: Instant) -> f64 {
    fade(then, now, SHORTEST_WINDOW)
}
