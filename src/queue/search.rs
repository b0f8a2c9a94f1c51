//! Looks for text in a delivery as a person sees it, whatever its case, its script and the spaces in it.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use http::HeaderName;
use serde::Serialize;
use unicode_normalization::char::decompose_compatible;

use super::display::{shown_path, shown_query};
use super::hidden::Hidden;
use super::item::Item;
use super::message::StoredRequest;
use crate::text::digest::Digest;
use crate::text::escapes::{EscapedText, LARGEST_UNESCAPED};

/// The console names a delivery by this much of its id. Fewer digits would match ids by chance.
const SHORTEST_ID: usize = 8;
/// Characters on each side of a match.
const CONTEXT: usize = 40;
/// People type a space, or nothing, where a name has one of these.
const SEPARATORS: [char; 6] = ['-', '_', '.', ':', '/', '#'];
/// Nearly every request has these, so they tell none from another.
const COMMON_HEADERS: [&str; 3] = ["accept", "content-", "user-agent"];
static NOTHING_HIDDEN: LazyLock<Hidden> = LazyLock::new(Hidden::default);

/// Why a search found a delivery.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Match {
    pub field: &'static str,
    pub before: String,
    pub text: String,
    pub after: String,
}

pub struct Search {
    folded: String,
    /// Without its separators, if that leaves anything.
    loose: Option<String>,
    has_words: bool,
    /// Digests of the paths and headers that did not match, since most deliveries have the same ones.
    misses: BTreeSet<u64>,
    /// Kept so that each text needs no memory of its own.
    haystack: String,
    /// The bytes of text that have been looked through.
    pub effort: usize,
}

impl Search {
    pub fn new(text: &str) -> Self {
        Self {
            folded: folded(text),
            loose: Some(folded(text).replace(SEPARATORS, "")).filter(|loose| !loose.is_empty()),
            has_words: text.trim().contains(char::is_whitespace),
            misses: BTreeSet::new(),
            haystack: String::new(),
            effort: 0,
        }
    }

    /// Rules out most deliveries before their replies are read and their credentials' echoes are looked for. It masks the
    /// credentials themselves, or its time would tell whether a guess at one was right.
    pub fn may_find(&mut self, item: &Item, request: Option<&StoredRequest>) -> bool {
        let none = &*NOTHING_HIDDEN;
        if self.in_names(item).is_some()
            || self.unless_missed(Digest::default().with(&item.path), |search| search.in_path(item, none))
        {
            return true;
        }
        let Some(request) = request else { return false };
        let body = request.decoded().text(usize::MAX);
        self.effort += body.len();
        self.in_query(request, none).is_some()
            || self.in_body(&body).is_some()
            || telling_headers(request).any(|name| {
                let digest = Digest::default().with([request.lists(name.as_str()).into()]).with(name);
                let digest = request.call.headers.get_all(name).iter().fold(digest, Digest::with);
                self.unless_missed(digest, |search| search.in_header(request, name, none))
            })
    }

    fn unless_missed(&mut self, part: Digest, find: impl FnOnce(&mut Self) -> Option<Match>) -> bool {
        let is_found = !self.misses.contains(&part.finish()) && find(self).is_some();
        self.misses.extend((!is_found).then(|| part.finish()));
        is_found
    }

    /// What the view hides cannot be found.
    pub fn find(&mut self, item: &Item, request: Option<&StoredRequest>, hidden: &Hidden) -> Option<Match> {
        self.in_names(item).or_else(|| self.in_path(item, hidden)).or_else(|| {
            let request = request?;
            self.in_query(request, hidden)
                .or_else(|| self.in_body(&hidden.body(request.decoded()).text(usize::MAX)))
                .or_else(|| telling_headers(request).find_map(|name| self.in_header(request, name, hidden)))
        })
    }

    fn in_names(&mut self, item: &Item) -> Option<Match> {
        let is_id = self.folded.len() >= SHORTEST_ID
            && (item.id.starts_with(&self.folded) || item.id.ends_with(&self.folded));
        let names = [
            ("id", Some(item.id.as_str()).filter(|_| is_id)),
            ("key", item.key.as_deref()),
            ("order key", item.order.as_ref().map(|order| order.name()).filter(|key| !key.starts_with('/'))),
            ("batch", item.batch.as_deref()),
            ("tenant", item.tenant.as_deref().filter(|id| !id.starts_with('~'))),
            ("host", item.host.as_deref()),
            ("idempotency key", item.generated_key()),
        ];
        names.into_iter().find_map(|(field, text)| self.find_in(field, text?, true))
    }

    fn in_path(&mut self, item: &Item, hidden: &Hidden) -> Option<Match> {
        let path = shown_path(&item.path, hidden);
        self.in_url("path", &path, &path)
    }

