//! Binds a configuration's upstreams and routes to their gates, tokens and metrics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Registry;
use super::succession::hand_over;
use crate::auth::TokenCache;
use crate::config::{Route, Upstream, credential_lenders};
use crate::engine::gate::{Gate, GateHandle, Watcher};
use crate::engine::hosts::HostTable;
use crate::engine::{Destination, Destinations, Target};

impl Registry {
    /// Makes this the current configuration. Hosts that it shares with the one before keep their state.
    pub fn bind(&self, upstreams: &[Arc<Upstream>]) -> Arc<Destinations> {
        self.forget_removed(upstreams);
        self.bind_tokens(upstreams);
        self.bind_host_tables(upstreams);
        let lenders = credential_lenders(upstreams);
        let destination = |upstream: &Arc<Upstream>| {
            let mut gates = BTreeMap::new();
            let mut target = |route: &Arc<Route>| {
                let gate = gates
                    .entry(gate_name(upstream, route))
                    .or_insert_with_key(|name| self.gate(upstream, name));
                self.target(upstream, route, gate)
            };
            Destination {
                upstream: Arc::clone(upstream),
                routes: upstream.routes.iter().map(&mut target).collect(),
                lends_credentials: lenders.contains_key(upstream.name.as_str()),
                default: target(&upstream.default_route),
            }
        };
        let mut bound: Destinations =
            upstreams.iter().map(|upstream| (upstream.name.clone(), destination(upstream))).collect();
        bound.sort_unstable_keys();
        let bound = Arc::new(bound);
        hand_over(&self.destinations.swap(Arc::clone(&bound)), &bound);
        bound
    }

    /// A removed upstream may still have requests under way, so its metrics and its lanes go only at a later reload.
    fn forget_removed(&self, upstreams: &[Arc<Upstream>]) {
        let origins: BTreeSet<_> = upstreams
            .iter()
            .flat_map(|upstream| upstream.all_routes().map(|route| gate_name(upstream, route)))
            .collect();
        let gone =
            self.gates.iter().map(|gate| gate.key().clone()).filter(|origin| !origins.contains(origin));
        self.metrics.forget_hosts(&gone.collect());
        self.gates.retain(|origin, _| origins.contains(origin));
        self.metrics.forget_unused();
        let names: BTreeSet<_> = upstreams.iter().map(|upstream| upstream.name.as_str()).collect();
        self.gates
            .iter()
            .for_each(|gate| gate.vacate_lanes(|name| !names.contains(name) && !self.metrics.knows(name)));
    }

    /// Upstreams with the same `auth` share a token, and keep it through a reload.
    fn bind_tokens(&self, upstreams: &[Arc<Upstream>]) {
        let Some(issuer) = self.tenant_tokens.issuer.get() else { return };
        let mut tokens = self.tokens.lock();
        let mut caches: BTreeMap<_, _> = std::mem::take(&mut *tokens).into_values().collect();
        let with_keys = |upstream: &Upstream| -> Vec<_> {
            let routes = upstream.all_routes().flat_map(|route| route.with_each_key().enumerate());
            routes
                .filter_map(|(place, route)| {
                    Some((token_name(upstream, place), Arc::clone(route.secrets.auth.as_ref()?)))
                })
                .collect()
        };
        for (name, auth) in upstreams.iter().flat_map(|upstream| with_keys(upstream)) {
            let Some(id) = auth.token_id() else { continue };
            let cache = caches.entry(id).or_insert_with(|| {
                let (cache, requests) = TokenCache::new(auth, None);
                let _ = issuer.send(requests);
                Arc::new(cache)
            });
            tokens.insert(name, (id, Arc::clone(cache)));
        }
    }

    fn bind_host_tables(&self, upstreams: &[Arc<Upstream>]) {
        let with_hosts =
            upstreams.iter().filter_map(|own| Some((&own.name, (&own.gate, own.hosts.as_ref()?))));
        let with_hosts: BTreeMap<_, _> = with_hosts.collect();
        self.host_tables.retain(|name, _| with_hosts.contains_key(name));
        for (name, (gate, hosts)) in with_hosts {
            let new = || Arc::new(HostTable::new(name, gate, hosts.max_hosts, self.outbox.clone()));
            self.host_tables.entry(name.clone()).or_insert_with(new).reconfigure(gate, hosts.max_hosts);
        }
    }

    fn gate(&self, upstream: &Upstream, origin: &str) -> GateHandle {
        let new = || {
            let watcher = match self.host_tables.get(&upstream.name) {
                Some(table) => Watcher::Recoveries(Arc::clone(&table.recoveries)),
                None => Watcher::Metrics(self.metrics.circuit(origin)),
            };
            Arc::new(Gate::new(origin, upstream.gate.circuit.breaker, watcher, self.outbox.clone()))
        };
        self.gates.entry(origin.to_owned()).or_insert_with(new).handle(&upstream.name, &upstream.gate)
    }

    fn target(&self, upstream: &Arc<Upstream>, route: &Arc<Route>, gate: &GateHandle) -> Target {
        let hosts = self.host_tables.get(&upstream.name).map(|table| Arc::clone(&table));
        let metrics = self.metrics.route(&upstream.name, &route.name);
        let with_key = |(place, route): (usize, &Arc<Route>)| Target {
            upstream: Arc::clone(upstream),
            route: Arc::clone(route),
            tokens: route
                .secrets
                .auth
                .as_ref()
                .and_then(|_| Some(Arc::clone(&self.tokens.lock().get(&token_name(upstream, place))?.1))),
            tenant_tokens: Arc::clone(&self.tenant_tokens),
            metrics: Arc::clone(&metrics),
            gate: gate.clone(),
            endpoint: Arc::clone(&route.endpoint),
            key: upstream.keys.get(place).map(|(key, _)| Arc::clone(&key.name)),
            with_other_keys: Arc::default(),
            hosts: hosts.clone(),
            origin: None,
            successor: Arc::default(),
        };
        Target {
            with_other_keys: route.with_each_key().enumerate().skip(1).map(with_key).collect(),
            ..with_key((0, route))
        }
    }
}

/// The upstream's name, with that of any key but the first.
fn token_name(upstream: &Upstream, place: usize) -> String {
    match upstream.keys.get(place).filter(|_| place > 0) {
        Some((key, _)) => format!("{}/{}", upstream.name, key.name),
        None => upstream.name.clone(),
    }
}

/// An upstream with `hosts`, or with keys at several, has one gate that stands for them all, under a name that no host can have.
fn gate_name(upstream: &Upstream, route: &Route) -> String {
    if upstream.hosts.is_some()
        || (upstream.has_many_origins && route.endpoint.has_origin_of(&upstream.default_route.endpoint))
    {
        format!("*/{}", upstream.name)
    } else {
        route.endpoint.origin()
    }
}
