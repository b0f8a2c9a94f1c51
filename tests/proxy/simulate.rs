//! `retryd simulate`.

mod admission;

use std::ops::RangeInclusive;

use serde_json::{Value, json};

use crate::support::*;

const API: &str = "[upstreams.api]\nurl = 'http://127.0.0.1:9'\n";

fn setup(policy: &str) -> Setup {
    Setup::bare().file("retryd.toml", format!("{API}{policy}"))
}

async fn simulate(setup: &Setup, args: &str) -> (i32, String) {
    setup.run(&["simulate"].into_iter().chain(args.split(' ')).collect::<Vec<_>>()).await
}

/// Runs at a low rate, and requires each of `conditions`.
async fn expect(setup: &Setup, args: &str, conditions: &str) -> String {
    let conditions = conditions.replace(' ', " --expect ");
    let (code, output) = simulate(setup, &format!("--rate 10 --scenario {args} --expect {conditions}")).await;
    assert_eq!(code, 0, "{args}: {output}");
    output
}

async fn json(setup: &Setup, args: &str) -> Value {
    let (code, output) = simulate(setup, &format!("{args} --json")).await;
    assert_eq!(code, 0, "{args}: {output}");
    serde_json::from_str(&output).unwrap()
}

/// The runs of retryd, the direct call and the retry loop, which must have had the same number of callers.
async fn three_ways(setup: &Setup, args: &str) -> [Value; 3] {
    let runs = json(setup, &format!("--baselines --scenario {args}")).await["runs"].take();
    let runs: [Value; 3] = serde_json::from_value(runs).unwrap();
    assert_eq!([&runs[1]["config"], &runs[2]["config"]], ["direct call", "retry loop"]);
    assert!(runs.iter().all(|run| figure(run, "requests") == figure(&runs[0], "requests")), "{args}");
    runs
}

/// Ten GETs a second meet one fault from the start.
async fn reads_meet(fault: &str, flags: &str) -> [Value; 3] {
    three_ways(&setup(""), &format!("{fault},start=0s --rate 10 --methods GET {flags}")).await
}

fn figure(run: &Value, name: &str) -> f64 {
    run["figures"][name].as_f64().unwrap()
}

#[track_caller]
fn assert_within(run: &Value, name: &str, range: RangeInclusive<f64>) {
    let value = figure(run, name);
    assert!(range.contains(&value), "{}: {name} is {value}, outside {range:?}", run["config"]);
}

#[tokio::test]
async fn each_built_in_scenario_has_its_effect() {
    for (scenario, conditions) in [
        ("flaky --methods GET", "served>=99% calls_per_request>1.05"),
        ("blip --methods GET", "served=100% added_latency_max>1s time_to_recover<5s"),
        ("outage --methods GET", "served<25% calls_per_request<0.3 time_to_recover<=30s"),
        ("refused", "served<70% unknown=0"),
        ("throttled:10s,limit=5", "served>98% added_latency_max>1s"),
        ("throttled:10s,limit=5,start=0s --duration 4s", "served=100% added_latency_max>1s"),
        ("throttled-no-wait:10s,limit=5,limiter=bucket", "calls_per_request>1 added_latency_max>1s"),
        ("slow", "served=100% calls_per_request=1 added_latency_max=9950ms"),
        ("slow --patience 1s", "served<70%"),
        ("hang", "served<100% unknown>0"),
        ("reset", "unknown>0 duplicates=0"),
        ("invalid-credential", "served<60% amplification=1"),
        ("quota", "served<100%"),
        ("write-timeout", "unknown>0 duplicates=0"),
    ] {
        expect(&setup(""), scenario, conditions).await;
    }
}

#[tokio::test]
async fn the_policy_decides_what_becomes_of_a_lost_reply() {
    let verify =
        "verify = { path = '/find/{$.ref}', settle = '1s', found.status = 200, absent.status = 404 }";
    expect(&setup("safe_to_repeat = true"), "reset", "duplicates>0 unknown=0").await;
    expect(&setup(""), "reset --keyed 1", "duplicates=0 unknown=0").await;
    assert_contains(&expect(&setup(verify), "write-timeout", "duplicates=0 served=100%").await, "verified");
}

