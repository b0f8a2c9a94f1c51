//! A configuration, an engine and an upstream that is a closure.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::Full;
use rand::SeedableRng;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::call::Call;
use crate::config::{Config, Endpoint};
use crate::engine::{Destinations, Engine, Overrides, Registry, RequestContext};
use crate::net::origin::Origin;
use crate::policy::Outcome;
use crate::simulation::{Clock, on_virtual_clock};
use crate::telemetry::RequestTrace;
use crate::transport::{Failure, SendError, Transport, Upload};

pub fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

pub fn simulate<R>(test: impl Future<Output = R>) -> R {
    on_virtual_clock(test).unwrap()
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hit {
    /// Seconds since the world began.
    pub at: f64,
    pub method: Method,
    pub path: String,
    pub headers: http::HeaderMap,
}

impl Hit {
    pub fn host(&self) -> &str {
        self.headers["host"].to_str().unwrap()
    }
}

pub struct Answer {
    latency: Duration,
    reply: Response<Full<Bytes>>,
}

pub fn status(code: u16) -> Answer {
    Answer { latency: secs(0.001), reply: Response::builder().status(code).body(Full::default()).unwrap() }
}

pub fn hang() -> Answer {
    status(200).after(1e6)
}

impl Answer {
    pub fn after(self, seconds: f64) -> Self {
        Self { latency: secs(seconds), ..self }
    }

    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        *self.reply.body_mut() = Full::new(body.into());
        self
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.reply.headers_mut().insert(name, value.to_string().parse().unwrap());
        self
    }
}

type Script = Box<dyn FnMut(&Hit) -> Answer>;

#[derive(Clone)]
pub struct Model {
    began: Clock,
    script: Rc<RefCell<Script>>,
    hits: Rc<RefCell<Vec<Hit>>>,
}

impl Model {
    fn wall_clock(&self) -> impl Fn() -> SystemTime + use<> {
        let began = self.began;
        move || began.wall_time()
    }

    fn engine(&self, seed: u64) -> Engine<Self> {
        Engine::new(self.clone(), Box::new(self.wall_clock()), SeedableRng::seed_from_u64(seed))
    }
}

impl Transport for Model {
    type Connection = ();
    type Body = Full<Bytes>;

    async fn connect(&self, _: &Arc<Endpoint>, _: bool) -> Result<(), Failure> {
        Ok(())
    }

    async fn send(&self, (): (), request: Request<Upload>) -> Result<Response<Self::Body>, SendError> {
        let (request, _) = request.into_parts();
        let at = self.began.elapsed().as_secs_f64();
        let hit = Hit { at, method: request.method, path: request.uri.to_string(), headers: request.headers };
        let answer = (self.script.borrow_mut())(&hit);
        self.hits.borrow_mut().push(hit);
        sleep(answer.latency).await;
        Ok(answer.reply)
    }

    fn distrust(&self, _: &Endpoint, _: Instant) {}
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ended {
    pub outcome: Outcome,
    pub attempts: u32,
    pub took: f64,
    pub at: f64,
}

pub struct World {
    pub engine: Engine<Model>,
    pub registry: Arc<Registry>,
    pub destinations: Arc<Destinations>,
    model: Model,
}

impl World {
    /// `settings` continues the table of the one upstream, `api`.
    pub fn new(settings: &str, seed: u64, script: impl FnMut(&Hit) -> Answer + 'static) -> Rc<Self> {
        Self::of(&format!("url = 'http://api.test'\n{settings}"), seed, script)
    }

    pub fn with_hosts(settings: &str, script: impl FnMut(&Hit) -> Answer + 'static) -> Rc<Self> {
        Self::of(&format!("hosts = '*'\n{settings}"), 1, script)
    }

    fn of(settings: &str, seed: u64, script: impl FnMut(&Hit) -> Answer + 'static) -> Rc<Self> {
        let config = Config::parse("test", &format!("[upstreams.api]\n{settings}")).unwrap();
        let began = Clock::start();
        let model = Model { began, script: Rc::new(RefCell::new(Box::new(script))), hits: Rc::default() };
        let registry = Arc::new(Registry::new().unwrap());
        registry.callers.store(config.callers);
        Rc::new(Self {
            engine: model.engine(seed),
            destinations: registry.bind(&config.upstreams),
            registry,
            model,
        })
    }

    pub fn wall_clock(&self) -> impl Fn() -> SystemTime + use<> {
        self.model.wall_clock()
    }

    pub fn another_engine(&self, seed: u64) -> Engine<Model> {
        self.model.engine(seed)
    }

    pub fn sent_by(&self, caller: &str, call: Call) -> Call {
        Call { caller: self.registry.callers.load().owning(Some(caller)), ..call }
    }

    pub fn hits(&self) -> Vec<Hit> {
        self.model.hits.borrow().clone()
    }

    pub fn metric(&self, series: &str) -> f64 {
        let text = self.registry.render_metrics();
        text.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok()).expect("such a series")
    }

    pub async fn call(&self, call: Call) -> Ended {
        let started = Instant::now();
        let target = &*self.destinations["api"].route_blocking(&call).for_call(&call).unwrap();
        let trace = RequestTrace::new(None);
        let request = RequestContext::new(target, &call, &trace, Overrides::default());
        let served = self.engine.serve(&request, &self.destinations).await;
        let (took, at) = (started.elapsed().as_secs_f64(), self.model.began.elapsed().as_secs_f64());
        Ended { outcome: served.result.outcome, attempts: served.attempts, took, at }
    }

    /// Callers that arrive evenly for `seconds` and never retry.
    pub async fn traffic(
        self: &Rc<Self>,
        per_second: f64,
        seconds: f64,
        call: impl Fn(usize) -> Call,
    ) -> Vec<Ended> {
        let results = self.impatient_traffic(per_second, seconds, |_| Duration::MAX, call).await;
        results.into_iter().map(Option::unwrap).collect()
    }

    /// Likewise, with `None` for each that hung up.
    pub async fn impatient_traffic(
        self: &Rc<Self>,
        per_second: f64,
        seconds: f64,
        patience: impl Fn(usize) -> Duration,
        call: impl Fn(usize) -> Call,
    ) -> Vec<Option<Ended>> {
        let (start, mut callers, mut results) = (Instant::now(), Vec::new(), Vec::new());
        for index in 0..(per_second * seconds) as usize {
            sleep_until(start + secs(index as f64 / per_second)).await;
            let (world, call, patience) = (Rc::clone(self), call(index), patience(index));
            callers.push(spawn_local(async move { timeout(patience, world.call(call)).await.ok() }));
        }
        for caller in callers {
            results.push(caller.await.unwrap());
        }
        results
    }
}

pub fn get(target: impl ToString) -> Call {
    Call { target: target.to_string(), ..Call::default() }
}

pub fn get_at(host: &str, path: impl std::fmt::Display) -> Call {
    Call { origin: Origin::of_name(host).ok(), ..get(format!("/{path}")) }
}

pub fn get_as(tenant: &str, target: impl ToString) -> Call {
    let mut call = get(target);
    call.headers.insert("authorization", tenant.parse().unwrap());
    call
}

pub fn served(results: &[Ended]) -> f64 {
    results.iter().filter(|ended| ended.outcome.ended_well()).count() as f64 / results.len() as f64
}
