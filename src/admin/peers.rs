//! The other instances of a fleet, as they last reported themselves. No page waits for them or for the store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::report::Report;
use crate::proxy::Proxy;

/// Each reads every report, so a large fleet reports less often.
const INTERVAL_PER_PEER: Duration = Duration::from_millis(200);
const SHORTEST_INTERVAL: Duration = Duration::from_secs(2);
/// A report waits for up to one interval to be read, and is then used for another. An older one is of a silent instance.
const INTERVALS_TO_SILENCE: u32 = 4;

pub struct Peers {
    /// This instance's.
    pub name: String,
    others: ArcSwap<Vec<Peer>>,
}

struct Peer {
    name: String,
    /// When its report was read, and how old it was then.
    heard: (Instant, Duration),
    /// `None` if they cannot be read, as those of another version may not be.
    upstreams: Option<BTreeMap<String, Report>>,
}

#[derive(Clone, Serialize)]
pub struct SilentInstance {
    pub name: String,
    pub silent_seconds: f64,
}

/// The instances that a status covers, and those that it lacks.
#[derive(Clone, Serialize)]
pub struct Coverage {
    pub instances: usize,
    pub not_heard_from: Vec<SilentInstance>,
}

impl Peer {
    fn age(&self) -> Duration {
        self.heard.0.elapsed() + self.heard.1
    }

    fn current(&self, among: usize) -> Option<&BTreeMap<String, Report>> {
        self.upstreams.as_ref().filter(|_| self.age() < interval(among) * INTERVALS_TO_SILENCE)
    }
}

fn interval(peers: usize) -> Duration {
    SHORTEST_INTERVAL.max(INTERVAL_PER_PEER * peers as u32)
}

impl Peers {
    /// `port` is the proxy's, which tells the instances on one machine apart.
    pub fn new(port: u16) -> Self {
        let machine = nix::unistd::gethostname().unwrap_or_default();
        Self { name: format!("{}:{port}", machine.to_string_lossy()), others: ArcSwap::default() }
    }

    pub fn add_to(&self, report: &mut Report, upstream: &str) {
        let others = self.others.load();
        for peer in others.iter() {
            let theirs = peer.current(others.len()).and_then(|upstreams| upstreams.get(upstream));
            theirs.inspect(|theirs| report.add(theirs, peer.age().as_secs_f64()));
        }
    }

    pub fn coverage(&self) -> Coverage {
        let others = self.others.load();
        let silent = others.iter().filter(|peer| peer.current(others.len()).is_none());
        let not_heard_from: Vec<_> = silent
            .map(|peer| SilentInstance { name: peer.name.clone(), silent_seconds: peer.age().as_secs_f64() })
            .collect();
        Coverage { instances: 1 + others.len() - not_heard_from.len(), not_heard_from }
    }

    /// Runs until the drain begins.
    pub async fn keep_in_touch(self: Arc<Self>, proxy: Arc<Proxy>) {
        let Some(queue) = proxy.queue.as_ref().filter(|queue| queue.fleet.is_some()) else { return };
        while !proxy.draining.is_cancelled() {
            let (router, rates) = (proxy.router(), proxy.registry.caller_rates.statuses());
            let own = router
                .destinations
                .iter()
                .map(|(name, own)| (name, Report::of(own, &own.host_statuses(), &rates).0));
            let own: BTreeMap<_, _> = own.filter(|(_, report)| !report.is_quiet()).collect();
            let report = serde_json::to_string(&own).unwrap_or_default();
            // The store logs its own failures, and the others then fall silent here.
            if let Ok(stored) = queue.exchange_reports(&self.name, report).await {
                // An instance that was restarted has left an older report under its name.
                let (mut names, limit) = (BTreeSet::from([self.name.clone()]), interval(stored.len()) * 2);
                let latest =
                    stored.into_iter().filter(|peer| names.insert(peer.name.clone()) || peer.age < limit);
                let peers = latest.map(|peer| Peer {
                    upstreams: serde_json::from_str(&peer.report).ok(),
                    heard: (Instant::now(), peer.age),
                    name: peer.name,
                });
                self.others.store(Arc::new(peers.collect()));
            }
            sleep(interval(self.others.load().len())).await;
        }
    }
}
