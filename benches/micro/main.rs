//! The time and the allocations of the policy's decisions, and of a healthy request's way through the engine.

mod decisions;
mod request;

use divan::AllocProfiler;
use mimalloc::MiMalloc;
use retryd::internals::Config;

#[global_allocator]
static ALLOCATOR: AllocProfiler<MiMalloc> = AllocProfiler::new(MiMalloc);

fn main() {
    divan::main();
}

/// One upstream, `api`, which is never connected to. `settings` continues its table.
fn configured(settings: &str) -> Config {
    let text = format!("[upstreams.api]\nurl = 'http://127.0.0.1:1'\n{settings}");
    Config::parse("bench", &text).unwrap()
}

fn headers(fields: &[(&'static str, &'static str)]) -> http::HeaderMap {
    fields.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}
