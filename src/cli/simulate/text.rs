//! The results for a terminal.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use super::PolicyRun;
use super::series::{self, rough};
use crate::simulation::{FIGURES, Report, Timeline};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub fn print(title: &str, runs: &[PolicyRun], out: &mut impl Write) -> io::Result<()> {
    let width = runs.iter().map(|run| run.name.chars().count()).max().unwrap_or(0).max(12) + 2;
    let names: BTreeSet<_> = runs.iter().flat_map(|run| run.report.served_by_name.keys()).collect();
    let label_width = names.iter().map(|name| name.chars().count() + 2).fold(22, usize::max);
    let mut row = |label: &str, cell: &dyn Fn(&PolicyRun) -> String| {
        let cells: String = runs.iter().map(|run| format!("{:>width$}", cell(run))).collect();
        writeln!(out, "{}", format!("{label:<label_width$}{cells}").trim_end())
    };
    row(title, &|_| String::new())?;
    row("", &|run| run.name.clone())?;
    for figure in &FIGURES {
        row(figure.name, &|run| figure.shown(&run.report))?;
    }
    if !names.is_empty() {
        row("\nServed, by callers", &|_| String::new())?;
    }
    for name in names {
        row(&format!("  {name}"), &|run| {
            format!("{:.2}%", run.report.served_by_name.get(name).unwrap_or(&0.0))
        })?;
    }
    type Counts = fn(&Report) -> &BTreeMap<&'static str, u64>;
    let groups: [(&str, Counts); 2] = [
        ("\nCallers' outcomes", |report| &report.outcomes),
        ("\nNeeding attention", |report| &report.reasons),
    ];
    for (heading, counts) in groups {
        let names: BTreeSet<_> = runs.iter().flat_map(|run| counts(&run.report).keys()).collect();
        if !names.is_empty() {
            row(heading, &|_| String::new())?;
        }
        for name in names {
            row(&format!("  {name}"), &|run| counts(&run.report).get(name).unwrap_or(&0).to_string())?;
        }
    }
    let series = series::of(runs);
    runs.iter().try_for_each(|run| print_timeline(&run.name, &run.report.timeline, &series, out))
}

fn print_timeline(
    name: &str,
    timeline: &Timeline,
    all: &[series::Series],
    out: &mut impl Write,
) -> io::Result<()> {
    let spans = timeline.spans();
    writeln!(out, "\n{name}: {} in steps of {}", rough(timeline.length()), rough(timeline.width))?;
    let faults: String = spans.iter().map(|span| if span.fault { '×' } else { ' ' }).collect();
    writeln!(out, "{}", format!("  {:<10}{faults}", "fault").trim_end())?;
    for series in all {
        let bars: String = spans.iter().map(|span| bar((series.value)(span), series.top)).collect();
        writeln!(out, "  {:<10}{bars}  0 to {}", series.label, series.top)?;
    }
    Ok(())
}

/// Zero has a mark of its own, so that a trickle can be told from nothing.
fn bar(value: Option<f64>, top: f64) -> char {
    match value {
        None => ' ',
        Some(0.0) => '·',
        Some(value) => BARS[((value / top * 7.0).round() as usize).min(7)],
    }
}
