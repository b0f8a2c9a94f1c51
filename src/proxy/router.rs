//! Finds the upstream that a request is for: by its port, its host or its path's prefix.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use http::header::HOST;
use http::request::Parts;
use http::uri::Authority;
use http::{StatusCode, Version};

use super::named_host;
use super::problem::Problem;
use crate::config::{AllowedOrigins, Endpoint, Hosts, Intercept};
use crate::engine::{Destination, Destinations, RouteMatch, Target};
use crate::net::origin::Origin;
use crate::net::path::{has_dot_segment, path_of};
use crate::net::path_index::PathIndex;

/// The port that a request came in by.
pub struct ListenerInfo {
    pub address: SocketAddr,
    /// Set on an upstream's own port.
    pub upstream: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum MatchedBy {
    Prefix,
    OwnPort,
    Host,
    /// The upstream has `hosts`, and the request a `Retryd-Url`.
    Url,
    /// The caller asked for the upstream itself: through a tunnel, or as the command of `retryd exec`.
    Origin,
}

pub struct Routed<'a> {
    pub destination: &'a Destination,
    pub route: RouteMatch<'a>,
    pub matched_by: MatchedBy,
    /// The path and query below the upstream's base path.
    pub rest: String,
    /// With `hosts`, the one that the request names, or why it names none.
    pub origin: Option<Result<Origin, Problem>>,
}

impl<'a> Routed<'a> {
    fn new(
        destination: &'a Destination,
        request: &Parts,
        matched_by: MatchedBy,
        rest: String,
        origin: Option<Result<Origin, Problem>>,
    ) -> Self {
        let route = destination.match_head(&request.method, path_of(&rest), &request.headers);
        Self { destination, route, matched_by, rest, origin }
    }
}

/// The origin that a caller has asked retryd, as its proxy, to reach.
pub struct Addressee {
    pub origin: Origin,
    /// With its port.
    authority: Authority,
}

impl Addressee {
    pub fn new(origin: Origin) -> Option<Self> {
        Some(Self { authority: origin.name().try_into().ok()?, origin })
    }

    /// That of an absolute URL on HTTP/1, which is how a client speaks to a proxy.
    pub fn in_url(request: &Parts) -> Option<Self> {
        let scheme = request.uri.scheme_str().filter(|_| request.version < Version::HTTP_2)?;
        let is_https = ["http", "https"].iter().position(|known| *known == scheme)? == 1;
        // Some clients leave the URL's user and password in.
        let authority = request.uri.authority()?.as_str().rsplit('@').next()?;
        Self::new(Origin::of_authority(authority, is_https).ok()?)
    }
}

/// A connection's latest `Host`, which its next request nearly always repeats.
#[derive(Default)]
pub struct LastHost(Cell<Option<Authority>>);

impl LastHost {
    fn parse(&self, host: &[u8]) -> Option<Authority> {
        let same = self.0.take().filter(|last| last.as_str().as_bytes() == host);
        let authority = same.or_else(|| Authority::try_from(host).ok());
        self.0.set(authority.clone());
        authority
    }
}

pub struct Router {
    pub destinations: Arc<Destinations>,
    pub allow_origins: AllowedOrigins,
    pub intercept: Option<Arc<Intercept>>,
    by_host: HashMap<String, AtHost>,
    /// The names of those that have `hosts`.
    with_hosts: Vec<String>,
}

/// The upstreams that call one host, by their places in the destinations.
struct AtHost {
    all: Vec<usize>,
    by_base_path: PathIndex,
}

impl AtHost {
    fn new(base_paths: Vec<(usize, &str)>) -> Self {
        let mut all = Vec::from_iter(base_paths.iter().map(|(place, _)| *place));
        all.dedup();
        Self { all, by_base_path: PathIndex::new(base_paths.into_iter()) }
    }
}

