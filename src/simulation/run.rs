//! One scenario under one configuration, from the first caller to the figures.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, ensure};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::baseline::{Baseline, TOTAL_TIMEOUT};
use super::clock::{Clock, on_virtual_clock};
use super::figures::Report;
use super::instance::Instance;
use super::recorder::{Recorder, RequestSummary};
use super::scenario::Scenario;
use super::size;
use super::tag::TAG;
use super::tally::FigureRecorder;
use super::traffic::{Arrival, CallerGroup};
use super::upstreams::Upstreams;
use crate::config::{Config, Mode, Policy, Upstream, suggestion};
use crate::engine::Overrides;
use crate::net::path::path_of;
use crate::policy::{Outcome, Priority};
use crate::queue::DeliveryOptions;

const QUEUE_CHECK: Duration = Duration::from_secs(1);

pub struct Simulation<'a> {
    config: &'a Config,
    upstream: &'a Upstream,
    scenario: &'a Scenario,
    /// Replaces the configured one, as `Retryd-Mode` would.
    mode: Option<Mode>,
    queueing: bool,
}

/// What the callers share.
struct Callers {
    instance: Instance,
    upstreams: Rc<Upstreams>,
    recorder: Rc<RefCell<dyn Recorder>>,
    upstream: String,
    mode: Option<Mode>,
    baseline: Option<Baseline>,
    /// By group.
    priorities: Vec<Option<Priority>>,
    /// Workers' requests are numbered above any that arrive by themselves.
    next_by_worker: Cell<u64>,
}

impl<'a> Simulation<'a> {
    /// `upstream` may be left out if there is only one.
    pub fn new(
        config: &'a Config,
        upstream: Option<&str>,
        scenario: &'a Scenario,
        mode: Option<Mode>,
    ) -> anyhow::Result<Self> {
        let names: Vec<_> = config.upstreams.iter().map(|upstream| upstream.name.as_str()).collect();
        let name = upstream.or(names.first().copied().filter(|_| names.len() == 1));
        let name = name.with_context(|| format!("choose one with --upstream: {}", names.join(", ")))?;
        let upstream = config.upstreams.iter().find(|upstream| upstream.name == name);
        let upstream = upstream.with_context(|| {
            format!("--upstream: there is no upstream {name:?}. {}", suggestion(name, &names))
        })?;
        ensure!(
            config.upstreams.iter().all(|upstream| !upstream.default_route.secrets.headers.contains_key(TAG)),
            "`headers` sets {TAG}, which the simulator needs to tell requests apart. Leave it out"
        );
        let policies_of = |group: &'a CallerGroup| {
            group.methods.iter().map(move |(method, _)| {
                let route = upstream.routes.iter().find(|route| {
                    route.head_matches(method, path_of(&group.target(1)), &group.headers)
                        && !route.tests_body()
                });
                &*route.unwrap_or(&upstream.default_route).policy
            })
        };
        let policies: Vec<&Policy> = scenario.traffic.groups.iter().flat_map(policies_of).collect();
        let queueing = policies.iter().any(|policy| mode.unwrap_or(policy.mode) != Mode::Direct);
        size::check(scenario, &policies, queueing)?;
        Ok(Self { config, upstream, scenario, mode, queueing })
    }

    /// The baselines have a timeout of their own, so they may keep more callers waiting than the policy does.
    pub fn check_baselines(&self) -> anyhow::Result<()> {
        size::check_at_once(&self.scenario.traffic, TOTAL_TIMEOUT)
    }

    /// With a `baseline`, the callers do without retryd.
    pub fn run(&self, baseline: Option<Baseline>, seed: u64) -> anyhow::Result<Report> {
        let report = self.record(baseline, seed, FigureRecorder::new(self.scenario))?.report();
        // Such a run would pass expectations, having tested nothing.
        ensure!(report.figures.requests > 0, "no caller arrived with this seed. Raise --rate or --duration");
        Ok(report)
    }

    pub(super) fn record<R: Recorder>(
        &self,
        baseline: Option<Baseline>,
        seed: u64,
        recorder: R,
    ) -> anyhow::Result<R> {
        let recorder = Rc::new(RefCell::new(recorder));
        on_virtual_clock(self.play(baseline, StdRng::seed_from_u64(seed), recorder.clone()))??;
        Ok(Rc::into_inner(recorder).context("a task outlived the run")?.into_inner())
    }

    async fn play(
        &self,
        baseline: Option<Baseline>,
        mut rng: StdRng,
        recorder: Rc<RefCell<dyn Recorder>>,
    ) -> anyhow::Result<()> {
        let (Scenario { traffic, drain, .. }, name) = (self.scenario, &self.upstream.name);
        // A generator of its own gives any two policies the very same traffic.
        let traffic_rng = StdRng::from_rng(&mut rng);
        let (clock, witness) = (Clock::start(), Rc::clone(&recorder));
        let witness = move |seen| witness.borrow_mut().record_call(seen);
        let upstreams =
            Upstreams::new(self.config, name, self.scenario, clock, StdRng::from_rng(&mut rng), witness)?;
        let has_queue = self.queueing && baseline.is_none();
        let instance = Instance::start(self.config, &upstreams, has_queue, None, &mut rng)?;
        let stage = Rc::new(Callers {
            instance,
            upstreams,
            recorder,
            upstream: name.clone(),
            mode: self.mode,
            baseline,
            priorities: traffic.groups.iter().map(|group| group.priority).collect(),
            next_by_worker: Cell::new(u32::MAX.into()),
        });
        let destination = stage.instance.destinations.get(name).context("the upstream is not bound")?;

        let callers = TaskTracker::new();
        for (index, group) in traffic.groups.iter().enumerate() {
            for _ in 0..group.workers.unwrap_or(0) {
                let worker = Rc::clone(&stage).work(index, group.clone(), StdRng::from_rng(&mut rng));
                spawn_local(callers.track_future(worker));
            }
        }
        for (at, arrival) in traffic.arrivals(destination, traffic_rng) {
            clock.reach(at).await;
            spawn_local(callers.track_future(Rc::clone(&stage).call(arrival, rng.random())));
        }
        callers.close();
        callers.wait().await;
        while clock.elapsed() < traffic.duration + *drain && stage.instance.is_busy().await? {
            sleep(QUEUE_CHECK).await;
        }
        stage.instance.drain().await;
        Ok(stage
            .instance
            .each_delivery(|delivery| stage.recorder.borrow_mut().record_delivery(&delivery))
            .await?)
    }
}

