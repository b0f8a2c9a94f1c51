//! What is compared: the proxies, and two ways of calling the upstream without one.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::PossibleValue;

use retryd::model::Client;

use crate::rig::peer::{Contender, Peer};

/// The attempts that the retry loop and every proxy may make for one request.
pub const ATTEMPTS: u32 = 4;
/// These two are retryd's defaults, which the peers are given too.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_BACKOFF: Duration = Duration::from_millis(400);

/// A value of `--peers`. [`Peer`] has no baselines, because the other benchmarks measure a proxy's process.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Direct,
    RetryLoop,
    Proxy(Peer),
}

impl ValueEnum for Kind {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<Kind>> = LazyLock::new(|| {
            let proxies = Peer::value_variants().iter().copied().map(Kind::Proxy);
            [Kind::Direct, Kind::RetryLoop].into_iter().chain(proxies).collect()
        });
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        match self {
            Self::Direct => Some(PossibleValue::new("direct").help("No proxy, and one attempt")),
            Self::RetryLoop => Some(PossibleValue::new("loop").help("No proxy, and callers that retry")),
            Self::Proxy(peer) => peer.to_possible_value(),
        }
    }
}

/// One column of the results.
#[derive(Clone)]
pub enum Entrant {
    Direct,
    RetryLoop,
    Proxy(Contender),
}

impl Entrant {
    /// Each build of retryd, then the baselines among `kinds`, then the peers among them that are installed.
    pub fn find_all(retryds: &[PathBuf], kinds: &[Kind]) -> anyhow::Result<Vec<Self>> {
        let (mut baselines, mut peers) = (Vec::new(), Vec::new());
        for kind in kinds {
            match kind {
                Kind::Direct => baselines.push(Self::Direct),
                Kind::RetryLoop => baselines.push(Self::RetryLoop),
                Kind::Proxy(peer) => peers.push(*peer),
            }
        }
        let mut found: Vec<_> = Contender::find_all(retryds, &peers)?.into_iter().map(Self::Proxy).collect();
        found.splice(retryds.len()..retryds.len(), baselines);
        Ok(found)
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Direct => Kind::Direct,
            Self::RetryLoop => Kind::RetryLoop,
            Self::Proxy(contender) => Kind::Proxy(contender.peer),
        }
    }

    pub fn title(&self) -> &str {
        match self {
            Self::Direct => "Direct",
            Self::RetryLoop => "Retry loop",
            Self::Proxy(contender) => &contender.title,
        }
    }

    /// Without a proxy, it is up to the caller to end an attempt that hangs.
    pub fn caller(&self) -> Client {
        let direct = Client { timeout: ATTEMPT_TIMEOUT, ..Client::NEVER_RETRIES };
        match self {
            Self::Direct => direct,
            Self::RetryLoop => Client { max_attempts: ATTEMPTS, backoff: FIRST_BACKOFF, ..direct },
            Self::Proxy(_) => Client::NEVER_RETRIES,
        }
    }
}
