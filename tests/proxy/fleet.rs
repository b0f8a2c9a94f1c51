//! Several instances on one PostgreSQL database.

mod chaos;
mod connecting;
mod migrate;
mod order;

use std::sync::Mutex;
use std::time::Instant;

use crate::support::*;

async fn instance(database: &Postgres, url: &str, policy: &str) -> Proxy {
    Setup::to(url, policy).config(&database.config()).config("defaults.delivery.base = '50ms'").start().await
}

/// They start together, so they race to make the tables.
async fn three(database: &Postgres, url: &str, policy: &str) -> [Proxy; 3] {
    let start = || instance(database, url, policy);
    let fleet: [Proxy; 3] = tokio::join!(start(), start(), start()).into();
    for proxy in &fleet {
        proxy.expect_metric("retryd_instances", 3).await;
    }
    fleet
}

#[tokio::test]
async fn a_pause_that_one_learns_holds_the_others_back() {
    let Some(database) = Postgres::start() else { return };
    let mock = Mock::script([status(429).header("retry-after", "600"), status(200)]);
    let fleet = three(&database, &mock.url, "").await;
    let get = |index: usize, tenant| fleet[index].get("/up/items").header("authorization", tenant);

    assert_eq!(get(0, "a").await.summary(), (429, "throttled", 1));

    for index in [1, 2] {
        let is_paused =
            async || fleet[index].api("GET", "/upstreams").await["items"][0]["throttled_seconds"].is_number();
        eventually("the pause to arrive", is_paused).await;
        let answer = get(index, "a").await;
        assert!(answer.summary() == (429, "throttled", 0) && answer.retry_after() > 500);
        assert_eq!(get(index, "b").await.status, 200);
    }
}

#[tokio::test]
async fn under_one_provider_limit_three_instances_waste_few_calls() {
    let Some(database) = Postgres::start() else { return };
    let (began, window) = (Instant::now(), Mutex::new((0, 0)));
    let mock = Mock::start(move |_| {
        let (mut window, second) = (window.lock().unwrap(), began.elapsed().as_secs());
        *window = (second, if window.0 == second { window.1 + 1 } else { 1 });
        if window.1 <= 50 { status(200) } else { status(429).header("retry-after", "1") }
    });
    let fleet =
        three(&database, &mock.url, "retry = { max_wait = '5m', max_attempts = 10 }\ntimeouts.total = '5m'")
            .await;

    let mut calls = Vec::new();
    for index in 0..400 {
        calls.push(fleet[index % 3].get("/up/items").start());
        sleep(ms(5)).await;
    }

    assert!(all(calls).await.iter().all(|answer| answer.status == 200));
    assert!(mock.hits() <= 460, "{} calls", mock.hits());
}

#[tokio::test]
async fn a_rate_is_divided_and_each_keeps_its_share_while_the_database_is_away() {
    let Some(mut database) = Postgres::start() else { return };
    let mock = Mock::script([status(200)]);
    let fleet = three(&database, &mock.url, "limits.rate = '30/s'").await;
    // Two beats after all have stated themselves, each has heard of the others.
    eventually("the leases", async || database.sql("SELECT count(*) FROM retryd.leases") == "3").await;
    let all_stated = database.sql("SELECT max(stated_at) + 500 FROM retryd.leases");
    let beaten = format!("SELECT count(*) FROM retryd.leases WHERE stated_at > {all_stated}");
    eventually("two more beats", async || database.sql(&beaten) == "3").await;

    database.stop();

    let started = Instant::now();
    assert!(
        all((0..11).map(|_| fleet[0].get("/up/").start()).collect())
            .await
            .iter()
            .all(|answer| answer.status == 200)
    );
    assert_at_least(started.elapsed(), ms(950));
    assert_eq!(fleet[0].enqueue("/up/").await.summary(), (503, "overloaded", 0));
    fleet[0].expect_metric("retryd_store_up", 0).await;
    let latecomer = instance(&database, &mock.url, "").await;
    assert_eq!((latecomer.get("/up/").await.status, latecomer.enqueue("/up/").await.status), (200, 503));

    database.resume();
    latecomer.expect_metric("retryd_instances", 4).await;
    latecomer.expect_metric("retryd_store_up", 1).await;
    eventually("intake to resume", async || latecomer.enqueue("/up/").await.status == 202).await;
    fleet[1].expect_deliveries("delivered", 1).await;
}

#[tokio::test]
async fn an_instance_that_stops_gives_up_its_share_before_it_exits() {
    let Some(database) = Postgres::start() else { return };
    let mut proxy = instance(&database, &Port::reserve().url(), "").await;
    proxy.expect_metric("retryd_instances", 1).await;

    proxy.signal("TERM");

    assert!(proxy.exit().await.success());
    assert_eq!(database.sql("SELECT count(*) FROM retryd.instances WHERE serving"), "0");
}

/// Stops it while a write of its own is under way, and gives a later write the time to overtake that.
async fn stop_during_stall(database: &Postgres, mut proxy: Proxy) {
    proxy.signal("TERM");
    proxy.await_events("draining", 1).await;
    sleep(ms(300)).await;
    database.end_stall();
    assert!(proxy.exit().await.success());
}

