//! The short measurements, each of a fresh process.

use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::Finding;
use crate::rig::MIB;
use crate::rig::floor::{HELD_PATH, Step};
use crate::rig::load::{Connection, Load, Request};
use crate::rig::machine::Machine;
use crate::rig::origin::Origin;
use crate::rig::peer::{Contender, Peer};
use crate::rig::proxy::{Proxy, Setup};
use crate::rig::report::{median, ratios};

const WORKERS: usize = 2;
const CONNECTIONS: usize = 64;
const HELD: u32 = 10_000;
const UPSTREAMS: usize = 1000;
const TURN: Duration = Duration::from_millis(400);

pub struct Bench<'a> {
    pub retryd: &'a Contender,
    pub machine: &'a Machine,
}

impl Bench<'_> {
    pub async fn start(&self, tls: bool, more_config: String) -> anyhow::Result<(Proxy, Origin)> {
        let (origin, cpus) = (Origin::start(tls)?, self.machine.cpus_for(WORKERS));
        let setup = Setup { workers: WORKERS, cpus, more_config, ..origin.setup.clone() };
        Ok((Proxy::start(self.retryd, &setup).await?, origin))
    }

    /// With a TLS upstream, as in real use, so that the system's roots are loaded.
    async fn start_as_usual(&self) -> anyhow::Result<(Proxy, Origin)> {
        self.start(true, String::new()).await
    }

    pub async fn idle(&self) -> anyhow::Result<Finding> {
        let (proxy, _origin) = self.start_as_usual().await?;
        sleep(Duration::from_secs(2)).await;
        Ok(Finding::new("Memory when idle", proxy.usage()?.resident_mib, 16.0, " MiB"))
    }

    pub async fn busy(&self) -> anyhow::Result<Finding> {
        let (proxy, _origin) = self.start_as_usual().await?;
        Load::flat([proxy.get("/items/1")], CONNECTIONS).turn(&proxy, Duration::from_secs(3)).await?;
        Ok(Finding::new("Peak memory at 64 busy connections", proxy.usage()?.peak_mib, 25.0, " MiB"))
    }

    /// The first caller is throttled, and the pause holds the rest in the line.
    pub async fn held(&self) -> anyhow::Result<[Finding; 2]> {
        let (proxy, _origin) = self.start_as_usual().await?;
        let idle = proxy.usage()?.resident_mib;
        let callers = hold_callers(&proxy).await?;
        let all_wait = async {
            while waiting(&proxy).await? < f64::from(HELD - 1) {
                sleep(Duration::from_millis(100)).await;
            }
            anyhow::Ok(())
        };
        timeout(Duration::from_secs(15), all_wait).await.context("not all callers were held")??;
        let peak =
            Finding::new("Peak memory with 10,000 callers held", proxy.usage()?.peak_mib, 150.0, " MiB");
        drop(callers);
        sleep(Duration::from_secs(60)).await;
        Ok([
            peak,
            Finding::new(
                "Above idle, a minute after they left",
                proxy.usage()?.resident_mib - idle,
                10.0,
                " MiB",
            ),
        ])
    }

    pub async fn held_by_hyper(&self) -> anyhow::Result<Finding> {
        let origin = Origin::start(false)?;
        let proxy = Proxy::start(&Contender::floor(Step::Bare)?, &origin.setup).await?;
        let _callers = hold_callers(&proxy).await?;
        sleep(Duration::from_secs(2)).await;
        Ok(Finding::new("The same in hyper alone", proxy.usage()?.peak_mib, f64::INFINITY, " MiB"))
    }

    pub async fn transfer(&self, name: &str, request: fn(&Proxy, u64) -> Request) -> anyhow::Result<Finding> {
        let (proxy, _origin) = self.start_as_usual().await?;
        let (before, request) = (proxy.usage()?.resident_mib, request(&proxy, 1024 * MIB));
        timeout(Duration::from_secs(120), Connection::open(proxy.address).await?.call(&request)).await??;
        let added = proxy.usage()?.peak_mib - before;
        Ok(Finding::new(format!("Memory added by a 1 GiB {name}"), added, 16.0, " MiB"))
    }

    pub async fn ready(&self, starts: u32) -> anyhow::Result<Finding> {
        let mut millis = Vec::new();
        for _ in 0..starts {
            millis.push(self.start_as_usual().await?.0.time_to_ready.as_secs_f64() * 1e3);
        }
        Ok(Finding::new("From start to the first forwarded reply", median(&millis), 50.0, " ms"))
    }

    /// Each has its own key, and its own host, which is never called.
    pub async fn presets(&self) -> anyhow::Result<Finding> {
        let entry = |index| {
            let url = format!("https://u{index}.invalid");
            format!(
                "[upstreams.u{index}]\npreset = 'openai'\nurl = '{url}'\nheaders.Authorization = 'Bearer {index}'\n"
            )
        };
        let (proxy, _origin) = self.start(true, (0..2000).map(entry).collect()).await?;
        sleep(Duration::from_secs(2)).await;
        Ok(Finding::new("Memory with 2,000 `openai` upstreams", proxy.usage()?.resident_mib, 60.0, " MiB"))
    }

    /// Requests rotate over all the upstreams, which are names for one origin. Most of the cost is the machine's cache
    /// misses, so nginx does the same with locations.
    pub async fn upstreams(&self, turns: u32) -> anyhow::Result<Vec<Finding>> {
        let (origin, mut sides) = (Origin::start(false)?, Vec::new());
        let port = origin.setup.upstream;
        let nginx = Contender::installed(Peer::Nginx)?;
        for contender in [self.retryd].into_iter().chain(&nginx) {
            let entry = |index| match contender.peer {
                Peer::Nginx => format!("location /api-{index:03}/ {{ proxy_pass http://api/; }}\n"),
                _ => format!("[upstreams.api-{index:03}]\nurl = 'http://127.0.0.1:{port}'\n"),
            };
            for count in [1, UPSTREAMS] {
                let (more_config, cpus) = ((0..count).map(entry).collect(), self.machine.cpus_for(1));
                let setup = Setup { more_config, cpus, ..origin.setup.clone() };
                let proxy = Proxy::start(contender, &setup).await?;
                let requests =
                    (0..count).map(|index| Request::new("GET", &format!("/api-{index:03}/items/1"), 0));
                let load = Load::flat(requests.collect::<Vec<_>>(), CONNECTIONS);
                load.turn(&proxy, TURN).await?;
                sides.push((proxy, load, Vec::new()));
            }
        }
        for _ in 0..turns {
            for (proxy, load, cpu_micros) in &mut sides {
                cpu_micros.push(load.turn(proxy, TURN).await?.cpu_micros);
            }
        }
        let rows = [
            ("CPU per request added by 1,000 upstreams", 5.0),
            ("The same for nginx, with 1,000 locations", f64::INFINITY),
        ];
        let added = sides.chunks(2).map(|pair| (median(&ratios(&pair[1].2, &pair[0].2)) - 1.0) * 100.0);
        Ok(added.zip(rows).map(|(added, (what, at_most))| Finding::new(what, added, at_most, "%")).collect())
    }
}

async fn hold_callers(proxy: &Proxy) -> anyhow::Result<Vec<Connection>> {
    let (request, mut callers) = (proxy.get(HELD_PATH), Vec::new());
    for index in 0..HELD {
        let mut caller = Connection::open(proxy.address).await?;
        caller.send(&request).await?;
        callers.push(caller);
        if index == 0 {
            sleep(Duration::from_millis(500)).await;
        }
    }
    Ok(callers)
}

/// The requests in the line, by retryd's metrics.
async fn waiting(proxy: &Proxy) -> anyhow::Result<f64> {
    let (mut stream, mut reply) = (TcpStream::connect(proxy.address).await?, String::new());
    stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n").await?;
    stream.read_to_string(&mut reply).await?;
    ensure!(reply.starts_with("HTTP/1.1 200"), "no metrics: {reply}");
    let value = reply.lines().find_map(|line| line.strip_prefix("retryd_waiting{upstream=\"api\"} "));
    Ok(value.context("the metrics lack retryd_waiting")?.parse()?)
}
