//! The results for a program.

use serde_json::{Map, Value, json};

use super::{Args, PolicyRun};
use crate::simulation::{FIGURES, Measure};

pub fn document(args: &Args, runs: &[PolicyRun]) -> Value {
    let expectations = args.expect.iter().map(|expected| {
        let met = runs.first().is_some_and(|run| expected.failure(&run.report).is_none());
        json!({ "condition": expected.written, "met": met })
    });
    json!({
        "scenario": args.scenario,
        "seed": args.seed,
        "runs": runs.iter().map(run).collect::<Vec<_>>(),
        "expectations": expectations.collect::<Vec<_>>(),
    })
}

fn run(PolicyRun { name, report }: &PolicyRun) -> Value {
    let figures = FIGURES.iter().map(|figure| {
        let value = match figure.unit {
            Measure::Count => json!(figure.value(report).map(|count| count as u64)),
            _ => json!(figure.value(report)),
        };
        (figure.name.to_owned(), value)
    });
    json!({
        "config": name,
        "figures": figures.collect::<Map<_, _>>(),
        "outcomes": report.outcomes,
        "served_by_name": report.served_by_name,
        "reasons": report.reasons,
        "timeline": report.timeline.spans(),
    })
}
