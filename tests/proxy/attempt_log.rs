//! The log line of each failed or repeated attempt.

use std::time::Instant;

use serde_json::{Value, json};

use crate::support::*;

#[track_caller]
fn assert_fields(line: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&line[name], value, "{name} in {line}");
    }
}

#[tokio::test]
async fn each_attempt_of_a_retried_request_gets_a_line() {
    let mock = Mock::script([status(503), Reply::reset(), status(200)]);
    let policy =
        "retry = { base = '20ms', jitter = 'none' }\nroutes = [{ name = 'orders', path = '/orders/**' }]";
    let proxy = Proxy::to(&mock.url, policy).await;

    let answer = proxy.get("/up/orders/12345/lines?page=2").header("x-request-id", "req-1").await;

    assert_eq!(answer.header("retryd-request-id"), Some("req-1"));
    let lines = proxy.await_events("attempt", 3).await;
    for (index, line) in lines.iter().enumerate() {
        assert_fields(line, json!({"upstream": "up", "route": "orders", "attempt": index + 1}));
        assert_fields(line, json!({"method": "GET", "path": "/orders/*/lines", "request_id": "req-1"}));
    }
    assert_fields(&lines[0], json!({"status": 503, "class": "transient", "outcome": "retrying"}));
    assert_fields(&lines[0], json!({"wait_ms": 20, "wait_source": "backoff"}));
    assert_fields(&lines[1], json!({"status": null, "class": "transient", "wait_ms": 40}));
    assert!(lines[1]["error"].is_string());
    assert_fields(&lines[2], json!({"status": 200, "class": "success", "outcome": "success"}));
    assert!(lines[2]["elapsed_ms"].as_f64().unwrap() >= 60.0);
}

#[tokio::test]
async fn a_healthy_request_logs_nothing_and_a_failed_one_gets_an_id() {
    let mock = Mock::script([status(200), status(500)]);
    let proxy = Proxy::to(&mock.url, "").await;

    assert_eq!(proxy.get("/up/x").await.status, 200);
    let failed = proxy.post("/up/x").await;

    let lines = proxy.await_events("attempt", 1).await;
    let id = failed.header("retryd-request-id").unwrap();
    assert_fields(&lines[0], json!({"status": 500, "outcome": "unknown", "request_id": id}));
}

#[tokio::test]
async fn secrets_stay_out_of_logs_metrics_and_errors() {
    let (mock, closed) = (Mock::script([status(503).body("MARKER-reply")]), Port::reserve());
    let policy = &format!("headers.X-Api-Key = 'MARKER-set'\nquery.key = 'MARKER-added'{NO_HOLD}");
    let mut proxy = Setup::to(&mock.url, policy)
        .config(&format!("log.level = 'trace'\n[upstreams.closed]\nurl = '{}'\n{policy}", closed.url()))
        .start()
        .await;
    let call = |upstream: &str| {
        let path = "bot123456:MARKERaF3k9Zq7Lm2Xw/hooks/MARKERq8Zr4Tn6Vb1Yc5Hd0Jg/users/MARKER@example.com";
        let request = proxy.put(&format!("/{upstream}/{path}?token=MARKER-query")).body("MARKER-body");
        request.header("authorization", "Bearer MARKER-auth").header("cookie", "s=MARKER-cookie")
    };

    assert_eq!(call("up").await.summary(), (503, "exhausted", 4));
    let (unreachable, unrouted) = (call("closed").await, call("nowhere").await);
    assert_eq!((unreachable.status, unrouted.status), (502, 404));

    let metrics = proxy.metrics().await.0;
    proxy.signal("TERM");
    proxy.exit().await;
    assert_eq!(proxy.events("attempt")[0]["path"], "/*/hooks/*/users/*");
    for text in [proxy.log(), metrics, format!("{unreachable:?}"), format!("{unrouted:?}")] {
        assert!(!text.contains("MARKER"), "{text}");
    }
}

#[tokio::test]
async fn a_flood_of_failures_is_logged_at_a_bounded_rate_and_the_rest_counted() {
    const FLOOD: usize = 1500;
    let mock = Mock::script([status(503)]);
    let start = Instant::now();
    let mut proxy = Proxy::to(&mock.url, "retry.max_attempts = 1\ncircuit.enabled = false").await;
    let mut caller = Wire::connect(proxy.address()).await;

    for _ in 0..FLOOD {
        assert_eq!(caller.exchange("GET /up/x HTTP/1.1\r\nHost: proxy\r\n\r\n").await, 503);
    }

    let most = 201 + (start.elapsed().as_secs_f64() * 5.0) as usize;
    let dropped = proxy.metric("retryd_log_lines_dropped_total upstream=up").await as usize;
    proxy.signal("TERM");
    proxy.exit().await;
    let logged = proxy.events("attempt").len();
    assert!((200..=most).contains(&logged), "{logged} lines, expected at most {most}");
    assert_eq!(logged + dropped, FLOOD);
}

#[tokio::test]
async fn a_request_that_ends_while_it_waits_for_a_retry_gets_a_last_line() {
    let mock = Mock::script([status(503)]);
    let circuit =
        "circuit = { failures = 1, hold = '0s', probe_interval = '10m', max_probe_interval = '10m' }";
    let patient =
        "retry = { base = '10m', cap = '10m', jitter = 'none', max_wait = '1h' }\ntimeouts.total = '1h'";

    for (policy, outcome) in [(circuit, "circuit_open"), (patient, "cancelled")] {
        let proxy = Proxy::to(&mock.url, policy).await;
        let call = proxy.get("/up/x").header("x-request-id", "req-1").start();
        assert_fields(&proxy.await_events("attempt", 1).await[0], json!({"outcome": "retrying"}));
        let _still_waiting = (outcome != "cancelled").then_some(call);

        let last = &proxy.await_events("request", 1).await[0];
        assert_fields(last, json!({"outcome": outcome, "attempt": 1, "request_id": "req-1"}));
    }
}

#[tokio::test]
async fn a_failed_probe_gets_a_line() {
    let mock = Mock::script([status(500), status(502), status(200)]);
    let circuit = "circuit = { failures = 1, hold = '1m', probe_interval = '50ms', probe_path = '/health' }";
    let proxy = Proxy::to(&mock.url, circuit).await;

    assert_eq!(proxy.get("/up/x").await.summary(), (200, "success", 2));

    let lines = proxy.await_events("attempt", 3).await;
    assert_fields(&lines[1], json!({"path": "/health", "status": 502, "outcome": "circuit_open"}));
    assert_fields(&lines[2], json!({"path": "/x", "outcome": "success"}));
}
