//! What a gate tells other instances and the store, and learns from them.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::lane::Lane;
use super::ticket::Blocker;
use super::{Gate, now};
use crate::policy::limiter::{Refusal, Scope};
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
        lane: &Lane,
        scope: Scope,
        fingerprint: u64,
        wait: Option<Duration>,
        recheck: Option<Duration>,
        now: Instant,
    ) {
        let pause = lane.limiters.pause_left(scope.key, now);
        let Some(wait) = pause.max(wait) else { return };
        let notice = || PauseNotice {
            host: self.host.clone(),
            upstream: lane.upstream.clone(),
            scope: if scope.is_stated { scope.key } else { fingerprint },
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

    pub(super) fn publish_lift(&self, lane: &Lane, Scope { key: scope, .. }: Scope) {
        self.outbox.tell_store(|| PauseChange::Lifted {
            upstream: lane.upstream.clone(),
            host: self.host.clone(),
            scope,
        });
    }

    pub fn adopt(self: &Arc<Self>, notice: &PauseNotice) {
        let refusal = Refusal::named(seconds(notice.seconds), notice.recheck_seconds.map(seconds));
        self.change(|state| {
            if let Some(lane) = state.lanes.iter().position(|lane| lane.upstream == notice.upstream) {
                state.lanes[lane].limiters.adopt(notice.scope, notice.fingerprint, &refusal, now());
                state.review(Blocker::Limiter(lane, notice.scope), now());
            }
        });
    }

    /// `sharers` counts the live instances that have an upstream.
    pub fn divide_rates(self: &Arc<Self>, sharers: impl Fn(&str) -> u32) {
        self.change(|state| {
            for lane in &mut state.lanes {
                lane.divide_rate(sharers(&lane.upstream), now());
            }
        });
    }
}
