//! Everything that a seed decides. Times are scaled down, so that a run covers about a minute.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use http::Method;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::call::Call;
use crate::config::{Config, Mode};
use crate::engine::Overrides;
use crate::policy::{Named, Priority};
use crate::simulation::scenario::Scenario;
use crate::simulation::tag::tag;

/// In the order of the model's hosts.
pub const UPSTREAMS: [&str; 2] = ["api", "spare"];
pub const PATHS: [&str; 4] = ["orders", "users", "files", "notes"];
pub const TENANTS: [&str; 2] = ["a", "b"];
/// Callers, faults and restarts all begin within this many milliseconds.
const BUSY: u64 = 12_000;
/// No named wait, backoff or probe interval is longer.
pub const LONGEST_WAIT: u64 = 5000;

pub struct Plan {
    pub seed: u64,
    pub description: String,
    pub config: Config,
    pub scenario: Scenario,
    /// In order of arrival. A request's number is its place here.
    pub requests: Vec<Request>,
    pub restarts: Vec<Restart>,
}

#[derive(Clone)]
pub struct Request {
    pub arrival: Duration,
    pub call: Call,
    pub overrides: Overrides,
    pub mode: Mode,
    pub order: Option<String>,
    pub hangs_up_after: Option<Duration>,
}

#[derive(Debug)]
pub struct Restart {
    pub at: Duration,
    /// The queue is drained first. Otherwise it is a crash.
    pub graceful: bool,
}

struct Dice(StdRng);

impl Dice {
    fn chance(&mut self, share: f64) -> bool {
        self.0.random_bool(share)
    }

    fn among(&mut self, range: RangeInclusive<u64>) -> u64 {
        self.0.random_range(range)
    }

    fn time(&mut self, millis: RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.among(millis))
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.random_range(0..choices.len())].clone()
    }
}

/// What the configuration claims of the upstream. The model keeps to it, as the promises assume.
struct Claims {
    /// In milliseconds, if there is a lookup.
    settle: Option<u64>,
    keys_are_shared: bool,
    queue: bool,
    /// Order keys and notifications are in use.
    orders: bool,
}

impl Plan {
    pub fn new(seed: u64) -> Self {
        let dice = &mut Dice(StdRng::seed_from_u64(seed));
        let claims = Claims {
            settle: dice.chance(0.4).then(|| dice.among(0..=2000)),
            keys_are_shared: dice.chance(0.5),
            queue: dice.chance(0.6),
            orders: seed % 2 == 1,
        };
        let (config, scenario) = (config(dice, &claims), scenario(dice, &claims));
        let mut restarts: Vec<_> = (0..dice.pick(&[0, 0, 1, 2, 4]))
            .map(|_| Restart { at: dice.time(0..=BUSY), graceful: dice.chance(0.25) })
            .collect();
        restarts.sort_by_key(|restart| restart.at);
        Self {
            seed,
            description: format!("{config}\n{scenario}\n{restarts:?}"),
            config: Config::parse("plan", &config).unwrap(),
            scenario: Scenario::parse(&scenario, &[]).unwrap(),
            requests: requests(dice, &claims),
            restarts,
        }
    }
}

fn config(dice: &mut Dice, claims: &Claims) -> String {
    let mut lines = vec![if claims.queue { "[queue]\n[defaults]" } else { "[defaults]" }.to_owned()];
    let mut set = |key: &str, value: &dyn std::fmt::Display| lines.push(format!("{key} = '{value}'"));
    for (key, range) in [
        ("retry.base", 0..=500),
        ("retry.cap", 500..=4000),
        ("retry.max_wait", 100..=8000),
        ("timeouts.attempt", 300..=3000),
        ("timeouts.total", 1000..=8000),
        ("throttle.recheck", 300..=6000),
        ("circuit.hold", 0..=4000),
        ("circuit.probe_interval", 100..=1000),
        ("circuit.max_probe_interval", 1000..=LONGEST_WAIT),
        ("idempotency.lifetime", 500..=20_000),
        ("delivery.base", 0..=3000),
        ("delivery.cap", 3000..=6000),
        ("delivery.max_age", 3000..=25_000),
    ] {
        set(key, &format!("{}ms", dice.among(range)));
    }
    for (key, range) in [
        ("retry.max_attempts", 1..=5),
        ("circuit.failures", 1..=12),
        ("budget.burst", 0..=30),
        ("delivery.max_runs", 1..=5),
        ("delivery.concurrency", 1..=8),
    ] {
        set(key, &dice.among(range));
    }
    for (key, share) in [
        ("circuit.enabled", 0.8),
        ("budget.enabled", 0.7),
        ("safe_to_repeat", 0.1),
        ("idempotency.honored", 0.8),
        ("idempotency.generate", 0.2),
    ] {
        set(key, &dice.chance(share));
    }
    set("retry.jitter", &dice.pick(&["full", "equal", "decorrelated", "none", "0.1"]));
    set("throttle.scope", &dice.pick(&["auto", "auto", "none", "tenant"]));
    set("limits.concurrency", &dice.pick(&[2, 5, 4096, 4096]));
    set("limits.waiting", &dice.pick(&[0, 3, 10_000, 10_000]));
    set("delivery.key_scope", &if claims.keys_are_shared { "upstream" } else { "tenant" });
    if dice.chance(0.25) {
        set("limits.rate", &format!("{}/s", dice.among(3..=30)));
        set("limits.per", &dice.pick(&["upstream", "tenant"]));
    }
    if dice.chance(0.2) {
        set("circuit.probe_path", &"/health");
    }
    if claims.orders {
        set("delivery.on_stuck", &dice.pick(&["hold", "skip"]));
        set("delivery.notify.upstream", &"spare");
    }
    lines.push("[upstreams.api]\nurl = 'http://api.test'".to_owned());
    if dice.chance(0.35) {
        let after = if dice.chance(0.5) {
            format!(", after = '{}ms'", dice.among(150..=2000))
        } else {
            String::new()
        };
        lines.push(format!("fallback = {{ upstream = 'spare'{after} }}"));
    }
    lines.extend(claims.settle.map(|settle| {
        let conditions = "found = { status = [200] }, absent = { status = [404] }";
        format!("verify = {{ path = '/by-ref/{{$.ref}}', settle = '{settle}ms', {conditions} }}")
    }));
    lines.push("[upstreams.spare]\nurl = 'http://spare.test'".to_owned());
    lines.join("\n")
}

