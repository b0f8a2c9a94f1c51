//! The one place where a request waits for its turn: circuit, pauses, rate, concurrency and priority.
//!
//! Each origin has one gate with one short lock, never held across an await. Waiters are answered under
//! that lock, so a permit cannot be lost between a grant and a hang-up.

mod endpoints;
mod line;
mod permit;
mod sharing;
mod state;
mod status;

pub use permit::Permit;
pub use sharing::{PauseChange, PauseNotice, PauseOutbox};
pub use status::{GateStatus, HostOutlook, LaneStatus, Recoveries};

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout_at;

use self::line::{Answer, Line, WaiterId};
use self::state::{Entrance, Records, State};
use crate::config::GateSettings;
use crate::policy::admission::breaker::{BreakerSettings, CircuitState, OutageStatus};
use crate::policy::admission::{
    Admission, Blocker, Denial, HeldRequest, Key, Lane, Limit, LimitStatus, Ticket,
};
use crate::policy::caution::Caution;
use crate::policy::delay::{FailedAttempts, Outlook};
use crate::policy::health::Availability;
use crate::policy::{Named, WaitCause};
use crate::telemetry::CircuitMetrics;
use crate::text::digest::Digest;

/// Tokio's clock, which tests and simulations can pause.
pub fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

struct Guarded {
    state: State,
    /// When the timer task will next look at the line, if that task is running.
    timer: Option<Instant>,
    /// How many of the circuit's changes to each state are in the metrics.
    transitions: [u64; 3],
}

/// Who is told when the circuit changes.
pub enum Watcher {
    Metrics(CircuitMetrics),
    /// For a host that callers name. There are too many of those to label metrics with.
    Recoveries(Arc<Recoveries>),
}

pub struct Gate {
    host: String,
    guarded: Mutex<Guarded>,
    timer_moved: Notify,
    watcher: Watcher,
    outbox: PauseOutbox,
}

impl Gate {
    pub fn new(host: &str, settings: BreakerSettings, watcher: Watcher, outbox: PauseOutbox) -> Self {
        let state = State {
            admission: Admission::new(settings),
            records: Vec::with_capacity(1),
            line: Line::default(),
        };
        Self {
            guarded: Mutex::new(Guarded { state, timer: None, transitions: [0; 3] }),
            timer_moved: Notify::new(),
            host: host.to_owned(),
            watcher,
            outbox,
        }
    }

    /// The way in for one upstream's requests. After a reload it has the new settings and the old state.
    pub fn handle(self: &Arc<Self>, upstream: &str, settings: &GateSettings) -> GateHandle {
        let lane = self.change(|state| {
            let lane = state.lane_of(upstream).unwrap_or_else(|| {
                let name = Digest::default().with(upstream).with(&self.host).finish();
                state.add_lane(upstream, Lane::new(name, &settings.limits, settings.budget, now()))
            });
            state.admission.lanes[lane].reconfigure(&settings.limits, settings.budget, now());
            state.admission.circuit.reconfigure(settings.circuit.breaker);
            state.review_all();
            lane
        });
        GateHandle { gate: Arc::clone(self), lane }
    }

    /// Frees these upstreams' lanes for others, unless a call or a wait that the upstream named is still on them.
    pub fn vacate_lanes(&self, is_gone: impl Fn(&str) -> bool) {
        let State { admission, records, .. } = &mut self.guarded.lock().state;
        for (Lane { scopes, .. }, records) in admission.lanes.iter().zip(records) {
            if is_gone(&records.upstream) && scopes.in_flight() == 0 && scopes.paused_until(now()).is_none() {
                *records = Records::default();
            }
        }
    }

