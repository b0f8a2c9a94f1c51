//! Keeps an outage from flooding the log, without hiding a rare line among the common ones.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::policy::Outcome;

/// How often the lines that were left out are counted in the log.
pub const SUMMARY_INTERVAL: Duration = Duration::from_secs(5);
/// Each kind may have this many lines at once, and one more each second.
const BURST: f64 = 50.0;
/// Beyond this many kinds, new ones are told apart only by what the configuration bounds.
const MOST_KINDS: usize = 1000;

/// Closing lines that tell the same story.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Kind {
    pub upstream: String,
    pub route: String,
    pub caller: Option<String>,
    pub is_delivery: bool,
    pub outcome: Outcome,
    pub status: Option<u16>,
    pub waited_for: Option<&'static str>,
}

#[derive(Default)]
pub(super) struct LeftOut {
    pub count: u64,
    pub slowest: Duration,
    pub latest_reason: Option<String>,
}

struct LineBudget {
    used: f64,
    at: Instant,
    left_out: LeftOut,
}

impl LineBudget {
    fn refill(&mut self, now: Instant) {
        (self.used, self.at) = ((self.used - (now - self.at).as_secs_f64()).max(0.0), now.max(self.at));
    }
}

#[derive(Default)]
pub(super) struct Repeats(Mutex<BTreeMap<Kind, LineBudget>>);

impl Repeats {
    /// False if the line is only to be counted.
    pub fn admit(&self, kind: &Kind, reason: Option<&str>, took: Duration, now: Instant) -> bool {
        let (mut kinds, mut kind) = (self.0.lock(), kind.clone());
        if kinds.len() >= MOST_KINDS && !kinds.contains_key(&kind) {
            (kind.status, kind.waited_for) = (None, None);
        }
        let allowance =
            kinds.entry(kind).or_insert(LineBudget { used: 0.0, at: now, left_out: LeftOut::default() });
        allowance.refill(now);
        if allowance.used + 1.0 <= BURST {
            allowance.used += 1.0;
            return true;
        }
        let LeftOut { count, slowest, .. } = allowance.left_out;
        allowance.left_out = LeftOut {
            count: count + 1,
            slowest: slowest.max(took),
            latest_reason: reason.map(str::to_owned),
        };
        false
    }

    pub fn take(&self, now: Instant) -> Vec<(Kind, LeftOut)> {
        let mut taken = Vec::new();
        self.0.lock().retain(|kind, allowance| {
            if allowance.left_out.count > 0 {
                taken.push((kind.clone(), std::mem::take(&mut allowance.left_out)));
            }
            allowance.refill(now);
            allowance.used > 0.0
        });
        taken
    }
}
