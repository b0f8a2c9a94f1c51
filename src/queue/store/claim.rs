//! Finding the flows that have deliveries due, and claiming those deliveries.

use std::collections::BTreeMap;

use super::change::Change;
use super::database::{Row, params};
use super::holds::is_held;
use super::room::room_for_notifications;
use super::transaction::Transaction;
use super::{Result, Store};
use crate::queue::hold::Hold;
use crate::queue::item::{Flow, Item, Millis, Status};
use crate::queue::message::SealedRequest;

/// What the large bodies of one upstream's runs may come to.
pub const BYTES_IN_FLIGHT: i64 = 32 << 20;
/// Smaller bodies are bounded by the number of workers, so large ones that hang cannot hold them up.
const LARGEST_SMALL_BODY: i64 = 64 << 10;
/// When a flow whose bodies found no room is looked at again, unless one of its own runs ends first.
const ROOM_CHECK: Millis = 1000;
const PROBE_CHOICES: usize = 32;
const FLOWS_AT_ONCE: usize = 512;

/// Both are written as in the index, which is chosen by the text of the query.
const READY: &str =
    "WHERE status = 'queued' AND coalesce(turn, 1) = 1 AND due_at IS NOT NULL AND upstream = $1";
/// For `min()`, PostgreSQL may read a whole backlog by another index.
const EARLIEST: &str = "ORDER BY due_at LIMIT 1";
const FLOW: &str = "(coalesce(host, '') || ' ' || coalesce(caller, ''))";

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub flow: Flow,
    pub most: usize,
    /// How many of those may have a large body.
    pub most_large: usize,
    /// The room for the large bodies of all that is claimed together.
    pub bytes: i64,
    /// Take one, preferably one that is safe to repeat.
    pub probe: bool,
}

pub struct Claimed {
    pub item: Item,
    pub request: Option<SealedRequest>,
}

/// Flows, each with when its next delivery falls due, and the cursor of the next page.
pub type FlowPage = (Vec<(Flow, Millis)>, Option<String>);

impl Item {
    /// What its body counts toward [`BYTES_IN_FLIGHT`].
    pub fn large_bytes(&self) -> i64 {
        if self.body_size > LARGEST_SMALL_BODY { self.body_size } else { 0 }
    }
}

impl Store {
    /// Also returns, for each claim, when its flow's next delivery falls due.
    pub async fn claim(
        &self,
        upstream: String,
        owner: i64,
        claims: Vec<Claim>,
        max_size: u64,
    ) -> Result<(Vec<Claimed>, Vec<Option<Millis>>)> {
        let take = move |transaction: &mut Transaction<'_>| {
            let mut claimed = Vec::new();
            if is_held(transaction, &Hold::Upstream(upstream.clone()))? {
                return Ok((Vec::new(), vec![None; claims.len()]));
            }
            let next = claims
                .iter()
                .map(|claim| take_due(transaction, &upstream, owner, claim, max_size, &mut claimed));
            let next = next.collect::<Result<_>>()?;
            Ok((with_requests(transaction, claimed)?, next))
        };
        self.runner.write(take).await
    }

    /// Steps along the index from one flow to the next, so the length of their backlogs does not count.
    pub async fn flows(&self, upstream: String, after: String) -> Result<FlowPage> {
        let read = move |transaction: &mut Transaction<'_>| {
            let ready = format!("FROM deliveries {} {READY}", transaction.database.indexed_by("by_due"));
            let next =
                |after| format!("(SELECT {FLOW} {ready} AND {FLOW} > {after} ORDER BY {FLOW} LIMIT 1)");
            let sql = format!(
                "WITH RECURSIVE flows(flow) AS (SELECT {} UNION ALL SELECT {} FROM flows WHERE flow IS NOT NULL) \
                 SELECT flow, (SELECT due_at {ready} AND {FLOW} = flow {EARLIEST}) FROM flows \
                 WHERE flow IS NOT NULL LIMIT {FLOWS_AT_ONCE}",
                next("$2"),
                next("flow")
            );
            // A due time that is damaged counts as now, so that the claim finds it.
            let flow = |row: &mut Row| Ok((row.take::<String>()?, row.take().unwrap_or(0)));
            let flows = transaction.database.rows(&sql, params![&upstream, &after], flow)?;
            let next = flows.get(FLOWS_AT_ONCE - 1).map(|(last, _)| last.clone());
            Ok((flows.into_iter().map(|(key, due)| (Flow::from_key(&key), due)).collect(), next))
        };
        self.runner.read(read).await
    }
}

