//! Everything that the demo prints.

use std::io::{self, Write};
use std::net::SocketAddr;

use super::scenes::Scene;
use super::stage::{Comparison, Figures, RETRY_LOOP};

const GROUPS: [&str; 3] = ["no retries", "retry loop", "retryd"];

fn in_group_order(comparison: &Comparison) -> [&Figures; 3] {
    [&comparison.no_retries, &comparison.retry_loop, &comparison.proxied]
}

pub fn introduce(out: &mut impl Write, proxy: SocketAddr, admin: SocketAddr) -> io::Result<()> {
    let [no_retries, retry_loop, proxied] = GROUPS;
    let attempts = RETRY_LOOP.max_attempts;
    writeln!(
        out,
        "retryd is running on {proxy} with its default settings. Metrics: http://{admin}/metrics\n\
         Three groups of callers send the same requests, each to its own copy of a misbehaving API:\n\n  \
         {no_retries:<12}call the API directly, once\n  \
         {retry_loop:<12}call it directly, up to {attempts} times, with backoff, jitter and Retry-After\n  \
         {proxied:<12}call retryd, once"
    )
}

pub fn announce(out: &mut impl Write, scene: &Scene) -> io::Result<()> {
    let traffic = &scene.traffic;
    writeln!(out, "\n{}: {} requests, {} a second", scene.name, traffic.requests, traffic.per_second)?;
    writeln!(out, "{}\n", scene.story)
}

pub fn report(out: &mut impl Write, comparison: &Comparison) -> io::Result<()> {
    for (group, Figures { callers, api }) in GROUPS.into_iter().zip(in_group_order(comparison)) {
        let (served, calls, wait) = (callers.served, api.calls, callers.longest_wait.as_secs_f64());
        write!(out, "  {group:<12}{served:>3} served, {calls:>3} API calls, longest wait {wait:.1} s")?;
        if api.duplicates > 0 {
            write!(out, "; {} writes carried out twice", api.duplicates)?;
        }
        if !callers.failures.is_empty() {
            write!(out, "; failed: {}", callers.describe_failures())?;
        }
        writeln!(out)?;
    }
    Ok(())
}

pub fn summarize(out: &mut impl Write, results: &[(&Scene, Comparison)]) -> io::Result<()> {
    writeln!(out, "\nMeasured in this run: callers served / API calls per request\n")?;
    write_row(out, "", ["direct,", "direct,", "through"])?;
    write_row(out, "", GROUPS)?;
    for (scene, comparison) in results {
        let cells = in_group_order(comparison).map(|Figures { callers, api }| {
            format!("{:.1}% / {:.2}", callers.served_percent(), callers.per_request(api.calls))
        });
        write_row(out, scene.name, cells)?;
    }
    let duplicates = std::array::from_fn(|group| {
        results.iter().map(|(_, comparison)| in_group_order(comparison)[group].api.duplicates).sum::<u64>()
    });
    write_row(out, "duplicate writes", duplicates)?;
    writeln!(out, "\nTo try it on your own API: retryd --upstream api=https://api.example.com")
}

pub fn invite(out: &mut impl Write, console: SocketAddr) -> io::Result<()> {
    writeln!(
        out,
        "\nThe console is at http://{console}/ with live examples from a made-up shop. Things to try:\n\n  \
         billing     rejected some invoices. Correct one, requeue it and see it arrive.\n  \
         crm         had an expired key, since renewed. Requeue the whole group at once.\n  \
         payments    failed in the middle of a refund, which may have gone through.\n  \
         warehouse   is down. Its deliveries wait, and its page says why direct requests fail.\n\n\
         Press Ctrl-C to stop. Nothing is kept."
    )
}

fn write_row(out: &mut impl Write, label: &str, cells: [impl std::fmt::Display; 3]) -> io::Result<()> {
    let [first, second, third] = cells;
    writeln!(out, "  {label:<16}{first:>17}{second:>17}{third:>17}")
}
