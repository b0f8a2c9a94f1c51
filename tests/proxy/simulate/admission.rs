//! Who is served in worlds that test what retryd learns and whom it holds.

use super::*;

/// A minute of GETs meets a limit on rate that is there from the start.
async fn callers_meet_limit(callers: &str, limit: &str) -> [Value; 3] {
    let fault = format!("{{ kind = 'throttled-no-wait', start = '0s', duration = '1h', {limit} }}");
    let world = format!("duration = '1m'\nmethods = 'GET'\n{callers}\nfaults = [{fault}]");
    three_ways(&setup("").file("world.toml", world), "world.toml").await
}

/// The points by which retryd serves more callers than a direct call. Light traffic takes several seeds to show that.
async fn mean_lead(setup: &Setup, scenario: &str) -> f64 {
    let mut lead = 0.0;
    for seed in 1..=10 {
        let [retryd, direct, _] = three_ways(setup, &format!("{scenario} --seed {seed}")).await;
        lead += (figure(&retryd, "served") - figure(&direct, "served")) / 10.0;
    }
    lead
}

#[tokio::test]
async fn those_held_through_a_stall_do_not_bring_the_upstream_down_again() {
    let args = "-s collapse:1h,limit=300,start=2s --rate 200 --duration 15s --methods GET";

    let (code, output) =
        simulate(&setup(""), &format!("{args} --expect served=100% --expect calls_per_request<1.15")).await;

    assert_eq!(code, 0, "{output}");
}

#[tokio::test]
async fn a_closed_loop_fills_a_limit_on_concurrency_and_no_retry_starves() {
    let scenario = "rate = 200\nduration = '60s'\nmethods = 'GET'\ncallers = [{ workers = 8 }]
        faults = [{ kind = 'concurrency', limit = 3, start = '0s', duration = '1h' }]";

    let runs = json(&setup("").file("loop.toml", scenario), "-b -s loop.toml").await["runs"].take();

    let [retryd, direct, _]: [Value; 3] = serde_json::from_value(runs).unwrap();
    let successes = |run: &Value| run["outcomes"]["success"].as_f64().unwrap();
    assert!(successes(&retryd) >= 0.95 * successes(&direct), "{retryd}");
    assert_within(&retryd, "added_latency_max", 0.0..=2.0);
}

#[tokio::test]
async fn where_guesses_mislead_no_fewer_are_served_than_by_a_direct_call() {
    for name in ["busy-shop", "quick-flapping", "changing-trouble", "counted-refusals"] {
        let file = format!("{}/config/scenarios/{name}.toml", env!("CARGO_MANIFEST_DIR"));
        let setup = setup("").file("world.toml", std::fs::read_to_string(file).unwrap());

        let [retryd, direct, _] = three_ways(&setup, "world.toml").await;

        assert_within(&retryd, "served", figure(&direct, "served")..=100.0);
        assert_eq!(retryd["served_by_name"]["others"], direct["served_by_name"]["others"], "{name}");
    }
}

#[tokio::test]
async fn outages_that_come_and_go_are_not_taken_for_a_lack_of_capacity_beside_another_tenant() {
    let flapping = include_str!("../../../config/scenarios/flapping.toml");
    // The other calls once and is then idle, or it goes on and is always answered.
    for (struck, other) in [("", "duration = '1s'"), ("callers = 'busy'", "")] {
        let other = format!("rate = 1\narrivals = 'even'\nheaders.authorization = 'Bearer other'\n{other}");
        let world = format!("{flapping}{struck}\n[[callers]]\nname = 'busy'\n[[callers]]\n{other}");

        let [retryd, ..] = three_ways(&setup("").file("world.toml", world), "world.toml").await;

        assert_within(&retryd, "served", 99.0..=100.0);
        assert_within(&retryd, "calls_per_request", 1.0..=1.25);
    }
}

#[tokio::test]
async fn a_tenants_backlog_starts_slowly_and_does_not_push_over_a_host_that_has_recovered() {
    let world = "duration = '15s'\nrate = 200\nmethods = 'GET'\npatience = '20s'
        faults = [{ kind = 'collapse', limit = 300, start = '2s', stall = '2s', callers = 'busy' }]
        callers = [{ name = 'busy' }, { rate = 1, headers.authorization = 'Bearer other' }]";

    let [retryd, ..] = three_ways(&setup("").file("world.toml", world), "world.toml").await;

    assert_within(&retryd, "served", 99.0..=100.0);
    assert_within(&retryd, "calls_per_request", 1.0..=1.1);
}

#[tokio::test]
async fn a_url_that_is_polled_keeps_to_the_limit_that_other_requests_have_met() {
    let callers =
        "rate = 60\narrivals = 'random'\ncallers = [{ share = 0.75 }, { share = 0.25, path = '/status' }]";

    let [retryd, direct, _] =
        callers_meet_limit(callers, "limit = 54, limiter = 'sliding', retry_after = '1s', ban = '1m'").await;

    assert_within(&retryd, "served", figure(&direct, "served")..=100.0);
    assert_within(&retryd, "calls_per_request", 1.0..=1.05);
}

