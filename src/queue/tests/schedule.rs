use http::Method;
use tokio::time::sleep;

use super::{Depot, keyed, post};
use crate::engine::tests::world::{Answer, secs, simulate, status};
use crate::policy::schedule::Reason;
use crate::queue::{Action, Status};

const ONE_CALL_A_RUN: &str = "retry.max_attempts = 1\ncircuit.enabled = false\n";
const VERIFY: &str =
    "verify = { path = '/find/{$.ref}', settle = '1s', found.status = 200, absent.status = 404 }";

#[test]
fn runs_double_up_to_the_cap_and_then_a_person_is_asked() {
    simulate(async {
        let depot =
            Depot::new(&format!("{ONE_CALL_A_RUN}delivery = {{ cap = '30m', max_runs = 6 }}"), |_| {
                status(500)
            });
        let id = depot.accept(keyed(1)).await;
        let view = depot.after(6500.0, &id).await;
        assert_eq!(
            (view.summary.reason, view.summary.runs, view.attempts.len()),
            (Some(Reason::MaxRuns), 6, 6)
        );
        for (pair, minutes) in depot.world.hits().windows(2).zip([5.0, 10.0, 20.0, 30.0, 30.0]) {
            let gap = (pair[1].at - pair[0].at) / 60.0;
            assert!(
                (minutes * 0.9..=f64::min(minutes * 1.1, 30.0) + 0.01).contains(&gap),
                "{gap} for {minutes}"
            );
        }

        depot.queue.act(&id, requeue(true), None).await.unwrap();
        let view = depot.after(1.0, &id).await;
        assert_eq!((view.summary.status, view.summary.runs, view.attempts.len()), (Status::Queued, 1, 7));
    });
}

#[test]
fn a_named_wait_outranks_the_schedule_and_a_requeue() {
    for code in [429, 503] {
        simulate(async move {
            let depot = Depot::new("", move |hit| {
                status(if hit.at < 1.0 { code } else { 200 }).header("retry-after", 3600)
            });
            let id = depot.accept(post(1)).await;
            sleep(secs(10.0)).await;
            depot.queue.act(&id, requeue(false), None).await.unwrap();
            assert_eq!(depot.after(3595.0, &id).await.summary.status, Status::Delivered);
            assert!(depot.world.hits()[1].at >= 3600.0);
        });
    }
}

#[test]
fn each_dead_end_has_its_reason() {
    const LOST: &str =
        "upstream connect error or disconnect/reset before headers. reset reason: connection termination";
    type Case = (&'static str, bool, fn() -> Answer, Reason, usize);
    let cases: [Case; 9] = [
        ("", true, || status(400), Reason::Permanent, 1),
        ("rules = [{ status = 402, class = 'quota' }]", false, || status(402), Reason::Quota, 1),
        ("", false, || status(500), Reason::Unknown, 1),
        ("delivery.resend_503 = true", false, || status(503).body(LOST), Reason::Unknown, 1),
        ("", false, || status(503), Reason::Unknown, 1),
        (VERIFY, false, || status(503), Reason::Unknown, 1),
        ("idempotency.lifetime = '10m'", true, || status(500), Reason::KeyExpired, 2),
        ("delivery.max_age = '8m'", true, || status(500), Reason::MaxAge, 2),
        ("", false, || status(429).header("retry-after", 90_000), Reason::MaxAge, 1),
    ];
    for (settings, has_key, answer, reason, writes) in cases {
        simulate(async move {
            let script =
                move |hit: &super::Hit| if hit.method == Method::GET { status(403) } else { answer() };
            let depot = Depot::new(&format!("{ONE_CALL_A_RUN}{settings}"), script);
            let id = depot.accept(if has_key { keyed(1) } else { post(1) }).await;
            let view = depot.after(1100.0, &id).await;
            assert_eq!((view.summary.reason, view.attempts.len()), (Some(reason), writes), "{settings}");
            assert_eq!(depot.world.hits().iter().filter(|hit| hit.method == Method::POST).count(), writes);
        });
    }
}

#[test]
fn a_lookup_that_gets_no_answer_is_made_again_in_the_next_run() {
    for (lookup, writes) in [(200, 1), (404, 2)] {
        simulate(async move {
            let depot = Depot::new(VERIFY, move |hit| match hit.method {
                _ if hit.at < 100.0 => status(503),
                Method::GET => status(lookup),
                _ => status(201),
            });
            let id = depot.accept(post(1)).await;
            let view = depot.after(400.0, &id).await;
            assert_eq!((view.summary.status, view.attempts.len()), (Status::Delivered, writes));
        });
    }
}

#[test]
fn only_finished_deliveries_leave_after_the_retention() {
    simulate(async {
        let depot = Depot::new("", |hit| status(if hit.path == "/orders/1" { 200 } else { 400 }));
        let (delivered, refused) = (depot.accept(post(1)).await, depot.accept(post(2)).await);
        assert_eq!(
            depot.after(super::RETENTION as f64 - 10.0, &delivered).await.summary.status,
            Status::Delivered
        );
        assert_eq!(depot.after(20.0, &refused).await.summary.status, Status::NeedsAttention);
        assert!(depot.queue.show(&delivered).await.unwrap().is_none());
        assert_eq!(depot.count(Status::Delivered).await, 0);
    });
}

#[test]
fn the_next_run_keeps_the_wait_that_a_lookup_was_told() {
    simulate(async {
        let depot = Depot::new(&format!("{VERIFY}\ndelivery.base = '1s'"), |hit| match hit.method {
            Method::GET if hit.at < 1.0 => status(503).header("retry-after", 100),
            Method::GET => status(200),
            _ => status(500),
        });
        let id = depot.accept(post(1)).await;
        assert_eq!(depot.after(110.0, &id).await.summary.status, Status::Delivered);
        assert_eq!(Vec::from_iter(depot.world.hits().iter().map(|hit| hit.at.round())), [0.0, 0.0, 100.0]);
    });
}

fn requeue(confirmed: bool) -> crate::queue::ActionRequest {
    crate::queue::ActionRequest { action: Action::Requeue, confirmed, operator: None }
}
