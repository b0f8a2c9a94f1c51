//! A request and a reply as people see them, without their credentials.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::HeaderMap;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::decoded::Decoded;
use super::message::{StoredReply, StoredRequest};
use super::redact::REDACTED;
use crate::net::query::parameters;
use crate::text::mask::secret_segments;

/// Written as `body` if it is UTF-8, and else as `body_base64`.
pub struct Body(pub Bytes);

impl Serialize for Body {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(1))?;
        match str::from_utf8(&self.0) {
            Ok(text) => map.serialize_entry("body", text)?,
            Err(_) => map.serialize_entry("body_base64", &BASE64_STANDARD.encode(&self.0))?,
        }
        map.end()
    }
}

/// What requests and replies have in common.
#[derive(Serialize)]
pub struct Content {
    pub headers: BTreeMap<String, String>,
    /// As it is sent, or was received.
    #[serde(flatten)]
    pub body: Body,
    #[serde(skip)]
    pub decoded: Decoded,
}

impl Content {
    fn new(headers: &HeaderMap, body: &Bytes, hides: impl Fn(&str) -> bool) -> Self {
        let mut shown = BTreeMap::<String, String>::new();
        for (name, value) in headers {
            // HTTP gives a value no charset. Senders mean UTF-8 if it is that, and else Latin-1.
            let value = match str::from_utf8(value.as_bytes()) {
                _ if hides(name.as_str()) => REDACTED.into(),
                Ok(text) => text.into(),
                Err(_) => encoding_rs::mem::decode_latin1(value.as_bytes()),
            };
            shown
                .entry(name.to_string())
                .and_modify(|earlier| earlier.extend([", ", &value]))
                .or_insert(value.into());
        }
        Self { headers: shown, body: Body(body.clone()), decoded: Decoded::of(headers, body) }
    }

    /// Puts the decoded view in place of a body that holds a credential.
    pub fn conceal(&mut self) {
        if self.decoded.hidden().next().is_some() {
            self.body = Body(self.decoded.text(usize::MAX).into());
        }
    }
}

#[derive(Serialize)]
pub struct RequestView {
    pub method: String,
    pub path: String,
    pub query: String,
    #[serde(flatten)]
    pub content: Content,
}

impl RequestView {
    /// The path and the query.
    pub fn target(&self) -> String {
        [shown_path(&self.path).as_str(), if self.query.is_empty() { "" } else { "?" }, &self.query].concat()
    }

    pub fn conceal(&mut self) {
        self.path = shown_path(&self.path);
        self.content.conceal();
    }
}

impl From<&StoredRequest> for RequestView {
    fn from(request: &StoredRequest) -> Self {
        Self {
            method: request.call.method.to_string(),
            path: request.path().to_owned(),
            query: shown_query(request),
            content: Content::new(&request.call.headers, &request.body, |name| request.hides(name)),
        }
    }
}

#[derive(Serialize)]
pub struct ReplyView {
    pub status: u16,
    #[serde(flatten)]
    pub content: Content,
    pub truncated: bool,
}

impl ReplyView {
    pub fn new(reply: &StoredReply, hides: impl Fn(&str) -> bool) -> Self {
        let content = Content::new(&reply.header_map(), &reply.body, hides);
        Self { status: reply.status, content, truncated: reply.truncated }
    }
}

pub fn shown_path(path: &str) -> String {
    let shown = secret_segments(path).map(|(segment, is_secret)| if is_secret { REDACTED } else { segment });
    shown.collect::<Vec<_>>().join("/")
}

pub fn shown_query(request: &StoredRequest) -> String {
    let shown = parameters(request.call.query()).map(|parameter| {
        match parameter.raw_value().and_then(|value| parameter.raw.strip_suffix(value)) {
            Some(name) if request.hides(&parameter.name) => format!("{name}{REDACTED}"),
            _ => parameter.raw.to_owned(),
        }
    });
    shown.collect::<Vec<_>>().join("&")
}
