//! Where a request goes: one route, with its host's gate, its token and its metrics.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use super::gate::GateHandle;
use super::hosts::HostTable;
use crate::auth::{TenantTokens, TokenCache};
use crate::call::Call;
use crate::config::{Endpoint, Route, Upstream};
use crate::net::origin::Origin;
use crate::policy::Priority;
use crate::telemetry::{Requester, RouteMetrics, Subject, TenantName};

/// Marks a request, and its reply, with the one of its upstream's `keys` that it has.
#[derive(Clone)]
pub struct KeyName(pub Arc<str>);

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
    pub(super) tenant_tokens: Arc<TenantTokens>,
    /// The one of the upstream's `keys` that it has, and the same route with each of the others.
    pub(super) key: Option<Arc<str>>,
    pub(super) with_other_keys: Arc<[Target]>,
    /// The one of its `hosts` that it is for.
    pub(super) origin: Option<Origin>,
    /// Set by the next reload.
    pub(super) successor: Arc<OnceLock<Option<Box<Target>>>>,
}

impl Target {
    /// This route at the host that the call names, if it names one. Fails with the reason why it may not go there.
    pub fn for_call(&self, call: &Call) -> Result<Cow<'_, Self>, String> {
        let Some(origin) = &call.origin else { return Ok(Cow::Borrowed(self)) };
        let (rules, table) =
            self.upstream.hosts.as_ref().zip(self.hosts.as_ref()).ok_or("its upstream has no `hosts`")?;
        rules.refuses(origin).map_or(Ok(()), Err)?;
        let endpoint = self.route.endpoint.at_origin(origin).ok_or("its host is not a valid name")?;
        if call.tenant_settings().is_some_and(|settings| settings.rate.is_some()) {
            table.record_tenant_rate();
        }
        Ok(Cow::Owned(Self {
            endpoint: Arc::new(endpoint),
            gate: table.gate(&origin.name()),
            origin: Some(origin.clone()),
            ..self.clone()
        }))
    }

    /// With the key at this place among its route's.
    pub(super) fn with_key(&self, place: usize) -> &Self {
        place.checked_sub(1).and_then(|other| self.with_other_keys.get(other)).unwrap_or(self)
    }

    pub fn with_each_key(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&*self.with_other_keys)
    }

    /// The target whose secrets and token an attempt takes now, so that none outlives its removal from the
    /// configuration. `None` if they were withdrawn, and nothing has taken their place.
    pub(super) fn current(&self) -> Option<&Self> {
        let mut current = self;
        while let Some(successor) = current.successor.get() {
            let allows = |next: &Self, origin| {
                next.upstream.hosts.as_ref().is_some_and(|hosts| hosts.refuses(origin).is_none())
            };
            current = successor.as_deref().filter(|next| {
                next.route.secrets.id == current.route.secrets.id
                    || self.origin.iter().all(|origin| allows(next, origin))
            })?;
        }
        Some(current)
    }

    pub fn subject<'a>(&'a self, call: &'a Call) -> Subject<'a> {
        Subject {
            route: Some(&self.metrics),
            line: Some((&call.method, call.path())),
            headers: &call.headers,
            is_https: false,
            caller: call.caller_name(),
            host: call.origin.as_ref(),
        }
    }

    /// `digest` is that of the call's tenant.
    pub fn requester(&self, call: &Call, digest: u64, priority: Priority) -> Requester {
        let id = call.tenant_id(&self.route.secrets).map(|id| TenantName::Id(id.into()));
        let named = id.or_else(|| Some(TenantName::Host(call.origin.as_ref()?.name().into())));
        Requester {
            caller: call.caller.clone(),
            tenant: named.or_else(|| TenantName::unnamed(digest)),
            priority,
        }
    }

    pub(super) fn signing_time(&self, now: SystemTime) -> SystemTime {
        self.current()
            .and_then(|current| current.tokens.as_ref())
            .map_or(now, |tokens| tokens.upstream_time(now))
    }
}
