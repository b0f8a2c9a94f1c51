//! What an operator can pause.

use super::item::Item;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    Upstream(String),
    Batch(String),
    /// `upstream/name:port`.
    Host(String),
}

impl Hold {
    pub fn host(upstream: &str, host: &str) -> Self {
        Self::Host(format!("{upstream}/{host}"))
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Upstream(_) => "upstream",
            Self::Batch(_) => "batch",
            Self::Host(_) => "host",
        }
    }

    pub fn name(&self) -> &str {
        let (Self::Upstream(name) | Self::Batch(name) | Self::Host(name)) = self;
        name
    }

    /// Those that would hold a delivery of this upstream, host and batch.
    pub fn over(upstream: &str, host: Option<&str>, batch: Option<&str>) -> [Option<Self>; 3] {
        [
            Some(Self::Upstream(upstream.to_owned())),
            host.map(|host| Self::host(upstream, host)),
            batch.map(|batch| Self::Batch(batch.to_owned())),
        ]
    }
}

impl Item {
    pub fn holds(&self) -> [Option<Hold>; 3] {
        Hold::over(&self.upstream, self.host.as_deref(), self.batch.as_deref())
    }
}
