//! `keys`: several keys or deployments behind one upstream.

use std::path::Path;

use super::node::{Node, Result};
use super::secrets::{Field, Secrets};
use crate::policy::admission::{Key, MOST_KEYS};
use crate::text::digest::Digest;

/// What a key lays over its upstream's settings.
const SETTINGS: [&str; 4] = ["headers", "query", "auth", "url"];

/// Each key with its layer of settings. `shared` is the upstream's own.
pub(super) fn read_keys(shared: &Node, own: &Node, folder: &Path) -> Result<Vec<(Key, Node)>> {
    let Some(list) = own.get("keys") else { return Ok(Vec::new()) };
    if own.get("hosts").is_some() {
        return Err(list.error("an upstream with `hosts` cannot have `keys`. Remove one of the two"));
    }
    let count = list.some_items()?.len();
    if count > MOST_KEYS {
        return Err(list.error(format!("there are {count} keys, and the limit is {MOST_KEYS}")));
    }
    let common = Secrets::read(shared, folder)?;
    if common.supplies_credential || common.auth.is_some() {
        return Err(list.error(
            "the upstream has a credential of its own, which would go with every key. Move it into one of the keys",
        ));
    }
    let mut keys = Vec::<(Key, Node)>::new();
    for entry in list.items() {
        let written = entry.table(&[&["name", "weight"][..], &SETTINGS].concat())?.required("name")?;
        let name = written.text()?.trim();
        written.check_name(name)?;
        if keys.iter().any(|(key, _)| *key.name == *name) {
            return Err(written.error(format!("another key is called {written}. Give each its own name")));
        }
        if SETTINGS.iter().all(|setting| entry.get(setting).is_none()) {
            return Err(entry.error("this key adds nothing. Give it `headers`, `query`, `auth` or a `url`"));
        }
        let weight = entry.optional("weight", |weight| weight.number(1..=1000))?.unwrap_or(1);
        let key = Key { id: Digest::default().with(name).finish(), name: name.into(), weight };
        keys.push((key, entry.without(&["name", "weight"])));
    }
    Ok(keys)
}

/// The places that any of the keys fills, and the headers in which callers put credentials. A key with a credential gets
/// nothing of the caller's there, or the upstream could take the request for another account's.
pub(super) fn cleared_fields(keys: &[Secrets]) -> Vec<Field> {
    let mut fields = Vec::new();
    for secrets in keys {
        let headers = secrets.replaced_headers().chain(secrets.credentials.iter().filter_map(Field::header));
        let parameters = secrets.query.iter().map(|(name, _)| Field::Query(name.clone()));
        for field in headers.cloned().map(Field::Header).chain(parameters) {
            if secrets.is_credential(field.name()) && !fields.contains(&field) {
                fields.push(field);
            }
        }
    }
    fields
}
