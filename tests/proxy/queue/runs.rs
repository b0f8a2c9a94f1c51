//! What becomes of a delivery, for each way in which an upstream can answer.

use std::collections::HashSet;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use parking_lot::Mutex;
use serde_json::json;

use crate::support::*;

const QUOTA: &str = "rules = [{ status = [429], json = { '$.error.code' = 'spent' }, class = 'quota' }]";
const SPENT: &str = r#"{"error":{"code":"spent"}}"#;
const VARNISH: &str = "<title>503 Backend fetch failed</title>";
const HEROKU: &str = r#"<iframe src="//www.herokucdn.com/error-pages/application-error.html"></iframe>"#;
const RESEND: &str = "delivery.resend_503 = true";
const UNGUARDED: &str = "circuit.enabled = false\nbudget.enabled = false";

#[tokio::test]
async fn each_reply_leads_to_its_fate() {
    let wait = |seconds: &str| status(429).header("retry-after", seconds);
    let lost =
        "upstream connect error or disconnect/reset before headers. reset reason: connection termination";
    for (policy, key, first, fate, calls) in [
        ("", "", status(204), "delivered", 1),
        ("", "", status(200).body(payload(MIB)), "delivered", 1),
        ("", "", status(200).header("content-encoding", "gzip").body("not gzip"), "delivered", 1),
        ("", "", status(303).header("location", "/made"), "delivered", 1),
        ("", "", status(301).header("location", "/moved"), "permanent", 1),
        ("", "", status(307).header("location", "/moved"), "permanent", 1),
        ("", "", status(302).header("location", "/login"), "unknown", 1),
        ("", "k", status(302).header("location", "https://up.test/x"), "unknown", 1),
        ("rules = [{ status = [302], class = 'success' }]", "", status(302), "delivered", 1),
        ("", "", status(421), "delivered", 2),
        (RESEND, "", status(503).body(VARNISH), "unknown", 1),
        ("", "", status(503).header("retry-after", "0").body(VARNISH), "unknown", 1),
        (RESEND, "", status(503).then(ms(1500), VARNISH), "unknown", 1),
        (RESEND, "", status(503).header("server", "squid/5.7"), "unknown", 1),
        (RESEND, "", status(503).body(vec![b' '; MIB]), "delivered", 2),
        (RESEND, "", status(503).body(HEROKU), "unknown", 1),
        (
            RESEND,
            "",
            status(503).body(HEROKU.replace("application-error", "maintenance-mode")),
            "delivered",
            2,
        ),
        (RESEND, "", status(503).header("proxy-status", "edge; error=connection_terminated"), "unknown", 1),
        (RESEND, "", status(503).body("no healthy upstream"), "delivered", 2),
        ("", "k", status(503).body(VARNISH), "delivered", 2),
        ("", "k", status(400), "permanent", 1),
        (QUOTA, "k", status(429).body(SPENT), "quota", 1),
        (RESEND, "", status(503), "delivered", 2),
        (RESEND, "", status(503).body(lost), "unknown", 1),
        ("", "", status(503), "unknown", 1),
        ("", "", status(500), "unknown", 1),
        ("", "", Reply::reset(), "unknown", 1),
        ("", "k", Reply::reset(), "delivered", 2),
        ("idempotency.honored = false", "k", status(504), "unknown", 1),
        ("idempotency.lifetime = '20ms'", "k", status(504).after(ms(30)), "key_expired", 1),
        ("", "", wait("NaN"), "delivered", 2),
        ("delivery.max_age = '30m'", "", wait("3600"), "max_age", 1),
        ("", "", wait(&"9".repeat(30)), "max_age", 1),
    ] {
        let mock = Mock::script([first, status(201)]);
        let proxy = Proxy::queueing(&mock.url, policy).await;

        let id = proxy.enqueue("/up/x").header("idempotency-key", key).header("retryd-key", "job").await.id();

        assert_eq!((proxy.fate(&id).await.as_str(), mock.hits()), (fate, calls), "{policy}");
        let in_doubt = matches!(fate, "unknown" | "key_expired");
        assert_eq!(proxy.delivery(&id).await["may_have_arrived"], in_doubt, "{policy} {fate}");
    }
}

#[tokio::test]
async fn a_success_whose_body_is_cut_is_delivered_once() {
    let upstream = Listener::bind();
    let proxy = Proxy::queueing(&upstream.url(), "safe_to_repeat = true").await;
    let id = proxy.enqueue("/up/x").await.id();

    let mut wire = upstream.accept().await;
    wire.head().await;
    wire.send("HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nhalf").await;
    drop(wire);

    let shown = proxy.settled(&id).await;
    assert_eq!(json!([shown["status"], shown["attempt_count"]]), json!(["delivered", 1]));
    assert_eq!(shown["reply"]["truncated"], true);
}

