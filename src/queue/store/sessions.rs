//! The console's sessions, which hold on every instance of the store. Sessions and operators are known by digests.

use super::database::{Row, params};
use super::transaction::Transaction;
use super::{Result, Store};
use crate::queue::item::Millis;

impl Store {
    pub async fn begin_session(&self, session: Vec<u8>, operator: Vec<u8>, expires_at: Millis) -> Result<()> {
        let write = move |Transaction { database, now, .. }: &mut Transaction<'_>| {
            database.write("DELETE FROM sessions WHERE expires_at < $1", params![*now])?;
            let sql = "INSERT INTO sessions VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
            database.write(sql, params![&session, &operator, expires_at])
        };
        self.runner.write(write).await
    }

    /// The session's operator, unless it has ended.
    pub async fn session(&self, session: Vec<u8>) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT operator FROM sessions WHERE session = $1 AND expires_at > $2";
        Ok(self.runner.rows(sql, params![&session, self.now()], Row::take).await?.pop())
    }

    pub async fn end_session(&self, session: Vec<u8>) -> Result<()> {
        self.runner.execute("DELETE FROM sessions WHERE session = $1", params![&session]).await.map(drop)
    }

    pub async fn end_sessions_but(&self, operators: Vec<Vec<u8>>) -> Result<()> {
        let write = move |Transaction { database, .. }: &mut Transaction<'_>| {
            let stored = database.rows("SELECT DISTINCT operator FROM sessions", &[], Row::take)?;
            let mut gone = stored.iter().filter(|operator| !operators.contains(operator));
            gone.try_for_each(|own| database.write("DELETE FROM sessions WHERE operator = $1", params![own]))
        };
        self.runner.write(write).await
    }
}
