//! An upstream and its routes, with every layer resolved.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use http::HeaderName;

use super::endpoint::{Endpoint, Protocol, read_pool};
use super::gate::GateSettings;
use super::hosts::Hosts;
use super::keys::{OWN_KEYS, POLICY_KEYS, SHARED_KEYS};
use super::node::{Node, Result, Source};
use super::policy::Policy;
use super::pool::{cleared_fields, read_keys};
use super::preset::Preset;
use super::rate_limits::{Per, read_rate_limits};
use super::route::{Matcher, Route, Settings};
use super::secrets::Secrets;
use super::tenant::TenantPolicy;
use super::units::check_units;
use crate::net::path_index::PathIndex;
use crate::policy::admission::Key;
use crate::text::mask::{masked, secret_segments};

const DEFAULT_ROUTE: &str = "default";

pub struct Upstream {
    pub name: String,
    pub listen: Option<SocketAddr>,
    /// Set if each request names its own host.
    pub hosts: Option<Hosts>,
    /// The caller's headers that it also gets when a request falls back to it from another origin.
    pub fallback_headers: Vec<HeaderName>,
    pub gate: GateSettings,
    pub tenants: TenantPolicy,
    /// Each with where it leads.
    pub keys: Vec<(Key, Arc<Endpoint>)>,
    /// Its keys are at different hosts, so no one host's circuit speaks for it.
    pub has_many_origins: bool,
    /// In order of precedence.
    pub routes: Vec<Arc<Route>>,
    pub route_index: PathIndex,
    /// Takes the requests that no route matches.
    pub default_route: Arc<Route>,
}

/// Checks `[defaults]` on its own, since every upstream might override a faulty value.
pub(super) fn check_defaults(defaults: &Node) -> Result<()> {
    defaults.table(&[SHARED_KEYS, POLICY_KEYS].concat())?.required("protocol")?.named::<Protocol>()?;
    read_pool(defaults)?;
    GateSettings::read(defaults)?;
    TenantPolicy::read(defaults)?;
    Policy::read(defaults).map(drop)
}

impl Upstream {
    pub(super) fn read(name: &str, own: &Node, defaults: &Node, folder: &Path) -> Result<Self> {
        own.check_name(name)?;
        if name == "metrics" {
            return Err(own.error("/metrics on the proxy port is retryd's own. Choose another name"));
        }
        let keys = [OWN_KEYS, SHARED_KEYS, POLICY_KEYS].concat();
        let preset = own.table(&keys)?.optional("preset", Preset::read)?;
        let defaults = match own.get("hosts") {
            Some(_) => {
                defaults.with_built_in(&Node::parse(include_str!("hosts.toml"), Source::BuiltIn, folder)?)
            }
            None => defaults.clone(),
        };
        let base = match &preset {
            Some(preset) => defaults.merged(preset.table(&keys)?),
            None => defaults.clone(),
        };
        let shared = own.without(&["keys"]);
        let (keys, mut own_layers): (Vec<_>, Vec<_>) = read_keys(&base.merged(&shared), own, folder)?
            .into_iter()
            .map(|(key, layer)| (key, shared.merged(&layer)))
            .unzip();
        if own_layers.is_empty() {
            own_layers.push(own.clone());
        }
        let hosts = Hosts::read(own, &base.merged(own))?;
        let secrets = own_layers
            .iter()
            .map(|own| Secrets::read(&base.merged(own), folder))
            .collect::<Result<Vec<_>>>()?;
        let cleared = if keys.is_empty() { Vec::new() } else { cleared_fields(&secrets) };
        let (rate_limits, pers) = read_rate_limits(&base.merged(own))?;
        let (keys, pers): (Arc<[Key]>, Arc<[Per]>) = (keys.into(), pers.into());
        let with_key = |(upstream, secrets): (Node, Secrets)| {
            let cleared = if secrets.supplies_credential { cleared.clone() } else { Vec::new() };
            let (settings, secrets) = (base.merged(&upstream), Arc::new(Secrets { cleared, ..secrets }));
            let endpoint = Arc::new(match &hosts {
                Some(hosts) => Endpoint::template(&settings, &hosts.guard, folder)?,
                None => Endpoint::read(&settings, true, folder)?,
            });
            hosts.iter().try_for_each(|hosts| hosts.check_secrets(&secrets, &settings))?;
            let (keys, pers, has_rate_limits) =
                (Arc::clone(&keys), Arc::clone(&pers), !rate_limits.is_empty());
            Ok(Layers {
                defaults: &defaults,
                preset: preset.as_ref(),
                upstream,
                settings,
                endpoint,
                secrets,
                keys,
                pers,
                has_rate_limits,
                folder,
            })
        };
        let mut other_keys = own_layers.into_iter().zip(secrets).map(with_key).collect::<Result<Vec<_>>>()?;
        let layers = other_keys.remove(0);
        let settings = &layers.settings;

        // A request gets the first matching route of each, so every pairing is resolved here, once.
        let mut routes = Vec::new();
        for user_route in routes_of(Some(own)).chain([None]) {
            for preset_route in routes_of(preset.as_ref()).chain([None]) {
                if user_route.is_some() || preset_route.is_some() {
                    routes.push(layers.route(preset_route, user_route, &other_keys)?);
                }
            }
        }
        let default_route = layers.route(None, None, &other_keys)?;
        check_units(|key| {
            routes.iter().chain([&default_route]).filter_map(|route| route.settings.get(key)).collect()
        })?;
        let has_many_origins = other_keys.iter().any(|other| !other.endpoint.has_origin_of(&layers.endpoint));
        Ok(Self {
            name: name.to_owned(),
            has_many_origins,
            listen: settings.optional("listen", Node::address)?,
            hosts,
            fallback_headers: settings
                .each("fallback_headers", |node| layers.secrets.shareable_header(node))?,
            gate: GateSettings::read(settings)?,
            tenants: TenantPolicy::read(settings)?,
            route_index: PathIndex::new(routes.iter().map(|route| route.narrowest_pattern()).enumerate()),
            routes,
            default_route,
            keys: keys
                .iter()
                .cloned()
                .zip([&layers].into_iter().chain(&other_keys).map(|own| Arc::clone(&own.endpoint)))
                .collect(),
        })
    }

