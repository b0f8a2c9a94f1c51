//! Takes a request into the queue.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method};
use http_body_util::BodyExt;
use mime::Mime;
use rand::RngExt;

use super::error::{IntakeError, StoreError};
use super::item::{DeliveryOptions, Item, LONGEST_KEY, Notify, Order, Status, key_scope, millis};
use super::message::StoredRequest;
use super::order::FirstTry;
use super::repeat::Sender;
use super::store::{Admitted, Claimant, KeyDigests, NewItem};
use super::{INTAKE_BYTES, Queue, order_key};
use crate::call::Call;
use crate::config::{KeyScope, NotifyTarget, Route};
use crate::engine::{Attempt, History, Target};
use crate::net::origin::Origin;
use crate::net::query;
use crate::policy::credentials::{CredentialKind, credential_kind};
use crate::text::digest::Digest;

/// How long a request may wait for its turn to be stored.
const INTAKE_PATIENCE: Duration = Duration::from_secs(10);

impl Queue {
    /// Returns once the delivery is committed and synced, or with the one that already has its key. A request that holds
    /// its order key's `turn` is stored ahead of those that came while it was being tried.
    pub async fn accept(
        &self,
        turn: Option<&FirstTry<'_>>,
        target: &Target,
        call: &Call,
        options: &DeliveryOptions,
        earlier: History,
    ) -> Result<Item, IntakeError> {
        let order_key = order_key(target, call, options).await?;
        let (_room, request) = self.read(target, call).await?;
        let (policy, now) = (&target.route.policy, self.store.now());
        let (number, secret) = {
            let mut rng = self.rng.lock();
            (turn.map_or_else(|| Item::new_number(now, &mut *rng), |turn| turn.number), rng.random())
        };
        let max_age = millis(options.max_age.unwrap_or(Duration::MAX).min(policy.delivery.max_age));
        let key = key_of(target, call, options);
        let claimant = key.map(|key| self.claimant(target, call, key, &request));
        let History { progress, attempts } = earlier;
        let item = Item {
            number,
            id: Item::id_of(number, secret),
            upstream: target.upstream.name.clone(),
            method: call.method.clone(),
            batch: options.batch.clone(),
            key: claimant.as_ref().map(|claimant| claimant.digests.key.clone()),
            accepted_at: now,
            max_age,
            order: order_key.map(|key| Order { key, on_stuck: policy.delivery.on_stuck }),
            notify: policy.delivery.notify.as_ref().map(|notify| self.notify_at(notify, target)),
            host: call.origin.as_ref().map(Origin::name),
            caller: call.owner().map(str::to_owned),
            tenant: self.tenant_label(&target.route, &request.call),
            version: 1,
            status: Status::Queued,
            path: request.path().to_owned(),
            origin: request.origin_at(target),
            repeatable: policy.idempotency.generate
                || call.repeat_safety(policy, &progress).holds(progress.write, self.store.time()),
            body_size: request.body.len() as i64,
            last_status: attempts.last().and_then(|attempt| attempt.status),
            runs: u32::from(!attempts.is_empty()),
            expires_at: now + max_age,
            changed_at: now,
            awaits_host: attempts.last().is_some_and(Attempt::blames_host),
            progress,
            ..Item::default()
        };
        // It has just failed, so its next run keeps the usual distance.
        let delay = if item.runs > 0 {
            policy.delivery.schedule.delay(0, &mut *self.rng.lock())
        } else {
            Duration::ZERO
        };
        // Moved, so that a body is not held beside its encrypted copy while that waits for the store.
        let (sealer, id) = (self.sealer.clone(), item.id.clone());
        let request = call.inspect(move |_| request.seal(&sealer, &id)).await;
        let item = item.queued(now + millis(delay));
        let new = NewItem { item, has_place: turn.is_some(), claimant, request, attempts };
        let item = admitted(self.store.accept(new, self.max_size).await?)?;
        self.wake(&item.upstream, Some(item.flow()));
        Ok(item)
    }

    /// The delivery that already has this request's key.
    pub async fn find(
        &self,
        target: &Target,
        call: &Call,
        options: &DeliveryOptions,
    ) -> Result<Option<Item>, IntakeError> {
        let Some(key) = key_of(target, call, options) else { return Ok(None) };
        let (_room, request) = self.read(target, call).await?;
        self.store.find(self.claimant(target, call, key, &request)).await?.map(admitted).transpose()
    }

    pub(super) fn notify_at(&self, notify: &NotifyTarget, source: &Target) -> Notify {
        let destinations = self.destinations();
        // A reload may have removed that upstream since the request was routed.
        let receiver = destinations.get(&notify.upstream).map_or(source, |receiver| {
            receiver.match_head(&Method::POST, &notify.path, &HeaderMap::new()).by_head
        });
        let max_age = millis(receiver.route.policy.delivery.max_age);
        Notify { upstream: notify.upstream.clone(), path: notify.path.clone(), max_age }
    }

