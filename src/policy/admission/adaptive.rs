//! Learns a limit on rate or on concurrency from refusals, which may have nothing to do with how much is sent.
//!
//! It starts at what got through. Refusals lower it, and it rises ever faster while there are none, as CUBIC's window
//! does (RFC 9438). A real limit lets as much through after a cut as before. So if refusals go on well below what got
//! through, they have another cause, and the limit is dropped.

use std::time::{Duration, Instant};

use super::bucket::{Bucket, Refill, TIMER_SLACK};
use super::obstacle::{Basis, Obstacle};
use super::suspicion::{FEWEST_REFUSALS, Suspicion};
use super::usage::{ReplyTimes, Usage};
use super::{LONGEST_WINDOW, SHORTEST_WINDOW};
use crate::policy::seconds;

/// So many accepted calls in a row confirm a limit. With a third refused at random, that happens once in 3,000 tries.
const CONFIRMING_RUN: f64 = 20.0;
/// The share of what got through that it may fall to, which is CUBIC's cut.
const FLOOR: f64 = 0.7;
/// A limit that was met is cut by this share at least, and regains as much in one plateau.
const MARGIN: f64 = 0.04;
/// In windows. It doubles each time the limit is met, until a test that costs a whole window costs 6%.
const PLATEAUS: std::ops::RangeInclusive<f64> = 1.0..=16.0;
/// The fastest rise in one window, and the room for retries while a limit can be neither enforced nor confirmed. It
/// is about what they need when 40% of calls fail, where the budget ends them anyway.
const HEADROOM: f64 = 0.6;
/// Calls a second. A rate below one call in the shortest window is slow, and rests on few calls.
const SLOW_RATE: f64 = 1.0 / SHORTEST_WINDOW.as_secs_f64();
/// A burst's line is gone by then, as that is the default hold. Only longer trouble is worth the calls that a test costs.
const LONGEST_BURST: Duration = Duration::from_secs(10);

/// How things stood as a call left.
#[derive(Clone, Copy, Debug)]
pub struct CallSample {
    pub usage: Usage,
    /// If there was a limit: what it had given since the call before, which is 1 for a call that waited its turn.
    given: Option<f64>,
    /// The limit had no room to spare, so the call tested it.
    was_limited: bool,
    /// It did not go beyond the limit.
    was_in_turn: bool,
    was_at_floor: bool,
}

