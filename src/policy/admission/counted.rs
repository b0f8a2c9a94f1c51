//! One announced allowance, with the calls that have been counted against it since.

use std::time::{Duration, Instant};

use super::bucket::{Bucket, Refill};
use super::demand::{Demand, Reserve};
use super::obstacle::{Basis, Obstacle};
use super::{LONGEST_WINDOW, QUOTA_PERIOD, SHORTEST_WINDOW, fade};
use crate::policy::allowance::{Allowance, LONGEST_HOLD};
use crate::policy::cost::{Cost, REQUESTS};
use crate::policy::lease::{Lease, Usage};
use crate::policy::{GAIN, Priority, seconds};

/// While an allowance with no known reset looks spent, a background call goes this often to see if it still is.
const RECHECK: Duration = Duration::from_secs(300);
/// Such an allowance is taken to be a day's.
const DAY: Duration = Duration::from_secs(86_400);
/// The share of a window that is given up so as not to call before its reset. It covers the jitter of most networks.
const MOST_LATE: f64 = 0.05;
/// The share of a bucket that is left untouched in case the count is out. It is spared once, and costs no throughput.
const MARGINS: std::ops::RangeInclusive<f64> = 0.01..=0.25;
/// Within those bounds, it is this many times the largest recent error.
const SAFETY: f64 = 1.5;
/// An interactive call whose cost is uncertain is tried while this share of the limit is left.
const WORTH_TRYING: f64 = 0.1;
/// Interactive calls leave the margin to other work if they take less than the first share of the refill, and keep all
/// of it from the second. Otherwise a neighbour with a smaller margin would shut them out.
const PRESSURES: [f64; 2] = [0.3, 0.6];

/// How things stood once a call had been counted.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    pub allowance: u64,
    pub level: f64,
    /// What was taken for it.
    cost: f64,
    /// The totals of [`Counted`] at that time.
    taken: f64,
    corrected: f64,
    lowered: f64,
    /// What was reserved for calls that the upstream may not have charged in full yet.
    unsettled: f64,
    is_shared: bool,
}

/// The call whose reply has an announcement.
#[derive(Clone, Copy)]
pub struct Witness {
    pub number: u64,
    /// When it was granted, and when it went out on a connection.
    pub sent: Instant,
    pub left: Instant,
    /// What other calls have taken that the reply may not show, if this allowance was not being counted yet.
    pub unseen: f64,
    pub mark: Option<Mark>,
}

#[derive(Debug)]
pub struct Counted {
    /// As the latest reply had it.
    pub allowance: Allowance,
    pub size: f64,
    /// For a window that a fleet shares, its size is what this instance has lately got at each reset.
    pub bucket: Bucket,
    pub heard: Instant,
    /// Of the call whose reply that was.
    number: u64,
    resets: Instant,
    /// Unless a limit is stated, only a window that is seen from its start shows the size.
    is_size_known: bool,
    /// The latest call that left something was answered quickly, so waiting for the next reply costs little.
    is_quick: bool,
    last_sent: Instant,
    /// By how much a window has lately fallen for each call: by 1 if it is fixed, and hardly at all if it slides.
    usual_fall: f64,
    /// All that calls have taken, all that replies have changed the level by, and all that they have lowered it by.
    taken: f64,
    corrected: f64,
    lowered: f64,
    /// By how much the count has lately been too high, and the most that it has been within about a minute.
    shortfall: f64,
    margin: f64,
    /// The most that a call has needed beyond its cost within a minute, and when.
    beyond_cost: (f64, Instant),
    /// A call has been refused, so until then interactive ones too must fit with room to spare.
    wary_until: Instant,
    demand: Demand,
}

impl Counted {
    pub fn new(allowance: &Allowance, call: Witness, now: Instant) -> Self {
        let size = allowance.limit.unwrap_or(allowance.remaining + 1.0).max(1.0);
        let period = SHORTEST_WINDOW.max(allowance.reset.unwrap_or(DAY));
        let mut counted = Self {
            allowance: *allowance,
            size,
            bucket: Bucket::new(size, size, Refill::Whole { next: now + period, period }, now),
            heard: now,
            number: 0,
            resets: call.sent,
            is_size_known: false,
            is_quick: false,
            last_sent: now,
            usual_fall: 1.0,
            taken: 0.0,
            corrected: 0.0,
            lowered: 0.0,
            shortfall: 0.0,
            margin: 0.0,
            beyond_cost: (0.0, now),
            wary_until: now,
            demand: Demand::new(now),
        };
        counted.record(allowance, call, now);
        counted
    }

