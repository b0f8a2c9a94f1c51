//! A breaker for each endpoint that has failed. It holds back retries only: first attempts always go, and so
//! serve as its probes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::policy::admission::breaker::{Breaker, BreakerSettings, Pass, Signal};
use crate::policy::admission::{Table, Ticket};
use crate::policy::identity::Identity;
use crate::watched::Watched;

struct EndpointCircuit {
    breaker: Breaker,
    /// When the latest call that was answered had been sent.
    answered: Arc<Watched<Option<Instant>>>,
    last_failure: Instant,
}

#[derive(Default)]
pub struct EndpointCircuits {
    endpoints: Table<EndpointCircuit>,
    /// When the latest call that was answered, on any endpoint, had been sent.
    answered: Option<Instant>,
}

impl EndpointCircuits {
    /// For how long the endpoint has been failing, if others have been answered in that time.
    pub fn failing_alone(&self, endpoint: u64, now: Instant) -> Option<Duration> {
        let age = self.endpoints.get(&endpoint)?.breaker.outage(now)?.age;
        self.answered.is_some_and(|sent| sent + age >= now).then_some(age)
    }

    pub fn has_failed(&self, endpoint: u64) -> bool {
        self.endpoints
            .get(&endpoint)
            .is_some_and(|endpoint| *endpoint.answered.read() < Some(endpoint.last_failure))
    }

    pub fn watch(&self, endpoint: u64) -> Option<Arc<Watched<Option<Instant>>>> {
        Some(Arc::clone(&self.endpoints.get(&endpoint)?.answered))
    }

    pub fn record_send(&mut self, who: &Ticket, now: Instant) -> Option<Pass> {
        Some(self.endpoints.get_mut(&who.identity.endpoint)?.breaker.admit(who, now))
    }

    pub fn record_failure(&mut self, endpoint: u64, host: BreakerSettings, now: Instant) {
        let settings = BreakerSettings { failures: None, failure_rate: None, ..host };
        let new = || EndpointCircuit {
            breaker: Breaker::new(settings),
            answered: Arc::default(),
            last_failure: now,
        };
        self.endpoints.get_or_add(endpoint, new).into_iter().for_each(|endpoint| endpoint.last_failure = now);
    }

    pub fn record(
        &mut self,
        pass: Option<Pass>,
        who: &Identity,
        signal: Signal,
        sent: Instant,
        now: Instant,
    ) {
        let answered = Some(sent).filter(|_| signal == Signal::Answered);
        self.answered = self.answered.max(answered);
        if let Some(endpoint) = self.endpoints.get_mut(&who.endpoint) {
            if let Some(pass) = pass {
                endpoint.breaker.record(pass, who, signal, now);
            }
            if answered > *endpoint.answered.read() {
                endpoint.answered.change(|latest| *latest = answered);
            }
        }
        self.endpoints.sweep(now, |_, endpoint| {
            let settings = endpoint.breaker.settings();
            let is_kept = now < endpoint.last_failure + settings.hold + settings.max_probe_interval;
            // One that is forgotten counts as answered, so that no retry goes on waiting for it.
            if !is_kept {
                endpoint.answered.change(|latest| *latest = Some(now));
            }
            is_kept
        });
    }
}
