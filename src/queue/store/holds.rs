//! What an operator has paused.

use super::change::Change;
use super::database::{Row, params};
use super::transaction::{Transaction, change_all};
use super::{Result, Store};
use crate::queue::hold::Hold;
use crate::queue::item::Item;

impl Store {
    pub async fn holds(&self) -> Result<Vec<Hold>> {
        let hold = |row: &mut Row| {
            let kind = match row.take::<String>()?.as_str() {
                "batch" => Hold::Batch,
                "host" => Hold::Host,
                _ => Hold::Upstream,
            };
            row.take().map(kind)
        };
        self.runner.rows("SELECT kind, name FROM holds", &[], hold).await
    }

    /// True if it should be called again, to release more.
    pub async fn set_hold(&self, hold: Hold, held: bool) -> Result<bool> {
        let set = move |transaction: &mut Transaction<'_>| {
            let sql = match held {
                true => "INSERT INTO holds VALUES ($1, $2) ON CONFLICT DO NOTHING",
                false => "DELETE FROM holds WHERE kind = $1 AND name = $2",
            };
            transaction.database.execute(sql, params![hold.kind(), hold.name()])?;
            transaction.holds.insert(hold.clone(), held);
            if held { Ok(false) } else { unpark(transaction) }
        };
        self.runner.write(set).await
    }

    /// Finishes a release that a crash cut short.
    pub async fn unpark(&self) -> Result<bool> {
        self.runner.write(unpark).await
    }
}

pub(super) fn is_paused(transaction: &mut Transaction<'_>, item: &Item) -> Result<bool> {
    item.holds()
        .iter()
        .flatten()
        .try_fold(false, |is_paused, hold| Ok(is_paused || is_held(transaction, hold)?))
}

pub(super) fn is_held(transaction: &mut Transaction<'_>, hold: &Hold) -> Result<bool> {
    if let Some(known) = transaction.holds.get(hold) {
        return Ok(*known);
    }
    if transaction.has_no_holds {
        return Ok(false);
    }
    let sql = "SELECT (SELECT count(*) FROM holds WHERE kind = $1 AND name = $2), \
               (SELECT count(*) FROM (SELECT name FROM holds LIMIT 1) AS first)";
    let found = |row: &mut Row| Ok((row.take()?, !row.take::<bool>()?));
    let is_held;
    (is_held, transaction.has_no_holds) =
        transaction.database.rows(sql, params![hold.kind(), hold.name()], found)?.pop().unwrap_or_default();
    transaction.holds.insert(hold.clone(), is_held);
    Ok(is_held)
}

/// Steps from one parked batch to the next along the index, without reading those that are still paused.
fn unpark(transaction: &mut Transaction<'_>) -> Result<bool> {
    let of_parked =
        &format!("{} WHERE status = 'queued' AND due_at IS NULL", transaction.database.indexed_by("parked"));
    let (next, mut batch) =
        (format!("SELECT min(batch) FROM deliveries {of_parked} AND batch > $1"), String::new());
    while let Some(parked) = transaction.database.value::<String>(&next, params![&batch])? {
        batch = parked;
        if !is_held(transaction, &Hold::Batch(batch.clone()))? {
            let own = format!("{of_parked} AND batch = $1");
            return change_all(transaction, &own, params![&batch], |item, now| Change::to(item.queued(now)));
        }
    }
    Ok(false)
}
