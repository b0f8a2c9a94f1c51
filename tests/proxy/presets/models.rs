//! Model calls are POSTs without a key, which the SDKs retry all the same.

use std::collections::HashMap;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::preset;
use crate::support::*;

const REQUESTS: u64 = 300;
const AT_ONCE: u64 = 10;

/// Fails a fifth of the calls. Each request has its own seed, so the order of arrival changes nothing.
fn flaky() -> Mock {
    let dice = Mutex::new(HashMap::new());
    Mock::start(move |call| {
        let seed = call.header("x-seed").unwrap().parse().unwrap();
        let mut dice = dice.lock();
        let die = dice.entry(seed).or_insert_with(|| StdRng::seed_from_u64(seed));
        status(if die.random_bool(0.2) { [500, 502, 503, 504, 529][die.random_range(0..5)] } else { 200 })
    })
}

#[tokio::test]
async fn nearly_all_are_served_when_a_fifth_of_the_calls_fail() {
    for (name, path) in [
        ("openai", "/up/v1/chat/completions"),
        ("openai", "/up/v1/responses"),
        ("anthropic", "/up/v1/messages"),
        ("google", "/up/v1beta/models/a:generateContent"),
    ] {
        let mock = flaky();
        let proxy = Proxy::to(&mock.url, &preset(name)).await;
        let call = |seed: u64| proxy.post(path).header("x-seed", &seed.to_string()).body(r#"{"model":"a"}"#);

        let mut served = 0;
        for batch in 0..REQUESTS / AT_ONCE {
            let answers = all((0..AT_ONCE).map(|n| call(batch * AT_ONCE + n).start()).collect()).await;
            served += answers.iter().filter(|answer| answer.status == 200).count() as u64;
        }

        assert!(served * 100 >= REQUESTS * 99, "{path}: {served} of {REQUESTS}");
        assert!(mock.hits() as u64 > REQUESTS * 11 / 10, "{path}: too few calls failed");
    }
}

#[tokio::test]
async fn after_a_lost_connection_only_a_stateless_call_is_repeated() {
    for (path, body, expected) in [
        ("/chat/completions", "{}", (200, "success", 2)),
        ("/responses", "{}", (200, "success", 2)),
        ("/responses", r#"{"background":true}"#, (502, "unknown", 1)),
    ] {
        let mock = Mock::script([Reply::reset(), status(200)]);
        let proxy = Proxy::to(&format!("{}/v1", mock.url), &preset("openai")).await;

        assert_eq!(proxy.post(&format!("/up{path}")).body(body).await.summary(), expected, "{path} {body}");
    }
}

#[tokio::test]
async fn a_call_too_large_to_examine_is_repeated_only_if_declared_a_read() {
    let body = format!(r#"{{"model":"a","input":"{}"}}"#, "a".repeat(32 * MIB));
    let declared = "routes = [{ methods = ['POST'], path = '/v1/*', read_only = true }]";
    for (name, path) in [
        ("openai", "/up/v1/responses"),
        ("anthropic", "/up/v1/messages"),
        ("google", "/up/v1/a:generateContent"),
    ] {
        for (policy, expected) in [("", (500, "unknown", 1)), (declared, (200, "success", 2))] {
            let mock = Mock::script([status(500), status(200)]);
            let proxy = Proxy::to(&mock.url, &format!("{}\n{policy}", preset(name))).await;

            assert_eq!(proxy.post(path).body(body.clone()).await.summary(), expected, "{name} {policy}");
        }
    }
}

#[tokio::test]
async fn repeats_that_may_be_billed_can_be_turned_off() {
    for (name, path) in [
        ("openai", "/up/v1/chat/completions"),
        ("openai", "/up/v1/responses"),
        ("anthropic", "/up/v1/messages"),
        ("google", "/up/v1beta/models/a:generateContent"),
    ] {
        let mock = Mock::script([status(429), status(500), status(200)]);
        let proxy = Proxy::to(&mock.url, &format!("{}\nread_only = false", preset(name))).await;

        assert_eq!(proxy.post(path).body(r#"{"model":"a"}"#).await.summary(), (500, "unknown", 2), "{path}");
    }
}
