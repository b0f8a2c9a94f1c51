//! A fallback's `set` and `keep_headers`.

use crate::support::*;

async fn falling_back(entry: &str, spare: &Mock) -> (Proxy, Mock) {
    let own = Mock::script([status(429)]);
    let setup = Setup::to(&own.url, &format!("fallback = [{{ upstream = 'b', {entry} }}]"));
    (setup.config(&format!("upstreams.b.url = '{}'", spare.url)).start().await, own)
}

#[tokio::test]
async fn set_changes_its_fields_and_no_other_byte() {
    let spare = Mock::script([status(200)]);
    let entry = r#"keep_headers = ['X-Beta'], set = { '$.model' = 'sm"all', "$['a b'].c[1]" = 0.5, '$.new.on' = true }"#;
    let (proxy, own) = falling_back(entry, &spare).await;
    let body = |model: &str, item: &str, end: &str| {
        let pad = "é".repeat(MIB);
        format!(
            r#"{{ "seed": 12345678901234567890123, "model" : {model}, "a b": {{"c": [1.10, {item}]}}, "pad": "\u00e9{pad}"{end}}}"#
        )
    };
    let request =
        proxy.post("/up/x").header("x-beta", "1").header("x-other", "1").header("authorization", "key");

    let answer = request.body(body(r#""large""#, "1", "")).await;

    assert_eq!((answer.status, answer.header("retryd-upstream")), (200, Some("b")));
    let call = spare.call(0);
    assert!(
        call.body == body(r#""sm\"all""#, "0.5", r#","new":{"on":true}"#)
            && own.call(0).body == body(r#""large""#, "1", "")
    );
    assert_eq!(["x-beta", "x-other", "authorization"].map(|name| call.header(name)), [Some("1"), None, None]);
}

#[tokio::test]
async fn a_body_that_set_cannot_change_skips_the_fallback_and_says_why() {
    let spare = Mock::script([status(200)]);
    let (proxy, _own) = falling_back("set = { '$.model' = 'small' }", &spare).await;

    for (index, (body, why)) in
        [("model=large", "not JSON"), (r#"{"model": "#, "not JSON"), ("[]", "no place")]
            .into_iter()
            .enumerate()
    {
        let answer = proxy.post("/up/x").header("retryd-max-attempts", "1").body(body).await;

        let skipped = answer.header("retryd-skipped").unwrap();
        assert!(
            answer.status == 429 && skipped.starts_with("\"b\";reason=") && skipped.contains(why),
            "{answer:?}"
        );
        assert_eq!(proxy.await_events("request", index + 1).await[index]["skipped"], skipped);
    }
    assert_eq!(spare.hits(), 0);
}

#[tokio::test]
async fn faulty_entries_are_named() {
    for (entry, message) in [
        ("set = { model = 'a' }", "not a JSONPath"),
        ("set = { '$' = 'a' }", "the path of one field"),
        ("set = { '$..model' = 'a' }", "the path of one field"),
        ("set = { '$.tools[*].a' = 'a' }", "the path of one field"),
        ("keep_headers = ['anthropic-*']", "no wildcard"),
        ("keep_headers = ['Authorization']", "cannot go to another origin"),
        ("keep_headers = ['X-Shop']", "cannot go to another origin"),
    ] {
        let policy = format!("credentials = ['header:X-Shop']\nfallback = [{{ upstream = 'b', {entry} }}]");
        let (code, output) = Setup::to("http://a.test", &policy)
            .config("upstreams.b.url = 'http://b.test'")
            .run(&["check"])
            .await;

        assert!(code == 1 && output.contains(message), "{entry}: {output}");
    }
}
