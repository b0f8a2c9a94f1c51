//! Seeded runs of stored tenants that fail, move, lose their grants and ask for replays, while retryd crashes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{Instant, sleep};

use super::setting;
use crate::call::{Call, Tenant};
use crate::config::{Config, Endpoint};
use crate::engine::{Destinations, Engine, History, Registry};
use crate::net::origin::Origin;
use crate::queue::{DeliveryOptions, Filter, Queue, QueueWorker, Status, Summary, TenantChange, work};
use crate::simulation::clock::{Clock, on_virtual_clock};
use crate::tokens::Issuer;
use crate::transport::{Failure, SendError, Transport, Upload};

const SHOPS: usize = 6;
const CONFIG: &str = "
    [queue]
    [upstreams.app]
    url = 'http://app.test'
    [upstreams.shops]
    hosts = '*.test'
    auth = { type = 'oauth2', token_url = 'http://id.test/token', client_id = 'app', client_secret = 's' }
    tenants.notify.upstream = 'app'
    timeouts = { attempt = '2s', total = '6s' }
    delivery = { base = '1s', cap = '4s', max_runs = 1000, on_stuck = 'skip' }";

#[derive(Default)]
struct Shop {
    host: String,
    /// Each is the only one that works. They start with the shop's number.
    refresh_token: String,
    access_token: String,
    /// A status, or 0 for a hang, and when that ends.
    trouble: (u16, Duration),
    is_paused: bool,
    /// By host and path.
    not_before: BTreeMap<String, Duration>,
    /// The events that it has carried out, in order.
    events: Vec<usize>,
    has_lost_grant: bool,
    revocations: usize,
}

#[derive(Default)]
struct Outside {
    shops: [Shop; SHOPS],
    issued: usize,
    notices: Vec<Value>,
    faults: Vec<String>,
}

#[derive(Clone)]
struct Network(Rc<RefCell<Outside>>, Clock);

impl Outside {
    fn grant(&mut self, shop: usize) -> String {
        self.issued += 1;
        self.shops[shop].refresh_token = format!("{shop}-refresh-{}", self.issued);
        self.shops[shop].refresh_token.clone()
    }

    fn refresh(&mut self, form: &[u8]) -> (u16, Value) {
        let given =
            form_urlencoded::parse(form).find(|(name, _)| name == "refresh_token").unwrap_or_default().1;
        let Some(shop) = self.shops.iter().position(|shop| shop.refresh_token == given) else {
            self.shops[given[..1].parse::<usize>().unwrap()].has_lost_grant = true;
            return (400, json!({ "error": "invalid_grant" }));
        };
        self.shops[shop].access_token = format!("{shop}-access-{}", self.issued);
        (
            200,
            json!({ "access_token": self.shops[shop].access_token.clone(), "refresh_token": self.grant(shop), "expires_in": 4 }),
        )
    }

    /// The path is `/SHOP/EVENT`.
    fn call(&mut self, head: &http::request::Parts, now: Duration) -> u16 {
        let numbers: Vec<usize> =
            head.uri.path().split('/').skip(1).map(|part| part.parse().unwrap()).collect();
        let (shop, token) = (&mut self.shops[numbers[0]], head.headers["authorization"].to_str().unwrap());
        let faults = [
            (!token.starts_with(&format!("Bearer {}-", numbers[0])), "had another's token"),
            (head.headers["host"] != shop.host, "went to an old host"),
            (shop.is_paused, "went during a pause"),
            (shop.not_before.get(&address_of(head)).is_some_and(|time| now < *time), "came early"),
        ];
        self.faults.extend(
            faults.iter().filter(|fault| fault.0).map(|fault| format!("{} {} at {now:?}", head.uri, fault.1)),
        );
        let status = match shop.trouble {
            _ if token != format!("Bearer {}", shop.access_token) => 401,
            (status, until) if now < until => status,
            _ => 200,
        };
        if matches!(status, 0 | 200) {
            shop.events.push(numbers[1]);
        }
        status
    }
}

fn address_of(head: &http::request::Parts) -> String {
    format!("{:?}{}", head.headers["host"], head.uri.path())
}

impl Transport for Network {
    type Connection = ();
    type Body = Full<Bytes>;

    async fn connect(&self, _: &Arc<Endpoint>, _: bool) -> Result<(), Failure> {
        Ok(())
    }

