//! The state that outlives any one configuration, and a configuration bound to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::gate::{Gate, PauseChange, PauseNotice, PauseOutbox, Watcher};
use super::hosts::HostTable;
use super::pacing::CallerRates;
use super::{Destination, Destinations, Target};
use crate::auth::{TokenCache, TokenRequests};
use crate::config::{Callers, Route, Upstream};
use crate::telemetry::{CircuitMetrics, Metrics, Reporter};

pub struct Registry {
    gates: DashMap<String, Arc<Gate>>,
    /// By upstream, for those that have `hosts`.
    host_tables: DashMap<String, Arc<HostTable>>,
    outbox: PauseOutbox,
    pub callers: ArcSwap<Callers>,
    pub caller_rates: CallerRates,
    /// By upstream, with the id of the settings that they are for.
    tokens: Mutex<BTreeMap<String, (u64, Arc<TokenCache>)>>,
    /// The current configuration's targets that add something to requests.
    secret_holders: Mutex<Vec<Target>>,
    issuer: OnceLock<mpsc::UnboundedSender<TokenRequests>>,
    pub metrics: Metrics,
    pub reporter: Reporter,
}

impl Registry {
    pub fn new() -> prometheus::Result<Self> {
        Ok(Self {
            gates: DashMap::new(),
            host_tables: DashMap::new(),
            outbox: PauseOutbox::default(),
            callers: ArcSwap::default(),
            caller_rates: CallerRates::default(),
            tokens: Mutex::default(),
            secret_holders: Mutex::default(),
            issuer: OnceLock::new(),
            reporter: Reporter::default(),
            metrics: Metrics::new()?,
        })
    }

    /// Makes this the current configuration. Hosts that it shares with the one before keep their state.
    pub fn bind(&self, upstreams: &[Arc<Upstream>]) -> Destinations {
        let origins: BTreeSet<_> = upstreams
            .iter()
            .flat_map(|upstream| upstream.all_routes().map(|route| gate_name(upstream, route)))
            .collect();
        self.gates
            .iter()
            .filter(|gate| !origins.contains(gate.key()))
            .for_each(|gate| gate.metrics().into_iter().for_each(CircuitMetrics::withdraw));
        self.gates.retain(|origin, _| origins.contains(origin));
        self.bind_tokens(upstreams);
        self.bind_host_tables(upstreams);
        let by_name = |name: &str| upstreams.iter().find(|upstream| upstream.name == name).map(Arc::as_ref);
        let destination = |upstream: &Arc<Upstream>| Destination {
            upstream: Arc::clone(upstream),
            routes: upstream.routes.iter().map(|route| self.target(upstream, route)).collect(),
            tests_bodies: upstream.routes.iter().any(|route| route.tests_body()),
            lends_credentials: upstream.lends_credentials(&by_name),
            default: self.target(upstream, &upstream.default_route),
        };
        let bound: Destinations =
            upstreams.iter().map(|upstream| (upstream.name.clone(), destination(upstream))).collect();
        // A route that adds nothing has nothing to give up, and may have been meant to get nothing.
        let holders =
            bound.values().flat_map(Destination::targets).filter(|target| target.route.secrets.adds_any());
        let earlier = std::mem::replace(&mut *self.secret_holders.lock(), holders.cloned().collect());
        earlier.iter().for_each(|target| target.hand_over(&bound));
        bound
    }

