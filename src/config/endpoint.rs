//! Where an upstream is and how to connect to it.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::uri::Authority;
use http::{HeaderValue, Uri};
use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use strum::{IntoStaticStr, VariantArray};

use super::node::{Node, Result, Source};
use super::tls::{TlsFiles, Verification, without_certificate};
use crate::net::address::AddressGuard;
use crate::net::origin::Origin;
use crate::net::query;
use crate::policy::Named;
use crate::text::digest::Digest;

/// The URL of a template, with a name that never resolves (RFC 6761).
const TEMPLATE: &str = "https://hosts.invalid";
/// How many TLS sessions are kept. rustls sets memory aside for all of them at once.
const SESSIONS_OF_ONE_HOST: usize = 16;
const SESSIONS_OF_MANY_HOSTS: usize = 256;
const NO_QUERY: &str = "a URL cannot have a query or a fragment. Put parameters in `query`";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Protocol {
    Http1,
    Http2,
}

pub struct Endpoint {
    /// Equal for endpoints whose connections are interchangeable, which are pooled under it across reloads.
    pub id: u64,
    /// Lower case, and without the brackets of an IPv6 address.
    pub host: String,
    pub port: u16,
    /// Without the port if that is the scheme's own.
    pub authority: Authority,
    pub host_header: HeaderValue,
    /// Empty, or starts with `/` and does not end with one.
    pub base_path: String,
    pub tls: Option<Tls>,
    pub protocol: Protocol,
    pub pool_idle: Duration,
    pub pool_max_age: Duration,
    /// Set if a caller named the host, whose addresses must then pass it.
    pub guard: Option<Arc<AddressGuard>>,
}

pub struct Tls {
    pub config: Arc<ClientConfig>,
    pub name: ServerName<'static>,
}

impl Endpoint {
    pub(super) fn read(settings: &Node, shows_certificate: bool, folder: &Path) -> Result<Self> {
        let url = settings.required("url")?;
        let uri = read_url(url)?;
        if uri.query().is_some() {
            return Err(url.error(NO_QUERY));
        }
        let tls = settings
            .get("tls")
            .map(|tls| tls.without(if shows_certificate { &[] } else { &["cert", "key"] }));
        Self::at(url, &uri, tls.as_ref(), settings, folder)
    }

    /// What the hosts of one upstream have in common.
    pub(super) fn template(settings: &Node, guard: &Arc<AddressGuard>, folder: &Path) -> Result<Self> {
        let uri = Uri::from_static(TEMPLATE);
        let (hosts, tls) = (settings.required("hosts")?, settings.get("tls"));
        let template = Self::at(hosts, &uri, tls, settings, folder)?;
        // A connection that passed one guard must not be reused under another.
        let id = Digest::default().with(template.id.to_le_bytes()).with(format!("{guard:?}")).finish();
        Ok(Self { id, guard: Some(Arc::clone(guard)), ..template })
    }

    /// The template for the hosts that no upstream calls. `blamed` is where a fault is reported.
    pub(super) fn for_other_hosts(blamed: &Node, guard: Option<Arc<AddressGuard>>) -> Result<Self> {
        let template =
            Self::with_built_in_settings(blamed, &Uri::from_static(TEMPLATE), None, Path::new(""))?;
        Ok(Self { guard, ..template })
    }

    /// For a request that is not its upstream's own, and so must not have that one's client certificate.
    pub fn without_identity(&self, protocol: Protocol) -> Self {
        let tls = self
            .tls
            .as_ref()
            .map(|Tls { config, name }| Tls { config: without_certificate(config), name: name.clone() });
        Self {
            id: Digest::default().with(self.id.to_le_bytes()).with(protocol.name()).finish(),
            host: self.host.clone(),
            authority: self.authority.clone(),
            host_header: self.host_header.clone(),
            base_path: String::new(),
            tls,
            protocol,
            guard: self.guard.clone(),
            ..*self
        }
    }

    /// This template's endpoint at one origin.
    pub fn at_origin(&self, origin: &Origin) -> Option<Self> {
        // With a secret key, nobody can choose a name that would share another host's pool.
        static IDS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let (host, authority) = (origin.bare_host().to_owned(), origin.authority());
        let tls = Tls { config: Arc::clone(&self.tls.as_ref()?.config), name: host.clone().try_into().ok()? };
        Some(Self {
            id: IDS.hash_one((self.id, origin.is_https, &authority)),
            host,
            port: origin.port,
            host_header: authority.parse().ok()?,
            authority: authority.try_into().ok()?,
            base_path: String::new(),
            tls: origin.is_https.then_some(tls),
            guard: self.guard.clone(),
            ..*self
        })
    }

    /// For a server that retryd calls on its own account. Also returns the URL's path and query.
    pub(super) fn read_own(url: &Node, tls: Option<&Node>, folder: &Path) -> Result<(Self, String)> {
        let uri = read_url(url)?;
        let endpoint = Self::with_built_in_settings(url, &uri, tls, folder)?;
        Ok((endpoint, query::append(uri.path(), uri.query().unwrap_or_default())))
    }

