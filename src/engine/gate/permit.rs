//! Permission to make one call. However the call ends, dropping the permit frees its slot.

use std::time::Instant;

use super::{GateHandle, now};
use crate::policy::admission::breaker::{Pass, Signal};
use crate::policy::admission::{CallReport, Grant};
use crate::policy::allowance::Allowance;

pub struct Permit {
    handle: GateHandle,
    grant: Grant,
    endpoint_pass: Option<Pass>,
    /// Its endpoint usually answers quickly.
    is_quick: bool,
    /// When its request went out on a connection.
    left: Instant,
    reported: bool,
}

impl Permit {
    pub(super) fn new(handle: GateHandle, grant: Grant) -> Self {
        let (endpoint_pass, is_quick) = {
            let records = &mut handle.gate.guarded.lock().state.records[grant.lane];
            (
                records.endpoints.record_send(&grant.ticket, grant.charges.at),
                records.speeds.is_quick(grant.ticket.identity.endpoint),
            )
        };
        Self { handle, endpoint_pass, is_quick, left: grant.charges.at, grant, reported: false }
    }

    pub fn is_probe(&self) -> bool {
        self.grant.pass.is_probe
    }

    pub fn expects_quick_reply(&self) -> bool {
        self.is_quick
    }

    pub fn record_departure(&mut self, left: Instant) {
        self.left = left;
    }

    pub fn record_second_timeout(&self) {
        let (lane, endpoint) = (self.grant.lane, self.grant.ticket.identity.endpoint);
        self.handle.gate.change(|state| state.records[lane].speeds.record_second_timeout(endpoint, now()));
    }

    /// Passes on what the reply said is left of its limits.
    pub fn announce(&self, allowances: &[Allowance]) {
        if !allowances.is_empty() {
            self.handle.gate.change(|state| state.admission.announce(&self.grant, allowances, now()));
        }
    }

    /// A call that went wrong is told apart from others by its fingerprint.
    pub fn identify(&mut self, fingerprint: u64) {
        self.grant.ticket.identity.fingerprint = fingerprint;
    }

    /// No call was made with it.
    pub fn hand_back(mut self) {
        self.report(CallReport::Nothing);
    }

    pub fn report(&mut self, report: CallReport) {
        self.reported = true;
        let (gate, Grant { lane, ticket, charges, .. }) = (&self.handle.gate, &self.grant);
        gate.change(|state| {
            // Read under the lock, so that no call that was granted earlier seems to have left after this result.
            let now = now();
            let settled = state.admission.settle(&self.grant, report, self.left, now);
            let (records, who, circuit) =
                (&mut state.records[*lane], &ticket.identity, state.admission.circuit.settings());
            let mut signal = Signal::of(report, ticket.timeout);
            match (report, ticket.scope) {
                (CallReport::Success, scope) => {
                    records.speeds.record(
                        who.endpoint,
                        now.saturating_duration_since(charges.at),
                        ticket.timeout,
                        now,
                    );
                    scope
                        .filter(|_| settled.lifted)
                        .inspect(|scope| gate.publish_lift(&records.upstream, *scope));
                }
                (CallReport::Throttled { wait, recheck }, scope) => {
                    // It shows that the host is there, but not that the endpoint works.
                    signal = Signal::Nothing;
                    scope.zip(wait).inspect(|(scope, wait)| {
                        gate.publish(&records.upstream, *scope, who.fingerprint, *wait, recheck)
                    });
                }
                (CallReport::Failed { .. }, _) if circuit.enabled => {
                    records.endpoints.record_failure(who.endpoint, circuit, now)
                }
                _ => {}
            }
            records.endpoints.record(self.endpoint_pass, who, signal, charges.at, now);
            state.serve_after(&self.grant, || now);
        });
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if !self.reported {
            self.report(CallReport::Abandoned);
        }
        self.handle.gate.change(|state| {
            state.admission.release(&self.grant);
            state.serve_after(&self.grant, now);
        });
    }
}
