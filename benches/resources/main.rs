//! retryd's memory, start-up and steadiness, against their targets. Exits with status 1 if one is missed.
//! See docs/performance.md.

mod checks;
mod churn;
#[path = "../rig/mod.rs"]
mod rig;
mod soak;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::{Parser, value_parser};

use crate::checks::Bench;
use crate::rig::floor::Floor;
use crate::rig::machine::Machine;
use crate::rig::peer::Contender;
use crate::rig::report;

/// retryd's own, so that the floor is fair.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Args {
    /// [default: all]
    checks: Vec<Check>,

    /// How long the soak lasts, such as 5m
    #[arg(long, default_value = "30m", value_parser = humantime::parse_duration)]
    soak: Duration,

    /// How many starts are timed, and how many turns compare 1,000 upstreams with one
    #[arg(long, default_value_t = 15, value_parser = value_parser!(u32).range(1..))]
    turns: u32,

    #[command(flatten)]
    common: rig::CommonArgs,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Check {
    Idle,
    Busy,
    Held,
    Upload,
    Download,
    Ready,
    Upstreams,
    Presets,
    Soak,
}

struct Finding {
    what: String,
    value: f64,
    /// Infinite if it has no target.
    at_most: f64,
    unit: &'static str,
}

impl Finding {
    fn new(what: impl Into<String>, value: f64, at_most: f64, unit: &'static str) -> Self {
        Self { what: what.into(), value, at_most, unit }
    }
}

fn main() -> anyhow::Result<ExitCode> {
    Floor::asked_for().map_or_else(check_all, |floor| floor.serve().map(|()| ExitCode::SUCCESS))
}

#[tokio::main(flavor = "current_thread")]
async fn check_all() -> anyhow::Result<ExitCode> {
    let Some(args) = rig::begin::<Args>()? else { return Ok(ExitCode::SUCCESS) };
    let machine = Machine::claim()?;
    let mut all_met = true;
    for retryd in &Contender::find_all(&args.common.retryd, &[])? {
        let bench = Bench { retryd, machine: &machine };
        report::table(&[&retryd.title, "Measured", "At most", "Result"]);
        for &check in rig::chosen(&args.checks) {
            let findings = run(check, &bench, &args).await.with_context(|| format!("{check:?}"))?;
            for Finding { what, value, at_most, unit } in findings {
                all_met &= value <= at_most;
                let (target, result) = match at_most {
                    f64::INFINITY => (String::new(), ""),
                    _ => (format!("{at_most}{unit}"), if value <= at_most { "met" } else { "MISSED" }),
                };
                report::row(&[&what, &format!("{value:.1}{unit}"), &target, result]);
            }
        }
    }
    Ok(if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn run(check: Check, bench: &Bench<'_>, args: &Args) -> anyhow::Result<Vec<Finding>> {
    Ok(match check {
        Check::Idle => vec![bench.idle().await?],
        Check::Busy => vec![bench.busy().await?],
        Check::Held => bench.held().await?.into_iter().chain([bench.held_by_hyper().await?]).collect(),
        Check::Upload => vec![bench.transfer("upload", |proxy, size| proxy.post("/items", size)).await?],
        Check::Download => {
            vec![bench.transfer("download", |proxy, size| proxy.get(&format!("/bytes/{size}"))).await?]
        }
        Check::Ready => vec![bench.ready(args.turns).await?],
        Check::Upstreams => bench.upstreams(args.turns).await?,
        Check::Presets => vec![bench.presets().await?],
        Check::Soak => soak::run(bench, args.soak).await?,
    })
}
