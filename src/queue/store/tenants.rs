//! The table of stored tenants. A change of status writes its notice in the same transaction.

use super::change::Change;
use super::database::{Row, params};
use super::transaction::{STEP, Transaction};
use super::{Result, Store};
use crate::config::{TenantFields, check_tenant_id};
use crate::policy::Named;
use crate::policy::schedule::Reason;
use crate::queue::item::{Item, Millis, Notify, Status};
use crate::queue::notification;
use crate::queue::seal::Sealer;
use crate::queue::tenant::{MOST_TENANTS, TenantError, TenantRow, TenantStatus};
use crate::text::digest::Digest;

pub(super) const COLUMNS: &str = "upstream, id, version, status, reason, sealed, grant_name, created_at, changed_at, changed_by, failing_since, failed_at";

/// Why a tenant's waiting deliveries fall due.
#[derive(Clone)]
pub enum Recall {
    /// Its circuit has closed.
    Recovered,
    /// Its settings or its status have changed.
    Changed {
        /// That of its URL.
        host: Option<String>,
        /// A 410 had disabled it.
        was_gone: bool,
    },
}

impl TenantRow {
    /// Settings that cannot be read are for no origin, so that nothing is sent without them.
    pub(super) fn read(row: &mut Row, sealer: &Sealer) -> Result<Self> {
        let (upstream, id): (String, String) = (row.take()?, row.take()?);
        let open =
            |sealed: Vec<u8>| serde_json::from_slice(&sealer.open(&seal_name(&upstream, &id), sealed)?).ok();
        let lost = || TenantFields { origin: Some("unreadable".to_owned()), ..TenantFields::default() };
        Ok(Self {
            version: row.take().unwrap_or(0),
            status: row.take().unwrap_or(TenantStatus::Paused),
            reason: row.take().unwrap_or_default(),
            fields: row.take().ok().and_then(open).unwrap_or_else(lost),
            grant_name: row.take().unwrap_or_default(),
            created_at: row.take().unwrap_or(0),
            changed_at: row.take().unwrap_or(0),
            changed_by: row.take().unwrap_or_default(),
            failing_since: row.take().unwrap_or_default(),
            failed_at: row.take().unwrap_or_default(),
            upstream,
            id,
        })
    }
}

impl Store {
    pub async fn tenant(&self, upstream: String, id: String) -> Result<Option<TenantRow>> {
        self.runner.read(move |transaction| read_tenant(transaction, &upstream, &id)).await
    }

    /// `change` is given the tenant under its lock, and returns what it is to be. `None` is one that is not stored.
    /// Returns it as it was and as it is.
    pub async fn change_tenant(
        &self,
        (upstream, id): (String, String),
        notify: Option<Notify>,
        change: impl Fn(Option<&TenantRow>) -> std::result::Result<Option<TenantRow>, TenantError>
        + Send
        + 'static,
    ) -> std::result::Result<[Option<TenantRow>; 2], TenantError> {
        let write = move |transaction: &mut Transaction<'_>| {
            let before = lock_tenant(transaction, &upstream, &id)?;
            let after = match change(before.as_ref()) {
                Ok(Some(_)) if before.is_none() && count_tenants(transaction, &upstream)? >= MOST_TENANTS => {
                    return Ok(Err(TenantError::TooMany));
                }
                Ok(after) if after == before => after,
                Ok(after) => replace_tenant(transaction, before.as_ref(), after, notify.as_ref())?,
                Err(error) => return Ok(Err(error)),
            };
            Ok(Ok([before, after]))
        };
        self.runner.write(write).await?
    }

    /// Takes one step through the tenant's deliveries of this status, from beyond `after`. Returns where to go on, and
    /// one of each flow that has work now.
    pub async fn recall(
        &self,
        (upstream, tenant): (String, String),
        (status, after): (Status, i64),
        recall: Recall,
    ) -> Result<(Option<i64>, Vec<Item>)> {
        let step = move |transaction: &mut Transaction<'_>| {
            let (index, lock) =
                (transaction.database.indexed_by("by_tenant"), transaction.database.syntax().skip_locked);
            let tail = format!(
                "{index} WHERE tenant = $1 AND status = $2 AND number > $3 ORDER BY number LIMIT $4 {lock}"
            );
            let found = transaction.items(&tail, params![&tenant, status.name(), after, STEP])?;
            let (next, mut due) = (found.get(STEP - 1).map(|last| last.number), Vec::<Item>::new());
            for item in transaction.set_damaged_aside(found)?.iter().filter(|item| item.upstream == upstream)
            {
                let Some(recalled) = recall.of(item, transaction.now) else { continue };
                if (recalled.status, recalled.due_at, &recalled.host)
                    != (item.status, item.due_at, &item.host)
                {
                    transaction.apply(item, &Change::to(recalled.clone()))?;
                }
                if due.iter().all(|other| other.flow() != recalled.flow()) {
                    due.push(recalled);
                }
            }
            Ok((next, due))
        };
        self.runner.write(step).await
    }

    /// The next in order of upstream and id; none at the end.
    pub async fn export_tenants(&self, after: (String, String)) -> Result<Vec<TenantRow>> {
        let read = move |transaction: &mut Transaction<'_>| {
            let sql = format!(
                "SELECT {COLUMNS} FROM tenants WHERE (upstream, id) > ($1, $2) ORDER BY upstream, id LIMIT $3"
            );
            let read = |row: &mut Row| TenantRow::read(row, transaction.sealer);
            transaction.database.rows(&sql, params![&after.0, &after.1, STEP], read)
        };
        self.runner.read(read).await
    }

    /// Those that are there already are left as they are.
    pub async fn import_tenants(&self, tenants: Vec<TenantRow>) -> Result<()> {
        let import = |transaction: &mut Transaction<'_>, tenant: &TenantRow| match lock_tenant(
            transaction,
            &tenant.upstream,
            &tenant.id,
        )? {
            None => put(transaction, tenant),
            Some(_) => Ok(()),
        };
        self.runner
            .write(move |transaction| tenants.iter().try_for_each(|tenant| import(transaction, tenant)))
            .await
    }
}

