//! What requests record into, for their route and its upstream.

use std::fmt::Display;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::Histogram;
use tokio::time::Instant;

use super::calls::{AttemptKind, CallResult, LastCall, class_name};
use super::counts::{Durations, Series, counter_series};
use super::failures::{FailedRequest, FailureCause, FailureGroup, RecentFailures};
use super::families::Families;
use super::log::{AttemptLine, LogRateLimit};
use super::observations::Observations;
use super::totals::{FailureCount, Totals};
use super::traffic::{RequestResult, Traffic};
use super::traffic_report::TrafficReport;
use super::waiters::{WaiterGroup, Waiters};
use crate::policy::admission::LimitStatus;
use crate::policy::class::Class;
use crate::policy::cost::Unit;
use crate::policy::{Named, Outcome, WaitSource};

pub(super) struct UpstreamMetrics {
    name: String,
    families: Arc<Families>,
    saved: AtomicU64,
    caller_retries: AtomicU64,
    broken_replies: AtomicU64,
    request_duration: Durations,
    attempt_duration: Durations,
    waits: [OnceLock<Histogram>; WaitSource::ALL.len()],
    pub traffic: Mutex<Traffic>,
    waiters: Mutex<Waiters>,
    lines: Mutex<LogRateLimit>,
    failures: RecentFailures,
    /// By outcome, over all routes and reloads.
    ended: [AtomicU64; Outcome::ALL.len()],
    observations: OnceLock<Box<Observations>>,
}

impl UpstreamMetrics {
    pub fn new(name: &str, families: Arc<Families>) -> Self {
        Self {
            name: name.to_owned(),
            saved: AtomicU64::default(),
            caller_retries: AtomicU64::default(),
            broken_replies: AtomicU64::default(),
            families,
            request_duration: Durations::default(),
            attempt_duration: Durations::default(),
            waits: Default::default(),
            traffic: Mutex::default(),
            waiters: Mutex::default(),
            lines: Mutex::default(),
            failures: RecentFailures::default(),
            ended: Default::default(),
            observations: OnceLock::new(),
        }
    }

    pub fn add_series(&self, series: &mut Series) {
        let counter = |count: &AtomicU64| counter_series(&[("upstream", &self.name)], count.load(Relaxed));
        series.saved.push(counter(&self.saved));
        series.caller_retries.push(counter(&self.caller_retries));
        series.broken_replies.push(counter(&self.broken_replies));
        series.request_duration.extend(self.request_duration.series(&self.name));
        series.attempt_duration.extend(self.attempt_duration.series(&self.name));
    }

    pub fn peaks(&self) -> Vec<LimitStatus> {
        self.observations.get().map(|observations| observations.peaks()).unwrap_or_default()
    }

    fn totals(&self) -> Totals {
        let count = |outcome: &Outcome| self.ended[*outcome as usize].load(Relaxed);
        let waits = WaitSource::ALL.iter().filter(|source| **source != WaitSource::Body);
        Totals {
            requests: Outcome::ALL.iter().map(count).sum(),
            saved: self.saved.load(Relaxed),
            failed: Outcome::ALL.iter().filter(|outcome| !outcome.ended_well()).map(count).sum(),
            retryable: count(&Outcome::Observed),
            repeats: self.caller_retries.load(Relaxed),
            waited_seconds: waits
                .filter_map(|source| self.waits[*source as usize].get())
                .fold(0.0, |sum, waits| sum + waits.get_sample_sum()),
            failures: self.failures.newest_first().into_iter().filter_map(FailureCount::of).collect(),
            peaks: self.peaks(),
        }
    }
}

pub struct RouteMetrics {
    upstream: Arc<UpstreamMetrics>,
    route: Box<str>,
    /// Most of a preset's routes are never used.
    counts: OnceLock<Box<RouteCounts>>,
}

