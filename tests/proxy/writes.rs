//! A write that may have been carried out is repeated only when that is safe.

use crate::support::*;

const SHORT_ATTEMPTS: &str = "timeouts.attempt = '700ms'";

#[tokio::test]
async fn a_write_that_may_have_happened_is_not_repeated() {
    for (method, reply, code) in [
        ("POST", status(503), 503),
        ("PATCH", status(500), 500),
        ("POST", Reply::close(), 502),
        ("POST", Reply::reset(), 502),
    ] {
        let mock = Mock::script([reply, status(200)]);
        let proxy = Proxy::to(&mock.url, "").await;

        assert_eq!(proxy.request(method, "/up/payouts").body("100").await.summary(), (code, "unknown", 1));
        assert_eq!(mock.hits(), 1);
    }
}

#[tokio::test]
async fn a_timeout_after_the_upstream_took_the_write_is_an_unknown_outcome() {
    let mock = Mock::script([Reply::hang(), status(200)]);
    let proxy = Proxy::to(&mock.url, SHORT_ATTEMPTS).await;

    let answer = proxy.post("/up/payouts").body("100").await;

    assert_eq!(answer.summary(), (504, "unknown", 1));
    assert!(!answer.problem().is_empty());
    assert_eq!(mock.hits(), 1);
}

#[tokio::test]
async fn a_keyed_write_is_repeated_with_the_same_key() {
    let mock = Mock::script([status(503), Reply::hang(), Reply::close(), status(201)]);
    let proxy = Proxy::to(&mock.url, SHORT_ATTEMPTS).await;

    let answer = proxy.post("/up/payouts").header("idempotency-key", "k1").body("100").await;

    assert_eq!(answer.summary(), (201, "success", 4));
    for call in mock.calls() {
        assert_eq!((call.header("idempotency-key"), &call.body[..]), (Some("k1"), &b"100"[..]));
    }
}

#[tokio::test]
async fn policy_decides_what_makes_a_write_safe() {
    let named = "idempotency.header = 'X-Once'";
    for (policy, header, value, expected) in [
        ("safe_to_repeat = true", "x-other", "k1", (200, "success", 2)),
        ("idempotency.honored = false", "idempotency-key", "k1", (503, "unknown", 1)),
        (named, "x-once", "k1", (200, "success", 2)),
        (named, "idempotency-key", "k1", (503, "unknown", 1)),
        ("", "idempotency-key", "", (503, "unknown", 1)),
    ] {
        let mock = Mock::script([status(503), status(200)]);
        let proxy = Proxy::to(&mock.url, policy).await;

        let answer = proxy.post("/up/payouts").header(header, value).body("100").await;

        assert_eq!(answer.summary(), expected, "{policy:?} with {header}: {value}");
    }
}

#[tokio::test]
async fn a_generated_key_is_kept_across_attempts_and_differs_between_requests() {
    let mock = Mock::start(|call| status(if call.index % 2 == 0 { 503 } else { 200 }));
    let proxy = Proxy::to(&mock.url, "idempotency.generate = true").await;
    let post = || proxy.post("/up/payouts").body("100");

    for request in [post(), post(), post().header("idempotency-key", "mine")] {
        assert_eq!(request.await.summary(), (200, "success", 2));
    }

    let calls = mock.calls();
    let keys: Vec<_> = calls.iter().map(|call| call.header("idempotency-key").unwrap()).collect();
    assert_eq!(keys, [keys[0], keys[0], keys[2], keys[2], "mine", "mine"]);
    assert_ne!(keys[0], keys[2]);
}

#[tokio::test]
async fn a_write_that_the_upstream_turned_away_is_repeated_without_a_key() {
    let mock = Mock::script([status(408), status(503).header("retry-after", "0"), status(429), status(201)]);
    let proxy = Proxy::to(&mock.url, "").await;

    assert_eq!(proxy.post("/up/payouts").body("100").await.summary(), (201, "success", 4));
    assert!(mock.calls().iter().all(|call| call.body == "100" && call.header("idempotency-key").is_none()));
}

