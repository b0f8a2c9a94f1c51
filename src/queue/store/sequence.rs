//! Whose turn it is among the unfinished deliveries that share an upstream and an order key.
//!
//! A change to an item only takes it into its sequence or out of it. Turns are given out once, at the end of the
//! transaction and under one lock, so that an item which arrives and one which leaves cannot miss each other.

use super::Result;
use super::database::{Database, params};
use crate::config::OnStuck;
use crate::queue::item::{Item, Status, Turn};

/// A longer line is reported as this long, so that a listing takes no longer with it.
const MOST_COUNTED: usize = 10_000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sequence {
    pub upstream: String,
    pub key: String,
}

/// Numbers of a sequence's members.
#[derive(Default)]
pub(super) struct Members {
    pub current: Option<i64>,
    pub waiting: Option<i64>,
    pub first_try: Option<i64>,
}

impl Sequence {
    pub fn of(item: &Item) -> Option<Self> {
        Some(Self { key: item.order.as_ref()?.key.clone(), upstream: item.upstream.clone() })
    }

    /// Of those that wait, the one that comes first in the order `sorting`, which is `ASC` or `DESC`.
    pub(super) fn members(&self, database: &mut dyn Database, sorting: &str) -> Result<Members> {
        // An instance that knows only format 1 finishes a delivery without clearing its turn.
        const UNFINISHED: &str = "AND status <> 'delivered' AND status <> 'discarded'";
        let first =
            |turn, sorting| numbers_sql(database, &format!("turn = {turn} {UNFINISHED}"), sorting, "1");
        // The index still has entries for those that had the turn before, until PostgreSQL's next vacuum.
        let sql = format!(
            "SELECT ({}), ({}), (SELECT number FROM first_tries WHERE upstream = $1 AND order_key = $2)",
            first(1, "DESC"),
            first(0, sorting)
        );
        let rows = database.rows(&sql, params![&self.upstream, &self.key], |row| {
            Ok(Members { current: row.take()?, waiting: row.take()?, first_try: row.take()? })
        })?;
        Ok(rows.into_iter().next().unwrap_or_default())
    }

    pub(super) fn last_number(&self, database: &mut dyn Database) -> Result<Option<i64>> {
        let Members { current, waiting, first_try } = self.members(database, "DESC")?;
        Ok(current.max(waiting).max(first_try))
    }

    /// Whether some wait although nobody has the turn, as after damage or an older instance's work.
    pub(super) fn is_stalled(&self, database: &mut dyn Database) -> Result<bool> {
        let members = self.members(database, "ASC")?;
        Ok(matches!(members, Members { current: None, waiting: Some(_), first_try: None }))
    }

    /// Gives the turn to the earliest member. A later one that has it keeps it only while it is being sent.
    pub(super) fn pass_turn(&self, database: &mut dyn Database) -> Result<()> {
        let Members { current, waiting: Some(next), first_try: None } = self.members(database, "ASC")? else {
            return Ok(());
        };
        if let Some(current) = current {
            let take = "UPDATE deliveries SET turn = 0 WHERE number = $1 AND status <> 'sending'";
            if current < next || database.execute(take, params![current])? == 0 {
                return Ok(());
            }
        }
        database.execute("UPDATE deliveries SET turn = 1 WHERE number = $1", params![next]).map(drop)
    }
}

/// Reads one end of the sequence `$1`, `$2` from its index. With `min` or `max`, or in order of numbers alone, PostgreSQL
/// may read the whole sequence or walk through every other delivery.
fn numbers_sql(database: &dyn Database, test: &str, sorting: &str, limit: &str) -> String {
    let (index, upstream) = (database.indexed_by("by_sequence"), (database.syntax().leading)("$1"));
    format!(
        "SELECT number FROM deliveries {index} WHERE upstream = {upstream} AND order_key = $2 AND {test} \
         ORDER BY upstream {sorting}, number {sorting} LIMIT {limit}"
    )
}

/// The item's turn in its new state. One that comes into its sequence waits.
pub(super) fn turn_of(item: &Item, before: Option<Turn>) -> Option<Turn> {
    let on_stuck = item.order.as_ref()?.on_stuck;
    let is_member = match item.status {
        Status::Queued | Status::Sending => true,
        Status::NeedsAttention => on_stuck == OnStuck::Hold,
        Status::Delivered | Status::Discarded => false,
    };
    is_member.then(|| before.unwrap_or(Turn::Waiting))
}

/// Sets [`Item::holds_back`].
pub(super) fn count_held_back(database: &mut dyn Database, item: &mut Item) -> Result<()> {
    let is_stuck = item.status == Status::NeedsAttention && item.turn.is_some();
    if let Some(Sequence { upstream, key }) = Sequence::of(item).filter(|_| is_stuck) {
        let behind = numbers_sql(database, "turn = 0 AND number > $3", "ASC", "$4");
        let sql = &format!("SELECT count(*) FROM ({behind}) AS behind");
        item.holds_back = database.value(sql, params![&upstream, &key, item.number, MOST_COUNTED])?;
    }
    Ok(())
}
