//! What is timed. Work that waits for the store or for a whole answer is timed by the clock, and the rest by retryd's CPU.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use http::StatusCode;
use tokio::time::sleep;

use crate::instance::Instance;
use crate::rig::client::{Client, send_all};
use crate::rig::load::{Load, Request};
use crate::things::Thing;

const REQUESTS: u32 = 8000;
/// Few enough that the turns leave a backlog near its size.
const DELIVERIES: u32 = 256;
/// Enough for each of the most callers to have one request in line.
const CALLERS_CONNECTIONS: u32 = 1000;
const LARGE_BODIES: u32 = 4;
const POLL: Duration = Duration::from_millis(2);
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Start,
    Reload,
    Request,
    /// One that joins the line at its end and is served from its head.
    WaitInLine,
    Scrape,
    Status,
    Accept,
    Deliver,
    List,
    Show,
    /// Through all deliveries, for text that none has.
    Search,
}

impl Operation {
    /// In microseconds.
    pub async fn time(self, instance: &mut Instance) -> anyhow::Result<f64> {
        let (address, admin) = (instance.proxy.address, instance.admin);
        let at_once = |usual| if instance.thing == Thing::Body { LARGE_BODIES } else { usual };
        let (requests, deliveries) = (at_once(REQUESTS), at_once(DELIVERIES));
        let cpu = instance.proxy.family().cpu()?;
        let (took, count) = match self {
            Self::Start => (instance.restart().await.map(|()| instance.proxy.time_to_ready)?, 1),
            Self::Reload => (timed(instance.proxy.reload()).await?, 1),
            Self::Request => {
                send_all(address, instance.requests(requests), StatusCode::OK).await?;
                (instance.proxy.family().cpu()?.saturating_sub(cpu), requests)
            }
            Self::WaitInLine => {
                let (callers, connections) = if instance.thing == Thing::Callers {
                    (instance.size, CALLERS_CONNECTIONS)
                } else {
                    (1, instance.size)
                };
                let request =
                    |caller| Request::with_header("/many/items", &format!("Retryd-Token: token-{caller}"));
                let load = Load::flat(Vec::from_iter((0..callers).map(request)), connections as usize);
                return Ok(load.turn(&instance.proxy, Duration::from_secs(1)).await?.cpu_micros);
            }
            Self::Scrape => (timed(fetch(instance, "/metrics")).await?, 1),
            Self::Status => (timed(fetch(instance, "/api/upstreams")).await?, 1),
            Self::List => (timed(fetch(instance, "/api/deliveries")).await?, 1),
            Self::Accept => {
                let all = Vec::from_iter(instance.deliveries(deliveries));
                (timed(send_all(address, all.into_iter(), StatusCode::ACCEPTED)).await?, deliveries)
            }
            Self::Deliver => {
                send_all(address, instance.deliveries(deliveries), StatusCode::ACCEPTED).await?;
                deliver(instance, deliveries).await?
            }
            Self::Show => {
                let newest = instance.api("GET", "/deliveries?limit=1").await?;
                let id = newest["items"][0]["id"].as_str().context("nothing is stored")?;
                (timed(fetch(instance, &format!("/deliveries/{id}"))).await?, 1)
            }
            Self::Search => (timed(Client::open(admin).await?.search_all("in-no-item")).await?, 1),
        };
        Ok(took.as_secs_f64() * 1e6 / f64::from(count))
    }
}

async fn timed<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<Duration> {
    let start = Instant::now();
    work.await.map(|_| start.elapsed())
}

async fn fetch(instance: &Instance, target: &str) -> anyhow::Result<bytes::Bytes> {
    Client::open(instance.admin).await?.send(http::Request::get(target), String::new(), StatusCode::OK).await
}

/// Lets deliveries go until so many are delivered. Returns the time, and how many there really were.
async fn deliver(instance: &Instance, least: u32) -> anyhow::Result<(Duration, u32)> {
    let mut admin = Client::open(instance.admin).await?;
    let (before, start) = (admin.count("many", "delivered").await?, Instant::now());
    admin.api("POST", "/upstreams/many/resume").await?;
    let mut count = 0;
    while count < least {
        ensure!(start.elapsed() < PATIENCE, "the deliveries have stopped");
        sleep(POLL).await;
        count = (admin.count("many", "delivered").await? - before).try_into()?;
    }
    let took = start.elapsed();
    admin.api("POST", "/upstreams/many/pause").await.map(|_| (took, count))
}
