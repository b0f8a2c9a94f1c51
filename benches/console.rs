//! Times each of the console's pages on a store with a million deliveries and 100,000 tenants. Exits with status 1 if
//! one takes over 200 ms.

mod rig;

use std::net::SocketAddr;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use http::{Request, StatusCode};
use serde_json::json;

use crate::rig::client::{Client, send_all};
use crate::rig::origin::Origin;
use crate::rig::peer::Contender;
use crate::rig::proxy::{Proxy, Setup};
use crate::rig::report::{Target, Verdicts};
use crate::rig::store::{StoreArgs, queue_table};

const BATCH_SIZE: u64 = 10_000;
/// As many accounts as one limit keeps apart.
const LIMITED_TENANTS: u64 = 10_000;
const TURNS: usize = 9;
const GROUP: &str = "status=needs_attention&upstream=rejects&reason=permanent&last_status=422";

#[derive(clap::Parser)]
struct Args {
    /// Nine tenths of them wait for a paused upstream, and the rest need attention
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(100..=10_000_000))]
    deliveries: u64,

    #[command(flatten)]
    store: StoreArgs,

    #[command(flatten)]
    common: rig::CommonArgs,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<ExitCode> {
    let Some(args) = rig::begin::<Args>()? else { return Ok(ExitCode::SUCCESS) };
    let mut verdicts = Verdicts::default();
    for retryd in &args.common.retryd {
        measure(&args, retryd, &mut verdicts).await?;
    }
    Ok(verdicts.exit_code())
}

async fn measure(args: &Args, retryd: &Path, verdicts: &mut Verdicts) -> anyhow::Result<()> {
    let (origin, queue) = (Origin::start(false)?, queue_table(args.store.location("retryd.db")));
    let url = format!("http://127.0.0.1:{}", origin.setup.upstream);
    let more_config = format!(
        "{queue}max_size = '8GiB'\n\
         [upstreams.hooks]\npreset = 'webhooks'\nhosts = '*'\nallow_networks = '127.0.0.1'\nallow_http = true\n\
         [upstreams.rejects]\nurl = '{url}/rejected'\nmode = 'queue'\n\
         [upstreams.limited]\nurl = '{url}'\nlimits = {{ rate = '1/h', per = 'tenant' }}"
    );
    let setup = Setup { workers: 2, more_config, ..origin.setup.clone() };
    let proxy = Proxy::start(&Contender::retryd(retryd)?, &setup).await?;
    let admin = proxy.admin_address().await?;
    fill(proxy.address, admin, &url, args.deliveries).await?;

    let listing = Client::open(admin).await?.api("GET", "/deliveries?limit=1").await?;
    let id = listing["items"][0]["id"].as_str().context("no delivery is listed")?;
    verdicts.begin_table();
    for page in [
        "/",
        "/attention",
        "/callers",
        "/upstreams/hooks",
        "/upstreams/limited",
        "/upstreams/hooks/hosts",
        "/upstreams/hooks/tenants",
        "/upstreams/hooks/tenants?q=nobody",
        "/upstreams/hooks/tenants/t7",
        "/batches",
        "/batch?name=batch-0",
        "/deliveries",
        "/deliveries?upstream=hooks&status=queued",
        &format!("/deliveries?{GROUP}"),
        &format!("/attention/discard?{GROUP}"),
        "/deliveries?q=in-no-delivery",
        "/deliveries?q=order",
        "/deliveries?q=event+7",
        "/deliveries?q=batch-0",
        &format!("/deliveries?q={id}"),
        &format!("/deliveries/{id}"),
        &format!("/deliveries/{id}/edit"),
    ] {
        let name = page.replace(id, "ID").replace(GROUP, "GROUP");
        verdicts.row(
            &format!("{name}, slowest ms"),
            slowest_millis(admin, page).await?,
            Target::AtMost(200.0),
        );
    }
    Ok(())
}

async fn fill(proxy: SocketAddr, admin: SocketAddr, url: &str, deliveries: u64) -> anyhow::Result<()> {
    let tenants = deliveries / 10;
    let settings = json!({ "url": url, "secrets": ["whsec_b25seSBmb3IgdGhlIGJlbmNobWFyaw"] }).to_string();
    let put = |tenant| (Request::put(format!("/api/upstreams/hooks/tenants/t{tenant}")), settings.clone());
    send_all(admin, (0..tenants).map(put), StatusCode::OK).await?;
    Client::open(admin).await?.api("POST", "/upstreams/hooks/pause").await?;
    for first in (0..deliveries).step_by(BATCH_SIZE as usize) {
        let event = |number: u64| {
            let head =
                Request::post(if number < deliveries - tenants { "/hooks" } else { "/rejects/orders" })
                    .header("content-type", "application/json")
                    .header("retryd-tenant", format!("t{}", number % tenants))
                    .header("retryd-key", format!("event-{number}"))
                    .header("retryd-batch", format!("batch-{}", first / BATCH_SIZE));
            (head, format!("{:256}", json!({ "order": number }).to_string()))
        };
        send_all(proxy, (first..deliveries.min(first + BATCH_SIZE)).map(event), StatusCode::ACCEPTED).await?;
    }
    let start = Instant::now();
    while Client::open(admin).await?.count("rejects", "needs_attention").await? < tenants {
        ensure!(start.elapsed() < Duration::from_secs(900), "the rejected deliveries are not being sent");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    let call =
        |tenant| (Request::get("/limited").header("retryd-tenant", format!("t{tenant}")), String::new());
    send_all(proxy, (0..LIMITED_TENANTS.min(tenants)).map(call), StatusCode::OK).await
}

async fn slowest_millis(admin: SocketAddr, page: &str) -> anyhow::Result<f64> {
    let (mut admin, mut slowest) = (Client::open(admin).await?, Duration::ZERO);
    for _ in 0..TURNS {
        let start = Instant::now();
        admin.send(Request::get(page), String::new(), StatusCode::OK).await?;
        slowest = slowest.max(start.elapsed());
    }
    Ok(slowest.as_secs_f64() * 1e3)
}
