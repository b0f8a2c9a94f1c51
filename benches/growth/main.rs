//! How each operation's time and memory grow with ten times as many of one thing. Exits with status 1 if one grows
//! faster than its job. See docs/performance.md.

mod instance;
mod operations;
#[path = "../rig/mod.rs"]
mod rig;
mod things;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Parser, value_parser};

use crate::instance::Instance;
use crate::rig::report::{self, median, ratios};
use crate::rig::store::StoreArgs;
use crate::things::Thing;

const FACTOR: u32 = 10;
/// Caches miss more often in ten times the memory, and an index gets deeper.
const ALLOWANCE: f64 = 1.5;

#[derive(Parser)]
struct Args {
    /// [default: all]
    things: Vec<Thing>,

    /// How many turns each size gets at each operation
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    turns: u32,

    #[command(flatten)]
    store: StoreArgs,

    #[command(flatten)]
    common: rig::CommonArgs,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<ExitCode> {
    let Some(args) = rig::begin::<Args>()? else { return Ok(ExitCode::SUCCESS) };
    let mut all_met = true;
    for retryd in &args.common.retryd {
        println!("\n{} on {}; medians of {} turns.", retryd.display(), args.store.kind(), args.turns);
        report::table(&["Size", "Operation", "µs", "Ratio", "At most", "Peak MiB", "Result"]);
        for &thing in rig::chosen(&args.things) {
            all_met &= compare(thing, retryd, &args).await.with_context(|| format!("{thing:?}"))?;
        }
    }
    Ok(if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The two sizes take turns, so that a change in the machine's speed affects both alike.
async fn compare(thing: Thing, retryd: &Path, args: &Args) -> anyhow::Result<bool> {
    let (usual, mut instances, mut all_met) = (thing.usual_size(), Vec::new(), true);
    for (name, size) in [("usual", usual), ("large", FACTOR * usual)] {
        instances.push(Instance::start(retryd, thing, size, &args.store.another(name).await?).await?);
    }
    for &(operation, job_grows) in thing.operations() {
        let (mut micros, mut peaks) = ([Vec::new(), Vec::new()], [0.0_f64; 2]);
        for _ in 0..args.turns {
            for (side, instance) in instances.iter_mut().enumerate() {
                instance.proxy.family().reset_peak()?;
                micros[side].push(operation.time(instance).await.with_context(|| format!("{operation:?}"))?);
                peaks[side] = peaks[side].max(instance.proxy.usage()?.peak_mib);
            }
        }
        let ratio = median(&ratios(&micros[1], &micros[0]));
        let most = if job_grows { ALLOWANCE * f64::from(FACTOR) } else { ALLOWANCE };
        all_met &= ratio <= most;
        report::row(&[
            format!("{usual} → {} {}", FACTOR * usual, thing.name()),
            format!("{operation:?}"),
            format!("{:.1} → {:.1}", median(&micros[0]), median(&micros[1])),
            format!("{ratio:.2}"),
            most.to_string(),
            format!("{:.0} → {:.0}", peaks[0], peaks[1]),
            if ratio <= most { "met" } else { "MISSED" }.to_owned(),
        ]);
    }
    Ok(all_met)
}
