//! TLS on the proxy's port and the admin port.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use http::Version;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::support::*;

const TLS: &str = "server.tls = { cert = 'own.pem', key = 'own.key' }";

fn with_files(setup: Setup, authority: &Authority) -> Setup {
    let (certificate, key) = authority.server_pem();
    setup.file("own.pem", certificate).file("own.key", key).file("ca.pem", authority.pem())
}

#[tokio::test]
async fn both_ports_speak_both_versions_over_tls_and_say_so_to_plain_http() {
    let (authority, body) = (Authority::generate(), payload(3 * MIB));
    let mock = Mock::start(|call| {
        let link = format!("http://{}/next", call.header("host").unwrap());
        status(200).header("location", &link).body(call.body.clone())
    });
    let setup = Setup::to(&mock.url, "").config(TLS).config(&TLS.replace("server", "admin"));
    let proxy = with_files(setup, &authority).start().await;

    for (version, speaking) in
        [(Version::HTTP_11, (|request| request) as fn(Request) -> Request), (Version::HTTP_2, Request::h2)]
    {
        let answer = speaking(proxy.put("/up/a").tls(authority.caller(None))).body(body.clone()).await;
        assert!(answer.body == body, "{version:?}");
        assert_eq!(answer.header("location"), Some(&*format!("https://{}/up/next", proxy.address())));
        assert_eq!(speaking(proxy.admin("GET", "/").tls(authority.caller(None))).await.status, 200);
    }
    for plain in [proxy.get("/up/a"), proxy.admin("GET", "/")] {
        assert_contains(plain.await.text(), "Use https://");
    }
    assert_contains(
        proxy.await_events("request", 1).await[0]["reason"].as_str().unwrap(),
        "does not speak TLS",
    );
}

#[tokio::test]
async fn a_name_in_a_verified_certificate_identifies_a_caller() {
    let (authority, mock) = (Authority::generate(), Mock::script([status(200)]));
    let callers = "[callers]\na.certificate = ['spiffe://shop/a', 'a.shop.test', 'plain']\nb.token = 't'";
    let setup =
        Setup::to(&mock.url, "").config(TLS).config("server.tls.client_ca = 'ca.pem'").config(callers);
    let proxy = with_files(setup, &authority).start().await;
    let call = |name| proxy.get("/up/a").tls(authority.caller(name));

    for name in ["spiffe://shop/a", "a.shop.test", "CN=plain"] {
        assert_eq!(call(Some(name)).await.status, 200, "{name}");
    }
    assert_eq!([call(Some("spiffe://shop/other")).await.status, call(None).await.status], [401, 401]);
    assert_eq!(call(None).header("retryd-token", "t").await.status, 200);
    let forged = authority.caller_from(&Authority::generate(), Some("spiffe://shop/a"));
    assert!(proxy.get("/up/a").tls(forged).gets_cut_off().await);
    proxy.expect_metric("retryd_caller_requests_total caller=a", 3).await;
}

#[tokio::test]
async fn without_named_callers_a_client_ca_admits_only_its_certificates() {
    let (authority, mock) = (Authority::generate(), Mock::script([status(200)]));
    let setup = Setup::to(&mock.url, "").config(TLS).config("server.tls.client_ca = 'ca.pem'");
    let proxy = with_files(setup, &authority).start().await;

    assert!(proxy.get("/up/a").tls(authority.caller(None)).gets_cut_off().await);
    assert_eq!(proxy.get("/up/a").tls(authority.caller(Some("any.test"))).await.status, 200);
}

#[tokio::test]
async fn a_new_certificate_drops_no_connection_and_a_bad_one_changes_nothing() {
    let (old, new, latch) = (Authority::generate(), Authority::generate(), Latch::default());
    let mock = Mock::script([status(200).after(&latch)]);
    let proxy = with_files(Setup::to(&mock.url, "").config(TLS), &old).start().await;
    let under_way = proxy.get("/up/a").tls(old.caller(None)).start();
    mock.await_hits(1).await;
    let (certificate, key) = new.server_pem();

    std::fs::write(proxy.path("own.pem"), certificate).unwrap();
    proxy.expect_metric("retryd_config_valid", 0).await;
    let meanwhile = proxy.get("/up/a").tls(old.caller(None)).start();
    mock.await_hits(2).await;
    std::fs::write(proxy.path("own.key"), key).unwrap();
    proxy.expect_metric("retryd_config_valid", 1).await;
    latch.release();

    let after = proxy.get("/up/a").tls(new.caller(None)).start();
    assert!(all(vec![under_way, meanwhile, after]).await.iter().all(|answer| answer.status == 200));
    proxy.await_events("reloaded", 1).await;
    assert!(
        proxy.log().contains("is not the key of the first certificate")
            && !proxy.log().contains("after a restart")
    );
}