impl Router {
    pub fn new(
        destinations: Arc<Destinations>,
        allow_origins: AllowedOrigins,
        intercept: Option<Arc<Intercept>>,
    ) -> Self {
        let (mut by_host, mut with_hosts) = (HashMap::<String, Vec<_>>::new(), Vec::new());
        for (place, (name, destination)) in destinations.iter().enumerate() {
            if destination.upstream.hosts.is_some() {
                with_hosts.push(name.clone());
                continue;
            }
            for Target { endpoint, .. } in destination.targets() {
                by_host
                    .entry(host_key(&endpoint.authority).into())
                    .or_default()
                    .push((place, &*endpoint.base_path));
            }
        }
        let by_host = by_host.into_iter().map(|(host, base_paths)| (host, AtHost::new(base_paths))).collect();
        Self { destinations, allow_origins, intercept, by_host, with_hosts }
    }

    /// That of the command, under `retryd exec`.
    pub fn password(&self) -> Option<&str> {
        self.intercept.as_ref()?.password()
    }

    /// The template for the endpoints of other hosts, if they are passed on.
    pub fn other_hosts(&self) -> Option<&Endpoint> {
        self.intercept.as_ref()?.other_hosts.as_ref()
    }

    /// Whether an upstream may be at this host, on any port.
    pub fn may_call(&self, host: &str) -> bool {
        self.destinations.values().flat_map(Destination::targets).any(|target| match &target.upstream.hosts {
            Some(hosts) => hosts.patterns.names().any(|name| name == host),
            None => target.endpoint.host == host,
        })
    }

    /// The targets that lead to exactly this origin. The pattern `*` does not count.
    pub fn targets_at(&self, origin: &Origin, listener: &ListenerInfo) -> impl Iterator<Item = &Target> {
        let key = if matches!(origin.port, 80 | 443) { origin.host.clone() } else { origin.name() };
        let places = self.by_host.get(&key).into_iter().flat_map(|host| &host.all);
        let names =
            places.filter_map(|place| Some(self.destinations.get_index(*place)?.0)).chain(&self.with_hosts);
        let names = names.filter(|name| listener.upstream.as_ref().is_none_or(|only| only == *name));
        names.filter_map(|name| self.destinations.get(name)).flat_map(Destination::targets).filter(|target| {
            match &target.upstream.hosts {
                Some(hosts) => hosts.patterns.closeness(origin) > Some(0) && hosts.refuses(origin).is_none(),
                None => target.endpoint.is_at(origin),
            }
        })
    }

