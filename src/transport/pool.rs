//! One worker's open connections to one endpoint.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use hyper::client::conn::{http1, http2};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::dial::{self, Driver, MAX_STREAMS};
use super::framing::MessageState;
use super::{Egress, Failure, Upload};
use crate::config::Endpoint;

const MAX_IDLE: usize = 1024;

pub struct Exclusive {
    pub sender: http1::SendRequest<Upload>,
    pub driver: Driver,
    pub exchange: Arc<Mutex<MessageState>>,
    opened: Instant,
    last_used: Instant,
}

/// Each open stream holds a reference, so the count of references tells the count of streams. hyper's
/// `is_ready` stays true at the server's limit.
pub struct Multiplexed {
    pub sender: http2::SendRequest<Upload>,
    max_streams: Rc<Cell<usize>>,
    opened: Instant,
    pub last_reply: Cell<Instant>,
    pub retired: Cell<bool>,
}

pub enum PooledConnection {
    Http1(Box<Exclusive>),
    Http2(Rc<Multiplexed>),
}

pub struct Pool {
    pub endpoint: Arc<Endpoint>,
    /// The most recently used is last, so that surplus connections age and close.
    #[expect(clippy::vec_box, reason = "a connection in use is moved many times with its reply")]
    idle: RefCell<Vec<Box<Exclusive>>>,
    multiplexed: RefCell<Vec<Rc<Multiplexed>>>,
    /// Concurrent HTTP/2 callers wait for one handshake.
    dialing: tokio::sync::Mutex<()>,
}

impl Pool {
    pub fn new(endpoint: Arc<Endpoint>) -> Self {
        Self {
            endpoint,
            idle: RefCell::default(),
            multiplexed: RefCell::default(),
            dialing: tokio::sync::Mutex::new(()),
        }
    }

    pub fn reuse(&self, http2: bool) -> Option<PooledConnection> {
        let now = Instant::now();
        if http2 {
            let has_room =
                |link: &Rc<Multiplexed>| Rc::strong_count(link) <= link.max_streams.get().min(MAX_STREAMS);
            let links = self.multiplexed.borrow();
            return links
                .iter()
                .find(|link| self.may_share(link, now) && has_room(link))
                .cloned()
                .map(PooledConnection::Http2);
        }
        let mut idle = self.idle.borrow_mut();
        std::iter::from_fn(|| idle.pop()).find(|link| self.may_reuse(link, now)).map(PooledConnection::Http1)
    }

    pub async fn open(&self, http2: bool, egress: &Egress) -> Result<PooledConnection, Failure> {
        if !http2 {
            let (sender, driver, exchange) = dial::http1(&self.endpoint, egress).await?;
            let now = Instant::now();
            return Ok(PooledConnection::Http1(
                Exclusive { sender, driver, exchange, opened: now, last_used: now }.into(),
            ));
        }
        let _turn = self.dialing.lock().await;
        if let Some(link) = self.reuse(true) {
            return Ok(link);
        }
        let (sender, max_streams) = dial::http2(&self.endpoint, egress).await?;
        let now = Instant::now();
        let link = Rc::new(Multiplexed {
            sender,
            max_streams,
            opened: now,
            last_reply: Cell::new(now),
            retired: Cell::new(false),
        });
        self.multiplexed.borrow_mut().push(Rc::clone(&link));
        Ok(PooledConnection::Http2(link))
    }

    /// Keeps the connection if its exchange ended cleanly.
    pub fn give_back(&self, mut link: Box<Exclusive>) {
        let mut idle = self.idle.borrow_mut();
        if link.sender.is_ready() && idle.len() < MAX_IDLE {
            link.last_used = Instant::now();
            idle.push(link);
        }
    }

    pub fn drop_quiet_since(&self, since: Instant) {
        self.idle.borrow_mut().retain(|link| link.last_used > since);
        self.multiplexed.borrow_mut().retain(|link| link.last_reply.get() > since);
    }

    /// Closes what is too old or has been idle too long. Streams under way run on. True if any remain.
    pub fn sweep(&self, now: Instant) -> bool {
        let (mut idle, mut multiplexed) = (self.idle.borrow_mut(), self.multiplexed.borrow_mut());
        idle.retain(|link| self.may_reuse(link, now));
        multiplexed.retain(|link| self.may_share(link, now));
        !idle.is_empty() || !multiplexed.is_empty()
    }

    fn may_reuse(&self, link: &Exclusive, now: Instant) -> bool {
        link.sender.is_ready()
            && now < link.opened + self.endpoint.pool_max_age
            && now < link.last_used + self.endpoint.pool_idle
    }

    fn may_share(&self, link: &Rc<Multiplexed>, now: Instant) -> bool {
        let in_use = Rc::strong_count(link) > 1;
        !link.sender.is_closed()
            && !link.retired.get()
            && now < link.opened + self.endpoint.pool_max_age
            && (in_use || now < link.last_reply.get() + self.endpoint.pool_idle)
    }
}
