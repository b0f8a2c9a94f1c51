//! What has been taken of a limit within its period, so that no stretch of that length holds more.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// Calls that are closer than this share of the period are kept as one, which bounds the list and costs under 1%.
const PARTS: u32 = 128;

#[derive(Clone, Copy, Debug)]
struct Entry {
    first_sent: Instant,
    expires: Instant,
    amount: f64,
}

#[derive(Debug, Default)]
pub struct Window(VecDeque<Entry>);

impl Window {
    /// Each part that still counts, with the time when it no longer will.
    pub fn parts(&self, now: Instant) -> impl Iterator<Item = (Instant, f64)> {
        self.0.iter().filter(move |entry| now < entry.expires).map(|entry| (entry.expires, entry.amount))
    }

    pub fn used(&self, now: Instant) -> f64 {
        self.parts(now).map(|(_, amount)| amount).sum()
    }

    /// When it will hold no more than `most`. `None` if it does now, or is empty.
    pub fn falls_to(&self, most: f64, now: Instant) -> Option<Instant> {
        let mut used = Some(self.used(now)).filter(|used| *used > most)?;
        // A call that was late counts for longer than the next.
        let (mut parts, mut latest) = (Vec::from_iter(self.parts(now)), None);
        parts.sort_by_key(|(expires, _)| *expires);
        for (expires, amount) in parts {
            if used <= most {
                break;
            }
            (used, latest) = (used - amount, Some(expires));
        }
        latest
    }

    pub fn add(&mut self, amount: f64, lasts: Duration, now: Instant) {
        while self.0.pop_front_if(|entry| entry.expires <= now).is_some() {}
        match self.0.back_mut().filter(|last| now < last.first_sent + lasts / PARTS) {
            Some(last) => (last.amount, last.expires) = (last.amount + amount, last.expires.max(now + lasts)),
            None => self.0.push_back(Entry { first_sent: now, expires: now + lasts, amount }),
        }
    }

    /// Changes what the call that was sent then has taken, and has it count until `expires` at least.
    pub fn amend(&mut self, sent: Instant, change: f64, expires: Instant) {
        let index = self.0.partition_point(|entry| entry.first_sent <= sent).checked_sub(1);
        if let Some(entry) = index.and_then(|index| self.0.get_mut(index)) {
            (entry.amount, entry.expires) = ((entry.amount + change).max(0.0), entry.expires.max(expires));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_comes_with_the_first_call_to_expire_though_an_earlier_one_was_late() {
        let (start, mut window) = (Instant::now(), Window::default());
        let after = |millis| start + Duration::from_millis(millis);
        [0, 20].into_iter().for_each(|sent| window.add(1.0, Duration::from_secs(1), after(sent)));
        window.amend(start, 0.0, after(1050));

        let falls = [2.0, 1.0, 0.0].map(|most| window.falls_to(most, after(500)));
        assert_eq!(falls, [None, Some(after(1020)), Some(after(1050))]);
    }
}
