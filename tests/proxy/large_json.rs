//! JSON bodies that a tree would make a hundred times as large.

use crate::support::*;

fn wide(size: usize) -> String {
    format!(r#"{{"rows": [{}0], "ref": 17}}"#, r#"{"":0},"#.repeat(size / 7))
}

fn deep(depth: usize) -> String {
    format!(r#"{{"rows": {}{}, "ref": 17}}"#, "[".repeat(depth), "]".repeat(depth))
}

#[tokio::test]
async fn many_wide_and_deep_bodies_take_little_memory() {
    let (own, spare) = (Mock::script([status(429)]), Mock::script([status(200)]));
    let policy = "retry.max_attempts = 1\nthrottle.scope = 'none'\ndelivery.order_by = 'json:$.ref'
                  fallback = { upstream = 'b', set = { '$.ref' = 18 } }
                  routes = [{ name = 'found', json = { '$.ref' = 17 } }]";
    let setup = Setup::queueing(&own.url, policy).config(&format!("upstreams.b.url = '{}'", spare.url));
    let proxy = setup.start().await;
    proxy.api("POST", "/upstreams/up/pause").await;
    let (before, body) = (proxy.peak_memory(), wide(2 * MIB));

    let direct = (0..4).map(|_| proxy.post("/up/x").body(body.clone()).start());
    let others =
        [proxy.enqueue("/up/x").body(body.clone()).start(), proxy.post("/up/x").body(deep(MIB)).start()];
    let answers = all(direct.chain(others).collect()).await;

    assert_eq!(Vec::from_iter(answers.iter().map(|answer| answer.status)), [200, 200, 200, 200, 202, 429]);
    assert!(spare.call(3).body == body.replace("17", "18"));
    proxy.expect_metric("retryd_requests_total route=found", 5).await;
    // One tree of it would take 200 MiB.
    let grown = proxy.peak_memory().zip(before).map(|(peak, before)| (peak - before) / MIB);
    assert!(grown.is_none_or(|grown| grown < 100), "{grown:?} MiB");
}

#[tokio::test]
async fn json_that_is_too_deep_is_told_so_and_is_not_taken_for_a_read() {
    let mock = Mock::script([status(500)]);
    let policy = "read_only = true\ndelivery.order_by = 'json:$.ref'\nroutes = [{ json = { '$.ref' = 17 }, read_only = false }]";
    let proxy = Proxy::queueing(&mock.url, policy).await;

    let (direct, queued) =
        (proxy.post("/up/x").body(deep(200)).await, proxy.enqueue("/up/x").body(deep(200)).await);

    assert_eq!((direct.summary(), queued.status), ((500, "unknown", 1), 400));
    assert_contains(direct.header("retryd-ignored").unwrap(), "too deep");
    assert_contains(queued.text(), "too deep");
    assert_eq!(proxy.enqueue("/up/x").body(deep(127)).await.status, 202);
}
