//! The default policy beside a direct call and a retry loop, in a hundred random worlds.

use crate::config::Config;
use crate::simulation::worlds::{Comparison, Family, Summary, survey};

#[test]
fn callers_are_no_worse_off_than_with_a_direct_call() {
    let config = Config::parse("defaults", "upstreams.api.url = 'http://api.invalid'").unwrap();
    let worlds = survey(&config, None, 1, 100).unwrap();
    let mean = |figure: fn(&Comparison) -> f64| worlds.iter().map(figure).sum::<f64>() / 100.0;
    assert!(mean(|world| world.retryd.served - world.retry_loop.served) >= -3.0);
    assert!(mean(|world| world.retryd.calls_per_request - world.retry_loop.calls_per_request) < 0.0);
    let overload = Summary::of(&worlds).overloads.median;
    assert!(overload.calls_per_request <= 1.3 && overload.used >= 90.0 && overload.wait_if_served <= 5.0);

    // Where refusals are punished, the first retries can do harm before anything shows it.
    let is_punished = |world: &Comparison| matches!(world.family, Family::Ban | Family::CountedRefusals);
    let (punished, others): (Vec<_>, Vec<_>) = worlds.into_iter().partition(is_punished);
    assert!(punished.iter().map(|world| world.retryd.served - world.retry_loop.served).sum::<f64>() > 0.0);
    let summary = Summary::of(&others);
    let worst = serde_json::to_string_pretty(&summary.worst).unwrap();
    assert!(summary.behind_by_2 <= 2 && summary.behind_by_10 == 0, "{worst}");
}

#[test]
fn a_slow_api_with_fixed_windows_is_not_driven_into_a_ban() {
    let config = Config::parse("defaults", "upstreams.api.url = 'http://api.invalid'").unwrap();
    // Refusals are as slow as good replies in the first, and come at once in the second.
    for seed in [14_001_331, 14_001_295] {
        let Comparison { family, retryd, direct, .. } = &survey(&config, None, seed, 1).unwrap()[0];
        assert_eq!(*family, Family::Ban);
        assert!(retryd.served >= direct.served - 2.0, "{seed}: {} against {}", retryd.served, direct.served);
    }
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
