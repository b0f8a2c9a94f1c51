//! Which endpoints usually answer quickly. Only there is a long silence better taken for a hang than waited out.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const MOST_ENDPOINTS: usize = 1024;
/// Fewer quick replies than this say nothing of an endpoint.
const USUALLY: u8 = 3;
/// For this long after one slow reply, an endpoint's quick ones do not speak for it.
const SLOW_MEMORY: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug)]
enum Speed {
    /// So many replies in a row were.
    Quick(u8),
    SlowAt(Instant),
}

#[derive(Debug, Default)]
pub struct Speeds(BTreeMap<u64, Speed>);

impl Speeds {
    pub fn is_quick(&self, endpoint: u64) -> bool {
        matches!(self.0.get(&endpoint), Some(Speed::Quick(USUALLY..)))
    }

    /// A reply is quick if it took less than half of the `timeout` that would cut a call short.
    pub fn record(&mut self, endpoint: u64, took: Duration, timeout: Duration, now: Instant) {
        let speed = match self.0.get(&endpoint) {
            _ if took >= timeout / 2 => Speed::SlowAt(now),
            Some(Speed::Quick(USUALLY..)) => return,
            Some(Speed::Quick(count)) => Speed::Quick(count + 1),
            Some(Speed::SlowAt(then)) if now < *then + SLOW_MEMORY => return,
            _ => Speed::Quick(1),
        };
        // Forgetting only makes retryd patient.
        if self.0.len() >= MOST_ENDPOINTS {
            self.0.pop_first();
        }
        self.0.insert(endpoint, speed);
    }

    /// A call that was cut short and then timed out again may have needed more time, and not another try.
    pub fn record_second_timeout(&mut self, endpoint: u64, now: Instant) {
        self.0.entry(endpoint).and_modify(|speed| *speed = Speed::SlowAt(now));
    }
}
