//! `[queue]`, and the policy key `mode`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use strum::{IntoStaticStr, VariantArray};

use super::conninfo::is_connection_string;
use super::node::{Node, Result, Source};
use super::postgres::PostgresSettings;

const SHORTEST_KEY: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Mode {
    Direct,
    Queue,
    TryFirst,
}

pub enum StoreLocation {
    File(PathBuf),
    Postgres(Box<PostgresSettings>),
}

pub struct QueueSettings {
    pub store: StoreLocation,
    pub key: Option<String>,
    pub retention: Duration,
    pub max_size: u64,
}

impl QueueSettings {
    pub(super) fn read(queue: &Node, folder: &Path) -> Result<Self> {
        queue.table(&["store", "key", "retention", "max_size", "lease", "tls"])?;
        let store = queue.required("store")?;
        let location = match store.text()?.trim() {
            text if is_connection_string(text) => {
                if queue.get("key").is_none() {
                    return Err(
                        store.error("PostgreSQL needs `queue.key`, the same on every instance. Add one")
                    );
                }
                StoreLocation::Postgres(Box::new(PostgresSettings::read(queue, folder)?))
            }
            path if path.is_empty() || path.contains("://") || path.contains("host=") => {
                return Err(
                    store.error("expected the path of a file, such as \"retryd.db\", or a postgres:// URL")
                );
            }
            path => match queue.get("tls") {
                Some(tls) => return Err(tls.error("has no effect on a file. Remove it")),
                None => StoreLocation::File(folder.join(path)),
            },
        };
        let key = |key: &Node| match key.text()?.trim() {
            text if text.len() >= SHORTEST_KEY => Ok(text.to_owned()),
            _ => Err(
                key.error("too short to be safe. Give 16 or more characters, as from `openssl rand -hex 32`")
            ),
        };
        Ok(Self {
            store: location,
            key: queue.optional("key", key)?,
            retention: queue.required("retention")?.duration()?,
            max_size: queue.required("max_size")?.size()?,
        })
    }
}

/// Where refresh tokens are kept if the queue is off.
pub(super) fn token_store(queue: &Node, is_on: bool, folder: &Path) -> Result<Option<QueueSettings>> {
    // systemd names the one folder that a service may write to.
    let state = std::env::var_os("STATE_DIRECTORY").and_then(|list| std::env::split_paths(&list).next());
    if !is_on {
        return QueueSettings::read(queue, state.as_deref().unwrap_or(folder)).map(Some);
    }
    let store = queue.required("store")?;
    let name = store.text()?;
    let is_left_behind = |kept: &PathBuf| {
        store.place().source == Source::BuiltIn && kept.is_file() && !folder.join(name).exists()
    };
    match state.map(|state| state.join(name)).filter(is_left_behind) {
        Some(kept) => {
            Err(queue
                .error(format!("the newest refresh tokens are in {}. Set `store` to that", kept.display())))
        }
        None => Ok(None),
    }
}
