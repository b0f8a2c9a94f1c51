//! 100,000 stored tenants on one host, of which 1,000 hang or fail with deep backlogs, against the targets for the
//! others. Exits with status 1 if one is missed.

mod rig;

use std::net::SocketAddr;
use std::ops::Range;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::ensure;
use http::request::Builder;
use http::{Request, StatusCode};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep};

use crate::rig::client::{Client, send_all};
use crate::rig::origin::{EPOCH, Origin, TRANSIT_TIMES};
use crate::rig::peer::Contender;
use crate::rig::proxy::{Proxy, Setup};
use crate::rig::report::{Target, Verdicts, median, quantile};
use crate::rig::store::{StoreArgs, queue_table};

const FEW: u32 = 10_000;
const MANY: u32 = 100_000;
const TROUBLED: Range<u32> = MANY - 1000..MANY;
const BACKLOG: u32 = 100;
const TURNS: usize = 3;
/// Timed deliveries come this far apart, for long enough that the first calls which hang time out twice.
const TIMED_GAP: Duration = Duration::from_millis(10);
const TIMED: u32 = 7000;
const SECRET: &str = "whsec_b25seSBmb3IgdGhlIGJlbmNobWFyaw";

#[derive(clap::Parser)]
struct Args {
    #[command(flatten)]
    store: StoreArgs,

    #[command(flatten)]
    common: rig::CommonArgs,
}

struct Bench {
    proxy: Proxy,
    admin: SocketAddr,
    origin: Origin,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<ExitCode> {
    let Some(args) = rig::begin::<Args>()? else { return Ok(ExitCode::SUCCESS) };
    let mut verdicts = Verdicts::default();
    for retryd in &args.common.retryd {
        verdicts.begin_table();
        measure(&Bench::start(retryd, args.store.location("retryd.db")).await?, &mut verdicts).await?;
    }
    Ok(verdicts.exit_code())
}

async fn measure(bench: &Bench, verdicts: &mut Verdicts) -> anyhow::Result<()> {
    let mut row = |what: &str, value, target| verdicts.row(what, value, target);
    bench.store(0..FEW).await?;
    let (few_wide, few_deep) =
        (bench.claim_time(FEW, |number| number).await?, bench.claim_time(FEW, |_| 0).await?);
    let series = bench.series().await?;
    let start = Instant::now();
    bench.store(FEW..MANY).await?;
    row("Tenants stored a second", f64::from(MANY - FEW) / start.elapsed().as_secs_f64(), Target::None);
    let many_wide = bench.claim_time(MANY, |number| number % TROUBLED.start).await?;
    row("µs a delivery, with work for 10,000 tenants", few_wide, Target::None);
    row("With work for 100,000 ÷ that", many_wide / few_wide, Target::AtMost(1.25));
    row("µs a delivery, from one tenant's backlog of 10,000", few_deep, Target::None);
    row("From one of 100,000 ÷ that", bench.claim_time(MANY, |_| 0).await? / few_deep, Target::AtMost(1.25));

    let mut alone = bench.healthy_rates().await?;
    let backlogs = (0..BACKLOG).flat_map(|_| TROUBLED).map(|tenant| event(tenant, ""));
    bench.set_paused("", true).await?;
    send_all(bench.proxy.address, backlogs, StatusCode::ACCEPTED).await?;
    bench.set_paused("", false).await?;
    let waits = bench.healthy_waits().await?;
    row("A healthy tenant's wait from the trouble's start, p50 ms", median(&waits), Target::None);
    row("p99 ms", quantile(&waits, 0.99), Target::AtMost(1000.0));
    row("Longest, ms", quantile(&waits, 1.0), Target::None);
    let beside = median(&bench.healthy_rates().await?);
    row("The troubled tenants' runs under way", bench.count("sending").await? as f64, Target::None);
    for tenant in TROUBLED {
        bench.set_paused(&format!("/tenants/t{tenant}"), true).await?;
    }
    alone.extend(bench.healthy_rates().await?);
    row("Healthy events accepted and delivered a second, alone", median(&alone), Target::None);
    row("Beside the troubled, % of that", 100.0 * beside / median(&alone), Target::AtLeast(90.0));
    row("Peak memory, MiB", bench.proxy.usage()?.peak_mib, Target::AtMost(200.0));
    row("Metric series that name a tenant", series.max(bench.series().await?), Target::AtMost(0.0));
    Ok(())
}

fn event(tenant: u32, path: &str) -> (Builder, String) {
    (Request::post(format!("/hooks{path}")).header("retryd-tenant", format!("t{tenant}")), "{}".to_owned())
}

fn healthy_tenant() -> u32 {
    rand::random_range(0..TROUBLED.start)
}

impl Bench {
    async fn start(retryd: &Path, store: &str) -> anyhow::Result<Self> {
        let (origin, queue) = (Origin::start(false)?, queue_table(store));
        let more_config = format!(
            "{queue}[upstreams.hooks]\npreset = 'webhooks'\n\
             hosts = '*'\nallow_networks = '127.0.0.1'\nallow_http = true"
        );
        let setup = Setup { workers: 2, more_config, ..origin.setup.clone() };
        let proxy = Proxy::start(&Contender::retryd(retryd)?, &setup).await?;
        Ok(Self { admin: proxy.admin_address().await?, proxy, origin })
    }