fn scenario(dice: &mut Dice, claims: &Claims) -> String {
    let lag = dice.among(0..=claims.settle.unwrap_or(0));
    let mut text = format!("latency = '{}ms'\nlookup.lag = '{lag}ms'\nfaults = [\n", dice.among(1..=100));
    for _ in 0..dice.among(1..=5) {
        let (processed, writes_only) = (dice.chance(0.6), dice.chance(0.3));
        let doubt = format!("processed = {processed}, writes_only = {writes_only}");
        let wait = format!("retry_after = '{}ms'", dice.among(0..=LONGEST_WAIT));
        let limit =
            format!("limit = {}, limiter = '{}'", dice.among(1..=8), dice.pick(&["window", "bucket"]));
        let fault = match dice.among(0..=12) {
            0 => format!("kind = 'outage', processed = {processed}"),
            1 => format!("kind = 'outage', {wait}"),
            2 => format!("kind = 'outage', status = {}, {doubt}", dice.pick(&[500, 502, 504])),
            3 => format!("kind = 'outage', status = 500, {wait}, {doubt}"),
            4 => format!("kind = 'outage', status = 429, {wait}"),
            5 => format!("kind = 'throttled', {limit}, {wait}"),
            6 => format!("kind = 'throttled-no-wait', {limit}"),
            7 => format!("kind = 'slow', latency = '{}ms'", dice.among(100..=4000)),
            8 => format!("kind = 'hang', {doubt}"),
            9 | 10 => format!("kind = 'reset', {doubt}"),
            11 => "kind = 'refused'".to_owned(),
            _ => "kind = 'invalid-credential'".to_owned(),
        };
        text += &format!(
            "{{ {fault}, start = '{}ms', duration = '{}ms', share = {}, upstream = '{}' }},\n",
            dice.among(0..=BUSY * 2 / 3),
            dice.among(100..=BUSY),
            dice.pick(&[1.0, 1.0, 0.7, 0.3]),
            dice.pick(&["api", "api", "api", "spare"]),
        );
    }
    text + "]"
}

fn requests(dice: &mut Dice, claims: &Claims) -> Vec<Request> {
    let mut arrivals = Vec::new();
    for _ in 0..dice.among(10..=40) {
        let (at, burst) = (dice.time(0..=BUSY), dice.pick(&[1, 1, 1, 2, 8]));
        arrivals.extend(std::iter::repeat_n(at, burst));
    }
    arrivals.sort();
    let paths = &PATHS[..dice.pick(&[1, 2, 4])];
    let request = |(number, arrival): (u64, Duration)| {
        let method =
            dice.pick(&[Method::GET, Method::GET, Method::PUT, Method::POST, Method::POST, Method::PATCH]);
        let id = dice.pick(&[0, number]);
        let mut call = call(number, method, &format!("{}/{id}", dice.pick(paths)), dice.pick(&TENANTS));
        if !call.method.is_safe() && dice.chance(0.35) {
            call.headers.insert("idempotency-key", number.into());
        }
        let overrides = Overrides {
            timeout: dice.chance(0.15).then(|| dice.time(1..=4000)),
            max_attempts: dice.chance(0.15).then(|| dice.among(1..=6) as u32),
            priority: dice.chance(0.2).then(|| dice.pick(Priority::ALL)),
        };
        let mode = if claims.queue { dice.pick(Mode::ALL) } else { Mode::Direct };
        Request {
            arrival,
            call,
            overrides,
            mode,
            order: (claims.orders && mode != Mode::Direct && dice.chance(0.7))
                .then(|| dice.among(0..=5).to_string()),
            hangs_up_after: dice.chance(0.15).then(|| dice.time(0..=2000)),
        }
    };
    (0..).zip(arrivals).map(request).collect()
}

pub fn call(number: u64, method: Method, path: &str, tenant: &str) -> Call {
    let mut call = Call { method, target: format!("/{path}"), ..Call::default() };
    call.headers.insert("authorization", tenant.parse().unwrap());
    if !call.method.is_safe() {
        call.payload = Bytes::from(format!(r#"{{"ref": {number}}}"#)).into();
    }
    tag(&mut call, number, 0);
    call
}
