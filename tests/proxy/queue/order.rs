//! Deliveries with one order key go one at a time, in order.

use serde_json::{Value, json};

use crate::support::*;

fn ordered(proxy: &Proxy, key: &str, path: &str) -> Request {
    proxy.enqueue(&format!("/up/{path}")).header("retryd-order", key)
}

fn tried_first(proxy: &Proxy, key: &str, path: &str) -> Request {
    proxy.post(&format!("/up/{path}")).header("retryd-mode", "try_first").header("retryd-order", key)
}

fn paths(mock: &Mock) -> String {
    mock.calls().iter().map(|call| &call.path()[1..]).collect::<Vec<_>>().join(" ")
}

async fn receipt(proxy: &Proxy, id: &str) -> Value {
    proxy.get(&format!("/_retryd/deliveries/{id}")).await.json()
}

fn refusing_bad() -> Mock {
    Mock::start(|call| status(if call.path() == "/bad" { 422 } else { 201 }))
}

#[tokio::test]
async fn forty_orders_keep_the_order_of_their_updates_through_failures() {
    let is_refused = |index: usize| index % 7 < 2;
    let mock = Mock::start(move |call| {
        status(if is_refused(call.index) { 503 } else { 201 }).after(ms(call.index as u64 % 9))
    });
    let policy = "delivery = { order_by = 'json:$.ref', max_runs = 50, cap = '50ms', resend_503 = true }\nretry.max_attempts = 2";
    let proxy = Proxy::queueing(&mock.url, policy).await;

    futures_util::future::join_all((0..40).map(async |order| {
        for step in 0..6 {
            proxy
                .enqueue(&format!("/up/{order}/{step}"))
                .body(json!({ "ref": order }).to_string())
                .await
                .id();
        }
    }))
    .await;

    proxy.expect_deliveries("delivered", 240).await;
    let mut next = [0; 40];
    for call in mock.calls() {
        let parts: Vec<usize> = call.path()[1..].split('/').map(|part| part.parse().unwrap()).collect();
        assert_eq!(parts[1], next[parts[0]], "order {}", parts[0]);
        next[parts[0]] += usize::from(!is_refused(call.index));
    }
}

#[tokio::test]
async fn those_behind_a_stuck_one_wait_and_say_so_until_it_is_mended() {
    let mock = refusing_bad();
    let proxy = Proxy::queueing(&mock.url, "").await;
    let stuck = ordered(&proxy, "a", "bad").header("retryd-key", "first").await.id();
    let (second, third) = (ordered(&proxy, "a", "2").await.id(), tried_first(&proxy, "a", "3").await.id());
    proxy.settled(&stuck).await;

    assert_eq!(proxy.fate(&ordered(&proxy, "b", "other").await.id()).await, "delivered");

    let shown = receipt(&proxy, &third).await;
    let blocker = json!({ "id": stuck, "key": "first", "status": "needs_attention", "reason": "permanent" });
    assert_eq!(
        json!([shown["order"], shown["waiting_behind"], shown["next_run_at"]]),
        json!(["a", blocker, null])
    );
    let page = proxy.admin("GET", &format!("/deliveries/{second}")).await;
    assert_contains(page.text(), &format!("waiting behind <a href=\"/deliveries/{stuck}\">first</a>"));
    for (id, path) in [(&second, "/two"), (&stuck, "/one")] {
        proxy
            .admin("PATCH", &format!("/api/deliveries/{id}"))
            .body(json!({ "path": path }).to_string())
            .await;
        proxy.api("POST", &format!("/deliveries/{id}/requeue")).await;
    }
    assert_eq!(
        (proxy.fate(&third).await.as_str(), paths(&mock).as_str()),
        ("delivered", "bad other one two 3")
    );
}

