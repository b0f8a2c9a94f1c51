//! What the benchmarks share: proxies as child processes, a healthy upstream, load and reports.

#![allow(dead_code, reason = "each benchmark uses a part")]

pub mod client;
pub mod floor;
pub mod load;
pub mod machine;
pub mod origin;
pub mod peer;
#[path = "../../tests/proxy/support/pki.rs"]
pub mod pki;
pub mod proxy;
pub mod report;
pub mod store;
pub mod usage;
mod wire;

use std::path::PathBuf;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct CommonArgs {
    /// The retryd to measure; repeat it to compare builds
    #[arg(long, value_name = "FILE", default_value = env!("CARGO_BIN_EXE_retryd"))]
    pub retryd: Vec<PathBuf>,

    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

/// `None` under `cargo test --all-targets`, which runs benchmarks too and should not wait for them.
pub fn begin<Args: clap::Parser>() -> anyhow::Result<Option<Args>> {
    if !std::env::args_os().any(|argument| argument == "--bench") {
        return Ok(None);
    }
    rlimit::increase_nofile_limit(u64::MAX)?;
    Ok(Some(Args::parse()))
}

/// What was named on the command line, or else everything.
pub fn chosen<T: clap::ValueEnum>(named: &[T]) -> &[T] {
    if named.is_empty() { T::value_variants() } else { named }
}
