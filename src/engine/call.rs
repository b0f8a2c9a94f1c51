//! A request as the engine holds it, and as it goes out on each attempt.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HOST};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri};
use percent_encoding::percent_decode_str;

use super::Target;
use super::gate::RequestKey;
use crate::config::{
    Caller, Endpoint, Field, Policy, Route, ScopePart, Secrets, SigningSecret, ThrottleScope,
};
use crate::policy::credentials::{CredentialKind, credential_kind};
use crate::policy::digest::Digest;
use crate::policy::identity::{self, Identity};
use crate::policy::json::{Json, Unreadable};
use crate::policy::limiter::Scope;
use crate::policy::origin::Origin;
use crate::policy::query;
use crate::policy::request::Progress;
use crate::policy::share::Share;
use crate::policy::write::RepeatSafety;
use crate::telemetry::Subject;
use crate::transport::{Cause, Failure, Payload, Spelling, Upload};

/// How much of a body tells one request from another.
const FINGERPRINTED_BYTES: usize = 16 * 1024;
/// As large as the largest request that model APIs take.
pub const LARGEST_READ_BODY: u64 = 32 << 20;

#[derive(Clone, Default)]
pub struct Call {
    pub method: Method,
    /// The path and query below the upstream's base path. The path may be empty.
    pub target: String,
    /// End-to-end fields only, but for those that ask for an upgrade or trailers.
    pub headers: HeaderMap,
    pub spelling: Option<Spelling>,
    pub payload: Payload,
    pub upgrade: bool,
    /// From `Retryd-Signing-Secret`.
    pub signing_secrets: Vec<SigningSecret>,
    pub caller: Option<Arc<Caller>>,
    /// The host that it names, if its upstream has `hosts`.
    pub origin: Option<Origin>,
}

impl Call {
    pub fn path(&self) -> &str {
        path_of(&self.target)
    }

    pub fn query(&self) -> &str {
        self.target.split_once('?').map_or("", |(_, query)| query)
    }

    pub fn caller_name(&self) -> Option<&str> {
        self.caller.as_ref().map(|caller| caller.name.as_str())
    }

    pub fn owner(&self) -> Option<&str> {
        self.caller.as_ref()?.owner()
    }

    pub fn subject<'a>(&'a self, target: &'a Target) -> Subject<'a> {
        Subject {
            route: Some(&target.metrics),
            line: Some((&self.method, self.path())),
            headers: &self.headers,
            is_https: false,
            caller: self.caller_name(),
            host: self.origin.as_ref(),
        }
    }

    pub(super) fn share(&self) -> Share {
        self.caller.as_ref().map(|caller| caller.share).unwrap_or_default()
    }

    /// The values in one place of the request, as they were sent.
    pub fn values<'a>(&'a self, field: &'a Field) -> impl Iterator<Item = &'a [u8]> {
        let (headers, parameters) = match field {
            Field::Header(name) => (Some(self.headers.get_all(name).iter().map(HeaderValue::as_bytes)), None),
            Field::Query(name) => {
                let named = query::parameters(self.query()).filter(move |parameter| parameter.name == *name);
                (None, Some(named.filter_map(|parameter| parameter.raw_value())))
            }
        };
        headers.into_iter().flatten().chain(parameters.into_iter().flatten().map(str::as_bytes))
    }

