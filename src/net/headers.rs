//! Which header fields end at retryd.

use http::HeaderName;
use http::header::{CONNECTION, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE};

/// Beside those that `Connection` lists.
pub fn is_hop_by_hop(name: &HeaderName) -> bool {
    static STANDARD: [HeaderName; 6] =
        [CONNECTION, TE, TRANSFER_ENCODING, UPGRADE, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION];
    let text = name.as_str();
    STANDARD.contains(name)
        || matches!(text, "keep-alive" | "proxy-connection")
        || text.starts_with("retryd-")
}
