//! The reply alone, and the log alone, say why a request was slow or refused.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::*;

/// Each entry's duration and description, by name.
fn server_timing(answer: &Answer) -> BTreeMap<String, (f64, String)> {
    let own = answer.headers.get_all("server-timing").iter().next_back().expect("Server-Timing");
    let list: sfv::List = sfv::Parser::new(own.as_bytes()).parse().unwrap();
    let entry = |entry: &sfv::ListEntry| {
        let sfv::ListEntry::Item(item) = entry else { panic!("{own:?}") };
        let value = |name| item.params.iter().find(|(key, _)| key.as_str() == name).unwrap().1;
        let (duration, about) = (value("dur").as_decimal().unwrap(), value("desc").as_string().unwrap());
        (item.bare_item.as_token().unwrap().to_string(), (duration.into(), about.to_string()))
    };
    list.iter().map(entry).collect()
}

async fn line_of(proxy: &Proxy, message: &str, id: &str) -> Value {
    let find = || proxy.events(message).into_iter().find(|line| line["request_id"] == id);
    eventually("the closing line", async || find().is_some()).await;
    let line = find().unwrap();
    let parts =
        line.as_object().unwrap().iter().filter(|(name, _)| name.ends_with("_ms") && *name != "elapsed_ms");
    assert_eq!(parts.map(|(_, millis)| millis.as_u64().unwrap()).sum::<u64>(), line["elapsed_ms"], "{line}");
    line
}

async fn closing_line(proxy: &Proxy, answer: &Answer) -> Value {
    line_of(proxy, "request", answer.header("retryd-request-id").expect("a request id")).await
}

async fn assert_waited(proxy: &Proxy, answer: &Answer, source: &str, cause: &str) {
    let (line, timing) = (closing_line(proxy, answer).await, server_timing(answer));
    let (millis, about) =
        timing.get(&format!("retryd-{source}")).unwrap_or_else(|| panic!("no {source} in {timing:?}"));
    assert_contains(about, cause);
    assert_contains(line["waited_for"].as_str().unwrap(), cause);
    assert!(
        *millis >= 100.0 && (line[format!("{source}_ms")].as_f64().unwrap() - millis).abs() <= 1.1,
        "{line} {timing:?}"
    );
}

async fn logging_waits(url: &str, policy: &str) -> Proxy {
    Setup::to(url, policy).config("log.slow = '100ms'").start().await
}

#[tokio::test]
async fn each_wait_for_a_retry_is_named() {
    let verify = "verify = { path = '/found', settle = '2s', found.status = 200, absent.status = 404 }";
    let probing = "circuit = { failures = 1, hold = '1m', probe_interval = '2s' }";
    for (first, policy, source, cause) in [
        (status(408), "retry = { base = '200ms', jitter = 'none' }", "backoff", "backoff"),
        (status(429).header("retry-after", "1"), "", "retry_after", "that the upstream named"),
        (status(503).header("retry-after", "0"), probing, "circuit", "to recover"),
        (Reply::close(), verify, "settle", "verify.settle"),
    ] {
        let mock = Mock::start(move |call| match call.index {
            0 => first.clone(),
            _ => status(if call.path() == "/found" { 404 } else { 200 }).header("server-timing", "db;dur=1"),
        });
        let proxy = Proxy::to(&mock.url, policy).await;

        let answer = proxy.post("/up/x").await;

        assert_eq!(
            (answer.summary(), answer.header("server-timing")),
            ((200, "success", 2), Some("db;dur=1"))
        );
        assert_waited(&proxy, &answer, source, cause).await;
        assert!(server_timing(&answer)["retryd-upstream"].1.ends_with(", 200"));
    }
}

#[tokio::test]
async fn each_wait_before_a_first_attempt_is_named() {
    let used_up = status(200).header("ratelimit-remaining", "0").header("ratelimit-reset", "3");
    for (first, policy, source, cause) in [
        (status(200), "limits.rate = '1/3s'", "rate_limit", "limits.rate"),
        (used_up, "", "rate_limit", "announced"),
        (status(429).header("retry-after", "3"), "retry.max_attempts = 1", "rate_limit", "a pause"),
    ] {
        let mock = Mock::script([first, status(200)]);
        let proxy = logging_waits(&mock.url, policy).await;
        proxy.get("/up/x").await;

        let answer = proxy.get("/up/x").await;

        assert_eq!(answer.summary(), (200, "success", 1));
        assert_waited(&proxy, &answer, source, cause).await;
    }
}

