//! Who may use retryd: callers on the proxy's ports, and operators on the admin port.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ring::digest::{SHA256, digest};
use strum::{IntoStaticStr, VariantArray};

use super::node::{Node, Result};
use super::rate_limits::read_rate;
use super::read::unknown_upstream;
use crate::policy::admission::Rate;
use crate::policy::share::Share;
use crate::text::digest::Digest;

/// The caller that stands for every request without a token or a certificate.
const ANONYMOUS: &str = "anonymous";

/// Tokens are looked up by their digest, so the time that a lookup takes tells nothing of any token.
type TokenDigest = [u8; 32];

fn token_digest(token: &[u8]) -> TokenDigest {
    digest(&SHA256, token.trim_ascii()).as_ref().try_into().unwrap_or_default()
}

pub struct Caller {
    pub name: String,
    /// `None` stands for all.
    pub upstreams: Option<BTreeSet<String>>,
    pub share: Share,
    pub rate: Option<Rate>,
}

impl Caller {
    /// Stands in for a caller that has left the configuration while it still has deliveries.
    pub fn removed(name: &str) -> Self {
        let share = Share { caller: Digest::default().with(name).finish(), ..Share::default() };
        Self { name: name.to_owned(), upstreams: None, share, rate: None }
    }

    /// Whose its deliveries are. The anonymous caller's are nobody's, as are those from before any was configured.
    pub fn owner(&self) -> Option<&str> {
        Some(&*self.name).filter(|name| *name != ANONYMOUS)
    }

    pub fn may_call(&self, upstream: &str) -> bool {
        self.upstreams.as_ref().is_none_or(|allowed| allowed.contains(upstream))
    }

    fn read(name: &str, table: &Node, known: &BTreeSet<&str>) -> Result<Self> {
        table.check_name(name)?;
        table.table(&["token", "certificate", "upstreams", "weight", "rate", "burst"])?;
        match (table.get("token").or(table.get("certificate")), name) {
            (None, ANONYMOUS) => {}
            (Some(proof), ANONYMOUS) => {
                return Err(proof.error(
                    "`anonymous` stands for requests with no token or certificate. Remove this, or rename the caller",
                ));
            }
            (None, _) => {
                return Err(
                    table.error("nothing identifies this caller. Give it a `token` or a `certificate`")
                );
            }
            (Some(_), _) => {}
        }
        let upstream = |node: &Node| match node.text()?.trim() {
            name if known.contains(name) => Ok(name.to_owned()),
            _ => Err(unknown_upstream(node, known.iter().copied())),
        };
        let burst =
            table.optional("burst", |burst| table.required("rate").and(burst.number(1..=1_000_000)))?;
        let rate = |rate| Rate { burst: Some(f64::from(burst.unwrap_or(1_u32))), ..rate };
        let mut caller = Self {
            upstreams: table
                .optional("upstreams", |_| table.each("upstreams", upstream))?
                .map(BTreeSet::from_iter),
            rate: table.optional("rate", read_rate)?.map(rate),
            ..Self::removed(name)
        };
        caller.share.weight = table.optional("weight", |weight| weight.number(1..=1000))?.unwrap_or(1);
        Ok(caller)
    }
}

#[derive(Default)]
pub struct Callers {
    pub by_name: BTreeMap<String, Arc<Caller>>,
    by_token: BTreeMap<TokenDigest, Arc<Caller>>,
    by_certificate: BTreeMap<String, Arc<Caller>>,
}

