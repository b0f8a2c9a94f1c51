//! A changed configuration takes effect without a restart.

use std::os::unix::fs::symlink;

use crate::support::*;

fn rewrite(proxy: &Proxy, from: &str, to: &str) {
    let text = std::fs::read_to_string(proxy.path("retryd.toml")).unwrap();
    assert_contains(&text, from);
    std::fs::write(proxy.path("next.toml"), text.replace(from, to)).unwrap();
    std::fs::rename(proxy.path("next.toml"), proxy.path("retryd.toml")).unwrap();
}

#[tokio::test]
async fn a_hundred_reloads_under_load_fail_no_request() {
    let mock = Mock::start(|_| status(200).after(ms(5)));
    let mut proxy = Proxy::to(&mock.url, "headers.x-round = 'r0.'\nlimits.concurrency = 8").await;

    for round in 1..=100 {
        let calls = (0..16).map(|_| proxy.post("/up/orders").body("{}").start()).collect();
        let reloads = proxy.events("reloaded").len();
        rewrite(&proxy, &format!("r{}.", round - 1), &format!("r{round}."));
        proxy.signal("HUP");
        proxy.await_events("reloaded", reloads + 1).await;
        assert!(all(calls).await.iter().all(|answer| answer.summary() == (200, "success", 1)));
    }

    eventually("the last round's header", async || {
        proxy.get("/up/").await;
        mock.calls().last().unwrap().header("x-round") == Some("r100.")
    })
    .await;
    proxy.expect_metric("retryd_requests_total outcome=success", mock.hits() as u32).await;
    assert!(mock.calls().iter().all(|call| call.connection < 50), "connections were not kept");
}

#[tokio::test]
async fn circuits_pauses_and_calls_under_way_outlive_a_reload_and_an_invalid_file() {
    let release = Latch::default();
    let (down, limited) =
        (Mock::script([status(503)]), Mock::script([status(429).header("retry-after", "600")]));
    let slow = Mock::script([status(200).after(&release)]);
    let mut proxy = Setup::to(
        &down.url,
        "circuit = { failures = 1, hold = '0s', probe_interval = '10m' }\nretry.max_attempts = 1",
    )
    .config(&format!("upstreams.limited.url = '{}'\nupstreams.slow.url = '{}'", limited.url, slow.url))
    .start()
    .await;
    assert_eq!((proxy.get("/up/").await.status, proxy.get("/limited/").await.status), (503, 429));
    let under_way = proxy.get("/slow/").start();
    slow.await_hits(1).await;

    for (from, to, result) in
        [("upstreams.slow", "upstreams.renamed", "applied"), ("max_attempts", "max_atempts", "invalid")]
    {
        rewrite(&proxy, from, to);
        proxy.signal("HUP");
        proxy.expect_metric(&format!("retryd_config_reloads_total result={result}"), 1).await;
        assert_eq!(proxy.get("/up/").await.summary(), (503, "circuit_open", 0));
        assert_eq!(proxy.get("/limited/").await.summary(), (429, "throttled", 0));
        assert_eq!(proxy.get("/slow/").await.status, 404);
    }

    eventually("the fault's log line", async || proxy.log().contains("Did you mean `max_attempts`")).await;
    assert_eq!(proxy.metric("retryd_config_valid").await, 0.0);
    release.release();
    assert_eq!((under_way.await.status, proxy.get("/renamed/").await.status), (200, 200));
    rewrite(&proxy, "max_atempts", "max_attempts");
    proxy.expect_metric("retryd_config_valid", 1).await;
}

#[tokio::test]
async fn a_secret_behind_a_swapped_link_is_picked_up_unasked() {
    let mock = Mock::script([status(200)]);
    let setup = Setup::to(&mock.url, "headers.authorization = '${file:data/token}'")
        .file("v1/token", "old")
        .file("v2/token", "new");
    let mut proxy = setup.file("data/token", "first").start().await;
    // A ConfigMap's files are reached through a link to a folder, which is replaced in one step.
    std::fs::remove_dir_all(proxy.path("data")).unwrap();

    for (folder, token) in [("v1", "old"), ("v2", "new")] {
        symlink(folder, proxy.path("data_next")).unwrap();
        std::fs::rename(proxy.path("data_next"), proxy.path("data")).unwrap();
        eventually("the new token", async || {
            assert_eq!(proxy.get("/up/").await.status, 200);
            mock.calls().last().unwrap().header("authorization") == Some(token)
        })
        .await;
    }
    assert!(proxy.is_running());
}

#[tokio::test]
async fn a_key_that_needs_a_restart_says_so_and_the_rest_applies() {
    let mock = Mock::script([status(503)]);
    let proxy = Proxy::to(&mock.url, "retry.max_attempts = 2").await;

    rewrite(&proxy, "workers = 2", "workers = 3");
    rewrite(&proxy, "max_attempts = 2", "max_attempts = 3");

    let warnings = proxy.await_events("this key has changed, but takes effect only after a restart", 1).await;
    assert!(warnings.iter().all(|warning| warning["key"] == "workers"));
    eventually("the new policy", async || proxy.get("/up/").await.summary().2 == 3).await;
}

#[tokio::test]
async fn a_lifted_limit_frees_those_who_wait_for_it() {
    let mock = Mock::script([Reply::hang(), status(200)]);
    let proxy = Proxy::to(&mock.url, "limits = { concurrency = 1, reserve = 0 }").await;
    let _stuck = proxy.get("/up/").start();
    mock.await_hits(1).await;
    let waiting = proxy.get("/up/").start();
    proxy.expect_metric("retryd_waiting", 1).await;

    rewrite(&proxy, "concurrency = 1", "concurrency = 2");

    assert_eq!(waiting.await.summary(), (200, "success", 1));
}

#[tokio::test]
async fn a_retry_takes_no_secret_that_a_reload_meant_for_another_place() {
    let latch = Latch::default();
    let [named, unnamed] = [(); 2].map(|()| Mock::script([status(425).after(&latch), status(200)]));
    let host = named.url.trim_start_matches("http://");
    let others = format!(
        "upstreams.up.hosts = '{host}'
         upstreams.b = {{ url = '{}', headers.X-Api-Key = 'b', routes = [{{ path = '/x', send_credentials = true }}] }}",
        unnamed.url
    );
    let proxy = Setup::with_hosts("headers.X-Api-Key = 'first'").config(&others).start().await;
    let calls = vec![proxy.get("/up").header("retryd-url", &named.url).start(), proxy.get("/b/x").start()];
    tokio::join!(named.await_hits(1), unnamed.await_hits(1));

    proxy.reload_with(host, "other.test").await;
    proxy.reload_with("first", "for-other").await;
    proxy.reload_with("send_credentials = true", "send_credentials = false").await;
    latch.release();

    all(calls).await;
    assert_eq!((named.hits(), unnamed.call(1).header("x-api-key")), (1, None));
}
