//! Handing a request over: modes, keys, limits and the status address.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_queued_request_arrives_intact_and_its_reply_is_kept() {
    let latch = Latch::default();
    let mock = Mock::script([status(201).header("x-order", "17").body("made").after(&latch)]);
    let proxy = Proxy::queueing(&mock.url, "").await;

    let request = proxy.enqueue("/up/a%2Fb//c?x=%2B&x=+&y").header("x-tag", "1").header("x-tag", "2");
    let answer = request.header("retryd-key", "k").chunked(payload(2 * MIB)).await;

    assert_eq!(answer.summary(), (202, "queued", 0));
    assert_eq!(answer.json()["status"], "queued");
    let (id, address) = (answer.id(), answer.header("location").unwrap());
    assert_eq!(address, format!("/_retryd/deliveries/{id}"));
    mock.await_hits(1).await;
    assert_eq!(proxy.get(address).await.json()["status"], "sending");
    latch.release();
    assert_eq!(proxy.fate(&id).await, "delivered");

    let call = mock.call(0);
    assert_eq!(call.uri, "/a%2Fb//c?x=%2B&x=+&y");
    assert!(call.body == payload(2 * MIB));
    assert_eq!(Vec::from_iter(call.headers.get_all("x-tag")), ["1", "2"]);
    assert!(!call.headers.keys().any(|name| name.as_str().starts_with("retryd-")));
    let reply = &proxy.get(address).await.json()["reply"];
    assert_eq!(
        json!([reply["status"], reply["headers"]["x-order"], reply["body"]]),
        json!([201, "17", "made"])
    );
    for near_miss in [&id[..16], &format!("{}{}", &id[..16], "0".repeat(24)), "", "%00"] {
        assert_eq!(proxy.get(&format!("/_retryd/deliveries/{near_miss}")).await.status, 404);
    }
    assert_eq!(proxy.post(address).await.status, 405);
}

#[tokio::test]
async fn a_route_sets_the_mode_and_a_header_overrides_it() {
    let mock = Mock::script([status(200)]);
    let proxy =
        Proxy::queueing(&mock.url, "routes = [{ name = 'a', path = '/later', mode = 'queue' }]").await;

    assert_eq!(proxy.post("/up/now").await.status, 200);
    assert_eq!(proxy.post("/up/later").await.status, 202);
    assert_eq!(proxy.post("/up/later").header("retryd-mode", "direct").await.status, 200);
}

#[tokio::test]
async fn try_first_queues_only_what_is_safe_and_worthwhile_to_repeat() {
    for (first, key, expected) in [
        (status(200), "", (200, "success", 1)),
        (status(400), "k", (400, "permanent", 1)),
        (status(500), "", (500, "unknown", 1)),
        (Reply::reset(), "", (502, "unknown", 1)),
        (status(500), "k", (202, "queued", 1)),
        (status(429), "", (202, "queued", 1)),
    ] {
        let mock = Mock::script([first, status(201)]);
        let proxy = Proxy::queueing(&mock.url, "retry.max_attempts = 1\nmode = 'try_first'").await;
        let request = || proxy.post("/up/x").header("idempotency-key", key).header("retryd-key", "job");

        let answer = request().await;

        assert_eq!(answer.summary(), expected);
        if answer.status == 202 {
            let delivery = proxy.settled(&answer.id()).await;
            assert_eq!(column(&delivery["attempts"], "number"), json!([1, 2]));
            assert_eq!(request().await.json(), json!({ "id": answer.id(), "status": "delivered" }));
            assert_eq!(mock.hits(), 2);
        } else {
            assert_eq!(proxy.api("GET", "/deliveries").await["items"], json!([]));
        }
    }
}

#[tokio::test]
async fn try_first_hands_its_generated_key_and_named_wait_to_the_queue() {
    let mock = Mock::script([status(500).header("retry-after", "1"), status(201)]);
    let policy = "retry.max_attempts = 1\nmode = 'try_first'\nidempotency.generate = true";
    let proxy = Proxy::queueing(&mock.url, policy).await;

    assert_eq!(proxy.fate(&proxy.post("/up/x").await.id()).await, "delivered");

    assert_eq!(mock.call(0).headers["idempotency-key"], mock.call(1).headers["idempotency-key"]);
    assert_at_least(mock.gap(0), ms(1000));
}

