//! Reads what a reply announces about a limit: how much is left, and when more comes.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName};
use sfv::{BareItem, Dictionary, List, ListEntry, Parser};
use strum::{IntoStaticStr, VariantArray};

use super::seconds;
use super::wait::{self, WaitFormat};

/// An announcement is a hint, so nobody is held for longer than this on its word alone.
pub const LONGEST_HOLD: Duration = Duration::from_secs(10);

const RATELIMIT: HeaderName = HeaderName::from_static("ratelimit");
const RATELIMIT_LIMIT: HeaderName = HeaderName::from_static("ratelimit-limit");
const RATELIMIT_REMAINING: HeaderName = HeaderName::from_static("ratelimit-remaining");
const RATELIMIT_RESET: HeaderName = HeaderName::from_static("ratelimit-reset");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum RefillKind {
    Window,
    Gradual,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allowance {
    pub remaining: f64,
    pub limit: Option<f64>,
    /// Until it is whole again.
    pub reset: Duration,
    /// Set if it refills gradually.
    pub per_second: Option<f64>,
}

impl Allowance {
    /// How long a refused request should wait, if this allowance is the reason.
    pub fn wait(&self) -> Option<Duration> {
        // The request's size in the limit's units is not known, so a short reset is waited out whole.
        let one_unit = self.per_second.filter(|_| self.reset > LONGEST_HOLD).map(|rate| seconds(1.0 / rate));
        (self.remaining < 1.0).then(|| one_unit.unwrap_or(self.reset))
    }
}

pub enum Amount {
    Remaining {
        remaining: HeaderName,
        limit: Option<HeaderName>,
    },
    /// `used/limit`
    Usage(HeaderName),
}

pub enum Reset {
    Header(HeaderName, WaitFormat),
    /// From empty to whole.
    Period(Duration),
}

/// Where a provider announces one allowance.
pub struct AllowanceHeaders {
    pub amount: Amount,
    pub reset: Reset,
    pub refill: RefillKind,
}

impl AllowanceHeaders {
    pub fn read(&self, headers: &HeaderMap, now: impl Fn() -> SystemTime) -> Option<Allowance> {
        let (remaining, limit) = match &self.amount {
            Amount::Remaining { remaining, limit } => {
                (number(headers, remaining)?, limit.as_ref().and_then(|limit| number(headers, limit)))
            }
            Amount::Usage(usage) => {
                let (used, limit) = text(headers, usage)?.split_once('/')?;
                let (used, limit) = (wait::decimal(used)?, wait::decimal(limit)?);
                ((limit - used).max(0.0), Some(limit))
            }
        };
        let gradual = limit.filter(|limit| self.refill == RefillKind::Gradual && *limit > remaining);
        let reset = match &self.reset {
            Reset::Header(name, format) => format.read(text(headers, name)?, headers, now())?,
            Reset::Period(period) => {
                seconds(period.as_secs_f64() * gradual.map_or(1.0, |limit| 1.0 - remaining / limit))
            }
        };
        let per_second = gradual.map(|limit| (limit - remaining) / reset.as_secs_f64());
        Some(Allowance { remaining, limit, reset, per_second: per_second.filter(|rate| rate.is_normal()) })
    }
}

/// The IETF `RateLimit` fields. The drafts have had three syntaxes, and all are in use.
pub fn standard(headers: &HeaderMap, now: impl Fn() -> SystemTime) -> Vec<Allowance> {
    let window = |remaining, limit, reset| Allowance { remaining, limit, reset, per_second: None };
    let mut found = Vec::new();
    // Most replies have none of these, and a glance at each name costs less than looking them up.
    if !headers.keys().any(|name| name.as_str().starts_with("ratelimit")) {
        return found;
    }
    if let Some((remaining, reset)) =
        number(headers, &RATELIMIT_REMAINING).and_then(|left| Some((left, text(headers, &RATELIMIT_RESET)?)))
    {
        // Some servers send a point in time here. As a wait it would last over thirty years.
        let is_epoch = wait::decimal(reset).is_some_and(|reset| reset >= 1e9);
        let reset =
            if is_epoch { WaitFormat::Epoch } else { WaitFormat::Seconds }.read(reset, headers, now());
        let limit = text(headers, &RATELIMIT_LIMIT).and_then(|list| wait::decimal(list.split(',').next()?));
        found.extend(reset.map(|reset| window(remaining, limit, reset)));
    }
    let count = |item: &BareItem| Some(i64::from(item.as_integer()?) as f64).filter(|count| *count >= 0.0);
    for field in headers.get_all(RATELIMIT) {
        let parser = || Parser::new(field.as_bytes());
        let policies = parser().parse::<List>().unwrap_or_default();
        found.extend(policies.iter().filter_map(|policy| {
            let ListEntry::Item(item) = policy else { return None };
            Some(window(count(item.params.get("r")?)?, None, seconds(count(item.params.get("t")?)?)))
        }));
        let members = parser().parse::<Dictionary>().unwrap_or_default();
        let member = |key: &str| match members.get(key)? {
            ListEntry::Item(item) => count(&item.bare_item),
            ListEntry::InnerList(_) => None,
        };
        let pair = member("remaining").zip(member("reset"));
        found.extend(pair.map(|(remaining, reset)| window(remaining, member("limit"), seconds(reset))));
    }
    found
}

fn text<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn number(headers: &HeaderMap, name: &HeaderName) -> Option<f64> {
    wait::decimal(text(headers, name)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_draft_of_the_standard_fields_is_read() {
        for (fields, expected) in [
            (&[("ratelimit", r#""burst";r=0;t=30, "daily";r=7;t=900"#)][..], &[(0.0, 30), (7.0, 900)][..]),
            (&[("ratelimit", "limit=100, remaining=50, reset=5")], &[(50.0, 5)]),
            (&[("ratelimit-remaining", "2"), ("ratelimit-reset", "50")], &[(2.0, 50)]),
            (&[("ratelimit-remaining", "2"), ("ratelimit-reset", "1700000009")], &[(2.0, 9)]),
            (&[("ratelimit", r#""default";r=-1;t=30"#), ("ratelimit", ";;")], &[]),
            (&[("ratelimit-remaining", "NaN"), ("ratelimit-reset", "5")], &[]),
        ] {
            let headers = fields.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            let found = standard(&headers.collect(), || SystemTime::UNIX_EPOCH + seconds(1.7e9));
            let found: Vec<_> = found.iter().map(|left| (left.remaining, left.reset.as_secs())).collect();
            assert_eq!(found, expected, "{fields:?}");
        }
    }
}