impl CallSample {
    pub fn unlimited(usage: Usage) -> Self {
        Self { usage, given: None, was_limited: false, was_in_turn: true, was_at_floor: false }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Refusal {
    pub took: Duration,
    pub wait: Option<Duration>,
    /// It has stopped the whole scope, which costs so much that one is enough to learn from.
    pub began_pause: bool,
}

#[derive(Debug)]
struct LearnedLimit {
    /// Calls a second, or calls in flight if there is no bucket.
    value: f64,
    bucket: Option<Bucket>,
    /// Until enough calls have been accepted to measure it, it holds only retries.
    provisional: Option<Suspicion>,
    floor: f64,
    /// Its value after the latest refusal.
    base: f64,
    since: Instant,
    /// Calls a second, lately.
    throughput: f64,
    /// How long a refusal takes to come back.
    lag: Duration,
    /// Since the latest refusal: the calls, and the windows that they fill.
    accepted: f64,
    windows: f64,
    last_accepted: Instant,
    is_confirmed: bool,
    has_met_pause: bool,
    /// It is suspended only once, since the burst that brought it back could also bring a ban.
    was_suspended: bool,
    plateau: f64,
    refusals_at_floor: f64,
}

#[derive(Debug, Default)]
pub struct AdaptiveLimit {
    suspicion: Option<Suspicion>,
    learned: Option<LearnedLimit>,
    /// One that brought a pause even at its floor. If pauses come by chance, any pace between them only wastes the time
    /// that is left. So it is set aside until many calls are refused without it.
    suspended: Option<LearnedLimit>,
    /// The time without learning after a limit is dropped. It doubles with each.
    rest: Duration,
    rests_until: Option<Instant>,
    /// The number and time of the first call that was refused, and whether a later one has been accepted.
    first_refused: Option<(u64, Instant)>,
    has_relented: bool,
}

impl AdaptiveLimit {
    pub fn is_active(&self) -> bool {
        self.learned.is_some()
    }

    pub fn is_suspended(&self) -> bool {
        self.suspended.is_some()
    }

    pub fn holds_first_attempts(&self) -> bool {
        self.learned.as_ref().is_some_and(|learned| learned.provisional.is_none())
    }

    /// With whether it is calls a second, and not calls in flight.
    pub fn value(&self) -> Option<(f64, bool)> {
        self.learned.as_ref().map(|learned| (learned.value, learned.bucket.is_some()))
    }

    /// The upstream has answered a test of it with a named wait for the whole scope, and would do so again.
    pub fn has_met_pause(&self) -> bool {
        self.learned.as_ref().is_some_and(|learned| learned.has_met_pause)
    }

    pub fn obstacle(&self, is_retry: bool, in_flight: u32, now: Instant) -> Option<Obstacle> {
        match self.learned.as_ref().filter(|learned| is_retry || learned.provisional.is_none())? {
            LearnedLimit { bucket: Some(bucket), .. } => Obstacle::unless_in(bucket, 1.0, Basis::Guess, now),
            LearnedLimit { value, .. } if f64::from(in_flight) + 1.0 > *value => {
                Some(Obstacle::no_slot(Basis::Guess, Duration::ZERO, now))
            }
            _ => None,
        }
    }

    pub fn take(&mut self, usage: Usage, now: Instant) -> CallSample {
        let Some(learned) = &mut self.learned else { return CallSample::unlimited(usage) };
        let (most_debt, was_at_floor) =
            (learned.calls_in_window(), learned.value * (1.0 - 2.0 * MARGIN) <= learned.floor);
        let was_in_turn = learned.bucket.is_none_or(|bucket| bucket.ready_at(1.0, now).is_none());
        let (given, was_limited) = match &mut learned.bucket {
            Some(bucket) => {
                let given = bucket.take(1.0, now);
                bucket.level = bucket.level.max(-most_debt);
                (given, bucket.level + 1.0 < bucket.size)
            }
            None => (1.0, f64::from(usage.in_flight) + 2.0 > learned.value),
        };
        CallSample { usage, given: Some(given), was_limited, was_in_turn, was_at_floor }
    }

    /// `is_enforced` unless first attempts go whatever the limit. `latency` is how long a good reply usually takes.
    pub fn record(
        &mut self,
        sample: &CallSample,
        refusal: Option<Refusal>,
        is_enforced: bool,
        latency: Duration,
        now: Instant,
    ) {
        let call = sample.usage.sent;
        self.first_refused = self.first_refused.or(refusal.map(|_| (call, now)));
        self.has_relented |= refusal.is_none() && self.first_refused.is_some_and(|(first, _)| first < call);
        let Some(learned) = &mut self.learned else {
            return refusal
                .into_iter()
                .for_each(|refusal| self.suspect(&sample.usage, refusal, latency, now));
        };
        let Some(given) = sample.given.filter(|_| sample.usage.last_sent >= learned.since) else { return };
        let times = ReplyTimes { refusal: learned.lag, good: latency };
        if let Some(suspicion) = &mut learned.provisional {
            suspicion.record(&sample.usage, refusal.is_some());
            let was_outage = suspicion.was_outage(&sample.usage);
            if suspicion.is_measured() {
                // The first refusals may have come just after a stop, when little had got through yet.
                let least = learned.floor / FLOOR;
                let measured = || LearnedLimit::measured(suspicion, &sample.usage, least, times, now);
                return self.learned = (!was_outage).then(measured);
            }
            // Light traffic may not have met a limit again yet, so each accepted call lets just one more retry go.
            if let Some(bucket) = learned.bucket.as_mut().filter(|_| was_outage) {
                bucket.level = 1.0;
            }
        }
        let is_enforced = is_enforced && learned.provisional.is_none();
        let (in_flight, has_slots) = (f64::from(sample.usage.in_flight), learned.bucket.is_none());
        learned.throughput = sample.usage.recent;
        learned.is_confirmed |= refusal.is_some() && learned.accepted >= CONFIRMING_RUN;
        if refusal.is_none() {
            learned.last_accepted = now;
        } else if learned.is_in_vain(now) {
            return self.learned = None;
        }
        let is_pause_at_floor =
            refusal.is_some_and(|refusal| refusal.began_pause) && learned.counts_at_floor(sample);
        match refusal {
            // Retries would take each slot as it came free, ahead of the first attempts that no longer wait for one.
            _ if has_slots && !is_enforced => {
                *learned =
                    LearnedLimit::rate(sample.usage.goodput(0.0, times).max(SLOW_RATE), learned.lag, now);
            }
            // Had concurrency been the cause, a call with so little company would have been accepted.
            Some(_) if has_slots && in_flight < learned.floor => return self.learned = None,
            Some(_) if has_slots => learned.meet(in_flight.min(learned.value.floor())),
            Some(refusal) => learned.fall(sample, given, refusal, is_enforced),
            None => learned.rise(sample, given, is_enforced),
        }
        learned.value = learned.value.max(learned.floor);
        if let Some(bucket) = &mut learned.bucket {
            (bucket.refill, bucket.size) = (Refill::PerSecond(learned.value), burst_at(learned.value));
        }
        let is_lasting = self.first_refused.is_some_and(|(_, at)| now > at + LONGEST_BURST);
        if is_pause_at_floor && is_lasting && !learned.was_suspended {
            (self.suspended, self.suspicion) = (self.learned.take(), None);
        } else if learned.refusals_at_floor + 1.0 >= FEWEST_REFUSALS {
            self.rest = (2 * self.rest).max(learned.window()).min(LONGEST_WINDOW);
            (self.rests_until, self.learned) = (Some(now + self.rest), None);
        }
    }

    /// The upstream has refused everyone for a time that it named. If the call left under a limit, even a rough one
    /// must hold the backlog, which would bring the next pause before a better one could be measured.
    pub fn record_pause(&mut self, sample: &CallSample, now: Instant) {
        self.resume(now);
        if let Some(learned) = &mut self.learned {
            // What got through before one run of refusals is only what was sent.
            learned.has_met_pause |= self.has_relented && learned.floor >= SLOW_RATE * FLOOR;
            learned.provisional.take_if(|_| sample.given.is_some());
        }
    }

    fn resume(&mut self, now: Instant) {
        if let Some(limit) = self.suspended.take() {
            self.learned =
                Some(LearnedLimit { since: now, last_accepted: now, was_suspended: true, ..limit });
        }
    }

    /// The refusals were an outage, and no limit on rate. One that is confirmed, or on concurrency, explains them.
    pub fn record_outage(&mut self) {
        self.learned.take_if(|learned| learned.bucket.is_some() && !learned.is_confirmed);
    }

    pub fn suspect(&mut self, usage: &Usage, refusal: Refusal, latency: Duration, now: Instant) {
        if self.rests_until.is_some_and(|until| now < until) {
            return;
        }
        let suspicion = Suspicion::after(self.suspicion.take(), usage);
        if self.is_suspended() {
            if suspicion.is_strong(usage) && Suspicion::agrees_with_results(usage) {
                return self.resume(now);
            }
            return self.suspicion = Some(suspicion);
        }
        // Under light traffic chance refusals look like a limit, and a slow pace would leave their retries no time.
        let may_be_slow = refusal.wait > Some(SHORTEST_WINDOW)
            && !refusal.began_pause
            && self.has_relented
            && suspicion.shows_futile_retries();
        let slowest = if may_be_slow { LONGEST_WINDOW.as_secs_f64().recip() } else { SLOW_RATE };
        let times = ReplyTimes { refusal: refusal.took, good: latency };
        let goodput = usage.goodput(0.0, times);
        // With next to nothing getting through, it is an outage, or a limit too slow for a pace to help.
        if goodput < slowest * FLOOR || !(refusal.began_pause || suspicion.is_strong(usage)) {
            return self.suspicion = Some(suspicion);
        }
        let goodput = goodput.max(slowest);
        let rate = || LearnedLimit::rate(goodput, refusal.took, now);
        self.learned = Some(if refusal.began_pause {
            rate()
        } else if suspicion.is_measured() {
            LearnedLimit::measured(&suspicion, usage, goodput, times, now)
        } else {
            LearnedLimit { provisional: Some(suspicion), ..rate() }
        });
    }
}

impl LearnedLimit {
    fn measured(
        suspicion: &Suspicion,
        usage: &Usage,
        least_rate: f64,
        times: ReplyTimes,
        now: Instant,
    ) -> Self {
        match suspicion.slots(usage, times) {
            Some(slots) => {
                Self::new(slots, (slots * (1.0 - 2.0 * MARGIN) - 1.0).max(1.0), times.refusal, now)
            }
            None => {
                Self::rate(usage.goodput(suspicion.refill(usage), times).max(least_rate), times.refusal, now)
            }
        }
    }

    fn new(value: f64, floor: f64, lag: Duration, since: Instant) -> Self {
        let (base, throughput, plateau) = (value, value, *PLATEAUS.start());
        Self {
            value,
            bucket: None,
            provisional: None,
            floor,
            base,
            since,
            throughput,
            lag,
            accepted: 0.0,
            windows: 0.0,
            last_accepted: since,
            is_confirmed: false,
            has_met_pause: false,
            was_suspended: false,
            plateau,
            refusals_at_floor: 0.0,
        }
    }

    fn rate(rate: f64, lag: Duration, now: Instant) -> Self {
        let bucket = Some(Bucket::new(0.0, burst_at(rate), Refill::PerSecond(rate), now));
        Self { bucket, ..Self::new(rate, rate * FLOOR, lag, now) }
    }

    /// Nothing gets through at this rate either, so its retries are left to the budget.
    fn is_in_vain(&self, now: Instant) -> bool {
        self.bucket.is_some()
            && self.accepted == 0.0
            && now > self.last_accepted + 2 * self.window() + self.lag
    }

    /// Long enough for some calls, and for their refusals to come back.
    fn window(&self) -> Duration {
        SHORTEST_WINDOW.max(2 * self.lag).max(seconds(FEWEST_REFUSALS / self.value))
    }

    fn calls_in_window(&self) -> f64 {
        let window = self.window().as_secs_f64();
        match self.bucket {
            Some(_) => self.value * window,
            None => self.value.min(self.throughput * window).max(FEWEST_REFUSALS),
        }
    }

    /// A call that went out of turn was given less than it took, and shows that there is that much more room.
    fn rise(&mut self, sample: &CallSample, given: f64, is_enforced: bool) {
        let calls = self.calls_in_window();
        self.accepted += 1.0;
        self.windows += 1.0 / calls;
        // Well past its plateau the limit has moved, and is looked for as quickly as at first.
        let beyond = (self.windows - 1.25 * self.plateau).max(0.0);
        let cubic = 3.0 * MARGIN * (self.windows.powi(2) / self.plateau.powi(3)).max(beyond.powi(2));
        let gain = if is_enforced || self.is_confirmed || self.provisional.is_some() {
            cubic.min(HEADROOM)
        } else {
            HEADROOM
        };
        self.value += self.value / calls * (1.0 - given + if sample.was_limited { gain } else { 0.0 });
    }

    /// For a refused call. A run of refusals counts once, since it may be the end of a window or an outage.
    fn counts_at_floor(&self, sample: &CallSample) -> bool {
        sample.was_at_floor && self.accepted > 0.0
    }

    /// Each refusal takes one call out of the window, so a window's refusals bring it down to what was accepted.
    fn fall(&mut self, sample: &CallSample, given: f64, refusal: Refusal, is_enforced: bool) {
        let calls = self.calls_in_window();
        self.lag = refusal.took;
        self.has_met_pause |= refusal.began_pause;
        self.refusals_at_floor += f64::from(is_enforced && self.counts_at_floor(sample));
        if sample.was_in_turn && self.accepted >= calls.max(CONFIRMING_RUN) {
            self.floor = self.floor.max(self.base * FLOOR);
            // A burst allowance hides an excess for a while, so the limit lies somewhere in the rise.
            let shown = if refusal.began_pause { self.throughput } else { 0.0 };
            self.meet((self.value * (1.0 - MARGIN)).min(self.value.midpoint(self.base).max(shown)));
        } else if sample.was_in_turn && refusal.began_pause {
            self.meet(self.value * (self.accepted / calls).min(1.0 - MARGIN));
        }
        self.value -= self.value / calls * given;
        (self.base, self.accepted, self.windows) = (self.value, 0.0, 0.0);
    }

    fn meet(&mut self, value: f64) {
        if self.accepted >= self.calls_in_window() {
            (self.plateau, self.refusals_at_floor) = ((2.0 * self.plateau).min(*PLATEAUS.end()), 0.0);
        }
        (self.value, self.accepted, self.windows) = (value, 0.0, 0.0);
    }
}

fn burst_at(rate: f64) -> f64 {
    1.0 + rate * TIMER_SLACK.as_secs_f64()
}
