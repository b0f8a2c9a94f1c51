//! Refuses a run that would not finish in reasonable time or memory.

use std::time::Duration;

use anyhow::ensure;

use super::scenario::Scenario;
use super::traffic::{CallerGroup, Traffic};
use crate::config::Policy;

const MOST_REQUESTS: u64 = 10_000_000;
/// Each is a row in memory, and costs many times as much as a direct request.
const MOST_QUEUED: u64 = 500_000;
const MOST_CALLS: u64 = 200_000_000;
const MOST_AT_ONCE: u64 = 200_000;
/// The queue's chores run twice a second, with or without traffic.
const MOST_QUEUE_DAYS: u64 = 7;

/// `policies` are those that the traffic will meet.
pub fn check(scenario: &Scenario, policies: &[&Policy], queueing: bool) -> anyhow::Result<()> {
    let traffic = &scenario.traffic;
    let (requests, remedy) = (traffic.requests(), "Lower --rate or --duration");
    let (most, kind) = if queueing { (MOST_QUEUED, " with the queue") } else { (MOST_REQUESTS, "") };
    ensure!(requests <= most, "the run is too large: {requests} requests, of at most {most}{kind}. {remedy}");
    for policy in policies {
        let length = traffic.duration + scenario.drain + policy.timeouts.total;
        ensure!(
            !queueing || length.as_secs() <= MOST_QUEUE_DAYS * 86_400,
            "the run is too large: with the queue, --duration, --drain and timeouts.total may add up to \
             {MOST_QUEUE_DAYS} days"
        );
        let runs = if queueing { policy.delivery.schedule.max_runs } else { 1 };
        let calls = requests.saturating_mul(u64::from(policy.retry.max_attempts) * u64::from(runs));
        ensure!(
            calls <= MOST_CALLS,
            "the run is too large: up to {calls} calls, of at most {MOST_CALLS}. \
             {remedy}, or the policy's attempts and runs"
        );
        check_at_once(traffic, policy.timeouts.total)?;
    }
    Ok(())
}

/// `longest` is how long a caller who never hangs up can be kept waiting.
pub fn check_at_once(traffic: &Traffic, longest: Duration) -> anyhow::Result<()> {
    let present = |group: &CallerGroup| {
        let stay = group.patience.map_or(longest, |patience| patience.most.min(longest));
        group.requests().min((group.per_second * stay.as_secs_f64()) as u64)
    };
    let at_once: u64 = traffic.groups.iter().map(present).sum();
    ensure!(
        at_once <= MOST_AT_ONCE,
        "the run is too large: up to {at_once} callers at once, of at most {MOST_AT_ONCE}. \
         Lower --rate, --duration or --patience"
    );
    Ok(())
}