#[tokio::test]
async fn the_backlog_of_one_ban_does_not_bring_the_next() {
    let world = "duration = '3m'\nmethods = 'GET'\nrate = 50\narrivals = 'random'\nlatency = '1s'
        callers = [{ share = 0.75 }, { share = 0.25, path = '/status' }]
        [[faults]]\nkind = 'throttled-no-wait'\nstart = '0s'\nduration = '1h'
        limit = 43\nlimiter = 'bucket'\nretry_after = 'reset'\nban = '15s'";
    let setup = setup("").file("world.toml", world);

    // Chance decides whether a first ban comes, so one run shows little.
    let mut served = Vec::new();
    for seed in 1..=6 {
        served
            .push(figure(&json(&setup, &format!("-s world.toml --seed {seed}")).await["runs"][0], "served"));
    }

    assert!(served.iter().all(|share| *share >= 55.0), "{served:?}");
}

#[tokio::test]
async fn a_burst_is_served_although_the_first_reply_to_announce_the_allowance_is_a_refusal() {
    let callers = "latency = '2s'\ncallers = [{ rate = 1000, duration = '1s' }]";

    let [retryd, ..] = callers_meet_limit(callers, "limit = 200, latency = '5ms', announces = true").await;

    assert_within(&retryd, "served", 100.0..=100.0);
    assert_within(&retryd, "calls_per_request", 1.0..=1.05);
}

#[tokio::test]
async fn callers_who_wait_for_a_named_time_are_not_refused_as_it_draws_near() {
    let callers = "callers = [{ rate = 400, duration = '2s' }]";

    let [retryd, ..] =
        callers_meet_limit(callers, "limit = 500, window = '10s', retry_after = 'reset'").await;

    assert_within(&retryd, "served", 100.0..=100.0);
}

#[tokio::test]
async fn retries_wait_for_the_credit_that_those_under_way_will_bring_back() {
    let callers = "latency = '2s'\ncallers = [{ rate = 400, duration = '1s' }]";

    let [retryd, _, retry_loop] = callers_meet_limit(callers, "limit = 200, status = 503").await;

    assert_within(&retryd, "served", figure(&retry_loop, "served")..=100.0);
    assert_within(&retryd, "calls_per_request", 1.0..=figure(&retry_loop, "calls_per_request"));
}

#[tokio::test]
async fn a_burst_that_needs_three_windows_has_credit_for_the_third() {
    for (limit, rate) in [(30, 9000), (20, 100), (25, 50)] {
        let callers = format!("callers = [{{ rate = {rate}, duration = '{}ms' }}]", 3000 * limit / rate);
        let limit = format!("limit = {limit}, window = '10s', retry_after = 'reset', latency = '1ms'");

        let [retryd, ..] = callers_meet_limit(&format!("latency = '30ms'\n{callers}"), &limit).await;

        assert_within(&retryd, "served", 100.0..=100.0);
    }
}

#[tokio::test]
async fn an_announced_allowance_that_was_spent_at_the_start_is_used_once_it_is_back() {
    let earlier = "{ rate = 200, duration = '100ms', headers.authorization = 'earlier' }";
    let callers =
        format!("latency = '2s'\ncallers = [{earlier}, {{ rate = 1000, start = '1s', duration = '60ms' }}]");

    let [retryd, ..] =
        callers_meet_limit(&callers, "limit = 20, window = '5s', latency = '5ms', announces = true").await;

    assert_within(&retryd, "served", 100.0..=100.0);
}

#[tokio::test]
async fn impatient_callers_are_not_lost_to_a_rate_that_no_refusal_has_met() {
    for (scenario, rate) in [("outage:12s,status=429", 4), ("throttled-no-wait:25s,limit=2,start=0s", 8)] {
        let traffic = format!("--rate {rate} --arrivals random --patience 2s --duration 60s");
        let lead = mean_lead(&setup(""), &format!("{scenario} {traffic}")).await;
        assert!(lead > -2.0, "{scenario}: {lead}");
    }
}

#[tokio::test]
async fn traffic_that_nearly_fills_an_announced_sliding_window_is_served() {
    let scenario = "--scenario throttled:1h,limiter=sliding,announces=true,start=0s";
    for (load, condition) in [
        ("limit=100 --rate 90 --latency 200ms..400ms --duration 50s", "served>=99.9%"),
        ("limit=434 --rate 374 --latency 240ms..480ms --duration 30s", "added_latency_p50<=150ms"),
    ] {
        let args = format!("{scenario},{load} --arrivals random --expect {condition}");
        let (code, output) = simulate(&setup(""), &args).await;
        assert_eq!(code, 0, "{load}: {output}");
    }
}

