//! `stale_if_error`: an earlier reply, for the same caller only, when no upstream can give one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::*;

const POLICY: &str = "stale_if_error = '1h'\nretry.max_attempts = 1\ncircuit.enabled = false";
const STALE: (u16, &str, u32) = (200, "stale", 1);
const FAILED: (u16, &str, u32) = (503, "exhausted", 1);

fn good() -> Reply {
    status(200).body("good")
}

#[tokio::test]
async fn a_copy_has_its_age_and_no_cookie() {
    let first = good().header("age", "100").header("set-cookie", "s=1").header("etag", "e").then(ms(1), "!");
    let mock = Mock::script([first, status(503)]);
    let proxy = Proxy::to(&mock.url, POLICY).await;
    assert_eq!(proxy.get("/up/x").await.header("set-cookie"), Some("s=1"));

    let copy = proxy.get("/up/x").await;

    assert_eq!((copy.summary(), copy.text(), copy.header("retryd-upstream")), (STALE, "good!", Some("up")));
    assert_eq!((copy.header("etag"), copy.header("set-cookie")), (Some("e"), None));
    assert!(copy.header("age").unwrap().parse::<u64>().unwrap() >= 100);
    assert_eq!(proxy.post("/up/x").await.status, 503);
}

#[tokio::test]
async fn a_copy_goes_only_to_whoever_got_the_original() {
    let is_down = Arc::new(AtomicBool::new(false));
    let mock = Mock::start({
        let is_down = Arc::clone(&is_down);
        move |_| if is_down.load(Ordering::Relaxed) { status(503) } else { good() }
    });
    let policy = format!("{POLICY}\ntenant = 'header:X-Account'\ncredentials = ['header:X-Shop']");
    let proxy = Proxy::to(&mock.url, &policy).await;

    for name in [
        "authorization",
        "cookie",
        "x-account",
        "x-shop",
        "x-user-id",
        "x-goog-api-key",
        "x-vault-token",
        "accept-language",
        "accept-encoding",
    ] {
        let get = |query| proxy.get(&format!("/up/{name}{query}"));
        is_down.store(false, Ordering::Relaxed);
        get("").header(name, "a").header("x-request-id", "1").await;
        is_down.store(true, Ordering::Relaxed);

        assert_eq!(get("").header("x-b3-spanid", "2").header(name, "a").await.summary(), STALE, "{name}");
        for other in [get(""), get("").header(name, "b"), get("?key=b").header(name, "a")] {
            assert_eq!(other.await.summary(), FAILED, "{name}");
        }
    }
}

#[tokio::test]
async fn only_a_good_reply_that_may_be_stored_is_kept() {
    for (case, reply, asked) in [
        ("no-store", good().header("cache-control", "private, No-Store"), "max-age=0"),
        ("no-store asked", good(), "no-store"),
        ("vary", good().header("vary", "accept, *"), "max-age=0"),
        ("stream", good().header("content-type", "text/event-stream"), "max-age=0"),
        ("large", good().then(ms(1), payload(MIB)), "max-age=0"),
        ("partial", status(206).body("go"), "max-age=0"),
        ("error by rule", status(200).body("oops"), "max-age=0"),
    ] {
        let mock = Mock::script([reply, status(503)]);
        let policy = format!("{POLICY}\nrules = [{{ body_contains = 'oops', class = 'permanent' }}]");
        let proxy = Proxy::to(&mock.url, &policy).await;

        proxy.get("/up/x").header("cache-control", asked).await;

        assert_eq!(proxy.get("/up/x").await.summary(), FAILED, "{case}");
    }
}

#[tokio::test]
async fn a_refusal_or_a_write_drops_the_copy() {
    for (method, code, expected) in [
        ("GET", 401, FAILED),
        ("GET", 404, FAILED),
        ("GET", 400, STALE),
        ("DELETE", 204, FAILED),
        ("POST", 200, FAILED),
        ("POST", 422, STALE),
    ] {
        let mock = Mock::script([good(), status(code), status(503)]);
        let proxy = Proxy::to(&mock.url, POLICY).await;
        proxy.get("/up/x").await;

        assert_eq!(proxy.request(method, "/up/x").header("idempotency-key", "k").await.status, code);
        assert_eq!(proxy.get("/up/x").await.summary(), expected, "after {method} got {code}");
    }
}

#[tokio::test]
async fn a_copy_that_is_too_old_is_not_served() {
    let mock = Mock::script([good(), status(503)]);
    let proxy = Proxy::to(&mock.url, &POLICY.replace("1h", "50ms")).await;
    proxy.get("/up/x").await;

    sleep(ms(100)).await;

    assert_eq!(proxy.get("/up/x").await.summary(), FAILED);
}

#[tokio::test]
async fn the_cache_keeps_within_its_size() {
    const PATHS: usize = 100;
    let mock =
        Mock::start(|call| if call.index < PATHS { status(200).body(payload(10_000)) } else { status(503) });
    let proxy =
        Setup::to(&mock.url, POLICY).config("cache = { size = '200KB', max_body = '20KB' }").start().await;

    let mut copies = 0;
    for index in 0..2 * PATHS {
        copies += usize::from(proxy.get(&format!("/up/{}", index % PATHS)).await.summary() == STALE);
    }

    assert!((1..=20).contains(&copies), "{copies} copies");
}

#[tokio::test]
async fn a_write_outdates_the_copies_of_every_user() {
    let mock = Mock::script([good(), good(), status(204), status(503)]);
    let proxy = Proxy::to(&mock.url, POLICY).await;
    for user in ["1", "2"] {
        proxy.get("/up/x").header("x-user-id", user).await;
    }

    proxy.put("/up/x").header("content-type", "text/plain").body("new").await;

    assert_eq!(proxy.get("/up/x").header("x-user-id", "2").await.summary(), FAILED);
}
