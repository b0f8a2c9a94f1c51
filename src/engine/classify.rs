//! Turns a reply or a failure into a verdict for the request and a report for the gate.

use std::time::{Duration, SystemTime};

use http::StatusCode;
use http::header::RETRY_AFTER;
use http_body::Body;
use tokio::time::Instant;

use super::gate::Permit;
use super::reply::{READ_AHEAD, Reply, UpstreamBody};
use super::stream;
use crate::config::{Policy, Route};
use crate::policy::admission::CallReport;
use crate::policy::class::{Circumstances, Class, Verdict};
use crate::policy::wait::LONGEST_PAUSE;
use crate::text::body::{BodyCopy, is_stream};
use crate::text::events::Event;
use crate::transport::{Cause, Failure};

pub const READING_TIME: Duration = Duration::from_secs(1);
/// A success of unknown length may be a stream that does not say so.
const READING_TIME_IF_OPEN_ENDED: Duration = Duration::from_millis(200);
/// How long a success is kept from the caller, so that it can still be retried if its body breaks. A short
/// body of known length is of no use in part. Anything else may be a stream, where more delay would be noticed.
const HOLD_BACK_IF_SHORT: Duration = Duration::from_millis(200);
const HOLD_BACK: Duration = Duration::from_millis(25);

pub async fn verdict_of_reply<B: UpstreamBody>(
    reply: &mut Reply<B>,
    policy: &Policy,
    circumstances: Circumstances,
    permit: &Permit,
    deadline: Instant,
    now: impl Fn() -> SystemTime,
) -> Verdict {
    let (dialect, status) = (&policy.dialect, reply.status());
    let announced = dialect.announced(reply.headers(), circumstances.took, &now);
    permit.announce(&announced);
    if stream::is_held(reply, &policy.stream) {
        let judge = |headers: &_, event: &_| {
            let verdict =
                |status, body: &_| dialect.verdict(status, headers, body, &announced, circumstances, &now);
            dialect.verdict_of_event(status, headers, event, verdict)
        };
        let verdict = Box::pin(stream::judge_start(reply, &policy.stream, deadline, judge)).await;
        return verdict.unwrap_or_else(|| judge(reply.headers(), &Event::default()));
    }
    // Only its body tells a refusal from a gateway's report of a lost backend.
    let may_be_refusal = status == StatusCode::SERVICE_UNAVAILABLE
        && (circumstances.trusts_bare_503 || reply.headers().contains_key(RETRY_AFTER));
    let patience = (may_be_refusal || dialect.needs_body(status, reply.headers()))
        .then(|| reading_time(reply))
        .flatten();
    let body = match patience {
        Some(patience) => Box::pin(copy_body(reply, deadline.min(Instant::now() + patience))).await,
        None => BodyCopy::default(),
    };
    dialect.verdict(status, reply.headers(), &body, &announced, circumstances, now)
}

/// Reads the start of a success, and fails if its body breaks in that time.
pub async fn check_body<B: UpstreamBody>(reply: &mut Reply<B>, deadline: Instant) -> Result<(), Failure> {
    let (limit, time) = match reply.body().size_hint().exact() {
        Some(length) if length <= READ_AHEAD as u64 => (READ_AHEAD, HOLD_BACK_IF_SHORT),
        _ if is_stream(reply.headers()) => (0, HOLD_BACK),
        _ => (READ_AHEAD, HOLD_BACK),
    };
    reply.body_mut().read_ahead(limit, deadline.min(Instant::now() + time)).await;
    let broke = |error| Err(Failure::maybe_sent(Cause::Reset, format!("the reply broke off: {error}")));
    reply.body().error().map_or(Ok(()), broke)
}

/// `None` if the body should go to the caller unread.
fn reading_time<B: UpstreamBody>(reply: &Reply<B>) -> Option<Duration> {
    match reply.body().size_hint().exact() {
        _ if reply.status().as_u16() >= 400 => Some(READING_TIME),
        _ if reply.status().is_informational() || is_stream(reply.headers()) => None,
        Some(length) => (length <= READ_AHEAD as u64).then_some(READING_TIME),
        None => Some(READING_TIME_IF_OPEN_ENDED),
    }
}

pub async fn copy_body<B: UpstreamBody>(reply: &mut Reply<B>, deadline: Instant) -> BodyCopy {
    let whole = reply.body_mut().read_ahead(READ_AHEAD, deadline).await;
    BodyCopy::decode(reply.headers(), reply.body().ahead(), whole)
}

pub fn verdict_of_failure(failure: &Failure, is_repeatable: bool, route: &Route) -> Verdict {
    let class = match failure.cause {
        // What became of the write is unknown, and a lookup may tell.
        Cause::BadReply if !is_repeatable || route.sends_webhooks() => Class::Transient,
        Cause::BadReply | Cause::EgressDenied | Cause::Forbidden | Cause::Caller | Cause::SlowCaller => {
            Class::Permanent
        }
        _ => Class::Transient,
    };
    Verdict::new(class, failure.maybe_sent)
}

pub fn report_of_reply(status: StatusCode, verdict: Verdict, route: &Route) -> CallReport {
    let is_about_request = status.is_client_error() && status != StatusCode::REQUEST_TIMEOUT;
    match verdict.class {
        Class::Success => CallReport::Success,
        Class::Permanent => CallReport::Answered,
        // A 4xx that is worth another try concerns one request, as a lock does, and not the host. But a
        // receiver of webhooks gives the same to them all.
        Class::Transient if is_about_request && !route.sends_webhooks() => CallReport::Answered,
        // 529 is the status that some providers use in place of 503 when they are over capacity.
        Class::Transient => {
            CallReport::Failed { overloaded: matches!(status.as_u16(), 503 | 529), wait: verdict.wait }
        }
        // With no known reset there is no end to give a pause, and a raised cap should work at once.
        Class::Quota if verdict.wait.is_none() || verdict.is_recheck => CallReport::Answered,
        Class::Throttled | Class::Quota => CallReport::Throttled {
            wait: verdict.wait.map(|wait| wait.min(LONGEST_PAUSE)),
            recheck: route.policy.throttle.recheck,
            is_quota: verdict.class == Class::Quota,
        },
    }
}

/// A timeout counts against the host only if the host had a fair share of its configured time, and not
/// the little that a hurried caller had left.
pub fn report_of_failure(failure: &Failure, took: Duration, policy: &Policy) -> CallReport {
    let timeouts = &policy.timeouts;
    let hurried = |limit: Duration| took < limit.min(timeouts.total) / 2;
    match failure.cause {
        Cause::Timeout if hurried(timeouts.attempt.min(timeouts.idle)) => CallReport::Abandoned,
        Cause::ConnectTimeout if hurried(timeouts.connect) => CallReport::Abandoned,
        // The host is there, and would give the same reply again.
        Cause::BadReply => CallReport::Answered,
        Cause::Dns | Cause::Connect | Cause::ConnectTimeout | Cause::Tls | Cause::Reset | Cause::Timeout => {
            CallReport::Failed { overloaded: false, wait: None }
        }
        Cause::EgressDenied
        | Cause::Forbidden
        | Cause::Refused
        | Cause::Local
        | Cause::Caller
        | Cause::SlowCaller => CallReport::Nothing,
    }
}
