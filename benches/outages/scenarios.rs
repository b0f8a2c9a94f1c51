//! The troubles measured, and what retryd should achieve in each.

use std::time::Duration;

use retryd::model::{Conduct, Fault};

use crate::entrant::ATTEMPTS;
use crate::figures::{Share, Target};
use crate::world::{Doomed, World, is_doomed};

/// The traffic of every scenario that is not a [`World`].
pub const REQUESTS_PER_SECOND: u32 = 200;
const WORLD_SECONDS: u32 = 25;

#[derive(Clone)]
pub struct Scenario {
    pub name: &'static str,
    pub upstream: Conduct,
    pub callers: Callers,
    /// For how long callers arrive.
    pub seconds: u32,
    /// Beyond this, no peer should beat retryd in a scenario that has a [margin](Self::margin).
    pub target: Option<Target>,
}

#[derive(Clone, Copy)]
pub enum Callers {
    Steady,
    /// One caller in so many asks for a path under `/broken`.
    BrokenPath {
        one_in: u32,
    },
    World(World),
}

pub fn all() -> Vec<Scenario> {
    steady_traffic().into_iter().chain(worlds()).collect()
}

fn steady_traffic() -> Vec<Scenario> {
    let scenario = |name, upstream, seconds, target| Scenario {
        name,
        upstream,
        callers: Callers::Steady,
        seconds,
        target,
    };
    let target = |served, calls| Some(Target::new(Share::Percent(served), calls));
    let at_once = |fault| Conduct::new(fault, Duration::ZERO);
    let slowly = |fault| Conduct::new(fault, Duration::from_millis(50));

    let in_ten_seconds =
        Target { max_elapsed: Some(Duration::from_secs(10)), ..Target::new(Share::Percent(100.0), 1.10) };
    let broken_path = Conduct {
        is_affected: |request| request.uri.path().starts_with("/broken"),
        ..at_once("kind = 'outage'")
    };
    vec![
        scenario("flaky", at_once("kind = 'flaky', share = 0.2"), 8, target(99.5, 1.28)),
        scenario("flaky-40", at_once("kind = 'flaky', share = 0.4"), 10, None),
        scenario("blip", at_once("kind = 'blip', start = '1.5s', duration = '3s'"), 6, target(99.9, 1.05)),
        scenario("outage", at_once("kind = 'outage'"), 15, target(0.0, 0.02)),
        scenario("throttled", at_once("kind = 'throttled', limit = 50"), 2, Some(in_ten_seconds)),
        scenario(
            "bucket",
            slowly("kind = 'throttled', limit = 50, limiter = 'bucket'"),
            2,
            target(100.0, 1.15),
        ),
        scenario(
            "bucket-no-wait",
            slowly("kind = 'throttled-no-wait', limit = 50, limiter = 'bucket'"),
            2,
            target(100.0, 1.25),
        ),
        scenario("hang", at_once("kind = 'hang', start = '1.5s', duration = '3s'"), 6, None),
        Scenario {
            callers: Callers::BrokenPath { one_in: 5 },
            ..scenario("broken-path", broken_path, 10, None)
        },
        scenario("collapse", slowly("kind = 'collapse', limit = 300, start = '2s', stall = '2s'"), 15, None),
    ]
}

/// Ordinary trouble under light traffic, in which one call's failure may say nothing about the next.
fn worlds() -> Vec<Scenario> {
    let scenario = |name, world: World, fault, millis, target| {
        let mut upstream = Conduct::new(fault, Duration::from_millis(millis));
        if world.doomed.is_some() {
            upstream.is_affected = is_doomed;
        }
        Scenario {
            name,
            upstream,
            callers: Callers::World(world),
            seconds: WORLD_SECONDS,
            target: Some(target),
        }
    };
    let target = |served, calls| Target::new(Share::Percent(served), calls);
    let as_direct = |calls| Target::new(Share::Direct, calls);
    let everyone =
        Target { min_served: Share::Percent(100.0), max_calls_per_request: None, max_elapsed: None };

    let at = |per_second| World { per_second, callers: None, doomed: None };
    let one_tenant = World { doomed: Some(Doomed::OneTenant { tenants: 8, share: 0.2 }), ..at(10.0) };
    let one_id = |per_second, share| World { doomed: Some(Doomed::OneId { share }), ..at(per_second) };
    let few = World { callers: Some(9), ..at(0.5) };
    let told_to_wait = "kind = 'outage', status = 429, retry_after = '1s'";
    let some_told_to_wait = "kind = 'flaky', share = 0.1, status = 429, retry_after = '1s'";
    vec![
        scenario("random-429", at(20.0), some_told_to_wait, 20, target(97.0, 1.2)),
        scenario("throttled-tenant", one_tenant, told_to_wait, 20, target(98.0, 1.3)),
        scenario("throttled-id", one_id(10.0, 0.05), told_to_wait, 20, target(98.0, 1.2)),
        scenario("failing-id", one_id(20.0, 0.8), "kind = 'outage', status = 500", 20, target(98.0, 1.8)),
        scenario("random-503", at(20.0), "kind = 'flaky', share = 0.85", 20, as_direct(1.8)),
        scenario(
            "concurrency-503",
            at(20.0),
            "kind = 'concurrency', limit = 5, status = 503",
            500,
            as_direct(1.5),
        ),
        scenario("concurrency-429", at(16.0), "kind = 'concurrency', limit = 5", 250, target(95.0, 1.3)),
        scenario("flapping", at(50.0), "kind = 'flapping', start = '1s'", 20, target(95.0, 1.5)),
        scenario("quiet-blips", few, "kind = 'flapping', start = '6s', on = '4s', off = '6s'", 20, everyone),
    ]
}

impl Scenario {
    pub fn requests_per_second(&self) -> f64 {
        match self.callers {
            Callers::World(world) => world.per_second,
            _ => REQUESTS_PER_SECOND.into(),
        }
    }

    /// The lead in callers served with which a peer beats retryd: half a point, or three standard errors
    /// where failures are random and that is more. A world has none and is judged by its target alone,
    /// because in some of them more callers can be served only by multiplying the upstream's load.
    pub fn margin(&self) -> Option<f64> {
        if let Callers::World(_) = self.callers {
            return None;
        }
        let failure_rate = Fault::parse(self.upstream.faults.first()?).ok()?.share;
        let unlucky = failure_rate.powf(ATTEMPTS.into());
        let callers = f64::from(self.seconds * REQUESTS_PER_SECOND);
        let standard_error = 100.0 * (2.0 * unlucky * (1.0 - unlucky) / callers).sqrt();
        Some((3.0 * standard_error).max(0.5))
    }
}
