//! Credentials go to their upstream, and show nowhere else.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn no_credential_shows_even_when_a_reply_quotes_it() {
    let mock = Mock::start(|call| match call.index {
        0 => Reply::reset(),
        _ => status(401).header("set-cookie", "id=MARK-set-cookie").body(format!(
            "{:?} {:?}",
            call.uri.query(),
            call.headers
        )),
    });
    let policy = "safe_to_repeat = true\ncredentials = ['header:X-Shop']
                  headers.X-Api-Key = 'MARK-set-header'\nquery.key = 'MARK-set-query'";
    let proxy = Setup::queueing(&mock.url, policy).config("log.level = 'debug'").start().await;
    let request = proxy.enqueue("/up/hooks/PATH123?access_token=MARK-query&page=2");
    let request = request.header("authorization", "Bearer MARK-bearer").header("x-shop", "MARK-declared");
    let request = request.header("x-goog-api-key", "MARK-undeclared");
    let id = request.header("cookie", "a=MARK-cookie; b=MARK-last-cookie").await.id();
    let shown = proxy.settled(&id).await;
    assert_eq!(shown["request"]["query"], "access_token=[redacted]&page=2");

    // As a form would send it back.
    let path = format!("/new?{}", shown["request"]["query"].as_str().unwrap());
    let mut headers = shown["request"]["headers"].clone();
    headers["x-shop"] = "MARK-edited".into();
    let listing = proxy.api("GET", "/deliveries").await.to_string();
    let changes = json!({ "path": path, "headers": headers }).to_string();
    let edited = proxy.admin("PATCH", &format!("/api/deliveries/{id}")).body(changes).await.json();
    proxy.api("POST", &format!("/deliveries/{id}/requeue?confirm=true")).await;
    let again = proxy.settled(&id).await;

    let call = mock.call(2);
    assert_eq!(call.uri, "/new?access_token=MARK-query&page=2&key=MARK-set-query");
    assert_eq!(
        ["authorization", "x-shop"].map(|name| &call.headers[name]),
        ["Bearer MARK-bearer", "MARK-edited"]
    );
    proxy.await_events("attempt", 2).await;
    let public = [listing, proxy.log(), proxy.metrics().await.0].concat();
    assert!(!public.contains("PATH123"), "{public}");
    let receipt = proxy.get(&format!("/_retryd/deliveries/{id}")).await.json();
    let seen = format!("{public} {shown} {edited} {again} {}", receipt["reply"]["body"]);
    assert!(!seen.contains("MARK"), "{seen}");
}

