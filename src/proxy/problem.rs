//! The replies that retryd writes itself, when the upstream gave none.

use std::time::Duration;

use http::StatusCode;

use crate::engine::RunResult;
use crate::policy::Outcome;
use crate::policy::admission::DenialReason;
use crate::transport::{BodyError, Cause, Failure};

const OUTDATED_CERTIFICATE: &str = "tls_protocol_error";

pub struct Problem {
    pub status: StatusCode,
    /// An error type of RFC 9209.
    pub proxy_error: &'static str,
    pub outcome: Outcome,
    pub detail: String,
    pub retry_after: Option<Duration>,
}

impl Problem {
    pub fn rejected(status: StatusCode, detail: impl Into<String>) -> Self {
        let proxy_error = match status.as_u16() {
            404 => "destination_not_found",
            401 | 403 | 407 => "http_request_denied",
            _ => "http_request_error",
        };
        Self { status, proxy_error, outcome: Outcome::Rejected, detail: detail.into(), retry_after: None }
    }

    pub fn bad_request(detail: impl Into<String>) -> Self {
        Self::rejected(StatusCode::BAD_REQUEST, detail)
    }

    pub fn outdated_certificate(detail: String) -> Self {
        Self { proxy_error: OUTDATED_CERTIFICATE, ..Self::rejected(StatusCode::UNAUTHORIZED, detail) }
    }

    pub fn forbidden_target(why: &str) -> Self {
        Self::rejected(StatusCode::FORBIDDEN, format!("The target is not allowed: {why}."))
    }

    pub fn over_callers_rate(retry_after: Duration) -> Self {
        let detail = "This caller's `rate` leaves no room in time.";
        let problem = Self::rejected(StatusCode::TOO_MANY_REQUESTS, detail);
        Self { outcome: Outcome::Throttled, retry_after: Some(retry_after), ..problem }
    }

    pub fn unavailable(detail: impl Into<String>) -> Self {
        let problem = Self::rejected(StatusCode::SERVICE_UNAVAILABLE, detail);
        let retry_after = Some(Duration::from_secs(1));
        Self { proxy_error: "proxy_internal_error", outcome: Outcome::Overloaded, retry_after, ..problem }
    }

    pub fn of_body(error: &BodyError) -> Self {
        let status = if matches!(error, BodyError::Slow) {
            StatusCode::REQUEST_TIMEOUT
        } else {
            StatusCode::BAD_REQUEST
        };
        Self::rejected(status, format!("Nothing was sent: {error}."))
    }

    /// For a host that is no upstream's.
    pub fn of_passing(failure: &Failure) -> Self {
        let (status, proxy_error) = transport_error(failure.cause);
        let problem = match failure.cause {
            Cause::Forbidden => Self::forbidden_target(&failure.detail),
            _ => Self::rejected(status, format!("The host cannot be reached: {}.", failure.detail)),
        };
        Self { proxy_error, ..problem }
    }

    pub fn of_result<B>(result: &RunResult<B>) -> Self {
        let (outcome, failure, retry_after) = (result.outcome, result.failure.as_ref(), result.retry_after);
        let (status, proxy_error, summary) = match (outcome, failure) {
            (Outcome::Rejected, _) if matches!(result.refusal, Some(DenialReason::TooLarge { .. })) => (
                StatusCode::PAYLOAD_TOO_LARGE,
                "http_request_denied",
                "No wait would make room for this request.",
            ),
            (Outcome::Rejected, Some(failure)) => return Self::forbidden_target(&failure.detail),
            (Outcome::Quota, _) => {
                (StatusCode::TOO_MANY_REQUESTS, "http_request_error", "The quota is used up.")
            }
            (Outcome::Throttled, _) => {
                (StatusCode::TOO_MANY_REQUESTS, "http_request_error", "A rate limit leaves no room in time.")
            }
            (Outcome::CircuitOpen, _) => (
                StatusCode::SERVICE_UNAVAILABLE,
                "destination_unavailable",
                "The upstream is failing, so its circuit is open.",
            ),
            (Outcome::Overloaded, _) => (
                StatusCode::SERVICE_UNAVAILABLE,
                "connection_limit_reached",
                "More is asked of the upstream than its limits allow.",
            ),
            (Outcome::NoCredentials, _) => (
                StatusCode::SERVICE_UNAVAILABLE,
                "proxy_configuration_error",
                "retryd has no token for the upstream.",
            ),
            (Outcome::Budget, None) => (
                StatusCode::SERVICE_UNAVAILABLE,
                "connection_limit_reached",
                "Too many retries have failed, so the upstream's retry budget is spent.",
            ),
            (_, Some(failure)) => {
                let (status, proxy_error) = transport_error(failure.cause);
                (status, proxy_error, "The upstream gave no reply.")
            }
            (_, None) => {
                (StatusCode::GATEWAY_TIMEOUT, "http_response_timeout", "The request ran out of time.")
            }
        };
        let mut detail = summary.to_owned();
        if let Some(refusal) = result.refusal {
            detail += &format!(" It was turned away because {refusal}.");
        }
        if let Some(failure) = failure {
            detail += &format!(" The last attempt failed: {}.", failure.detail);
        }
        if outcome == Outcome::Unknown {
            detail += " The request may have been carried out, so it was not repeated.";
        }
        Self { status, proxy_error, outcome, detail, retry_after }
    }

    /// What follows a malformed request cannot be trusted to be the next one, and only a new connection can bring a
    /// new certificate.
    pub fn ends_connection(&self) -> bool {
        matches!(self.status.as_u16(), 400 | 408) || self.proxy_error == OUTDATED_CERTIFICATE
    }
}

fn transport_error(cause: Cause) -> (StatusCode, &'static str) {
    match cause {
        Cause::Dns => (StatusCode::BAD_GATEWAY, "dns_error"),
        Cause::Connect | Cause::EgressDenied => (StatusCode::BAD_GATEWAY, "connection_refused"),
        Cause::Forbidden => (StatusCode::FORBIDDEN, "destination_ip_prohibited"),
        Cause::Tls => (StatusCode::BAD_GATEWAY, "tls_certificate_error"),
        Cause::Refused | Cause::Reset => (StatusCode::BAD_GATEWAY, "connection_terminated"),
        Cause::BadReply => (StatusCode::BAD_GATEWAY, "http_protocol_error"),
        Cause::ConnectTimeout => (StatusCode::GATEWAY_TIMEOUT, "connection_timeout"),
        Cause::Timeout => (StatusCode::GATEWAY_TIMEOUT, "http_response_timeout"),
        Cause::Local => (StatusCode::SERVICE_UNAVAILABLE, "proxy_internal_error"),
        Cause::SlowCaller => (StatusCode::REQUEST_TIMEOUT, "http_request_error"),
        Cause::Caller => (StatusCode::BAD_REQUEST, "http_request_error"),
    }
}
