//! The troubles that the demo stages.

use std::time::Duration;

use http::Method;

use crate::model::SteadyTraffic;

pub struct Scene {
    /// Also the name of the scene's upstream in the proxy.
    pub name: &'static str,
    /// What goes wrong, and what retryd is meant to do about it. Results are measured, never told here.
    pub story: &'static str,
    pub fault: &'static str,
    pub traffic: SteadyTraffic,
    /// How long callers wait for a reply, where the scene depends on it.
    pub timeout: Option<Duration>,
}

pub fn all() -> Vec<Scene> {
    let reads = |requests, per_second| SteadyTraffic { method: Method::GET, requests, per_second };
    vec![
        Scene {
            name: "flaky",
            story: "One call in five fails with a 503, at random.\n\
                    retryd tries each again after a short, random pause.",
            fault: "kind = 'flaky', share = 0.2",
            traffic: reads(150, 100),
            timeout: None,
        },
        Scene {
            name: "blip",
            story: "The API goes down for two seconds, as in a restart.\n\
                    retryd holds the callers, and sends one at a time to see whether it is back.",
            fault: "kind = 'blip', start = '500ms', duration = '2s'",
            traffic: reads(150, 50),
            timeout: None,
        },
        Scene {
            name: "throttled",
            story: "A burst meets a limit of 25 calls a second, and gets 429 with Retry-After: 1.\n\
                    When one caller is told to wait, retryd makes the others wait too.",
            fault: "kind = 'throttled', limit = 25, retry_after = '1s'",
            traffic: reads(75, 100),
            timeout: None,
        },
        Scene {
            name: "outage",
            story: "The API is down and stays down, so nobody can be served.\n\
                    retryd holds callers for five seconds in case it is a blip, then fails them at once.",
            fault: "kind = 'outage'",
            traffic: reads(120, 20),
            timeout: None,
        },
        Scene {
            name: "lost-reply",
            story: "The API carries out every POST, but loses a random quarter of its replies. Callers wait a second.\n\
                    retryd does not repeat a write that may have happened: it answers \"unknown\".",
            fault: "kind = 'write-timeout', share = 0.25",
            traffic: SteadyTraffic { method: Method::POST, requests: 20, per_second: 50 },
            timeout: Some(Duration::from_secs(1)),
        },
    ]
}
