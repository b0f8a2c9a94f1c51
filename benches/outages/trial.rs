//! One entrant in one scenario, with an upstream and callers of its own.

use http::Method;
use retryd::model::{Api, BaseUrl, Client, SteadyTraffic, Tally};

use crate::entrant::Entrant;
use crate::figures::Figures;
use crate::rig::proxy::{Proxy, Setup};
use crate::scenarios::{Callers, REQUESTS_PER_SECOND, Scenario};
use crate::world;

pub struct Trial {
    _proxy: Option<Proxy>,
    api: Api,
    callers: Callers,
    endpoint: BaseUrl,
    caller: Client,
    seconds: u32,
    seed: u64,
}

impl Trial {
    /// A proxy is a fresh process, so it has learned nothing from earlier scenarios.
    pub async fn prepare(entrant: &Entrant, scenario: &Scenario, seed: u64) -> anyhow::Result<Self> {
        let (api, callers, seconds) =
            (Api::start(&scenario.upstream, seed)?, scenario.callers, scenario.seconds);
        let proxy = match entrant {
            Entrant::Proxy(contender) => {
                Some(Proxy::start(contender, &Setup::new(api.address.port())).await?)
            }
            Entrant::Direct | Entrant::RetryLoop => None,
        };
        let endpoint = match &proxy {
            Some(proxy) => BaseUrl { address: proxy.address, prefix: proxy.prefix.to_owned() },
            None => BaseUrl { address: api.address, prefix: String::new() },
        };
        Ok(Self { _proxy: proxy, api, callers, endpoint, caller: entrant.caller(), seconds, seed })
    }

    pub async fn run(self) -> anyhow::Result<Figures> {
        let steady = f64::from(self.seconds * REQUESTS_PER_SECOND);
        let (requests, tally) = match self.callers {
            Callers::Steady => (steady, self.send("", REQUESTS_PER_SECOND).await?),
            Callers::BrokenPath { one_in } => {
                let doomed = REQUESTS_PER_SECOND / one_in;
                let (healthy, broken) = tokio::try_join!(
                    self.send("", REQUESTS_PER_SECOND - doomed),
                    self.send("/broken", doomed)
                )?;
                (steady, together(healthy, broken))
            }
            Callers::World(world) => {
                // Arrivals are timed by the faults' clock, so the same callers meet each outage.
                let (arrivals, start) =
                    (world::arrivals(&world, self.seconds, self.seed), self.api.start_clock());
                // Requests that can never succeed are not in the tally, but they load the upstream too.
                (arrivals.len() as f64, world::send(&arrivals, start, &self.endpoint, self.caller).await?)
            }
        };
        let calls_per_request = self.api.counts().calls as f64 / requests;
        Ok(Figures {
            served_percent: tally.served_percent(),
            calls_per_request,
            elapsed: tally.elapsed,
            failures: tally.describe_failures(),
        })
    }

    async fn send(&self, folder: &str, per_second: u32) -> anyhow::Result<Tally> {
        let endpoint = BaseUrl { prefix: format!("{}{folder}", self.endpoint.prefix), ..self.endpoint };
        let traffic = SteadyTraffic { method: Method::GET, requests: self.seconds * per_second, per_second };
        traffic.send(&endpoint, self.caller, self.seed).await
    }
}

fn together(mut sum: Tally, other: Tally) -> Tally {
    sum.requests += other.requests;
    sum.served += other.served;
    sum.longest_wait = sum.longest_wait.max(other.longest_wait);
    sum.elapsed = sum.elapsed.max(other.elapsed);
    for (reason, count) in other.failures {
        *sum.failures.entry(reason).or_default() += count;
    }
    sum
}
