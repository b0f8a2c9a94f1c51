//! Tells the modelled upstream which request a call belongs to.

use http::header::SEC_WEBSOCKET_VERSION;
use http::{HeaderMap, HeaderName, Method};

use crate::call::Call;

/// Tells the model which request a call belongs to. This field survives the queue, a lookup and a fallback to
/// another origin, and no configuration has a reason to set it.
pub const TAG: HeaderName = SEC_WEBSOCKET_VERSION;

pub const MOST_GROUPS: usize = 100;

pub fn tag(call: &mut Call, number: u64, group: usize) {
    let caller = number * MOST_GROUPS as u64 + group as u64;
    call.headers.insert(TAG, (caller * 2 + u64::from(!call.method.is_safe())).into());
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallKind {
    Read(u64),
    Write(u64),
    Lookup(u64),
    /// A probe of retryd's own, or a refused connection.
    Anonymous,
}

impl CallKind {
    /// With the group of its caller.
    pub fn of(method: &Method, headers: &HeaderMap) -> (Self, Option<usize>) {
        let Some(tag) = headers.get(TAG).and_then(|tag| tag.to_str().ok()?.parse::<u64>().ok()) else {
            return (Self::Anonymous, None);
        };
        let (number, group) = (tag / 2 / MOST_GROUPS as u64, tag as usize / 2 % MOST_GROUPS);
        let kind = match tag % 2 {
            0 => Self::Read(number),
            _ if method.is_safe() => Self::Lookup(number),
            _ => Self::Write(number),
        };
        (kind, Some(group))
    }
}
