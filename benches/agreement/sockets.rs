//! One scenario on sockets: the simulation's callers and upstream, with the real binary between them.

use std::cell::{Cell, OnceCell};
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use http::header::HOST;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use rand::SeedableRng;
use rand::rngs::StdRng;
use retryd::internals::{Arrival, CallerGroup, Clock, Destinations, Registry, Scenario, Upstreams, seconds};
use retryd::model::{Client, Effect, Reset, serve_connection};
use tokio::net::TcpListener;
use tokio::task::{JoinSet, spawn_local};
use tokio_util::task::AbortOnDropHandle;

use crate::rig::peer::Contender;
use crate::rig::proxy::{Proxy, Setup};
use crate::{Figures, defaults};

/// Empty until the proxy is ready, so that setting up does not eat into the faults' time.
type Model = Rc<OnceCell<Rc<Upstreams>>>;

/// A listener cannot refuse some connections and take others.
pub fn can_act_out(scenario: &Scenario) -> bool {
    scenario.conduct.faults.iter().all(|fault| !matches!(fault.effect, Effect::Refuse))
}

pub struct Trial {
    scenario: Scenario,
    seed: u64,
    proxy: Proxy,
    model: Model,
    /// They say which header holds an idempotency key.
    destinations: Arc<Destinations>,
    requests: Cell<u64>,
    served: Cell<u64>,
    _server: AbortOnDropHandle<std::io::Result<Infallible>>,
}

impl Trial {
    pub async fn prepare(retryd: &Contender, scenario: Scenario, seed: u64) -> anyhow::Result<Rc<Self>> {
        let (listener, model) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, Model::default());
        let setup = Setup::new(listener.local_addr()?.port());
        let _server = AbortOnDropHandle::new(spawn_local(serve(listener, Rc::clone(&model))));
        let destinations = Arc::new(Registry::new()?).bind(&defaults()?.upstreams);
        let (proxy, (requests, served)) = (Proxy::start(retryd, &setup).await?, Default::default());
        Ok(Rc::new(Self { scenario, seed, proxy, model, destinations, requests, served, _server }))
    }

    pub async fn run(self: Rc<Self>) -> anyhow::Result<Figures> {
        let (mut rng, calls) = (StdRng::seed_from_u64(self.seed), Rc::new(Cell::new(0_u32)));
        let (clock, counted) = (Clock::start(), Rc::clone(&calls));
        let count = move |_| counted.update(|calls| calls + 1);
        let upstreams = Upstreams::new(&defaults()?, "api", &self.scenario, clock, rng.fork(), count)?;
        self.model.get_or_init(|| upstreams);

        let (traffic, mut callers) = (&self.scenario.traffic, JoinSet::new());
        for (index, group) in traffic.groups.iter().enumerate() {
            for _ in 0..group.workers.unwrap_or(0) {
                callers.spawn_local(Rc::clone(&self).work(index, group.clone(), clock, rng.fork()));
            }
        }
        for (at, arrival) in traffic.arrivals(&self.destinations["api"], rng) {
            clock.reach(at).await;
            callers.spawn_local(Rc::clone(&self).call(arrival));
        }
        callers.join_all().await.into_iter().collect::<anyhow::Result<()>>()?;
        // A call that hangs is counted once the proxy has given it up.
        tokio::time::sleep(seconds(1.0)).await;
        let requests = self.requests.get() as f64;
        Ok([100.0 * self.served.get() as f64 / requests, f64::from(calls.get()) / requests])
    }

    async fn work(
        self: Rc<Self>,
        index: usize,
        group: CallerGroup,
        clock: Clock,
        rng: StdRng,
    ) -> anyhow::Result<()> {
        let call = async |rng: &mut StdRng| {
            let number = u64::from(u32::MAX) + self.requests.get();
            Rc::clone(&self).call(group.arrival(number, index, &self.destinations["api"], rng)).await
        };
        group.work(clock, rng, call).await
    }

    async fn call(self: Rc<Self>, Arrival { patience, call, .. }: Arrival) -> anyhow::Result<()> {
        self.requests.update(|requests| requests + 1);
        let Proxy { address, prefix, .. } = self.proxy;
        let body = Bytes::copy_from_slice(call.payload.in_memory().unwrap_or_default());
        let mut request = Request::builder()
            .method(call.method)
            .uri(format!("{prefix}{}", call.target))
            .header(HOST, address.to_string())
            .body(Full::new(body))?;
        request.headers_mut().extend(call.headers);
        let client = Client::NEVER_RETRIES;
        let client = Client { timeout: patience.unwrap_or(client.timeout), ..client };
        let reply = client.call(address, request, StdRng::seed_from_u64(self.seed)).await?;
        self.served
            .update(|served| served + u64::from(reply.is_some_and(|reply| reply.status().is_success())));
        Ok(())
    }
}

async fn serve(listener: TcpListener, model: Model) -> std::io::Result<Infallible> {
    loop {
        let (stream, model) = (listener.accept().await?.0, Rc::clone(&model));
        spawn_local(serve_connection(stream, move |request| answer(request, Rc::clone(&model))));
    }
}

async fn answer(request: Request<Incoming>, model: Model) -> Result<Response<Full<Bytes>>, Reset> {
    let (request, body) = request.into_parts();
    body.collect().await.map_err(|_| Reset)?;
    let Some(upstreams) = model.get() else { return Ok(Response::default()) };
    let reply = upstreams.call(0, None, &request.method, &request.headers).await;
    Ok(reply.map_err(|_| Reset)?.into_response())
}
