//! Each named caller's `rate`, over all upstreams together.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep_until;

use super::gate::now;
use crate::config::Caller;
use crate::policy::admission::{Bucket, RateSettings};

#[derive(Default)]
pub struct CallerRates {
    /// Those who wait have taken their turns already, so a level can be below zero.
    buckets: Mutex<BTreeMap<u64, (RateSettings, Bucket)>>,
    instances: AtomicU32,
}

/// Gives a turn back if its caller hangs up before it comes.
struct BookedTurn<'a> {
    rates: &'a CallerRates,
    caller: u64,
    unused: f64,
}

impl CallerRates {
    pub fn divide(&self, instances: u32) {
        self.instances.store(instances, Ordering::Relaxed);
    }

    /// Fails at once if the turn is more than `patience` away, with the time until it is not.
    pub async fn await_turn(&self, caller: &Caller, patience: Duration) -> Result<(), Duration> {
        let Some(rate) = caller.rate else { return Ok(()) };
        let (share, now) = (rate.divided(self.instances.load(Ordering::Relaxed).max(1)), now());
        let turn = {
            let mut all = self.buckets.lock();
            let known = all.get(&caller.share.caller).filter(|(known, _)| *known == share);
            let mut bucket = known.map_or(share.bucket(now), |(_, bucket)| *bucket);
            let turn = bucket.ready_at(1.0, now);
            if let Some(late) = turn.filter(|turn| *turn > now + patience) {
                return Err(late - now - patience);
            }
            bucket.take(1.0, now);
            all.insert(caller.share.caller, (share, bucket));
            turn
        };
        if let Some(turn) = turn {
            let mut booked = BookedTurn { rates: self, caller: caller.share.caller, unused: 1.0 };
            sleep_until(turn.into()).await;
            booked.unused = 0.0;
        }
        Ok(())
    }
}

impl Drop for BookedTurn<'_> {
    fn drop(&mut self) {
        self.rates.buckets.lock().entry(self.caller).and_modify(|(_, bucket)| bucket.level += self.unused);
    }
}
