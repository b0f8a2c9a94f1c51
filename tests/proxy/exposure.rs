//! Who can spend configured credentials without being named: nobody on a network, and no web page.

use crate::support::*;

const KEY: &str = "headers.Authorization = 'Bearer SECRET'";

#[tokio::test]
async fn credentials_are_not_lent_to_a_network_unasked() {
    const OPEN: &str = "listen = '0.0.0.0:7380'";
    let spare = "upstreams.b = { url = 'http://b.test', query.api_key = 'k' }";
    for (policy, more, is_refused) in [
        (KEY, OPEN, true),
        (KEY, "listen = '[::]:7380'", true),
        (KEY, "upstreams.up.listen = '10.0.0.1:7381'", true),
        ("headers.X-Odd = '${VALUE}'", OPEN, true),
        ("", &format!("{OPEN}\nupstreams.up.url = 'http://up.test/services/xYzAbCdEfGhIjKlMnOpQrStU'"), true),
        ("listen = '0.0.0.0:7381'\nfallback = 'b'", spare, true),
        (
            "fallback = { upstream = 'b', set = { '$.api_key' = 'k' } }",
            &format!("{OPEN}\nupstreams.b.url = 'http://b.test'"),
            true,
        ),
        (
            "fallback = { upstream = 'b', path = '/q?a=${VALUE}' }",
            &format!("{OPEN}\nupstreams.b.url = 'http://b.test'"),
            true,
        ),
        ("", &format!("{OPEN}\nupstreams.up.url = 'http://up.test/rpc/0123${{VALUE}}'"), true),
        ("listen = '0.0.0.0:7381'", spare, false),
        ("headers.Accept = 'text/plain'", OPEN, false),
        (KEY, &format!("{OPEN}\n[callers.anonymous]"), false),
        (KEY, &format!("{OPEN}\ncallers.app.token = 't'"), false),
    ] {
        let (code, output) =
            Setup::to("http://up.test", policy).config(more).env("VALUE", "v").run(&["check"]).await;

        assert_eq!(
            (code == 1, output.contains("[callers.anonymous]")),
            (is_refused, is_refused),
            "{more}: {output}"
        );
    }
}

#[tokio::test]
async fn the_anonymous_caller_stands_for_requests_without_a_token() {
    let mock = Mock::script([status(200)]);
    let proxy =
        Setup::queueing(&mock.url, "").config(&format!("upstreams.other.url = '{}'", mock.url)).start().await;
    let id = proxy.enqueue("/up/x").header("retryd-key", "k").await.id();

    let callers = "[callers]\nanonymous.upstreams = ['up']\napp.token = 't'";
    let proxy = proxy.stop().await.config(callers).start().await;

    assert_eq!(proxy.enqueue("/up/x").header("retryd-key", "k").await.id(), id);
    assert_eq!(
        proxy.enqueue("/up/x").header("retryd-key", "k").header("retryd-token", "t").await.status,
        409
    );
    assert_eq!([proxy.get("/up/x").await.status, proxy.get("/other/x").await.status], [200, 403]);
    assert_eq!(proxy.get("/other/x").header("retryd-token", "t").await.status, 200);
    assert_eq!(proxy.get("/up/x").header("retryd-token", "wrong").await.status, 401);
    let (code, output) = proxy.stop().await.config("callers.anonymous.token = 'a'").run(&["check"]).await;
    assert!(code == 1 && output.contains("rename"), "{output}");
}

#[tokio::test]
async fn a_web_page_cannot_spend_configured_credentials() {
    const BROWSER: [(&str, &str); 2] = [("user-agent", "Mozilla/5.0"), ("accept-language", "en")];
    let mock = Mock::script([status(200)]);
    let more = format!(
        "server.allow_origins = ['http://LOCALHOST:3000/', 'http://alias.example:1']
         callers = {{ anonymous = {{}}, app.token = 't' }}
         upstreams.plain.url = '{0}/plain'\nupstreams.leads = {{ url = '{0}/leads', fallback = 'up' }}",
        mock.url
    );
    let proxy = Setup::to(&mock.url, KEY).config(&more).start().await;
    for (headers, is_refused) in [
        (&[("origin", "https://evil.example")][..], true),
        (&[("origin", "null")], true),
        (&[("origin", "http://localhost:3001")], true),
        (&[("sec-fetch-site", "cross-site")], true),
        (&[("host", "rebound.example:1")], true),
        (&[("host", "0.0.0.0:1"), BROWSER[0], BROWSER[1]], true),
        (&[("origin", "http://localhost:3000"), ("sec-fetch-site", "cross-site")], false),
        (&[("referer", "http://localhost:3000/page"), ("sec-fetch-site", "cross-site")], false),
        (&[("host", "alias.example:1")], false),
        (&[("host", "host.docker.internal:1")], false),
        (&[("host", "retryd:1"), ("origin", "http://retryd:1")], false),
        (&[("host", "retryd:1"), BROWSER[0], ("accept-language", "*")], false),
        (&[("sec-fetch-mode", "cors"), ("accept-language", "*"), ("user-agent", "node")], false),
        (&[("sec-fetch-site", "none"), BROWSER[0], BROWSER[1]], false),
        (&[("origin", "https://shop.example"), ("retryd-token", "t")], false),
    ] {
        for (target, is_guarded) in [("/up/x", true), ("/leads/x", true), ("/plain/x", false)] {
            let request =
                headers.iter().fold(proxy.post(target), |request, (name, value)| request.header(name, value));

            let expected = if is_refused && is_guarded { (403, "rejected", 0) } else { (200, "success", 1) };
            assert_eq!(request.await.summary(), expected, "{target} {headers:?}");
        }
    }
    proxy.reload_with("LOCALHOST:3000", "localhost:3001").await;
    assert_eq!(proxy.get("/up/x").header("origin", "http://localhost:3001").await.status, 200);
}
