//! Renews this instance's shares of limits through the store. What it has used of a long period is stated with them, so
//! that outlasts a restart too.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Queue;
use super::error::StoreError;
use super::item::millis;
use crate::engine::Registry;
use crate::policy::lease::{LEASE, Lessee, Peer, Statement, beat, last_end};
use crate::policy::request::Now;
use crate::policy::seconds;

/// Direct requests do not need the store, so one that is silent delays the start no longer than this.
const PATIENCE_AT_START: Duration = Duration::from_secs(2);
const PURGE_INTERVAL: Duration = Duration::from_secs(60);

struct Renewer {
    queue: Arc<Queue>,
    registry: Arc<Registry>,
    draining: CancellationToken,
    lessee: Lessee,
    /// As the store has it.
    stated: Statement,
    peers: Vec<Peer>,
    /// When the latest beat succeeded, and the first of that unbroken series. `None` for the series that began with
    /// the process.
    in_touch: Option<(Instant, Option<Instant>)>,
    next_purge: Instant,
}

impl Queue {
    /// Returns once this instance has its first shares, or the store has failed to answer in time.
    pub async fn keep_leases(
        self: Arc<Self>,
        registry: Arc<Registry>,
        draining: CancellationToken,
        working: TaskTracker,
    ) {
        let (lessee, next_purge) =
            (Lessee::new(self.instance, self.fleet.is_some()), Instant::now() + PURGE_INTERVAL);
        let mut renewer = Renewer {
            queue: self,
            registry,
            draining: draining.clone(),
            lessee,
            stated: Statement::new(),
            peers: Vec::new(),
            in_touch: None,
            next_purge,
        };
        // The store logs its own failures.
        let _ = timeout(PATIENCE_AT_START, renewer.renew()).await;
        let last_word = working.token();
        spawn_local(async move {
            loop {
                let is_last = draining.run_until_cancelled(sleep(renewer.beat())).await.is_none();
                // Each is awaited to its end, since the store would finish an abandoned one, perhaps after the last.
                let has_failed = renewer.renew().await.is_err();
                if is_last || (has_failed && draining.is_cancelled()) {
                    break;
                }
            }
            drop(last_word);
            // Requests may still be sent during the drain. A store of its own is about to be closed.
            while renewer.queue.fleet.is_some() {
                sleep(renewer.beat()).await;
                let _ = renewer.renew().await;
            }
        });
    }
}

impl Renewer {
    fn beat(&self) -> Duration {
        beat(self.queue.fleet.as_ref().map(|_| self.peers.iter().filter(|peer| peer.is_live).count()))
    }

    /// After the database has been away every lease looks lapsed, so the others get one lease's time to return.
    fn may_judge(&self) -> bool {
        self.in_touch.is_some_and(|(_, since)| since.is_none_or(|since| since.elapsed() >= LEASE))
    }

    async fn renew(&mut self) -> Result<(), StoreError> {
        let (store, instance, has_fleet) =
            (&self.queue.store, self.queue.instance, self.queue.fleet.is_some());
        let now = || Now { instant: Instant::now().into_std(), wall: store.time() };
        let usages = self.registry.usages();
        if usages.is_empty() && self.stated.is_empty() {
            return Ok(());
        }
        let statement = self.lessee.state(
            usages,
            if self.draining.is_cancelled() { Duration::ZERO } else { self.beat() },
            now(),
        );
        let is_news = statement.values().chain(self.stated.values()).any(|claims| !claims.is_empty());
        if has_fleet || (is_news && statement != self.stated) {
            let text = serde_json::to_string(&statement).unwrap_or_default();
            let counts_for = seconds(last_end(&statement) - store.now() as f64 / 1000.0);
            store.state_leases(instance, text, millis(counts_for)).await?;
        }
        self.stated = statement;
        if has_fleet || self.in_touch.is_none() {
            let stored = store.others_leases(instance).await?;
            let since = self.in_touch.and_then(|(latest, since)| {
                if latest.elapsed() < LEASE / 2 { since } else { Some(Instant::now()) }
            });
            self.in_touch = Some((Instant::now(), since));
            let may_judge = self.may_judge();
            let was_live = |other| self.peers.iter().any(|peer| peer.instance == other && peer.is_live);
            let peer = |(other, age, text): (i64, i64, String)| {
                let is_live = has_fleet && (age < millis(LEASE) || (!may_judge && was_live(other)));
                Some(Peer {
                    instance: other,
                    is_live,
                    statement: Arc::new(serde_json::from_str(&text).ok()?),
                })
            };
            self.peers = stored.into_iter().filter_map(peer).collect();
        }
        self.registry.set_leases(&self.lessee.hear(&self.stated, &self.peers, now()));
        if Instant::now() >= self.next_purge && self.may_judge() {
            self.next_purge = Instant::now() + PURGE_INTERVAL;
            store.purge_leases(millis(PURGE_INTERVAL)).await?;
        }
        Ok(())
    }
}
