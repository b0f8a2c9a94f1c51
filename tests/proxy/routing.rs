//! The ways to reach an upstream, and everything that is not one.

use crate::support::*;

#[tokio::test]
async fn a_path_prefix_picks_the_upstream() {
    let (a, b) = (Mock::script([status(200).body("a")]), Mock::script([status(201).body("b")]));
    let config = format!("upstreams.a.url = '{}'\nupstreams.b.url = '{}/v2'", a.url, b.url);
    let proxy = Setup::new(&config).start().await;

    let answer = proxy.get("/a/items?page=2").await;
    assert_eq!((answer.summary(), answer.text()), ((200, "success", 1), "a"));
    assert_eq!(a.call(0).uri, "/items?page=2");

    assert_eq!(proxy.post("/b/items").body("new").await.text(), "b");
    let call = b.call(0);
    assert_eq!((call.method.as_str(), call.path(), &call.body[..]), ("POST", "/v2/items", &b"new"[..]));

    assert_eq!(proxy.get("/a?page=3").await.status, 200);
    assert_eq!(a.call(1).uri, "/?page=3");
}

#[tokio::test]
async fn an_upstreams_own_port_needs_no_prefix() {
    let mock = Mock::script([status(200)]);
    let proxy = Proxy::to(&mock.url, "listen = '127.0.0.1:0'").await;

    // Names that mean something on the main port belong to the upstream here.
    for (index, path) in ["/v1/items", "/up/items", "/metrics"].into_iter().enumerate() {
        assert_eq!(Request::new(proxy.listener("upstream"), "GET", path).await.status, 200);
        assert_eq!(mock.call(index).uri, path);
    }
}

#[tokio::test]
async fn a_host_field_or_absolute_url_picks_the_upstream() {
    let mock = Mock::script([status(200)]);
    let host = format!("localhost:{}", mock.address.port());
    let proxy = Proxy::to(&format!("http://{host}"), "").await;

    assert_eq!(proxy.get("/by/host").header("host", &host).await.status, 200);
    assert_eq!(proxy.get(&format!("http://{host}/by/url?x=1")).header("host", &host).await.status, 200);

    assert_eq!(mock.call(0).uri, "/by/host");
    assert_eq!(mock.call(1).uri, "/by/url?x=1");
}

#[tokio::test]
async fn port_80_names_an_https_upstream_on_its_default_port() {
    let authority = Authority::for_servers(&["api.example.test"]);
    let page = status(200).header("link", "<https://api.example.test/items?page=2>; rel=next");
    let mock = Mock::builder().tls(&authority).script([page]);
    // The mock cannot have port 443, so an egress proxy leads there.
    let egress = Relay::egress(mock.address);
    let setup = Setup::to("https://api.example.test", "tls.ca = 'ca.pem'").file("ca.pem", authority.pem());
    let proxy = setup.env("HTTPS_PROXY", &egress.url).start().await;

    let answer = proxy.get("http://api.example.test:80/items").header("host", "api.example.test:80").await;

    assert_eq!(answer.summary(), (200, "success", 1));
    assert_eq!(answer.header("link"), Some("<http://api.example.test/items?page=2>; rel=next"));
}

#[tokio::test]
async fn an_upstream_can_be_given_on_the_command_line() {
    let mock = Mock::script([status(200)]);
    let upstream = format!("api={}", mock.url);
    let args = ["--upstream", &upstream, "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"];
    let setup = Setup::bare().file("log.toml", "log.format = 'json'").env("RETRYD_CONFIG", "log.toml");
    let proxy = setup.start_with(&args).await;

    assert_eq!(proxy.get("/api/items").await.summary(), (200, "success", 1));
}

#[tokio::test]
async fn an_unknown_prefix_gets_a_404_that_lists_the_ways_in() {
    let mock = Mock::script([status(200)]);
    let proxy = Setup::new(&format!("upstreams.shop.url = '{}'", mock.url)).start().await;

    for path in ["/", "/other/items", "/shopping/items"] {
        let answer = proxy.get(path).await;
        assert_eq!(answer.summary(), (404, "rejected", 0), "{path}");
        assert_contains(answer.text(), "/shop");
    }
    assert_eq!(mock.hits(), 0);
}

