//! The console's sessions, which hold on every instance of the store. Sessions and operators are known by digests.

use super::database::{Row, params};
use super::rows::Transaction;
use super::{Result, Store};
use crate::queue::item::Millis;

impl Store {
    pub async fn begin_session(&self, session: Vec<u8>, operator: Vec<u8>, expires_at: Millis) -> Result<()> {
        let write = move |transaction: &mut Transaction<'_>| {
            transaction
                .database
                .execute("DELETE FROM sessions WHERE expires_at < ?1", params![transaction.now])?;
            let sql = "INSERT INTO sessions VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
            transaction.database.execute(sql, params![&session, &operator, expires_at]).map(drop)
        };
        self.runner.write(write).await
    }

    /// The session's operator, unless it has ended.
    pub async fn session(&self, session: Vec<u8>) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT operator FROM sessions WHERE session = ?1 AND expires_at > ?2";
        self.runner.read(move |transaction| transaction.value(sql, params![&session, transaction.now])).await
    }

    pub async fn end_session(&self, session: Vec<u8>) -> Result<()> {
        let sql = "DELETE FROM sessions WHERE session = ?1";
        self.runner
            .write(move |transaction| transaction.database.execute(sql, params![&session]).map(drop))
            .await
    }

    pub async fn end_sessions_but(&self, operators: Vec<Vec<u8>>) -> Result<()> {
        let write = move |transaction: &mut Transaction<'_>| {
            let stored =
                transaction.rows("SELECT DISTINCT operator FROM sessions", &[], Row::take::<Vec<u8>>)?;
            let mut gone = stored.iter().filter(|operator| !operators.contains(operator));
            gone.try_for_each(|operator| {
                transaction.database.write("DELETE FROM sessions WHERE operator = ?1", params![operator])
            })
        };
        self.runner.write(write).await
    }
}