impl Recall {
    pub fn statuses(&self) -> &'static [Status] {
        match self {
            Self::Changed { was_gone: true, .. } => &[Status::NeedsAttention, Status::Queued],
            _ => &[Status::Queued],
        }
    }

    /// Each is due from when it was accepted, so that they go in that order.
    fn of(&self, item: &Item, now: Millis) -> Option<Item> {
        let mut moved = Item { awaits_host: false, ..item.clone() };
        // The run puts one that names a host of its own back. A wait that the old host named does not bind the new.
        if let Self::Changed { host: host @ Some(_), .. } = self
            && *host != item.host
        {
            (moved.host, moved.progress.not_before) = (host.clone(), None);
        }
        let mut due = moved.queued(item.accepted_at);
        match (self, item.status) {
            (Self::Recovered, _) => return (item.awaits_host && item.due_at > Some(now)).then_some(due),
            // The 410 that disabled its tenant was about the endpoint, and not about this delivery.
            (Self::Changed { .. }, Status::NeedsAttention) => {
                let was_gone = (item.reason, item.last_status) == (Some(Reason::Permanent), Some(410));
                due.expires_at = was_gone.then_some(now + item.max_age)?;
            }
            (Self::Changed { .. }, _) => {}
        }
        Some(due)
    }
}

pub(super) fn read_tenant(
    transaction: &mut Transaction<'_>,
    upstream: &str,
    id: &str,
) -> Result<Option<TenantRow>> {
    if check_tenant_id(id).is_err() {
        return Ok(None);
    }
    let sql = format!("SELECT {COLUMNS} FROM tenants WHERE upstream = $1 AND id = $2");
    Ok(transaction
        .database
        .rows(&sql, params![upstream, id], |row| TenantRow::read(row, transaction.sealer))?
        .pop())
}

/// The lock is by name, since a tenant that is being created has no row to lock.
pub(super) fn lock_tenant(
    transaction: &mut Transaction<'_>,
    upstream: &str,
    id: &str,
) -> Result<Option<TenantRow>> {
    transaction.database.lock(Digest::default().with(seal_name(upstream, id)).finish().cast_signed())?;
    read_tenant(transaction, upstream, id)
}

/// `before` must have been locked in this transaction. Returns `after` with its new version.
pub(super) fn replace_tenant(
    transaction: &mut Transaction<'_>,
    before: Option<&TenantRow>,
    after: Option<TenantRow>,
    notify: Option<&Notify>,
) -> Result<Option<TenantRow>> {
    let now = transaction.now;
    let (version, created_at) =
        before.map_or((now, now), |before| (now.max(before.version + 1), before.created_at));
    let after = after.map(|after| TenantRow {
        version,
        created_at,
        changed_at: now,
        failing_since: None,
        failed_at: None,
        ..after
    });
    if let Some(TenantRow { upstream, id, status, .. }) = before {
        transaction
            .database
            .write("DELETE FROM tenants WHERE upstream = $1 AND id = $2", params![upstream, id])?;
        transaction.counters.count_tenant(upstream, *status, -1);
    }
    after.iter().try_for_each(|after| put(transaction, after))?;
    let Some(before) = before else { return Ok(after) };
    if let Some(name) = &before.grant_name {
        let sql =
            "DELETE FROM grants WHERE name = $1 AND NOT EXISTS (SELECT 1 FROM tenants WHERE grant_name = $1)";
        transaction.database.write(sql, params![name])?;
    }
    if let Some((after, notify)) = after
        .as_ref()
        .filter(|after| (after.status, after.reason) != (before.status, before.reason))
        .zip(notify)
    {
        transaction.put_notification(notification::of_tenant(after, notify, transaction.sealer))?;
    }
    Ok(after)
}

fn put(transaction: &mut Transaction<'_>, tenant: &TenantRow) -> Result<()> {
    let TenantRow { upstream, id, status, .. } = tenant;
    let sealed = transaction
        .sealer
        .seal(&seal_name(upstream, id), serde_json::to_vec(&tenant.fields).unwrap_or_default());
    let row = params![
        upstream,
        id,
        tenant.version,
        status.name(),
        tenant.reason.map(Named::name),
        &sealed,
        tenant.grant_name.as_ref(),
        tenant.created_at,
        tenant.changed_at,
        tenant.changed_by.as_ref(),
        tenant.failing_since,
        tenant.failed_at,
    ];
    transaction.counters.count_tenant(upstream, *status, 1);
    transaction
        .database
        .write("INSERT INTO tenants VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)", row)
}

/// A sealer leaves out the first 16 bytes of a name.
fn seal_name(upstream: &str, id: &str) -> String {
    format!("{:16} tenant {upstream} {id}", "")
}

fn count_tenants(transaction: &mut Transaction<'_>, upstream: &str) -> Result<i64> {
    let sql = "SELECT CAST(coalesce(sum(count), 0) AS BIGINT) FROM tenant_totals WHERE upstream = $1";
    let stored: Option<i64> = transaction.database.value(sql, params![upstream])?;
    Ok(stored.unwrap_or(0) + transaction.counters.unwritten_tenants_of(upstream))
}
