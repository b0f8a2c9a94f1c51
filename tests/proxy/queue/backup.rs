//! Copying a SQLite store, while it is in use and after a stop.

use std::cell::{Cell, RefCell};
use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

async fn restored(url: &str, store: impl AsRef<std::path::Path>, key: impl AsRef<std::path::Path>) -> Proxy {
    let setup = Setup::to(url, "").config("[queue]");
    setup
        .file("retryd.db", fs::read(store).unwrap())
        .file("retryd.db.key", fs::read(key).unwrap())
        .start()
        .await
}

#[tokio::test]
async fn a_store_that_was_stopped_is_one_file() {
    let mock = Mock::script([status(400)]);
    let mut proxy = Setup::to(&mock.url, "").config("[queue]").start().await;
    let id = proxy.enqueue("/up/x").await.id();
    proxy.settled(&id).await;

    proxy.signal("TERM");

    assert!(proxy.exit().await.success() && !proxy.path("retryd.db-wal").exists());
    let moved = restored(&mock.url, proxy.path("retryd.db"), proxy.path("retryd.db.key")).await;
    assert_eq!(moved.fate(&id).await, "permanent");
}

#[tokio::test]
async fn a_backup_made_under_load_holds_all_that_was_accepted_before_it() {
    let mock = Mock::script([status(201)]);
    let proxy = Setup::to(&mock.url, "").config("[queue]").start().await;
    proxy.api("POST", "/upstreams/up/pause").await;
    let (accepted, is_done) = (RefCell::new(Vec::new()), Cell::new(false));
    let load = async || {
        while !is_done.get() {
            let id = proxy
                .put("/up/x")
                .header("retryd-mode", "queue")
                .header("authorization", "own")
                .body(payload(2000))
                .await
                .id();
            accepted.borrow_mut().push(id);
        }
    };
    let config = proxy.path("retryd.toml");
    let operator = Setup::bare();
    let back_up = async || operator.run(&["backup", "copy.db", "--config", config.to_str().unwrap()]).await;
    let backing_up = async {
        eventually("a backlog", async || accepted.borrow().len() >= 100).await;
        let before = accepted.borrow().clone();
        let (code, output) = back_up().await;
        is_done.set(true);
        assert_eq!(code, 0, "{output}");
        before
    };

    let (before, ..) = tokio::join!(backing_up, load(), load(), load());

    assert_eq!(fs::metadata(operator.path("copy.db")).unwrap().permissions().mode() & 0o077, 0);
    let (code, output) = back_up().await;
    assert!(code == 1 && output.contains("exists"), "{output}");
    let copy = restored(&mock.url, operator.path("copy.db"), proxy.path("retryd.db.key")).await;
    copy.api("POST", "/upstreams/up/resume").await;
    for id in &before {
        assert_eq!(copy.fate(id).await, "delivered");
    }
    assert!(
        mock.calls()
            .iter()
            .all(|call| call.body == payload(2000) && call.header("authorization") == Some("own"))
    );
}

#[tokio::test]
async fn a_restored_backup_sends_no_plain_write_again() {
    // A key that retryd had yet to make is one that the copy never saw.
    for policy in ["", "upstreams.up.idempotency.generate = true"] {
        let mock = Mock::script([status(201)]);
        let proxy = Setup::to(&mock.url, "").config("[queue]").config(policy).start().await;
        proxy.api("POST", "/upstreams/up/pause").await;
        let (plain, keyed) = (
            proxy.enqueue("/up/plain").await.id(),
            proxy.enqueue("/up/keyed").header("idempotency-key", "k").await.id(),
        );
        proxy.shell("retryd backup copy.db").await;
        proxy.api("POST", "/upstreams/up/resume").await;
        proxy.expect_deliveries("delivered", 2).await;

        let setup = proxy.stop().await;
        for leftover in ["retryd.db-wal", "retryd.db-shm"] {
            fs::remove_file(setup.path(leftover)).unwrap();
        }
        fs::rename(setup.path("copy.db"), setup.path("retryd.db")).unwrap();
        let mut copy = setup.start().await;
        let later = copy.enqueue("/up/later").await.id();
        copy.restart().await;
        copy.api("POST", "/upstreams/up/resume").await;

        let fates = [copy.fate(&plain).await, copy.fate(&keyed).await, copy.fate(&later).await];
        assert_eq!(fates, ["unknown", "delivered", "delivered"], "{policy}");
        assert_eq!(mock.calls().iter().filter(|call| call.path() == "/plain").count(), 1);
    }
}

#[tokio::test]
async fn any_store_can_be_told_that_it_was_restored() {
    let mock = Mock::script([status(201)]);
    let proxy = Proxy::queueing(&mock.url, "").await;
    proxy.api("POST", "/upstreams/up/pause").await;
    let id = proxy.enqueue("/up/x").await.id();
    let setup = proxy.stop().await;

    let (code, output) = setup.run(&["queue", "restored"]).await;

    assert!(code == 0 && output.contains("1 unfinished"), "{output}");
    let proxy = setup.start().await;
    proxy.api("POST", "/upstreams/up/resume").await;
    assert_eq!((proxy.fate(&id).await.as_str(), mock.hits()), ("unknown", 0));
    assert_eq!(proxy.delivery(&id).await["history"][1]["action"], "restored");
}

#[tokio::test]
async fn a_plain_copy_that_is_put_back_is_noticed() {
    let mock = Mock::script([status(201)]);
    let mut proxy = Setup::to(&mock.url, "").config("[queue]").start().await;
    proxy.api("POST", "/upstreams/up/pause").await;
    let id = proxy.enqueue("/up/x").await.id();
    let stop = async |proxy: &mut Proxy| {
        proxy.signal("TERM");
        proxy.exit().await;
    };
    stop(&mut proxy).await;
    let copy = fs::read(proxy.path("retryd.db")).unwrap();
    proxy.restart().await;
    proxy.api("POST", "/upstreams/up/resume").await;
    assert_eq!(proxy.fate(&id).await, "delivered");
    stop(&mut proxy).await;

    fs::write(proxy.path("retryd.db"), copy).unwrap();

    proxy.restart().await;
    proxy.api("POST", "/upstreams/up/resume").await;
    assert_eq!((proxy.fate(&id).await.as_str(), mock.hits()), ("unknown", 1));
}

#[tokio::test]
async fn a_backup_is_not_mixed_with_the_log_of_the_store_that_it_replaces() {
    let proxy = Setup::to(&Port::reserve().url(), "").config("[queue]").start().await;
    proxy.shell("retryd backup copy.db").await;
    proxy.enqueue("/up/x").await.id();
    let setup = proxy.stop().await;

    fs::copy(setup.path("copy.db"), setup.path("retryd.db")).unwrap();

    let (code, output) = setup.run(&["run"]).await;
    assert!(code == 1 && output.contains("-wal file"), "{output}");
}
