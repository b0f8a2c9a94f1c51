//! Draws a world from a seed, as the text of a scenario file.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use strum::{IntoStaticStr, VariantArray};

use crate::policy::Named;

/// A busy world is cut short at about this many requests, but not below half a minute.
const USUAL_MOST_REQUESTS: f64 = 20_000.0;
/// A quiet world goes on until it has about this many.
const FEWEST_REQUESTS: f64 = 25.0;

/// The kind of trouble in a world.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray, serde::Serialize,
)]
#[serde(into = "&'static str")]
#[strum(serialize_all = "snake_case")]
pub enum Family {
    #[strum(serialize = "random 5xx, to 40%")]
    Flaky,
    #[strum(serialize = "random 5xx, over 40%")]
    MostlyFailing,
    #[strum(serialize = "random 429")]
    RandomThrottling,
    #[strum(serialize = "5xx for some requests")]
    SomeFailing,
    #[strum(serialize = "429 for some requests")]
    SomeThrottled,
    Blips,
    Outage,
    Flapping,
    #[strum(serialize = "slow or hanging")]
    Slow,
    #[strum(serialize = "limit on rate")]
    RateLimit,
    #[strum(serialize = "limit on concurrency")]
    ConcurrencyLimit,
    #[strum(serialize = "burst at a limit")]
    Burst,
    Collapse,
    #[strum(serialize = "several at once")]
    Mixed,
    #[strum(serialize = "refusals count")]
    CountedRefusals,
    #[strum(serialize = "a ban for going on")]
    Ban,
    #[strum(serialize = "announced limit")]
    Announced,
    #[strum(serialize = "costs differ")]
    Costs,
    #[strum(serialize = "limit for each shop")]
    Shops,
    #[strum(serialize = "many tokens, one limit")]
    ManyTokens,
    #[strum(serialize = "a neighbour on the limit")]
    Neighbour,
    #[strum(serialize = "trouble keeps changing")]
    Changing,
    #[strum(serialize = "closed loop")]
    ClosedLoop,
}

pub struct World {
    pub family: Family,
    pub toml: String,
    /// The calls a second that the upstream would serve, if a limit is its only trouble.
    pub(super) capacity: Option<f64>,
}

struct Sketch {
    rng: StdRng,
    /// Times are in seconds.
    rate: f64,
    duration: f64,
    mean_latency: f64,
    /// Those that a fault has singled out.
    groups: Vec<String>,
    /// The share of the rate that is left for all other callers.
    usual_share: f64,
    faults: Vec<String>,
    capacity: Option<f64>,
}

impl World {
    pub fn draw(seed: u64) -> Self {
        let mut sketch = Sketch::new(seed);
        let family = sketch.pick(Family::ALL);
        let mut lines = vec![format!("# {}", family.name())];
        lines.extend(sketch.traffic());
        sketch.add(family);
        if sketch.usual_share > 0.0 {
            sketch.add_usual_callers();
        }
        let list =
            |items: &[String]| items.iter().map(|item| format!("  {{ {item} }},\n")).collect::<String>();
        lines.push(format!(
            "callers = [\n{}]\nfaults = [\n{}]\n",
            list(&sketch.groups),
            list(&sketch.faults)
        ));
        Self { family, toml: lines.join("\n"), capacity: sketch.capacity.filter(|_| family != Family::Mixed) }
    }
}

impl Sketch {
    fn new(seed: u64) -> Self {
        let (rate, duration, mean_latency, groups, faults, capacity) = Default::default();
        Self {
            rng: StdRng::seed_from_u64(seed),
            rate,
            duration,
            mean_latency,
            groups,
            usual_share: 1.0,
            faults,
            capacity,
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.random_range(0..choices.len())]
    }

    /// Even on a log scale.
    fn between(&mut self, least: f64, most: f64) -> f64 {
        least * (most / least).powf(self.rng.random())
    }

