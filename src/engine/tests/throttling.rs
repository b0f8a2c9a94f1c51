use std::rc::Rc;

use bytes::Bytes;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::world::{Answer, Ended, Hit, World, get, get_as, secs, served, simulate, status};
use crate::call::Call;
use crate::policy::Outcome;

#[derive(Clone, Copy, Debug)]
pub enum Limiter {
    /// Counts in whole seconds, which begin this long before the traffic does.
    Window { offset: f64 },
    /// Holds this many seconds' worth of tokens.
    Bucket { burst: f64 },
}

const LIMITERS: [Limiter; 6] = [
    Limiter::Window { offset: 0.0 },
    Limiter::Window { offset: 0.5 },
    Limiter::Window { offset: 0.8 },
    Limiter::Window { offset: 0.95 },
    Limiter::Bucket { burst: 1.0 },
    Limiter::Bucket { burst: 0.1 },
];

pub fn limited(limiter: Limiter, limit: f64, latency: f64, names_wait: bool) -> impl FnMut(&Hit) -> Answer {
    let (mut tokens, mut last) = (f64::MAX, 0.0_f64);
    move |hit| {
        tokens = match limiter {
            Limiter::Window { offset } if (hit.at + offset).floor() > (last + offset).floor() => limit,
            Limiter::Window { .. } => tokens.min(limit),
            Limiter::Bucket { burst } => (tokens + (hit.at - last) * limit).min((limit * burst).max(1.0)),
        };
        last = hit.at;
        if tokens >= 1.0 {
            tokens -= 1.0;
            return status(200).after(latency);
        }
        if names_wait { status(429).header("retry-after", 1) } else { status(429) }.after(latency)
    }
}

fn last_end(results: &[Ended]) -> f64 {
    results.iter().map(|ended| ended.at).fold(0.0, f64::max)
}

#[test]
fn a_burst_is_served_whole_with_few_refusals_under_any_limiter() {
    for limiter in LIMITERS {
        for (limit, latency, names_wait, paths) in [
            (50.0, 0.001, true, 1),
            (50.0, 0.001, true, 1000),
            (50.0, 0.05, true, 1),
            (50.0, 0.05, false, 1),
            (10.0, 0.05, true, 1),
            (500.0, 0.02, true, 1),
        ] {
            simulate(async move {
                let world = World::new("", 1, limited(limiter, limit, latency, names_wait));
                let results =
                    world.traffic(limit * 4.0, 2.0, |index| get(format!("/items/{}", index % paths))).await;
                let calls = world.hits().len() as f64 / results.len() as f64;
                let case = format!(
                    "{limiter:?} {limit} {latency} {names_wait} {paths}: {calls} calls, {} s",
                    last_end(&results)
                );
                // A named wait stops copies at once. Otherwise it takes a run of refusals to show the limit.
                let most_calls = if names_wait && paths == 1 { 1.15 } else { 1.25 };
                assert!(
                    served(&results) == 1.0 && calls <= most_calls && last_end(&results) < 20.0,
                    "{case}"
                );
            });
        }
    }
}

#[test]
fn a_burst_too_small_to_learn_a_limit_from_is_served_whole() {
    for limiter in LIMITERS {
        for (limit, latency, names_wait) in
            [(10.0, 0.05, true), (10.0, 0.05, false), (5.0, 0.5, true), (2.0, 0.2, true)]
        {
            simulate(async move {
                let world = World::new("", 1, limited(limiter, limit, latency, names_wait));
                let results = world.traffic(limit * 4.0, 2.0, |index| get(format!("/items/{index}"))).await;
                assert_eq!(served(&results), 1.0, "{limiter:?} {limit} {latency} {names_wait}");
            });
        }
    }
}

#[test]
fn lasting_overload_is_served_at_close_to_the_limit() {
    for limiter in
        [Limiter::Window { offset: 0.3 }, Limiter::Bucket { burst: 1.0 }, Limiter::Bucket { burst: 0.1 }]
    {
        simulate(async move {
            let world = World::new("", 1, limited(limiter, 100.0, 0.02, true));
            let results = world.traffic(150.0, 180.0, |_| get("/")).await;
            let good = results.iter().filter(|ended| ended.outcome == Outcome::Success);
            let per_second = good.clone().filter(|ended| ended.at < 180.0).count() as f64 / 180.0;
            assert!(per_second >= 90.0, "{limiter:?}: {per_second}/s");
        });
    }
}

#[test]
fn a_busy_host_that_is_full_is_kept_full_from_the_start() {
    for (slots, latency, load) in [(50, 0.3, 1.8), (300, 0.4, 1.15), (200, 1.3, 2.0), (20, 0.1, 1.5)] {
        for code in [503, 429] {
            simulate(async move {
                let mut ends = Vec::new();
                let world = World::new("", 1, move |hit| {
                    // A slot is free at the very moment of its reply, however the sum was rounded.
                    ends.retain(|end| hit.at + 1e-6 < *end);
                    let has_room = ends.len() < slots;
                    ends.extend(has_room.then_some(hit.at + latency));
                    if has_room { status(200).after(latency) } else { status(code).after(0.005) }
                });
                let capacity = slots as f64 / latency;
                let results = world.traffic(capacity * load, 8.0, |index| get(format!("/?id={index}"))).await;
                let in_time = |ended: &&Ended| ended.outcome == Outcome::Success && ended.at < 8.0 + latency;
                let used = results.iter().filter(in_time).count() as f64 / (8.0 * capacity);
                assert!(used >= 0.95, "{slots} slots, {latency} s, {code}: {used}");
            });
        }
    }
}

