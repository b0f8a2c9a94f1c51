//! The one view of a body as text: without its compression, charset and escapes, and with its credentials hidden.
//! The console shows it, a search looks through it, and an edit is made on it.
//!
//! The view is a row of pieces, each of which stands for some of the body's bytes. An edited view is matched against
//! those pieces, so that what nobody changed keeps its bytes, hidden values included.

mod fields;
mod json;
mod marks;
mod nested;
#[cfg(test)]
mod tests;
mod xml;

use std::borrow::Cow;
use std::io::Write;
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use flate2::write::GzEncoder;
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use mime::Mime;
use regex::bytes::Regex;
use similar::DiffTag;

use self::marks::{HIDDEN, Mark, Marker};
pub use self::marks::{OUTDATED_MARK, misplaced, with_outdated_marks};
pub use self::nested::secrets as secrets_in;
use crate::text::body::decompress;
use crate::text::diff::diff;
use crate::text::escapes::{SecretSet, merged};

/// The most that a compressed body is expanded to.
pub const LARGEST_EXPANDED: usize = 4 << 20;
const LARGEST_EDITED: usize = 256 << 10;
/// After this, more of an edited body is encoded anew than need be. It means the same.
const MATCHING_TIME: Duration = Duration::from_secs(1);
/// XML and HTML can name their charset near their start.
const PROLOGUE: usize = 1024;
static DECLARED_CHARSET: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"(?i-u)<(?:\?xml[^>]*encoding|meta[^>]*charset) *= *["']?([a-z0-9_:.-]+)"#).ok()
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ViewLimit {
    /// It is not text in the charset that it declares, or in UTF-8 if it declares none.
    Binary,
    /// Only its first [`LARGEST_EXPANDED`] bytes were expanded.
    ExpandsTooFar,
    /// Its compression is unknown or damaged.
    Undecodable,
}

#[derive(Clone, PartialEq)]
enum Format {
    Text,
    Json,
    Form,
    /// With its boundary.
    Multipart(String),
}

struct Piece<'a> {
    /// White space before it, as it is shown and as it is stored.
    gap: (Cow<'a, str>, &'a [u8]),
    shown: Cow<'a, str>,
    raw: &'a [u8],
    /// The name of the field whose value it holds, and where in `shown` that value lies.
    field: Option<(Cow<'a, str>, Range<usize>)>,
    /// Where in `shown` its format has found credentials.
    secrets: Vec<Range<usize>>,
    /// Set if the whole text has been searched for them, and also for known values, which are these.
    is_searched: bool,
    echoes: Vec<Range<usize>>,
    /// What stands in their places, once they have been hidden.
    marks: Vec<Mark>,
}

type Pieces<'a> = Box<dyn Iterator<Item = Piece<'a>> + 'a>;

#[derive(Clone)]
pub struct Decoded {
    format: Format,
    /// UTF-8 for text and JSON. The fields of a form are decoded one by one.
    source: Bytes,
    charset: &'static Encoding,
    byte_order_mark: Bytes,
    /// Writing `source` in its charset gives the body back.
    is_reversible: bool,
    /// Its `Content-Encoding`.
    pub coding: Option<String>,
    expects_json: bool,
    /// It is JSON on one line, which the view spreads out.
    is_spread: bool,
    /// Nothing but the body itself names its charset.
    names_own_charset: bool,
    /// It is a reply that says what went wrong.
    is_error: bool,
    pub limit: Option<ViewLimit>,
    /// The values that are hidden wherever they stand.
    known_secrets: Arc<SecretSet>,
}

