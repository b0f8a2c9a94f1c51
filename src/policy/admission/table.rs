//! A bounded table of what is known about scopes, tenants or endpoints.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::time::Instant;

use crate::policy::{MOST_SCOPES, SWEEP_INTERVAL};

#[derive(Debug)]
pub struct Table<V> {
    entries: BTreeMap<u64, V>,
    swept: Option<Instant>,
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), swept: None }
    }
}

impl<V> Table<V> {
    pub fn has_room_for(&self, key: u64) -> bool {
        self.entries.len() < MOST_SCOPES || self.entries.contains_key(&key)
    }

    /// `None` if the key is new and the table is full.
    pub fn get_or_add(&mut self, key: u64, new: impl FnOnce() -> V) -> Option<&mut V> {
        self.has_room_for(key).then(|| self.entries.entry(key).or_insert_with(new))
    }

    /// Drops what is no longer needed, unless it has just done so.
    pub fn sweep(&mut self, now: Instant, mut is_needed: impl FnMut(u64, &mut V) -> bool) {
        if !self.entries.is_empty() && self.swept.is_none_or(|swept| now >= swept + SWEEP_INTERVAL) {
            self.swept = Some(now);
            self.entries.retain(|key, value| is_needed(*key, value));
        }
    }
}

impl<V> Deref for Table<V> {
    type Target = BTreeMap<u64, V>;

    fn deref(&self) -> &Self::Target {
        &self.entries
    }
}

impl<V> DerefMut for Table<V> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.entries
    }
}