#[test]
fn the_retries_of_a_small_burst_do_not_all_leave_at_the_first_success() {
    simulate(async {
        let world = World::new("", 1, limited(Limiter::Bucket { burst: 1.0 }, 0.5, 0.02, false));
        let results = world.traffic(20.0, 0.4, |index| get(format!("/?id={index}"))).await;
        assert!(served(&results) >= 0.75, "{}", served(&results));
    });
}

#[test]
fn light_traffic_is_soon_retried_after_a_run_of_refusals() {
    simulate(async {
        let world =
            World::new("", 1, |hit| status(if (5.0..9.0).contains(&hit.at) { 429 } else { 200 }).after(0.02));
        let results = world.traffic(2.0, 10.5, |index| get(format!("/?id={index}"))).await;
        assert!(served(&results) == 1.0 && last_end(&results) < 11.0, "{}", last_end(&results));
    });
}

#[test]
fn workers_that_all_wait_for_credit_do_not_stall_after_a_run_of_refusals() {
    for (workers, lasts) in [(6, 1.0), (8, 3.0), (30, 4.0)] {
        simulate(async move {
            let ends = 4.0 + lasts;
            let world = World::new("", 1, move |hit| {
                status(if (4.0..ends).contains(&hit.at) { 429 } else { 200 }).after(0.1)
            });
            for worker in 0..workers {
                let world = Rc::clone(&world);
                spawn_local(async move {
                    for index in 0.. {
                        world.call(get(format!("/?id={worker}-{index}"))).await;
                        sleep(secs(0.001)).await;
                    }
                });
            }
            sleep(secs(ends + 10.0)).await;
            let calls = world.hits().iter().filter(|hit| hit.at >= ends + 8.0).count();
            assert!(calls >= workers * 15, "{workers} workers: {calls}");
        });
    }
}

#[test]
fn a_stop_is_not_learned_as_a_slow_rate() {
    for lasts in [3.0, 4.0, 6.0, 8.0, 9.0] {
        simulate(async move {
            let (mut limiter, ends) =
                (limited(Limiter::Bucket { burst: 0.1 }, 100.0, 0.02, false), 4.0 + lasts);
            let world = World::new("", 1, move |hit| match (4.0..ends).contains(&hit.at) {
                true => status(429),
                false => limiter(hit),
            });
            world.traffic(130.0, ends + 4.0, |index| get(format!("/?id={index}"))).await;
            let calls = world.hits().iter().filter(|hit| (1.0..3.0).contains(&(hit.at - ends))).count();
            assert!(calls >= 130, "{lasts} s: {calls}");
        });
    }
}

#[test]
fn one_refusal_after_an_outage_does_not_turn_a_limit_on_concurrency_into_a_slow_rate() {
    simulate(async {
        let (mut ends, mut calls) = (Vec::new(), 0);
        let world = World::new("", 1, move |hit| {
            ends.retain(|end| hit.at + 1e-6 < *end);
            calls += 1;
            match hit.at {
                ..5.0 if ends.len() >= 40 => status(429).after(0.005),
                5.0..11.0 => status(502),
                11.0.. if calls % 25 == 0 => status(429).after(0.005),
                _ => {
                    ends.push(hit.at + 0.3);
                    status(200).after(0.3)
                }
            }
        });
        let results = world.traffic(200.0, 25.0, |index| get(format!("/?id={index}"))).await;
        let later = &results[3000..];
        let waited = later.iter().map(|ended| ended.took).sum::<f64>() / later.len() as f64;
        assert!(served(later) > 0.99 && waited < 1.0, "{}, {waited} s", served(later));
    });
}

#[test]
fn the_pace_rises_again_when_the_limit_does() {
    simulate(async {
        let mut strict = limited(Limiter::Bucket { burst: 1.0 }, 5.0, 0.02, true);
        let world = World::new("", 1, move |hit| if hit.at < 10.0 { strict(hit) } else { status(200) });
        let results = world.traffic(100.0, 90.0, |_| get("/")).await;
        assert!(results[6000..].iter().all(|ended| ended.outcome == Outcome::Success && ended.took < 0.01));
    });
}

