//! `queue.max_size`, when results are what fills the store.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::*;

const SMALL_STORE: &str = "queue.max_size = '8MiB'";

fn large(code: u16) -> Reply {
    status(code).body(vec![b'a'; 200_000])
}

/// PostgreSQL's size is only estimated, so there is no file to measure.
fn assert_within_size(setup: &Setup) {
    if let Ok(store) = rusqlite::Connection::open_with_flags(
        setup.path("retryd.db"),
        rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY,
    ) {
        let size: i64 = store
            .query_row("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size", [], |row| {
                row.get(0)
            })
            .unwrap();
        assert!(size < 9 << 20, "{size} bytes");
    }
}

async fn backlog(proxy: &Proxy, count: usize) -> Vec<String> {
    proxy.api("POST", "/upstreams/up/pause").await;
    let sent = (0..count).map(|key| proxy.enqueue("/up/x").header("retryd-key", &key.to_string()).start());
    let ids = all(sent.collect()).await.iter().map(Answer::id).collect();
    proxy.api("POST", "/upstreams/up/resume").await;
    ids
}

#[tokio::test]
async fn results_that_nobody_collects_stay_within_the_store_and_shut_out_no_other_upstream() {
    let is_up = Arc::new(AtomicBool::new(false));
    let app = Mock::start({
        let is_up = Arc::clone(&is_up);
        move |_| status(if is_up.load(Ordering::Relaxed) { 204 } else { 425 })
    });
    let (mock, other) = (Mock::script([large(201)]), Mock::script([status(201).body("kept")]));
    let others = format!(
        "upstreams.app = {{ url = '{}', budget.enabled = false, delivery = {{ cap = '200ms', max_runs = 1000 }} }}
         upstreams.other.url = '{}'",
        app.url, other.url
    );
    let setup = Setup::queueing(&mock.url, "delivery.notify.upstream = 'app'");
    let proxy = setup.config(SMALL_STORE).config(&others).start().await;
    let bystander = proxy.enqueue("/other/x").await.id();
    let ids = backlog(&proxy, 50).await;

    app.await_hits(150).await;

    assert!(mock.hits() < 20, "{} were sent", mock.hits());
    assert_eq!(proxy.fate(&proxy.enqueue("/other/x").await.id()).await, "delivered");
    is_up.store(true, Ordering::Relaxed);
    proxy.expect_metric("retryd_deliveries upstream=app status=delivered", 50).await;
    assert!(app.calls().iter().all(|call| call.body.len() > 200_000));
    assert_eq!(proxy.delivery(&bystander).await["reply"]["body"], "kept");
    for (key, id) in ids.iter().enumerate() {
        assert_eq!(proxy.enqueue("/up/x").header("retryd-key", &key.to_string()).await.id(), *id);
    }
    assert_eq!(mock.hits(), 50);
    assert_within_size(&proxy.stop().await);
}

#[tokio::test]
async fn large_replies_give_way_and_their_deliveries_stay() {
    for (code, status) in [(201, "delivered"), (400, "needs_attention")] {
        let mock = Mock::script([large(code)]);
        let proxy = Setup::queueing(&mock.url, "").config(SMALL_STORE).start().await;

        let ids = backlog(&proxy, 80).await;

        proxy.expect_deliveries(status, 80).await;
        let mut cut = 0;
        for id in ids {
            let receipt = proxy.get(&format!("/_retryd/deliveries/{id}")).await.json();
            assert_eq!(receipt["reply"]["status"], code);
            cut += usize::from(receipt["reply"]["truncated"] == true);
        }
        assert!((40..60).contains(&cut), "{cut} were cut");
        assert_within_size(&proxy.stop().await);
    }
}

#[tokio::test]
async fn replies_that_come_together_do_not_each_take_the_same_room() {
    let latch = Latch::default();
    let mock = Mock::script([large(400).after(&latch)]);
    let proxy = Setup::queueing(&mock.url, "delivery.concurrency = 120").config(SMALL_STORE).start().await;
    let ids = backlog(&proxy, 120).await;
    mock.await_hits(120).await;

    latch.release();

    proxy.expect_deliveries("needs_attention", 120).await;
    let mut whole = 0;
    for id in ids {
        let receipt = proxy.get(&format!("/_retryd/deliveries/{id}")).await.json();
        whole += usize::from(receipt["reply"]["truncated"] != true);
    }
    assert!((20..=(8 << 20) / 200_000).contains(&whole), "{whole} are whole");
}
