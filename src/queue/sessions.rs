//! The console's sessions in the store, which holds neither their cookies nor their operators' tokens.

use std::time::Duration;

use super::Queue;
use super::error::StoreError;
use super::item::millis;
use crate::config::{Operator, Operators};

impl Queue {
    pub async fn begin_session(
        &self,
        nonce: &str,
        operator: &Operator,
        life: Duration,
    ) -> Result<(), StoreError> {
        let expires_at = self.store.now() + millis(life);
        self.store.begin_session(self.session_digest(nonce), self.operator_digest(operator), expires_at).await
    }

    pub async fn operator_of_session<'a>(
        &self,
        nonce: &str,
        operators: &'a Operators,
    ) -> Result<Option<&'a Operator>, StoreError> {
        let stored = self.store.session(self.session_digest(nonce)).await?;
        Ok(stored
            .and_then(|stored| operators.iter().find(|operator| self.operator_digest(operator) == stored)))
    }

    pub async fn end_session(&self, nonce: &str) -> Result<(), StoreError> {
        self.store.end_session(self.session_digest(nonce)).await
    }

    /// Ends those that began with any other token.
    pub async fn end_sessions_but(&self, operators: &Operators) -> Result<(), StoreError> {
        self.store
            .end_sessions_but(operators.iter().map(|operator| self.operator_digest(operator)).collect())
            .await
    }

    fn session_digest(&self, nonce: &str) -> Vec<u8> {
        self.sealer.digest("session", [nonce.as_bytes()])
    }

    fn operator_digest(&self, operator: &Operator) -> Vec<u8> {
        self.sealer.digest("operator", [operator.name.as_bytes(), operator.token.as_bytes()])
    }
}
