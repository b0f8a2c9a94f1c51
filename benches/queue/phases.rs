//! The measurements, in the order in which they must be made.

use std::net::SocketAddr;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use http::request::Builder;
use http::{Request, StatusCode};
use tokio::task::JoinSet;

use crate::rig::client::Client;
use crate::rig::origin::Origin;
use crate::rig::peer::Contender;
use crate::rig::proxy::{Proxy, Setup};
use crate::rig::store::queue_table;

pub const CALLERS: u64 = 64;
pub const BODY_SIZE: usize = 256;
const BATCH_SIZE: u64 = 10_000;
const LISTING_TURNS: usize = 9;
const LONGEST_DELIVERY: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(50);
const IN_NO_ITEM: &str = "in-no-item";

pub struct Bench {
    pub proxy: Proxy,
    pub admin: SocketAddr,
    _origin: Origin,
}

pub fn cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

impl Bench {
    /// Returns with all deliveries paused. `more_upstreams` lead to the same origin as `api`.
    pub async fn start(
        retryd: &Path,
        store: &str,
        concurrency: Option<u32>,
        more_upstreams: &[&str],
    ) -> anyhow::Result<Self> {
        let origin = Origin::start(false)?;
        let mut more_config =
            concurrency.map(|most| format!("delivery.concurrency = {most}\n")).unwrap_or_default();
        more_config += &queue_table(store);
        more_config +=
            &format!("\n[upstreams.rejects]\nurl = 'http://127.0.0.1:{}/rejected'", origin.setup.upstream);
        for name in more_upstreams {
            more_config +=
                &format!("\n[upstreams.{name}]\nurl = 'http://127.0.0.1:{}'", origin.setup.upstream);
        }
        let setup = Setup { more_config, workers: cpus(), ..origin.setup.clone() };
        let proxy = Proxy::start(&Contender::retryd(retryd)?, &setup).await?;
        let bench = Self { admin: proxy.admin_address().await?, proxy, _origin: origin };

        let mut admin = Client::open(bench.admin).await?;
        let listing = admin.api("GET", "/deliveries?limit=1").await?;
        ensure!(listing["items"][0].is_null(), "the store has deliveries. Give an empty database");
        for name in more_upstreams.iter().chain(&["api"]) {
            admin.api("POST", &format!("/upstreams/{name}/pause")).await?;
        }
        Ok(bench)
    }

    /// Accepts a second, over all these items. Keys are scattered, as hashes or UUIDs would be.
    pub async fn accept(&self, items: Range<u64>, keyed: bool) -> anyhow::Result<f64> {
        let (end, keyed) = (
            items.end,
            move |head: Builder, number| if keyed { head.header("retryd-key", key(number)) } else { head },
        );
        let rate = self.fill("api", items, keyed).await?;
        let queued = Client::open(self.admin).await?.count("api", "queued").await?;
        ensure!(queued == end, "{queued} of {end} items are queued");
        Ok(rate)
    }

    /// Accepts a second. Each item has a credential, a batch and the headers that `finish` adds.
    pub async fn fill(
        &self,
        upstream: &'static str,
        items: Range<u64>,
        finish: impl Fn(Builder, u64) -> Builder + Copy + Send + 'static,
    ) -> anyhow::Result<f64> {
        let (mut callers, start, end) = (JoinSet::new(), Instant::now(), items.end);
        for first in items.start..items.start + CALLERS {
            let mut client = Client::open(self.proxy.address).await?;
            callers.spawn(async move {
                for number in (first..end).step_by(CALLERS as usize) {
                    let head = Request::post(format!("/{upstream}/orders"))
                        .header("authorization", "Bearer 0123456789abcdef0123456789abcdef")
                        .header("content-type", "application/json")
                        .header("retryd-mode", "queue")
                        .header("retryd-batch", format!("batch-{}", number / BATCH_SIZE));
                    let body = format!("{:BODY_SIZE$}", format!(r#"{{"order": {number}}}"#));
                    client.send(finish(head, number), body, StatusCode::ACCEPTED).await?;
                }
                anyhow::Ok(())
            });
        }
        callers.join_all().await.into_iter().collect::<anyhow::Result<()>>()?;
        Ok((end - items.start) as f64 / start.elapsed().as_secs_f64())
    }

    /// Returns once they all need attention. Each has a key and an order key.
    pub async fn reject(&self, items: u64) -> anyhow::Result<()> {
        self.fill("rejects", 0..items, |head, number| {
            head.header("retryd-key", format!("rejected-{number}"))
                .header("retryd-order", format!("account-{number}"))
        })
        .await?;
        let (mut admin, start) = (Client::open(self.admin).await?, Instant::now());
        while admin.count("rejects", "needs_attention").await? < items {
            ensure!(start.elapsed() < 10 * LONGEST_DELIVERY, "the rejected items are not being delivered");
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    /// Each with its target below `/api`.
    pub async fn listings(&self, items: u64) -> anyhow::Result<Vec<(&'static str, String)>> {
        let by_key = format!("/deliveries?key={}", key(items / 2));
        let found = Client::open(self.admin).await?.api("GET", &by_key).await?;
        let id = found["items"][0]["id"].as_str().context("an item cannot be found by its key")?;
        Ok(vec![
            ("The first page", "/deliveries".to_owned()),
            ("A page of 1,000", "/deliveries?limit=1000".to_owned()),
            ("By upstream and status", "/deliveries?upstream=api&status=queued".to_owned()),
            ("By a status that none has", "/deliveries?status=discarded".to_owned()),
            ("By the oldest batch", "/deliveries?batch=batch-0".to_owned()),
            ("By key", by_key),
            ("One delivery", format!("/deliveries/{id}")),
            ("A search for a key", format!("/deliveries?q={}", key(items / 2))),
            ("One page of a search", format!("/deliveries?q={IN_NO_ITEM}")),
            ("Batches", "/batches".to_owned()),
            ("Upstreams with their totals", "/upstreams".to_owned()),
        ])
    }

    pub async fn slowest_millis(&self, target: &str) -> anyhow::Result<f64> {
        let (mut admin, mut slowest) = (Client::open(self.admin).await?, Duration::ZERO);
        for _ in 0..LISTING_TURNS {
            let start = Instant::now();
            admin.send(Request::get(target), String::new(), StatusCode::OK).await?;
            slowest = slowest.max(start.elapsed());
        }
        Ok(slowest.as_secs_f64() * 1e3)
    }

    pub async fn whole_search_seconds(&self) -> anyhow::Result<f64> {
        let (mut admin, start) = (Client::open(self.admin).await?, Instant::now());
        admin.search_all(IN_NO_ITEM).await?;
        Ok(start.elapsed().as_secs_f64())
    }

    /// Deliveries a second. One counts once the store has its result.
    pub async fn deliver(&self, wanted: u64) -> anyhow::Result<f64> {
        let (mut admin, start) = (Client::open(self.admin).await?, Instant::now());
        admin.api("POST", "/upstreams/api/resume").await?;
        loop {
            tokio::time::sleep(POLL).await;
            let delivered = admin.count("api", "delivered").await?;
            if delivered >= wanted || start.elapsed() > LONGEST_DELIVERY {
                return Ok(delivered as f64 / start.elapsed().as_secs_f64());
            }
        }
    }
}

fn key(number: u64) -> String {
    format!("order-{:016x}", number.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}
