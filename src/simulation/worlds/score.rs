//! Plays one world three ways, and scores each on the same callers.

use std::time::Duration;

use http::StatusCode;
use serde::Serialize;

use super::draw::{Family, World};
use crate::config::{Config, Mode};
use crate::simulation::recorder::{CallSummary, Recorder, RequestSummary};
use crate::simulation::{Baseline, Scenario, Simulation};

/// A load this many times the limit is an overload, and not the luck of the arrivals.
const OVERLOAD: f64 = 1.25;
/// A limit that lets fewer calls than this through in half a run has hardly shown itself.
const CALLS_TO_LEARN: f64 = 100.0;

#[derive(Serialize)]
pub struct Comparison {
    pub seed: u64,
    pub family: Family,
    pub direct: Score,
    pub retry_loop: Score,
    pub retryd: Score,
    /// How retryd did in the second half of a lasting overload.
    pub overload: Option<Overload>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Score {
    /// A percentage.
    pub served: f64,
    pub calls_per_request: f64,
    /// How many callers were served before the traffic ended.
    pub completed: usize,
}

#[derive(Clone, Copy, Serialize)]
pub struct Overload {
    /// The percentage of calls that the upstream refused.
    pub refused: f64,
    pub calls_per_request: f64,
    /// The percentage of the limit that was used.
    pub used: f64,
    /// The median, in seconds, of those who were served and of those who were not.
    pub wait_if_served: f64,
    pub wait_if_refused: f64,
}

impl Comparison {
    /// In points of callers served.
    pub fn lead(&self) -> f64 {
        self.retryd.served - self.direct.served
    }
}

#[derive(Default)]
struct WorldRecord {
    calls: Vec<CallSummary>,
    visits: Vec<RequestSummary>,
    /// For each group that sends copies of one request: until when the upstream has told it to wait.
    told_until: Vec<Option<Duration>>,
    /// By request number: whether it is such a copy, and came during such a wait.
    told: Vec<u64>,
}

impl Recorder for WorldRecord {
    fn record_call(&mut self, seen: CallSummary) {
        if let (Some(group), Some((StatusCode::TOO_MANY_REQUESTS, Some(wait)))) = (seen.group, seen.heard) {
            self.told_until[group] = self.told_until[group].map(|until| until.max(seen.ended + wait));
        }
        self.calls.push(seen);
    }

    fn record_request(&mut self, visit: RequestSummary) {
        if self.told_until[visit.group].is_some_and(|until| until > visit.stay.start) {
            self.told.push(visit.number);
        }
        self.visits.push(visit);
    }
}

pub fn compare(config: &Config, upstream: Option<&str>, seed: u64) -> anyhow::Result<Comparison> {
    let world = World::draw(seed);
    let scenario = Scenario::parse(&world.toml, &[])?;
    let simulation = Simulation::new(config, upstream, &scenario, Some(Mode::Direct))?;
    let play = |baseline| {
        let groups = scenario.traffic.groups.iter();
        let told_until = groups.map(|group| group.send_copies().then_some(Duration::ZERO)).collect();
        simulation.record(baseline, seed, WorldRecord { told_until, ..WorldRecord::default() })
    };
    let (mut retryd, end) = (play(None)?, scenario.traffic.duration);
    retryd.told.sort_unstable();
    Ok(Comparison {
        seed,
        family: world.family,
        direct: play(Some(Baseline::Direct))?.score(&retryd.told, end),
        retry_loop: play(Some(Baseline::RetryLoop))?.score(&retryd.told, end),
        retryd: retryd.score(&retryd.told, end),
        overload: world.capacity.and_then(|capacity| retryd.overload(capacity, end)),
    })
}

impl WorldRecord {
    /// retryd must hold back the copies of a request that was told to wait, so no score counts those.
    fn score(&self, told: &[u64], end: Duration) -> Score {
        let counted = self.visits.iter().filter(|visit| told.binary_search(&visit.number).is_err());
        let failed = counted.clone().filter(|visit| !visit.outcome.ended_well()).count();
        Score {
            served: 100.0 - percent(failed, counted.count()),
            calls_per_request: percent(self.calls.len(), self.visits.len()) / 100.0,
            completed: self
                .visits
                .iter()
                .filter(|visit| visit.outcome.ended_well() && visit.stay.end <= end)
                .count(),
        }
    }

    fn overload(&self, capacity: f64, duration: Duration) -> Option<Overload> {
        let (half, allowed) = (duration / 2..duration, capacity * duration.as_secs_f64() / 2.0);
        let visits = self.visits.iter().filter(|visit| half.contains(&visit.stay.start));
        if allowed < CALLS_TO_LEARN || (visits.clone().count() as f64) < OVERLOAD * allowed {
            return None;
        }
        let calls = self.calls.iter().filter(|call| half.contains(&call.at));
        let accepted = calls.clone().filter(|call| call.carried_out).count();
        let wait = |served: bool| {
            let visits = visits.clone().filter(|visit| visit.outcome.ended_well() == served);
            median(visits.map(|visit| (visit.stay.end - visit.stay.start).as_secs_f64()))
        };
        Some(Overload {
            refused: 100.0 - percent(accepted, calls.clone().count()),
            calls_per_request: percent(calls.count(), visits.clone().count()) / 100.0,
            used: 100.0 * accepted as f64 / allowed,
            wait_if_served: wait(true),
            wait_if_refused: wait(false),
        })
    }
}

fn percent(part: usize, whole: usize) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or_default()
}
