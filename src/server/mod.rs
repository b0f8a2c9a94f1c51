//! Wires a configuration into a running proxy: a thread with its own runtime for each worker, one for the
//! queue, one that fetches tokens, one that accepts callers' connections and one for the admin port.

mod otlp;
mod ports;
mod reload;

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use arc_swap::ArcSwap;
use tokio::runtime::{LocalOptions, LocalRuntime};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::admin::{self, Admin, Sessions};
use crate::config::{self, Config, PostgresSettings, QueueSettings, Shutdown, StoreLocation};
use crate::engine::{Engine, Registry};
use crate::fleet::{self, Exchange};
use crate::memory;
use crate::proxy::{self, Bypasses, Listener, ListenerInfo, Proxy, Router, StaleCache};
use crate::queue::{self, Queue, QueueWorker};
use crate::telemetry::{Metrics, SUMMARY_INTERVAL, Tracer};
use crate::tokens::{Issuer, TokenStore};
use crate::transport::{Egress, HttpTransport, Spool};
use otlp::Exporter;
use ports::{bind, proxy_listener};
pub use reload::{POLL_INTERVAL, Reloader};

const ARRIVALS_PER_WORKER: usize = 256;
/// How long a stop waits for the collector.
const LAST_SPANS: Duration = Duration::from_secs(2);
/// For spool files.
const BLOCKING_THREADS: usize = 16;

pub struct Server {
    proxy: Arc<Proxy>,
    admin_settings: Arc<ArcSwap<config::AdminSettings>>,
    sessions: Arc<Sessions>,
    token_store: TokenStore,
    /// As [`Config::ports`] gave them at the start.
    ports: Vec<(SocketAddr, Option<String>)>,
    proxy_address: SocketAddr,
    admin_address: Option<SocketAddr>,
    stopping: CancellationToken,
    stopped: CancellationToken,
    threads: Vec<JoinHandle<()>>,
}