impl Callers {
    pub(super) fn read(root: &Node, upstreams: &BTreeSet<&str>) -> Result<Self> {
        let mut callers = Self::default();
        let client_ca = root.required("server")?.get("tls").and_then(|tls| tls.get("client_ca"));
        for (name, table) in root.entries_of("callers")? {
            let caller = Arc::new(Caller::read(name, table, upstreams)?);
            let listed = |key| table.get(key).map_or(Ok(&[][..]), Node::some_items);
            let unless_taken =
                |node: &Node, earlier: Option<Arc<Caller>>| match earlier {
                    Some(other) if other.name != *name => Err(node
                        .error(format!("the caller `{}` has the same one. Give each its own", other.name))),
                    _ => Ok(()),
                };
            for node in listed("token")? {
                let token = token_digest(read_token(node)?.as_bytes());
                unless_taken(node, callers.by_token.insert(token, Arc::clone(&caller)))?;
            }
            for node in listed("certificate")? {
                client_ca
                    .ok_or_else(|| node.error("nothing would verify it. Set `client_ca` in [server.tls]"))?;
                let subject = node.text()?.trim().to_owned();
                unless_taken(node, callers.by_certificate.insert(subject, Arc::clone(&caller)))?;
            }
            callers.by_name.insert(name.clone(), caller);
        }
        Ok(callers)
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub fn anonymous(&self) -> Option<&Arc<Caller>> {
        self.by_name.get(ANONYMOUS)
    }

    pub fn has_tokens(&self) -> bool {
        !self.by_token.is_empty()
    }

    pub fn with_token(&self, token: &[u8]) -> Option<&Arc<Caller>> {
        self.by_token.get(&token_digest(token))
    }

    /// `names` are those in a verified certificate.
    pub fn with_certificate(&self, names: &[String]) -> Option<&Arc<Caller>> {
        names.iter().find_map(|name| self.by_certificate.get(name))
    }

    /// The caller of a stored delivery, by its [`Caller::owner`].
    pub fn owning(&self, owner: Option<&str>) -> Option<Arc<Caller>> {
        let configured = self.by_name.get(owner.unwrap_or(ANONYMOUS)).cloned();
        configured.or_else(|| Some(Arc::new(Caller::removed(owner?))))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    View,
    Act,
}

#[derive(Clone)]
pub struct Operator {
    pub name: String,
    pub token: String,
    pub role: Role,
}

#[derive(Clone, Default)]
pub struct Operators(BTreeMap<TokenDigest, Operator>);

impl Operators {
    pub(super) fn read(admin: &Node) -> Result<Self> {
        let mut operators = Self::default();
        admin.optional("token", |token| operators.add("admin", token, Role::Act))?;
        for (name, table) in admin.entries_of("operators")? {
            table.table(&["token", "role"])?.check_name(name)?;
            if operators.named(name).is_some() {
                return Err(table.error("`admin.token` is the operator of this name. Choose another name"));
            }
            operators.add(name, table.required("token")?, table.required("role")?.named()?)?;
        }
        Ok(operators)
    }

    fn add(&mut self, name: &str, node: &Node, role: Role) -> Result<()> {
        let token = read_token(node)?.to_owned();
        match self.0.insert(token_digest(token.as_bytes()), Operator { name: name.to_owned(), token, role }) {
            Some(other) => {
                Err(node
                    .error(format!("the operator `{}` has the same token. Give each its own", other.name)))
            }
            None => Ok(()),
        }
    }

    /// A caller with an operator's token could read every other caller's deliveries.
    pub(super) fn check_apart_from(&self, callers: &Callers, admin: &Node) -> Result<()> {
        match self.0.iter().find_map(|(token, operator)| Some((operator, callers.by_token.get(token)?))) {
            Some((operator, caller)) => Err(admin.error(format!(
                "the operator `{}` and the caller `{}` have the same token. Give each its own",
                operator.name, caller.name
            ))),
            None => Ok(()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn with_token(&self, token: &str) -> Option<&Operator> {
        self.0.get(&token_digest(token.as_bytes()))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Operator> {
        self.0.values()
    }

    pub fn named(&self, name: &str) -> Option<&Operator> {
        self.0.values().find(|operator| operator.name == name)
    }
}

fn read_token(node: &Node) -> Result<&str> {
    match node.text()?.trim() {
        "" => Err(node.error("the token is empty. Give one, or remove the key")),
        text => Ok(text),
    }
}
