//! Plays one scene to three groups of callers at once, each with its own copy of the API.

use std::net::SocketAddr;
use std::time::Duration;

use super::scenes::Scene;
use crate::model::{Api, BaseUrl, CallCounts, Client, Conduct, Tally};

const SEED: u64 = 1;
const API_LATENCY: Duration = Duration::from_millis(10);

/// The loop that an application would write for itself, with retryd's default attempts and backoff.
pub const RETRY_LOOP: Client =
    Client { max_attempts: 4, backoff: Duration::from_millis(400), ..Client::NEVER_RETRIES };

pub struct Stage {
    pub scene: Scene,
    no_retries: Api,
    retry_loop: Api,
    proxied: Api,
}

/// One group's results, from both ends.
pub struct Figures {
    pub callers: Tally,
    pub api: CallCounts,
}

pub struct Comparison {
    pub no_retries: Figures,
    pub retry_loop: Figures,
    pub proxied: Figures,
}

impl Stage {
    pub fn new(scene: Scene) -> anyhow::Result<Self> {
        let api = || Api::start(&Conduct::new(scene.fault, API_LATENCY), SEED);
        Ok(Self { no_retries: api()?, retry_loop: api()?, proxied: api()?, scene })
    }

    /// This scene's part of the proxy's configuration: a URL and nothing else.
    pub fn upstream_config(&self) -> String {
        format!("[upstreams.{}]\nurl = \"http://{}\"\n", self.scene.name, self.proxied.address)
    }

    pub async fn play(&self, proxy: SocketAddr) -> anyhow::Result<Comparison> {
        let through_proxy = BaseUrl { address: proxy, prefix: format!("/{}", self.scene.name) };
        let proxied_caller = Client { proxy_timeout: self.scene.timeout, ..Client::NEVER_RETRIES };
        let (no_retries, retry_loop, proxied) = tokio::try_join!(
            self.measure_direct(&self.no_retries, Client::NEVER_RETRIES),
            self.measure_direct(&self.retry_loop, RETRY_LOOP),
            self.measure(&self.proxied, through_proxy, proxied_caller),
        )?;
        Ok(Comparison { no_retries, retry_loop, proxied })
    }

    async fn measure_direct(&self, api: &Api, caller: Client) -> anyhow::Result<Figures> {
        let endpoint = BaseUrl { address: api.address, prefix: String::new() };
        let timeout = self.scene.timeout.unwrap_or(caller.timeout);
        self.measure(api, endpoint, Client { timeout, ..caller }).await
    }

    async fn measure(&self, api: &Api, endpoint: BaseUrl, caller: Client) -> anyhow::Result<Figures> {
        let callers = self.scene.traffic.send(&endpoint, caller, SEED).await?;
        Ok(Figures { callers, api: api.counts() })
    }
}
