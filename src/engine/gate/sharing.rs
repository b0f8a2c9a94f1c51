//! What a gate tells other instances and the store, and learns from them.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::{Gate, now};
use crate::policy::admission::{Blocker, Limit, Scope};
use crate::policy::seconds;

pub type PauseOutbox = Arc<Listeners>;

/// Each is told while it has room.
#[derive(Default)]
pub struct Listeners {
    pub fleet: OnceLock<mpsc::Sender<PauseNotice>>,
    pub store: OnceLock<mpsc::Sender<PauseChange>>,
}

impl Listeners {
    pub fn tell_store(&self, change: impl FnOnce() -> PauseChange) {
        self.store.get().inspect(|store| drop(store.try_send(change())));
    }
}

pub enum PauseChange {
    Begun(PauseNotice),
    /// A recheck has succeeded, so only the requests that were told to wait still do.
    Lifted {
        upstream: String,
        host: String,
        scope: u64,
    },
    Reset {
        upstream: String,
        host: Option<String>,
    },
}

/// A pause, in terms that mean the same on every instance.
#[derive(Clone, Serialize, Deserialize)]
pub struct PauseNotice {
    pub host: String,
    pub upstream: String,
    /// Equal to the fingerprint if only the request's copies are held.
    pub scope: u64,
    /// Of the request that was told to wait.
    pub fingerprint: u64,
    pub seconds: f64,
    pub recheck_seconds: Option<f64>,
}

impl Gate {
    pub(super) fn publish(
        &self,
        upstream: &str,
        scope: Scope,
        fingerprint: u64,
        wait: Duration,
        recheck: Option<Duration>,
    ) {
        let notice = || PauseNotice {
            host: self.host.clone(),
            upstream: upstream.to_owned(),
            scope: if scope.is_stated { scope.id } else { fingerprint },
            fingerprint,
            seconds: wait.as_secs_f64(),
            recheck_seconds: recheck.filter(|_| scope.is_stated).map(|recheck| recheck.as_secs_f64()),
        };
        self.outbox.fleet.get().inspect(|fleet| drop(fleet.try_send(notice())));
        // No restart is over sooner.
        if wait > Duration::from_secs(1) {
            self.outbox.tell_store(|| PauseChange::Begun(notice()));
        }
    }

    pub(super) fn publish_lift(&self, upstream: &str, Scope { id: scope, .. }: Scope) {
        self.outbox.tell_store(|| PauseChange::Lifted {
            upstream: upstream.to_owned(),
            host: self.host.clone(),
            scope,
        });
    }

    pub fn adopt(self: &Arc<Self>, notice: &PauseNotice) {
        let scope = Scope { id: notice.scope, is_stated: notice.scope != notice.fingerprint };
        let (until, recheck) = (now() + seconds(notice.seconds), notice.recheck_seconds.map(seconds));
        self.change(|state| {
            if let Some(lane) = state.lane_of(&notice.upstream) {
                state.admission.lanes[lane].scopes.name_wait(
                    scope,
                    notice.fingerprint,
                    until,
                    recheck,
                    now(),
                );
                state.admission.changed.insert(Blocker { limit: Limit::NamedWait, lane, owner: scope.id });
            }
        });
    }

    /// `sharers` counts the live instances that have an upstream.
    pub fn divide_rates(self: &Arc<Self>, sharers: impl Fn(&str) -> u32) {
        self.change(|state| {
            for (lane, records) in state.admission.lanes.iter_mut().zip(&state.records) {
                lane.divide_rate(sharers(&records.upstream), now());
            }
        });
    }
}
