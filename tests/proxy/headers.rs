//! Which header fields pass, which are dropped and which are rewritten.

use crate::support::*;

#[tokio::test]
async fn end_to_end_fields_pass_and_nothing_is_added() {
    let mock = Mock::script([status(200).header("set-cookie", "a=1").header("set-cookie", "b=2")]);
    let proxy = Proxy::to(&mock.url, "").await;

    let request = proxy.get("/up/x").header("authorization", "Bearer t").header("x-tag", "1");
    let answer = request.header("x-tag", "2").await;

    let sent = mock.call(0).headers;
    let mut sent: Vec<_> = sent.iter().map(|(k, v)| format!("{k}: {}", v.to_str().unwrap())).collect();
    sent.sort();
    assert_eq!(sent, ["authorization: Bearer t", &format!("host: {}", mock.address), "x-tag: 1", "x-tag: 2"]);
    assert_eq!(Vec::from_iter(answer.headers.get_all("set-cookie")), ["a=1", "b=2"]);
}

#[tokio::test]
async fn hop_by_hop_and_control_fields_stop_at_the_proxy() {
    let reply = status(200).header("connection", "x-hop").header("x-hop", "1").header("keep-alive", "max=5");
    let mock = Mock::script([reply.header("retryd-outcome", "forged")]);
    let proxy = Proxy::to(&mock.url, "").await;
    let fields = [
        ("connection", "x-hop"),
        ("x-hop", "1"),
        ("keep-alive", "max=5"),
        ("proxy-authorization", "Basic dTpw"),
        ("proxy-connection", "keep-alive"),
        ("retryd-timeout", "20s"),
        ("retryd-max-attempts", "2"),
    ];

    let answer = fields.iter().fold(proxy.get("/up/x"), |request, (k, v)| request.header(k, v)).await;

    for (name, _) in fields {
        assert_eq!(mock.call(0).header(name), None, "{name}");
    }
    assert_eq!((answer.header("x-hop"), answer.header("keep-alive")), (None, None));
    assert_eq!(Vec::from_iter(answer.headers.get_all("retryd-outcome")), ["success"]);
}

#[tokio::test]
async fn configured_credentials_are_set_on_every_attempt() {
    let mock = Mock::script([status(503), status(200)]);
    let policy = "headers.Authorization = 'Bearer ${TOKEN}'\nquery.key = '${file:key.txt}'";
    let proxy = Setup::to(&mock.url, policy).env("TOKEN", "t0ken").file("key.txt", "k3y\n").start().await;

    let answer = proxy.get("/up/x?page=1").header("authorization", "Bearer placeholder").await;

    assert_eq!(answer.summary(), (200, "success", 2));
    for call in mock.calls() {
        assert_eq!(Vec::from_iter(call.headers.get_all("authorization")), ["Bearer t0ken"]);
        assert_eq!(call.uri, "/x?page=1&key=k3y");
    }
}

#[tokio::test]
async fn the_case_of_field_names_survives_both_ways_and_on_a_retry() {
    let upstream = Listener::bind();
    let proxy = Proxy::to(&upstream.url(), "").await;
    let mut caller = Wire::connect(proxy.address()).await;

    caller.send("GET /up/x HTTP/1.1\r\nHost: proxy\r\nSOAPAction: list\r\n\r\n").await;
    for status in ["503 Unavailable", "200 OK"] {
        let mut wire = upstream.accept().await;
        assert_contains(&wire.head().await, "\r\nSOAPAction: list\r\n");
        let fields = "X-UPPER-lower: 1\r\nContent-Length: 0\r\nConnection: close";
        wire.send(format!("HTTP/1.1 {status}\r\n{fields}\r\n\r\n")).await;
    }

    let head = caller.head().await;
    assert_contains(&head, "HTTP/1.1 200");
    assert_contains(&head, "\r\nX-UPPER-lower: 1\r\n");
}

