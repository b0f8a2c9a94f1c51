//! A configuration's upstreams and routes, bound to their gates, tokens and metrics.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use http::{HeaderMap, Method};

use super::Call;
use super::call::LARGEST_READ_BODY;
use super::gate::GateHandle;
use super::hosts::HostTable;
use crate::auth::TokenCache;
use crate::config::{Endpoint, Route, Upstream};
use crate::policy::json::{Json, Unreadable};
use crate::policy::origin::Origin;
use crate::telemetry::RouteMetrics;

/// A route with everything that its requests need, looked up once at load. It is cheap to copy.
#[derive(Clone)]
pub struct Target {
    pub upstream: Arc<Upstream>,
    pub route: Arc<Route>,
    pub metrics: Arc<RouteMetrics>,
    /// With `hosts`, these two stand in for those of the host that a request names. See [`Self::for_call`].
    pub endpoint: Arc<Endpoint>,
    pub(super) gate: GateHandle,
    pub(super) hosts: Option<Arc<HostTable>>,
    pub(super) tokens: Option<Arc<TokenCache>>,
    /// The one of its `hosts` that it is for.
    pub(super) origin: Option<Origin>,
    /// Set by the next reload.
    pub(super) successor: Arc<OnceLock<Option<Target>>>,
}

impl Target {
    /// This route at the host that the call names, if it names one. Fails with the reason why it may not go there.
    pub fn for_call(&self, call: &Call) -> Result<Cow<'_, Self>, String> {
        let Some(origin) = &call.origin else { return Ok(Cow::Borrowed(self)) };
        let (rules, table) =
            self.upstream.hosts.as_ref().zip(self.hosts.as_ref()).ok_or("its upstream has no `hosts`")?;
        rules.refuses(origin).map_or(Ok(()), Err)?;
        let endpoint = self.route.endpoint.at_origin(origin).ok_or("its host is not a valid name")?;
        Ok(Cow::Owned(Self {
            endpoint: Arc::new(endpoint),
            gate: table.gate(&origin.name()),
            origin: Some(origin.clone()),
            ..self.clone()
        }))
    }

    /// The target whose secrets and token an attempt takes now, so that none outlives its removal from the
    /// configuration. `None` if they were withdrawn, and nothing has taken their place.
    pub(super) fn current(&self) -> Option<&Self> {
        let mut current = self;
        while let Some(successor) = current.successor.get() {
            let allows = |next: &Self, origin| {
                next.upstream.hosts.as_ref().is_some_and(|hosts| hosts.refuses(origin).is_none())
            };
            current = successor.as_ref().filter(|next| {
                next.route.secrets.id == current.route.secrets.id
                    || self.origin.iter().all(|origin| allows(next, origin))
            })?;
        }
        Some(current)
    }

    pub(super) fn current_tokens(&self) -> Option<&TokenCache> {
        self.current()?.tokens.as_deref()
    }

    /// Of a new configuration's targets, the one at the same place, or else one that still has the same secrets.
    pub(super) fn hand_over(&self, destinations: &Destinations) {
        let own = destinations.get(&self.upstream.name).into_iter().flat_map(Destination::targets);
        let in_place = own.filter(|next| next.endpoint.has_origin_of(&self.endpoint));
        // Where no route is plainly the same, one that is to get nothing decides.
        let alike = in_place
            .min_by_key(|next| (!next.route.has_tests_of(&self.route), next.route.secrets.adds_any()));
        let mut all = destinations.values().flat_map(Destination::targets);
        let next = alike.or_else(|| all.find(|next| next.route.secrets.id == self.route.secrets.id));
        let _ = self.successor.set(next.cloned());
    }

    pub(super) fn signing_time(&self, now: SystemTime) -> SystemTime {
        self.current_tokens().map_or(now, |tokens| tokens.upstream_time(now))
    }
}

pub struct Destination {
    pub upstream: Arc<Upstream>,
    pub(super) routes: Vec<Target>,
    pub default: Target,
    pub tests_bodies: bool,
    /// See [`Upstream::lends_credentials`].
    pub lends_credentials: bool,
}

/// One configuration's upstreams by name. A request keeps the one that it began with.
pub type Destinations = BTreeMap<String, Destination>;

impl Destination {
    /// Reads the body on this thread. What serves requests uses [`Self::route`].
    pub fn target(&self, call: &Call) -> &Target {
        self.routes.get(choose_route(&self.upstream, call).0).unwrap_or(&self.default)
    }

    /// Also says why tests on the body could not be made, if they could not.
    pub async fn route(&self, call: &Call) -> (&Target, Option<Unreadable>) {
        if !self.tests_bodies {
            return (self.target(call), None);
        }
        let upstream = Arc::clone(&self.upstream);
        let (index, unreadable) = call.inspect(move |call| choose_route(&upstream, call)).await;
        (self.routes.get(index).unwrap_or(&self.default), unreadable)
    }

    /// For a request whose body has not been read, and so passes no test on it.
    pub fn target_of_head(&self, method: &Method, path: &str, headers: &HeaderMap) -> &Target {
        let matches = |target: &&Target| target.route.matches(method, path, headers, || None);
        self.routes.iter().find(matches).unwrap_or(&self.default)
    }

    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.routes.iter().chain([&self.default])
    }
}

/// Its place in [`Upstream::all_routes`].
fn choose_route(upstream: &Upstream, call: &Call) -> (usize, Option<Unreadable>) {
    let possible = || {
        let routes = upstream.all_routes().enumerate();
        routes.filter(|(_, route)| route.head_matches(&call.method, call.path(), &call.headers))
    };
    let place = |found: Option<(usize, _)>| found.map_or(upstream.routes.len(), |(index, _)| index);
    let first = possible().next();
    if first.is_none_or(|(_, route)| !route.tests_body()) {
        return (place(first), None);
    }
    let body = call.plain_body(LARGEST_READ_BODY);
    let json = body.as_deref().map_err(|why| *why).and_then(Json::parse);
    let passed =
        possible().find(|(_, route)| route.matches(&call.method, call.path(), &call.headers, || json.ok()));
    let unreadable = json.err().filter(|why| *why != Unreadable::NotJson);
    // A test that could not be made may be the one that tells a write from a read.
    let allows_repeats = |route: &Route| route.policy.safe_to_repeat || route.policy.read_only;
    let stricter = passed
        .filter(|(_, route)| unreadable.is_some() && allows_repeats(route))
        .and_then(|(last, _)| possible().find(|(index, route)| *index < last && !allows_repeats(route)));
    (place(stricter.or(passed)), unreadable)
}