impl Callers {
    /// A worker does not pause after an error.
    async fn work(self: Rc<Self>, index: usize, group: CallerGroup, rng: StdRng) {
        let Some(destination) = self.instance.destinations.get(&self.upstream) else { return };
        let call = async |rng: &mut StdRng| {
            let number = self.next_by_worker.replace(self.next_by_worker.get() + 1);
            Rc::clone(&self).call(group.arrival(number, index, destination, rng), rng.random()).await;
            Ok::<_, Infallible>(())
        };
        let Ok(()) = group.work(self.upstreams.clock(), rng, call).await;
    }

    async fn call(self: Rc<Self>, Arrival { number, group, patience, call }: Arrival, jitter_seed: u64) {
        let Some(destination) = self.instance.destinations.get(&self.upstream) else { return };
        let (target, clock) = (destination.route_blocking(&call), self.upstreams.clock());
        let (mode, arrived) = (self.mode.unwrap_or(target.route.policy.mode), clock.elapsed());
        let handled = async {
            match self.baseline {
                Some(baseline) => {
                    baseline.call(&self.upstreams, target, &call, StdRng::seed_from_u64(jitter_seed)).await
                }
                None => {
                    self.instance
                        .handle(
                            target,
                            &call,
                            Overrides {
                                priority: self.priorities.get(group).copied().flatten(),
                                ..Overrides::default()
                            },
                            mode,
                            &DeliveryOptions::default(),
                        )
                        .await
                }
            }
        };
        let ended = match patience {
            Some(patience) => timeout(patience, handled).await.ok(),
            None => Some(handled.await),
        };
        let outcome = ended.map_or(Outcome::Cancelled, |ended| ended.outcome);
        if outcome != Outcome::Queued {
            self.upstreams.forget(number);
        }
        let (stay, attempts) = (arrived..clock.elapsed(), ended.map_or(0, |ended| ended.attempts));
        self.recorder.borrow_mut().record_request(RequestSummary {
            number,
            group,
            stay,
            outcome,
            mode,
            attempts,
        });
    }
}
