//! Connections that close as a request takes them.

use std::cell::Cell;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::Full;
use rand::SeedableRng;
use tokio::time::Instant;

use super::world::{World, get, hang, secs, simulate};
use crate::call::Call;
use crate::config::Endpoint;
use crate::engine::{Engine, Overrides, RequestContext};
use crate::policy::Outcome;
use crate::policy::write::WriteState;
use crate::telemetry::RequestTrace;
use crate::transport::{Cause, Failure, SendError, Transport, Upload};

/// Has one pooled connection, which hands its request back, and makes no other.
struct GoneSilent {
    is_pooled: Cell<bool>,
}

impl Transport for GoneSilent {
    type Connection = ();
    type Body = Full<Bytes>;

    async fn connect(&self, _: &Arc<Endpoint>, _: bool) -> Result<(), Failure> {
        if self.is_pooled.take() { Ok(()) } else { std::future::pending().await }
    }

    async fn send(&self, (): (), request: Request<Upload>) -> Result<Response<Self::Body>, SendError> {
        Err(SendError::Returned(request.into()))
    }

    fn distrust(&self, _: &Endpoint, _: Instant) {}
}

#[test]
fn a_write_whose_second_connection_hangs_was_not_sent() {
    for (timeout, took) in [(None, 5.0), (Some(secs(2.0)), 2.0)] {
        simulate(async move {
            let world = World::new("retry.max_attempts = 1", 1, |_| hang());
            let transport = GoneSilent { is_pooled: true.into() };
            let engine = Engine::new(transport, Box::new(SystemTime::now), SeedableRng::seed_from_u64(1));
            let call = Call { method: Method::POST, ..get("/orders") };
            let overrides = Overrides { timeout, ..Overrides::default() };
            let trace = RequestTrace::new(None);
            let request = RequestContext::new(&world.destinations["api"].default, &call, &trace, overrides);

            let result = engine.serve(&request, &world.destinations).await.result;

            assert_eq!((result.outcome, result.write), (Outcome::Exhausted, WriteState::NotCarriedOut));
            assert_eq!(result.failure.unwrap().cause, Cause::ConnectTimeout);
            assert_eq!(request.began.elapsed().as_secs_f64().round(), took);
        });
    }
}
