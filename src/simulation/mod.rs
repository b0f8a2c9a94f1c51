//! The real engine and queue on a virtual clock, against a modelled upstream. Nothing here opens a socket or a
//! store's file, and a seed always gives the same run.

mod baseline;
mod clock;
mod figures;
mod instance;
mod recorder;
mod run;
mod scenario;
mod size;
mod spread;
mod statements;
mod tag;
mod tally;
mod timeline;
mod traffic;
mod upstreams;
pub mod worlds;

#[cfg(test)]
mod tests;

pub use baseline::Baseline;
pub use clock::Clock;
#[cfg(test)]
pub use clock::on_virtual_clock;
pub use figures::{FIGURES, Figure, Measure, Report};
pub use run::Simulation;
pub use scenario::Scenario;
pub use timeline::{Span, Timeline};
pub use traffic::{Arrival, CallerGroup};
pub use upstreams::Upstreams;
