//! Weighted turns among callers, by start-time fair queueing (Goyal, Vin and Cheng, 1996).
//!
//! Each turn moves a caller's virtual time on by the inverse of its weight, and the earliest goes next. One that has
//! been quiet starts at the present, so it goes at once but has saved nothing up.

use std::collections::BTreeMap;

/// The virtual time that one turn takes at a weight of 1.
const TURN: u64 = 1 << 20;

/// Whose a request is. Without named callers, all requests have the default.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share {
    pub caller: u64,
    pub weight: u32,
}

impl Default for Share {
    fn default() -> Self {
        Self { caller: 0, weight: 1 }
    }
}

impl Share {
    /// So many turns or places, in a unit that can be compared between callers.
    pub fn weighed(self, count: usize) -> u64 {
        count as u64 * TURN / u64::from(self.weight)
    }
}

/// It has an entry for each caller, so the configuration bounds it.
#[derive(Clone, Debug, Default)]
pub struct Turns {
    now: u64,
    next: BTreeMap<u64, u64>,
}

impl Turns {
    /// The caller with the lowest goes first.
    pub fn rank(&self, share: Share) -> (u64, u64) {
        let next = self.next_of(share);
        (next.max(self.now), next)
    }

    /// It orders callers as [`Self::rank`] does, and changes only with the caller's own turns.
    pub fn next_of(&self, share: Share) -> u64 {
        self.next.get(&share.caller).copied().unwrap_or(0)
    }

    pub fn take(&mut self, share: Share) {
        self.now = self.rank(share).0;
        self.next.insert(share.caller, self.now + share.weighed(1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn serve(turns: &mut Turns, waiting: &[Share]) -> Share {
        let next = *waiting.iter().min_by_key(|share| turns.rank(**share)).unwrap();
        turns.take(next);
        next
    }

    #[test]
    fn turns_follow_the_weights_and_a_quiet_time_saves_none_up() {
        let (heavy, light) = (Share { caller: 1, weight: 3 }, Share { caller: 2, weight: 1 });
        let mut turns = Turns::default();
        (0..1000).for_each(|_| turns.take(heavy));

        let served: Vec<_> = (0..400).map(|_| serve(&mut turns, &[heavy, light])).collect();

        assert_eq!((served[0], served.iter().filter(|share| **share == light).count()), (light, 100));
    }
}
