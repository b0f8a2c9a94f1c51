//! `retryd reset`.

use clap::builder::NonEmptyStringValueParser;

use super::Options;
use super::api::AdminClient;
use super::output::{print_json, print_line};

#[derive(clap::Args)]
pub struct Args {
    /// The upstream's name
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    upstream: String,

    /// Only this one of its `hosts`
    #[arg(long, value_name = "HOST[:PORT]", value_parser = NonEmptyStringValueParser::new())]
    host: Option<String>,

    #[command(flatten)]
    options: Options,
}

pub fn run(Args { upstream, host, options }: &Args) -> anyhow::Result<()> {
    let (path, what) = match host {
        Some(host) => (&["upstreams", upstream, "hosts", host, "reset"][..], format!("host {host}")),
        None => (&["upstreams", upstream, "reset"][..], format!("upstream {upstream}")),
    };
    let result = AdminClient::new(options)?.post(path, &[])?;
    Ok(if options.json { print_json(&result) } else { print_line(&format!("Reset {what}")) }?)
}
