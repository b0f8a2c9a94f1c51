//! `--worlds`: a policy beside both baselines, over many random worlds.

use std::io::{self, Write};

use anyhow::Context;

use super::Args;
use crate::policy::Named;
use crate::simulation::Baseline;
use crate::simulation::worlds::{Score, Summary, survey};

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (name, config) = args.config()?;
    let worlds = survey(&config, args.upstream.as_deref(), args.seed, args.worlds.unwrap_or_default());
    let (worlds, out) = (worlds.context(name.clone())?, &mut io::stdout().lock());
    let summary = Summary::of(&worlds);
    Ok(match args.json {
        true => writeln!(out, "{:#}", serde_json::to_value(&summary)?),
        false => print(&name, &summary, out),
    }?)
}

fn print(name: &str, summary: &Summary, out: &mut impl Write) -> io::Result<()> {
    let width = name.chars().count().max(15) + 2;
    let cell = |score: Score| {
        format!("{:>width$}", format!("{:.1}% / {:.2}", score.served, score.calls_per_request))
    };
    let [direct, retry_loop] = Baseline::ALL.map(Baseline::name);
    writeln!(out, "{:<36}{direct:>width$}{retry_loop:>width$}{name:>width$}", "Served / calls per request")?;
    for means in &summary.families {
        let cells = [means.direct, means.retry_loop, means.retryd].map(cell).concat();
        writeln!(out, "{:<36}{cells}", format!("  {} ({})", means.family.name(), means.worlds))?;
    }
    writeln!(out, "\nThe worst beside a direct call. See one with --scenario world --baselines --seed SEED")?;
    for world in &summary.worst {
        let cells = [world.direct, world.retry_loop, world.retryd].map(cell).concat();
        writeln!(out, "{:<36}{cells}", format!("  {}: {}", world.seed, world.family.name()))?;
    }
    let Summary { behind_by_2, behind_by_10, overloads, .. } = summary;
    writeln!(
        out,
        "\nOf {} worlds, {behind_by_2} are more than 2 points behind a direct call, and {behind_by_10} more than 10.",
        summary.worlds.len()
    )?;
    if summary.closed_loops > 0 {
        let Summary { closed_loops, closed_loops_kept_up, .. } = summary;
        writeln!(
            out,
            "Of {closed_loops} closed loops, {closed_loops_kept_up} get at least 95% of a direct call's throughput."
        )?;
    }
    if overloads.worlds == 0 {
        return Ok(());
    }
    let median = overloads.median;
    writeln!(out, "\nThe second half of {} lasting overloads, at the median", overloads.worlds)?;
    writeln!(
        out,
        "  calls a request   {:>7.2}   worlds at 1.3 or less: {}",
        median.calls_per_request, overloads.few_calls
    )?;
    writeln!(
        out,
        "  limit used        {:>6.1}%   worlds at 90% or more: {}",
        median.used, overloads.well_used
    )?;
    writeln!(
        out,
        "  wait, if served   {:>5.1} s   worlds at 5 s or less: {}",
        median.wait_if_served, overloads.short_wait
    )?;
    writeln!(out, "  wait, if refused  {:>5.1} s", median.wait_if_refused)
}
