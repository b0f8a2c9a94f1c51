//! Takes back the claims that nobody is working on.

use std::collections::BTreeSet;

use super::change::{Change, Note};
use super::database::{Row, params};
use super::first_try::end_first_try;
use super::sequence::Sequence;
use super::transaction::{Transaction, change_all};
use super::{Result, Store};
use crate::queue::item::Millis;

/// Longer than a claim can take to reach its poller, or a list of running items to reach the store.
const CLAIM_GRACE: Millis = 15_000;
/// Stands for a try-first request's version among the running items. A stored delivery's is higher.
pub const FIRST_TRY_VERSION: i64 = 0;

/// Which claims of other instances may be taken back.
#[derive(Clone, Copy, PartialEq)]
pub enum ReclaimPolicy {
    /// The store has one user at a time, so any other is gone.
    All,
    ExpiredLeases,
    /// This instance cannot yet tell whether the others are alive.
    OwnOnly,
}

impl ReclaimPolicy {
    /// Tells whether another instance is gone. Read the claims first, or one that has just started would seem to be.
    pub(super) fn judge(self, transaction: &mut Transaction<'_>) -> Result<impl Fn(i64) -> bool + use<>> {
        let mut alive = BTreeSet::new();
        if self == Self::ExpiredLeases {
            let sql = "SELECT id FROM instances WHERE expires_at > $1";
            alive.extend(transaction.database.rows(sql, params![transaction.now], Row::take::<i64>)?);
        }
        Ok(move |owner| self != Self::OwnOnly && !alive.contains(&owner))
    }
}

impl Store {
    /// Takes back the claims of instances that are gone, and those of `instance` that are not `running`, as when
    /// the answer to a claim was lost. True if it found any.
    pub async fn reclaim(
        &self,
        instance: i64,
        running: BTreeSet<(i64, i64)>,
        policy: ReclaimPolicy,
    ) -> Result<bool> {
        let reclaim = move |transaction: &mut Transaction<'_>| {
            // A claim that is too damaged to read is left to the scrub.
            let sql = "SELECT number, version, owner, changed_at FROM deliveries WHERE status = 'sending'";
            let claim = |row: &mut Row| Ok((row.take()?, row.take()?, row.take().unwrap_or(0), row.take()?));
            let claims = transaction.database.rows(sql, &[], claim)?;
            let sql = "SELECT upstream, order_key, number, owner, began_at FROM first_tries";
            let first_tries = transaction.database.rows(sql, &[], |row| {
                let sequence = Sequence { upstream: row.take()?, key: row.take()? };
                Ok((sequence, row.take()?, row.take()?, row.take()?))
            })?;
            let (is_gone, settled, mut found) =
                (policy.judge(transaction)?, transaction.now - CLAIM_GRACE, false);
            let is_abandoned = |number, version, owner, since: Millis| match owner == instance {
                true => since < settled && !running.contains(&(number, version)),
                false => is_gone(owner),
            };
            for (number, version, owner, since) in claims {
                found |= is_abandoned(number, version, owner, since)
                    && change_all(
                        transaction,
                        "WHERE number = $1 AND version = $2",
                        params![number, version],
                        |item, now| Change {
                            note: item.under_way.map(|_| Note::new("interrupted", None)),
                            ..Change::to(item.orphaned(now))
                        },
                    )?;
            }
            for (sequence, number, owner, since) in first_tries {
                if is_abandoned(number, FIRST_TRY_VERSION, owner, since) {
                    end_first_try(transaction, &sequence, number)?;
                    found = true;
                }
            }
            Ok(found)
        };
        self.runner.write(reclaim).await
    }
}
