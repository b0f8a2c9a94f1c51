//! The table of refresh tokens.

use super::database::params;
use super::rows::Transaction;
use super::{ReclaimPolicy, Result, Store};

const ADD: &str = "INSERT INTO grants VALUES (?1, ?2, NULL) ON CONFLICT DO NOTHING";

impl Store {
    /// What is stored, which is empty at first. `None` while another instance has the lock.
    pub async fn lock_grant(
        &self,
        name: String,
        instance: i64,
        policy: ReclaimPolicy,
    ) -> Result<Option<Vec<u8>>> {
        let lock = move |transaction: &mut Transaction<'_>| {
            transaction.database.execute(ADD, params![&name, &[][..]])?;
            let owner: Option<i64> =
                transaction.value("SELECT owner FROM grants WHERE name = ?1 FOR UPDATE", params![&name])?;
            let is_gone = policy.judge(transaction)?;
            if owner.is_some_and(|owner| owner != instance && !is_gone(owner)) {
                return Ok(None);
            }
            transaction
                .database
                .execute("UPDATE grants SET owner = ?2 WHERE name = ?1", params![&name, instance])?;
            let sealed = transaction.value("SELECT sealed FROM grants WHERE name = ?1", params![&name])?;
            Ok(Some(sealed.unwrap_or_default()))
        };
        self.runner.write(lock).await
    }

    pub async fn grant(&self, name: String) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT sealed FROM grants WHERE name = ?1";
        self.runner.read(move |transaction| transaction.value(sql, params![&name])).await
    }

    /// An instance that has lost its lock still stores its token, unless another has stored one since.
    pub async fn release_grant(
        &self,
        name: String,
        instance: i64,
        before: Vec<u8>,
        after: Vec<u8>,
    ) -> Result<()> {
        let sql = "UPDATE grants SET sealed = ?4, owner = nullif(owner, ?2) WHERE name = ?1 AND (owner = ?2 OR sealed = ?3)";
        self.runner
            .write(move |transaction| {
                transaction.database.execute(sql, params![&name, instance, &before, &after]).map(drop)
            })
            .await
    }

    pub async fn export_grants(&self) -> Result<Vec<(String, Vec<u8>)>> {
        let sql = "SELECT name, sealed FROM grants";
        self.runner
            .read(move |transaction| transaction.rows(sql, &[], |row| Ok((row.take()?, row.take()?))))
            .await
    }

    /// A grant that is there already is left as it is.
    pub async fn import_grant(&self, name: String, sealed: Vec<u8>) -> Result<()> {
        self.runner
            .write(move |transaction| transaction.database.execute(ADD, params![&name, &sealed]).map(drop))
            .await
    }
}
