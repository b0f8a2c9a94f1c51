//! What one upstream's requests to one origin share.

use std::time::Instant;

use super::endpoints::EndpointCircuits;
use crate::config::{GateSettings, Limits};
use crate::policy::Priority;
use crate::policy::allowance::Credits;
use crate::policy::budget::Budget;
use crate::policy::caution::Caution;
use crate::policy::health::Health;
use crate::policy::limiter::Limiters;
use crate::policy::rate::RateLimit;
use crate::policy::speed::Speeds;

pub struct Lane {
    pub upstream: String,
    pub limits: Limits,
    /// The instances that `limits.rate` is divided among.
    pub sharers: u32,
    pub in_flight: u32,
    pub budget: Budget,
    pub rate: Option<RateLimit>,
    pub limiters: Limiters,
    pub endpoints: EndpointCircuits,
    pub credits: Credits,
    pub health: Health,
    pub speeds: Speeds,
    pub caution: Caution,
    /// How often the deliveries that wait for it have been called back, other than by its circuit.
    pub recalls: u64,
}

impl Lane {
    pub fn new(upstream: &str, settings: &GateSettings) -> Self {
        Self {
            upstream: upstream.to_owned(),
            limits: settings.limits,
            sharers: 1,
            in_flight: 0,
            budget: Budget::new(settings.budget),
            rate: settings.limits.rate.map(RateLimit::new),
            limiters: Limiters::default(),
            endpoints: EndpointCircuits::default(),
            credits: Credits::default(),
            health: Health::default(),
            speeds: Speeds::default(),
            caution: Caution::default(),
            recalls: 0,
        }
    }

    pub fn reconfigure(&mut self, settings: &GateSettings, now: Instant) {
        self.limits = settings.limits;
        self.budget.reconfigure(settings.budget);
        self.divide_rate(self.sharers, now);
    }

    /// Forgets what has been learned of the upstream.
    pub fn reset(&mut self) {
        self.limiters.reset();
        self.budget.reset();
        (self.endpoints, self.credits, self.health, self.caution) = Default::default();
        self.recalls += 1;
    }

    pub fn divide_rate(&mut self, sharers: u32, now: Instant) {
        self.sharers = sharers.max(1);
        match (&mut self.rate, self.limits.rate.map(|rate| rate.divided(self.sharers))) {
            (Some(rate), Some(share)) => rate.reconfigure(share, now),
            (rate, share) => *rate = share.map(RateLimit::new),
        }
    }

    /// How many calls may be in flight for one more of this priority to be refused.
    pub fn slots(&self, priority: Priority) -> u32 {
        let Limits { concurrency, reserve, .. } = self.limits;
        match priority {
            Priority::Interactive => concurrency,
            _ => concurrency.saturating_sub((f64::from(concurrency) * reserve).ceil() as u32).max(1),
        }
    }
}
