//! Permission to make one call. However the call ends, dropping the permit frees its slot.

use super::feedback::CallReport;
use super::ticket::{Blocker, Grant, Ticket};
use super::{GateHandle, now};
use crate::policy::allowance::Allowance;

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
        self.report(CallReport::Nothing);
    }

    pub fn report(&mut self, report: CallReport) {
        self.reported = true;
        self.handle.record(&self.ticket, self.grant, report);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if !self.reported {
            self.report(CallReport::Abandoned);
        }
        self.handle.gate.change(|state| state.release(self.handle.lane, &self.ticket, now));
    }
}
