//! The soak's customers. In each round some tenants, API keys, batches and one upstream come, and older ones go.

use std::fs;
use std::ops::Range;

use http::{Request, StatusCode};
use serde_json::json;

use crate::rig::client::{Client, send_all};
use crate::rig::proxy::Proxy;
use crate::rig::store::queue_table;

const TENANTS_PER_ROUND: u32 = 50;
const TENANTS_ROUNDS: u32 = 3;
const EVENTS: u32 = 1000;
const MODEL_CALLS: u32 = 300;
const KEYS_PER_ROUND: u32 = 5;
pub const STORE: &str = "retryd.db";

/// `port` is a healthy origin's. Each key's calls cost more tokens than its limit allows at once.
pub fn config(port: u16) -> String {
    format!(
        "{}retention = '30s'
        [upstreams.hooks]
        preset = 'webhooks'
        hosts = '*'
        allow_networks = '127.0.0.1'
        allow_http = true
        delivery = {{ base = '1s', cap = '2s', max_age = '10s' }}
        [upstreams.model]
        preset = 'openai'
        url = 'http://127.0.0.1:{port}'
        rate_limits = [{{ rate = '20000/s', unit = 'tokens', per = ['key'] }}]
        [upstreams.passing-0]
        preset = 'github'
        url = 'http://127.0.0.1:{port}'\n",
        queue_table(STORE)
    )
}

pub async fn round(proxy: &Proxy, port: u16, round: u32) -> anyhow::Result<()> {
    let (file, passing) = (proxy.dir.path().join("retryd.toml"), format!("passing-{}", round + 1));
    fs::write(&file, fs::read_to_string(&file)?.replace(&format!("passing-{round}"), &passing))?;
    proxy.reload().await?;
    let reads = (0..100).map(|number| (Request::get(format!("/{passing}/items/{number}")), String::new()));
    send_all(proxy.address, reads, StatusCode::OK).await?;
    tokio::try_join!(serve_tenants(proxy, port, round), call_model(proxy, round)).map(drop)
}

fn tenants_of(round: u32) -> Range<u32> {
    round * TENANTS_PER_ROUND..(round + 1) * TENANTS_PER_ROUND
}

/// One tenant in ten fails or refuses its events, and a person discards what is left of those.
async fn serve_tenants(proxy: &Proxy, port: u16, round: u32) -> anyhow::Result<()> {
    let (admin, place) = (proxy.admin_address().await?, |id| format!("/upstreams/hooks/tenants/t{id}"));
    let put = |id: u32| {
        let path = ["/failed", "/rejected"].get(id as usize % 20).unwrap_or(&"");
        let tenant = json!({ "url": format!("http://127.0.0.1:{port}{path}"), "secrets": ["whsec_b25seSBmb3IgdGhlIGJlbmNobWFyaw"] });
        (Request::put(format!("/api{}", place(id))), tenant.to_string())
    };
    send_all(admin, tenants_of(round).map(put), StatusCode::OK).await?;
    let event = |(number, tenant): (u32, u32)| {
        let head = Request::post("/hooks")
            .header("retryd-tenant", format!("t{tenant}"))
            .header("retryd-key", format!("event-{round}-{number}"))
            .header("retryd-order", format!("order-{round}-{}", number % 500))
            .header("retryd-batch", format!("batch-{round}-{}", number / 100));
        (head, json!({ "event": number, "text": "x".repeat(500) }).to_string())
    };
    send_all(proxy.address, (0..EVENTS).zip(tenants_of(round).cycle()).map(event), StatusCode::ACCEPTED)
        .await?;
    let mut admin = Client::open(admin).await?;
    admin.api("POST", "/deliveries/discard?status=needs_attention").await?;
    for id in round.checked_sub(TENANTS_ROUNDS).into_iter().flat_map(tenants_of) {
        admin.api("DELETE", &place(id)).await?;
    }
    Ok(())
}

async fn call_model(proxy: &Proxy, round: u32) -> anyhow::Result<()> {
    let call = |number: u32| {
        let head = Request::post("/model/v1/chat/completions")
            .header("authorization", format!("Bearer key-{round}-{}", number % KEYS_PER_ROUND));
        (head, json!({ "model": "a-model", "max_tokens": 1000, "messages": [] }).to_string())
    };
    send_all(proxy.address, (0..MODEL_CALLS).map(call), StatusCode::OK).await
}
