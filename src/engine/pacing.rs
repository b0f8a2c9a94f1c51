//! Each named caller's `rate`, over all upstreams together.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::config::Caller;
use crate::policy::rate::RateSettings;
use crate::policy::seconds;

#[derive(Default)]
pub struct CallerRates {
    /// When each caller's next turn is due, at the rate that it then had.
    due: Mutex<BTreeMap<u64, (RateSettings, Instant)>>,
    instances: AtomicU32,
}

/// Gives a turn back if its caller hangs up before it comes.
struct BookedTurn<'a> {
    rates: &'a CallerRates,
    caller: u64,
    unused: Duration,
}

impl CallerRates {
    pub fn divide(&self, instances: u32) {
        self.instances.store(instances, Ordering::Relaxed);
    }

    /// Fails at once if the turn is more than `patience` away, with the time until it is not.
    pub async fn await_turn(&self, caller: &Caller, patience: Duration) -> Result<(), Duration> {
        let Some(rate) = caller.rate else { return Ok(()) };
        let (share, now) = (rate.divided(self.instances.load(Ordering::Relaxed).max(1)), Instant::now());
        let interval = seconds(1.0 / share.per_second);
        let wait = {
            let mut all = self.due.lock();
            let known = all.get(&caller.share.caller).filter(|(known, _)| *known == rate);
            let due = known.map_or(now, |(_, due)| now.max(*due));
            let wait = (due - now).saturating_sub(interval.saturating_mul(share.burst - 1));
            if wait > patience {
                return Err(wait - patience);
            }
            all.insert(caller.share.caller, (rate, due + interval));
            wait
        };
        if !wait.is_zero() {
            let mut reservation = BookedTurn { rates: self, caller: caller.share.caller, unused: interval };
            sleep_until(now + wait).await;
            reservation.unused = Duration::ZERO;
        }
        Ok(())
    }
}

impl Drop for BookedTurn<'_> {
    fn drop(&mut self) {
        if let Some((_, due)) = self.rates.due.lock().get_mut(&self.caller) {
            *due = due.checked_sub(self.unused).unwrap_or(*due);
        }
    }
}
