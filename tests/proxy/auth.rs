//! `auth`: credentials that are made for each attempt. `tests/sdks` has boto3, and a server that verifies SigV4.

mod aws;
mod oauth;
mod refresh;
mod webhooks;

use crate::support::*;

/// Every secret in these tests has this in it.
const MARK: &str = "SECRET";

/// All that an operator, a caller or a thief of the SQLite file can see of these deliveries.
async fn everything_shown(proxy: &Proxy, ids: &[&str]) -> String {
    let mut pages =
        ["/", "/attention", "/upstreams/up", "/api/upstreams", "/metrics"].map(str::to_owned).to_vec();
    pages.extend(ids.iter().flat_map(|id| [format!("/deliveries/{id}"), format!("/api/deliveries/{id}")]));
    let mut text = proxy.log();
    for page in pages {
        text += proxy.admin("GET", &page).await.text();
    }
    for id in ids {
        text += proxy.get(&format!("/_retryd/deliveries/{id}")).await.text();
    }
    for file in ["retryd.db", "retryd.db-wal"] {
        text += &String::from_utf8_lossy(&std::fs::read(proxy.path(file)).unwrap_or_default());
    }
    text
}

#[tokio::test]
async fn a_faulty_auth_is_refused_with_its_cause_and_without_its_secrets() {
    let oauth = "type = 'oauth2', token_url = 'http://id.test/t', client_id = 'app'";
    let aws = "type = 'aws_sigv4', region = 'eu-west-1', service = 'sqs'";
    for (policy, message) in [
        ("auth = 'Bearer SECRET'".to_owned(), "expected a table"),
        ("auth = { type = 'oauth' }".to_owned(), "one of oauth2, aws_sigv4, standard_webhooks"),
        (format!("auth = {{ {oauth} }}"), "`client_secret` is missing"),
        (format!("auth = {{ {oauth}, client_secret = ' ' }}"), "it is empty"),
        (format!("auth = {{ {oauth}, client_secret = \"SECRET\\nSECRET\" }}"), "line break"),
        (format!("auth = {{ {oauth}, client_secret = 'SECRET', scope = 'a' }}"), "Did you mean `scopes`"),
        (
            format!("auth = {{ {oauth}, client_secret = 'SECRET', params.client_secret = 'SECRET' }}"),
            "another key",
        ),
        (
            format!("auth = {{ {oauth}, client_secret = 'SECRET' }}\nheaders.Authorization = 'SECRET'"),
            "`auth` sets",
        ),
        (format!("auth = {{ {aws}, secret_access_key = 'SECRET' }}"), "`access_key_id` is missing"),
        (format!("auth = {{ {aws}, access_key_id = 'a', secret_access_key = 'SECRET x' }}"), "no spaces"),
        (
            format!("auth = {{ {aws} }}\nroutes = [{{ path = '/x', url = 'http://other.test' }}]"),
            "send_credentials",
        ),
        ("auth = { type = 'aws_sigv4', region = 'eu west', service = 's3' }".to_owned(), "a region"),
        ("auth = { type = 'standard_webhooks', secrets = ['whsec_SECRET!'] }".to_owned(), "then Base64"),
        ("auth = { type = 'standard_webhooks', secrets = 'whsk_SECRET' }".to_owned(), "symmetric"),
    ] {
        let (code, output) = Setup::to("http://up.test", &policy).run(&["check"]).await;

        assert!(code == 1 && output.contains(message) && !output.contains(MARK), "{policy}: {output}");
    }
}

#[tokio::test]
async fn check_hides_secrets() {
    let setup = Setup::new(
        "[upstreams.a]\nurl = 'http://a.test'\n\
         auth = { type = 'oauth2', token_url = 'http://id.test/t?k=SECRET', client_id = 'app', client_secret = 'SECRET', \
         refresh_token = 'SECRET', params.password = 'SECRET' }\n\
         [upstreams.b]\nurl = 'http://b.test'\nauth = { type = 'standard_webhooks', secrets = ['whsec_SECRETAA'] }\n\
         [upstreams.c]\nurl = 'http://c.test'\nauth = { type = 'aws_sigv4', region = 'r', service = 's3', \
         access_key_id = 'SECRET', secret_access_key = 'SECRET', session_token = 'SECRET' }",
    );

    let (code, output) = setup.run(&["check"]).await;

    assert!(code == 0 && output.contains("http://id.test/t") && !output.contains(MARK), "{output}");
}
