//! The policy's state machines, one step at a time.

use std::time::{Duration, Instant, SystemTime};

use divan::{Bencher, black_box};
use http::StatusCode;
use rand::SeedableRng;
use rand::rngs::StdRng;
use retryd::internals::{
    Applicant, Backoff, BodyCopy, Breaker, BreakerSettings, Budget, BudgetSettings, Delay, Digest, Feedback,
    Identity, Jitter, Limiters, Scope, Signal, parse_retry_after,
};

use crate::{configured, headers};

const SECOND: Duration = Duration::from_secs(1);
const BACKOFF: Backoff =
    Backoff { base: Duration::from_millis(400), cap: Duration::from_secs(15), jitter: Jitter::Full };

/// By a preset's rules, with the announced limits and an error's JSON body read.
#[divan::bench(args = [200, 429, 503])]
fn classify(bencher: Bencher, status: u16) {
    let config = configured("preset = 'openai'");
    let dialect = &config.upstreams[0].routes.last().unwrap().policy.dialect;
    let status = StatusCode::from_u16(status).unwrap();
    let headers = headers(&[
        ("content-type", "application/json"),
        ("x-ratelimit-limit-requests", "500"),
        ("x-ratelimit-remaining-requests", "499"),
        ("x-ratelimit-reset-requests", "120ms"),
    ]);
    let error: &[u8] = br#"{"error":{"message":"Slow down.","code":"rate_limit_exceeded"}}"#;
    bencher.bench_local(|| {
        let body = dialect.needs_body(status, &headers).then(|| BodyCopy::decode(&headers, error, true));
        let announced = dialect.announced(&headers, SystemTime::now);
        dialect.verdict(
            black_box(status),
            &headers,
            &body.unwrap_or_default(),
            &announced,
            Default::default(),
            SystemTime::now,
        )
    });
}

#[divan::bench(args = ["120", "Wed, 21 Oct 2015 07:28:00 GMT"])]
fn retry_after(bencher: Bencher, value: &'static str) {
    let headers = headers(&[("retry-after", value)]);
    bencher.bench_local(|| parse_retry_after(black_box(&headers), SystemTime::UNIX_EPOCH));
}

#[divan::bench]
fn choose_a_delay(bencher: Bencher) {
    let mut rng = StdRng::seed_from_u64(1);
    bencher.bench_local(|| {
        let backoff = black_box(&BACKOFF).delay(1, BACKOFF.base, &mut rng);
        Delay::choose(backoff, black_box(Some(SECOND)), 30 * SECOND, &mut rng)
    });
}

#[divan::bench]
fn budget_spend_and_refund(bencher: Bencher) {
    let (mut budget, now) =
        (Budget::new(BudgetSettings { enabled: true, ratio: 0.3, burst: None }), Instant::now());
    bencher.bench_local(|| {
        let budget = black_box(&mut budget);
        budget.earn(now);
        black_box(budget.spend(now));
        budget.refund();
    });
}

fn applicant(tenant: u64, now: Instant) -> Applicant {
    let identity = Identity { tenant, endpoint: 1, fingerprint: !tenant };
    Applicant { identity, arrived: now, is_first_attempt: true }
}

#[divan::bench]
fn pass_a_closed_circuit(bencher: Bencher) {
    let mut circuit = Breaker::new(BreakerSettings {
        enabled: true,
        failures: None,
        failure_rate: None,
        hold: 5 * SECOND,
        probe_interval: SECOND / 2,
        max_probe_interval: 30 * SECOND,
    });
    let now = Instant::now();
    bencher.bench_local(|| {
        let (circuit, who) = black_box((&mut circuit, applicant(1, now)));
        let (admission, pass) = (circuit.check(&who, Duration::default, now), circuit.admit(&who, now));
        (admission, circuit.record(pass, &who.identity, Signal::Answered, now))
    });
}

/// The argument is how many other tenants are paused.
#[divan::bench(args = [0, 10_000])]
fn pass_the_pauses(bencher: Bencher, paused: u64) {
    let (mut limiters, now) = (Limiters::default(), Instant::now());
    let mut call = |tenant: u64, feedback| {
        let (scope, who) = (Scope { key: tenant, is_stated: true }, applicant(tenant, now));
        let admission = limiters.check(scope.key, scope, &who, Duration::default, now);
        let sent = limiters.record_send(scope, &who, now);
        limiters.record_end(scope);
        (admission, limiters.record_result(scope, &who.identity, sent, feedback, now))
    };
    for other in 0..paused {
        call(2 + other, Feedback::Throttled { wait: Some(SECOND), backoff: BACKOFF, recheck: None });
    }
    bencher.bench_local(|| call(black_box(1), Feedback::Success));
}

#[divan::bench]
fn digest_a_scope() -> u64 {
    let (tenant, path) = black_box(("Bearer 0123456789abcdef0123456789abcdef", "/v1/chat/completions"));
    Digest::default().with(tenant).with("POST").with(path).finish()
}