#[tokio::test]
async fn so_are_waits_for_a_token_the_callers_body_and_the_store() {
    let (api, issuer) = (
        Mock::script([status(200)]),
        Mock::script([status(200).body(r#"{"access_token": "t"}"#).after(ms(300))]),
    );
    let auth = format!(
        "auth = {{ type = 'oauth2', token_url = '{}', client_id = 'a', client_secret = 'b' }}",
        issuer.url
    );
    let proxy = Setup::to(&api.url, &auth).config("log.slow = '100ms'\n[queue]").start().await;
    assert_waited(&proxy, &proxy.get("/up/x").await, "credentials", "a token").await;

    let mut caller = Wire::connect(proxy.address()).await;
    caller.send("PUT /up/x HTTP/1.1\r\nHost: a\r\nX-Request-Id: slow\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n").await;
    caller.head().await;
    sleep(ms(200)).await;
    caller.send("x").await;
    assert_contains(&caller.head().await, "retryd-body;dur=");
    assert!(line_of(&proxy, "request", "slow").await["body_ms"].as_u64() >= Some(200));

    let store = rusqlite::Connection::open(proxy.path("retryd.db")).unwrap();
    store.busy_timeout(ms(30_000)).unwrap();
    store.execute_batch("BEGIN IMMEDIATE").unwrap();
    let queued = proxy.enqueue("/up/x").start();
    proxy.await_events("the queue's store is failing", 1).await;
    drop(store);
    assert_waited(&proxy, &queued.await, "store", "store").await;
}

#[tokio::test]
async fn a_wait_for_a_slot_is_told_whether_it_is_served_refused_or_abandoned() {
    let latch = Latch::default();
    let mock = Mock::script([status(200).after(&latch)]);
    let proxy = logging_waits(&mock.url, "limits = { concurrency = 1, waiting = 2 }").await;
    let first = proxy.get("/up/x").start();
    mock.await_hits(1).await;

    let late = proxy.get("/up/x").header("retryd-timeout", "300ms").await;
    let (served, leaves) =
        (proxy.get("/up/x").start(), proxy.put("/up/x/1").header("x-request-id", "left").start());
    proxy.expect_metric("retryd_waiting", 2).await;
    let shed = proxy.get("/up/x").header("retryd-priority", "background").await;
    sleep(ms(150)).await;
    drop(leaves);
    let left = line_of(&proxy, "request", "left").await;
    latch.release();

    for (answer, reason) in
        [(&late, "a free slot of limits.concurrency"), (&shed, "the line was full (limits.waiting)")]
    {
        assert_contains(&answer.problem(), reason);
        assert_contains(closing_line(&proxy, answer).await["reason"].as_str().unwrap(), reason);
    }
    assert_eq!(json!([left["outcome"], left["method"], left["path"]]), json!(["cancelled", "PUT", "/x/*"]));
    assert!(left["admission_ms"].as_u64() >= Some(150));
    assert_waited(&proxy, &served.await, "admission", "limits.concurrency").await;
    let first = first.await;
    assert_eq!((first.header("server-timing"), first.header("retryd-request-id")), (None, None));
    let page = proxy.admin("GET", "/upstreams/up").await;
    assert!(
        ["PUT /x/*", "Request id left", "waited longest for a free slot"]
            .iter()
            .all(|part| page.text().contains(part))
    );
}

#[tokio::test]
async fn fallbacks_share_one_id_and_one_line() {
    let (own, spare) = (Mock::script([Reply::reset()]), Mock::script([status(503), status(200)]));
    let proxy = Setup::to(&own.url, "fallback = 'spare'\nretry.max_attempts = 1")
        .config(&format!("upstreams.spare.url = '{}'", spare.url))
        .start()
        .await;

    let answer = proxy.get("/up/x").await;

    let (line, results) = (closing_line(&proxy, &answer).await, "up reset, spare 503, spare 200");
    assert_eq!(json!([line["results"], line["answered_by"], line["attempt"]]), json!([results, "spare", 3]));
    assert_eq!(server_timing(&answer)["retryd-upstream"].1, results);
    assert!(
        proxy
            .await_events("attempt", 3)
            .await
            .iter()
            .all(|attempt| attempt["request_id"] == line["request_id"])
    );
}

#[tokio::test]
async fn a_run_is_told_under_its_deliverys_id() {
    let mock = Mock::script([status(422)]);
    let proxy = Proxy::queueing(&mock.url, "").await;

    let id = proxy.enqueue("/up/x").await.id();

    let line = line_of(&proxy, "delivery", &id).await;
    assert_eq!(json!([line["status"], line["next"]]), json!([422, "needs attention: permanent"]));
    assert_eq!(proxy.events("attempt")[0]["request_id"], id);
}

#[tokio::test]
async fn a_healthy_request_has_a_line_only_if_all_are_asked_for() {
    for (requests, lines) in [("notable", 1), ("all", 101)] {
        let mock = Mock::script([status(200)]);
        let proxy = Setup::to(&mock.url, "").config(&format!("log.requests = '{requests}'")).start().await;
        all((0..100).map(|_| proxy.get("/up/x").start()).collect()).await;

        let refused = proxy.get("/up/x").header("retryd-timeout", "soon").await;

        assert_contains(
            closing_line(&proxy, &refused).await["reason"].as_str().unwrap(),
            "retryd-timeout must be",
        );
        assert_eq!(proxy.events("request").len(), lines);
    }
}

#[tokio::test]
async fn an_outage_is_summarised_with_counts_and_hides_no_other_line() {
    const FLOOD: u64 = 2000;
    let mock = Mock::script([status(503)]);
    let circuit =
        "circuit = { failures = 1, hold = '0s', probe_interval = '10m', max_probe_interval = '10m' }";
    let (began, mut proxy) = (std::time::Instant::now(), Proxy::to(&mock.url, circuit).await);
    let mut caller = Wire::connect(proxy.address()).await;
    for _ in 0..FLOOD {
        assert_eq!(caller.exchange("GET /up/x HTTP/1.1\r\nHost: proxy\r\n\r\n").await, 503);
    }

    let rare = proxy.get("/up/x").header("retryd-mode", "later").await;

    closing_line(&proxy, &rare).await;
    proxy.signal("TERM");
    proxy.exit().await;
    let lines = proxy.events("request").len() as u64;
    let counted: u64 =
        proxy.events("more requests like this").iter().map(|line| line["count"].as_u64().unwrap()).sum();
    assert!(lines <= 55 + began.elapsed().as_secs(), "{lines} lines");
    assert_eq!(lines + counted, FLOOD + 1);
}

#[tokio::test]
async fn a_misspelled_header_is_named_in_the_reply() {
    let mock = Mock::script([status(200)]);
    let proxy = Proxy::to(&mock.url, "").await;
    let request = || proxy.get("/up/x").header("retryd-max-attempts", "2");

    let answer = request()
        .header("Retryd-Timout", "1s")
        .header("Retryd-Timout", "2s")
        .header("Retryd-Attempts", "1")
        .await;

    assert_eq!(answer.header("retryd-ignored"), Some("retryd-timout, retryd-attempts"));
    assert_eq!(request().await.header("retryd-ignored"), None);
}

#[tokio::test]
async fn an_upstream_that_is_passed_over_is_named_with_the_cause() {
    let (own, spare) = (Mock::script([status(503)]), Mock::script([status(200)]));
    let policy =
        "fallback = 'spare'\ncircuit = { failures = 1, probe_interval = '10m', max_probe_interval = '10m' }";
    let proxy =
        Setup::to(&own.url, policy).config(&format!("upstreams.spare.url = '{}'", spare.url)).start().await;
    proxy.get("/up/x").await;

    let answer = proxy.get("/up/x").await;

    assert_eq!(answer.summary(), (200, "success", 1));
    let skipped = answer.header("retryd-skipped").unwrap();
    assert_contains(skipped, "\"up\";reason=\"circuit_open");
    assert_eq!(closing_line(&proxy, &answer).await["skipped"], skipped);
}
