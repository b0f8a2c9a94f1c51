//! The groups that a request belongs to: its tenant, its endpoint, its limiter's scope and its copies.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::{Call, LARGEST_READ_BODY};
use crate::config::{Policy, Route, ScopePart, Secrets, ThrottleScope};
use crate::net::query;
use crate::policy::admission::Scope;
use crate::policy::credentials::{CredentialKind, credential_kind};
use crate::policy::identity::{self, Identity};
use crate::text::digest::Digest;
use crate::text::json::Json;

/// How much of a body tells one request from another.
const FINGERPRINTED_BYTES: usize = 16 * 1024;

/// The groups that a request belongs to.
pub struct RequestKey {
    pub identity: Identity,
    pub scope: Option<Scope>,
}

impl Call {
    pub async fn key(&self, route: &Arc<Route>) -> RequestKey {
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
        RequestKey { identity, scope: self.scope(&route.policy, identity.key) }
    }

    pub fn identity(&self, route: &Route) -> Identity {
        let endpoint = identity::endpoint(self.method.as_str(), self.path());
        // An upstream has one set of credentials for each tenant, so each tenant spends its own limits.
        let tenant = self.tenant(&route.secrets);
        Identity { tenant, key: tenant, endpoint, fingerprint: 0 }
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

    fn scope(&self, policy: &Policy, key: u64) -> Option<Scope> {
        let parts = match &policy.throttle.scope {
            ThrottleScope::None => return None,
            ThrottleScope::Auto => return Some(Scope { id: key, is_stated: false }),
            ThrottleScope::Parts(parts) => parts,
        };
        let id = parts.iter().fold(Digest::default(), |digest, part| match part {
            ScopePart::Tenant => digest.with(key.to_le_bytes()),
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
        Some(Scope { id: id.finish(), is_stated: true })
    }

    /// Equal for copies of one request. Those in different scopes are no copies.
    pub fn fingerprint(&self, key: &RequestKey) -> u64 {
        let body = self.payload.in_memory().unwrap_or_default();
        let start = body.get(..FINGERPRINTED_BYTES).unwrap_or(body);
        Digest::default()
            .with(key.identity.tenant.to_le_bytes())
            .with(key.scope.map_or(0, |scope| scope.id).to_le_bytes())
            .with(self.method.as_str())
            .with(&self.target)
            .with(body.len().to_le_bytes())
            .with(start)
            .finish()
    }
}

/// A glance at each of a request's few names costs less than hashing this one.
fn has_header(headers: &HeaderMap, name: &HeaderName) -> bool {
    headers.keys().any(|own| own == name)
}