#[tokio::test]
async fn usual_and_unusual_spellings_can_follow_each_other_on_one_connection() {
    let upstream = Listener::bind();
    let proxy = Proxy::to(&upstream.url(), "").await;
    let mut caller = Wire::connect(proxy.address()).await;

    for fields in ["X-A: 1\r\nX-A: 22\r\nX-3d: \r\nAccept: é", "x-a: 1\r\nAccept: b", "X-A: 1\r\nETag: 2"] {
        caller.send(format!("GET /up/x?y=1 HTTP/1.1\r\nHost: proxy\r\n{fields}\r\n\r\n")).await;
        let mut wire = upstream.accept().await;
        let head = wire.head().await;
        assert!(head.starts_with("GET /x?y=1 "), "{head}");
        fields.split("\r\n").for_each(|field| assert_contains(&head, &format!("\r\n{}", field.trim_end())));
        wire.send("HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").await;
        caller.head().await;
    }
}

#[tokio::test]
async fn the_case_of_a_replys_names_survives_an_interim_reply_and_its_body_is_untouched() {
    let upstream = Listener::bind();
    let proxy = Proxy::to(&upstream.url(), "").await;
    let mut caller = Wire::connect(proxy.address()).await;
    let body = format!("{}.\n", "Etag: 1\r\n".repeat(5000));

    caller.send("GET /up/x HTTP/1.1\r\nHost: proxy\r\n\r\n").await;
    let mut wire = upstream.accept().await;
    for name in ["ETag", "Etag", "etag"] {
        wire.head().await;
        wire.send("HTTP/1.1 103 Early Hints\r\nETAG: 0\r\n\r\n").await;
        wire.send(format!("HTTP/1.1 200 OK\r\n{name}: 1\r\nContent-Length: {}\r\n\r\n{body}", body.len()))
            .await;

        assert_contains(&caller.head().await, &format!("\r\n{name}: 1\r\n"));
        assert!(caller.through(".\n").await == body);
        caller.send("GET /up/x HTTP/1.1\r\nHost: proxy\r\n\r\n").await;
    }
}

#[tokio::test]
async fn a_pipelined_request_is_spelled_like_the_one_before_it() {
    let upstream = Listener::bind();
    let proxy = Proxy::to(&upstream.url(), "").await;
    let mut caller = Wire::connect(proxy.address()).await;

    caller.send("GET /up/x HTTP/1.1\r\nHost: proxy\r\nSOAPAction: list\r\n\r\n".repeat(2)).await;

    let mut wire = upstream.accept().await;
    for _ in 0..2 {
        assert_contains(&wire.head().await, "\r\nSOAPAction: list\r\n");
        wire.send("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").await;
    }
}

#[tokio::test]
async fn trailers_pass_both_ways_and_on_a_retry() {
    let upstream = Listener::bind();
    let proxy = Proxy::to(&upstream.url(), "").await;
    let mut caller = Wire::connect(proxy.address()).await;
    let chunked = "Transfer-Encoding: chunked\r\nTrailer: x-sum\r\n\r\n4\r\ndata\r\n0\r\nx-sum:";

    caller
        .send(format!("PUT /up/x HTTP/1.1\r\nHost: proxy\r\nTE: trailers\r\n{chunked} asked\r\n\r\n"))
        .await;
    for status in ["503 Unavailable", "200 OK"] {
        let mut wire = upstream.accept().await;
        let head = wire.head().await.to_lowercase();
        assert_contains(&head, "\r\nte: trailers\r\n");
        assert_contains(&head, "\r\ntransfer-encoding: chunked\r\n");
        assert_contains(&wire.through("\r\n\r\n").await.to_lowercase(), "\r\n0\r\nx-sum: asked\r\n");
        wire.send(format!("HTTP/1.1 {status}\r\nConnection: close\r\n{chunked} answered\r\n\r\n")).await;
    }

    assert_contains(&caller.head().await, "HTTP/1.1 200");
    assert_contains(&caller.through("\r\n\r\n").await.to_lowercase(), "\r\n0\r\nx-sum: answered\r\n");
}

