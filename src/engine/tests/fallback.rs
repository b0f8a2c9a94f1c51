//! The timing of lookups and fallbacks.

use bytes::Bytes;
use http::Method;
use tokio::time::{Instant, timeout};

use super::world::{World, get, hang, secs, simulate, status};
use crate::call::Call;
use crate::engine::{Journal, Overrides, RequestContext};
use crate::policy::Outcome;
use crate::policy::request::Progress;
use crate::telemetry::RequestTrace;

const VERIFY: &str = "verify = { path = '/find/{$.ref}', settle = '5s', found.json.'$[0]'.exists = true, absent.json.'$[0]'.exists = false }";

fn order() -> Call {
    Call { method: Method::POST, payload: Bytes::from(r#"{"ref": "a/1"}"#).into(), ..get("/orders") }
}

#[test]
fn a_write_that_commits_late_is_found_and_not_repeated() {
    simulate(async {
        let world = World::new(VERIFY, 1, |hit| match hit.path.as_str() {
            "/find/a%2F1" => status(200).body(if hit.at < 34.0 { "[]" } else { "[1]" }),
            _ => hang(),
        });
        let ended = world.call(order()).await;
        assert_eq!((ended.outcome, ended.attempts), (Outcome::Verified, 1));
        assert_eq!(Vec::from_iter(world.hits().iter().map(|hit| hit.at.round())), [0.0, 30.0, 35.0]);
    });
}

#[test]
fn an_absent_write_is_sent_again_only_after_it_has_settled_and_its_named_wait() {
    for (named, earliest) in [(0, 5.0), (9, 9.0)] {
        simulate(async move {
            let world = World::new(VERIFY, 1, move |hit| match hit.method {
                Method::GET => status(200).body("[]"),
                _ => status(if hit.at < 1.0 { 500 } else { 201 }).header("retry-after", named),
            });
            let ended = world.call(order()).await;
            assert_eq!((ended.outcome, ended.attempts), (Outcome::Success, 2));
            assert!((earliest..earliest + 1.0).contains(&world.hits()[3].at));
        });
    }
}

#[test]
fn a_lookup_that_fails_or_cannot_wait_for_the_settling_leaves_the_outcome_unknown() {
    for (settings, code, body) in
        [("", 500, "[]"), ("", 401, "{}"), ("", 200, "<html>"), ("timeouts.total = '4s'", 200, "[]")]
    {
        simulate(async move {
            let world = World::new(&format!("{VERIFY}\n{settings}"), 1, move |hit| {
                if hit.method == Method::GET { status(code).body(body) } else { status(500) }
            });
            let ended = world.call(order()).await;
            assert_eq!((ended.outcome, ended.attempts), (Outcome::Unknown, 1), "{code} {body}");
        });
    }
}

#[test]
fn after_its_head_start_a_read_races_the_fallback_and_a_write_does_not() {
    let settings =
        "fallback = [{ upstream = 'spare', after = '2s' }]\n[upstreams.spare]\nurl = 'http://spare.test'";
    for (method, spare_code, took, calls) in
        [(Method::GET, 200, 2.0, 2), (Method::GET, 404, 10.0, 2), (Method::PUT, 200, 10.0, 1)]
    {
        simulate(async move {
            let world = World::new(settings, 1, move |hit| match hit.headers["host"] == "spare.test" {
                true => status(spare_code),
                false => status(200).after(10.0),
            });
            let ended = world.call(Call { method, ..get("/") }).await;
            assert_eq!((ended.outcome, ended.took.round(), ended.attempts), (Outcome::Success, took, calls));
        });
    }
}

#[test]
fn with_a_fallback_nobody_sits_out_a_pause_or_an_outage() {
    let settings = "fallback = ['spare']\n[upstreams.spare]\nurl = 'http://spare.test'";
    for (code, most_calls) in [(429, 1), (503, 20)] {
        simulate(async move {
            let world = World::new(settings, 1, move |hit| {
                status(if hit.headers["host"] == "spare.test" { 200 } else { code }).header("retry-after", 9)
            });
            let results = world.traffic(50.0, 3.0, |_| get("/")).await;
            assert!(results.iter().all(|ended| ended.outcome == Outcome::Success && ended.took < 0.01));
            assert!(world.hits().len() - results.len() <= most_calls);
        });
    }
}

#[test]
fn a_second_lookup_keeps_the_wait_that_the_first_was_told() {
    simulate(async {
        let world = World::new(&format!("{VERIFY}\nretry.max_attempts = 1"), 1, |hit| match hit.method {
            Method::GET if hit.at < 1.0 => status(503).header("retry-after", 20),
            Method::GET => status(200).body("[1]"),
            _ => status(500),
        });
        assert_eq!(world.call(order()).await.outcome, Outcome::Verified);
        assert_eq!(Vec::from_iter(world.hits().iter().map(|hit| hit.at.round())), [0.0, 0.0, 20.0]);
    });
}

#[test]
fn a_writes_named_wait_is_in_the_journal_before_its_lookups_begin() {
    struct Saved(Progress);

    impl Journal for Saved {
        async fn record_waiting(&mut self, progress: &Progress) {
            self.0 = progress.clone();
        }
    }

    simulate(async {
        let world = World::new(VERIFY, 1, |hit| match hit.method {
            Method::GET => hang(),
            _ => status(500).header("retry-after", 20),
        });
        let (target, call) = (&world.destinations["api"].default, order());
        let limits = Overrides::default().limits(&target.route.policy, Instant::now());
        let (mut progress, mut saved) = (Progress::default(), Saved(Progress::default()));
        let trace = RequestTrace::new(None);
        let run = world.engine.run(target, &call, limits, &mut progress, &mut saved, &trace);
        assert!(timeout(secs(1.0), run).await.is_err());
        assert!(saved.0.not_before.is_some() && saved.0.write.is_in_doubt());
    });
}

#[test]
fn a_callers_timeout_covers_the_request_and_all_its_fallbacks() {
    let settings = "fallback = ['b', 'c']
        [upstreams.b]\nurl = 'http://b.test'\n[upstreams.c]\nurl = 'http://c.test'\n[defaults]\ntimeouts.total = '4s'";
    for (timeout, took, attempts) in
        [(None, 12.0, 3), (Some(10.0), 10.0, 3), (Some(6.0), 6.0, 2), (Some(1.0), 1.0, 1)]
    {
        simulate(async move {
            let (world, call) = (World::new(settings, 1, |_| hang()), get("/"));
            let overrides = Overrides { timeout: timeout.map(secs), ..Overrides::default() };
            let trace = RequestTrace::new(None);
            let request = RequestContext::new(&world.destinations["api"].default, &call, &trace, overrides);

            let served = world.engine.serve(&request, &world.destinations).await;

            assert_eq!((request.began.elapsed().as_secs_f64().round(), served.attempts), (took, attempts));
        });
    }
}
