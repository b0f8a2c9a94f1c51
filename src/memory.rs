//! Hands freed memory back to the system. The allocator does so only while a thread goes on allocating, so a burst would
//! leave it all taken.

use std::time::Duration;

pub const RETURN_INTERVAL: Duration = Duration::from_secs(10);

/// Each thread must do this for itself.
pub fn return_freed() {
    mimalloc::collect(true);
}
