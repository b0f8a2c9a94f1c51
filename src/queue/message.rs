//! A delivery's request and reply, between their live and their stored forms.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, HOST, TRAILER};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use serde::{Deserialize, Serialize};

use super::decoded::Decoded;
use super::redact::Redactor;
use super::seal::Sealer;
use crate::call::{Call, Tenant};
use crate::config::{Secrets, SigningSecret};
use crate::engine::Target;
use crate::net::origin::Origin;
use crate::net::query::parameters;
use crate::policy::credentials::looks_like_credential;
use crate::text::body::BodyCopy;

/// Names and values. Each byte of a value is one character, so that any header fits in JSON.
type Fields = Vec<(String, String)>;

#[derive(Clone)]
pub struct SealedRequest {
    pub path: String,
    pub envelope: Vec<u8>,
    pub body: Bytes,
}

#[derive(Default)]
pub struct SealedContents {
    pub request: Option<SealedRequest>,
    /// Set if the request has been edited.
    pub original: Option<SealedRequest>,
    pub reply: Option<Vec<u8>>,
}

fn fields_of(headers: &HeaderMap) -> Fields {
    let text = |value: &HeaderValue| value.as_bytes().iter().copied().map(char::from).collect();
    headers.iter().map(|(name, value)| (name.to_string(), text(value))).collect()
}

fn headers_of(fields: &Fields) -> Option<HeaderMap> {
    let value = |text: &str| HeaderValue::from_bytes(&text.chars().map(|c| c as u8).collect::<Vec<_>>()).ok();
    fields.iter().map(|(name, text)| Some((name.parse::<HeaderName>().ok()?, value(text)?))).collect()
}

/// All of a request but its path and its body.
#[derive(Serialize, Deserialize)]
struct Envelope {
    query: Option<String>,
    headers: Fields,
    /// Kept here because the upstream's list may be gone by the time that the item is shown.
    credentials: Vec<String>,
    /// The body is encrypted in its own column. Rows from formats 1 and 3 have it there in the clear, or else in `body`,
    /// in Base64.
    #[serde(default)]
    is_body_apart: bool,
    #[serde(default, skip_serializing)]
    body: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    signing_secrets: Vec<String>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    costs: Box<[(String, f64)]>,
    /// The one that the request named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    origin: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tenant: Option<Box<Tenant>>,
}

pub struct StoredRequest {
    pub call: Call,
    pub body: Bytes,
    /// The names, in lower case, of its headers and parameters that were credentials when it was stored.
    pub credentials: Vec<String>,
}

impl StoredRequest {
    /// Leaves out what the configuration sets at each attempt, and what described only the way in.
    pub fn new(call: &Call, body: Bytes, secrets: &Secrets) -> Self {
        let mut call = Call { payload: body.clone().into(), is_queued: true, ..call.clone() };
        for name in [&HOST, &TRAILER].into_iter().chain(secrets.replaced_headers()) {
            call.headers.remove(name);
        }
        if call.headers.contains_key(CONTENT_LENGTH) {
            call.headers.insert(CONTENT_LENGTH, body.len().into());
        }
        let sets_or_clears = !secrets.query.is_empty() || !secrets.cleared.is_empty();
        if sets_or_clears && !call.query().is_empty() {
            call.target = format!("{}?{}", call.path(), secrets.unreplaced(call.query()));
        }
        let carried = secrets.credentials.iter().filter(|field| call.values(field).next().is_some());
        let credentials = carried.map(|field| field.name().to_ascii_lowercase()).collect();
        Self { call, body, credentials }
    }

    /// The path as it was sent, which may be empty.
    pub fn path(&self) -> &str {
        self.call.target.split('?').next().unwrap_or_default()
    }

    pub fn seal(&self, sealer: &Sealer, id: &str) -> SealedRequest {
        let envelope = Envelope {
            query: self.call.target.split_once('?').map(|(_, query)| query.to_owned()),
            headers: fields_of(&self.call.headers),
            credentials: self.credentials.clone(),
            signing_secrets: self.call.signing_secrets.iter().map(SigningSecret::encode).collect(),
            origin: self.call.origin.as_ref().map(Origin::to_string),
            is_body_apart: true,
            body: None,
            costs: self.call.costs.clone(),
            tenant: self.call.tenant.clone(),
        };
        let envelope = sealer.seal(id, serde_json::to_vec(&envelope).unwrap_or_default());
        let body = sealer.seal(id, self.body.to_vec()).into();
        SealedRequest { path: self.path().to_owned(), envelope, body }
    }

