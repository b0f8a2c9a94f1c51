//! The metrics that are not counted by route.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::proto::{Metric, MetricFamily};
use prometheus::{IntCounter, Result, TextEncoder};
use tokio::time::Instant;

use super::counts::Series;
use super::families::{Families, remove_series};
use super::recent::MINUTE;
use super::route::{RouteMetrics, UpstreamMetrics};
use crate::policy::admission::LimitStatus;
use crate::policy::admission::breaker::CircuitState;
use crate::policy::{Named, Outcome};

const NO_LABELS: &[&str] = &[];

pub struct Metrics {
    registry: prometheus::Registry,
    families: Arc<Families>,
    upstreams: Mutex<BTreeMap<String, UpstreamEntry>>,
}

struct UpstreamEntry {
    whole: Arc<UpstreamMetrics>,
    routes: BTreeMap<String, Arc<RouteMetrics>>,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = prometheus::Registry::new();
        let families = Families::register(&registry)?;
        families.config_valid.with_label_values(NO_LABELS).set(1);
        Ok(Self { registry, families: Arc::new(families), upstreams: Mutex::default() })
    }

    /// Routes with one name share it, also through a reload.
    pub fn route(&self, upstream: &str, route: &str) -> Arc<RouteMetrics> {
        let new = || UpstreamEntry {
            whole: Arc::new(UpstreamMetrics::new(upstream, Arc::clone(&self.families))),
            routes: BTreeMap::new(),
        };
        let mut upstreams = self.upstreams.lock();
        let UpstreamEntry { whole, routes } = upstreams.entry(upstream.to_owned()).or_insert_with(new);
        Arc::clone(
            routes
                .entry(route.to_owned())
                .or_insert_with(|| RouteMetrics::new(Arc::clone(whole), route).into()),
        )
    }

    /// Forgets the routes and upstreams that no configuration or request refers to any more.
    pub fn forget_unused(&self) {
        let mut upstreams = self.upstreams.lock();
        let gone = upstreams.extract_if(.., |_, UpstreamEntry { routes, .. }| {
            routes.retain(|_, route| Arc::strong_count(route) > 1);
            routes.is_empty()
        });
        self.families.remove("upstream", &gone.map(|(name, _)| name).collect());
    }

    pub fn knows(&self, upstream: &str) -> bool {
        self.upstreams.lock().contains_key(upstream)
    }

    /// Or a host that was removed while it was down would stay down for ever.
    pub fn forget_hosts(&self, hosts: &BTreeSet<String>) {
        self.families.remove("host", hosts);
    }

    pub fn circuit(&self, host: &str) -> CircuitMetrics {
        // A series must exist at zero, or `increase` would miss the first opening.
        for state in CircuitState::ALL {
            self.families.circuit_transitions.with_label_values(&[host, state.name()]);
        }
        CircuitMetrics { host: host.to_owned(), families: Arc::clone(&self.families) }
    }

    /// A request that was refused before it was known which upstream it is for.
    pub fn record_unrouted(&self) {
        self.families.requests.with_label_values(&["", "", Outcome::Rejected.name()]).inc();
    }

    pub fn record_bypass(&self, reason: &'static str) {
        self.families.bypasses.with_label_values(&[reason]).inc();
    }

    /// The series exists from the first call on.
    pub fn dropped_spans(&self) -> IntCounter {
        self.families.dropped_spans.with_label_values(NO_LABELS)
    }

    pub fn set_load(&self, upstream: &str, in_flight: u32, waiting: usize) {
        self.families.in_flight.with_label_values(&[upstream]).set(in_flight.into());
        self.families.waiting.with_label_values(&[upstream]).set(waiting as i64);
    }

    /// For all the upstreams that have `hosts`.
    pub fn set_hosts(&self, upstreams: &[(String, Vec<CircuitState>)]) {
        self.families.hosts.reset();
        for (upstream, circuits) in upstreams {
            for state in CircuitState::ALL {
                let count = circuits.iter().filter(|circuit| *circuit == state).count();
                self.families.hosts.with_label_values(&[upstream, state.name()]).set(count as i64);
            }
        }
    }

    /// For each upstream, unit and source: the share used of its fullest limit, and how many wait.
    pub fn set_limits<'a>(&self, limits: impl Iterator<Item = ([&'a str; 3], (f64, usize))>) {
        self.families.limit_used.reset();
        self.families.limit_waiting.reset();
        for (labels, (used, waiting)) in limits {
            self.families.limit_used.with_label_values(&labels).set(used);
            self.families.limit_waiting.with_label_values(&labels).set(waiting as i64);
        }
    }

    /// Each upstream with one of its keys, and whether that is in the pool.
    pub fn set_keys(&self, keys: impl Iterator<Item = (String, Arc<str>, bool)>) {
        self.families.key_in_pool.reset();
        for (upstream, key, is_in_pool) in keys {
            self.families.key_in_pool.with_label_values(&[&*upstream, &*key]).set(is_in_pool.into());
        }
    }

    pub fn set_spool(&self, (memory, disk): (u64, u64)) {
        self.families.spool.with_label_values(&["memory"]).set(memory as i64);
        self.families.spool.with_label_values(&["disk"]).set(disk as i64);
    }

    pub fn set_queue<'a>(
        &self,
        upstream: &str,
        counts: impl Iterator<Item = (&'a str, i64)>,
        oldest: Duration,
    ) {
        for (status, count) in counts {
            self.families.deliveries.with_label_values(&[upstream, status]).set(count);
        }
        self.families.oldest_queued.with_label_values(&[upstream]).set(oldest.as_secs_f64());
    }

    pub fn forget_queues(&self, upstreams: &BTreeSet<String>) {
        remove_series(&self.families.deliveries, "upstream", upstreams);
        remove_series(&self.families.oldest_queued, "upstream", upstreams);
    }

    pub fn set_tenants<'a>(&self, upstream: &str, counts: impl Iterator<Item = (&'a str, i64)>) {
        counts.for_each(|(status, count)| {
            self.families.tenants.with_label_values(&[upstream, status]).set(count)
        });
    }

    /// For all the upstreams that need tokens: each kind of fault, and whether it is the current one.
    pub fn set_token_faults<'a>(&self, faults: impl Iterator<Item = (&'a str, &'a str, bool)>) {
        self.families.credentials_failing.reset();
        for (upstream, fault, is_current) in faults {
            self.families.credentials_failing.with_label_values(&[upstream, fault]).set(is_current.into());
        }
    }

    pub fn set_store_up(&self, up: bool) {
        self.families.store_up.with_label_values(NO_LABELS).set(up.into());
    }

    pub fn set_instances(&self, count: u32) {
        self.families.instances.with_label_values(NO_LABELS).set(count.into());
    }

    pub fn record_reload(&self, valid: bool) {
        self.families.reloads.with_label_values(&[if valid { "applied" } else { "invalid" }]).inc();
        self.families.config_valid.with_label_values(NO_LABELS).set(valid.into());
    }

    pub fn render(&self) -> String {
        let mut series = Series::default();
        for (name, UpstreamEntry { whole: upstream, routes }) in self.upstreams.lock().iter() {
            upstream.add_series(&mut series);
            routes.values().for_each(|route| route.add_series(&mut series));
            let counts = upstream.traffic.lock().counts.over(MINUTE, Instant::now());
            self.families.amplification.with_label_values(&[name]).set(counts.amplification());
            self.families.accepted_ratio.with_label_values(&[name]).set(counts.accepted_ratio());
            let mut peaks = upstream.peaks();
            // The fullest of a kind is set last.
            peaks.sort_by(|one, other| (one.used / one.size).total_cmp(&(other.used / other.size)));
            for LimitStatus { unit, source, size, used, .. } in peaks {
                self.families.limit_peak.with_label_values(&[name, unit, source.name()]).set(used / size);
            }
        }
        let (mut all, families) = (self.registry.gather(), &self.families);
        add_series(&mut all, &families.requests, series.requests);
        add_series(&mut all, &families.attempts, series.attempts);
        add_series(&mut all, &families.saved, series.saved);
        add_series(&mut all, &families.caller_retries, series.caller_retries);
        add_series(&mut all, &families.broken_replies, series.broken_replies);
        add_series(&mut all, &families.request_duration, series.request_duration);
        add_series(&mut all, &families.attempt_duration, series.attempt_duration);
        TextEncoder::new().encode_to_string(&all).unwrap_or_default()
    }
}

/// `all` is in order of name, and has no family without a series.
fn add_series(all: &mut Vec<MetricFamily>, family: &impl Collector, series: Vec<Metric>) {
    let Some(mut own) = family.collect().pop().filter(|_| !series.is_empty()) else { return };
    own.mut_metric().extend(series);
    all.retain(|other| other.name() != own.name());
    all.insert(all.partition_point(|other| other.name() < own.name()), own);
}

pub struct CircuitMetrics {
    host: String,
    families: Arc<Families>,
}

impl CircuitMetrics {
    pub fn record_transition(&self, state: CircuitState) {
        let (host, name) = (self.host.as_str(), state.name());
        self.families.circuit_transitions.with_label_values(&[host, name]).inc();
        match state {
            CircuitState::Open => tracing::warn!(host, state = name, "circuit"),
            CircuitState::HalfOpen | CircuitState::Closed => tracing::info!(host, state = name, "circuit"),
        }
    }

    pub fn set_state(&self, current: CircuitState) {
        for state in CircuitState::ALL {
            self.families
                .circuit_state
                .with_label_values(&[&self.host, state.name()])
                .set((*state == current).into());
        }
    }
}
