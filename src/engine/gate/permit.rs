//! Permission to make one call. However the call ends, dropping the permit frees its slot.

use std::sync::Arc;
use std::time::Instant;

use super::{GateHandle, now};
use crate::config::Caller;
use crate::engine::meter::Meter;
use crate::policy::admission::breaker::{Pass, Signal};
use crate::policy::admission::{Actual, CallReport, Grant, Key, LimitStatus, Scope};
use crate::policy::allowance::Allowance;
use crate::policy::cost::{Cost, REQUESTS};
use crate::telemetry::RouteMetrics;

pub struct Permit {
    handle: GateHandle,
    grant: Grant,
    endpoint_pass: Option<Pass>,
    /// Its endpoint usually answers quickly.
    is_quick: bool,
    /// When its request went out on a connection.
    left: Instant,
    reported: bool,
    /// What its result says of its cost, where the meter finds nothing.
    actual: Actual,
    meter: Option<Box<Meter>>,
    /// Where its cost is counted, and for whom.
    payer: Option<(Arc<RouteMetrics>, Option<Arc<Caller>>)>,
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
        Self {
            handle,
            endpoint_pass,
            is_quick,
            left: grant.charges.at,
            grant,
            reported: false,
            actual: Actual::Unknown,
            meter: None,
            payer: None,
        }
    }

    pub fn is_probe(&self) -> bool {
        self.grant.pass.is_probe
    }

    /// The place of its key among the route's, with that key.
    pub fn key(&self) -> Option<(usize, &Key)> {
        self.grant.ticket.key.zip(self.grant.ticket.chosen_key())
    }

    /// Of the configured and announced limits that its call counts against.
    pub fn limit_statuses(&self) -> Vec<LimitStatus> {
        let Grant { lane, ticket, charges, .. } = &self.grant;
        self.handle.gate.guarded.lock().state.admission.lanes[*lane].statuses_for(ticket, charges, now())
    }

    pub fn count_usage_in(&mut self, metrics: &Arc<RouteMetrics>, caller: Option<&Arc<Caller>>) {
        self.payer = self.grant.ticket.spending.as_ref().map(|_| (Arc::clone(metrics), caller.cloned()));
    }

    pub fn set_meter(&mut self, meter: Option<Meter>) {
        self.meter = meter.map(Box::new);
    }

    /// Takes the next piece of the reply's body.
    pub fn meter(&mut self, data: &[u8], has_ended: bool) {
        if let Some(allowances) = self.meter.as_mut().map(|meter| meter.feed(data, has_ended)) {
            self.announce(&allowances);
        }
    }

    /// The upstream did no work for it.
    pub fn record_no_work(&mut self) {
        self.actual = Actual::Refused;
    }

    pub fn record_key_refusal(&mut self) {
        self.grant.is_key_refused = true;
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
            self.handle.gate.change(|state| {
                state.admission.announce(&self.grant, allowances, self.left, now());
            });
        }
    }

    /// A call that went wrong is told apart from others by its fingerprint.
    pub fn identify(&mut self, fingerprint: u64) {
        self.grant.ticket.identity.fingerprint = self.grant.ticket.for_key(fingerprint);
    }

    /// No call was made with it.
    pub fn hand_back(mut self) {
        self.actual = Actual::Unsent;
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
            if let Some(key) = ticket.chosen_key().filter(|_| settled.has_changed_pool) {
                match state.admission.lanes[*lane].pool.is_in_use(key) {
                    true => tracing::info!(
                        upstream = records.upstream,
                        key = &*key.name,
                        "a key is back in the pool"
                    ),
                    false => tracing::warn!(
                        upstream = records.upstream,
                        key = &*key.name,
                        "a key has left the pool"
                    ),
                }
            }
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
                (CallReport::Throttled { wait, recheck, .. }, scope) => {
                    // It shows that the host is there, but not that the endpoint works.
                    signal = Signal::Nothing;
                    scope.zip(wait).inspect(|(scope, wait)| {
                        let scope = Scope { is_stated: scope.is_stated && !settled.is_explained, ..*scope };
                        gate.publish(
                            &records.upstream,
                            scope,
                            (who.fingerprint, ticket.priority),
                            *wait,
                            recheck,
                        )
                    });
                }
                (CallReport::Failed { .. }, _) if circuit.enabled && ticket.keys.count_ones() < 2 => {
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
        let actual =
            self.meter.as_ref().and_then(|meter| meter.actual()).unwrap_or(std::mem::take(&mut self.actual));
        self.handle.gate.change(|state| {
            state.admission.release(&self.grant, &actual, now);
            state.serve_after(&self.grant, now);
        });
        if let Some((metrics, caller)) = &self.payer {
            for cost in self.grant.charges.costs.iter().chain([&Cost::exactly(REQUESTS, 1.0)]) {
                let caller = caller.as_ref().map_or("", |caller| &caller.name);
                metrics.record_usage(caller, cost.unit, actual.of(cost).unwrap_or(cost.expected));
            }
        }
    }
}
