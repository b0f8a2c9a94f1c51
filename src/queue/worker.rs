//! The queue's background work: a poller for each upstream, and the chores that keep the store in order.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_local;
use tokio::time::sleep;

use super::counts::StatusCounts;
use super::error::StoreError;
use super::item::{Status, between, millis};
use super::poller;
use super::run::QueueWorker;
use super::tenant::TenantStatus;
use crate::policy::Named;
use crate::transport::Transport;

const INTERVAL: Duration = Duration::from_millis(500);
/// The rest between two passes over the store in search of damaged rows.
const SCRUB_REST: Duration = Duration::from_secs(3600);

pub async fn work<T: Transport + 'static>(worker: QueueWorker<T>) {
    let (worker, mut measured) = (Rc::new(worker), BTreeSet::new());
    spawn_local(scrub(Rc::clone(&worker)));
    while !worker.draining.is_cancelled() {
        for name in worker.queue.destinations().keys() {
            if !worker.queue.wakers.contains_key(name) {
                let waker = Arc::new(poller::Waker::default());
                worker.queue.wakers.insert(name.clone(), Arc::clone(&waker));
                spawn_local(poller::serve(Rc::clone(&worker), name.clone(), waker));
            }
        }
        // The store logs its own failures. Figures are still worth having when it cannot be written.
        let tidied = worker.tidy().await;
        worker.registry.metrics.set_store_up(tidied.is_ok());
        let more = tidied.unwrap_or(false);
        let _ = worker.measure(&mut measured).await;
        if !more {
            sleep(INTERVAL).await;
        }
    }
}

/// Damage can hide a row from every query that would send or expire it, so all rows are read from time to time.
async fn scrub<T>(worker: Rc<QueueWorker<T>>) {
    let mut after = None;
    while !worker.draining.is_cancelled() {
        after = worker.queue.store.scrub(after).await.unwrap_or(after);
        worker.draining.run_until_cancelled(sleep(if after.is_some() { INTERVAL } else { SCRUB_REST })).await;
    }
}

impl<T> QueueWorker<T> {
    /// Does a bounded share of each chore. True if more is waiting.
    async fn tidy(&self) -> Result<bool, StoreError> {
        let (queue, store) = (&self.queue, &self.queue.store);
        queue.publish_holds().await?;
        let running = queue.running.lock().clone();
        let mut more = store.reclaim(queue.instance, running, queue.reclaim_policy()).await?
            | store.unpark().await?
            | store.expire().await?;
        let destinations = queue.destinations();
        for total in store.totals(None).await? {
            let is_gone = !destinations.contains_key(&total.upstream)
                && queue.fleet.as_ref().is_none_or(|fleet| fleet.has_forgotten(&total.upstream));
            if total.status == Status::Queued && is_gone {
                more |= store.strand(total.upstream).await?;
            }
        }
        // Each of those can make a delivery due: that one, the next with its order key, or a notification.
        if more {
            queue.wake_all();
        }
        Ok(more | store.purge(millis(queue.retention)).await?)
    }

    /// `known` has the upstreams that were measured last time. One that is gone and empty loses its figures.
    async fn measure(&self, known: &mut BTreeSet<String>) -> Result<(), StoreError> {
        let (store, metrics) = (&self.queue.store, &self.registry.metrics);
        let mut counts = StatusCounts::by_upstream(&store.totals(None).await?);
        for name in self.queue.destinations().keys() {
            counts.entry(name.clone()).or_default();
        }
        known.retain(|name| !counts.contains_key(name));
        metrics.forget_queues(&std::mem::replace(known, counts.keys().cloned().collect()));
        let tenants = self.queue.tenant_totals().await?;
        for (upstream, counts) in counts {
            if let Some(own) = tenants.get(&upstream) {
                metrics.set_tenants(
                    &upstream,
                    TenantStatus::ALL.iter().map(|status| (status.name(), own.of(*status))),
                );
            }
            let waiting = counts.of(Status::Queued) + counts.of(Status::Sending) > 0;
            let oldest = if waiting { store.oldest_waiting(upstream.clone()).await? } else { None };
            let age = oldest.map(|accepted| between(accepted, store.now())).unwrap_or_default();
            metrics.set_queue(
                &upstream,
                Status::ALL.iter().map(|status| (status.name(), counts.of(*status))),
                age,
            );
        }
        Ok(())
    }
}
