//! What a lane tells of its limits, to operators and to the fleet.

use std::sync::Arc;
use std::time::Instant;

use strum::{IntoStaticStr, VariantArray};

use super::account::Rate;
use super::announced::account_of;
use super::counted::Counted;
use super::lane::{Charges, Lane};
use super::obstacle::Limit;
use super::scopes::EVERYONE;
use super::ticket::{Owner, Ticket};
use crate::policy::cost::{REQUESTS, Unit};
use crate::policy::lease::Usage;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    IntoStaticStr,
    VariantArray,
    serde::Serialize,
    serde::Deserialize,
)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum LimitSource {
    Configured,
    Announced,
    Learned,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct LimitStatus {
    pub scope: String,
    pub key: Option<String>,
    pub unit: Unit,
    pub source: LimitSource,
    pub size: f64,
    /// `None` for a limit on calls in flight, or one whose reset is not known.
    pub period_seconds: Option<f64>,
    pub used: f64,
    pub waiting: usize,
}

impl LimitStatus {
    pub fn configured(owner: &Owner, rate: Rate, used: f64, waiting: usize) -> Self {
        let status = Self::new(owner, LimitSource::Configured, rate.unit, [rate.amount, used], waiting);
        Self { size: rate.amount, period_seconds: Some(rate.period.as_secs_f64()), ..status }
    }

    pub fn concurrency(size: u32, in_flight: u32, waiting: usize) -> Self {
        Self::new(
            &Owner::default(),
            LimitSource::Configured,
            REQUESTS,
            [size, in_flight].map(f64::from),
            waiting,
        )
    }

    fn announced(owner: &Owner, counted: &Counted, left: f64, waiting: usize) -> Self {
        let figures = [counted.size, counted.size - left.max(0.0)];
        Self {
            period_seconds: counted.allowance.reset.map(|_| counted.period().as_secs_f64().round()),
            ..Self::new(owner, LimitSource::Announced, counted.allowance.unit, figures, waiting)
        }
    }

    pub fn share_used(&self) -> f64 {
        if self.size > 0.0 { (self.used / self.size).min(1.0) } else { 1.0 }
    }

    fn new(owner: &Owner, source: LimitSource, unit: Unit, [size, used]: [f64; 2], waiting: usize) -> Self {
        let scope = if owner.label.is_empty() { "all".to_owned() } else { owner.label.to_string() };
        let key = owner.key.as_ref().map(Arc::to_string);
        Self {
            scope,
            key,
            unit,
            source,
            size: size.round(),
            period_seconds: None,
            used: used.max(0.0).round(),
            waiting,
        }
    }
}

/// Counts those who wait for a limit's owner: all, and the interactive ones.
pub trait Waiting: Fn(Limit, u64) -> [usize; 2] {}

impl<F: Fn(Limit, u64) -> [usize; 2]> Waiting for F {}

/// With those who would take any of several keys.
fn waiting_for(waiting: &impl Waiting, limit: Limit, id: u64, owner: &Owner) -> [usize; 2] {
    let (own, pooled) = (waiting(limit, id), owner.pool.map_or([0; 2], |pool| waiting(Limit::Keys, pool)));
    [own[0] + pooled[0], own[1] + pooled[1]]
}

impl Lane {
    pub fn limit_statuses(&self, waiting: impl Waiting, now: Instant) -> Vec<LimitStatus> {
        let mut all = Vec::new();
        for (id, owned) in self.rates.accounts() {
            let [count, _] = waiting_for(&waiting, Limit::Configured, id, &owned.owner);
            all.push(LimitStatus::configured(
                &owned.owner,
                owned.account.rate,
                owned.account.used(now),
                count,
            ));
        }
        for (scope, known) in self.scopes.announcements.scopes() {
            let [count, _] = waiting_for(&waiting, Limit::Announced, scope, &known.owner);
            all.extend(known.allowances.iter().map(|counted| {
                let mut bucket = counted.bucket;
                bucket.fill(now);
                LimitStatus::announced(&known.owner, counted, bucket.level, count)
            }));
        }
        for (id, throttle) in self.scopes.throttles.iter().filter(|(_, throttle)| throttle.is_needed(now)) {
            let Some((size, is_rate)) = throttle.limit.value() else { continue };
            let usage = self.scopes.usage_of(*id);
            let used = usage
                .map_or(0.0, |usage| if is_rate { usage.per_second(now) } else { usage.in_flight.into() });
            let limits = if *id == EVERYONE { &[Limit::Capacity][..] } else { &Limit::LEARNED };
            let count = limits.iter().map(|limit| waiting(*limit, *id)[0]).sum();
            all.push(LimitStatus {
                size: (size * 100.0).round() / 100.0,
                period_seconds: is_rate.then_some(1.0),
                ..LimitStatus::new(&throttle.owner, LimitSource::Learned, REQUESTS, [size, used], count)
            });
        }
        all
    }

    /// Of the stated limits that one call counts against. An announced one is as the upstream last gave it.
    pub fn statuses_for(&self, ticket: &Ticket, charges: &Charges, now: Instant) -> Vec<LimitStatus> {
        let accounts = charges.turns.iter().filter_map(|turn| self.rates.account(turn.account));
        let configured = accounts.map(|owned| {
            LimitStatus::configured(&owned.owner, owned.account.rate, owned.account.used(now), 0)
        });
        let known = ticket.scope.and_then(|scope| self.scopes.announcements.of(scope));
        let announced = known.into_iter().flat_map(|known| {
            let status = |counted: &Counted| {
                LimitStatus::announced(&known.owner, counted, counted.allowance.remaining, 0)
            };
            known.allowances.iter().map(status)
        });
        configured.chain(announced).collect()
    }

    /// Of the limits that instances share, by the names that all of them know.
    pub fn usages(&self, waiting: impl Waiting, now: Instant) -> Vec<(u64, Usage)> {
        let configured = self.rates.accounts().map(|(id, owned)| {
            (id, owned.account.usage(waiting_for(&waiting, Limit::Configured, id, &owned.owner), now))
        });
        let announced = self.scopes.announcements.scopes().flat_map(|(scope, known)| {
            let line = waiting_for(&waiting, Limit::Announced, scope, &known.owner);
            known
                .allowances
                .iter()
                .map(move |counted| (account_of(&self.leases, scope, counted), counted.usage(line, now)))
        });
        configured.chain(announced).collect()
    }
}
