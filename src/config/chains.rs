//! The chains that fallbacks form among all the upstreams.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::access::Callers;
use super::fallback::Fallback;
use super::node::{ConfigError, Node, Result};
use super::read::unknown_upstream;
use super::upstream::Upstream;

/// The most upstreams that one request may be offered to.
pub const LONGEST_CHAIN: usize = 16;

pub(super) struct ByName<'a>(BTreeMap<&'a str, &'a Upstream>);

impl<'a> ByName<'a> {
    pub fn new(upstreams: &'a [Arc<Upstream>]) -> Self {
        Self(upstreams.iter().map(|upstream| (upstream.name.as_str(), &**upstream)).collect())
    }

    /// The one that `setting` sends requests to. It cannot have `hosts`, since the setting names no host.
    pub fn named_by(&self, setting: &Node) -> Result<&'a Upstream> {
        let name = setting.text()?.trim();
        match self.0.get(name) {
            Some(upstream) if upstream.hosts.is_none() => Ok(upstream),
            Some(_) => Err(setting.error(format!(
                "{setting} has `hosts`, and nothing here names one. Choose an upstream with a `url`"
            ))),
            None => Err(unknown_upstream(setting, self.0.keys().copied())),
        }
    }
}

/// By name, the upstreams whose callers act with a secret of the configuration's: their own, or a fallback's.
pub fn credential_lenders(upstreams: &[Arc<Upstream>]) -> BTreeMap<&str, &Upstream> {
    let mut lenders = BTreeMap::new();
    // Each round reaches one step further up the chains.
    loop {
        let known = lenders.len();
        for upstream in upstreams {
            let lends = upstream.all_routes().any(|route| {
                route.with_each_key().any(|route| route.lends_credentials)
                    || route.policy.fallback.iter().any(|next| lenders.contains_key(next.upstream.as_str()))
            });
            lenders.extend(lends.then_some((upstream.name.as_str(), &**upstream)));
        }
        if lenders.len() == known {
            return lenders;
        }
    }
}

/// A warning for each fallback that a caller of this upstream may not use.
pub(super) fn barred_fallbacks(upstream: &Upstream, callers: &Callers) -> Vec<ConfigError> {
    let fallbacks = upstream.all_routes().flat_map(|route| &route.policy.fallback);
    let fallbacks: BTreeMap<_, _> =
        fallbacks.map(|fallback| (&fallback.upstream, &fallback.written)).collect();
    if fallbacks.is_empty() {
        return Vec::new();
    }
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
    let (all, mut cleared) = (ByName::new(upstreams), BTreeSet::new());
    upstreams.iter().try_for_each(|upstream| follow(upstream, &all, &mut Vec::new(), &mut cleared))
}

fn follow<'a>(
    upstream: &'a Upstream,
    all: &ByName<'a>,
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
        let next = all.named_by(written)?;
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
        follow(next, all, trail, cleared)?;
    }
    trail.pop();
    cleared.insert(&upstream.name);
    Ok(())
}
