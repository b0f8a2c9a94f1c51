//! An open breaker: who probes, who waits and who is refused.

use std::time::{Duration, Instant};

use super::evidence::{SHORTEST_BARRED_RUN, SHORTEST_RUN, Suspects, Trip};
use super::{BreakerSettings, Pass, Signal};
use crate::policy::admission::obstacle::{Basis, Obstacle};
use crate::policy::admission::ticket::Ticket;
use crate::policy::identity::Identity;

/// How long an unanswered probe keeps the next one back: time for one lost SYN to be sent again (RFC 6298).
const PROBE_PATIENCE: Duration = Duration::from_secs(2);
/// Probes are this share of the outage's age apart, so on average they lengthen it by 1%.
const PROBE_SPACING: u32 = 50;
/// No caller waits for a queued delivery, so the queue probes less often.
const QUEUE_PROBE_SPACING: u32 = 10;
/// With a threshold of the user's, this many failing endpoints put the blame on the host.
const ENDPOINTS_TO_BLAME_HOST: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct OutageStatus {
    pub age: Duration,
    /// It has outlasted the hold, so callers are refused.
    pub is_confirmed: bool,
    pub next_probe: Duration,
    pub next_queue_probe: Duration,
}

#[derive(Clone, Copy, Debug)]
struct Probe {
    call: u64,
    sent: Instant,
    /// Its tenant and endpoint.
    sender: u64,
    is_under_way: bool,
}

#[derive(Debug)]
pub struct Outage {
    since: Instant,
    after_call: u64,
    binds: bool,
    /// Until so many different requests have failed, one that is unlike them goes at once.
    most_suspects: u32,
    /// Another has only just ended, so the host will probably be back again.
    is_flapping: bool,
    /// How long the failures had lasted when it opened.
    lasted: Duration,
    suspects: Suspects,
    probe: Option<Probe>,
    /// The first probe that left after the hold. Its failure confirms the outage.
    deciding_probe: Option<Probe>,
    is_confirmed: bool,
    last_failure: Instant,
    another_sender_was_refused: bool,
}

impl Outage {
    pub fn new(trip: Trip, is_flapping: bool, settings: &BreakerSettings, now: Instant) -> Self {
        let Trip { after_call, binds, is_barred, lasted, suspects } = trip;
        Self {
            since: now,
            after_call,
            binds,
            most_suspects: if is_barred { SHORTEST_BARRED_RUN } else { SHORTEST_RUN },
            is_flapping,
            lasted,
            suspects,
            probe: None,
            deciding_probe: None,
            is_confirmed: is_barred || settings.hold.is_zero(),
            last_failure: now,
            another_sender_was_refused: false,
        }
    }

    pub fn is_ended_by(&self, answered_call: u64) -> bool {
        answered_call > self.after_call
    }

    /// A good reply can take far longer than a failure. So a probe that has outlasted every failure twice over
    /// is taken for a good one.
    pub fn is_outlasted(&self, settings: &BreakerSettings, latency: Duration, now: Instant) -> bool {
        self.outlasted_at(settings, latency).is_some_and(|at| at <= now)
    }

    pub fn is_probing(&self, now: Instant) -> bool {
        self.probing_until().is_some_and(|until| now < until)
    }

    pub fn status(&self, settings: &BreakerSettings, now: Instant) -> OutageStatus {
        let wait = |spacing| self.next_probe(settings, spacing).saturating_duration_since(now);
        OutageStatus {
            age: now.saturating_duration_since(self.since),
            is_confirmed: self.is_confirmed || (self.binds && now >= self.since + settings.hold),
            next_probe: wait(PROBE_SPACING),
            next_queue_probe: wait(QUEUE_PROBE_SPACING),
        }
    }

    pub fn obstacle(
        &mut self,
        who: &Ticket,
        settings: &BreakerSettings,
        latency: Duration,
        now: Instant,
    ) -> Option<Obstacle> {
        let next_probe = self.next_probe_by(&who.identity, settings, now);
        if next_probe <= now {
            return None;
        }
        // Slow failures make slow probes. A wait for one costs a caller no more than its own failure would.
        let failure_time = Some(self.suspects.slowest_failure).filter(|time| *time < settings.hold);
        let probe_time = (2 * latency).max(failure_time.unwrap_or_default());
        // When the outage counts as confirmed if no answer comes.
        let verdict = match self.binds {
            true => Some(self.since + settings.hold),
            false => self.deciding_probe.map(|probe| probe.sent + PROBE_PATIENCE.max(probe_time)),
        };
        self.is_confirmed |= verdict.is_some_and(|verdict| verdict <= now);
        let under_way = self.probe.filter(|probe| probe.is_under_way);
        let look_again = match self.is_confirmed {
            false => Some(verdict.map_or(next_probe, |verdict| verdict.min(next_probe))),
            // A newcomer waits for a probe that may be about to succeed.
            true => under_way
                .filter(|_| !self.binds && who.arrived > self.last_failure)
                .map(|probe| probe.sent + probe_time)
                .filter(|answer_due| now < *answer_due)
                .or_else(|| {
                    let is_soon = self.is_flapping && next_probe <= now + settings.probe_interval;
                    let has_verdict = who.arrived <= self.last_probe()
                        && under_way.is_none_or(|probe| now >= probe.sent + probe_time);
                    (is_soon && !has_verdict).then_some(next_probe)
                }),
        };
        if look_again.is_none() {
            self.another_sender_was_refused |=
                self.probe.is_none_or(|probe| probe.sender != sender(&who.identity));
            return Some(Obstacle::stop(Basis::Lasting, next_probe));
        }
        let opens = if under_way.is_some() { now } else { next_probe };
        let basis = if self.binds || self.is_confirmed { Basis::Fact } else { Basis::Guess };
        let look_again = look_again.into_iter().chain(self.outlasted_at(settings, latency)).min();
        Some(Obstacle { look_again, ..Obstacle::stop(basis, opens) })
    }

