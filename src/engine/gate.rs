//! The one place where a request waits for its turn: circuit, pauses, rate, concurrency and priority.
//!
//! Each origin has one gate with one short lock, never held across an await. Waiters are answered under
//! that lock, so a permit cannot be lost between a grant and a hang-up.

mod endpoints;
mod feedback;
mod lane;
mod line;
mod permit;
mod sharing;
mod state;
mod status;
mod ticket;

pub use feedback::CallReport;
pub use permit::Permit;
pub use sharing::{PauseChange, PauseNotice, PauseOutbox};
pub use status::{GateStatus, LaneStatus, Recoveries};

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout_at;

use self::lane::Lane;
use self::line::{Candidate, Line, WaiterId};
use self::state::{Entry, State};
use self::ticket::Answer;
use crate::config::GateSettings;
use crate::policy::breaker::{Breaker, BreakerSettings, CircuitState, OutageStatus};
use crate::policy::budget::Price;
use crate::policy::caution::Caution;
use crate::policy::delay::{FailedAttempts, Outlook};
use crate::policy::{Named, WaitCause};
use crate::telemetry::CircuitMetrics;
pub use ticket::{Denial, DenialReason, Ticket};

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
        let state =
            State { circuit: Breaker::new(settings), lanes: Vec::with_capacity(1), line: Line::default() };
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
            let lanes = &mut state.lanes;
            let lane = lanes.iter().position(|lane| lane.upstream == upstream).unwrap_or_else(|| {
                lanes.push(Lane::new(upstream, settings));
                lanes.len() - 1
            });
            lanes[lane].reconfigure(settings, now());
            state.circuit.reconfigure(settings.circuit.breaker);
            state.serve_all(now());
            lane
        });
        GateHandle { gate: Arc::clone(self), lane }
    }

    pub fn status(self: &Arc<Self>) -> (CircuitState, Vec<LaneStatus>) {
        self.change(|state| {
            let lanes = state.lanes.iter().enumerate().map(|(index, lane)| LaneStatus {
                upstream: lane.upstream.clone(),
                in_flight: lane.in_flight,
                waiting: state.line.waiting_in(index),
            });
            let lanes = lanes.collect();
            (state.circuit.state(now()), lanes)
        })
    }

    pub fn reset(self: &Arc<Self>, upstream: &str) {
        self.change(|state| {
            if let Some(lane) = state.lanes.iter().position(|lane| lane.upstream == upstream) {
                state.reset(lane, now());
            }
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
        for &state in CircuitState::ALL {
            let times = guarded.state.circuit.times_entered(state);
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
    /// `cause` is kept up to date with what it waits for.
    pub async fn enter(
        &self,
        mut ticket: Ticket,
        fingerprint: impl Fn() -> u64,
        cause: &Cell<WaitCause>,
    ) -> Result<Box<Permit>, Denial> {
        // A retry that cannot be paid for is kept out of the line.
        if ticket.needs_credit {
            ticket.needs_credit = costs_credit(self.price_of_retry(ticket.identity.endpoint))?;
        }
        let answer = match self.gate.change(|state| state.enter(self.lane, ticket, fingerprint, now())) {
            Entry::Decided(answer) => answer,
            Entry::Waiting { place, answer, until, blocker } => {
                cause.set(blocker.cause());
                let mut waiting = Waiting { handle: self, ticket, place, answer };
                match timeout_at(until.into(), &mut waiting.answer).await {
                    Ok(answer) => answer.ok(),
                    Err(_) => waiting.expire(),
                }
                .unwrap_or(Err(Denial::OVERLOADED))
            }
        };
        let waited_for = answer.map_or_else(|denial| denial.waited_for, |grant| grant.waited_for);
        waited_for.inspect(|blocker| cause.set(blocker.cause()));
        let grant = answer?;
        // Credit is taken only as the retry leaves. If it were taken before the wait, a burst of failures would
        // tie it all up in retries that are about to succeed.
        let paid = if ticket.needs_credit { costs_credit(self.pay_for_retry()) } else { Ok(false) };
        let permit =
            Permit::new(self.clone(), Ticket { needs_credit: matches!(paid, Ok(true)), ..ticket }, grant);
        if let Err(denial) = paid {
            permit.hand_back();
            return Err(denial);
        }
        // It is large, and is moved many times.
        Ok(Box::new(permit))
    }

    pub fn outage(&self) -> Option<OutageStatus> {
        self.gate.guarded.lock().state.circuit.outage(now())
    }

    pub fn recoveries(&self) -> u64 {
        let state = &self.gate.guarded.lock().state;
        state.circuit.times_entered(CircuitState::HalfOpen) + state.lanes[self.lane].recalls
    }

    pub fn caution<R>(&self, consult: impl FnOnce(&mut Caution) -> R) -> R {
        consult(&mut self.gate.guarded.lock().state.lanes[self.lane].caution)
    }

    /// Has the queue go on with the deliveries that wait for this host.
    pub fn recall_deliveries(&self) {
        match &self.gate.watcher {
            Watcher::Recoveries(hosts) => hosts.add(&self.gate.host),
            Watcher::Metrics(_) => self.gate.guarded.lock().state.lanes[self.lane].recalls += 1,
        }
    }

    pub fn gate(&self) -> &Arc<Gate> {
        &self.gate
    }

    /// Whether anything else, such as a request or a timer, holds this gate.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.gate) > 1
    }

    /// The end of the longest wait that the upstream has asked for, or that `limits.rate` has begun.
    pub fn held_until(&self) -> Option<Instant> {
        let (lane, now) = (&self.gate.guarded.lock().state.lanes[self.lane], now());
        let paused = lane.limiters.longest_pause(now).map(|left| now + left);
        paused.max(lane.rate.as_ref().and_then(|rate| rate.closed_until(0, now)))
    }

    pub fn window(&self) -> u32 {
        self.gate.guarded.lock().state.lanes[self.lane].health.window()
    }

    pub fn hold_all(&self, until: Instant) {
        self.gate.change(|state| state.lanes[self.lane].limiters.hold_all(until));
    }

    pub fn status(&self) -> GateStatus {
        self.gate.change(|state| GateStatus {
            host: self.gate.host.clone(),
            failures: state.lanes[self.lane].health.failures_in_a_row,
            circuit: state.circuit.state(now()),
            outage: state.circuit.outage(now()),
            pause: state.lanes[self.lane].limiters.longest_pause(now()),
            in_flight: state.lanes[self.lane].in_flight,
            waiting: state.line.waiting_in(self.lane),
        })
    }

    /// What a retry on this endpoint would cost. One into an open circuit is free, since the circuit already
    /// spares the upstream.
    pub fn price_of_retry(&self, endpoint: u64) -> Price {
        self.gate.change(|state| {
            let (lane, hold) = (&mut state.lanes[self.lane], state.circuit.settings().hold);
            let is_broken = lane.endpoints.failing_alone(endpoint, now()).is_some_and(|age| age >= hold);
            match state.circuit.is_open() {
                true => Price::Free,
                false if is_broken && lane.budget.is_enabled() => Price::Refused,
                false => lane.budget.price(now()),
            }
        })
    }

    /// Holds a retry until its endpoint answers a call that was sent after the request last failed, or for
    /// [`FailedAttempts::recovery_wait`].
    pub async fn await_recovery(&self, ticket: Ticket, failures: FailedAttempts) {
        let (endpoint, started) = (ticket.identity.endpoint, now());
        let watched = self.gate.change(|state| {
            let (lane, outage) = (&state.lanes[self.lane], state.circuit.outage(started));
            let outlook = Outlook {
                is_outage_confirmed: outage.is_some_and(|outage| outage.is_confirmed),
                endpoint_failing_for: lane
                    .endpoints
                    .failing_alone(endpoint, started)
                    .filter(|_| outage.is_none()),
                is_budget_low: lane.budget.is_low(),
                hold: state.circuit.settings().hold,
            };
            let latest_start = state.latest_start(&Candidate { lane: self.lane, ticket });
            lane.endpoints.watch(endpoint).zip(failures.recovery_wait(&outlook, latest_start, started))
        });
        let Some((answered, wait)) = watched.filter(|(_, wait)| !wait.is_zero()) else { return };
        let has_recovered = |sent: &Option<Instant>| *sent > Some(failures.latest_started);
        let _ = timeout_at((started + wait).into(), answered.wait_until(has_recovered)).await;
    }

    fn pay_for_retry(&self) -> Price {
        self.gate.change(|state| match state.circuit.is_open() {
            true => Price::Free,
            false => state.lanes[self.lane].budget.spend(now()),
        })
    }
}

fn costs_credit(price: Price) -> Result<bool, Denial> {
    if price == Price::Refused { Err(Denial::BUDGET) } else { Ok(price == Price::Credit) }
}

/// A place in the line, given up on drop.
struct Waiting<'a> {
    handle: &'a GateHandle,
    ticket: Ticket,
    place: WaiterId,
    answer: oneshot::Receiver<Answer>,
}

impl Waiting<'_> {
    fn expire(&mut self) -> Option<Answer> {
        let denial = |blocker| Denial::by(blocker, now() + Duration::from_secs(1), now());
        self.handle.gate.change(|state| state.expire(self.place, denial, now()));
        self.answer.try_recv().ok()
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if self.answer.is_terminated() {
            return;
        }
        self.handle.gate.change(|state| state.hang_up(self.place, now()));
        // Its turn may have come just before.
        if let Ok(Ok(grant)) = self.answer.try_recv() {
            Permit::new(self.handle.clone(), self.ticket, grant).hand_back();
        }
    }
}
