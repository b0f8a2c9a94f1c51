//! What retryd adds to an upstream's requests, and where callers put their own credentials.

use std::path::Path;
use std::sync::Arc;

use http::header::USER_AGENT;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::auth::{Auth, RESERVED_HEADERS};
use super::node::{Node, Result};
use crate::net::query;
use crate::policy::credentials::looks_like_credential;
use crate::text::digest::Digest;
use crate::text::interner::Interner;

/// Everything but the unreserved characters of RFC 3986.
pub const URL_COMPONENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

const USUAL_HEADERS: [&str; 8] = [
    "authorization",
    "cookie",
    "x-api-key",
    "api-key",
    "apikey",
    "x-auth-token",
    "x-access-token",
    "private-token",
];
const USUAL_PARAMETERS: [&str; 7] =
    ["key", "api_key", "apikey", "api-key", "access_token", "token", "client_secret"];

/// A place in a request.
#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    Header(HeaderName),
    Query(String),
}

impl Field {
    pub fn name(&self) -> &str {
        match self {
            Self::Header(name) => name.as_str(),
            Self::Query(name) => name,
        }
    }

    pub fn header(&self) -> Option<&HeaderName> {
        if let Self::Header(name) = self { Some(name) } else { None }
    }

    pub fn is_parameter(&self, name: &str) -> bool {
        matches!(self, Self::Query(own) if own.eq_ignore_ascii_case(name))
    }
}

#[derive(Clone)]
pub struct Secrets {
    /// Set at each attempt, in place of the caller's.
    pub headers: HeaderMap,
    /// Names and values, not encoded, that are set in the same way.
    pub query: Vec<(String, String)>,
    /// Applied after those, to the request as it is sent.
    pub auth: Option<Arc<Auth>>,
    /// One of those three is a credential, so every caller uses the same account.
    pub supplies_credential: bool,
    /// One of them is a credential or a signing secret, or comes from a variable and so may be.
    pub has_secret: bool,
    /// Equal for equal `headers`, `query` and `auth`.
    pub id: u64,
    /// For one of an upstream's `keys`: the places from which a caller's own credentials are removed.
    pub cleared: Vec<Field>,
    /// Where callers put their own credentials.
    pub credentials: Arc<Vec<Field>>,
    /// Tells tenants apart, in place of the credentials.
    pub tenant: Option<Field>,
}

impl Secrets {
    pub(super) fn read(settings: &Node, folder: &Path) -> Result<Self> {
        let query = settings
            .entries_of("query")?
            .iter()
            .map(|(name, value)| Ok((name.clone(), value.text()?.to_owned())));

        let added = ["headers", "query", "auth"].into_iter().filter_map(|key| settings.get(key));
        let mut secrets = Self {
            supplies_credential: false,
            has_secret: false,
            id: added.fold(Digest::default(), |digest, node| node.digest(digest)).finish(),
            headers: read_headers(settings.get("headers"))?,
            query: query.collect::<Result<_>>()?,
            auth: Auth::read(settings, folder)?.map(Arc::new),
            cleared: Vec::new(),
            credentials: read_credentials(settings)?,
            tenant: settings.optional("tenant", |tenant| {
                let field = read_field(tenant)?;
                field.header().map_or(Ok(()), |name| tenant.check_readable(name)).map(|()| field)
            })?,
        };
        if let Some(Auth::OAuth2(client)) = secrets.auth.as_deref() {
            Arc::make_mut(&mut secrets.credentials).extend(
                client
                    .headers
                    .iter()
                    .filter(|name| !USUAL_HEADERS.contains(&name.as_str()))
                    .cloned()
                    .map(Field::Header),
            );
        }
        for (name, value) in settings.entries_of("headers")? {
            if secrets.auth_headers().iter().any(|own| own.as_str().eq_ignore_ascii_case(name)) {
                return Err(value.error("`auth` sets this header. Remove one of the two"));
            }
        }
        let supplies_credential = secrets.supplied_credentials().next().is_some()
            || matches!(secrets.auth.as_deref(), Some(Auth::OAuth2(_) | Auth::AwsSigV4(_)));
        secrets.supplies_credential = supplies_credential;
        let mut values = settings.entries_of("headers")?.iter().chain(settings.entries_of("query")?);
        secrets.has_secret = supplies_credential
            || matches!(secrets.auth.as_deref(), Some(Auth::StandardWebhooks(own)) if !own.is_empty())
            || values.any(|(name, value)| value.is_expanded() && USER_AGENT != name.as_str());
        Ok(secrets)
    }

    /// For a route with `send_credentials = false`.
    pub(super) fn withheld(&self) -> Self {
        Self {
            headers: HeaderMap::new(),
            query: Vec::new(),
            auth: None,
            supplies_credential: false,
            has_secret: false,
            cleared: Vec::new(),
            id: 0,
            ..self.clone()
        }
    }

