//! An account as OpenTelemetry spans, following the semantic conventions for HTTP.

use std::time::SystemTime;

use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{
    Link, SpanContext, SpanId, SpanKind, Status, TraceContextExt, TraceFlags, TraceId,
};
use opentelemetry::{Context, InstrumentationScope, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SpanData;
use prometheus::IntCounter;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::account::{Account, Activity, AttemptRecord};
use super::calls::CallResult;
use super::report::{Ending, Subject};
use super::route::{RouteMetrics, class_name};
use crate::config::Endpoint;
use crate::policy::mask::masked;
use crate::policy::{Named, Outcome};

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");
/// Spans that may wait for the exporter. More are dropped, so that a slow collector delays no caller.
const BUFFERED_SPANS: usize = 4096;

pub enum Export {
    Span(Box<SpanData>),
    /// Answered once the spans before it have been sent, or dropped.
    Flush(oneshot::Sender<()>),
}

pub struct Tracer {
    sample: f64,
    exporter: mpsc::Sender<Export>,
    dropped: IntCounter,
}

/// A sampled request's place in its trace.
pub struct Trace {
    own: SpanContext,
    parent: Option<SpanId>,
    /// For a delivery's run: the request that handed it over.
    link: Option<SpanContext>,
}

pub struct AttemptSpan {
    id: SpanId,
    name: &'static str,
    attributes: Vec<KeyValue>,
}

impl Tracer {
    pub fn new(sample: f64, dropped: IntCounter) -> (Self, mpsc::Receiver<Export>) {
        let (exporter, exports) = mpsc::channel(BUFFERED_SPANS);
        (Self { sample, exporter, dropped }, exports)
    }

    pub(super) fn continue_from(&self, headers: &HeaderMap) -> Option<Box<Trace>> {
        let parent = context_in(headers);
        let own = self.is_sampled(parent.as_ref()).then(|| new_context(parent.as_ref()))?;
        Some(Box::new(Trace { own, parent: parent.map(|parent| parent.span_id()), link: None }))
    }

    /// A run may come days after its request, so it has a trace of its own.
    pub(super) fn link_to(&self, headers: &HeaderMap) -> Option<Box<Trace>> {
        let link = context_in(headers);
        self.is_sampled(link.as_ref()).then(|| Box::new(Trace { own: new_context(None), parent: None, link }))
    }

    fn is_sampled(&self, earlier: Option<&SpanContext>) -> bool {
        earlier.map_or_else(|| rand::random_bool(self.sample), SpanContext::is_sampled)
    }

    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        let _ = self.exporter.send(Export::Flush(done)).await;
        let _ = flushed.await;
    }

    pub(super) fn send(
        &self,
        trace: &Trace,
        account: &Account,
        subject: Subject<'_>,
        ending: &Ending,
        now: Instant,
    ) {
        let entries = account.entries();
        // A request's spans go whole or not at all, and none is built if there is no room for it.
        let Ok(places) = self.exporter.try_reserve_many(entries.len() + 1) else {
            return self.dropped.inc_by(entries.len() as u64 + 1);
        };
        let wall = SystemTime::now();
        let child = |id, began: Instant, ended: Instant| SpanData {
            span_context: SpanContext::new(
                trace.own.trace_id(),
                id,
                TraceFlags::SAMPLED,
                false,
                trace.own.trace_state().clone(),
            ),
            parent_span_id: trace.own.span_id(),
            parent_span_is_remote: false,
            span_kind: SpanKind::Internal,
            name: "".into(),
            start_time: wall - (now - began),
            end_time: wall - (now - ended),
            attributes: Vec::new(),
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: Status::Unset,
            instrumentation_scope: InstrumentationScope::builder("retryd")
                .with_version(env!("CARGO_PKG_VERSION"))
                .build(),
        };
        let children = entries.iter().filter_map(|entry| match &entry.activity {
            Activity::Wait(cause) => Some(SpanData {
                name: format!("wait {}", cause.source.name()).into(),
                attributes: vec![
                    KeyValue::new("retryd.wait.source", cause.source.name()),
                    KeyValue::new("retryd.wait.cause", cause.detail),
                ],
                ..child(new_span_id(), entry.began, entry.ended)
            }),
            Activity::Attempt(attempt) => {
                let span = attempt.span.as_ref()?;
                Some(of_attempt(attempt, span, child(span.id, entry.began, entry.ended)))
            }
        });
        let root =
            of_request(trace, account, subject, ending, child(trace.own.span_id(), account.began, now));
        places.zip(children.chain([root])).for_each(|(place, span)| place.send(Export::Span(span.into())));
    }
}

