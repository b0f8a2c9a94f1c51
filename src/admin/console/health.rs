//! How an upstream is doing, judged by what its calls got and by how long ago that was.

use std::time::Duration;

use super::advice;
use super::widgets::Tone;
use super::words::{backlog, counted, deliveries, percent, span};
use crate::admin::upstreams::UpstreamState;
use crate::policy::class::Class;
use crate::policy::seconds;
use crate::queue::Status;
use crate::telemetry::LastCall;

/// Below this share of accepted calls, an upstream is not called healthy.
const HEALTHY: f64 = 0.95;
/// Fewer failures in a row may be the fault of those requests.
const FAILING: u32 = 3;
/// With calls under way and none ended for this long, the last one no longer speaks for the present.
const SILENCE: Duration = Duration::from_secs(5);

pub fn label(state: &UpstreamState) -> (Tone, &'static str) {
    let failures = state.last_call.map_or(0, |call| call.failures_in_a_row);
    let is_refusal = |call: LastCall| matches!(call.result.class, Some(Class::Permanent | Class::Quota));
    let is_idle = state.calls == 0 && state.in_flight == 0;
    match state {
        UpstreamState { credentials: Some(_), .. } => (Tone::Bad, "Cannot sign in"),
        UpstreamState { down_seconds: Some(_), .. } if is_idle => (Tone::Warn, "Was down"),
        UpstreamState { down_seconds: Some(_), .. } => (Tone::Bad, "Down"),
        UpstreamState { throttled_seconds: Some(_), .. } => (Tone::Warn, "Rate limited"),
        UpstreamState { paused: true, .. } => (Tone::Warn, "Paused"),
        UpstreamState { last_call: None, .. } if is_idle => (Tone::Plain, "Not called yet"),
        _ if is_idle && failures > 0 => (Tone::Warn, "Last call failed"),
        _ if is_idle => (Tone::Plain, "Idle"),
        _ if failures >= FAILING && state.last_call.is_some_and(is_refusal) => (Tone::Bad, "Refusing calls"),
        _ if failures >= FAILING => (Tone::Bad, "Failing"),
        _ if is_silent(state) => (Tone::Busy, "Awaiting answers"),
        _ if failures > 0 || state.accepted_calls_ratio < HEALTHY => (Tone::Warn, "Some calls fail"),
        _ => (Tone::Good, "Up"),
    }
}

fn is_silent(state: &UpstreamState) -> bool {
    state.in_flight > 0 && state.last_call.is_none_or(|call| call.ended.elapsed() > SILENCE)
}

pub fn in_words(state: &UpstreamState) -> String {
    let outage = state.down_seconds.map(|down| match state.next_probe_seconds.filter(|next| *next > 0.0) {
        Some(next) => format!("Down for {}, next check in {}", span(seconds(down)), span(seconds(next))),
        None if state.calls > 0 => {
            format!("Down for {}, next check with the next request", span(seconds(down)))
        }
        None => "It was down when last called and may be back: the next request will check".to_owned(),
    });
    let pause = state
        .throttled_seconds
        .map(|wait| format!("It asked retryd to slow down for another {}", span(seconds(wait))));
    let calls = match state.calls {
        0 if state.last_call.is_none() => "No call has ended since this retryd started".to_owned(),
        0 => "No call has ended in the last minute".to_owned(),
        calls => format!(
            "{} in the last minute, {} accepted",
            counted(calls as i64, "call", "calls"),
            percent(state.accepted_calls_ratio)
        ),
    };
    let last = state.last_call.map(|LastCall { ended, result, .. }| {
        format!("The last call, {} ago: {}", span(ended.elapsed()), advice::for_call(result))
    });
    let unanswered = is_silent(state)
        .then(|| format!("{} under way", counted(state.in_flight.into(), "call is", "calls are")));
    let hosts = state.hosts.filter(|hosts| hosts.active > 0);
    let hosts = hosts.map(|hosts| {
        format!("{} of {} failing", hosts.failing, counted(hosts.active as i64, "host", "hosts"))
    });
    let counts = state.deliveries.unwrap_or_default();
    let (waiting, stuck) = (backlog(&counts), counts.of(Status::NeedsAttention));
    let sentences = [
        outage.or(pause).or(Some(calls)),
        last,
        unanswered,
        hosts,
        (waiting > 0).then(|| format!("{} waiting, none lost", deliveries(waiting))),
        (stuck > 0).then(|| format!("{} attention", counted(stuck, "delivery needs", "deliveries need"))),
        state.paused.then(|| "Its deliveries are paused; direct requests go on".to_owned()),
    ];
    sentences.into_iter().flatten().collect::<Vec<_>>().join(". ") + "."
}
