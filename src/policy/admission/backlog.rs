//! Lets the requests that waited out an outage go beside the new ones, without overloading a host that is just back.
//!
//! It limits the calls in flight and not their rate, so a host that slows down gets less of the backlog. New requests
//! count, but are never held.

use std::time::{Duration, Instant};

use super::obstacle::{Basis, Obstacle};
use super::ticket::Ticket;
use super::usage::Usage;

/// The default `circuit.hold`. Steady traffic dams up no longer, so only a burst needs more room to be out by then.
const CLEARED_WITHIN: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Backlog {
    /// When the outage ended.
    pub since: Instant,
    slots: f64,
}

impl Backlog {
    /// `latency` is how long a good reply usually takes. `None` if the host has answered too seldom to know.
    pub fn new(since: Instant, held: u32, usage: &Usage, latency: Duration) -> Option<Self> {
        let usual = usage.usual_in_flight + 1.0;
        let room = usual.max(f64::from(held) * latency.div_duration_f64(CLEARED_WITHIN));
        // Calls that hung in the outage may still be there.
        (!latency.is_zero()).then(|| Self { since, slots: usual.max(usage.in_flight.into()) + room })
    }

    /// New requests may fill every slot, so even a retry waits no longer than a guess may hold.
    pub fn obstacle(&self, ticket: &Ticket, in_flight: u32, now: Instant) -> Option<Obstacle> {
        let ends = self.since + ticket.longest_hold();
        (f64::from(in_flight) >= self.slots && now < ends).then(|| Obstacle {
            look_again: Some(ends),
            is_backlog: true,
            ..Obstacle::no_slot(Basis::Guess, Duration::ZERO, now)
        })
    }
}