#[derive(Default)]
struct RouteCounts {
    /// By outcome.
    requests: [AtomicU64; Outcome::ALL.len()],
    /// By kind, and then by class or the lack of one.
    attempts: [[AtomicU64; Class::ALL.len() + 1]; AttemptKind::ALL.len()],
}

impl RouteCounts {
    fn attempts(&self, kind: AttemptKind, class: Option<Class>) -> &AtomicU64 {
        &self.attempts[kind as usize][class.map_or(Class::ALL.len(), |class| class as usize)]
    }
}

impl RouteMetrics {
    pub(super) fn new(upstream: Arc<UpstreamMetrics>, route: &str) -> Self {
        Self { upstream, route: route.into(), counts: OnceLock::new() }
    }

    /// Those of success exist from the start, so that a dashboard of an idle route shows zero and not a gap.
    pub(super) fn add_series(&self, series: &mut Series) {
        let (route, upstream) = (("route", &*self.route), ("upstream", &*self.upstream.name));
        for &outcome in Outcome::ALL {
            let count = self.counts.get().map_or(0, |counts| counts.requests[outcome as usize].load(Relaxed));
            if count > 0 || outcome == Outcome::Success {
                series.requests.push(counter_series(&[("outcome", outcome.name()), route, upstream], count));
            }
        }
        for &kind in AttemptKind::ALL {
            for class in Class::ALL.iter().copied().map(Some).chain([None]) {
                let count = self.counts.get().map_or(0, |counts| counts.attempts(kind, class).load(Relaxed));
                if count > 0 || (kind, class) == (AttemptKind::First, Some(Class::Success)) {
                    let labels = [("class", class_name(class)), ("kind", kind.name()), route, upstream];
                    series.attempts.push(counter_series(&labels, count));
                }
            }
        }
    }

    /// The upstream's and the route's.
    pub(super) fn names(&self) -> (&str, &str) {
        (&self.upstream.name, &self.route)
    }

    pub fn record_request(&self, outcome: Outcome, started: Instant, now: Instant) {
        let upstream = &self.upstream;
        self.counts().requests[outcome as usize].fetch_add(1, Relaxed);
        upstream.ended[outcome as usize].fetch_add(1, Relaxed);
        upstream.request_duration.record(now - started);
    }

    /// `outcome` is set for a caller's own request.
    pub(super) fn record_result(
        &self,
        outcome: Option<Outcome>,
        result: Option<&RequestResult<'_>>,
        now: Instant,
    ) {
        let mut traffic = self.upstream.traffic.lock();
        if let Some(outcome) = outcome {
            traffic.counts.add(now, |counts| {
                counts.requests += 1;
                counts.ended_well += u64::from(outcome.ended_well());
            });
        }
        result.inspect(|result| traffic.record_result(result, now));
    }

    /// [`Self::record_attempt`] or [`Self::record_withdrawal`] must follow.
    pub fn record_send(&self, now: Instant) {
        self.upstream.traffic.lock().pace.record_send(now);
    }

    pub fn record_withdrawal(&self, sent: Instant) {
        self.upstream.traffic.lock().pace.record_end(sent);
    }

    pub fn record_attempt(
        &self,
        (kind, number): (AttemptKind, u32),
        key: Option<&Arc<str>>,
        result: CallResult,
        started: Instant,
        now: Instant,
    ) {
        let upstream = &self.upstream;
        self.counts().attempts(kind, result.class).fetch_add(1, Relaxed);
        upstream.attempt_duration.record(now - started);
        let mut traffic = upstream.traffic.lock();
        traffic.pace.record_end(started);
        traffic.counts.add(now, |counts| {
            counts.attempts += 1;
            counts.first_attempts +=
                u64::from(number == 1 && matches!(kind, AttemptKind::First | AttemptKind::Queued));
        });
        // A lookup that finds nothing gets 404 from an upstream that is well.
        if kind != AttemptKind::Verify && result.tells_of_upstream() {
            traffic.record_call(key, result, now);
        }
    }