/// Redirects to the caller's `x-target`, with `SELF` standing for the mock's own origin.
fn redirector() -> Mock {
    Mock::start(|call| {
        let origin = format!("http://{}", call.header("host").unwrap());
        let target = call.header("x-target").unwrap().replace("SELF", &origin);
        let link = format!(r#"<{target}>; rel="next", <https://docs.example/a,b>; rel="help""#);
        status(302).header("location", &target).header("link", &link)
    })
}

/// Where a caller of `address` ends up if it follows `reference`.
fn resolve(address: std::net::SocketAddr, reference: &str) -> String {
    if reference.starts_with('/') { format!("http://{address}{reference}") } else { reference.to_owned() }
}

#[tokio::test]
async fn links_into_the_upstream_lead_back_the_way_the_caller_came() {
    let mock = redirector();
    let proxy = Proxy::to(&format!("{}/v1", mock.url), "listen = '127.0.0.1:0'").await;

    for (address, prefix) in [(proxy.address(), "/up"), (proxy.listener("upstream"), "")] {
        for target in ["SELF/v1/items?page=2", "/v1/items?page=2"] {
            let answer =
                Request::new(address, "GET", &format!("{prefix}/x")).header("x-target", target).await;

            let expected = format!("http://{address}{prefix}/items?page=2");
            assert_eq!(answer.summary(), (302, "success", 1));
            assert_eq!(resolve(address, answer.header("location").unwrap()), expected);
            let (next, rest) = answer.header("link").unwrap()[1..].split_once('>').unwrap();
            assert_eq!(resolve(address, next), expected);
            assert_eq!(rest, r#"; rel="next", <https://docs.example/a,b>; rel="help""#);
        }
    }
    assert_eq!(mock.hits(), 4, "redirects are not followed");
}

#[tokio::test]
async fn links_that_lead_elsewhere_are_left_alone() {
    let (mock, other) = (redirector(), Mock::script([status(200)]));
    let proxy = Proxy::to(&format!("{}/v1", mock.url), "").await;

    for target in [format!("{}/v1/x", other.url), format!("{}/v10/x", mock.url), "sibling?page=2".into()] {
        let answer = proxy.get("/up/x").header("x-target", &target).await;
        assert_eq!(answer.header("location"), Some(target.as_str()));
    }
    assert_eq!(other.hits(), 0);
}

#[tokio::test]
async fn configured_query_values_are_removed_from_urls_in_the_reply() {
    let mock = Mock::start(|call| {
        let url = call.header("x-target").unwrap();
        status(302).header("location", url).header("content-location", url)
    });
    let proxy = Proxy::to(
        &mock.url,
        "query = { key = 'Top/1', v = '1', sig = 'Long secret', version = '2024-01-01', app = '0123456789abcdef' }",
    )
    .await;

    for (url, expected) in [
        ("x?key=Top%2F1&page=2", "x?page=2"),
        ("x?key=Top/1#part", "x#part"),
        ("in?to=%2Fx%3Fa%3D1%26key%3DTop%252F1&b=2", "in?to=%2Fx%3Fa%3D1%26&b=2"),
        ("in?to=%2fx%3fkey%3dTop%252f1", "in?to=%2fx%3f"),
        ("x#key=Top%2F1&state=1", "x#state=1"),
        ("x?%6Bey=%54op%2f1#/next?key=Top/1", "x#/next?"),
        ("in?to=%252Fx%253Fkey%253DTop%25252F1", "in?to=%252Fx%253F"),
        ("x/Long%20secret/y?as=Long+secret&since=2024-01-01", "x//y?as=&since=2024-01-01"),
        ("k/0123456789abcdef/x;key=Top/1'", "k//x;'"),
        ("in?to=/x?key=Top%2F1", "in?to=/x?"),
        ("in?to=%2Fx%3Frev%3D1%26v%3D12&rev=1", "in?to=%2Fx%3Frev%3D1%26v%3D12&rev=1"),
    ] {
        let answer = proxy.get("/up/x").header("x-target", url).await;

        assert_eq!([answer.header("location"), answer.header("content-location")], [Some(expected); 2]);
    }
}