#[tokio::test]
async fn a_window_whose_size_is_not_known_holds_no_newcomer_after_its_reset() {
    let callers = "latency = '2s'\npatience = '3s'\ncallers = [
        { rate = 400, duration = '100ms', headers.authorization = 'earlier' },
        { rate = 10, start = '3s', duration = '100ms' },
        { rate = 300, start = '12s', duration = '100ms' }]";
    let limit = "limit = 40, window = '10s', latency = '5ms', announces = true, retry_after = 'reset'";

    let [retryd, direct, _] = callers_meet_limit(callers, limit).await;

    assert_within(&retryd, "served", figure(&direct, "served")..=100.0);
}

#[tokio::test]
async fn a_short_outage_under_light_traffic_is_not_taken_for_a_limit() {
    for reply in ["status=503", "status=429,retry_after=1s"] {
        for rate in [1, 3] {
            let args = format!("blip,{reply} --rate {rate} --methods GET --patience 5s");

            let [retryd, ..] = three_ways(&setup(""), &args).await;

            assert_within(&retryd, "served", 100.0..=100.0);
        }
    }
}

/// Four calls are usually in flight, and the upstream refuses for good whatever goes beyond twelve.
async fn outage_at_an_upstream_with_little_room(patience: &str) -> [Value; 3] {
    let world = format!(
        "duration = '1m'\nrate = 20\nmethods = 'GET'\nlatency = '200ms'\npatience = '{patience}'\nfaults = [
        {{ kind = 'blip' }}, {{ kind = 'concurrency', start = '0s', duration = '1h', limit = 12, status = 400 }}]"
    );
    three_ways(&setup("").file("world.toml", world), "world.toml").await
}

#[tokio::test]
async fn a_backlog_at_most_doubles_the_calls_in_flight() {
    let [patient, ..] = outage_at_an_upstream_with_little_room("20s").await;
    let [impatient, ..] = outage_at_an_upstream_with_little_room("3s").await;

    assert_within(&patient, "served", 100.0..=100.0);
    assert_eq!(impatient["outcomes"]["permanent"], Value::Null);
}

#[tokio::test]
async fn a_backlog_is_served_beside_a_burst_and_beside_a_lasting_rise_in_traffic() {
    for (others, longest_wait) in
        [("rate = 2000, start = '12s', duration = '500ms'", 8.0), ("rate = 100, start = '14s'", 14.0)]
    {
        let world = format!(
            "duration = '30s'\nmethods = 'GET'\nlatency = '100ms'\nfaults = [{{ kind = 'blip' }}]
            callers = [{{ rate = 10 }}, {{ {others} }}]"
        );

        let [retryd, ..] = three_ways(&setup("").file("world.toml", world), "world.toml").await;

        assert_within(&retryd, "served", 100.0..=100.0);
        assert_within(&retryd, "added_latency_max", 0.0..=longest_wait);
    }
}

#[tokio::test]
async fn retries_are_held_back_at_a_slow_limit_that_counts_them() {
    let limit = "limit=5,window=10s,limiter=sliding,counts_refused=true,retry_after=10s";
    let traffic = "--rate 0.4 --arrivals random --methods GET --duration 330s";

    let lead = mean_lead(&setup(""), &format!("throttled-no-wait:1h,start=0s,{limit} {traffic}")).await;

    // Those sent before it is learned still cost callers, but unchecked retries cost over 40 points.
    assert!(lead > -30.0, "{lead}");
}

#[tokio::test]
async fn chance_refusals_under_light_traffic_are_not_taken_for_a_slow_limit() {
    for status in [429, 503] {
        let fault = format!("flaky:1h,start=0s,share=0.3,retry_after=2s,status={status}");
        let traffic = "--rate 0.5 --arrivals random --methods GET --duration 330s";

        let lead = mean_lead(&setup(""), &format!("{fault} {traffic}")).await;

        assert!(lead > 27.0, "{status}: {lead}");
    }
}

#[tokio::test]
async fn light_traffic_before_a_spell_of_named_waits_is_no_limit_on_what_comes_after() {
    for (rate, share) in [(1.5, 1.0), (0.5, 1.0), (0.5, 0.6)] {
        let world = format!(
            "duration = '130s'\nmethods = 'GET'\narrivals = 'random'\npatience = '4s'
            callers = [{{ rate = {rate} }}, {{ rate = 30, start = '102s' }}]
            [[faults]]\nkind = 'flaky'\nshare = {share}\nstatus = 429\nretry_after = '10s'\nstart = '30s'\nduration = '70s'"
        );

        let lead = mean_lead(&setup("").file("world.toml", world), "world.toml").await;

        assert!(lead > -2.0, "{rate} a second, {share} refused: {lead}");
    }
}
