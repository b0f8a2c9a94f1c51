//! The `Retryd-*` request headers, which may tighten the policy and never loosen it.

use std::time::Instant;

use crate::support::*;

#[tokio::test]
async fn max_attempts_can_be_lowered_but_not_raised() {
    let mock = Mock::script([status(503)]);
    let proxy = Proxy::to(&mock.url, &format!("retry.max_attempts = 3{NO_HOLD}")).await;

    for (asked, made) in [("1", 1), ("2", 2), ("50", 3)] {
        let answer = proxy.get("/up/x").header("retryd-max-attempts", asked).await;
        assert_eq!(answer.summary(), (503, "exhausted", made));
    }
}

#[tokio::test]
async fn the_timeout_can_be_shortened_but_not_lengthened() {
    for (configured, asked) in [("5m", "300ms"), ("300ms", "5m")] {
        let mock = Mock::script([Reply::hang()]);
        let proxy = Proxy::to(&mock.url, &format!("timeouts = {{ total = '{configured}' }}")).await;
        let start = Instant::now();

        let answer = proxy.get("/up/x").header("retryd-timeout", asked).await;

        assert_eq!((answer.status, answer.summary().1), (504, "deadline"));
        assert_at_least(start.elapsed(), ms(300));
    }
}

#[tokio::test]
async fn a_value_that_makes_no_sense_is_refused_by_name() {
    let mock = Mock::script([status(200)]);
    let proxy = Proxy::to(&mock.url, "").await;

    for (name, value) in [
        ("retryd-timeout", "soon"),
        ("retryd-timeout", "-1s"),
        ("retryd-timeout", ""),
        ("retryd-timeout", "18446744073709551615s"),
        ("retryd-max-attempts", "0"),
        ("retryd-max-attempts", "many"),
        ("retryd-max-attempts", "-1"),
    ] {
        let answer = proxy.get("/up/x").header(name, value).await;
        assert_eq!(answer.summary(), (400, "rejected", 0), "{name}: {value}");
        assert_contains(&answer.problem().to_lowercase(), name);
    }
    assert_eq!(mock.hits(), 0);
}
