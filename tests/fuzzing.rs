//! What the targets in `fuzz/` run: each feeds one of retryd's own parsers, and asserts what must hold whatever
//! the input. An input is lines of text.

use std::sync::LazyLock;
use std::time::SystemTime;

use bytes::Bytes;
use http::{HeaderMap, Method, Request, StatusCode};
use retryd::internals::{
    BodyCopy, Call, Config, FOREVER, ListenerInfo, Named, Origin, Registry, Router, Script, WaitFormat, fill,
    has_dot_segment, path_of, seconds,
};

const UPSTREAMS: &str = r#"
    [upstreams.a]
    url = "http://a.test/base"
    routes = [{ path = "/files/**", url = "http://files.test:81" }]
    waits = [{ json = "$.wait", format = "duration" }, { needed = "$.n", available = "$.a", per_second = "$.r" }]
    allowances = [
        { remaining = "left", limit = "limit", reset = "reset", format = "timestamp", refill = "gradual" },
        { usage = "usage", period = "20s", refill = "gradual" },
    ]
    [upstreams.b]
    url = "http://a.test/base/deeper"
    [upstreams.c]
    hosts = ["*.c.test"]
"#;

static ROUTER: LazyLock<Router> = LazyLock::new(|| {
    let config = Config::parse("fuzzing", UPSTREAMS).expect("a valid configuration");
    Router::new(Registry::new().expect("metrics").bind(&config.upstreams), Default::default(), None)
});

/// A first line, header lines, an empty line and a body.
fn message(text: &str) -> (&str, HeaderMap, &str) {
    let (head, body) = text.split_once("\n\n").unwrap_or((text, ""));
    let (first, fields) = head.split_once('\n').unwrap_or((head, ""));
    let field = |line: &str| {
        line.split_once(": ").and_then(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)))
    };
    (first, fields.lines().filter_map(field).take(100).collect(), body)
}

/// A configuration with `text` as one string. Files are left out, so that the machine's are not read.
fn config_with(key: &str, text: &str) -> Option<Config> {
    let quoted = toml::Value::from(text.replace("file:", ""));
    Config::parse(
        "fuzzing",
        &format!(
            "upstreams.b.url = 'http://b'\n[upstreams.a]\nurl = 'http://a'\n{}",
            key.replace("TEXT", &quoted.to_string())
        ),
    )
    .ok()
}

/// A wait in any format, then a 429's headers and body.
pub fn waits(text: &str) {
    let ((wait, headers, body), now) = (message(text), || SystemTime::UNIX_EPOCH + seconds(1.8e9));
    let dialect = &ROUTER.destinations["a"].default.route.policy.dialect;
    let (body, announced) = (
        BodyCopy::decode(&headers, body.as_bytes(), true),
        dialect.announced(&headers, Default::default(), now),
    );
    let named = dialect
        .verdict(StatusCode::TOO_MANY_REQUESTS, &headers, &body, &announced, Default::default(), now)
        .wait;
    let mut waits =
        WaitFormat::ALL.iter().filter_map(|format| format.read(wait, &headers, now())).chain(named);
    assert!(waits.all(|wait| wait <= FOREVER));
    for allowance in announced {
        assert!(allowance.remaining >= 0.0 && allowance.reset <= Some(FOREVER), "{allowance:?}");
        assert!(allowance.per_second.is_none_or(|rate| rate > 0.0), "{allowance:?}");
    }
}

/// A template, then a request: its target, headers and body.
pub fn templates(text: &str) {
    let (template, request) = text.split_once('\n').unwrap_or((text, "/"));
    let (target, headers, body) = message(request);
    let Some(config) = config_with("fallback = [{ upstream = 'b', path = TEXT }]", template) else { return };
    let is_routable = target.starts_with('/') && !has_dot_segment(path_of(target));
    let Some(target) = target.parse::<http::uri::PathAndQuery>().ok().filter(|_| is_routable) else { return };
    let call = Call {
        target: target.to_string(),
        headers,
        payload: Bytes::from(body.to_owned()).into(),
        ..Call::default()
    };
    let template = config.upstreams[1].default_route.policy.fallback[0].path.as_ref().expect("a template");
    if let Some(filled) = fill(template, &call) {
        assert!(filled.starts_with('/') && !filled.contains(['#', ' ', '\r', '\n']), "{filled:?}");
        assert!(!path_of(&filled).split('/').any(|segment| matches!(segment, "." | "..")), "{filled:?}");
    }
}

pub fn variables(text: &str) {
    let expanded = |text: &str| {
        let config = config_with("sdk.error = [TEXT]", text)?;
        Some(config.upstreams[1].default_route.policy.sdk.error.as_ref()?[0].as_str()?.to_owned())
    };
    let text = text.replace("file:", "");
    let result = expanded(&text);
    if !text.contains("file:") {
        assert!(text.contains("${") || result.as_ref() == Some(&text));
        assert!(text.contains("$${") || expanded(&text.replace("${", "$${")).as_ref() == Some(&text));
    }
}

pub fn mock_scripts(text: &str) {
    match text.parse::<Script>() {
        Ok(script) => assert_eq!(script.play(true).take(100).count(), 100),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
}

/// A request's target and headers.
pub fn routing(text: &str) {
    let (target, headers, _) = message(text);
    let Ok(request) = Request::builder().method(Method::GET).uri(target).body(()) else { return };
    let (mut parts, ()) = request.into_parts();
    parts.headers = headers;
    for upstream in [None, Some("a".to_owned())] {
        let listener = ListenerInfo { address: ([127, 0, 0, 1], 7380).into(), upstream };
        if let Ok(Some(routed)) = ROUTER.route(&parts, &listener, &Default::default()) {
            assert!(listener.upstream.is_none_or(|name| name == routed.destination.upstream.name));
            assert!(routed.rest.is_empty() || routed.rest.starts_with(['/', '?']), "{:?}", routed.rest);
            assert!(!has_dot_segment(path_of(&routed.rest)), "{:?}", routed.rest);
            if let Some(Ok(origin)) = routed.origin {
                assert_eq!(Origin::of_url(&origin.to_string()), Ok((origin.clone(), "")));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    /// What the fuzzer finds is added to these seeds.
    #[test]
    fn every_seed_holds() {
        type Target = (&'static str, fn(&str));
        let targets: [Target; 5] = [
            ("waits", super::waits),
            ("templates", super::templates),
            ("variables", super::variables),
            ("mock_scripts", super::mock_scripts),
            ("routing", super::routing),
        ];
        for (name, target) in targets {
            let seeds =
                std::fs::read_dir(format!("{}/tests/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
            let run = seeds.map(|seed| target(&std::fs::read_to_string(seed.unwrap().path()).unwrap()));
            assert!(run.count() > 0, "{name}");
        }
    }
}
