//! What the instances on one PostgreSQL database tell each other: who is alive, pauses, and that there is work.
//!
//! No direct request waits for any of it. While the database is away, each instance goes on with what it last knew.

mod connect;
mod exchange;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub use connect::{ConnectError, Session, connect, describe};
pub use exchange::{Exchange, exchange};

/// How long an upstream is remembered after the last instance that had it.
const MEMORY: Duration = Duration::from_secs(3600);

/// This instance's standing among the others.
pub struct Fleet {
    instance: i64,
    lease: Duration,
    standing: Mutex<Option<Membership>>,
    /// Cancelled when the first request for a lease has succeeded or failed.
    joined: CancellationToken,
    /// Upstreams with new work, that the others have yet to hear of.
    new_work: Mutex<BTreeSet<Option<String>>>,
    /// Likewise, those that an operator has reset, each with the host if it was only one.
    resets: Mutex<BTreeSet<(String, Option<String>)>>,
    work_announced: Notify,
}

struct Membership {
    /// When the latest renewal of the lease was sent, and the first of this unbroken series.
    renewed: Instant,
    since: Instant,
    /// Those that any instance has had within [`MEMORY`].
    upstreams: BTreeSet<String>,
}

impl Fleet {
    pub fn new(instance: i64, lease: Duration) -> Arc<Self> {
        Arc::new(Self {
            instance,
            lease,
            standing: Mutex::default(),
            joined: CancellationToken::new(),
            new_work: Mutex::default(),
            resets: Mutex::default(),
            work_announced: Notify::new(),
        })
    }

    /// Whether its claims are safe from the others for a while yet.
    pub fn holds_lease(&self) -> bool {
        self.standing.lock().as_ref().is_some_and(|standing| standing.renewed.elapsed() < self.lease * 3 / 4)
    }

    /// An instance takes requests a moment before it has its first lease. This waits for that moment to pass.
    pub async fn joined(&self) {
        self.joined.cancelled().await;
    }

    /// After the database has been away every lease looks lapsed, so the others get one lease's time to return.
    pub fn may_judge_others(&self) -> bool {
        self.holds_lease()
            && self.standing.lock().as_ref().is_some_and(|standing| standing.since.elapsed() >= self.lease)
    }

    pub fn has_forgotten(&self, upstream: &str) -> bool {
        self.may_judge_others()
            && self.standing.lock().as_ref().is_some_and(|standing| !standing.upstreams.contains(upstream))
    }

    pub fn announce_reset(&self, upstream: &str, host: Option<&str>) {
        self.resets.lock().insert((upstream.to_owned(), host.map(str::to_owned)));
        self.work_announced.notify_one();
    }

    /// Tells the others that an upstream, or any, may have work.
    pub fn announce_work(&self, upstream: Option<&str>) {
        if self.new_work.lock().insert(upstream.map(str::to_owned)) {
            self.work_announced.notify_one();
        }
    }
}
