//! Binds a configuration's upstreams and routes to their gates, tokens and metrics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Registry;
use crate::auth::TokenCache;
use crate::config::{Route, Upstream};
use crate::engine::gate::{Gate, Watcher};
use crate::engine::hosts::HostTable;
use crate::engine::{Destination, Destinations, Target};
use crate::telemetry::CircuitMetrics;

impl Registry {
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
        let destination = |upstream: &Arc<Upstream>| Destination {
            upstream: Arc::clone(upstream),
            routes: upstream.routes.iter().map(|route| self.target(upstream, route)).collect(),
            lends_credentials: upstream.lends_credentials(upstreams),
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
}

/// An upstream with `hosts` has one gate that stands for them all, under a name that no host can have.
fn gate_name(upstream: &Upstream, route: &Route) -> String {
    if upstream.hosts.is_some() { format!("*/{}", upstream.name) } else { route.endpoint.origin() }
}
