//! What is hidden in a delivery. A credential is found by its name or its place, in the request, its original or the
//! reply. Its value is then hidden wherever else it stands in any of them.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderName};
use percent_encoding::percent_decode_str;

use super::decoded::{Decoded, misplaced, secrets_in};
use super::item::Item;
use super::message::{SealedContents, StoredReply, StoredRequest};
use super::redact::{REDACTED, quotable_parts};
use super::seal::Sealer;
use crate::net::query::parameters;
use crate::policy::credentials::{CredentialKind, credential_kind, is_secret_field, looks_like_credential};
use crate::text::escapes::{SHORTEST_SECRET, SecretSet, merged};
use crate::text::mask::secret_segments;

/// How much of a body that is no text is searched for credentials all the same.
const UNREADABLE_START: usize = 256 << 10;

/// All that is stored of a delivery's messages.
pub struct Contents {
    pub request: Option<StoredRequest>,
    pub original: Option<StoredRequest>,
    pub reply: Option<StoredReply>,
    pub hidden: Hidden,
}

impl Contents {
    pub fn open(item: &Item, sealed: SealedContents, sealer: &Sealer) -> Self {
        let [request, original] = [sealed.request, sealed.original]
            .map(|sealed| StoredRequest::open(sealed?, sealer, &item.id, &item.method));
        let reply = sealed.reply.and_then(|sealed| StoredReply::open(&sealed, sealer, &item.id));
        Self { hidden: Hidden::of(request.iter().chain(&original), reply.as_ref()), request, original, reply }
    }
}

/// The default hides only what a name or a place gives away.
#[derive(Clone, Default)]
pub struct Hidden(Arc<SecretSet>);

/// A path's segment, a query's pair or a header's value, with the parts of it that are hidden.
pub struct Concealed<'a> {
    pub text: Cow<'a, str>,
    parts: Vec<Range<usize>>,
    /// No part of its value is shown.
    is_whole: bool,
}

impl Hidden {
    pub fn of<'a>(requests: impl Iterator<Item = &'a StoredRequest>, reply: Option<&StoredReply>) -> Self {
        let (none, mut values) = (Self::default(), Vec::new());
        for request in requests {
            let target = none
                .path(request.path())
                .into_iter()
                .chain(none.query(request).into_iter().map(|(_, pair)| pair));
            values.extend(target.flat_map(|part| part.values()));
            values.extend(header_values(&request.call.headers, |name| request.hides(name)));
            let body = request.decoded();
            values.extend(body.hidden().map(String::into_bytes));
            // A reply may quote what is not shown of the request.
            if !body.has_view() {
                let start =
                    String::from_utf8_lossy(request.body.get(..UNREADABLE_START).unwrap_or(&request.body));
                values.extend(secrets_in(&start).into_iter().map(|own| Vec::from(&start[own])));
            }
        }
        if let Some((headers, reply)) = reply.map(|reply| (reply.header_map(), reply)) {
            values.extend(header_values(&headers, looks_like_credential));
            values.extend(
                Decoded::of_reply(reply.status, &headers, &reply.body).hidden().map(String::into_bytes),
            );
        }
        let tokens = values
            .iter()
            .flat_map(|value| quotable_parts(value, false))
            .filter(|part| part.len() >= SHORTEST_SECRET);
        let all = values
            .iter()
            .cloned()
            .chain(tokens)
            .filter(|value| memchr::memmem::find(value, REDACTED.as_bytes()).is_none());
        Self(SecretSet::new(all.collect()).into())
    }

    pub fn body(&self, decoded: Decoded) -> Decoded {
        decoded.hiding(Arc::clone(&self.0))
    }

    /// For a reply whose request is about to be replaced, after which its secrets would no longer be known.
    pub fn blot(&self, reply: &StoredReply) -> StoredReply {
        reply.with_text(|text| {
            Concealed { parts: merged(self.0.find(text)), text: text.into(), is_whole: false }.shown()
        })
    }

    pub fn text<'a>(&self, text: impl Into<Cow<'a, str>>) -> Concealed<'a> {
        let text = text.into();
        let literal = text.match_indices(REDACTED).map(|(at, mark)| at..at + mark.len());
        let parts = merged(secrets_in(&text).into_iter().chain(self.0.find(&text)).chain(literal).collect());
        Concealed { text, parts, is_whole: false }
    }

    pub fn path<'a>(&self, path: &'a str) -> Vec<Concealed<'a>> {
        let (found, mut start) = (self.text(path).parts, 0);
        let segment = |(segment, is_secret): (&'a str, bool)| {
            let own = start..start + segment.len();
            start = own.end + 1;
            let overlaps = found.iter().filter(|part| part.start < own.end && own.start < part.end);
            let parts =
                overlaps.map(|part| part.start.max(own.start) - own.start..part.end.min(own.end) - own.start);
            if is_secret {
                Concealed::from(0, segment)
            } else {
                Concealed { text: segment.into(), parts: parts.collect(), is_whole: false }
            }
        };
        secret_segments(path).map(segment).collect()
    }

    /// Each pair with its name.
    pub fn query<'a>(&self, request: &'a StoredRequest) -> Vec<(String, Concealed<'a>)> {
        let pairs = parameters(request.call.query()).map(|pair| {
            let (name, value) = (&*pair.name, pair.raw_value().unwrap_or_default());
            let is_secret = request.lists(name)
                || is_secret_field(name, value)
                || credential_kind(name).is_some_and(|kind| kind != CredentialKind::Token);
            let is_whole = is_secret && pair.raw_value().is_some();
            (
                name.to_owned(),
                if is_whole {
                    Concealed::from(pair.raw.len() - value.len(), pair.raw)
                } else {
                    self.in_url(pair.raw.into())
                },
            )
        });
        pairs.collect()
    }

    /// One for each name, with its values joined.
    pub fn headers(
        &self,
        headers: &HeaderMap,
        is_secret: impl Fn(&str) -> bool,
    ) -> Vec<(String, Concealed<'static>)> {
        headers
            .keys()
            .map(|name| (name.to_string(), self.header(headers, name, is_secret(name.as_str()))))
            .collect()
    }

    pub fn header(&self, headers: &HeaderMap, name: &HeaderName, is_secret: bool) -> Concealed<'static> {
        let values = headers.get_all(name).iter().map(|value| header_text(value.as_bytes()));
        let text = values.collect::<Vec<_>>().join(", ");
        let is_whole = is_secret || is_secret_field(name.as_str(), &text);
        if is_whole { Concealed::from(0, text) } else { self.in_url(text.into()) }
    }

    /// As [`Self::text`], where it may be a URL with a token in its path, or with another URL escaped inside it.
    fn in_url<'a>(&self, text: Cow<'a, str>) -> Concealed<'a> {
        let mut concealed = self.text(text);
        if concealed.text.contains("://") || concealed.text.contains('%') {
            let unescaped = |text: &String| {
                Some(percent_decode_str(text).decode_utf8_lossy().into_owned()).filter(|own| own != text)
            };
            let forms = std::iter::successors(Some(concealed.text.to_string()), unescaped).take(3);
            let inner = SecretSet::new(forms.flat_map(|form| url_secrets(&form)).collect());
            concealed.parts = merged([inner.find(&concealed.text), concealed.parts].concat());
        }
        concealed
    }
}

