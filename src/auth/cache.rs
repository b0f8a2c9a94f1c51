//! The token that all of an upstream's requests share, and when another is due. Getting one is the work of
//! [`crate::tokens`], on a task that no caller's hang-up can cut short.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use http::header::DATE;
use http::{HeaderValue, Response, StatusCode};
use strum::{IntoStaticStr, VariantArray};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::config::{Auth, without_scheme};
use crate::engine::Availability;
use crate::policy::backoff::{Backoff, Jitter};
use crate::watched::Watched;

/// A token is renewed after this share of its life, which leaves the rest to ride out trouble at its issuer.
const RENEW_AFTER: f64 = 0.75;
/// A token is not sent in the last tenth of its life, or this long before its end if that is less.
const EXPIRY_MARGIN: Duration = Duration::from_secs(10);
/// However short-lived tokens are said to be, no more than one is fetched in this time.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);
/// While tokens cannot be had, another is asked for this often even if no request needs one.
const IDLE_RETRY: Duration = Duration::from_secs(60);
/// After so many tokens in a row have each got a 401 within this time, the fault is not the token's.
const MOST_YOUNG_REFUSALS: u32 = 3;
const YOUNG: Duration = Duration::from_secs(10);
/// In a known outage, a request waits no longer than this for a try that is under way.
const PATIENCE_IN_OUTAGE: Duration = Duration::from_secs(2);
/// AWS's own SDKs take a smaller difference for no cause of a refusal.
const CLOCK_SKEW: Duration = Duration::from_secs(4 * 60);

#[derive(PartialEq)]
pub enum Secret {
    /// The value of `Authorization`.
    Bearer(HeaderValue),
    Aws(aws_credential_types::Credentials),
}

pub struct Token {
    pub secret: Secret,
    obtained: Instant,
    renew_at: Option<Instant>,
    expires_at: Option<Instant>,
    is_used: AtomicBool,
}

#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr, VariantArray, serde::Serialize)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum TokenFault {
    /// Only a change to the configuration, or at the provider, will help.
    Rejected,
    Unavailable,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct TokenError {
    pub fault: TokenFault,
    /// Holds no secret.
    pub detail: String,
    /// When another try is worthwhile, if that is known.
    #[serde(skip)]
    pub retry_after: Option<Duration>,
}

/// An unbroken run of failures to get a token.
struct Failures {
    latest: TokenError,
    count: u32,
    since: Instant,
    retry_at: Instant,
}

#[derive(Default)]
struct State {
    token: Option<Arc<Token>>,
    failures: Option<Failures>,
    young_refusals: u32,
    /// A reading of the upstream's clock and of ours at the same moment, if they differ by much.
    skew: Option<(SystemTime, SystemTime)>,
}

/// The requests' side. Once it is dropped, no more tokens are fetched.
pub struct TokenCache {
    state: Arc<Watched<State>>,
    wanted: Arc<Notify>,
    _in_use: DropGuard,
}

/// The issuer's side.
pub struct TokenRequests {
    pub auth: Arc<Auth>,
    state: Arc<Watched<State>>,
    wanted: Arc<Notify>,
    retired: CancellationToken,
}

impl Token {
    /// `life` is counted from `age` ago. Without one, it lasts until it is refused.
    pub fn new(secret: Secret, age: Duration, life: Option<Duration>) -> Self {
        let now = Instant::now();
        let after = |time: Duration| now + time.saturating_sub(age).max(SHORTEST_LIFE);
        Self {
            secret,
            obtained: now,
            renew_at: life.map(|life| after(life.mul_f64(RENEW_AFTER))),
            expires_at: life.map(|life| after(usable(life))),
            is_used: AtomicBool::new(false),
        }
    }

    /// One that does not expire, but that its source may replace.
    pub fn reread_after(secret: Secret, time: Duration) -> Self {
        Self { renew_at: Some(Instant::now() + time), ..Self::new(secret, Duration::ZERO, None) }
    }