#[test]
fn a_guessed_scope_holds_copies_at_once_an_endpoint_on_a_pattern_and_never_another_tenant() {
    simulate(async {
        let world = World::new("", 1, |hit| {
            match hit.path.starts_with("/limited") && hit.headers["authorization"] == "a" {
                true => status(429).header("retry-after", 600),
                false => status(200),
            }
        });
        let attempts = async |tenant, path| world.call(get_as(tenant, path)).await.attempts;
        assert_eq!((attempts("a", "/limited/1").await, attempts("a", "/limited/1").await), (1, 0));
        assert_eq!(attempts("a", "/limited/1?page=2").await, 1);
        let results = world.traffic(50.0, 20.0, |index| get_as("a", format!("/limited/x{index}"))).await;
        assert!(results.iter().all(|ended| ended.outcome == Outcome::Throttled));
        assert!(world.hits().len() < results.len() / 10, "{}", world.hits().len());
        for (tenant, path) in [("a", "/other"), ("b", "/limited/1")] {
            let ended = world.call(get_as(tenant, path)).await;
            assert_eq!((ended.outcome, ended.took < 0.005), (Outcome::Success, true), "{tenant} {path}");
        }
    });
}

#[test]
fn a_stated_scope_is_paused_by_its_first_refusal() {
    simulate(async {
        let world = World::new("throttle.scope = ['tenant']", 1, |hit| match hit.path.as_str() {
            "/limited" => status(429).header("retry-after", 600),
            _ => status(200),
        });
        let attempts = async |tenant, path| world.call(get_as(tenant, path)).await.attempts;
        assert_eq!((attempts("a", "/limited").await, attempts("a", "/other").await), (1, 0));
        assert_eq!(attempts("b", "/other").await, 1);
    });
}

#[test]
fn a_scope_from_the_body_holds_only_requests_with_the_same_value() {
    for path in ["$.model", "$.options.model"] {
        simulate(async move {
            let settings = format!("throttle.scope = ['json:{path}']");
            let world = World::new(&settings, 1, |_| status(429).header("retry-after", 600));
            let attempts = async |model: &str, prompt: u32| {
                let body =
                    format!(r#"{{"prompt": {prompt}, "model": {model}, "options": {{"model": {model}}}}}"#);
                world.call(Call { payload: Bytes::from(body).into(), ..get("/") }).await.attempts
            };
            let made =
                [attempts(r#""a""#, 1).await, attempts(r#""\u0061""#, 2).await, attempts(r#""b""#, 1).await];
            assert_eq!(made, [1, 0, 1], "{path}");
        });
    }
}

#[test]
fn every_request_that_was_told_to_wait_is_remembered_after_a_pause_is_lifted() {
    for settings in ["", "throttle = { scope = ['tenant'], recheck = '1s' }"] {
        simulate(async move {
            let world = World::new(&format!("retry.max_attempts = 1\n{settings}"), 1, |hit| {
                match hit.path.starts_with("/?id=") && hit.at < 20.0 {
                    true => status(429).header("retry-after", 20).after(0.1),
                    false => status(200).after(0.5),
                }
            });
            let forty = || world.traffic(4000.0, 0.01, |index| get(format!("/?id={index}")));
            assert_eq!(forty().await.iter().map(|ended| ended.attempts).sum::<u32>(), 40);
            sleep(secs(2.0)).await;
            let other = world.call(get("/?page=1")).await;
            assert_eq!((other.outcome, other.took < 1.0), (Outcome::Success, true), "{settings}");
            assert_eq!(served(&forty().await), 1.0, "{settings}");
            assert!(world.hits()[41..].iter().all(|hit| hit.at >= 20.1), "{settings}");
        });
    }
}

#[test]
fn a_request_is_not_stuck_behind_the_copy_of_one_that_was_told_to_wait() {
    for (settings, longest) in [("", 0.01), ("throttle = { scope = ['tenant'], recheck = '1s' }", 1.0)] {
        simulate(async move {
            let world = World::new(settings, 1, |hit| match hit.path == "/?id=1" && hit.at < 10.0 {
                true => status(429).header("retry-after", 10),
                false => status(200),
            });
            let late = async |delay, path| {
                sleep(secs(delay)).await;
                world.call(get(path)).await
            };
            let (first, copy, other) =
                tokio::join!(late(0.0, "/?id=1"), late(0.1, "/?id=1"), late(0.2, "/?id=2"));
            assert_eq!((other.outcome, other.took < longest), (Outcome::Success, true), "{settings}");
            assert!([first, copy].iter().all(|ended| ended.outcome == Outcome::Success && ended.at >= 10.0));
        });
    }
}

#[test]
fn a_recheck_lifts_a_long_pause_for_all_but_the_request_that_was_told_to_wait() {
    for (recheck, after_recheck) in [("30s", 1), ("never", 0)] {
        simulate(async move {
            let locked = |hit: &Hit| {
                if hit.path == "/?id=1" { status(429).header("retry-after", 600) } else { status(200) }
            };
            let world =
                World::new(&format!("throttle = {{ scope = ['tenant'], recheck = '{recheck}' }}"), 1, locked);
            let attempts = async |path| world.call(get(path)).await.attempts;
            assert_eq!((attempts("/?id=1").await, attempts("/?id=2").await), (1, 0));
            sleep(secs(31.0)).await;
            assert_eq!(attempts("/?id=1").await, 0);
            assert_eq!((attempts("/?id=2").await, attempts("/?id=3").await), (after_recheck, after_recheck));
            assert_eq!(attempts("/?id=1").await, 0);
            sleep(secs(570.0)).await;
            assert_eq!(attempts("/?id=1").await, 1);
        });
    }
}
