//! One upstream's counts over the last minute.

use std::time::Duration;

use tokio::time::Instant;

use super::calls::LastCall;

const SLICE: Duration = Duration::from_secs(2);
const SLICES: usize = 30;

#[derive(Clone, Copy, Default)]
pub struct MinuteCounts {
    pub requests: u64,
    pub ended_well: u64,
    pub attempts: u64,
    pub first_attempts: u64,
    /// The attempts that tell of the upstream, and those of them that it accepted.
    pub calls: u64,
    pub accepted_calls: u64,
}

impl MinuteCounts {
    pub fn amplification(&self) -> f64 {
        self.attempts.max(1) as f64 / self.first_attempts.max(1) as f64
    }

    pub fn accepted_ratio(&self) -> f64 {
        if self.requests == 0 { 1.0 } else { self.ended_well as f64 / self.requests as f64 }
    }

    pub fn accepted_calls_ratio(&self) -> Option<f64> {
        (self.calls > 0).then(|| self.accepted_calls as f64 / self.calls as f64)
    }
}

pub struct Minute {
    epoch: Instant,
    /// Each with the number of the slice that it holds.
    slices: [(u64, MinuteCounts); SLICES],
    /// It may be older than the minute. It is kept here so that a call takes one lock.
    pub last_call: Option<LastCall>,
}

impl Minute {
    pub fn new(epoch: Instant) -> Self {
        Self { epoch, slices: [(0, MinuteCounts::default()); SLICES], last_call: None }
    }

    pub fn at(&mut self, now: Instant) -> &mut MinuteCounts {
        let number = self.slice_number(now);
        let slice = &mut self.slices[number as usize % SLICES];
        if slice.0 != number {
            *slice = (number, MinuteCounts::default());
        }
        &mut slice.1
    }

    pub fn total(&self, now: Instant) -> MinuteCounts {
        let current = self.slice_number(now);
        let live = self.slices.iter().filter(|(number, _)| number + SLICES as u64 > current);
        live.fold(MinuteCounts::default(), |total, (_, counts)| MinuteCounts {
            requests: total.requests + counts.requests,
            ended_well: total.ended_well + counts.ended_well,
            attempts: total.attempts + counts.attempts,
            first_attempts: total.first_attempts + counts.first_attempts,
            calls: total.calls + counts.calls,
            accepted_calls: total.accepted_calls + counts.accepted_calls,
        })
    }

    fn slice_number(&self, now: Instant) -> u64 {
        now.saturating_duration_since(self.epoch).as_secs() / SLICE.as_secs()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_last_for_a_minute_and_idle_ratios_are_one() {
        let start = Instant::now();
        let after = |seconds| start + Duration::from_secs(seconds);
        let mut minute = Minute::new(start);
        *minute.at(after(1)) = MinuteCounts {
            requests: 4,
            ended_well: 3,
            attempts: 6,
            first_attempts: 4,
            ..MinuteCounts::default()
        };
        let (recent, old) = (minute.total(after(59)), minute.total(after(61)));
        assert_eq!((recent.amplification(), recent.accepted_ratio()), (1.5, 0.75));
        assert_eq!((old.amplification(), old.accepted_ratio()), (1.0, 1.0));
        assert_eq!(minute.at(after(61)).requests, 0);
    }
}
