//! What happens in a run: the traffic, and the upstream's faults. It is read from a file or from a flag.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;

use super::spread::Spread;
use super::traffic::{SHARED_KEYS, Traffic};
use crate::config::{ConfigError, Node, Place, Source, Value};
use crate::model::{Canned, Fault};

const KEYS: &[&str] = &["duration", "latency", "drain", "lookup", "callers", "faults"];
/// By default traffic goes on for this long after the last fault, to show the recovery.
const AFTERMATH: Duration = Duration::from_secs(60);
const MOST_FAULTS: usize = 100;

pub struct Scenario {
    pub traffic: Traffic,
    pub conduct: UpstreamSettings,
    /// How long the queue may go on after the traffic.
    pub drain: Duration,
}

/// How the upstreams behave.
#[derive(Clone)]
pub struct UpstreamSettings {
    pub latency: Spread,
    pub faults: Vec<Fault>,
    /// How long a write takes to show in a lookup.
    pub lag: Duration,
    pub found: Canned,
    pub absent: Canned,
}

impl Scenario {
    /// `name` is a file, or one fault as `KIND[:DURATION][,KEY=VALUE]...`. Each of `flags` replaces a key.
    pub fn load(name: &str, flags: &[(&str, &str)]) -> anyhow::Result<Self> {
        let root = if name.ends_with(".toml") || Path::new(name).is_file() {
            let text = std::fs::read_to_string(name).with_context(|| format!("cannot read {name}"))?;
            let folder = Path::new(name).parent().unwrap_or(Path::new(""));
            Node::parse(&text, Source::File(name.into()), folder)?
        } else {
            table("--scenario", vec![("faults".to_owned(), fault_of_flag(name)?)])
        };
        Self::with_flags(root, flags)
    }

    /// The scenario that `toml` describes. Each of `flags` replaces a key.
    pub fn parse(toml: &str, flags: &[(&str, &str)]) -> anyhow::Result<Self> {
        Self::with_flags(Node::parse(toml, Source::BuiltIn, Path::new(""))?, flags)
    }

    fn with_flags(mut root: Node, flags: &[(&str, &str)]) -> anyhow::Result<Self> {
        for (key, value) in flags {
            let flag = format!("--{key}");
            root = root.merged(&table(
                &flag,
                vec![((*key).to_owned(), Node::plain(value, Place::command_line(&flag)))],
            ));
        }
        Ok(Self::read(&root)?)
    }

    fn read(own: &Node) -> Result<Self, ConfigError> {
        let root = Node::parse(include_str!("defaults.toml"), Source::BuiltIn, Path::new(""))?
            .merged(own.table(&[KEYS, SHARED_KEYS].concat())?);
        if let Some(faults) = root.get("faults").filter(|faults| faults.items().len() > MOST_FAULTS) {
            return Err(faults.error(format!("too many. Give at most {MOST_FAULTS}")));
        }
        let lookup = root.required("lookup")?.table(&["lag", "found", "absent"])?;
        let answer = |key| Canned::read(lookup.required(key)?.table(&["status", "headers", "body"])?);
        let conduct = UpstreamSettings {
            latency: Spread::read(root.required("latency")?)?,
            faults: root.each("faults", Fault::read)?,
            lag: lookup.required("lag")?.duration()?,
            found: answer("found")?,
            absent: answer("absent")?,
        };
        let duration = root.optional("duration", Node::positive_duration)?;
        // Such a run would pass every expectation, having tested nothing.
        let first_fault = conduct.faults.iter().map(|fault| fault.during.start).min();
        if first_fault.zip(duration).is_some_and(|(start, duration)| start >= duration) {
            let remedy = "Lengthen it, or give a fault an earlier `start`, which is 10s by default";
            return Err(root
                .required("duration")?
                .error(format!("it ends before any fault begins. {remedy}")));
        }
        let traffic = Traffic::read(&root, duration.unwrap_or(conduct.healed_at() + AFTERMATH))?;
        Ok(Self { traffic, conduct, drain: root.required("drain")?.duration()? })
    }
}

impl UpstreamSettings {
    /// When the last fault ends.
    pub fn healed_at(&self) -> Duration {
        self.faults.iter().map(|fault| fault.during.end).max().unwrap_or_default()
    }
}

fn fault_of_flag(flag: &str) -> Result<Node, ConfigError> {
    let mut parts = flag.split(',');
    let head = parts.next().unwrap_or_default();
    let mut pairs = match head.split_once(':') {
        Some((kind, duration)) => vec![("kind", kind), ("duration", duration)],
        None => vec![("kind", head)],
    };
    for part in parts {
        let pair = part.split_once('=').map(|(key, value)| (key.trim(), value));
        pairs.push(pair.filter(|(key, _)| pairs.iter().all(|(given, _)| given != key)).ok_or_else(|| {
            let form = "Write KIND[:DURATION][,KEY=VALUE]... with each key once, as in flaky:1m,share=0.5";
            Place::command_line("--scenario").error(format!("cannot use {part:?}. {form}"))
        })?);
    }
    let entry = |(key, value): (&str, &str)| {
        (key.to_owned(), Node::plain(value.trim(), Place::command_line(&format!("--scenario {key}"))))
    };
    Ok(table("--scenario", pairs.into_iter().map(entry).collect()))
}

fn table(flag: &str, entries: Vec<(String, Node)>) -> Node {
    Node::new(Value::Table(entries), Place::command_line(flag))
}