impl Trace {
    pub(super) fn id(&self) -> String {
        self.own.trace_id().to_string()
    }

    /// Makes the request's own span the parent of what follows, so that a stored copy of it leads back here.
    pub fn mark(&self, headers: &mut HeaderMap) {
        self.mark_as(self.own.span_id(), headers);
    }

    pub fn mark_attempt(&self, attempt: &AttemptSpan, headers: &mut HeaderMap) {
        self.mark_as(attempt.id, headers);
    }

    fn mark_as(&self, span: SpanId, headers: &mut HeaderMap) {
        if self.parent.is_none() {
            headers.remove(TRACESTATE);
        }
        if let Ok(value) = HeaderValue::try_from(format!("00-{}-{span}-01", self.own.trace_id())) {
            headers.insert(TRACEPARENT, value);
        }
    }
}

impl AttemptSpan {
    /// `number` counts from 1.
    pub fn new(route: &RouteMetrics, endpoint: &Endpoint, method: &Method, path: &str, number: u32) -> Self {
        let url = endpoint.url_origin() + &masked(&[&endpoint.base_path, path].concat());
        let mut attributes = vec![
            KeyValue::new("http.request.method", known(method).unwrap_or("_OTHER")),
            KeyValue::new("server.address", endpoint.host.clone()),
            KeyValue::new("server.port", i64::from(endpoint.port)),
            KeyValue::new("url.full", url),
            KeyValue::new("retryd.upstream", route.names().0.to_owned()),
        ];
        attributes
            .extend((number > 1).then(|| KeyValue::new("http.request.resend_count", i64::from(number - 1))));
        Self { id: new_span_id(), name: known(method).unwrap_or("HTTP"), attributes }
    }
}

fn of_attempt(attempt: &AttemptRecord, span: &AttemptSpan, bare: SpanData) -> SpanData {
    let (mut attributes, CallResult { class, status, cause }) = (span.attributes.clone(), attempt.result);
    attributes.push(KeyValue::new("retryd.attempt.kind", attempt.kind.name()));
    attributes.push(KeyValue::new("retryd.class", class_name(class)));
    let error = match status {
        Some(status) if status.as_u16() >= 400 => Some(status.as_str().to_owned()),
        // A rule may have found an error inside a 200. A caller's hang-up is no error.
        _ => cause
            .map(<&str>::from)
            .or(class.map(Named::name).filter(|class| *class != "success"))
            .map(str::to_owned),
    };
    finished(
        SpanData { span_kind: SpanKind::Client, name: span.name.into(), attributes, ..bare },
        status,
        error,
    )
}

