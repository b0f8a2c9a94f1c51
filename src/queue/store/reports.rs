//! What the instances of a fleet report of themselves. Only PostgreSQL has the table.

use std::time::Duration;

use super::database::{Row, params};
use super::transaction::Transaction;
use super::{Result, Store};
use crate::queue::item::{between, millis};

/// An instance that has been silent for longer is taken to be gone for good.
const MEMORY: Duration = Duration::from_secs(600);

pub struct StoredReport {
    pub name: String,
    pub age: Duration,
    pub report: String,
}

impl Store {
    pub async fn put_report(&self, instance: i64, name: String, report: String) -> Result<()> {
        let write = move |Transaction { database, now, .. }: &mut Transaction<'_>| {
            let sql = "DELETE FROM reports WHERE instance IN \
                       (SELECT instance FROM reports WHERE instance = $1 OR made_at < $2 FOR UPDATE SKIP LOCKED)";
            database.execute(sql, params![instance, *now - millis(MEMORY)])?;
            let sql = "INSERT INTO reports VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
            database.execute(sql, params![instance, &name, *now, &report]).map(drop)
        };
        self.runner.write(write).await
    }

    /// Newest first. An instance that has said that it is leaving is not missed, so its report is left out.
    pub async fn others_reports(&self, instance: i64) -> Result<Vec<StoredReport>> {
        let read = move |Transaction { database, now, .. }: &mut Transaction<'_>| {
            let sql = "SELECT name, made_at, report FROM reports JOIN instances ON id = instance \
                       WHERE serving AND instance <> $1 ORDER BY made_at DESC";
            let stored = |row: &mut Row| {
                Ok(StoredReport { name: row.take()?, age: between(row.take()?, *now), report: row.take()? })
            };
            database.rows(sql, params![instance], stored)
        };
        self.runner.read(read).await
    }
}
