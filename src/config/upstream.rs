//! An upstream and its routes, with every layer resolved.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};
use http::{HeaderMap, HeaderName, Method};

use super::dialect::read_condition;
use super::endpoint::{Endpoint, Protocol, read_pool};
use super::gate::GateSettings;
use super::hosts::Hosts;
use super::node::{Node, Place, Result, Source};
use super::policy::{self, Policy};
use super::preset::Preset;
use super::secrets::Secrets;
use crate::policy::condition::Condition;
use crate::policy::digest::Digest;
use crate::policy::json::Json;
use crate::policy::mask::{masked, secret_segments};

pub(super) const SHARED_KEYS: &[&str] = &["protocol", "pool", "circuit", "budget", "limits"];
pub(super) const OWN_KEYS: &[&str] = &[
    "url",
    "hosts",
    "allow_networks",
    "allow_http",
    "max_hosts",
    "preset",
    "listen",
    "auth",
    "headers",
    "query",
    "credentials",
    "tenant",
    "tls",
    "routes",
    "fallback_headers",
];
pub(super) const ROUTE_KEYS: &[&str] =
    &["name", "methods", "path", "header", "json", "url", "send_credentials"];
const DEFAULT_ROUTE: &str = "default";

pub struct Upstream {
    pub name: String,
    pub listen: Option<SocketAddr>,
    /// Set if each request names its own host.
    pub hosts: Option<Hosts>,
    /// The caller's headers that it also gets when a request falls back to it from another origin.
    pub fallback_headers: Vec<HeaderName>,
    pub gate: GateSettings,
    /// In order of precedence.
    pub routes: Vec<Arc<Route>>,
    /// Takes the requests that no route matches.
    pub default_route: Arc<Route>,
}

pub struct Route {
    pub name: String,
    matchers: Vec<Matcher>,
    /// With `hosts`, only a template for the endpoints that requests name.
    pub endpoint: Arc<Endpoint>,
    pub secrets: Arc<Secrets>,
    /// Whoever can send it a request acts with a secret of the configuration's.
    pub lends_credentials: bool,
    pub policy: Policy,
    /// The merged layers that the rest was read from.
    pub settings: Node,
}

impl Route {
    pub fn matches<'a>(
        &self,
        method: &Method,
        path: &str,
        headers: &HeaderMap,
        body: impl Fn() -> Option<Json<'a>>,
    ) -> bool {
        self.head_matches(method, path, headers)
            && self.matchers.iter().all(|matcher| matcher.condition.json_matches(&body))
    }

    pub fn head_matches(&self, method: &Method, path: &str, headers: &HeaderMap) -> bool {
        self.matchers
            .iter()
            .all(|matcher| matcher.matches(method, path) && matcher.condition.headers_match(headers))
    }

    pub fn has_tests_of(&self, other: &Self) -> bool {
        let tests = |route: &Self| {
            let nodes =
                ["methods", "path", "header", "json"].into_iter().filter_map(|key| route.settings.get(key));
            nodes.fold(Digest::default(), |digest, node| node.digest(digest)).finish()
        };
        tests(self) == tests(other)
    }

    pub fn tests_body(&self) -> bool {
        self.matchers.iter().any(|matcher| matcher.condition.needs_body())
    }

    pub(super) fn only_takes(&self, method: &Method) -> bool {
        self.matchers.iter().any(|matcher| matcher.methods == [method])
    }

    /// Whether it plainly matches every request that `later` does.
    pub(super) fn shadows(&self, later: &Self) -> bool {
        let ([own], [later]) = (&self.matchers[..], &later.matchers[..]) else { return false };
        let has_methods =
            !later.methods.is_empty() && later.methods.iter().all(|method| own.methods.contains(method));
        let later_path = later.path.as_ref().map_or("/**", |path| path.glob().glob());
        let has_paths = |path: &GlobMatcher| {
            let prefix = path.glob().glob().strip_suffix("**").filter(|prefix| prefix.ends_with('/'));
            path.glob().glob() == later_path
                || prefix.is_some_and(|prefix| later_path.starts_with(prefix))
                || (!later_path.contains(['*', '?', '{', '[']) && path.is_match(later_path))
        };
        (own.methods.is_empty() || has_methods)
            && own.path.as_ref().is_none_or(has_paths)
            && own.condition.headers.iter().all(|test| later.condition.headers.contains(test))
            && own.condition.json.iter().all(|test| later.condition.json.contains(test))
    }

    /// Why it matches no request at all, if that is plain.
    pub(super) fn flaw(&self) -> Option<&'static str> {
        let Matcher { path, condition, .. } = self.matchers.last()?;
        let has_query = path
            .as_ref()
            .and_then(|path| path.glob().glob().split_once('?'))
            .is_some_and(|(_, rest)| rest.contains('='));
        let tests_own_header = condition.headers.iter().any(|(name, _)| name.as_str().starts_with("retryd-"));
        match (has_query, tests_own_header) {
            (true, _) => Some("`path` is matched without the query. Remove that part"),
            (_, true) => Some("Retryd-* headers are not there to be tested. Use another header"),
            _ => None,
        }
    }

    pub(super) fn place(&self) -> &Place {
        self.matchers.last().map_or(self.settings.place(), |matcher| &matcher.place)
    }

    /// Whether it stands for the overlap of a user's route and a preset's.
    pub fn is_overlap(&self) -> bool {
        self.matchers.len() > 1
    }
}

