//! Refresh tokens that work only once.

use crate::support::*;

#[tokio::test]
async fn a_rotated_token_survives_crashes_and_a_changed_scope() {
    let provider = Provider::start();
    let mut proxy = Proxy::queueing(&provider.api.url, &provider.refreshing_auth()).await;

    for round in 1..=5 {
        assert_eq!((proxy.post("/up/x").await.status, provider.issuer.hits()), (201, round));
        proxy.restart().await;
        provider.state().revoke();
    }
    let proxy = proxy.stop().await.config("upstreams.up.auth.scopes = ['more']").start().await;

    assert_eq!((proxy.post("/up/x").await.summary(), provider.state().reuses), ((201, "success", 1), 0));
}

#[tokio::test]
async fn a_token_is_not_used_until_its_refresh_token_is_stored() {
    let latch = Latch::default();
    let reply = |number| format!(r#"{{"access_token": "a{number}", "refresh_token": "r{number}"}}"#);
    let issuer = Mock::script([status(200).body(reply(1)).after(&latch), status(200).body(reply(2))]);
    let api = Mock::script([status(200), status(401), status(200)]);
    let auth = format!(
        "auth = {{ type = 'oauth2', token_url = '{}', client_id = 'app', refresh_token = 'r0' }}",
        issuer.url
    );
    let mut proxy = Setup::to(&api.url, &auth).config("[queue]").start().await;
    let hangs_up = proxy.get("/up/x").start();
    issuer.await_hits(1).await;
    let store = rusqlite::Connection::open(proxy.path("retryd.db")).unwrap();
    store.busy_timeout(ms(30_000)).unwrap();
    store.execute_batch("BEGIN IMMEDIATE").unwrap();

    drop(hangs_up);
    latch.release();
    let waits = proxy.get("/up/x").start();
    proxy.await_events("the queue's store is failing", 1).await;

    assert_eq!(api.hits(), 0);
    drop(store);
    assert_eq!(waits.await.status, 200);
    proxy.restart().await;
    assert_eq!(proxy.get("/up/x").await.summary(), (200, "success", 2));
    assert_eq!(issuer.call(1).body, "grant_type=refresh_token&refresh_token=r1&client_id=app");
}

#[tokio::test]
async fn without_a_queue_a_reload_keeps_the_chain() {
    let provider = Provider::start();
    let auth = format!("{}auth.scopes = '${{file:scope}}'", provider.refreshing_auth());
    let proxy = Setup::to(&provider.api.url, &auth).file("scope", "a").start().await;
    proxy.post("/up/x").await;

    std::fs::write(proxy.path("scope"), "b").unwrap();
    proxy.await_events("reloaded", 1).await;

    assert_eq!(
        (proxy.post("/up/x").await.status, provider.issuer.hits(), provider.state().reuses),
        (201, 2, 0)
    );
}

#[tokio::test]
async fn one_instance_of_a_fleet_refreshes_for_all() {
    let Some(database) = Postgres::start() else { return };
    let provider = Provider::start();
    let start =
        || Setup::to(&provider.api.url, &provider.refreshing_auth()).config(&database.config()).start();
    let fleet: [Proxy; 3] = tokio::join!(start(), start(), start()).into();

    for round in 1..=3 {
        let answers = all((0..30).map(|index| fleet[index % 3].post("/up/x").start()).collect()).await;

        assert!(answers.iter().all(|answer| answer.status == 201), "{answers:?}");
        assert_eq!((provider.issuer.hits(), provider.state().reuses), (round, 0));
        provider.state().revoke();
    }
}

#[tokio::test]
async fn the_chain_moves_to_postgres_with_the_queue() {
    let Some(database) = Postgres::start() else { return };
    let provider = Provider::start();
    let setup = || Setup::to(&provider.api.url, &provider.refreshing_auth());
    let old = setup().config("[queue]").start().await;
    old.post("/up/x").await;
    let (old, new) = (old.stop().await, setup().config(&database.config()));

    assert_eq!(new.run(&["queue", "migrate", "--from", old.path("retryd.db").to_str().unwrap()]).await.0, 0);

    provider.state().revoke();
    let new = new.start().await;
    assert_eq!((new.post("/up/x").await.status, provider.state().reuses), (201, 0));
}

#[tokio::test]
async fn a_rotated_token_survives_a_crash_without_a_queue() {
    let provider = Provider::start();
    let mut proxy = Setup::to(&provider.api.url, "").start().await;
    // A reload may be the first to need the store.
    let auth = provider.refreshing_auth();
    proxy.reload_with("[upstreams.up]\n", &format!("[upstreams.up]\n{auth}")).await;

    for _ in 0..3 {
        assert_eq!(proxy.post("/up/x").await.status, 201);
        proxy.restart().await;
        provider.state().revoke();
    }

    assert_eq!(proxy.enqueue("/up/x").await.status, 400);
    assert_eq!(provider.state().reuses, 0);
}

#[tokio::test]
async fn retryd_does_not_start_without_a_place_for_a_rotated_token() {
    let setup =
        Setup::to("http://up.test", &Provider::start().refreshing_auth()).env("STATE_DIRECTORY", "missing");

    let (code, output) = setup.run(&["run"]).await;

    assert!(
        code == 1 && output.contains("`refresh_token` needs a store") && output.contains("missing/retryd.db"),
        "{output}"
    );
}

#[tokio::test]
async fn turning_the_queue_on_leaves_no_rotated_token_behind() {
    let setup = Setup::to("http://up.test", &Provider::start().refreshing_auth()).file("state/other", "");
    let setup = setup.env("STATE_DIRECTORY", "state").start().await.stop().await;

    let (code, output) = setup.config("[queue]").run(&["check"]).await;

    assert!(code == 1 && output.contains("state/retryd.db"), "{output}");
}

#[tokio::test]
async fn a_stored_token_serves_while_the_store_cannot_be_written() {
    let provider = Provider::start();
    let mut proxy = Proxy::to(&provider.api.url, &provider.refreshing_auth()).await;
    proxy.post("/up/x").await;
    proxy.restart().await;
    let store = rusqlite::Connection::open(proxy.path("retryd.db")).unwrap();

    store.execute_batch("BEGIN IMMEDIATE").unwrap();

    assert_eq!((proxy.post("/up/x").await.summary(), provider.issuer.hits()), ((201, "success", 1), 1));
}

#[tokio::test]
async fn a_token_is_renewed_even_while_nobody_uses_it() {
    let provider = Provider::start();
    provider.state().life = 2;
    let proxy = Proxy::to(&provider.api.url, &provider.refreshing_auth()).await;
    proxy.post("/up/x").await;

    provider.issuer.await_hits(4).await;

    assert_eq!(provider.state().reuses, 0);
}
