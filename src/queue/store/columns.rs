//! An item to and from the columns of its row. Reading never fails, so a damaged row blocks no other.

use std::time::SystemTime;

use http::{HeaderValue, Method};

use super::Result;
use super::database::{FromCell, Param, Row, params};
use crate::config::OnStuck;
use crate::policy::Named;
use crate::policy::request::Progress;
use crate::policy::schedule::Reason;
use crate::policy::write::WriteState;
use crate::queue::item::{Item, Millis, Notify, Order, Status, Turn, millis_at, time_at};
use crate::queue::message::SealedRequest;

pub const FIXED: &str = "number, id, upstream, method, batch, key, accepted_at, max_age, order_key, on_stuck, \
                     notify_upstream, notify_path, notify_max_age, host, caller, tenant, source";
pub const STATE: &str = "version, status, reason, path, origin, repeatable, edited, body_size, reply_size, last_status, \
                     runs, due_at, expires_at, changed_at, awaits_host, owner";
pub const PROGRESS: &str =
    "under_way, attempts, generated_key, not_before, maybe_processed, in_doubt, key_name";
pub const TURN: &str = "turn";

/// The end of the year 9999. No time, size or version that retryd writes is larger.
const LARGEST: i64 = 253_402_300_799_999;
/// Stands in for a version, above any in the item's history.
const LOST_VERSION: i64 = 1 << 40;
/// Stands in for text. As a method or an origin, it is one that nothing accepts.
const LOST: &str = "UNREADABLE";

pub fn fixed(item: &Item) -> [Param<'_>; 17] {
    let (order, notify) = (item.order.as_ref(), item.notify.as_ref());
    *params![
        item.number,
        &item.id,
        &item.upstream,
        item.method.as_str(),
        item.batch.as_ref(),
        item.key.as_ref(),
        item.accepted_at,
        item.max_age,
        order.map(|order| &order.key),
        order.map(|order| order.on_stuck.name()),
        notify.map(|notify| &notify.upstream),
        notify.map(|notify| &notify.path),
        notify.map(|notify| notify.max_age),
        item.host.as_ref(),
        item.caller.as_ref(),
        item.tenant.as_ref(),
        item.source.as_ref(),
    ]
}

pub fn state(item: &Item) -> [Param<'_>; 16] {
    *params![
        item.version,
        item.status.name(),
        item.reason.map(Reason::name),
        &item.path,
        item.origin.as_ref(),
        item.repeatable,
        item.edited,
        item.body_size,
        item.reply_size,
        item.last_status.unwrap_or(0),
        item.runs,
        item.due_at,
        item.expires_at,
        item.changed_at,
        item.awaits_host,
        item.owner,
    ]
}

pub fn progress(item: &Item) -> [Param<'_>; 7] {
    let Progress { attempts, not_before, write, .. } = item.progress;
    let [not_before, maybe_processed, in_doubt] =
        [not_before, write.key_first_used(), write.in_doubt_since()].map(|time| time.map(millis_at));
    *params![
        item.under_way,
        attempts,
        item.generated_key(),
        not_before,
        maybe_processed,
        in_doubt,
        item.progress.key_name.as_deref()
    ]
}

pub fn turn(item: &Item) -> [Param<'_>; 1] {
    *params![item.turn.map(|turn| turn == Turn::Current)]
}

