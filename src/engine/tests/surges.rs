//! Requests that were held do not leave as a burst that their callers never made.

use super::throttling::{Limiter, limited};
use super::world::{Hit, World, get, secs, served, simulate, status};

fn most_in_a_second(hits: &[Hit]) -> usize {
    let from = |first: usize| hits[first..].partition_point(|hit| hit.at < hits[first].at + 1.0);
    (0..hits.len()).map(from).max().unwrap()
}

#[test]
fn an_overload_that_fills_the_line_leaves_little_faster_than_it_comes() {
    simulate(async {
        let limiter = limited(Limiter::Bucket { burst: 0.1 }, 250.0, 0.02, false);
        let world = World::new("limits.waiting = 2000", 1, limiter);
        world.traffic(400.0, 40.0, |number| get(format!("/?id={number}"))).await;
        let hits = world.hits();
        let in_second = |second: u32| hits.iter().filter(|hit| hit.at as u32 == second).count();
        let busiest = (3..40).map(in_second).max().unwrap();
        assert!(busiest <= 500, "{busiest}");
    });
}

#[test]
fn callers_who_hang_up_do_not_send_much_of_the_line_at_once() {
    for (least_patience, spread) in [(5.0, 0.0), (4.0, 4.0), (8.0, 8.0)] {
        simulate(async move {
            let world = World::new("", 1, limited(Limiter::Bucket { burst: 1.0 }, 100.0, 0.02, false));
            let patience = |index| secs(least_patience + spread * (index * 37 % 100) as f64 / 100.0);
            world.impatient_traffic(200.0, 30.0, patience, |index| get(format!("/?id={index}"))).await;
            let surge = most_in_a_second(&world.hits()) as f64 / 200.0;
            assert!(surge <= 2.0, "{least_patience} s: {surge}");
        });
    }
}

#[test]
fn the_line_of_a_limit_that_is_dropped_does_not_leave_at_once() {
    simulate(async {
        let (mut limiter, mut calls) = (limited(Limiter::Bucket { burst: 0.1 }, 100.0, 0.02, false), 0);
        let world = World::new("", 1, move |hit| {
            calls += 1;
            if hit.at < 8.0 {
                limiter(hit)
            } else {
                status(if calls % 5 == 0 { 429 } else { 200 }).after(0.02)
            }
        });
        let results = world.traffic(200.0, 25.0, |index| get(format!("/?id={index}"))).await;
        // The line and the new requests each leave at 200 a second, and a quarter more are retries.
        let most = most_in_a_second(&world.hits());
        assert!(most <= 550 && served(&results) > 0.99, "{most}, {}", served(&results));
        assert!(results[4500..].iter().all(|ended| ended.attempts > 1 || ended.took < 0.03));
    });
}

#[test]
fn copies_that_named_waits_dam_up_in_an_overload_do_not_leave_at_once() {
    simulate(async {
        let (mut limiter, mut calls) = (limited(Limiter::Window { offset: 0.0 }, 64.0, 0.0, true), 0);
        // Late refusals make one wait follow another.
        let world = World::new("", 1, move |hit| {
            calls += 1;
            limiter(hit).after(1.0 + f64::from(calls * 37 % 100) / 25.0)
        });
        let path =
            |index: usize| if index.is_multiple_of(4) { "/?id=0".into() } else { format!("/?id={index}") };
        world.traffic(83.0, 120.0, |index| get(path(index))).await;
        let most = most_in_a_second(&world.hits());
        assert!(most <= 2 * 83, "{most}");
    });
}

#[test]
fn copies_that_have_their_scope_to_themselves_soon_catch_up_after_a_named_wait() {
    simulate(async {
        let world = World::new("", 1, |hit| match (5.0..5.1).contains(&hit.at) {
            true => status(429).header("retry-after", 10),
            false => status(200),
        });
        let results = world.traffic(20.0, 30.0, |_| get("/status")).await;
        let last_held =
            results.iter().filter(|ended| ended.took > 0.1).map(|ended| ended.at).fold(0.0, f64::max);
        assert!(served(&results) == 1.0 && last_held < 22.0, "{last_held}");
    });
}

#[test]
fn few_calls_go_to_callers_who_are_about_to_leave_after_a_named_wait() {
    simulate(async {
        let world = World::new("", 1, |hit| match (10.0..10.05).contains(&hit.at) {
            true => status(429).header("retry-after", 10),
            false => status(200).after(0.5),
        });
        let results = world.impatient_traffic(20.0, 40.0, |_| secs(5.0), |_| get("/status")).await;
        let wasted = world.hits().len() - results.iter().flatten().count();
        assert!(wasted <= 20, "{wasted}");
    });
}
