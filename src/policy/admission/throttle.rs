//! What is known of one scope that has been refused: its pause, its run of refusals and its learned limit.

use std::time::{Duration, Instant};

use super::adaptive::{AdaptiveLimit, CallSample, Refusal};
use super::breaker::{Breaker, BreakerSettings, Pass, SHORTEST_BARRED_RUN, Signal};
use super::bucket::Bucket;
use super::budget::{Budget, BudgetSettings};
use super::drain::Drain;
use super::obstacle::{Basis, Limit, Obstacle};
use super::ticket::{CallReport, Owner, Ticket};
use super::usage::Usage;
use super::{LONGEST_WINDOW, SHORTEST_WINDOW};
use crate::policy::Priority;

/// The defaults of a host's circuit. `circuit` itself is about outages, so it does not set these.
const BREAKER: BreakerSettings = BreakerSettings {
    enabled: true,
    failures: None,
    failure_rate: None,
    hold: Duration::from_secs(5),
    probe_interval: Duration::from_millis(500),
    max_probe_interval: Duration::from_secs(30),
};

/// A named wait that binds the whole scope.
#[derive(Debug)]
struct Pause {
    bucket: Bucket,
    began: Instant,
    /// How many of those whom it held have left.
    released: f64,
    /// How often one request may test it, and when the next may.
    recheck: Option<(Duration, Instant)>,
}

#[derive(Debug)]
pub struct Throttle {
    /// Those that have been refused, while they are few. Others are not held. `None` for all.
    endpoints: Option<Vec<u64>>,
    /// The most urgent request that has been refused. A more urgent one may be small enough to fit, so it is tried.
    most_urgent: Priority,
    pub owner: Owner,
    /// The end of the latest pause that was for a spent quota.
    pub quota_until: Option<Instant>,
    pause: Option<Pause>,
    breaker: Breaker,
    /// While the breaker is open: the end of the latest named wait that was too long to hold anyone on suspicion.
    barred_until: Option<Instant>,
    pub limit: AdaptiveLimit,
    pub drain: Option<Drain>,
    pub budget: Budget,
    last_refused: Instant,
}

impl Throttle {
    pub fn new(is_stated: bool, budget: BudgetSettings, now: Instant) -> Self {
        Self {
            endpoints: (!is_stated).then(Vec::new),
            most_urgent: Priority::Background,
            owner: Owner::default(),
            quota_until: None,
            pause: None,
            breaker: Breaker::new(BREAKER),
            barred_until: None,
            limit: AdaptiveLimit::default(),
            drain: None,
            budget: Budget::for_refusals(budget, now),
            last_refused: now,
        }
    }

    pub fn paused_until(&self) -> Option<Instant> {
        Some(self.pause.as_ref()?.bucket.not_before)
    }

    pub fn is_needed(&self, now: Instant) -> bool {
        now < self.last_refused.max(self.paused_until().unwrap_or(self.last_refused)) + LONGEST_WINDOW
    }

    /// Whether it spaces out retries, so that those which it lets go are likely to succeed.
    pub fn is_active(&self, now: Instant) -> bool {
        self.limit.is_active()
            || self.breaker.is_open()
            || self.paused_until().is_some_and(|until| now < until + SHORTEST_WINDOW)
    }

    pub fn covers(&self, ticket: &Ticket) -> bool {
        ticket.priority >= self.most_urgent
            && self.endpoints.as_ref().is_none_or(|endpoints| endpoints.contains(&ticket.identity.endpoint))
    }

    pub fn obstacle(
        &mut self,
        limit: Limit,
        ticket: &Ticket,
        in_flight: u32,
        latency: Duration,
        now: Instant,
    ) -> Option<Obstacle> {
        match limit {
            _ if !self.covers(ticket) => None,
            Limit::NamedWait => {
                let Pause { bucket, recheck, .. } = self.pause.as_ref()?;
                let look_again = recheck.map_or(bucket.not_before, |(_, next)| next.min(bucket.not_before));
                (now < look_again).then(|| Obstacle {
                    look_again: Some(look_again),
                    is_quota: self.quota_until > Some(now),
                    ..Obstacle::stop(Basis::Fact, bucket.not_before)
                })
            }
            Limit::Refusals => {
                // The upstream has said when it will serve again, so those who have the time wait for that.
                if self.barred_until.take_if(|until| *until <= now).is_some() && self.breaker.is_open() {
                    self.breaker.recover(now);
                }
                let obstacle = self.breaker.obstacle(ticket, latency, now)?;
                Some(match self.barred_until.filter(|_| obstacle.basis == Basis::Lasting) {
                    Some(until) => Obstacle {
                        look_again: Some(obstacle.opens.min(until)),
                        ..Obstacle::stop(Basis::Fact, until)
                    },
                    None => obstacle,
                })
            }
            Limit::BetweenPauses => {
                let obstacle = self
                    .limit
                    .obstacle(!ticket.is_first_attempt(), in_flight, now)
                    .filter(|_| self.limit.has_met_pause())?;
                Some(Obstacle { basis: Basis::Fact, ..obstacle })
            }
            _ => {
                let held = self
                    .pause
                    .as_ref()
                    .filter(|pause| (ticket.arrived..=now).contains(&pause.bucket.not_before));
                self.drain
                    .and_then(|drain| drain.obstacle(ticket.asked, now))
                    .or_else(|| Obstacle::unless_in(&held?.bucket, 1.0, Basis::Guess, now))
                    .or_else(|| self.limit.obstacle(!ticket.is_first_attempt(), in_flight, now))
            }
        }
    }

