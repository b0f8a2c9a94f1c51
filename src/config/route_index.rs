//! Narrows an upstream's routes down to those that a path could match, so that the others cost its request nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::route::Route;

/// The routes' places, by the whole segments that their patterns begin with. Empty if no route has any.
pub struct RouteIndex {
    by_prefix: BTreeMap<Box<str>, Vec<usize>>,
    longest: usize,
    count: usize,
}

impl RouteIndex {
    pub(super) fn new(routes: &[Arc<Route>]) -> Self {
        let longest = routes.iter().map(|route| route.literal_prefix().len()).max().unwrap_or(0);
        let mut by_prefix = BTreeMap::<_, Vec<_>>::new();
        for (place, route) in routes.iter().enumerate().filter(|_| longest > 0) {
            by_prefix.entry(route.literal_prefix().into()).or_default().push(place);
        }
        Self { by_prefix, longest, count: routes.len() }
    }

    /// In order of precedence.
    pub fn candidates(&self, path: &str) -> SmallVec<[usize; 32]> {
        if self.by_prefix.is_empty() {
            return (0..self.count).collect();
        }
        let ends = [0].into_iter().chain(path.match_indices('/').map(|(at, _)| at)).chain([path.len()]);
        let lists =
            ends.take_while(|end| *end <= self.longest).filter_map(|end| self.by_prefix.get(&path[..end]));
        let mut places: SmallVec<_> = lists.flatten().copied().collect();
        places.sort_unstable();
        places.dedup();
        places
    }
}