#[tokio::test]
async fn whatever_ends_a_stuck_one_lets_the_next_go() {
    for (policy, action) in
        [("", Some("discard")), ("", Some("resolve")), ("delivery.on_stuck = 'skip'", None)]
    {
        let mock = refusing_bad();
        let proxy = Proxy::queueing(&mock.url, policy).await;
        let (stuck, next) = (ordered(&proxy, "a", "bad").await.id(), ordered(&proxy, "a", "next").await.id());
        proxy.settled(&stuck).await;

        if let Some(action) = action {
            proxy.api("POST", &format!("/deliveries/{stuck}/{action}")).await;
        }

        assert_eq!((proxy.fate(&next).await.as_str(), paths(&mock).as_str()), ("delivered", "bad next"));
    }
}

#[tokio::test]
async fn a_requeued_delivery_gets_its_old_place_back() {
    let mock = Mock::script([status(201)]);
    let proxy = Proxy::queueing(&mock.url, "").await;
    proxy.api("POST", "/upstreams/up/pause").await;
    // More than one step of a bulk action.
    let names: Vec<_> = (0..230).map(|number| number.to_string()).collect();
    for name in &names {
        ordered(&proxy, "a", name).await.id();
    }
    proxy.api("POST", "/deliveries/discard?status=queued").await;
    let last = ordered(&proxy, "a", "last").header("retryd-batch", "late").await.id();
    proxy.api("POST", "/batches/late/pause").await;
    proxy.api("POST", "/upstreams/up/resume").await;

    assert_eq!(proxy.api("POST", "/deliveries/requeue?status=discarded").await["changed"], 230);

    proxy.expect_deliveries("delivered", 230).await;
    proxy.api("POST", "/batches/late/resume").await;
    proxy.settled(&last).await;
    assert_eq!(paths(&mock), names.join(" ") + " last");
}

#[tokio::test]
async fn one_that_expires_in_line_keeps_its_place() {
    let mock = refusing_bad();
    let proxy = Proxy::queueing(&mock.url, "").await;
    let stuck = ordered(&proxy, "a", "bad").await.id();
    let expired = ordered(&proxy, "a", "2").header("retryd-max-age", "1ms").await.id();
    let last = ordered(&proxy, "a", "3").await.id();
    assert_eq!([proxy.fate(&stuck).await, proxy.fate(&expired).await], ["permanent", "max_age"]);

    proxy.api("POST", &format!("/deliveries/{stuck}/discard")).await;

    assert_eq!(receipt(&proxy, &last).await["waiting_behind"]["id"], expired);
}

#[tokio::test]
async fn a_try_first_request_holds_the_turn_and_keeps_its_place_if_it_fails() {
    let latch = Latch::default();
    let mock = Mock::script([status(200), status(200), status(429).after(&latch), status(201)]);
    let proxy = Proxy::queueing(&mock.url, "retry.max_attempts = 1").await;
    for path in ["a", "b"] {
        assert_eq!(tried_first(&proxy, "k", path).await.summary(), (200, "success", 1));
    }

    let first = tried_first(&proxy, "k", "1").start();
    mock.await_hits(3).await;
    let (second, third) = (tried_first(&proxy, "k", "2").await.id(), ordered(&proxy, "k", "3").await.id());

    assert_eq!(receipt(&proxy, &second).await["waiting_behind"]["status"], "sending");
    latch.release();
    first.await.id();
    assert_eq!((proxy.fate(&third).await.as_str(), paths(&mock).as_str()), ("delivered", "a b 1 1 2 3"));
}

#[tokio::test]
async fn a_crash_during_a_first_try_does_not_strand_those_behind_it() {
    let mock = Mock::script([Reply::hang(), status(201)]);
    let mut proxy = Proxy::queueing(&mock.url, "").await;
    let mut caller = Wire::connect(proxy.address()).await;
    caller.send("POST /up/1 HTTP/1.1\r\nHost: a\r\nRetryd-Mode: try_first\r\nRetryd-Order: k\r\n\r\n").await;
    mock.await_hits(1).await;
    let next = ordered(&proxy, "k", "2").await.id();

    proxy.restart().await;

    assert_eq!((proxy.fate(&next).await.as_str(), paths(&mock).as_str()), ("delivered", "1 2"));
}