impl Decoded {
    pub fn of(headers: &HeaderMap, body: &Bytes) -> Self {
        let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
        let coding =
            text(CONTENT_ENCODING).map(str::to_ascii_lowercase).filter(|coding| coding != "identity");
        let (plain, limit) = match coding
            .as_ref()
            .filter(|_| !body.is_empty())
            .map(|_| decompress(headers, body, true, LARGEST_EXPANDED))
        {
            None => (body.clone(), None),
            Some((plain, Ok(is_whole))) => (plain.into(), (!is_whole).then_some(ViewLimit::ExpandsTooFar)),
            Some((_, Err(_))) => (Bytes::new(), Some(ViewLimit::Undecodable)),
        };
        let kind = text(CONTENT_TYPE).and_then(|kind| kind.parse::<Mime>().ok()).unwrap_or(mime::TEXT_PLAIN);
        let declared =
            kind.get_param(mime::CHARSET).and_then(|label| Encoding::for_label(label.as_str().as_bytes()));
        let (names_own_charset, declared) = (declared.is_none(), declared.or_else(|| charset_in(&plain)));
        let (charset, mark) = Encoding::for_bom(&plain).unwrap_or((declared.unwrap_or(UTF_8), 0));
        let (byte_order_mark, plain) = (plain.slice(..mark), plain.slice(mark..));
        let mut decoded = Self {
            format: Format::Text,
            source: plain.clone(),
            charset,
            byte_order_mark,
            is_reversible: true,
            coding,
            expects_json: kind.subtype() == mime::JSON || kind.suffix() == Some(mime::JSON),
            is_spread: false,
            names_own_charset: names_own_charset && mark == 0,
            is_error: false,
            limit,
            known_secrets: Arc::default(),
        };
        if let Some(boundary) = kind.get_param(mime::BOUNDARY).filter(|_| kind.type_() == mime::MULTIPART)
            && fields::frame(&plain, boundary.as_str()).is_some()
        {
            return Self { format: Format::Multipart(boundary.to_string()), ..decoded };
        }
        let (text, has_errors) = decode_unless_binary(&plain, charset);
        let is_binary = is_binary(&text, has_errors);
        // curl labels every body a form unless it is told otherwise, so the content decides first.
        let values = json::count_values(&text);
        let first_name = || text.split(['=', '&']).next().unwrap_or_default();
        let is_form =
            !text.starts_with(['{', '[']) && !first_name().trim_end().contains([' ', '\n', '<', '"']);
        if is_form && kind.subtype() == mime::WWW_FORM_URLENCODED && !is_binary {
            return Self { format: Format::Form, ..decoded };
        }
        let is_lines =
            values > Some(1) || ["ndjson", "jsonl"].iter().any(|own| kind.subtype().as_str().ends_with(own));
        let is_one_value = values.is_some() && !is_lines && json::check(&text).is_ok();
        decoded.format = if values.is_some() { Format::Json } else { Format::Text };
        decoded.expects_json = is_one_value || (decoded.expects_json && !is_lines);
        decoded.is_spread = is_one_value && !text.trim().contains('\n');
        decoded.limit = limit.or(is_binary.then_some(ViewLimit::Binary));
        if let Cow::Owned(text) = &text {
            decoded.is_reversible = *charset.encode(text).0 == *plain;
            decoded.source = text.clone().into();
        }
        if is_binary {
            decoded.source.clear();
        }
        decoded
    }

    pub fn of_reply(status: u16, headers: &HeaderMap, body: &Bytes) -> Self {
        Self { is_error: status >= 400, ..Self::of(headers, body) }
    }

    pub fn hiding(self, known_secrets: Arc<SecretSet>) -> Self {
        Self { known_secrets, ..self }
    }

    /// The view, or as many pieces as make `most` bytes of it. Lines end in LF.
    pub fn text(&self, most: usize) -> String {
        let mut text = String::new();
        for piece in self.pieces() {
            text.extend([&*piece.gap.0, &piece.shown]);
            if text.len() > most {
                break;
            }
        }
        text
    }

    /// The values that the view hides, in order.
    pub fn hidden(&self) -> impl Iterator<Item = String> {
        self.pieces().flat_map(|piece| piece.marks).map(|mark| mark.value)
    }

    pub fn has_view(&self) -> bool {
        !matches!(self.limit, Some(ViewLimit::Binary | ViewLimit::Undecodable))
    }

    /// Whether the same bytes would mean the same in both.
    pub fn reads_like(&self, other: &Self) -> bool {
        (self.limit, self.charset, self.is_form()) == (other.limit, other.charset, other.is_form())
    }

    /// Each line of the view is then `name=value`.
    pub fn is_form(&self) -> bool {
        matches!(self.format, Format::Form | Format::Multipart(_))
    }

    pub fn is_json(&self) -> bool {
        self.format == Format::Json
    }

    /// Whether an edit must leave it valid JSON.
    pub fn expects_json(&self) -> bool {
        self.expects_json
    }

    /// `None` if it cannot go through a text field unharmed. A browser turns a lone CR into a line end.
    pub fn editable_text(&self) -> Option<String> {
        let is_whole = self.limit.is_none() && self.is_reversible && self.source.len() <= LARGEST_EDITED;
        is_whole.then(|| self.text(usize::MAX)).filter(|text| !text.contains('\r'))
    }

