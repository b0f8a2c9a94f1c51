//! The compiled-in files, and the headers that let a page load nothing else.

use std::sync::LazyLock;

use axum::Router;
use axum::response::Response;
use axum::routing::get;
use http::HeaderValue;
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};

use super::Console;
use crate::text::digest::Digest;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

const STYLES: &str = concat!(include_str!("assets/base.css"), include_str!("assets/parts.css"));
const SCRIPT: &str = concat!(
    include_str!("assets/console.js"),
    include_str!("assets/live.js"),
    include_str!("assets/drafts.js")
);
const FILES: [(&str, &str, &str); 3] = [
    ("console.css", "text/css; charset=utf-8", STYLES),
    ("console.js", "text/javascript; charset=utf-8", SCRIPT),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

/// The address changes with the content, so a browser may keep the file.
pub fn address(name: &str) -> String {
    static VERSION: LazyLock<u64> =
        LazyLock::new(|| FILES.iter().map(|file| file.2).fold(Digest::default(), Digest::with).finish());
    format!("/assets/{name}?v={:x}", *VERSION)
}

pub fn routes() -> Router<Console> {
    FILES.into_iter().fold(Router::new(), |router, (name, kind, content)| {
        let file = ([(CONTENT_TYPE, kind), (CACHE_CONTROL, "max-age=86400")], content);
        router.route(&format!("/assets/{name}"), get(async move || file))
    })
}

pub async fn protect(mut response: Response) -> Response {
    for (name, value) in [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // With `no-referrer` a browser sends `Origin: null` with a form, which the guard refuses.
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
