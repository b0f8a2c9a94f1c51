//! What a run comes to, and the public names of its figures.

use std::collections::BTreeMap;
use std::time::Duration;

use super::timeline::Timeline;

pub struct Report {
    pub figures: Figures,
    /// Callers by `Retryd-Outcome`.
    pub outcomes: BTreeMap<&'static str, u64>,
    /// The percentage served of each named group of callers.
    pub served_by_name: BTreeMap<String, f64>,
    /// Deliveries that need attention, by reason.
    pub reasons: BTreeMap<&'static str, u64>,
    pub timeline: Timeline,
}

pub struct Figures {
    pub requests: u64,
    pub served: f64,
    pub completed: f64,
    pub calls_per_request: f64,
    pub amplification: f64,
    /// The median, the 99th percentile and the longest.
    pub added_latency: [Duration; 3],
    pub duplicates: u64,
    pub unknown: u64,
    /// `None` if the run ended first.
    pub time_to_recover: Option<Duration>,
    pub needs_attention: u64,
    pub still_queued: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    Count,
    Percent,
    Ratio,
    Seconds,
}

#[derive(Clone, Copy)]
pub struct Figure {
    pub name: &'static str,
    pub unit: Measure,
    read: fn(&Figures) -> Option<f64>,
}

pub const FIGURES: [Figure; 13] = [
    Figure { name: "requests", unit: Measure::Count, read: |all| Some(all.requests as f64) },
    Figure { name: "served", unit: Measure::Percent, read: |all| Some(all.served) },
    Figure { name: "completed", unit: Measure::Percent, read: |all| Some(all.completed) },
    Figure { name: "calls_per_request", unit: Measure::Ratio, read: |all| Some(all.calls_per_request) },
    Figure { name: "amplification", unit: Measure::Ratio, read: |all| Some(all.amplification) },
    Figure { name: "added_latency_p50", unit: Measure::Seconds, read: |all| seconds(all.added_latency[0]) },
    Figure { name: "added_latency_p99", unit: Measure::Seconds, read: |all| seconds(all.added_latency[1]) },
    Figure { name: "added_latency_max", unit: Measure::Seconds, read: |all| seconds(all.added_latency[2]) },
    Figure { name: "duplicates", unit: Measure::Count, read: |all| Some(all.duplicates as f64) },
    Figure { name: "unknown", unit: Measure::Count, read: |all| Some(all.unknown as f64) },
    Figure { name: "time_to_recover", unit: Measure::Seconds, read: |all| seconds(all.time_to_recover?) },
    Figure { name: "needs_attention", unit: Measure::Count, read: |all| Some(all.needs_attention as f64) },
    Figure { name: "still_queued", unit: Measure::Count, read: |all| Some(all.still_queued as f64) },
];

fn seconds(time: Duration) -> Option<f64> {
    Some(time.as_millis() as f64 / 1000.0)
}

impl Figure {
    pub fn value(&self, report: &Report) -> Option<f64> {
        (self.read)(&report.figures)
    }

    pub fn shown(&self, report: &Report) -> String {
        match (self.value(report), self.unit) {
            (None, _) => "not seen".to_owned(),
            (Some(value), Measure::Count) => value.to_string(),
            (Some(value), Measure::Percent) => format!("{value:.2}%"),
            (Some(value), Measure::Ratio) => format!("{value:.3}"),
            (Some(value), Measure::Seconds) => format!("{value:.3} s"),
        }
    }
}
