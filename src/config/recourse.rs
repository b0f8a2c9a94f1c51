//! `verify` and `fallback`: what can be done when retrying cannot.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;

use super::access::Callers;
use super::dialect::{CONDITION_KEYS, json_path, read_condition};
use super::node::{ConfigError, Node, Result, Value};
use super::read::suggestion;
use super::sdk::json_of;
use super::template::Template;
use super::upstream::Upstream;
use crate::policy::condition::Condition;
use crate::policy::credentials::looks_like_credential;
use crate::policy::mask::secret_segments;
use crate::policy::query::parameters;
use crate::policy::splice::Step;

/// The most upstreams that one request may be offered to.
pub const LONGEST_CHAIN: usize = 16;

pub struct Verify {
    pub path: Template,
    pub settle: Duration,
    pub found: Condition,
    pub absent: Condition,
}

impl Verify {
    pub(super) fn read(verify: &Node) -> Result<Self> {
        verify.table(&["path", "settle", "found", "absent"])?;
        let condition = |key| {
            let mut condition = read_condition(verify.required(key)?.table(CONDITION_KEYS)?)?;
            // An error's body lacks the record too, which must not read as "absent".
            if condition.statuses.is_empty() {
                condition.statuses.push(200..=299);
            }
            Ok(condition)
        };
        Ok(Self {
            path: Template::read(verify.required("path")?)?,
            settle: verify.required("settle")?.duration()?,
            found: condition("found")?,
            absent: condition("absent")?,
        })
    }
}

pub struct Fallback {
    pub upstream: String,
    pub path: Option<Template>,
    /// How long the upstream before it has to itself.
    pub after: Option<Duration>,
    pub set: Vec<Assignment>,
    /// More of the caller's headers that go along to another origin.
    pub keep_headers: Vec<HeaderName>,
    written: Node,
    entry: Node,
}

/// A new value for one field of a JSON body.
#[derive(Clone)]
pub struct Assignment {
    pub path: Vec<Step>,
    /// As JSON.
    pub value: String,
}

impl Assignment {
    pub fn member(&self) -> Option<&str> {
        if let Step::Member(name) = self.path.last()? { Some(name) } else { None }
    }

    fn read((path, value): &(String, Node)) -> Result<Self> {
        let path = json_path(path, value)?.steps().filter(|steps| !steps.is_empty()).ok_or_else(|| {
            value.error("`set` needs the path of one field, such as \"$.model\" or \"$.tools[0]['a b']\"")
        })?;
        Ok(Self { path, value: json_of(value).to_string() })
    }
}

impl Fallback {
    /// Whether its `set` or `path` adds what may be a credential.
    pub(super) fn has_secret(&self) -> bool {
        let path = self.entry.get("path");
        let (segments, query) = path
            .and_then(|path| path.text().ok())
            .map_or(("", ""), |text| text.split_once('?').unwrap_or((text, "")));
        self.set.iter().filter_map(Assignment::member).any(looks_like_credential)
            || path.is_some_and(Node::is_expanded)
            || secret_segments(segments).any(|(_, is_secret)| is_secret)
            || parameters(query)
                .any(|parameter| looks_like_credential(&parameter.name) && !parameter.raw.contains('{'))
    }

    pub(super) fn read(entry: &Node) -> Result<Self> {
        let upstream = match entry.value() {
            Value::Table(_) => {
                entry.table(&["upstream", "path", "after", "set", "keep_headers"])?.required("upstream")?
            }
            _ => entry,
        };
        Ok(Self {
            upstream: upstream.text()?.trim().to_owned(),
            path: entry.optional("path", Template::read)?,
            after: entry.optional("after", Node::duration)?,
            set: entry.entries_of("set")?.iter().map(Assignment::read).collect::<Result<_>>()?,
            keep_headers: entry.each("keep_headers", Node::header_name)?,
            written: upstream.clone(),
            entry: entry.clone(),
        })
    }
}

/// A warning for each fallback that a caller of this upstream may not use.
pub(super) fn barred_fallbacks(upstream: &Upstream, callers: &Callers) -> Vec<ConfigError> {
    let fallbacks = upstream.all_routes().flat_map(|route| &route.policy.fallback);
    let fallbacks: BTreeMap<_, _> =
        fallbacks.map(|fallback| (&fallback.upstream, &fallback.written)).collect();
    let mut warnings = Vec::new();
    for caller in callers.by_name.values().filter(|caller| caller.may_call(&upstream.name)) {
        warnings.extend(fallbacks.iter().filter(|(name, _)| !caller.may_call(name)).map(|(name, written)| {
            written.error(format!(
                "requests of the caller `{}` skip this fallback. Add \"{name}\" to its `upstreams` if they should not",
                caller.name
            ))
        }));
    }
    warnings
}

/// Every fallback must name an upstream, and none may lead back to where it started.
pub(super) fn check_fallbacks(upstreams: &[Arc<Upstream>]) -> Result<()> {
    let by_name = upstreams.iter().map(|upstream| (upstream.name.as_str(), &**upstream)).collect();
    let mut cleared = BTreeSet::new();
    upstreams.iter().try_for_each(|upstream| follow(upstream, &by_name, &mut Vec::new(), &mut cleared))
}

fn follow<'a>(
    upstream: &'a Upstream,
    by_name: &BTreeMap<&str, &'a Upstream>,
    trail: &mut Vec<&'a str>,
    cleared: &mut BTreeSet<&'a str>,
) -> Result<()> {
    if cleared.contains(upstream.name.as_str()) {
        return Ok(());
    }
    trail.push(&upstream.name);
    for Fallback { upstream: name, written, entry, .. } in
        upstream.all_routes().flat_map(|route| &route.policy.fallback)
    {
        let Some(next) = by_name.get(name.as_str()) else {
            let known: Vec<_> = by_name.keys().copied().collect();
            return Err(
                written.error(format!("there is no upstream {written}. {}", suggestion(name, &known)))
            );
        };
        next.require_url(written)?;
        entry.each("keep_headers", |node| {
            [upstream, next]
                .iter()
                .try_for_each(|own| own.default_route.secrets.shareable_header(node).map(drop))
        })?;
        if trail.contains(&name.as_str()) {
            let cycle = trail.join(" -> ");
            return Err(written.error(format!("the fallbacks form a cycle, {cycle} -> {name}. Remove one")));
        }
        if trail.len() >= LONGEST_CHAIN {
            return Err(
                written.error(format!("a chain can have {LONGEST_CHAIN} upstreams. Shorten this one"))
            );
        }
        follow(next, by_name, trail, cleared)?;
    }
    trail.pop();
    cleared.insert(&upstream.name);
    Ok(())
}