#[tokio::test]
async fn a_host_that_is_not_configured_is_never_called() {
    let (mock, stranger) = (Mock::script([status(200)]), Mock::script([status(200)]));
    let proxy = Proxy::to(&mock.url, "").await;
    let host = format!("localhost:{}", stranger.address.port());

    assert_eq!(proxy.get("/items").header("host", &host).await.status, 404);
    assert_eq!(proxy.get(&format!("http://{host}/items")).header("host", &host).await.status, 404);
    assert_eq!((mock.hits(), stranger.hits()), (0, 0));
}

#[tokio::test]
async fn each_request_on_a_connection_is_routed_by_its_own_host() {
    let mock = Mock::script([status(200)]);
    let host = format!("localhost:{}", mock.address.port());
    let proxy = Proxy::to(&format!("http://{host}"), "").await;
    let mut caller = Wire::connect(proxy.address()).await;

    for (host, expected) in [(&*host, 200), (&host, 200), ("localhost:1", 404), (&host, 200), ("a b", 400)] {
        assert_eq!(caller.exchange(format!("GET /items HTTP/1.1\r\nHost: {host}\r\n\r\n")).await, expected);
    }
    assert_eq!(mock.hits(), 3);
}

#[tokio::test]
async fn connect_is_refused_with_the_reason() {
    let mock = Mock::script([status(200)]);
    let proxy = Proxy::to(&mock.url, "").await;
    let host = mock.address.to_string();

    let answer = proxy.request("CONNECT", &host).header("host", &host).await;

    assert_eq!(answer.status, 405);
    assert_contains(&answer.problem(), "tunnel");
}

#[tokio::test]
async fn dot_segments_are_refused_however_they_are_written() {
    let mock = Mock::script([status(200)]);
    let proxy = Proxy::to(&format!("{}/v1", mock.url), "").await;

    for path in ["/up/../x", "/up/a/./b", "/up/a/..", "/up/%2e%2e/x", "/up/.%2E/x", "/up/%2e/x", "/up/..?q"] {
        assert_eq!(proxy.get(path).await.summary(), (400, "rejected", 0), "{path}");
    }
    assert_eq!(mock.hits(), 0);

    for path in ["/up/.well-known/a", "/up/a..b/...", "/up/a?path=/../b"] {
        assert_eq!(proxy.get(path).await.status, 200, "{path}");
    }
}

#[tokio::test]
async fn path_and_query_arrive_byte_for_byte() {
    let mock = Mock::script([status(503), status(200)]);
    let proxy = Proxy::to(&mock.url, "").await;

    assert_eq!(proxy.get("/up/a%2Fb//c%20d=e?x=%2B&x=+&y").await.summary(), (200, "success", 2));

    for call in mock.calls() {
        assert_eq!(call.uri.to_string(), "/a%2Fb//c%20d=e?x=%2B&x=+&y");
    }
}

#[tokio::test]
async fn the_first_matching_route_sets_the_policy() {
    let mock = Mock::script([status(503)]);
    let policy = r#"
        circuit.enabled = false
        routes = [
            { name = "replace", methods = ["PUT"], path = "/orders/*", retry.max_attempts = 1 },
            { name = "order", path = "/orders/*", retry.max_attempts = 2 },
            { name = "below", path = "/orders/**", retry.max_attempts = 3 },
        ]"#;
    let proxy = Proxy::to(&mock.url, policy).await;

    for (method, path, route, attempts) in [
        ("PUT", "/up/orders/7", "replace", 1),
        ("GET", "/up/orders/7?x=1", "order", 2),
        ("GET", "/up/orders/7/lines", "below", 3),
        ("GET", "/up/users", "default", 4),
    ] {
        assert_eq!(proxy.request(method, path).await.summary().2, attempts, "{method} {path}");
        proxy.expect_metric(&format!("retryd_attempts_total route={route}"), attempts).await;
    }
}

#[tokio::test]
async fn a_route_may_have_its_own_url() {
    let (api, files) = (Mock::script([status(200).body("api")]), Mock::script([status(200).body("files")]));
    let policy = format!("routes = [{{ name = 'files', path = '/files/**', url = '{}' }}]", files.url);
    let proxy = Proxy::to(&api.url, &policy).await;

    assert_eq!(proxy.get("/up/files/1").await.text(), "files");
    assert_eq!(proxy.get("/up/users/1").await.text(), "api");
}