    pub fn cost(&self, costs: &[Cost], priority: Priority, now: Instant) -> f64 {
        let cost = Cost::in_unit(self.allowance.unit, costs);
        match self.allowance.counts_estimate {
            // No wait would make room, so the upstream may as well refuse it now.
            true if cost.estimate > self.size => 0.0,
            true => cost.estimate,
            // A refusal costs it a moment, where a wait for what it turns out not to need may cost a minute.
            false
                if priority == Priority::Interactive
                    && cost.is_provisional
                    && !cost.is_callers
                    && now >= self.wary_until =>
            {
                cost.expected.min(cost.latest).min(WORTH_TRYING * self.size)
            }
            false => cost.expected.min(self.size),
        }
    }

    /// A request that arrives in a window of unknown size does not wait for a slow reply to show it.
    pub fn covers(&self, arrived: Instant) -> bool {
        self.is_size_known || self.is_quick || arrived < self.resets
    }

    pub fn obstacle(
        &mut self,
        cost: f64,
        (priority, reserve): (Priority, Reserve),
        lease: Lease,
        basis: Basis,
        now: Instant,
    ) -> Option<Obstacle> {
        self.bucket.fill(now);
        let (size, need) = (self.size, self.demand.interactive_need(now) + lease.interactive_need);
        let is_costed = self.allowance.unit != REQUESTS;
        let (spared, latest) = match (self.bucket.refill, self.allowance.reset) {
            (_, None) => {
                let need = need.max(self.demand.interactive_in_period());
                (reserve.kept(priority, size, need), Some(self.last_sent + RECHECK))
            }
            (Refill::Whole { next, period }, _) => {
                let time_left = next.saturating_duration_since(now).div_duration_f64(period);
                (reserve.kept_for(priority, size, need, time_left), None)
            }
            _ => {
                let least = if is_costed { MARGINS.start() * size } else { 0.0 };
                let margin = (SAFETY * self.margin * fade(self.heard, now, LONGEST_WINDOW))
                    .clamp(least, MARGINS.end() * size);
                let memory = self.period().max(LONGEST_WINDOW);
                let pressure =
                    self.demand.interactive_in_period() / size * self.period().div_duration_f64(memory);
                let share = match priority == Priority::Interactive && !lease.is_short_for_interactive {
                    true if now >= self.wary_until => 0.0,
                    true => ((pressure - PRESSURES[0]) / (PRESSURES[1] - PRESSURES[0])).clamp(0.0, 1.0),
                    false => 1.0,
                };
                let (beyond_cost, seen) = self.beyond_cost;
                let beyond_cost = if now < seen + LONGEST_WINDOW { beyond_cost } else { 0.0 };
                (share * (margin + beyond_cost) + reserve.kept(priority, size, need), None)
            }
        };
        let ready = self.bucket.ready_at(cost + spared, now)?;
        let ready = Some(latest.map_or(ready, |latest| latest.min(ready))).filter(|ready| now < *ready)?;
        // The count is only an estimate, so someone who is waiting for an answer gets the upstream's own.
        let is_gradual = self.allowance.per_second.is_some();
        if priority == Priority::Interactive && ready > now + LONGEST_HOLD && !(is_gradual && is_costed) {
            return None;
        }
        self.demand.waiting_cost = cost;
        // While calls have to wait, the next is as likely to be refused as the last.
        self.wary_until = if now < self.wary_until { now + LONGEST_WINDOW } else { self.wary_until };
        // What is kept in a window shrinks as time passes, and a margin may too.
        let opens = if latest.is_some() { ready } else { self.bucket.ready_at(cost, now).unwrap_or(now) };
        Some(Obstacle {
            look_again: Some(if opens < ready { ready.min(opens + SHORTEST_WINDOW) } else { ready }),
            // Nobody is turned away for the line's length unless it is known how many go at a reset.
            spacing: Some(if is_costed || !self.is_size_known || !is_gradual && ready > now + LONGEST_HOLD {
                Duration::ZERO
            } else {
                self.bucket.spacing(cost)
            }),
            is_quota: latest.is_some() || opens >= now + QUOTA_PERIOD,
            ..Obstacle::stop(basis, opens)
        })
    }