    /// With the name of each upstream.
    pub fn handles(self: &Arc<Self>) -> Vec<(String, GateHandle)> {
        let handle = |(lane, records): (usize, &Records)| {
            (records.upstream.clone(), GateHandle { gate: Arc::clone(self), lane })
        };
        self.guarded.lock().state.lanes_in_use().map(handle).collect()
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn status(self: &Arc<Self>) -> (CircuitState, Vec<LaneStatus>) {
        self.change(|state| {
            let lanes = state.lanes_in_use().map(|(index, records)| LaneStatus {
                upstream: records.upstream.clone(),
                in_flight: state.admission.lanes[index].scopes.in_flight(),
                waiting: state.line.waiting_in(index),
            });
            let lanes = lanes.collect();
            (state.admission.circuit.state(now()), lanes)
        })
    }

    /// The circuit is the host's, so it closes for the other upstreams too.
    pub fn reset(self: &Arc<Self>, upstream: &str) {
        self.change(|state| {
            let Some(lane) = state.lane_of(upstream) else { return };
            let records = &mut state.records[lane];
            (records.endpoints, records.caution) = Default::default();
            records.recalls += 1;
            state.admission.circuit.reset();
            state.admission.lanes[lane].reset(now());
            state.review_all();
        });
    }

    pub fn metrics(&self) -> Option<&CircuitMetrics> {
        if let Watcher::Metrics(metrics) = &self.watcher { Some(metrics) } else { None }
    }

    fn record_transition(&self, state: CircuitState) {
        match &self.watcher {
            Watcher::Metrics(metrics) => metrics.record_transition(state),
            Watcher::Recoveries(hosts) if state == CircuitState::HalfOpen => hosts.add(&self.host),
            Watcher::Recoveries(_) => {}
        }
    }

    fn change<R>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> R) -> R {
        let mut guarded = self.guarded.lock();
        let result = change(&mut guarded.state);
        guarded.state.review(now);
        for &state in CircuitState::ALL {
            let times = guarded.state.admission.circuit.times_entered(state);
            let recorded = std::mem::replace(&mut guarded.transitions[state as usize], times);
            (recorded..times).for_each(|_| self.record_transition(state));
        }
        let Some(next) = guarded.state.line.next_timer() else { return result };
        match guarded.timer {
            Some(timer) if timer <= next => return result,
            Some(_) => self.timer_moved.notify_one(),
            // There is no runtime only while the process is being torn down.
            None => match tokio::runtime::Handle::try_current() {
                Ok(runtime) => drop(runtime.spawn(Arc::clone(self).keep_time())),
                Err(_) => return result,
            },
        }
        guarded.timer = Some(next);
        result
    }

    /// Serves the line whenever one of its timers is due, until none is left.
    async fn keep_time(self: Arc<Self>) {
        loop {
            self.change(|state| state.serve_due(now()));
            let next = {
                let mut guarded = self.guarded.lock();
                guarded.timer = guarded.state.line.next_timer();
                guarded.timer
            };
            let Some(next) = next else { return };
            let _ = timeout_at(next.into(), self.timer_moved.notified()).await;
        }
    }
}

/// One upstream's access to a gate.
#[derive(Clone)]
pub struct GateHandle {
    gate: Arc<Gate>,
    lane: usize,
}

impl GateHandle {
    /// Waits for the request's turn. `fingerprint` identifies copies of it, and is called only if needed.
    /// `waits_for` is told what it waits for, and `held` is set if a guess is the first to hold it.
    pub async fn enter(
        &self,
        mut ticket: Ticket,
        fingerprint: impl Fn() -> u64,
        waits_for: impl Fn(Blocker, WaitCause),
        held: &mut Option<HoldGuard>,
    ) -> Result<Box<Permit>, Denial> {
        // Its endpoint may have turned out to be broken while it waited.
        if ticket.needs_credit && !self.can_pay_for_retry(&ticket) {
            return Err(Denial::by(Limit::Budget, now(), now()));
        }
        let (mut waiting, wait) = match self
            .gate
            .change(|state| state.enter(self.lane, &mut ticket, fingerprint, now()))
        {
            // A permit is large, and is moved many times.
            Entrance::Decided(verdict) => {
                return verdict.map(|grant| Box::new(Permit::new(self.clone(), grant)));
            }
            Entrance::Waiting { place, answer, wait } => (PlaceGuard { handle: self, place, answer }, wait),
        };
        waits_for(wait.blocker, wait.cause);
        if held.is_none() {
            let hold = self.gate.change(|state| state.admission.begin_hold(self.lane, &ticket, &wait, now()));
            *held = hold.map(|hold| HoldGuard { gate: Arc::clone(&self.gate), hold, is_lost: true });
        }
        let (blocker, cause, verdict) =
            (&mut waiting.answer).await.map_err(|_| Denial::line_full(wait.cause))?;
        waits_for(blocker, cause);
        verdict.map(|grant| Box::new(Permit::new(self.clone(), grant)))
    }