    /// For one whose renewal needs the store as well as its issuer. It is renewed halfway through the time that it
    /// has left, and even if nobody has used it, so that a fault of the store finds a valid token.
    pub fn renewed_early(self) -> Self {
        let halfway =
            self.expires_at.map(|end| self.obtained + ((end - self.obtained) / 2).max(SHORTEST_LIFE));
        Self { renew_at: halfway, is_used: AtomicBool::new(true), ..self }
    }

    /// Whether one of this age can still be sent.
    pub fn is_valid(age: Duration, life: Option<Duration>) -> bool {
        life.is_none_or(|life| age + SHORTEST_LIFE < usable(life))
    }

    /// What an upstream could quote back.
    pub fn sent_secret(&self) -> Option<&[u8]> {
        match &self.secret {
            Secret::Bearer(value) => Some(without_scheme(value.as_bytes())),
            Secret::Aws(keys) => keys.session_token().map(str::as_bytes),
        }
    }
}

fn usable(life: Duration) -> Duration {
    life - (life / 10).min(EXPIRY_MARGIN)
}

impl TokenError {
    pub fn new(fault: TokenFault, detail: impl Into<String>) -> Self {
        Self { fault, detail: detail.into(), retry_after: None }
    }
}

impl TokenFault {
    fn backoff(self) -> Backoff {
        // Providers lock a client out that keeps trying a wrong secret.
        let (base, cap) = if self == Self::Rejected { (2000, 30_000) } else { (250, 10_000) };
        Backoff { base: Duration::from_millis(base), cap: Duration::from_millis(cap), jitter: Jitter::None }
    }
}

impl State {
    fn valid_token(&self, now: Instant) -> Option<&Arc<Token>> {
        self.token.as_ref().filter(|token| token.expires_at.is_none_or(|end| now < end))
    }

    fn needs_token(&self, now: Instant) -> bool {
        self.token.as_ref().is_none_or(|token| token.renew_at.is_some_and(|due| now >= due))
    }

    fn upstream_time(&self, now: SystemTime) -> SystemTime {
        self.skew.map_or(now, |(theirs, ours)| theirs + now.duration_since(ours).unwrap_or_default())
    }
}

impl TokenCache {
    pub fn new(auth: Arc<Auth>) -> (Self, TokenRequests) {
        let (state, wanted, retired) = (Arc::default(), Arc::default(), CancellationToken::new());
        let cache = Self {
            state: Arc::clone(&state),
            wanted: Arc::clone(&wanted),
            _in_use: retired.clone().drop_guard(),
        };
        (cache, TokenRequests { auth, state, wanted, retired })
    }

    /// Waits for a token that is being fetched until `deadline`. It waits for another try only until `wait_until`,
    /// and only in the first `hold` of an issuer's outage.
    pub async fn get(
        &self,
        wait_until: Instant,
        mut deadline: Instant,
        hold: Duration,
    ) -> Result<Arc<Token>, TokenError> {
        loop {
            let changed = self.state.next_change();
            {
                let (state, now) = (self.state.read(), Instant::now());
                if state.needs_token(now) {
                    self.wanted.notify_one();
                }
                if let Some(token) = state.valid_token(now) {
                    token.is_used.store(true, Ordering::Relaxed);
                    return Ok(Arc::clone(token));
                }
                if let Some(Failures { latest, since, retry_at, .. }) = &state.failures
                    && *retry_at > now
                    && (latest.fault == TokenFault::Rejected || *retry_at > wait_until.min(*since + hold))
                {
                    return Err(TokenError { retry_after: Some(*retry_at - now), ..latest.clone() });
                }
                if let Some(failures) = &state.failures {
                    deadline = deadline.min((failures.since + hold).max(now) + PATIENCE_IN_OUTAGE);
                }
            }
            if timeout_at(deadline, changed).await.is_err() {
                return Err(TokenError::new(TokenFault::Unavailable, "no token came in time"));
            }
        }
    }

