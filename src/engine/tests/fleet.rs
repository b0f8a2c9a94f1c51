//! Instances that share limits, with a table in memory for their database.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep};

use super::world::{Answer, Ended, Hit, World, get, secs, served, simulate, status};
use crate::policy::lease::{LEASE, Lessee, Peer, Statement, beat};
use crate::policy::request::Now;

#[derive(Default)]
struct Database {
    statements: RefCell<BTreeMap<i64, (Instant, Arc<Statement>)>>,
    is_away: Cell<bool>,
}

struct Fleet {
    database: Rc<Database>,
    instances: Vec<(Rc<World>, JoinHandle<()>)>,
}

impl Fleet {
    async fn start(count: usize, settings: &str, upstream: impl FnMut(&Hit) -> Answer + 'static) -> Self {
        let (database, upstream) = (Rc::new(Database::default()), Rc::new(RefCell::new(upstream)));
        let start = |instance: usize| {
            let upstream = Rc::clone(&upstream);
            let world = World::new(settings, instance as u64, move |hit| upstream.borrow_mut()(hit));
            (Rc::clone(&world), spawn_local(renew(instance as i64, world, Rc::clone(&database))))
        };
        let instances = (0..count).map(start).collect();
        sleep(secs(5.0)).await;
        Self { database, instances }
    }

    /// Each instance gets so many requests a second.
    async fn traffic(&self, rates: &[f64], seconds: f64) -> Vec<Ended> {
        let send = |((world, _), rate): (&(Rc<World>, _), &f64)| {
            let (world, rate) = (Rc::clone(world), *rate);
            spawn_local(async move { world.traffic(rate, seconds, |n| get(format!("/items/{n}"))).await })
        };
        let mut ended = Vec::new();
        for sender in self.instances.iter().zip(rates).map(send).collect::<Vec<_>>() {
            ended.extend(sender.await.unwrap());
        }
        ended
    }

    fn times(&self) -> Vec<f64> {
        let mut times: Vec<_> =
            self.instances.iter().flat_map(|(world, _)| world.hits()).map(|hit| hit.at).collect();
        times.sort_by(f64::total_cmp);
        times
    }
}

/// Writes and reads take a while, so that the instances' beats overlap in every way.
async fn renew(instance: i64, world: Rc<World>, database: Rc<Database>) {
    let (mut lessee, wall, mut others) = (Lessee::new(instance, true), world.wall_clock(), 0);
    let now = || Now { instant: Instant::now().into_std(), wall: wall() };
    for round in instance * 7.. {
        sleep(beat(Some(others))).await;
        if database.is_away.get() {
            continue;
        }
        let statement = Arc::new(lessee.state(world.registry.usages(), beat(Some(others)), now()));
        sleep(secs((round % 13) as f64 / 500.0)).await;
        database.statements.borrow_mut().insert(instance, (Instant::now(), Arc::clone(&statement)));
        let peer = |(instance, (at, statement)): (&i64, &(Instant, _))| Peer {
            instance: *instance,
            is_live: at.elapsed() < LEASE,
            statement: Arc::clone(statement),
        };
        let peers: Vec<_> =
            database.statements.borrow().iter().filter(|(other, _)| **other != instance).map(peer).collect();
        sleep(secs((round % 5) as f64 / 500.0)).await;
        others = peers.len();
        world.registry.set_leases(&lessee.hear(&statement, &peers, now()));
    }
}

fn fullest(times: &[f64], period: f64) -> usize {
    (0..times.len())
        .map(|first| times[first..].partition_point(|at| *at < times[first] + period))
        .max()
        .unwrap()
}

fn between(times: &[f64], from: f64, to: f64) -> f64 {
    times.iter().filter(|at| (from..to).contains(*at)).count() as f64 / (to - from)
}

