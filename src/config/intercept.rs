//! `[intercept]`: what a port does with `CONNECT`, and with hosts that no upstream calls.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use strum::{IntoStaticStr, VariantArray};

use super::authority::{Authority, ISSUERS_FILE};
use super::endpoint::Endpoint;
use super::hosts::read_guard;
use super::node::{ConfigError, Node, Result};
use super::upstream::Upstream;

#[derive(Clone, Copy, PartialEq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
enum OtherHosts {
    Refuse,
    Tunnel,
}

pub struct Intercept {
    pub authority: Arc<Authority>,
    /// The template for the endpoints of other hosts, if they are passed on.
    pub other_hosts: Option<Endpoint>,
    pub owner: Owner,
}

pub enum Owner {
    /// `retryd run`, with its authority in this folder.
    Service(PathBuf),
    /// `retryd exec`, whose command alone has this password.
    Command(String),
}

impl Intercept {
    /// A folder without an authority is no fault yet, since `retryd ca` must read this to fill it.
    pub(super) fn read(intercept: &Node, folder: &Path) -> Result<Self> {
        let ca = intercept.table(&["ca", "other_hosts", "allow_networks"])?.required("ca")?;
        let tunnels = intercept.optional("other_hosts", Node::named)? == Some(OtherHosts::Tunnel);
        if let Some(stray) = intercept.get("allow_networks").filter(|_| !tunnels) {
            return Err(stray.error("has no effect without other_hosts = \"tunnel\". Remove it"));
        }
        let own_folder = folder.join(ca.text()?);
        let file = own_folder.join(ISSUERS_FILE);
        let authority = match std::fs::read(&file) {
            Ok(text) => Authority::parse(&text).map_err(|error| {
                ca.error(format!("{} is damaged: {error}. Delete it, and run `retryd ca`", file.display()))
            })?,
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Authority::default(),
            Err(error) => return Err(ca.error(format!("cannot read {}: {error}", file.display()))),
        };
        let other_hosts = || Endpoint::for_other_hosts(intercept, Some(read_guard(intercept)?));
        Ok(Self {
            authority: Arc::new(authority),
            other_hosts: tunnels.then(other_hosts).transpose()?,
            owner: Owner::Service(own_folder),
        })
    }

    pub fn password(&self) -> Option<&str> {
        if let Owner::Command(password) = &self.owner { Some(password) } else { None }
    }

    pub(super) fn check_authority(&self) -> Result<()> {
        match &self.owner {
            Owner::Service(folder) if self.authority.is_empty() => Err(ConfigError(format!(
                "intercept.ca: {} holds no authority that is still valid. Make one with `retryd ca`",
                folder.display()
            ))),
            _ => Ok(()),
        }
    }

    pub(super) fn warning(&self, upstreams: &[Arc<Upstream>]) -> Option<ConfigError> {
        let mut uncovered =
            intercepted_names(upstreams).into_iter().filter(|name| !self.authority.covers(name));
        let (first, more) = (uncovered.next()?, uncovered.count());
        let remedy = match self.owner {
            Owner::Service(_) => "Run `retryd ca`, and restart the applications",
            Owner::Command(_) => "Start the command again",
        };
        Some(ConfigError(format!(
            "the authority does not cover {first}{}, so tunnels there are {}. {remedy}",
            if more > 0 { format!(" and {more} more") } else { String::new() },
            if self.other_hosts.is_some() { "passed on unread" } else { "refused" },
        )))
    }
}

/// The names that an authority for these upstreams must cover.
pub fn intercepted_names(upstreams: &[Arc<Upstream>]) -> BTreeSet<String> {
    let names_of = |upstream: &Arc<Upstream>| match &upstream.hosts {
        Some(hosts) => hosts.patterns.names().map(str::to_owned).collect::<Vec<_>>(),
        None => {
            let endpoints = upstream.all_routes().map(|route| &route.endpoint);
            endpoints
                .filter(|endpoint| endpoint.tls.is_some())
                .map(|endpoint| endpoint.host.clone())
                .collect()
        }
    };
    upstreams.iter().flat_map(names_of).collect()
}
