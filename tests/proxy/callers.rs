//! Named callers.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::support::*;

const CALLERS: &str = "[callers]\nshop = { token = ['shop-secret', 'next-secret'], upstreams = ['up'] }\nops.token = 'ops-secret'";

fn by(caller: &str, request: Request) -> Request {
    request.header("retryd-token", &format!("{caller}-secret"))
}

#[tokio::test]
async fn only_a_known_token_is_served_and_none_is_forwarded_or_logged() {
    let mock = Mock::script([status(404)]);
    let proxy = Setup::to(&mock.url, "").config(CALLERS).start().await;
    let basic = |token| format!("basic {}", BASE64_STANDARD.encode(format!("anyone:{token}")));
    for (request, code, challenge) in [
        (proxy.get("/up/a"), 401, "www-authenticate"),
        (proxy.get("/metrics"), 401, "www-authenticate"),
        (proxy.get("/_retryd/deliveries/1"), 401, "www-authenticate"),
        (by("wrong", proxy.get("/up/a").h2()), 401, "www-authenticate"),
        (proxy.get(&format!("{}/a", mock.url)), 407, "proxy-authenticate"),
        (proxy.get("/up/a").header("proxy-authorization", &basic("")), 407, "proxy-authenticate"),
    ] {
        let answer = request.await;
        assert!(
            answer.summary() == (code, "rejected", 0) && answer.header(challenge).is_some(),
            "{answer:?}"
        );
    }

    by("next", proxy.get("/up/a")).await;
    proxy.get(&format!("{}/a", mock.url)).header("proxy-authorization", &basic("shop-secret")).await;

    proxy.expect_metric("retryd_caller_requests_total caller=shop upstream=up outcome=permanent", 2).await;
    assert_eq!(proxy.await_events("request", 8).await[7]["caller"], "shop");
    let sent = format!("{:?}", mock.calls());
    assert!(!(proxy.log() + &sent).contains("secret") && !sent.contains("authorization"), "{sent}");
}

#[tokio::test]
async fn an_upstream_off_the_callers_list_is_closed_to_it_even_as_a_fallback() {
    let (down, other) = (Mock::script([status(503)]), Mock::script([status(200)]));
    let setup = Setup::to(&down.url, "fallback = 'other'\nretry.max_attempts = 1").config(CALLERS);
    let proxy = setup.config(&format!("upstreams.other.url = '{}'", other.url)).start().await;

    assert_eq!(by("shop", proxy.get("/other/a")).await.summary(), (403, "rejected", 0));
    assert_eq!(by("shop", proxy.get(&format!("{}/a", other.url))).await.status, 403);
    assert_contains(
        by("shop", proxy.get("/up/a")).await.header("retryd-skipped").unwrap(),
        "caller's `upstreams`",
    );
    assert_eq!((by("ops", proxy.get("/up/a")).await.status, other.hits()), (200, 1));
    assert_contains(&proxy.log(), "skip this fallback");
}

#[tokio::test]
async fn a_caller_sees_only_its_own_deliveries_keys_order_and_stale_copies() {
    let mock =
        Mock::start(|call| status(if call.path() == "/copy" { [200, 503][call.index.min(1)] } else { 422 }));
    let policy = "stale_if_error = '1h'\nretry.max_attempts = 1\ndelivery.key_scope = 'upstream'";
    let proxy = Setup::queueing(&mock.url, policy).config(CALLERS).start().await;
    by("shop", proxy.get("/up/copy")).await;
    assert_eq!(by("ops", proxy.get("/up/copy")).await.status, 503);
    assert_eq!(by("shop", proxy.get("/up/copy")).await.summary().1, "stale");

    let send = async |caller| {
        by(caller, proxy.enqueue("/up/a")).header("retryd-key", "k").header("retryd-order", "o").await.id()
    };
    let (own, others) = (send("shop").await, send("ops").await);

    assert_eq!([proxy.fate(&own).await, proxy.fate(&others).await], ["permanent", "permanent"]);
    let status_of = async |id| by("shop", proxy.get(&format!("/_retryd/deliveries/{id}"))).await.status;
    assert_eq!([status_of(&own).await, status_of(&others).await], [200, 404]);
    assert_eq!(column(&proxy.api("GET", "/deliveries?caller=ops").await["items"], "id"), json!([others]));
}

#[tokio::test]
async fn a_callers_rate_holds_back_that_caller_alone() {
    let mock = Mock::script([status(200)]);
    let proxy = Setup::to(&mock.url, "").config(CALLERS).config("callers.shop.rate = '1/h'").start().await;
    by("shop", proxy.get("/up/a")).await;

    let refused = by("shop", proxy.get("/up/a")).await;

    assert!(refused.summary() == (429, "throttled", 0) && refused.retry_after() > 3000);
    assert_eq!(by("ops", proxy.get("/up/a")).await.status, 200);
}

#[tokio::test]
async fn a_reload_ends_a_token_but_not_its_callers_deliveries() {
    let mock = Mock::script([status(201)]);
    let proxy = Setup::queueing(&mock.url, "").config(CALLERS).start().await;
    proxy.api("POST", "/upstreams/up/pause").await;
    let id = by("ops", proxy.enqueue("/up/a")).await.id();

    proxy.reload_with("[callers.ops]\ntoken = \"ops-secret\"", "").await;
    proxy.api("POST", "/upstreams/up/resume").await;

    assert_eq!(
        (by("ops", proxy.get("/up/a")).await.status, proxy.fate(&id).await.as_str()),
        (401, "delivered")
    );
    assert!(!proxy.log().contains("after a restart"));
}

#[tokio::test]
async fn a_reload_that_removes_every_caller_warns_that_the_port_is_open() {
    const WARNING: &str = "this protection is no longer configured, so its port is now open without it";
    let (mock, caller) = (Mock::script([status(200)]), "[callers.ops]\ntoken = \"ops-secret\"");
    let proxy = Setup::to(&mock.url, "").config(caller).start().await;

    proxy.reload_with(caller, "").await;

    assert_eq!(proxy.events(WARNING)[0]["key"], "callers");
    assert_eq!(proxy.get("/up/a").await.status, 200);
}

#[tokio::test]
async fn faulty_settings_are_named() {
    for (settings, message) in [
        ("callers.a.weight = 2", "nothing identifies this caller"),
        ("callers.a.token = ' '", "the token is empty"),
        ("callers = { a.token = 'hush', b.token = ['hush'] }", "the caller `a` has the same one"),
        ("callers.a = { token = 'hush', upstreams = ['upp'] }", "Did you mean `up`"),
        ("callers.a.certificate = 'spiffe://a'", "Set `client_ca`"),
        ("callers.a = { token = 'hush', weight = 0 }", "from 1 to 1000"),
        ("admin.operators.a = { token = 'hush', role = 'edit' }", "one of view, act"),
        ("admin = { token = 'hush', operators.a = { token = 'hush', role = 'view' } }", "has the same token"),
        (
            "admin = { token = 'hush', operators.admin = { token = 'b', role = 'view' } }",
            "Choose another name",
        ),
    ] {
        let (code, output) = Setup::to("http://up.test", "").config(settings).run(&["check"]).await;

        assert!(code == 1 && output.contains(message) && !output.contains("hush"), "{settings}: {output}");
    }
}
