//! Whether refusals point to a limit, and to what kind.

use std::time::{Duration, Instant};

use super::SHORTEST_WINDOW;
use super::breaker::SHORTEST_RUN;
use super::usage::{ReplyTimes, Usage};

/// Up to one refusal for every two accepted calls is left to retries, which is most of what the budget pays for.
const TOLERATED_FOR_EACH_ACCEPTED: f64 = 0.5;
/// The fewest refusals that show anything: one request's default attempts.
pub const FEWEST_REFUSALS: f64 = 4.0;
/// So many accepted calls give a rate to within a third.
const FEWEST_ACCEPTED: f64 = 10.0;

/// Refusals beyond those tolerated, counted in the order of sending (Page's CUSUM test).
#[derive(Clone, Copy, Debug)]
pub struct Suspicion {
    excess: f64,
    latest_call: u64,
    /// The least company that a refused call had.
    fewest_in_flight: u32,
    /// When the first of them was sent, and how many calls have been accepted since.
    since: Instant,
    accepted: f64,
    /// A call has been refused after one of those.
    is_mixed: bool,
    last_refused: Instant,
}

impl Suspicion {
    /// Adds the refusal of a call that left with this `usage`.
    pub fn after(known: Option<Self>, usage: &Usage) -> Self {
        let (latest_call, fewest_in_flight) = (usage.sent, usage.in_flight);
        let new = Self {
            excess: 1.0,
            latest_call,
            fewest_in_flight,
            since: usage.last_sent,
            accepted: 0.0,
            is_mixed: false,
            last_refused: usage.last_sent,
        };
        let Some(known) = known else { return new };
        // The calls since the latest refusal count as accepted. One that is refused after all takes that back.
        let accepted = usage.sent.saturating_sub(known.latest_call) as f64 - 1.0;
        match known.excess - TOLERATED_FOR_EACH_ACCEPTED * accepted {
            ..=0.0 => new,
            excess => Self {
                excess: excess + 1.0,
                latest_call: known.latest_call.max(latest_call),
                fewest_in_flight: known.fewest_in_flight.min(fewest_in_flight),
                since: known.since,
                accepted: known.accepted + accepted,
                is_mixed: known.accepted + accepted > 0.0,
                last_refused: known.last_refused.max(usage.last_sent),
            },
        }
    }

    /// Counts a later call, once the suspicion is strong.
    pub fn record(&mut self, usage: &Usage, is_refused: bool) {
        if is_refused {
            self.fewest_in_flight = self.fewest_in_flight.min(usage.in_flight);
            self.is_mixed = self.accepted > 0.0;
            self.last_refused = self.last_refused.max(usage.last_sent);
        } else {
            self.accepted += 1.0;
        }
    }

    /// A busy scope needs more, since chance has more tries there.
    pub fn is_strong(&self, usage: &Usage) -> bool {
        self.excess >= FEWEST_REFUSALS.max(usage.recent.sqrt())
    }

    /// The results of a burst come back in any order, which can make scattered refusals look like a run.
    pub fn agrees_with_results(usage: &Usage) -> bool {
        usage.results - usage.accepted > TOLERATED_FOR_EACH_ACCEPTED * usage.accepted
    }

    /// So few calls get through that a request's attempts seldom hold one, and that has lasted too long for chance.
    pub fn shows_futile_retries(&self) -> bool {
        self.excess >= f64::from(SHORTEST_RUN).max(FEWEST_REFUSALS * self.accepted)
    }

    /// The refusals came in one run, and a whole window has passed since with none. A limit would have been met again.
    pub fn was_outage(&self, usage: &Usage) -> bool {
        !self.is_mixed && usage.last_sent > self.last_refused + SHORTEST_WINDOW
    }

    pub fn is_measured(&self) -> bool {
        self.accepted >= FEWEST_ACCEPTED
    }

    /// A limiter is empty at each refusal, so it refills at least as fast as it has accepted calls since.
    pub fn refill(&self, usage: &Usage) -> f64 {
        // Calls accepted in one row may be a whole window's allowance.
        let least = if self.is_mixed { Duration::ZERO } else { SHORTEST_WINDOW };
        let span = usage.last_sent.saturating_duration_since(self.since).max(least);
        Some((self.accepted - 0.5) / span.as_secs_f64()).filter(|rate| rate.is_finite()).unwrap_or(0.0)
    }

    /// The limit on calls in flight, if each was refused with more company than accepted calls have. Slow
    /// refusals would be company themselves.
    pub fn slots(&self, usage: &Usage, times: ReplyTimes) -> Option<f64> {
        let (slots, usual) = (f64::from(self.fewest_in_flight), usage.usual_in_flight);
        // Under such a limit a call is accepted only as another ends, so the company does not grow with them. While
        // refusals go on, they add a little.
        let is_level =
            f64::from(usage.in_flight) < slots + if self.is_mixed { self.accepted / 2.0 } else { 0.0 };
        (usual < slots && is_level && times.is_refusal_quicker()).then_some(slots)
    }
}
