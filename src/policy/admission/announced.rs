//! Counts calls against the allowances that each scope's replies last announced.

use std::time::Instant;

use super::bucket::{Bucket, Refill};
use super::obstacle::{Basis, Obstacle};
use super::table::Table;
use super::ticket::Scope;
use super::{LONGEST_WINDOW, SHORTEST_WINDOW};
use crate::policy::GAIN;
use crate::policy::allowance::{Allowance, LONGEST_HOLD};

/// Calls overtake each other, so retryd's count may be out by this share, in this share of replies.
const MOST_SHORT: f64 = 0.15;

/// The call whose reply has an announcement.
#[derive(Clone, Copy)]
pub struct CountedCall {
    pub number: u64,
    pub sent: Instant,
    /// What [`Announcements::take`] said would be left after it.
    pub expected: f64,
    /// The calls of its scope that have left since.
    pub later: f64,
}

#[derive(Clone, Copy, Debug)]
struct Counted {
    bucket: Bucket,
    /// The latest reply's word on what is left, and on when more comes.
    remaining: f64,
    resets: Instant,
}

#[derive(Debug)]
struct Announcement {
    allowances: Vec<Counted>,
    /// Of the call whose reply brought it.
    number: u64,
    heard: Instant,
    /// The share of replies that lately had less left than retryd had counted. Then others spend it too, or its real
    /// scope is another.
    short_share: f64,
}

#[derive(Debug, Default)]
pub struct Announcements(Table<Announcement>);

impl Announcements {
    pub fn concerns(&self, scope: u64) -> bool {
        self.0.contains_key(&scope)
    }

    pub fn obstacle(&self, scope: Scope, now: Instant) -> Option<Obstacle> {
        let known = self.0.get(&scope.id)?;
        let basis =
            if known.short_share > MOST_SHORT && !scope.is_stated { Basis::Guess } else { Basis::Fact };
        let empty =
            known.allowances.iter().filter_map(|one| Obstacle::unless_in(&one.bucket, 1.0, basis, now));
        empty.filter(|obstacle| obstacle.opens <= now + LONGEST_HOLD).max_by_key(|obstacle| obstacle.opens)
    }

    /// Returns the least that the call's reply should say is left.
    pub fn take(&mut self, scope: Scope, now: Instant) -> f64 {
        self.0.sweep(now, |_, known| now < known.heard + LONGEST_WINDOW);
        let take = |Counted { bucket, .. }: &mut Counted| {
            bucket.take(1.0, now);
            bucket.level = bucket.level.max(0.0);
            bucket.level
        };
        let least = self
            .0
            .get_mut(&scope.id)
            .and_then(|known| known.allowances.iter_mut().map(take).reduce(f64::min));
        least.unwrap_or(0.0)
    }

    pub fn record(&mut self, scope: Scope, allowances: &[Allowance], call: CountedCall, now: Instant) {
        let new = || Announcement { allowances: Vec::new(), number: 0, heard: now, short_share: 0.0 };
        // A scope that finds the table full goes uncounted, and is limited as usual if it is throttled.
        let Some(known) = self.0.get_or_add(scope.id, new) else { return };
        if call.expected > 0.0 {
            let is_short =
                allowances.iter().any(|one| one.remaining + 1.0 < call.expected * (1.0 - MOST_SHORT));
            // A large allowance has many replies in each window, so each one weighs less.
            known.short_share +=
                GAIN / call.expected.max(1.0).sqrt() * (f64::from(is_short) - known.short_share);
        }
        // A slow call brings the figures of its start.
        if call.number <= known.number {
            return;
        }
        let calls_between = (call.number - known.number) as f64;
        (known.number, known.heard) = (call.number, now);
        let is_known = known.allowances.len() == allowances.len();
        known.allowances.truncate(if is_known { allowances.len() } else { 0 });
        for (index, allowance) in allowances.iter().enumerate() {
            match known.allowances.get_mut(index) {
                Some(before) => *before = Counted::new(allowance, Some((*before, calls_between)), call, now),
                None => known.allowances.push(Counted::new(allowance, None, call, now)),
            }
        }
    }

    #[cfg(test)]
    pub fn entries(&self) -> usize {
        self.0.len()
    }
}

impl Counted {
    /// `earlier` is the announcement before, with how many calls earlier it came.
    fn new(allowance: &Allowance, earlier: Option<(Self, f64)>, call: CountedCall, now: Instant) -> Self {
        let Allowance { remaining, limit, reset, per_second } = *allowance;
        let before = earlier.map(|(before, _)| before.bucket);
        let size = limit.unwrap_or(before.map_or(0.0, |before| before.size).max(remaining + 1.0)).max(1.0);
        if let Some(rate) = per_second {
            let bucket = Bucket::new((remaining - call.later).max(0.0), size, Refill::PerSecond(rate), now);
            return Self { bucket, remaining, resets: now + reset };
        }
        let period = match before.map(|before| before.refill) {
            Some(Refill::Whole { period, .. }) => period.max(reset),
            _ => SHORTEST_WINDOW.max(reset),
        };
        let (mut resets, mut fall) = (call.sent + reset, 1.0);
        if let Some((before, calls)) = earlier.filter(|(before, _)| call.sent < before.resets) {
            // What has not been falling by one for each call is being refilled meanwhile.
            fall = ((before.remaining - remaining) / calls).clamp(0.0, 1.0);
            // Resets are often rounded up to a second, so within one window the earliest is nearest the truth.
            resets = if fall > 0.0 { resets.min(before.resets) } else { resets };
        }
        let window = |level, next| Bucket::new(level, size, Refill::Whole { next, period }, now);
        let mut bucket = match before {
            _ if now < resets => window((remaining - call.later * fall).max(0.0), resets),
            // Its window has ended since, so it says nothing of the present one.
            Some(before) => before,
            None => window(size, now + period),
        };
        bucket.size = size;
        Self { bucket, remaining, resets }
    }
}