    /// The body that `text`, an edited view, stands for. False beside it if the body is no longer compressed.
    pub fn edited(&self, text: &str) -> Result<(Bytes, bool), String> {
        self.editable_text().ok_or("this payload cannot be edited as text")?;
        if self.expects_json() && !text.is_empty() {
            json::check(text).map_err(|error| format!("the payload is not valid JSON: {error}"))?;
        }
        let source = self.matched(text)?;
        let plain = match str::from_utf8(&source).ok().filter(|_| !self.is_form()) {
            Some(text) if self.names_own_charset => in_charset(text, charset_in(&source).unwrap_or(UTF_8))?,
            Some(text) => self.in_charset(text)?,
            None => Cow::Borrowed(&source[..]),
        };
        let plain = [&self.byte_order_mark[..], &plain].concat();
        if !matches!(self.coding.as_deref(), Some("gzip" | "x-gzip")) {
            return Ok((plain.into(), self.coding.is_none()));
        }
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
        let compressed = encoder.write_all(&plain).and_then(|()| encoder.finish());
        Ok((compressed.map_err(|error| error.to_string())?.into(), true))
    }

    fn matched(&self, text: &str) -> Result<Vec<u8>, String> {
        let (old, new): (Vec<_>, Vec<_>) = (self.pieces().collect(), self.split(text).collect());
        // JSON on one line is spread out only for the view, so there the layout is not the person's to change.
        let is_spread = self.is_spread;
        let key = |piece: &Piece<'_>| {
            let name = piece
                .field
                .as_ref()
                .filter(|_| self.is_json() && piece.shown.contains(HIDDEN))
                .map(|(name, _)| name.to_string());
            (
                if is_spread || self.is_form() { String::new() } else { piece.gap.0.to_string() },
                piece.shown.to_string(),
                name,
            )
        };
        let [old_keys, new_keys] = [&old, &new].map(|pieces| pieces.iter().map(key).collect::<Vec<_>>());
        let (start, separator, end) = match &self.format {
            Format::Multipart(boundary) => fields::frame(&self.source, boundary)
                .map(|(start, end)| (start, &b""[..], end))
                .unwrap_or_default(),
            Format::Form => (&b""[..], &b"&"[..], &b""[..]),
            Format::Text | Format::Json => Default::default(),
        };
        let mut parts = Vec::new();
        for operation in diff(&old_keys, &new_keys, MATCHING_TIME) {
            let (tag, before, after) = operation.as_tag_tuple();
            if tag == DiffTag::Equal {
                parts.extend(old[before].iter().map(|piece| [piece.gap.1, piece.raw].concat()));
                continue;
            }
            let namesakes = |pieces: &[Piece<'_>], name: &str| {
                pieces.iter().filter(|own| marks::name_of(own) == name).count()
            };
            let is_unclear = |name: &str| {
                let counts = [namesakes(&old[before.clone()], name), namesakes(&new[after.clone()], name)];
                counts[0] != counts[1] && !counts.contains(&0)
            };
            if matches!(self.format, Format::Multipart(_))
                && old[before.clone()].iter().any(|own| is_unclear(marks::name_of(own)))
            {
                return Err("it is unclear which of the parts with one name you changed. Add or remove a part in one edit, and change another in the next".to_owned());
            }
            let (mut replaced, mut unclaimed) = (old[before.clone()].iter(), Vec::from_iter(&old[before]));
            for index in after.filter(|index| !(self.is_form() && new[*index].shown.trim().is_empty())) {
                let (piece, (_, shown, name)) = (&new[index], &new_keys[index]);
                let gap = match is_spread || self.is_form() {
                    true => replaced.next().map_or(&[][..], |old| old.gap.1).to_vec(),
                    false => self.with_line_ends(&piece.gap.0),
                };
                let original = shown
                    .contains(HIDDEN)
                    .then(|| old_keys.iter().position(|(_, own, own_name)| own == shown && own_name == name));
                // Several fields may have one name, and each keeps what its own part has.
                let is_namesake =
                    |old: &&Piece<'_>| self.is_form() && marks::name_of(old) == marks::name_of(piece);
                let own = unclaimed.iter().position(is_namesake).map(|place| unclaimed.remove(place));
                let raw = match original {
                    Some(Some(original)) => old[original].raw.to_vec(),
                    Some(None) => self.encode(&marks::restored(piece, &old)?, own, &old)?,
                    None => self.encode(piece, own, &old)?,
                };
                parts.push([gap, raw].concat());
            }
        }
        Ok([start, &parts.join(separator), end].concat())
    }

    /// `replaced` is the field that it takes the place of.
    fn encode(
        &self,
        piece: &Piece<'_>,
        replaced: Option<&Piece<'_>>,
        old: &[Piece<'_>],
    ) -> Result<Vec<u8>, String> {
        let has_lost_bytes = |piece: &Piece<'_>| piece.shown.contains(char::REPLACEMENT_CHARACTER);
        if has_lost_bytes(piece) && old.iter().any(has_lost_bytes) {
            return Err("a value that you changed has \u{fffd}, which stands for bytes that are not text. Type what is meant in its place".to_owned());
        }
        match &self.format {
            Format::Text | Format::Json => Ok(self.with_line_ends(&piece.shown)),
            Format::Form => {
                fields::encode_pair(&piece.shown, |text| self.in_charset(text).map(Cow::into_owned))
            }
            Format::Multipart(boundary) => fields::encode_part(piece, replaced, old, boundary, self.charset),
        }
    }

    fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let unmasked: Pieces<'_> = match &self.format {
            Format::Text => {
                let text = self.source_text();
                Box::new(lines(text, [secrets_in(text), self.known_secrets.find(text)].map(merged)))
            }
            Format::Json => Box::new(json::pieces(self.source_text(), self.is_spread)),
            Format::Form => Box::new(fields::pairs(&self.source, self.charset)),
            Format::Multipart(boundary) => Box::new(fields::parts(&self.source, boundary, self.charset)),
        };
        let mut marker = Marker::new(&self.known_secrets, self.is_json(), self.is_error);
        unmasked.map(move |piece| marker.hide(piece))
    }

    /// The pieces of an edited view.
    fn split<'a>(&self, text: &'a str) -> Pieces<'a> {
        match self.format {
            Format::Text => Box::new(lines(text, Default::default())),
            Format::Json => Box::new(json::pieces(text, false)),
            Format::Form | Format::Multipart(_) => Box::new(fields::edited_lines(text)),
        }
    }

    fn source_text(&self) -> &str {
        str::from_utf8(&self.source).unwrap_or_default()
    }

    fn with_line_ends(&self, text: &str) -> Vec<u8> {
        let first_end =
            memchr::memchr(b'\n', &self.source).and_then(|end| self.source.get(end.checked_sub(1)?));
        if first_end == Some(&b'\r') { text.replace('\n', "\r\n").into() } else { text.into() }
    }

    fn in_charset<'a>(&self, text: &'a str) -> Result<Cow<'a, [u8]>, String> {
        in_charset(text, self.charset)
    }
}

