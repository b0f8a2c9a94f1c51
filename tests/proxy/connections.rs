//! The pool of upstream connections, and running out of descriptors.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

/// Each worker has its own pool, so only with one is the next connection predictable.
async fn one_worker(url: &str, policy: &str) -> Proxy {
    Setup::to(url, policy).config("workers = 1").start().await
}

/// Serves one request and returns the connection, which is now in the pool.
async fn warm_up(proxy: &Proxy, upstream: &Listener) -> Wire {
    let call = proxy.get("/up/warm").start();
    let mut wire = upstream.accept().await;
    wire.head().await;
    wire.send(OK).await;
    assert_eq!(call.await.status, 200);
    wire
}

#[tokio::test]
async fn connections_are_reused_even_after_an_error_reply() {
    let mock = Mock::script([status(200).body("fine"), status(503).body("down"), status(200).body("fine")]);
    let proxy = one_worker(&mock.url, "retry.jitter = 'none'").await;

    for _ in 0..5 {
        assert_eq!(proxy.get("/up/x").await.status, 200);
    }

    assert_eq!(Vec::from_iter(mock.calls().iter().map(|call| call.connection)), [0; 6]);
}

#[tokio::test]
async fn an_idle_connection_is_closed_after_the_configured_time() {
    let upstream = Listener::bind();
    let proxy = one_worker(&upstream.url(), "pool.idle = '200ms'").await;

    let mut pooled = warm_up(&proxy, &upstream).await;

    assert_eq!(pooled.rest().await, "");
}

#[tokio::test]
async fn a_connection_that_closed_while_idle_costs_a_write_nothing() {
    let upstream = Listener::bind();
    let proxy = one_worker(&upstream.url(), "").await;
    let mut pooled = warm_up(&proxy, &upstream).await.into_stream();
    pooled.shutdown().await.unwrap();
    // retryd closes its own side once it has seen the close.
    assert_eq!(within("retryd's close", pooled.read(&mut [0])).await.unwrap(), 0);

    let call = proxy.post("/up/x").start();
    let mut fresh = upstream.accept().await;
    fresh.head().await;
    fresh.send(OK).await;

    assert_eq!(call.await.summary(), (200, "success", 1));
}

#[tokio::test]
async fn a_close_that_races_reuse_is_retried_only_when_that_is_safe() {
    let upstream = Listener::bind();
    for (method, header, safe) in
        [("GET", "x-other", true), ("POST", "idempotency-key", true), ("POST", "x-other", false)]
    {
        let proxy = one_worker(&upstream.url(), "").await;
        let mut pooled = warm_up(&proxy, &upstream).await;

        let call = proxy.request(method, "/up/x").header(header, "k1").start();
        pooled.take(1).await;
        drop(pooled);

        if safe {
            let mut fresh = upstream.accept().await;
            assert_contains(&fresh.head().await, &format!("{method} /x "));
            fresh.send(OK).await;
            assert_eq!(call.await.status, 200);
        } else {
            assert_eq!(call.await.summary(), (502, "unknown", 1));
        }
    }
}

#[tokio::test]
async fn a_reply_that_is_not_http_is_a_bad_gateway() {
    let upstream = Listener::bind();
    let proxy = Proxy::to(&upstream.url(), "").await;

    let call = proxy.post("/up/x").start();
    let mut wire = upstream.accept().await;
    wire.head().await;
    wire.send("220 mail service ready\r\n\r\n").await;

    assert_eq!(call.await.summary(), (502, "unknown", 1));
}

#[tokio::test]
async fn the_proxy_recovers_from_running_out_of_descriptors() {
    let mock = Mock::script([status(200).header("connection", "close")]);
    let proxy = Setup::to(&mock.url, "circuit.failures = 2").max_descriptors(64).start().await;
    let request = "GET /up/x HTTP/1.1\r\nHost: proxy\r\n\r\n";
    let mut early = Wire::connect(proxy.address()).await;
    assert_eq!(early.exchange(request).await, 200);

    let mut crowd = Vec::new();
    for _ in 0..100 {
        crowd.push(Wire::connect(proxy.address()).await);
    }
    // Whether these find a descriptor for the upstream is up to the proxy; they must not be held against it.
    for _ in 0..5 {
        sleep(ms(50)).await;
        let status = early.exchange(request).await;
        assert!([200, 502, 503].contains(&status), "{status}");
    }
    drop(crowd);

    eventually("a call to succeed", async || proxy.get("/up/x").await.status == 200).await;
    assert_eq!(proxy.metric("retryd_circuit_transitions_total").await, 0.0);
}