    pub fn record_named_caller(&self, caller: &str, outcome: Outcome) {
        self.upstream
            .families
            .caller_requests
            .with_label_values(&[caller, &self.upstream.name, outcome.name()])
            .inc();
    }

    pub fn record_usage(&self, caller: &str, unit: Unit, amount: f64) {
        self.upstream.traffic.lock().record_usage(caller, unit, amount, Instant::now());
        self.upstream.families.usage.with_label_values(&[&self.upstream.name, caller, unit]).inc_by(amount);
    }

    pub fn record_saved(&self) {
        self.upstream.saved.fetch_add(1, Relaxed);
    }

    pub fn observations(&self) -> &Observations {
        self.upstream.observations.get_or_init(Box::default)
    }

    pub fn record_peaks(&self, limits: Vec<LimitStatus>) {
        limits.into_iter().for_each(|limit| self.observations().record_use(limit));
    }

    /// Of the whole upstream.
    pub fn totals(&self) -> Totals {
        self.upstream.totals()
    }

    pub fn record_callers_retry(&self) {
        self.upstream.caller_retries.fetch_add(1, Relaxed);
    }

    pub(super) fn record_wait(&self, source: WaitSource, wait: Duration) {
        let upstream = &self.upstream;
        let histogram = || upstream.families.waits.with_label_values(&[&upstream.name, source.name()]);
        upstream.waits[source as usize].get_or_init(histogram).observe(wait.as_secs_f64());
    }

    pub(super) fn record_failure(&self, cause: FailureCause, failure: FailedRequest) {
        self.upstream.failures.add(cause, failure);
    }

    /// Of the whole upstream, newest first.
    pub fn recent_failures(&self) -> Vec<FailureGroup> {
        self.upstream.failures.newest_first()
    }

    pub(super) fn waiters(&self) -> &Mutex<Waiters> {
        &self.upstream.waiters
    }

    /// Of the whole upstream.
    pub fn report(
        &self,
        in_words: impl Fn(FailureCause) -> String,
    ) -> (TrafficReport, Option<LastCall>, Vec<WaiterGroup>) {
        let (now, waiters) = (Instant::now(), self.waiters().lock().groups(Instant::now()));
        let mut traffic = self.upstream.traffic.lock();
        (traffic.report(in_words, now), traffic.last_call, waiters)
    }

    /// A reply's body broke off or stalled after its head had gone to the caller. `served` has the caller's name, if its
    /// request was counted as served.
    pub fn record_broken_reply(
        &self,
        error: &dyn Display,
        request_id: Option<&str>,
        served: Option<Option<&str>>,
    ) {
        let (upstream, route) = (self.upstream.name.as_str(), &*self.route);
        self.upstream.broken_replies.fetch_add(1, Relaxed);
        if let Some(caller) = served {
            self.upstream.traffic.lock().record_broken_reply(caller.unwrap_or_default(), Instant::now());
            self.record_failure(FailureCause::BrokenReply, FailedRequest::broken(request_id, caller));
        }
        self.write_line(|dropped| {
            let dropped_before = (dropped > 0).then_some(dropped);
            tracing::warn!(upstream, route, %error, request_id, dropped_before, "broken reply");
        });
    }

    pub fn log(&self, line: &AttemptLine<'_>) {
        self.write_line(|dropped| line.write(&self.upstream.name, &self.route, dropped));
    }

    /// Calls `write` with the number of lines dropped before this one, unless this one is dropped too.
    fn write_line(&self, write: impl FnOnce(u64)) {
        let upstream = &self.upstream;
        let allowed = upstream.lines.lock().take(Instant::now());
        match allowed {
            Some(dropped) => write(dropped),
            None => upstream.families.dropped_lines.with_label_values(&[&upstream.name]).inc(),
        }
    }

    fn counts(&self) -> &RouteCounts {
        self.counts.get_or_init(Box::default)
    }
}
