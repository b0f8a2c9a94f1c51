use tokio::time::sleep;

use super::{Depot, post};
use crate::engine::History;
use crate::engine::tests::world::{secs, simulate, status};
use crate::queue::{DeliveryOptions, Hold, Status};

#[test]
fn no_attempt_starts_once_a_pause_is_confirmed() {
    for hold in [Hold::Upstream("api".to_owned()), Hold::Batch("june".to_owned())] {
        // Runs wait at the gate, for a named time, or for so short a time that only the store can stop them.
        for (settings, wait) in
            [("limits.rate = '1/s'", None), ("", Some(5.0)), ("limits.rate = '20/s'", None)]
        {
            let hold = hold.clone();
            simulate(async move {
                let depot = Depot::new(settings, move |hit| match wait {
                    Some(wait) if hit.at < 2.0 => status(503).header("retry-after", wait),
                    _ => status(201),
                });
                let target = &depot.world.destinations["api"].default;
                let options =
                    DeliveryOptions { batch: Some("june".to_owned()), ..DeliveryOptions::default() };
                for number in 0..60 {
                    depot
                        .queue
                        .accept(None, target, &post(number), &options, History::default())
                        .await
                        .unwrap();
                }
                sleep(secs(2.13)).await;
                assert!(depot.count(Status::Sending).await > 0);

                // Straight to the store, as another instance's pause arrives.
                depot.queue.store.set_hold(hold.clone(), true).await.unwrap();
                let sent = depot.world.hits().len();

                sleep(secs(1.0)).await;
                assert_eq!(depot.count(Status::Sending).await, 0);
                sleep(secs(100.0)).await;
                assert_eq!(depot.world.hits().len(), sent, "{settings}");
                depot.queue.set_paused(hold, false).await.unwrap();
                sleep(secs(100.0)).await;
                assert_eq!(depot.count(Status::Delivered).await, 60);
            });
        }
    }
}
