//! Refresh tokens in the store: sealed, and locked by one instance at a time.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use super::Queue;
use super::error::StoreError;

/// Longer than another instance's refresh can take.
const PATIENCE: Duration = Duration::from_secs(40);
const POLL: Duration = Duration::from_millis(100);

/// No other instance gets the grant until this is released, or this instance is gone.
pub struct GrantLock<'a> {
    queue: &'a Queue,
    name: String,
    sealed: Vec<u8>,
}

impl Queue {
    /// Needs no lock, and so works in a store that cannot be written.
    pub async fn read_grant<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&self.sealer.open(name, self.store.grant(name).await.ok()??)?).ok()
    }

    pub async fn lock_grant(&self, name: String) -> Result<GrantLock<'_>, StoreError> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.store.lock_grant(name.clone(), self.instance, self.reclaim_policy()).await? {
                Some(sealed) if self.may_send() => return Ok(GrantLock { queue: self, name, sealed }),
                _ if Instant::now() < deadline => sleep(POLL).await,
                _ => return Err(StoreError::unavailable("another instance has it locked")),
            }
        }
    }
}

impl GrantLock<'_> {
    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&self.queue.sealer.open(&self.name, &*self.sealed)?).ok()
    }

    /// Returns once `grant` is stored, however long the store is away: it may be the only copy.
    pub async fn release(self, grant: &impl Serialize) {
        let Self { queue, name, sealed: before } = self;
        let after = queue.sealer.seal(&name, serde_json::to_vec(grant).unwrap_or_default());
        let store = || queue.store.release_grant(&name, queue.instance, &before, &after);
        while store().await.is_err_and(|error| error.is_retryable()) {
            sleep(POLL).await;
        }
    }
}