#[test]
fn three_instances_share_a_limit_by_demand_and_never_exceed_it() {
    for (limit, period) in [("limits.rate = '30/s'", 1.0), ("rate_limits = [{ rate = '300/10s' }]", 10.0)] {
        for load in [0.9, 2.0] {
            simulate(async move {
                let fleet = Fleet::start(3, limit, |_| status(200).after(0.02)).await;
                let ended = fleet.traffic(&[24.0, 3.0, 3.0].map(|rate| rate * load), 60.0).await;
                let (times, case) = (fleet.times(), format!("{limit} at {load}"));
                assert!(
                    fullest(&times, period) as f64 <= 30.0 * period,
                    "{case}: {}",
                    fullest(&times, period)
                );
                let used = between(&times, 5.0, 65.0) / 30.0;
                assert!(
                    used >= 0.95 * load.min(1.0) && (load > 1.0 || served(&ended) == 1.0),
                    "{case}: {used}"
                );
            });
        }
    }
}

#[test]
fn shares_follow_the_traffic_and_pass_on_from_an_instance_that_is_killed() {
    simulate(async {
        let fleet =
            Fleet::start(3, "limits.rate = '30/s'\nretry.max_wait = '1s'", |_| status(200).after(0.02)).await;
        fleet.traffic(&[0.1, 60.0, 0.1], 20.0).await;
        fleet.traffic(&[60.0, 6.0, 6.0], 20.0).await;
        fleet.instances[0].1.abort();
        fleet.traffic(&[0.0, 30.0, 30.0], 40.0).await;
        let times = fleet.times();
        let rates = [(8.0, 25.0), (30.0, 45.0), (53.0, 85.0), (5.0, 85.0)]
            .map(|(from, to)| between(&times, from, to));
        assert!(
            fullest(&times, 1.0) <= 30 && rates.iter().all(|rate| *rate >= 26.0),
            "{} {rates:?}",
            fullest(&times, 1.0)
        );
    });
}

#[test]
fn while_the_database_is_away_each_keeps_its_share() {
    simulate(async {
        let fleet = Fleet::start(3, "limits.rate = '30/s'\nretry.max_wait = '1s'", |_| status(200)).await;
        fleet.traffic(&[48.0, 6.0, 6.0], 10.0).await;
        fleet.database.is_away.set(true);
        fleet.traffic(&[60.0; 3], 30.0).await;
        let times = fleet.times();
        assert!(
            fullest(&times, 1.0) <= 30 && between(&times, 20.0, 45.0) > 28.0,
            "{}",
            between(&times, 20.0, 45.0)
        );
    });
}

#[test]
fn a_days_limit_is_spent_once_however_the_traffic_moves() {
    simulate(async {
        let fleet = Fleet::start(3, "rate_limits = [{ rate = '1000/1d' }]", |_| status(200)).await;
        let first = fleet.traffic(&[20.0, 0.1, 0.0], 35.0).await;
        fleet.instances[0].1.abort();
        fleet.traffic(&[0.0, 20.0, 5.0], 60.0).await;
        assert!(
            served(&first) == 1.0 && (990..=1000).contains(&fleet.times().len()),
            "{}",
            fleet.times().len()
        );
    });
}

#[test]
fn a_hundred_instances_use_a_limit_in_full() {
    simulate(async {
        let fleet = Fleet::start(100, "limits.rate = '1000/s'\nretry.max_wait = '2s'", |_| status(200)).await;
        let rates: Vec<_> = (0..100).map(|instance| if instance < 10 { 100.0 } else { 3.0 }).collect();
        fleet.traffic(&rates, 25.0).await;
        let times = fleet.times();
        assert!(
            fullest(&times, 1.0) <= 1000 && between(&times, 12.0, 30.0) > 900.0,
            "{} {}",
            fullest(&times, 1.0),
            between(&times, 12.0, 30.0)
        );
    });
}

