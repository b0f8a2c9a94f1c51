//! Crashes, drains and changed configurations.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::support::*;

#[tokio::test]
async fn an_attempt_cut_short_by_a_crash_counts_as_maybe_carried_out() {
    let verify = "verify = { path = '/found', settle = '0s', found.status = 200, absent.status = 404 }";
    for (policy, key, fate, writes) in [
        ("", "", "unknown", 1),
        ("", "k", "delivered", 2),
        ("idempotency.generate = true", "", "delivered", 2),
        ("idempotency.lifetime = '1ms'", "k", "key_expired", 1),
        (verify, "", "delivered", 1),
    ] {
        let mock = Mock::script([Reply::hang(), status(200)]);
        let mut proxy = Proxy::queueing(&mock.url, policy).await;
        let id = proxy.enqueue("/up/x").header("idempotency-key", key).await.id();
        mock.await_hits(1).await;

        proxy.restart().await;

        assert_eq!(proxy.fate(&id).await, fate, "{policy}");
        let (shown, mut calls) = (proxy.delivery(&id).await, mock.calls());
        calls.retain(|call| call.method == "POST");
        assert_eq!((calls.len(), &shown["attempt_count"]), (writes, &json!(writes)), "{policy}");
        assert!(calls.iter().all(|call| call.headers == calls[0].headers));
        assert_eq!(shown["history"][1]["action"], "interrupted");
    }
}

/// Queues a POST to `/NAME`, and says whether it got its 202 before the proxy died. The senders whose names
/// end in `b` have an order key each.
async fn offer(address: SocketAddr, name: &str) -> bool {
    let key = if name.starts_with("keyed") { name } else { "" };
    let sender = name.split('-').take(2).collect::<String>();
    let order = if sender.ends_with('b') { format!("\r\nRetryd-Order: {sender}") } else { String::new() };
    let headers =
        format!("Host: a\r\nConnection: close\r\nRetryd-Mode: queue\r\nIdempotency-Key: {key}{order}");
    let request = format!("POST /up/{name} HTTP/1.1\r\n{headers}\r\nRetryd-Key: {name}\r\n\r\n");
    let (Ok(mut socket), mut start) = (TcpStream::connect(address).await, [0; 12]) else { return false };
    socket.write_all(request.as_bytes()).await.is_ok()
        && socket.read_exact(&mut start).await.is_ok()
        && start.ends_with(b"202")
}

#[tokio::test]
async fn nothing_is_lost_doubled_reordered_or_left_untold_over_sixty_kills() {
    let is_refused = |index: usize| index.is_multiple_of(7);
    let mock = Mock::start(move |call| {
        status(if is_refused(call.index) { 503 } else { 201 }).after(ms(call.index as u64 % 5))
    });
    let app = Mock::script([status(204)]);
    let policy = "delivery = { on_stuck = 'skip', notify.upstream = 'app' }";
    let receiver = format!("upstreams.app.url = '{}'", app.url);
    let mut proxy = Setup::queueing(&mock.url, policy).config(&receiver).start().await;
    let (mut rng, mut accepted) = (StdRng::seed_from_u64(1), HashSet::new());

    for round in 0..60 {
        let (address, mut callers) = (proxy.address(), JoinSet::new());
        let deadly_call = mock.hits() + rng.random_range(1..12);
        for kind in ["plain-a", "plain-b", "keyed-a", "keyed-b"] {
            callers.spawn(async move {
                let mut accepted = Vec::new();
                for name in (0..4).map(|n| format!("{kind}-{round}-{n}")) {
                    accepted.extend(offer(address, &name).await.then_some(name));
                }
                accepted
            });
        }
        within("the moment", async {
            while mock.hits() < deadly_call {
                sleep(ms(1)).await;
            }
        })
        .await;
        sleep(Duration::from_micros(rng.random_range(0..3000))).await;
        proxy.kill().await;
        accepted.extend(callers.join_all().await.concat());
        proxy.restart().await;
    }

    // The backlog's length depends on the machine's speed, so only a stall is a failure.
    let (mut items, mut unsettled) = (Vec::new(), usize::MAX);
    while unsettled > 0 {
        eventually("one more to settle", async || {
            let listing = proxy.api("GET", "/deliveries?upstream=up&limit=1000").await;
            items = listing["items"].as_array().unwrap().clone();
            let left = items
                .iter()
                .filter(|item| item["status"] != "delivered" && item["status"] != "needs_attention");
            let left = left.count();
            std::mem::replace(&mut unsettled, left) > left
        })
        .await;
    }
    assert!(accepted.len() >= 60 && items.iter().any(|item| item["reason"] == "unknown"));
    let calls = mock.calls();
    for item in &items {
        let name = item["key"].as_str().unwrap();
        let made = calls.iter().filter(|call| call.path()[1..] == *name && !is_refused(call.index));
        let sound = match (name.starts_with("keyed"), item["reason"].as_str()) {
            (true, None) => made.count() >= 1,
            (false, None) => made.count() == 1,
            (false, Some("unknown")) => made.count() <= 1,
            _ => false,
        };
        assert!(sound, "{item}");
        accepted.remove(name);
    }
    assert_eq!(accepted, HashSet::new(), "these were lost");

    for sender in ["/plain-b-", "/keyed-b-"] {
        let place = |rest: &str| rest.split('-').map(|part| part.parse().unwrap()).collect::<Vec<u32>>();
        let places: Vec<_> =
            calls.iter().filter_map(|call| call.path().strip_prefix(sender).map(place)).collect();
        assert!(places.len() > 30 && places.is_sorted(), "{sender}: {places:?}");
    }
    proxy.expect_metric("retryd_deliveries upstream=app status=delivered", items.len() as u32).await;
    let told: HashSet<_> =
        app.calls().iter().map(|call| call.header("idempotency-key").unwrap().to_owned()).collect();
    assert_eq!(
        told,
        items.iter().map(|item| format!("{}-{}", item["id"].as_str().unwrap(), item["version"])).collect()
    );
}

