//! Load on kept-alive connections. Every reply must be a 200, so no proxy gains by failing.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::origin::{EPOCH, EVENT_INTERVAL};
use super::proxy::Proxy;
use super::wire::{Message, Wire};

/// How long a turn may overrun before the proxy counts as stuck.
const PATIENCE: Duration = Duration::from_secs(60);
/// As OpenAI's library for Python spells them.
const SDK_HEADERS: &str = "Accept-Encoding: gzip, deflate\r\nConnection: keep-alive\r\nContent-Type: application/json\r\n\
                           X-Stainless-Lang: python\r\nX-Stainless-OS: Linux\r\nX-Stainless-Arch: x64\r\n\
                           X-Stainless-Runtime: CPython\r\nx-stainless-retry-count: 0";

pub struct Request(Message);

impl Request {
    pub fn new(method: &str, path: &str, length: u64) -> Self {
        Self(Message::new(&head(method, path), (length > 0).then_some(length)))
    }

    /// A GET. `line` is the header's name and value.
    pub fn with_header(path: &str, line: &str) -> Self {
        Self(Message::new(&format!("{}\r\n{line}", head("GET", path)), None))
    }

    /// A call to a model, with a prompt that fills it up to `length`.
    pub fn json(path: &str, length: u64) -> Self {
        let body = |prompt: &str| {
            format!(r#"{{"model":"a-model","messages":[{{"role":"user","content":"{prompt}"}}]}}"#)
        };
        let body = body(&"x".repeat(length as usize - body("").len()));
        Self(Message::with_body(&format!("{}\r\n{SDK_HEADERS}", head("POST", path)), &body))
    }
}

fn head(method: &str, path: &str) -> String {
    format!(
        "{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nUser-Agent: bench/1.0\r\n\
         Accept: application/json\r\nAuthorization: Bearer 0123456789abcdef0123456789abcdef"
    )
}

pub struct Connection(Wire<TcpStream>);

impl Connection {
    pub async fn open(address: SocketAddr) -> anyhow::Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self(Wire::new(stream)))
    }

    pub async fn send(&mut self, request: &Request) -> anyhow::Result<()> {
        self.0.send(&request.0).await
    }

    pub async fn status_of(&mut self, request: &Request) -> anyhow::Result<u16> {
        self.send(request).await?;
        Ok(self.0.receive().await?.parse()?)
    }

    pub async fn call(&mut self, request: &Request) -> anyhow::Result<()> {
        let status = self.status_of(request).await?;
        ensure!(status == 200, "the proxy answered {status}");
        Ok(())
    }

    /// Returns the time at which the event was sent.
    async fn next_event(&mut self) -> anyhow::Result<Instant> {
        loop {
            // Chunk framing is passed over. Each event is written whole, so none is split by it.
            if let Some(micros) = self.0.read_line().await?.strip_prefix(b"data: ") {
                return Ok(*EPOCH + Duration::from_micros(str::from_utf8(micros)?.trim().parse()?));
            }
        }
    }
}

#[derive(Clone, Copy)]
pub enum Pace {
    /// Each connection sends its next request as soon as it has a reply.
    Flat,
    /// All connections together send this many requests a second.
    Fixed(u32),
    /// Each connection asks once, and then reads events.
    Events,
}

#[derive(Clone)]
pub struct Load {
    /// Sent in rotation.
    pub requests: Arc<[Request]>,
    pub connections: usize,
    pub pace: Pace,
}

pub struct Turn {
    /// The proxy's, for each request or event.
    pub cpu_micros: f64,
    /// One for each request or event.
    pub latencies_millis: Vec<f64>,
}

impl Load {
    pub fn flat(requests: impl Into<Arc<[Request]>>, connections: usize) -> Self {
        Self { requests: requests.into(), connections, pace: Pace::Flat }
    }

    /// Connections are opened and used once before the measuring starts, and closed after it ends.
    pub async fn turn(&self, proxy: &Proxy, length: Duration) -> anyhow::Result<Turn> {
        let opener = match self.pace {
            Pace::Events => Arc::clone(&self.requests),
            Pace::Flat | Pace::Fixed(_) => Arc::new([proxy.get("/items/0")]),
        };
        let (mut opening, address) = (JoinSet::new(), proxy.address);
        for _ in 0..self.connections {
            let opener = Arc::clone(&opener);
            opening.spawn(async move {
                let mut connection = Connection::open(address).await?;
                connection.call(&opener[0]).await.map(|()| connection)
            });
        }
        let mut connections = finish(opening, PATIENCE).await?;
        if let Pace::Events = self.pace {
            // Opening takes a while, in which the first streams' events pile up.
            let until = Instant::now() + EVENT_INTERVAL;
            connections = self.drive_all(connections, until, until).await?.0;
        }

        let (before, start) = (proxy.family().cpu()?, Instant::now());
        let (_open, latencies_millis) = self.drive_all(connections, start, start + length).await?;
        let cpu = proxy.family().cpu()?.saturating_sub(before);
        ensure!(!latencies_millis.is_empty(), "nothing came through in a whole turn");
        Ok(Turn { cpu_micros: cpu.as_secs_f64() * 1e6 / latencies_millis.len() as f64, latencies_millis })
    }

    async fn drive_all(
        &self,
        connections: Vec<Connection>,
        start: Instant,
        end: Instant,
    ) -> anyhow::Result<(Vec<Connection>, Vec<f64>)> {
        let mut driving = JoinSet::new();
        for (index, mut connection) in connections.into_iter().enumerate() {
            let load = self.clone();
            driving.spawn(async move {
                load.drive(&mut connection, index, start, end).await.map(|latencies| (connection, latencies))
            });
        }
        let (connections, latencies): (Vec<_>, Vec<_>) =
            finish(driving, end - start + PATIENCE).await?.into_iter().unzip();
        Ok((connections, latencies.concat()))
    }

    async fn drive(
        &self,
        connection: &mut Connection,
        index: usize,
        start: Instant,
        end: Instant,
    ) -> anyhow::Result<Vec<f64>> {
        let mut latencies = Vec::new();
        for number in (index..).step_by(self.connections) {
            let now = Instant::now();
            let since = match self.pace {
                Pace::Events => match timeout_at(end, connection.next_event()).await {
                    Ok(sent) if now < end => sent?,
                    _ => break,
                },
                Pace::Flat if now >= end => break,
                Pace::Flat => now,
                Pace::Fixed(rate) => match start + Duration::from_secs(number as u64) / rate {
                    due if due >= end => break,
                    // A request that a slow reply kept back is timed from when it was due.
                    due if due < now && number != index => due,
                    // The timer's lateness, up to a millisecond, is not the proxy's.
                    due => {
                        sleep_until(due).await;
                        Instant::now()
                    }
                },
            };
            if !matches!(self.pace, Pace::Events) {
                connection.call(&self.requests[number % self.requests.len()]).await?;
            }
            latencies.push(since.elapsed().as_secs_f64() * 1e3);
        }
        Ok(latencies)
    }
}

async fn finish<T: 'static>(tasks: JoinSet<anyhow::Result<T>>, limit: Duration) -> anyhow::Result<Vec<T>> {
    timeout(limit, tasks.join_all()).await.context("the proxy stopped answering")?.into_iter().collect()
}
