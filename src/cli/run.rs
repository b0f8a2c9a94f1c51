//! `retryd run`: serves until it is told to stop.

use tokio::signal::unix::{SignalKind, signal};

use super::source::ConfigFlags;
use crate::server::{POLL_INTERVAL, Reloader, Server};
use crate::telemetry::start_logging;

pub fn run(source: &ConfigFlags) -> anyhow::Result<()> {
    let config = source.load()?;
    let _flush_on_exit = start_logging(&config.log);
    // The usual soft limit of 1,024 descriptors is far below what `server.max_connections` allows.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let server = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut hang_up = signal(SignalKind::hangup())?;
        let mut reloader = Reloader::new(|| source.load(), config.provenance.clone());
        let server = Server::start(config)?;
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "ready");
        loop {
            tokio::select! {
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                _ = hang_up.recv() => reloader.reload(&server),
                () = tokio::time::sleep(POLL_INTERVAL) => reloader.poll(&server),
            }
        }
        let stopped = server.begin_shutdown();
        // Only Ctrl-C cuts the drain short: supervisors often send SIGTERM more than once.
        stopped.run_until_cancelled(interrupt.recv()).await;
        stopped.cancel();
        anyhow::Ok(server)
    })?;
    server.shutdown();
    tracing::info!("stopped");
    Ok(())
}