#[tokio::test]
async fn another_tenants_id_is_not_given_away() {
    let mock = refusing_bad();
    let proxy = Proxy::queueing(&mock.url, "").await;
    let stuck =
        ordered(&proxy, "a", "bad").header("authorization", "one").header("retryd-key", "mine").await.id();
    proxy.settled(&stuck).await;

    let foreign = ordered(&proxy, "a", "x").header("authorization", "two").await.id();

    let blocker = json!({ "id": null, "key": null, "status": "needs_attention", "reason": "permanent" });
    assert_eq!(receipt(&proxy, &foreign).await["waiting_behind"], blocker);
    assert_eq!(proxy.delivery(&foreign).await["waiting_behind"]["id"], stuck);
}

#[tokio::test]
async fn order_by_finds_the_key_or_the_request_is_refused() {
    let mock = Mock::script([status(201)]);
    let routes = ["json:$..ref", "header:X-Ref", "form:ref", "path", "none"]
        .map(|source| format!("{{ path = '/{}', delivery.order_by = '{source}' }}", &source[..4]));
    let proxy = Proxy::queueing(&mock.url, &format!("routes = [{}]", routes.join(", "))).await;
    let json = |body: &str| proxy.enqueue("/up/json").body(body.to_owned());

    for (request, key) in [
        (json(r#"{"ref": "é 17"}"#), json!("é 17")),
        (json(&format!(r#"{{"pad": "{}", "ref": 17}}"#, "x".repeat(2 * MIB))), json!("17")),
        (json(r#"{"ref": 17.0}"#), json!("17")),
        (json("not JSON").header("retryd-order", "stated"), json!("stated")),
        (proxy.enqueue("/up/head").header("x-ref", "h"), json!("h")),
        (proxy.enqueue("/up/form").header("content-type", FORM).body("a=1&ref=a+b"), json!("a b")),
        (proxy.enqueue("/up/path?x=1"), json!("/path")),
        (proxy.enqueue("/up/none"), Value::Null),
    ] {
        assert_eq!(proxy.settled(&request.await.id()).await["order"], key);
    }
    for (request, message) in [
        (json("{}"), "`json:$..ref` (delivery.order_by), but the request has no such value"),
        (json(r#"[{"ref": 1}, {"ref": 2}]"#), "more than one"),
        (json("ref=1"), "not JSON"),
        (json(r#"{"ref": null}"#), "neither text nor a number"),
        (json(r#"{"ref": ""}"#), "empty"),
        (json(r#"{"ref": "a\u0000"}"#), "plain UTF-8 text"),
        (json(&format!(r#"{{"ref": "{}"}}"#, "x".repeat(256))), "at most 255 bytes"),
        (proxy.post("/up/head").header("retryd-mode", "try_first"), "no such value"),
        (proxy.enqueue("/up/form").body("ref=1"), "not a form"),
    ] {
        let answer = request.await;
        assert_eq!(answer.summary(), (400, "rejected", 0), "{message}");
        assert_contains(&answer.problem(), message);
    }
    assert_eq!((mock.hits(), proxy.post("/up/json").await.status), (8, 201));
}

#[tokio::test]
async fn faulty_settings_are_named() {
    for (policy, message) in [
        ("order_by = '$.ref'", "expected \"json:$.path\""),
        ("order_by = 'json:ref'", "not a JSONPath"),
        ("order_by = 'header:'", "header:NAME"),
        ("order_by = 'header:Authorization'", "cannot be a credential"),
        ("on_stuck = 'wait'", "hold, skip"),
        ("notify = { upstream = 'upp' }", "Did you mean `up`"),
        ("notify = { upstream = 'up', path = 'results' }", "starts with /"),
        ("notify = { upstream = 'up', path = '/r?token=1' }", "cannot have a query"),
    ] {
        let (code, output) = Setup::to("http://up.test", &format!("delivery.{policy}")).run(&["check"]).await;

        assert!(code == 1 && output.contains(message), "{policy}: {output}");
    }
}
