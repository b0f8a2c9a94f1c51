//! A long run with mixed faults, reloads, tenants and token limits, to show whether anything creeps up.

use std::time::{Duration, Instant};

use http::{Method, Request, StatusCode};
use retryd::model::{Api, BaseUrl, Client, Conduct, SteadyTraffic};
use tokio::time::sleep;

use crate::checks::Bench;
use crate::rig::load::{Load, Pace};
use crate::rig::origin::Origin;
use crate::rig::proxy::Proxy;
use crate::rig::report::median;
use crate::rig::usage::Usage;
use crate::rig::{KIB, MIB, client};
use crate::{Finding, churn};

const ROUND_SECONDS: u32 = 10;
const MEASURES: [&str; 4] = ["memory (MiB)", "descriptors", "the store (MiB)", "the metrics (lines)"];

/// Compares the last quarter of the run with the second, as the first includes the warming up.
pub async fn run(bench: &Bench<'_>, length: Duration) -> anyhow::Result<Vec<Finding>> {
    let api = Api::start(&mixed_faults(), 1)?;
    // The short timeout lets retryd give up on some hanging calls, while their callers give up on others.
    let config = format!("[upstreams.faulty]\nurl = 'http://{}'\ntimeouts.attempt = '1s'\n", api.address);
    let plain = Origin::start(false)?;
    let port = plain.setup.upstream;
    let (proxy, _origin) = bench.start(true, config + &churn::config(port)).await?;

    let (started, mut samples) = (Instant::now(), Vec::new());
    while started.elapsed() < length || samples.len() < 4 {
        let number = samples.len() as u32;
        let (served, ()) =
            tokio::try_join!(round(&proxy, number.into()), churn::round(&proxy, port, number))?;
        // Lets the last connections close.
        sleep(Duration::from_millis(500)).await;
        let (at, sample) = (started.elapsed().as_secs(), sample(&proxy).await?);
        eprintln!(
            "soak: {at} s, {served:.0}% of reads served, {:.1?}",
            Vec::from_iter(MEASURES.iter().zip(sample))
        );
        samples.push(sample);
    }

    let (count, minutes) = (samples.len(), started.elapsed().as_secs_f64() / 60.0);
    let growth = |(place, name): (usize, &str)| {
        let values: Vec<_> = samples.iter().map(|sample| sample[place]).collect();
        let (early, late) = (median(&values[count / 4..count / 2]), median(&values[count * 3 / 4..]));
        let what = format!("Growth of {name} in a {minutes:.0}-minute soak, from {early:.1} to {late:.1}");
        Finding::new(what, (late / early - 1.0) * 100.0, 10.0, "%")
    };
    Ok(MEASURES.into_iter().enumerate().map(growth).collect())
}

/// In the order of [`MEASURES`].
async fn sample(proxy: &Proxy) -> anyhow::Result<[f64; MEASURES.len()]> {
    let Usage { resident_mib, descriptors, .. } = proxy.usage()?;
    let store = std::fs::metadata(proxy.dir.path().join(churn::STORE))?.len() as f64 / MIB as f64;
    let mut admin = client::Client::open(proxy.admin_address().await?).await?;
    let metrics = admin.send(Request::get("/metrics"), String::new(), StatusCode::OK).await?;
    Ok([resident_mib, descriptors as f64, store, metrics.split(|byte| *byte == b'\n').count() as f64])
}

fn mixed_faults() -> Conduct {
    let kinds =
        ["'flaky', share = 0.3", "'outage'", "'throttled', limiter = 'bucket', limit = 100", "'hang'"];
    // Without time to recover, most callers would get no further than the gate.
    let in_turn = |(turn, kind)| format!("kind = {kind}, start = '{}s', on = '2s', off = '22s'", turn * 6);
    Conduct {
        faults: kinds.iter().enumerate().map(in_turn).collect(),
        latency: Duration::from_millis(5),
        is_affected: |_| true,
    }
}

/// Impatient reads and writes meet the faults. The healthy upstream gets small requests, bodies large enough
/// for the disk and streams that their callers cut off. Returns the percentage of those reads served.
async fn round(proxy: &Proxy, seed: u64) -> anyhow::Result<f64> {
    let endpoint = BaseUrl { address: proxy.address, prefix: "/faulty".to_owned() };
    let caller = Client { timeout: Duration::from_secs(2), ..Client::NEVER_RETRIES };
    let traffic =
        |method, per_second| SteadyTraffic { method, requests: ROUND_SECONDS * per_second, per_second };
    let (reads, writes) = (traffic(Method::GET, 150), traffic(Method::POST, 50));
    let load = |request, connections, pace| Load { pace, ..Load::flat([request], connections) };
    let small = load(proxy.get("/items/1"), 32, Pace::Fixed(1000));
    let large = load(proxy.post("/items", 512 * KIB), 4, Pace::Fixed(10));
    let streams = load(proxy.get("/events"), 50, Pace::Events);
    let length = Duration::from_secs(ROUND_SECONDS.into());
    let (tally, ..) = tokio::try_join!(
        reads.send(&endpoint, caller, seed),
        writes.send(&endpoint, caller, seed),
        small.turn(proxy, length),
        large.turn(proxy, length),
        streams.turn(proxy, length),
    )?;
    Ok(tally.served_percent())
}
