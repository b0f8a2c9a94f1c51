//! Pauses that come by chance are told from those that a limit brings.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::throttling::{Limiter, limited};
use super::world::{World, get, secs, simulate, status};

#[test]
fn waits_that_are_named_at_random_soon_cost_no_callers() {
    for policy in ["", "throttle.scope = ['tenant']"] {
        for (seed, per_second, share) in [(1, 20.0, 0.02), (2, 100.0, 0.02), (3, 30.0, 0.1), (4, 5.0, 0.05)] {
            simulate(async move {
                let mut rng = StdRng::seed_from_u64(seed);
                // The replies to calls that left together come back in any order.
                let world = World::new(policy, 1, move |_| {
                    let answer = if rng.random_bool(share) {
                        status(429).header("retry-after", 2)
                    } else {
                        status(200)
                    };
                    answer.after(rng.random_range(0.01..0.03))
                });
                let results =
                    world.impatient_traffic(per_second, 180.0, |_| secs(10.0), |_| get("/status")).await;
                let later = &results[results.len() / 2..];
                let served = later.iter().flatten().filter(|ended| ended.outcome.ended_well()).count();
                let served = served as f64 / later.len() as f64;
                assert!(
                    served >= 1.0 - share,
                    "{policy:?}, {per_second} a second, {share} refused: {served}"
                );
            });
        }
    }
}

#[test]
fn a_real_limit_that_looked_like_chance_is_kept_again() {
    // The first burst hides the limit, so the rate that is learned from it can be too high even at its floor.
    for per_second in [30.0, 33.0, 36.0, 40.0] {
        simulate(async move {
            let world = World::new("", 1, limited(Limiter::Bucket { burst: 3.0 }, 20.0, 0.02, true));
            let results =
                world.impatient_traffic(per_second, 180.0, |_| secs(10.0), |_| get("/status")).await;
            let served = results.iter().flatten().filter(|ended| ended.outcome.ended_well()).count();
            let calls = world.hits().len();
            assert!(
                served >= 20 * 180 && calls <= served * 11 / 10,
                "{per_second}: {served} served, {calls} calls"
            );
        });
    }
}

#[test]
fn a_limit_that_was_set_aside_paces_the_line_after_a_ban() {
    simulate(async {
        let (mut rng, mut limiter) =
            (StdRng::seed_from_u64(1), limited(Limiter::Window { offset: 0.0 }, 150.0, 0.5, true));
        let world = World::new("throttle.scope = ['tenant']", 1, move |hit| match hit.at {
            ..90.0 if rng.random_bool(0.01) => status(429).header("retry-after", 1).after(0.5),
            ..90.0 => status(200).after(0.5),
            ..110.0 => status(429).header("retry-after", (110.0 - hit.at).ceil()).after(0.5),
            _ => limiter(hit),
        });
        world.traffic(100.0, 130.0, |index| get(format!("/?id={index}"))).await;
        let just_after = world.hits().iter().filter(|hit| (110.0..112.0).contains(&hit.at)).count();
        assert!(just_after <= 2 * 150, "{just_after}");
    });
}
