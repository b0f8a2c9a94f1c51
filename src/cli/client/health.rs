//! `retryd health`: a health check for images that have no `curl`.

use anyhow::{anyhow, ensure};
use http::Method;
use serde_json::json;

use super::Options;
use super::api::AdminClient;
use super::output::{print_json, print_line};

#[derive(clap::Args)]
pub struct Args {
    /// Ask /readyz, which fails from SIGTERM on, in place of /healthz
    #[arg(long)]
    ready: bool,

    #[command(flatten)]
    options: Options,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let result = ask(args);
    if args.options.json {
        let error = result.as_ref().err().map(|error| format!("{error:#}"));
        // A reader that has gone must not turn a failure into a success.
        let _ = print_json(&json!({ "healthy": result.is_ok(), "error": error }));
    } else if let Ok(word) = result {
        print_line(word)?;
    }
    // Docker knows only the exit codes 0 and 1.
    result.map(drop).map_err(|error| anyhow!("{error:#}"))
}

fn ask(args: &Args) -> anyhow::Result<&'static str> {
    let (path, word) = if args.ready { ("/readyz", "ready") } else { ("/healthz", "ok") };
    let api = AdminClient::without_token(&args.options)?;
    let status = api.exchange(Method::GET, path, None)?.status();
    ensure!(status.is_success(), "{}{path} answered {status}", api.address);
    Ok(word)
}