#[tokio::test]
async fn presets_and_fallbacks_apply() {
    let spare = "fallback = 'spare'\n[upstreams.spare]\nurl = 'http://127.0.0.1:10'";
    expect(&setup(spare), "refused --upstream api", "served=100%").await;
    expect(&setup(spare), "refused,upstream=spare --upstream api", "calls_per_request=1").await;
    assert_contains(&expect(&setup("preset = 'openai'"), "quota", "amplification=1").await, "\n  quota");
}

#[tokio::test]
async fn the_queue_outlasts_an_outage_without_touching_its_store() {
    // Opening this store would fail.
    let queued = setup("mode = 'queue'\n[queue]\nstore = 'no/such/folder/retryd.db'");
    expect(
        &queued,
        "outage:30s --duration 50s",
        "completed>=99% needs_attention<=3 duplicates=0 still_queued=0",
    )
    .await;
    expect(&queued, "outage:1h --duration 20s --drain 1m", "served=100% still_queued>=97 needs_attention<=3")
        .await;
    expect(&queued, "invalid-credential:5s --duration 20s", "needs_attention=50").await;
    expect(&setup(""), "refused:30s --mode try_first", "served=100% completed=100%").await;
}

#[tokio::test]
async fn a_seed_always_gives_the_same_output() {
    let run =
        async |seed| simulate(&setup(""), &format!("-s flaky:5s --rate 10 --json --seed {seed}")).await.1;
    let runs = |output: &str| serde_json::from_str::<Value>(output).unwrap()["runs"].clone();

    let first = run(1).await;

    assert_eq!(first, run(1).await);
    assert_ne!(runs(&first), runs(&run(2).await));
}

#[tokio::test]
async fn two_policies_meet_the_same_scenario_file() {
    // At this rate the example alone has nothing that a retry could mend.
    const FLAKY: &str = "[[faults]]\nkind = 'flaky'\n";
    let folder = tempfile::tempdir().unwrap();
    let chart = folder.path().join("out.svg");
    let setup = setup("").file("once&.toml", format!("{API}retry.max_attempts = 1")).file(
        "example.toml",
        format!("{}{FLAKY}", include_str!("../../config/scenarios/bad-afternoon.toml")),
    );
    let args = format!("-s example.toml --rate 1 --compare once&.toml --json --chart {}", chart.display());

    let (code, output) = simulate(&setup, &args).await;

    assert_eq!(code, 0, "{output}");
    let runs = &serde_json::from_str::<Value>(&output).unwrap()["runs"];
    let served = |run: usize| runs[run]["figures"]["served"].as_f64().unwrap();
    assert!(served(0) > served(1), "{output}");
    assert_eq!(runs[1]["figures"]["requests"], 1800);
    let chart = std::fs::read_to_string(chart).unwrap();
    assert_contains(&chart, "once&amp;.toml");
    assert_eq!(chart.matches("<polyline").count(), 4);
}

#[tokio::test]
async fn a_direct_call_tries_once_and_the_retry_loop_four_times() {
    let [retryd, direct, retry_loop] = reads_meet("flaky:2m,share=0.5", "--duration 100s").await;

    assert_eq!(figure(&direct, "calls_per_request"), 1.0);
    assert_within(&direct, "served", 45.0..=55.0);
    // One caller in 16 fails four times, and the calls come to 1 + 1/2 + 1/4 + 1/8.
    assert_within(&retry_loop, "served", 91.0..=96.5);
    assert_within(&retry_loop, "calls_per_request", 1.77..=1.98);
    assert!(figure(&retryd, "served") > figure(&direct, "served"));
}

#[tokio::test]
async fn the_retry_loop_honours_retry_after() {
    let [_, _, retry_loop] = reads_meet("outage,retry_after=5s", "--duration 1s").await;

    assert_eq!(figure(&retry_loop, "calls_per_request"), 4.0);
    // It waits 5 s three times, with up to 2.8 s of backoff in all.
    assert_within(&retry_loop, "added_latency_p50", 15.0..=18.0);
}

#[tokio::test]
async fn the_retry_loop_repeats_only_what_is_safe_and_may_help() {
    for (fault, keyed, calls) in [("reset", 0, 1.0), ("reset", 1, 4.0), ("invalid-credential", 1, 1.0)] {
        let args = format!("{fault},start=0s,share=1 --rate 10 --duration 1s --methods POST --keyed {keyed}");

        let [_, _, retry_loop] = three_ways(&setup(""), &args).await;

        assert_eq!(figure(&retry_loop, "calls_per_request"), calls, "{args}");
        assert_eq!(figure(&retry_loop, "duplicates"), 0.0, "{args}");
    }
}

