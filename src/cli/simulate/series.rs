//! What the timeline shows, in the terminal and in the chart.

use std::time::Duration;

use super::PolicyRun;
use crate::simulation::Span;

pub struct Series {
    pub label: &'static str,
    pub value: fn(&Span) -> Option<f64>,
    /// The top of its scale, which all runs share.
    pub top: f64,
}

pub fn of(runs: &[PolicyRun]) -> Vec<Series> {
    let spans: Vec<_> = runs.iter().flat_map(|run| run.report.timeline.spans()).collect();
    let scaled = |label, value: fn(&Span) -> Option<f64>| Series {
        label,
        value,
        top: spans.iter().filter_map(value).fold(0.0, f64::max).ceil(),
    };
    let mut all = vec![
        Series { label: "served %", value: |span| span.served, top: 100.0 },
        scaled("calls/s", |span| Some(span.calls_per_second)),
        scaled("backlog", |span| Some(span.backlog as f64)),
    ];
    all.retain(|series| series.top > 0.0);
    all
}

/// Without its milliseconds, once they no longer matter.
pub fn rough(time: Duration) -> String {
    let millis = if time.as_secs() >= 10 { time.as_secs() * 1000 } else { time.as_millis() as u64 };
    humantime::format_duration(Duration::from_millis(millis)).to_string()
}
