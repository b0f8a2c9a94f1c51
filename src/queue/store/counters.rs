//! The tables that count deliveries. Each transaction gathers its changes to them, and writes those at its end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde::Serialize;

use super::Result;
use super::database::{Database, Row, RowWrite, params};
use crate::policy::Named;
use crate::policy::schedule::Reason;
use crate::queue::item::{Item, Millis, Status};
use crate::queue::tenant::TenantStatus;

/// What an item is taken to need beside its bodies, where the database cannot tell.
pub(super) const OVERHEAD: i64 = 2048;

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
pub struct Backlog {
    /// With those that are being sent.
    pub queued: i64,
    pub needs_attention: i64,
}

impl Backlog {
    pub(super) fn read(row: &mut Row) -> Result<Self> {
        Ok(Self { queued: row.take()?, needs_attention: row.take()? })
    }

    fn count(&mut self, item: &Item, sign: i64) {
        *if item.status == Status::NeedsAttention { &mut self.needs_attention } else { &mut self.queued } +=
            sign;
    }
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
    /// By upstream and tenant, each with its size.
    tenant_backlogs: BTreeMap<(String, String), (Backlog, i64)>,
    /// Of stored tenants, by upstream.
    tenants: BTreeMap<(String, TenantStatus), i64>,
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
            self.backlogs.entry((item.upstream.clone(), host.clone())).or_default().count(item, sign);
        }
        if let Some(tenant) = &item.tenant {
            let (backlog, bytes) =
                self.tenant_backlogs.entry((item.upstream.clone(), tenant.clone())).or_default();
            backlog.count(item, sign);
            *bytes += sign * estimated_size(item);
        }
        if let Some(source) = &item.source {
            *self.notifications.entry(source.clone()).or_default() += sign * estimated_size(item);
        }
    }

    pub fn count_tenant(&mut self, upstream: &str, status: TenantStatus, sign: i64) {
        *self.tenants.entry((upstream.to_owned(), status)).or_default() += sign;
    }

    pub fn unwritten_tenants_of(&self, upstream: &str) -> i64 {
        self.tenants.iter().filter(|((own, _), _)| own == upstream).map(|(_, count)| count).sum()
    }

    /// What this transaction has added to a tenant's backlog.
    pub fn unwritten_bytes_of(&self, upstream: &str, tenant: &str) -> i64 {
        self.tenant_backlogs.get(&(upstream.to_owned(), tenant.to_owned())).map_or(0, |(_, bytes)| *bytes)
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
        self.write_tenants(database)?;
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

    fn write_tenants(&self, database: &mut dyn Database) -> Result<()> {
        const SUM: &str = "(upstream, tenant) DO UPDATE SET queued = tenant_backlogs.queued + excluded.queued, \
                           needs_attention = tenant_backlogs.needs_attention + excluded.needs_attention, \
                           bytes = tenant_backlogs.bytes + excluded.bytes";
        const TIDY: &str = "DELETE FROM tenant_backlogs WHERE upstream = $1 AND tenant = $2 AND queued = 0 AND needs_attention = 0";
        const COUNT: &str = "INSERT INTO tenant_totals VALUES ($1, $2, $3) ON CONFLICT (upstream, status) DO UPDATE \
                             SET count = tenant_totals.count + $3";
        static ADD: LazyLock<RowWrite> = LazyLock::new(|| RowWrite::insert("tenant_backlogs", 5, SUM));
        let (mut rows, mut shrunk) = (Vec::new(), Vec::new());
        for ((upstream, tenant), change @ (Backlog { queued, needs_attention }, bytes)) in
            &self.tenant_backlogs
        {
            let row = *params![upstream, tenant, *queued, *needs_attention, *bytes];
            rows.extend((*change != Default::default()).then_some(row));
            shrunk.extend((queued + needs_attention <= 0 && *change != Default::default()).then_some(row));
        }
        database.write_rows(&ADD, &rows.iter().map(|row| &row[..]).collect::<Vec<_>>())?;
        shrunk.iter().try_for_each(|row| database.write(TIDY, &row[..2]))?;
        let mut changed = self.tenants.iter().filter(|(_, change)| **change != 0);
        changed.try_for_each(|((upstream, status), change)| {
            database.write(COUNT, params![upstream, status.name(), *change])
        })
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
