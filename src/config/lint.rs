//! Finds what a configuration says but cannot do: a route that is never reached, or a rule that can never fire.

use std::collections::BTreeSet;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method};

use super::node::{Node, Place, Source};
use super::policy::Policy;
use super::queue::Mode;
use super::route::Route;
use super::upstream::Upstream;
use crate::policy::condition::{Condition, Test};
use crate::text::body::is_stream;

/// Warnings about the rules and routes that the user wrote.
pub(super) fn dead_ends(upstream: &Upstream) -> BTreeSet<String> {
    let routes = || upstream.all_routes().filter(|route| !route.is_overlap());
    let holds_streams = upstream.all_routes().any(|route| !route.policy.stream.hold.is_zero());
    let mut warnings: BTreeSet<_> = routes().flat_map(|route| dead_rules(route, holds_streams)).collect();
    let own = upstream.routes.iter().filter(|route| !route.is_overlap());
    let own: Vec<_> =
        own.filter_map(|route| Some((route, route.place().filter(|place| is_users(place))?))).collect();
    for (index, (route, place)) in own.iter().enumerate() {
        warnings.extend(
            route
                .flaw()
                .map(|flaw| place.error(format!("this route cannot match as it reads, since {flaw}")).0),
        );
        if let Some((_, earlier)) = own.iter().take(index).find(|(earlier, _)| earlier.shadows(route)) {
            let problem = format!(
                "this route is never reached, since the one at {earlier} takes its requests. Move it up"
            );
            warnings.insert(place.error(problem).0);
        }
    }
    warnings
}

/// A warning for each `max_age` that outlasts the key which lets a write be sent again.
pub(super) fn short_lived_keys(upstream: &Upstream) -> BTreeSet<String> {
    let warning = |route: &Route| {
        let Policy { idempotency: key, delivery, .. } = &*route.policy;
        let needs_key =
            !(route.policy.safe_to_repeat || route.policy.read_only) && route.policy.verify.is_none();
        let (terms, keys) = (route.settings.get("delivery")?, route.settings.get("idempotency")?);
        let (age, lifetime) = (terms.get("max_age")?, keys.get("lifetime")?);
        let is_meant =
            route.policy.mode != Mode::Direct || is_users(age.place()) || is_users(lifetime.place());
        (key.honored && needs_key && is_meant && key.lifetime < delivery.max_age).then(|| {
            let problem = format!(
                "`delivery.max_age` is {age}, but `idempotency.lifetime` is {lifetime}. A write to `{}` that may have \
                 arrived stops after that, with `key_expired`. Raise the lifetime if the upstream remembers keys longer",
                upstream.name
            );
            if is_users(age.place()) { age } else { lifetime }.error(problem).0
        })
    };
    upstream.all_routes().filter_map(|route| warning(route)).collect()
}

fn is_users(place: &Place) -> bool {
    matches!(place.source, Source::File(_))
}

fn dead_rules(route: &Route, holds_streams: bool) -> Vec<String> {
    let list = route.settings.get("rules");
    let nodes = list.as_ref().map_or(&[][..], Node::items);
    let rules: Vec<_> =
        nodes.iter().zip(route.policy.dialect.rules.iter().map(|rule| &rule.condition)).collect();
    let is_in_route = |node: &Node| node.place().key.contains(".routes");
    let warning = |(index, (node, condition)): (usize, &(&Node, &Condition))| {
        let same_list =
            rules.iter().take(index).filter(|(earlier, _)| earlier.place().key == node.place().key);
        let wider: Vec<_> = same_list.filter(|(_, earlier)| asks_no_more(earlier, condition)).collect();
        let taker = |status| wider.iter().position(|(_, earlier)| statuses(earlier).any(|own| own == status));
        let first_taker = statuses(condition).map(taker).min().flatten().and_then(|index| wider.get(index));
        let reason = match first_taker {
            Some((earlier, _)) => {
                format!("the rule at {} matches first. Move it above that one", earlier.place())
            }
            None if !condition.needs_body() => return None,
            None if is_in_route(node) && route.only_takes(&Method::HEAD) => {
                "a reply to HEAD has no body".to_owned()
            }
            None => unread_body(condition, holds_streams)?.to_owned(),
        };
        Some(node.error(format!("this rule can never fire, since {reason}")).0)
    };
    rules.iter().enumerate().filter(|(_, (node, _))| is_users(node.place())).filter_map(warning).collect()
}

fn statuses(condition: &Condition) -> impl Iterator<Item = u16> {
    let all = condition.statuses.is_empty().then_some(100..=999);
    condition.statuses.iter().cloned().chain(all).flatten()
}

/// Whether `earlier` matches every reply that `later` does, statuses aside.
fn asks_no_more(earlier: &Condition, later: &Condition) -> bool {
    earlier.headers.iter().all(|test| later.headers.contains(test))
        && earlier.json.iter().all(|test| later.json.contains(test))
        && (earlier.body_contains.is_empty() || earlier.body_contains == later.body_contains)
        && (earlier.aws_error.is_none() || earlier.aws_error == later.aws_error)
}

/// Why no reply that meets the condition's head has a body that is read.
fn unread_body(condition: &Condition, holds_streams: bool) -> Option<&'static str> {
    let names_stream = |kind: &String| {
        HeaderValue::try_from(kind).is_ok_and(|kind| is_stream(&HeaderMap::from_iter([(CONTENT_TYPE, kind)])))
    };
    let wants_stream = condition.headers.iter().any(|(name, test)| {
        name == CONTENT_TYPE
            && matches!(test, Test::OneOf(kinds) | Test::Contains(kinds) if kinds.iter().all(names_stream))
    });
    if statuses(condition).all(|status| matches!(status, ..200 | 204 | 304)) {
        Some("a reply with that status has no body")
    } else {
        (wants_stream && !holds_streams && statuses(condition).all(|status| status < 400))
            .then_some("the body of a successful stream is not read without `stream.hold`")
    }
}
