//! What a call showed, and what the circuit, the limiters and the budget make of it.

use std::time::Duration;

use super::ticket::{Blocker, Grant, Ticket};
use super::{GateHandle, now};
use crate::policy::backoff::Backoff;
use crate::policy::breaker::Signal;
use crate::policy::limiter::{Feedback, Scope};

/// What a call showed about the upstream.
#[derive(Clone, Copy)]
pub enum CallReport {
    Success,
    /// A refusal of this request, which at least shows that the host is there.
    Answered,
    Throttled {
        wait: Option<Duration>,
        backoff: Backoff,
        recheck: Option<Duration>,
    },
    /// `overloaded` if the upstream said that it has no room.
    Failed {
        overloaded: bool,
    },
    /// Cut short on the caller's account.
    Abandoned,
    Nothing,
}

impl CallReport {
    /// To the host's circuit, and to the limiters.
    fn meaning(self, timeout: Duration) -> (Signal, Feedback) {
        match self {
            Self::Success => (Signal::Answered, Feedback::Success),
            Self::Answered => (Signal::Answered, Feedback::Answered),
            Self::Throttled { wait, backoff, recheck } => {
                (Signal::Answered, Feedback::Throttled { wait, backoff, recheck })
            }
            Self::Failed { overloaded: true } => (Signal::Failed, Feedback::Overloaded),
            Self::Failed { overloaded: false } => (Signal::Failed, Feedback::Nothing),
            Self::Abandoned => (Signal::Abandoned(timeout), Feedback::Nothing),
            Self::Nothing => (Signal::Nothing, Feedback::Nothing),
        }
    }
}

impl GateHandle {
    pub(super) fn record(&self, ticket: &Ticket, grant: Grant, report: CallReport) {
        let (index, now) = (self.lane, now());
        let Grant { pass, endpoint_pass, sent, .. } = grant;
        let (signal, feedback) = report.meaning(ticket.timeout);
        self.gate.change(|state| {
            let (lane, circuit, who) = (&mut state.lanes[index], &mut state.circuit, &ticket.identity);
            match report {
                CallReport::Success => {
                    let took = now.saturating_duration_since(sent.at);
                    lane.health.record_reply(took);
                    lane.speeds.record(who.endpoint, took, ticket.timeout, now);
                    if ticket.earns_credit {
                        lane.budget.earn(now);
                    }
                    // Only futile retries run the budget dry.
                    if ticket.needs_credit {
                        lane.budget.refund();
                    }
                }
                CallReport::Throttled { .. } | CallReport::Failed { .. } => lane.health.record_error(now),
                CallReport::Answered => lane.health.record_refusal(),
                CallReport::Abandoned | CallReport::Nothing => {}
            }
            if signal == Signal::Failed && circuit.settings().enabled {
                lane.endpoints.record_failure(who.endpoint, circuit.settings(), now);
            }
            // A 429 shows that the host is there, but not that the endpoint works.
            let of_endpoint =
                if matches!(report, CallReport::Throttled { .. }) { Signal::Nothing } else { signal };
            lane.endpoints.record(endpoint_pass, who, of_endpoint, sent.at, now);
            let circuit_changed = circuit.record(pass, who, signal, now);
            if circuit.is_open() {
                lane.limiters.record_outage(now);
            }
            let changed_scope =
                ticket.scope.filter(|scope| lane.limiters.record_result(*scope, who, sent, feedback, now));
            if let Some((scope, CallReport::Throttled { wait, recheck, .. })) = ticket.scope.zip(Some(report))
            {
                self.gate.publish(lane, scope, who.fingerprint, wait, recheck, now);
            }
            if let Some((scope @ Scope { is_stated: true, .. }, CallReport::Success)) =
                changed_scope.zip(Some(report))
            {
                self.gate.publish_lift(lane, scope);
            }
            if circuit_changed {
                state.review(Blocker::Circuit, now);
            }
            for key in changed_scope.into_iter().flat_map(|scope| [who.fingerprint, scope.key]) {
                state.review(Blocker::Limiter(index, key), now);
            }
            if !state.line.is_empty() {
                state.serve_limiters(index, ticket, now);
            }
        });
    }
}
