//! Reads and rewrites text and bodies. Nothing here knows of retries or does I/O.

pub mod body;
pub mod diff;
pub mod digest;
pub mod errors;
pub mod escapes;
pub mod events;
pub mod interner;
pub mod json;
pub mod mask;
pub mod merge;
pub mod splice;
