//! `delivery.notify`: a delivery's result as a delivery of its own.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde::Serialize;

use super::display::Body;
use super::item::{Item, Status};
use super::message::{SealedRequest, StoredReply, StoredRequest};
use super::seal::Sealer;
use crate::call::Call;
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
    status: Status,
    reason: Option<Reason>,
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
pub fn of(result: &Item, sealed_reply: Option<&[u8]>, sealer: &Sealer) -> Option<(SealedRequest, Item)> {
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
        status: result.status,
        reason: result.reason,
        version: result.version,
        reply: reply.map(|StoredReply { status, body, truncated, .. }| ReportedReply {
            status,
            body: Body(body),
            truncated,
        }),
    };
    let body = Bytes::from(serde_json::to_vec(&report).ok()?);
    let key = format!("{}-{}", result.id, result.version);
    let mut call = Call { method: Method::POST, target: notify.path.clone(), ..Call::default() };
    call.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    call.headers.insert("idempotency-key", HeaderValue::try_from(&key).ok()?);

    // The id comes from the result, so that a run on a virtual clock replays exactly.
    let mut rng = StdRng::from_seed(sealer.digest("notification", [key.as_bytes()]).try_into().ok()?);
    let now = result.changed_at;
    let number = Item::new_number(now, &mut rng);
    let item = Item {
        number,
        id: Item::id_of(number, rng.random()),
        upstream: notify.upstream.clone(),
        method: Method::POST,
        key: Some(key),
        accepted_at: now,
        max_age: notify.max_age,
        caller: result.caller.clone(),
        source: Some(result.upstream.clone()),
        version: 1,
        status: Status::Queued,
        path: notify.path.clone(),
        repeatable: true,
        body_size: body.len() as i64,
        due_at: Some(now),
        expires_at: now + notify.max_age,
        changed_at: now,
        ..Item::default()
    };
    let request = StoredRequest { call, body, credentials: Vec::new(), is_body_secret: true };
    Some((request.seal(sealer, &item.id), item))
}
