//! One retryd that has so many of a thing.

use std::net::SocketAddr;
use std::path::Path;

use http::request::Builder;
use http::{Request, StatusCode};
use serde_json::json;

use crate::rig::client::{Client, send_all};
use crate::rig::origin::Origin;
use crate::rig::peer::Contender;
use crate::rig::proxy::{Proxy, Setup};
use crate::rig::store::queue_table;
use crate::things::Thing;

pub struct Instance {
    pub thing: Thing,
    pub size: u32,
    pub proxy: Proxy,
    pub admin: SocketAddr,
    retryd: Contender,
    setup: Setup,
    /// How many requests have been made, so that each gets a new number.
    made: u32,
    _origin: Origin,
}

impl Instance {
    /// Its deliveries are paused.
    pub async fn start(retryd: &Path, thing: Thing, size: u32, store: &str) -> anyhow::Result<Self> {
        let (origin, retryd) = (Origin::on_all_loopback_addresses()?, Contender::retryd(retryd)?);
        let port = origin.setup.upstream;
        let queue = if thing.needs_store() { queue_table(store) } else { String::new() };
        let setup = Setup { more_config: queue + &thing.config(size, port), ..origin.setup.clone() };
        let proxy = Proxy::start(&retryd, &setup).await?;
        let admin = proxy.admin_address().await?;
        let mut instance = Self { thing, size, proxy, admin, retryd, setup, made: 0, _origin: origin };
        if thing.needs_store() {
            instance.api("POST", "/upstreams/many/pause").await?;
        }
        match thing {
            Thing::Tenants => {
                let tenant =
                    json!({ "url": format!("http://127.0.0.1:{port}"), "headers": { "X-Token": "a" } });
                let put =
                    |id| (Request::put(format!("/api/upstreams/many/tenants/t{id}")), tenant.to_string());
                send_all(admin, (0..size).map(put), StatusCode::OK).await?;
            }
            Thing::Deliveries | Thing::Chain => {
                send_all(instance.proxy.address, instance.deliveries(size), StatusCode::ACCEPTED).await?;
            }
            Thing::Hosts => send_all(instance.proxy.address, instance.requests(size), StatusCode::OK).await?,
            _ => {}
        }
        Ok(instance)
    }

    pub async fn restart(&mut self) -> anyhow::Result<()> {
        self.proxy = Proxy::start(&self.retryd, &self.setup).await?;
        self.admin = self.proxy.admin_address().await?;
        Ok(())
    }

    pub async fn api(&self, method: &str, target: &str) -> anyhow::Result<serde_json::Value> {
        Client::open(self.admin).await?.api(method, target).await
    }

    pub fn requests(&mut self, count: u32) -> impl Iterator<Item = (Builder, String)> + use<> {
        let (thing, size, port) = (self.thing, self.size, self.setup.upstream);
        self.made += count;
        (self.made - count..self.made).map(move |number| thing.request(size, port, number))
    }

    pub fn deliveries(&mut self, count: u32) -> impl Iterator<Item = (Builder, String)> + use<> {
        self.requests(count).map(|(head, body)| (head.header("retryd-mode", "queue"), body))
    }
}
