use super::world::{World, get, served, simulate, status};
use crate::policy::Outcome;

const GRADUAL: &str = "allowances = [{ remaining = 'left', limit = 'limit', reset = 'reset', format = 'duration', refill = 'gradual' }]";

#[test]
fn an_announced_window_is_used_to_the_full_and_hardly_ever_exceeded() {
    for (window, latency) in [(1.0, 0.001), (1.0, 0.05), (5.0, 0.05)] {
        simulate(async move {
            let (limit, mut current, mut used) = (50.0 * window, 0.0, 0.0);
            let world = World::new("", 1, move |hit| {
                let position = (hit.at + 0.3) / window;
                used = if position.floor() > current { 1.0 } else { used + 1.0 };
                current = position.floor();
                let reset = ((1.0 - position.fract()) * window).ceil();
                let field = format!("\"default\";r={};t={reset}", f64::max(limit - used, 0.0));
                status(if used > limit { 429 } else { 200 }).header("ratelimit", field).after(latency)
            });
            let results = world.traffic(100.0, 15.0, |index| get(format!("/items/{index}"))).await;
            let (calls, last) = (world.hits().len(), results[1499].at);
            assert!(
                served(&results) == 1.0 && calls <= 1505 && last < 34.0,
                "{window} {latency}: {calls}, {last}"
            );
        });
    }
}

#[test]
fn no_call_arrives_just_before_an_exact_reset() {
    const EXACT: &str =
        "allowances = [{ remaining = 'left', limit = 'limit', reset = 'reset', format = 'seconds' }]";
    // The way to the upstream varies by `jitter`, and it reads its clock after `work`.
    for (limit, jitter, work) in [(1.0, 0.03, 0.0), (5.0, 0.03, 0.0), (20.0, 0.04, 0.0), (3.0, 0.0, 0.04)] {
        simulate(async move {
            let (mut ends, mut used, mut count) = (0.0, 0.0, 0.0_f64);
            let world = World::new(EXACT, 1, move |hit| {
                count += 1.0;
                let delay = 0.02 + (count * 0.618).fract() * jitter;
                let seen = hit.at + delay;
                (ends, used) = if seen >= ends { (seen + 1.0, 1.0) } else { (ends, used + 1.0) };
                let reply = status(if used > limit { 429 } else { 200 }).after(delay + work + 0.02);
                let reply = reply.header("left", f64::max(limit - used, 0.0)).header("limit", limit);
                reply.header("reset", format!("{:.4}", (ends - seen - work).max(0.0)))
            });
            let results = world.traffic(1.25 * limit, 40.0, |index| get(format!("/items/{index}"))).await;
            let (calls, last) = (world.hits().len(), results[results.len() - 1].at);
            // The limit lets the last one through after 49 s.
            assert!(
                served(&results) == 1.0 && calls == results.len() && last < 55.0,
                "{limit}: {calls}, {last}"
            );
        });
    }
}

#[test]
fn an_announced_bucket_is_drawn_on_as_it_refills() {
    simulate(async {
        let (mut tokens, mut last) = (40.0_f64, 0.0);
        let world = World::new(GRADUAL, 1, move |hit| {
            tokens = (tokens + (hit.at - last) * 20.0).min(40.0);
            last = hit.at;
            let code = if tokens >= 1.0 { 200 } else { 429 };
            tokens -= f64::from(code == 200);
            let reset = format!("{:.3}s", (40.0 - tokens) / 20.0);
            status(code).header("left", tokens.floor()).header("limit", 40).header("reset", reset).after(0.05)
        });
        let results = world.traffic(60.0, 5.0, |_| get("/")).await;
        let (calls, last) = (world.hits().len(), results[299].at);
        assert!(served(&results) == 1.0 && calls <= 303 && last < 15.0, "{calls}, {last}");
    });
}

#[test]
fn a_distant_reset_holds_nobody_until_the_upstream_refuses() {
    simulate(async {
        let world = World::new("", 1, |hit| {
            status(if hit.path == "/refused" { 429 } else { 200 }).header("ratelimit", "\"day\";r=0;t=900")
        });
        for (path, outcome, attempts) in [
            ("/", Outcome::Success, 1),
            ("/", Outcome::Success, 1),
            ("/refused", Outcome::Throttled, 1),
            ("/refused", Outcome::Throttled, 0),
        ] {
            let ended = world.call(get(path)).await;
            assert_eq!((ended.outcome, ended.attempts, ended.took < 0.01), (outcome, attempts, true));
        }
    });
}
