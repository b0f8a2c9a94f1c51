//! `retryd queue edit`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::builder::NonEmptyStringValueParser;
use http::Method;
use serde_json::{Map, Value, json};

use crate::cli::client::Options;
use crate::cli::client::api::AdminClient;
use crate::cli::client::output::{cell, print_json, print_line, print_note};

/// What fits in the API's largest input once it is base64.
const LARGEST_BODY: u64 = 47 << 20;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The delivery
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    id: String,

    #[command(flatten)]
    changes: Changes,

    /// Refuse if the delivery has changed since `show` printed this version
    #[arg(long, value_name = "N")]
    if_version: Option<i64>,

    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
struct Changes {
    /// The new path, below the upstream's URL; with a `?` it replaces the query too
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    path: Option<String>,

    /// Set a header; may be repeated
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE", value_parser = name_and_value)]
    headers: Vec<(String, String)>,

    /// Remove a header; may be repeated
    #[arg(long = "remove-header", value_name = "NAME")]
    removed: Vec<String>,

    /// The new body
    #[arg(long, value_name = "TEXT", conflicts_with = "body_file")]
    body: Option<String>,

    /// Read the new body from a file, or with `-` from standard input
    #[arg(long, value_name = "FILE")]
    body_file: Option<PathBuf>,
}

pub fn run(Args { id, changes, if_version, options }: Args) -> anyhow::Result<()> {
    let api = AdminClient::new(&options)?;
    let removed = changes.removed.into_iter().map(|name| (name, Value::Null));
    let set = changes.headers.into_iter().map(|(name, value)| (name, value.into()));
    let headers: Map<_, _> =
        removed.chain(set).map(|(name, value)| (name.to_ascii_lowercase(), value)).collect();
    let body =
        changes.body_file.as_deref().map(read_body).transpose()?.or(changes.body.map(String::into_bytes));
    let mut edit = json!({ "path": changes.path, "headers": headers, "version": if_version });
    match body {
        // The API takes an empty `body_base64` for none.
        Some(body) if body.is_empty() => edit["body"] = "".into(),
        Some(body) => edit["body_base64"] = BASE64_STANDARD.encode(body).into(),
        None => {}
    }
    let item = api.call(Method::PATCH, &["deliveries", &id], &[], Some(edit))?;
    if options.json {
        return Ok(print_json(&item)?);
    }
    print_line(&format!("{id} is {}, at version {}", cell(&item["status"]), cell(&item["version"])))?;
    if item["status"] == "needs_attention" {
        print_note(&format!("To send it: retryd queue requeue {id}"));
    }
    Ok(())
}

fn read_body(file: &Path) -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    let mut read = |source: &mut dyn Read| source.take(LARGEST_BODY + 1).read_to_end(&mut body);
    let size = match file == Path::new("-") {
        true => read(&mut io::stdin()),
        false => File::open(file).and_then(|mut file| read(&mut file)),
    };
    let size = size.with_context(|| format!("cannot read {}", file.display()))?;
    ensure!(size as u64 <= LARGEST_BODY, "an edited body can have at most {} MiB", LARGEST_BODY >> 20);
    Ok(body)
}

fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(':').ok_or("write it as 'Content-Type: application/json'")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}
