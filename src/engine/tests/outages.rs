use std::rc::Rc;

use http::Method;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::world::{World, get, hang, secs, served, simulate, status};
use crate::call::Call;
use crate::policy::Outcome;

const OPENINGS: &str = r#"retryd_circuit_transitions_total{host="api.test:80",state="open"}"#;

#[test]
fn a_seeded_outage_replays_exactly() {
    let run = |seed| {
        simulate(async move {
            let mut rng = StdRng::seed_from_u64(seed);
            let world = World::new("", seed, move |hit| match rng.random_range(0..20) {
                _ if (3.0..12.0).contains(&hit.at) => status(503).after(0.02),
                0 => hang(),
                1..4 => status(500),
                _ => status(200).after(rng.random_range(0.01..0.2)),
            });
            let results = world.traffic(100.0, 20.0, |index| get(format!("/items/{index}"))).await;
            (results, world.hits())
        })
    };
    let (first, again, other) = (run(1), run(1), run(2));
    assert!(first.0.iter().any(|ended| ended.outcome == Outcome::CircuitOpen) && served(&first.0) > 0.5);
    assert!(first == again);
    assert!(first != other);
}

#[test]
fn a_blip_is_invisible_at_any_rate_and_latency() {
    for (per_second, latency) in [(20.0, 0.001), (200.0, 0.001), (200.0, 0.1), (1000.0, 0.05)] {
        simulate(async move {
            let down = |at| (1.0..4.0).contains(&at);
            let world =
                World::new("", 1, move |hit| status(if down(hit.at) { 503 } else { 200 }).after(latency));
            let results = world.traffic(per_second, 6.0, |_| get("/")).await;
            assert_eq!(served(&results), 1.0, "{per_second}/s");
            let wasted = (world.hits().len() - results.len()) as f64;
            // Ten requests open the circuit, with up to ten retries in that time, and ten probes follow at most.
            assert!(wasted <= 30.0 + per_second * latency * 1.5, "{wasted} at {per_second}/s");
        });
    }
}

#[test]
fn a_long_outage_gets_rare_probes_and_service_resumes() {
    simulate(async {
        let world = World::new("", 1, |hit| status(if hit.at < 3600.0 { 503 } else { 200 }));
        let results = world.traffic(5.0, 3700.0, |_| get("/")).await;
        let probes = world.hits().iter().filter(|hit| hit.at < 3600.0).count();
        // 50 in the first 25 s, 205 as the interval grows by 2% each time to 30 s, and 70 at that interval.
        assert!((300..360).contains(&probes), "{probes}");
        assert!(
            results[100..17_000].iter().all(|ended| ended.attempts > 0 || ended.took == 0.0),
            "past the hold nobody waits"
        );
        assert_eq!(served(&results[3631 * 5..]), 1.0);
    });
}

#[test]
fn a_broken_path_does_not_shut_out_a_rarely_used_healthy_one() {
    simulate(async {
        let world = World::new("", 1, |hit| status(if hit.path.starts_with("/broken") { 500 } else { 200 }));
        let call =
            |index| get(if index % 500 == 499 { "/healthy".to_owned() } else { format!("/broken/{index}") });
        let results = world.traffic(50.0, 120.0, call).await;
        assert!(results.iter().skip(499).step_by(500).all(|ended| ended.outcome == Outcome::Success));
        assert!(world.hits().len() < results.len() * 14 / 10, "the budget bounds its retries");
    });
}

#[test]
fn a_path_that_always_fails_is_not_retried_until_it_works_again() {
    simulate(async {
        let world =
            World::new("", 1, |hit| status(if hit.path == "/broken" && hit.at < 20.0 { 500 } else { 200 }));
        let results =
            world.traffic(100.0, 30.0, |index| get(if index % 5 == 0 { "/broken" } else { "/" })).await;
        assert!(world.hits().len() < results.len() + 50);
        assert_eq!(served(&results[2001..]), 1.0);
    });
}

#[test]
fn a_burst_of_timeouts_does_not_tie_up_the_budget() {
    // If traffic has ended by then, the timeouts open the circuit and their retries wait for its ramp.
    for seconds in [40.0, 6.0] {
        simulate(async {
            let world =
                World::new("", 1, |hit| if (1.0..4.0).contains(&hit.at) { hang() } else { status(200) });
            assert_eq!(served(&world.traffic(200.0, seconds, |_| get("/")).await), 1.0, "for {seconds} s");
        });
    }
}

#[test]
fn a_host_that_flaps_is_not_taken_for_one_long_outage() {
    simulate(async {
        let world = World::new("", 1, |hit| status(if hit.at % 4.0 < 2.0 { 503 } else { 200 }));
        let share = served(&world.traffic(50.0, 300.0, |_| get("/")).await);
        assert!(share > 0.95, "{share}");
    });
}

