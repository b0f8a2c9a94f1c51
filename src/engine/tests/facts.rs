//! What binds a request, and what only delays it.

use std::collections::VecDeque;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use super::world::{World, get, get_as, secs, served, simulate, status};
use crate::policy::Outcome;

#[test]
fn a_run_of_long_named_waits_holds_the_tenant_after_a_few_and_is_rechecked() {
    let paths: [fn(u32) -> String; 2] =
        [|n| format!("/items/{n}"), |n| format!("/{}", "x".repeat(1 + n as usize))];
    for path in paths {
        simulate(async move {
            let world = World::new("", 1, |hit| match hit.headers["authorization"] == "a" && hit.at < 20.0 {
                true => status(429).header("retry-after", 600),
                false => status(200),
            });
            for number in 0..30 {
                assert_eq!(world.call(get_as("a", path(number))).await.outcome, Outcome::Throttled);
            }
            assert_eq!(world.hits().len(), 5);
            assert_eq!(world.call(get_as("b", path(30))).await.outcome, Outcome::Success);
            sleep(secs(21.0)).await;
            assert_eq!(world.call(get_as("a", path(31))).await.outcome, Outcome::Success);
        });
    }
}

#[test]
fn no_window_at_the_upstream_holds_more_than_the_configured_rate() {
    for jitter in [0.0, 0.005, 0.09] {
        simulate(async move {
            let (mut rng, (arrivals, arrived)) = (StdRng::seed_from_u64(1), std::sync::mpsc::channel());
            let world = World::new("limits.rate = '10/s'", 1, move |hit| {
                let late = jitter * rng.random::<f64>().powi(4);
                arrivals.send(hit.at + late).unwrap();
                status(200).after(late + 0.02)
            });
            world.traffic(20.0, 90.0, |index| get(format!("/items/{index}"))).await;
            let mut times: Vec<f64> = arrived.try_iter().collect();
            times.sort_by(f64::total_cmp);
            assert!(times.windows(11).all(|run| run[10] - run[0] >= 1.0), "{jitter}");
            let used = times.iter().filter(|at| **at < 90.0).count() as f64 / 900.0;
            assert!(used >= 0.98 - jitter, "{jitter}: {used}");
        });
    }
}

#[test]
fn one_bare_429_in_a_stated_scope_holds_nobody_else() {
    simulate(async {
        let world = World::new("throttle.scope = ['tenant']", 1, |hit| {
            status(if hit.path == "/items/20" && hit.at < 0.401 { 429 } else { 200 }).after(0.05)
        });
        let mut results = world.traffic(50.0, 5.0, |index| get(format!("/items/{index}"))).await;
        assert_eq!((served(&results), results.remove(20).attempts), (1.0, 2));
        assert!(results.iter().all(|ended| ended.took < 0.06));
    });
}

#[test]
fn a_request_with_a_fallback_does_not_wait_for_a_spent_limit() {
    for limit in ["limits.rate = '1/5s'", ""] {
        simulate(async move {
            let settings =
                format!("{limit}\nfallback = 'spare'\n[upstreams.spare]\nurl = 'http://spare.test'");
            let world =
                World::new(&settings, 1, move |hit| match hit.host() == "api.test" && limit.is_empty() {
                    true => status(200).header("ratelimit", "\"default\";r=0;t=5"),
                    false => status(200),
                });
            for _ in 0..2 {
                let ended = world.call(get("/")).await;
                assert_eq!((ended.outcome, ended.took < 0.01), (Outcome::Success, true), "{limit}");
            }
            assert_eq!(world.hits()[1].host(), "spare.test", "{limit}");
        });
    }
}

#[test]
fn retries_after_a_429_are_paid_for_by_their_own_tenant() {
    simulate(async {
        let (mut rng, mut failed_once) = (StdRng::seed_from_u64(1), VecDeque::new());
        let world = World::new("budget.burst = 5", 1, move |hit| match hit.headers["authorization"] == "a" {
            true => status(if rng.random_bool(0.8) { 429 } else { 200 }),
            false if failed_once.contains(&hit.path) => status(200),
            false => {
                failed_once.push_back(hit.path.clone());
                status(500)
            }
        });
        let (refused, others) = tokio::join!(
            world.traffic(50.0, 60.0, |index| get_as("a", format!("/items/{index}"))),
            world.traffic(1.0, 60.0, |index| get_as("b", format!("/orders/{index}")))
        );
        let calls = f64::from(refused.iter().map(|ended| ended.attempts).sum::<u32>()) / refused.len() as f64;
        assert!(calls < 1.15, "{calls}");
        assert_eq!(served(&others), 1.0);
    });
}

#[test]
fn in_an_overload_of_a_guessed_limit_every_request_is_tried_and_few_are_retried() {
    simulate(async {
        let (mut tokens, mut last) = (50.0_f64, 0.0);
        let world = World::new("", 1, move |hit| {
            (tokens, last) = ((tokens + (hit.at - last) * 50.0).min(50.0), hit.at);
            let is_allowed = tokens >= 1.0;
            tokens -= f64::from(is_allowed);
            status(if is_allowed { 200 } else { 429 }).after(0.02)
        });
        let results = world.traffic(100.0, 150.0, |index| get(format!("/items/{index}"))).await;
        assert!(results.iter().all(|ended| ended.attempts > 0) && served(&results) >= 0.5);
        assert!(world.hits().len() < results.len() * 11 / 10, "{}", world.hits().len());
        assert!(results[13_000..].iter().all(|ended| ended.took < 3.0), "by then nobody is held for long");
    });
}

#[test]
fn a_wait_that_is_named_to_a_probe_binds_those_behind_it() {
    simulate(async {
        let settings = "circuit = { failures = 1, probe_path = '/health' }\nretry.max_attempts = 1";
        let world = World::new(settings, 1, |hit| match hit.path.as_str() {
            "/first" => status(503),
            "/health" => status(429).header("retry-after", 7),
            _ => status(200),
        });
        world.call(get("/first")).await;
        sleep(secs(1.0)).await;
        let ended = world.call(get("/first")).await;
        assert!(ended.attempts == 1 && ended.took >= 7.0, "{ended:?}");
    });
}
