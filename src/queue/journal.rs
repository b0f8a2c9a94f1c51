//! Records each attempt of a delivery in the store before it is sent, and tells the scheduler what its run is doing.

use std::cell::Cell;

use super::Queue;
use super::item::Item;
use super::scheduler::Phase;
use crate::engine::{Attempt, Journal};
use crate::policy::admission::{Blocker, Limit};
use crate::policy::request::Progress;

pub struct StoreJournal<'a> {
    queue: &'a Queue,
    item: &'a Item,
    /// That of its stored tenant when it was claimed.
    tenant_version: Option<i64>,
    record_phase: &'a dyn Fn(Phase),
    /// Every attempt of this run.
    pub attempts: Vec<Attempt>,
    /// How many of them the store has.
    saved: usize,
    /// Set while stopping the run would leave an attempt's result unknown, or unrecorded.
    is_busy: &'a Cell<bool>,
}

impl<'a> StoreJournal<'a> {
    pub fn new(
        queue: &'a Queue,
        item: &'a Item,
        tenant_version: Option<i64>,
        record_phase: &'a dyn Fn(Phase),
        is_busy: &'a Cell<bool>,
    ) -> Self {
        Self { queue, item, tenant_version, record_phase, attempts: Vec::new(), saved: 0, is_busy }
    }

    pub fn unsaved(&self) -> Vec<Attempt> {
        self.attempts.iter().skip(self.saved).cloned().collect()
    }

    async fn save(&mut self, progress: Progress, under_way: bool) -> bool {
        let item =
            Item { progress, under_way: under_way.then(|| self.queue.store.now()), ..self.item.clone() };
        let saved = self
            .queue
            .store
            .record_progress(item, self.unsaved(), self.tenant_version)
            .await
            .unwrap_or(false);
        if saved {
            self.saved = self.attempts.len();
        }
        saved
    }
}

impl Journal for StoreJournal<'_> {
    fn record_held(&self, blocker: Blocker) {
        (self.record_phase)(match blocker.limit {
            Limit::Backlog | Limit::Capacity | Limit::Concurrency | Limit::Workers => Phase::InLine,
            // These need not hold a tenant that has not failed.
            Limit::Circuit | Limit::TenantCircuit | Limit::Budget => Phase::Waiting(None),
            _ => Phase::Waiting(Some(blocker)),
        });
    }

    async fn record_sending(&mut self, progress: &Progress) -> bool {
        self.is_busy.set(true);
        (self.record_phase)(Phase::InLine);
        let progress = Progress { attempts: progress.attempts.saturating_add(1), ..progress.clone() };
        let is_saved = self.save(progress, true).await;
        (self.record_phase)(Phase::Calling);
        is_saved && self.queue.may_send()
    }

    fn record_result(&mut self, attempt: impl FnOnce() -> Attempt) {
        self.attempts.push(attempt());
    }

    async fn record_waiting(&mut self, progress: &Progress) {
        (self.record_phase)(Phase::InLine);
        self.save(progress.clone(), false).await;
        self.is_busy.set(false);
        (self.record_phase)(Phase::Waiting(None));
    }
}