    pub(super) fn has_refresh_token(&self) -> bool {
        let mut routes = self.all_routes().flat_map(Route::with_each_key);
        routes.any(|route| route.settings.get("auth").is_some_and(|auth| auth.get("refresh_token").is_some()))
    }

    pub fn all_routes(&self) -> impl Iterator<Item = &Arc<Route>> {
        self.routes.iter().chain([&self.default_route])
    }
}

fn has_certificate(settings: &Node) -> bool {
    settings.get("tls").and_then(|tls| tls.get("cert")).is_some()
}

fn routes_of(layer: Option<&Node>) -> impl Iterator<Item = Option<&Node>> {
    layer.and_then(|layer| layer.get("routes")).map_or(&[][..], Node::items).iter().map(Some)
}

struct Layers<'a> {
    /// Built in, and `[defaults]`.
    defaults: &'a Node,
    preset: Option<&'a Node>,
    /// With one of its keys, if it has any.
    upstream: Node,
    /// Those merged.
    settings: Node,
    endpoint: Arc<Endpoint>,
    secrets: Arc<Secrets>,
    keys: Arc<[Key]>,
    pers: Arc<[Per]>,
    has_rate_limits: bool,
    folder: &'a Path,
}

impl Layers<'_> {
    /// A preset's route ranks below the upstream, so that what a user writes always wins.
    fn route(&self, preset: Option<&Node>, user: Option<&Node>, other_keys: &[Self]) -> Result<Arc<Route>> {
        let matchers = [preset, user].into_iter().flatten().map(Matcher::read).collect::<Result<_>>()?;
        let above =
            [self.preset, preset, Some(&self.upstream), user].into_iter().flatten().cloned().collect();
        let layers = Settings { defaults: self.defaults.clone(), above };
        let settings = layers.merged();
        let name = settings
            .optional("name", |name| name.check_name(name.text()?).and(name.text().map(str::to_owned)))?;
        let has_hosts = self.upstream.get("hosts").is_some();
        let sends_credentials = settings.optional("send_credentials", Node::flag)?;
        let endpoint = match has_hosts || settings.required("url")?.is(self.settings.required("url")?) {
            true => Arc::clone(&self.endpoint),
            false => Arc::new(Endpoint::read(&settings, sends_credentials != Some(false), self.folder)?),
        };
        let name = name.unwrap_or_else(|| DEFAULT_ROUTE.to_owned());
        let secrets = match sends_credentials {
            Some(false) => Arc::new(self.secrets.withheld()),
            None if (self.secrets.adds_any() || has_certificate(&settings))
                && !endpoint.has_origin_of(&self.endpoint) =>
            {
                return Err(settings.required("url")?.error(
                    "this route leads to another origin. Add `send_credentials = true` to it if that origin \
                     is meant to get the upstream's `headers`, `query`, `auth` and `tls.cert`, or `false` if not",
                ));
            }
            Some(true) | None => Arc::clone(&self.secrets),
        };
        let (policy, base_path) = (Policy::shared(&settings)?, &endpoint.base_path);
        let lends_credentials = secrets.has_secret
            || policy.fallback.iter().any(|fallback| fallback.has_secret())
            || (settings.get("url").is_some_and(Node::is_expanded) && masked(base_path) != *base_path)
            || (has_certificate(&settings) && sends_credentials != Some(false))
            || secret_segments(base_path).any(|(_, is_secret)| is_secret);
        // A route with a `url` of its own leads to one place, whichever key it has.
        let is_pooled =
            policy.any_key && Arc::ptr_eq(&endpoint, &self.endpoint) && sends_credentials != Some(false);
        let others = if is_pooled { other_keys } else { &[] };
        Ok(Arc::new(Route {
            keys: if is_pooled {
                Arc::clone(&self.keys)
            } else {
                self.keys.iter().take(1).cloned().collect()
            },
            with_other_keys: others
                .iter()
                .map(|other| other.route(preset, user, &[]))
                .collect::<Result<_>>()?,
            has_rate_limits: self.has_rate_limits,
            serves_tenants: sends_credentials.unwrap_or(endpoint.has_origin_of(&self.endpoint)),
            pers: Arc::clone(&self.pers),
            name,
            matchers,
            endpoint,
            secrets,
            lends_credentials,
            policy,
            settings: layers,
        }))
    }
}
