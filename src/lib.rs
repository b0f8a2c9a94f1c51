//! retryd, a retrying reverse proxy. It is used through its binary, so the library exports only [`main`].

mod admin;
mod auth;
mod cli;
mod config;
mod demo;
mod dispatch;
mod engine;
mod fleet;
#[cfg(fuzzing)]
pub mod fuzzing;
#[cfg(all(test, not(fuzzing)))]
mod fuzzing;
mod mock;
mod policy;
mod proxy;
mod queue;
mod server;
mod simulation;
mod telemetry;
mod tokens;
mod transport;
mod watched;

pub use cli::main;
