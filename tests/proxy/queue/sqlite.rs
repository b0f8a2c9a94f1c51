//! The store as a file: what is in it, and what happens when it is wrong.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rusqlite::Connection;

use crate::support::*;

const STORE: &str = "retryd.db";

fn setup(url: &str, policy: &str) -> Setup {
    Setup::to(url, policy).config("[queue]")
}

/// The store and its write-ahead log, which is the same whether it is empty or missing.
fn contents(store: &Path) -> Vec<u8> {
    [fs::read(store).unwrap(), fs::read(store.with_extension("db-wal")).unwrap_or_default()].concat()
}

fn sql(store: &Path, statements: &str) {
    Connection::open(store).unwrap().execute_batch(statements).unwrap();
}

fn overwrite(store: &Path, change: fn(&mut Vec<u8>)) {
    sql(store, "PRAGMA wal_checkpoint(TRUNCATE)");
    let mut bytes = fs::read(store).unwrap();
    change(&mut bytes);
    fs::write(store, bytes).unwrap();
}

#[tokio::test]
async fn requests_and_replies_are_encrypted_in_private_files() {
    let mock = Mock::script([Reply::reset(), status(400).header("x-a", "MARK").body("MARK")]);
    let proxy =
        setup(&mock.url, "headers.X-Set = 'MARK'\nquery.set = 'MARK'\nsafe_to_repeat = true").start().await;
    let request = proxy.enqueue("/up/x?any=MARK").header("x-any", "MARK").header("authorization", "MARK");
    let id = request.body("MARK").await.id();
    proxy.settled(&id).await;
    let edit = proxy
        .admin("PATCH", &format!("/api/deliveries/{id}"))
        .body(r#"{"path":"/in-the-clear?other=MARK","body":"MARK 2"}"#);
    assert_eq!(edit.await.status, 200);

    let text = String::from_utf8_lossy(&contents(&proxy.path(STORE))).into_owned();

    assert!(text.contains("in-the-clear") && !text.contains("MARK"));
    for name in [STORE, "retryd.db-wal", "retryd.db.key"] {
        assert_eq!(fs::metadata(proxy.path(name)).unwrap().permissions().mode() & 0o077, 0, "{name}");
    }
}

#[tokio::test]
async fn a_store_that_cannot_be_used_is_refused_and_left_as_it_is() {
    type Spoil = fn(&Path);
    let cases: [(Spoil, &str); 7] = [
        (|store| overwrite(store, |bytes| bytes.fill(b'x')), "damaged"),
        (|store| overwrite(store, |bytes| bytes[16384..20480].fill(0xff)), "damaged"),
        (|store| overwrite(store, |bytes| bytes.truncate(20000)), "damaged"),
        (|store| sql(store, "PRAGMA user_version = 999"), "newer retryd"),
        (|store| sql(store, "PRAGMA application_id = 0; PRAGMA user_version = 0"), "another program's"),
        (
            |store| fs::write(store.with_extension("db.key"), "another key, long enough").unwrap(),
            "another key",
        ),
        (|store| fs::remove_file(store.with_extension("db.key")).unwrap(), "Restore that file"),
    ];
    for (spoil, message) in cases {
        let port = Port::reserve();
        let proxy = setup(&port.url(), "").start().await;
        proxy.enqueue("/up/x").await.id();
        let setup = proxy.stop().await;
        spoil(&setup.path(STORE));
        let before = contents(&setup.path(STORE));

        let (code, output) = setup.run(&["run"]).await;

        assert_eq!(code, 1);
        assert_contains(&output, message);
        assert!(contents(&setup.path(STORE)) == before, "{message}");
    }
}

#[tokio::test]
async fn a_second_process_is_refused_even_through_a_link() {
    let mock = Mock::script([Reply::hang()]);
    let first = setup(&mock.url, "").start().await;
    let id = first.enqueue("/up/x").await.id();
    mock.await_hits(1).await;
    let (second, before) = (setup(&mock.url, ""), contents(&first.path(STORE)));
    std::os::unix::fs::symlink(first.path(STORE), second.path(STORE)).unwrap();

    let (code, output) = second.run(&["run"]).await;

    assert_eq!(code, 1);
    assert_contains(&output, "another retryd is using it");
    assert!(contents(&first.path(STORE)) == before);
    assert_eq!(first.delivery(&id).await["status"], "sending");
}

#[tokio::test]
async fn a_damaged_request_is_set_aside_and_the_rest_go_on() {
    let mock = Mock::script([status(200)]);
    let proxy = setup(&mock.url, "").start().await;
    proxy.api("POST", "/upstreams/up/pause").await;
    let (damaged, sound) = (proxy.enqueue("/up/a").await.id(), proxy.enqueue("/up/b").await.id());

    sql(&proxy.path(STORE), "UPDATE requests SET envelope = zeroblob(60) WHERE path = '/a'");
    proxy.api("POST", "/upstreams/up/resume").await;

    assert_eq!([proxy.fate(&damaged).await, proxy.fate(&sound).await], ["unreadable", "delivered"]);
}

#[tokio::test]
async fn while_the_file_is_locked_nothing_gets_202_and_direct_calls_go_on() {
    let mock = Mock::script([status(200)]);
    let proxy = setup(&mock.url, "").start().await;
    let holder = Connection::open(proxy.path(STORE)).unwrap();
    holder.execute_batch("BEGIN IMMEDIATE").unwrap();

    assert_eq!(proxy.enqueue("/up/x").await.status, 503);
    let calls = (0..100).map(|_| proxy.enqueue("/up/x").start()).collect();
    assert_eq!(proxy.post("/up/direct").await.status, 200);
    sleep(ms(1000)).await;
    drop(holder);

    let answers = all(calls).await;
    assert!(answers.iter().all(|answer| matches!(answer.status, 202 | 503)));
    let accepted = answers.iter().filter(|answer| answer.status == 202).count();
    proxy.settled(&proxy.enqueue("/up/x").await.id()).await;
    proxy.expect_deliveries("delivered", accepted as u32 + 1).await;
    assert_eq!(mock.hits(), accepted + 2);
}

/// A limit on the size of files stands in for the disk. Only Linux can change another process's.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_gives_503_loses_no_result_and_recovers_unaided() {
    let latch = Latch::default();
    let mock = Mock::script([status(201).after(&latch), status(201)]);
    let proxy = setup(&mock.url, "delivery.concurrency = 1").prelude("trap '' XFSZ").start().await;
    let (_, most) = rlimit::Resource::FSIZE.get().unwrap();
    let limit = |bytes| {
        rlimit::prlimit(proxy.pid() as _, rlimit::Resource::FSIZE, Some((bytes, most)), None).unwrap()
    };
    let first = proxy.enqueue("/up/x").await.id();
    mock.await_hits(1).await;

    limit(MIB as u64);
    let answers = all((0..40).map(|_| proxy.enqueue("/up/x").body(payload(50_000)).start()).collect()).await;
    let accepted = answers.iter().filter(|answer| answer.status == 202).count();
    assert!(accepted < 40 && answers.iter().all(|answer| matches!(answer.status, 202 | 503)));
    limit(0);
    latch.release();
    proxy.expect_metric("retryd_attempts_total class=success", 1).await;
    assert_eq!(proxy.enqueue("/up/x").await.summary().0, 503);
    assert_eq!(proxy.post("/up/direct").await.status, 201);
    assert_eq!(proxy.delivery(&first).await["status"], "sending");
    proxy.await_events("the queue's store is failing", 1).await;
    limit(most);

    proxy.enqueue("/up/x").await.id();
    proxy.expect_deliveries("delivered", accepted as u32 + 2).await;
    assert_eq!(mock.hits(), accepted + 3);
}

#[tokio::test]
async fn tenants_that_share_a_commit_stop_at_the_limit() {
    let proxy = setup("http://127.0.0.1:9", "").start().await;
    sql(&proxy.path(STORE), "INSERT INTO tenant_totals VALUES ('up', 'active', 999997)");
    let put = |id| proxy.admin("PUT", &format!("/api/upstreams/up/tenants/t{id}")).body("{}").into_future();

    let answers = futures_util::future::join_all((0..20).map(put)).await;

    let (stored, refused): (Vec<_>, Vec<_>) = answers.iter().partition(|answer| answer.status == 200);
    assert_eq!(stored.len(), 3);
    assert!(refused.iter().all(|answer| answer.status == 409 && answer.text().contains("at most 1000000")));
}
