//! Notices a file that has gone back in time, as when a plain copy is put in its place.
//!
//! The store and its lock file each hold a count that rises as the store changes. The lock file's is written after the
//! commit, so it is ahead only if the store has lost commits.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use rusqlite::{Connection, OptionalExtension};

/// Each stamp costs its commit one more page.
const INTERVAL: Duration = Duration::from_millis(500);

pub struct Stamp {
    lock: File,
    /// A random number that tells this store from others is in the upper half, and the count in the lower.
    value: u128,
    /// When it was last raised, and how many rows the connection had changed by then.
    raised: (Instant, u64),
}

impl Stamp {
    /// Also tells whether the store is older than the one that last had this lock file.
    pub fn read(lock: File, store: &Connection) -> rusqlite::Result<(Self, bool)> {
        let stored = store.query_row("SELECT value FROM settings WHERE name = 'stamp'", [], |row| row.get(0));
        let own =
            stored.optional()?.map_or_else(|| u128::from(rand::random::<u64>()) << 64, u128::from_be_bytes);
        let mut seen = [0; 16];
        let seen = lock.read_exact_at(&mut seen, 0).ok().map(|()| u128::from_be_bytes(seen));
        let later = seen.filter(|seen| seen >> 64 == own >> 64 && *seen > own);
        Ok((Self { lock, value: later.unwrap_or(own), raised: (Instant::now(), u64::MAX) }, later.is_some()))
    }

    pub fn commit(&mut self, store: &Connection) -> rusqlite::Result<()> {
        let (last, changes) = self.raised;
        let is_due = changes == u64::MAX || (changes != store.total_changes() && last.elapsed() >= INTERVAL);
        if is_due {
            self.raise(store)?;
        }
        store.prepare_cached("COMMIT")?.execute([])?;
        if is_due {
            self.publish();
        }
        Ok(())
    }

    /// Covers the changes that came too soon after the last stamp.
    pub fn close(&mut self, store: &Connection) {
        if store.is_autocommit() && self.raised.1 != store.total_changes() && self.raise(store).is_ok() {
            self.publish();
        }
    }

    fn raise(&mut self, store: &Connection) -> rusqlite::Result<()> {
        self.value = self.value.wrapping_add(1);
        store
            .prepare_cached("INSERT OR REPLACE INTO settings VALUES ('stamp', $1)")?
            .execute([self.value.to_be_bytes()])?;
        self.raised = (Instant::now(), store.total_changes());
        Ok(())
    }

    /// If this fails, the lock file is merely behind.
    fn publish(&self) {
        let _ = self.lock.write_all_at(&self.value.to_be_bytes(), 0);
    }
}
