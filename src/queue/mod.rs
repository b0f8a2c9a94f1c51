//! Durable delivery: requests that are stored, answered with 202 and sent until they arrive or need a person.
//!
//! Like the engine it is deterministic, given a store that runs in the calling thread.

mod actions;
mod browse;
mod checksums;
mod counts;
mod decoded;
mod display;
mod edit;
mod error;
mod grants;
mod hidden;
mod hold;
mod intake;
mod item;
mod journal;
mod leases;
mod lookup;
mod message;
mod migrate;
mod notification;
mod order;
mod pauses;
mod poller;
mod redact;
mod repeat;
mod replay;
mod reports;
mod run;
mod scheduler;
mod seal;
mod search;
mod sessions;
mod store;
mod tenant;
mod tenants;
mod view;
mod worker;

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use dashmap::DashMap;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use tokio::sync::Semaphore;

pub use actions::{Action, ActionRequest, BulkResult};
pub use counts::StatusCounts;
pub use decoded::{Decoded, LARGEST_EXPANDED, OUTDATED_MARK, ViewLimit, with_outdated_marks};
pub use display::{Content, ReplyView, RequestView};
pub use edit::{Edit, NewBody, Review};
pub use error::{ActionError, EditedPart, IntakeError, StoreError};
pub use hold::Hold;
pub use item::{DeliveryOptions, Item, LONGEST_KEY, Status};
pub use order::order_key;
pub use replay::ReplayResult;
pub use run::QueueWorker;
pub use search::Match;
pub use store::{Backlog, Filter, Snapshot, TenantCursor, Total, back_up};
pub use tenant::{DisabledReason, TenantError, TenantStatus};
pub use tenants::{TenantChange, TenantListing, TenantTotals, TenantView};
pub use view::{AttemptView, BatchView, DeliveryView, Event, Listing, PredecessorView, Summary, Time};
pub use worker::work;

use crate::config::{QueueSettings, StoreLocation};
use crate::engine::{Destinations, WallClock};
use crate::fleet::Fleet;
use crate::watched::Watched;
use item::Flow;
use poller::Waker;
use seal::Sealer;
use store::{ReclaimPolicy, Store, StoreClock};

/// Bytes of bodies that may be on their way into the store at once.
const INTAKE_BYTES: u32 = 32 << 20;

pub struct Queue {
    store: Store,
    sealer: Sealer,
    retention: Duration,
    max_size: u64,
    /// Marks this process's claims.
    instance: i64,
    /// Present if the store is shared.
    pub fleet: Option<Arc<Fleet>>,
    destinations: ArcSwap<Destinations>,
    /// The numbers and versions of the items that it is sending.
    running: Mutex<BTreeSet<(i64, i64)>>,
    /// Wakes an upstream's poller.
    wakers: DashMap<String, Arc<Waker>>,
    /// What is paused, as the store last said. Runs that are waiting watch it.
    holds: Watched<BTreeSet<Hold>>,
    reading_holds: tokio::sync::Mutex<()>,
    directory: tenants::Directory,
    intake: Semaphore,
    rng: Mutex<StdRng>,
}

impl Queue {
    pub fn open(settings: &QueueSettings, destinations: Arc<Destinations>) -> anyhow::Result<Self> {
        let (store, sealer) = store::open(settings)?;
        let mut queue = Self::new(store, sealer, settings, destinations, rand::make_rng());
        if let StoreLocation::Postgres(database) = &settings.store {
            queue.fleet = Some(Fleet::new(queue.instance, database.lease));
        }
        Ok(queue)
    }

    /// It touches no file and no thread, for runs on a virtual clock. `settings.store` is not used.
    pub fn in_memory(
        settings: &QueueSettings,
        destinations: Arc<Destinations>,
        clock: StoreClock,
        rng: StdRng,
    ) -> anyhow::Result<Self> {
        let sealer = Sealer::new("in memory");
        Ok(Self::new(Store::in_memory(&sealer, clock)?, sealer, settings, destinations, rng))
    }

    /// What a new process would have: the same store, and nothing else.
    pub fn restarted(self, settings: &QueueSettings, destinations: Arc<Destinations>, rng: StdRng) -> Self {
        Self::new(self.store, self.sealer, settings, destinations, rng)
    }

    fn new(
        store: Store,
        sealer: Sealer,
        settings: &QueueSettings,
        destinations: Arc<Destinations>,
        mut rng: StdRng,
    ) -> Self {
        Self {
            store,
            sealer,
            retention: settings.retention,
            max_size: settings.max_size,
            instance: rand::RngExt::random_range(&mut rng, 1..i64::MAX),
            fleet: None,
            destinations: ArcSwap::new(destinations),
            running: Mutex::default(),
            wakers: DashMap::new(),
            holds: Watched::default(),
            reading_holds: tokio::sync::Mutex::default(),
            directory: tenants::Directory::default(),
            intake: Semaphore::new(INTAKE_BYTES as usize),
            rng: Mutex::new(rng),
        }
    }

    /// The store's, which is what stored times must be compared with.
    pub fn clock(&self) -> WallClock {
        let clock = self.store.clock();
        Box::new(move || clock())
    }

    /// Closes a SQLite store, which leaves all of it in one file. Nothing can be stored afterwards.
    pub fn close(&self) {
        if self.fleet.is_none() {
            self.store.close();
        }
    }

    /// For a store that was restored from a copy which does not know that it is one. Returns how many deliveries
    /// now count as possibly carried out.
    pub async fn record_restore(&self) -> Result<u64, StoreError> {
        self.store.record_restore().await
    }

    pub fn reconfigure(&self, destinations: Arc<Destinations>) {
        self.destinations.store(destinations);
        self.wake_here(None);
    }

    /// Has this instance look for work: for one upstream, or for all.
    pub fn wake_here(&self, upstream: Option<&str>) {
        match upstream {
            Some(upstream) => self.wakers.get(upstream).iter().for_each(|waker| waker.wake(None)),
            None => self.wakers.iter().for_each(|waker| waker.wake(None)),
        }
    }

    fn wake(&self, upstream: &str, flow: Option<Flow>) {
        self.wakers.get(upstream).inspect(|waker| waker.wake(flow));
        self.fleet.iter().for_each(|fleet| fleet.announce_work(Some(upstream)));
    }

    fn wake_all(&self) {
        self.wake_here(None);
        self.fleet.iter().for_each(|fleet| fleet.announce_work(None));
    }

    fn reclaim_policy(&self) -> ReclaimPolicy {
        match &self.fleet {
            None => ReclaimPolicy::All,
            Some(fleet) if fleet.may_judge_others() => ReclaimPolicy::ExpiredLeases,
            Some(_) => ReclaimPolicy::OwnOnly,
        }
    }

    /// False while another instance could take this one's claims away.
    fn may_send(&self) -> bool {
        self.fleet.as_ref().is_none_or(|fleet| fleet.holds_lease())
    }

    fn destinations(&self) -> Arc<Destinations> {
        self.destinations.load_full()
    }
}
