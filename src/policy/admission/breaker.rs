//! A circuit breaker: closed, open with probes, then a short ramp. One guards each host, one each endpoint
//! and each tenant that has failed, and one each scope that has been throttled.

mod evidence;
mod outage;

use std::time::{Duration, Instant};

use strum::{IntoStaticStr, VariantArray};

use super::LONGEST_WINDOW;
use super::bucket::{Bucket, DOUBLING};
use super::obstacle::{Basis, Obstacle};
use super::ticket::{CallReport, Ticket};
use crate::policy::identity::Identity;
use evidence::Evidence;
pub use evidence::{SHORTEST_BARRED_RUN, SHORTEST_RUN};
use outage::Outage;
pub use outage::OutageStatus;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BreakerSettings {
    pub enabled: bool,
    /// Failed attempts in a row that open it. Without this, it opens on a run that is too long for chance.
    pub failures: Option<u32>,
    pub failure_rate: Option<f64>,
    pub hold: Duration,
    pub probe_interval: Duration,
    pub max_probe_interval: Duration,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray, serde::Serialize,
)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum CircuitState {
    Closed,
    Open,
    HalfOpen,
}

/// What an admitted call hands back with its result.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    /// Counts every call.
    call: u64,
    /// Counts first attempts only. A retry carries the number of the latest.
    request: u64,
    sent: Instant,
    is_first_attempt: bool,
    pub is_probe: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal {
    Answered,
    Failed,
    /// It was refused with a wait that is longer than the hold, so no probe need confirm a run of these.
    Barred,
    /// The caller left while the attempt, which had this timeout, was under way.
    Abandoned(Duration),
    Nothing,
}

impl Signal {
    /// What a call shows of its host.
    pub fn of(report: CallReport, timeout: Duration) -> Self {
        match report {
            CallReport::Success | CallReport::Answered | CallReport::Throttled { .. } => Self::Answered,
            CallReport::Failed { .. } => Self::Failed,
            CallReport::Abandoned => Self::Abandoned(timeout),
            CallReport::Nothing => Self::Nothing,
        }
    }
}

#[derive(Debug)]
enum Phase {
    Closed,
    Open(Outage),
    /// Those who were held leave by a slow start.
    Recovering {
        bucket: Bucket,
        last_held: Instant,
    },
}

#[derive(Debug)]
pub struct Breaker {
    settings: BreakerSettings,
    phase: Phase,
    evidence: Evidence,
    last_recovery: Option<Instant>,
    /// How often it has closed, opened and begun to recover.
    entries: [u64; 3],
}

impl Breaker {
    pub fn new(settings: BreakerSettings) -> Self {
        Self {
            settings,
            phase: Phase::Closed,
            evidence: Evidence::default(),
            last_recovery: None,
            entries: [0; 3],
        }
    }

    pub fn settings(&self) -> BreakerSettings {
        self.settings
    }

    pub fn reconfigure(&mut self, settings: BreakerSettings) {
        if !settings.enabled {
            self.reset();
        }
        self.settings = settings;
    }

    /// Closes it, and disregards the calls that are under way.
    pub fn reset(&mut self) {
        if !self.is_closed() {
            self.enter(Phase::Closed);
        }
        self.evidence.start_over();
    }

    pub fn times_entered(&self, state: CircuitState) -> u64 {
        self.entries[state as usize]
    }

    pub fn last_recovery(&self) -> Option<Instant> {
        self.last_recovery
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.phase, Phase::Closed)
    }

    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open(_))
    }

    pub fn outage(&self, now: Instant) -> Option<OutageStatus> {
        let Phase::Open(outage) = &self.phase else { return None };
        Some(outage.status(&self.settings, now))
    }

    pub fn state(&mut self, now: Instant) -> CircuitState {
        self.finish_recovery(now);
        match &self.phase {
            Phase::Closed => CircuitState::Closed,
            Phase::Open(outage) if !outage.is_probing(now) => CircuitState::Open,
            Phase::Open(_) | Phase::Recovering { .. } => CircuitState::HalfOpen,
        }
    }

    /// `latency` is how long a good reply usually takes.
    pub fn obstacle(&mut self, who: &Ticket, latency: Duration, now: Instant) -> Option<Obstacle> {
        self.finish_recovery(now);
        if matches!(&self.phase, Phase::Open(outage) if outage.is_outlasted(&self.settings, latency, now)) {
            self.recover(now);
        }
        match &mut self.phase {
            Phase::Open(outage) => outage.obstacle(who, &self.settings, latency, now),
            Phase::Recovering { bucket, last_held } if who.arrived <= bucket.not_before => {
                Obstacle::unless_in(bucket, 1.0, Basis::Guess, now)
                    .inspect(|obstacle| *last_held = obstacle.opens)
            }
            _ => None,
        }
    }

    /// Records that a call is being sent, whether or not [`Self::obstacle`] let it go.
    pub fn admit(&mut self, who: &Ticket, now: Instant) -> Pass {
        let mut pass = self.evidence.record_send(who.is_first_attempt(), now);
        match &mut self.phase {
            Phase::Open(outage) => {
                pass.is_probe = outage.admit(&who.identity, pass.call, &self.settings, now)
            }
            Phase::Recovering { bucket, .. } if who.arrived <= bucket.not_before => {
                bucket.take(1.0, now);
            }
            _ => {}
        }
        pass
    }

    /// True if waiting requests may now get another answer from [`Self::obstacle`].
    pub fn record(&mut self, pass: Pass, who: &Identity, signal: Signal, now: Instant) -> bool {
        if !self.settings.enabled {
            return false;
        }
        let trip = self.evidence.record(pass, who, signal, &self.settings, now);
        self.finish_recovery(now);
        match (&mut self.phase, trip) {
            (Phase::Open(outage), _) if signal == Signal::Answered && outage.is_ended_by(pass.call) => {
                self.recover(now);
                true
            }
            (Phase::Open(outage), _) => outage.record_probe(pass, signal, now),
            (_, Some(trip)) => {
                let is_flapping =
                    !trip.binds && self.last_recovery.is_some_and(|then| now < then + LONGEST_WINDOW);
                self.enter(Phase::Open(Outage::new(trip, is_flapping, &self.settings, now)));
                true
            }
            (_, None) => false,
        }
    }

    /// Ends the outage with a slow start.
    pub fn recover(&mut self, now: Instant) {
        self.evidence.start_over();
        self.last_recovery = Some(now);
        self.enter(Phase::Recovering { bucket: Bucket::stopped_until(now), last_held: now });
    }

    fn finish_recovery(&mut self, now: Instant) {
        if matches!(&self.phase, Phase::Recovering { last_held, .. } if now >= *last_held + DOUBLING) {
            self.enter(Phase::Closed);
        }
    }

    fn enter(&mut self, phase: Phase) {
        let state = match phase {
            Phase::Closed => CircuitState::Closed,
            Phase::Open(_) => CircuitState::Open,
            Phase::Recovering { .. } => CircuitState::HalfOpen,
        };
        self.entries[state as usize] += 1;
        self.phase = phase;
    }
}
