//! How long guesses may hold first attempts. No guess knows how long a caller will stay, or whether a burst will end, so
//! holds are cut back as soon as they cost callers.

use std::time::{Duration, Instant};

use super::table::Table;

/// Of the requests being held, this share may be lost, as some callers hang up whatever retryd does.
const TOLERATED: f64 = 0.05;
/// Holds stay cut back for this many requests after each that is lost, which keeps the losses to 1%.
const REQUESTS_FOR_A_LOSS: f64 = 100.0;
/// In an overload, those still held leave this much faster than they came. More could bring a ban or a collapse.
const CATCH_UP: f64 = 0.1;
/// Holds end this share of a caller's patience early.
const SPARE: f64 = 0.1;
/// Each cut has the whole line asked again, so it waits until it is of this share.
const SMALLEST_CUT: f64 = 0.02;
/// However many were lost, holds are tried again after this long.
const MEMORY: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, Default)]
pub struct Cutback {
    /// What callers have shown that they can bear.
    longest: Option<Duration>,
    /// When holds began to run out, which shows an overload and no burst, and how long they then were.
    pub overload: Option<(Instant, Duration)>,
}

impl Cutback {
    /// When the hold on a request that `arrived` then must end.
    pub fn release(&self, arrived: Instant) -> Option<Instant> {
        let dwindling = self.overload.map(|(since, held)| {
            since + (arrived + held).saturating_duration_since(since).div_f64(1.0 + CATCH_UP)
        });
        dwindling.into_iter().chain(self.longest.map(|longest| arrived + longest)).min()
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Loss {
    /// The caller left unserved, and could have borne a hold of this length.
    Left(Duration),
    /// A hold of this length ended before the request's turn came.
    RanOut(Duration),
}

impl Loss {
    /// Of a caller who left after `stay`. It needs time for a reply too, which usually takes `latency`.
    pub fn left_after(stay: Duration, latency: Duration) -> Self {
        Self::Left(stay.mul_f64(1.0 - SPARE).saturating_sub(2 * latency).max(stay / 2))
    }
}

#[derive(Debug)]
struct Account {
    /// Requests that a guess has held, and that have not ended.
    held: u32,
    lost: f64,
    /// The callers who have left since holds were last cut, and how long the latest request was held.
    left: f64,
    latest_hold: Duration,
    cutback: Cutback,
    last_loss: Instant,
}

impl Account {
    /// All who have been held longer leave at once. So a cut is of the share of the line that has left, and lets about as
    /// many go. True if it was made.
    fn cut_towards(&mut self, bearable: Duration) -> bool {
        self.left += 1.0;
        let share = (self.left / f64::from(self.held)).min(1.0);
        if share < SMALLEST_CUT || self.cutback.longest.is_some_and(|longest| longest <= bearable) {
            return false;
        }
        let shorter = self.cutback.longest.unwrap_or(self.latest_hold).mul_f64(1.0 - share);
        (self.cutback.longest, self.left) = (Some(shorter.max(bearable)), 0.0);
        true
    }
}

/// Each scope has its own account, so that one's overload does not stop another's holds.
#[derive(Debug, Default)]
pub struct Holds(Table<Account>);

impl Holds {
    pub fn cutback(&self, owner: u64) -> Cutback {
        self.0.get(&owner).map(|account| account.cutback).unwrap_or_default()
    }

    pub fn count(&self, owner: u64) -> u32 {
        self.0.get(&owner).map_or(0, |account| account.held)
    }

    pub fn begin(&mut self, owner: u64, now: Instant) {
        let new = || Account {
            held: 0,
            lost: 0.0,
            left: 0.0,
            latest_hold: Duration::ZERO,
            cutback: Cutback::default(),
            last_loss: now,
        };
        self.0.get_or_add(owner, new).into_iter().for_each(|account| account.held += 1);
    }

    pub fn end(&mut self, owner: u64) {
        self.0.entry(owner).and_modify(|account| account.held = account.held.saturating_sub(1));
    }

    /// True if holds now end sooner.
    pub fn record_loss(&mut self, owner: u64, loss: Loss, now: Instant) -> bool {
        let Some(account) = self.0.get_mut(&owner) else { return false };
        (account.lost, account.last_loss) = (account.lost + 1.0, now);
        match loss {
            _ if account.lost <= TOLERATED * f64::from(account.held) => false,
            Loss::Left(bearable) => account.cut_towards(bearable),
            Loss::RanOut(_) if account.cutback.overload.is_some() => false,
            Loss::RanOut(hold) => {
                account.cutback.overload = Some((now, hold));
                true
            }
        }
    }

    pub fn record_request(&mut self, owner: u64, arrived: Instant, now: Instant) {
        if let Some(account) = self.0.get_mut(&owner) {
            account.latest_hold = now.saturating_duration_since(arrived);
            account.lost = (account.lost - 1.0 / REQUESTS_FOR_A_LOSS).max(0.0);
        }
        self.0.sweep(now, |_, account| {
            if account.lost == 0.0 || now >= account.last_loss + MEMORY {
                (account.lost, account.cutback) = Default::default();
            }
            account.held > 0 || account.lost > 0.0
        });
    }
}
