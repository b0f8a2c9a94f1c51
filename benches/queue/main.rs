//! The queue's speed and size, against their targets. Exits with status 1 if one is missed.
//!
//! One retryd accepts every item while its upstream is paused, answers listings, and is then let go.

mod baseline;
mod order;
mod phases;
#[path = "../rig/mod.rs"]
mod rig;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::{Parser, value_parser};

use crate::phases::Bench;
use crate::rig::report::{Target, Verdicts};
use crate::rig::store::StoreArgs;

#[derive(Parser)]
struct Args {
    /// How many items are queued; each takes about 1 KiB of disk
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u64).range(1..=10_000_000))]
    items: u64,

    /// How many of them are then delivered, for at most a minute
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u64).range(1..))]
    deliveries: u64,

    /// `delivery.concurrency`, in place of its default
    #[arg(long)]
    concurrency: Option<u32>,

    /// Measure what order keys cost instead. `--items` are queued and delivered with keys and without
    #[arg(long)]
    order: bool,

    /// A folder on the disk to measure
    #[arg(long, default_value = env!("CARGO_TARGET_TMPDIR"))]
    dir: PathBuf,

    #[command(flatten)]
    store: StoreArgs,

    #[command(flatten)]
    common: rig::CommonArgs,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<ExitCode> {
    let Some(args) = rig::begin::<Args>()? else { return Ok(ExitCode::SUCCESS) };
    let mut verdicts = Verdicts::default();
    for retryd in &args.common.retryd {
        measure(&args, retryd, &mut verdicts).await?;
    }
    Ok(verdicts.exit_code())
}

async fn measure(args: &Args, retryd: &Path, verdicts: &mut Verdicts) -> anyhow::Result<()> {
    let dir = tempfile::tempdir_in(std::path::absolute(&args.dir)?).context("cannot use --dir")?;
    let file = dir.path().join("retryd.db");
    let upstreams = if args.order { &order::UPSTREAMS[..] } else { &[] };
    let file = file.to_string_lossy();
    let bench = Bench::start(retryd, args.store.location(&file), args.concurrency, upstreams).await?;
    let (kind, on_sqlite) = (args.store.kind(), args.store.store.is_none());
    println!("\n{} items on {kind}, with {} CPUs for everything.", args.items, phases::cpus());

    verdicts.begin_table();
    let mut row = |what: &str, value: f64, target: Target| verdicts.row(what, value, target);

    if args.order {
        let (items, keys) = (args.items, args.items.div_ceil(order::DEPTH));
        row("Accepts/s without order keys", bench.fill_plain("plain", items).await?, Target::None);
        let before = bench.proxy.usage()?.resident_mib;
        row(&format!("Accepts/s over {keys} order keys"), bench.fill_ordered(items).await?, Target::None);
        row(
            "Memory that those keys added, MiB",
            bench.proxy.usage()?.resident_mib - before,
            Target::AtMost(5.0),
        );
        let [plain, ordered] = bench.drain_in_turns(["plain", "ordered"], items).await?;
        row("Deliveries/s without order keys", plain, Target::None);
        row("With them, % of that", 100.0 * ordered / plain, Target::AtLeast(70.0));
        bench.fill_plain("free", keys).await?;
        bench.fill_blocked(keys).await?;
        let [free, blocked] = bench.drain_in_turns(["free", "blocked"], keys).await?;
        row(
            &format!("Beside {keys} stuck behind one key, % of the rate without"),
            100.0 * blocked / free,
            Target::AtLeast(90.0),
        );
        row("Peak memory, MiB", bench.proxy.usage()?.peak_mib, Target::AtMost(100.0));
        return Ok(());
    }
    let commits = baseline::commits_per_second(&dir.path().join("baseline.db"))?;
    row("SQLite alone, a commit for each row: rows/s", commits, Target::None);
    let (keyed, more) =
        (bench.accept(0..args.items, true).await?, args.items..args.items + args.items.div_ceil(10));
    let what = format!("Synced accepts/s from {} callers, with keys", phases::CALLERS);
    row(&what, keyed, if on_sqlite { Target::None } else { Target::AtLeast(2_000.0) });
    let unkeyed = bench.accept(more, false).await?;
    let least = if on_sqlite { (2.0 * commits).round().min(10_000.0) } else { 2_000.0 };
    row("The same for a tenth more, without keys", unkeyed, Target::AtLeast(least));
    row("With keys ÷ without", keyed / unkeyed, if on_sqlite { Target::AtLeast(0.7) } else { Target::None });
    row("Resident memory with all queued, MiB", bench.proxy.usage()?.resident_mib, Target::AtMost(100.0));
    bench.reject(args.items.div_ceil(5)).await?;
    for (what, target) in bench.listings(args.items).await? {
        let millis = bench.slowest_millis(&format!("/api{target}")).await?;
        row(&format!("{what}, slowest ms"), millis, Target::AtMost(100.0));
    }
    row("A search through all pages, s", bench.whole_search_seconds().await?, Target::None);
    let least = if on_sqlite { Target::AtLeast(3_000.0) } else { Target::None };
    let deliveries = bench.deliver(args.deliveries.min(args.items)).await?;
    row("Deliveries/s", deliveries, least);
    row(
        "Deliveries ÷ accepts with keys",
        deliveries / keyed,
        if on_sqlite { Target::None } else { Target::AtLeast(0.6) },
    );
    row("Peak memory, MiB", bench.proxy.usage()?.peak_mib, Target::AtMost(100.0));
    Ok(())
}
