//! The changes from one list to another.

use std::hash::Hash;
use std::time::{Duration, Instant};

use similar::DiffOp;
use similar::algorithms::{Capture, Compact, Replace, myers};

/// After `time`, more is marked as changed than need be. `similar`'s own function would compile all of its algorithms.
pub fn diff<T: Hash + Eq>(old: &[T], new: &[T], time: Duration) -> Vec<DiffOp> {
    let mut changes = Compact::new(Replace::new(Capture::new()), old, new);
    let Ok(()) =
        myers::diff_deadline(&mut changes, old, 0..old.len(), new, 0..new.len(), Some(Instant::now() + time));
    changes.into_inner().into_inner().into_ops()
}
