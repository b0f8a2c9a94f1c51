//! Light traffic of callers who arrive at random and give up after a while. Each sends `GET /items?id=N`. The seed fixes
//! when each arrives and what it asks for, so every entrant has the same luck.

use std::iter;
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http::header::HOST;
use http::request::Parts;
use http_body_util::Full;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use retryd::model::{BaseUrl, Client, Tally};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

/// How long a caller waits in all, over any attempts of its own. A proxy is not told.
const PATIENCE: Duration = Duration::from_secs(20);

/// No preset is in use, so a proxy is not told that this header names a tenant.
const TOKEN_HEADER: &str = "x-shopify-access-token";
const REFUSED_TOKEN: &str = "tenant-0";
/// Every other request has an id of its own, counted from 1.
const REFUSED_ID: u64 = 0;

#[derive(Clone, Copy)]
pub struct World {
    /// The mean rate at which callers arrive.
    pub per_second: f64,
    /// Fixes the number of callers, where so few arrive that chance could leave none.
    pub callers: Option<u32>,
    pub doomed: Option<Doomed>,
}

/// The requests that the upstream never serves, with their share of all.
#[derive(Clone, Copy)]
pub enum Doomed {
    OneTenant { tenants: u32, share: f64 },
    OneId { share: f64 },
}

pub fn is_doomed(request: &Parts) -> bool {
    request.uri.query() == Some(&format!("id={REFUSED_ID}"))
        || request.headers.get(TOKEN_HEADER).is_some_and(|token| token == REFUSED_TOKEN)
}

pub struct Arrival {
    /// The time since callers began to arrive.
    at: Duration,
    id: u64,
    token: Option<String>,
    /// Seeds the retry loop's backoff.
    jitter_seed: u64,
}

pub fn arrivals(world: &World, seconds: u32, seed: u64) -> Vec<Arrival> {
    let mut rng = StdRng::seed_from_u64(seed);
    let times = arrival_times(world, seconds.into(), &mut rng);
    let arrival = |(number, time)| {
        let (id, token) = match world.doomed {
            Some(Doomed::OneId { share }) if rng.random_bool(share) => (REFUSED_ID, None),
            Some(Doomed::OneTenant { share, .. }) if rng.random_bool(share) => {
                (number, Some(REFUSED_TOKEN.into()))
            }
            Some(Doomed::OneTenant { tenants, .. }) => {
                (number, Some(format!("tenant-{}", rng.random_range(1..tenants))))
            }
            _ => (number, None),
        };
        Arrival { at: Duration::from_secs_f64(time), id, token, jitter_seed: rng.random() }
    };
    (1..).zip(times).map(arrival).collect()
}

/// A Poisson process. Once its number of arrivals is fixed, their times are independent and uniform.
fn arrival_times(world: &World, seconds: f64, rng: &mut StdRng) -> Vec<f64> {
    if let Some(callers) = world.callers {
        return (0..callers).map(|_| rng.random_range(0.0..seconds)).collect();
    }
    let mut time = 0.0;
    let next = || {
        time -= (1.0 - rng.random::<f64>()).ln() / world.per_second;
        time
    };
    iter::repeat_with(next).take_while(|time| *time < seconds).collect()
}

/// Runs until every caller has left. The tally leaves out those whom the upstream would never serve.
pub async fn send(
    arrivals: &[Arrival],
    start: Instant,
    endpoint: &BaseUrl,
    caller: Client,
) -> anyhow::Result<Tally> {
    let mut callers = JoinSet::new();
    for arrival in arrivals {
        let (due, can_succeed) = (start + arrival.at, arrival.can_succeed());
        let rng = StdRng::seed_from_u64(arrival.jitter_seed);
        let call = caller.call(endpoint.address, arrival.request(endpoint)?, rng);
        callers.spawn(async move {
            sleep_until(due).await;
            (timeout(PATIENCE, call).await.unwrap_or(Ok(None)), due.elapsed(), can_succeed)
        });
    }

    let mut tally = Tally::default();
    while let Some(finished) = callers.join_next().await {
        let (reply, wait, can_succeed) = finished?;
        let reply = reply?;
        if can_succeed {
            tally.record(reply.as_ref(), wait);
        }
    }
    tally.elapsed = start.elapsed();
    Ok(tally)
}

impl Arrival {
    fn can_succeed(&self) -> bool {
        self.id != REFUSED_ID && self.token.as_deref() != Some(REFUSED_TOKEN)
    }

    fn request(&self, endpoint: &BaseUrl) -> http::Result<Request<Full<Bytes>>> {
        let mut request = Request::get(format!("{}/items?id={}", endpoint.prefix, self.id))
            .header(HOST, endpoint.address.to_string());
        if let Some(token) = &self.token {
            request = request.header(TOKEN_HEADER, token);
        }
        request.body(Full::default())
    }
}
