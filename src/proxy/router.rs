//! Finds the upstream that a request is for: by its port, its host or its path's prefix.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use http::header::HOST;
use http::request::Parts;
use http::uri::Authority;
use http::{Method, StatusCode, Version};

use super::named_host;
use super::problem::Problem;
use crate::config::AllowedOrigins;
use crate::engine::{Destination, Destinations, RouteMatch};
use crate::net::origin::Origin;
use crate::net::path::{has_dot_segment, path_of};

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
    /// Upstreams' names, by the hosts that they call.
    by_host: HashMap<String, Vec<String>>,
    /// The names of those that have `hosts`.
    with_hosts: Vec<String>,
}

impl Router {
    pub fn new(destinations: Arc<Destinations>, allow_origins: AllowedOrigins) -> Self {
        let mut by_host: HashMap<String, Vec<String>> = HashMap::new();
        let mut with_hosts = Vec::new();
        for (name, destination) in destinations.iter() {
            if destination.upstream.hosts.is_some() {
                with_hosts.push(name.clone());
                continue;
            }
            for target in destination.targets() {
                let names = by_host.entry(host_key(&target.endpoint.authority).into()).or_default();
                if !names.contains(name) {
                    names.push(name.clone());
                }
            }
        }
        Self { destinations, allow_origins, by_host, with_hosts }
    }

    /// `Ok(None)` is a request for retryd itself that matches no upstream.
    pub fn route<'a>(
        &'a self,
        request: &Parts,
        listener: &ListenerInfo,
        last_host: &LastHost,
    ) -> Result<Option<Routed<'a>>, Problem> {
        let authority = authority_of(request, last_host)?.map(without_port_80);
        let target = request.uri.path_and_query().map_or("/", |target| target.as_str());
        check_target(request, target)?;
        let routed_to = |destination: &'a Destination, matched_by, rest: String, origin| Routed {
            destination,
            route: destination.match_head(&request.method, path_of(&rest), &request.headers),
            matched_by,
            rest,
            origin,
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
            && let Some((destination, origin)) = self.by_pattern(&authority, request, own)?
        {
            return Ok(Some(routed_to(destination, MatchedBy::Host, target.to_owned(), Some(Ok(origin)))));
        }
        if foreign {
            return Err(self.not_found());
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
        let Some(names) = self.by_host.get(&*host_key(authority)) else { return Ok(None) };
        let destinations = names.iter().filter(|name| only.is_none_or(|only| only == *name));
        let mut matches: Vec<_> = destinations
            .filter_map(|name| self.destinations.get(name))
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
        authority: &Authority,
        request: &Parts,
        only: Option<&String>,
    ) -> Result<Option<(&Destination, Origin)>, Problem> {
        let names = self.with_hosts.iter().filter(|name| only.is_none_or(|only| only == *name));
        let mut matches: Vec<_> = names
            .filter(|_| !request.headers.contains_key(named_host::URL))
            .filter_map(|name| {
                let destination = self.destinations.get(name)?;
                let hosts = destination.upstream.hosts.as_ref()?;
                let origin = named_host::in_authority(authority, request, hosts)?;
                Some((hosts.closeness(&origin).filter(|closeness| *closeness > 0)?, destination, origin))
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

fn check_target(request: &Parts, target: &str) -> Result<(), Problem> {
    if request.method == Method::CONNECT {
        let detail = "retryd does not open tunnels: it cannot see the requests inside one, so it could not retry them. \
                      Call the upstream with an http:// URL, and retryd adds TLS.";
        return Err(Problem::rejected(StatusCode::METHOD_NOT_ALLOWED, detail));
    }
    if !target.starts_with(['/', '?']) {
        return Err(Problem::bad_request("The request's target must be a path or an absolute URL."));
    }
    if has_dot_segment(path_of(target)) {
        return Err(Problem::bad_request("A path cannot have `.` or `..` segments, plain or encoded."));
    }
    Ok(())
}
