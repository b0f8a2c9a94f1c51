//! What a caller's connection is doing, and for how long it has been idle or slow.
//!
//! hyper's own header timeout also closes idle keep-alive connections, which races with the caller's next
//! POST. So idle time and slow heads are timed apart, here.

use http::Request;
use tokio::time::Instant;

use super::head::RawHead;
use crate::config::ServerLimits;
use crate::transport::HeaderCase;

pub struct ConnectionActivity {
    requests: u32,
    idle_since: Instant,
    head_since: Option<Instant>,
    pub write_stalled_since: Option<Instant>,
    /// What has been read of the coming request, if heads are watched, which is on HTTP/1.
    head: Option<RawHead>,
    /// Of the latest request whose head was seen. It stands in for that of one that is pipelined behind it.
    request_case: Option<HeaderCase>,
    /// Of the reply that hyper is about to write.
    pub reply_case: Option<HeaderCase>,
    /// While this is false, whatever hyper writes is its own refusal of a request that it cannot parse.
    has_reply_to_write: bool,
}

impl ConnectionActivity {
    pub fn new(watch_heads: bool) -> Self {
        let head = watch_heads.then(RawHead::default);
        Self {
            requests: 0,
            idle_since: Instant::now(),
            head_since: None,
            write_stalled_since: None,
            head,
            request_case: None,
            reply_case: None,
            has_reply_to_write: false,
        }
    }

    pub fn begin_request<B>(&mut self, request: &mut Request<B>) -> Result<Option<HeaderCase>, &'static str> {
        (self.requests, self.head_since, self.has_reply_to_write) = (self.requests + 1, None, true);
        if let Some(head) = self.head.as_mut().filter(|head| !head.is_empty()) {
            self.request_case = head.finish(request)?;
        }
        Ok(self.request_case.clone())
    }

    pub fn set_reply_case(&mut self, header_case: HeaderCase) {
        self.reply_case = self.head.is_some().then_some(header_case);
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

    pub fn is_between_requests(&self) -> bool {
        self.head.is_some() && !self.has_reply_to_write
    }

    pub fn record_flush(&mut self) {
        self.has_reply_to_write = self.requests > 0;
    }

    pub fn record_read(&mut self, bytes: &mut [u8]) {
        let Some(head) = self.head.as_mut().filter(|_| self.requests == 0) else { return };
        // Some clients send a stray line break after a body.
        let starts_nothing = head.is_empty() && bytes.trim_ascii_start().is_empty();
        if !starts_nothing && !head.read(bytes) {
            self.head_since.get_or_insert_with(Instant::now);
        }
    }
}