/// A declaration that can be read as ASCII is not in UTF-16, whatever it says.
fn charset_in(body: &[u8]) -> Option<&'static Encoding> {
    let start = body.get(..PROLOGUE).unwrap_or(body).trim_ascii_start();
    let label = DECLARED_CHARSET.as_ref().filter(|_| start.starts_with(b"<"))?.captures(start)?.get(1)?;
    Encoding::for_label(label.as_bytes()).map(Encoding::output_encoding)
}

fn in_charset<'a>(text: &'a str, charset: &'static Encoding) -> Result<Cow<'a, [u8]>, String> {
    let (bytes, _, has_errors) = charset.encode(text);
    if has_errors {
        Err(format!("the payload is in {}, which lacks a character that you typed", charset.name()))
    } else {
        Ok(bytes)
    }
}

/// The text, and whether it has errors. If its start is binary, only that, since malformed bytes are slow to replace.
fn decode_unless_binary<'a>(bytes: &'a [u8], charset: &'static Encoding) -> (Cow<'a, str>, bool) {
    let start = bytes.get(..PROLOGUE).map(|start| charset.decode_without_bom_handling(start));
    start
        .filter(|(text, has_errors)| is_binary(text, *has_errors))
        .unwrap_or_else(|| charset.decode_without_bom_handling(bytes))
}

/// A body that was cut short may end inside a character.
fn is_binary(text: &str, has_errors: bool) -> bool {
    (has_errors && text.trim_end_matches(char::REPLACEMENT_CHARACTER).contains(char::REPLACEMENT_CHARACTER))
        || text.bytes().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())
}

/// `found` has the secrets and the echoes, each in order. One may span several lines.
fn lines(text: &str, found: [Vec<Range<usize>>; 2]) -> impl Iterator<Item = Piece<'_>> {
    let mut next = 0;
    text.split_inclusive('\n').map(move |line| {
        let (start, end) = (next, next + line.trim_end_matches(['\r', '\n']).len());
        next += line.len();
        let [secrets, echoes] = found.each_ref().map(|all| {
            let own =
                all[all.partition_point(|own| own.end <= start)..].iter().take_while(|own| own.start < end);
            own.map(|own| own.start.max(start) - start..own.end.min(end) - start).collect()
        });
        Piece { secrets, echoes, is_searched: true, ..Piece::plain(with_line_feeds(line), line.as_bytes()) }
    })
}

fn with_line_feeds(text: &str) -> Cow<'_, str> {
    if text.contains("\r\n") { text.replace("\r\n", "\n").into() } else { text.into() }
}

impl<'a> Piece<'a> {
    fn plain(shown: Cow<'a, str>, raw: &'a [u8]) -> Self {
        Self {
            gap: Default::default(),
            shown,
            raw,
            field: None,
            secrets: Vec::new(),
            is_searched: false,
            echoes: Vec::new(),
            marks: Vec::new(),
        }
    }
}
