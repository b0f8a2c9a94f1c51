//! `retryd check`: validates a configuration and shows what it comes to.

use std::io::{self, Write};
use std::time::Duration;

use super::source::ConfigFlags;
use crate::config::{Auth, Config, Mode, Node, PUBLIC_AUTH_KEYS, Policy, Route, Timeouts, Value};
use crate::net::path::path_of;
use crate::policy::Named;
use crate::text::mask::masked;

pub fn run(source: &ConfigFlags) -> anyhow::Result<()> {
    Ok(print(&source.load()?, &mut io::stdout().lock())?)
}

fn print(config: &Config, out: &mut impl Write) -> io::Result<()> {
    for upstream in &config.upstreams {
        let scheme = if config.tls.is_some() { "https" } else { "http" };
        writeln!(out, "upstream {} at {scheme}://{}/{}/", upstream.name, config.listen, upstream.name)?;
        for (key, endpoint) in &upstream.keys {
            writeln!(out, "  key {} at {}, with weight {}", key.name, endpoint.url_origin(), key.weight)?;
        }
        if upstream.keys.len() > 1 && upstream.all_routes().all(|route| route.with_other_keys.is_empty()) {
            writeln!(
                out,
                "  warning: only the first key is used. Set any_key = true for the requests that any can serve"
            )?;
        }
        let inherited = rows(&upstream.default_route);
        print_route(&upstream.default_route, &inherited, config.queue.is_some(), "  ", out)?;
        for route in upstream.routes.iter().filter(|route| !route.is_overlap()) {
            writeln!(out, "  route {}", route.name)?;
            let own: Vec<_> = rows(route).into_iter().filter(|row| !inherited.contains(row)).collect();
            print_route(route, &own, config.queue.is_some(), "    ", out)?;
        }
        writeln!(out)?;
    }
    for caller in config.callers.by_name.values() {
        let upstreams = caller
            .upstreams
            .as_ref()
            .map_or("every upstream".to_owned(), |names| format!("{:?}", Vec::from_iter(names)));
        let rate = caller
            .rate
            .map(|rate| format!(", at {} requests a second", rate.per_second()))
            .unwrap_or_default();
        writeln!(
            out,
            "caller {} may call {upstreams}, with weight {}{rate}",
            caller.name, caller.share.weight
        )?;
    }
    config.warnings().try_for_each(|warning| writeln!(out, "warning: {warning}"))?;
    writeln!(out, "The configuration is valid.")
}

fn print_route(
    route: &Route,
    rows: &[Row],
    queue_is_on: bool,
    indent: &str,
    out: &mut impl Write,
) -> io::Result<()> {
    for Row { key, value, origin } in rows {
        writeln!(out, "{:<58} # {origin}", format!("{indent}{key} = {value}"))?;
    }
    let policy = &route.policy;
    if policy.observe {
        return writeln!(
            out,
            "{indent}only observed: each request is sent once and at once, whatever the other keys say"
        );
    }
    let longest = humantime::format_duration(Duration::from_millis(worst_time(policy).as_millis() as u64));
    let Timeouts { attempt, sole_attempt, total, .. } = policy.timeouts;
    if !(policy.safe_to_repeat || policy.read_only) {
        let (time, key) =
            if sole_attempt == attempt && attempt < total { (attempt, "attempt") } else { (total, "total") };
        let time = humantime::format_duration(time);
        writeln!(out, "{indent}a write that cannot be repeated times out after {time} (timeouts.{key})")?;
    }
    let calls = policy.retry.max_attempts;
    let lookups = if policy.verify.is_some() { ", plus lookups" } else { "" };
    let renewal = route
        .secrets
        .auth
        .as_deref()
        .and_then(Auth::token_id)
        .map_or("", |_| ", plus one with fresh credentials");
    let fallbacks = if policy.fallback.is_empty() { "" } else { ", then the same for each fallback" };
    writeln!(
        out,
        "{indent}worst case: {calls} call{} and {longest} for one request{renewal}{lookups}{fallbacks}",
        if calls == 1 { "" } else { "s" }
    )?;
    if queue_is_on { print_queue_terms(policy, indent, out) } else { Ok(()) }
}