fn of_request(
    trace: &Trace,
    account: &Account,
    subject: Subject<'_>,
    ending: &Ending,
    bare: SpanData,
) -> SpanData {
    let (upstream, route) = subject.route.map(RouteMetrics::names).unzip();
    let (method, is_run) = (subject.line.and_then(|(method, _)| known(method)), ending.next.is_some());
    let template = upstream.map(|upstream| format!("/{upstream}/*"));
    let texts = [
        ("http.request.method", Some(method.unwrap_or("_OTHER"))),
        ("url.scheme", Some(if subject.is_https { "https" } else { "http" }).filter(|_| !is_run)),
        ("http.route", template.as_deref().filter(|_| !is_run)),
        ("retryd.upstream", upstream),
        ("retryd.route", route),
        ("retryd.caller", subject.caller),
        ("retryd.outcome", Some(ending.outcome.name())),
        ("retryd.reason", ending.reason()),
        ("retryd.answered_by", ending.answered_by.as_deref()),
        ("retryd.request_id", Some(account.id(subject.headers, rand::random))),
        ("retryd.delivery.id", ending.delivery.as_deref()),
        ("retryd.delivery.next", ending.next.as_deref()),
    ];
    let mut attributes: Vec<_> =
        texts.into_iter().filter_map(|(key, text)| Some(KeyValue::new(key, text?.to_owned()))).collect();
    let prefix = upstream.map(|upstream| format!("/{upstream}")).unwrap_or_default();
    attributes.extend(subject.line.map(|(_, path)| KeyValue::new("url.path", prefix + &masked(path))));
    attributes.push(KeyValue::new("retryd.attempts", i64::from(ending.attempts)));

    let mut span = SpanData {
        parent_span_id: trace.parent.unwrap_or(SpanId::INVALID),
        parent_span_is_remote: trace.parent.is_some(),
        attributes,
        ..bare
    };
    span.links.links.extend(trace.link.clone().map(Link::with_context));
    if is_run {
        let has_failed = !ending.outcome.ended_well() && ending.outcome != Outcome::Cancelled;
        (span.span_kind, span.name) =
            (SpanKind::Consumer, format!("deliver {}", upstream.unwrap_or_default()).into());
        return finished(span, ending.status, has_failed.then(|| ending.outcome.name().to_owned()));
    }
    let name = [Some(method.unwrap_or("HTTP")), template.as_deref()].into_iter().flatten();
    (span.span_kind, span.name) = (SpanKind::Server, name.collect::<Vec<_>>().join(" ").into());
    // To a server, a 4xx is no error.
    finished(
        span,
        ending.status,
        ending.status.filter(|status| status.as_u16() >= 500).map(|status| status.as_str().to_owned()),
    )
}

fn finished(mut span: SpanData, status: Option<StatusCode>, error: Option<String>) -> SpanData {
    span.attributes
        .extend(status.map(|status| KeyValue::new("http.response.status_code", i64::from(status.as_u16()))));
    if let Some(error) = error {
        span.attributes.push(KeyValue::new("error.type", error));
        span.status = Status::error("");
    }
    span
}

/// Any other method could make as many span names as a caller likes.
fn known(method: &Method) -> Option<&'static str> {
    ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "CONNECT", "OPTIONS", "TRACE", "QUERY"]
        .into_iter()
        .find(|known| method == *known)
}

fn new_span_id() -> SpanId {
    rand::random_range(1..=u64::MAX).into()
}

fn new_context(parent: Option<&SpanContext>) -> SpanContext {
    let trace =
        parent.map_or_else(|| TraceId::from(rand::random_range(1..=u128::MAX)), SpanContext::trace_id);
    let state = parent.map(|parent| parent.trace_state().clone()).unwrap_or_default();
    SpanContext::new(trace, new_span_id(), TraceFlags::SAMPLED, false, state)
}

/// `None` unless there is exactly one `traceparent`, and it is well formed.
fn context_in(headers: &HeaderMap) -> Option<SpanContext> {
    struct Fields<'a>(&'a HeaderMap);

    impl Extractor for Fields<'_> {
        fn get(&self, key: &str) -> Option<&str> {
            self.0.get(key)?.to_str().ok()
        }

        fn keys(&self) -> Vec<&str> {
            self.0.keys().map(HeaderName::as_str).collect()
        }
    }

    // The propagator would take ids that are too short.
    let lengths = Fields(headers)
        .get(TRACEPARENT.as_str())
        .map(|text| text.split('-').map(str::len).take(4).eq([2, 32, 16, 2]));
    lengths.filter(|are_right| *are_right && headers.get_all(TRACEPARENT).iter().count() == 1)?;
    let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &Fields(headers));
    Some(context.span().span_context().clone()).filter(SpanContext::is_valid)
}