    pub fn open(sealed: SealedRequest, sealer: &Sealer, id: &str, method: &Method) -> Option<Self> {
        let Envelope {
            query,
            headers,
            credentials,
            body,
            is_body_apart,
            signing_secrets,
            costs,
            origin,
            tenant,
        } = serde_json::from_slice(&sealer.open(id, sealed.envelope)?).ok()?;
        let body = match body {
            Some(text) => BASE64_STANDARD.decode(text).ok()?.into(),
            // It is empty if only the head was read.
            None if is_body_apart && !sealed.body.is_empty() => sealer.open(id, sealed.body)?.into(),
            None => sealed.body,
        };
        let call = Call {
            method: method.clone(),
            target: query.map_or_else(|| sealed.path.clone(), |query| format!("{}?{query}", sealed.path)),
            headers: headers_of(&headers)?,
            signing_secrets: signing_secrets
                .iter()
                .map(|text| SigningSecret::parse(text).ok())
                .collect::<Option<_>>()?,
            origin: origin.as_deref().map(Origin::of_name).transpose().ok()?,
            payload: body.clone().into(),
            costs,
            tenant,
            is_queued: true,
            ..Call::default()
        };
        Some(Self { call, body, credentials })
    }

    pub fn lists(&self, name: &str) -> bool {
        self.credentials.iter().any(|known| known.eq_ignore_ascii_case(name))
    }

    pub fn hides(&self, name: &str) -> bool {
        self.lists(name) || looks_like_credential(name)
    }

    /// The values of its headers, and the pairs of its query, that are or may be credentials.
    pub fn secret_parts(&self) -> impl Iterator<Item = &[u8]> {
        let headers = self.call.headers.iter().filter(|(name, _)| self.hides(name.as_str()));
        let query = parameters(self.call.query()).filter(|parameter| self.hides(&parameter.name));
        headers.map(|(_, value)| value.as_bytes()).chain(query.map(|parameter| parameter.raw.as_bytes()))
    }

    /// The origin that it is tied to, if it carries any credential.
    pub fn origin_at(&self, target: &Target) -> Option<String> {
        self.secret_parts().next().and_then(|_| self.place_at(target))
    }

    /// Where its upstream or its tenant sends it. One that names its own host goes nowhere else anyway.
    pub fn place_at(&self, target: &Target) -> Option<String> {
        match &self.call.origin {
            Some(origin) => self.call.is_at_tenants_url().then(|| origin.name()),
            None => Some(target.endpoint.url_origin()),
        }
    }

    pub fn decoded(&self) -> Decoded {
        Decoded::of(&self.call.headers, &self.body)
    }
}

/// The upstream's latest reply, decoded.
#[derive(Serialize, Deserialize)]
pub struct StoredReply {
    pub status: u16,
    headers: Fields,
    pub truncated: bool,
    #[serde(skip)]
    pub body: Bytes,
}

impl StoredReply {
    pub fn new(status: u16, headers: &HeaderMap, body: &BodyCopy, redactor: &Redactor) -> Self {
        let kept = headers.iter().filter(|(name, _)| {
            ![CONTENT_ENCODING, CONTENT_LENGTH].contains(name)
                && !matches!(name.as_str(), "connection" | "keep-alive" | "transfer-encoding")
        });
        let blotted = kept.filter_map(|(name, value)| {
            Some((name.clone(), redactor.apply(value.as_bytes()).try_into().ok()?))
        });
        let headers = fields_of(&blotted.collect());
        Self { status, headers, truncated: !body.is_whole(), body: redactor.apply(body.bytes()).into() }
    }

    /// A line of JSON and then the body.
    pub fn seal(&self, sealer: &Sealer, id: &str) -> Vec<u8> {
        sealer.seal(id, [&serde_json::to_vec(self).unwrap_or_default()[..], b"\n", &self.body].concat())
    }

    pub fn open(sealed: &[u8], sealer: &Sealer, id: &str) -> Option<Self> {
        let bytes = Bytes::from(sealer.open(id, sealed)?);
        let head = memchr::memchr(b'\n', &bytes)?;
        Some(Self { body: bytes.slice(head + 1..), ..serde_json::from_slice(&bytes[..head]).ok()? })
    }

    pub fn cut_to(self, length: usize) -> Self {
        let body = self.body.slice(..self.body.len().min(length));
        Self { truncated: self.truncated || body.len() < self.body.len(), body, ..self }
    }

    /// With each header's value changed, and the body if that is UTF-8.
    pub fn with_text(&self, change: impl Fn(&str) -> String) -> Self {
        let headers = self.headers.iter().map(|(name, value)| (name.clone(), change(value))).collect();
        let body = str::from_utf8(&self.body).map_or(self.body.clone(), |text| change(text).into());
        Self { status: self.status, headers, truncated: self.truncated, body }
    }

    pub fn header_map(&self) -> HeaderMap {
        headers_of(&self.headers).unwrap_or_default()
    }
}
