//! What an SDK gets when retryd gives up.

use serde_json::{Value, json};

use super::preset;
use crate::support::*;

#[tokio::test]
async fn retryds_errors_are_shaped_as_the_providers() {
    let code = json!("retryd_exhausted");
    // Where the provider's SDK looks for a code, what it finds, and where it looks for a message.
    let rows = [
        ("stripe", "/x", "/error/code", &code, "/error/message"),
        ("openai", "/x", "/error/code", &code, "/error/message"),
        ("anthropic", "/x", "/error/type", &code, "/error/message"),
        ("aws", "/x", "/__type", &code, "/message"),
        ("github", "/x", "/status", &json!(502), "/message"),
        ("slack", "/x", "/ok", &json!(false), "/error"),
        ("shopify", "/x", "/status", &json!(502), "/errors"),
        ("shopify", "/graphql.json", "/errors/0/extensions/code", &code, "/errors/0/message"),
        ("discord", "/x", "/code", &json!(0), "/message"),
        ("google", "/x", "/error/code", &json!(502), "/error/message"),
        ("msgraph", "/x", "/error/code", &code, "/error/message"),
        ("twilio", "/x", "/code", &json!(502), "/message"),
        ("hubspot", "/x", "/category", &code, "/message"),
        ("salesforce", "/x", "/0/errorCode", &code, "/0/message"),
        ("jira", "/x", "/errors", &json!({}), "/errorMessages/0"),
    ];
    for (name, path, code_at, code, message_at) in rows {
        let closed = Port::reserve();
        let proxy = Proxy::to(&closed.url(), &(preset(name) + NO_HOLD)).await;

        let answer = proxy.get(&format!("/up{path}")).await;

        assert_eq!(answer.summary(), (502, "exhausted", 4), "{name}");
        assert_eq!(answer.header("content-type"), Some("application/json"), "{name}");
        let body: Value = serde_json::from_slice(&answer.body).unwrap();
        assert_eq!(body.pointer(code_at), Some(code), "{name}: {body}");
        let message = body.pointer(message_at).and_then(Value::as_str);
        assert!(message.is_some_and(|text| !text.contains('{')), "{name}: {body}");
    }
}

#[tokio::test]
async fn an_sdk_that_can_be_told_not_to_retry_is_told() {
    for (name, header) in
        [("stripe", "stripe-should-retry"), ("openai", "x-should-retry"), ("anthropic", "x-should-retry")]
    {
        let mock = Mock::script([status(500).header(header, "true")]);
        let proxy = Proxy::to(&mock.url, &(preset(name) + NO_HOLD)).await;

        let answer = proxy.get("/up/v1/x").await;

        assert_eq!(answer.summary(), (500, "exhausted", 4), "{name}");
        assert_eq!(Vec::from_iter(answer.headers.get_all(header)), ["false"], "{name}");
    }
}

#[tokio::test]
async fn a_refusal_at_the_door_has_a_shape_that_the_sdk_takes_for_an_error() {
    let setup = Setup::to("http://up.test", &preset("slack")).config("callers.app.token = 't'");
    let proxy = setup.start().await;
    let signed = |service: &str| {
        let scope =
            format!("AWS4-HMAC-SHA256 Credential=A/20260101/eu-west-1/{service}/aws4_request, Signature=0");
        proxy.post("/nowhere").header("authorization", &scope)
    };

    assert_eq!(proxy.get("/up/x").await.json()["error"], "retryd_rejected");
    for unrouted in
        [proxy.get("/v1/charges").await, proxy.get("/v1/charges").header("retryd-token", "t").await]
    {
        assert_eq!(unrouted.json()["error"]["code"], "retryd_rejected", "{unrouted:?}");
    }
    assert_eq!(signed("dynamodb").await.json()["code"], "retryd_rejected");
    for (service, root) in
        [("s3", "<Error>"), ("sns", "<ErrorResponse><Error>"), ("ec2", "<Response><Errors><Error>")]
    {
        let answer = signed(service).header("content-type", FORM).await;
        assert!(answer.text().starts_with(&format!("{root}<Code>retryd_rejected</Code>")), "{answer:?}");
    }
}
