//! The keys that a route may override.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;

use super::delivery::Delivery;
use super::dialect::read_dialect;
use super::fallback::Fallback;
use super::keys::POLICY_KEYS;
use super::node::{Node, Result, Source};
use super::queue::Mode;
use super::read::json_path;
use super::sdk::Sdk;
use super::verify::Verify;
use crate::policy::Priority;
use crate::policy::backoff::{Backoff, Jitter};
use crate::policy::dialect::Dialect;
use crate::text::interner::Interner;
use crate::text::json::JsonPath;

/// Takes the place of every timeout where retryd only stands by, so that the caller's own comes first.
pub const BYSTANDERS_TIMEOUT: Duration = Duration::from_secs(3600);

pub struct Policy {
    pub retry: Retry,
    pub timeouts: Timeouts,
    pub throttle: ThrottleSettings,
    pub safe_to_repeat: bool,
    pub read_only: bool,
    /// GET only reads and PUT may be repeated, as HTTP says.
    pub trust_method: bool,
    /// A request may go to any of the upstream's keys, unless one of those paths finds a value in it.
    pub any_key: bool,
    pub first_key_if: Vec<JsonPath>,
    pub idempotency: Idempotency,
    pub priority: Priority,
    pub dialect: Arc<Dialect>,
    pub stream: StreamHold,
    pub sdk: Sdk,
    pub verify: Option<Verify>,
    pub fallback: Vec<Fallback>,
    pub stale_if_error: Option<Duration>,
    pub mode: Mode,
    pub delivery: Delivery,
    /// Each request is sent once, at once, and is only classed and counted.
    pub observe: bool,
}

pub struct StreamHold {
    /// Zero if streams are not held.
    pub hold: Duration,
    /// The names of the events that do not end the hold.
    pub preamble: Vec<String>,
}

pub struct Retry {
    pub max_attempts: u32,
    pub backoff: Backoff,
    pub max_wait: Duration,
    /// Takes its place for requests that are not interactive.
    pub max_background_wait: Duration,
    pub max_body: u64,
}

impl Retry {
    pub fn longest_wait(&self, priority: Priority) -> Duration {
        if priority == Priority::Interactive { self.max_wait } else { self.max_background_wait }
    }
}

pub struct Timeouts {
    pub connect: Duration,
    pub attempt: Duration,
    /// The attempt timeout of a write that could not be repeated. Cutting it short gains no retry, so it is
    /// `total` unless `attempt` was set or time must be left for `verify`.
    pub sole_attempt: Duration,
    /// That of a call to an endpoint which is not known to be quick. It may only be slow, so this is `total` unless
    /// `attempt` was set.
    pub patient_attempt: Duration,
    pub total: Duration,
    pub idle: Duration,
}

pub struct ThrottleSettings {
    pub scope: ThrottleScope,
    pub recheck: Option<Duration>,
}

pub enum ThrottleScope {
    Auto,
    None,
    Parts(Vec<ScopePart>),
}

pub enum ScopePart {
    Tenant,
    /// One of the upstream's `keys`, or else the request's credentials.
    Key,
    Caller,
    Path,
    Endpoint,
    /// The segment of the path that follows one with this name.
    Segment(String),
    Header(HeaderName),
    Json(JsonPath),
    Form(String),
    /// Keeps apart routes whose scopes would otherwise be the same.
    Bucket(String),
}

pub struct Idempotency {
    pub header: HeaderName,
    pub honored: bool,
    pub generate: bool,
    pub lifetime: Duration,
}

impl Policy {
    /// Routes with the same settings get the same one.
    pub(super) fn shared(settings: &Node) -> Result<Arc<Self>> {
        static POLICIES: Interner<Policy> = Interner::new();
        // These name other upstreams, and keep their lines for the errors that are found once all have been read.
        let notify = settings.get("delivery").and_then(|delivery| delivery.get("notify"));
        match settings.get("fallback").or(notify) {
            Some(_) => Self::read(settings).map(Arc::new),
            None => POLICIES.get_or_make(settings.digest_of(POLICY_KEYS), || Self::read(settings)),
        }
    }

    pub(super) fn read(settings: &Node) -> Result<Self> {
        let policy = Self {
            retry: read_retry(settings.required("retry")?)?,
            timeouts: read_timeouts(settings.required("timeouts")?, settings.get("verify").is_some())?,
            throttle: read_throttle(settings.required("throttle")?)?,
            safe_to_repeat: settings.required("safe_to_repeat")?.flag()?,
            idempotency: read_idempotency(settings.required("idempotency")?)?,
            read_only: settings.required("read_only")?.flag()?,
            trust_method: settings.required("trust_method")?.flag()?,
            any_key: settings.required("any_key")?.flag()?,
            first_key_if: settings.each("first_key_if", |path| json_path(path.text()?, path))?,
            priority: settings.required("priority")?.named()?,
            mode: settings.required("mode")?.named()?,
            delivery: Delivery::read(settings.required("delivery")?)?,
            dialect: read_dialect(settings)?,
            stream: read_stream(settings.required("stream")?)?,
            sdk: Sdk::read(settings.required("sdk")?)?,
            verify: settings.optional("verify", Verify::read)?,
            fallback: settings.each("fallback", Fallback::read)?,
            stale_if_error: settings.optional("stale_if_error", Node::duration)?.filter(|age| !age.is_zero()),
            observe: settings.required("observe")?.flag()?,
        };
        Ok(if policy.observe { policy.without_interference() } else { policy })
    }

