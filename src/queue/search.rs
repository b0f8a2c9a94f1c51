//! Looks for text in a delivery as a person sees it, whatever its case, its script and the spaces in it.

use serde::Serialize;
use unicode_normalization::char::decompose_compatible;

use super::display::{shown_path, shown_query};
use super::item::Item;
use super::message::StoredRequest;

/// The console names a delivery by this much of its id. Fewer digits would match ids by chance.
const SHORTEST_ID: usize = 8;
/// Characters on each side of a match.
const CONTEXT: usize = 40;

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
    /// The bytes of text that have been looked through.
    pub effort: usize,
}

impl Search {
    pub fn new(text: &str) -> Self {
        Self { folded: folded(text), effort: 0 }
    }

    /// What the view hides cannot be found.
    pub fn find(&mut self, item: &Item, request: Option<&StoredRequest>) -> Option<Match> {
        let is_id = self.folded.len() >= SHORTEST_ID
            && (item.id.starts_with(&self.folded) || item.id.ends_with(&self.folded));
        let names = [
            ("id", Some(item.id.as_str()).filter(|_| is_id)),
            ("key", item.key.as_deref()),
            ("order key", item.order.as_ref().map(|order| order.name()).filter(|key| !key.starts_with('/'))),
            ("host", item.host.as_deref()),
        ];
        let unescaped =
            |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (path, query) = (shown_path(&item.path), request.map(shown_query).unwrap_or_default());
        let targets = [
            ("path", unescaped(&path)),
            ("query", unescaped(&query.replace('+', " "))),
            ("path", path),
            ("query", query),
        ];
        let mut fields = names.into_iter().filter_map(|(field, text)| Some((field, text?)));
        fields
            .find_map(|(field, text)| self.find_in(field, text))
            .or_else(|| targets.iter().find_map(|(field, text)| self.find_in(field, text)))
            .or_else(|| self.find_in("body", &request?.decoded().text(usize::MAX)))
    }

    fn find_in(&mut self, field: &'static str, text: &str) -> Option<Match> {
        self.effort += text.len();
        let start = folded(text).find(&self.folded)?;
        // Folding changes lengths, so the match is found again in the text itself.
        let mut length = 0;
        let mut ends = text.char_indices().map(|(at, letter)| {
            fold(letter, |folded| length += folded.len_utf8());
            (at, at + letter.len_utf8(), length)
        });
        let first = ends.find(|(_, _, length)| *length > start)?;
        let last =
            [first].into_iter().chain(ends).find(|(_, _, length)| *length >= start + self.folded.len())?;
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

pub fn folded(text: &str) -> String {
    let mut all = String::with_capacity(text.len());
    text.chars().for_each(|letter| fold(letter, |folded| all.push(folded)));
    all
}

/// By way of upper case, which makes `ß` and `ss` alike, and the two forms of sigma.
fn fold(letter: char, mut emit: impl FnMut(char)) {
    match letter {
        _ if letter.is_whitespace() => {}
        _ if letter.is_ascii() => emit(letter.to_ascii_lowercase()),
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
                Search::new(wanted).find_in("body", text).map(|found| found.text).as_deref(),
                Some(found)
            );
        }
        assert_eq!(Search::new("muller").find_in("body", "Müller"), None);
    }
}