/// Checks `[defaults]` on its own, since every upstream might override a faulty value.
pub(super) fn check_defaults(defaults: &Node) -> Result<()> {
    defaults.table(&[SHARED_KEYS, policy::KEYS].concat())?.required("protocol")?.named::<Protocol>()?;
    read_pool(defaults)?;
    GateSettings::read(defaults)?;
    Policy::read(defaults).map(drop)
}

impl Upstream {
    pub(super) fn read(name: &str, own: &Node, defaults: &Node, folder: &Path) -> Result<Self> {
        own.check_name(name)?;
        if name == "metrics" {
            return Err(own.error("/metrics on the proxy port is retryd's own. Choose another name"));
        }
        let keys = [OWN_KEYS, SHARED_KEYS, policy::KEYS].concat();
        let preset = own.table(&keys)?.optional("preset", Preset::read)?;
        let defaults = match own.get("hosts") {
            Some(_) => {
                defaults.with_built_in(&Node::parse(include_str!("hosts.toml"), Source::BuiltIn, folder)?)
            }
            None => defaults.clone(),
        };
        let base = match &preset {
            Some(preset) => defaults.merged(preset.table(&keys)?),
            None => defaults,
        };
        let settings = base.merged(own);
        let hosts = Hosts::read(own, &settings)?;
        let endpoint = Arc::new(match &hosts {
            Some(hosts) => Endpoint::template(&settings, &hosts.guard, folder)?,
            None => Endpoint::read(&settings, true, folder)?,
        });
        let secrets = Arc::new(Secrets::read(&settings, folder)?);
        hosts.iter().try_for_each(|hosts| hosts.check_secrets(&secrets, &settings))?;
        let layers = Layers { base, upstream: own, settings: &settings, endpoint, secrets, folder };

        // A request gets the first matching route of each, so every pairing is resolved here, once.
        let mut routes = Vec::new();
        for user_route in routes_of(Some(own)).chain([None]) {
            for preset_route in routes_of(preset.as_ref()).chain([None]) {
                if user_route.is_some() || preset_route.is_some() {
                    routes.push(layers.route(preset_route, user_route)?);
                }
            }
        }
        Ok(Self {
            name: name.to_owned(),
            listen: settings.optional("listen", Node::address)?,
            hosts,
            fallback_headers: settings
                .each("fallback_headers", |node| layers.secrets.shareable_header(node))?,
            gate: GateSettings::read(&settings)?,
            routes,
            default_route: layers.route(None, None)?,
        })
    }

