//! `retryd queue pause` and `retryd queue resume`.

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;

use crate::cli::client::Options;
use crate::cli::client::api::AdminClient;
use crate::cli::client::output::{print_json, print_line};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    held: Held,

    /// Only those for this one of the upstream's `hosts`
    #[arg(long, value_name = "HOST[:PORT]", conflicts_with = "batch", value_parser = NonEmptyStringValueParser::new())]
    host: Option<String>,

    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Held {
    /// The deliveries for this upstream
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    upstream: Option<String>,

    /// The deliveries with this Retryd-Batch
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    batch: Option<String>,
}

pub fn run(Args { held, host, options }: &Args, paused: bool) -> anyhow::Result<()> {
    let batch = held.batch.as_deref().unwrap_or_default();
    let (kind, name, path) = match (held.upstream.as_deref(), host.as_deref()) {
        (Some(upstream), Some(host)) => ("host", host, vec!["upstreams", upstream, "hosts", host]),
        (Some(upstream), None) => ("upstream", upstream, vec!["upstreams", upstream]),
        (None, _) => ("batch", batch, vec!["batches", batch]),
    };
    let (verb, done) = if paused { ("pause", "Paused") } else { ("resume", "Resumed") };
    let mut api = AdminClient::new(options)?;
    // Releasing a large batch is an action on each of its deliveries.
    api.timeout = options.timeout.unwrap_or(Duration::MAX);
    let result = api.post(&[path, vec![verb]].concat(), &[])?;
    let name = result["host"].as_str().unwrap_or(name);
    Ok(if options.json { print_json(&result) } else { print_line(&format!("{done} {kind} {name}")) }?)
}
