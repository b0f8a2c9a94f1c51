//! What a gate tells of its host.

use std::collections::BTreeSet;
use std::time::Duration;

use parking_lot::Mutex;

use crate::policy::MOST_SCOPES;
use crate::policy::admission::breaker::{CircuitState, OutageStatus};

#[derive(Clone)]
pub struct GateStatus {
    pub host: String,
    pub circuit: CircuitState,
    pub outage: Option<OutageStatus>,
    pub pause: Option<Duration>,
    pub in_flight: u32,
    pub waiting: usize,
    /// The calls that have failed or been refused since its last good reply.
    pub failures: u32,
}

impl GateStatus {
    pub fn unused(host: &str) -> Self {
        let (host, circuit) = (host.to_owned(), CircuitState::Closed);
        Self { host, circuit, outage: None, pause: None, in_flight: 0, waiting: 0, failures: 0 }
    }
}

/// The hosts that have come back from an outage, until the queue has heard of it.
#[derive(Default)]
pub struct Recoveries(Mutex<BTreeSet<String>>);

impl Recoveries {
    /// If there is no room, the host's deliveries go at their usual time.
    pub fn add(&self, host: &str) {
        let mut hosts = self.0.lock();
        if hosts.len() < MOST_SCOPES {
            hosts.insert(host.to_owned());
        }
    }

    pub fn pop(&self) -> Option<String> {
        self.0.lock().pop_first()
    }
}

pub struct LaneStatus {
    pub upstream: String,
    pub in_flight: u32,
    pub waiting: usize,
}
