//! What a breaker or a limiter is asked about a request, and what it answers.

use std::time::{Duration, Instant};

use super::identity::Identity;

#[derive(Clone, Copy, Debug)]
pub struct Applicant {
    pub identity: Identity,
    /// When the request began, which is the same for all its attempts.
    pub arrived: Instant,
    pub is_first_attempt: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Admission {
    Go,
    Wait(Wait),
    Refuse { retry_at: Instant },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wait {
    /// No request can pass before this.
    pub opens: Instant,
    /// `None` if only the end of a call can change the answer.
    pub look_again: Option<Instant>,
    /// The time between two requests that pass. `None` while traffic is stopped altogether.
    pub spacing: Option<Duration>,
    /// The reason is not yet confirmed, so it may delay a request but not refuse it.
    pub is_guess: bool,
}

impl Wait {
    pub fn stopped_until(opens: Instant) -> Self {
        Self { opens, look_again: Some(opens), spacing: None, is_guess: false }
    }

    pub fn for_turn(opens: Instant, spacing: Duration) -> Self {
        Self { spacing: Some(spacing), ..Self::stopped_until(opens) }
    }

    pub fn for_slot(now: Instant, spacing: Duration) -> Self {
        Self { look_again: None, ..Self::for_turn(now, spacing) }
    }
}

/// Whether a request sent now would get a token and pass the circuit. The most available sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Availability {
    Ready,
    /// One would, as a probe.
    Probe,
    BlockedFor(Duration),
}
