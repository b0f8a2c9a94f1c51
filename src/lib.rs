//! retryd, a retrying reverse proxy. It is used through its binary, so [`main`] is all that the library offers. The
//! hidden modules are for its own benchmarks and fuzz targets.

mod admin;
mod auth;
mod call;
mod cli;
mod config;
mod demo;
mod dispatch;
mod engine;
mod fleet;
#[doc(hidden)]
pub mod internals;
mod memory;
mod mock;
#[doc(hidden)]
pub mod model;
mod net;
mod policy;
mod proxy;
mod queue;
mod server;
mod simulation;
mod telemetry;
mod text;
mod tokens;
mod transport;
mod watched;

pub use cli::main;