    /// Half of the troubled hang, and half answer 500.
    async fn store(&self, tenants: Range<u32>) -> anyhow::Result<()> {
        let put = |tenant: u32| {
            let path =
                if TROUBLED.contains(&tenant) { ["/hang", "/failed"][tenant as usize % 2] } else { "" };
            let url = format!("http://127.0.0.1:{}{path}", self.origin.setup.upstream);
            (
                Request::put(format!("/api/upstreams/hooks/tenants/t{tenant}")),
                json!({ "url": url, "secrets": [SECRET] }).to_string(),
            )
        };
        send_all(self.admin, tenants.map(put), StatusCode::OK).await
    }

    async fn set_paused(&self, below: &str, is_paused: bool) -> anyhow::Result<()> {
        let route = format!("/upstreams/hooks{below}/{}", if is_paused { "pause" } else { "resume" });
        Client::open(self.admin).await?.api("POST", &route).await.map(drop)
    }

    async fn count(&self, status: &str) -> anyhow::Result<u64> {
        Client::open(self.admin).await?.count("hooks", status).await
    }

    async fn await_delivered(&self, count: u64) -> anyhow::Result<()> {
        let (mut admin, start) = (Client::open(self.admin).await?, Instant::now());
        while admin.count("hooks", "delivered").await? < count {
            ensure!(
                start.elapsed() < Duration::from_secs(600),
                "the healthy tenants' deliveries have stopped"
            );
            sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    /// Microseconds for each of the first 10,000 deliveries, when so many fall due at once.
    async fn claim_time(&self, waiting: u32, tenant_of: impl Fn(u32) -> u32) -> anyhow::Result<f64> {
        let before = self.count("delivered").await?;
        self.set_paused("", true).await?;
        send_all(
            self.proxy.address,
            (0..waiting).map(|number| event(tenant_of(number), "")),
            StatusCode::ACCEPTED,
        )
        .await?;
        let start = Instant::now();
        self.set_paused("", false).await?;
        self.await_delivered(before + u64::from(FEW)).await?;
        let took = start.elapsed();
        self.await_delivered(before + u64::from(waiting)).await?;
        Ok(took.as_secs_f64() * 1e6 / f64::from(FEW))
    }

    /// Of each turn, in which 10,000 events for random tenants are sent as fast as they are accepted.
    async fn healthy_rates(&self) -> anyhow::Result<Vec<f64>> {
        let mut rates = Vec::new();
        for _ in 0..TURNS {
            let (before, start) = (self.count("delivered").await?, Instant::now());
            send_all(self.proxy.address, (0..FEW).map(|_| event(healthy_tenant(), "")), StatusCode::ACCEPTED)
                .await?;
            self.await_delivered(before + u64::from(FEW)).await?;
            rates.push(f64::from(FEW) / start.elapsed().as_secs_f64());
        }
        Ok(rates)
    }

    /// Milliseconds from the application's call to the event's arrival.
    async fn healthy_waits(&self) -> anyhow::Result<Vec<f64>> {
        let (before, address) = (self.count("delivered").await?, self.proxy.address);
        let (mut calls, mut ticks) = (JoinSet::new(), interval(TIMED_GAP));
        for _ in 0..TIMED {
            ticks.tick().await;
            let (head, body) = event(healthy_tenant(), &format!("/timed/{}", EPOCH.elapsed().as_micros()));
            calls.spawn(
                async move { Client::open(address).await?.send(head, body, StatusCode::ACCEPTED).await },
            );
        }
        calls.join_all().await.into_iter().try_for_each(|answer| answer.map(drop))?;
        self.await_delivered(before + u64::from(TIMED)).await?;
        Ok(TRANSIT_TIMES.lock().drain(..).map(|time| time.as_secs_f64() * 1000.0).collect())
    }

    async fn series(&self) -> anyhow::Result<f64> {
        let text = Client::open(self.admin)
            .await?
            .send(Request::get("/metrics"), String::new(), StatusCode::OK)
            .await?;
        let names_tenant = regex::Regex::new(r"\bt\d+\b")?;
        Ok(str::from_utf8(&text)?.lines().filter(|line| names_tenant.is_match(line)).count() as f64)
    }
}
