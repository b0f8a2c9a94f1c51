//! Keeps the waits that upstreams have named through a restart.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::TaskTracker;

use super::Queue;
use super::error::StoreError;
use crate::engine::{PauseChange, Registry};

const BUFFERED_CHANGES: usize = 16_384;
const CHANGES_AT_ONCE: usize = 1024;
/// Direct requests do not need the store, so one that is silent delays them no longer than this.
const PATIENCE_AT_START: Duration = Duration::from_secs(2);
const STORE_RETRY: Duration = Duration::from_millis(500);
const PURGE_INTERVAL: Duration = Duration::from_secs(10);

impl Queue {
    /// Returns once the stored pauses hold again, or the store has failed to answer in time. From then on, a task stores
    /// each change, and a drain waits for a write that is under way.
    pub async fn keep_pauses(self: Arc<Self>, registry: Arc<Registry>, working: TaskTracker) {
        let (outbox, changes) = mpsc::channel(BUFFERED_CHANGES);
        registry.record_pauses(outbox);
        let is_restored =
            matches!(timeout(PATIENCE_AT_START, self.restore_pauses(&registry)).await, Ok(Ok(())));
        spawn_local(async move {
            while !is_restored && self.restore_pauses(&registry).await.is_err() {
                sleep(STORE_RETRY).await;
            }
            self.store_pauses(changes, &working).await;
        });
    }

    async fn restore_pauses(&self, registry: &Registry) -> Result<(), StoreError> {
        self.store.pauses().await?.iter().for_each(|pause| registry.adopt_pause(pause));
        Ok(())
    }

    async fn store_pauses(&self, mut changes: mpsc::Receiver<PauseChange>, working: &TaskTracker) {
        let (mut batch, mut next_purge) = (Vec::new(), Instant::now());
        while changes.recv_many(&mut batch, CHANGES_AT_ONCE).await > 0 {
            let (batch, at): (Arc<[PauseChange]>, _) = (batch.drain(..).collect(), self.store.now() + 1);
            let write = || working.track_future(self.store.change_pauses(Arc::clone(&batch), at));
            while write().await.is_err_and(|error| error.is_retryable()) {
                sleep(STORE_RETRY).await;
            }
            if Instant::now() >= next_purge && self.store.purge_pauses().await.is_ok() {
                next_purge = Instant::now() + PURGE_INTERVAL;
            }
        }
    }
}
