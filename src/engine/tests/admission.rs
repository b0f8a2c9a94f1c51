use super::world::{Ended, World, get, get_as, served, simulate, status};
use crate::policy::Outcome;

const ROUTES: &str =
    "routes = [{ path = '/batch', priority = 'background' }, { path = '/extra', priority = 'optional' }]";

#[test]
fn a_configured_rate_is_obeyed_and_the_excess_is_answered_at_once() {
    simulate(async {
        let world = World::new("limits.rate = '100/s'", 1, |_| status(200).after(0.02));
        let results = world.traffic(150.0, 120.0, |_| get("/")).await;
        let hits = world.hits();
        assert!(hits.windows(102).all(|run| run[101].at - run[0].at > 1.0));
        // Each second is stretched by the 2 ms that a timer may be late.
        assert!(hits.iter().filter(|hit| hit.at < 120.0 * 1.002).count() >= 11_990);
        let refused: Vec<_> = results.iter().filter(|ended| ended.outcome == Outcome::Throttled).collect();
        assert_eq!(refused.len() + hits.len(), results.len());
        assert!(refused.iter().filter(|ended| ended.took == 0.0).count() * 10 > refused.len() * 9);
    });
}

#[test]
fn the_oldest_goes_first_where_a_rate_and_its_slots_take_turns_to_bind() {
    simulate(async {
        let mut calls = 0;
        let world = World::new("limits = { rate = '300/s', concurrency = 12 }", 1, move |_| {
            calls += 1;
            status(200).after(0.02 + f64::from(calls * 37 % 61) / 1000.0)
        });
        let results = world.traffic(1000.0, 3.0, |number| get(format!("/{number}"))).await;
        let order = Vec::from_iter(world.hits().iter().map(|hit| hit.path[1..].parse::<u32>().unwrap()));
        assert_eq!((served(&results), order.is_sorted()), (1.0, true));
    });
}

#[test]
fn one_slow_reply_does_not_turn_away_requests_with_short_timeouts() {
    simulate(async {
        let settings = "limits.rate = '10/s'\nroutes = [{ path = '/quick', timeouts.total = '2s' }]";
        let world =
            World::new(settings, 1, |hit| status(200).after(if hit.path == "/" { 3.0 } else { 0.01 }));
        assert_eq!(world.call(get("/")).await.outcome, Outcome::Success);
        assert_eq!(served(&world.traffic(300.0, 0.0101, |_| get("/quick")).await), 1.0);
        assert_eq!(world.hits().len(), 4);
    });
}

#[test]
fn a_rate_per_tenant_gives_each_its_own() {
    simulate(async {
        let world = World::new("limits = { rate = '10/s', per = 'tenant' }", 1, |_| status(200));
        let (busy, quiet) = tokio::join!(
            world.traffic(20.0, 5.0, |_| get_as("a", "/")),
            world.traffic(5.0, 5.0, |_| get_as("b", "/"))
        );
        assert!(served(&busy) == 1.0 && busy[99].at > 9.8);
        assert!(quiet.iter().all(|ended| ended.took < 0.005));
    });
}

#[test]
fn background_work_at_ten_times_the_limit_does_not_slow_interactive_requests() {
    simulate(async {
        let world = World::new(&format!("limits.concurrency = 20\n{ROUTES}"), 1, |_| status(200).after(0.1));
        let (batch, interactive) = tokio::join!(
            world.traffic(2000.0, 5.0, |_| get("/batch")),
            world.traffic(20.0, 5.0, |_| get("/"))
        );
        assert!(interactive.iter().all(|ended| ended.outcome == Outcome::Success && ended.took < 0.11));
        assert!(served(&batch) > 0.4 && batch.iter().any(|ended| ended.outcome == Outcome::Overloaded));
        assert_eq!(world.metric(r#"retryd_in_flight{upstream="api"}"#), 0.0);
    });
}

#[test]
fn optional_work_is_shed_while_errors_last() {
    simulate(async {
        let mut calls = 0;
        let world = World::new(ROUTES, 1, move |hit| {
            calls += 1;
            status(if (10.0..20.0).contains(&hit.at) && calls % 5 < 2 { 500 } else { 200 })
        });
        let (optional, interactive) = tokio::join!(
            world.traffic(10.0, 30.0, |_| get("/extra")),
            world.traffic(50.0, 30.0, |_| get("/"))
        );
        let shed =
            |results: &[Ended]| results.iter().filter(|ended| ended.outcome == Outcome::Overloaded).count();
        assert_eq!((shed(&optional[..100]), shed(&optional[220..]), shed(&interactive)), (0, 0, 0));
        assert!(shed(&optional[100..200]) > 70);
    });
}

#[test]
fn a_full_line_sheds_from_the_tenant_or_path_that_holds_most_of_it() {
    for (tenant, path) in [("quiet", "/busy"), ("busy", "/quiet")] {
        simulate(async move {
            let world =
                World::new("limits = { concurrency = 5, waiting = 20 }", 1, |_| status(200).after(0.1));
            let (busy, quiet) = tokio::join!(
                world.traffic(1000.0, 3.0, |_| get_as("busy", "/busy")),
                world.traffic(7.0, 3.0, |_| get_as(tenant, path))
            );
            assert!(served(&busy) < 0.1);
            assert_eq!(served(&quiet), 1.0);
        });
    }
}
