//! The real engine on a paused clock, against modelled upstreams.

mod admission;
mod allowances;
mod callers;
mod connections;
mod costs;
mod facts;
mod fallback;
mod fleet;
mod hosts;
mod keys;
mod outages;
mod pauses;
mod slowness;
mod surges;
mod throttling;
pub mod world;
