//! Reads a JSONPath, by the grammar of RFC 9535.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use regex::Regex;
use serde_json::Value;

use super::path::{JsonPath, Operand, Pattern, Predicate, Query, Segment, Selector};
use crate::text::digest::Digest;
use crate::text::interner::Interner;

/// Reading a path and following it both recurse.
const MOST_BRACKETS: usize = 12;
const MOST_SEGMENTS: usize = 128;
/// The range of exact integers in I-JSON.
const LARGEST_INDEX: u64 = (1 << 53) - 1;
const COMPARISONS: [(&str, &[Ordering]); 6] = [
    ("==", &[Equal]),
    ("!=", &[Equal]),
    ("<=", &[Less, Equal]),
    (">=", &[Greater, Equal]),
    ("<", &[Less]),
    (">", &[Greater]),
];

/// Fails with what was expected.
type Parsed<T> = Result<T, &'static str>;

impl JsonPath {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.matches(['(', '[']).count() > MOST_BRACKETS || text.matches('.').count() > MOST_SEGMENTS {
            return Err(format!(
                "it is too involved: use at most {MOST_BRACKETS} brackets and {MOST_SEGMENTS} dots"
            ));
        }
        let mut parser = Parser { rest: text, rooted: Vec::new() };
        let segments = parser.expect("$").and_then(|()| parser.segments());
        match segments.and_then(|segments| parser.rest.is_empty().then_some(segments).ok_or("`.` or `[`")) {
            Ok(segments) => Ok(Self { segments, rooted: parser.rooted }),
            Err(expected) => Err(format!(
                "expected {expected} at character {}",
                text.chars().count() - parser.rest.chars().count() + 1
            )),
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
    rooted: Vec<Vec<Segment>>,
}

impl<'a> Parser<'a> {
    fn take(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &'static str) -> Parsed<()> {
        self.take(token).then_some(()).ok_or(token)
    }

    fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(|c| !belongs(c)).unwrap_or(self.rest.len()));
        taken
    }

    fn list<T>(&mut self, separator: &str, item: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn segments(&mut self) -> Parsed<Vec<Segment>> {
        let mut segments = Vec::new();
        loop {
            let descends = self.take("..");
            let selectors = if self.take("[") {
                let selectors = self.list(",", Self::selector)?;
                self.expect("]")?;
                selectors
            } else if descends || self.take(".") {
                vec![self.shorthand()?]
            } else {
                return Ok(segments);
            };
            segments.push(Segment { descends, selectors });
        }
    }

    fn shorthand(&mut self) -> Parsed<Selector> {
        if self.take("*") {
            return Ok(Selector::Wildcard);
        }
        let name = self.take_while(|c| c.is_ascii_alphanumeric() || c == '_' || !c.is_ascii());
        let is_name = name.starts_with(|c: char| !c.is_ascii_digit());
        is_name.then(|| Selector::Name(name.to_owned())).ok_or("a name of letters, digits and `_`")
    }

    fn selector(&mut self) -> Parsed<Selector> {
        if self.take("*") {
            return Ok(Selector::Wildcard);
        } else if self.take("?") {
            return self.filter().map(Selector::Predicate);
        } else if let Some(name) = self.string()? {
            return Ok(Selector::Name(name));
        }
        let start = self.integer()?;
        if !self.take(":") {
            return start.map(Selector::Index).ok_or("a quoted name, an index, `*` or `?`");
        }
        let end = self.integer()?;
        let step = if self.take(":") { self.integer()? } else { None };
        Ok(Selector::Slice { start, end, step: step.unwrap_or(1) })
    }

    fn integer(&mut self) -> Parsed<Option<i64>> {
        self.take("");
        match self.take_while(|c| c.is_ascii_digit() || c == '-') {
            "" => Ok(None),
            text => text
                .parse()
                .ok()
                .filter(|index: &i64| index.unsigned_abs() <= LARGEST_INDEX)
                .map(Some)
                .ok_or("an index"),
        }
    }

    /// JSON's own string, but that it may be in single quotes.
    fn string(&mut self) -> Parsed<Option<String>> {
        let Some(quote) = ['\'', '"'].into_iter().find(|quote| self.take(&quote.to_string())) else {
            return Ok(None);
        };
        let (mut chars, mut json) = (self.rest.chars(), String::new());
        loop {
            match chars.next().ok_or("a closing quote")? {
                end if end == quote => break,
                '"' => json += "\\\"",
                '\\' => match chars.next().ok_or("an escape")? {
                    '\'' => json.push('\''),
                    escaped => json.extend(['\\', escaped]),
                },
                other => json.push(other),
            }
        }
        self.rest = chars.as_str();
        serde_json::from_str(&format!("\"{json}\"")).map_err(|_| "a string with JSON's escapes")
    }

    fn filter(&mut self) -> Parsed<Predicate> {
        self.list("||", |parser| parser.list("&&", Self::test).map(Predicate::And)).map(Predicate::Or)
    }

    fn test(&mut self) -> Parsed<Predicate> {
        let negate = |filter, negates| if negates { Predicate::Not(Box::new(filter)) } else { filter };
        let is_negated = self.take("!");
        let is_whole = self.take("match(");
        let filter = if is_whole || self.take("search(") {
            let text = self.operand()?;
            self.expect(",")?;
            let pattern = self.string()?.ok_or("a pattern in quotes")?;
            static PATTERNS: Interner<Regex> = Interner::new();
            let pattern = if is_whole { format!("^(?:{pattern})$") } else { pattern };
            let pattern = PATTERNS.get_or_make(Digest::default().with(&pattern), || Regex::new(&pattern));
            self.expect(")")?;
            Predicate::Matches(text, Pattern(pattern.map_err(|_| "a regular expression")?))
        } else if self.take("(") {
            let inner = self.filter()?;
            self.expect(")")?;
            inner
        } else {
            match (self.operand()?, COMPARISONS.into_iter().find(|(sign, _)| !is_negated && self.take(sign)))
            {
                (left, Some((sign, orders))) => {
                    let (left, right) = (self.singular(left)?, self.operand()?);
                    negate(Predicate::Compare(left, orders, self.singular(right)?), sign == "!=")
                }
                (Operand::Value(query), None) => Predicate::Exists(query),
                (_, None) => return Err("a comparison"),
            }
        };
        Ok(negate(filter, is_negated))
    }

    /// A query that may find several values would compare as nothing, which nobody means.
    fn singular(&self, operand: Operand) -> Parsed<Operand> {
        let segments = match &operand {
            Operand::Value(Query::Relative(segments)) => segments,
            Operand::Value(Query::Rooted(index)) => &self.rooted[*index],
            _ => return Ok(operand),
        };
        let is_plain = |segment: &Segment| {
            !segment.descends && matches!(segment.selectors[..], [Selector::Name(_) | Selector::Index(_)])
        };
        segments.iter().all(is_plain).then_some(operand).ok_or("the path of one value in a comparison")
    }

    fn operand(&mut self) -> Parsed<Operand> {
        let function = if self.take("length(") {
            Operand::Length(Box::new(self.operand()?))
        } else if self.take("count(") {
            Operand::Count(self.query()?.ok_or("`@` or `$`")?)
        } else if self.take("value(") {
            Operand::Only(self.query()?.ok_or("`@` or `$`")?)
        } else if let Some(query) = self.query()? {
            return Ok(Operand::Value(query));
        } else if let Some(text) = self.string()? {
            return Ok(Operand::Literal(Value::from(text).to_string()));
        } else {
            self.take("");
            let word = self.take_while(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '+' | '.'));
            return word.parse::<Value>().map(|_| Operand::Literal(word.to_owned())).map_err(|_| "a value");
        };
        self.expect(")").map(|()| function)
    }

    fn query(&mut self) -> Parsed<Option<Query>> {
        if self.take("@") {
            return Ok(Some(Query::Relative(self.segments()?)));
        } else if !self.take("$") {
            return Ok(None);
        }
        let segments = self.segments()?;
        self.rooted.push(segments);
        Ok(Some(Query::Rooted(self.rooted.len() - 1)))
    }
}
