//! What admission is told about a request, and about how its call went.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::account::Rate;
use crate::policy::Priority;
use crate::policy::cost::Cost;
use crate::policy::identity::Identity;
use crate::policy::share::Share;
use crate::text::digest::mix;

/// The requests that share one of the upstream's limits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scope {
    pub id: u64,
    /// A preset or the user named it, so a wait that one reply names binds all of it.
    pub is_stated: bool,
}

/// A bit for each key, in the order of the configuration.
pub type KeySet = u64;

#[derive(Clone, Debug, PartialEq)]
pub struct Key {
    /// A digest of its name.
    pub id: u64,
    pub name: Arc<str>,
    pub weight: u32,
}

/// Those who share one account of a limit.
#[derive(Clone, Debug, Default)]
pub struct Owner {
    pub id: u64,
    /// For people to read. It holds no credential.
    pub label: Arc<str>,
    /// The key that it is for, and the queue of those who would take any key.
    pub key: Option<Arc<str>>,
    pub pool: Option<u64>,
}

/// What a request spends, and whose limits it spends them from. Only an upstream with limits or keys needs this.
#[derive(Debug, Default)]
pub struct Spending {
    pub costs: Vec<Cost>,
    pub scope: Owner,
    /// By the `per` that each is for.
    pub owners: Vec<(u64, Owner)>,
    /// Its replies should say what is left in a unit that it has a cost in.
    pub expects_announcement: bool,
    pub keys: Arc<[Key]>,
    /// A stored tenant's own `rate`.
    pub tenant_rate: Option<(Rate, Owner)>,
}

#[derive(Clone, Debug)]
pub struct Ticket {
    pub identity: Identity,
    /// That of its stored tenant, or 0.
    pub settings_version: i64,
    /// For a delivery, a `delivery.concurrency` that the user has set.
    pub workers: Option<usize>,
    pub scope: Option<Scope>,
    pub spending: Option<Arc<Spending>>,
    /// Those that it may have, and the place of the one that it is being considered for.
    pub keys: KeySet,
    pub key: Option<usize>,
    pub priority: Priority,
    pub share: Share,
    /// When the request began, so that a retry keeps its place.
    pub arrived: Instant,
    /// When this attempt began to wait.
    pub asked: Instant,
    /// From then on, no guess holds its first attempt.
    pub hold_until: Instant,
    /// When it will have used up `retry.max_wait`.
    pub wait_until: Instant,
    /// When it needs its reply.
    pub deadline: Instant,
    pub attempts: u32,
    pub earns_credit: bool,
    /// It is counted against every limit, and held by none.
    pub is_observed: bool,
    /// It is a retry, of retryd's or of the caller's own.
    pub needs_credit: bool,
    /// Its latest attempt was throttled, so its scope pays for the retry.
    pub was_throttled: bool,
    /// A probe has just gone for it, and the two share one turn of any rate.
    pub has_turn: bool,
    pub is_repeatable: bool,
    /// With nowhere else to go, it waits for a limit or through the start of an outage.
    pub has_no_fallback: bool,
    /// The attempt timeout, by which a silent host is judged.
    pub timeout: Duration,
}

impl Ticket {
    /// For the first attempt at an ordinary request, which may wait for all of its time.
    pub fn new(arrived: Instant, deadline: Instant) -> Self {
        Self {
            identity: Identity::default(),
            settings_version: 0,
            workers: None,
            scope: None,
            spending: None,
            keys: 0,
            key: None,
            priority: Priority::Interactive,
            share: Share::default(),
            arrived,
            asked: arrived,
            hold_until: arrived + deadline.saturating_duration_since(arrived) / 2,
            wait_until: deadline,
            deadline,
            attempts: 0,
            earns_credit: true,
            is_observed: false,
            needs_credit: false,
            was_throttled: false,
            has_turn: false,
            is_repeatable: true,
            has_no_fallback: true,
            timeout: deadline.saturating_duration_since(arrived),
        }
    }

    pub fn longest_hold(&self) -> Duration {
        self.hold_until.saturating_duration_since(self.arrived)
    }

    pub fn is_first_attempt(&self) -> bool {
        self.attempts == 0
    }

    pub fn costs(&self) -> &[Cost] {
        self.spending.as_ref().map_or(&[], |spending| &spending.costs)
    }

    pub fn all_keys(&self) -> &[Key] {
        self.spending.as_ref().map_or(&[], |spending| &spending.keys)
    }

    pub fn allowed_keys(&self) -> impl Iterator<Item = (usize, &Key)> {
        self.all_keys().iter().enumerate().filter(|(place, _)| self.keys >> place & 1 == 1)
    }

    pub fn chosen_key(&self) -> Option<&Key> {
        self.all_keys().get(self.key?)
    }

    /// Each key has scopes of its own, and a wait that was named for one does not hold the request at another.
    pub fn with_key(&self, place: usize) -> Self {
        let mut ticket = Self { key: Some(place), ..self.clone() };
        ticket.identity.key = ticket.for_key(self.identity.key);
        ticket.identity.fingerprint = ticket.for_key(self.identity.fingerprint);
        ticket.scope = self.scope.map(|scope| Scope { id: ticket.for_key(scope.id), ..scope });
        ticket
    }

    pub fn for_key(&self, id: u64) -> u64 {
        self.chosen_key().map_or(id, |key| mix(key.id, id))
    }

    /// Names the queue of those who would take any key.
    pub fn pool(&self) -> u64 {
        self.spending.as_ref().map_or(0, |spending| spending.scope.id)
    }

    pub fn scope_owner(&self) -> Owner {
        let unnamed = || Owner {
            label: format!("{:08x}", self.scope.map_or(0, |scope| scope.id >> 32)).into(),
            ..Owner::default()
        };
        self.keyed(self.spending.as_ref().map_or_else(unnamed, |spending| spending.scope.clone()))
    }

    pub fn owner(&self, per: u64, is_per_key: bool) -> Owner {
        let mut owners = self.spending.iter().flat_map(|spending| &spending.owners);
        let owner = owners.find(|(own, _)| *own == per).map(|(_, owner)| owner.clone()).unwrap_or_default();
        if is_per_key { self.keyed(owner) } else { owner }
    }

    fn keyed(&self, owner: Owner) -> Owner {
        let key = self.chosen_key().map(|key| Arc::clone(&key.name));
        Owner { id: self.for_key(owner.id), pool: key.as_ref().map(|_| self.pool()), key, ..owner }
    }
}

/// What a call showed about the upstream.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallReport {
    Success,
    /// A refusal of this request, which at least shows that the host is there.
    Answered,
    Throttled {
        wait: Option<Duration>,
        recheck: Option<Duration>,
        is_quota: bool,
    },
    /// `overloaded` if the upstream said that it has no room.
    Failed {
        overloaded: bool,
        wait: Option<Duration>,
    },
    /// Cut short on the caller's account.
    Abandoned,
    Nothing,
}

impl CallReport {
    /// The one that the upstream named.
    pub fn wait(self) -> Option<Duration> {
        match self {
            Self::Throttled { wait, .. } | Self::Failed { wait, .. } => wait,
            _ => None,
        }
    }
}
