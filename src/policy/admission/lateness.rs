//! An upstream counts a call when it arrives, which retryd cannot see. This says how late that may have been.

use std::time::{Duration, Instant};

/// A slow reply is mostly the upstream's own work, so at most this share of a period is put down to a late arrival.
const MOST_JITTER: f64 = 0.1;

#[derive(Clone, Copy, Debug)]
pub struct Lateness {
    connecting: Duration,
    /// By how much its reply took longer than the fastest.
    slower: Duration,
}

impl Lateness {
    /// Against a limit with this period, from when the call was granted.
    pub fn within(self, period: Duration) -> Duration {
        self.connecting.min(period) + self.slower.min(period.mul_f64(MOST_JITTER))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct FastestReply(Option<Duration>);

impl FastestReply {
    /// For a call that was granted at `sent`, went out on a connection at `left`, and is answered `now`.
    pub fn record(&mut self, sent: Instant, left: Instant, now: Instant) -> Lateness {
        let replying = now.saturating_duration_since(left);
        // At first, even the fastest reply may have been late.
        let slower = replying.saturating_sub(self.0.unwrap_or_default());
        self.0 = Some(self.0.map_or(replying, |fastest| fastest.min(replying)));
        Lateness { connecting: left.saturating_duration_since(sent), slower }
    }
}
