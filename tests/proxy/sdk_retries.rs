//! An SDK's own retries are stopped where it can be told, and charged where it cannot.

use serde_json::{Value, json};

use crate::support::*;

const STOP: &str = "sdk.stop = { x-should-retry = 'false' }";

#[tokio::test]
async fn the_sdk_is_told_to_stop_whenever_retryd_gives_up() {
    for (method, reply, outcome, told) in [
        ("GET", status(200), "success", "true"),
        ("GET", status(500), "exhausted", "false"),
        ("GET", Reply::reset(), "exhausted", "false"),
        ("POST", status(500), "unknown", "false"),
        ("GET", status(429).header("retry-after", "3600"), "throttled", "false"),
    ] {
        let mock = Mock::script([reply.header("x-should-retry", "true")]);
        let proxy = Proxy::to(&mock.url, &[STOP, NO_HOLD].concat()).await;

        let answer = proxy.request(method, "/up/x").await;

        assert_eq!(answer.summary().1, outcome);
        assert_eq!(Vec::from_iter(answer.headers.get_all("x-should-retry")), [told], "{outcome}");
    }
}

#[tokio::test]
async fn retryds_own_errors_take_the_shape_that_the_sdk_reads() {
    let closed = Port::reserve();
    for (shape, place, expected) in [
        (
            "{ e = { code = '{status}', n = 1, kind = 'r_{outcome}' } }",
            "/e",
            json!({"code": 502, "n": 1, "kind": "r_exhausted"}),
        ),
        ("{ e = 1 }", "/outcome", json!("exhausted")),
        ("[{ code = 'http_{status}' }]", "", json!([{"code": "http_502"}])),
    ] {
        let policy = format!("sdk = {{ error = {shape}, content_type = 'application/json' }}{NO_HOLD}");
        let proxy = Proxy::to(&closed.url(), &policy).await;

        let answer = proxy.get("/up/x").await;

        assert_eq!(answer.header("content-type"), Some("application/json"));
        assert_eq!(serde_json::from_slice::<Value>(&answer.body).unwrap().pointer(place), Some(&expected));
    }
}

#[tokio::test]
async fn only_a_count_above_zero_marks_a_retry() {
    let mock = Mock::script([status(200)]);
    let proxy = Proxy::to(&mock.url, "").await;

    for (name, count, total) in [
        ("x-stainless-retry-count", "0", 0),
        ("x-stainless-retry-count", "many", 0),
        ("x-stainless-retry-count", "1", 1),
        ("retry-attempt", "2", 2),
    ] {
        assert_eq!(proxy.get("/up/x").header(name, count).await.summary(), (200, "success", 1));
        proxy.expect_metric("retryd_caller_retries_total", total).await;
    }
}

#[tokio::test]
async fn marked_retries_spend_the_budget_only_when_they_fail() {
    let mock = Mock::start(|call| status(if call.path() == "/good" { 200 } else { 500 }));
    let policy = "
        retry.max_attempts = 1
        circuit.enabled = false
        budget = { burst = 2, ratio = 0.0 }
        sdk.retry_headers = ['x-try']";
    let proxy = Proxy::to(&mock.url, &format!("{policy}\n{STOP}")).await;
    let retry = |target| proxy.get(target).header("x-try", "1");

    for _ in 0..10 {
        assert_eq!(retry("/up/good").await.summary(), (200, "success", 1));
    }
    eventually("the budget to run dry", async || {
        let answer = retry("/up/bad").await;
        assert_eq!(answer.header("x-should-retry"), Some("false"));
        answer.summary() == (503, "budget", 0)
    })
    .await;

    assert_eq!(proxy.get("/up/good").await.summary(), (200, "success", 1));
}
