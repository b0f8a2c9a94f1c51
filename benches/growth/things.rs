//! What a user can have many of, with a configuration and a request for each.

use std::net::Ipv4Addr;

use http::Request;
use http::request::Builder;

use crate::operations::Operation::{self, *};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Thing {
    Upstreams,
    Routes,
    Callers,
    Keys,
    Tenants,
    Hosts,
    Waiting,
    Deliveries,
    Chain,
    Body,
}

impl Thing {
    pub fn name(self) -> &'static str {
        match self {
            Self::Upstreams => "upstreams",
            Self::Routes => "routes",
            Self::Callers => "callers",
            Self::Keys => "keys",
            Self::Tenants => "tenants",
            Self::Hosts => "hosts",
            Self::Waiting => "waiting requests",
            Self::Deliveries => "deliveries",
            Self::Chain => "with one order key",
            Self::Body => "KiB of body",
        }
    }

    pub fn usual_size(self) -> u32 {
        match self {
            Self::Keys => 6,
            Self::Routes => 50,
            Self::Callers => 100,
            Self::Upstreams => 200,
            Self::Body => 800,
            Self::Waiting => 900,
            // Too many for their connections to stay open, so that a request has the same job at both sizes.
            Self::Hosts => 2000,
            Self::Chain => 2000,
            Self::Tenants => 10_000,
            Self::Deliveries => 20_000,
        }
    }

    /// Each with whether its job grows with the size.
    pub fn operations(self) -> &'static [(Operation, bool)] {
        match self {
            Self::Callers => &[
                (Start, true),
                (Reload, true),
                (Request, false),
                (WaitInLine, false),
                (Scrape, true),
                (Status, true),
            ],
            Self::Upstreams | Self::Routes | Self::Keys => {
                &[(Start, true), (Reload, true), (Request, false), (Scrape, true), (Status, true)]
            }
            Self::Tenants => &[(Request, false), (Accept, false), (Deliver, false), (Status, false)],
            Self::Hosts => &[(Request, false), (Scrape, true), (Status, true)],
            Self::Waiting => &[(WaitInLine, false), (Scrape, false), (Status, false)],
            Self::Deliveries => &[(Accept, false), (Deliver, false), (List, false), (Search, true)],
            Self::Chain => &[(Accept, false), (Deliver, false), (List, false)],
            Self::Body => &[(Request, true), (Accept, true), (Show, true)],
        }
    }

    pub fn needs_store(self) -> bool {
        matches!(self, Self::Tenants | Self::Deliveries | Self::Chain | Self::Body)
    }

    /// The upstream `many` has the things, unless they are upstreams or callers. `port` is the origin's.
    pub fn config(self, size: u32, port: u16) -> String {
        let each = |entry: &dyn Fn(u32) -> String| (0..size).map(entry).collect::<String>();
        let plain = format!("url = 'http://127.0.0.1:{port}'\n");
        let model = format!("{plain}preset = 'openai'\n");
        let key = |number| format!("headers.Authorization = 'Bearer key-{number}'\n");
        let narrow =
            format!("{plain}limits.concurrency = 64\nretry.max_wait = '1h'\ntimeouts.total = '2h'\n");
        let any_host = "hosts = '*'\nallow_networks = '127.0.0.0/8'\nallow_http = true\n";
        let own = match self {
            Self::Upstreams => {
                return each(&|number| format!("[upstreams.u{number}]\n{model}{}", key(number)));
            }
            Self::Routes => {
                model
                    + &each(&|number| {
                        format!(
                            "[[upstreams.many.routes]]\nname = 'r{number}'\npath = '/accounts/*/r{number}/**'\nretry.max_wait = '{number}s'\n"
                        )
                    })
            }
            Self::Callers => {
                narrow
                    + "[callers.anonymous]\n"
                    + &each(&|number| {
                        format!(
                            "[callers.c{number}]\ntoken = 'token-{number}'\nrate = '100000/s'\nburst = 1000\n"
                        )
                    })
            }
            Self::Keys => {
                model
                    + &each(&|number| format!("[[upstreams.many.keys]]\nname = 'k{number}'\n{}", key(number)))
            }
            Self::Tenants => any_host.to_owned(),
            Self::Hosts => format!("{any_host}max_hosts = {size}"),
            Self::Waiting => narrow,
            Self::Deliveries | Self::Chain => plain,
            Self::Body => model,
        };
        format!("[upstreams.many]\n{own}")
    }

    /// Requests with consecutive numbers are spread over all the things.
    pub fn request(self, size: u32, port: u16, number: u32) -> (Builder, String) {
        // A prime, so that neighbours in memory do not follow each other.
        let chosen = (u64::from(number) * 7919 % u64::from(size)) as u32;
        let chat = |below: &str| Request::post(format!("{below}/v1/chat/completions"));
        let head = match self {
            Self::Upstreams => chat(&format!("/u{chosen}")),
            Self::Routes => chat(&format!("/many/accounts/{number}/r{chosen}")),
            Self::Callers => chat("/many").header("retryd-token", format!("token-{chosen}")),
            Self::Tenants => chat("/many").header("retryd-tenant", format!("t{chosen}")),
            Self::Hosts => {
                let address = Ipv4Addr::from_bits(Ipv4Addr::new(127, 1, 0, 0).to_bits() + chosen);
                Request::post("/many").header("retryd-url", format!("http://{address}:{port}/hook"))
            }
            Self::Chain => chat("/many").header("retryd-order", "one"),
            Self::Deliveries => {
                chat("/many").header("retryd-key", format!("order-{:x}", number.reverse_bits()))
            }
            Self::Keys | Self::Waiting | Self::Body => chat("/many"),
        };
        let message =
            format!(r#"{{"role":"user","content":"Bestellung {number} für M\u00fcller,\nbitte {:60}"}}"#, "");
        let count = if self == Self::Body { size as usize * 1024 / message.len() } else { 2 };
        let body = format!(r#"{{"model":"a-model","messages":[{}]}}"#, vec![message; count].join(","));
        (head.header("content-type", "application/json"), body)
    }
}