fn with_requests(transaction: &mut Transaction<'_>, items: Vec<Item>) -> Result<Vec<Claimed>> {
    let mut requests = BTreeMap::new();
    for edited in [false, true] {
        let numbers: Vec<_> =
            items.iter().filter(|item| item.edited == edited).map(|item| item.number).collect();
        requests.extend(transaction.requests(&numbers, edited)?);
    }
    Ok(items.into_iter().map(|item| Claimed { request: requests.remove(&item.number), item }).collect())
}

fn take_due(
    transaction: &mut Transaction<'_>,
    upstream: &str,
    owner: i64,
    Claim { flow, most, most_large, bytes, probe }: &Claim,
    max_size: u64,
    claimed: &mut Vec<Item>,
) -> Result<Option<Millis>> {
    if !flow.host.is_empty() && is_held(transaction, &Hold::host(upstream, &flow.host))? {
        return Ok(None);
    }
    let (own, key) =
        (format!("{} {READY} AND {FLOW} = $2", transaction.database.indexed_by("by_due")), flow.key());
    let due = &format!("{own} AND due_at <= $3 ORDER BY due_at LIMIT $4");
    let looked_at = if *probe { PROBE_CHOICES } else { *most };
    let mut items = transaction.lock_sound_items(due, params![upstream, &key, transaction.now, looked_at])?;
    items.sort_by_key(|item| *probe && !item.repeatable);
    let (start, mut large, mut lacks_room) = (claimed.len(), 0, false);
    let mut taken: i64 = claimed.iter().map(Item::large_bytes).sum();
    let notified = match items.iter().any(|item| item.notify.is_some()) {
        true => room_for_notifications(transaction, upstream, max_size)?,
        false => u64::MAX,
    };
    for before in items {
        if claimed.len() >= start + most {
            break;
        }
        // A paused batch's items leave the order of due times as they are met, so no claim wades through them.
        if before.batch.clone().map_or(Ok(false), |batch| is_held(transaction, &Hold::Batch(batch)))? {
            transaction.apply(&before, &Change::to(Item { due_at: None, ..before.clone() }))?;
            continue;
        }
        if before.notify.is_some() && claimed.len() as u64 >= notified {
            // It goes to the back, since the notifications that it waits for may be behind it in this very flow.
            if claimed.len() == start {
                transaction.apply(&before, &Change::to(before.queued(transaction.now)))?;
            }
            lacks_room = true;
            continue;
        }
        if before.large_bytes() > 0 {
            // A body larger than all the room must still go, so none needs more than half of it to be free.
            if large == *most_large || taken + before.body_size.min(BYTES_IN_FLIGHT / 2) > *bytes {
                lacks_room = true;
                continue;
            }
            (large, taken) = (large + 1, taken + before.body_size);
        }
        let sending = Item { status: Status::Sending, owner: Some(owner), ..before.clone() };
        claimed.push(transaction.apply(&before, &Change::to(sending))?);
    }
    if lacks_room && claimed.len() == start {
        return Ok(Some(transaction.now + ROOM_CHECK));
    }
    // A flow that filled its claim probably has more that is due.
    if claimed.len() == start + most && !probe {
        return Ok(Some(transaction.now));
    }
    transaction
        .database
        .value(&format!("SELECT due_at FROM deliveries {own} {EARLIEST}"), params![upstream, &key])
}