    async fn send(&self, (): (), request: Request<Upload>) -> Result<Response<Self::Body>, SendError> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        let (status, reply) = match head.headers["host"].to_str().unwrap() {
            _ if head.method == Method::OPTIONS => (204, Value::Null),
            "id.test" => self.0.borrow_mut().refresh(&body),
            "app.test" => {
                self.0.borrow_mut().notices.push(serde_json::from_slice(&body).unwrap());
                (200, Value::Null)
            }
            _ => (self.0.borrow_mut().call(&head, self.1.elapsed()), Value::Null),
        };
        sleep(Duration::from_millis(if status == 0 { 1_000_000 } else { 80 })).await;
        if status == 429 {
            let (path, until) = (head.uri.path(), self.1.elapsed() + Duration::from_secs(3));
            self.0.borrow_mut().shops[path[1..2].parse::<usize>().unwrap()]
                .not_before
                .insert(address_of(&head), until);
        }
        let reply = Response::builder()
            .status(status)
            .header("retry-after", if status == 429 { "3" } else { "" })
            .body(reply.to_string().into());
        Ok(reply.unwrap())
    }

    fn distrust(&self, _: &Endpoint, _: Instant) {}
}

struct Process {
    queue: Arc<Queue>,
    destinations: Arc<Destinations>,
    network: Network,
}

/// What the application has asked for.
#[derive(Default)]
struct Asked {
    /// Each with its shop, and whether it may be repeated.
    events: Vec<(usize, bool)>,
    replays: usize,
}

impl Process {
    fn start(config: &Config, earlier: Option<Queue>, network: &Network, rng: &mut StdRng) -> Self {
        let (registry, clock, settings) =
            (Arc::new(Registry::new().unwrap()), network.1, config.queue.as_ref().unwrap());
        let requests = registry.token_requests();
        let destinations = registry.bind(&config.upstreams);
        let (routes, fork) = (Arc::clone(&destinations), StdRng::from_rng(rng));
        let queue = Arc::new(match earlier {
            Some(queue) => queue.restarted(settings, routes, fork),
            None => Queue::in_memory(settings, routes, Arc::new(move || clock.wall_time()), fork).unwrap(),
        });
        let store = Arc::new(OnceLock::from(Arc::clone(&queue)));
        spawn_local(Issuer::new(network.clone(), store, Default::default()).serve(requests));
        let engine = Engine::new(network.clone(), queue.clock(), StdRng::from_rng(rng));
        let (draining, working) = Default::default();
        spawn_local(work(QueueWorker { queue: Arc::clone(&queue), engine, registry, draining, working }));
        Self { queue, destinations, network: network.clone() }
    }

    async fn put(&self, shop: usize, change: TenantChange) {
        self.queue
            .put_tenant(&self.destinations["shops"].upstream, &shop.to_string(), change, None)
            .await
            .unwrap();
    }

    async fn move_to(&self, shop: usize, host: String) {
        let url = Some(format!("https://{host}/{shop}"));
        self.put(shop, TenantChange { url, is_confirmed: true, ..TenantChange::default() }).await;
        self.network.0.borrow_mut().shops[shop].host = host;
    }

    async fn authorize(&self, shop: usize) {
        let refresh_token = Some(self.network.0.borrow_mut().grant(shop));
        self.put(shop, TenantChange { refresh_token, ..TenantChange::default() }).await;
    }

    async fn set_paused(&self, shop: usize, is_paused: bool) {
        self.queue.set_tenant_paused("shops", &shop.to_string(), is_paused, None).await.unwrap();
        let status = self.queue.tenant("shops", &shop.to_string()).await.unwrap().status;
        self.network.0.borrow_mut().shops[shop].is_paused = status == crate::queue::TenantStatus::Paused;
    }

    async fn send(&self, shop: usize, event: usize, is_repeatable: bool) {
        let tenant = Tenant { gives_url: true, is_stored: true, ..Tenant::named(&shop.to_string()) };
        let call = Call {
            method: if is_repeatable { Method::PUT } else { Method::POST },
            target: format!("/{event}"),
            origin: Origin::of_name(&self.network.0.borrow().shops[shop].host).ok(),
            tenant: Some(tenant.into()),
            ..Call::default()
        };
        let options = DeliveryOptions {
            key: Some(event.to_string()),
            order: Some("all".to_owned()),
            ..Default::default()
        };
        self.queue
            .accept(None, &self.destinations["shops"].default, &call, &options, History::default())
            .await
            .unwrap();
    }

