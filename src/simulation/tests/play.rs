//! Carries out a plan, and writes down what the callers, the upstreams and retryd each saw.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{sleep, timeout};

use super::plan::{LONGEST_WAIT, PATHS, Plan, Request, Restart, TENANTS, call};
use crate::config::Mode;
use crate::engine::Overrides;
use crate::policy::admission::breaker::CircuitState;
use crate::queue::{DeliveryOptions, Summary};
use crate::simulation::clock::{Clock, on_virtual_clock};
use crate::simulation::instance::{Ended, Instance};
use crate::simulation::recorder::CallSummary;
use crate::simulation::upstreams::Upstreams;

#[derive(Default)]
pub struct Log {
    pub calls: Vec<CallSummary>,
    /// By request number. Those who hung up, or were cut off by a restart, are missing.
    pub callers: BTreeMap<u64, Caller>,
    pub deliveries: BTreeMap<u64, Summary>,
    pub notifications: Vec<Summary>,
    /// When each process ended.
    pub stops: Vec<Duration>,
    /// Each process's metrics at its end.
    pub metrics: Vec<String>,
    /// Each gate, whenever no request was left.
    pub idle_gates: Vec<IdleGate>,
    /// The numbers of the requests that were sent once all was well again.
    pub latecomers: Vec<u64>,
}

#[derive(Debug)]
pub struct Caller {
    pub ended: Ended,
    pub began: Duration,
    pub took: Duration,
}

#[derive(Debug, Default, PartialEq)]
pub struct IdleGate {
    pub in_flight: u32,
    pub waiting: usize,
    pub probing: bool,
}

struct Life<'a> {
    plan: &'a Plan,
    instance: Rc<Instance>,
    clock: Clock,
    log: &'a Rc<RefCell<Log>>,
}

pub fn play(plan: &Plan) -> Log {
    let log = Rc::new(RefCell::new(Log::default()));
    on_virtual_clock(live_all(plan, &log)).unwrap();
    log.take()
}

async fn live_all(plan: &Plan, log: &Rc<RefCell<Log>>) {
    let (clock, mut rng, seen) = (Clock::start(), StdRng::seed_from_u64(!plan.seed), Rc::clone(log));
    let witness = move |call| seen.borrow_mut().calls.push(call);
    let upstreams =
        Upstreams::new(&plan.config, "api", &plan.scenario, clock, StdRng::from_rng(&mut rng), witness)
            .unwrap();
    let (has_queue, mut left) = (plan.config.queue.is_some(), None);
    let mut requests = (0..).zip(&plan.requests).peekable();
    for restart in plan.restarts.iter().map(Some).chain([None]) {
        // Dropping the set drops all of a process's tasks wherever they stand, as a crash would.
        let tasks = LocalSet::new();
        let start = async { Instance::start(&plan.config, &upstreams, has_queue, left, &mut rng).unwrap() };
        let life = Life { plan, instance: Rc::new(tasks.run_until(start).await), clock, log };
        let is_due =
            |(_, request): &(u64, &Request)| restart.is_none_or(|restart| request.arrival <= restart.at);
        let lived = tasks.run_until(life.live(std::iter::from_fn(|| requests.next_if(is_due)), restart));
        timeout(Duration::from_secs(600), lived).await.expect("a request or the drain never ended");
        drop(tasks);
        log.borrow_mut().stops.push(clock.elapsed());
        life.record_idle_gates();
        log.borrow_mut().metrics.push(life.instance.registry.render_metrics());
        left = Rc::into_inner(life.instance).unwrap().queue.map(|queue| Arc::into_inner(queue).unwrap());
    }
}

impl Life<'_> {
    async fn live(&self, requests: impl Iterator<Item = (u64, &Request)>, restart: Option<&Restart>) {
        let mut callers = Vec::new();
        for (number, request) in requests {
            self.clock.reach(request.arrival).await;
            callers.push(spawn_local(self.send(number, request.clone())));
        }
        if let Some(restart) = restart {
            self.clock.reach(restart.at).await;
            if restart.graceful {
                self.instance.drain().await;
            }
            return;
        }
        for caller in callers {
            caller.await.unwrap();
        }
        self.let_the_queue_finish().await;
        self.send_latecomers().await;
        let (mut deliveries, mut notifications) = (BTreeMap::new(), Vec::new());
        let keep = |item: Summary| match item.upstream.as_str() {
            "api" => drop(deliveries.insert(item.key.as_ref().unwrap().parse().unwrap(), item)),
            _ => notifications.push(item),
        };
        self.instance.each_delivery(keep).await.unwrap();
        self.log.borrow_mut().deliveries = deliveries;
        self.log.borrow_mut().notifications = notifications;
    }

    fn send(&self, number: u64, request: Request) -> impl Future<Output = ()> + use<> {
        let (instance, clock, log) = (Rc::clone(&self.instance), self.clock, Rc::clone(self.log));
        async move {
            let Request { call, overrides, mode, order, hangs_up_after, .. } = request;
            let (target, began) = (instance.destinations["api"].route_blocking(&call), clock.elapsed());
            let options =
                DeliveryOptions { key: Some(number.to_string()), order, ..DeliveryOptions::default() };
            let handled = instance.handle(target, &call, overrides, mode, &options);
            if let Ok(ended) = timeout(hangs_up_after.unwrap_or(Duration::MAX), handled).await {
                log.borrow_mut()
                    .callers
                    .insert(number, Caller { ended, began, took: clock.elapsed() - began });
            }
        }
    }

    /// Gives up when every delivery, and then its notification, is past its age and its last run, so that one
    /// which is stuck shows as such.
    async fn let_the_queue_finish(&self) {
        let policy = &self.plan.config.upstreams[0].default_route.policy;
        let limit = self.clock.elapsed()
            + (policy.delivery.max_age + policy.timeouts.total + Duration::from_secs(2)) * 2;
        while self.clock.elapsed() < limit && self.instance.is_busy().await.unwrap() {
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// One at a time, once every wait that the trouble could have left behind is over.
    async fn send_latecomers(&self) {
        let calm = self.clock.elapsed().max(self.plan.scenario.conduct.healed_at());
        self.clock.reach(calm + Duration::from_millis(LONGEST_WAIT)).await;
        let reads =
            PATHS.iter().zip(TENANTS.iter().cycle()).map(|(path, tenant)| (Method::GET, *path, *tenant));
        let write = (Method::POST, PATHS[0], TENANTS[1]);
        for (number, (method, path, tenant)) in (self.plan.requests.len() as u64..).zip(reads.chain([write]))
        {
            sleep(Duration::from_secs(2)).await;
            let mode =
                if method.is_safe() || self.instance.queue.is_none() { Mode::Direct } else { Mode::Queue };
            let (call, overrides) =
                (call(number, method, &format!("{path}/0"), tenant), Overrides::default());
            self.log.borrow_mut().latecomers.push(number);
            self.send(
                number,
                Request { arrival: calm, call, overrides, mode, order: None, hangs_up_after: None },
            )
            .await;
        }
        self.let_the_queue_finish().await;
        self.record_idle_gates();
    }

    fn record_idle_gates(&self) {
        self.log.borrow_mut().idle_gates.extend(self.instance.destinations.values().map(|destination| {
            let status = destination.status(&destination.host_statuses());
            let probing = status.outage.is_some() && status.circuit == CircuitState::HalfOpen;
            IdleGate { in_flight: status.in_flight, waiting: status.waiting, probing }
        }));
    }
}
