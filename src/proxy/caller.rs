//! A caller's socket, watched for the ways in which it can be slow.
//!
//! hyper's own header timeout also closes idle keep-alive connections, which races with the caller's next
//! POST. So idle time and slow heads are timed apart, here.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::{Request, StatusCode};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

use super::handshake::Stream;
use super::head::RawHead;
use super::listen::ConnectionPermit;
use crate::config::ServerLimits;
use crate::transport::{Respeller, Spelling};

/// Closing with input unread sends a reset, which can destroy a reply that the caller has yet to read. So
/// input is discarded until it pauses for the first of these, and no longer than the second.
const LINGER_QUIET: Duration = Duration::from_millis(100);
const LINGER_MOST: Duration = Duration::from_secs(5);

pub struct Activity {
    requests: u32,
    idle_since: Instant,
    head_since: Option<Instant>,
    write_stalled_since: Option<Instant>,
    /// What has been read of the coming request, if heads are watched, which is on HTTP/1.
    head: Option<RawHead>,
    /// Of the latest request whose head was seen. It stands in for that of one that is pipelined behind it.
    request_spelling: Option<Spelling>,
    /// Of the reply that hyper is about to write.
    reply_spelling: Option<Spelling>,
    /// While this is false, whatever hyper writes is its own refusal of a request that it cannot parse.
    has_reply_to_write: bool,
}

impl Activity {
    pub fn new(watch_heads: bool) -> Self {
        let head = watch_heads.then(RawHead::default);
        Self {
            requests: 0,
            idle_since: Instant::now(),
            head_since: None,
            write_stalled_since: None,
            head,
            request_spelling: None,
            reply_spelling: None,
            has_reply_to_write: false,
        }
    }

    pub fn begin_request<B>(&mut self, request: &mut Request<B>) -> Result<Option<Spelling>, &'static str> {
        (self.requests, self.head_since, self.has_reply_to_write) = (self.requests + 1, None, true);
        if let Some(head) = self.head.as_mut().filter(|head| !head.is_empty()) {
            self.request_spelling = head.finish(request)?;
        }
        Ok(self.request_spelling.clone())
    }

    pub fn spell_reply(&mut self, spelling: Spelling) {
        self.reply_spelling = self.head.is_some().then_some(spelling);
    }

    pub fn end_request(&mut self) {
        self.requests -= 1;
        self.idle_since = Instant::now();
    }

    /// When to cut the connection off, if nothing changes.
    pub fn cut_off_at(&self, limits: &ServerLimits) -> Option<Instant> {
        let slow_head = self.head_since.map(|since| since + limits.header_timeout);
        let stalled = self.write_stalled_since.map(|since| since + limits.idle);
        slow_head.into_iter().chain(stalled).min()
    }

    pub fn idle_since(&self) -> Option<Instant> {
        let idle = self.requests == 0 && self.head_since.is_none() && self.write_stalled_since.is_none();
        idle.then_some(self.idle_since)
    }

    /// After an upgrade the bytes are no longer HTTP.
    pub fn stop_watching_heads(&mut self) {
        self.head = None;
    }

    fn is_between_requests(&self) -> bool {
        self.head.is_some() && !self.has_reply_to_write
    }

    fn record_flush(&mut self) {
        self.has_reply_to_write = self.requests > 0;
    }

    fn record_read(&mut self, bytes: &mut [u8]) {
        let Some(head) = self.head.as_mut().filter(|_| self.requests == 0) else { return };
        // Some clients send a stray line break after a body.
        let starts_nothing = head.is_empty() && bytes.trim_ascii_start().is_empty();
        if !starts_nothing && !head.read(bytes) {
            self.head_since.get_or_insert_with(Instant::now);
        }
    }
}

pub struct CallerSocket {
    stream: Stream,
    activity: Arc<Mutex<Activity>>,
    respeller: Respeller,
    write_stalled: bool,
    /// The status of a refusal by hyper. That has no body, so it is held back for one that gives the reason.
    refusal: Option<StatusCode>,
    linger: Option<(Instant, Pin<Box<Sleep>>)>,
    _permit: ConnectionPermit,
}

impl CallerSocket {
    pub fn new(stream: Stream, activity: Arc<Mutex<Activity>>, permit: ConnectionPermit) -> Self {
        Self {
            stream,
            activity,
            respeller: Respeller::default(),
            write_stalled: false,
            refusal: None,
            linger: None,
            _permit: permit,
        }
    }

    fn watch_for_stall<T>(&mut self, result: Poll<T>) -> Poll<T> {
        if self.write_stalled != result.is_pending() {
            self.write_stalled = result.is_pending();
            self.activity.lock().write_stalled_since = result.is_pending().then(Instant::now);
        }
        result
    }

    /// The refusal that was held back, after which the socket can be written to again.
    pub fn take_refusal(&mut self) -> Option<StatusCode> {
        self.activity.lock().stop_watching_heads();
        self.refusal.take()
    }
}

impl AsyncRead for CallerSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        self.activity.lock().record_read(&mut buf.filled_mut()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for CallerSocket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let (is_between_requests, spelling) = {
            let mut activity = self.activity.lock();
            (activity.is_between_requests(), activity.reply_spelling.take())
        };
        let status =
            buf.strip_prefix(b"HTTP/1.").and_then(|line| StatusCode::from_bytes(line.get(2..5)?).ok());
        if status.is_some_and(|status| status.is_client_error()) && is_between_requests {
            self.refusal = status;
            return Poll::Ready(Ok(buf.len()));
        }
        let Self { stream, respeller, .. } = &mut *self;
        let result = respeller.write(spelling, buf, |buf| Pin::new(stream).poll_write(cx, buf));
        self.watch_for_stall(result)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // hyper flushes only once it has written all that it has.
        self.activity.lock().record_flush();
        self.respeller.record_flush();
        match &mut self.stream {
            Stream::Left(_) => Poll::Ready(Ok(())),
            // TLS has a buffer of its own, which a caller that has stopped reading leaves full.
            Stream::Right(tls) => {
                let result = Pin::new(tls).poll_flush(cx);
                self.watch_for_stall(result)
            }
        }
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.refusal.is_some() {
            return Poll::Ready(Ok(()));
        }
        let Self { stream, linger, .. } = self.get_mut();
        if linger.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(cx))?;
        }
        let (ends, quiet) =
            linger.get_or_insert_with(|| (Instant::now() + LINGER_MOST, Box::pin(sleep(LINGER_QUIET))));
        let mut scrap = [0; 4096];
        while Instant::now() < *ends {
            let mut buf = ReadBuf::new(&mut scrap);
            match Pin::new(&mut *stream).poll_read(cx, &mut buf) {
                Poll::Ready(Ok(())) if !buf.filled().is_empty() => {
                    quiet.as_mut().reset(Instant::now() + LINGER_QUIET)
                }
                Poll::Ready(_) => break,
                Poll::Pending => return quiet.as_mut().poll(cx).map(Ok),
            }
        }
        Poll::Ready(Ok(()))
    }
}
