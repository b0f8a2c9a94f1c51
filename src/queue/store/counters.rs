//! The tables that count deliveries. Each transaction gathers its changes to them, and writes those at its end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde::Serialize;

use super::Result;
use super::database::{Database, RowWrite, params};
use crate::policy::Named;
use crate::policy::schedule::Reason;
use crate::queue::item::{Item, Millis, Status};

/// What an item is taken to need beside its bodies, where the database cannot tell.
pub(super) const OVERHEAD: i64 = 2048;

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
pub struct Backlog {
    /// With those that are being sent.
    pub queued: i64,
    pub needs_attention: i64,
}

pub fn estimated_size(item: &Item) -> i64 {
    OVERHEAD + item.body_size + item.reply_size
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
pub(super) struct Counters {
    amounts: BTreeMap<Key, Amounts>,
    /// The batches that have gained deliveries, with when the first and the last of those were accepted.
    grown: BTreeMap<String, (Millis, Millis)>,
    shrunk: BTreeSet<String>,
    /// By upstream and host.
    backlogs: BTreeMap<(String, String), Backlog>,
    /// The size of each upstream's unfinished notifications.
    notifications: BTreeMap<String, i64>,
}

impl Counters {
    pub fn count(&mut self, item: &Item, sign: i64) {
        self.change(item, |amounts| {
            amounts.count += sign;
            amounts.bytes += sign * estimated_size(item);
        });
        if item.status.is_finished() {
            return;
        }
        if let Some(host) = &item.host {
            let Backlog { queued, needs_attention } =
                self.backlogs.entry((item.upstream.clone(), host.clone())).or_default();
            *if item.status == Status::NeedsAttention { needs_attention } else { queued } += sign;
        }
        if let Some(source) = &item.source {
            *self.notifications.entry(source.clone()).or_default() += sign * estimated_size(item);
        }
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

    pub fn write(&self, database: &mut dyn Database) -> Result<()> {
        self.write_totals(database)?;
        self.write_backlogs(database)?;
        let sql = "INSERT INTO notifications VALUES ($1, $2) ON CONFLICT (source) DO UPDATE SET bytes = notifications.bytes + $2";
        let mut changed = self.notifications.iter().filter(|(_, bytes)| **bytes != 0);
        changed.try_for_each(|(source, bytes)| database.write(sql, params![source, *bytes]))
    }

    fn write_backlogs(&self, database: &mut dyn Database) -> Result<()> {
        const ADD: &str = "INSERT INTO backlogs VALUES ($1, $2, $3, $4) ON CONFLICT (upstream, host) DO UPDATE \
                           SET queued = backlogs.queued + $3, needs_attention = backlogs.needs_attention + $4";
        const TIDY: &str =
            "DELETE FROM backlogs WHERE upstream = $1 AND host = $2 AND queued = 0 AND needs_attention = 0";
        for ((upstream, host), change) in self.backlogs.iter().filter(|(_, own)| **own != Backlog::default())
        {
            database.write(ADD, params![upstream, host, change.queued, change.needs_attention])?;
            if change.queued + change.needs_attention < 0 {
                database.write(TIDY, params![upstream, host])?;
            }
        }
        Ok(())
    }

    fn write_totals(&self, database: &mut dyn Database) -> Result<()> {
        const SUM: &str = "(batch, upstream, status, reason, last_status) DO UPDATE SET count = totals.count + excluded.count, \
                           bytes = totals.bytes + excluded.bytes, purged = totals.purged + excluded.purged";
        const TIDY: &str = "DELETE FROM totals WHERE (batch, upstream, status, reason, last_status) = ($1, $2, $3, $4, $5) \
                            AND count = 0 AND purged = 0";
        static ADD: LazyLock<RowWrite> = LazyLock::new(|| RowWrite::insert("totals", 8, SUM));
        let (mut rows, mut emptied) = (Vec::new(), Vec::new());
        for ((batch, upstream, status, reason, last_status), amounts) in &self.amounts {
            let (Amounts { count, bytes, purged }, reason) = (*amounts, reason.map_or("", Reason::name));
            let row = *params![batch, upstream, status.name(), reason, *last_status, count, bytes, purged];
            rows.extend((*amounts != Amounts::default()).then_some(row));
            // These would only be made again. A batch's must go, or `forget_if_empty` could deadlock on them.
            let stays = batch.is_empty() && matches!(status, Status::Queued | Status::Sending);
            emptied.extend((count < 0 && !stays).then_some(row));
        }
        database.write_rows(&ADD, &rows.iter().map(|row| &row[..]).collect::<Vec<_>>())?;
        emptied.iter().try_for_each(|row| database.write(TIDY, &row[..5]))?;
        for (batch, &(first, last)) in &self.grown {
            let sql = "INSERT INTO batches VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE \
                       SET last_at = CASE WHEN batches.last_at > $3 THEN batches.last_at ELSE $3 END";
            database.write(sql, params![batch, first, last])?;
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
    let lock = format!("SELECT name FROM batches WHERE name = $1 {}", database.syntax().for_update);
    database.query(&lock, params![batch])?;
    if database.query("SELECT count FROM totals WHERE batch = $1 AND count > 0", params![batch])?.is_empty() {
        database.write("DELETE FROM totals WHERE batch = $1 AND count = 0", params![batch])?;
        database.write("DELETE FROM batches WHERE name = $1", params![batch])?;
    }
    Ok(())
}
