//! Feeds the charts.

use tokio::time::{MissedTickBehavior, interval, timeout};

use super::Console;
use super::words::backlog;
use crate::queue::StatusCounts;
use crate::telemetry::{SAMPLE_INTERVAL, Sample};

pub async fn run(Console { admin, samples, .. }: Console) {
    let mut ticks = interval(SAMPLE_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        let mut counts = None;
        // A store that hangs must not stop the other figures.
        if let Some(queue) = &admin.proxy.queue
            && let Ok(Ok(totals)) = timeout(SAMPLE_INTERVAL / 2, queue.totals(None)).await
        {
            counts = Some(StatusCounts::by_upstream(&totals));
        }
        samples.record(admin.proxy.router().destinations.iter().map(|(name, destination)| {
            let backlog = counts.as_ref().map(|counts| counts.get(name).map_or(0, backlog));
            (name.clone(), Sample { minute: destination.default.metrics.last_minute(), backlog })
        }));
    }
}