impl Server {
    /// Returns once every port is bound, so connections made from then on are served.
    pub fn start(config: Config) -> anyhow::Result<Self> {
        log_warnings(&config);
        let ports = config.ports();
        let listeners = ports.iter().map(|(address, upstream)| proxy_listener(*address, upstream.as_ref()));
        let listeners = listeners.collect::<Result<Vec<_>, _>>()?;
        let admin_socket = config
            .admin
            .listen
            .map(|address| bind(address, "`admin.listen` or --admin-listen"))
            .transpose()?;
        let metrics_socket =
            config.admin.metrics_listen.map(|address| bind(address, "`admin.metrics_listen`")).transpose()?;
        let sockets =
            listeners.iter().map(|listener| &listener.socket).chain(&admin_socket).chain(&metrics_socket);
        let own_ports = sockets.map(TcpListener::local_addr).collect::<Result<_, _>>()?;
        let is_for_command =
            config.intercept.as_ref().is_some_and(|intercept| intercept.password().is_some());
        let egress = Arc::new(Egress::from_env(own_ports, is_for_command)?);

        let registry = Arc::new(Registry::new()?);
        registry.callers.store(config.callers);
        let token_requests = registry.token_requests();
        let destinations = registry.bind(&config.upstreams);
        let queue = config
            .queue
            .as_ref()
            .map(|settings| Queue::open(settings, Arc::clone(&destinations)).map(Arc::new));
        let proxy = Arc::new(Proxy {
            router: Arc::new(Router::new(destinations, config.allow_origins, config.intercept)).into(),
            tls: config.tls.into(),
            queue: queue.transpose()?,
            registry,
            spool: Arc::new(Spool::new(&config.spool)),
            stale: StaleCache::new(config.cache),
            egress: Arc::clone(&egress),
            bypasses: Bypasses::default(),
            limits: config.server,
            draining: CancellationToken::new(),
            open: TaskTracker::new(),
        });
        let mut server = Self {
            proxy: Arc::clone(&proxy),
            sessions: Arc::new(Sessions::new(proxy.queue.clone(), &config.admin.operators)),
            token_store: Arc::new(proxy.queue.clone().map_or_else(OnceLock::new, OnceLock::from)),
            ports,
            admin_settings: Arc::new(ArcSwap::from_pointee(config.admin)),
            proxy_address: listeners[0].info.address,
            admin_address: admin_socket.as_ref().map(TcpListener::local_addr).transpose()?,
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
            threads: Vec::new(),
        };

        server.open_token_store(config.token_store.as_ref())?;

        let mut tracer = None;
        if let Some(collector) = config.tracing.filter(|_| !otlp::is_turned_off()) {
            let (dropped, egress) = (proxy.registry.metrics.dropped_spans(), Arc::clone(&egress));
            let (own, exports) = Tracer::new(collector.sample, dropped.clone());
            let exporter = Exporter::from_env(collector, dropped)?;
            server.spawn("spans".to_owned(), move || {
                tokio::task::spawn_local(exporter.serve(HttpTransport::new(egress), exports));
                Ok(())
            })?;
            tracer = Some(own);
        }
        proxy.registry.reporter.start(config.log, tracer);

        let mut workers = Vec::new();
        for index in
            0..config.workers.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from))
        {
            let (sender, arrivals) = mpsc::channel(ARRIVALS_PER_WORKER);
            let (proxy, egress) = (Arc::clone(&proxy), Arc::clone(&egress));
            workers.push(sender);
            server.spawn(format!("worker-{index}"), move || {
                let engine =
                    Engine::new(HttpTransport::new(egress), Box::new(SystemTime::now), rand::make_rng());
                tokio::task::spawn_local(proxy::work(proxy, engine, arrivals));
                Ok(())
            })?;
        }

        let (store, working, token_egress) =
            (Arc::clone(&server.token_store), proxy.open.clone(), Arc::clone(&egress));
        server.spawn("tokens".to_owned(), move || {
            let issuer = Issuer::new(HttpTransport::new(token_egress), store, working);
            tokio::task::spawn_local(issuer.serve(token_requests));
            Ok(())
        })?;

        if let Some(queue) = proxy.queue.clone() {
            let (registry, draining, working) =
                (Arc::clone(&proxy.registry), proxy.draining.clone(), proxy.open.clone());
            let ((ready, pauses_hold), egress) = (std::sync::mpsc::channel(), Arc::clone(&egress));
            server.spawn("queue".to_owned(), move || {
                let engine = Engine::new(HttpTransport::new(egress), queue.clock(), rand::make_rng());
                tokio::task::spawn_local(async move {
                    tokio::join!(
                        Arc::clone(&queue).keep_pauses(Arc::clone(&registry), working.clone()),
                        Arc::clone(&queue).keep_leases(
                            Arc::clone(&registry),
                            draining.clone(),
                            working.clone()
                        ),
                    );
                    let _ = ready.send(());
                    queue::work(QueueWorker { queue, engine, registry, draining, working }).await;
                });
                Ok(())
            })?;
            pauses_hold.recv()?;
        }

        if let Some(StoreLocation::Postgres(database)) = config.queue.map(|queue| queue.store)
            && let Some(exchange) = fleet_exchange(&proxy, *database)
        {
            // On a thread of its own, so that no amount of other work delays a lease or a pause.
            server.spawn("fleet".to_owned(), move || {
                tokio::spawn(fleet::exchange(exchange));
                Ok(())
            })?;
        }

        for Listener { info: ListenerInfo { address, upstream }, .. } in &listeners {
            let role = if upstream.is_some() { "upstream" } else { "proxy" };
            tracing::info!(role, upstream, %address, "listening");
        }
        let admin = Admin {
            proxy: Arc::clone(&proxy),
            settings: Arc::clone(&server.admin_settings),
            sessions: Arc::clone(&server.sessions),
            peers: Arc::new(admin::Peers::new(server.proxy_address.port())),
            last_queue_state: Arc::default(),
            is_on_loopback: server.admin_address.is_none_or(|address| address.ip().is_loopback()),
            stopping: server.stopping.clone(),
        };
        let drained =
            drain(Arc::clone(&proxy), config.shutdown, server.stopping.clone(), server.stopped.clone());
        server.spawn("accept".to_owned(), move || {
            tokio::spawn(drained);
            tokio::spawn(tidy(Arc::clone(&proxy.registry)));
            Ok(proxy::accept(&proxy, listeners, &workers)?)
        })?;
        // A large scrape or a slow page must not keep callers' connections from being accepted.
        server.spawn("admin".to_owned(), move || {
            let ports = [
                ("admin", admin_socket, admin::routes(admin.clone()), Some(Arc::clone(&admin.settings))),
                ("metrics", metrics_socket, admin::open_routes(admin), None),
            ];
            for (role, socket, routes, settings) in ports {
                let Some(socket) = socket else { continue };
                tracing::info!(role, address = %socket.local_addr()?, "listening");
                let tls = move || settings.as_ref()?.load().tls.clone();
                tokio::spawn(admin::serve(tokio::net::TcpListener::from_std(socket)?, routes, tls));
            }
            Ok(())
        })?;
        Ok(server)
    }

    /// Applies the upstreams, who has access, and the certificates. Requests under way keep the configuration that they
    /// began with, but for its secrets.
    pub fn reconfigure(&self, config: &Config) -> anyhow::Result<()> {
        config.check_exposure(&self.ports)?;
        self.open_token_store(config.token_store.as_ref())?;
        log_warnings(config);
        let removed = [
            ("callers", !self.proxy.registry.callers.load().is_empty() && config.callers.is_empty()),
            ("server.tls", self.proxy.tls.load().is_some() && config.tls.is_none()),
            (
                "admin.operators",
                !self.admin_settings.load().operators.is_empty() && config.admin.operators.is_empty(),
            ),
            ("admin.tls", self.admin_settings.load().tls.is_some() && config.admin.tls.is_none()),
        ];
        for (key, _) in removed.into_iter().filter(|(_, is_removed)| *is_removed) {
            tracing::warn!(
                key,
                "this protection is no longer configured, so its port is now open without it"
            );
        }
        let destinations = self.proxy.registry.bind(&config.upstreams);
        let router = Arc::new(Router::new(
            Arc::clone(&destinations),
            config.allow_origins.clone(),
            config.intercept.clone(),
        ));
        // The queue first, or it could take a new upstream's delivery for one whose upstream is gone.
        self.proxy.queue.iter().for_each(|queue| queue.reconfigure(Arc::clone(&destinations)));
        self.proxy.registry.callers.store(Arc::clone(&config.callers));
        self.proxy.router.store(router);
        if self.proxy.router().password().is_none() {
            self.proxy.bypasses.forget_clients();
        }
        self.proxy.tls.store(config.tls.clone());
        let before = self.admin_settings.swap(Arc::new(config.admin.clone()));
        self.sessions.reconfigure(&before.operators, &config.admin.operators);
        Ok(())
    }

    fn open_token_store(&self, settings: Option<&QueueSettings>) -> anyhow::Result<()> {
        if let Some(settings) = settings.filter(|_| self.token_store.get().is_none()) {
            let remedy = "a `refresh_token` needs a store for its successors. To choose its place, set `store` in [queue]";
            let store = Queue::open(settings, Arc::default()).context(remedy)?;
            self.token_store.get_or_init(|| Arc::new(store));
        }
        Ok(())
    }

    pub fn proxy(&self) -> &Arc<Proxy> {
        &self.proxy
    }

    pub fn metrics(&self) -> &Metrics {
        &self.proxy.registry.metrics
    }

    pub fn proxy_address(&self) -> SocketAddr {
        self.proxy_address
    }

    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.admin_address
    }

    /// Begins the drain. The token is cancelled when it has ended; cancelling it ends the drain early.
    pub fn begin_shutdown(&self) -> CancellationToken {
        self.stopping.cancel();
        self.stopped.clone()
    }

    /// Drains, and returns when every thread has ended.
    pub fn shutdown(self) {
        self.begin_shutdown();
        for thread in self.threads {
            let _ = thread.join();
        }
        // It is the queue's, if there is a queue.
        self.token_store.get().iter().for_each(|store| store.close());
    }

    /// Starts a thread whose runtime runs the tasks that `set_up` spawns. All threads run until the drain has
    /// ended, because a gate's timer lives on whichever first needed it.
    fn spawn(
        &mut self,
        name: String,
        set_up: impl FnOnce() -> anyhow::Result<()> + Send + 'static,
    ) -> anyhow::Result<()> {
        let (stopped, registry) = (self.stopped.clone(), Arc::clone(&self.proxy.registry));
        let (started, result) = std::sync::mpsc::channel();
        self.threads.push(thread::Builder::new().name(name).spawn(move || {
            let runtime =
                local_runtime().and_then(|runtime| runtime.block_on(async { set_up() }).map(|()| runtime));
            match runtime {
                Ok(runtime) => {
                    let _ = started.send(Ok(()));
                    runtime.block_on(stopped.run_until_cancelled(return_memory()));
                    registry.reporter.record_stop();
                    // Work on a blocking thread cannot be cancelled, and is not worth waiting for.
                    runtime.shutdown_timeout(Duration::from_millis(100));
                }
                Err(error) => drop(started.send(Err(error))),
            }
        })?);
        result.recv()?
    }
}

