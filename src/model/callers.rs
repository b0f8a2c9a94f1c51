//! Open-loop traffic: callers arrive on schedule, however long earlier ones are kept waiting.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http::header::{HOST, RETRY_AFTER};
use http::{Method, Request, Response, StatusCode};
use http_body_util::Full;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::transport::send_once;

/// Longer than retryd's default `timeouts.total`, so that the proxy gives up before its caller does.
const PATIENCE: Duration = Duration::from_secs(90);

/// Where callers send their requests.
#[derive(Clone, Debug)]
pub struct BaseUrl {
    pub address: SocketAddr,
    /// Goes before each path: empty, or `/NAME` for a proxy's upstream.
    pub prefix: String,
}

#[derive(Clone, Debug)]
pub struct SteadyTraffic {
    pub method: Method,
    pub requests: u32,
    pub per_second: u32,
}

/// How each caller behaves.
#[derive(Clone, Copy, Debug)]
pub struct Client {
    /// A timeout, a broken connection, a 429 or a 5xx is tried again until these are used.
    pub max_attempts: u32,
    /// The longest first pause. It doubles with each attempt, and is added to any `Retry-After`.
    pub backoff: Duration,
    /// How long to wait for each reply.
    pub timeout: Duration,
    /// Sent as `Retryd-Timeout`.
    pub proxy_timeout: Option<Duration>,
}

impl Client {
    pub const NEVER_RETRIES: Self =
        Self { max_attempts: 1, backoff: Duration::ZERO, timeout: PATIENCE, proxy_timeout: None };
}

/// What the callers went through.
#[derive(Debug, Default)]
pub struct Tally {
    pub requests: u32,
    pub served: u32,
    /// The most time that one caller spent, served or not.
    pub longest_wait: Duration,
    /// From the first caller's arrival until the last one left.
    pub elapsed: Duration,
    /// Callers who were not served, by the `Retryd-Outcome` or else the status that they last saw.
    pub failures: BTreeMap<String, u32>,
}

impl Tally {
    pub fn served_percent(&self) -> f64 {
        self.per_request(u64::from(self.served) * 100)
    }

    pub fn per_request(&self, count: u64) -> f64 {
        count as f64 / f64::from(self.requests)
    }

    /// Such as `12 circuit_open, 3 exhausted`.
    pub fn describe_failures(&self) -> String {
        self.failures.iter().map(|(reason, count)| format!("{count} {reason}")).collect::<Vec<_>>().join(", ")
    }

    pub fn record(&mut self, reply: Option<&Response<Bytes>>, wait: Duration) {
        self.requests += 1;
        self.longest_wait = self.longest_wait.max(wait);
        let reason = match reply {
            Some(reply) if reply.status().is_success() => return self.served += 1,
            Some(reply) => match reply.headers().get("retryd-outcome") {
                Some(outcome) => String::from_utf8_lossy(outcome.as_bytes()).into_owned(),
                None => format!("HTTP {}", reply.status().as_u16()),
            },
            None => "unanswered".to_owned(),
        };
        *self.failures.entry(reason).or_default() += 1;
    }
}

impl SteadyTraffic {
    /// Runs until every caller has left. Failing to connect is an error rather than a figure: on
    /// loopback it means a dead server or a shortage of descriptors, and either voids the run.
    pub async fn send(&self, endpoint: &BaseUrl, caller: Client, seed: u64) -> anyhow::Result<Tally> {
        let mut seeds = StdRng::seed_from_u64(seed);
        let mut callers = JoinSet::new();
        let start = Instant::now();
        for id in 0..self.requests {
            let arrival = start + Duration::from_secs(id.into()) / self.per_second;
            let (address, request) = (endpoint.address, self.request(id, endpoint, caller)?);
            let rng = StdRng::from_rng(&mut seeds);
            callers.spawn(async move {
                sleep_until(arrival).await;
                (caller.call(address, request, rng).await, arrival.elapsed())
            });
        }

        let mut tally = Tally::default();
        while let Some(finished) = callers.join_next().await {
            let (reply, wait) = finished?;
            tally.record(reply?.as_ref(), wait);
        }
        tally.elapsed = start.elapsed();
        Ok(tally)
    }

    fn request(&self, id: u32, endpoint: &BaseUrl, caller: Client) -> http::Result<Request<Full<Bytes>>> {
        let mut request = Request::builder()
            .method(self.method.clone())
            .uri(format!("{}/items/{id}", endpoint.prefix))
            .header(HOST, endpoint.address.to_string());
        if let Some(limit) = caller.proxy_timeout {
            request = request.header("retryd-timeout", format!("{}ms", limit.as_millis()));
        }
        request.body(Full::default())
    }
}

impl Client {
    /// Returns the last attempt's reply, if it had one.
    pub async fn call(
        self,
        address: SocketAddr,
        request: Request<Full<Bytes>>,
        mut rng: StdRng,
    ) -> anyhow::Result<Option<Response<Bytes>>> {
        let mut backoff = self.backoff;
        for _ in 1..self.max_attempts {
            let reply = self.attempt(address, request.clone()).await?;
            if reply.as_ref().is_some_and(|reply| !is_worth_retrying(reply.status())) {
                return Ok(reply);
            }
            let named_wait = reply.as_ref().and_then(retry_after).unwrap_or_default();
            sleep(named_wait + backoff.mul_f64(rng.random())).await;
            backoff *= 2;
        }
        self.attempt(address, request).await
    }

    /// Each attempt has a connection of its own, so none can fail for having reused a stale one.
    async fn attempt(
        self,
        address: SocketAddr,
        request: Request<Full<Bytes>>,
    ) -> anyhow::Result<Option<Response<Bytes>>> {
        let stream =
            TcpStream::connect(address).await.with_context(|| format!("cannot connect to {address}"))?;
        Ok(timeout(self.timeout, send_once(stream, request)).await.ok().and_then(Result::ok))
    }
}

fn is_worth_retrying(status: StatusCode) -> bool {
    status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error()
}

fn retry_after(reply: &Response<Bytes>) -> Option<Duration> {
    let seconds = reply.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Duration::try_from_secs_f64(seconds).ok()
}