    pub fn outlook(&self) -> HostOutlook {
        let (admission, now) = (&self.gate.guarded.lock().state.admission, now());
        let Lane { tenants, health, .. } = &admission.lanes[self.lane];
        let probe = admission.circuit.outage(now).map(|outage| outage.next_queue_probe);
        HostOutlook {
            availability: Availability::after(probe),
            for_untried: Availability::after(probe.map(|probe| probe.min(tenants.next_trial(now)))),
            window: health.window(),
            latency: health.usual_latency(),
            is_shared: tenants.are_several(),
        }
    }

    /// While the tenant's own circuit is open.
    pub fn tenant_outage(&self, tenant: u64) -> Option<OutageStatus> {
        self.gate.guarded.lock().state.admission.lanes[self.lane].tenants.outage(tenant, now())
    }

    pub fn recoveries(&self) -> u64 {
        let state = &self.gate.guarded.lock().state;
        state.admission.circuit.times_entered(CircuitState::HalfOpen) + state.records[self.lane].recalls
    }

    pub fn caution<R>(&self, consult: impl FnOnce(&mut Caution) -> R) -> R {
        consult(&mut self.gate.guarded.lock().state.records[self.lane].caution)
    }

    /// Has the queue go on with the deliveries that wait for this host.
    pub fn recall_deliveries(&self) {
        match &self.gate.watcher {
            Watcher::Recoveries(hosts) => hosts.add(&self.gate.host),
            Watcher::Metrics(_) => self.gate.guarded.lock().state.records[self.lane].recalls += 1,
        }
    }

