//! `hosts`: an upstream whose callers name the host.

use std::net::IpAddr;
use std::sync::Arc;

use http::header::USER_AGENT;
use ipnet::IpNet;

use super::auth::{Auth, AwsKeys, AwsSigV4};
use super::node::{Node, Result};
use super::secrets::Secrets;
use crate::net::address::AddressGuard;
use crate::net::origin::{HostPattern, HostPatterns, Origin};

/// The keys that mean something only beside `hosts`.
const DEPENDENT_KEYS: [&str; 3] = ["allow_networks", "allow_http", "max_hosts"];

pub struct Hosts {
    pub patterns: HostPatterns,
    pub allow_http: bool,
    pub guard: Arc<AddressGuard>,
    /// How many hosts' circuits and limits are kept.
    pub max_hosts: usize,
}

impl Hosts {
    /// `own` is what the user wrote for the upstream, and `settings` has the other layers too.
    pub(super) fn read(own: &Node, settings: &Node) -> Result<Option<Self>> {
        let Some(hosts) = own.get("hosts") else {
            return match DEPENDENT_KEYS.iter().find_map(|key| own.get(key)) {
                Some(stray) => Err(stray.error("has no effect without `hosts`. Remove it")),
                None => Ok(None),
            };
        };
        let routes = own.get("routes").map_or(&[][..], Node::items);
        if let Some(url) = [own].into_iter().chain(routes).find_map(|table| table.get("url")) {
            return Err(url.error("with `hosts`, each request names its own host. Remove `url` or `hosts`"));
        }
        let pattern = |node: &Node| {
            node.parsed(
                "a host such as \"api.example.com\", \"*.example.com\" or \"*\", with no scheme or path",
                HostPattern::parse,
            )
        };
        Ok(Some(Self {
            patterns: hosts.some_items()?.iter().map(pattern).collect::<Result<_>>()?,
            allow_http: settings.required("allow_http")?.flag()?,
            guard: read_guard(settings)?,
            max_hosts: settings.required("max_hosts")?.number(1..=1_000_000)?,
        }))
    }

    /// Why a request may not go there, if it may not. Its address is checked when that is known.
    pub fn refuses(&self, origin: &Origin) -> Option<String> {
        if self.patterns.closeness(origin).is_none() {
            return Some(format!("{} matches none of this upstream's `hosts`", origin.authority()));
        }
        (!origin.is_https && !self.allow_http)
            .then(|| "it is plain HTTP, and `allow_http` is not set".to_owned())
    }

    /// With `*`, whoever can name a host would be sent whatever retryd adds to requests.
    pub(super) fn check_secrets(&self, secrets: &Secrets, settings: &Node) -> Result<()> {
        if !self.patterns.has_any_host() {
            return Ok(());
        }
        let refuse = |node: &Node, what: &str, remedy: &str| {
            Err(node.error(format!(
                "with hosts = [\"*\"], {what} would be sent to any host that a caller names. {remedy}"
            )))
        };
        const NARROW: &str = "List the hosts that may have it, or remove it";
        match secrets.auth.as_deref() {
            None
            | Some(
                Auth::StandardWebhooks(_)
                | Auth::AwsSigV4(AwsSigV4 { keys: Some(AwsKeys { session_token: None, .. }), .. }),
            ) => {}
            Some(Auth::AwsSigV4(_)) => {
                return refuse(settings.required("auth")?, "an AWS session token", NARROW);
            }
            Some(Auth::OAuth2(_)) => return refuse(settings.required("auth")?, "the OAuth token", NARROW),
        }
        for (name, value) in settings.entries_of("headers")?.iter().chain(settings.entries_of("query")?) {
            if secrets.is_credential(name) {
                return refuse(value, "this credential", NARROW);
            }
            if value.is_expanded() && USER_AGENT != name.as_str() {
                return refuse(value, "this variable", "If it is no secret, write its value out");
            }
        }
        Ok(())
    }
}

pub(super) fn read_guard(settings: &Node) -> Result<Arc<AddressGuard>> {
    Ok(Arc::new(AddressGuard { allowed: settings.each("allow_networks", read_network)? }))
}

fn read_network(node: &Node) -> Result<IpNet> {
    node.parsed("a network such as \"10.20.0.0/16\", or one IP address", |text| {
        text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
    })
}
