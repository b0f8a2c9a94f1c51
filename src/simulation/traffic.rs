//! The callers, in groups that each have their own rate, requests and patience.

use std::iter;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use http::uri::PathAndQuery;
use http::{HeaderMap, Method};
use rand::rngs::StdRng;
use rand::{Rng, RngExt, SeedableRng};

use super::clock::Clock;
use super::spread::Spread;
use super::tag::{MOST_GROUPS, tag};
use crate::call::Call;
use crate::config::{ConfigError, Node};
use crate::engine::Destination;
use crate::model::{CallCost, read_headers};
use crate::policy::{Priority, seconds};

/// A group takes these from the top of the scenario, unless it has its own.
pub const SHARED_KEYS: &[&str] =
    &["rate", "arrivals", "methods", "path", "body", "headers", "keyed", "patience"];
const GROUP_KEYS: &[&str] = &["name", "share", "start", "duration", "cost", "priority", "workers"];
const METHODS: [Method; 6] =
    [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
/// Stands for the request's number.
const NUMBER: &str = "{n}";
const LARGEST_TEXT: usize = 2048;
const MOST_WORKERS: u32 = 1000;

pub struct Traffic {
    pub duration: Duration,
    pub groups: Vec<CallerGroup>,
}

#[derive(Clone)]
pub struct CallerGroup {
    pub name: Option<String>,
    pub per_second: f64,
    /// With their weights.
    pub methods: Vec<(Method, u32)>,
    /// When a caller hangs up.
    pub patience: Option<Spread>,
    pub cost: CallCost,
    /// As `Retryd-Priority` would give it.
    pub priority: Option<Priority>,
    /// In a closed loop, so many workers each send a request once their last has ended, and together keep to the rate.
    pub workers: Option<u32>,
    pub during: Range<Duration>,
    arrive_at_random: bool,
    path: String,
    body: String,
    pub headers: HeaderMap,
    /// The share of writes that carry an idempotency key.
    keyed: f64,
}

pub struct Arrival {
    pub number: u64,
    pub group: usize,
    pub patience: Option<Duration>,
    pub call: Call,
}

impl Traffic {
    pub fn read(root: &Node, duration: Duration) -> Result<Self, ConfigError> {
        if let Some(groups) = root.get("callers").filter(|groups| groups.items().len() > MOST_GROUPS) {
            return Err(groups.error(format!("too many. Give at most {MOST_GROUPS}")));
        }
        let mut groups = root.each("callers", |own| {
            let own = own.table(&[GROUP_KEYS, SHARED_KEYS].concat())?;
            let start = own.optional("start", Node::duration)?.unwrap_or_default();
            if start >= duration {
                return Err(own.error("these callers start after the traffic ends. Lengthen `duration`"));
            }
            let length = own.optional("duration", Node::positive_duration)?.unwrap_or(duration);
            CallerGroup::read(&root.merged(own), start..duration.min(start + length))
        })?;
        if groups.is_empty() {
            groups.push(CallerGroup::read(root, Duration::ZERO..duration)?);
        }
        Ok(Self { duration, groups })
    }

    /// How many are to be expected.
    pub fn requests(&self) -> u64 {
        self.groups.iter().map(CallerGroup::requests).sum()
    }

    /// Of the groups without workers, in order of time. Nothing that an upstream or a policy does changes them.
    pub fn arrivals(
        &self,
        destination: &Destination,
        mut rng: StdRng,
    ) -> impl Iterator<Item = (Duration, Arrival)> {
        let times = self.groups.iter().map(|group| group.times(StdRng::from_rng(&mut rng)).peekable());
        let mut times: Vec<_> = times.collect();
        (0..).map_while(move |number| {
            let due = times.iter_mut().enumerate().filter_map(|(group, times)| Some((*times.peek()?, group)));
            let (at, group) = due.min()?;
            times[group].next();
            Some((at, self.groups[group].arrival(number, group, destination, &mut rng)))
        })
    }
}

impl CallerGroup {
    fn read(settings: &Node, during: Range<Duration>) -> Result<Self, ConfigError> {
        let mix =
            "methods with weights, such as \"GET=80,POST=20\", from GET, HEAD, POST, PUT, PATCH and DELETE";
        let path = "a percent-encoded path that starts with /, such as \"/items/{n}\", of at most 2 KiB";
        let short = |text: &str| Some(text.to_owned()).filter(|text| text.len() <= LARGEST_TEXT);
        let is_path = |text: &String| {
            text.starts_with('/') && text.replace(NUMBER, "1").parse::<PathAndQuery>().is_ok()
        };
        let body = settings.required("body")?.parsed("text of at most 2 KiB", short)?;
        let share = settings.optional("share", |share| share.number(0.0001..=1.0))?.unwrap_or(1.0);
        Ok(Self {
            name: settings.optional("name", |name| {
                name.parsed("a name of 1 to 64 characters on one line", parse_name)
            })?,
            during,
            cost: settings.optional("cost", read_cost)?.unwrap_or(CallCost::ONE),
            priority: settings.optional("priority", Node::named)?,
            workers: settings.optional("workers", |workers| workers.number(1..=MOST_WORKERS))?,
            per_second: share * settings.required("rate")?.number(0.001..=100_000.0)?,
            arrive_at_random: settings.required("arrivals")?.parsed("even or random", |text| match text {
                "even" => Some(false),
                "random" => Some(true),
                _ => None,
            })?,
            methods: settings.required("methods")?.parsed(mix, parse_mix)?,
            patience: settings.optional("patience", Spread::read)?,
            path: settings.required("path")?.parsed(path, |text| short(text).filter(is_path))?,
            headers: read_headers(settings, &body)?,
            body,
            keyed: settings.required("keyed")?.number(0.0..=1.0)?,
        })
    }

    pub fn requests(&self) -> u64 {
        (((self.during.end - self.during.start).as_secs_f64() * self.per_second).round() as u64).max(1)
    }

    pub fn target(&self, number: u64) -> String {
        self.path.replace(NUMBER, &number.to_string())
    }

    /// Whether every one of them sends the very same request.
    pub fn send_copies(&self) -> bool {
        let [(method, _)] = &self.methods[..] else { return false };
        !self.path.contains(NUMBER) && (method.is_safe() || !self.body.contains(NUMBER))
    }

    fn times(&self, mut rng: StdRng) -> Box<dyn Iterator<Item = Duration> + '_> {
        let Range { start, end } = self.during;
        if self.workers.is_some() {
            return Box::new(iter::empty());
        }
        if !self.arrive_at_random {
            return Box::new(
                (0..self.requests()).map(move |sent| start + seconds(sent as f64 / self.per_second)),
            );
        }
        // A Poisson process: the gaps are exponential.
        let next =
            move |last: &Duration| Some(*last + seconds(-(1.0 - rng.random::<f64>()).ln() / self.per_second));
        Box::new(iter::successors(Some(start), next).skip(1).take_while(move |at| *at < end))
    }

    pub fn arrival(
        &self,
        number: u64,
        group: usize,
        destination: &Destination,
        rng: &mut impl Rng,
    ) -> Arrival {
        let mut call = self.call(number, destination, rng);
        tag(&mut call, number, group);
        Arrival { number, group, patience: self.patience.map(|patience| patience.draw(rng.random())), call }
    }

    fn call(&self, number: u64, destination: &Destination, rng: &mut impl Rng) -> Call {
        let mut lot = rng.random_range(0..self.methods.iter().map(|(_, weight)| weight).sum::<u32>());
        let drawn =
            self.methods.iter().find(|(_, weight)| lot.checked_sub(*weight).map(|left| lot = left).is_none());
        let method = drawn.map_or(Method::GET, |(method, _)| method.clone());
        let mut call =
            Call { method, target: self.target(number), headers: self.headers.clone(), ..Call::default() };
        if !call.method.is_safe() {
            call.payload = Bytes::from(self.body.replace(NUMBER, &number.to_string())).into();
            if rng.random_bool(self.keyed) {
                let policy = &destination.route_blocking(&call).route.policy;
                call.headers.insert(&policy.idempotency.header, number.into());
            }
        }
        call
    }

    /// One worker of a closed loop. It makes each `call` when that is due, or else as soon as the last has ended.
    pub async fn work<E>(
        &self,
        clock: Clock,
        mut rng: StdRng,
        call: impl AsyncFn(&mut StdRng) -> Result<(), E>,
    ) -> Result<(), E> {
        let interval = seconds(f64::from(self.workers.unwrap_or(1)) / self.per_second);
        let mut due = self.during.start + interval.mul_f64(rng.random());
        while due < self.during.end {
            clock.reach(due).await;
            call(&mut rng).await?;
            due = clock.elapsed().max(due + interval);
        }
        Ok(())
    }
}

