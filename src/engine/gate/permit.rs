//! Permission to make one call. However the call ends, dropping the permit frees its slot.

use std::time::Duration;

use super::ticket::{Blocker, Grant, Ticket};
use super::{GateHandle, now};
use crate::policy::allowance::Allowance;
use crate::policy::backoff::Backoff;
use crate::policy::breaker::Signal;
use crate::policy::limiter::{Feedback, Scope};

/// What a call showed about the upstream.
#[derive(Clone, Copy)]
pub enum Report {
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

impl Report {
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

pub struct Permit {
    handle: GateHandle,
    ticket: Ticket,
    grant: Grant,
    reported: bool,
}

impl Permit {
    pub(super) fn new(handle: GateHandle, ticket: Ticket, grant: Grant) -> Self {
        Self { handle, ticket, grant, reported: false }
    }

    pub fn is_probe(&self) -> bool {
        self.grant.pass.is_probe
    }

    pub fn expects_quick_reply(&self) -> bool {
        self.grant.is_quick
    }

    pub fn record_second_timeout(&self) {
        let (lane, endpoint) = (self.handle.lane, self.ticket.identity.endpoint);
        self.handle.gate.change(|state| state.lanes[lane].speeds.record_second_timeout(endpoint, now()));
    }

    /// Passes on what the reply said is left of the tightest limit.
    pub fn announce(&self, allowances: &[Allowance]) {
        let tightest = allowances.iter().min_by(|a, b| a.remaining.total_cmp(&b.remaining));
        let Some((allowance, scope)) = tightest.zip(self.ticket.scope) else { return };
        let (index, sent, now) = (self.handle.lane, self.grant.sent, now());
        self.handle.gate.change(|state| {
            let lane = &mut state.lanes[index];
            let later = lane.limiters.sent_since(scope, sent);
            lane.credits.announce(scope.key, *allowance, sent.number, later, now);
            state.serve(Blocker::Allowance(index, scope.key), now);
        });
    }

    /// A call that went wrong is told apart from others by its fingerprint.
    pub fn identify(&mut self, fingerprint: u64) {
        self.ticket.identity.fingerprint = fingerprint;
    }

    /// No call was made with it.
    pub fn hand_back(mut self) {
        self.report(Report::Nothing);
    }

    pub fn report(&mut self, report: Report) {
        self.reported = true;
        let (index, ticket, now) = (self.handle.lane, &self.ticket, now());
        let Grant { pass, endpoint_pass, sent, .. } = self.grant;
        let (signal, feedback) = report.meaning(ticket.timeout);
        self.handle.gate.change(|state| {
            let (lane, circuit, who) = (&mut state.lanes[index], &mut state.circuit, &ticket.identity);
            match report {
                Report::Success => {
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
                Report::Throttled { .. } | Report::Failed { .. } => lane.health.record_error(now),
                Report::Answered => lane.health.record_refusal(),
                Report::Abandoned | Report::Nothing => {}
            }
            if signal == Signal::Failed && circuit.settings().enabled {
                lane.endpoints.record_failure(who.endpoint, circuit.settings(), now);
            }
            // A 429 shows that the host is there, but not that the endpoint works.
            let of_endpoint =
                if matches!(report, Report::Throttled { .. }) { Signal::Nothing } else { signal };
            lane.endpoints.record(endpoint_pass, who, of_endpoint, sent.at, now);
            let circuit_changed = circuit.record(pass, who, signal, now);
            if circuit.is_open() {
                lane.limiters.record_outage(now);
            }
            let changed_scope =
                ticket.scope.filter(|scope| lane.limiters.record_result(*scope, who, sent, feedback, now));
            if let Some((scope, Report::Throttled { wait, recheck, .. })) = ticket.scope.zip(Some(report)) {
                self.handle.gate.publish(lane, scope, who.fingerprint, wait, recheck, now);
            }
            if let Some((scope @ Scope { is_stated: true, .. }, Report::Success)) =
                changed_scope.zip(Some(report))
            {
                self.handle.gate.publish_lift(lane, scope);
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

impl Drop for Permit {
    fn drop(&mut self) {
        if !self.reported {
            self.report(Report::Abandoned);
        }
        self.handle.gate.change(|state| state.release(self.handle.lane, &self.ticket, now));
    }
}
