//! `fallback`: other upstreams in order, each with its own circuit, credentials and path.

use crate::support::*;

/// Upstreams as name, URL and the rest of their tables.
async fn start(upstreams: &[(&str, &str, &str)]) -> Proxy {
    let table =
        |(name, url, policy): &(&str, &str, &str)| format!("[upstreams.{name}]\nurl = '{url}'\n{policy}\n");
    let config: String = upstreams.iter().map(table).collect();
    Setup::new(&config).config("defaults = { retry.max_attempts = 2, circuit.hold = '50ms' }").start().await
}

#[tokio::test]
async fn a_primary_then_a_secondary_with_other_paths_and_keys_then_a_stale_copy() {
    let primary = Mock::script([status(200).body("first"), status(503)]);
    let secondary = Mock::script([status(200).body("second"), status(500)]);
    let own = "
        headers.X-Primary = 'SECRET'
        query.sig = 'SECRET'
        fallback = [{ upstream = 'b', path = '/v2/find/{path.2}?text={query.q}' }]
        stale_if_error = '1h'";
    let other = "headers.Authorization = 'Bearer b'\nquery.key = 'b'";
    let proxy = start(&[("a", &primary.url, own), ("b", &secondary.url, other)]).await;
    let get = |token| proxy.get("/a/geo/city?q=a+b").header("authorization", token).header("accept", "a/b");

    for (summary, by, text) in [
        ((200, "success", 1), None, "first"),
        ((200, "success", 3), Some("b"), "second"),
        ((200, "stale", 4), Some("b"), "second"),
    ] {
        let answer = get("SECRET").await;
        assert_eq!((answer.summary(), answer.header("retryd-upstream"), answer.text()), (summary, by, text));
    }
    assert_eq!(get("SECRET of another").await.summary(), (500, "exhausted", 4));

    for call in secondary.calls() {
        assert_eq!(call.uri, "/v2/find/city?text=a%20b&key=b");
        assert_eq!((call.header("authorization"), call.header("accept")), (Some("Bearer b"), Some("a/b")));
        assert!(!format!("{call:?}").contains("SECRET"), "{call:?}");
    }
}

#[tokio::test]
async fn only_a_request_that_is_worthwhile_and_safe_to_move_falls_back() {
    let later = |code| status(code).header("retry-after", "20");
    let keyed = "idempotency.generate = true";
    for (method, policy, replies, expected) in [
        ("GET", "", vec![status(500)], (201, "success", 3)),
        ("GET", "", vec![status(404)], (404, "permanent", 1)),
        ("POST", "", vec![later(429)], (201, "success", 2)),
        ("POST", "", vec![later(503)], (201, "success", 2)),
        ("POST", "rules = [{ status = 402, class = 'quota' }]", vec![status(402)], (201, "success", 2)),
        ("POST", "read_only = true", vec![Reply::reset()], (201, "success", 3)),
        ("POST", "", vec![Reply::reset()], (502, "unknown", 1)),
        ("POST", keyed, vec![status(500), later(429)], (429, "exhausted", 2)),
        ("POST", "safe_to_repeat = true", vec![status(500)], (500, "exhausted", 2)),
        ("PUT", "", vec![status(500)], (500, "exhausted", 2)),
    ] {
        let (primary, secondary) = (Mock::script(replies), Mock::script([status(201)]));
        let policy = format!("fallback = ['b']\n{policy}");
        let proxy = start(&[("a", &primary.url, &policy), ("b", &secondary.url, "")]).await;

        assert_eq!(proxy.request(method, "/a/x").body("data").await.summary(), expected, "{method} {policy}");
        assert_eq!(secondary.hits(), usize::from(expected.0 == 201), "{method} {policy}");
        assert!(secondary.calls().iter().all(|call| call.body == "data"));
    }
}

#[tokio::test]
async fn a_write_stops_at_the_first_fallback_that_may_have_carried_it_out() {
    let refusing = Mock::script([status(429).header("retry-after", "3600")]);
    let (second, third) = (Mock::script([Reply::close()]), Mock::script([status(201)]));
    let proxy = start(&[
        ("a", &refusing.url, "fallback = ['b', 'c']"),
        ("b", &second.url, ""),
        ("c", &third.url, ""),
    ])
    .await;

    let answer = proxy.post("/a/x").header("idempotency-key", "k").await;

    assert_eq!((answer.summary(), answer.header("retryd-upstream")), ((502, "unknown", 2), Some("b")));
    assert_eq!((answer.header("retryd-maybe-processed"), third.hits()), (Some("true"), 0));
}