#[tokio::test]
async fn each_model_refuses_the_share_of_direct_calls_that_its_arithmetic_gives() {
    for (fault, flags, served) in [
        ("flapping", "--duration 10s", 50.0),
        ("flapping,on=1s,off=4s", "--duration 10s", 80.0),
        ("refused,on=3s,off=2s", "--duration 10s", 40.0),
        // Each of two places serves one caller in five.
        ("concurrency,limit=2", "--duration 10s --latency 450ms", 40.0),
        ("concurrency,limit=5", "--duration 10s --latency 450ms", 100.0),
        ("throttled,limit=20,window=5s", "--duration 10s", 40.0),
        // Each caller waits 100 ms longer than the last, so only the first 20 are answered within 2 s.
        ("backlog,limit=5", "--duration 10s --patience 2s", 20.0),
        ("backlog,limit=10", "--duration 10s --patience 2s", 100.0),
    ] {
        let [_, direct, _] = reads_meet(fault, flags).await;

        assert_eq!(figure(&direct, "served"), served, "{fault}");
    }
}

#[tokio::test]
async fn retries_keep_a_collapsed_upstream_down() {
    let [_, direct, retry_loop] = reads_meet("collapse,limit=20,stall=2s", "--duration 10s").await;

    // It refuses for the second half of the stall, and for the second that it needs to catch up.
    assert_within(&direct, "served", 78.0..=82.0);
    assert_within(&retry_loop, "served", 0.0..=30.0);
}

#[tokio::test]
async fn a_backlog_and_a_slow_refusal_add_latency() {
    let [_, behind, _] = reads_meet("backlog,limit=5", "--duration 10s").await;
    let [_, refused, _] = reads_meet("outage,latency=2s", "--duration 1s").await;

    assert_eq!([figure(&behind, "served"), figure(&behind, "added_latency_max")], [100.0, 9.9]);
    assert_eq!([figure(&refused, "served"), figure(&refused, "added_latency_p50")], [0.0, 1.95]);
}

#[tokio::test]
async fn a_rate_limit_can_name_the_wait_until_its_reset() {
    let fault = "throttled,limit=30,window=20s,retry_after=reset";

    let [_, direct, retry_loop] = reads_meet(fault, "--duration 5s").await;

    assert_eq!(figure(&direct, "served"), 60.0);
    // Each of the 20 who were refused needs one retry, in the next window.
    assert_eq!([figure(&retry_loop, "served"), figure(&retry_loop, "calls_per_request")], [100.0, 1.4]);
    assert_within(&retry_loop, "added_latency_max", 17.0..=17.5);
}

#[tokio::test]
async fn random_arrivals_bunch_up_at_the_same_mean_rate() {
    let flags = "--duration 100s --latency 90ms --arrivals";

    let [_, even, _] = reads_meet("concurrency:2m,limit=1", &format!("{flags} even")).await;
    let [_, random, _] = reads_meet("concurrency:2m,limit=1", &format!("{flags} random")).await;

    assert_eq!([figure(&even, "requests"), figure(&even, "served")], [1000.0, 100.0]);
    assert_within(&random, "requests", 900.0..=1100.0);
    // Erlang's loss formula for one place gives 1 / (1 + 0.9).
    assert_within(&random, "served", 47.0..=58.0);
}

#[tokio::test]
async fn a_range_is_drawn_evenly_on_a_log_scale() {
    let [_, latency, _] = reads_meet("flaky,share=0", "--duration 100s --latency 10ms..1s").await;
    let [_, patience, _] = reads_meet("slow:2m,latency=2s", "--duration 100s --patience 1s..4s").await;

    // The median is 100 ms, and added latency counts from the low end.
    assert_within(&latency, "added_latency_p50", 0.065..=0.12);
    assert_within(&latency, "added_latency_max", 0.9..=0.99);
    assert_within(&patience, "served", 45.0..=55.0);
}

