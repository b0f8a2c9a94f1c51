//! Keeps the store within `queue.max_size`, at the cost of the upstream and the tenants that take most of it.

use bytes::Bytes;

use super::Result;
use super::change::{Change, Note};
use super::counters::{OVERHEAD, estimated_size};
use super::database::{ROOM_LOCK, params};
use super::transaction::Transaction;
use crate::queue::item::{Item, Status};
use crate::queue::message::{StoredReply, StoredRequest};
use crate::text::body::DECODED;

/// How many finished items give up their bodies or go at a time, and how many such steps one newcomer may cause.
const TRIMMING_STEP: usize = 4;
const EVICTION_STEP: usize = 32;
const MOST_STEPS: usize = 512;
/// The last tenth of the store is for upstreams that hold less than a tenth, so that no backlog shuts them out.
const RESERVE_DIVISOR: u64 = 10;
/// So many transactions can take room without seeing each other, and all of that still fits in the reserve.
const UNSEEN_WRITERS: u64 = 32;
/// The notifications of one upstream's results may take a quarter.
const NOTIFICATIONS_DIVISOR: u64 = 4;
/// With a whole reply in Base64.
const LARGE_NOTIFICATION: u64 = DECODED as u64 * 4 / 3;
/// What is kept of a reply's body where there is no room for it.
const KEPT_OF_REPLY: usize = 512;
/// The line of history of an item that has lost its body.
pub(super) const TRIMMED: &str = "trimmed";

pub(super) fn has_room_for(transaction: &mut Transaction<'_>, item: &Item, max_size: u64) -> Result<bool> {
    fits(transaction, item, estimated_size(item) as u64, max_size)
}

/// The change with only the start of its reply, if the store has no room for the whole. A delivered item's is always
/// stored, since it can give way to the next, and so is one that a notification will quote.
pub(super) fn fit_reply(
    transaction: &mut Transaction<'_>,
    change: &Change,
    max_size: u64,
) -> Result<Option<Change>> {
    let (item, Some(reply)) =
        (&change.item, change.reply.as_ref().filter(|reply| reply.len() as i64 > OVERHEAD))
    else {
        return Ok(None);
    };
    let is_quoted = item.notify.is_some() && item.status.is_result();
    let needed = reply.len() as u64 * if is_quoted { 3 } else { 1 };
    if fits(transaction, item, needed, max_size)? || is_quoted || item.status == Status::Delivered {
        return Ok(None);
    }
    let reply = shortened(transaction, item, reply);
    let item = Item { reply_size: reply.len() as i64, ..item.clone() };
    Ok(Some(Change { item, reply: Some(reply), ..change.clone() }))
}

/// How many more of an upstream's deliveries may start, if each will bring a notification.
pub(super) fn room_for_notifications(
    transaction: &mut Transaction<'_>,
    upstream: &str,
    max_size: u64,
) -> Result<u64> {
    let sql = "SELECT CAST(sum(count) AS BIGINT) FROM totals WHERE batch = '' AND upstream = $1 AND status = 'sending'";
    let under_way = transaction.database.value::<i64>(sql, params![upstream])?.unwrap_or(0).max(0) as u64;
    let free = (max_size / NOTIFICATIONS_DIVISOR).saturating_sub(notifications(transaction, upstream)?);
    Ok(free.div_ceil(LARGE_NOTIFICATION).saturating_sub(under_way))
}

fn fits(transaction: &mut Transaction<'_>, item: &Item, needed: u64, max_size: u64) -> Result<bool> {
    let reserve = max_size / RESERVE_DIVISOR;
    claim(transaction, needed, reserve / UNSEEN_WRITERS)?;
    if make_room(transaction, needed, max_size - reserve)? {
        return Ok(true);
    }
    // A tenant is refused once it holds more than is left. However many are stuck, that leaves room for one who is not
    // (Choudhury and Hahne's dynamic threshold). Half of the reserve stays for the other upstreams.
    let limit = match &item.tenant {
        _ if backlog(transaction, &item.upstream)? < reserve => max_size,
        Some(tenant) => {
            (max_size - reserve / 2).saturating_sub(tenant_backlog(transaction, &item.upstream, tenant)?)
        }
        None => 0,
    };
    Ok(limit > max_size - reserve && make_room(transaction, needed, limit)?)
}

/// Transactions that take more than `unseen` bytes take turns, or each would fill the same free room.
fn claim(transaction: &mut Transaction<'_>, needed: u64, unseen: u64) -> Result<()> {
    let before = transaction.claimed_bytes;
    transaction.claimed_bytes += needed;
    if (before..transaction.claimed_bytes).contains(&unseen) {
        transaction.database.lock(ROOM_LOCK)?;
        transaction.used_bytes = None;
    }
    Ok(())
}

fn tenant_backlog(transaction: &mut Transaction<'_>, upstream: &str, tenant: &str) -> Result<u64> {
    let sql = "SELECT bytes FROM tenant_backlogs WHERE upstream = $1 AND tenant = $2";
    let written = transaction.database.value::<i64>(sql, params![upstream, tenant])?.unwrap_or(0);
    Ok((written + transaction.counters.unwritten_bytes_of(upstream, tenant)).max(0) as u64)
}

