//! Finds credentials inside a request's body, from which they cannot be taken out.

use std::borrow::Cow;

use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};

use super::credentials::{CredentialKind, credential_kind, looks_like_credential};
use super::inspect::decompress;
use super::json::{Mention, mentions};
use super::query;
use super::splice::Step;

/// The most that is searched of a compressed body.
const LARGEST_DECODED: usize = 32 << 20;

/// `body` is `None` if it is too large to search. `is_listed` knows the names that the configuration calls
/// credentials, and `replaced` has the JSON members that will get other values.
pub fn may_hold_credential(
    headers: &HeaderMap,
    body: Option<Cow<'_, [u8]>>,
    is_listed: impl Fn(&str) -> bool,
    replaced: &[Vec<Step>],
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
    let is_suspect = |name: &str| is_listed(name) || looks_like_credential(name);
    let is_certain = |name: &str| credential_kind(name) == Some(CredentialKind::Token);
    // Many clients label JSON as a form, or not at all.
    match body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).trim_ascii_start() {
        json @ [b'{' | b'[', ..] => mentions(json).any(|Mention { name, depth, onward }| {
            let is_replaced = |path: &Vec<Step>| {
                path.len() == depth && matches!(path.last(), Some(Step::Member(own)) if *own == name)
            };
            let holds_one = match onward {
                [b'"', b'"', ..] | [b'n' | b't' | b'f', ..] => false,
                _ if depth <= 1 => is_suspect(&name),
                // Further down, a `key` is a record's, and an object named `password` is a schema.
                [b'{', ..] if depth > 2 => false,
                _ => is_certain(&name),
            };
            holds_one && !replaced.iter().any(is_replaced)
        }),
        xml @ [b'<', ..] => names_after(xml, b"<").any(is_certain),
        parts if is("multipart/") => {
            names_after(parts, b" name=").chain(names_after(parts, b";name=")).any(is_suspect)
        }
        form if is("x-www-form-urlencoded") => {
            query::parameters(&String::from_utf8_lossy(form)).any(|field| is_suspect(&field.name))
        }
        _ => false,
    }
}

fn names_after<'a>(text: &'a [u8], mark: &'static [u8]) -> impl Iterator<Item = &'a str> {
    memchr::memmem::find_iter(text, mark).filter_map(move |at| {
        let rest = text.get(at + mark.len()..)?;
        let rest = rest.strip_prefix(b"\"").unwrap_or(rest);
        str::from_utf8(rest.split(|byte| b"\"<>/;=".contains(byte) || byte.is_ascii_whitespace()).next()?)
            .ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_told_from_data_in_each_kind_of_body() {
        let holds = |kind: &str, body: Option<&str>| {
            let headers = HeaderMap::from_iter([(CONTENT_TYPE, kind.parse().unwrap())]);
            let replaced = [vec![Step::Member("secret".to_owned())]];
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
            ("image/png", "a=1&pin=2", false),
        ] {
            assert_eq!(holds(kind, Some(body)), expected, "{body}");
        }
        assert!(holds("application/json", None));
        assert!(!holds("video/mp4", None));
    }
}
