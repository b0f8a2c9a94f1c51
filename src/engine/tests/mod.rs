//! The real engine on a paused clock, against modelled upstreams.

mod admission;
mod allowances;
mod callers;
mod connections;
mod facts;
mod fallback;
mod hosts;
mod outages;
mod slowness;
mod throttling;
pub mod world;