    /// Whether the reply refuses the request for credentials that the next attempt will have fresh.
    pub fn learn_from<B>(
        &self,
        reply: &Response<B>,
        token: &Arc<Token>,
        signed_at: SystemTime,
        now: SystemTime,
    ) -> bool {
        match (&token.secret, reply.status()) {
            (Secret::Bearer(_), StatusCode::UNAUTHORIZED) => self.withdraw(token),
            (Secret::Aws(_), StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                let date = reply
                    .headers()
                    .get(DATE)
                    .and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
                let is_far =
                    |date: &SystemTime| *date > signed_at + CLOCK_SKEW || *date + CLOCK_SKEW < signed_at;
                date.filter(is_far)
                    .inspect(|date| self.state.change(|state| state.skew = Some((*date, now))))
                    .is_some()
            }
            _ => false,
        }
    }

    fn withdraw(&self, refused: &Arc<Token>) -> bool {
        self.state.change(|state| {
            if !state.token.as_ref().is_some_and(|token| Arc::ptr_eq(token, refused)) {
                return true;
            }
            state.young_refusals =
                if refused.obtained.elapsed() < YOUNG { state.young_refusals + 1 } else { 0 };
            state.token.take_if(|_| state.young_refusals <= MOST_YOUNG_REFUSALS).is_some()
        })
    }

    pub fn has_replaced(&self, token: &Arc<Token>) -> bool {
        !self.state.read().token.as_ref().is_some_and(|current| Arc::ptr_eq(current, token))
    }

    /// The time to sign with.
    pub fn upstream_time(&self, now: SystemTime) -> SystemTime {
        self.state.read().upstream_time(now)
    }

    pub fn availability(&self) -> Availability {
        let (state, now) = (self.state.read(), Instant::now());
        match state.failures.as_ref().filter(|_| state.valid_token(now).is_none()) {
            None => Availability::Ready,
            Some(failures) if failures.retry_at <= now => Availability::Probe,
            Some(failures) => Availability::BlockedFor(failures.retry_at - now),
        }
    }

    /// Why the latest try to get a token failed, if it did. An earlier token may still be in use.
    pub fn error(&self) -> Option<TokenError> {
        self.state.read().failures.as_ref().map(|failures| failures.latest.clone())
    }
}

impl TokenRequests {
    /// Waits until a token should be fetched. False if none ever will be.
    pub async fn next(&self) -> bool {
        self.retired.run_until_cancelled(self.until_due()).await.is_some()
    }

    async fn until_due(&self) {
        let (retry_at, token) = {
            let state = self.state.read();
            (state.failures.as_ref().map(|failures| failures.retry_at), state.token.clone())
        };
        if let Some(retry_at) = retry_at {
            sleep_until(retry_at).await;
            let _ = timeout_at(retry_at + IDLE_RETRY, self.wanted.notified()).await;
            return;
        }
        let demand = async {
            self.wanted.notified().await;
            while !self.state.read().needs_token(Instant::now()) {
                self.wanted.notified().await;
            }
        };
        // A token that nobody used is left to expire, so that an idle upstream costs its issuer nothing.
        let renewal = async {
            let token = token?;
            sleep_until(token.renew_at?).await;
            token.is_used.load(Ordering::Relaxed).then_some(())
        };
        tokio::select! {
            biased;
            () = demand => {}
            Some(()) = renewal => {}
        }
    }

    /// Returns the fault of the try before this one, if that failed.
    pub fn publish(&self, result: Result<Token, TokenError>) -> Option<TokenFault> {
        let mut earlier_fault = None;
        self.state.change(|state| {
            let (now, earlier) = (Instant::now(), state.failures.take());
            earlier_fault = earlier.as_ref().map(|failures| failures.latest.fault);
            match result {
                Ok(token) => state.token = Some(Arc::new(token)),
                Err(latest) => {
                    let (count, since) =
                        earlier.map_or((0, now), |failures| (failures.count, failures.since));
                    let delay =
                        latest.fault.backoff().ceiling(count).max(latest.retry_after.unwrap_or_default());
                    state.failures = Some(Failures {
                        latest,
                        count: count.saturating_add(1),
                        since,
                        retry_at: now + delay,
                    });
                }
            }
        });
        earlier_fault
    }
}
