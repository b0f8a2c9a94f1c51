//! Checks the chains that fallbacks form among all the upstreams.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::access::Callers;
use super::fallback::Fallback;
use super::node::{ConfigError, Result};
use super::upstream::Upstream;

/// The most upstreams that one request may be offered to.
pub const LONGEST_CHAIN: usize = 16;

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
    let mut cleared = BTreeSet::new();
    upstreams.iter().try_for_each(|upstream| follow(upstream, upstreams, &mut Vec::new(), &mut cleared))
}

fn follow<'a>(
    upstream: &'a Upstream,
    all: &'a [Arc<Upstream>],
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
        let next = Upstream::named_by(written, all)?;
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
