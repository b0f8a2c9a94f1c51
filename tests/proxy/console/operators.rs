//! Named operators, their roles, and the end of a sign-in.

use serde_json::json;

use super::access::{cookie, sign_in};
use super::*;

const OPERATORS: &str = "[admin]\ntoken = 'root'\noperators.lead = { token = 'lead-token', role = 'act' }\n\
                         operators.support = { token = 'support-token', role = 'view' }";

fn by(operator: &str, request: Request) -> Request {
    request.header("authorization", &format!("Bearer {operator}-token"))
}

async fn with_one_stuck(mock: &Mock) -> (Proxy, String) {
    let proxy = Setup::to(&mock.url, "").config("[queue]").config(OPERATORS).start().await;
    let delivery = queue(proxy.post("/up/a").header("retryd-batch", "b")).await;
    proxy.expect_deliveries("needs_attention", 1).await;
    (proxy, delivery)
}

#[tokio::test]
async fn a_viewer_sees_everything_but_no_button_and_changes_nothing() {
    let mock = Mock::script([status(422)]);
    let (proxy, delivery) = with_one_stuck(&mock).await;
    let group = "?status=needs_attention&upstream=up&reason=permanent&last_status=422";

    for target in
        ["/", "/attention", "/upstreams/up", "/batch?name=b", &delivery, &format!("/deliveries{group}")]
    {
        let page = by("support", proxy.admin("GET", target)).await;
        let offers = ["method=\"post\"", "/edit", "/requeue", "/discard", "/resolve"]
            .map(|part| page.text().contains(part));
        assert_eq!((page.status, offers), (200, [false; 5]), "{target}");
    }
    for (method, target) in [
        ("POST", format!("/api{delivery}/discard")),
        ("PATCH", format!("/api{delivery}?path=/b")),
        ("POST", format!("/api/deliveries/requeue{group}")),
        ("POST", "/api/upstreams/up/reset".to_owned()),
        ("POST", "/api/batches/b/pause".to_owned()),
        ("POST", "/pause".to_owned()),
        ("POST", "/reset".to_owned()),
        ("GET", format!("{delivery}/edit")),
    ] {
        let answer = by("support", proxy.admin(method, &target)).await;
        assert!(answer.status == 403 && answer.text().contains("role"), "{target}");
    }
    assert_eq!(
        by("support", proxy.admin("GET", &format!("/api{delivery}"))).await.json()["status"],
        "needs_attention"
    );
}

#[tokio::test]
async fn the_history_and_the_log_say_who_did_what() {
    let mock = Mock::script([status(422)]);
    let (proxy, delivery) = with_one_stuck(&mock).await;

    by("lead", proxy.admin("PATCH", &format!("/api{delivery}?path=/b"))).await;
    proxy.admin("POST", "/api/deliveries/discard?upstream=up").header("authorization", "Bearer root").await;
    by("lead", proxy.admin("POST", "/api/upstreams/up/pause")).await;

    let history = &by("lead", proxy.admin("GET", &format!("/api{delivery}"))).await.json()["history"];
    assert_eq!(column(history, "by"), json!([null, null, "lead", "admin"]));
    assert_contains(by("support", proxy.admin("GET", &delivery)).await.text(), "Edited, by lead");
    assert_eq!(proxy.await_events("deliveries", 1).await[0]["operator"], "lead");
}

async fn overview(proxy: &Proxy, session: &Answer) -> Answer {
    proxy.admin("GET", "/").header("cookie", cookie(session)).await
}

async fn sign_out(proxy: &Proxy, session: &Answer) {
    let page = overview(proxy, session).await;
    assert_eq!(
        form(proxy, "/sign-out", &[("csrf", field(&page, "csrf"))])
            .header("cookie", cookie(session))
            .await
            .status,
        303
    );
}

#[tokio::test]
async fn a_sign_out_ends_that_session_alone_and_outlasts_a_restart() {
    for queue in ["[queue]", ""] {
        let mut proxy = Setup::to("http://up.test", "").config(queue).config(OPERATORS).start().await;
        let (ended, other) =
            (sign_in(&proxy, "support-token", "/").await, sign_in(&proxy, "support-token", "/").await);

        sign_out(&proxy, &ended).await;

        assert_eq!(
            [overview(&proxy, &ended).await.status, overview(&proxy, &other).await.status],
            [303, 200]
        );
        proxy.restart().await;
        assert_eq!(overview(&proxy, &ended).await.status, 303);
    }
}

#[tokio::test]
async fn a_sign_out_holds_on_every_instance() {
    let Some(database) = Postgres::start() else { return };
    let start = || Setup::to("http://up.test", "").config(&database.config()).config(OPERATORS).start();
    let (one, other) = tokio::join!(start(), start());
    let session = sign_in(&one, "lead-token", "/").await;
    assert_eq!(overview(&other, &session).await.status, 200);

    sign_out(&one, &session).await;

    assert_eq!(overview(&other, &session).await.status, 303);
}

#[tokio::test]
async fn a_reload_changes_a_role_or_ends_a_token_and_its_sessions() {
    let proxy = Setup::to("http://up.test", "").config("[queue]").config(OPERATORS).start().await;
    let (lead, support) =
        (sign_in(&proxy, "lead-token", "/").await, sign_in(&proxy, "support-token", "/").await);

    proxy.reload_with("support-token", "changed-token").await;
    proxy.reload_with("\"act\"", "\"view\"").await;

    assert_eq!(overview(&proxy, &support).await.status, 303);
    assert_eq!(by("support", proxy.admin("GET", "/api/upstreams")).await.status, 401);
    assert_contains(overview(&proxy, &lead).await.text(), "view only");
}

#[tokio::test]
async fn a_session_stays_ended_when_its_token_is_put_back() {
    for queue in ["[queue]", ""] {
        let proxy = Setup::to("http://up.test", "").config(queue).config(OPERATORS).start().await;
        let (support, lead) =
            (sign_in(&proxy, "support-token", "/").await, sign_in(&proxy, "lead-token", "/").await);

        proxy.reload_with("support-token", "changed-token").await;
        proxy.reload_with("changed-token", "support-token").await;

        assert_eq!(
            [overview(&proxy, &support).await.status, overview(&proxy, &lead).await.status],
            [303, 200]
        );
        let proxy = proxy.stop().await.config("admin.operators.lead.token = 'changed'").start().await;
        assert_eq!(overview(&proxy, &lead).await.status, 303);
        let proxy = proxy.stop().await.config(OPERATORS).start().await;
        assert_eq!(overview(&proxy, &lead).await.status, 303);
    }
}

#[tokio::test]
async fn a_sign_out_holds_while_the_store_is_away_and_signing_in_still_works() {
    let Some(mut database) = Postgres::start() else { return };
    let start = || Setup::to("http://up.test", "").config(&database.config()).config(OPERATORS).start();
    let (one, other) = tokio::join!(start(), start());
    let session = sign_in(&one, "lead-token", "/").await;
    sign_out(&one, &session).await;
    let late = sign_in(&one, "lead-token", "/").await;

    database.stop();

    assert_eq!(overview(&other, &session).await.status, 303);
    assert_eq!(overview(&other, &sign_in(&other, "lead-token", "/").await).await.status, 200);
    let left = form(&one, "/sign-out", &[]).header("cookie", cookie(&late)).await;
    assert_contains(left.header("set-cookie").unwrap(), "Max-Age=0");
    database.resume();
    eventually("the sign-out to be stored", async || {
        database.sql("SELECT count(*) FROM retryd.sessions") == "0"
    })
    .await;
}
