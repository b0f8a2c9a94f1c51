//! Lets a line go that nothing holds any longer. All at once, it would be a burst that its callers never made, and could
//! bring a ban. So they leave as far apart as they came, and new requests go beside them.

use std::time::{Duration, Instant};

use super::bucket::{DOUBLING, TIMER_SLACK};
use super::obstacle::{Basis, Obstacle};

#[derive(Clone, Copy, Debug)]
pub struct Drain {
    /// When the line was let go.
    opened: Instant,
    /// Of the latest to leave: when that was due, and when it had begun to wait.
    latest: Option<(Instant, Instant)>,
}

impl Drain {
    pub fn new(opened: Instant) -> Self {
        Self { opened, latest: None }
    }

    /// For a request that began to wait when it `asked`.
    pub fn obstacle(self, asked: Instant, now: Instant) -> Option<Obstacle> {
        let due = self.due(asked).filter(|due| now < *due)?;
        Some(Obstacle {
            spacing: Some(Duration::ZERO),
            is_backlog: true,
            ..Obstacle::stop(Basis::Guess, due)
        })
    }

    pub fn take(&mut self, asked: Instant, now: Instant) {
        if asked < self.opened {
            let late = self.due(asked).map_or(Duration::ZERO, |due| now.saturating_duration_since(due));
            self.latest = Some((now - late.min(TIMER_SLACK), asked));
        }
    }

    /// Long gaps are shortened, since a few requests make no burst.
    fn due(self, asked: Instant) -> Option<Instant> {
        let (due, before) = self.latest.filter(|_| asked < self.opened)?;
        Some(due + (asked.max(before) - asked.min(before)).min(DOUBLING))
    }
}