#[test]
fn calls_that_hang_as_an_outage_begins_do_not_keep_the_circuit_closed() {
    simulate(async {
        let world = World::new("", 1, |hit| match hit.at {
            ..1.0 => status(200).after(0.1),
            ..1.2 => hang(),
            _ => status(503),
        });
        world.traffic(200.0, 3.0, |index| get(format!("/?id={index}"))).await;
        let in_outage = world.hits().iter().filter(|hit| (1.2..3.0).contains(&hit.at)).count();
        assert!(in_outage <= 70, "{in_outage}");
    });
}

#[test]
fn a_few_calls_that_hang_do_not_make_an_outage_look_like_a_limit_on_concurrency() {
    for (hanging, begins, lasts, rate, latency) in [
        (1, 0.0, 3.0, 100.0, 0.1),
        (1, 0.0, 4.5, 30.0, 0.1),
        (20, 0.0, 3.0, 100.0, 0.1),
        (1, 2.0, 0.45, 15.0, 0.02),
    ] {
        simulate(async move {
            let mut hung = 0;
            let world = World::new("", 1, move |hit| {
                let is_down = (begins..begins + lasts).contains(&hit.at);
                hung += i32::from(is_down);
                match is_down {
                    true if hung <= hanging => hang(),
                    true => status(503),
                    false => status(200).after(latency),
                }
            });
            let results = world.traffic(rate, 12.0, |index| get(format!("/?id={index}"))).await;
            let later = &results[((begins + lasts + 1.0) * rate) as usize..];
            let slowest = later.iter().map(|ended| ended.took).fold(0.0, f64::max);
            assert!(served(later) == 1.0 && slowest < 1.0, "{hanging} hang, {rate} a second: {slowest} s");
        });
    }
}

#[test]
fn a_host_that_answers_nobody_opens_the_circuit_though_callers_leave_first() {
    simulate(async {
        let world = World::new("", 1, |_| hang());
        for second in 0..35 {
            assert_eq!(world.metric(OPENINGS), f64::from(second > 30), "after {second} s");
            let world = Rc::clone(&world);
            spawn_local(async move { timeout(secs(0.5), world.call(get("/"))).await });
            sleep(secs(1.0)).await;
        }
    });
}

#[test]
fn probe_path_spares_callers_requests() {
    simulate(async {
        let settings = "circuit = { failures = 1, probe_path = '/health' }";
        let world = World::new(settings, 1, |hit| status(if hit.at < 2.0 { 503 } else { 200 }));
        let post = || Call { method: Method::POST, ..get("/orders") };
        assert_eq!(world.call(post()).await.outcome, Outcome::Unknown);
        let ended = world.call(post()).await;
        assert_eq!((ended.outcome, ended.attempts), (Outcome::Success, 1));
        let paths: Vec<_> = world.hits().into_iter().map(|hit| hit.path).collect();
        assert_eq!(paths, ["/orders", "/health", "/health", "/health", "/health", "/orders"]);
    });
}

#[test]
fn a_probe_does_not_take_the_turn_of_the_request_behind_it() {
    simulate(async {
        let settings =
            "circuit = { failures = 1, probe_path = '/health' }\nlimits = { rate = '1/s', waiting = 0 }";
        let world = World::new(settings, 1, |hit| status(if hit.at < 2.0 { 503 } else { 200 }));
        let post = || Call { method: Method::POST, ..get("/orders") };
        world.call(post()).await;
        tokio::time::sleep(secs(60.0)).await;

        assert_eq!(world.call(post()).await.outcome, Outcome::Success);
        assert_eq!(world.call(post()).await.outcome, Outcome::Overloaded);

        let paths: Vec<_> = world.hits().into_iter().map(|hit| hit.path).collect();
        assert_eq!(paths, ["/orders", "/health", "/orders"]);
    });
}

#[test]
fn a_write_is_not_repeated_once_its_key_may_have_been_forgotten() {
    simulate(async {
        let settings =
            "idempotency = { generate = true, lifetime = '2s' }\nretry = { base = '1s', jitter = 'none' }";
        let world = World::new(settings, 1, |_| status(500));
        let ended = world.call(Call { method: Method::POST, ..get("/orders") }).await;
        assert_eq!((ended.outcome, ended.attempts), (Outcome::Unknown, 2));
    });
}

#[test]
fn a_write_that_cannot_be_repeated_gets_all_of_the_total_timeout() {
    for (settings, expected) in [("", 60.0), ("timeouts.attempt = '30s'", 30.0)] {
        let ended = simulate(async {
            World::new(settings, 1, |_| hang()).call(Call { method: Method::POST, ..get("/") }).await
        });
        assert_eq!((ended.outcome, ended.attempts, ended.took.round()), (Outcome::Unknown, 1, expected));
    }
}
