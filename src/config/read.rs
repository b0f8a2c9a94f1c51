//! Typed readings of a node. Each failure says what was expected.

use std::fmt::Display;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use http::{HeaderName, Method};

use super::keys::home_of;
use super::node::{ConfigError, Node, Result, Value};
use crate::net::headers::is_hop_by_hop;
use crate::policy::Named;
use crate::text::json::JsonPath;

const LONGEST_DURATION: Duration = Duration::from_secs(10 * 366 * 86_400);

impl Node {
    pub(super) fn expected(&self, what: impl Display) -> ConfigError {
        match self.value() {
            Value::Table(_) => self.error(format!("expected {what}, found a table")),
            Value::List(_) => self.error(format!("expected {what}, found a list")),
            _ => self.error(format!("expected {what}, found {self}")),
        }
    }

    pub fn entries(&self) -> Result<&[(String, Node)]> {
        match self.value() {
            Value::Table(entries) => Ok(entries),
            // Not quoted back: a misplaced header or token may be a secret.
            _ => Err(self
                .error("expected a table, written { key = value } or under a [heading] in single brackets")),
        }
    }

    /// Those of the table under `key`, or none if it is left out.
    pub fn entries_of(&self, key: &str) -> Result<&[(String, Node)]> {
        self.get(key).map_or(Ok(&[]), Self::entries)
    }

    /// This node, if it is a table with no keys but the `known`.
    pub fn table(&self, known: &[&str]) -> Result<&Self> {
        let Some((key, node)) = self.entries()?.iter().find(|(key, _)| !known.contains(&key.as_str())) else {
            return Ok(self);
        };
        let is_typo = known.iter().any(|near| strsim::levenshtein(key, near) == 1);
        Err(node.error(match home_of(key).filter(|_| !is_typo) {
            Some(home) => {
                format!("unknown key here. `{key}` belongs {home}. Known here: {}", known.join(", "))
            }
            None => format!("unknown key. {}", suggestion(key, known)),
        }))
    }

    pub fn required(&self, key: &str) -> Result<&Self> {
        self.get(key).ok_or_else(|| self.error(format!("`{key}` is missing. Add it here")))
    }

