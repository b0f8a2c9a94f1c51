//! A consistent copy of a SQLite store, and what any store must assume once it has been restored from a copy.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, ensure};
use rusqlite::{Connection, OpenFlags};
use tempfile::NamedTempFile;

use super::database::{Database, params};
use super::{Result, Store};
use crate::queue::item::Millis;

/// Returns how many deliveries the copy holds. Only its owner can read it, and it appears only once it is whole.
pub fn back_up(store: &Path, copy: &Path) -> anyhow::Result<i64> {
    ensure!(store.is_file(), "there is no such store");
    ensure!(!copy.exists(), "that file exists. Choose another name");
    let folder = copy.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let partial = NamedTempFile::new_in(folder)?;
    let original = Connection::open_with_flags(store, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    original.execute("VACUUM INTO $1", [partial.path().to_str().context("its path is not UTF-8")?])?;
    let marked = Connection::open(partial.path())?;
    marked.execute("INSERT OR REPLACE INTO settings VALUES ('copy', x'')", [])?;
    let count = marked.query_row("SELECT count(*) FROM deliveries", [], |row| row.get(0))?;
    drop(marked);
    partial.as_file().sync_all()?;
    partial.persist_noclobber(copy)?;
    File::open(folder)?.sync_all()?;
    Ok(count)
}

impl Store {
    /// Returns how many deliveries are unfinished.
    pub async fn record_restore(&self) -> Result<u64> {
        self.runner.write(|transaction| record_restore(transaction.database, transaction.now)).await
    }
}

/// Does what [`Store::record_restore`] does, once, in a copy that [`back_up`] made or that `is_outdated`.
pub(super) fn recognize_copy(database: &mut dyn Database, is_outdated: bool, now: Millis) -> Result<()> {
    database.begin(true)?;
    if database.execute("DELETE FROM settings WHERE name = 'copy'", &[])? > 0 || is_outdated {
        let unfinished = record_restore(database, now)?;
        tracing::warn!(
            unfinished,
            "this store is a backup, so its unfinished deliveries count as possibly sent"
        );
    }
    database.commit()
}

/// Any unfinished delivery may have been sent since the copy was made, which was no earlier than its last change.
fn record_restore(database: &mut dyn Database, now: Millis) -> Result<u64> {
    const UNFINISHED: &str = "status IN ('queued', 'sending', 'needs_attention')";
    let note = format!(
        "INSERT INTO history (number, version, at, action) SELECT number, version + 1, $1, 'restored' FROM deliveries \
         WHERE {UNFINISHED} ON CONFLICT DO NOTHING"
    );
    let doubt = format!(
        "UPDATE deliveries SET version = version + 1, maybe_processed = coalesce(maybe_processed, changed_at), \
         in_doubt = $1 WHERE {UNFINISHED}"
    );
    // Any of these may have been signed out since.
    database.execute("DELETE FROM sessions", &[])?;
    database.execute(&note, params![now])?;
    database.execute(&doubt, params![now])
}
