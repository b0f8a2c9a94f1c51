//! Fetches the tokens that [`crate::auth`] hands out, with one task for each set of credentials.

mod aws;
mod oauth;
mod refresh;

use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

use crate::auth::TokenRequests;
use crate::config::Auth;
use crate::policy::Named;
use crate::queue::Queue;
use crate::transport::HttpTransport;

/// Keeps rotated refresh tokens. It is set before any upstream has one.
pub type TokenStore = Arc<OnceLock<Arc<Queue>>>;

pub struct Issuer {
    transport: HttpTransport,
    store: TokenStore,
    turns: refresh::RefreshLocks,
    /// Holds each refresh, so that a drain waits until its token is stored.
    working: TaskTracker,
}

impl Issuer {
    pub fn new(transport: HttpTransport, store: TokenStore, working: TaskTracker) -> Self {
        Self { transport, store, turns: Default::default(), working }
    }

    pub async fn serve(self, mut caches: mpsc::UnboundedReceiver<TokenRequests>) {
        let issuer = Rc::new(self);
        while let Some(requests) = caches.recv().await {
            tokio::task::spawn_local(Rc::clone(&issuer).supply(requests));
        }
    }

    async fn supply(self: Rc<Self>, requests: TokenRequests) {
        let mut previous = None;
        while requests.next().await {
            let (source, result) = match &*requests.auth {
                Auth::OAuth2(settings) if settings.refresh_token.is_some() => {
                    let token_id = requests.auth.token_id().unwrap_or_default();
                    (settings.endpoint.url_origin(), self.refresh(settings, token_id, &mut previous).await)
                }
                Auth::OAuth2(settings) => {
                    let reply = oauth::request(&self.transport, settings, None).await;
                    (settings.endpoint.url_origin(), reply.access.and_then(|access| access.token(reply.took)))
                }
                Auth::AwsSigV4(settings) => ("aws".to_owned(), aws::load(settings).await),
                Auth::StandardWebhooks(_) => return,
            };
            match (result.as_ref().err().cloned(), requests.publish(result)) {
                (Some(error), earlier) if earlier != Some(error.fault) => {
                    tracing::error!(
                        source,
                        fault = error.fault.name(),
                        error = error.detail,
                        "no token can be had"
                    );
                }
                (None, Some(_)) => tracing::info!(source, "tokens can be had again"),
                _ => {}
            }
        }
    }
}
