//! `circuit.probe_path`: testing an open circuit with a request of retryd's own.

use std::sync::Arc;

use http::Response;
use tokio::time::Instant;

use super::exchange::{Additions, TimeLimits};
use super::gate::Permit;
use super::observer::{Event, Observer};
use super::{Engine, Target};
use crate::auth::Token;
use crate::call::Call;
use crate::policy::Outcome;
use crate::policy::admission::CallReport;
use crate::policy::class::Class;
use crate::policy::request::Step;
use crate::policy::wait::{LONGEST_PAUSE, retry_after};
use crate::telemetry::{AttemptKind, RequestTrace};
use crate::transport::Transport;

impl<T: Transport> Engine<T> {
    /// Sends a GET that carries the configured credentials and none of the caller's. True if the request may follow.
    pub(super) async fn probe(
        &self,
        target: &Target,
        path: &str,
        mut permit: Box<Permit>,
        token: Option<&Arc<Token>>,
        deadline: Instant,
        trace: &RequestTrace,
    ) -> bool {
        let (call, at) = (Call { target: path.to_owned(), ..Call::default() }, Instant::now());
        let mut observer = Observer::new(target, &call, trace, &self.rng);
        observer.record(Event::AttemptStarted { kind: AttemptKind::Probe, number: 1, at });
        // A caller is waiting behind it, so a probe gets only as long as a connection does.
        let reply_timeout = target.route.policy.timeouts.connect;
        let result = match self.connect(target, &call, deadline).await {
            Ok(connection) => {
                let additions = Additions { key: None, token, span: observer.span() };
                let limits = TimeLimits { sent: Instant::now(), reply_timeout, deadline };
                self.exchange(connection, target, &call, additions, limits).await.0
            }
            Err(failure) => Err(failure),
        };
        let status = result.as_ref().ok().map(Response::status);
        let class = status.map_or(Class::Transient, |status| Class::of_status(status, Default::default()));
        let (outcome, report) = match class {
            Class::Transient => (Outcome::CircuitOpen, CallReport::Failed { overloaded: false }),
            Class::Throttled => {
                let wait =
                    result.as_ref().ok().and_then(|reply| retry_after(reply.headers(), self.wall_time()));
                let (wait, recheck) =
                    (wait.map(|wait| wait.min(LONGEST_PAUSE)), target.route.policy.throttle.recheck);
                (Outcome::Throttled, CallReport::Throttled { wait, recheck })
            }
            _ => (Outcome::Success, CallReport::Answered),
        };
        observer.record(Event::AttemptEnded {
            class,
            status,
            failure: result.as_ref().err(),
            at: Instant::now(),
        });
        observer.record(Event::Decided(Step::Stop(outcome)));
        permit.report(report);
        outcome == Outcome::Success
    }
}
