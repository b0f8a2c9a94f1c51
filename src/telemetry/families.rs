//! The name, labels and help of each metric.

use std::collections::{BTreeSet, HashMap};

use prometheus::core::{Collector, MetricVec, MetricVecBuilder};
use prometheus::{
    CounterVec, GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry, Result,
};

use super::counts::SECONDS;

/// Each family's comment is its help.
macro_rules! families {
    ($(#[doc = $help:literal] $field:ident: $kind:ident = $name:literal [$($label:ident),*],)+) => {
        pub struct Families {
            $(pub $field: $kind,)+
        }

        impl Families {
            pub fn register(registry: &Registry) -> Result<Self> {
                $(let $field = $kind::new(families!($kind, $name, $help.trim()), &[$(stringify!($label)),*])?;)+
                $(registry.register(Box::new($field.clone()))?;)+
                Ok(Self { $($field),+ })
            }

            /// Removes each series in which `label` has one of these values.
            pub fn remove(&self, label: &str, values: &BTreeSet<String>) {
                $(remove_series(&self.$field, label, values);)+
            }
        }
    };
    (HistogramVec, $name:literal, $help:expr) => { HistogramOpts::new($name, $help).namespace("retryd").buckets(SECONDS.to_vec()) };
    ($kind:ident, $name:literal, $help:expr) => { Opts::new($name, $help).namespace("retryd") };
}

pub fn remove_series<T: MetricVecBuilder>(family: &MetricVec<T>, label: &str, values: &BTreeSet<String>) {
    if values.is_empty() {
        return;
    }
    for series in family.collect().iter().flat_map(|family| family.get_metric()) {
        let labels: HashMap<_, _> =
            series.get_label().iter().map(|pair| (pair.name(), pair.value())).collect();
        if labels.get(label).is_some_and(|value| values.contains(*value)) {
            let _ = family.remove(&labels);
        }
    }
}

families! {
    /// Callers' requests, by how they ended.
    requests: IntCounterVec = "requests_total" [upstream, route, outcome],
    /// Calls to the upstream.
    attempts: IntCounterVec = "attempts_total" [upstream, route, kind, class],
    /// Named callers' requests.
    caller_requests: IntCounterVec = "caller_requests_total" [caller, upstream, outcome],
    /// What each caller has used of an upstream that has limits, in each unit.
    usage: CounterVec = "usage_total" [upstream, caller, unit],
    /// The share that is used of the fullest limit of this kind.
    limit_used: GaugeVec = "limit_used_ratio" [upstream, unit, source],
    /// The most that observed requests have used of a limit of this kind. Above 1 they went over it.
    limit_peak: GaugeVec = "limit_peak_ratio" [upstream, unit, source],
    /// Requests that wait for limits of this kind.
    limit_waiting: IntGaugeVec = "limit_waiting" [upstream, unit, source],
    /// 0 while one of an upstream's keys is out of use.
    key_in_pool: IntGaugeVec = "key_in_pool" [upstream, key],
    /// Requests that ended well after an attempt that did not.
    saved: IntCounterVec = "saved_requests_total" [upstream],
    /// Tunnels and requests that were passed on unread, and handshakes in which a client refused retryd's certificate.
    bypasses: IntCounterVec = "bypasses_total" [reason],
    /// Requests that are the application's own retry.
    caller_retries: IntCounterVec = "caller_retries_total" [upstream],
    /// Replies that broke off on their way to the caller.
    broken_replies: IntCounterVec = "broken_replies_total" [upstream],
    /// How long requests waited in retryd, by what held them.
    waits: HistogramVec = "wait_seconds" [upstream, source],
    /// From a request's head to its reply's.
    request_duration: HistogramVec = "request_duration_seconds" [upstream],
    /// From an attempt's start to its reply's head.
    attempt_duration: HistogramVec = "attempt_duration_seconds" [upstream],
    /// Attempts left out of the log in a flood.
    dropped_lines: IntCounterVec = "log_lines_dropped_total" [upstream],
    /// Spans that did not reach the collector.
    dropped_spans: IntCounterVec = "spans_dropped_total" [],
    /// All attempts divided by first attempts, over the last minute.
    amplification: GaugeVec = "retry_amplification" [upstream],
    /// The share of the last minute's requests that ended well.
    accepted_ratio: GaugeVec = "accepted_ratio" [upstream],
    /// Calls under way, until their reply's body ends.
    in_flight: IntGaugeVec = "in_flight" [upstream],
    /// Requests in the line.
    waiting: IntGaugeVec = "waiting" [upstream],
    /// Request bodies kept for replay.
    spool: IntGaugeVec = "spool_bytes" [place],
    /// Deliveries in the store.
    deliveries: IntGaugeVec = "deliveries" [upstream, status],
    /// Stored tenants.
    tenants: IntGaugeVec = "tenants" [upstream, status],
    /// The age of the oldest delivery that is still being tried.
    oldest_queued: GaugeVec = "oldest_queued_seconds" [upstream],
    /// 1 while the latest try to get a token failed for this reason.
    credentials_failing: IntGaugeVec = "credentials_failing" [upstream, fault],
    /// 1 while the queue's store can be written.
    store_up: IntGaugeVec = "store_up" [],
    /// Live instances on the queue's database.
    instances: IntGaugeVec = "instances" [],
    /// Reloads of the configuration.
    reloads: IntCounterVec = "config_reloads_total" [result],
    /// 0 while the configuration's files cannot be loaded.
    config_valid: IntGaugeVec = "config_valid" [],
    /// Hosts that callers named lately, by the state of their circuit.
    hosts: IntGaugeVec = "hosts" [upstream, state],
    /// 1 for the circuit's current state.
    circuit_state: IntGaugeVec = "circuit_state" [host, state],
    /// Changes to this state.
    circuit_transitions: IntCounterVec = "circuit_transitions_total" [host, state],
}
