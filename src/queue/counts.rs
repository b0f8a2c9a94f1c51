//! How many deliveries have each status.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use super::item::Status;
use super::store::Total;
use crate::policy::Named;

/// Deliveries by status.
#[derive(Clone, Copy, Default)]
pub struct StatusCounts([i64; Status::ALL.len()]);

impl StatusCounts {
    pub fn of(&self, status: Status) -> i64 {
        self.0[status as usize]
    }

    pub fn total(&self) -> i64 {
        self.0.iter().sum()
    }

    /// The share that was delivered, of those that are no longer being tried.
    pub fn success_rate(&self) -> Option<f64> {
        let ended = self.total() - self.of(Status::Queued) - self.of(Status::Sending);
        (ended > 0).then(|| self.of(Status::Delivered) as f64 / ended as f64)
    }

    /// With those that have left the store after their retention.
    pub fn ever<'a>(totals: impl IntoIterator<Item = &'a Total>) -> Self {
        let mut counts = Self::default();
        totals.into_iter().for_each(|total| counts.0[total.status as usize] += total.count + total.purged);
        counts
    }

    pub fn stored<'a>(totals: impl IntoIterator<Item = &'a Total>) -> Self {
        let mut counts = Self::default();
        totals.into_iter().for_each(|total| counts.add(total));
        counts
    }

    /// Of those in the store.
    pub fn by_upstream(totals: &[Total]) -> BTreeMap<String, Self> {
        let mut counts = BTreeMap::<String, Self>::new();
        totals.iter().for_each(|total| counts.entry(total.upstream.clone()).or_default().add(total));
        counts
    }

    fn add(&mut self, total: &Total) {
        self.0[total.status as usize] += total.count;
    }
}

impl Serialize for StatusCounts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Status::ALL.iter().map(|status| (status.name(), self.of(*status))))
    }
}