#[tokio::test]
async fn a_key_names_one_delivery_within_its_upstream_and_tenant() {
    for header in ["retryd-key", "idempotency-key"] {
        let mock = Mock::script([status(201)]);
        let other = format!("upstreams.other.url = '{}'", mock.url);
        let mut proxy = Setup::queueing(&mock.url, "").config(&other).start().await;
        let request = |proxy: &Proxy, target| proxy.enqueue(target).header(header, "k").body("one");

        let answers = all((0..20).map(|_| request(&proxy, "/up/x").start()).collect()).await;
        let id = answers[0].id();
        assert!(answers.iter().all(|answer| answer.id() == id));
        proxy.settled(&id).await;
        proxy.restart().await;

        assert_eq!(request(&proxy, "/up/x").await.id(), id);
        let put = proxy.put("/up/x").header("retryd-mode", "queue").header(header, "k").body("one");
        for different in
            [request(&proxy, "/up/x").body("two"), request(&proxy, "/up/y"), request(&proxy, "/up/x?a"), put]
        {
            assert_eq!(different.await.status, 422);
        }
        assert_ne!(request(&proxy, "/other/x").await.id(), id);
        assert_ne!(request(&proxy, "/up/x").header("authorization", "Bearer b").body("b").await.id(), id);
        proxy.expect_deliveries("delivered", 3).await;
        assert_eq!(mock.hits(), 3);
    }
}

#[tokio::test]
async fn a_bad_request_is_refused_and_not_queued() {
    let mock = Mock::script([status(200)]);
    let proxy = Proxy::queueing(&mock.url, "delivery.max_body = '1KiB'").await;
    let request = || proxy.enqueue("/up/x");

    for (request, expected) in [
        (request().body(payload(1025)), 413),
        (request().chunked(payload(1025)), 413),
        (request().header("retryd-key", &"k".repeat(256)), 400),
        (request().header("retryd-batch", ".."), 400),
        (request().header("retryd-max-age", "soon"), 400),
        (request().header("connection", "upgrade").header("upgrade", "websocket"), 400),
        (proxy.post("/up/x").header("retryd-mode", "later"), 400),
    ] {
        assert_eq!(request.await.summary(), (expected, "rejected", 0));
    }
    let mut cut = Wire::connect(proxy.address()).await;
    cut.send("POST /up/x HTTP/1.1\r\nHost: a\r\nRetryd-Mode: queue\r\nContent-Length: 9\r\n\r\nhalf").await;
    drop(cut);

    let id = request().body(payload(1024)).await.id();
    proxy.settled(&id).await;
    assert_eq!(column(&proxy.api("GET", "/deliveries").await["items"], "id"), json!([id]));
    assert_eq!(mock.hits(), 1);
    assert_contains(&Proxy::to(&mock.url, "").await.enqueue("/up/x").await.problem(), "[queue]");
}

/// Queues until the store refuses, and returns how many it took.
async fn fill(proxy: &Proxy) -> u32 {
    for accepted in 0..200 {
        let answer = proxy.enqueue("/up/x").body(payload(20_000)).await;
        if answer.status != 202 {
            assert_eq!(answer.status, 503);
            assert_contains(&answer.problem(), "full");
            return accepted;
        }
    }
    panic!("the store never filled");
}

#[tokio::test]
async fn a_backlog_that_fills_the_store_is_refused_alone_until_it_has_drained() {
    let mock = Mock::script([status(200)]);
    let config = format!("queue.max_size = '1MiB'\nupstreams.other.url = '{}'", mock.url);
    let proxy = Setup::queueing(&mock.url, "").config(&config).start().await;
    proxy.api("POST", "/upstreams/up/pause").await;

    let accepted = fill(&proxy).await;

    assert_eq!(proxy.post("/up/direct").await.status, 200);
    assert_eq!(proxy.fate(&proxy.enqueue("/other/x").body(payload(20_000)).await.id()).await, "delivered");
    proxy.api("POST", "/upstreams/up/resume").await;
    proxy.expect_metric("retryd_deliveries upstream=up status=delivered", accepted).await;
    assert_eq!(mock.hits(), accepted as usize + 2);
    assert_eq!(proxy.fate(&proxy.enqueue("/up/x").body(payload(20_000)).await.id()).await, "delivered");
}

