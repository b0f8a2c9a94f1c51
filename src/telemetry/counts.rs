//! The counts that every request adds to. They lie inside their route's or upstream's own memory and become series only
//! for a scrape, since a series of the library's takes most of a KiB in several places.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use prometheus::proto::{Bucket, Counter, Histogram, LabelPair, Metric};

pub const SECONDS: [f64; 14] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0];

/// The series of a scrape, by family.
#[derive(Default)]
pub struct Series {
    pub requests: Vec<Metric>,
    pub attempts: Vec<Metric>,
    pub saved: Vec<Metric>,
    pub caller_retries: Vec<Metric>,
    pub broken_replies: Vec<Metric>,
    pub request_duration: Vec<Metric>,
    pub attempt_duration: Vec<Metric>,
}

#[derive(Default)]
pub struct Durations {
    total_micros: AtomicU64,
    /// By the first of [`SECONDS`] that they do not exceed. The last has the rest.
    counts: [AtomicU64; SECONDS.len() + 1],
}

impl Durations {
    pub fn record(&self, took: Duration) {
        let seconds = took.as_secs_f64();
        self.counts[SECONDS.partition_point(|bound| *bound < seconds)].fetch_add(1, Relaxed);
        self.total_micros.fetch_add(took.as_micros() as u64, Relaxed);
    }

    /// `None` while there are none.
    pub fn series(&self, upstream: &str) -> Option<Metric> {
        let (mut count, mut buckets) = (0, Vec::new());
        for (own, bound) in self.counts.iter().zip(SECONDS) {
            let mut bucket = Bucket::default();
            count += own.load(Relaxed);
            bucket.set_cumulative_count(count);
            bucket.set_upper_bound(bound);
            buckets.push(bucket);
        }
        count += self.counts[SECONDS.len()].load(Relaxed);
        let (mut series, mut histogram) = (labelled(&[("upstream", upstream)]), Histogram::default());
        histogram.set_sample_count(count);
        histogram.set_sample_sum(Duration::from_micros(self.total_micros.load(Relaxed)).as_secs_f64());
        histogram.set_bucket(buckets);
        series.set_histogram(histogram);
        (count > 0).then_some(series)
    }
}

/// `labels` are in order of name.
pub fn counter_series(labels: &[(&str, &str)], count: u64) -> Metric {
    let (mut series, mut counter) = (labelled(labels), Counter::default());
    counter.set_value(count as f64);
    series.set_counter(counter);
    series
}

fn labelled(labels: &[(&str, &str)]) -> Metric {
    let pair = |&(name, value): &(&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.to_owned());
        pair.set_value(value.to_owned());
        pair
    };
    Metric::from_label(labels.iter().map(pair).collect())
}
