//! One retryd process without its listeners: the engine, the gates and the queue.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::Context;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::task::spawn_local;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::upstreams::Upstreams;
use crate::call::Call;
use crate::config::{Config, Mode, QueueSettings};
use crate::dispatch::{Dispatched, Dispatcher};
use crate::engine::{Destinations, Engine, Overrides, Registry, RequestContext, Target};
use crate::policy::admission::DenialReason;
use crate::policy::{FOREVER, Outcome};
use crate::queue::{
    DeliveryOptions, Filter, Queue, QueueWorker, Status, StatusCounts, StoreError, Summary, work,
};
use crate::telemetry::RequestTrace;

const PAGE: usize = 500;

pub struct Instance {
    pub destinations: Arc<Destinations>,
    #[cfg(test)]
    pub registry: Arc<Registry>,
    pub queue: Option<Arc<Queue>>,
    engine: Engine<Rc<Upstreams>>,
    draining: CancellationToken,
    working: TaskTracker,
}

/// What a caller was told.
#[derive(Clone, Copy, Debug)]
pub struct Ended {
    pub outcome: Outcome,
    pub attempts: u32,
    /// Why the gate turned it away, if it did.
    #[cfg_attr(not(test), expect(dead_code, reason = "only the seeded tests read it"))]
    pub refusal: Option<DenialReason>,
}

impl Instance {
    /// Its tasks belong to the `LocalSet` that this is called in. It takes over the store of an `earlier` queue.
    pub fn start(
        config: &Config,
        upstreams: &Rc<Upstreams>,
        has_queue: bool,
        earlier: Option<Queue>,
        rng: &mut StdRng,
    ) -> anyhow::Result<Self> {
        let (registry, clock) = (Arc::new(Registry::new()?), upstreams.clock());
        let destinations = registry.bind(&config.upstreams);
        let mut fork = || StdRng::from_rng(rng);
        let engine = |rng| Engine::new(Rc::clone(upstreams), Box::new(move || clock.wall_time()), rng);
        let (routes, store_clock) = (Arc::clone(&destinations), Arc::new(move || clock.wall_time()));
        let queue = match earlier {
            Some(queue) => Some(queue.restarted(&keeping_all()?, routes, fork())),
            None if has_queue => Some(Queue::in_memory(&keeping_all()?, routes, store_clock, fork())?),
            None => None,
        };
        let (queue, draining, working) = (queue.map(Arc::new), CancellationToken::new(), TaskTracker::new());
        if let Some(queue) = &queue {
            spawn_local(work(QueueWorker {
                queue: Arc::clone(queue),
                engine: engine(fork()),
                registry: Arc::clone(&registry),
                draining: draining.clone(),
                working: working.clone(),
            }));
        }
        Ok(Self {
            destinations,
            #[cfg(test)]
            registry,
            queue,
            engine: engine(fork()),
            draining,
            working,
        })
    }

    /// Does what the proxy does with a request once it is routed and read.
    pub async fn handle(
        &self,
        target: &Target,
        call: &Call,
        overrides: Overrides,
        mode: Mode,
        options: &DeliveryOptions,
    ) -> Ended {
        let (queue, destinations) = (self.queue.as_deref(), &*self.destinations);
        let dispatcher = Dispatcher { engine: &self.engine, queue, destinations };
        let trace = RequestTrace::new(None);
        let ended = |outcome, attempts| Ended { outcome, attempts, refusal: None };
        match dispatcher.dispatch(&RequestContext::new(target, call, &trace, overrides), mode, options).await
        {
            Ok(Dispatched::Served(served)) => {
                Ended { refusal: served.result.refusal, ..ended(served.result.outcome, served.attempts) }
            }
            Ok(Dispatched::Queued { attempts, .. }) => ended(Outcome::Queued, attempts),
            Err(_) => ended(Outcome::Rejected, 0),
        }
    }

    /// Whether the queue is still trying any delivery.
    pub async fn is_busy(&self) -> Result<bool, StoreError> {
        let Some(queue) = &self.queue else { return Ok(false) };
        let counts = StatusCounts::by_upstream(&queue.totals(None).await?);
        Ok(counts.values().any(|counts| counts.of(Status::Queued) + counts.of(Status::Sending) > 0))
    }

    /// Stops the queue as a signal would.
    pub async fn drain(&self) {
        self.draining.cancel();
        self.working.close();
        self.working.wait().await;
    }

    pub async fn each_delivery(&self, mut visit: impl FnMut(Summary)) -> Result<(), StoreError> {
        let Some(queue) = &self.queue else { return Ok(()) };
        let mut cursor = None;
        loop {
            let page = queue.list(Filter::default(), cursor, PAGE).await?;
            page.items.into_iter().for_each(&mut visit);
            cursor = page.next.and_then(|next| next.parse().ok());
            if cursor.is_none() {
                return Ok(());
            }
        }
    }
}

/// The figures are read from the store at the end, so nothing may leave it.
fn keeping_all() -> anyhow::Result<QueueSettings> {
    let config = Config::parse("built in", "[queue]\n[upstreams.any]\nurl = 'http://any.invalid'")?;
    Ok(QueueSettings { retention: FOREVER, max_size: 1 << 40, ..config.queue.context("the queue is off")? })
}