fn url_secrets(text: &str) -> Vec<Vec<u8>> {
    let paths = text
        .split("://")
        .skip(1)
        .filter_map(|url| url.split(['?', '#', '>', '"', ' ', ',', ';', '&']).next());
    let segments =
        paths.flat_map(secret_segments).filter(|(_, is_secret)| *is_secret).map(|(segment, _)| segment);
    secrets_in(text).into_iter().map(|part| &text[part]).chain(segments).map(Vec::from).collect()
}

fn header_values(headers: &HeaderMap, is_secret: impl Fn(&str) -> bool) -> Vec<Vec<u8>> {
    let mut values = Vec::new();
    for (name, concealed) in Hidden::default().headers(headers, is_secret) {
        values.extend(concealed.values());
        let own = headers
            .get_all(&name)
            .iter()
            .filter(|_| concealed.is_whole)
            .map(|value| header_text(value.as_bytes()));
        for value in own {
            // A cookie's attributes are no secrets, and nor are the short values that hold a language or a flag.
            let cookies = value.split(';').take(if name == COOKIE.as_str() {
                usize::MAX
            } else {
                usize::from(name == SET_COOKIE.as_str())
            });
            let cookies = cookies
                .filter_map(|cookie| Some(cookie.split_once('=')?.1))
                .filter(|value| value.len() >= SHORTEST_SECRET);
            values.extend(cookies.chain([&*value]).map(Vec::from));
        }
    }
    values
}

/// HTTP gives a value no charset. Senders mean UTF-8 if it is that, and else Latin-1.
pub fn header_text(value: &[u8]) -> Cow<'_, str> {
    str::from_utf8(value).map_or_else(|_| encoding_rs::mem::decode_latin1(value), Cow::from)
}

impl<'a> Concealed<'a> {
    fn from(start: usize, text: impl Into<Cow<'a, str>>) -> Self {
        let text = text.into();
        Self { parts: Vec::from_iter(std::iter::once(start..text.len())), text, is_whole: true }
    }

    pub fn shown(&self) -> String {
        let (mut shown, mut copied) = (String::new(), 0);
        for part in &self.parts {
            shown.extend([&self.text[copied..part.start], REDACTED]);
            copied = part.end;
        }
        shown + &self.text[copied..]
    }

    pub fn values(&self) -> Vec<Vec<u8>> {
        self.parts.iter().map(|part| self.text[part.clone()].into()).collect()
    }

    /// Puts its hidden parts back into `edited`, in order. If only some of their marks are left, it cannot be told which.
    pub fn restore(&self, edited: &str, place: &str) -> Result<String, String> {
        if edited.matches(REDACTED).count() != self.parts.len() || (self.is_whole && edited != self.shown()) {
            return Err(misplaced(place));
        }
        let values = self.parts.iter().map(|part| &self.text[part.clone()]).chain([""]);
        Ok(edited.split(REDACTED).zip(values).flat_map(<[&str; 2]>::from).collect())
    }

    pub fn hides_any(&self) -> bool {
        !self.parts.is_empty()
    }
}
