//! Decides from recent results whether everything behind a breaker is failing.
//!
//! A run of failures is counted in requests, not attempts, and in the order of sending. Refusals often come
//! back faster than good replies, so in the order of arrival they would look like a run.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{BreakerSettings, Pass, Signal};
use crate::policy::identity::Identity;
use crate::policy::{FOREVER, GAIN};

/// No shorter run opens a breaker, however well things went before: a few callers can share one bad id.
pub const SHORTEST_RUN: u32 = 10;
/// Each refusal that names a long wait costs its caller that wait, so half as many are enough.
pub const SHORTEST_BARRED_RUN: u32 = SHORTEST_RUN / 2;
/// A run opens the breaker when chance would produce it this rarely. A false alarm costs one probe interval.
const SURPRISE: f64 = 1e-4;
/// The calls that a host fails for each that it is working on, at four times its capacity.
const EXCESS_OF_FULL_HOST: u64 = 3;
/// `circuit.failure_rate` is taken over this many results at least, and over one machine word at most.
const FEWEST_RESULTS: u32 = 20;

/// Why a breaker opens.
#[derive(Debug)]
pub struct Trip {
    /// An answer to any later call ends the outage.
    pub after_call: u64,
    /// A threshold that the user wrote down was reached, so this is no guess.
    pub binds: bool,
    pub is_barred: bool,
    /// For how long the failures have been going on.
    pub lasted: Duration,
    pub suspects: Suspects,
}

/// Who has failed since the last answer. While a list is short, the fault may lie with its members alone.
#[derive(Clone, Debug, Default)]
pub struct Suspects {
    pub tenants: Vec<u64>,
    pub endpoints: Vec<u64>,
    pub fingerprints: Vec<u64>,
    pub slowest_failure: Duration,
}

impl Suspects {
    pub fn add(&mut self, who: &Identity) {
        let lists = [&mut self.tenants, &mut self.endpoints, &mut self.fingerprints];
        for (list, key) in lists.into_iter().zip([who.tenant, who.endpoint, who.fingerprint]) {
            if list.len() < SHORTEST_RUN as usize && !list.contains(&key) {
                list.push(key);
            }
        }
    }

    pub fn record_time(&mut self, pass: Pass, signal: Signal, now: Instant) {
        let took = match signal {
            Signal::Failed | Signal::Barred => now.saturating_duration_since(pass.sent),
            Signal::Abandoned(timeout) => timeout,
            Signal::Answered | Signal::Nothing => Duration::ZERO,
        };
        self.slowest_failure = self.slowest_failure.max(took);
    }

    fn clear(&mut self) {
        [&mut self.tenants, &mut self.endpoints, &mut self.fingerprints].into_iter().for_each(Vec::clear);
        self.slowest_failure = Duration::ZERO;
    }
}

/// Requests that were sent one after another, of which none was answered and none is under way.
#[derive(Clone, Copy, Debug)]
struct Streak {
    first_request: u64,
    last_request: u64,
    first_call: u64,
    began: Instant,
    failures: u32,
}

/// Calls sent since anyone was last answered.
#[derive(Debug)]
struct Silence {
    since: Instant,
    last_activity: Instant,
    unanswered: u32,
}

/// The latest results in the order of arrival, for thresholds that the user wrote down.
#[derive(Debug, Default)]
struct LatestResults {
    after_call: u64,
    in_a_row: u32,
    /// One bit for each result, set for a failure.
    window: u64,
    results: u32,
}

#[derive(Debug, Default)]
pub struct Evidence {
    calls: u64,
    requests: u64,
    /// The numbers of the latest-sent call that was answered. Failures before it are history.
    answered_call: u64,
    answered_request: u64,
    /// By first request. Calls under way part them, so there is at most one more than there are such calls.
    runs: BTreeMap<u64, Streak>,
    /// The moving average of failures for each answer, and the count since the last answer.
    usual_failures: f64,
    failures: f64,
    suspects: Suspects,
    silence: Option<Silence>,
    /// How long the latest answer took.
    answer_time: Option<Duration>,
    tally: LatestResults,
}

impl Evidence {
    /// Disregards the calls sent so far. What is known of the usual failure rate stays.
    pub fn start_over(&mut self) {
        self.forget_up_to(self.calls, self.requests);
        self.tally = LatestResults { after_call: self.calls, ..LatestResults::default() };
    }

    pub fn record_send(&mut self, is_first_attempt: bool, now: Instant) -> Pass {
        let silence = self.silence.get_or_insert(Silence { since: now, last_activity: now, unanswered: 0 });
        silence.unanswered = silence.unanswered.saturating_add(1);
        self.calls += 1;
        self.requests += u64::from(is_first_attempt);
        Pass { call: self.calls, request: self.requests, sent: now, is_first_attempt, is_probe: false }
    }