/// A number, or a table with one for each unit.
fn read_cost(cost: &Node) -> Result<CallCost, ConfigError> {
    let amount = |amount: &Node| amount.number(0.0..=1e9);
    let Ok(units) = cost.entries() else { return Ok(CallCost { plain: amount(cost)?, ..CallCost::ONE }) };
    let by_unit = units
        .iter()
        .map(|(unit, own)| Ok((unit.clone(), amount(own)?)))
        .collect::<Result<_, ConfigError>>()?;
    Ok(CallCost { by_unit, ..CallCost::ONE })
}

fn parse_name(text: &str) -> Option<String> {
    let fits = (1..=64).contains(&text.chars().count()) && !text.contains(char::is_control);
    fits.then(|| text.to_owned())
}

fn parse_mix(text: &str) -> Option<Vec<(Method, u32)>> {
    let entry = |part: &str| {
        let (name, weight) = part.split_once('=').unwrap_or((part, "1"));
        let method = METHODS.into_iter().find(|method| method.as_str().eq_ignore_ascii_case(name.trim()))?;
        Some((method, weight.trim().parse::<u16>().ok()?.into()))
    };
    let mut mix: Vec<(Method, u32)> = text.split(',').map(entry).collect::<Option<_>>()?;
    mix.retain(|(_, weight)| *weight > 0);
    (1..=METHODS.len()).contains(&mix.len()).then_some(mix)
}