#[tokio::test]
async fn a_drain_finishes_the_attempt_under_way_and_leaves_the_rest() {
    let latch = Latch::default();
    let mock = Mock::script([status(425), status(201).after(&latch)]);
    let policy = "delivery.concurrency = 2\nretry = { base = '15s', jitter = 'none' }";
    let mut proxy = Proxy::queueing(&mock.url, policy).await;
    for hits in [1, 2, 2] {
        proxy.enqueue("/up/x").await.id();
        mock.await_hits(hits).await;
    }

    proxy.signal("TERM");
    eventually("the port to close", async || TcpStream::connect(proxy.address()).await.is_err()).await;
    latch.release();

    assert!(proxy.exit().await.success());
    proxy.restart().await;
    proxy.expect_deliveries("delivered", 3).await;
    assert_eq!(mock.hits(), 4);
}

#[tokio::test]
async fn a_slow_first_delivery_does_not_make_the_others_go_twice() {
    let latch = Latch::default();
    let mock = Mock::script([status(200).after(&latch), status(200)]);
    let proxy = Proxy::queueing(&mock.url, "safe_to_repeat = true\ndelivery.concurrency = 1").await;
    all((0..20).map(|_| proxy.enqueue("/up/x").start()).collect()).await;
    mock.await_hits(1).await;

    // Long enough for several rounds of taking back claims.
    sleep(ms(1500)).await;
    assert_eq!(mock.hits(), 1);
    latch.release();

    proxy.expect_deliveries("delivered", 20).await;
    assert_eq!(mock.hits(), 20);
}

#[tokio::test]
async fn the_deliveries_of_a_removed_upstream_wait_for_its_return() {
    let mock = Mock::script([status(200)]);
    let upstream = format!("upstreams.gone.url = '{}'", mock.url);
    let proxy = Setup::queueing(&mock.url, "").config(&upstream).start().await;
    proxy.api("POST", "/upstreams/gone/pause").await;
    let id = proxy.enqueue("/gone/x").header("x-api-key", "MARK").await.id();

    let proxy = proxy.stop().await.without_upstream("gone").start().await;
    proxy.give_up_on_instances_with("gone");
    assert_eq!(proxy.fate(&id).await, "upstream_removed");
    assert_eq!(proxy.delivery(&id).await["request"]["headers"]["x-api-key"], "[redacted]");
    proxy.expect_metric("retryd_deliveries upstream=gone status=needs_attention", 1).await;

    let proxy = proxy.stop().await.config(&upstream).start().await;
    proxy.api("POST", "/upstreams/gone/resume").await;
    proxy.api("POST", "/deliveries/requeue?reason=upstream_removed").await;
    assert_eq!((proxy.fate(&id).await.as_str(), mock.hits()), ("delivered", 1));
}

#[tokio::test]
async fn a_pause_outlasts_a_restart_but_not_a_reset() {
    for (policy, others) in [("", 200), ("throttle.scope = ['tenant']", 429)] {
        let mock = Mock::script([status(429).header("retry-after", "600"), status(200)]);
        let mut proxy = Proxy::queueing(&mock.url, policy).await;
        let stop_and_start = async |proxy: &mut Proxy| {
            proxy.signal("TERM");
            proxy.exit().await;
            proxy.restart().await;
        };
        proxy.get("/up/a").await;

        stop_and_start(&mut proxy).await;

        let held = proxy.get("/up/a").await;
        assert!(held.summary() == (429, "throttled", 0) && held.retry_after() > 500, "{held:?}");
        assert_eq!(proxy.get("/up/b").await.status, others);
        proxy.api("POST", "/upstreams/up/reset").await;
        stop_and_start(&mut proxy).await;
        assert_eq!(proxy.get("/up/a").await.status, 200);
    }
}
