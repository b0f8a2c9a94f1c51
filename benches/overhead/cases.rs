//! The kinds of healthy traffic that are measured.

use crate::rig::load::{Load, Pace};
use crate::rig::proxy::Proxy;
use crate::rig::{KIB, MIB};

const CONNECTIONS: usize = 64;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Case {
    Get,
    Post,
    Tls,
    Download,
    Events,
    Steps,
}

impl Case {
    pub fn title(self) -> &'static str {
        match self {
            Self::Get => "1 KiB GET",
            Self::Post => "4 KiB JSON POST, with a preset",
            Self::Tls => "1 KiB GET, TLS upstream",
            Self::Download => "100 MiB download",
            Self::Events => "1,000 event streams",
            Self::Steps => "1 KiB GET, step by step",
        }
    }

    /// What the CPU time is for.
    pub fn unit(self) -> &'static str {
        if self == Self::Events { "event" } else { "request" }
    }

    /// The load under which CPU time is measured.
    pub fn load(self, proxy: &Proxy) -> Load {
        match self {
            Self::Get | Self::Tls | Self::Steps => Load::flat([proxy.get("/items/1")], CONNECTIONS),
            Self::Post => Load::flat([proxy.post_json("/v1/chat/completions", 4 * KIB)], CONNECTIONS),
            Self::Download => Load::flat([proxy.get(&format!("/bytes/{}", 100 * MIB))], 2),
            Self::Events => Load { pace: Pace::Events, ..Load::flat([proxy.get("/events")], 1000) },
        }
    }

    /// The most CPU that retryd should take with one worker, as a ratio to nginx.
    pub fn cpu_target(self) -> Option<f64> {
        match self {
            Self::Get => Some(1.25),
            Self::Tls => Some(1.1),
            _ => None,
        }
    }

    /// In MiB, with one worker.
    pub fn memory_target(self) -> Option<f64> {
        (self == Self::Events).then_some(45.0)
    }

    /// Whether latency gets a turn of its own, at a fixed rate. Events come at one anyway, and a download's
    /// latency is the time that it takes.
    pub fn is_timed_apart(self) -> bool {
        matches!(self, Self::Get | Self::Post | Self::Tls)
    }
}