fn log_warnings(config: &Config) {
    config.warnings().for_each(|warning| tracing::warn!(%warning, "configuration"));
}

fn fleet_exchange(proxy: &Arc<Proxy>, settings: PostgresSettings) -> Option<Exchange> {
    let (queue, configured) = (proxy.queue.clone()?, Arc::clone(proxy));
    Some(Exchange {
        fleet: queue.fleet.clone()?,
        settings,
        registry: Arc::clone(&proxy.registry),
        upstreams: Box::new(move || configured.router().destinations.keys().cloned().collect()),
        wake: Box::new(move |upstream| queue.wake_here(upstream)),
        draining: proxy.draining.clone(),
        working: proxy.open.clone(),
    })
}

fn local_runtime() -> anyhow::Result<LocalRuntime> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    Ok(builder.enable_all().max_blocking_threads(BLOCKING_THREADS).build_local(LocalOptions::default())?)
}

async fn return_memory() {
    loop {
        tokio::time::sleep(memory::RETURN_INTERVAL).await;
        memory::return_freed();
    }
}

async fn tidy(registry: Arc<Registry>) {
    loop {
        tokio::time::sleep(SUMMARY_INTERVAL).await;
        registry.reporter.summarize();
        registry.drop_idle_hosts();
    }
}

async fn drain(
    proxy: Arc<Proxy>,
    shutdown: Shutdown,
    stopping: CancellationToken,
    stopped: CancellationToken,
) {
    stopping.cancelled().await;
    tracing::info!(delay = ?shutdown.delay, grace = ?shutdown.grace, "draining");
    tokio::time::sleep(shutdown.delay).await;
    proxy.draining.cancel();
    proxy.open.close();
    if tokio::time::timeout(shutdown.grace, proxy.open.wait()).await.is_err() {
        tracing::warn!(
            connections = proxy.open.len(),
            "the grace period is over; closing what is still open"
        );
    }
    let reporter = &proxy.registry.reporter;
    reporter.summarize();
    if let Some(tracer) = reporter.tracer() {
        let _ = tokio::time::timeout(LAST_SPANS, tracer.flush()).await;
    }
    stopped.cancel();
}