#[tokio::test]
async fn a_fault_strikes_only_the_callers_that_it_names() {
    let scenario = "rate = 10\nduration = '10s'\nmethods = 'GET'
        callers = [
          { name = 'reports', share = 0.2, path = '/reports/{n}' },
          { name = 'items', share = 0.8 },
          { name = 'a burst with a name longer than any figure', rate = 50, start = '4s', duration = '2s' },
        ]
        faults = [{ kind = 'outage', start = '0s', callers = 'reports' }]";
    let setup = setup("").file("groups.toml", scenario);

    let [_, direct, _] = three_ways(&setup, "groups.toml").await;
    let (_, text) = simulate(&setup, "-s groups.toml").await;

    assert_eq!([figure(&direct, "requests"), figure(&direct, "served")], [200.0, 90.0]);
    let expected =
        json!({ "reports": 0.0, "items": 100.0, "a burst with a name longer than any figure": 100.0 });
    assert_eq!(direct["served_by_name"], expected);
    let width = |label: &str| text.lines().find(|line| line.starts_with(label)).unwrap().len();
    assert_eq!(width("  a burst"), width("served"), "{text}");
}

#[tokio::test]
async fn the_benchmarks_worlds_give_the_baselines_what_real_sockets_do() {
    // The direct call's percentage served and the loop's calls per request, as `benches/outages` measures them.
    for (name, served, calls) in [
        ("random-429", 90.0, 1.11),
        ("throttled-tenant", 100.0, 1.52),
        ("throttled-id", 100.0, 1.11),
        ("failing-id", 100.0, 3.39),
        ("random-503", 15.0, 3.11),
        ("concurrency-503", 44.0, 3.03),
        ("concurrency-429", 79.0, 1.61),
        ("flapping", 51.0, 1.99),
        ("quiet-blips", 67.0, 2.0),
    ] {
        let file = format!("{}/config/scenarios/{name}.toml", env!("CARGO_MANIFEST_DIR"));
        let setup = setup("").file("world.toml", std::fs::read_to_string(file).unwrap());

        let [_, direct, retry_loop] = three_ways(&setup, "world.toml").await;

        let counted = direct["served_by_name"]["others"].as_f64().unwrap_or(figure(&direct, "served"));
        assert!((counted - served).abs() <= 5.0, "{name}: {counted}");
        assert_within(&retry_loop, "calls_per_request", 0.85 * calls..=1.15 * calls);
    }
}

#[tokio::test]
async fn a_world_prints_a_scenario_file_that_plays_the_same() {
    let (code, output) = simulate(&setup(""), "-s world --seed 10").await;
    assert_eq!(code, 0, "{output}");
    let setup = setup("").file("saved.toml", &output[output.find("\n# ").unwrap()..]);

    let drawn = three_ways(&setup, "world --seed 10").await;

    assert_eq!(drawn, three_ways(&setup, "saved.toml --seed 10").await);
    assert_ne!(drawn, three_ways(&setup, "world --seed 7").await);
}

#[tokio::test]
async fn a_survey_plays_the_world_of_each_seed_in_order() {
    // These two worlds are quiet, so they are quick to play.
    let (setup, args) = (setup(""), "--worlds 2 --seed 4");

    let survey = json(&setup, args).await;
    let (code, text) = simulate(&setup, args).await;

    assert_eq!(survey, json(&setup, args).await);
    let worlds = survey["worlds"].as_array().unwrap();
    assert_eq!(worlds.iter().map(|world| &world["seed"]).collect::<Vec<_>>(), [4, 5]);
    let [_, direct, _] = three_ways(&setup, "world --seed 4").await;
    assert!((worlds[0]["direct"]["served"].as_f64().unwrap() - figure(&direct, "served")).abs() < 1e-9);
    assert_eq!(code, 0, "{text}");
    assert_contains(&text, "a ban for going on (1)");
    assert_contains(&text, "Of 2 worlds");
}

#[tokio::test]
async fn an_unmet_expectation_fails_and_gives_the_figure() {
    let args = "-s outage:1h --duration 20s --rate 10 --expect served>=99% --expect time_to_recover<1h";

    let (code, output) = simulate(&setup(""), args).await;

    assert_eq!(code, 1, "{output}");
    assert_contains(&output, "expected served>=99%, but it is 50.00%");
    assert_contains(&output, "expected time_to_recover<1h, but it is not seen");
}

