//! The state that all threads share, and that outlives any one configuration.

mod bind;
mod gauges;
mod limits;
mod succession;

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::Destinations;
use super::gate::{Gate, PauseChange, PauseNotice, PauseOutbox};
use super::hosts::HostTable;
use super::pacing::CallerRates;
use crate::auth::{TenantTokens, TokenCache, TokenRequests};
use crate::config::Callers;
use crate::telemetry::{Metrics, Reporter};

pub struct Registry {
    gates: DashMap<String, Arc<Gate>>,
    /// By upstream, for those that have `hosts`.
    host_tables: DashMap<String, Arc<HostTable>>,
    outbox: PauseOutbox,
    pub callers: ArcSwap<Callers>,
    pub caller_rates: CallerRates,
    /// By upstream, with the id of the settings that they are for.
    tokens: Mutex<BTreeMap<String, (u64, Arc<TokenCache>)>>,
    /// The current configuration's.
    destinations: ArcSwap<Destinations>,
    tenant_tokens: Arc<TenantTokens>,
    pub metrics: Metrics,
    pub reporter: Reporter,
}

impl Registry {
    pub fn new() -> prometheus::Result<Self> {
        Ok(Self {
            gates: DashMap::new(),
            host_tables: DashMap::new(),
            outbox: PauseOutbox::default(),
            callers: ArcSwap::default(),
            caller_rates: CallerRates::default(),
            tokens: Mutex::default(),
            destinations: ArcSwap::default(),
            tenant_tokens: Arc::default(),
            reporter: Reporter::default(),
            metrics: Metrics::new()?,
        })
    }

    /// From now on each new token cache is announced here. Without this call no request waits for a token.
    pub fn token_requests(&self) -> mpsc::UnboundedReceiver<TokenRequests> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let _ = self.tenant_tokens.issuer.set(sender);
        receiver
    }

    pub fn drop_idle_hosts(&self) {
        self.host_tables.iter().for_each(|table| table.drop_idle());
    }

    /// From now on each pause that begins here is put in `outbox`, while that has room.
    pub fn share_pauses(&self, outbox: mpsc::Sender<PauseNotice>) {
        let _ = self.outbox.fleet.set(outbox);
    }

    /// Likewise for what a restart must not forget.
    pub fn record_pauses(&self, outbox: mpsc::Sender<PauseChange>) {
        let _ = self.outbox.store.set(outbox);
    }

    /// Forgets an upstream's circuits, pauses and learned limits, or those of one of its `hosts`.
    pub fn reset(&self, upstream: &str, host: Option<&str>, operator: Option<&str>) {
        self.gates.iter().filter(|_| host.is_none()).for_each(|gate| gate.reset(upstream));
        self.host_tables.get(upstream).inspect(|table| table.reset(host));
        self.outbox.tell_store(|| PauseChange::Reset {
            upstream: upstream.to_owned(),
            host: host.map(str::to_owned),
        });
        tracing::info!(upstream, host, operator, "reset");
    }

    pub fn adopt_pause(&self, notice: &PauseNotice) {
        if let Some(table) = self.host_tables.get(&notice.upstream) {
            table.gate(&notice.host).gate().adopt(notice);
        } else if let Some(gate) = self.gates.get(&notice.host) {
            gate.adopt(notice);
        }
    }
}