#[tokio::test]
async fn an_open_circuit_or_a_pause_sends_requests_straight_on() {
    let circuit = "circuit = { failures = 2, probe_interval = '10m', max_probe_interval = '10m' }";
    for reply in [status(500), status(429).header("retry-after", "3600")] {
        let (primary, secondary) = (Mock::script([reply]), Mock::script([status(200)]));
        let policy = format!("fallback = ['b']\n{circuit}");
        let proxy = start(&[("a", &primary.url, &policy), ("b", &secondary.url, "")]).await;

        assert_eq!(proxy.get("/a/x").await.status, 200);
        assert_eq!(proxy.get("/a/x").await.summary(), (200, "success", 1));
    }
}

#[tokio::test]
async fn after_lets_a_read_overtake_but_never_a_write() {
    let primary =
        Mock::start(|call| if call.method == "GET" { Reply::hang() } else { status(201).after(ms(300)) });
    let secondary = Mock::script([status(200)]);
    let policy = "fallback = [{ upstream = 'b', after = '20ms' }]";
    let proxy = start(&[("a", &primary.url, policy), ("b", &secondary.url, "")]).await;

    assert_eq!(proxy.put("/a/x").await.summary(), (201, "success", 1));
    assert_eq!(secondary.hits(), 0);
    assert_eq!(proxy.get("/a/x").await.header("retryd-upstream"), Some("b"));
    primary.await_idle().await;
}

#[tokio::test]
async fn a_callers_credentials_never_reach_another_origin() {
    // `near` has the first upstream's origin, but not its list of credentials.
    for (first, second, form, expected) in [
        ("'far'", "'far'", "a=1", Some("/x?q=1")),
        ("'far'", "'far'", "a=1&sig=SECRET", None),
        ("{ upstream = 'far', path = '/y?k={query.sig}' }", "'far'", "", None),
        ("{ upstream = 'far', path = '/{header.authorization}' }", "'far'", "", None),
        ("'near'", "'far'", "a=1", Some("/x?q=1")),
        ("'near'", "'far'", "a=1&sig=SECRET", None),
        ("'near'", "{ upstream = 'far', path = '/{header.x-shop}' }", "", None),
        ("{ upstream = 'near', path = '/y?k={query.token}' }", "'far'", "", None),
    ] {
        let (home, far) = (Mock::script([status(408)]), Mock::script([status(200)]));
        let own = format!("credentials = ['query:sig', 'header:X-Shop']\nfallback = [{first}]");
        let near = format!("fallback = [{second}]");
        let proxy = start(&[("a", &home.url, &own), ("near", &home.url, &near), ("far", &far.url, "")]).await;

        let post =
            proxy.post("/a/x?sig=SECRET&q=1&token=SECRET&API%5Fkey=SECRET").header("content-type", FORM);
        let names = ["authorization", "cookie", "x-shop", "x-unlisted", "referer"];
        names.iter().fold(post, |post, name| post.header(name, "SECRET")).body(form).await;

        let calls = far.calls();
        assert!(!format!("{calls:?}").contains("SECRET"), "{first}, {second}: {calls:?}");
        assert_eq!(calls.first().map(|call| call.uri.to_string()).as_deref(), expected, "{first}, {second}");
        assert!(home.calls().iter().all(|call| call.header("authorization") == Some("SECRET")));
    }
}

#[tokio::test]
async fn a_fallbacks_links_do_not_lead_through_retryd_or_show_its_key() {
    let (closed, secondary) =
        (Port::reserve(), Mock::script([status(302).header("location", "/y?key=b&p=2")]));
    let proxy =
        start(&[("a", &closed.url(), "fallback = ['b']"), ("b", &secondary.url, "query.key = 'b'")]).await;

    assert_eq!(proxy.get("/a/x").await.header("location"), Some(&*format!("{}/y?p=2", secondary.url)));
}
