//! What a run tells of its calls and its callers.

use std::ops::Range;
use std::time::Duration;

use http::StatusCode;

use super::tag::CallKind;
use crate::config::Mode;
use crate::policy::Outcome;
use crate::queue::Summary;

/// One call, as the upstream saw it.
#[derive(Clone, Copy, Debug)]
pub struct CallSummary {
    pub host: usize,
    pub kind: CallKind,
    pub group: Option<usize>,
    pub at: Duration,
    pub ended: Duration,
    /// The status and the named wait, if retryd stayed to hear them.
    pub heard: Option<(StatusCode, Option<Duration>)>,
    pub carried_out: bool,
    /// It had already been carried out, and neither its method nor a key made that harmless.
    pub duplicate: bool,
}

/// One caller, from its arrival until it left.
pub struct RequestSummary {
    pub number: u64,
    pub group: usize,
    pub stay: Range<Duration>,
    pub outcome: Outcome,
    pub mode: Mode,
    pub attempts: u32,
}

/// Is told all that happens in a run.
pub trait Recorder: 'static {
    fn record_call(&mut self, seen: CallSummary);

    fn record_request(&mut self, visit: RequestSummary);

    /// Called once the callers are done.
    fn record_delivery(&mut self, _: &Summary) {}
}
