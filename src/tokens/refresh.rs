//! The refresh-token grant. A provider may accept each refresh token only once, so one task of one instance
//! uses it at a time, and its successor is stored before anything else happens.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::SystemTime;

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::Issuer;
use super::oauth::{self, Access};
use crate::auth::{Token, TokenError, TokenFault};
use crate::config::OAuth2;

/// By the grant's name. The store's lock is this whole instance's, so its tasks take turns here.
pub type RefreshLocks = RefCell<BTreeMap<String, Rc<Mutex<()>>>>;

#[derive(Default, Serialize, Deserialize)]
struct RefreshToken {
    /// The latest that the provider gave.
    refresh_token: Option<String>,
    /// Shared with the other instances, since a refresh may revoke the access token before it.
    access: Option<SharedAccess>,
}

#[derive(Serialize, Deserialize)]
struct SharedAccess {
    access: Access,
    asked_at: SystemTime,
    /// Of the settings that it was asked for with.
    token_id: u64,
}

impl Issuer {
    /// `previous` is when the token that is to be replaced was asked for, and becomes that of the new one.
    pub(super) async fn refresh(
        &self,
        settings: &OAuth2,
        token_id: u64,
        previous: &mut Option<SystemTime>,
    ) -> Result<Token, TokenError> {
        let (name, _working) = (grant_name(settings), self.working.token());
        let unavailable = |why: &dyn std::fmt::Display| {
            TokenError::new(TokenFault::Unavailable, format!("the refresh token is in the store, and {why}"))
        };
        let store = self.store.get().ok_or_else(|| unavailable(&"that is not open"))?;
        // After a start, a stored token that is still valid serves at once, even if the store cannot be written.
        if previous.is_none()
            && let Some(grant) = store.read_grant::<RefreshToken>(&name).await
            && let Some(token) = grant.unused_token(token_id, previous, store.clock()())
        {
            return token;
        }
        let turn = Rc::clone(self.turns.borrow_mut().entry(name.clone()).or_default());
        let _alone = turn.lock().await;
        let lock = store.lock_grant(name).await.map_err(|error| unavailable(&error))?;
        let (mut grant, now) = (lock.read::<RefreshToken>().unwrap_or_default(), store.clock()());
        let result = match grant.unused_token(token_id, previous, now) {
            Some(token) => token,
            None => self.renew(&mut grant, settings, token_id, previous, now).await,
        };
        lock.release(&grant).await;
        result
    }

    async fn renew(
        &self,
        grant: &mut RefreshToken,
        settings: &OAuth2,
        token_id: u64,
        previous: &mut Option<SystemTime>,
        now: SystemTime,
    ) -> Result<Token, TokenError> {
        let refresh_token = grant.refresh_token.as_ref().or(settings.refresh_token.as_ref());
        let reply = oauth::request(&self.transport, settings, refresh_token.map(String::as_str)).await;
        grant.refresh_token = reply.refresh_token.or(grant.refresh_token.take());
        let access = reply.access?;
        let token = access.token(reply.took)?.renewed_early();
        (grant.access, *previous) = (Some(SharedAccess { access, asked_at: now, token_id }), Some(now));
        Ok(token)
    }
}

impl RefreshToken {
    /// The stored access token, if it is valid and is not the one to be replaced.
    fn unused_token(
        &self,
        token_id: u64,
        previous: &mut Option<SystemTime>,
        now: SystemTime,
    ) -> Option<Result<Token, TokenError>> {
        let shared = self.access.as_ref().filter(|shared| shared.token_id == token_id)?;
        let age = now.duration_since(shared.asked_at).unwrap_or_default();
        (previous.replace(shared.asked_at) != Some(shared.asked_at)
            && Token::is_valid(age, shared.access.life))
        .then(|| shared.access.token(age).map(Token::renewed_early))
    }
}

/// A new refresh token in the configuration starts a new chain. No other change does, since it would lose the old.
fn grant_name(settings: &OAuth2) -> String {
    let first = (settings.endpoint.url_origin(), &settings.client_id, &settings.refresh_token);
    hex::encode(digest(&SHA256, &serde_json::to_vec(&first).unwrap_or_default()))
}
