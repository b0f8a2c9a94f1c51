use std::collections::BTreeSet;

use tokio::time::sleep;

use super::{Depot, keyed, post};
use crate::engine::tests::world::{hang, secs, simulate, status};
use crate::policy::schedule::Reason;
use crate::queue::Status;

const RESEND: &str = "delivery.resend_503 = true";

#[test]
fn with_resend_503_plain_posts_outlast_minutes_of_503_and_arrive_once() {
    for items in [1, 3, 200] {
        simulate(async move {
            let depot = Depot::new(RESEND, |hit| status(if hit.at < 480.0 { 503 } else { 201 }));
            for number in 0..items {
                depot.accept(post(number)).await;
            }
            sleep(secs(1100.0)).await;
            assert_eq!(depot.count(Status::Delivered).await, items as i64);
            assert_eq!(depot.world.hits().iter().filter(|hit| hit.at >= 480.0).count(), items);
        });
    }
}

#[test]
fn an_hour_of_timeouts_and_504s_costs_few_calls_and_no_runs() {
    for hanging_in_ten in [0, 5, 10] {
        simulate(async move {
            let mut calls = 0;
            let depot = Depot::new("", move |hit| {
                calls += 1;
                match hit.at < 3600.0 {
                    true if calls % 10 < hanging_in_ten => hang(),
                    true => status(504).after(0.2),
                    false => status(201).after(0.2),
                }
            });
            for number in 0..1000 {
                depot.accept(keyed(number)).await;
            }
            sleep(secs(3600.0)).await;
            let calls = depot.world.hits().len();
            assert!(calls <= 250, "{calls} calls");
            assert_eq!(depot.count(Status::NeedsAttention).await, 0);
            assert!(depot.world.metric(r#"retryd_oldest_queued_seconds{upstream="api"}"#) > 3598.0);

            sleep(secs(120.0)).await;
            assert_eq!(depot.count(Status::Delivered).await, 1000);
            let arrivals = depot.world.hits().split_off(calls);
            assert_eq!(BTreeSet::from_iter(arrivals.iter().map(|hit| &hit.path)).len(), arrivals.len());
        });
    }
}

#[test]
fn a_delivery_that_failed_before_the_circuit_opened_falls_due_when_the_host_recovers() {
    simulate(async {
        let depot = Depot::new("delivery.base = '1h'", |hit| status(if hit.at < 100.0 { 500 } else { 200 }));
        let early = depot.accept(keyed(0)).await;
        assert_eq!(depot.after(30.0, &early).await.summary.runs, 1);
        for number in 1..20 {
            depot.accept(keyed(number)).await;
        }
        assert_eq!(depot.after(90.0, &early).await.summary.status, Status::Delivered);
    });
}

#[test]
fn only_a_prompt_503_is_taken_for_a_refusal() {
    for (latency, reason, sends) in [(0.5, None, 2), (5.0, Some(Reason::Unknown), 1)] {
        simulate(async move {
            let depot =
                Depot::new(
                    RESEND,
                    move |hit| if hit.at < 0.1 { status(503).after(latency) } else { status(201) },
                );
            let id = depot.accept(post(0)).await;
            let summary = depot.after(600.0, &id).await.summary;
            assert_eq!((summary.reason, depot.world.hits().len()), (reason, sends));
        });
    }
}

#[test]
fn probes_count_towards_the_sends_of_a_plain_post_and_do_not_use_them_up_in_minutes() {
    simulate(async {
        let depot =
            Depot::new(&format!("{RESEND}\ncircuit.failures = 1\ndelivery.max_runs = 3"), |_| status(503));
        let id = depot.accept(post(0)).await;

        assert_eq!(depot.after(1800.0, &id).await.summary.status, Status::Queued);
        assert_eq!(depot.after(7200.0, &id).await.summary.reason, Some(Reason::MaxRuns));
        assert_eq!(depot.world.hits().len(), 3 * 4);
    });
}