    /// For a request that is meant for that origin and no other. `Ok(None)` is one that no upstream takes.
    pub fn route_to<'a>(
        &'a self,
        Addressee { origin, authority }: &Addressee,
        request: &Parts,
        listener: &ListenerInfo,
        last_host: &LastHost,
    ) -> Result<Option<Routed<'a>>, Problem> {
        if !authority_of(request, last_host)?.is_none_or(|named| origin.is_named_by(&named)) {
            let detail =
                format!("This tunnel leads to {}, but the request names another host.", origin.name());
            return Err(Problem::rejected(StatusCode::MISDIRECTED_REQUEST, detail));
        }
        let (target, only) = (target_of(request), listener.upstream.as_ref());
        match check_target(target) {
            // Without an upstream's credentials and policy, such a path can escape from neither.
            Err(_) if self.other_hosts().is_some() => return Ok(None),
            checked => checked?,
        }
        if let Some((destination, rest)) = self.by_host(authority, target, only)? {
            let routed = Routed::new(destination, request, MatchedBy::Origin, rest.to_owned(), None);
            return Ok(routed.route.by_head.endpoint.is_at(origin).then_some(routed));
        }
        let named = |hosts: &Hosts| (origin.is_https || hosts.allow_http).then(|| origin.clone());
        Ok(self.by_pattern(named, only)?.map(|(destination, origin)| {
            Routed::new(destination, request, MatchedBy::Origin, target.to_owned(), Some(Ok(origin)))
        }))
    }

    /// `Ok(None)` is a request that matches no upstream, and is for retryd itself or may be passed on.
    pub fn route<'a>(
        &'a self,
        request: &Parts,
        listener: &ListenerInfo,
        last_host: &LastHost,
    ) -> Result<Option<Routed<'a>>, Problem> {
        let authority = authority_of(request, last_host)?.map(without_port_80);
        let target = target_of(request);
        check_target(target)?;
        let routed_to = |destination, matched_by, rest, origin| {
            Routed::new(destination, request, matched_by, rest, origin)
        };
        let routed = |destination: &'a Destination, matched_by, rest: &str| {
            Some(
                match destination
                    .upstream
                    .hosts
                    .as_ref()
                    .map(|_| named_host::in_header(&request.headers, rest))
                {
                    None => routed_to(destination, matched_by, rest.to_owned(), None),
                    Some(Ok((origin, rest))) => {
                        routed_to(destination, MatchedBy::Url, rest, Some(Ok(origin)))
                    }
                    Some(Err(problem)) => {
                        routed_to(destination, MatchedBy::Url, rest.to_owned(), Some(Err(problem)))
                    }
                },
            )
        };
        // A request that a client meant for some other site must not take its credentials to an upstream.
        let foreign = request.version < Version::HTTP_2
            && request.uri.authority().is_some_and(|named| named.port_u16() != Some(listener.address.port()));

        let own = listener.upstream.as_ref();
        if let Some(authority) = authority.as_ref().filter(|_| own.is_none() || foreign)
            && let Some((destination, rest)) = self.by_host(authority, target, own)?
        {
            let routed = routed(destination, MatchedBy::Host, rest);
            return routed
                .filter(|routed| routed.route.by_head.endpoint.is_named_by(authority))
                .map(Some)
                .ok_or_else(|| self.not_found());
        }
        // A request that is addressed to retryd's own port is for no host, whatever a pattern says of its name.
        if let Some(authority) = authority.filter(|named| named.port_u16() != Some(listener.address.port()))
            && !request.headers.contains_key(named_host::URL)
            && let Some((destination, origin)) =
                self.by_pattern(|hosts| named_host::in_authority(&authority, request, hosts), own)?
        {
            return Ok(Some(routed_to(destination, MatchedBy::Host, target.to_owned(), Some(Ok(origin)))));
        }
        if foreign {
            return if self.other_hosts().is_some() { Ok(None) } else { Err(self.not_found()) };
        }
        if let Some(name) = own {
            // A reload can remove an upstream, but not its port.
            let destination = self.destinations.get(name).ok_or_else(|| self.not_found())?;
            return Ok(routed(destination, MatchedBy::OwnPort, target));
        }
        let target = target.strip_prefix('/').unwrap_or(target);
        let (name, rest) = target.split_at(target.find(['/', '?']).unwrap_or(target.len()));
        Ok(self.destinations.get(name).and_then(|destination| routed(destination, MatchedBy::Prefix, rest)))
    }

    /// The upstream on that host with the longest base path that `target` lies under.
    fn by_host<'a, 'r>(
        &'a self,
        authority: &Authority,
        target: &'r str,
        only: Option<&String>,
    ) -> Result<Option<(&'a Destination, &'r str)>, Problem> {
        let Some(host) = self.by_host.get(&*host_key(authority)) else { return Ok(None) };
        let places = host.by_base_path.candidates(path_of(target)).into_iter();
        let mut matches: Vec<_> = places
            .filter_map(|place| self.destinations.get_index(place))
            .filter_map(|(name, destination)| only.is_none_or(|only| only == name).then_some(destination))
            .filter_map(|destination| {
                let endpoints = destination.targets().map(|target| &target.endpoint);
                let named = endpoints.filter(|endpoint| endpoint.is_named_by(authority));
                Some((
                    destination,
                    named.filter_map(|endpoint| endpoint.strip_base(target)).min_by_key(|rest| rest.len())?,
                ))
            })
            .collect();
        matches.sort_by_key(|(_, rest)| rest.len());
        match matches[..] {
            [(first, rest), (second, other), ..] if rest.len() == other.len() => {
                Err(ambiguous(first, second))
            }
            _ => Ok(matches.first().copied()),
        }
    }

    /// The upstream whose `hosts` match most closely. `*` does not count, or it would take every request.
    fn by_pattern(
        &self,
        origin_for: impl Fn(&Hosts) -> Option<Origin>,
        only: Option<&String>,
    ) -> Result<Option<(&Destination, Origin)>, Problem> {
        let names = self.with_hosts.iter().filter(|name| only.is_none_or(|only| only == *name));
        let mut matches: Vec<_> = names
            .filter_map(|name| {
                let destination = self.destinations.get(name)?;
                let hosts = destination.upstream.hosts.as_ref()?;
                let origin = origin_for(hosts)?;
                Some((
                    hosts.patterns.closeness(&origin).filter(|closeness| *closeness > 0)?,
                    destination,
                    origin,
                ))
            })
            .collect();
        matches.sort_by_key(|(closeness, ..)| *closeness);
        match matches[..] {
            [.., (closeness, first, _), (other, second, _)] if closeness == other => {
                Err(ambiguous(first, second))
            }
            _ => Ok(matches.pop().map(|(_, destination, origin)| (destination, origin))),
        }
    }

    pub fn not_found(&self) -> Problem {
        const LISTED: usize = 20;
        let prefixes: Vec<_> =
            self.destinations.keys().take(LISTED).map(|name| format!("/{name}/")).collect();
        let more = if self.destinations.len() > LISTED { ", ..." } else { "" };
        let detail = format!(
            "No upstream matches this request. There are three ways in: a path prefix ({}{more}), an upstream's own \
             `listen` port, or a Host header or absolute URL that names an upstream's host.",
            prefixes.join(", ")
        );
        Problem::rejected(StatusCode::NOT_FOUND, detail)
    }
}

