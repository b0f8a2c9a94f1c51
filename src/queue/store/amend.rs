//! A person's change to deliveries, which applies only to what that person saw.
//!
//! Every change that matters to a person leaves a line in the delivery's history: an edit, an action, a result or an
//! interrupted attempt. Claims and retries leave none. So a delivery is as it was seen if its history has no later line.
//! For one delivery, "later" is by its version. For a group it is by the store's revision, which each commit that writes
//! such lines raises under one lock, so that revisions are in the order of commits.

use std::fmt;
use std::str::FromStr;

use super::change::Change;
use super::database::params;
use super::transaction::Transaction;
use super::{Result, Store};
use crate::queue::error::ActionError;
use crate::queue::item::{Item, Millis};

/// The state of the whole store at one moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Snapshot {
    revision: i64,
    at: Millis,
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.revision, self.at)
    }
}

impl FromStr for Snapshot {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let (revision, at) = text.split_once('-').unwrap_or_default();
        Ok(Self { revision: revision.parse()?, at: at.parse()? })
    }
}

pub type Amended<T> = std::result::Result<T, ActionError>;

impl Store {
    /// Take it before reading what is shown with it.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        let read = |transaction: &mut Transaction<'_>| {
            let revision = transaction.database.value("SELECT latest FROM revisions", &[])?.unwrap_or(0);
            Ok(Snapshot { revision, at: transaction.now })
        };
        self.runner.read(read).await
    }

    /// `seen` has numbers and versions. `change` is given each item as it now is, under its lock. Returns the new versions.
    pub async fn amend(
        &self,
        seen: Vec<(i64, i64)>,
        snapshot: Option<Snapshot>,
        change: impl Fn(&Item, Millis) -> Amended<Option<Change>> + Send + 'static,
    ) -> Result<Vec<Amended<i64>>> {
        let amend = move |transaction: &mut Transaction<'_>, &(number, version): &(i64, i64)| {
            let tail = format!("WHERE number = $1 {}", transaction.database.syntax().for_update);
            let Some(item) = transaction.items(&tail, params![number])?.pop() else {
                return Ok(Err(ActionError::NotFound));
            };
            let sql = "SELECT version, coalesce(revision, 0) FROM history WHERE number = $1 ORDER BY version DESC LIMIT 1";
            let latest =
                transaction.database.rows(sql, params![number], |row| Ok((row.take()?, row.take()?)))?.pop();
            let (revised, revision): (i64, i64) = latest.unwrap_or_default();
            let is_as_seen = (revised.min(item.version)..=item.version).contains(&version)
                && snapshot
                    .is_none_or(|snapshot| revision <= snapshot.revision && item.accepted_at <= snapshot.at);
            match if is_as_seen { change(&item, transaction.now) } else { Err(ActionError::Conflict) } {
                Ok(Some(change)) => transaction.apply(&item, &change).map(|item| Ok(item.version)),
                unchanged => Ok(unchanged.map(|_| item.version)),
            }
        };
        self.runner.write(move |transaction| seen.iter().map(|seen| amend(transaction, seen)).collect()).await
    }
}
