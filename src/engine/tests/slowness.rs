use super::world::{World, get, hang, simulate, status};
use crate::policy::Outcome;

#[test]
fn a_slow_read_is_served_and_sent_once() {
    simulate(async {
        let world =
            World::new("", 1, |hit| status(200).after(if hit.path == "/report" { 33.0 } else { 0.1 }));
        for path in ["/report?small", "/report", "/quick", "/quick", "/quick", "/report"] {
            let ended = world.call(get(path)).await;
            assert_eq!((ended.outcome, ended.attempts), (Outcome::Success, 1));
        }
    });
}

#[test]
fn a_hang_on_a_quick_endpoint_is_retried_each_time() {
    simulate(async {
        let mut calls = 0;
        let world = World::new("", 1, move |_| {
            calls += 1;
            if calls > 3 && calls % 3 == 1 { hang() } else { status(200) }
        });
        for attempts in [1, 1, 1, 2, 1, 2, 1, 2] {
            let ended = world.call(get("/items/1")).await;
            assert_eq!((ended.outcome, ended.attempts), (Outcome::Success, attempts));
        }
    });
}

#[test]
fn an_endpoint_that_turns_slow_is_soon_given_its_time() {
    simulate(async {
        let world =
            World::new("", 1, |hit| status(200).after(if hit.path == "/items/1" { 0.1 } else { 33.0 }));
        for path in ["/items/1", "/items/1", "/items/1", "/items/2"] {
            world.call(get(path)).await;
        }
        for path in ["/items/2", "/items/1", "/items/2"] {
            let ended = world.call(get(path)).await;
            assert_eq!((ended.outcome, ended.attempts), (Outcome::Success, 1));
        }
    });
}
