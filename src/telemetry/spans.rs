//! A trace as OpenTelemetry spans, following the semantic conventions for HTTP.

use std::time::SystemTime;

use http::{HeaderMap, StatusCode};
use opentelemetry::trace::{Link, SpanContext, SpanId, SpanKind, Status, TraceFlags};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::trace::SpanData;
use prometheus::IntCounter;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::calls::{CallResult, class_name};
use super::ending::{Ending, Subject};
use super::route::RouteMetrics;
use super::span_context::{AttemptSpan, RequestSpan, context_in, known, new_context, new_span_id};
use super::trace::{Activity, AttemptRecord, RequestTrace};
use crate::policy::{Named, Outcome};
use crate::text::mask::masked;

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

impl Tracer {
    pub fn new(sample: f64, dropped: IntCounter) -> (Self, mpsc::Receiver<Export>) {
        let (exporter, exports) = mpsc::channel(BUFFERED_SPANS);
        (Self { sample, exporter, dropped }, exports)
    }

    pub(super) fn continue_from(&self, headers: &HeaderMap) -> Option<Box<RequestSpan>> {
        let parent = context_in(headers);
        let own = self.is_sampled(parent.as_ref()).then(|| new_context(parent.as_ref()))?;
        Some(Box::new(RequestSpan { own, parent: parent.map(|parent| parent.span_id()), link: None }))
    }

    /// A run may come days after its request, so it has a trace of its own.
    pub(super) fn link_to(&self, headers: &HeaderMap) -> Option<Box<RequestSpan>> {
        let link = context_in(headers);
        self.is_sampled(link.as_ref())
            .then(|| Box::new(RequestSpan { own: new_context(None), parent: None, link }))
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
        request_span: &RequestSpan,
        trace: &RequestTrace,
        subject: Subject<'_>,
        ending: &Ending,
        now: Instant,
    ) {
        let entries = trace.entries();
        // A request's spans go whole or not at all, and none is built if there is no room for it.
        let Ok(places) = self.exporter.try_reserve_many(entries.len() + 1) else {
            return self.dropped.inc_by(entries.len() as u64 + 1);
        };
        let wall = SystemTime::now();
        let child = |id, began: Instant, ended: Instant| SpanData {
            span_context: SpanContext::new(
                request_span.own.trace_id(),
                id,
                TraceFlags::SAMPLED,
                false,
                request_span.own.trace_state().clone(),
            ),
            parent_span_id: request_span.own.span_id(),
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
        let root = of_request(
            request_span,
            trace,
            subject,
            ending,
            child(request_span.own.span_id(), trace.began, now),
        );
        places.zip(children.chain([root])).for_each(|(place, span)| place.send(Export::Span(span.into())));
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
    request_span: &RequestSpan,
    trace: &RequestTrace,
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
        ("retryd.request_id", Some(trace.id(subject.headers, rand::random))),
        ("retryd.delivery.id", ending.delivery.as_deref()),
        ("retryd.delivery.next", ending.next.as_deref()),
    ];
    let mut attributes: Vec<_> =
        texts.into_iter().filter_map(|(key, text)| Some(KeyValue::new(key, text?.to_owned()))).collect();
    let prefix = upstream.map(|upstream| format!("/{upstream}")).unwrap_or_default();
    attributes.extend(subject.line.map(|(_, path)| KeyValue::new("url.path", prefix + &masked(path))));
    attributes.push(KeyValue::new("retryd.attempts", i64::from(ending.attempts)));

    let mut span = SpanData {
        parent_span_id: request_span.parent.unwrap_or(SpanId::INVALID),
        parent_span_is_remote: request_span.parent.is_some(),
        attributes,
        ..bare
    };
    span.links.links.extend(request_span.link.clone().map(Link::with_context));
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
