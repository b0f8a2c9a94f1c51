//! TOML values that remember where they were written, so that layers can be merged and an error or
//! `retryd check` can still point at a line.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::expand::expand;
use crate::text::digest::Digest;

const ADDING: [&str; 6] = ["rules", "waits", "allowances", "credentials", "rate_limits", "first_key_if"];

/// A fault in a configuration: where, what, and how to mend it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

pub type Result<T> = std::result::Result<T, ConfigError>;

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    BuiltIn,
    CommandLine,
    Preset(&'static str),
    File(Arc<str>),
}

#[derive(Clone, Debug)]
pub struct Place {
    pub source: Source,
    line: usize,
    pub(super) key: String,
}

impl Place {
    pub fn command_line(flag: &str) -> Self {
        Self { source: Source::CommandLine, line: 0, key: flag.to_owned() }
    }

    pub fn error(&self, problem: impl fmt::Display) -> ConfigError {
        match self.key.as_str() {
            "" => ConfigError(format!("{self}: {problem}")),
            key => ConfigError(format!("{self}: {key}: {problem}")),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Source::BuiltIn => f.write_str("built in"),
            Source::CommandLine => f.write_str("command line"),
            Source::Preset(name) => write!(f, "preset {name}:{}", self.line),
            Source::File(name) => write!(f, "{name}:{}", self.line),
        }
    }
}

#[derive(Clone)]
pub enum Value {
    /// `written` is the text before variables were expanded. Only it may be shown: `value` may hold secrets.
    Text {
        value: String,
        written: String,
    },
    /// A number or a boolean, as text, since a variable can supply one only as text.
    Literal(String),
    List(Vec<Node>),
    Table(Vec<(String, Node)>),
}

#[derive(Clone)]
pub struct Node(Arc<(Value, Place)>);

impl Node {
    pub fn new(value: Value, place: Place) -> Self {
        Self(Arc::new((value, place)))
    }

    /// Text in which no variable is expanded, such as a flag's.
    pub fn plain(text: impl ToString, place: Place) -> Self {
        Self::new(Value::Text { value: text.to_string(), written: text.to_string() }, place)
    }

    /// `folder` is where `${file:...}` paths start.
    pub fn parse(text: &str, source: Source, folder: &Path) -> Result<Self> {
        let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
        let document = Document { line_ends, source, folder };
        let table = DeTable::parse(text).map_err(|error| document.syntax_error(text, &error))?;
        document.table(table.get_ref(), document.place(0, String::new()))
    }

    pub fn value(&self) -> &Value {
        &self.0.0
    }

    pub fn place(&self) -> &Place {
        &self.0.1
    }

    pub fn error(&self, problem: impl fmt::Display) -> ConfigError {
        self.place().error(problem)
    }

    /// Whether both are the very same value, and not merely alike.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        let Value::Table(entries) = self.value() else { return None };
        entries.iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    pub fn without(&self, keys: &[&str]) -> Self {
        let Value::Table(entries) = self.value() else { return self.clone() };
        let kept = entries.iter().filter(|(key, _)| !keys.contains(&key.as_str()));
        Self::new(Value::Table(kept.cloned().collect()), self.place().clone())
    }

    /// Without the key at the end of `path`, in which `*` stands for every key. Each item of a list counts as the list.
    pub fn without_path(&self, path: &[&str]) -> Self {
        let value = match (self.value(), path) {
            (Value::Table(_), [last]) => return self.without(&[last]),
            (Value::List(items), _) => {
                Value::List(items.iter().map(|item| item.without_path(path)).collect())
            }
            (Value::Table(entries), [first, rest @ ..]) => {
                let below = |(key, node): &(String, Self)| {
                    (
                        key.clone(),
                        if *first == "*" || first == key { node.without_path(rest) } else { node.clone() },
                    )
                };
                Value::Table(entries.iter().map(below).collect())
            }
            _ => return self.clone(),
        };
        Self::new(value, self.place().clone())
    }

    /// Whether it comes from a variable or a file, as secrets do.
    pub fn is_expanded(&self) -> bool {
        matches!(self.value(), Value::Text { value, written } if value != written)
    }

    /// Equal for equal values, wherever and however they were written.
    pub fn digest(&self, digest: Digest) -> Digest {
        match self.value() {
            Value::Text { value, .. } | Value::Literal(value) => digest.with(value),
            Value::List(items) => items.iter().fold(digest, |digest, item| item.digest(digest)),
            Value::Table(entries) => {
                entries.iter().fold(digest, |digest, (key, node)| node.digest(digest.with(key)))
            }
        }
    }

    /// Equal for tables in which these keys read alike: with the same values, each from the same kind of source.
    pub fn digest_of(&self, keys: &[&str]) -> Digest {
        let own = keys.iter().filter_map(|key| Some((key, self.get(key)?)));
        own.fold(Digest::default(), |digest, (key, node)| node.digest_with_sources(digest.with(key)))
    }