/// Takes the columns of [`FIXED`], [`STATE`], [`PROGRESS`] and [`TURN`], in that order.
pub fn read_item(row: &mut Row, now: Millis) -> Item {
    let mut row = Reader { row, place: 0, damaged: Vec::new() };
    let number = row.next().unwrap_or(0);
    let mut item = Item {
        number,
        id: row
            .checked(|id: &String| Item::number_of(id) == Some(number))
            .unwrap_or_else(|| Item::id_of(number, 0)),
        upstream: row.next().unwrap_or_else(|| LOST.to_owned()),
        method: row.next().unwrap_or_else(|| LOST.parse().unwrap_or(Method::POST)),
        batch: row.next().flatten(),
        key: row.next().flatten(),
        accepted_at: row.amount().unwrap_or(now),
        max_age: row.amount().unwrap_or(0),
        order: row.order(),
        notify: row.notify(),
        host: row.next().flatten(),
        caller: row.next().flatten(),
        tenant: row.next().flatten(),
        source: row.next().flatten(),
        version: row.amount().unwrap_or(LOST_VERSION),
        status: row.next().unwrap_or(Status::Queued),
        reason: row.next().flatten(),
        path: row.next().unwrap_or_default(),
        origin: row.next().unwrap_or_else(|| Some(LOST.to_owned())),
        repeatable: row.next().unwrap_or(false),
        edited: row.next().unwrap_or(false),
        body_size: row.amount().unwrap_or(0),
        reply_size: row.amount().unwrap_or(0),
        last_status: row.next().filter(|status| *status != 0),
        runs: row.checked(|runs| *runs < u32::MAX).unwrap_or(0),
        due_at: row.optional_time(),
        expires_at: row.amount().unwrap_or(now),
        changed_at: row.amount().unwrap_or(now),
        awaits_host: row.next().unwrap_or(false),
        owner: row.next().flatten(),
        under_way: row.optional_time(),
        progress: Progress {
            attempts: row.next().unwrap_or(0),
            generated_key: row.next::<Option<HeaderValue>>().flatten(),
            not_before: row.optional_system_time(),
            write: WriteState::from_times(row.optional_system_time(), row.optional_system_time()),
            key_name: row.next::<Option<String>>().flatten().map(Into::into),
        },
        turn: row.turn(),
        damaged: row.damaged,
        holds_back: None,
        is_tenant_held: false,
    };
    // Only a paused batch takes an item's due time away.
    if matches!(item, Item { status: Status::Queued, due_at: None, batch: None, .. })
        && item.damaged.is_empty()
    {
        item.damaged.push("due_at");
    }
    // The totals counted the item under its true status, which the other columns suggest.
    if item.damaged.contains(&"status") {
        item.status = match item {
            Item { owner: Some(_), .. } => Status::Sending,
            Item { reason: Some(_), .. } => Status::NeedsAttention,
            Item { due_at: Some(_), .. } => Status::Queued,
            _ => Status::Delivered,
        };
    }
    item
}

/// Reads a row from left to right, and notes each column that holds what retryd would not have written.
struct Reader<'a> {
    row: &'a mut Row,
    place: usize,
    damaged: Vec<&'static str>,
}

impl Reader<'_> {
    fn checked<T: FromCell>(&mut self, is_valid: impl Fn(&T) -> bool) -> Option<T> {
        let value = self.row.take().ok().filter(is_valid);
        if value.is_none() {
            let mut names = [FIXED, STATE, PROGRESS, TURN].into_iter().flat_map(|list| list.split(','));
            self.damaged.extend(names.nth(self.place).map(str::trim));
        }
        self.place += 1;
        value
    }

    fn next<T: FromCell>(&mut self) -> Option<T> {
        self.checked(|_| true)
    }

    fn amount(&mut self) -> Option<i64> {
        self.checked(is_in_range)
    }

    fn order(&mut self) -> Option<Order> {
        let (key, on_stuck) = (self.next().flatten(), self.next().flatten());
        Some(Order { key: key?, on_stuck: on_stuck.unwrap_or(OnStuck::Hold) })
    }

    fn turn(&mut self) -> Option<Turn> {
        let turn = self.checked(|turn: &Option<i64>| matches!(turn, None | Some(0 | 1))).flatten()?;
        Some(if turn == 1 { Turn::Current } else { Turn::Waiting })
    }

    fn notify(&mut self) -> Option<Notify> {
        let (upstream, path, max_age) = (self.next().flatten(), self.next().flatten(), self.optional_time());
        Some(Notify { upstream: upstream?, path: path?, max_age: max_age? })
    }

    fn optional_time(&mut self) -> Option<Millis> {
        self.checked(|time: &Option<Millis>| time.as_ref().is_none_or(is_in_range)).flatten()
    }

    fn optional_system_time(&mut self) -> Option<SystemTime> {
        self.optional_time().map(time_at)
    }
}

pub fn is_in_range(amount: &i64) -> bool {
    (0..=LARGEST).contains(amount)
}

impl SealedRequest {
    pub(super) fn read(row: &mut Row) -> Result<Self> {
        Ok(Self { path: row.take()?, envelope: row.take()?, body: row.take::<Vec<u8>>()?.into() })
    }
}