#[tokio::test]
async fn a_bad_file_is_named() {
    let authority = Authority::generate();
    let garbage = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    for (file, content) in [("own.pem", ""), ("own.pem", garbage), ("own.key", "text"), ("ca.pem", garbage)] {
        let setup = Setup::to("http://up.test", "").config(TLS).config("server.tls.client_ca = 'ca.pem'");

        let (code, output) = with_files(setup, &authority).file(file, content).run(&["check"]).await;

        assert!(code == 1 && output.contains(file), "{output}");
    }
}

#[tokio::test]
async fn the_commands_reach_an_admin_port_with_tls() {
    let (authority, stranger) = (Authority::generate(), Authority::generate());
    let setup = Setup::to("http://up.test", "").config(&TLS.replace("server", "admin"));
    let proxy = with_files(setup, &authority).start().await;
    let (address, config) = (proxy.listener("admin").to_string(), proxy.path("retryd.toml"));
    let secure = format!("https://{address}");
    let shell = Setup::bare().file("ca.pem", authority.pem()).file("other.pem", stranger.pem());

    assert_eq!(shell.run(&["health", "--admin", &address, "--config", config.to_str().unwrap()]).await.0, 0);
    assert_eq!(shell.run(&["status", "--admin", &secure, "--ca", "ca.pem"]).await.0, 0);
    assert_contains(&shell.run(&["status", "--admin", &secure, "--ca", "other.pem"]).await.1, "TLS failed");
    assert_contains(&shell.run(&["status", "--admin", &address]).await.1, "https://");
}

/// Returns what asks for a path on that one connection, and gives the status.
async fn connect(address: SocketAddr, config: ClientConfig, path: &'static str) -> impl AsyncFnMut() -> u16 {
    let socket = TcpStream::connect(address).await.unwrap();
    let stream = TlsConnector::from(Arc::new(config)).connect(address.ip().into(), socket).await.unwrap();
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    async move || {
        sender.ready().await.unwrap();
        let request = http::Request::get(path).header("host", "127.0.0.1").body(String::new()).unwrap();
        sender.send_request(request).await.unwrap().status().as_u16()
    }
}

#[tokio::test]
async fn an_open_connection_ends_with_its_certificate_or_its_ca() {
    let (authority, mock) = (Authority::generate(), Mock::script([status(200)]));
    let tls = format!("{TLS}\n").replace(" }", ", client_ca = 'ca.pem' }");
    let setup = Setup::to(&mock.url, "").config(&tls).config(&tls.replace("server", "admin"));
    let proxy = with_files(setup, &authority).start().await;
    let expiry = SystemTime::now() + ms(5000);
    let (brief, lasting) =
        (authority.caller_until(&authority, Some("a.test"), expiry), authority.caller(Some("a.test")));
    let mut expiring = connect(proxy.address(), brief.clone(), "/up/a").await;
    let mut caller = connect(proxy.address(), lasting.clone(), "/up/a").await;
    let mut operator = connect(proxy.listener("admin"), lasting, "/healthz").await;
    assert_eq!([expiring().await, caller().await, operator().await], [200; 3]);

    eventually("the certificate to expire", async || SystemTime::now() > expiry + ms(1000)).await;

    assert_eq!([expiring().await, caller().await], [401, 200]);
    // A copy of the settings shares their sessions, and so would resume one.
    assert!(proxy.get("/up/a").tls(brief).gets_cut_off().await);
    std::fs::write(proxy.path("ca.pem"), Authority::generate().pem()).unwrap();
    proxy.await_events("reloaded", 1).await;
    assert_eq!([caller().await, operator().await], [401; 2]);
}