    fn digest_with_sources(&self, digest: Digest) -> Digest {
        let source = match self.place().source {
            Source::BuiltIn => 0,
            Source::CommandLine => 1,
            Source::Preset(_) => 2,
            Source::File(_) => 3,
        };
        match self.value() {
            Value::Text { value, .. } => digest.with([source, b'"', self.is_expanded().into()]).with(value),
            Value::Literal(value) => digest.with([source]).with(value),
            Value::List(items) => {
                let start = digest.with([source, b'[']).with(items.len().to_le_bytes());
                items.iter().fold(start, |digest, item| item.digest_with_sources(digest))
            }
            Value::Table(entries) => {
                let start = digest.with([source, b'{']).with(entries.len().to_le_bytes());
                entries.iter().fold(start, |digest, (key, node)| node.digest_with_sources(digest.with(key)))
            }
        }
    }

    /// This node with other built-in values. Those that a user or a preset wrote stay.
    pub fn with_built_in(&self, built_in: &Self) -> Self {
        let (Value::Table(own), Value::Table(others)) = (self.value(), built_in.value()) else {
            return if self.place().source == Source::BuiltIn { built_in } else { self }.clone();
        };
        let mut entries = own.clone();
        for (key, node) in others {
            match entries.iter_mut().find(|(name, _)| name == key) {
                Some((_, own)) => *own = own.with_built_in(node),
                None => entries.push((key.clone(), node.clone())),
            }
        }
        Self::new(Value::Table(entries), self.place().clone())
    }

    /// This node with `upper` laid over it. Tables merge key by key, the [`ADDING`] lists add up with
    /// the upper layer's items first, and anything else is replaced.
    pub fn merged(&self, upper: &Self) -> Self {
        let (Value::Table(below), Value::Table(above)) = (self.value(), upper.value()) else {
            return upper.clone();
        };
        let mut entries = below.clone();
        for (key, node) in above {
            match entries.iter_mut().take(below.len()).find(|(name, _)| name == key) {
                Some((_, lower)) => *lower = lower.merged_at(key, node),
                None => entries.push((key.clone(), node.clone())),
            }
        }
        Self::new(Value::Table(entries), upper.place().clone())
    }

    /// As [`Self::merged`], for two layers' values of one key.
    pub fn merged_at(&self, key: &str, upper: &Self) -> Self {
        match ADDING.contains(&key) {
            true => Self::new(Value::List([upper.items(), self.items()].concat()), upper.place().clone()),
            false => self.merged(upper),
        }
    }
}

/// Shows a value as it was written.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value() {
            Value::Text { written, .. } => write!(f, "{written:?}"),
            Value::Literal(text) => f.write_str(text),
            Value::List(items) => {
                write!(f, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
            Value::Table(entries) => {
                let pairs: Vec<_> = entries.iter().map(|(key, node)| format!("{key} = {node}")).collect();
                write!(f, "{{ {} }}", pairs.join(", "))
            }
        }
    }
}

struct Document<'a> {
    line_ends: Vec<usize>,
    source: Source,
    folder: &'a Path,
}

impl Document<'_> {
    fn place(&self, offset: usize, key: String) -> Place {
        Place {
            source: self.source.clone(),
            line: self.line_ends.partition_point(|end| *end < offset) + 1,
            key,
        }
    }

    /// Names the key but does not quote the line, which may hold a secret.
    fn syntax_error(&self, text: &str, error: &toml::de::Error) -> ConfigError {
        let mut place = self.place(error.span().map_or(0, |span| span.start), String::new());
        let line = text.lines().nth(place.line - 1).unwrap_or_default().trim();
        let header = line.starts_with('[').then_some(line);
        place.key =
            header.or(line.split_once(['=', ':']).map(|(key, _)| key.trim())).unwrap_or_default().to_owned();
        let remedy = match error.message() {
            message if message.contains("duplicate") => "Give each key and table once",
            message if message.contains("escape") => "Put text with backslashes in 'single quotes'",
            _ => "Write `key = value`, with text and durations in straight \"double quotes\"",
        };
        place.error(format!("not valid TOML: {}. {remedy}", error.message().trim_end()))
    }

    fn table(&self, table: &DeTable<'_>, place: Place) -> Result<Node> {
        let entries = table.iter().map(|(key, value)| {
            let name = key.get_ref().to_string();
            let path = if place.key.is_empty() { name.clone() } else { format!("{}.{name}", place.key) };
            Ok((name, self.node(value, self.place(key.span().start, path))?))
        });
        Ok(Node::new(Value::Table(entries.collect::<Result<_>>()?), place))
    }

    fn node(&self, value: &Spanned<DeValue<'_>>, place: Place) -> Result<Node> {
        let value = match value.get_ref() {
            DeValue::Table(table) => return self.table(table, place),
            DeValue::Array(items) => {
                let item =
                    |item: &Spanned<_>| self.node(item, self.place(item.span().start, place.key.clone()));
                Value::List(items.iter().map(item).collect::<Result<_>>()?)
            }
            DeValue::String(text) => Value::Text {
                value: expand(text, self.folder).map_err(|problem| place.error(problem))?,
                written: text.to_string(),
            },
            DeValue::Integer(number) => Value::Literal(number.to_string()),
            DeValue::Float(number) => Value::Literal(number.to_string()),
            DeValue::Boolean(flag) => Value::Literal(flag.to_string()),
            DeValue::Datetime(time) => Value::Literal(time.to_string()),
        };
        Ok(Node::new(value, place))
    }
}