#[tokio::test]
async fn a_write_that_could_not_connect_is_delivered_once_the_port_opens() {
    let port = Port::reserve();
    let policy = "retry = { base = '50ms', cap = '200ms', jitter = 'none', max_attempts = 100 }";
    let proxy = Proxy::to(&port.url(), policy).await;
    let body = payload(2048);

    let call = proxy.post("/up/payouts").body(body.clone()).start();
    proxy.await_events("attempt", 1).await;
    let mock = Mock::builder().port(port).script([status(201)]);

    assert_eq!(call.await.status, 201);
    assert_eq!(mock.hits(), 1);
    assert_eq!(mock.call(0).body, body);
}

#[tokio::test]
async fn the_caller_learns_that_a_failed_write_may_have_happened_and_under_which_key() {
    for (method, own_key, codes, maybe, told_key) in [
        ("POST", None, [500, 429], true, true),
        ("POST", None, [500, 400], true, true),
        ("POST", Some("mine"), [500, 429], true, false),
        ("PUT", None, [500, 429], true, false),
        ("POST", None, [429, 429], false, false),
        ("POST", None, [500, 200], false, false),
        ("GET", None, [500, 500], false, false),
    ] {
        let mock = Mock::script(codes.map(status));
        let proxy =
            Proxy::to(&mock.url, &format!("idempotency.generate = true{NO_HOLD}retry.max_attempts = 2"))
                .await;
        let request = proxy.request(method, "/up/payouts");

        let answer =
            own_key.iter().fold(request, |request, key| request.header("idempotency-key", key)).await;

        let (case, sent) = (format!("{method} answered by {codes:?}"), mock.call(0));
        let key = told_key.then(|| sent.header("idempotency-key").unwrap());
        assert_eq!(answer.header("retryd-maybe-processed"), maybe.then_some("true"), "{case}");
        assert_eq!(answer.header("retryd-idempotency-key"), key, "{case}");
    }
}

#[tokio::test]
async fn a_conflict_is_retried_only_if_the_first_attempt_with_the_key_may_still_be_running() {
    for (first, expected) in [(Reply::hang(), (201, "success", 3)), (status(429), (409, "permanent", 2))] {
        let mock = Mock::script([first, status(409), status(201)]);
        let proxy = Proxy::to(&mock.url, "timeouts.attempt = '1s'").await;

        assert_eq!(proxy.post("/up/x").header("idempotency-key", "k").await.summary(), expected);
    }
}

#[tokio::test]
async fn a_write_that_was_too_early_or_misdirected_is_sent_again() {
    for (code, connection) in [(425, 0), (421, 1)] {
        for (builder, protocol) in [(Mock::builder(), "http1"), (Mock::builder().h2(), "http2")] {
            let mock = builder.script([status(code), status(201)]);
            let proxy = Proxy::to(&mock.url, &format!("protocol = '{protocol}'")).await;

            assert_eq!(proxy.post("/up/x").body("1").await.summary(), (201, "success", 2));
            assert_eq!(mock.call(1).connection, connection, "{code} {protocol}");
        }
    }
}

#[tokio::test]
async fn a_gateways_503_leaves_a_write_in_doubt_even_with_a_retry_after() {
    let mock =
        Mock::script([status(503).header("retry-after", "0").body("Backend fetch failed"), status(201)]);
    let proxy = Proxy::to(&mock.url, "").await;

    assert_eq!(proxy.post("/up/x").await.summary(), (503, "unknown", 1));
}

#[tokio::test]
async fn a_408_that_reports_slow_work_leaves_a_write_in_doubt() {
    for (policy, reply, expected) in [
        ("", status(408), (200, "success", 2)),
        ("", status(408).after(ms(2100)), (408, "unknown", 1)),
        ("", status(408).header("x-amzn-errortype", "ModelTimeoutException"), (408, "unknown", 1)),
        ("preset = 'aws'", status(408).body(r#"{"__type": "ModelTimeoutException"}"#), (408, "unknown", 1)),
    ] {
        let mock = Mock::script([reply, status(200)]);

        assert_eq!(Proxy::to(&mock.url, policy).await.post("/up/model/a/invoke").await.summary(), expected);
    }
}