    /// See [`Item::tenant`]. `call` is as it is stored.
    pub(super) fn tenant_label(&self, route: &Route, call: &Call) -> Option<String> {
        call.tenant_id(&route.secrets).map(str::to_owned).or_else(|| {
            let whose =
                Some(call.identity(route).tenant).filter(|whose| *whose != Digest::default().finish())?;
            let digest = self.sealer.digest("tenant", [&whose.to_le_bytes()[..]]);
            Some(format!("~{}", hex::encode(digest.get(..8)?)))
        })
    }

    /// Brings a spooled body into memory, once there is room for it.
    async fn read(&self, target: &Target, call: &Call) -> Result<(impl Sized, StoredRequest), StoreError> {
        let size = call.payload.least_len().min(INTAKE_BYTES.into()) as u32;
        let room = tokio::time::timeout(INTAKE_PATIENCE, self.intake.acquire_many(size)).await;
        let room = room.ok().and_then(Result::ok).ok_or(StoreError::Busy)?;
        let body = call.payload.upload().0.collect().await.map_err(StoreError::unavailable)?.to_bytes();
        Ok((room, StoredRequest::new(call, body, &target.route.secrets)))
    }

    fn claimant(&self, target: &Target, call: &Call, key: &[u8], request: &StoredRequest) -> Claimant {
        Claimant {
            digests: self.identity(target, call, key, request),
            upstream: target.upstream.name.clone(),
            host: call.origin.as_ref().map(Origin::name).unwrap_or_default(),
            sender: Sender::new(&target.route, call, request),
        }
    }

    pub(super) fn identity(
        &self,
        target: &Target,
        call: &Call,
        key: &[u8],
        request: &StoredRequest,
    ) -> KeyDigests {
        let tenant = call.key_tenant();
        let upstream =
            key_scope(call, tenant.filter(|_| target.route.policy.delivery.key_scope == KeyScope::Tenant))
                .into_iter()
                .fold(target.upstream.name.clone(), |name, scope| format!("{name} {scope}"));
        let name = [upstream.as_bytes(), key].into_iter().chain(key_owner(target, call));
        // A rerun job may have a fresh token, and is still the same request.
        let query = query::parameters(request.call.query())
            .filter(|parameter| !request.credentials.iter().any(|known| *known == parameter.name))
            .filter(|parameter| {
                credential_kind(&parameter.name).is_none_or(|kind| kind == CredentialKind::KeyOrId)
            })
            .map(|parameter| parameter.raw);
        let target = [request.path()].into_iter().chain(query).collect::<Vec<_>>().join("&");
        // Clients draw a new boundary for each call.
        let kind = call.headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.parse::<Mime>().ok());
        let boundary =
            kind.as_ref().and_then(|kind| kind.get_param(mime::BOUNDARY)).map(|name| format!("--{name}"));
        let ends = boundary.iter().flat_map(|boundary| memchr::memmem::find_iter(&request.body, boundary));
        let mut start = 0;
        let parts = ends.chain([request.body.len()]).map(|end| {
            let part = &request.body[start..end];
            start = end + boundary.as_ref().map_or(0, String::len);
            part
        });
        KeyDigests {
            key: String::from_utf8_lossy(key).chars().take(LONGEST_KEY).collect(),
            name: self.sealer.digest("name", name),
            content: self.sealer.digest(
                "content",
                [call.method.as_str().as_bytes(), target.as_bytes()]
                    .into_iter()
                    .chain(parts)
                    .chain(tenant.map(str::as_bytes)),
            ),
        }
    }
}

/// What keeps one tenant's deliveries apart from another's, unless its id does.
pub(super) fn key_owner<'a>(target: &'a Target, call: &'a Call) -> impl Iterator<Item = &'a [u8]> {
    let is_scoped = target.route.policy.delivery.key_scope == KeyScope::Tenant && call.key_tenant().is_none();
    call.tenant_values(&target.route.secrets).filter(move |_| is_scoped)
}

fn key_of<'a>(target: &Target, call: &'a Call, options: &'a DeliveryOptions) -> Option<&'a [u8]> {
    let idempotency_key = || Some(call.headers.get(&target.route.policy.idempotency.header)?.as_bytes());
    options.key.as_deref().map(str::as_bytes).or_else(idempotency_key).filter(|key| !key.is_empty())
}

fn admitted(admitted: Admitted) -> Result<Item, IntakeError> {
    match admitted {
        Admitted::Stored(item) => Ok(*item),
        Admitted::KeyReused => Err(IntakeError::KeyReused),
        Admitted::SenderUnclear => Err(IntakeError::SenderUnclear),
        Admitted::Full => Err(IntakeError::Full),
    }
}