    pub fn pass(&mut self, ticket: &Ticket, now: Instant) -> Pass {
        match &mut self.pause {
            Some(Pause { bucket, recheck: Some((interval, next)), .. }) if now < bucket.not_before => {
                *next = now + *interval
            }
            Some(Pause { bucket, released, .. }) if ticket.arrived <= bucket.not_before => {
                bucket.take(1.0, now);
                *released += 1.0;
            }
            _ => {}
        }
        self.breaker.admit(ticket, now)
    }

    pub fn take(&mut self, ticket: &Ticket, usage: Usage, now: Instant) -> CallSample {
        self.drain.iter_mut().for_each(|drain| drain.take(ticket.asked, now));
        self.limit.take(usage, now)
    }

    /// True if this begins a pause, and false if it lengthens one.
    pub fn pause(
        &mut self,
        until: Instant,
        recheck: Option<Duration>,
        priority: Priority,
        now: Instant,
    ) -> bool {
        self.most_urgent = self.most_urgent.min(priority);
        let (is_new, began, until, first_batch) = match self.pause.take() {
            Some(Pause { bucket, began, .. }) if now < bucket.not_before => {
                (false, began, until.max(bucket.not_before), bucket.level)
            }
            ended => (true, now, until, ended.map_or(0.0, |pause| 2.0 * pause.released)),
        };
        let mut bucket = Bucket::stopped_until(until);
        // A slow start that began anew after each chance refusal would never clear the line, so it goes on doubling.
        if self.limit.is_suspended() {
            bucket.level = bucket.level.max(first_batch);
        }
        let recheck = recheck.map(|interval| (interval, now + interval));
        self.pause = Some(Pause { bucket, began, released: 0.0, recheck });
        is_new
    }

    /// A success ends a pause during which it was sent. True if it did.
    pub fn lift(&mut self, sent: Instant, now: Instant) -> bool {
        let lifted = self.pause.as_mut().filter(|pause| pause.began < sent && now < pause.bucket.not_before);
        lifted.map(|pause| pause.bucket = Bucket::stopped_until(now)).is_some()
    }

    pub fn record_refusal(&mut self, ticket: &Ticket, now: Instant) {
        let endpoint = ticket.identity.endpoint;
        (self.last_refused, self.most_urgent) = (now, self.most_urgent.min(ticket.priority));
        if let Some(endpoints) = self.endpoints.as_mut().filter(|endpoints| !endpoints.contains(&endpoint)) {
            endpoints.push(endpoint);
        }
        self.endpoints.take_if(|endpoints| endpoints.len() >= SHORTEST_BARRED_RUN as usize);
    }

    /// `is_overloaded` if first attempts no longer wait for a limit that is only guessed.
    pub fn learn(
        &mut self,
        sample: &CallSample,
        refusal: Option<Refusal>,
        is_overloaded: bool,
        latency: Duration,
        now: Instant,
    ) {
        // During a pause calls are refused at any rate. The limit from before it must pace the backlog afterwards.
        if refusal.is_some() && self.barred_until.is_some() {
            return self.limit.record_pause(sample, now);
        }
        // So they are during a stop, in which a new limit would be measured by how little is sent.
        if refusal.is_some() && self.breaker.outage(now).is_some_and(|outage| outage.age > SHORTEST_WINDOW) {
            return;
        }
        let had_line = self.limit.holds_first_attempts();
        self.limit.record(sample, refusal, !is_overloaded || self.limit.has_met_pause(), latency, now);
        if had_line && !self.limit.is_active() {
            self.drain = Some(Drain::new(self.paused_until().map_or(now, |until| until.max(now))));
        }
    }

    /// Counts the call towards a run of refusals. True if those who wait may now get another answer.
    /// `is_outrun` if other instances had spent its window, which says nothing of the next.
    pub fn record_run(
        &mut self,
        ticket: &Ticket,
        pass: Option<Pass>,
        report: CallReport,
        is_outrun: bool,
        now: Instant,
    ) -> bool {
        let signal = match report {
            CallReport::Success | CallReport::Answered => Signal::Answered,
            CallReport::Throttled { wait: Some(wait), .. } if wait > BREAKER.hold => {
                self.barred_until = Some(now + wait);
                // Nothing can earn credit until then, and the upstream has asked for those retries.
                self.budget.renew_at(now + wait);
                Signal::Barred
            }
            // A wait that counts down to that time is short at the end, so this leaves it standing.
            CallReport::Throttled { .. } if !is_outrun => Signal::Failed,
            _ => Signal::Nothing,
        };
        let pass = pass.unwrap_or_else(|| self.breaker.admit(ticket, now));
        let has_changed = self.breaker.record(pass, &ticket.identity, signal, now);
        self.barred_until.take_if(|_| !self.breaker.is_open());
        has_changed
    }
}
