//! `delivery.notify` and `tenants.notify`: a delivery's result, or a tenant's new status, as a delivery of its own.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde::Serialize;
use serde_json::json;

use super::display::Body;
use super::item::{Item, Millis, Notify, Order, Status};
use super::message::{SealedRequest, StoredReply, StoredRequest};
use super::seal::Sealer;
use super::tenant::TenantRow;
use crate::call::Call;
use crate::config::OnStuck;
use crate::policy::schedule::Reason;

#[derive(Serialize)]
struct NotificationBody<'a> {
    id: &'a str,
    key: Option<&'a str>,
    batch: Option<&'a str>,
    order: Option<&'a str>,
    upstream: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    caller: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<&'a str>,
    status: Status,
    reason: Option<Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    holds_back: Option<i64>,
    version: i64,
    reply: Option<ReportedReply>,
}

#[derive(Serialize)]
struct ReportedReply {
    status: u16,
    #[serde(flatten)]
    body: Body,
    truncated: bool,
}

/// For an item that has just come to a result, with its latest reply as that is stored.
pub fn of_result(
    result: &Item,
    sealed_reply: Option<&[u8]>,
    sealer: &Sealer,
) -> Option<(SealedRequest, Item)> {
    let notify = result.notify.as_ref()?;
    let reply = sealed_reply.and_then(|sealed| StoredReply::open(sealed, sealer, &result.id));
    let report = NotificationBody {
        id: &result.id,
        key: result.key.as_deref(),
        batch: result.batch.as_deref(),
        order: result.order.as_ref().map(|order| order.name()),
        upstream: &result.upstream,
        host: result.host.as_deref(),
        caller: result.caller.as_deref(),
        tenant: result.tenant.as_deref().filter(|tenant| !tenant.starts_with('~')),
        status: result.status,
        reason: result.reason,
        holds_back: result.holds_back,
        version: result.version,
        reply: reply.map(|StoredReply { status, body, truncated, .. }| ReportedReply {
            status,
            body: Body(body),
            truncated,
        }),
    };
    let about = Item { caller: result.caller.clone(), ..about(&result.upstream, result.changed_at) };
    compose(&report, format!("{}-{}", result.id, result.version), notify, about, sealer)
}

/// For a tenant whose status has just changed. One tenant's notices arrive in order.
pub fn of_tenant(tenant: &TenantRow, notify: &Notify, sealer: &Sealer) -> Option<(SealedRequest, Item)> {
    let TenantRow { upstream, id, status, reason, version, changed_at, .. } = tenant;
    let notice =
        json!({ "tenant": id, "upstream": upstream, "status": status, "reason": reason, "version": version });
    let key =
        hex::encode(sealer.digest("notice", [upstream.as_bytes(), id.as_bytes(), &version.to_le_bytes()]));
    let order = Order { key: format!("{id}\ntenant of {upstream}"), on_stuck: OnStuck::Skip };
    compose(&notice, key, notify, Item { order: Some(order), ..about(upstream, *changed_at) }, sealer)
}

fn about(upstream: &str, at: Millis) -> Item {
    Item { source: Some(upstream.to_owned()), accepted_at: at, ..Item::default() }
}

fn compose(
    report: &impl Serialize,
    key: String,
    notify: &Notify,
    about: Item,
    sealer: &Sealer,
) -> Option<(SealedRequest, Item)> {
    let body = Bytes::from(serde_json::to_vec(report).ok()?);
    let mut call = Call::own(Method::POST, notify.path.clone());
    call.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    call.headers.insert("idempotency-key", HeaderValue::try_from(&key).ok()?);

    // The id comes from the key, so that a run on a virtual clock replays exactly.
    let mut rng = StdRng::from_seed(sealer.digest("notification", [key.as_bytes()]).try_into().ok()?);
    let now = about.accepted_at;
    let number = Item::new_number(now, &mut rng);
    let item = Item {
        number,
        id: Item::id_of(number, rng.random()),
        upstream: notify.upstream.clone(),
        method: Method::POST,
        key: Some(key),
        max_age: notify.max_age,
        version: 1,
        status: Status::Queued,
        path: notify.path.clone(),
        repeatable: true,
        body_size: body.len() as i64,
        due_at: Some(now),
        expires_at: now + notify.max_age,
        changed_at: now,
        ..about
    };
    let request = StoredRequest { call, body, credentials: Vec::new() };
    Some((request.seal(sealer, &item.id), item))
}
