//! A rate that the user wrote down: `limits.rate`, or a caller's `rate`.

use std::time::{Duration, Instant};

use super::bucket::{Bucket, Refill};
use super::table::Table;
use super::ticket::Unit;

/// Tokio's timers fire up to this late. A bucket has that much room to spare, which keeps high rates exact.
const TIMER_SLACK: Duration = Duration::from_millis(2);
/// A slow reply is mostly the upstream's own work, so at most this share of a period is put down to a late arrival.
const MOST_JITTER: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateSettings {
    pub per_second: f64,
    /// The time that it was written for, such as the minute of `600/1m`.
    pub period: Duration,
    pub unit: Unit,
    /// How many may go at once after a quiet time.
    pub burst: u32,
    pub per_tenant: bool,
}

impl RateSettings {
    /// One of so many instances' share.
    pub fn divided(self, instances: u32) -> Self {
        Self {
            per_second: self.per_second / f64::from(instances),
            burst: (self.burst / instances).max(1),
            ..self
        }
    }

    pub fn bucket(&self, now: Instant) -> Bucket {
        let (burst, slack) = (f64::from(self.burst), self.per_second * TIMER_SLACK.as_secs_f64());
        Bucket::new(burst, burst + slack, Refill::PerSecond(self.per_second), now)
    }
}

#[derive(Debug)]
struct Paced {
    bucket: Bucket,
    /// Counts the periods' worth of turns that it has given, and what it has given of the current one.
    round: u64,
    given: f64,
    /// The latest that any call of this round, and of the one before, may have arrived.
    late: [Duration; 2],
}

/// An upstream counts calls as they arrive. So after each period's worth of turns, the next is put off by as much as any
/// of those calls may have been late, and no period holds more than the rate.
#[derive(Debug)]
pub struct ConfiguredRate {
    pub settings: RateSettings,
    owners: Table<Paced>,
    fastest_reply: Duration,
}

impl ConfiguredRate {
    pub fn new(settings: RateSettings) -> Self {
        Self { settings, owners: Table::default(), fastest_reply: Duration::MAX }
    }

    pub fn reconfigure(&mut self, settings: RateSettings, now: Instant) {
        if std::mem::replace(&mut self.settings, settings) != settings {
            let new = self.new_bucket(now);
            for Paced { bucket, .. } in self.owners.values_mut() {
                bucket.fill(now);
                *bucket = Bucket::new(bucket.level.clamp(0.0, new.level), new.size, new.refill, now);
            }
        }
    }

    /// Tenants that find the table full share one bucket.
    pub fn owner(&self, tenant: u64) -> u64 {
        if self.settings.per_tenant && self.owners.has_room_for(tenant) { tenant } else { 0 }
    }

    pub fn bucket(&self, owner: u64) -> Option<&Bucket> {
        Some(&self.owners.get(&owner)?.bucket)
    }

    /// Returns the round that the turn belongs to.
    pub fn take(&mut self, owner: u64, cost: f64, now: Instant) -> u64 {
        let (bucket, RateSettings { per_second, period, .. }) = (self.new_bucket(now), self.settings);
        let is_needed = |Paced { bucket, .. }: &Paced| {
            now < bucket.not_before + period || bucket.ready_at(bucket.size, now).is_some()
        };
        self.owners.sweep(now, |_, paced| is_needed(paced));
        let paced = self.owners.entry(owner).or_insert(Paced {
            bucket,
            round: 0,
            given: 0.0,
            late: Default::default(),
        });
        let round = paced.round;
        paced.bucket.take(cost, now);
        (paced.bucket.not_before, paced.given) = (now, paced.given + cost);
        if paced.given + cost > per_second * period.as_secs_f64() {
            paced.bucket.level -= paced.late[0].as_secs_f64() * per_second;
            (paced.round, paced.given, paced.late) = (round + 1, 0.0, [Duration::ZERO, paced.late[0]]);
        }
        round
    }

    /// The call took `connecting` to leave, and `replying` to be answered.
    pub fn settle(&mut self, owner: u64, round: u64, connecting: Duration, replying: Duration) {
        self.fastest_reply = self.fastest_reply.min(replying);
        // At first, even the fastest reply may have been late.
        let slower = if round == 0 { replying } else { replying - self.fastest_reply };
        let RateSettings { per_second, period, .. } = self.settings;
        let late = connecting.min(period) + slower.min(period.mul_f64(MOST_JITTER));
        let Some(paced) = self.owners.get_mut(&owner) else { return };
        // A reply that comes after its round has ended makes up the difference at once. Any later, it is no use.
        let age = paced.round.wrapping_sub(round) as usize;
        let Some(known) = paced.late.get_mut(age) else { return };
        paced.bucket.level -= late.saturating_sub(*known).as_secs_f64() * per_second * age as f64;
        *known = late.max(*known);
    }

    /// A timer that is late for one call and not for another would bring the two closer, so the period is that much longer.
    fn new_bucket(&self, now: Instant) -> Bucket {
        let RateSettings { per_second, period, .. } = self.settings;
        let per_second = per_second * period.div_duration_f64(period + TIMER_SLACK);
        RateSettings { per_second, ..self.settings }.bucket(now)
    }
}