    fn in_query(&mut self, request: &StoredRequest, hidden: &Hidden) -> Option<Match> {
        let query = shown_query(request, hidden);
        self.in_url("query", &query.replace('+', " "), &query)
    }

    fn in_url(&mut self, field: &'static str, escaped: &str, written: &str) -> Option<Match> {
        let plain = percent_encoding::percent_decode_str(escaped).decode_utf8_lossy();
        self.find_in(field, &plain, self.has_words).or_else(|| self.find_in(field, written, self.has_words))
    }

    fn in_body(&mut self, body: &str) -> Option<Match> {
        let has_entities = body.starts_with('<') && body.contains('&') && body.len() <= LARGEST_UNESCAPED;
        let plain = || Some(EscapedText::new(body.as_bytes()).unescaped().next()?.0);
        self.find_in("body", body, self.has_words)
            .or_else(|| self.find_in("body", &has_entities.then(plain)??, self.has_words))
    }

    fn in_header(&mut self, request: &StoredRequest, name: &HeaderName, hidden: &Hidden) -> Option<Match> {
        let value = hidden.header(&request.call.headers, name, request.hides(name.as_str()));
        self.find_in("headers", &value.shown(), self.has_words)
    }

    /// With `is_loose`, separators do not count.
    fn find_in(&mut self, field: &'static str, text: &str, is_loose: bool) -> Option<Match> {
        let loose = self.loose.as_ref().filter(|_| is_loose);
        let (wanted, counts) =
            (loose.unwrap_or(&self.folded), |letter: char| loose.is_none() || !SEPARATORS.contains(&letter));
        let all = &mut self.haystack;
        all.clear();
        text.chars().for_each(|letter| {
            fold(letter, |folded| {
                if counts(folded) {
                    all.push(folded)
                }
            })
        });
        let start = all.contains(wanted).then(|| all.find(wanted))??;
        // Folding changes lengths, so the match is found again in the text itself.
        let mut length = 0;
        let mut ends = text.char_indices().map(|(at, letter)| {
            fold(letter, |folded| length += folded.len_utf8() * usize::from(counts(folded)));
            (at, at + letter.len_utf8(), length)
        });
        let first = ends.find(|(_, _, length)| *length > start)?;
        let last = [first].into_iter().chain(ends).find(|(_, _, length)| *length >= start + wanted.len())?;
        let on_one_line = |part: &str| part.split('\n').map(str::trim_start).collect::<Vec<_>>().join(" ");
        let (before, after) = (&text[..first.0], &text[last.1..]);
        Some(Match {
            field,
            before: on_one_line(&before[before.char_indices().nth_back(CONTEXT).map_or(0, |(at, _)| at)..]),
            text: on_one_line(&text[first.0..last.1]),
            after: after.chars().take(CONTEXT).collect::<String>().replace('\n', " "),
        })
    }
}

fn telling_headers(request: &StoredRequest) -> impl Iterator<Item = &HeaderName> {
    request
        .call
        .headers
        .keys()
        .filter(|name| !COMMON_HEADERS.iter().any(|own| name.as_str().starts_with(own)))
}

pub fn folded(text: &str) -> String {
    let mut all = String::with_capacity(text.len());
    text.chars().for_each(|letter| fold(letter, |folded| all.push(folded)));
    all
}

/// By way of upper case, which makes `ß` and `ss` alike, and the two forms of sigma.
#[inline]
fn fold(letter: char, mut emit: impl FnMut(char)) {
    match letter {
        '!'..='~' => emit(letter.to_ascii_lowercase()),
        _ if letter.is_whitespace() => {}
        _ => decompose_compatible(letter, |part| {
            let lower = part.to_lowercase().flat_map(char::to_uppercase).flat_map(char::to_lowercase);
            // The dot is what `İ` has beyond `I`.
            lower.filter(|folded| *folded != '\u{307}').for_each(&mut emit);
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_spelling_and_spaces_do_not_count() {
        for (wanted, text, found) in [
            ("иванов", "г. Иванов, П.", "Иванов"),
            ("MÜLLER", "Herr Mu\u{308}ller", "Mu\u{308}ller"),
            ("strasse", "Hauptstraße 1", "straße"),
            ("ΟΔΟΣ", "οδος 7", "οδος"),
            ("istanbul", "İSTANBUL", "İSTANBUL"),
            ("\"ref\":4711", "{\n  \"ref\": 4711\n}", "\"ref\": 4711"),
        ] {
            assert_eq!(
                Search::new(wanted).find_in("body", text, false).map(|found| found.text).as_deref(),
                Some(found)
            );
        }
        assert_eq!(Search::new("muller").find_in("body", "Müller", false), None);
        assert_eq!(
            Search::new("order 4711").find_in("key", "my.order-4711", true).unwrap().text,
            "order-4711"
        );
    }
}