fn print_queue_terms(policy: &Policy, indent: &str, out: &mut impl Write) -> io::Result<()> {
    let delivery = &policy.delivery;
    let (calls, age) = (
        delivery.schedule.max_runs * policy.retry.max_attempts,
        humantime::format_duration(delivery.max_age),
    );
    writeln!(
        out,
        "{indent}worst case: {calls} calls and {age} for one delivery, plus probes while the circuit is open"
    )?;
    if delivery.resend_503 && policy.verify.is_none() {
        writeln!(
            out,
            "{indent}note: with delivery.resend_503, a queued write is sent again after a prompt, bare 503, at most {calls} times in all"
        )?;
    }
    if policy.mode != Mode::Direct {
        writeln!(
            out,
            "{indent}note: an SDK may read the 202 of mode = \"{}\" as success",
            policy.mode.name()
        )?;
    }
    Ok(())
}

/// Until the reply's head, upload time aside. Any wait may be one that the upstream or the gate imposes.
fn worst_time(Policy { retry, timeouts, .. }: &Policy) -> Duration {
    let repeated = (timeouts.connect + timeouts.patient_attempt).saturating_mul(retry.max_attempts);
    repeated.max(timeouts.sole_attempt).saturating_add(retry.max_wait).min(timeouts.total)
}

#[derive(PartialEq)]
struct Row {
    key: String,
    value: String,
    origin: String,
}

fn rows(route: &Route) -> Vec<Row> {
    let mut rows = Vec::new();
    collect("", &route.settings.merged(), route, &mut rows);
    rows.sort_by_key(|row| !matches!(row.key.as_str(), "url" | "hosts" | "methods" | "path"));
    rows
}

fn collect(key: &str, node: &Node, route: &Route, rows: &mut Vec<Row>) {
    let value = match node.value() {
        _ if matches!(key, "routes" | "name") || (key == "url" && route.settings.get("hosts").is_some()) => {
            return;
        }
        Value::Table(entries) => {
            for (name, child) in entries {
                collect(format!("{key}.{name}").trim_start_matches('.'), child, route, rows);
            }
            return;
        }
        Value::List(items) if matches!(key, "rules" | "waits" | "allowances" | "rate_limits") => {
            let row = |item: &Node| Row {
                key: format!("{key}[]"),
                value: item.to_string(),
                origin: item.place().to_string(),
            };
            return rows.extend(items.iter().map(row));
        }
        _ if route.secrets.headers.is_empty() && key.starts_with("headers.") => "(not sent)".to_owned(),
        _ if route.secrets.query.is_empty() && key.starts_with("query.") => "(not sent)".to_owned(),
        _ if key.starts_with("headers.") || key.starts_with("query.") => "(hidden)".to_owned(),
        _ if route.secrets.auth.is_none() && key.starts_with("auth.") => "(not used)".to_owned(),
        _ if key == "auth.token_url"
            && let Some(Auth::OAuth2(oauth)) = route.secrets.auth.as_deref() =>
        {
            format!("\"{}{}\"", oauth.endpoint.url_origin(), masked(path_of(&oauth.target)))
        }
        _ if key.starts_with("auth.")
            && !key.split('.').nth(1).is_some_and(|key| PUBLIC_AUTH_KEYS.contains(&key)) =>
        {
            "(hidden)".to_owned()
        }
        _ if key == "url" => {
            let endpoint = &route.endpoint;
            format!("\"{}://{}{}\"", endpoint.scheme(), endpoint.authority, masked(&endpoint.base_path))
        }
        _ => node.to_string(),
    };
    rows.push(Row { key: key.to_owned(), value, origin: node.place().to_string() });
}