    async fn act(&self, asked: &mut Asked, rng: &mut StdRng) {
        sleep(Duration::from_millis(rng.random_range(0..400))).await;
        let (shop, now) = (rng.random_range(0..SHOPS), self.network.1.elapsed());
        match rng.random_range(0..24) {
            0..=1 => {
                let status = [0, 429, 500][rng.random_range(0..3)];
                self.network.0.borrow_mut().shops[shop].trouble =
                    (status, now + Duration::from_secs(rng.random_range(1..20)));
            }
            2 => self.move_to(shop, format!("h{}.test", rng.random_range(0..3))).await,
            3 => self.set_paused(shop, rng.random_bool(0.5)).await,
            4 => {
                let shop = &mut self.network.0.borrow_mut().shops[shop];
                (shop.refresh_token, shop.revocations) = ("revoked".to_owned(), shop.revocations + 1);
            }
            5 => {
                let filter = Filter { tenant: Some(shop.to_string()), ..Filter::default() };
                asked.replays += self.queue.replay(filter, Some("ada")).await.unwrap().replayed as usize;
            }
            _ => {
                asked.events.push((shop, rng.random_bool(0.6)));
                self.send(shop, asked.events.len() - 1, asked.events[asked.events.len() - 1].1).await;
            }
        }
    }

    /// Does what an application would on being told, and returns the deliveries once they have all ended.
    async fn finish(&self) -> Vec<Summary> {
        for shop in 0..SHOPS {
            self.set_paused(shop, false).await;
        }
        let mut heard = 0;
        for _ in 0..1200 {
            sleep(Duration::from_secs(1)).await;
            let notices = self.network.0.borrow().notices.split_at(heard).1.to_vec();
            heard += notices.len();
            for notice in notices.iter().filter(|notice| notice["reason"] == "grant_refused") {
                let id = notice["tenant"].as_str().unwrap();
                if self.queue.tenant("shops", id).await.unwrap().reason.is_some() {
                    self.authorize(id.parse().unwrap()).await;
                }
            }
            let items = self.queue.list(Filter::default(), None, 1000).await.unwrap().items;
            if items.iter().all(|item| item.status.is_result()) {
                return items.into_iter().filter(|item| item.upstream == "shops").collect();
            }
        }
        panic!("some are stuck");
    }
}

async fn play(seed: u64) {
    let (config, mut rng) = (Config::parse("test", CONFIG).unwrap(), StdRng::seed_from_u64(seed));
    let (network, mut asked, mut left) = (Network(Rc::default(), Clock::start()), Asked::default(), None);
    let (crashes, mut items) = (rng.random_range(0..4), Vec::new());
    for life in 0..=crashes {
        let tasks = LocalSet::new();
        let live = async {
            let process = Process::start(&config, left.take(), &network, &mut rng);
            for shop in (0..SHOPS).filter(|_| life == 0) {
                process.move_to(shop, "h0.test".to_owned()).await;
                process.authorize(shop).await;
            }
            for _ in 0..rng.random_range(5..60) {
                process.act(&mut asked, &mut rng).await;
            }
            if life == crashes {
                items = process.finish().await;
            }
            process.queue
        };
        let queue = tasks.run_until(live).await;
        drop(tasks);
        left = Arc::into_inner(queue);
    }

    let outside = network.0.borrow();
    assert_eq!(outside.faults, [""; 0]);
    assert_eq!(items.len(), asked.events.len() + asked.replays, "a delivery is lost");
    let lost = outside.shops.iter().filter(|shop| shop.has_lost_grant && shop.revocations == 0);
    assert!(lost.count() <= crashes, "a crash lost more than one grant");
    for (event, (shop, is_repeatable)) in asked.events.iter().enumerate() {
        let own = || items.iter().filter(|item| item.key == Some(event.to_string()));
        let times = outside.shops[*shop].events.iter().filter(|other| **other == event).count();
        assert!(
            times >= own().filter(|item| item.status == Status::Delivered).count(),
            "{event} never arrived"
        );
        assert!(*is_repeatable || times <= own().count(), "{event} was carried out {times} times");
        assert!(
            own().all(|item| item.status == Status::Delivered || (!is_repeatable && item.may_have_arrived)),
            "{event} was given up"
        );
    }
    for shop in &outside.shops {
        let mut firsts = shop.events.clone();
        firsts.retain({
            let mut seen = std::collections::BTreeSet::new();
            move |event| seen.insert(*event)
        });
        assert!(firsts.is_sorted(), "out of order: {firsts:?}");
    }
}

#[test]
fn every_promise_holds_for_tenants_grants_and_replays() {
    let first = setting("RETRYD_FIRST_SEED", 0);
    let fails = |seed: &u64| std::panic::catch_unwind(|| on_virtual_clock(play(*seed)).unwrap()).is_err();
    let failed: Vec<_> = (first..first + setting("RETRYD_SEEDS", 100)).filter(fails).take(10).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}