#[tokio::test]
async fn bad_input_names_the_place_and_what_is_allowed() {
    let strikes =
        |callers| format!("callers.name = 'shop'\nfaults = {{ kind = 'flaky', callers = {callers} }}");
    let setup = setup("")
        .file("bad.toml", "rate = 5\n[[faults]]\nkind = 'flaky'\nshare = 2")
        .file("misspelt.toml", strikes("'shops'"))
        .file("nobody.toml", strikes("[]"))
        .file("nameless.toml", "[[callers]]\nname = ''")
        .file("late.toml", "duration = '5s'\n[[callers]]\nstart = '5s'")
        .file("crowd.toml", "[[callers]]\n".repeat(101))
        .file("hasty.toml", format!("{API}timeouts = {{ attempt = '1s', total = '1s' }}"))
        .file("tagged.toml", format!("{API}headers.sec-websocket-version = '13'"));
    for (args, place, allowed) in [
        ("-s outgae", "--scenario", "Did you mean `outage`?"),
        ("-s outage:soon", "--scenario duration", "a duration"),
        ("-s slow,status=500", "--scenario status", "latency"),
        ("-s flaky,share", "--scenario", "KEY=VALUE"),
        ("-s flaky,upstream=nobody", "--scenario upstream", "api"),
        ("-s bad.toml", "bad.toml:4", "from 0 to 1"),
        ("-s missing.toml", "missing.toml", "cannot read"),
        ("-s flaky --duration 5s", "--duration", "`start`"),
        ("-s flaky --rate NaN", "--rate", "from 0.001"),
        ("-s flaky --methods GET=0", "--methods", "GET=80,POST=20"),
        ("-s flaky --path items", "--path", "starts with /"),
        ("-s flaky --upstream apj", "--upstream", "`api`"),
        ("-s flaky --expect calls<1", "--expect", "calls_per_request"),
        ("-s flaky --expect served", "--expect", "<="),
        ("-s flaky --expect served>0.99", "--expect", "99.5%"),
        ("-s outage:1y", "too large", "--rate"),
        ("-s outage:2h --mode queue", "too large", "500000"),
        ("-s outage:30d --rate 0.01 --mode queue", "too large", "7 days"),
        ("-s blip --rate 100000", "too large", "at once"),
        ("-s blip --rate 10000 -c hasty.toml -b", "--baselines", "at once"),
        ("-s flaky --rate -5", "--rate", "from 0.001"),
        ("-s flaky --arrivals poisson", "--arrivals", "even or random"),
        ("-s flaky --arrivals random --rate 0.001 --seed 2", "no caller arrived", "--rate"),
        ("-s flaky --latency 2s..1s", "--latency", "to a longer one"),
        ("-s flaky --patience 0s..1s", "--patience", "above zero"),
        ("-s flaky,on=1s", "--scenario", "`off` is missing"),
        ("-s flaky,retry_after=reset", "--scenario retry_after", "throttled"),
        ("-s flapping,off=0s", "--scenario off", "above zero"),
        ("-s concurrency,limit=0", "--scenario limit", "from 1 to"),
        ("-s collapse,limit=1", "--scenario limit", "from 2 to"),
        ("-s backlog,limit=1000001", "--scenario limit", "to 1000000"),
        ("-s throttled,window=1ns", "--scenario window", "too short"),
        ("-s flaky,callers=shop", "--scenario callers", "[[callers]]"),
        ("-s misspelt.toml", "misspelt.toml:2", "Did you mean `shop`?"),
        ("-s nobody.toml", "nobody.toml:2", "Name a group"),
        ("-s nameless.toml", "nameless.toml:2", "1 to 64 characters"),
        ("-s late.toml", "late.toml:2", "Lengthen `duration`"),
        ("-s crowd.toml", "crowd.toml:1", "at most 100"),
        ("-s flaky -c tagged.toml", "tagged.toml", "sec-websocket-version"),
        ("-s world --seed 2 --duration 1s", "world 2", "`start`"),
        ("--worlds 0", "--worlds", "1..=100000"),
        ("--worlds 1 --rate 5", "--worlds", "--rate"),
        ("--worlds 1 --seed 9 --upstream apj", "world 9", "`api`"),
    ] {
        let (code, output) = simulate(&setup, args).await;

        assert!(matches!(code, 1 | 2), "{args}: {output}");
        assert_contains(&output, place);
        assert_contains(&output, allowed);
    }
}
