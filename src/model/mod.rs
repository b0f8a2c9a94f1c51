//! The one model of an upstream, which the simulation, the demo, the mock and the benchmarks share. Its faults are
//! state machines that run on any clock, and `server.rs` acts out what they decide over a socket.

mod active;
mod api;
mod callers;
mod fault;
mod ledger;
mod limit;
mod reply;
mod server;

pub use active::{ActiveFault, CallCost, Reaction, luck, react};
pub use api::{Api, Conduct};
pub use callers::{BaseUrl, Client, SteadyTraffic, Tally};
pub use fault::{Effect, Fault};
pub use ledger::{CallCounts, Ledger};
pub use limit::Level;
pub use reply::{Answer, Canned, read_headers};
pub use server::{Reset, serve, serve_connection};