    pub fn optional<T>(&self, key: &str, read: impl FnOnce(&Self) -> Result<T>) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// The items of a list. A single value counts as a list of one.
    pub fn items(&self) -> &[Self] {
        match self.value() {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub(super) fn some_items(&self) -> Result<&[Self]> {
        Some(self.items())
            .filter(|items| !items.is_empty())
            .ok_or_else(|| self.error("this list is empty. Add a value"))
    }

    /// The items under `key`; none if it is absent.
    pub fn each<T>(&self, key: &str, read: impl FnMut(&Self) -> Result<T>) -> Result<Vec<T>> {
        self.get(key).map_or(&[][..], Self::items).iter().map(read).collect()
    }

    pub fn text(&self) -> Result<&str> {
        match self.value() {
            Value::Text { value, .. } | Value::Literal(value) => Ok(value),
            _ => Err(self.expected("text in quotes")),
        }
    }

    pub fn parsed<T>(&self, what: impl Display, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        self.text().ok().and_then(|text| parse(text.trim())).ok_or_else(|| self.expected(what))
    }

    pub fn flag(&self) -> Result<bool> {
        self.parsed("true or false", |text| text.to_ascii_lowercase().parse().ok())
    }

    pub fn number<T: FromStr + PartialOrd + Display>(&self, range: RangeInclusive<T>) -> Result<T> {
        let kind = if "0.5".parse::<T>().is_ok() { "a number" } else { "a whole number" };
        let what = format_args!("{kind} from {} to {}", range.start(), range.end());
        self.parsed(what, |text| text.parse().ok().filter(|number| range.contains(number)))
    }

    pub fn duration(&self) -> Result<Duration> {
        let what = "a duration with a unit, such as \"500ms\", \"30s\" or \"2h\", of at most 10 years";
        self.parsed(what, parse_duration)
    }

    pub fn positive_duration(&self) -> Result<Duration> {
        Some(self.duration()?)
            .filter(|time| !time.is_zero())
            .ok_or_else(|| self.expected("a duration above zero"))
    }

    pub(super) fn size(&self) -> Result<u64> {
        self.parsed("a size such as \"64KiB\" or \"4GiB\"", |text| {
            text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64())
        })
    }

    pub fn named<T: Named>(&self) -> Result<T> {
        self.parsed(format_args!("one of {}", T::choices()), T::from_name)
    }

    pub(super) fn address(&self) -> Result<SocketAddr> {
        self.parsed("an IP address and a port, such as \"127.0.0.1:7380\" or \"0.0.0.0:7380\"", |text| {
            text.replace("localhost:", "127.0.0.1:").parse().ok()
        })
    }

    /// For a header that this setting reads from each request, after retryd has taken out its own.
    pub(super) fn check_readable(&self, name: &HeaderName) -> Result<()> {
        match is_hop_by_hop(name) {
            true => Err(self.error(format!(
                "`{name}` ends at retryd, like all Retryd-* and connection headers, so it is never there to be read. Use another header"
            ))),
            false => Ok(()),
        }
    }

    pub(super) fn header_name(&self) -> Result<HeaderName> {
        self.parsed("a header name, such as \"Idempotency-Key\"", |text| text.parse().ok())
    }

    /// A name that is fit for a URL, a log line and a metric label.
    pub(super) fn check_name(&self, name: &str) -> Result<()> {
        let fits = name.len() <= 64
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.'));
        let rule =
            "use up to 64 letters, digits, `_`, `-` and `.` in a name, starting with a letter or digit";
        if fits { Ok(()) } else { Err(self.error(rule)) }
    }
}

pub(super) fn json_path(path: &str, place: &Node) -> Result<JsonPath> {
    JsonPath::parse(path.trim()).map_err(|error| {
        place.error(format!("not a JSONPath ({error}). Write one such as \"$.error.code\", in quotes"))
    })
}

pub(super) fn read_method(method: &Node) -> Result<Method> {
    method.parsed("one HTTP method, as in [\"GET\", \"POST\"]", |text| {
        text.to_ascii_uppercase().parse().ok().filter(|_| text != "*")
    })
}

/// Also reads the durations that callers send in headers.
pub fn parse_duration(text: &str) -> Option<Duration> {
    // The parser panics on parts that add up to exactly 2^64 seconds, which takes more digits than this.
    if text.bytes().filter(u8::is_ascii_digit).count() > 12 {
        return None;
    }
    // The parser takes `M` for months, which whoever types "5M" here does not mean.
    humantime::parse_duration(&text.to_ascii_lowercase())
        .ok()
        .filter(|duration| *duration <= LONGEST_DURATION)
}

/// Names the nearest of the `known` words, if one is near, and lists them all.
pub fn suggestion(word: &str, known: &[&str]) -> String {
    let word = word.to_ascii_lowercase();
    let likeness = |candidate: &str| {
        let contained = word.len() > 2 && (candidate.contains(&word) || word.contains(candidate));
        strsim::jaro_winkler(&word, candidate).max(if contained { 0.8 } else { 0.0 })
    };
    let nearest =
        known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|near| likeness(near) > 0.7);
    let hint = nearest.map(|near| format!("Did you mean `{near}`? ")).unwrap_or_default();
    format!("{hint}Known here: {}", known.join(", "))
}

pub(super) fn unknown_upstream<'a>(setting: &Node, known: impl Iterator<Item = &'a str>) -> ConfigError {
    let advice = suggestion(setting.text().unwrap_or_default().trim(), &Vec::from_iter(known));
    setting.error(format!("there is no upstream {setting}. {advice}"))
}
