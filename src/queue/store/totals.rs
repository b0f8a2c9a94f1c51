//! Reads the counts of deliveries, in all and by batch.

use super::database::{Row, params};
use super::transaction::Transaction;
use super::{Result, Store};
use crate::policy::Named;
use crate::policy::schedule::Reason;
use crate::queue::item::{Millis, Status};
use crate::queue::search::folded;

/// How far one page of a search for batches looks.
const SEARCHED_BATCHES: usize = 20_000;

#[derive(serde::Serialize)]
pub struct Total {
    pub upstream: String,
    pub status: Status,
    /// These two are set only for items that need attention.
    pub reason: Option<Reason>,
    pub last_status: Option<u16>,
    pub count: i64,
    /// Those that had this status when they left the store.
    #[serde(skip)]
    pub purged: i64,
}

pub struct Batch {
    pub name: String,
    /// When its first and its latest delivery were accepted.
    pub dates: Option<(Millis, Millis)>,
    pub totals: Vec<Total>,
}

impl Store {
    pub async fn totals(&self, batch: Option<String>) -> Result<Vec<Total>> {
        self.runner.read(move |transaction| totals(transaction, batch.as_deref().unwrap_or_default())).await
    }

    pub async fn batch(&self, name: String) -> Result<Batch> {
        self.runner.read(move |transaction| batch(transaction, name.clone())).await
    }

    /// In order of name.
    pub async fn batches(&self, after: String, limit: usize) -> Result<Vec<Batch>> {
        let read = move |transaction: &mut Transaction<'_>| {
            let sql = "SELECT DISTINCT batch FROM totals WHERE batch > $1 ORDER BY batch LIMIT $2";
            let names = transaction.database.rows(sql, params![&after, limit], Row::take::<String>)?;
            names.into_iter().map(|name| batch(transaction, name)).collect()
        };
        self.runner.read(read).await
    }

    /// Newest first, those whose names hold `text`. The cursor is a batch's first date and its name.
    pub async fn newest_batches(
        &self,
        text: &str,
        before: (Millis, String),
        limit: usize,
    ) -> Result<(Vec<Batch>, Option<(Millis, String)>)> {
        let text = folded(text);
        let read = move |transaction: &mut Transaction<'_>| {
            let sql = "SELECT first_at, name FROM batches WHERE (first_at, name) < ($1, $2) \
                       ORDER BY first_at DESC, name DESC LIMIT $3";
            let stretch = if text.is_empty() { limit + 1 } else { SEARCHED_BATCHES };
            let looked_at: Vec<(Millis, String)> =
                transaction
                    .database
                    .rows(sql, params![before.0, &before.1, stretch], |row| Ok((row.take()?, row.take()?)))?;
            let found: Vec<_> =
                looked_at.iter().filter(|(_, name)| folded(name).contains(&text)).take(limit + 1).collect();
            let next =
                found.get(limit).and(found.get(limit - 1).copied()).or(looked_at.get(stretch - 1)).cloned();
            let batches = found.iter().take(limit).map(|(_, name)| batch(transaction, name.clone()));
            Ok((batches.collect::<Result<_>>()?, next))
        };
        self.runner.read(read).await
    }
}

fn batch(transaction: &mut Transaction<'_>, name: String) -> Result<Batch> {
    let sql = "SELECT first_at, last_at FROM batches WHERE name = $1";
    let dates = transaction.database.rows(sql, params![&name], |row| Ok((row.take()?, row.take()?)))?.pop();
    Ok(Batch { totals: totals(transaction, &name)?, name, dates })
}

fn totals(transaction: &mut Transaction<'_>, batch: &str) -> Result<Vec<Total>> {
    let total = |row: &mut Row| {
        Ok(Total {
            upstream: row.take()?,
            status: row.take()?,
            reason: Reason::from_name(&row.take::<String>()?),
            last_status: Some(row.take()?).filter(|status| *status != 0),
            count: row.take()?,
            purged: row.take()?,
        })
    };
    let sql = "SELECT upstream, status, reason, last_status, count, purged FROM totals \
               WHERE batch = $1 AND (count > 0 OR purged > 0)";
    transaction.database.rows(sql, params![batch], total)
}
