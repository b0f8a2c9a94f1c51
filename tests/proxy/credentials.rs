//! Credentials that no configuration lists, and those of a route on another origin.

use crate::support::*;

const LOOKALIKES: [&str; 6] = ["api_token", "access_key", "auth_token", "sig", "password", "API%5FToken"];

#[tokio::test]
async fn what_looks_like_a_credential_goes_to_no_other_origin() {
    let (primary, other) = (Mock::script([status(429)]), Mock::script([status(200)]));
    let proxy = Setup::to(&primary.url, "retry.max_attempts = 1\nfallback = ['other']")
        .config(
            "[[upstreams.up.routes]]
             path = '/named'
             fallback = [{ upstream = 'other', path = '/find?project={query.project_key}' }]",
        )
        .config(&format!("upstreams.other.url = '{}'", other.url))
        .start()
        .await;

    for (index, name) in LOOKALIKES.into_iter().enumerate() {
        let query = format!("keyword=a%2Cb&{name}=SECRET&author=ada&pageToken=2");
        assert_eq!(proxy.get(&format!("/up/x?{query}")).await.status, 200);
        assert_eq!(other.call(index).uri, "/x?keyword=a%2Cb&author=ada&pageToken=2");

        let form = proxy.post("/up/x").header("content-type", FORM).body(query).await;
        assert_eq!((form.status, other.hits()), (429, index + 1));
    }

    assert_eq!(proxy.get("/up/x?project_key=ABC").await.summary(), (429, "exhausted", 1));
    proxy.get("/up/named?project_key=ABC&api_token=SECRET").await;
    assert_eq!(other.call(LOOKALIKES.len()).uri, "/find?project=ABC");
}

#[tokio::test]
async fn an_unlisted_token_names_a_tenant_and_a_signature_does_not() {
    for (name, others_status) in [("api_token", 200), ("sig", 429)] {
        let mock = Mock::script([status(429).header("retry-after", "600"), status(200)]);
        let proxy = Proxy::to(&mock.url, "throttle = { scope = ['tenant'], recheck = 'never' }").await;

        assert_eq!(proxy.get(&format!("/up/a?{name}=one")).await.status, 429);

        assert_eq!(proxy.get(&format!("/up/b?{name}=one")).await.summary(), (429, "throttled", 0));
        assert_eq!(proxy.get(&format!("/up/b?{name}=two")).await.status, others_status);
    }
}

#[tokio::test]
async fn a_route_on_another_origin_says_whether_it_gets_the_credentials() {
    for (choice, is_sent) in
        [("", false), ("send_credentials = true", true), ("send_credentials = false", false)]
    {
        let (own, other) = (Mock::script([status(200)]), Mock::script([status(200)]));
        let policy = format!(
            "headers.Authorization = 'SECRET'\nquery.key = 'SECRET'
             routes = [{{ path = '/v2/**', url = '{}/v2' }}, {{ path = '/files/**', url = '{}', {choice} }}]",
            own.url, other.url
        );
        let setup = Setup::to(&own.url, &policy.replace(",  }", " }"));
        if choice.is_empty() {
            let (code, output) = setup.run(&["run"]).await;
            assert!(code == 1 && output.contains("`send_credentials = true`"), "{output}");
            continue;
        }
        let proxy = setup.start().await;

        proxy.get("/up/files/1").await;
        proxy.get("/up/x").await;

        assert_eq!(format!("{:?}", other.call(0)).matches("SECRET").count(), if is_sent { 2 } else { 0 });
        assert_eq!(own.call(0).header("authorization"), Some("SECRET"));
    }
}

#[tokio::test]
async fn a_credential_in_a_body_or_a_path_keeps_a_request_from_another_origin() {
    let large = format!(r#"{{"text": "{}", "api_key": "SECRET"}}"#, "a".repeat(MIB));
    let token = "/up/bot1:AAEhBOweik6ad9r_QXMENQjcrGbqCr4K/send";
    for (fallback, target, body, sent) in [
        ("", "/up/x", r#"{"api_key": "SECRET"}"#, None),
        ("", "/up/x", &large, None),
        ("", token, "{}", None),
        (", path = '/{path.2}'", token, "{}", Some("{}")),
        (
            ", set = { '$.api_key' = 'own' }",
            "/up/x",
            r#"{"api_key": "SECRET"}"#,
            Some(r#"{"api_key": "own"}"#),
        ),
        ("", "/up/x", r#"{"max_tokens": 1}"#, Some(r#"{"max_tokens": 1}"#)),
    ] {
        let (own, other) = (Mock::script([status(429)]), Mock::script([status(200)]));
        let policy = format!("retry.max_attempts = 1\nfallback = {{ upstream = 'b'{fallback} }}");
        let proxy =
            Setup::to(&own.url, &policy).config(&format!("upstreams.b.url = '{}'", other.url)).start().await;

        let answer = proxy.post(target).body(body.to_owned()).await;

        assert_eq!(
            other.calls().first().map(|call| &call.body[..]),
            sent.map(str::as_bytes),
            "{fallback} {target}"
        );
        assert_eq!(
            answer.header("retryd-skipped").is_some_and(|why| why.contains("credential")),
            sent.is_none()
        );
    }
}

#[tokio::test]
async fn a_key_that_set_adds_for_one_fallback_does_not_go_on_to_the_next() {
    let [own, second, third] = [429, 429, 200].map(|code| Mock::script([status(code)]));
    let others = format!(
        "defaults.retry.max_attempts = 1\nupstreams.b = {{ url = '{}', fallback = 'c' }}\nupstreams.c.url = '{}'",
        second.url, third.url
    );
    let policy = "fallback = { upstream = 'b', set = { '$.api_key' = 'for-b', '$.model' = 'small' } }";
    let proxy = Setup::to(&own.url, policy).config(&others).start().await;

    proxy.post("/up/x").body("{}").await;

    assert_eq!(second.call(0).body, r#"{"api_key":"for-b","model":"small"}"#);
    assert_eq!(third.call(0).body, r#"{"model":"small"}"#);
}