    /// From now on each new token cache is announced here. Without this call no request waits for a token.
    pub fn token_requests(&self) -> mpsc::UnboundedReceiver<TokenRequests> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let _ = self.issuer.set(sender);
        receiver
    }

    /// Upstreams with the same `auth` share a token, and keep it through a reload.
    fn bind_tokens(&self, upstreams: &[Arc<Upstream>]) {
        let Some(issuer) = self.issuer.get() else { return };
        let mut tokens = self.tokens.lock();
        let mut caches: BTreeMap<_, _> = std::mem::take(&mut *tokens).into_values().collect();
        for upstream in upstreams {
            let Some(auth) = &upstream.default_route.secrets.auth else { continue };
            let Some(id) = auth.token_id() else { continue };
            let cache = caches.entry(id).or_insert_with(|| {
                let (cache, requests) = TokenCache::new(Arc::clone(auth));
                let _ = issuer.send(requests);
                Arc::new(cache)
            });
            tokens.insert(upstream.name.clone(), (id, Arc::clone(cache)));
        }
    }

    fn bind_host_tables(&self, upstreams: &[Arc<Upstream>]) {
        let with_hosts =
            || upstreams.iter().filter_map(|upstream| Some((upstream, upstream.hosts.as_ref()?)));
        self.host_tables.retain(|name, _| with_hosts().any(|(upstream, _)| upstream.name == *name));
        for (Upstream { name, gate, .. }, hosts) in with_hosts().map(|(upstream, hosts)| (&**upstream, hosts))
        {
            let new = || Arc::new(HostTable::new(name, gate, hosts.max_hosts, self.outbox.clone()));
            self.host_tables.entry(name.clone()).or_insert_with(new).reconfigure(gate, hosts.max_hosts);
        }
    }

    pub fn drop_idle_hosts(&self) {
        self.host_tables.iter().for_each(|table| table.drop_idle());
    }

    fn target(&self, upstream: &Arc<Upstream>, route: &Arc<Route>) -> Target {
        let origin = gate_name(upstream, route);
        let hosts = self.host_tables.get(&upstream.name).map(|table| Arc::clone(&table));
        let new_gate = || {
            let watcher = match &hosts {
                Some(table) => Watcher::Recoveries(Arc::clone(&table.recoveries)),
                None => Watcher::Metrics(self.metrics.circuit(&origin)),
            };
            Arc::new(Gate::new(&origin, upstream.gate.circuit.breaker, watcher, self.outbox.clone()))
        };
        Target {
            upstream: Arc::clone(upstream),
            route: Arc::clone(route),
            tokens: route
                .secrets
                .auth
                .as_ref()
                .and_then(|_| Some(Arc::clone(&self.tokens.lock().get(&upstream.name)?.1))),
            metrics: Arc::new(self.metrics.route(&upstream.name, &route.name)),
            gate: self
                .gates
                .entry(origin.clone())
                .or_insert_with(new_gate)
                .handle(&upstream.name, &upstream.gate),
            endpoint: Arc::clone(&route.endpoint),
            hosts,
            origin: None,
            successor: Arc::default(),
        }
    }

    /// From now on each pause that begins here is put in `outbox`, while that has room.
    pub fn share_pauses(&self, outbox: mpsc::Sender<PauseNotice>) {
        let _ = self.outbox.fleet.set(outbox);
    }

    /// Likewise for what a restart must not forget.
    pub fn record_pauses(&self, outbox: mpsc::Sender<PauseChange>) {
        let _ = self.outbox.store.set(outbox);
    }

    /// Forgets an upstream's circuits, pauses and learned limits, or those of one of its `hosts`.
    pub fn reset(&self, upstream: &str, host: Option<&str>, operator: Option<&str>) {
        self.gates.iter().filter(|_| host.is_none()).for_each(|gate| gate.reset(upstream));
        self.host_tables.get(upstream).inspect(|table| table.reset(host));
        self.outbox.tell_store(|| PauseChange::Reset {
            upstream: upstream.to_owned(),
            host: host.map(str::to_owned),
        });
        tracing::info!(upstream, host, operator, "reset");
    }

    pub fn adopt_pause(&self, notice: &PauseNotice) {
        if let Some(table) = self.host_tables.get(&notice.upstream) {
            table.gate(&notice.host).gate().adopt(notice);
        } else if let Some(gate) = self.gates.get(&notice.host) {
            gate.adopt(notice);
        }
    }

    /// `sharers` counts the live instances that have each upstream.
    pub fn divide_rates(&self, sharers: &BTreeMap<String, u32>) {
        let of = |upstream: &str| sharers.get(upstream).copied().unwrap_or(1);
        self.gates.iter().for_each(|gate| gate.divide_rates(of));
        self.host_tables.iter().for_each(|table| table.divide_rates(of(table.key())));
        self.caller_rates.divide(sharers.values().copied().max().unwrap_or(1));
    }

    /// The Prometheus text format, with the gauges read now.
    pub fn render_metrics(&self) -> String {
        let mut loads: BTreeMap<String, (u32, usize)> = BTreeMap::new();
        for gate in &self.gates {
            let (state, lanes) = gate.status();
            gate.metrics().inspect(|metrics| metrics.set_state(state));
            for lane in lanes {
                let (in_flight, waiting) = loads.entry(lane.upstream).or_default();
                *in_flight += lane.in_flight;
                *waiting += lane.waiting;
            }
        }
        let mut circuits = Vec::new();
        for table in &self.host_tables {
            let hosts = table.statuses();
            let load =
                (hosts.iter().map(|host| host.in_flight).sum(), hosts.iter().map(|host| host.waiting).sum());
            loads.insert(table.key().clone(), load);
            circuits.push((table.key().clone(), hosts.iter().map(|host| host.circuit).collect()));
        }
        self.metrics.set_hosts(&circuits);
        for (upstream, (in_flight, waiting)) in loads {
            self.metrics.set_load(&upstream, in_flight, waiting);
        }
        let tokens = self.tokens.lock();
        self.metrics.set_token_faults(
            tokens.iter().map(|(name, (_, cache))| (&**name, cache.error().map(|error| error.fault))),
        );
        self.metrics.render()
    }
}

/// An upstream with `hosts` has one gate that stands for them all, under a name that no host can have.
fn gate_name(upstream: &Upstream, route: &Route) -> String {
    if upstream.hosts.is_some() { format!("*/{}", upstream.name) } else { route.endpoint.origin() }
}