    /// True if the call is a probe, and false if it goes out of turn.
    pub fn admit(&mut self, who: &Identity, call: u64, settings: &BreakerSettings, now: Instant) -> bool {
        if self.next_probe_by(who, settings, now) > now {
            return false;
        }
        self.probe = Some(Probe { call, sent: now, sender: sender(who), is_under_way: true });
        if now >= self.since + settings.hold {
            self.deciding_probe = self.deciding_probe.or(self.probe);
        }
        self.another_sender_was_refused = false;
        self.suspects.add(who);
        true
    }

    /// Takes the result of a call that did not end the outage. True if it was a probe that matters.
    pub fn record_probe(&mut self, pass: Pass, signal: Signal, now: Instant) -> bool {
        self.suspects.record_time(pass, signal, now);
        let call = pass.call;
        let confirms = matches!(signal, Signal::Failed | Signal::Barred)
            && !self.is_confirmed
            && self.deciding_probe.is_some_and(|probe| call >= probe.call);
        self.is_confirmed |= confirms;
        let latest = self.probe.as_mut().filter(|probe| probe.call == call);
        let matters = latest.map(|probe| probe.is_under_way = false).is_some() || confirms;
        if matters {
            self.last_failure = now;
        }
        matters
    }

    fn outlasted_at(&self, settings: &BreakerSettings, latency: Duration) -> Option<Instant> {
        let probe = self.probe.filter(|probe| probe.is_under_way && !self.binds)?;
        // It may only be hanging, so it gets a whole interval to be answered, unless that is too short for any good reply.
        let mut least = settings.probe_interval;
        if latency > least {
            least = least.min(self.interval(settings, PROBE_SPACING));
        }
        Some(probe.sent + (2 * self.suspects.slowest_failure).max(least))
    }

    fn probing_until(&self) -> Option<Instant> {
        self.probe.filter(|probe| probe.is_under_way).map(|probe| probe.sent + PROBE_PATIENCE)
    }

    fn next_probe_by(&self, who: &Identity, settings: &BreakerSettings, now: Instant) -> Instant {
        let is_new = |list: &[u64], key, most| list.len() < most && !list.contains(&key);
        let Suspects { tenants, endpoints, fingerprints, .. } = &self.suspects;
        let lists = [(tenants, who.tenant), (endpoints, who.endpoint), (fingerprints, who.fingerprint)];
        if !self.binds && lists.into_iter().any(|(list, key)| is_new(list, key, self.most_suspects as usize))
        {
            return now;
        }
        if self.binds && is_new(endpoints, who.endpoint, ENDPOINTS_TO_BLAME_HOST) {
            return self.probing_until().unwrap_or(now);
        }
        let next = self.next_probe(settings, PROBE_SPACING);
        // With nobody held, the busiest sender would take every probe. It yields one interval.
        match self.another_sender_was_refused && self.probe.is_some_and(|probe| probe.sender == sender(who)) {
            true => next + self.interval(settings, PROBE_SPACING),
            false => next,
        }
    }

    fn next_probe(&self, settings: &BreakerSettings, spacing: u32) -> Instant {
        let (last, hold_ends) = (self.last_probe(), self.since + settings.hold);
        let due = last + self.interval(settings, spacing);
        let due = if !self.binds && last < hold_ends { due.min(hold_ends) } else { due };
        self.probing_until().map_or(due, |until| due.max(until))
    }

    fn interval(&self, settings: &BreakerSettings, spacing: u32) -> Duration {
        let age = self.last_probe().saturating_duration_since(self.since);
        // Under heavy traffic a run takes only a moment, which is no reason to stop for longer.
        if age < settings.hold {
            return self.lasted.max(age).clamp(settings.probe_interval / 10, settings.probe_interval);
        }
        (age / spacing).min(settings.max_probe_interval).max(settings.probe_interval)
    }

    fn last_probe(&self) -> Instant {
        self.probe.map_or(self.since, |probe| probe.sent)
    }
}

fn sender(who: &Identity) -> u64 {
    who.tenant ^ who.endpoint
}
