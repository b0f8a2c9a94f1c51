//! Tells which named caller a request is from.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::PROXY_AUTHORIZATION;
use http::request::Parts;
use http::{HeaderName, HeaderValue, StatusCode, Version};

use super::problem::Problem;
use crate::config::{Caller, Callers};

const TOKEN: HeaderName = HeaderName::from_static("retryd-token");

/// `None` if no caller is configured. `certificate` has the names in the connection's verified certificate.
pub fn identify(
    callers: &Callers,
    request: &Parts,
    certificate: &[String],
) -> Result<Option<Arc<Caller>>, Problem> {
    if callers.is_empty() {
        return Ok(None);
    }
    let as_proxy = request.headers.get(PROXY_AUTHORIZATION);
    let (caller, fault) = match (request.headers.get(TOKEN), as_proxy) {
        (Some(token), _) => (callers.with_token(token.as_bytes()), "The token in Retryd-Token is not known"),
        (None, Some(credentials)) => (
            password_in(credentials).and_then(|token| callers.with_token(&token)),
            "The password in Proxy-Authorization is not a known token",
        ),
        (None, None) if certificate.is_empty() => (
            callers.anonymous(),
            "This retryd serves only known callers. Send your token in Retryd-Token, or as the proxy's password",
        ),
        (None, None) => {
            (callers.with_certificate(certificate), "No caller has a name that is in this certificate")
        }
    };
    let is_proxied =
        as_proxy.is_some() || (request.version < Version::HTTP_2 && request.uri.authority().is_some());
    let status =
        if is_proxied { StatusCode::PROXY_AUTHENTICATION_REQUIRED } else { StatusCode::UNAUTHORIZED };
    caller.cloned().map(Some).ok_or_else(|| Problem::rejected(status, format!("{fault}.")))
}

/// A browser shows its certificate to any page's request, but adds no token.
pub fn has_token(request: &Parts) -> bool {
    request.headers.contains_key(TOKEN) || request.headers.contains_key(PROXY_AUTHORIZATION)
}

fn password_in(credentials: &HeaderValue) -> Option<Vec<u8>> {
    let (_, encoded) = credentials
        .to_str()
        .ok()?
        .split_once(' ')
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let pair = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    pair.splitn(2, |byte| *byte == b':').nth(1).map(<[u8]>::to_vec)
}
