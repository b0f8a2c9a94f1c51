//! The limiter of one scope: a time before which nothing goes, and a learned limit on rate or concurrency.

mod experiment;
mod ledger;
mod limit;
mod pace;
mod pause;
mod round;
mod table;
mod told;

use std::time::{Duration, Instant};

use super::admission::{Admission, Applicant, Wait};
use super::backoff::{Backoff, Jitter};
use super::breaker::{Breaker, BreakerSettings, Pass, Signal};
use super::identity::Identity;
use experiment::{Experiment, Sample};
use limit::Kind;
use pace::Pace;
use pause::Pause;
pub use table::{CAPACITY, Feedback, Limiters, Scope, Sent};

/// A burst may queue for this long. A line that lasts longer is an overload, and waiting in it helps nobody.
pub const LONGEST_BURST: Duration = Duration::from_secs(10);
/// Providers count by the second or by the minute, so a named wait is read as a window between the two.
const SHORTEST_WINDOW: Duration = Duration::from_secs(1);
const LONGEST_WINDOW: Duration = Duration::from_secs(60);
/// With more refused endpoints than this, a limit is taken to cover them all.
const MOST_ENDPOINTS: usize = 16;
/// The defaults of a host's circuit. `circuit` itself is about outages, so it does not set these.
const THROTTLE_BREAKER: BreakerSettings = BreakerSettings {
    enabled: true,
    failures: None,
    failure_rate: None,
    hold: Duration::from_secs(5),
    probe_interval: Duration::from_millis(500),
    max_probe_interval: Duration::from_secs(30),
};

/// A throttled reply.
#[derive(Clone, Copy, Debug)]
pub struct Refusal {
    /// Of the call that got it.
    pub number: u64,
    pub took: Duration,
    pub is_retry: bool,
    pub wait: Option<Duration>,
    /// Sets the length of a pause when the reply names none.
    pub backoff: Backoff,
    pub recheck: Option<Duration>,
}

impl Refusal {
    /// A wait that was named to another call than this scope's own.
    pub fn named(wait: Duration, recheck: Option<Duration>) -> Self {
        let backoff = Backoff { base: wait, cap: wait, jitter: Jitter::None };
        Self { number: 0, took: Duration::ZERO, is_retry: false, wait: Some(wait), backoff, recheck }
    }

    /// The best guess at the period that the upstream counts over.
    fn window(&self) -> Duration {
        self.wait.unwrap_or_default().clamp(SHORTEST_WINDOW, LONGEST_WINDOW)
    }
}

/// A scope that retryd guessed. One refusal may concern one request, so only a pattern holds others back.
#[derive(Debug)]
struct Inferred {
    /// Those that have been refused. Others are not held.
    endpoints: Vec<u64>,
    /// Stops the scope while everything in it is throttled.
    breaker: Breaker,
    experiment: Experiment,
    /// A small burst is over before a limit can be learned from it, so until then retries are paced apart. That
    /// needs no proof: a direct call would have failed already.
    retries: Option<Pause>,
    /// By how many the refused first attempts outnumber the accepted ones, lately.
    excess_refusals: u32,
    /// Calls a second, just before the latest refusal that found the breaker closed.
    got_through: f64,
    /// The end of the latest wait that a refusal named.
    named_wait: Option<Instant>,
    since: Instant,
}

#[derive(Debug)]
enum Mode {
    Stated(Box<Pause>),
    Inferred(Box<Inferred>),
}

#[derive(Debug)]
struct Limiter {
    mode: Mode,
    /// When it last held a request or saw a refusal.
    last_needed: Instant,
    /// The latest call left when that was more than a window ago.
    is_out_of_use: bool,
}

impl Limiter {
    fn stated(pause: Pause, now: Instant) -> Self {
        Self { mode: Mode::Stated(Box::new(pause)), last_needed: now, is_out_of_use: false }
    }

    fn inferred(now: Instant) -> Self {
        let inferred = Inferred {
            endpoints: Vec::new(),
            breaker: Breaker::new(THROTTLE_BREAKER),
            experiment: Experiment::default(),
            retries: None,
            excess_refusals: 0,
            got_through: 0.0,
            named_wait: None,
            since: now,
        };
        Self { mode: Mode::Inferred(Box::new(inferred)), last_needed: now, is_out_of_use: false }
    }

    fn paused_until(&self) -> Option<Instant> {
        match &self.mode {
            Mode::Stated(pause) => Some(pause.until),
            Mode::Inferred(_) => None,
        }
    }

    fn is_stale(&self, now: Instant) -> bool {
        now > self.last_needed.max(self.paused_until().unwrap_or(self.last_needed)) + LONGEST_WINDOW
    }

    fn next_is_probe(&self, now: Instant) -> bool {
        match &self.mode {
            Mode::Stated(pause) => pause.next_is_probe(now),
            Mode::Inferred(inferred) => inferred.breaker.is_open(),
        }
    }

    fn check(
        &mut self,
        who: &Applicant,
        in_flight: u32,
        latency: impl Fn() -> Duration,
        now: Instant,
    ) -> Admission {
        let admission = match &mut self.mode {
            // A pace rises only while it is in use, so an old one is no reason to refuse a request.
            Mode::Stated(pause) => pause.check(now).map_or(Admission::Go, |wait| {
                Admission::Wait(Wait { is_guess: self.is_out_of_use && wait.spacing.is_some(), ..wait })
            }),
            Mode::Inferred(inferred) => inferred.check(who, in_flight, latency, now),
        };
        if admission != Admission::Go {
            self.last_needed = now;
        }
        admission
    }

