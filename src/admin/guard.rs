//! Who may use the API and the console.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, Method, StatusCode};

use super::Admin;
use super::error::ApiError;
use crate::config::{Operator, Role};
use crate::queue::{Action, ActionRequest};

/// Keeps out pages of other sites, which a browser on this machine would otherwise let call the port.
pub async fn own_site_only(
    State(admin): State<Admin>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let (settings, headers) = (admin.settings.load_full(), request.headers());
    let on_loopback = admin.is_on_loopback;
    if !on_loopback && settings.operators.is_empty() {
        let detail = "the API and the console are off, since the admin port is not on loopback. Set `admin.token` or `admin.operators`";
        return Err(ApiError::new(StatusCode::NOT_FOUND, detail));
    }
    let host = text(headers, HOST.as_str()).and_then(|host| host.parse::<Authority>().ok());
    // HTTP/2 names the host in the target.
    let host = host.or_else(|| request.uri().authority().cloned());
    let is_listed = |name: &str| settings.hosts.iter().any(|listed| listed.eq_ignore_ascii_case(name));
    let is_ours = |host: &&Authority| {
        let name = host.host().trim_matches(['[', ']']);
        let is_loopback =
            name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        // Off loopback the port has names that retryd cannot know, and the token stands guard.
        is_loopback || is_listed(name) || (!on_loopback && settings.hosts.is_empty())
    };
    let Some(host) = host.as_ref().filter(is_ours) else {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "this Host is not retryd's. If it is, add it to `admin.hosts`",
        ));
    };
    let same_origin = |origin: &str| {
        let named = origin.split_once("://").and_then(|(_, named)| named.parse::<Authority>().ok());
        named.is_some_and(|named| named == *host || is_listed(named.host()))
    };
    let foreign_origin =
        headers.contains_key(ORIGIN) && !text(headers, ORIGIN.as_str()).is_some_and(same_origin);
    let foreign_write = !request.method().is_safe()
        && text(headers, "sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"));
    if foreign_origin || foreign_write {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "requests from other sites are refused"));
    }
    Ok(next.run(request).await)
}

pub async fn bearer_only(
    State(admin): State<Admin>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let detail = "the admin token is missing or wrong. Send it as `Authorization: Bearer TOKEN`";
    let user = admin
        .user_with(bearer(request.headers()))
        .ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, detail))?;
    user.check(request.method())?;
    request.extensions_mut().insert(user);
    Ok(next.run(request).await)
}

/// Empty if the request has none.
pub fn bearer(headers: &HeaderMap) -> &str {
    let given = text(headers, AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
    given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, token)| token)
}

/// Whoever is using the API or the console: an operator, or anyone if none is configured.
#[derive(Clone)]
pub struct User(pub Option<Operator>);

impl User {
    pub fn name(&self) -> Option<&str> {
        self.0.as_ref().map(|operator| operator.name.as_str())
    }

    pub fn may_act(&self) -> bool {
        self.0.as_ref().is_none_or(|operator| operator.role == Role::Act)
    }

    pub fn ask_for(&self, action: Action, confirmed: bool) -> ActionRequest {
        ActionRequest { action, confirmed, operator: self.name().map(str::to_owned) }
    }

    /// Nothing is changed by a request with a safe method, so the method alone decides.
    pub fn check(&self, method: &Method) -> Result<(), ApiError> {
        let detail = "your role is `view`, and only an operator with the role `act` can change anything";
        if method.is_safe() || self.may_act() {
            Ok(())
        } else {
            Err(ApiError::new(StatusCode::FORBIDDEN, detail))
        }
    }
}

impl Admin {
    pub(super) fn user_with(&self, token: &str) -> Option<User> {
        let operators = &self.settings.load().operators;
        let operator = operators.with_token(token).cloned();
        (operator.is_some() || (operators.is_empty() && self.is_on_loopback)).then_some(User(operator))
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