    /// Other instances are spending meanwhile, in proportion to their leases, so a call counts for theirs too.
    pub fn take(
        &mut self,
        cost: f64,
        unsettled: f64,
        priority: Priority,
        lease: Lease,
        now: Instant,
    ) -> Mark {
        let size = self.size;
        let is_scaled = priority != Priority::Interactive || lease.is_short_for_interactive;
        let scale = if is_scaled && self.allowance.per_second.is_some() {
            size / lease.allowed.max(1.0)
        } else {
            1.0
        };
        let scaled = (cost * scale.max(1.0)).min(size);
        self.bucket.take(scaled, now);
        if self.allowance.per_second.is_none() {
            self.bucket.level = self.bucket.level.max(0.0);
        }
        self.demand.record(cost, priority, self.period(), now);
        (self.taken, self.last_sent) = (self.taken + scaled, now);
        Mark {
            allowance: self.allowance.id,
            level: self.bucket.level,
            cost,
            taken: self.taken,
            corrected: self.corrected,
            lowered: self.lowered,
            unsettled: if self.allowance.counts_estimate { 0.0 } else { unsettled },
            is_shared: lease.is_shared,
        }
    }

    /// Takes what a call really cost.
    pub fn settle(&mut self, mark: &Mark, actual: f64, now: Instant) {
        if !self.allowance.counts_estimate && self.allowance.per_second.is_some() {
            self.bucket.fill(now);
            // Replies since may have shown already that it cost more.
            let shown = (actual - mark.cost).min(self.lowered - mark.lowered).max(0.0);
            self.bucket.level =
                (self.bucket.level + mark.cost - actual + shown).clamp(-self.bucket.size, self.bucket.size);
            self.margin = self.margin.max(actual - mark.cost);
        }
    }

    /// A call was refused although it had been counted as fitting, so more is left untouched from now on.
    pub fn record_refusal(&mut self, cost: f64, wait: Duration) {
        let needed = self.allowance.remaining + wait.as_secs_f64() * self.allowance.per_second.unwrap_or(0.0);
        (self.margin, self.wary_until) = (self.margin.max(needed - cost), self.heard + LONGEST_WINDOW);
    }

    pub fn record(&mut self, allowance: &Allowance, call: Witness, now: Instant) {
        // A slow call brings the figures of its start. They still show the size, which a quick refusal does not.
        if call.number <= self.number {
            if allowance.limit.is_none() {
                let more = (allowance.remaining + 1.0 - self.size).max(0.0);
                (self.size, self.bucket.size) = (self.size + more, self.bucket.size + more);
            }
            return;
        }
        self.bucket.fill(now);
        self.size = allowance.limit.unwrap_or(self.size.max(allowance.remaining + 1.0)).max(1.0);
        self.is_size_known |= allowance.limit.is_some()
            || allowance.per_second.is_some()
            || (self.number > 0 && call.sent >= self.resets);
        if allowance.remaining >= 1.0 {
            self.is_quick = now < call.sent + SHORTEST_WINDOW;
        }
        match allowance.per_second {
            Some(rate) => self.record_level(allowance, rate, call, now),
            None => self.record_window(allowance, call, now),
        }
        (self.allowance, self.number, self.heard) = (*allowance, call.number, now);
    }

    /// The reply says what was left at the call's start. So the count is now out by as much as it was then, less what
    /// other replies have corrected since.
    fn record_level(&mut self, allowance: &Allowance, rate: f64, call: Witness, now: Instant) {
        self.bucket.size = self.size;
        let took = now.saturating_duration_since(call.sent);
        let is_first = self.number == 0 || self.allowance.per_second.is_none();
        let regained = allowance.remaining + rate * took.as_secs_f64();
        let error = match call.mark.filter(|_| !is_first) {
            None => regained.min(self.size) - call.unseen - self.bucket.level,
            Some(mark) => {
                let error = allowance.remaining - (mark.level + self.corrected - mark.corrected);
                // What the upstream has yet to charge is no room.
                let error = error.min(0.0).max(error - mark.unsettled);
                // A neighbour's calls go unseen for as long as a reply takes, so the memory is longer than that.
                let memory = (2 * took).max(5 * SHORTEST_WINDOW);
                self.shortfall = (self.shortfall * fade(self.heard, now, memory) - error).max(0.0);
                error
            }
        };
        if let Some(beyond) = allowance.needed.zip(call.mark).map(|(needed, mark)| needed - mark.cost)
            && (beyond >= self.beyond_cost.0 * (1.0 - MARGINS.end())
                || now >= self.beyond_cost.1 + LONGEST_WINDOW)
        {
            self.beyond_cost = (beyond.max(0.0), now);
        }
        self.margin = (self.margin * fade(self.heard, now, LONGEST_WINDOW)).max(self.shortfall);
        let level = (self.bucket.level + error).clamp(-self.bucket.size, self.bucket.size);
        self.corrected += level - self.bucket.level;
        self.lowered += (self.bucket.level - level).max(0.0);
        self.bucket = Bucket::new(level, self.bucket.size, Refill::PerSecond(rate), now);
    }

