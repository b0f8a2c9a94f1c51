//! Puts marks in place of a body's credentials, and the credentials back in place of an edited view's marks.

use std::collections::BTreeMap;

use super::{Piece, nested};
use crate::policy::credentials::is_secret_field;
use crate::text::escapes::{SecretSet, merged};

/// How `[redacted]` and `[redacted 2]` begin.
pub const HIDDEN: &str = "[redacted";
pub const OUTDATED_MARK: &str = "[redacted, outdated";
/// An error's sentence has one of these, and a passphrase seldom does.
const ERROR_WORDS: &str =
    "required invalid missing expired blank taken incorrect must should cannot can't too not";

pub struct Mark {
    text: String,
    /// As the view would have shown it.
    pub value: String,
    /// It is the whole of a field that is named like a credential.
    is_whole: bool,
}

pub struct Marker<'a> {
    known: &'a SecretSet,
    is_json: bool,
    is_error: bool,
    /// Each hidden value in fields of one name gets a number, so that none can take another's place.
    counts: BTreeMap<String, usize>,
}

impl<'a> Marker<'a> {
    pub fn new(known: &'a SecretSet, is_json: bool, is_error: bool) -> Self {
        Self { known, is_json, is_error, counts: BTreeMap::new() }
    }

    pub fn hide<'b>(&mut self, mut piece: Piece<'b>) -> Piece<'b> {
        let (mut secrets, shown) = (std::mem::take(&mut piece.secrets), &*piece.shown);
        // Outside a string, a mark would be taken for JSON's own brackets.
        let is_bare = self.is_json && !shown.starts_with('"');
        let inside = match self.is_json {
            true if is_bare => {
                0..shown.len() * usize::from(shown.trim_start_matches('-').starts_with(char::is_numeric))
            }
            true => 1..shown.strip_suffix('"').unwrap_or(shown).len().max(1),
            false => 0..shown.trim_end_matches('\n').len(),
        };
        // Half of JSON's pieces are punctuation.
        if is_bare && inside.is_empty() && secrets.is_empty() {
            return piece;
        }
        let moved = |by: usize| move |range: std::ops::Range<usize>| range.start + by..range.end + by;
        match &piece.field {
            Some((name, value)) if is_secret_field(name, &shown[value.clone()]) => {
                secrets.push(value.clone())
            }
            field if !piece.is_searched => {
                let value = field.as_ref().map_or(inside.clone(), |(_, value)| value.clone());
                secrets.extend(nested::secrets(&shown[value.clone()]).into_iter().map(moved(value.start)));
            }
            _ => {}
        }
        // An error says what is wrong with a field under that field's name.
        secrets.retain(|secret| !(self.is_error && is_prose(&shown[secret.clone()])));
        let is_named = piece.field.as_ref().is_some_and(|(_, value)| secrets.contains(value));
        secrets.append(&mut piece.echoes);
        if !piece.is_searched {
            secrets.extend(self.known.find(&shown[inside.clone()]).into_iter().map(moved(inside.start)));
        }
        if is_bare && !secrets.is_empty() {
            secrets.push(0..shown.len());
        }
        let (mut text, mut copied, quote) = (String::new(), 0, if is_bare { "\"" } else { "" });
        for secret in merged(secrets) {
            let count =
                *self.counts.entry(name_of(&piece).to_owned()).and_modify(|count| *count += 1).or_insert(1);
            let mark = if count == 1 { format!("{HIDDEN}]") } else { format!("{HIDDEN} {count}]") };
            text.extend([&shown[copied..secret.start], quote, &mark, quote]);
            copied = secret.end;
            piece.marks.push(Mark {
                text: mark,
                value: shown[secret].to_owned(),
                is_whole: is_bare || is_named,
            });
        }
        if !piece.marks.is_empty() {
            piece.shown = (text + &piece.shown[copied..]).into();
        }
        piece
    }
}

/// Words and small numbers that read like a complaint.
fn is_prose(text: &str) -> bool {
    let is_word = |word: &str| {
        let word = word.trim_matches(|sign: char| sign.is_ascii_punctuation());
        let is_plain = word.chars().skip(1).all(|letter| letter.is_lowercase() || "'-_".contains(letter));
        (is_plain && word.len() <= 20 && !word.starts_with(char::is_numeric)) || word.len() <= 3
    };
    let is_telling =
        |word: &str| ERROR_WORDS.split(' ').any(|own| word.trim_end_matches('.').eq_ignore_ascii_case(own));
    let is_sentence = text.contains(' ') && text.starts_with(char::is_uppercase) && text.ends_with('.');
    text.split_whitespace().all(is_word) && (is_sentence || text.split_whitespace().any(is_telling))
}

pub fn name_of<'a>(piece: &'a Piece<'_>) -> &'a str {
    piece.field.as_ref().map_or("", |(name, _)| name)
}

/// For a piece that was changed around its marks.
pub fn restored<'a>(edited: &Piece<'a>, old: &[Piece<'_>]) -> Result<Piece<'a>, String> {
    let own = || {
        old.iter()
            .filter(|old| name_of(old) == name_of(edited))
            .flat_map(|old| &old.marks)
            .filter(|mark| !mark.is_whole)
    };
    // The body itself may have such words, in a field that hides nothing.
    let same = || old.iter().filter(|old| name_of(old) == name_of(edited));
    let is_literal = same().all(|old| old.marks.is_empty()) && same().any(|old| old.shown.contains(HIDDEN));
    let (mut shown, mut rest) = (String::new(), &*edited.shown);
    while let Some((before, from_mark)) = rest.find(HIDDEN).map(|at| rest.split_at(at)) {
        let mark =
            own().find(|mark| from_mark.starts_with(&mark.text)).map(|mark| (&*mark.text, &*mark.value));
        let (mark, value) =
            mark.or(is_literal.then_some((HIDDEN, HIDDEN))).ok_or_else(|| misplaced("field"))?;
        shown.extend([before, value]);
        rest = &from_mark[mark.len()..];
    }
    shown.push_str(rest);
    let field = edited.field.clone().map(|(name, value)| (name, value.start..shown.len()));
    Ok(Piece { field, ..Piece::plain(shown.into(), &[]) })
}

/// For an edited view whose hidden values have since been changed. No edit is accepted with the marks that this leaves.
pub fn with_outdated_marks(text: &str) -> String {
    text.replace(OUTDATED_MARK, HIDDEN).replace(HIDDEN, OUTDATED_MARK)
}

pub fn misplaced(what: &str) -> String {
    format!(
        "a hidden value can stay only as it is, in its own {what}. Put [redacted] back as it was, or type the whole value"
    )
}
