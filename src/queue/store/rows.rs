//! A transaction, which reads and writes items and keeps the totals, the turns and the notifications in step.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use bytes::Bytes;

use super::Result;
use super::amend::{UNCOMMITTED, stamp_revision};
use super::backlogs::BacklogChanges;
use super::columns::{FIXED, PROGRESS, STATE, TURN, fixed, progress, read_item, state, turn};
use super::database::{Database, FromCell, Param, Row, params};
use super::holds::Hold;
use super::intake::put_new;
use super::room::NotificationChanges;
use super::sequence::{Sequence, turn_of};
use super::totals::TotalChanges;
use crate::engine::Attempt;
use crate::policy::Named;
use crate::policy::schedule::Reason;
use crate::queue::item::{Item, Millis, Order, Status, millis, millis_at, time_at};
use crate::queue::notification;
use crate::queue::seal::Sealer;

/// What an item is taken to need beside its bodies, where the database cannot tell.
pub(super) const OVERHEAD: i64 = 2048;

static SELECT_ITEMS: LazyLock<String> =
    LazyLock::new(|| format!("SELECT {FIXED}, {STATE}, {PROGRESS}, {TURN} FROM deliveries"));

#[derive(Clone)]
pub struct SealedRequest {
    pub path: String,
    pub envelope: Vec<u8>,
    pub body: Bytes,
}

impl SealedRequest {
    pub(super) fn read(row: &mut Row) -> Result<Self> {
        Ok(Self { path: row.take()?, envelope: row.take()?, body: row.take::<Vec<u8>>()?.into() })
    }
}

/// A line of an item's history.
#[derive(Clone)]
pub struct Note {
    pub action: String,
    pub detail: Option<String>,
    /// Who did it, if that was a named person.
    pub operator: Option<String>,
}

impl Note {
    pub fn new(action: &str, detail: Option<&str>) -> Self {
        Self { action: action.to_owned(), detail: detail.map(str::to_owned), operator: None }
    }

    pub fn by(self, operator: Option<&str>) -> Self {
        Self { operator: operator.map(str::to_owned), ..self }
    }
}

/// An item's next state and what goes with it. It applies only if the item still has `item.version`.
#[derive(Clone)]
pub struct Change {
    pub item: Item,
    pub note: Option<Note>,
    pub attempts: Vec<Attempt>,
    pub reply: Option<Vec<u8>>,
    /// An edit. The request as it was accepted stays beside it.
    pub request: Option<SealedRequest>,
}

impl Change {
    pub fn to(item: Item) -> Self {
        Self { item, note: None, attempts: Vec::new(), reply: None, request: None }
    }

    pub fn attention(item: &Item, reason: Reason) -> Self {
        let note = Some(Note::new(Status::NeedsAttention.name(), Some(reason.name())));
        Self { note, ..Self::to(item.settled(Status::NeedsAttention, Some(reason))) }
    }

    pub fn forbidden(item: &Item, why: &str) -> Self {
        let detail = format!("{}: {why}", Reason::Forbidden.name());
        Self {
            note: Some(Note::new(Status::NeedsAttention.name(), Some(&detail))),
            ..Self::attention(item, Reason::Forbidden)
        }
    }

    /// Also logs which `part` of the item cannot be read.
    pub fn damaged(item: &Item, part: &str) -> Self {
        tracing::error!(id = item.id, part, "a stored delivery is damaged, and needs attention");
        Self::attention(item, Reason::Unreadable)
    }
}

pub struct Transaction<'a> {
    pub database: &'a mut dyn Database,
    pub now: Millis,
    pub sealer: &'a Sealer,
    /// Those whose turn may have to pass on.
    pub sequences: BTreeSet<Sequence>,
    totals: TotalChanges,
    /// The lines of history that need a revision, by number and version.
    noted: Vec<(i64, i64)>,
    backlogs: BacklogChanges,
    notifications: NotificationChanges,
    /// Read for update, and not changed since.
    locked: BTreeMap<i64, Item>,
    /// Whether each is in force, of those that have been asked about.
    pub holds: BTreeMap<Hold, bool>,
    /// Nothing else is in force, so nothing else need be asked about.
    pub has_no_holds: bool,
    /// Read once, then estimated.
    pub used_bytes: Option<u64>,
}

impl<'a> Transaction<'a> {
    pub fn new(database: &'a mut dyn Database, now: Millis, sealer: &'a Sealer) -> Self {
        Self {
            database,
            now,
            sealer,
            sequences: BTreeSet::new(),
            totals: TotalChanges::default(),
            noted: Vec::new(),
            backlogs: BacklogChanges::default(),
            notifications: NotificationChanges::default(),
            locked: BTreeMap::new(),
            holds: BTreeMap::new(),
            has_no_holds: false,
            used_bytes: None,
        }
    }

