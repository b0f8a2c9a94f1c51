//! A route, and the tests that a request must pass to take it.

use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};
use http::{HeaderMap, Method};

use super::auth::Auth;
use super::dialect::read_condition;
use super::endpoint::Endpoint;
use super::keys::{POLICY_KEYS, ROUTE_KEYS};
use super::node::{Node, Place, Result};
use super::policy::Policy;
use super::rate_limits::Per;
use super::read::read_method;
use super::secrets::{Field, Secrets};
use super::tenant::TenantSettings;
use crate::net::path_index::leading_segments;
use crate::policy::admission::Key;
use crate::policy::condition::Condition;
use crate::text::digest::Digest;
use crate::text::interner::Interner;
use crate::text::json::Json;

const TEST_KEYS: [&str; 4] = ["methods", "path", "header", "json"];

pub struct Route {
    pub name: String,
    pub(super) matchers: Box<[Matcher]>,
    /// With `hosts`, only a template for the endpoints that requests name.
    pub endpoint: Arc<Endpoint>,
    pub secrets: Arc<Secrets>,
    /// Whoever can send it a request acts with a secret of the configuration's.
    pub lends_credentials: bool,
    /// Its requests get their stored tenant's credentials.
    pub serves_tenants: bool,
    pub policy: Arc<Policy>,
    /// The upstream's `keys` that its requests may have. Its own endpoint and secrets are those of the first.
    pub keys: Arc<[Key]>,
    /// The same route with each of the other keys.
    pub with_other_keys: Vec<Arc<Route>>,
    pub has_rate_limits: bool,
    pub pers: Arc<[Per]>,
    /// What the rest was read from.
    pub settings: Settings,
}

/// A route's layers. They are merged only when asked for, since routes share them.
pub struct Settings {
    pub(super) defaults: Node,
    /// The lowest first.
    pub(super) above: Box<[Node]>,
}

impl Settings {
    pub fn merged(&self) -> Node {
        self.above.iter().fold(self.defaults.clone(), |below, layer| below.merged(layer))
    }

    pub fn get(&self, key: &str) -> Option<Node> {
        let values =
            [&self.defaults].into_iter().chain(&self.above).filter_map(|layer| layer.get(key).cloned());
        values.reduce(|lower, upper| lower.merged_at(key, &upper))
    }
}

impl Route {
    fn tests(&self) -> impl Iterator<Item = &Tests> {
        self.matchers.iter().map(|matcher| &*matcher.tests)
    }

    pub fn head_matches(&self, method: &Method, path: &str, headers: &HeaderMap) -> bool {
        self.tests().all(|tests| tests.matches(method, path) && tests.condition.headers_match(headers))
    }

    pub fn body_matches(&self, body: Json<'_>) -> bool {
        self.tests().all(|tests| tests.condition.request_body_matches(body))
    }

    /// Equal for routes with the same tests.
    pub fn tests_digest(&self) -> u64 {
        let nodes = TEST_KEYS.into_iter().filter_map(|key| self.settings.get(key));
        nodes.fold(Digest::default(), |digest, node| node.digest(digest)).finish()
    }

    /// A glob that every path which it takes must match.
    pub(super) fn narrowest_pattern(&self) -> &str {
        let patterns = self.tests().filter_map(|tests| Some(tests.path.as_ref()?.glob().glob()));
        patterns.max_by_key(|pattern| leading_segments(pattern).count()).unwrap_or("**")
    }

    /// With each of its keys, or alone if it has none.
    pub fn with_each_key(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        [self].into_iter().chain(&self.with_other_keys)
    }

    pub fn sends_webhooks(&self) -> bool {
        matches!(self.secrets.auth.as_deref(), Some(Auth::StandardWebhooks(_)))
    }

    /// `None` if the tenant adds no headers.
    pub fn secrets_with(&self, tenant: &TenantSettings) -> Option<Arc<Secrets>> {
        (!tenant.headers.is_empty()).then(|| {
            let mut secrets = Secrets::clone(&self.secrets);
            secrets.headers.extend(tenant.headers.clone());
            Arc::make_mut(&mut secrets.credentials).extend(tenant.headers.keys().cloned().map(Field::Header));
            Arc::new(secrets)
        })
    }

    pub fn tests_body(&self) -> bool {
        self.tests().any(|tests| tests.condition.needs_body())
    }

    pub(super) fn only_takes(&self, method: &Method) -> bool {
        self.tests().any(|tests| tests.methods == [method])
    }

    /// Whether it plainly matches every request that `later` does.
    pub(super) fn shadows(&self, later: &Self) -> bool {
        let ([own], [later]) = (&self.matchers[..], &later.matchers[..]) else { return false };
        let (own, later) = (&own.tests, &later.tests);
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
        let Tests { path, condition, .. } = self.tests().last()?;
        let has_query = path
            .as_ref()
            .and_then(|path| path.glob().glob().split_once('?'))
            .is_some_and(|(_, rest)| rest.contains('='));
        let tests_own_header = condition.headers.iter().any(|(name, _)| name.as_str().starts_with("retryd-"));
        match (has_query, tests_own_header) {
            (true, _) => Some("`path` is matched without the query. Remove that part"),
            (_, true) => {
                Some("Retryd-* headers are not kept for the queue or a fallback. Use another header")
            }
            _ => None,
        }
    }

    /// `None` for an upstream's default route.
    pub(super) fn place(&self) -> Option<&Place> {
        self.matchers.last().map(|own| own.entry.place())
    }

    /// Whether it stands for the overlap of a user's route and a preset's.
    pub fn is_overlap(&self) -> bool {
        self.matchers.len() > 1
    }
}

/// One of the routes that a user or a preset wrote.
pub struct Matcher {
    tests: Arc<Tests>,
    entry: Node,
}

struct Tests {
    methods: Vec<Method>,
    path: Option<GlobMatcher>,
    condition: Condition,
}

impl Matcher {
    pub(super) fn read(route: &Node) -> Result<Self> {
        static TESTS: Interner<Tests> = Interner::new();
        route.table(&[ROUTE_KEYS, POLICY_KEYS].concat())?;
        if let (Some(_), Some(url)) = (route.get("json"), route.get("url")) {
            return Err(
                url.error("a request's host is chosen before its body is read. Remove `url` or `json`")
            );
        }
        Ok(Self {
            tests: TESTS.get_or_make(route.digest_of(&TEST_KEYS), || Tests::read(route))?,
            entry: route.clone(),
        })
    }
}

impl Tests {
    fn read(route: &Node) -> Result<Self> {
        let has_condition = ["header", "json"].iter().any(|key| route.get(key).is_some());
        Ok(Self {
            methods: route.each("methods", read_method)?,
            path: route.optional("path", read_glob)?,
            condition: if has_condition { read_condition(route)? } else { Condition::default() },
        })
    }

    fn matches(&self, method: &Method, path: &str) -> bool {
        (self.methods.is_empty() || self.methods.contains(method))
            && self.path.as_ref().is_none_or(|glob| glob.is_match(path))
    }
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
