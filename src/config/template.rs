//! A path and query with `{placeholders}` that a request fills in.

use http::HeaderName;
use http::uri::PathAndQuery;

use super::dialect::json_path;
use super::node::{Node, Result};
use crate::text::json::JsonPath;

const PLACEHOLDERS: &str = "{$.json.path}, {query.NAME}, {form.NAME}, {header.NAME}, {path} or {path.N}";

pub struct Template(pub Vec<Piece>);

pub enum Piece {
    Text(String),
    Json(JsonPath),
    Query(String),
    Form(String),
    Header(HeaderName),
    Path,
    /// Counted from 1.
    Segment(usize),
}

impl Template {
    pub fn has_query(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Text(text) if text.contains('?')))
    }

    pub(super) fn read(node: &Node) -> Result<Self> {
        let (mut rest, mut pieces, mut sample) = (node.text()?.trim(), Vec::new(), String::new());
        while let Some((text, after)) = rest.split_once('{') {
            let (name, after) =
                after.split_once('}').ok_or_else(|| node.error("`{` is never closed. Add `}`"))?;
            let placeholder = read_placeholder(name.trim(), node)?;
            sample.extend([text, if matches!(placeholder, Piece::Path) { "/x" } else { "x" }]);
            pieces.extend([Piece::Text(text.to_owned()), placeholder]);
            rest = after;
        }
        sample += rest;
        pieces.push(Piece::Text(rest.to_owned()));
        let has_dots = sample.split(['/', '?']).any(|segment| matches!(segment, "." | ".."));
        if !sample.starts_with('/')
            || has_dots
            || sample.contains(['#', '}'])
            || sample.parse::<PathAndQuery>().is_err()
        {
            return Err(
                node.expected("a percent-encoded path that starts with /, such as \"/orders/{$.ref}\"")
            );
        }
        Ok(Self(pieces))
    }
}

fn read_placeholder(name: &str, node: &Node) -> Result<Piece> {
    if name.starts_with('$') {
        return json_path(name, node).map(Piece::Json);
    }
    let piece = match name.split_once('.').filter(|(_, part)| !part.is_empty()) {
        None if name == "path" => Some(Piece::Path),
        Some(("path", number)) => number.parse().ok().filter(|number| *number > 0).map(Piece::Segment),
        Some(("query", name)) => Some(Piece::Query(name.to_owned())),
        Some(("form", name)) => Some(Piece::Form(name.to_owned())),
        Some(("header", name)) => name.parse().ok().map(Piece::Header),
        _ => None,
    };
    piece.ok_or_else(|| node.error(format!("a placeholder is not known. Use {PLACEHOLDERS}")))
}
