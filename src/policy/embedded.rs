//! Finds credentials inside a request's body, from which they cannot be taken out.

use std::borrow::Cow;

use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use memchr::memmem;

use super::credentials::{CredentialKind, credential_kind, looks_like_credential};
use crate::text::body::decompress;
use crate::text::json::{Json, Mention, PathStep, mentions};

/// The most that is searched of a compressed body.
const LARGEST_DECODED: usize = 32 << 20;
/// An object that starts with one of these describes a field, as a model's tools do, and holds no value of it.
const SCHEMA_WORDS: [&str; 8] =
    ["type", "description", "title", "$ref", "anyOf", "enum", "default", "format"];

/// `body` is `None` if it is too large to search. `is_listed` knows the names that the configuration calls
/// credentials, and `replaced` has the JSON members that will get other values.
pub fn may_hold_credential(
    headers: &HeaderMap,
    body: Option<Cow<'_, [u8]>>,
    is_listed: impl Fn(&str) -> bool,
    replaced: &[Vec<PathStep>],
) -> bool {
    let kind =
        headers.get(CONTENT_TYPE).map(|kind| String::from_utf8_lossy(kind.as_bytes()).to_ascii_lowercase());
    let is = |word| kind.as_ref().is_some_and(|kind| kind.contains(word));
    let decoded = |body: Cow<'_, [u8]>| match decompress(headers, &body, true, LARGEST_DECODED) {
        (decoded, Ok(true)) => Some(decoded.into()),
        _ => None,
    };
    let body = if headers.contains_key(CONTENT_ENCODING) { body.and_then(decoded) } else { body };
    let Some(body) = body else {
        return kind.is_none() || ["json", "xml", "form", "text/plain"].into_iter().any(is);
    };
    let search = CredentialFinder { is_listed };
    // Many clients label JSON as a form, or a form as text.
    match body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).trim_ascii_start() {
        json @ [b'{' | b'[', ..] => search.in_json(json, replaced),
        xml @ [b'<', ..] => names_after(xml, b"<").chain(attributes(xml)).any(|name| search.is_certain(name)),
        parts if is("multipart/") => {
            let mut names = names_after(parts, b" name=").chain(names_after(parts, b";name="));
            let from_first_json = memmem::find(parts, b"\r\n\r\n{").and_then(|at| parts.get(at..));
            names.any(|name| search.is_suspect(name))
                || from_first_json.is_some_and(|rest| search.in_json(rest, &[]))
        }
        form if kind.is_none() || is("x-www-form-urlencoded") || is("text/plain") => {
            form_urlencoded::parse(form).any(|(name, value)| {
                (!value.is_empty()
                    && name.bytes().all(|byte| byte.is_ascii_graphic())
                    && search.is_suspect(&name))
                    || (value.starts_with(['{', '[']) && search.in_json(value.as_bytes(), &[]))
            })
        }
        _ => false,
    }
}

struct CredentialFinder<F> {
    is_listed: F,
}

impl<F: Fn(&str) -> bool> CredentialFinder<F> {
    fn is_suspect(&self, name: &str) -> bool {
        (self.is_listed)(name) || looks_like_credential(singular(name))
    }

    /// Deep in a document, a `key` is a record's.
    fn is_certain(&self, name: &str) -> bool {
        ((self.is_listed)(name) && !name.eq_ignore_ascii_case("key"))
            || credential_kind(singular(name)) == Some(CredentialKind::Token)
    }

    fn in_json(&self, text: &[u8], replaced: &[Vec<PathStep>]) -> bool {
        let root = (!replaced.is_empty()).then(|| Json::parse(text).ok()).flatten();
        let values =
            replaced.iter().filter_map(|path| path.iter().try_fold(root?, |node, step| step.child_of(node)));
        let replaced: Vec<_> = values.map(|value| value.raw().as_bytes().as_ptr_range()).collect();
        let is_schema =
            |object| mentions(object).next().is_none_or(|first| SCHEMA_WORDS.contains(&&*first.name));
        mentions(text).any(|Mention { name, depth, onward }| {
            let holds_one = match onward {
                [b'"', b'"', ..] | [b'n' | b't' | b'f', ..] => false,
                _ if depth <= 1 => self.is_suspect(&name),
                [b'{', ..] => self.is_certain(&name) && !is_schema(onward),
                _ => self.is_certain(&name),
            };
            holds_one && !replaced.iter().any(|value| value.contains(&onward.as_ptr()))
        })
    }
}

