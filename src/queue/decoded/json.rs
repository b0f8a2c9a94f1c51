//! JSON as a row of tokens. Parsing it into values would reorder keys, drop repeated ones and round long numbers,
//! and would fail on a reply that was cut short.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;
use serde::de::IgnoredAny;

use super::{Piece, with_line_feeds};
use crate::policy::credentials::{describes, is_secret_field};

/// Deeper nesting is not indented further, or the view would grow with the square of the body.
const LINE_START: &str = "\n                                        ";
static NEXT_LABEL: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"\A\s*,\s*"(?i:name|key)"\s*:\s*"([^" ]*)""#).ok());

pub fn check(text: &str) -> Result<(), serde_json::Error> {
    serde_json::from_str::<IgnoredAny>(text).map(drop)
}

/// How many objects and lists follow each other in it, of which the last may be cut short. `None` if it is anything else.
pub fn count_values(text: &str) -> Option<usize> {
    let values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let values = text.trim_start().starts_with(['{', '[']).then_some(values)?;
    values
        .into_iter()
        .try_fold(0, |count, value| value.map_or_else(|error| error.is_eof(), |_| true).then_some(count + 1))
}

/// With `spread`, each member gets a line of its own.
pub fn pieces(mut rest: &str, spread: bool) -> impl Iterator<Item = Piece<'_>> {
    let (mut depth, mut previous, mut name, mut has_ended) = (0_usize, "", None::<Cow<'_, str>>, false);
    // The name and the depth of the outermost list or object that holds credentials. And the like for an object such as
    // `{"name": "password", "value": "…"}`, which names its value.
    let (mut holder, mut label) = (None::<(Cow<'_, str>, usize)>, None::<(String, usize)>);
    std::iter::from_fn(move || {
        let (gap, after) = rest.split_at(rest.len() - rest.trim_ascii_start().len());
        let token;
        (token, rest) = after.split_at_checked(token_length(after))?;
        // The last piece is empty, and has whatever white space ends the body.
        if std::mem::replace(&mut has_ended, token.is_empty()) {
            return None;
        }
        let (opened, closes) = (matches!(previous, "{" | "["), matches!(token, "}" | "]"));
        depth = (depth + usize::from(opened)).saturating_sub(usize::from(closes));
        let shown_gap = match spread {
            false => with_line_feeds(gap),
            true if opened != closes || previous == "," => {
                LINE_START.get(..1 + 2 * depth).unwrap_or(LINE_START).into()
            }
            true => if previous == ":" { " " } else { "" }.into(),
        };
        let (shown, is_key) = (unescaped(token), rest.trim_ascii_start().starts_with(':'));
        let value = match token.bytes().next() {
            _ if is_key => None,
            Some(b'"') => Some(1..shown.strip_suffix('"').map_or(shown.len(), str::len).max(1)),
            Some(b'-' | b'0'..=b'9') => Some(0..shown.len()),
            _ => None,
        };
        holder.take_if(|(_, own)| closes && depth <= *own);
        label.take_if(|(_, own)| depth < *own);
        if matches!(token, "{" | "[") && previous == ":" && holder.is_none() {
            holder = name.clone().filter(|name| is_secret_field(name, "")).map(|name| (name, depth));
        }
        let mut secrets = Vec::new();
        if let Some((value, name)) = value.clone().map(|value| (value, name.as_deref().unwrap_or_default())) {
            let text = &shown[value.clone()];
            let is_held =
                holder.as_ref().is_some_and(|(holder, _)| is_secret_field(holder, text) && !describes(name));
            let next_label = || Some(NEXT_LABEL.as_ref()?.captures(rest)?.get(1)?.as_str());
            let is_labelled = name.eq_ignore_ascii_case("value")
                && label
                    .as_ref()
                    .map(|(label, _)| &**label)
                    .or_else(next_label)
                    .is_some_and(|label| is_secret_field(label, text));
            if ["name", "key"].iter().any(|own| name.eq_ignore_ascii_case(own)) && !text.contains(' ') {
                label = Some((text.to_owned(), depth));
            }
            secrets.extend((is_held || is_labelled).then_some(value));
        }
        if is_key || token == "}" {
            name = is_key.then(|| match &shown {
                Cow::Borrowed(key) => Cow::Borrowed(key.trim_matches('"')),
                Cow::Owned(key) => key.trim_matches('"').to_owned().into(),
            });
        }
        previous = token;
        let field = value.and_then(|value| Some((name.clone()?, value)));
        Some(Piece {
            gap: (shown_gap, gap.as_bytes()),
            field,
            secrets,
            ..Piece::plain(shown, token.as_bytes())
        })
    })
}

/// A string keeps only the escapes that JSON cannot do without.
fn unescaped(token: &str) -> Cow<'_, str> {
    let plain = || serde_json::to_string(&serde_json::from_str::<String>(token).ok()?).ok();
    token.contains('\\').then(plain).flatten().map_or_else(|| with_line_feeds(token), Cow::Owned)
}

fn token_length(text: &str) -> usize {
    let length = match text.bytes().next() {
        Some(b'{' | b'}' | b'[' | b']' | b',' | b':') => Some(1),
        Some(b'"') => {
            let mut escaped = true;
            let end = text.bytes().position(|byte| {
                let ends = byte == b'"' && !escaped;
                escaped = byte == b'\\' && !escaped;
                ends
            });
            end.map(|end| end + 1)
        }
        _ => text.find(|c: char| c.is_ascii_whitespace() || ",:]}".contains(c)),
    };
    length.unwrap_or(text.len())
}