    pub fn adds_any(&self) -> bool {
        !self.headers.is_empty() || !self.query.is_empty() || self.auth.is_some()
    }

    /// The values of the configured headers and parameters that are credentials, without a scheme such as `Bearer`.
    pub fn supplied_credentials(&self) -> impl Iterator<Item = &[u8]> {
        let headers =
            self.headers.iter().map(|(name, value)| (name.as_str(), without_scheme(value.as_bytes())));
        let query = self.query.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
        headers.chain(query).filter(|(name, _)| self.is_credential(name)).map(|(_, value)| value)
    }

    pub fn is_credential(&self, name: &str) -> bool {
        self.lists(name) || looks_like_credential(name)
    }

    /// Reads the name of a header that may go from or to another origin.
    pub(super) fn shareable_header(&self, node: &Node) -> Result<HeaderName> {
        let name = node.header_name()?;
        if name.as_str().contains('*') {
            return Err(node.error("`*` is no wildcard here. List each header"));
        }
        if self.is_credential(name.as_str()) || RESERVED_HEADERS.contains(&name.as_str()) {
            return Err(node.error(
                "a credential, or a header of the connection, cannot go to another origin. Remove it",
            ));
        }
        Ok(name)
    }

    fn auth_headers(&self) -> &[HeaderName] {
        self.auth.as_deref().map_or(&[], Auth::headers)
    }

    /// The headers of which the caller's own values are never sent.
    pub fn replaced_headers(&self) -> impl Iterator<Item = &HeaderName> {
        self.headers.keys().chain(self.auth_headers()).chain(self.cleared.iter().filter_map(Field::header))
    }

    pub fn replaces(&self, field: &Field) -> bool {
        match field {
            Field::Header(name) => self.replaced_headers().any(|replaced| replaced == name),
            Field::Query(name) => self.replaces_parameter(name),
        }
    }

    fn replaces_parameter(&self, name: &str) -> bool {
        self.query.iter().any(|(configured, _)| configured == name)
            || self.cleared.iter().any(|field| field.is_parameter(name))
    }

    /// Whether `credentials` has a header or a parameter of this name.
    pub fn lists(&self, name: &str) -> bool {
        self.credentials.iter().any(|field| field.name().eq_ignore_ascii_case(name))
    }

    /// Whether that or `query` has it.
    pub fn names_credential(&self, name: &str) -> bool {
        self.lists(name) || self.query.iter().any(|(own, _)| own.eq_ignore_ascii_case(name))
    }

    /// A caller's query without the parameters that the configured ones replace.
    pub fn unreplaced(&self, query: &str) -> String {
        query::without(query, |parameter| self.replaces_parameter(&parameter.name))
    }

    pub fn encoded_query(&self) -> String {
        let encode = |text| utf8_percent_encode(text, URL_COMPONENT);
        let pairs = self.query.iter().map(|(name, value)| format!("{}={}", encode(name), encode(value)));
        pairs.collect::<Vec<_>>().join("&")
    }
}

/// `TOKEN` for `Bearer TOKEN`.
pub fn without_scheme(value: &[u8]) -> &[u8] {
    value.rsplit(|byte| *byte == b' ').next().unwrap_or(value)
}

pub(super) fn read_headers(table: Option<&Node>) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in table.map_or(Ok(&[][..]), Node::entries)? {
        let (name, value) = read_header(name, value)?;
        headers.insert(name, value);
    }
    Ok(headers)
}

fn read_header(name: &str, node: &Node) -> Result<(HeaderName, HeaderValue)> {
    let name: HeaderName = name
        .parse()
        .map_err(|_| node.error("not a header name. Use letters, digits and `-`, with no colon"))?;
    if RESERVED_HEADERS.contains(&name.as_str()) {
        return Err(node.error("retryd sets this header itself. Remove it"));
    }
    let mut value = HeaderValue::from_str(node.text()?.trim())
        .map_err(|_| node.error("the value holds a line break or another control character. Remove that"))?;
    value.set_sensitive(true);
    Ok((name, value))
}

fn read_credentials(settings: &Node) -> Result<Arc<Vec<Field>>> {
    static LISTS: Interner<Vec<Field>> = Interner::new();
    LISTS.get_or_make(settings.digest_of(&["credentials"]), || {
        let mut credentials = settings.each("credentials", read_field)?;
        credentials.extend(USUAL_HEADERS.map(|name| Field::Header(HeaderName::from_static(name))));
        credentials.extend(USUAL_PARAMETERS.map(|name| Field::Query(name.to_owned())));
        Ok(credentials)
    })
}

fn read_field(field: &Node) -> Result<Field> {
    field.parsed("\"header:NAME\" or \"query:NAME\"", |text| match text.split_once(':')? {
        ("header", name) => name.trim().parse().ok().map(Field::Header),
        ("query", name) if !name.trim().is_empty() => Some(Field::Query(name.trim().to_owned())),
        _ => None,
    })
}
