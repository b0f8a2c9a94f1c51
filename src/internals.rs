//! What the benchmarks measure and `tests/fuzzing.rs` checks.

pub use crate::call::Call;
pub use crate::config::{Config, Endpoint};
pub use crate::engine::{Destinations, Engine, Overrides, Registry, RequestContext, fill};
pub use crate::mock::Script;
pub use crate::net::origin::Origin;
pub use crate::net::path::{has_dot_segment, path_of};
pub use crate::policy::admission::{Admission, CallReport, Decision, Lane, Scope, Ticket};
pub use crate::policy::backoff::{Backoff, Jitter};
pub use crate::policy::delay::Delay;
pub use crate::policy::identity::Identity;
pub use crate::policy::wait::{WaitFormat, retry_after as parse_retry_after};
pub use crate::policy::{FOREVER, Named, Outcome, seconds};
pub use crate::proxy::{ListenerInfo, Router};
pub use crate::simulation::worlds::World;
pub use crate::simulation::{Arrival, CallerGroup, Clock, Scenario, Simulation, Upstreams};
pub use crate::telemetry::RequestTrace;
pub use crate::text::body::BodyCopy;
pub use crate::text::digest::Digest;
pub use crate::transport::{Failure, SendError, Transport, Upload};