#[test]
fn instances_share_an_announced_limit() {
    let allowance =
        "allowances = [{ remaining = 'left', limit = 'limit', period = '10s', refill = 'gradual' }]
        throttle.scope = 'tenant'\npriority = 'background'\nretry.max_wait = '5m'\ntimeouts.total = '10m'";
    for rates in [[72.0, 9.0, 9.0], [30.0; 3]] {
        simulate(async move {
            let (mut level, mut last) = (300.0_f64, 0.0);
            let fleet = Fleet::start(3, allowance, move |hit| {
                (level, last) = ((level + (hit.at - last) * 30.0).min(300.0), hit.at);
                let answer =
                    if level >= 1.0 { status(200).after(0.5) } else { status(429).header("retry-after", 1) };
                level -= f64::from(level >= 1.0);
                answer.header("left", level.floor()).header("limit", 300)
            })
            .await;
            let (ended, times) = (fleet.traffic(&rates, 30.0).await, fleet.times());
            let used = 2700.0 / (300.0 + 30.0 * (times[times.len() - 1] - 5.0));
            assert!(
                served(&ended) == 1.0 && times.len() <= 2727 && used > 0.95,
                "{rates:?}: {} {used}",
                times.len()
            );
        });
    }
}

#[test]
fn calls_that_are_larger_than_a_share_take_turns_within_the_limit() {
    simulate(async {
        let settings = "rate_limits = [{ rate = '30000/1m', unit = 'tokens' }]\nunits.tokens.estimate = { fixed = 25000 }
            retry.max_wait = '10m'\ntimeouts.total = '20m'";
        let fleet = Fleet::start(3, settings, |_| status(200)).await;
        let (ended, times) = (fleet.traffic(&[2.0; 3], 1.0).await, fleet.times());
        assert!(
            served(&ended) == 1.0 && fullest(&times, 60.0) == 1 && times[0] < 7.0 && times[5] < 330.0,
            "{times:?}"
        );
    });
}

#[test]
fn one_instance_can_spend_the_last_of_a_day_and_is_then_refused_at_once() {
    simulate(async {
        let fleet = Fleet::start(3, "rate_limits = [{ rate = '100/1d' }]", |_| status(200)).await;
        fleet.traffic(&[1.0, 0.0, 0.0], 90.0).await;
        sleep(secs(60.0)).await;
        fleet.instances[0].1.abort();
        sleep(secs(10.0)).await;
        let ended = fleet.traffic(&[0.0, 0.2, 0.0], 100.0).await;
        assert!(fleet.times().len() == 100 && ended.iter().all(|ended| ended.took < 2.0), "{ended:?}");
    });
}

const PATIENT: &str =
    "throttle.scope = 'tenant'\npriority = 'background'\nretry.max_wait = '5m'\ntimeouts.total = '10m'";

/// It allows 150 calls in 5 s, and none within `spent`.
fn announcing(spent: std::ops::Range<f64>) -> impl FnMut(&Hit) -> Answer {
    let (mut current, mut used) = (0.0, 0.0);
    move |hit| {
        let position = hit.at / 5.0;
        used = if position.floor() > current { 1.0 } else { used + 1.0 };
        used += if spent.contains(&hit.at) { 150.0 } else { 0.0 };
        current = position.floor();
        let reset = ((1.0 - position.fract()) * 5.0).ceil();
        let field = format!("\"default\";r={};t={reset}", f64::max(150.0 - used, 0.0));
        status(if used > 150.0 { 429 } else { 200 }).header("ratelimit", field).after(0.05)
    }
}

#[test]
fn instances_share_an_announced_window() {
    for rates in [[72.0, 9.0, 9.0], [30.0; 3]] {
        simulate(async move {
            let fleet = Fleet::start(3, PATIENT, announcing(0.0..0.0)).await;
            let (ended, times) = (fleet.traffic(&rates, 30.0).await, fleet.times());
            // 2,700 calls need 18 windows.
            let (calls, last) = (times.len(), times[times.len() - 1]);
            assert!(served(&ended) > 0.99 && calls <= 2835 && last < 105.0, "{rates:?}: {calls}, {last}");
        });
    }
}

#[test]
fn windows_that_others_have_spent_do_not_turn_a_backlog_away() {
    simulate(async move {
        let fleet = Fleet::start(3, PATIENT, announcing(35.0..65.0)).await;
        let ended = fleet.traffic(&[72.0, 9.0, 9.0], 30.0).await;
        assert!(served(&ended) > 0.99, "{}", served(&ended));
    });
}
