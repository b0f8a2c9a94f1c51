//! Each upstream's last hour, as samples of figures that are kept anyway.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use parking_lot::Mutex;

use super::minute::MinuteCounts;

pub const SAMPLE_INTERVAL: Duration = Duration::from_secs(5);
const KEPT: usize = 3600 / SAMPLE_INTERVAL.as_secs() as usize + 1;

#[derive(Clone, Copy)]
pub struct Sample {
    /// The minute before it.
    pub minute: MinuteCounts,
    /// Deliveries still being tried. `None` while the queue is off or cannot be read.
    pub backlog: Option<i64>,
}

#[derive(Default)]
pub struct Samples(Mutex<BTreeMap<String, VecDeque<Sample>>>);

impl Samples {
    /// Takes a sample of every upstream. One that is left out is forgotten.
    pub fn record(&self, samples: impl IntoIterator<Item = (String, Sample)>) {
        let mut upstreams = self.0.lock();
        let mut earlier = std::mem::take(&mut *upstreams);
        for (name, sample) in samples {
            let mut kept = earlier.remove(&name).unwrap_or_default();
            if kept.len() == KEPT {
                kept.pop_front();
            }
            kept.push_back(sample);
            upstreams.insert(name, kept);
        }
    }

    /// Oldest first.
    pub fn of(&self, upstream: &str) -> Vec<Sample> {
        self.0.lock().get(upstream).into_iter().flatten().copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_is_kept_of_the_upstreams_that_remain() {
        let sample =
            |name: &str, n| (name.to_owned(), Sample { minute: MinuteCounts::default(), backlog: Some(n) });
        let history = Samples::default();
        (0..1000).for_each(|n| history.record([sample("kept", n), sample("removed", n)]));
        history.record([sample("kept", 1000)]);
        let kept = history.of("kept");
        assert_eq!((kept.len(), kept[0].backlog, kept[720].backlog), (721, Some(280), Some(1000)));
        assert!(history.of("removed").is_empty());
    }
}
