//! The hosts of an upstream that has `hosts`: what their gates and the queue know of each, worst first.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use http::StatusCode;
use serde::Serialize;

use super::Admin;
use super::error::ApiError;
use crate::engine::{Destination, GateStatus};
use crate::net::origin::Origin;
use crate::policy::admission::breaker::CircuitState;
use crate::proxy::Router;
use crate::queue::{Backlog, Hold};

#[derive(Serialize)]
pub struct HostState {
    /// `name:port`.
    pub host: String,
    pub circuit: CircuitState,
    pub down_seconds: Option<f64>,
    pub throttled_seconds: Option<f64>,
    /// The calls that have failed or been refused since its last good reply.
    pub failures: u32,
    pub in_flight: u32,
    pub waiting: usize,
    pub paused: bool,
    /// `None` while the queue is off or cannot be read.
    pub deliveries: Option<Backlog>,
}

impl HostState {
    fn of(status: GateStatus) -> Self {
        Self {
            host: status.host,
            circuit: status.circuit,
            down_seconds: status.outage.map(|outage| outage.age.as_secs_f64()),
            throttled_seconds: status.pause.map(|pause| pause.as_secs_f64()),
            failures: status.failures,
            in_flight: status.in_flight,
            waiting: status.waiting,
            paused: false,
            deliveries: None,
        }
    }

    fn badness(&self) -> impl Ord + use<> {
        let Backlog { queued, needs_attention } = self.deliveries.unwrap_or_default();
        let (is_down, is_throttled) = (self.down_seconds.is_some(), self.throttled_seconds.is_some());
        (
            is_down,
            needs_attention,
            self.failures,
            is_throttled,
            self.paused,
            queued,
            self.waiting + self.in_flight as usize,
        )
    }
}

impl Admin {
    /// Reads a host as a person gave it, and returns `name:port`.
    pub(super) fn host_of(&self, upstream: &str, given: &str) -> Result<String, ApiError> {
        with_hosts(&self.proxy.router(), upstream)?;
        host_name(given)
    }

    /// Of those called lately, paused, or with unfinished deliveries, the worst `most` whose names hold `text`.
    pub(super) async fn hosts(
        &self,
        upstream: &str,
        text: &str,
        most: usize,
    ) -> Result<Vec<HostState>, ApiError> {
        // A pasted URL, or a name with an accent, is looked for as it is stored.
        let is_plain = text.is_ascii() && !text.contains('/');
        let text = Origin::of_name(text)
            .ok()
            .filter(|_| !is_plain)
            .map_or(text.trim().to_lowercase(), |origin| origin.host);
        let statuses = with_hosts(&self.proxy.router(), upstream)?
            .host_statuses()
            .into_iter()
            .filter(|status| status.host.contains(&text));
        let mut hosts: BTreeMap<_, _> =
            statuses.map(|status| (status.host.clone(), HostState::of(status))).collect();
        if let Some(queue) = &self.proxy.queue
            && let Ok(holds) = queue.holds().await
        {
            let paused = holds.iter().filter_map(|hold| match hold {
                Hold::Host(name) => {
                    name.strip_prefix(upstream)?.strip_prefix('/').filter(|host| host.contains(&text))
                }
                _ => None,
            });
            paused.for_each(|host| entry(&mut hosts, host).paused = true);
            let known = worst(hosts.values(), most).into_iter().map(|host| host.host.clone()).collect();
            let backlogs = queue.backlogs(upstream, &text, most, known).await?;
            hosts.values_mut().for_each(|host| host.deliveries = Some(Backlog::default()));
            backlogs
                .into_iter()
                .for_each(|(host, backlog)| entry(&mut hosts, &host).deliveries = Some(backlog));
        }
        let names: Vec<_> = worst(hosts.values(), most).into_iter().map(|host| host.host.clone()).collect();
        Ok(names.iter().filter_map(|name| hosts.remove(name)).collect())
    }
}

fn with_hosts<'a>(router: &'a Router, upstream: &str) -> Result<&'a Destination, ApiError> {
    let destination = router.destinations.get(upstream).ok_or_else(|| ApiError::not_found("upstream"))?;
    let fixed = || ApiError::new(StatusCode::NOT_FOUND, "this upstream has a `url`, and no `hosts`");
    destination.upstream.hosts.as_ref().map(|_| destination).ok_or_else(fixed)
}

pub fn host_name(given: &str) -> Result<String, ApiError> {
    let origin = Origin::of_name(given)
        .map_err(|fault| ApiError::bad_request(format!("`host` is not valid: {fault}")))?;
    Ok(origin.name())
}

fn entry<'a>(hosts: &'a mut BTreeMap<String, HostState>, host: &str) -> &'a mut HostState {
    hosts.entry(host.to_owned()).or_insert_with(|| HostState::of(GateStatus::unused(host)))
}

fn worst<'a>(hosts: impl Iterator<Item = &'a HostState>, most: usize) -> Vec<&'a HostState> {
    let mut hosts: Vec<_> = hosts.collect();
    hosts.sort_by_key(|host| Reverse(host.badness()));
    hosts.truncate(most);
    hosts
}
