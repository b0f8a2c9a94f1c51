//! Single keys, for the commands that work beside a running retryd. They read nothing else, since an operator's
//! shell seldom has the variables and files that the upstreams need.

use std::path::{Path, PathBuf};

use super::conninfo::is_connection_string;
use super::expand::expand;
use super::node::{ConfigError, Node, Result, Source};

/// The path of the SQLite store.
pub fn store_file(file: &Path) -> Result<PathBuf> {
    let defaults = Node::parse(include_str!("defaults.toml"), Source::BuiltIn, Path::new(""))?;
    let default = defaults.required("queue")?.required("store")?.text()?;
    let store = peek(file, "queue.store")?.unwrap_or_else(|| default.to_owned());
    if is_connection_string(&store) {
        return Err(ConfigError(
            "the store is in PostgreSQL. Back it up with its own tools, such as pg_dump".to_owned(),
        ));
    }
    Ok(file.parent().unwrap_or(Path::new("")).join(store))
}

/// `key` has dots, as in `admin.tls.cert`.
pub fn peek(file: &Path, key: &str) -> Result<Option<String>> {
    let error = |problem: String| ConfigError(format!("{}: {problem}", file.display()));
    let text = std::fs::read_to_string(file).map_err(|problem| error(problem.to_string()))?;
    // The parser's own message quotes the line, which may hold a secret.
    let root: toml::Value = toml::from_str(&text)
        .map_err(|_| error("not valid TOML. `retryd check` names the line".to_owned()))?;
    let written = match key.split('.').try_fold(&root, toml::Value::get) {
        Some(toml::Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
        None => return Ok(None),
    };
    let value = expand(&written, file.parent().unwrap_or(Path::new("")));
    Ok(Some(value.map_err(|problem| error(format!("{key}: {problem}")))?.trim().to_owned()))
}
