//! The requests that the upstream told to wait, so that no copy of one goes early.

use std::time::Instant;

use super::table::Table;
use crate::policy::MOST_SCOPES;

/// About 8 MB. It holds a minute's wait for each of 3,000 refusals a second.
const MOST_REQUESTS: usize = 200_000;

/// A wait that finds no room covers its scope, or else everyone, since it may not be forgotten.
#[derive(Debug, Default)]
pub struct NamedWaits {
    /// By a request's fingerprint, or by its scope.
    ends: Table<Instant>,
    everyone: Option<Instant>,
    /// The end of the longest wait. `None` once all are over.
    pub latest: Option<Instant>,
}

impl NamedWaits {
    pub fn not_before(&self, scope: u64, fingerprint: u64, now: Instant) -> Option<Instant> {
        let own = self.ends.get(&fingerprint).max(self.ends.get(&scope));
        own.copied().max(self.everyone).filter(|until| now < *until)
    }

    pub fn hold(&mut self, scope: u64, fingerprint: u64, until: Instant) {
        let choices = [(fingerprint, MOST_REQUESTS), (scope, MOST_REQUESTS + MOST_SCOPES)];
        let fits = |(key, most): &(u64, usize)| self.ends.len() < *most || self.ends.contains_key(key);
        let Some((key, _)) = choices.into_iter().find(fits) else { return self.hold_all(until) };
        self.ends.entry(key).and_modify(|known| *known = until.max(*known)).or_insert(until);
        self.latest = self.latest.max(Some(until));
    }

    pub fn hold_all(&mut self, until: Instant) {
        (self.everyone, self.latest) = (self.everyone.max(Some(until)), self.latest.max(Some(until)));
    }

    pub fn sweep(&mut self, now: Instant) {
        self.ends.sweep(now, |_, until| now < *until);
        self.latest = self.latest.filter(|until| now < *until);
    }

    #[cfg(test)]
    pub fn entries(&self) -> usize {
        self.ends.len()
    }
}
