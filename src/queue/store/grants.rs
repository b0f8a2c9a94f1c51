//! The table of refresh tokens.

use super::database::{Row, params};
use super::transaction::Transaction;
use super::{ReclaimPolicy, Result, Store};

const ADD: &str = "INSERT INTO grants VALUES ($1, $2, NULL) ON CONFLICT DO NOTHING";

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
            let lock = transaction.database.syntax().for_update;
            let sql = format!("SELECT owner FROM grants WHERE name = $1 {lock}");
            let owner: Option<i64> = transaction.database.value(&sql, params![&name])?;
            let (is_gone, database) = (policy.judge(transaction)?, &mut transaction.database);
            if owner.is_some_and(|owner| owner != instance && !is_gone(owner)) {
                return Ok(None);
            }
            database.execute("UPDATE grants SET owner = $2 WHERE name = $1", params![&name, instance])?;
            let sealed = database.value("SELECT sealed FROM grants WHERE name = $1", params![&name])?;
            Ok(Some(sealed.unwrap_or_default()))
        };
        self.runner.write(lock).await
    }

    pub async fn grant(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT sealed FROM grants WHERE name = $1";
        Ok(self.runner.rows(sql, params![name], Row::take).await?.pop())
    }

    /// An instance that has lost its lock still stores its token, unless another has stored one since.
    pub async fn release_grant(&self, name: &str, instance: i64, before: &[u8], after: &[u8]) -> Result<()> {
        let sql = "UPDATE grants SET sealed = $4, owner = nullif(owner, $2) WHERE name = $1 AND (owner = $2 OR sealed = $3)";
        self.runner.execute(sql, params![name, instance, before, after]).await.map(drop)
    }

    pub async fn export_grants(&self) -> Result<Vec<(String, Vec<u8>)>> {
        self.runner.rows("SELECT name, sealed FROM grants", &[], |row| Ok((row.take()?, row.take()?))).await
    }

    /// A grant that is there already is left as it is.
    pub async fn import_grant(&self, name: &str, sealed: &[u8]) -> Result<()> {
        self.runner.execute(ADD, params![name, sealed]).await.map(drop)
    }
}