#[tokio::test]
async fn a_gzip_error_is_classified_and_kept_as_text() {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(SPENT.as_bytes()).unwrap();
    let mock = Mock::script([status(429).header("content-encoding", "gzip").body(encoder.finish().unwrap())]);
    let proxy = Proxy::queueing(&mock.url, QUOTA).await;

    let shown = proxy.settled(&proxy.enqueue("/up/x").await.id()).await;

    assert_eq!(
        json!([shown["reason"], shown["last_status"], shown["reply"]["body"]]),
        json!(["quota", 429, SPENT])
    );
}

#[tokio::test]
async fn runs_and_attempts_multiply_to_the_documented_most() {
    for (runs, attempts) in [(3, 3), (1, 200), (200, 1)] {
        let mock = Mock::script([status(503)]);
        let policy = format!(
            "{UNGUARDED}\nretry = {{ base = '1ms', cap = '5ms', max_attempts = {attempts} }}
             delivery = {{ base = '1ms', cap = '5ms', max_runs = {runs}, resend_503 = true }}"
        );
        let proxy = Proxy::queueing(&mock.url, &policy).await;

        let shown = proxy.settled(&proxy.enqueue("/up/x").await.id()).await;

        assert_eq!(json!([shown["reason"], shown["runs"]]), json!(["max_runs", runs]));
        assert_eq!(mock.hits(), runs * attempts);
        assert_eq!(column(&shown["attempts"], "status"), json!(vec![503; runs * attempts]));
        proxy.expect_metric("retryd_attempts_total kind=queued", mock.hits() as f64).await;
    }
}

#[tokio::test]
async fn a_named_wait_outlasts_a_restart_and_a_requeue() {
    for code in [429, 503] {
        let mock = Mock::script([status(code).header("retry-after", "1.5"), status(201)]);
        let mut proxy = Proxy::queueing(&mock.url, "retry.max_wait = '10ms'").await;
        let id = proxy.enqueue("/up/x").await.id();
        proxy.await_delivery(&id, |shown| shown["last_status"] == code || mock.hits() > 1).await;
        proxy.api("POST", "/upstreams/up/pause").await;
        proxy.await_delivery(&id, |shown| shown["status"] != "sending").await;

        proxy.restart().await;
        proxy.admin("POST", &format!("/api/deliveries/{id}/requeue")).await;
        proxy.api("POST", "/upstreams/up/resume").await;

        assert_eq!(proxy.fate(&id).await, "delivered");
        assert_at_least(mock.gap(0), ms(1500));
    }
}

#[tokio::test]
async fn a_caller_can_lower_the_maximum_age_but_not_raise_it() {
    for (policy, asked) in [("", "50ms"), ("delivery.max_age = '50ms'", "1h")] {
        let mock = Mock::script([status(200)]);
        let proxy = Proxy::queueing(&mock.url, policy).await;
        proxy.api("POST", "/upstreams/up/pause").await;

        let id = proxy.enqueue("/up/x").header("retryd-max-age", asked).await.id();

        assert_eq!((proxy.fate(&id).await.as_str(), mock.hits()), ("max_age", 0));
    }
}

#[tokio::test]
async fn with_resend_503_plain_posts_outlast_many_runs_worth_of_503s() {
    let mock = Mock::start(|call| status(if call.index < 60 { 503 } else { 201 }));
    let policy =
        "circuit = { failures = 3, hold = '20ms', probe_interval = '5ms', max_probe_interval = '10ms' }
                  delivery = { max_runs = 3, resend_503 = true }";
    let proxy = Proxy::queueing(&mock.url, policy).await;

    all((0..50).map(|n| proxy.enqueue("/up/x").body(n.to_string()).start()).collect()).await;

    proxy.expect_deliveries("delivered", 50).await;
    let made = &mock.calls()[60..];
    assert_eq!((made.len(), made.iter().map(|call| &call.body).collect::<HashSet<_>>().len()), (50, 50));
}