    pub fn record(
        &mut self,
        pass: Pass,
        who: &Identity,
        signal: Signal,
        settings: &BreakerSettings,
        now: Instant,
    ) -> Option<Trip> {
        if signal == Signal::Answered {
            self.record_answer(pass, now);
            return None;
        }
        if signal != Signal::Nothing && pass.call > self.answered_call {
            self.suspects.add(who);
            self.suspects.record_time(pass, signal, now);
        }
        let is_barred = signal == Signal::Barred;
        let run = self.extend_run(pass, signal == Signal::Failed || is_barred);
        let (after_call, binds) = match signal {
            Signal::Failed | Signal::Barred => {
                self.failures += 1.0;
                if self.tally.record(pass, true) && self.tally.reaches(settings) {
                    (self.calls, true)
                } else {
                    let run = run
                        .filter(|run| settings.failures.is_none() && self.is_surprising(run, is_barred))
                        .filter(|run| is_barred || !self.may_be_full(run, settings, now))?;
                    (run.first_call, false)
                }
            }
            Signal::Abandoned(timeout) if self.is_silent(timeout, settings, now) => {
                (self.calls, settings.failures.is_some())
            }
            _ => return None,
        };
        let lasted = run.filter(|_| !binds).map_or(FOREVER, |run| now.saturating_duration_since(run.began));
        Some(Trip { after_call, binds, is_barred, lasted, suspects: self.suspects.clone() })
    }

    fn record_answer(&mut self, pass: Pass, now: Instant) {
        self.usual_failures += GAIN * (std::mem::take(&mut self.failures) - self.usual_failures);
        (self.silence, self.answer_time) = (None, Some(now.saturating_duration_since(pass.sent)));
        self.tally.record(pass, false);
        if pass.call > self.answered_call {
            self.forget_up_to(pass.call, pass.request);
        }
    }

    fn forget_up_to(&mut self, call: u64, request: u64) {
        (self.answered_call, self.answered_request) = (call, request);
        self.suspects.clear();
        while self.runs.first_key_value().is_some_and(|(first, _)| *first <= request) {
            self.runs.pop_first();
        }
    }

    /// Joins a request to the runs on either side of it, and returns the whole.
    fn extend_run(&mut self, pass: Pass, failed: bool) -> Option<Streak> {
        if !pass.is_first_attempt || pass.request <= self.answered_request {
            return None;
        }
        let mut run = Streak {
            first_request: pass.request,
            last_request: pass.request,
            first_call: pass.call,
            began: pass.sent,
            failures: u32::from(failed),
        };
        if let Some(after) = self.runs.remove(&(pass.request + 1)) {
            (run.last_request, run.failures) = (after.last_request, run.failures + after.failures);
        }
        if let Some((_, before)) = self.runs.range(..pass.request).next_back()
            && before.last_request + 1 == pass.request
        {
            let failures = run.failures.saturating_add(before.failures);
            run = Streak { last_request: run.last_request, failures, ..*before };
        }
        self.runs.insert(run.first_request, run);
        Some(run)
    }

    fn is_surprising(&self, run: &Streak, is_barred: bool) -> bool {
        let failure_rate = self.usual_failures / (1.0 + self.usual_failures);
        let shortest = if is_barred { SHORTEST_BARRED_RUN } else { SHORTEST_RUN };
        run.failures >= shortest && failure_rate.powf(f64::from(run.failures)) <= SURPRISE
    }

    /// A host that is full fails every call until it has finished one. So a run says nothing while it is short beside the
    /// earlier calls under way, whose answers are not yet overdue.
    fn may_be_full(&self, run: &Streak, settings: &BreakerSettings, now: Instant) -> bool {
        let under_way = || {
            let ended = self.runs.range(..run.first_request).map(|(first, run)| run.last_request + 1 - first);
            (run.first_request - 1).saturating_sub(self.answered_request + ended.sum::<u64>())
        };
        self.silence.as_ref().is_some_and(|silence| silence.since <= run.began)
            && now < run.began + self.answer_time.map_or(settings.hold, |time| settings.hold.min(2 * time))
            && u64::from(run.failures) <= EXCESS_OF_FULL_HOST * under_way()
    }

    /// A caller left before its reply. True if by now nobody has been answered for a whole `timeout`.
    fn is_silent(&mut self, timeout: Duration, settings: &BreakerSettings, now: Instant) -> bool {
        let Some(silence) = &mut self.silence else { return false };
        // A stretch without traffic is not the host's silence.
        if now >= silence.last_activity + timeout {
            (silence.since, silence.unanswered) = (now, 0);
        }
        silence.last_activity = now;
        now >= silence.since + timeout && silence.unanswered >= settings.failures.unwrap_or(SHORTEST_RUN)
    }
}

impl LatestResults {
    /// False if the call is too old to count.
    fn record(&mut self, pass: Pass, failed: bool) -> bool {
        if pass.call > self.after_call {
            self.in_a_row = if failed { self.in_a_row.saturating_add(1) } else { 0 };
            self.window = self.window << 1 | u64::from(failed);
            self.results = (self.results + 1).min(u64::BITS);
        }
        pass.call > self.after_call
    }

    fn reaches(&self, settings: &BreakerSettings) -> bool {
        let rate = f64::from(self.window.count_ones()) / f64::from(self.results);
        let has_sample = self.results >= FEWEST_RESULTS.max(settings.failures.unwrap_or(0));
        settings.failures.is_some_and(|failures| self.in_a_row >= failures)
            || settings.failure_rate.is_some_and(|limit| has_sample && rate >= limit)
    }
}