    /// Without what would change a request, its reply or the time that it is given.
    fn without_interference(mut self) -> Self {
        let time = BYSTANDERS_TIMEOUT;
        self.timeouts = Timeouts {
            connect: time,
            attempt: time,
            sole_attempt: time,
            patient_attempt: time,
            total: time,
            idle: time,
        };
        self.sdk.stop.clear();
        (self.idempotency.generate, self.stream.hold, self.any_key) = (false, Duration::ZERO, false);
        Self { fallback: Vec::new(), stale_if_error: None, mode: Mode::Direct, ..self }
    }
}

fn read_stream(stream: &Node) -> Result<StreamHold> {
    let hold = stream.table(&["hold", "preamble"])?.required("hold")?;
    let preamble = stream.each("preamble", |name| Ok(name.text()?.trim().to_owned()))?;
    if hold.place().source == Source::BuiltIn && !preamble.is_empty() {
        return Err(stream.error("`preamble` has no effect without a `hold`. Add one, such as \"30s\""));
    }
    Ok(StreamHold { hold: hold.duration()?, preamble })
}

fn read_retry(retry: &Node) -> Result<Retry> {
    retry.table(&["max_attempts", "base", "cap", "jitter", "max_wait", "max_background_wait", "max_body"])?;
    // What the user wrote for all requests outranks what a preset has for some.
    let (max_wait, is_users) =
        (retry.required("max_wait")?, |node: &Node| matches!(node.place().source, Source::File(_)));
    let background = retry.get("max_background_wait").filter(|own| is_users(own) || !is_users(max_wait));
    let what = "full, equal, decorrelated, none, or a fraction from 0 to 1";
    let jitter = retry.required("jitter")?.parsed(what, |text| match text.to_ascii_lowercase().as_str() {
        "full" => Some(Jitter::Full),
        "equal" => Some(Jitter::Equal),
        "decorrelated" => Some(Jitter::Decorrelated),
        "none" => Some(Jitter::None),
        number => number.parse().ok().filter(|fraction| (0.0..=1.0).contains(fraction)).map(Jitter::Added),
    })?;
    Ok(Retry {
        max_attempts: retry.required("max_attempts")?.number(1..=1000)?,
        backoff: Backoff {
            base: retry.required("base")?.duration()?,
            cap: retry.required("cap")?.duration()?,
            jitter,
        },
        max_wait: max_wait.duration()?,
        max_background_wait: background.unwrap_or(max_wait).duration()?,
        max_body: retry.required("max_body")?.size()?,
    })
}

fn read_timeouts(timeouts: &Node, verifies: bool) -> Result<Timeouts> {
    timeouts.table(&["connect", "attempt", "total", "idle"])?;
    let read = |key| timeouts.required(key)?.positive_duration();
    let attempt_is_set = timeouts.required("attempt")?.place().source != Source::BuiltIn;
    Ok(Timeouts {
        connect: read("connect")?,
        attempt: read("attempt")?,
        sole_attempt: read(if attempt_is_set || verifies { "attempt" } else { "total" })?,
        patient_attempt: read(if attempt_is_set { "attempt" } else { "total" })?,
        total: read("total")?,
        idle: read("idle")?,
    })
}

fn read_throttle(throttle: &Node) -> Result<ThrottleSettings> {
    throttle.table(&["scope", "recheck"])?;
    let says = |key, word: &str| {
        throttle
            .get(key)
            .and_then(|node| node.text().ok())
            .is_some_and(|text| text.trim().eq_ignore_ascii_case(word))
    };
    let scope = if says("scope", "auto") {
        ThrottleScope::Auto
    } else if says("scope", "none") {
        ThrottleScope::None
    } else {
        ThrottleScope::Parts(
            throttle.each("scope", |part| read_scope_part(part, "auto, none, or a list from"))?,
        )
    };
    let recheck = (!says("recheck", "never")).then(|| throttle.required("recheck")?.positive_duration());
    Ok(ThrottleSettings { scope, recheck: recheck.transpose()? })
}

pub(super) fn read_scope_part(part: &Node, expected: &str) -> Result<ScopePart> {
    if let Some(path) = part.text().ok().and_then(|text| text.trim().strip_prefix("json:")) {
        return json_path(path, part).map(ScopePart::Json);
    }
    let what = format_args!(
        "{expected} \"tenant\", \"key\", \"caller\", \"path\", \"endpoint\", \"segment:NAME\", \"header:NAME\", \"json:$.path\", \"form:NAME\" and \"bucket:NAME\""
    );
    let read = part.parsed(what, |text| match text.split_once(':') {
        None if text == "tenant" => Some(ScopePart::Tenant),
        None if text == "key" => Some(ScopePart::Key),
        None if text == "caller" => Some(ScopePart::Caller),
        None if text == "path" => Some(ScopePart::Path),
        None if text == "endpoint" => Some(ScopePart::Endpoint),
        Some(("segment", name)) if !name.trim().is_empty() => {
            Some(ScopePart::Segment(name.trim().to_owned()))
        }
        Some(("header", name)) => name.trim().parse().ok().map(ScopePart::Header),
        Some(("form", name)) if !name.trim().is_empty() => Some(ScopePart::Form(name.trim().to_owned())),
        Some(("bucket", name)) => Some(ScopePart::Bucket(name.trim().to_owned())),
        _ => None,
    })?;
    if let ScopePart::Header(name) = &read {
        part.check_readable(name)?;
    }
    Ok(read)
}

fn read_idempotency(idempotency: &Node) -> Result<Idempotency> {
    idempotency.table(&["header", "honored", "generate", "lifetime"])?;
    let header = idempotency.required("header")?;
    Ok(Idempotency {
        header: header.header_name().and_then(|name| header.check_readable(&name).map(|()| name))?,
        honored: idempotency.required("honored")?.flag()?,
        generate: idempotency.required("generate")?.flag()?,
        lifetime: idempotency.required("lifetime")?.positive_duration()?,
    })
}
