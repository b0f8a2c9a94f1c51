//! Applies a changed configuration to the running proxy.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::Server;
use crate::config::{Config, ConfigError, Provenance};
use crate::text::digest::Digest;

/// Contents are compared, and not times or events, so that a swapped symbolic link is seen like any change.
pub const POLL_INTERVAL: Duration = Duration::from_millis(500);

type Contents = BTreeMap<PathBuf, Option<u64>>;

pub struct Reloader<L> {
    load: L,
    started_with: Provenance,
    loaded: Contents,
    last_seen: Contents,
    invalid: bool,
}

impl<L: Fn() -> Result<Config, ConfigError>> Reloader<L> {
    pub fn new(load: L, provenance: Provenance) -> Self {
        let loaded = read(provenance.files.iter());
        Self { load, started_with: provenance, last_seen: loaded.clone(), loaded, invalid: false }
    }

    /// Reloads once a change has stood still for one interval, so that half a file is not taken for a whole.
    pub fn poll(&mut self, server: &Server) {
        let seen = read(self.loaded.keys());
        if std::mem::replace(&mut self.last_seen, seen) != self.last_seen {
            return;
        }
        // A faulty configuration may lack only a file that nothing watches yet.
        if self.last_seen != self.loaded || (self.invalid && (self.load)().is_ok()) {
            self.reload(server);
        }
    }

    pub fn reload(&mut self, server: &Server) {
        // Read first, so that a change made during the load is not missed.
        self.loaded = read(self.loaded.keys());
        let loaded = (self.load)().map_err(anyhow::Error::from);
        // What only the running proxy refuses is refused again until a file changes, so it is not tried again.
        self.invalid = loaded.is_err();
        let applied = loaded.and_then(|config| server.reconfigure(&config).map(|()| config));
        server.metrics().record_reload(applied.is_ok());
        match applied {
            Ok(config) => {
                let mut loaded = read(config.provenance.files.iter());
                loaded.iter_mut().for_each(|(path, content)| {
                    *content = self.loaded.get(path).copied().unwrap_or(*content)
                });
                self.loaded = loaded;
                for key in config.provenance.needing_restart(&self.started_with) {
                    tracing::warn!(key, "this key has changed, but takes effect only after a restart");
                }
                tracing::info!(upstreams = config.upstreams.len(), "reloaded");
            }
            Err(error) => {
                let error = format!("{error:#}");
                tracing::error!(%error, "the configuration is invalid, so the one before it stays in force");
            }
        }
    }
}

fn read<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Contents {
    // A pipe, such as /dev/stdin, would block or be used up.
    let content = |path: &PathBuf| path.is_file().then(|| std::fs::read(path).ok())?;
    paths
        .map(|path| (path.clone(), content(path).map(|bytes| Digest::default().with(bytes).finish())))
        .collect()
}