    /// The body, if it is JSON and small enough to be in memory.
    pub fn json(&self) -> Option<Json<'_>> {
        Json::parse(self.payload.in_memory()?).ok()
    }

    /// The whole body, to be read as JSON. A large one should be read in [`Self::inspect`].
    pub fn plain_body(&self, limit: u64) -> Result<Cow<'_, [u8]>, Unreadable> {
        if self.headers.get(CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
            return Err(Unreadable::Compressed);
        }
        self.payload.whole(limit).ok_or(Unreadable::TooLarge)
    }

    pub fn is_form(&self) -> bool {
        let kind = self.headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        kind.is_some_and(|kind| kind.to_ascii_lowercase().starts_with("application/x-www-form-urlencoded"))
    }

    /// The body, if it is a form and small enough to be in memory.
    pub fn form(&self) -> Option<&str> {
        str::from_utf8(self.payload.in_memory().filter(|_| self.is_form())?).ok()
    }

    pub fn only_reads(&self, policy: &Policy) -> bool {
        (self.method.is_safe() && policy.trust_method) || policy.read_only
    }

    pub fn is_idempotent(&self, policy: &Policy) -> bool {
        self.method.is_idempotent() && policy.trust_method
    }

    pub fn has_key(&self, policy: &Policy, progress: &Progress) -> bool {
        progress.generated_key.is_some()
            || self.headers.get(&policy.idempotency.header).is_some_and(|key| !key.is_empty())
    }

    pub fn repeat_safety(&self, policy: &Policy, progress: &Progress) -> RepeatSafety {
        let key = &policy.idempotency;
        let key_lifetime = || (key.honored && self.has_key(policy, progress)).then_some(key.lifetime);
        RepeatSafety::of(
            self.is_idempotent(policy) || policy.safe_to_repeat || policy.read_only,
            key_lifetime,
        )
    }

    pub(super) async fn key(&self, route: &Arc<Route>) -> RequestKey {
        let reads_body = |part: &ScopePart| matches!(part, ScopePart::Json(_));
        if matches!(&route.policy.throttle.scope, ThrottleScope::Parts(parts) if parts.iter().any(reads_body))
        {
            let route = Arc::clone(route);
            return Box::pin(self.inspect(move |call| call.read_key(&route))).await;
        }
        self.read_key(route)
    }

    fn read_key(&self, route: &Route) -> RequestKey {
        let identity = self.identity(route);
        RequestKey { identity, scope: self.scope(&route.policy, identity.tenant) }
    }

    pub(super) fn identity(&self, route: &Route) -> Identity {
        let endpoint = identity::endpoint(self.method.as_str(), self.path());
        Identity { tenant: self.tenant(&route.secrets), endpoint, fingerprint: 0 }
    }

    /// If nothing that the configuration knows of says who is calling, what looks like a credential does.
    fn tenant(&self, secrets: &Secrets) -> u64 {
        let mut listed = self.tenant_values(secrets).peekable();
        if listed.peek().is_some() || secrets.tenant.is_some() || secrets.supplies_credential {
            return listed.fold(Digest::default(), Digest::with).finish();
        }
        let names_caller = |name: &str, in_header| match credential_kind(name) {
            Some(CredentialKind::Token) => true,
            Some(CredentialKind::KeyOrId) => in_header,
            Some(CredentialKind::Signature) | None => false,
        };
        let headers = self.headers.iter().filter(|(name, _)| names_caller(name.as_str(), true));
        let query = query::parameters(self.query()).filter(|parameter| names_caller(&parameter.name, false));
        let values =
            headers.map(|(_, value)| value.as_bytes()).chain(query.map(|parameter| parameter.raw.as_bytes()));
        values.fold(Digest::default(), Digest::with).finish()
    }

    /// The values of `tenant`, or else of the listed credentials.
    pub fn tenant_values<'a>(&'a self, secrets: &'a Secrets) -> impl Iterator<Item = &'a [u8]> {
        let named = secrets.tenant.as_ref().filter(|field| self.values(field).next().is_some());
        let fields = named.map_or(&secrets.credentials[..], std::slice::from_ref);
        let has_query = self.target.contains('?');
        let present = fields
            .iter()
            .filter(move |field| field.header().map_or(has_query, |name| has_header(&self.headers, name)));
        // A credential that the configuration replaces never reaches the upstream, so it names nobody.
        let counted = present.filter(move |field| named.is_some() || !secrets.replaces(field));
        counted.flat_map(|field| self.values(field))
    }

    fn scope(&self, policy: &Policy, tenant: u64) -> Option<Scope> {
        let parts = match &policy.throttle.scope {
            ThrottleScope::None => return None,
            ThrottleScope::Auto => return Some(Scope { key: tenant, is_stated: false }),
            ThrottleScope::Parts(parts) => parts,
        };
        let key = parts.iter().fold(Digest::default(), |digest, part| match part {
            ScopePart::Tenant => digest.with(tenant.to_le_bytes()),
            ScopePart::Path => digest.with(self.method.as_str()).with(self.path()),
            ScopePart::Endpoint => {
                digest.with(identity::endpoint(self.method.as_str(), self.path()).to_le_bytes())
            }
            ScopePart::Segment(name) => digest.with(
                self.path().split('/').skip_while(|segment| segment != name).nth(1).unwrap_or_default(),
            ),
            ScopePart::Header(name) => {
                digest.with(self.headers.get(name).map_or(&[][..], HeaderValue::as_bytes))
            }
            ScopePart::Bucket(name) => digest.with(name),
            ScopePart::Form(name) => {
                digest.with(self.form().and_then(|form| query::only_value(form, name)).unwrap_or_default())
            }
            ScopePart::Json(path) => {
                let body = self.plain_body(LARGEST_READ_BODY).unwrap_or_default();
                let found = Json::parse(&body).ok().and_then(|json| path.first(json));
                digest.with(found.map(Json::text).unwrap_or_default().as_bytes())
            }
        });
        Some(Scope { key: key.finish(), is_stated: true })
    }

    /// Equal for copies of one request. Those in different scopes are no copies.
    pub(super) fn fingerprint(&self, key: &RequestKey) -> u64 {
        let body = self.payload.in_memory().unwrap_or_default();
        let start = body.get(..FINGERPRINTED_BYTES).unwrap_or(body);
        Digest::default()
            .with(key.identity.tenant.to_le_bytes())
            .with(key.scope.map_or(0, |scope| scope.key).to_le_bytes())
            .with(self.method.as_str())
            .with(&self.target)
            .with(body.len().to_le_bytes())
            .with(start)
            .finish()
    }

    /// Makes the request for one attempt. The configured headers and parameters are added only here, so they are
    /// never part of what is kept.
    pub(super) fn prepare(
        &self,
        Target { route, endpoint, .. }: &Target,
        secrets: &Secrets,
        generated_key: Option<&HeaderValue>,
        body: Upload,
    ) -> Result<Request<Upload>, Failure> {
        let uri = Uri::from_maybe_shared(Bytes::from(self.full_target(endpoint, secrets)));
        let mut request = Request::new(body);
        *request.uri_mut() = uri.map_err(|error| Failure::not_sent(Cause::Caller, error))?;
        *request.method_mut() = self.method.clone();
        self.spelling.clone().map(|spelling| request.extensions_mut().insert(spelling));
        let headers = request.headers_mut();
        headers.clone_from(&self.headers);
        headers.insert(HOST, endpoint.host_header.clone());
        // A TRACE is echoed back, secrets and all.
        if self.method != Method::TRACE {
            for (name, value) in &secrets.headers {
                headers.insert(name, value.clone());
            }
        }
        if self.payload.has_trailers() {
            headers.remove(CONTENT_LENGTH);
        } else if self.payload.is_kept()
            && self.payload.least_len() == 0
            && [Method::POST, Method::PUT, Method::PATCH].contains(&self.method)
        {
            // hyper would send no length, which some servers answer with 411.
            headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
        if let Some(key) = generated_key {
            headers.insert(&route.policy.idempotency.header, key.clone());
        }
        Ok(request)
    }

    /// For `/` at the endpoint's host, with nothing of the configuration's.
    pub(super) fn bare_request(&self, endpoint: &Endpoint) -> Request<Upload> {
        let mut request = Request::new(self.payload.upload().0);
        *request.method_mut() = self.method.clone();
        request.headers_mut().insert(HOST, endpoint.host_header.clone());
        request
    }

    fn full_target(&self, endpoint: &Endpoint, secrets: &Secrets) -> String {
        let base = if endpoint.base_path.is_empty() && !self.target.starts_with('/') {
            "/"
        } else {
            &endpoint.base_path
        };
        if secrets.query.is_empty() || self.method == Method::TRACE {
            return [base, &self.target].concat();
        }
        let path = [base, self.target.split('?').next().unwrap_or_default()].concat();
        query::append(&query::append(&path, &secrets.unreplaced(self.query())), &secrets.encoded_query())
    }
}

/// The path of a request target; `/` if it is empty.
pub fn path_of(target: &str) -> &str {
    let path = &target[..target.bytes().position(|byte| byte == b'?').unwrap_or(target.len())];
    if path.is_empty() { "/" } else { path }
}

/// A glance at each of a request's few names costs less than hashing this one.
fn has_header(headers: &HeaderMap, name: &HeaderName) -> bool {
    headers.keys().any(|own| own == name)
}

/// Servers differ in what they take for a separator, so for `..` every reading counts. A `.` cannot leave the base
/// path, and counts only as a whole segment.
pub fn has_dot_segment(path: &str) -> bool {
    if memchr::memchr2(b'.', b'%', path.as_bytes()).is_none() {
        return false;
    }
    let decoded: Cow<'_, [u8]> = percent_decode_str(path).into();
    let mut names = decoded
        .split(|byte| matches!(byte, b'/' | b'\\'))
        .filter_map(|segment| segment.split(|byte| *byte == b';').next());
    names.any(|name| name == b"..")
        || path.split('/').any(|segment| segment == "." || segment.eq_ignore_ascii_case("%2e"))
}
