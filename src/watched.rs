//! A value whose changes tasks can wait for. tokio's `watch` wakes its receivers in a random order, which no seed
//! replays. This wakes them in the order in which they began to wait.

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

#[derive(Default)]
pub struct Watched<T> {
    value: RwLock<T>,
    changes: Notify,
}

impl<T> Watched<T> {
    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        self.value.read()
    }

    pub fn change<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.value.write());
        self.changes.notify_waiters();
        result
    }

    /// Ends at the first change after this call, so call it before reading the value.
    pub fn next_change(&self) -> Notified<'_> {
        self.changes.notified()
    }

    pub async fn wait_until(&self, holds: impl Fn(&T) -> bool) {
        loop {
            let changed = self.next_change();
            if holds(&self.read()) {
                return;
            }
            changed.await;
        }
    }
}
