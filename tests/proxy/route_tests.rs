//! Routes that test a request's headers and JSON, and the keys that presets use with them.

use crate::support::*;

#[tokio::test]
async fn a_route_matches_on_headers_and_json_fields() {
    let mock = Mock::script([status(200)]);
    let routes = r#"routes = [
        { name = "by_header", header = { X-Target = { contains = "get" } } },
        { name = "by_json", json = { "$.tools" = { exists = false } } },
        { name = "queued", json = { "$.later" = true }, mode = "queue" },
    ]"#;
    let proxy = Proxy::queueing(&mock.url, routes).await;
    let [large, too_large] = [9 * MIB, 32 * MIB].map(|size| format!(r#"{{"text": "{}"}}"#, "a".repeat(size)));

    for (target, body, route, count) in [
        ("Table.GetItem", "{}", "by_header", 1),
        ("", "{}", "by_json", 1),
        ("", r#"{"tools": []}"#, "default", 1),
        ("", "not json", "default", 2),
        ("", &large, "by_json", 2),
        ("", &too_large, "default", 3),
        ("", r#"{"tools": 1, "later": true}"#, "queued", 1),
    ] {
        let answer = proxy.post("/up/x").header("x-target", target).body(body.to_owned()).await;

        assert_eq!(answer.status, if route == "queued" { 202 } else { 200 });
        proxy.expect_metric(&format!("retryd_requests_total route={route}"), count).await;
    }
    proxy.expect_metric("retryd_attempts_total route=queued", 1).await;
}

#[tokio::test]
async fn a_header_is_tested_as_it_arrived_whether_or_not_another_route_tests_json() {
    for other in ["name = 'other', path = '/y'", "name = 'other', json = { '$.a' = 1 }"] {
        let mock = Mock::script([status(200)]);
        let routes = format!("routes = [{{ {other} }}, {{ name = 'inner', header.X-Forwarded-Host = 'a' }}]");
        let proxy = Proxy::to(&mock.url, &routes).await;

        proxy.post("/up/x").header("x-forwarded-host", "a").body("{}").await;

        proxy.expect_metric("retryd_requests_total route=inner", 1).await;
    }
}

#[tokio::test]
async fn an_untrusted_method_makes_no_request_safe_to_repeat() {
    let (mock, spare) = (Mock::script([status(500)]), Mock::script([status(200)]));
    let proxy = Setup::queueing(&mock.url, "trust_method = false\nfallback = ['spare']")
        .config(&format!("upstreams.spare.url = '{}'", spare.url))
        .start()
        .await;

    for method in ["GET", "PUT"] {
        let answer = proxy.request(method, "/up/x").await;
        assert_eq!(
            (answer.summary(), answer.header("retryd-maybe-processed")),
            ((500, "unknown", 1), Some("true"))
        );

        let shown =
            proxy.settled(&proxy.request(method, "/up/x").header("retryd-mode", "queue").await.id()).await;
        assert!(shown["reason"] == "unknown" && shown["may_have_arrived"] == true, "{shown}");
    }
    assert_eq!((mock.hits(), spare.hits()), (4, 0));
}

#[tokio::test]
async fn a_fallback_gets_the_headers_that_it_asks_for_but_cannot_ask_for_a_credential() {
    let (mock, spare) = (Mock::script([status(429)]), Mock::script([status(200)]));
    let setup = |header: &str| {
        Setup::to(&mock.url, "fallback = ['spare']").config(&format!(
            "upstreams.spare = {{ url = '{}', fallback_headers = ['{header}'] }}",
            spare.url
        ))
    };

    setup("X-Version").start().await.get("/up/x").header("x-version", "2").header("x-other", "1").await;

    assert_eq!((spare.call(0).header("x-version"), spare.call(0).header("x-other")), (Some("2"), None));
    assert_contains(&setup("X-Shop-Token").run(&["check"]).await.1, "credential");
}