    fn record_window(&mut self, allowance: &Allowance, call: Witness, now: Instant) {
        let (remaining, reset) = (allowance.remaining, allowance.reset.unwrap_or(DAY));
        let period = match self.bucket.refill {
            Refill::Whole { period, .. } => period.max(reset),
            _ => SHORTEST_WINDOW.max(reset),
        };
        let shared = call.mark.filter(|mark| mark.is_shared);
        // The upstream may have read its clock only as it replied.
        let most_late = match shared {
            // The first call is the likeliest to have been late, and allowing more for it costs only once.
            _ if self.number == 0 => SHORTEST_WINDOW,
            // With rounded resets this adds up from window to window, and instances that drift apart misjudge their parts.
            Some(_) if reset.subsec_nanos() == 0 => Duration::ZERO,
            _ => period.mul_f64(MOST_LATE),
        };
        let (mut resets, mut fall) = (now.min(call.left + most_late) + reset, 1.0);
        if call.sent < self.resets && allowance.reset.is_some() {
            // What has not been falling by one for each call is being refilled meanwhile.
            fall = ((self.allowance.remaining - remaining) / (call.number - self.number) as f64)
                .clamp(-1.0, 1.0);
            self.usual_fall += GAIN * (fall - self.usual_fall);
            // Resets are often rounded up to a second, so within one window the earliest is nearest the truth.
            resets = if fall > 0.0 { resets.min(self.resets) } else { resets };
        }
        if remaining < 1.0 {
            self.wary_until = now + LONGEST_WINDOW;
        }
        // Two replies say little, and a needless stop ends in a burst, which does empty a sliding window.
        let fall = if now < self.wary_until { fall } else { fall.min(self.usual_fall) }.max(0.0);
        // A lone instance counts on all of it, since a window that slides shows less than it goes on to give.
        let error =
            shared.map_or(self.size, |mark| remaining - (mark.level + self.corrected - mark.corrected));
        let regained = (self.bucket.size + error).clamp(1.0, self.size);
        (self.corrected, self.bucket.size) = (self.corrected + regained - self.bucket.size, regained);
        // If its window has ended since, it says nothing of the present one.
        if now < resets {
            let later = call.mark.map_or(call.unseen, |mark| self.taken - mark.taken);
            let refill = Refill::Whole { next: resets, period };
            self.bucket = Bucket::new((remaining - later * fall).max(0.0), self.bucket.size, refill, now);
        }
        self.resets = resets;
    }

    /// The time in which it refills from empty.
    pub fn period(&self) -> Duration {
        match self.bucket.refill {
            Refill::Whole { period, .. } => period,
            _ => seconds(self.bucket.size / self.allowance.per_second.unwrap_or(1.0)),
        }
    }

    /// Until then, what it says is still worth knowing.
    pub fn matters_until(&self) -> Instant {
        let is_distant = self.allowance.per_second.is_none();
        (self.heard + LONGEST_WINDOW).max(if is_distant { self.resets } else { self.heard })
    }

    /// `waiting` counts all that wait for it, and the interactive ones among them.
    pub fn usage(&self, waiting: [usize; 2], now: Instant) -> Usage {
        let (rates, period) = (self.demand.rates(now), self.period());
        let [wanted, interactive] = [0, 1]
            .map(|kind| rates[kind] * period.as_secs_f64() + waiting[kind] as f64 * self.demand.waiting_cost);
        let interactive_need = self.demand.interactive_need(now);
        Usage {
            amount: self.size,
            period,
            wanted,
            interactive,
            interactive_need,
            per_second: rates[0],
            ..Usage::default()
        }
    }
}