/// `api_keys` holds keys, but `max_tokens` is a count.
fn singular(name: &str) -> &str {
    name.strip_suffix('s').filter(|stem| stem.ends_with("_key") || stem.ends_with("Key")).unwrap_or(name)
}

fn names_after<'a>(text: &'a [u8], mark: &'static [u8]) -> impl Iterator<Item = &'a str> {
    memmem::find_iter(text, mark).filter_map(move |at| {
        let rest = text.get(at + mark.len()..)?;
        str::from_utf8(rest.strip_prefix(b"\"").unwrap_or(rest).split(ends_name).next()?).ok()
    })
}

/// But for those that declare a namespace.
fn attributes(xml: &[u8]) -> impl Iterator<Item = &str> {
    let names = memchr::memchr_iter(b'=', xml)
        .filter_map(|at| str::from_utf8(xml.get(..at)?.rsplit(ends_name).next()?).ok());
    names.filter(|name| !name.starts_with("xmlns"))
}

fn ends_name(byte: &u8) -> bool {
    b"\"<>/;=".contains(byte) || byte.is_ascii_whitespace()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_told_from_data_in_each_kind_of_body() {
        let holds = |kind: &str, body: Option<&str>| {
            let headers = HeaderMap::from_iter([(CONTENT_TYPE, kind.parse().unwrap())]);
            let replaced = [vec![PathStep::Member("secret".to_owned())]];
            may_hold_credential(
                &headers,
                body.map(|body| body.as_bytes().into()),
                |name| name == "pin",
                &replaced,
            )
        };
        for (kind, body, expected) in [
            ("application/json", r#"{"q": 1, "api_key": "k"}"#, true),
            ("application/x-www-form-urlencoded", r#" {"api\u005fkey" : "k"}"#, true),
            ("application/json", r#"{"pin": 1234}"#, true),
            ("application/json", r#"[{"params": {"user": {"password": "p"}}}]"#, true),
            ("application/json", r#"{"charge": {"merchantAuthentication": {"name": "n"}}}"#, true),
            ("application/x-ndjson", "{\"a\": 1}\n{\"token\": \"t\"}\n", true),
            ("application/json", r#"{"secret": "replaced", "a": {"secret": "not"}}"#, true),
            ("application/json", r#"{"secret": "replaced", "token": null, "max_tokens": 9}"#, false),
            (
                "application/json",
                r#"{"prompt_cache_key": "a", "text": "\"api_key\": 1", "tags": [{"key": "k"}]}"#,
                false,
            ),
            ("application/json", r#"{"tools": [{"properties": {"password": {"type": "string"}}}]}"#, false),
            ("text/xml", "<a><wsse:Password Type='x'>p</wsse:Password></a>", true),
            ("text/xml", "<a><Key>photo</Key></a>", false),
            ("multipart/form-data", "--b\r\nContent-Disposition: form-data; name=\"apikey\"\r\n\r\nk", true),
            (
                "multipart/form-data",
                "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"key\"",
                false,
            ),
            ("application/x-www-form-urlencoded", "a=1&pin=2", true),
            ("text/plain", "api_key=k", true),
            ("text/plain", "Please reset my password, since 1+1=2", false),
            ("text/xml", "<login password='p'/>", true),
            ("application/x-www-form-urlencoded", "data=%7B%22api_key%22%3A%22k%22%7D", true),
            (
                "multipart/form-data",
                "--b\r\nContent-Disposition: form-data; name=a\r\n\r\n{\"api_key\": 1}",
                true,
            ),
            ("application/json", r#"{"api_keys": ["k"]}"#, true),
            ("application/json", r#"{"a": {"b": {"credentials": {"key": "k"}}}}"#, true),
            ("application/json", r#"{"a": {"pin": 1}}"#, true),
            ("image/png", "a=1&pin=2", false),
        ] {
            assert_eq!(holds(kind, Some(body)), expected, "{body}");
        }
        assert!(holds("application/json", None));
        assert!(!holds("video/mp4", None));
    }
}
