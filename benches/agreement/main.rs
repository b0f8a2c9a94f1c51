//! Whether the simulation predicts the real binary: random worlds on sockets, each beside many simulated runs of it.
//! Exits with status 1 if more disagree than chance explains. See docs/simulate.md.

#[path = "../rig/mod.rs"]
mod rig;
mod sockets;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::Parser;
use retryd::internals::{Config, Named, Scenario, Simulation, World};
use tokio::task::{JoinSet, LocalSet};

use crate::rig::peer::Contender;
use crate::rig::report::{self, Target, Verdicts, quantile};

/// One more run that is like so many others lies outside their range once in 20 times.
const SIMULATED_RUNS: u64 = 39;
const CHANCE_OUTSIDE: f64 = 2.0 / (SIMULATED_RUNS + 1) as f64;

#[derive(Parser)]
struct Args {
    /// How many worlds to play, side by side
    #[arg(long, default_value_t = 30)]
    worlds: usize,

    /// The seed of the first world to consider
    #[arg(long, default_value_t = 1)]
    seed: u64,

    /// Leave out the worlds that last longer than this many seconds
    #[arg(long, default_value_t = 120)]
    longest: u64,

    /// Leave out the worlds with more requests a second than this
    #[arg(long, default_value_t = 100.0)]
    busiest: f64,

    #[command(flatten)]
    common: rig::CommonArgs,
}

/// The percentage of callers served, and the calls per request.
type Figures = [f64; 2];

fn main() -> anyhow::Result<ExitCode> {
    let Some(args) = rig::begin::<Args>()? else { return Ok(ExitCode::SUCCESS) };
    let retryd = Contender::retryd(args.common.retryd.first().context("no retryd")?)?;
    let worlds = (args.seed..).map(|seed| (seed, World::draw(seed)));
    let worlds: Vec<_> = worlds.filter(|(_, world)| args.fits(world)).take(args.worlds).collect();

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let measured = LocalSet::new().block_on(&runtime, async {
        let mut running = JoinSet::new();
        for (seed, world) in &worlds {
            // They are prepared one at a time, or one could take the port that was chosen for another.
            let trial = sockets::Trial::prepare(&retryd, Scenario::parse(&world.toml, &[])?, *seed).await?;
            let seed = *seed;
            running.spawn_local(async move { (seed, trial.run().await) });
        }
        let mut measured = running.join_all().await;
        measured.sort_by_key(|(seed, _)| *seed);
        anyhow::Ok(measured)
    })?;

    report::table(&["World", "Served, %", "Simulated", "Calls per request", "Simulated"]);
    let mut outside = [0.0; 2];
    for ((seed, world), (_, real)) in worlds.iter().zip(measured) {
        let (real, runs) = (real.with_context(|| format!("world {seed}"))?, simulate(world)?);
        let mut cells = vec![format!("{seed}: {}", world.family.name())];
        for (figure, decimals) in [1, 3].into_iter().enumerate() {
            let values: Vec<_> = runs.iter().map(|run| run[figure]).collect();
            let [least, most] = [0.0, 1.0].map(|share| quantile(&values, share));
            let is_outside = !(least - 1e-9..=most + 1e-9).contains(&real[figure]);
            outside[figure] += f64::from(is_outside);
            cells.push(format!("{:.decimals$}{}", real[figure], if is_outside { " OUTSIDE" } else { "" }));
            cells.push(format!("{least:.decimals$} to {most:.decimals$}"));
        }
        report::row(&cells);
    }

    // Three standard deviations above what chance gives.
    let expected = CHANCE_OUTSIDE * worlds.len() as f64;
    let most = Target::AtMost((expected + 3.0 * (expected * (1.0 - CHANCE_OUTSIDE)).sqrt()).floor());
    let mut verdicts = Verdicts::default();
    verdicts.begin_table();
    verdicts.row("Worlds outside the simulated range of callers served", outside[0], most);
    verdicts.row("Worlds outside the simulated range of calls", outside[1], most);
    Ok(verdicts.exit_code())
}

impl Args {
    fn fits(&self, world: &World) -> bool {
        Scenario::parse(&world.toml, &[]).is_ok_and(|scenario| {
            let traffic = &scenario.traffic;
            traffic.duration <= Duration::from_secs(self.longest)
                && traffic.groups.iter().map(|group| group.per_second).sum::<f64>() <= self.busiest
                && sockets::can_act_out(&scenario)
        })
    }
}

fn simulate(world: &World) -> anyhow::Result<Vec<Figures>> {
    let (config, scenario) = (defaults()?, Scenario::parse(&world.toml, &[])?);
    let simulation = Simulation::new(&config, None, &scenario, None)?;
    let run = |seed| {
        let figures = simulation.run(None, seed)?.figures;
        Ok([figures.served, figures.calls_per_request])
    };
    (0..SIMULATED_RUNS).map(run).collect()
}

fn defaults() -> anyhow::Result<Config> {
    Ok(Config::parse("defaults", "upstreams.api.url = 'http://api.invalid'")?)
}
