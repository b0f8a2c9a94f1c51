//! What admission is told about a request, and about how its call went.

use std::time::{Duration, Instant};

use crate::policy::Priority;
use crate::policy::identity::Identity;
use crate::policy::share::Share;

/// The requests that share one of the upstream's limits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scope {
    pub id: u64,
    /// A preset or the user named it, so a wait that one reply names binds all of it.
    pub is_stated: bool,
}

/// What a limit counts, as an index into a [`Cost`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unit(pub usize);

impl Unit {
    pub const REQUESTS: Self = Self(0);
}

/// What a call takes in each unit. The most that a provider counts at once is Anthropic's four.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost(pub [f32; 4]);

impl Cost {
    pub const ONE_REQUEST: Self = Self([1.0, 0.0, 0.0, 0.0]);

    pub fn of(self, Unit(index): Unit) -> f64 {
        self.0.get(index).copied().unwrap_or_default().into()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub identity: Identity,
    pub scope: Option<Scope>,
    pub cost: Cost,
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
            scope: None,
            cost: Cost::ONE_REQUEST,
            priority: Priority::Interactive,
            share: Share::default(),
            arrived,
            asked: arrived,
            hold_until: arrived + deadline.saturating_duration_since(arrived) / 2,
            wait_until: deadline,
            deadline,
            attempts: 0,
            earns_credit: true,
            needs_credit: false,
            was_throttled: false,
            has_turn: false,
            is_repeatable: true,
            has_no_fallback: true,
            timeout: deadline.saturating_duration_since(arrived),
        }
    }

    pub fn is_first_attempt(&self) -> bool {
        self.attempts == 0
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
    },
    /// `overloaded` if the upstream said that it has no room.
    Failed {
        overloaded: bool,
    },
    /// Cut short on the caller's account.
    Abandoned,
    Nothing,
}
