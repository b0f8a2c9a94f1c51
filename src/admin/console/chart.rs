//! An upstream's small charts, as inline SVG. They show the last hour, or as much of it as retryd has run.

use std::fmt::Write;

use maud::{Markup, html};

use super::words::{number, percent, span};
use crate::telemetry::{SAMPLE_INTERVAL, Sample};

const WIDTH: f64 = 240.0;
const HEIGHT: f64 = 48.0;
/// Each sample covers a minute, so drawing only some of them hides no burst.
const MOST_POINTS: usize = 120;

/// `None` leaves a gap.
type Series = Vec<Option<f64>>;

/// `samples` is oldest first, and ends with the present.
pub fn charts(samples: &[Sample], with_backlog: bool) -> Markup {
    let Some(now) = samples.last() else { return html! {} };
    let step = samples.len().div_ceil(MOST_POINTS);
    let line = |value: fn(&Sample) -> Option<f64>| -> Series {
        samples.iter().rev().step_by(step).map(value).collect()
    };
    let since = format!("{} ago", span(SAMPLE_INTERVAL * (samples.len() as u32 - 1)));
    let accepted = |sample: &Sample| sample.minute.accepted_calls_ratio();
    let traffic = html! {
        span.key.first { (number(now.minute.requests as i64)) } (if now.minute.requests == 1 { " request " } else { " requests " })
        span.key.second { (number(now.minute.attempts as i64)) } (if now.minute.attempts == 1 { " upstream call" } else { " upstream calls" })
    };
    let lines = [
        line(|sample| Some(sample.minute.requests as f64)),
        line(|sample| Some(sample.minute.attempts as f64)),
    ];
    html! {
        .charts {
            (chart("Per minute", traffic, &lines, &since, |top| number(top as i64)))
            @let share = html! {
                @if let Some(share) = accepted(now) { span.key { (percent(share)) } " of calls" }
                @else { span.key { "No" } " calls" }
            };
            (chart("Accepted", share, &[line(accepted)], &since, percent))
            @if with_backlog {
                @let waiting = html! { span.key { (now.backlog.map_or("–".to_owned(), number)) } " waiting" };
                @let backlog = line(|sample| sample.backlog.map(|count| count as f64));
                (chart("Backlog", waiting, &[backlog], &since, |top| number(top as i64)))
            }
        }
    }
}

/// Each line is newest first.
fn chart(title: &str, present: Markup, lines: &[Series], since: &str, scale: fn(f64) -> String) -> Markup {
    let top = lines.iter().flatten().flatten().copied().fold(1.0, f64::max);
    html! {
        figure.chart {
            figcaption { span.label { (title) } span { (present) } }
            svg viewBox=(format!("0 0 {WIDTH} {HEIGHT}")) preserveAspectRatio="none" aria-hidden="true" {
                @for (line, class) in lines.iter().zip(["first", "second"]) {
                    @let (stroke, area) = paths(line, top);
                    @if class == "first" { path.area d=(area) {} }
                    path.(class) d=(stroke) {}
                }
            }
            .axis { span { (since) } span { "scale 0–" (scale(top)) } span { "now" } }
        }
    }
}

/// The line, and the area under it.
fn paths(line: &Series, top: f64) -> (String, String) {
    let last = line.len().saturating_sub(1).max(1) as f64;
    let point = |(age, value): (usize, &Option<f64>)| {
        value.map(|value| (WIDTH * (1.0 - age as f64 / last), HEIGHT - (HEIGHT - 4.0) * value / top))
    };
    let points: Vec<_> = line.iter().enumerate().map(point).collect();
    let (mut stroke, mut area) = (String::new(), String::new());
    for run in points.split(Option::is_none) {
        let (Some(Some((right, y))), Some(Some((left, _)))) = (run.first(), run.last()) else { continue };
        let steps: String = run.iter().flatten().map(|(x, y)| format!("L{x:.1} {y:.1}")).collect();
        let _ = write!(stroke, "M{right:.1} {y:.1}{steps}");
        let _ = write!(area, "M{right:.1} {HEIGHT}{steps}L{left:.1} {HEIGHT}Z");
    }
    (stroke, area)
}
