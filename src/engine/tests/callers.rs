use std::time::Duration;

use super::world::{Ended, World, get, served, simulate, status};
use crate::policy::Outcome;

const CALLERS: &str = "[callers]\nbulk.token = 'b'\nquiet.token = 'q'\nheavy = { token = 'h', weight = 3 }";

fn longest(results: &[Ended]) -> f64 {
    results.iter().map(|ended| ended.took).fold(0.0, f64::max)
}

#[test]
fn a_quiet_caller_waits_at_most_two_turns_behind_one_that_offers_ten_times_the_limit() {
    for (limit, turn) in
        [("rate = '10/s'", 0.1), ("rate = '10/s', waiting = 5", 0.1), ("concurrency = 1", 0.05)]
    {
        simulate(async {
            let world =
                World::new(&format!("limits = {{ {limit} }}\n{CALLERS}"), 1, |_| status(200).after(0.05));
            let (_, quiet) = tokio::join!(
                world.traffic(10.0 / turn, 60.0, |_| world.sent_by("bulk", get("/"))),
                world.traffic(0.7, 60.0, |_| world.sent_by("quiet", get("/")))
            );
            assert_eq!(served(&quiet), 1.0, "{limit}");
            assert!(longest(&quiet) <= 2.0 * turn + 0.05, "{limit}: {}", longest(&quiet));
        });
    }
}

#[test]
fn a_crowded_line_is_shared_by_weight() {
    simulate(async {
        let world = World::new(&format!("limits.rate = '40/s'\n{CALLERS}"), 1, |_| status(200));
        tokio::join!(
            world.traffic(400.0, 20.0, |_| world.sent_by("bulk", get("/bulk"))),
            world.traffic(60.0, 20.0, |_| world.sent_by("heavy", get("/heavy")))
        );
        let heavy = world.hits().iter().take(800).filter(|hit| hit.path == "/heavy").count();
        assert!((595..=605).contains(&heavy), "{heavy}");
    });
}

#[test]
fn one_callers_background_request_does_not_keep_another_from_a_reserved_slot() {
    simulate(async {
        let settings = "limits = { concurrency = 2, reserve = 0.5 }\nroutes = [{ path = '/slow', priority = 'background' }]";
        let world = World::new(&format!("{settings}\n{CALLERS}"), 1, |hit| {
            status(200).after(if hit.path == "/slow" { 10.0 } else { 0.1 })
        });
        let (_, quiet) = tokio::join!(
            world.traffic(1000.0, 0.003, |_| world.sent_by("bulk", get("/slow"))),
            world.traffic(50.0, 0.1, |_| world.sent_by("quiet", get("/")))
        );
        assert!(
            quiet.iter().all(|ended| ended.outcome == Outcome::Success) && longest(&quiet) < 1.0,
            "{quiet:?}"
        );
    });
}

#[test]
fn a_callers_rate_spaces_its_requests_and_refuses_at_once_what_could_not_wait() {
    simulate(async {
        let world = World::new("[callers.app]\ntoken = 'a'\nrate = '10/s'\nburst = 2", 1, |_| status(200));
        let (caller, began) =
            (world.registry.callers.load().owning(Some("app")).unwrap(), tokio::time::Instant::now());
        let turn = async |_| {
            let turn = world.registry.caller_rates.await_turn(&caller, Duration::from_millis(250)).await;
            (turn.is_ok(), began.elapsed().as_millis())
        };
        let turns = futures_util::future::join_all((0..5).map(turn)).await;
        assert_eq!(turns, [(true, 0), (true, 0), (true, 100), (true, 200), (false, 0)]);
    });
}
