//! Queries and form bodies. Each parameter keeps its exact text, so that what is passed on is never re-encoded.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

pub struct Parameter<'a> {
    /// Decoded.
    pub name: Cow<'a, str>,
    /// `name=value`, as it was sent.
    pub raw: &'a str,
}

impl<'a> Parameter<'a> {
    pub fn raw_value(&self) -> Option<&'a str> {
        Some(self.raw.split_once('=')?.1)
    }

    /// Decoded to bytes, since a form need not be UTF-8 and a changed value could name another record.
    pub fn value(&self) -> Option<Vec<u8>> {
        Some(percent_decode_str(&self.raw_value()?.replace('+', " ")).collect())
    }
}

pub fn parameters(encoded: &str) -> impl Iterator<Item = Parameter<'_>> {
    let parse = |raw| Some(Parameter { name: form_urlencoded::parse(str::as_bytes(raw)).next()?.0, raw });
    encoded.split('&').filter_map(parse)
}

/// The value of the one parameter with this name. `None` if there are several.
pub fn only_value(encoded: &str, name: &str) -> Option<Vec<u8>> {
    let mut named = parameters(encoded).filter(|parameter| parameter.name == name);
    named.next().filter(|_| named.next().is_none())?.value()
}

/// The query without the parameters that `is_dropped` picks.
pub fn without(encoded: &str, is_dropped: impl Fn(&Parameter<'_>) -> bool) -> String {
    let kept = parameters(encoded).filter(|parameter| !is_dropped(parameter));
    kept.map(|parameter| parameter.raw).collect::<Vec<_>>().join("&")
}

/// Adds parameters, if there are any, to a path or to a path and query.
pub fn append(target: &str, query: &str) -> String {
    let separator = if target.contains('?') { "&" } else { "?" };
    [target, if query.is_empty() { "" } else { separator }, query].concat()
}