#[tokio::test]
async fn a_secret_is_blotted_out_however_a_reply_escapes_or_decodes_it() {
    for (query, authorization, code, quoted) in [
        ("", "Bearer MARK/abc+def=", 401, r"MARK\/abc\u002Bdef\u003d"),
        ("", "Bearer MARK/abc+def=", 302, "MARK%252Fabc%252Bdef%253D"),
        ("", "Basic YWRhOk1BUkstcGFzc3dvcmQ=", 401, "MARK-password"),
        ("", "Basic TUFSSy1hcy11c2VyOg==", 200, "MARK-as-user"),
        ("", r#"OAuth a="1", oauth_token="MARK-quoted", b="2""#, 401, "MARK-quoted"),
        ("", "Token token=MARK-parameter", 401, "MARK-parameter"),
        ("api_token=MARK%2Fquery", "", 200, r"MARK\/query"),
    ] {
        let mock =
            Mock::script([status(code).header("x-echo", quoted).body(format!("<{quoted}> PROJECT-1"))]);
        let proxy = Proxy::queueing(&mock.url, "").await;
        let request = proxy.enqueue(&format!("/up/x?project_key=PROJECT-1&{query}"));

        let reply = &proxy.settled(&request.header("authorization", authorization).await.id()).await["reply"];

        let id = if code == 200 { "PROJECT-1" } else { "[redacted]" };
        assert_eq!(
            json!([reply["body"], reply["headers"]["x-echo"]]),
            json!([format!("<[redacted]> {id}"), "[redacted]"])
        );
    }
}

#[tokio::test]
async fn a_rotated_key_mends_the_backlog() {
    let mock =
        Mock::start(|call| status(if call.header("authorization") == Some("new") { 200 } else { 401 }));
    let proxy = Proxy::queueing(&mock.url, "headers.Authorization = 'old'\nquery.key = 'old'").await;
    let id = proxy.enqueue("/up/x?key=own&a=1").header("authorization", "own").await.id();
    assert_eq!(proxy.fate(&id).await, "permanent");

    let edit = proxy
        .admin("PATCH", &format!("/api/deliveries/{id}"))
        .body(r#"{"headers": {"Authorization": "new"}}"#)
        .await;
    assert!(edit.status == 400 && edit.text().contains("configuration"));

    let rotated = "[upstreams.up]\nheaders.Authorization = 'new'\nquery.key = 'new'";
    let proxy = proxy.stop().await.config(rotated).start().await;
    proxy.api("POST", "/deliveries/requeue?last_status=401").await;

    assert_eq!(proxy.fate(&id).await, "delivered");
    assert_eq!(mock.call(1).uri, "/x?a=1&key=new");
}

#[tokio::test]
async fn a_configured_header_of_any_name_is_blotted_out_of_a_stored_error() {
    let mock = Mock::start(|call| status(400).body(format!("not {}", call.header("x-conf").unwrap())));
    let proxy = Proxy::queueing(&mock.url, "headers.X-Conf = 'only-for-the-upstream'").await;

    assert_eq!(proxy.settled(&proxy.enqueue("/up/x").await.id()).await["reply"]["body"], "not [redacted]");
}

#[tokio::test]
async fn a_callers_credentials_do_not_follow_an_upstream_to_another_origin() {
    let (old, new) = (Port::reserve(), Mock::script([status(200)]));
    let proxy = Proxy::queueing(&old.url(), "").await;
    proxy.api("POST", "/upstreams/up/pause").await;
    let plain = proxy.enqueue("/up/x").await.id();
    let unlisted = proxy.enqueue("/up/x").header("x-shop-token", "old").await.id();
    let in_header = proxy.enqueue("/up/x").header("authorization", "old").await.id();
    let in_query = proxy.enqueue("/up/x?api_key=old").await.id();

    let proxy = proxy.stop().await.config(&format!("upstreams.up.url = '{}'", new.url)).start().await;
    proxy.api("POST", "/upstreams/up/resume").await;

    assert_eq!(proxy.fate(&plain).await, "delivered");
    assert_eq!(proxy.fate(&unlisted).await, "origin_changed");
    assert_eq!(proxy.fate(&in_query).await, "origin_changed");
    assert_eq!(proxy.fate(&in_header).await, "origin_changed");
    for (name, fate) in [("x-other", "origin_changed"), ("authorization", "delivered")] {
        let route = format!("/api/deliveries/{in_header}");
        proxy.admin("PATCH", &route).body(json!({ "headers": { name: "new" } }).to_string()).await;
        proxy.admin("POST", &format!("{route}/requeue")).await;
        assert_eq!(proxy.fate(&in_header).await, fate);
    }
    assert_eq!((new.hits(), new.call(1).header("authorization")), (2, Some("new")));
}

#[tokio::test]
async fn an_encrypted_body_is_sent_recognised_and_found() {
    for padding in [0, MIB] {
        let mock = Mock::script([status(201)]);
        let proxy = Setup::to(&mock.url, "").config("[queue]").start().await;
        let body = format!(
            r#"{{"url": "https://ann:in-the-body@db.test", "ref": "findable", "more": "{}"}}"#,
            "a".repeat(padding)
        );
        let send = || proxy.enqueue("/up/x").header("retryd-key", "k").body(body.clone());

        let id = send().await.id();

        assert_eq!((proxy.fate(&id).await.as_str(), send().await.id()), ("delivered", id.clone()));
        assert!(mock.call(0).body == body);
        assert_eq!(proxy.api("GET", "/deliveries?q=findable").await["items"][0]["id"], id);
        for file in ["retryd.db", "retryd.db-wal"] {
            assert!(
                !String::from_utf8_lossy(&std::fs::read(proxy.path(file)).unwrap()).contains("in-the-body")
            );
        }
    }
}
