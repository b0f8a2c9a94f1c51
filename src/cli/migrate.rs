//! `retryd queue migrate`: moves a SQLite queue into the configured PostgreSQL store.

use anyhow::Context;
use std::io::{self, Write};
use std::path::PathBuf;

use super::source::ConfigFlags;
use crate::config::StoreLocation;
use crate::engine::Registry;
use crate::queue::Queue;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: ConfigFlags,

    /// The SQLite file. The retryd that used it must be stopped
    #[arg(long, value_name = "FILE")]
    from: PathBuf,

    /// Its key [default: the file FILE.key if there is one, else `queue.key`]
    #[arg(long, value_name = "KEY", env = "RETRYD_FROM_KEY", hide_env_values = true)]
    from_key: Option<String>,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: &Args) -> anyhow::Result<()> {
    let config = args.source.load_without_authority()?;
    let settings = config.queue.filter(|queue| matches!(queue.store, StoreLocation::Postgres(_)));
    let settings =
        settings.context("set `queue.store` to the postgres:// URL that the queue should move to")?;
    let has_key_file = args.from.with_added_extension("key").exists();
    let key = args.from_key.as_deref().or(settings.key.as_deref().filter(|_| !has_key_file));
    let destinations = Registry::new()?.bind(&config.upstreams);
    let count = Queue::open(&settings, destinations)?.absorb(&args.from, key).await?;
    let file = args.from.display();
    Ok(writeln!(
        io::stdout(),
        "Moved {count} deliveries. {file} stays as a backup, and retryd will not serve from it again."
    )?)
}
