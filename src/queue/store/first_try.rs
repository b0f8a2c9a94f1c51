//! Try-first requests that hold a turn, and what a delivery is waiting behind.

use super::database::{Row, SEQUENCE_LOCK, params};
use super::sequence::{Members, Sequence};
use super::transaction::Transaction;
use super::{Result, Store};
use crate::queue::item::{Flow, Item, Turn};

/// What a delivery is waiting behind.
pub enum Predecessor {
    Delivery(Box<Item>),
    FirstTry,
}

pub(super) fn predecessor_of(transaction: &mut Transaction<'_>, item: &Item) -> Result<Option<Predecessor>> {
    let Some(sequence) = Sequence::of(item).filter(|_| item.turn == Some(Turn::Waiting)) else {
        return Ok(None);
    };
    let Members { current, first_try, .. } = sequence.members(transaction.database, "ASC")?;
    let current = transaction.items("WHERE number = $1", params![current])?.pop();
    Ok(current.map(|item| Predecessor::Delivery(item.into())).or(first_try.map(|_| Predecessor::FirstTry)))
}

pub(super) fn end_first_try(
    transaction: &mut Transaction<'_>,
    sequence: &Sequence,
    number: i64,
) -> Result<()> {
    let sql = "DELETE FROM first_tries WHERE upstream = $1 AND order_key = $2 AND number = $3";
    transaction.sequences.insert(sequence.clone());
    transaction.database.execute(sql, params![&sequence.upstream, &sequence.key, number]).map(drop)
}

impl Store {
    /// That of the delivery whose turn it is.
    pub async fn flow_with_turn(&self, Sequence { upstream, key }: Sequence) -> Result<Option<Flow>> {
        let sql = "SELECT coalesce(host, ''), coalesce(caller, ''), coalesce(tenant, '') FROM deliveries \
                   WHERE upstream = $1 AND order_key = $2 AND turn = 1";
        let read = |row: &mut Row| Ok(Flow { host: row.take()?, caller: row.take()?, tenant: row.take()? });
        Ok(self.runner.rows(sql, params![&upstream, &key], read).await?.pop())
    }

    /// Gives the turn to a try-first request. False if the sequence is not empty.
    pub async fn begin_first_try(&self, sequence: Sequence, number: i64, owner: i64) -> Result<bool> {
        let begin = move |transaction: &mut Transaction<'_>| {
            transaction.database.lock(SEQUENCE_LOCK)?;
            if sequence.last_number(transaction.database)?.is_some() {
                return Ok(false);
            }
            let row = params![&sequence.upstream, &sequence.key, number, owner, transaction.now];
            transaction
                .database
                .execute("INSERT INTO first_tries VALUES ($1, $2, $3, $4, $5)", row)
                .map(|_| true)
        };
        self.runner.write(begin).await
    }

    pub async fn end_first_try(&self, sequence: Sequence, number: i64) -> Result<()> {
        self.runner.write(move |transaction| end_first_try(transaction, &sequence, number)).await
    }
}
