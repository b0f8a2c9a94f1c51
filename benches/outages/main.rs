//! How many callers retryd and its peers serve while an upstream is in trouble, and what that costs the
//! upstream. Exits with status 1 if retryd misses a target or is beaten. See docs/performance.md.

mod chart;
mod entrant;
mod figures;
#[path = "../rig/mod.rs"]
mod rig;
mod scenarios;
mod schedule;
mod trial;
mod world;

use std::fs;
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::Parser;

use crate::entrant::{Entrant, Kind};
use crate::figures::{Figures, Share};
use crate::rig::peer::Peer;
use crate::rig::report;
use crate::scenarios::Scenario;
use crate::schedule::Schedule;

#[derive(Parser)]
struct Args {
    /// [default: all]
    scenarios: Vec<String>,

    /// What retryd is compared with; `retryd` for none [default: all]
    #[arg(long, value_delimiter = ',')]
    peers: Vec<Kind>,

    /// How many trials of 200 requests a second run side by side; up to ten light ones count as one
    #[arg(long, default_value = "4")]
    together: NonZero<u16>,

    /// Seeds random arrivals and the upstream's random failures; each proxy's jitter stays its own
    #[arg(long, default_value_t = 1)]
    seed: u64,

    /// Where to write the chart
    #[arg(long, value_name = "FILE", default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/outages.svg"))]
    chart: PathBuf,

    #[command(flatten)]
    common: rig::CommonArgs,
}

#[tokio::main]
async fn main() -> anyhow::Result<ExitCode> {
    let Some(args) = rig::begin::<Args>()? else { return Ok(ExitCode::SUCCESS) };
    let scenarios = select(&args.scenarios)?;
    let entrants = Entrant::find_all(&args.common.retryd, rig::chosen(&args.peers))?;

    let trials = scenarios.iter().flat_map(|scenario| {
        lineup(scenario, &entrants).into_iter().map(|entrant| (scenario.clone(), entrant))
    });
    let mut schedule = Schedule::start(trials.collect(), args.together, args.seed);

    let titles = entrants.iter().map(Entrant::title);
    report::table(&["Served / calls per request"].into_iter().chain(titles).collect::<Vec<_>>());
    let mut results = Vec::new();
    for scenario in scenarios {
        let figures = collect(&mut schedule, &scenario, &entrants).await.context(scenario.name)?;
        let cells = figures.iter().take(entrants.len()).map(Figures::to_string);
        report::row(&[scenario.name.to_owned()].into_iter().chain(cells).collect::<Vec<_>>());
        results.push((scenario, figures));
    }

    report::table(&["retryd", "Served / calls", "Done in", "Not served", "Target", "Result"]);
    let failed = results.iter().filter(|(scenario, figures)| !judge(scenario, figures, &entrants)).count();
    fs::write(&args.chart, chart::draw(&entrants, &results))
        .with_context(|| format!("cannot write the chart to {}", args.chart.display()))?;
    eprintln!("\nThe chart is in {}", args.chart.display());
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn select(wanted: &[String]) -> anyhow::Result<Vec<Scenario>> {
    let mut scenarios = scenarios::all();
    let names: Vec<_> = scenarios.iter().map(|scenario| scenario.name).collect();
    for name in wanted {
        ensure!(names.contains(&name.as_str()), "no scenario is {name:?}; there are: {}", names.join(", "));
    }
    scenarios.retain(|scenario| wanted.is_empty() || wanted.iter().any(|name| name == scenario.name));
    Ok(scenarios)
}

/// Who takes part in a scenario: the chosen entrants, and then a direct call if only the target needs one.
fn lineup(scenario: &Scenario, chosen: &[Entrant]) -> Vec<Entrant> {
    let lacks_direct = scenario.target.is_some_and(|target| target.min_served == Share::Direct)
        && chosen.iter().all(|entrant| entrant.kind() != Kind::Direct);
    chosen.iter().cloned().chain(lacks_direct.then_some(Entrant::Direct)).collect()
}

/// Waits for a scenario's trials, and returns their figures in the order of its [`lineup`].
async fn collect(
    schedule: &mut Schedule,
    scenario: &Scenario,
    chosen: &[Entrant],
) -> anyhow::Result<Vec<Figures>> {
    let mut trials = Vec::new();
    for entrant in lineup(scenario, chosen) {
        trials.push(schedule.next().await.with_context(|| entrant.title().to_owned())?);
    }
    if trials.iter().any(|trial| trial.fell_behind) {
        eprintln!("warning: the machine fell behind in {}; repeat it with --together 1", scenario.name);
    }
    Ok(trials.into_iter().map(|trial| trial.figures).collect())
}

/// Prints retryd's row. True if it met its target and, where that counts, no peer beat it.
fn judge(scenario: &Scenario, figures: &[Figures], chosen: &[Entrant]) -> bool {
    let (retryd, lineup) = (&figures[0], lineup(scenario, chosen));
    let peers = || lineup.iter().zip(figures).filter(|(peer, _)| peer.kind() != Kind::Proxy(Peer::Retryd));
    let direct = peers().find(|(peer, _)| peer.kind() == Kind::Direct).map(|(_, figures)| figures);
    let winners =
        peers().filter(|(_, figures)| scenario.margin().is_some_and(|margin| figures.beats(retryd, margin)));
    let mut faults: Vec<_> = winners.map(|(peer, _)| format!("BEATEN by {}", peer.title())).collect();
    if scenario.target.is_some_and(|target| !target.is_met_by(retryd, direct)) {
        faults.push("MISSED".to_owned());
    }
    report::row(&[
        scenario.name.to_owned(),
        format!("{:.2}% / {:.3}", retryd.served_percent, retryd.calls_per_request),
        format!("{:.1} s", retryd.elapsed.as_secs_f64()),
        retryd.failures.clone(),
        scenario.target.map(|target| target.describe(direct)).unwrap_or_default(),
        if faults.is_empty() { "ok".to_owned() } else { faults.join("; ") },
    ]);
    faults.is_empty()
}
