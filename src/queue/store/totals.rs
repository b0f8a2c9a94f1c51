//! The counts of deliveries, in all and by batch, which each transaction keeps in step.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use super::database::{Database, Row, params};
use super::rows::{Transaction, estimated_size};
use super::{Result, Store};
use crate::policy::Named;
use crate::policy::schedule::Reason;
use crate::queue::item::{Item, Millis, Status};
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

/// By batch, upstream, status, reason and last status.
type Key = (String, String, Status, Option<Reason>, u16);

#[derive(Clone, Copy, Default, PartialEq)]
struct Amounts {
    count: i64,
    bytes: i64,
    purged: i64,
}

/// Written once at the end of a transaction and in order, so that transactions cannot deadlock on them.
#[derive(Default)]
pub(super) struct TotalChanges {
    amounts: BTreeMap<Key, Amounts>,
    /// The batches that have gained deliveries, with when the first and the last of those were accepted.
    grown: BTreeMap<String, (Millis, Millis)>,
    shrunk: BTreeSet<String>,
}

impl TotalChanges {
    pub fn count(&mut self, item: &Item, sign: i64) {
        self.change(item, |amounts| {
            amounts.count += sign;
            amounts.bytes += sign * estimated_size(item);
        });
    }

    pub fn record_accepted(&mut self, item: &Item) {
        if let Some((batch, at)) = item.batch.clone().map(|batch| (batch, item.accepted_at)) {
            let (first, last) = self.grown.entry(batch).or_insert((at, at));
            (*first, *last) = (at.min(*first), at.max(*last));
        }
    }

    pub fn record_purged(&mut self, item: &Item) {
        self.change(item, |amounts| amounts.purged += 1);
        self.shrunk.extend(item.batch.clone());
    }

    pub fn unwritten_bytes(&self) -> i64 {
        self.amounts
            .iter()
            .filter(|((batch, ..), _)| batch.is_empty())
            .map(|(_, amounts)| amounts.bytes)
            .sum()
    }

    pub fn write(self, database: &mut dyn Database) -> Result<()> {
        const KEY: &str = "batch, upstream, status, reason, last_status";
        static SQL: LazyLock<[String; 2]> = LazyLock::new(|| {
            [
                format!(
                    "INSERT INTO totals VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT ({KEY}) \
                     DO UPDATE SET count = totals.count + excluded.count, bytes = totals.bytes + excluded.bytes, \
                     purged = totals.purged + excluded.purged"
                ),
                format!(
                    "DELETE FROM totals WHERE ({KEY}) = (?1, ?2, ?3, ?4, ?5) AND count = 0 AND purged = 0"
                ),
            ]
        });
        let [add, tidy] = &*SQL;
        let (mut rows, mut emptied) = (Vec::new(), Vec::new());
        for ((batch, upstream, status, reason, last_status), amounts) in &self.amounts {
            let (Amounts { count, bytes, purged }, reason) = (*amounts, reason.map_or("", Reason::name));
            let row = *params![batch, upstream, status.name(), reason, *last_status, count, bytes, purged];
            rows.extend((*amounts != Amounts::default()).then_some(row));
            // These would only be made again. A batch's must go, or `forget_if_empty` could deadlock on them.
            let stays = batch.is_empty() && matches!(status, Status::Queued | Status::Sending);
            emptied.extend((count < 0 && !stays).then_some(row));
        }
        database.write_rows(add, &rows.iter().map(|row| &row[..]).collect::<Vec<_>>())?;
        emptied.iter().try_for_each(|row| database.write(tidy, &row[..5]))?;
        for (batch, (first, last)) in self.grown {
            let sql = "INSERT INTO batches VALUES (?1, ?2, ?3) ON CONFLICT (name) DO UPDATE \
                       SET last_at = CASE WHEN batches.last_at > ?3 THEN batches.last_at ELSE ?3 END";
            database.write(sql, params![&batch, first, last])?;
        }
        self.shrunk.iter().try_for_each(|batch| forget_if_empty(database, batch))
    }

    fn change(&mut self, item: &Item, change: impl Fn(&mut Amounts)) {
        let last_status = item.last_status.filter(|_| item.reason.is_some()).unwrap_or(0);
        for batch in [""].into_iter().chain(item.batch.as_deref()) {
            let key = (batch.to_owned(), item.upstream.clone(), item.status, item.reason, last_status);
            change(self.amounts.entry(key).or_default());
        }
    }
}

/// A batch's counts are kept for as long as any of its deliveries is.
fn forget_if_empty(database: &mut dyn Database, batch: &str) -> Result<()> {
    // Under this lock, a transaction that adds to the batch has either committed or will add the batch anew.
    database.query("SELECT name FROM batches WHERE name = ?1 FOR UPDATE", params![batch])?;
    if database.query("SELECT count FROM totals WHERE batch = ?1 AND count > 0", params![batch])?.is_empty() {
        database.write("DELETE FROM totals WHERE batch = ?1 AND count = 0", params![batch])?;
        database.write("DELETE FROM batches WHERE name = ?1", params![batch])?;
    }
    Ok(())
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
            let sql = "SELECT DISTINCT batch FROM totals WHERE batch > ?1 ORDER BY batch LIMIT ?2";
            let names = transaction.rows(sql, params![&after, limit], Row::take::<String>)?;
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
            let sql = "SELECT first_at, name FROM batches WHERE (first_at, name) < (?1, ?2) \
                       ORDER BY first_at DESC, name DESC LIMIT ?3";
            let stretch = if text.is_empty() { limit + 1 } else { SEARCHED_BATCHES };
            let looked_at: Vec<(Millis, String)> =
                transaction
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
    let sql = "SELECT first_at, last_at FROM batches WHERE name = ?1";
    let dates = transaction.rows(sql, params![&name], |row| Ok((row.take()?, row.take()?)))?.pop();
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
               WHERE batch = ?1 AND (count > 0 OR purged > 0)";
    transaction.rows(sql, params![batch], total)
}
