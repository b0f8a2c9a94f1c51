//! What an upstream has been asked to do.

use std::collections::{HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};

const REMEMBERED_KEYS: usize = 100_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct CallCounts {
    pub calls: u64,
    /// Writes carried out, duplicates included.
    pub writes: u64,
    /// Writes carried out under an idempotency key that an earlier one had used.
    pub duplicates: u64,
}

#[derive(Debug, Default)]
pub struct Ledger {
    pub counts: CallCounts,
    /// Keys are kept as digests, so that memory does not depend on their length.
    digester: RandomState,
    keys: HashSet<u64>,
    keys_oldest_first: VecDeque<u64>,
}

impl Ledger {
    /// Returns the call's number, counting from 1.
    pub fn record_call(&mut self) -> u64 {
        self.counts.calls += 1;
        self.counts.calls
    }

    /// Returns whether the write is a duplicate.
    pub fn record_write(&mut self, idempotency_key: Option<&[u8]>) -> bool {
        let is_duplicate = idempotency_key.is_some_and(|key| !self.remember(key));
        self.counts.writes += 1;
        self.counts.duplicates += u64::from(is_duplicate);
        is_duplicate
    }

    /// Returns whether the key is new.
    fn remember(&mut self, key: &[u8]) -> bool {
        let digest = self.digester.hash_one(key);
        if !self.keys.insert(digest) {
            return false;
        }
        self.keys_oldest_first.push_back(digest);
        if self.keys.len() > REMEMBERED_KEYS
            && let Some(oldest) = self.keys_oldest_first.pop_front()
        {
            self.keys.remove(&oldest);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_repeated_key_is_a_duplicate() {
        let mut ledger = Ledger::default();
        for key in [None, None, Some("a"), Some("b"), Some("a")] {
            ledger.record_write(key.map(str::as_bytes));
        }
        assert_eq!(ledger.counts, CallCounts { calls: 0, writes: 5, duplicates: 1 });
    }

    #[test]
    fn the_oldest_key_makes_room() {
        let mut ledger = Ledger::default();
        for key in 0..=REMEMBERED_KEYS {
            ledger.record_write(Some(&key.to_le_bytes()));
        }
        assert_eq!(ledger.keys.len(), REMEMBERED_KEYS);
        assert!(ledger.record_write(Some(&1_usize.to_le_bytes())));
        assert!(!ledger.record_write(Some(&0_usize.to_le_bytes())));
    }
}