    fn traffic(&mut self) -> Vec<String> {
        self.rate = self.between(1.0 / 60.0, 2000.0);
        let usual = self.between(30.0, 1800.0).min(USUAL_MOST_REQUESTS / self.rate);
        self.duration = usual.max(FEWEST_REQUESTS / self.rate).max(30.0);
        let (fastest, spread) = (self.between(0.005, 2.0), self.pick(&[1.01, 2.0, 5.0]));
        self.mean_latency = fastest * (spread - 1.0) / f64::ln(spread);
        let mut lines = vec![
            format!("rate = {:.3}\narrivals = 'random'\nduration = {}", self.rate, time(self.duration)),
            format!("latency = {}", range(fastest, fastest * spread)),
            format!(
                "methods = '{}'",
                self.pick(&["GET", "GET", "GET=80,POST=20", "GET=60,PUT=20,POST=20", "POST"])
            ),
            format!("keyed = {}", self.pick(&[0.0, 0.5, 1.0])),
            format!("path = '{}'", self.pick(&["/items/{n}", "/items?id={n}", "/shops/{n}/orders"])),
        ];
        if self.rng.random_bool(0.75) {
            let least = self.between((2.0 * fastest * spread).max(1.0), 60.0);
            lines.push(format!("patience = {}", range(least, least * self.between(1.0, 4.0))));
        }
        lines
    }

    fn add_usual_callers(&mut self) {
        let kinds: &[&str] = self.pick(&[
            &[""][..],
            &[""],
            &["", ", path = '/users/{n}'", ", path = '/search?q={n}'"],
            &[
                ", headers.authorization = 'a'",
                ", headers.authorization = 'b'",
                ", headers.authorization = 'c'",
            ],
            &["", "", "", ", methods = 'GET', path = '/status'"],
            &[", methods = 'POST', path = '/graphql'"],
        ]);
        let share = self.usual_share / kinds.len() as f64;
        self.groups.extend(kinds.iter().map(|kind| format!("share = {share:.4}{kind}")));
    }

    fn add(&mut self, family: Family) {
        let always = format!("start = '0s', duration = {}", time(self.duration + 3600.0));
        let span =
            if self.rng.random() { always.clone() } else { self.span(self.duration / 10.0, self.duration) };
        let fault = match family {
            Family::Flaky => format!("{}, {span}, share = {:.3}", self.failure(), self.between(0.005, 0.4)),
            Family::MostlyFailing => {
                format!("{}, {span}, share = {:.3}", self.failure(), self.between(0.4, 0.97))
            }
            Family::RandomThrottling => {
                format!("{}, {span}, share = {:.3}", self.throttle(), self.between(0.005, 0.8))
            }
            Family::SomeFailing => format!("{}, {span}, {}", self.failure(), self.single_out()),
            Family::SomeThrottled => format!("{}, {span}, {}", self.throttle(), self.single_out()),
            Family::Blips => {
                let (on, off) = (self.between(0.2, 4.8), self.between(15.0, 300.0));
                let start = time(self.between(1.0, self.duration / 2.0));
                format!(
                    "{}, start = {start}, duration = '1h', on = {}, off = {}",
                    self.downtime(),
                    time(on),
                    time(off)
                )
            }
            Family::Outage => format!("{}, {}", self.downtime(), self.span(6.0, self.duration * 0.8)),
            Family::Flapping => {
                let (on, off) = (self.between(0.2, 30.0), self.between(0.2, 30.0));
                format!("{}, {span}, on = {}, off = {}", self.downtime(), time(on), time(off))
            }
            Family::Slow => {
                let slow = format!("kind = 'slow', latency = {}", time(self.between(1.0, 25.0)));
                let kind = self.pick(&[&slow[..], "kind = 'hang'"]).to_owned();
                let (span, share) = (self.span(2.0, self.duration * 0.8), self.between(0.01, 3.0).min(1.0));
                format!("{kind}, {span}, share = {share:.3}")
            }
            Family::RateLimit => format!("{}, {always}", self.rate_limit(0.2, 2.0)),
            Family::ConcurrencyLimit => format!("{}, {always}", self.concurrency_limit(0.2, 2.0)),
            Family::Burst => {
                self.usual_share = 0.2;
                let limit = if self.rng.random() {
                    self.rate_limit(1.0, 1.0)
                } else {
                    self.concurrency_limit(1.0, 1.0)
                };
                // So many callers at once that the upstream needs some seconds for them.
                let callers = self.capacity.take().unwrap_or_default() * self.between(2.0, 8.0);
                let (start, length) = (self.between(1.0, self.duration / 2.0), self.between(0.1, 2.0));
                let rate = (callers / length).clamp(0.001, 10_000.0);
                self.groups.push(format!(
                    "name = 'burst', rate = {rate:.3}, start = {}, duration = {}",
                    time(start),
                    time(length)
                ));
                format!("{limit}, {always}")
            }
            Family::Collapse => {
                let limit = (self.rate * self.between(0.6, 3.0)).max(3.0).round();
                let stalling = format!("kind = 'collapse', stall = {}", time(self.between(0.5, 10.0)));
                format!(
                    "{}, limit = {limit}, {span}",
                    self.pick(&[&stalling[..], &stalling, "kind = 'backlog'"])
                )
            }
            Family::Mixed => {
                let single: Vec<_> = Family::ALL
                    .iter()
                    .filter(|family| **family < Family::Mixed && **family != Family::Burst)
                    .collect();
                return (0..self.pick(&[2, 2, 3])).for_each(|_| {
                    let family = self.pick(&single);
                    self.add(*family);
                });
            }
            Family::CountedRefusals => {
                format!("{}, counts_refused = true, {always}", self.rate_limit(0.5, 2.0))
            }
            Family::Ban => {
                format!("{}, ban = {}, {always}", self.rate_limit(0.4, 2.0), time(self.between(5.0, 120.0)))
            }
            Family::Announced => format!("{}, announces = true, {always}", self.rate_limit(0.2, 2.0)),
            Family::Costs => {
                let (share, cost) = (self.between(0.05, 0.5), self.between(2.0, 30.0).round());
                self.usual_share = 1.0 - share;
                self.groups.push(format!("share = {share:.4}, cost = {cost}"));
                let usual_cost = share * cost + self.usual_share;
                let limit = self.rate_limit(0.2 * usual_cost, 2.0 * usual_cost);
                self.capacity = None;
                format!("{limit}, {always}")
            }
            Family::Shops => return self.add_shops(&always),
            Family::ManyTokens => {
                let tokens = self.between(4.0, 80.0).round();
                let group =
                    |token| format!("share = {:.4}, headers.authorization = 't{token}'", 1.0 / tokens);
                self.groups.extend((0..tokens as u32).map(group));
                self.usual_share = 0.0;
                format!("{}, {always}", self.rate_limit(0.2, 2.0))
            }
            Family::Neighbour => {
                let (limit, share) = (self.rate_limit(0.4, 4.0), self.between(0.2, 0.9));
                self.capacity = None;
                format!(
                    "{limit}, neighbour = {share:.2}, announces = {}, {always}",
                    self.rng.random_bool(0.3)
                )
            }
            Family::Changing => return self.add_changing(),
            Family::ClosedLoop => {
                let workers = (self.rate * self.mean_latency).clamp(1.0, 500.0).round();
                self.groups.push(format!("workers = {workers}"));
                self.usual_share = 0.0;
                let limits =
                    [Family::RateLimit, Family::ConcurrencyLimit, Family::Announced, Family::CountedRefusals];
                let others = [Family::Flaky, Family::RandomThrottling, Family::Blips];
                let family = self.pick(&[&limits[..], &others].concat());
                self.add(family);
                self.capacity = None;
                return;
            }
        };
        self.faults.push(fault);
    }

