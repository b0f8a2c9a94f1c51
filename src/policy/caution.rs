//! When to risk a queued write that cannot be repeated, at a host that has left others in doubt.
//!
//! Each one that meets an outage goes to a person. So after two in a row the rest wait, a harmless probe looks for the
//! outage's end, and one write at a time is tried at growing intervals, since the probe may be wrong either way.

use std::time::{Duration, Instant};

use super::backoff::{Backoff, Jitter};
use super::identity::Identity;

const DOUBTS_TO_WAIT: u32 = 2;
/// Doubts about this many tenants, or endpoints, are taken to concern them all.
const MANY: usize = 3;
/// The longest that a write waits before it is looked at again, and the longest between two trials.
const LONGEST_WAIT: Duration = Duration::from_secs(900);
/// The first interval between trials, while the probe is answered and while it fails.
const FIRST_INTERVALS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(120)];
const SHORTEST_PROBE_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_PROBE_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct Caution(Option<Box<Trouble>>);

#[derive(Debug)]
struct Trouble {
    since: Instant,
    doubts: u32,
    last_doubt: Instant,
    tenants: Vec<u64>,
    endpoints: Vec<u64>,
    probe_fails: bool,
    next_probe: Instant,
    /// By `probe_fails` at the time.
    failed_trials: [u32; 2],
    /// A write has the turn, for its probe and perhaps its trial.
    is_trying: bool,
    /// When the write that was last sent away comes back. `None` if none was.
    last_return: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Advice {
    Send,
    /// This write has the turn until [`Caution::end_turn`].
    Probe,
    Wait,
}

impl Caution {
    pub fn advise(&mut self, who: &Identity, now: Instant) -> Advice {
        match self.covering(who).filter(|trouble| trouble.doubts >= DOUBTS_TO_WAIT) {
            None => Advice::Send,
            Some(trouble) if trouble.is_trying || now < trouble.next_probe => Advice::Wait,
            Some(trouble) => {
                trouble.is_trying = true;
                Advice::Probe
            }
        }
    }

    /// True if the write that has the turn should be tried.
    pub fn record_probe(&mut self, has_failed: bool, now: Instant) -> bool {
        let Some(trouble) = &mut self.0 else { return true };
        (trouble.probe_fails, trouble.next_probe) = (has_failed, now + trouble.probe_interval(now));
        let index = usize::from(has_failed);
        let intervals = Backoff { base: FIRST_INTERVALS[index], cap: LONGEST_WAIT, jitter: Jitter::None };
        now >= trouble.last_doubt + intervals.ceiling(trouble.failed_trials[index])
    }

    pub fn end_turn(&mut self) {
        self.0.iter_mut().for_each(|trouble| trouble.is_trying = false);
    }

    /// For how long there has been trouble.
    pub fn age(&self, now: Instant) -> Duration {
        self.0.as_ref().map_or(Duration::MAX, |trouble| now.saturating_duration_since(trouble.since))
    }

    /// When a waiting write should come back. They come one by one, so that each probe finds one to go with it, and a
    /// backlog is not gone through again and again.
    pub fn send_away(&mut self, now: Instant) -> Duration {
        let Some(trouble) = &mut self.0 else { return Duration::ZERO };
        let next = trouble.last_return.unwrap_or(now).max(now) + trouble.probe_interval(now);
        *trouble.last_return.insert(next.min(now + LONGEST_WAIT)) - now
    }

    /// A write may have been carried out by a host that seems to be out of service.
    pub fn record_doubt(&mut self, who: &Identity, was_trial: bool, now: Instant) {
        let trouble = self.0.get_or_insert_with(|| Box::new(Trouble::new(now)));
        (trouble.doubts, trouble.last_doubt) = (trouble.doubts.saturating_add(1), now);
        trouble.next_probe = trouble.next_probe.max(now + SHORTEST_PROBE_INTERVAL);
        trouble.failed_trials[usize::from(trouble.probe_fails)] += u32::from(was_trial);
        for (list, key) in [(&mut trouble.tenants, who.tenant), (&mut trouble.endpoints, who.endpoint)] {
            list.extend((list.len() < MANY && !list.contains(&key)).then_some(key));
        }
    }

    /// The host has dealt with a write that left at `sent`. True if writes that were sent away should come back.
    pub fn record_answer(&mut self, who: &Identity, sent: Instant) -> bool {
        // A slow answer can come from before the outage.
        let ends = |trouble: &mut Trouble| trouble.doubts < DOUBTS_TO_WAIT || sent >= trouble.last_doubt;
        self.covering(who).is_some_and(ends) && self.0.take().is_some_and(|ended| ended.last_return.is_some())
    }

    fn covering(&mut self, who: &Identity) -> Option<&mut Trouble> {
        let has = |list: &[u64], key| list.len() >= MANY || list.contains(&key);
        self.0.as_deref_mut().filter(|own| has(&own.tenants, who.tenant) && has(&own.endpoints, who.endpoint))
    }
}

impl Trouble {
    fn new(now: Instant) -> Self {
        Self {
            since: now,
            doubts: 0,
            last_doubt: now,
            tenants: Vec::new(),
            endpoints: Vec::new(),
            probe_fails: false,
            next_probe: now,
            failed_trials: [0; 2],
            is_trying: false,
            last_return: None,
        }
    }

    /// A tenth of the trouble's age, as for the queue's probes of an open circuit.
    fn probe_interval(&self, now: Instant) -> Duration {
        (now.saturating_duration_since(self.since) / 10)
            .clamp(SHORTEST_PROBE_INTERVAL, LONGEST_PROBE_INTERVAL)
    }
}
