//! Compiles what many upstreams have in common only once. A preset's patterns and policies are far larger than
//! anything that one upstream adds to them.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::digest::Digest;

/// Values by a digest of all that they were made from. It keeps none alive, so a reload shares what has not changed.
pub struct Interner<T>(Mutex<Table<T>>);

struct Table<T> {
    values: BTreeMap<u64, Weak<T>>,
    /// How many were in use when the others were last dropped.
    swept_to: usize,
}

impl<T> Interner<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Table { values: BTreeMap::new(), swept_to: 0 }))
    }

    pub fn get_or_make<E>(&self, source: Digest, make: impl FnOnce() -> Result<T, E>) -> Result<Arc<T>, E> {
        let key = source.finish();
        if let Some(value) = self.0.lock().values.get(&key).and_then(Weak::upgrade) {
            return Ok(value);
        }
        let value = Arc::new(make()?);
        let Table { values, swept_to } = &mut *self.0.lock();
        if values.len() > 2 * *swept_to {
            values.retain(|_, value| value.strong_count() > 0);
            *swept_to = values.len();
        }
        values.insert(key, Arc::downgrade(&value));
        Ok(value)
    }
}
