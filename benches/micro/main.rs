//! The time and the allocations of the policy's decisions, and of a healthy request's way through the engine.
//!
//! The library exports only `main`, so its lower layers are compiled in from source, under the names by
//! which they know each other.

#![allow(dead_code, unused_imports, reason = "the layers serve much that is not measured")]

#[path = "../../src/auth/mod.rs"]
mod auth;
#[path = "../../src/config/mod.rs"]
mod config;
#[path = "../../src/engine/mod.rs"]
mod engine;
#[path = "../../src/policy/mod.rs"]
mod policy;
// Cargo builds a benchmark with `cfg(test)`, and the engine's tests use this clock.
#[path = "../../src/simulation/clock.rs"]
mod simulation;
#[path = "../../src/telemetry/mod.rs"]
mod telemetry;
#[path = "../../src/transport/mod.rs"]
mod transport;
#[path = "../../src/watched.rs"]
mod watched;

mod decisions;
mod request;

use divan::AllocProfiler;
use mimalloc::MiMalloc;

#[global_allocator]
static ALLOCATOR: AllocProfiler<MiMalloc> = AllocProfiler::new(MiMalloc);

fn main() {
    divan::main();
}

/// One upstream, `api`, which is never connected to. `settings` continues its table.
fn configured(settings: &str) -> config::Config {
    let text = format!("[upstreams.api]\nurl = 'http://127.0.0.1:1'\n{settings}");
    config::Config::parse("bench", &text).unwrap()
}

fn headers(fields: &[(&'static str, &'static str)]) -> http::HeaderMap {
    fields.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}