    fn record_send(&mut self, who: &Applicant, number: u64, now: Instant) -> Option<Pass> {
        match &mut self.mode {
            Mode::Stated(pause) => {
                self.is_out_of_use = now > self.last_needed.max(pause.until) + pause.pace.window();
                pause.record_send(number, now);
            }
            Mode::Inferred(inferred) if inferred.covers(who.identity.endpoint) => {
                if let Some(limit) = &mut inferred.experiment.limit {
                    limit.record_send(now);
                }
                if let Some(pause) = inferred.retries.as_mut().filter(|_| !who.is_first_attempt) {
                    pause.record_send(number, now);
                }
                return Some(inferred.breaker.admit(who, now));
            }
            Mode::Inferred(_) => {}
        }
        None
    }
}

impl Inferred {
    fn suspects_limit(&self) -> bool {
        self.excess_refusals > 0 && self.experiment.is_untried()
    }

    /// Retries wait while new requests are being refused, and then leave at the rate that got through.
    /// `got_through` counts the calls that were accepted in the refusal's window.
    fn pace_retries(&mut self, refusal: &Refusal, got_through: impl Fn() -> f64, latest: u64, now: Instant) {
        self.excess_refusals = self.excess_refusals.saturating_add((!refusal.is_retry).into());
        if self.experiment.is_untried() && !self.breaker.is_open() {
            self.got_through = got_through() / refusal.window().as_secs_f64();
        }
        // A long wait more likely concerns one object, and would use up the time of every other retry.
        if refusal.wait > Some(LONGEST_BURST) || !self.suspects_limit() {
            self.retries = None;
        } else if let Some(pause) = self.retries.as_mut().filter(|_| refusal.is_retry) {
            pause.record_throttle(refusal, latest, now);
        } else {
            let pace = Pace::new(self.got_through * refusal.window().as_secs_f64(), refusal.window(), now);
            self.retries = Some(Pause::new(pace, refusal, latest, now));
        }
    }

    fn covers(&self, endpoint: u64) -> bool {
        self.endpoints.len() > MOST_ENDPOINTS || self.endpoints.contains(&endpoint)
    }

    fn check(
        &mut self,
        who: &Applicant,
        in_flight: u32,
        latency: impl Fn() -> Duration,
        now: Instant,
    ) -> Admission {
        if !self.covers(who.identity.endpoint) {
            return Admission::Go;
        }
        match self.breaker.check(who, &latency, now) {
            Admission::Go if self.breaker.is_open() => Admission::Go,
            Admission::Go if !who.is_first_attempt && self.suspects_limit() => {
                let wait = self.retries.as_ref().and_then(|pause| pause.check(now));
                wait.map_or(Admission::Go, Admission::Wait)
            }
            Admission::Go => {
                let wait =
                    self.experiment.limit.as_ref().and_then(|limit| limit.check(in_flight, latency, now));
                wait.map_or(Admission::Go, |wait| {
                    Admission::Wait(Wait { is_guess: self.experiment.is_guess(), ..wait })
                })
            }
            Admission::Refuse { retry_at } => match self.named_wait.filter(|until| now < *until) {
                // The upstream has said when it will serve again, and a burst is worth holding until then.
                Some(until) if who.arrived < self.since + LONGEST_BURST => {
                    Admission::Wait(Wait { look_again: Some(retry_at), ..Wait::stopped_until(until) })
                }
                until => Admission::Refuse { retry_at: until.unwrap_or(retry_at).max(retry_at) },
            },
            Admission::Wait(wait) => {
                Admission::Wait(Wait { is_guess: wait.is_guess && self.experiment.is_guess(), ..wait })
            }
        }
    }

    fn record_refusal(&mut self, endpoint: u64, wait: Option<Duration>, now: Instant) {
        if !self.covers(endpoint) {
            self.endpoints.push(endpoint);
        }
        self.named_wait = wait.map(|wait| now + wait);
    }

    /// True if waiting requests may now get another answer.
    fn record_result(
        &mut self,
        pass: Pass,
        who: &Identity,
        signal: Signal,
        latest: u64,
        now: Instant,
    ) -> bool {
        if self.breaker.outage(now).is_some_and(|outage| outage.is_confirmed) {
            self.experiment.record_outage(latest, now);
        }
        if signal == Signal::Failed && !self.breaker.is_open() && self.experiment.expects_refusal() {
            return self.breaker.record(pass, who, Signal::Nothing, now);
        }
        let was_open = self.breaker.is_open();
        // The time that the breaker held everyone back was no quiet time.
        if let Some(limit) = self.experiment.limit.as_mut().filter(|_| was_open) {
            limit.restart(now);
        }
        let changed = self.breaker.record(pass, who, signal, now);
        if was_open && !self.breaker.is_open() {
            self.experiment.resume_at(self.got_through, latest, now);
        }
        // Under a right limit on concurrency, refusals come singly.
        if self.breaker.is_open() && self.experiment.kind() == Some(Kind::Concurrency) {
            self.experiment.undo(latest, now);
        }
        changed
    }

    fn observe(&mut self, sample: Sample, latest: u64, now: Instant) {
        let before = self.experiment.kind();
        self.experiment.observe(sample, latest, now);
        // The limit on concurrency explains the run of refusals, and a stop would leave its slots empty.
        if before != self.experiment.kind() && self.experiment.kind() == Some(Kind::Concurrency) {
            self.breaker.reset();
        }
    }
}