    fn with_built_in_settings(url: &Node, uri: &Uri, tls: Option<&Node>, folder: &Path) -> Result<Self> {
        let built_in = Node::parse(include_str!("defaults.toml"), Source::BuiltIn, folder)?;
        Self::at(url, uri, tls, built_in.required("defaults")?, folder)
    }

    fn at(url: &Node, uri: &Uri, files: Option<&Node>, settings: &Node, folder: &Path) -> Result<Self> {
        let secure = uri.scheme_str() == Some("https");
        let bracketed = uri.host().unwrap_or_default().to_ascii_lowercase();
        let default_port = if secure { 443 } else { 80 };
        let port = uri.port_u16().unwrap_or(default_port);
        let authority = if port == default_port { bracketed.clone() } else { format!("{bracketed}:{port}") };
        let host = bracketed.trim_matches(['[', ']']).to_owned();
        let bad_host = || url.error("the host is not a valid name or address. Check its spelling");
        let name = ServerName::try_from(host.clone()).map_err(|_| bad_host())?;
        let tls = match files {
            tls if secure => {
                let mut config =
                    TlsFiles::read(tls)?.client_config(Verification::IssuerAndName, url, folder)?;
                let sessions = if uri == TEMPLATE { SESSIONS_OF_MANY_HOSTS } else { SESSIONS_OF_ONE_HOST };
                config.resumption = Resumption::in_memory_sessions(sessions);
                Some(Tls { config: Arc::new(config), name })
            }
            Some(tls) => {
                return Err(tls.error("has no effect on an http:// url. Use https://, or remove `tls`"));
            }
            None => None,
        };
        let (pool_idle, pool_max_age) = read_pool(settings)?;
        let protocol: Protocol = settings.required("protocol")?.named()?;
        let pem = |key| files?.get(key)?.text().ok().and_then(|path| std::fs::read(folder.join(path)).ok());
        let id = Digest::default()
            .with(format!("{secure} {authority} {protocol:?} {pool_idle:?} {pool_max_age:?}"));
        Ok(Self {
            id: ["ca", "cert", "key"]
                .into_iter()
                .map(|key| pem(key).unwrap_or_default())
                .fold(id, Digest::with)
                .finish(),
            host,
            port,
            host_header: authority.parse().map_err(|_| bad_host())?,
            authority: authority.parse().map_err(|_| bad_host())?,
            base_path: uri.path().trim_end_matches('/').to_owned(),
            tls,
            protocol,
            pool_idle,
            pool_max_age,
            guard: None,
        })
    }

    pub fn has_origin_of(&self, other: &Self) -> bool {
        self.scheme() == other.scheme()
            && self.port == other.port
            && self.host.eq_ignore_ascii_case(&other.host)
    }

    pub fn is_at(&self, origin: &Origin) -> bool {
        self.tls.is_some() == origin.is_https && self.port == origin.port && self.host == origin.bare_host()
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// `host:port`, which names the circuit.
    pub fn origin(&self) -> String {
        format!("{}:{}", self.authority.host(), self.port)
    }

    /// With the scheme, which decides who else can read a secret.
    pub fn url_origin(&self) -> String {
        format!("{}://{}", self.scheme(), self.authority)
    }

    /// What follows the base path, if `path` lies under it.
    pub fn strip_base<'a>(&self, path: &'a str) -> Option<&'a str> {
        path.strip_prefix(&self.base_path).filter(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']))
    }

    /// Whether `authority` is this endpoint's. Without a port it stands for the scheme's own.
    pub fn is_named_by(&self, authority: &Authority) -> bool {
        authority.host().eq_ignore_ascii_case(self.authority.host())
            && authority.port_u16().map_or(self.authority.port().is_none(), |port| port == self.port)
    }
}

pub(super) fn read_pool(settings: &Node) -> Result<(Duration, Duration)> {
    let pool = settings.required("pool")?.table(&["idle", "max_age"])?;
    Ok((pool.required("idle")?.duration()?, pool.required("max_age")?.duration()?))
}

/// The messages never quote the URL, which may hold a secret.
fn read_url(url: &Node) -> Result<Uri> {
    let text = url.text()?.trim();
    if text.contains(['{', '}']) {
        return Err(url.error(
            "a `url` has no placeholders; those belong in the `path` of `verify` or `fallback`. \
             For many hosts use `hosts`, or write a variable as ${NAME}",
        ));
    }
    let malformed =
        || url.error("expected a URL such as \"https://api.example.com\", with http:// or https://");
    let uri: Uri = text.parse().map_err(|_| malformed())?;
    let authority = uri.authority().filter(|_| matches!(uri.scheme_str(), Some("http" | "https")));
    let authority = authority.ok_or_else(malformed)?;
    if authority.as_str().contains('@') {
        return Err(url.error("a URL cannot carry a user name or password. Set Authorization in `headers`, or for a collector in OTEL_EXPORTER_OTLP_HEADERS"));
    }
    if authority.as_str() != authority.host() && authority.port_u16().is_none_or(|port| port == 0) {
        return Err(url.error("the port must be a number from 1 to 65535"));
    }
    if text.contains('#') {
        return Err(url.error(NO_QUERY));
    }
    Ok(uri)
}