#[tokio::test]
async fn an_instance_that_stops_in_the_middle_of_a_report_is_not_missed() {
    let Some(database) = Postgres::start() else { return };
    let url = Port::reserve().url();
    let leaving = instance(&database, &url, "").await;
    database.stall_an_insert("reports").await;

    stop_during_stall(&database, leaving).await;

    database.sql("UPDATE retryd.reports SET made_at = made_at - 60000");
    let (asked, _other) = tokio::join!(instance(&database, &url, ""), instance(&database, &url, ""));
    let status = async || asked.api("GET", "/upstreams").await["items"][0]["status"].take();
    eventually("the other's report", async || status().await["instances"] == 2).await;
    assert_eq!(status().await["not_heard_from"], serde_json::json!([]));
}

#[tokio::test]
async fn what_an_instance_spent_just_before_it_stopped_still_counts() {
    let Some(database) = Postgres::start() else { return };
    let (mock, limit) = (Mock::script([status(200)]), "rate_limits = [{ rate = '10/24h' }]");
    let leaving = instance(&database, &mock.url, limit).await;
    database.stall_an_insert("leases").await;
    for _ in 0..10 {
        assert_eq!(leaving.get("/up/").await.status, 200);
    }

    stop_during_stall(&database, leaving).await;

    let next = instance(&database, &mock.url, limit).await;
    assert_eq!((next.get("/up/").await.status, mock.hits()), (429, 10));
}

#[tokio::test]
async fn an_instance_takes_only_its_own_upstreams_and_strands_others_after_an_hour() {
    let Some(database) = Postgres::start() else { return };
    let mock = Mock::script([status(200)]);
    let stranger =
        Setup::new(&format!("upstreams.other.url = '{}'", mock.url)).config(&database.config()).start().await;
    let mut owner = instance(&database, &mock.url, "").await;
    owner.api("POST", "/upstreams/up/pause").await;
    let id = owner.enqueue("/up/orders").await.id();
    stranger.expect_metric("retryd_instances", 2).await;

    owner.kill().await;
    database.sql("DELETE FROM retryd.holds");
    stranger.expect_metric("retryd_instances", 1).await;
    sleep(ms(1500)).await;
    assert_eq!(stranger.delivery(&id).await["status"], "queued");

    database.sql("UPDATE retryd.instances SET expires_at = expires_at - 3600000 WHERE upstreams = 'up'");
    assert_eq!((stranger.fate(&id).await.as_str(), mock.hits()), ("upstream_removed", 0));
}

#[tokio::test]
async fn a_frozen_instance_loses_its_claim_and_cannot_overwrite_what_happened_since() {
    let Some(database) = Postgres::start() else { return };
    let release = Latch::default();
    let mock = Mock::script([status(400).after(&release), status(201)]);
    let mut frozen = instance(&database, &mock.url, "").await;
    let id = frozen.enqueue("/up/orders").header("idempotency-key", "k").await.id();
    mock.await_hits(1).await;
    let other = instance(&database, &mock.url, "").await;
    sleep(ms(3000)).await;
    assert_eq!(mock.hits(), 1, "a renewed lease was not respected");

    frozen.signal("STOP");
    assert_eq!(other.fate(&id).await, "delivered");
    release.release();
    frozen.signal("CONT");

    frozen.expect_metric("retryd_attempts_total class=permanent", 1).await;
    frozen.signal("TERM");
    frozen.exit().await;
    assert_eq!(
        (other.fate(&id).await.as_str(), mock.call(1).header("idempotency-key")),
        ("delivered", Some("k"))
    );
}

#[tokio::test]
async fn tls_is_verified_and_wrong_settings_are_refused_without_the_password() {
    let authority = Authority::generate();
    let Some(database) = Postgres::start_with(Some(&authority)) else { return };
    let mock = Mock::script([status(200)]);
    let setup = |more: &str| {
        let setup = Setup::to(&mock.url, "")
            .file("ca.pem", authority.pem())
            .file("other.pem", Authority::generate().pem());
        setup.config(&database.config()).config("queue.tls.ca = 'ca.pem'").config(more)
    };
    let proxy = setup("").start().await;
    assert_eq!(proxy.fate(&proxy.enqueue("/up/").await.id()).await, "delivered");

    let missing = format!("queue.store = '{}'", database.url("missing").replace('@', ":hunter22@"));
    for (more, expected) in [
        ("queue.tls.ca = 'other.pem'", "certificate"),
        ("queue.key = 'another key, just as long'", "another key"),
        (&missing, "does not exist"),
        ("queue.store = 'postgres://u:hunter22@127.0.0.1:1/db?sslmode=perhaps'", "sslmode"),
    ] {
        let (code, output) = setup(more).run(&["run"]).await;
        assert!(code == 1 && output.contains(expected) && !output.contains("hunter22"), "{output}");
    }
    database.sql("UPDATE retryd.settings SET value = '99' WHERE name = 'format'");
    assert_contains(&setup("").run(&["run"]).await.1, "newer retryd");
}