#[tokio::test]
async fn only_finished_deliveries_leave_after_the_retention() {
    let mock = Mock::script([status(400), status(200)]);
    let proxy = Setup::queueing(&mock.url, "").config("queue.retention = '1ms'").start().await;
    let refused = proxy.enqueue("/up/x").await.id();
    proxy.settled(&refused).await;

    let address = format!("/_retryd/deliveries/{}", proxy.enqueue("/up/x").await.id());

    eventually("it to leave", async || proxy.get(&address).await.status == 404).await;
    assert_eq!((mock.hits(), proxy.fate(&refused).await.as_str()), (2, "permanent"));
}

#[tokio::test]
async fn a_key_with_other_credentials_is_refused_until_the_configuration_says_whose_it_is() {
    for (remedy, mode) in
        [("tenant = 'header:X-Who'", "queue"), ("delivery.key_scope = 'upstream'", "try_first")]
    {
        let mock = Mock::script([status(201)]);
        let proxy = Proxy::queueing(&mock.url, "").await;
        let send = |proxy: &Proxy, mode, token| {
            let request = proxy.post("/up/x").header("retryd-mode", mode).header("retryd-key", "k");
            request.header("x-who", "ada").header("authorization", token)
        };
        let id = send(&proxy, "queue", "Bearer old").await.id();

        let refused = send(&proxy, mode, "Bearer new").await;

        assert!(
            refused.status == 409
                && refused.text().contains("`tenant`")
                && refused.text().contains("key_scope")
        );
        proxy.settled(&id).await;
        let proxy = proxy.stop().await.config(&format!("upstreams.up.{remedy}")).start().await;
        assert_eq!(send(&proxy, mode, "Bearer new").await.id(), id, "{remedy}");
        assert_eq!(mock.hits(), 1);
    }
}

#[tokio::test]
async fn customers_who_share_a_key_and_a_request_are_never_taken_for_one() {
    for (policy, name, expected) in [
        ("tenant = 'header:X-Who'", "x-who", 202),
        ("tenant = 'header:X-Who'\nheaders.X-Who = 'all'", "x-who", 202),
        ("", "x-shopify-access-token", 409),
        ("headers.Authorization = 'shared'", "stripe-account", 409),
    ] {
        let proxy = Proxy::queueing(&Port::reserve().url(), policy).await;
        let send = |who| proxy.enqueue("/up/x").header("retryd-key", "k").header(name, who);
        let id = send("ada").await.id();

        let other = send("bob").await;

        assert!(other.status == expected && !other.text().contains(&id), "{policy} {name}: {other:?}");
        assert_eq!(send("ada").header("user-agent", "newer").await.id(), id);
    }
}

#[tokio::test]
async fn a_form_is_the_same_request_under_another_boundary() {
    let proxy = Proxy::queueing(&Port::reserve().url(), "").await;
    let send = |boundary: &str, value: &str| {
        let body = format!(
            "--{boundary}\r\nContent-Disposition: form-data; name=a\r\n\r\n{value}\r\n--{boundary}--"
        );
        let kind = format!("multipart/form-data; boundary={boundary}");
        proxy.enqueue("/up/x").header("retryd-key", "k").header("content-type", &kind).body(body)
    };
    let id = send("one", "1").await.id();

    assert_eq!(send("other", "1").await.id(), id);
    assert_eq!(send("other", "1").header("authorization", "new").await.status, 409);
    assert_eq!(send("other", "2").await.status, 422);
}

#[tokio::test]
async fn a_direct_request_is_told_that_its_key_does_nothing() {
    let mock = Mock::script([status(201)]);
    let proxy = Proxy::queueing(&mock.url, "").await;

    assert_contains(
        proxy.post("/up/x").header("retryd-key", "k").await.header("retryd-ignored").unwrap(),
        "retryd-key",
    );
    assert_eq!(proxy.enqueue("/up/x").header("retryd-key", "k").await.header("retryd-ignored"), None);
}

#[tokio::test]
async fn of_two_tokens_that_come_at_once_with_one_key_only_one_is_stored() {
    let proxy = Proxy::queueing(&Port::reserve().url(), "").await;
    let send = |index: usize| {
        let request = proxy.enqueue(&format!("/up/x?appsecret_proof={index}"));
        request
            .header("retryd-key", &(index / 2).to_string())
            .header("authorization", &index.to_string())
            .start()
    };

    let answers = all((0..100).map(send).collect()).await;

    assert!(answers.chunks(2).all(|pair| pair[0].status + pair[1].status == 202 + 409), "{answers:?}");
}