#[tokio::test]
async fn waiting_for_an_open_circuit_uses_no_runs() {
    let port = Port::reserve();
    let policy =
        "circuit = { failures = 2, hold = '10ms', probe_interval = '20ms', max_probe_interval = '50ms' }
                  delivery.max_runs = 1";
    let proxy = Proxy::queueing(&port.url(), policy).await;
    proxy.get("/up/x").await;
    all((0..50).map(|_| proxy.enqueue("/up/x").start()).collect()).await;
    let probes = async || proxy.metrics().await.find("retryd_attempts_total kind=queued");
    eventually("some probes", async || probes().await >= Some(5.0)).await;

    let mock = Mock::builder().port(port).script([status(201)]);

    proxy.expect_deliveries("delivered", 50).await;
    assert_eq!(mock.hits(), 50);
}

#[tokio::test]
async fn retried_creates_leave_no_duplicates() {
    let verify = "verify = { path = '/{$.ref}', settle = '0s', found.status = 200, absent.status = 404 }";
    for policy in ["idempotency.generate = true", verify] {
        // Each order's first create fails: an even one after it is made, and an odd one before.
        let orders = std::sync::Arc::new(Mutex::new((HashSet::new(), Vec::new())));
        let shared = orders.clone();
        let mock = Mock::start(move |call| {
            let (seen, made) = &mut *shared.lock();
            if call.method == "GET" {
                let found = made.iter().any(|(order, _)| call.path() == format!("/{order}"));
                return status(if found { 200 } else { 404 });
            }
            let order =
                serde_json::from_slice::<serde_json::Value>(&call.body).unwrap()["ref"].as_u64().unwrap();
            let (first, entry) =
                (seen.insert(order), (order, call.header("idempotency-key").map(str::to_owned)));
            if !(first && order % 2 == 1 || entry.1.is_some() && made.contains(&entry)) {
                made.push(entry);
            }
            if first { status(504) } else { status(201) }
        });
        let proxy =
            Proxy::queueing(&mock.url, &format!("{UNGUARDED}\nretry.max_attempts = 1\n{policy}")).await;

        all((0..20).map(|n| proxy.enqueue("/up/x").body(json!({ "ref": n }).to_string()).start()).collect())
            .await;

        proxy.expect_deliveries("delivered", 20).await;
        let mut made: Vec<_> = orders.lock().1.iter().map(|(order, _)| *order).collect();
        made.sort();
        assert_eq!(made, Vec::from_iter(0..20), "{policy}");
    }
}

#[tokio::test]
async fn a_hanging_upstream_holds_only_its_own_workers() {
    let latch = Latch::default();
    let (slow, healthy) = (Mock::script([status(200).after(&latch)]), Mock::script([status(200)]));
    let other = format!("upstreams.healthy.url = '{}'", healthy.url);
    let proxy = Setup::queueing(&slow.url, "delivery.concurrency = 4").config(&other).start().await;
    for _ in 0..10 {
        all((0..50).map(|_| proxy.enqueue("/up/x").start()).collect()).await;
    }
    slow.await_hits(4).await;

    assert_eq!(proxy.fate(&proxy.enqueue("/healthy/x").await.id()).await, "delivered");

    proxy.expect_deliveries("queued", 496).await;
    proxy.expect_metric("retryd_deliveries upstream=up status=sending", 4).await;
    let age =
        async |upstream| proxy.metric(&format!("retryd_oldest_queued_seconds upstream={upstream}")).await;
    eventually("the ages", async || age("up").await > 0.0 && age("healthy").await == 0.0).await;
    assert_eq!(slow.hits(), 4);
    latch.release();
    proxy.expect_deliveries("delivered", 501).await;
    proxy.expect_metric("retryd_oldest_queued_seconds", 0).await;
    proxy.expect_metric("retryd_requests_total outcome=queued", 501).await;
    assert_eq!(slow.hits(), 500);
}

#[tokio::test]
async fn deliveries_use_the_egress_proxy_unless_no_proxy_names_them() {
    let (authority, port) = (Authority::generate(), Port::reserve());
    let [tunnelled, direct] = [(); 2].map(|()| Mock::builder().tls(&authority).script([status(200)]));
    let egress = Relay::egress(tunnelled.address);
    let proxy = Setup::queueing(&format!("https://localhost:{}", port.address.port()), "tls.ca = 'ca.pem'")
        .config(&format!("upstreams.direct = {{ url = 'https://{}', tls.ca = 'ca.pem' }}", direct.address))
        .file("ca.pem", authority.pem())
        .env("HTTPS_PROXY", &egress.url)
        .env("NO_PROXY", "127.0.0.1")
        .start()
        .await;

    for target in ["/up/x", "/direct/x"] {
        assert_eq!(proxy.fate(&proxy.enqueue(target).await.id()).await, "delivered");
    }

    assert_eq!((tunnelled.hits(), direct.hits(), egress.connects().len()), (1, 1, 1));
}