fn ambiguous(first: &Destination, second: &Destination) -> Problem {
    let detail = format!(
        "The upstreams `{}` and `{}` both call this host. Choose one by its path prefix or its own port.",
        first.upstream.name, second.upstream.name
    );
    Problem::rejected(StatusCode::NOT_FOUND, detail)
}

/// The schemes' own ports are left out, since a caller may or may not write them.
fn host_key(authority: &Authority) -> Cow<'_, str> {
    let key = match authority.port_u16() {
        Some(80 | 443) => authority.host(),
        _ => authority.as_str(),
    };
    if key.bytes().any(|byte| byte.is_ascii_uppercase()) {
        key.to_ascii_lowercase().into()
    } else {
        key.into()
    }
}

/// Callers speak plain HTTP, so `host:80` means `host`, even if the upstream there is on 443.
fn without_port_80(authority: Authority) -> Authority {
    authority.as_str().strip_suffix(":80").and_then(|host| host.parse().ok()).unwrap_or(authority)
}

fn authority_of(request: &Parts, last_host: &LastHost) -> Result<Option<Authority>, Problem> {
    let bad = || Problem::bad_request("A request needs exactly one valid Host header.");
    let mut hosts = request.headers.get_all(HOST).iter();
    match (request.uri.authority(), hosts.next(), hosts.next()) {
        (_, _, Some(_)) => Err(bad()),
        (Some(authority), ..) => Ok(Some(authority.clone())),
        (None, Some(host), _) => last_host.parse(host.as_bytes()).map(Some).ok_or_else(bad),
        (None, None, _) if request.version == Version::HTTP_11 => Err(bad()),
        (None, None, _) => Ok(None),
    }
}

fn target_of(request: &Parts) -> &str {
    request.uri.path_and_query().map_or("/", |target| target.as_str())
}

fn check_target(target: &str) -> Result<(), Problem> {
    if !target.starts_with(['/', '?']) {
        return Err(Problem::bad_request("The request's target must be a path or an absolute URL."));
    }
    if has_dot_segment(path_of(target)) {
        return Err(Problem::bad_request("A path cannot have `.` or `..` segments, plain or encoded."));
    }
    Ok(())
}