    /// Each shop has a limit of its own, and only the body names the shop. One of them is busy.
    fn add_shops(&mut self, always: &str) {
        let (others, busy) = (self.between(2.0, 20.0).round(), self.between(0.3, 0.9));
        let limit = self.rate_limit(0.1 * busy, busy);
        for shop in 0..=others as u32 {
            let share = if shop == 0 { busy } else { (1.0 - busy) / others };
            self.groups.push(format!(
                "name = 'shop-{shop}', share = {share:.4}, methods = 'POST', path = '/graphql', \
                 body = '{{\"shop\": {shop}, \"order\": {{n}}}}'"
            ));
            self.faults.push(format!("{limit}, callers = 'shop-{shop}', {always}"));
        }
        (self.usual_share, self.capacity) = (0.0, None);
    }

    /// Several kinds of trouble take turns.
    fn add_changing(&mut self) {
        let (kinds, turn) = (self.pick(&[2, 3, 4, 5]), (self.between(0.5, 20.0) * 10.0).round() / 10.0);
        for index in 0..kinds {
            let fault = match self.rng.random_range(0..5) {
                0 => self.downtime(),
                1 => format!("{}, share = {:.3}", self.failure(), self.between(0.05, 0.9)),
                2 => format!("{}, share = {:.3}", self.throttle(), self.between(0.05, 0.9)),
                3 => self.rate_limit(0.2, 1.0),
                _ => self.concurrency_limit(0.2, 1.0),
            };
            let [start, on, off] = [index, 1, kinds - 1].map(|turns| time(f64::from(turns) * turn));
            self.faults.push(format!("{fault}, start = {start}, duration = '2h', on = {on}, off = {off}"));
        }
        self.capacity = None;
    }

