//! The default policy beside a direct call and a retry loop, in a hundred random worlds.

use crate::config::Config;
use crate::simulation::worlds::{Comparison, Summary, survey};

#[test]
fn callers_are_no_worse_off_than_with_a_direct_call() {
    let config = Config::parse("defaults", "upstreams.api.url = 'http://api.invalid'").unwrap();
    let worlds = survey(&config, None, 1, 100).unwrap();
    let summary = Summary::of(&worlds);
    let worst = serde_json::to_string_pretty(&summary.worst).unwrap();
    assert!(summary.behind_by_2 <= 2 && summary.behind_by_10 == 0, "{worst}");

    let mean = |figure: fn(&Comparison) -> f64| worlds.iter().map(figure).sum::<f64>() / 100.0;
    assert!(mean(|world| world.retryd.served - world.retry_loop.served) >= -3.0);
    assert!(mean(|world| world.retryd.calls_per_request - world.retry_loop.calls_per_request) < 0.0);
    let overload = summary.overloads.median;
    assert!(overload.refused <= 10.0 && overload.used >= 90.0 && overload.wait_if_served <= 5.0);
}

#[test]
fn a_cut_made_just_before_the_trouble_ends_does_not_keep_losing_callers() {
    let config = Config::parse("defaults", "upstreams.api.url = 'http://api.invalid'").unwrap();
    let lead = survey(&config, None, 1_000_919, 1).unwrap()[0].lead();
    assert!(lead > -10.0, "{lead}");
}

#[test]
fn a_world_in_which_many_retries_wake_together_replays_exactly() {
    let config = Config::parse("defaults", "upstreams.api.url = 'http://api.invalid'").unwrap();
    let [first, second] = [(); 2].map(|()| {
        let retryd = &survey(&config, None, 2_000_321, 1).unwrap()[0].retryd;
        (retryd.served, retryd.calls_per_request)
    });
    assert_eq!(first, second);
}
