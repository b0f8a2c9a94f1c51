//! A healthy request from its route to its reply: gate, attempt, verdict and metrics, without sockets.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use divan::Bencher;
use http::{Request, Response};
use http_body_util::Full;
use rand::SeedableRng;
use retryd::internals::{
    Call, Endpoint, Engine, Failure, Outcome, Overrides, Registry, RequestContext, RequestTrace, SendError,
    Transport, Upload,
};
use tokio::runtime::{Builder, LocalOptions};
use tokio::time::Instant;

use crate::{configured, headers};

/// Answers at once, and allocates nothing.
struct Healthy;

impl Transport for Healthy {
    type Connection = ();
    type Body = Full<Bytes>;

    async fn connect(&self, _: &Arc<Endpoint>, _: bool) -> Result<(), Failure> {
        Ok(())
    }

    async fn send(&self, (): (), request: Request<Upload>) -> Result<Response<Self::Body>, SendError> {
        divan::black_box_drop(request);
        Ok(Response::new(Full::new(Bytes::from_static(&[b' '; 1024]))))
    }

    fn distrust(&self, _: &Endpoint, _: Instant) {}
}

#[divan::bench(args = ["none", "github", "openai", "stripe"])]
fn healthy_get_by_preset(bencher: Bencher, preset: &str) {
    let config = configured(&if preset == "none" { String::new() } else { format!("preset = '{preset}'") });
    let runtime = Builder::new_current_thread().enable_time().build_local(LocalOptions::default()).unwrap();
    let registry = Registry::new().unwrap();
    let destinations = registry.bind(&config.upstreams);
    let engine = Engine::new(Healthy, Box::new(SystemTime::now), SeedableRng::seed_from_u64(1));
    let headers = headers(&[("accept", "application/json"), ("authorization", "Bearer 0123456789abcdef")]);
    let call = Call { target: "/items/1".to_owned(), headers, ..Call::default() };
    let request = || {
        runtime.block_on(async {
            let target = destinations["api"].route_blocking(&call);
            let trace = RequestTrace::new(None);
            let request = RequestContext::new(target, &call, &trace, Overrides::default());
            assert_eq!(engine.serve(&request, &destinations).await.result.outcome, Outcome::Success);
        });
    };
    // Tables grow to their working size first.
    (0..10_000).for_each(|_| request());
    bencher.bench_local(request);
}
