//! The timeline as an SVG picture: a panel for each series, with the faults shaded.

use maud::{Markup, html};

use super::PolicyRun;
use super::series::{self, Series, rough};
use crate::simulation::Timeline;

const COLOURS: [&str; 4] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7"];
/// Later lines have gaps, so that the first shows where they agree.
const DASHES: [&str; 4] = ["none", "6 4", "2 4", "8 3 2 3"];
const WIDTH: f64 = 760.0;
const LEFT: f64 = 60.0;
const PLOT_WIDTH: f64 = 660.0;
const PLOT_HEIGHT: f64 = 110.0;
const HEADING: f64 = 80.0;
const PANEL: f64 = 165.0;

pub fn draw(title: &str, runs: &[PolicyRun]) -> Markup {
    let all = series::of(runs);
    let height = HEADING + PANEL * all.len() as f64 - 20.0;
    html! {
        svg xmlns="http://www.w3.org/2000/svg" viewBox=(format!("0 0 {WIDTH} {height}")) width=(WIDTH)
            font-family="sans-serif" font-size="12" {
            title { (title) }
            rect width="100%" height="100%" fill="white" {}
            text x=(LEFT) y="24" font-size="15" font-weight="bold" { (title) }
            text x=(LEFT - 16.0) y="44" {
                @for (run, colour) in runs.iter().zip(COLOURS) {
                    tspan fill=(colour) dx="16" { "— " (run.name) }
                }
                tspan fill="#666" dx="16" { "shaded: fault" }
            }
            @for (index, series) in all.iter().enumerate() {
                g transform=(format!("translate({LEFT} {})", HEADING + PANEL * index as f64)) {
                    @if let Some(run) = runs.first() { (frame(series, &run.report.timeline)) }
                    @for ((run, colour), dashes) in runs.iter().zip(COLOURS).zip(DASHES) {
                        polyline points=(points(series, &run.report.timeline)) fill="none" stroke=(colour)
                            stroke-width="2" stroke-dasharray=(dashes) {}
                    }
                }
            }
        }
    }
}

fn frame(series: &Series, timeline: &Timeline) -> Markup {
    let length = timeline.length();
    let x = |time: std::time::Duration| (PLOT_WIDTH * time.min(length).div_duration_f64(length)).round();
    html! {
        text y="-8" font-weight="bold" { (series.label) }
        @for fault in &timeline.faults {
            rect x=(x(fault.start)) width=(x(fault.end) - x(fault.start)) height=(PLOT_HEIGHT) fill="#eee" {}
        }
        rect width=(PLOT_WIDTH) height=(PLOT_HEIGHT) fill="none" stroke="#bbb" {}
        text x="-6" y="4" text-anchor="end" { (series.top) }
        text x="-6" y=(PLOT_HEIGHT + 4.0) text-anchor="end" { "0" }
        @for time in (0..=4).map(|quarter| length * quarter / 4) {
            text x=(x(time)) y=(PLOT_HEIGHT + 18.0) text-anchor="middle" { (rough(time)) }
        }
    }
}

/// A level step for each span.
fn points(series: &Series, timeline: &Timeline) -> String {
    let spans = timeline.spans();
    let step = PLOT_WIDTH / spans.len() as f64;
    let steps = spans.iter().enumerate().filter_map(|(index, span)| {
        let (x, y) = (step * index as f64, PLOT_HEIGHT * (1.0 - (series.value)(span)? / series.top));
        Some(format!("{x:.1},{y:.1} {:.1},{y:.1}", x + step))
    });
    steps.collect::<Vec<_>>().join(" ")
}