    pub fn gate(&self) -> &Arc<Gate> {
        &self.gate
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.gate, &other.gate)
    }

    /// Whether anything else, such as a request or a timer, holds this gate.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.gate) > 1
    }

    /// The end of the longest wait that the upstream has asked for, or that `limits.rate` has begun.
    pub fn held_until(&self) -> Option<Instant> {
        let (lane, now) = (&self.gate.guarded.lock().state.admission.lanes[self.lane], now());
        lane.scopes.paused_until(now).max(lane.next_turn(now))
    }

    pub fn limit_statuses(&self) -> Vec<LimitStatus> {
        let State { admission, line, .. } = &self.gate.guarded.lock().state;
        admission.lanes[self.lane]
            .limit_statuses(|limit, owner| line.count(Blocker { limit, lane: self.lane, owner }), now())
    }

    pub fn concurrency_status(&self) -> LimitStatus {
        let State { admission, line, .. } = &self.gate.guarded.lock().state;
        let (lane, blockers) = (&admission.lanes[self.lane], line.blockers().into_iter());
        let own = blockers.filter(|blocker| blocker.limit == Limit::Concurrency && blocker.lane == self.lane);
        let waiting = own.map(|blocker| line.count(blocker)[0]).sum();
        LimitStatus::concurrency(lane.limits.concurrency, lane.scopes.in_flight(), waiting)
    }

    pub fn is_any_in_pool<'a>(&self, mut keys: impl Iterator<Item = &'a Key>) -> bool {
        let pool = &self.gate.guarded.lock().state.admission.lanes[self.lane].pool;
        keys.any(|key| pool.is_in_use(key))
    }

    /// Of each key that has been used: its name, and whether it is in the pool.
    pub fn key_states(&self) -> Vec<(Arc<str>, bool)> {
        self.gate.guarded.lock().state.admission.lanes[self.lane].pool.states().collect()
    }

    pub fn hold_all(&self, until: Instant) {
        self.gate.change(|state| state.admission.lanes[self.lane].scopes.named_waits.hold_all(until));
    }

    pub fn status(&self) -> GateStatus {
        self.gate.change(|state| GateStatus {
            host: self.gate.host.clone(),
            failures: state.admission.lanes[self.lane].health.failures_in_a_row,
            circuit: state.admission.circuit.state(now()),
            outage: state.admission.circuit.outage(now()),
            pause: state.admission.lanes[self.lane]
                .scopes
                .paused_until(now())
                .map(|until| until.saturating_duration_since(now())),
            in_flight: state.admission.lanes[self.lane].scopes.in_flight(),
            waiting: state.line.waiting_in(self.lane),
        })
    }

    /// False if the budget has no credit, or the endpoint keeps failing while the rest of its host works.
    pub fn can_pay_for_retry(&self, ticket: &Ticket) -> bool {
        self.gate.change(|State { admission, records, .. }| {
            let failing_for = records[self.lane].endpoints.failing_alone(ticket.identity.endpoint, now());
            let is_broken = failing_for.is_some_and(|age| age >= admission.circuit.settings().hold)
                && admission.lanes[self.lane].budget.settings.enabled
                && !admission.circuit.is_open();
            (ticket.was_throttled || !is_broken) && admission.can_pay_for_retry(self.lane, ticket, now())
        })
    }

    /// Holds a retry until its endpoint answers a call that was sent after the request last failed, or for
    /// [`FailedAttempts::recovery_wait`].
    pub async fn await_recovery(&self, ticket: Ticket, failures: FailedAttempts) {
        let (endpoint, started) = (ticket.identity.endpoint, now());
        let watched = self.gate.change(|state| {
            let (lane, outage) = (&state.admission.lanes[self.lane], state.admission.circuit.outage(started));
            let endpoints = &state.records[self.lane].endpoints;
            let outlook = Outlook {
                is_outage_confirmed: outage.is_some_and(|outage| outage.is_confirmed),
                endpoint_failing_for: endpoints.failing_alone(endpoint, started).filter(|_| outage.is_none()),
                is_budget_low: lane.budget.is_low(started),
                hold: state.admission.circuit.settings().hold,
            };
            let latest_start = lane.latest_start(&ticket);
            endpoints.watch(endpoint).zip(failures.recovery_wait(&outlook, latest_start, started))
        });
        let Some((answered, wait)) = watched.filter(|(_, wait)| !wait.is_zero()) else { return };
        let has_recovered = |sent: &Option<Instant>| *sent > Some(failures.latest_started);
        let _ = timeout_at((started + wait).into(), answered.wait_until(has_recovered)).await;
    }
}

/// A request whose first attempt a guess has held. Its end, which is this being dropped, shows whether that cost a caller.
pub struct HoldGuard {
    gate: Arc<Gate>,
    pub hold: HeldRequest,
    pub is_lost: bool,
}

impl Drop for HoldGuard {
    fn drop(&mut self) {
        self.gate.change(|state| state.admission.end_hold(self.hold, self.is_lost, now()));
    }
}

/// A place in the line, given up on drop.
struct PlaceGuard<'a> {
    handle: &'a GateHandle,
    place: WaiterId,
    answer: oneshot::Receiver<Answer>,
}

impl Drop for PlaceGuard<'_> {
    fn drop(&mut self) {
        if self.answer.is_terminated() {
            return;
        }
        self.handle.gate.change(|state| state.hang_up(self.place, now()));
        // Its turn may have come just before.
        if let Ok((.., Ok(grant))) = self.answer.try_recv() {
            Permit::new(self.handle.clone(), grant).hand_back();
        }
    }
}
