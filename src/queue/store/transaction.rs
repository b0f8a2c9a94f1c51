//! A transaction, which reads and writes items and keeps the counters, the turns and the notifications in step.

pub mod insert;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use self::insert::{NewItem, put_new};
use super::Result;
use super::change::{Change, Note};
use super::columns::{FIXED, PROGRESS, STATE, TURN, fixed, progress, read_item, state, turn};
use super::counters::Counters;
use super::database::{Database, Param, Row, RowWrite, SEQUENCE_LOCK, params, placeholders};
use super::sequence::{Sequence, count_held_back, turn_of};
use crate::engine::Attempt;
use crate::policy::Named;
use crate::queue::hold::Hold;
use crate::queue::item::{Item, Millis, Order, Status, millis, millis_at, time_at};
use crate::queue::message::SealedRequest;
use crate::queue::notification;
use crate::queue::seal::Sealer;

/// Stands for a line's revision until its transaction commits.
const UNCOMMITTED: i64 = i64::MAX;
/// The most items that one chore touches in one transaction.
pub const STEP: usize = 256;

static SELECT_ITEMS: LazyLock<String> =
    LazyLock::new(|| format!("SELECT {FIXED}, {STATE}, {PROGRESS}, {TURN} FROM deliveries"));

pub struct Transaction<'a> {
    pub database: &'a mut dyn Database,
    pub now: Millis,
    pub sealer: &'a Sealer,
    /// Those whose turn may have to pass on.
    pub sequences: BTreeSet<Sequence>,
    pub(super) counters: Counters,
    /// The lines of history that need a revision, by number and version.
    noted: Vec<(i64, i64)>,
    /// Read for update, and not changed since.
    locked: BTreeMap<i64, Item>,
    /// Whether each is in force, of those that have been asked about.
    pub holds: BTreeMap<Hold, bool>,
    /// Nothing else is in force, so nothing else need be asked about.
    pub has_no_holds: bool,
    /// Read once, then estimated.
    pub used_bytes: Option<u64>,
    /// The room that it has asked for, which no other transaction sees until this one commits.
    pub claimed_bytes: u64,
}

impl<'a> Transaction<'a> {
    pub fn new(database: &'a mut dyn Database, now: Millis, sealer: &'a Sealer) -> Self {
        Self {
            database,
            now,
            sealer,
            sequences: BTreeSet::new(),
            counters: Counters::default(),
            noted: Vec::new(),
            locked: BTreeMap::new(),
            holds: BTreeMap::new(),
            has_no_holds: false,
            used_bytes: None,
            claimed_bytes: 0,
        }
    }

    pub fn commit(self) -> Result<()> {
        if !self.sequences.is_empty() {
            self.database.lock(SEQUENCE_LOCK)?;
        }
        self.sequences.iter().try_for_each(|sequence| sequence.pass_turn(self.database))?;
        self.counters.write(self.database)?;
        if !self.noted.is_empty() {
            self.database.write("UPDATE revisions SET latest = latest + 1", &[])?;
        }
        let sql =
            "UPDATE history SET revision = (SELECT latest FROM revisions) WHERE number = $1 AND version = $2";
        self.noted
            .iter()
            .try_for_each(|&(number, version)| self.database.write(sql, params![number, version]))?;
        self.database.commit()
    }

    pub fn measure(&mut self) -> Result<u64> {
        self.database.used_bytes(self.counters.unwritten_bytes())
    }

