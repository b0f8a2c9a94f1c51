//! Counts what happens in a run.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::clock::Clock;
use super::figures::{Figures, Report};
use super::recorder::{CallSummary, Recorder, RequestSummary};
use super::scenario::Scenario;
use super::tag::CallKind;
use super::timeline::Timeline;
use crate::config::Mode;
use crate::policy::{Named, Outcome};
use crate::queue::{Status, Summary};

pub struct FigureRecorder {
    latency: Duration,
    healed_at: Duration,
    timeline: Timeline,
    outcomes: BTreeMap<Outcome, u64>,
    /// The name of each group, with its callers and those of them that were served.
    groups: Vec<(Option<String>, u64, u64)>,
    reasons: BTreeMap<&'static str, u64>,
    /// Callers by added milliseconds, to three digits.
    delays: BTreeMap<u64, u64>,
    calls: u64,
    duplicates: u64,
    /// Requests of which at least one attempt was made.
    sent: u64,
    /// Those of them that are still under way, since a caller who hangs up is told no count.
    seen: HashSet<u64>,
    delivered: u64,
    still_queued: u64,
    /// The latest arrival that met the fault or its aftermath.
    troubled_arrival: Duration,
    /// When the last such request was done with.
    troubled_until: Duration,
    /// The latest arrival that was served as usual.
    healthy_arrival: Option<Duration>,
    /// When the last delivery from that time was settled.
    backlog_until: Duration,
    backlog_remains: bool,
}

impl FigureRecorder {
    pub fn new(scenario: &Scenario) -> Self {
        let healed_at = scenario.conduct.healed_at();
        Self {
            latency: scenario.conduct.latency.least,
            healed_at,
            timeline: Timeline::new(scenario),
            outcomes: BTreeMap::new(),
            groups: scenario.traffic.groups.iter().map(|group| (group.name.clone(), 0, 0)).collect(),
            reasons: BTreeMap::new(),
            delays: BTreeMap::new(),
            calls: 0,
            duplicates: 0,
            sent: 0,
            seen: HashSet::new(),
            delivered: 0,
            still_queued: 0,
            troubled_arrival: Duration::ZERO,
            troubled_until: healed_at,
            healthy_arrival: None,
            backlog_until: Duration::ZERO,
            backlog_remains: false,
        }
    }

    pub fn report(&self) -> Report {
        let count = |wanted: &dyn Fn(Outcome) -> bool| -> u64 {
            self.outcomes.iter().filter(|(outcome, _)| wanted(**outcome)).map(|(_, count)| count).sum()
        };
        let (requests, queued) = (count(&|_| true), count(&|outcome| outcome == Outcome::Queued));
        let served = count(&Outcome::ended_well);
        let per_request = |count: u64| count as f64 / requests.max(1) as f64;
        let recovered = !self.backlog_remains && self.healthy_arrival > Some(self.troubled_arrival);
        let recovery = self.troubled_until.max(self.backlog_until) - self.healed_at;
        let figures = Figures {
            requests,
            served: 100.0 * per_request(served),
            completed: 100.0 * per_request(served - queued + self.delivered),
            calls_per_request: per_request(self.calls),
            amplification: if self.sent == 0 { 1.0 } else { self.calls as f64 / self.sent as f64 },
            added_latency: [0.5, 0.99, 1.0].map(|share| self.delay_of(share * requests as f64)),
            duplicates: self.duplicates,
            unknown: count(&|outcome| outcome == Outcome::Unknown),
            time_to_recover: recovered.then_some(recovery),
            needs_attention: self.reasons.values().sum(),
            still_queued: self.still_queued,
        };
        Report {
            figures,
            outcomes: self.outcomes.iter().map(|(outcome, count)| (outcome.name(), *count)).collect(),
            served_by_name: self.served_by_name(),
            reasons: self.reasons.clone(),
            timeline: self.timeline.clone(),
        }
    }

    fn served_by_name(&self) -> BTreeMap<String, f64> {
        let mut counts = BTreeMap::<&String, (u64, u64)>::new();
        for (name, callers, served) in &self.groups {
            if let Some(name) = name.as_ref().filter(|_| *callers > 0) {
                let sum = counts.entry(name).or_default();
                *sum = (sum.0 + callers, sum.1 + served);
            }
        }
        counts
            .into_iter()
            .map(|(name, (callers, served))| (name.clone(), 100.0 * served as f64 / callers as f64))
            .collect()
    }

    /// The least delay that this many callers stayed within.
    fn delay_of(&self, callers: f64) -> Duration {
        let mut within = 0;
        let reached = self.delays.iter().find(|(_, count)| {
            within += **count;
            within as f64 >= callers
        });
        Duration::from_millis(reached.map_or(0, |(millis, _)| *millis))
    }
}

impl Recorder for FigureRecorder {
    fn record_call(&mut self, seen: CallSummary) {
        self.calls += 1;
        self.duplicates += u64::from(seen.duplicate);
        self.timeline.at(seen.at).calls += 1;
        if let CallKind::Read(number) | CallKind::Write(number) = seen.kind {
            self.seen.insert(number);
        }
    }

    fn record_request(
        &mut self,
        RequestSummary { number, group, stay, outcome, mode, attempts }: RequestSummary,
    ) {
        self.groups[group].1 += 1;
        self.groups[group].2 += u64::from(outcome.ended_well());
        *self.outcomes.entry(outcome).or_default() += 1;
        let added = (stay.end - stay.start).saturating_sub(self.latency).as_millis() as u64;
        let unit = 10_u64.pow(added.checked_ilog10().unwrap_or(0).saturating_sub(2));
        *self.delays.entry(added / unit * unit).or_default() += 1;
        let was_sent = self.seen.remove(&number) || attempts > 0;
        // A delivery is counted at the end, from the store.
        self.sent += u64::from(was_sent && outcome != Outcome::Queued);
        let span = self.timeline.at(stay.start);
        span.requests += 1;
        span.served += u64::from(outcome.ended_well());

        let put_off = outcome == Outcome::Queued && mode == Mode::TryFirst;
        if stay.start < self.healed_at || put_off || !outcome.ended_well() {
            self.troubled_arrival = self.troubled_arrival.max(stay.start);
            self.troubled_until = self.troubled_until.max(stay.end);
        } else {
            self.healthy_arrival = self.healthy_arrival.max(Some(stay.start));
        }
    }

    fn record_delivery(&mut self, delivery: &Summary) {
        let [accepted, changed] =
            [delivery.accepted_at, delivery.changed_at].map(|time| Clock::offset_of(time.0));
        let is_over = !matches!(delivery.status, Status::Queued | Status::Sending);
        self.sent += u64::from(delivery.attempt_count > 0);
        self.delivered += u64::from(delivery.status == Status::Delivered);
        self.still_queued += u64::from(!is_over);
        if let Some(reason) = delivery.reason.filter(|_| delivery.status == Status::NeedsAttention) {
            *self.reasons.entry(reason.name()).or_default() += 1;
        }
        self.timeline.at(accepted).queued += 1;
        if is_over {
            self.timeline.at(changed).settled += 1;
        }
        if accepted <= self.troubled_until {
            self.backlog_remains |= !is_over;
            self.backlog_until = self.backlog_until.max(changed);
        }
    }
}
