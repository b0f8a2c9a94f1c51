//! `circuit.probe_path`: testing an open circuit with a request of retryd's own.

use std::sync::Arc;

use http::Response;
use tokio::time::Instant;

use super::classify::report_of_reply;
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
use crate::telemetry::{AttemptKind, RequestTrace};
use crate::text::body::BodyCopy;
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
        let (call, at) = (Call::own(http::Method::GET, path.to_owned()), Instant::now());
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
        let policy = &target.route.policy;
        let verdict = result.as_ref().ok().map(|reply| {
            let (dialect, headers, now) = (&policy.dialect, reply.headers(), || self.wall_time());
            let announced = dialect.announced(headers, at.elapsed(), now);
            dialect.verdict(
                reply.status(),
                headers,
                &BodyCopy::default(),
                &announced,
                Default::default(),
                now,
            )
        });
        let class = verdict.map_or(Class::Transient, |verdict| verdict.class);
        let (outcome, report) = match status
            .zip(verdict)
            .map(|(status, verdict)| report_of_reply(status, verdict, &target.route))
        {
            Some(report @ CallReport::Throttled { .. }) => (Outcome::Throttled, report),
            Some(CallReport::Success | CallReport::Answered) => (Outcome::Success, CallReport::Answered),
            _ => (Outcome::CircuitOpen, CallReport::Failed { overloaded: false, wait: None }),
        };
        permit.record_no_work();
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
