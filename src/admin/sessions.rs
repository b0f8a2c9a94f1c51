//! Who is signed in to the console. A session holds only while it is on record, so one that has ended cannot return.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use tokio::sync::Mutex as AsyncMutex;

use crate::config::{Operator, Operators};
use crate::queue::{Queue, StoreError};

pub const LIFETIME: Duration = Duration::from_secs(12 * 3600);
const MOST_IN_MEMORY: usize = 10_000;
const STORE_RETRY: Duration = Duration::from_millis(500);

#[derive(Clone)]
enum SignOut {
    Session(String),
    AllBut(Operators),
}

pub struct Sessions {
    store: Option<Arc<Queue>>,
    /// Those that no store has, because there is none or it was away. They hold on this instance only.
    own: Mutex<BTreeMap<Vec<u8>, (Instant, Operator)>>,
    /// Those that have yet to reach the store.
    unstored: Mutex<VecDeque<SignOut>>,
    storing: AsyncMutex<()>,
}

impl Sessions {
    pub fn new(store: Option<Arc<Queue>>, operators: &Operators) -> Self {
        // A fleet's sidecars often have no console, and must not sign out the users of those that have.
        let speaks_for_store =
            store.as_ref().is_some_and(|store| store.fleet.is_none() || !operators.is_empty());
        let unstored =
            Mutex::new(speaks_for_store.then(|| SignOut::AllBut(operators.clone())).into_iter().collect());
        Self { store, own: Mutex::default(), unstored, storing: AsyncMutex::default() }
    }

    /// Ends the sessions of those who have lost their token, even if they get it back.
    pub fn reconfigure(&self, before: &Operators, now: &Operators) {
        let stays = |operator: &Operator| {
            now.with_token(&operator.token).is_some_and(|own| own.name == operator.name)
        };
        self.own.lock().retain(|_, (_, operator)| stays(operator));
        if self.store.is_some() && !before.iter().all(stays) {
            self.unstored.lock().push_back(SignOut::AllBut(now.clone()));
        }
    }

    /// Takes each ending to the store, for as long as the process runs.
    pub async fn keep_store_current(self: Arc<Self>) {
        loop {
            let _ = self.current_store().await;
            tokio::time::sleep(STORE_RETRY).await;
        }
    }

    /// Returns the cookie's value.
    pub async fn begin(&self, operator: &Operator) -> String {
        let nonce = nonce();
        if let Ok(Some(store)) = self.current_store().await
            && store.begin_session(&nonce, operator, LIFETIME).await.is_ok()
        {
            return nonce;
        }
        // Another, since the store may have the first after all, where a sign-out would not look for it.
        let (nonce, mut own) = (self::nonce(), self.own.lock());
        if own.len() >= MOST_IN_MEMORY {
            own.pop_first();
        }
        own.insert(key_of(&nonce), (Instant::now() + LIFETIME, operator.clone()));
        nonce
    }

    /// While the store is away, nobody can tell whether a session in it has ended, so its user must sign in again.
    pub async fn operator<'a>(&self, nonce: &str, operators: &'a Operators) -> Option<&'a Operator> {
        let own = self.own.lock().get(&key_of(nonce)).cloned();
        match own {
            Some((ends, operator)) => operators.with_token(&operator.token).filter(|_| Instant::now() < ends),
            None => self.current_store().await.ok()??.operator_of_session(nonce, operators).await.ok()?,
        }
    }

    /// Fails if the store has yet to hear of it.
    pub async fn end(&self, nonce: &str) -> Result<(), StoreError> {
        let was_own = self.own.lock().remove(&key_of(nonce)).is_some();
        // Anyone can send a cookie, so what is kept of them is bounded.
        if was_own || self.store.is_none() || nonce.len() != self::nonce().len() {
            return Ok(());
        }
        if self.unstored.lock().len() >= MOST_IN_MEMORY {
            return Err(StoreError::Busy);
        }
        self.unstored.lock().push_back(SignOut::Session(nonce.to_owned()));
        self.current_store().await.map(drop)
    }

    /// The store, once it has no session that has ended here.
    async fn current_store(&self) -> Result<Option<&Queue>, StoreError> {
        let (Some(store), _alone) = (&self.store, self.storing.lock().await) else { return Ok(None) };
        let next = || self.unstored.lock().front().cloned();
        while let Some(ending) = next() {
            match ending {
                SignOut::Session(nonce) => store.end_session(&nonce).await?,
                SignOut::AllBut(operators) => store.end_sessions_but(&operators).await?,
            }
            self.unstored.lock().pop_front();
        }
        Ok(Some(store))
    }
}

/// A digest, so that the time of a lookup tells nothing of any cookie.
fn key_of(nonce: &str) -> Vec<u8> {
    digest(&SHA256, nonce.as_bytes()).as_ref().to_vec()
}

pub fn nonce() -> String {
    format!("{:032x}", rand::random::<u128>())
}
