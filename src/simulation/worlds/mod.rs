//! Random worlds, each played three times: by direct calls, by a retry loop and through retryd.

mod draw;
mod score;
mod summary;

use std::num::NonZero;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use anyhow::{Context, anyhow};

#[cfg(test)]
pub use draw::Family;
pub use draw::World;
pub use score::{Comparison, Score};
pub use summary::Summary;

use crate::config::Config;

/// Plays the worlds of `count` seeds from `first` on, with every core. The results are in order of seed.
pub fn survey(
    config: &Config,
    upstream: Option<&str>,
    first: u64,
    count: u64,
) -> anyhow::Result<Vec<Comparison>> {
    let taken = AtomicU64::new(0);
    let play = |index| {
        let seed = first.wrapping_add(index);
        // An error ends the survey, so the other workers must take no more worlds.
        score::compare(config, upstream, seed)
            .inspect_err(|_| taken.store(count, Ordering::Relaxed))
            .with_context(|| format!("world {seed}"))
    };
    let work = || -> anyhow::Result<Vec<_>> {
        let next = || Some(taken.fetch_add(1, Ordering::Relaxed)).filter(|index| *index < count);
        std::iter::from_fn(next).map(play).collect()
    };
    let mut all = Vec::new();
    thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        for worker in (0..cores).map(|_| scope.spawn(work)).collect::<Vec<_>>() {
            all.extend(worker.join().map_err(|_| anyhow!("a world could not be played"))??);
        }
        anyhow::Ok(())
    })?;
    all.sort_by_key(|world| world.seed);
    Ok(all)
}