    /// `tail` is what follows `FROM deliveries`. Damaged items are among them, with stand-ins for what is lost.
    pub fn items(&mut self, tail: &str, params: &[Param<'_>]) -> Result<Vec<Item>> {
        let mut rows = self.database.query(&format!("{} {tail}", *SELECT_ITEMS), params)?;
        Ok(rows.iter_mut().map(|row| read_item(row, self.now)).collect())
    }

    /// In no order. `lock` is empty or from the database's syntax.
    pub fn items_by_number(&mut self, numbers: &[i64], lock: &str) -> Result<Vec<Item>> {
        let mut rows = self.database.query_each(&SELECT_ITEMS, numbers, lock)?;
        Ok(rows.iter_mut().map(|row| read_item(row, self.now)).collect())
    }

    pub fn lock_items(&mut self, numbers: &[i64]) -> Result<()> {
        let items = self.items_by_number(numbers, self.database.syntax().for_update)?;
        self.locked.extend(items.into_iter().map(|item| (item.number, item)));
        Ok(())
    }

    /// The item as it is stored, locked for a change. `None` if it no longer has the version of `seen`.
    pub fn locked_item(&mut self, seen: &Item) -> Result<Option<Item>> {
        if !self.locked.contains_key(&seen.number) {
            self.lock_items(&[seen.number])?;
        }
        Ok(self.locked.remove(&seen.number).filter(|item| item.version == seen.version))
    }

    /// Locks the items for a change that no person asked for. Those that are damaged go to a person instead.
    pub fn lock_sound_items(&mut self, tail: &str, params: &[Param<'_>]) -> Result<Vec<Item>> {
        let items = self.items(&format!("{tail} {}", self.database.syntax().skip_locked), params)?;
        self.set_damaged_aside(items)
    }

    /// Returns the others. All must have been read for update.
    pub fn set_damaged_aside(&mut self, items: Vec<Item>) -> Result<Vec<Item>> {
        let (damaged, sound): (Vec<_>, _) = items.into_iter().partition(Item::needs_setting_aside);
        for item in damaged {
            let mut after = item.clone();
            // What was lost may have been the record of an attempt.
            after.progress.write.record_doubt(time_at(item.accepted_at), time_at(self.now));
            self.apply(&item, &Change::damaged(&after, &item.damaged.join(", ")))?;
        }
        Ok(sound)
    }

    /// False if its number or its name is taken.
    pub fn insert(&mut self, item: &Item, name: Option<&Vec<u8>>, content: Option<&Vec<u8>>) -> Result<bool> {
        static SQL: LazyLock<String> = LazyLock::new(|| {
            let columns =
                format!("{FIXED}, name_digest, content_digest, order_name, {STATE}, {PROGRESS}, {TURN}");
            format!(
                "INSERT INTO deliveries ({columns}) VALUES ({}) ON CONFLICT DO NOTHING",
                placeholders(1, columns.split(',').count())
            )
        });
        let item = &Item { turn: turn_of(item, None), ..item.clone() };
        let row = [
            &fixed(item)[..],
            params![name, content, item.order.as_ref().map(Order::name)],
            &state(item),
            &progress(item),
            &turn(item),
        ]
        .concat();
        let inserted = self.database.execute(&SQL, &row)? > 0;
        self.sequences.extend(Sequence::of(item));
        if inserted {
            self.counters.count(item, 1);
            self.counters.record_accepted(item);
        }
        Ok(inserted)
    }

    /// `before` must have been read for update in this transaction. Returns the item as it now is.
    pub fn apply(&mut self, before: &Item, change: &Change) -> Result<Item> {
        static UPDATES: LazyLock<[RowWrite; 2]> = LazyLock::new(|| {
            [format!("{STATE}, {PROGRESS}"), format!("{STATE}, {PROGRESS}, {TURN}")].map(RowWrite::update)
        });
        let mut item = Item { version: before.version + 1, changed_at: self.now, ..change.item.clone() };
        item.turn = turn_of(&item, turn_of(before, before.turn));
        // SQLite rewrites the index of any column that is set, and order keys scatter that one over many pages.
        let (number, sets_turn) = (item.number, item.turn != before.turn || before.damaged.contains(&TURN));
        let mut row = [&params![number][..], &state(&item), &progress(&item)].concat();
        row.extend(turn(&item).into_iter().filter(|_| sets_turn));
        self.locked.remove(&number);
        self.database.write_row(&UPDATES[usize::from(sets_turn)], &row)?;
        if (&item.host, &item.tenant) != (&before.host, &before.tenant) {
            let sql = "UPDATE deliveries SET host = $2, tenant = $3 WHERE number = $1";
            self.database.write(sql, params![number, item.host.as_ref(), item.tenant.as_ref()])?;
        }
        self.counters.count(before, -1);
        self.counters.count(&item, 1);
        self.put_attempts(number, &change.attempts)?;
        if let Some(note) = &change.note {
            // Nothing can be done to a delivered one, so the usual end of a delivery does not wait for a revision.
            let is_open = item.status != Status::Delivered;
            self.put_note(number, item.version, self.now, note, is_open.then_some(UNCOMMITTED))?;
            self.noted.extend(is_open.then_some((number, item.version)));
        }
        change.reply.iter().try_for_each(|sealed| self.put_reply(number, sealed))?;
        if let Some(request) = &change.request {
            self.database.write("DELETE FROM edits WHERE number = $1", params![number])?;
            self.put_request(number, true, request)?;
        }
        if item.status != Status::Sending {
            self.sequences.extend(Sequence::of(&item));
        }
        if item.notify.is_some() && item.status.is_result() && item.status != before.status {
            // It is stored even in a full store. Its room was counted when the run was claimed.
            count_held_back(self.database, &mut item)?;
            let notification = notification::of_result(&item, self.reply(number)?.as_deref(), self.sealer);
            self.put_notification(notification)?;
        }
        Ok(item)
    }

    pub fn put_notification(&mut self, notification: Option<(SealedRequest, Item)>) -> Result<()> {
        let Some((request, item)) = notification else { return Ok(()) };
        let mut new = NewItem { item, request, has_place: false, claimant: None, attempts: Vec::new() };
        put_new(self, &mut new).map(drop)
    }

    /// The item must have been read for update in this transaction.
    pub fn put_progress(&mut self, item: &Item) -> Result<()> {
        static UPDATE: LazyLock<RowWrite> = LazyLock::new(|| RowWrite::update(PROGRESS.to_owned()));
        self.database.write_row(&UPDATE, &[&params![item.number][..], &progress(item)].concat())
    }

    pub fn put_note(
        &mut self,
        number: i64,
        version: i64,
        at: Millis,
        note: &Note,
        revision: Option<i64>,
    ) -> Result<()> {
        let Note { action, detail, operator } = note;
        let row = params![number, version, at, action, detail.as_ref(), operator.as_ref(), revision];
        static INSERT: LazyLock<RowWrite> = LazyLock::new(|| RowWrite::insert("history", 7, "DO NOTHING"));
        self.database.write_row(&INSERT, row)
    }

    pub fn reply(&mut self, number: i64) -> Result<Option<Vec<u8>>> {
        self.database.value("SELECT sealed FROM replies WHERE number = $1", params![number])
    }

    pub fn put_reply(&mut self, number: i64, sealed: &[u8]) -> Result<()> {
        static INSERT: LazyLock<RowWrite> = LazyLock::new(|| {
            RowWrite::insert("replies", 2, "(number) DO UPDATE SET sealed = excluded.sealed")
        });
        self.database.write_row(&INSERT, params![number, sealed])
    }

    pub fn put_attempts(&mut self, number: i64, attempts: &[Attempt]) -> Result<()> {
        const REPLACE: &str = "(number, attempt) DO UPDATE SET (at, took, status, class, error) = \
                               (excluded.at, excluded.took, excluded.status, excluded.class, excluded.error)";
        static INSERT: LazyLock<RowWrite> = LazyLock::new(|| RowWrite::insert("attempts", 7, REPLACE));
        for Attempt { number: attempt, at, took, status, class, error } in attempts {
            let (at, took, class) = (millis_at(*at), millis(*took), class.map(Named::name));
            let row = params![number, *attempt, at, took, *status, class, error.as_ref()];
            self.database.write_row(&INSERT, row)?;
        }
        Ok(())
    }

    pub fn put_request(&mut self, number: i64, edited: bool, request: &SealedRequest) -> Result<()> {
        let sql = format!("INSERT INTO {} VALUES ($1, $2, $3, $4)", request_table(edited));
        self.database.write(&sql, params![number, &request.path, &request.envelope, &request.body[..]])
    }

    pub fn request(&mut self, number: i64, edited: bool) -> Result<Option<SealedRequest>> {
        Ok(self.requests(&[number], edited)?.remove(&number))
    }

    /// By number. Those that are missing or damaged are left out.
    pub fn requests(&mut self, numbers: &[i64], edited: bool) -> Result<BTreeMap<i64, SealedRequest>> {
        self.requests_in(request_table(edited), numbers)
    }

    /// As they were accepted, and only those that take up to `bytes`.
    pub fn small_requests(&mut self, numbers: &[i64], bytes: usize) -> Result<BTreeMap<i64, SealedRequest>> {
        let small =
            format!("(SELECT * FROM requests WHERE length(envelope) + length(body) <= {bytes}) AS small");
        self.requests_in(&small, numbers)
    }

    fn requests_in(&mut self, table: &str, numbers: &[i64]) -> Result<BTreeMap<i64, SealedRequest>> {
        let sql = format!("SELECT number, path, envelope, body FROM {table}");
        let read = |row: &mut Row| Some((row.take().ok()?, SealedRequest::read(row).ok()?));
        Ok(self.database.query_each(&sql, numbers, "")?.iter_mut().filter_map(read).collect())
    }

    /// The one way out of the store. Of the items that `tail` finds it takes only finished ones, and returns how many.
    pub fn delete_finished(&mut self, tail: &str, params: &[Param<'_>]) -> Result<usize> {
        let mut items = self.lock_sound_items(tail, params)?;
        items.retain(|item| item.status.is_finished());
        for item in &items {
            for table in ["deliveries", "requests", "edits", "replies", "attempts", "history"] {
                self.database
                    .write(&format!("DELETE FROM {table} WHERE number = $1"), params![item.number])?;
            }
            self.locked.remove(&item.number);
            self.counters.count(item, -1);
            self.counters.record_purged(item);
        }
        Ok(items.len())
    }
}

fn request_table(edited: bool) -> &'static str {
    if edited { "edits" } else { "requests" }
}

pub(super) fn change_all(
    transaction: &mut Transaction<'_>,
    tail: &str,
    params: &[Param<'_>],
    change: impl Fn(&Item, Millis) -> Change,
) -> Result<bool> {
    let items = transaction.lock_sound_items(&format!("{tail} LIMIT {STEP}"), params)?;
    for item in &items {
        transaction.apply(item, &change(item, transaction.now))?;
    }
    Ok(!items.is_empty())
}