    pub fn commit(mut self) -> Result<()> {
        let sequences = std::mem::take(&mut self.sequences);
        if !sequences.is_empty() {
            self.database.lock_sequences()?;
        }
        sequences.iter().try_for_each(|sequence| sequence.pass_turn(&mut self))?;
        std::mem::take(&mut self.totals).write(self.database)?;
        std::mem::take(&mut self.backlogs).write(self.database)?;
        std::mem::take(&mut self.notifications).write(self.database)?;
        let noted = std::mem::take(&mut self.noted);
        stamp_revision(&mut self, &noted)?;
        self.database.commit()
    }

    pub fn measure(&mut self) -> Result<u64> {
        self.database.used_bytes(self.totals.unwritten_bytes())
    }

    /// `tail` is what follows `FROM deliveries`. Damaged items are among them, with stand-ins for what is lost.
    pub fn items(&mut self, tail: &str, params: &[Param<'_>]) -> Result<Vec<Item>> {
        let mut rows = self.database.query(&format!("{} {tail}", *SELECT_ITEMS), params)?;
        Ok(rows.iter_mut().map(|row| read_item(row, self.now)).collect())
    }

    /// In order of number, so that transactions cannot deadlock on them.
    pub fn lock_items(&mut self, numbers: &[i64]) -> Result<()> {
        static SQL: LazyLock<String> =
            LazyLock::new(|| format!("{} WHERE number = ?1 ORDER BY number FOR UPDATE", *SELECT_ITEMS));
        for row in &mut self.database.query_each(&SQL, numbers)? {
            let item = read_item(row, self.now);
            self.locked.insert(item.number, item);
        }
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
        let items = self.items(&format!("{tail} FOR UPDATE SKIP LOCKED"), params)?;
        let (damaged, sound): (Vec<_>, _) = items.into_iter().partition(Item::needs_setting_aside);
        for item in damaged {
            let mut after = item.clone();
            // What was lost may have been the record of an attempt.
            after.progress.write.record_doubt(time_at(item.accepted_at), time_at(self.now));
            self.apply(&item, &Change::damaged(&after, &item.damaged.join(", ")))?;
        }
        Ok(sound)
    }

    /// The rows that `read` can make sense of.
    pub fn rows<T>(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
        read: impl Fn(&mut Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.database.query(sql, params)?.iter_mut().filter_map(|row| read(row).ok()).collect())
    }

    /// The first value of the first row, unless that is null or damaged.
    pub fn value<T: FromCell>(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Option<T>> {
        Ok(self.rows(sql, params, Row::take)?.into_iter().next())
    }

    /// False if its number or its name is taken.
    pub fn insert(&mut self, item: &Item, name: Option<&Vec<u8>>, content: Option<&Vec<u8>>) -> Result<bool> {
        static SQL: LazyLock<String> = LazyLock::new(|| {
            let columns =
                format!("{FIXED}, name_digest, content_digest, order_name, {STATE}, {PROGRESS}, {TURN}");
            format!(
                "INSERT INTO deliveries ({columns}) VALUES ({}) ON CONFLICT DO NOTHING",
                placeholders(&columns, 1)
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
            self.count(item, 1);
            self.totals.record_accepted(item);
        }
        Ok(inserted)
    }

    /// `before` must have been read for update in this transaction. Returns the item as it now is.
    pub fn apply(&mut self, before: &Item, change: &Change) -> Result<Item> {
        static SQL: LazyLock<[String; 2]> = LazyLock::new(|| {
            [format!("{STATE}, {PROGRESS}"), format!("{STATE}, {PROGRESS}, {TURN}")].map(|columns| {
                format!(
                    "UPDATE deliveries SET ({columns}) = ({}) WHERE number = ?1",
                    placeholders(&columns, 2)
                )
            })
        });
        let mut item = Item { version: before.version + 1, changed_at: self.now, ..change.item.clone() };
        item.turn = turn_of(&item, turn_of(before, before.turn));
        // SQLite rewrites the index of any column that is set, and order keys scatter that one over many pages.
        let (number, sets_turn) = (item.number, item.turn != before.turn || before.damaged.contains(&TURN));
        let mut row = [&params![number][..], &state(&item), &progress(&item)].concat();
        row.extend(turn(&item).into_iter().filter(|_| sets_turn));
        self.locked.remove(&number);
        self.database.write_row(&SQL[usize::from(sets_turn)], &row)?;
        self.count(before, -1);
        self.count(&item, 1);
        self.put_attempts(number, &change.attempts)?;
        if let Some(note) = &change.note {
            // Nothing can be done to a delivered one, so the usual end of a delivery does not wait for a revision.
            let is_open = item.status != Status::Delivered;
            self.put_note(number, item.version, self.now, note, is_open.then_some(UNCOMMITTED))?;
            self.noted.extend(is_open.then_some((number, item.version)));
        }
        change.reply.iter().try_for_each(|sealed| self.put_reply(number, sealed))?;
        if let Some(request) = &change.request {
            self.database.write("DELETE FROM edits WHERE number = ?1", params![number])?;
            self.put_request(number, true, request)?;
        }
        if item.status != Status::Sending {
            self.sequences.extend(Sequence::of(&item));
        }
        if item.notify.is_some() && item.status.is_result() && item.status != before.status {
            // It is stored even in a full store. Its room was counted when the run was claimed.
            if let Some(mut new) = notification::of(&item, self.reply(number)?.as_deref(), self.sealer) {
                put_new(self, &mut new)?;
            }
        }
        Ok(item)
    }

    /// The item must have been read for update in this transaction.
    pub fn put_progress(&mut self, item: &Item) -> Result<()> {
        static SQL: LazyLock<String> = LazyLock::new(|| {
            format!("UPDATE deliveries SET ({PROGRESS}) = ({}) WHERE number = ?1", placeholders(PROGRESS, 2))
        });
        self.database.write_row(&SQL, &[&params![item.number][..], &progress(item)].concat())
    }

    pub fn put_note(
        &mut self,
        number: i64,
        version: i64,
        at: Millis,
        note: &Note,
        revision: Option<i64>,
    ) -> Result<()> {
        let row = params![
            number,
            version,
            at,
            &note.action,
            note.detail.as_ref(),
            note.operator.as_ref(),
            revision
        ];
        self.database
            .write_row("INSERT INTO history VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO NOTHING", row)
    }

    pub fn reply(&mut self, number: i64) -> Result<Option<Vec<u8>>> {
        self.value("SELECT sealed FROM replies WHERE number = ?1", params![number])
    }

    pub fn put_reply(&mut self, number: i64, sealed: &[u8]) -> Result<()> {
        let sql =
            "INSERT INTO replies VALUES (?1, ?2) ON CONFLICT (number) DO UPDATE SET sealed = excluded.sealed";
        self.database.write_row(sql, params![number, sealed])
    }

    pub fn put_attempts(&mut self, number: i64, attempts: &[Attempt]) -> Result<()> {
        let sql = "INSERT INTO attempts VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (number, attempt) DO UPDATE \
                   SET (at, took, status, class, error) = \
                   (excluded.at, excluded.took, excluded.status, excluded.class, excluded.error)";
        for Attempt { number: attempt, at, took, status, class, error } in attempts {
            let row = params![
                number,
                *attempt,
                millis_at(*at),
                millis(*took),
                *status,
                class.map(Named::name),
                error.as_ref()
            ];
            self.database.write_row(sql, row)?;
        }
        Ok(())
    }

    pub fn put_request(&mut self, number: i64, edited: bool, request: &SealedRequest) -> Result<()> {
        let sql = format!("INSERT INTO {} VALUES (?1, ?2, ?3, ?4)", request_table(edited));
        self.database.write(&sql, params![number, &request.path, &request.envelope, &request.body[..]])
    }

    pub fn request(&mut self, number: i64, edited: bool) -> Result<Option<SealedRequest>> {
        Ok(self.requests(&[number], edited)?.remove(&number))
    }

    /// By number. Those that are missing or damaged are left out.
    pub fn requests(&mut self, numbers: &[i64], edited: bool) -> Result<BTreeMap<i64, SealedRequest>> {
        let sql =
            format!("SELECT number, path, envelope, body FROM {} WHERE number = ?1", request_table(edited));
        let read = |row: &mut Row| Some((row.take().ok()?, SealedRequest::read(row).ok()?));
        Ok(self.database.query_each(&sql, numbers)?.iter_mut().filter_map(read).collect())
    }

    /// The one way out of the store. Of the items that `tail` finds it takes only finished ones, and returns how many.
    pub fn delete_finished(&mut self, tail: &str, params: &[Param<'_>]) -> Result<usize> {
        let mut items = self.lock_sound_items(tail, params)?;
        items.retain(|item| item.status.is_finished());
        for item in &items {
            for table in ["deliveries", "requests", "edits", "replies", "attempts", "history"] {
                self.database
                    .write(&format!("DELETE FROM {table} WHERE number = ?1"), params![item.number])?;
            }
            self.locked.remove(&item.number);
            self.count(item, -1);
            self.totals.record_purged(item);
        }
        Ok(items.len())
    }

    fn count(&mut self, item: &Item, sign: i64) {
        self.backlogs.count(item, sign);
        self.notifications.count(item, sign);
        self.totals.count(item, sign);
    }
}

pub fn estimated_size(item: &Item) -> i64 {
    OVERHEAD + item.body_size + item.reply_size
}

fn request_table(edited: bool) -> &'static str {
    if edited { "edits" } else { "requests" }
}

fn placeholders(columns: &str, first: usize) -> String {
    (first..).zip(columns.split(',')).map(|(index, _)| format!("?{index}")).collect::<Vec<_>>().join(", ")
}