    /// Its own, or a fallback's.
    pub fn lends_credentials<'a>(&self, by_name: &impl Fn(&str) -> Option<&'a Self>) -> bool {
        self.all_routes().any(|route| {
            let mut fallbacks =
                route.policy.fallback.iter().filter_map(|fallback| by_name(&fallback.upstream));
            route.lends_credentials || fallbacks.any(|next| next.lends_credentials(by_name))
        })
    }

    pub(super) fn has_refresh_token(&self) -> bool {
        self.default_route.settings.get("auth").and_then(|auth| auth.get("refresh_token")).is_some()
    }

    /// For a setting that sends requests here, and has no host to name.
    pub(super) fn require_url(&self, setting: &Node) -> Result<()> {
        match self.hosts {
            Some(_) => Err(setting.error(format!(
                "{setting} has `hosts`, and nothing here names one. Choose an upstream with a `url`"
            ))),
            None => Ok(()),
        }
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
    /// Built in, `[defaults]` and the preset.
    base: Node,
    upstream: &'a Node,
    /// Those two merged.
    settings: &'a Node,
    endpoint: Arc<Endpoint>,
    secrets: Arc<Secrets>,
    folder: &'a Path,
}

impl Layers<'_> {
    /// A preset's route ranks below the upstream, so that what a user writes always wins.
    fn route(&self, preset: Option<&Node>, user: Option<&Node>) -> Result<Arc<Route>> {
        let matchers = [preset, user].into_iter().flatten().map(Matcher::read).collect::<Result<_>>()?;
        let layers = [preset, Some(self.upstream), user].into_iter().flatten();
        let settings = layers.fold(self.base.clone(), |below, layer| below.merged(layer));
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
        let (policy, base_path) = (Policy::read(&settings)?, &endpoint.base_path);
        let lends_credentials = secrets.has_secret
            || policy.fallback.iter().any(|fallback| fallback.has_secret())
            || (settings.get("url").is_some_and(Node::is_expanded) && masked(base_path) != *base_path)
            || (has_certificate(&settings) && sends_credentials != Some(false))
            || secret_segments(base_path).any(|(_, is_secret)| is_secret);
        Ok(Arc::new(Route { name, matchers, endpoint, secrets, lends_credentials, policy, settings }))
    }
}

struct Matcher {
    methods: Vec<Method>,
    path: Option<GlobMatcher>,
    condition: Condition,
    place: Place,
}

impl Matcher {
    fn read(route: &Node) -> Result<Self> {
        route.table(&[ROUTE_KEYS, policy::KEYS].concat())?;
        if let (Some(_), Some(url)) = (route.get("json"), route.get("url")) {
            return Err(
                url.error("a request's host is chosen before its body is read. Remove `url` or `json`")
            );
        }
        let has_tests = ["header", "json"].iter().any(|key| route.get(key).is_some());
        Ok(Self {
            methods: route.each("methods", read_method)?,
            path: route.optional("path", read_glob)?,
            condition: if has_tests { read_condition(route)? } else { Condition::default() },
            place: route.place().clone(),
        })
    }

    fn matches(&self, method: &Method, path: &str) -> bool {
        (self.methods.is_empty() || self.methods.contains(method))
            && self.path.as_ref().is_none_or(|glob| glob.is_match(path))
    }
}

fn read_method(method: &Node) -> Result<Method> {
    method.parsed("one HTTP method, as in [\"GET\", \"POST\"]", |text| {
        text.to_ascii_uppercase().parse().ok().filter(|_| text != "*")
    })
}

fn read_glob(path: &Node) -> Result<GlobMatcher> {
    let pattern = path.text()?.trim();
    if !pattern.starts_with('/') && !pattern.starts_with("**") {
        return Err(path.expected("a pattern that starts with /, such as \"/orders/*\" or \"/v1/**\""));
    }
    // As a glob, `{id}` would match only the word "id".
    let is_placeholder = |part: &str| part.split_once('}').is_some_and(|(inside, _)| !inside.contains(','));
    if pattern.split('{').skip(1).any(is_placeholder) || pattern.contains("/:") {
        return Err(path.error("a pattern has no named placeholders. Write `*` for one segment"));
    }
    let glob = GlobBuilder::new(pattern).literal_separator(true).build();
    let remedy = "Use `*` for one segment, `**` for many and `{a,b}` for a choice";
    Ok(glob.map_err(|error| path.error(format!("{}. {remedy}", error.kind())))?.compile_matcher())
}