/// The estimated size of an upstream's unfinished items, with the notifications of its results.
fn backlog(transaction: &mut Transaction<'_>, upstream: &str) -> Result<u64> {
    let sql = "SELECT CAST(sum(bytes) AS BIGINT) FROM totals \
               WHERE batch = '' AND upstream = $1 AND status NOT IN ('delivered', 'discarded')";
    let own = transaction.database.value::<i64>(sql, params![upstream])?.unwrap_or(0).max(0) as u64;
    Ok(own + notifications(transaction, upstream)?)
}

fn notifications(transaction: &mut Transaction<'_>, upstream: &str) -> Result<u64> {
    let sql = "SELECT bytes FROM notifications WHERE source = $1";
    Ok(transaction.database.value::<i64>(sql, params![upstream])?.unwrap_or(0).max(0) as u64)
}

fn make_room(transaction: &mut Transaction<'_>, needed: u64, limit: u64) -> Result<bool> {
    if needed > limit {
        return Ok(false);
    }
    let mut estimate = transaction.used_bytes.filter(|used| used + needed <= limit);
    for _ in 0..MOST_STEPS {
        let used = estimate.take().map_or_else(|| transaction.measure(), Ok)?;
        if used + needed <= limit {
            transaction.used_bytes = Some(used + needed);
            return Ok(true);
        }
        if !free_some(transaction, limit)? {
            break;
        }
    }
    Ok(false)
}

/// Takes from the finished items of the upstream that has most of them, the oldest first. Their bodies go before they do,
/// since an item that is gone no longer stops a repeat of its key. False if nothing is left to take.
fn free_some(transaction: &mut Transaction<'_>, limit: u64) -> Result<bool> {
    let sql = "SELECT upstream, status, count FROM totals \
               WHERE batch = '' AND status IN ('delivered', 'discarded') AND count > 0 ORDER BY bytes DESC, upstream";
    let groups: Vec<(String, String, i64)> =
        transaction.database.rows(sql, &[], |row| Ok((row.take()?, row.take()?, row.take()?)))?;
    let bare_size = groups.iter().map(|(.., count)| (count * OVERHEAD) as u64).sum::<u64>();
    // Beyond this the items themselves fill the store, and the bodies that are left are the newest results.
    if bare_size < limit / 2 {
        for (upstream, ..) in groups.iter().filter(|(_, status, _)| status == "delivered") {
            if trim_oldest(transaction, upstream)? {
                return Ok(true);
            }
        }
    }
    // A few delivered ones would free next to nothing.
    for (upstream, status, _) in
        groups.iter().filter(|(_, status, _)| status != "delivered" || bare_size > limit / RESERVE_DIVISOR)
    {
        let index = transaction.database.indexed_by("by_upstream");
        let tail = &format!("{index} WHERE upstream = $1 AND status = $2 ORDER BY number LIMIT $3");
        if transaction.delete_finished(tail, params![upstream, status, EVICTION_STEP])? > 0 {
            return Ok(true);
        }
    }
    Ok(false)
}

fn trim_oldest(transaction: &mut Transaction<'_>, upstream: &str) -> Result<bool> {
    // As the index has it.
    let index = transaction.database.indexed_by("bulky");
    let tail = &format!(
        "{index} WHERE status = 'delivered' AND body_size + reply_size > 2048 AND upstream = $1 \
                ORDER BY changed_at LIMIT $2"
    );
    let items = transaction.lock_sound_items(tail, params![upstream, TRIMMING_STEP])?;
    for item in &items {
        let (number, sealer) = (item.number, transaction.sealer);
        let request = transaction.request(number, false)?;
        for table in ["requests", "edits"] {
            transaction.database.write(&format!("DELETE FROM {table} WHERE number = $1"), params![number])?;
        }
        let request = request.and_then(|sealed| StoredRequest::open(sealed, sealer, &item.id, &item.method));
        if let Some(request) = request {
            transaction.put_request(
                number,
                false,
                &StoredRequest { body: Bytes::new(), ..request }.seal(sealer, &item.id),
            )?;
        }
        let reply = transaction.reply(number)?.map(|reply| shortened(transaction, item, &reply));
        let reply_size = reply.as_ref().map_or(0, |reply| reply.len() as i64).min(OVERHEAD);
        let trimmed = Change::to(Item { body_size: 0, reply_size, edited: false, ..item.clone() });
        transaction.apply(item, &Change { reply, note: Some(Note::new(TRIMMED, None)), ..trimmed })?;
    }
    Ok(!items.is_empty())
}

fn shortened(transaction: &Transaction<'_>, item: &Item, reply: &[u8]) -> Vec<u8> {
    let opened = StoredReply::open(reply, transaction.sealer, &item.id);
    opened.map(|reply| reply.cut_to(KEPT_OF_REPLY).seal(transaction.sealer, &item.id)).unwrap_or_default()
}
