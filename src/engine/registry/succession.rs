//! Tells the requests that are under way at a reload whose secrets they take from then on.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use crate::engine::{Destination, Destinations, Target};

/// An origin with its scheme, and then a key and a route's tests, unless any will do.
type Place<'a> = (String, Option<&'a str>, Option<u64>);

/// Each earlier target gets the new target at the same place, or else one that still has the same secrets.
pub(super) fn hand_over(earlier: &Destinations, destinations: &Destinations) {
    let mut by_secrets = BTreeMap::new();
    for next in destinations.values().flat_map(Destination::targets).flat_map(Target::with_each_key) {
        by_secrets.entry(next.route.secrets.id).or_insert(next);
    }
    for (name, destination) in earlier {
        let places = LazyCell::new(|| destinations.get(name).map(by_place).unwrap_or_default());
        // A route that adds nothing has nothing to give up, and may have been meant to get nothing.
        for target in
            destination.targets().flat_map(Target::with_each_key).filter(|own| own.route.secrets.adds_any())
        {
            // A request under way keeps its key, or else gets none.
            let at = |tests| places.get(&(target.endpoint.url_origin(), target.key.as_deref(), tests));
            let alike = at(Some(target.route.tests_digest())).or_else(|| at(None));
            let next = alike.or_else(|| by_secrets.get(&target.route.secrets.id));
            let _ = target.successor.set(next.map(|next| Box::new(Target::clone(next))));
        }
    }
}

/// Where several share a place, the first that is to get nothing decides, or else the first of all.
fn by_place(destination: &Destination) -> BTreeMap<Place<'_>, &Target> {
    let mut places = BTreeMap::new();
    for next in destination.targets().flat_map(Target::with_each_key) {
        for tests in [Some(next.route.tests_digest()), None] {
            for key in [next.key.as_deref(), None] {
                let known = places.entry((next.endpoint.url_origin(), key, tests)).or_insert(next);
                if known.route.secrets.adds_any() && !next.route.secrets.adds_any() {
                    *known = next;
                }
            }
        }
    }
    places
}