    /// Somewhere within the traffic.
    fn span(&mut self, shortest: f64, longest: f64) -> String {
        let length = self.between(shortest, longest);
        format!(
            "start = {}, duration = {}",
            time((self.duration - length) * self.rng.random::<f64>()),
            time(length)
        )
    }

    fn wait(&mut self, chance: f64) -> String {
        let wait = self.pick(&[0, 1, 1, 1, 2, 5, 10, 30, 60, 600]);
        if self.rng.random_bool(chance) { format!(", retry_after = '{wait}s'") } else { String::new() }
    }

    fn failure(&mut self) -> String {
        match self.pick(&[0, 408, 500, 500, 502, 503, 503, 503, 504, 529]) {
            0 => "kind = 'reset'".to_owned(),
            status => format!("kind = 'flaky', status = {status}{}", self.wait(0.2)),
        }
    }

    fn throttle(&mut self) -> String {
        let latency = self.pick(&["", ", latency = '5ms'"]);
        format!("kind = 'flaky', status = 429{latency}{}", self.wait(0.6))
    }

    fn downtime(&mut self) -> String {
        let kind = if self.rng.random_bool(0.25) { "kind = 'refused'".to_owned() } else { self.failure() };
        format!("{kind}, share = 1")
    }

    /// Sets a share of the callers apart, for a fault to strike alone.
    fn single_out(&mut self) -> String {
        let mark = self.pick(&[
            "headers.authorization = 'odd'",
            "headers.x-shop-access-token = 'odd'",
            // retryd cannot know that this header matters.
            "headers.x-account = 'odd'",
            "methods = 'GET', path = '/items/7'",
            "methods = 'GET', path = '/items?id=7'",
            "methods = 'GET', path = '/items?id=7&at={n}'",
            "methods = 'POST', path = '/graphql', body = '{\"id\": 7}'",
            "methods = 'POST', path = '/graphql', body = '{\"id\": 7, \"at\": {n}}'",
            "path = '/reports/{n}'",
            "path = '/shops/7/orders?page={n}'",
        ]);
        let (name, share) =
            (format!("odd-{}", self.groups.len()), self.usual_share * self.between(0.02, 0.9));
        self.usual_share = (self.usual_share - share).max(0.01);
        self.groups.push(format!("name = '{name}', share = {:.4}, {mark}", share.max(0.001)));
        format!("callers = '{name}', share = {}", self.pick(&[1.0, 1.0, 1.0, 0.7]))
    }

    /// The limit lies between these multiples of the load.
    fn rate_limit(&mut self, least: f64, most: f64) -> String {
        let per_second = self.rate * self.between(least, most);
        let windows = [1.0, 1.0, 1.0, 1.0, 10.0, 60.0];
        let window: f64 = self.pick(&windows);
        let window = if window * per_second < 1.0 || window * 3.0 > self.duration {
            (1.0 / per_second).ceil()
        } else {
            window
        };
        let limit = (per_second * window).round().max(1.0);
        self.capacity = Some(limit / window);
        let wait = self.pick(&[
            "",
            "",
            ", retry_after = '1s'",
            ", retry_after = 'reset'",
            ", retry_after = 'reset'",
        ]);
        let (limiter, status) =
            (self.pick(&["window", "bucket", "sliding"]), self.pick(&[429, 429, 429, 429, 503]));
        format!(
            "kind = 'throttled-no-wait', status = {status}, limit = {limit}, window = {}, limiter = '{limiter}'{wait}{}",
            time(window),
            self.pick(&["", ", latency = '5ms'"])
        )
    }

    fn concurrency_limit(&mut self, least: f64, most: f64) -> String {
        let limit = (self.rate * self.mean_latency * self.between(least, most)).round().max(1.0);
        self.capacity = Some(limit / self.mean_latency);
        let (status, wait) = (self.pick(&[429, 503]), self.pick(&["", "", ", retry_after = '1s'"]));
        format!("kind = 'concurrency', status = {status}, limit = {limit}{wait}")
    }
}

fn time(seconds: f64) -> String {
    format!("'{:.0}ms'", seconds * 1000.0)
}

fn range(least: f64, most: f64) -> String {
    format!("'{:.0}ms..{:.0}ms'", least * 1000.0, most * 1000.0)
}
