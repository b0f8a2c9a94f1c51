//! TOML in, resolved policies out.

mod access;
mod auth;
mod authority;
mod chains;
mod command;
mod conninfo;
mod delivery;
mod dialect;
mod endpoint;
mod expand;
mod fallback;
mod gate;
mod hosts;
mod intercept;
mod keys;
mod lint;
mod listener_tls;
mod node;
mod peek;
mod policy;
mod pool;
mod postgres;
mod preset;
mod process;
mod queue;
mod rate_limits;
mod read;
mod route;
mod sdk;
mod secrets;
mod size;
mod template;
mod tenant;
mod tls;
mod units;
mod upstream;
mod verify;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

pub use access::{Caller, Callers, Operator, Operators, Role};
pub use auth::{
    Auth, AwsKeys, AwsSigV4, ClientAuth, MOST_SIGNING_SECRETS, OAuth2, PUBLIC_AUTH_KEYS, RESERVED_HEADERS,
    SigningSecret, WEBHOOK_SIGNATURE, WEBHOOK_TIMESTAMP,
};
pub use authority::to_pem;
use chains::ByName;
pub use chains::{LONGEST_CHAIN, credential_lenders};
pub use command::CommandSettings;
pub use delivery::{KeyScope, NotifyTarget, OnStuck, OrderBy};
pub use endpoint::{Endpoint, Protocol};
pub use fallback::{Assignment, Fallback};
pub use gate::GateSettings;
pub use hosts::Hosts;
pub use intercept::{Intercept, Owner, intercepted_names};
pub use listener_tls::ListenerTls;
use node::Result;
pub use node::{ConfigError, Node, Place, Source, Value};
pub use peek::{peek, store_file};
pub use policy::{BYSTANDERS_TIMEOUT, Policy, ScopePart, StreamHold, ThrottleScope, Timeouts};
pub use postgres::PostgresSettings;
pub use preset::Preset;
pub use process::{
    AdminSettings, AllowedOrigins, CacheLimits, Log, LogFormat, LoggedRequests, ServerLimits, Shutdown,
    SpoolLimits, Tracing,
};
pub use queue::{Mode, QueueSettings, StoreLocation};
pub use read::{parse_duration, suggestion};
pub use route::Route;
pub use secrets::{Field, Secrets, URL_COMPONENT, without_scheme};
pub use template::{Template, TemplatePart};
pub use tenant::{FieldError, TenantFields, TenantSettings, check_tenant_id};
pub use tls::{AdminTrust, SYSTEM_CERTIFICATES, is_ca_used_as_server};
pub use upstream::Upstream;
pub use verify::Verify;
pub use watch::Provenance;

pub struct Config {
    pub listen: SocketAddr,
    /// `None` stands for one per CPU.
    pub workers: Option<usize>,
    pub log: Log,
    pub tracing: Option<Tracing>,
    pub shutdown: Shutdown,
    pub spool: SpoolLimits,
    pub cache: CacheLimits,
    pub server: ServerLimits,
    /// For all the ports that callers use.
    pub tls: Option<Arc<ListenerTls>>,
    /// The web pages that may use those ports.
    pub allow_origins: AllowedOrigins,
    pub intercept: Option<Arc<Intercept>>,
    pub callers: Arc<Callers>,
    pub admin: AdminSettings,
    pub queue: Option<QueueSettings>,
    /// Keeps refresh tokens while the queue is off.
    pub token_store: Option<QueueSettings>,
    pub upstreams: Vec<Arc<Upstream>>,
    pub provenance: Provenance,
}

/// A value given by a flag, which is laid over the file.
pub struct FlagValue {
    pub flag: &'static str,
    pub key: Vec<String>,
    pub value: String,
}

#[derive(Default)]
pub struct Flags {
    pub values: Vec<FlagValue>,
    /// Every route only observes, whatever the file says.
    pub observe: bool,
}

impl Config {
    pub fn load(file: Option<&Path>, flags: &Flags) -> Result<Self> {
        let config = Self::load_without_authority(file, flags)?;
        config.intercept.iter().try_for_each(|intercept| intercept.check_authority())?;
        Ok(config)
    }

    /// For the command that makes the authority.
    pub fn load_without_authority(file: Option<&Path>, flags: &Flags) -> Result<Self> {
        Self::with_flags(&Self::read_file(file)?, file, flags)
    }

    fn read_file(file: Option<&Path>) -> Result<Node> {
        let Some(file) = file else { return Node::parse("", Source::CommandLine, Path::new("")) };
        let text = std::fs::read_to_string(file).map_err(|error| {
            ConfigError(format!("{}: {error}. Give a TOML file saved as UTF-8", file.display()))
        })?;
        Node::parse(&text, Source::File(file.display().to_string().into()), folder_of(Some(file)))
    }

    fn with_flags(root: &Node, file: Option<&Path>, flags: &Flags) -> Result<Self> {
        let mut root = root.clone();
        let key = vec!["defaults".to_owned(), "observe".to_owned()];
        let observe = flags.observe.then(|| FlagValue { flag: "--observe", key, value: true.to_string() });
        if flags.observe {
            root = root.without_path(&["upstreams", "*", "observe"]);
            root = root.without_path(&["upstreams", "*", "routes", "observe"]);
        }
        for FlagValue { flag, key, value } in flags.values.iter().chain(&observe) {
            let place = Place::command_line(flag);
            let leaf = Node::plain(value, place.clone());
            let nest = |node, key: &String| Node::new(Value::Table(vec![(key.clone(), node)]), place.clone());
            root = Node::new(
                root.merged(&key.iter().rev().fold(leaf, nest)).value().clone(),
                root.place().clone(),
            );
        }
        let mut config = Self::read(&root, folder_of(file))?;
        config.provenance.files.extend(file.map(Path::to_owned));
        Ok(config)
    }

    /// Reads a configuration that is not in a file. `name` stands for it in errors.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let folder = Path::new("");
        Self::read(&Node::parse(text, Source::File(name.into()), folder)?, folder)
    }

    fn read(user: &Node, folder: &Path) -> Result<Self> {
        let root = Node::parse(include_str!("defaults.toml"), Source::BuiltIn, folder)?
            .merged(user.table(keys::ROOT_KEYS)?);
        size::check_size(&root)?;
        let defaults = root.required("defaults")?;
        upstream::check_defaults(defaults)?;
        let entries = root.entries_of("upstreams")?;
        if entries.is_empty() {
            return Err(root.error("no upstream is configured. Add [upstreams.NAME] with a `url`"));
        }
        let upstreams =
            entries.iter().map(|(name, own)| Upstream::read(name, own, defaults, folder).map(Arc::new));
        let names: BTreeSet<_> = entries.iter().map(|(name, _)| name.as_str()).collect();
        let (server, callers) = (root.required("server")?, Callers::read(&root, &names)?);
        let mut config = Self {
            listen: root.required("listen")?.address()?,
            workers: root.optional("workers", |workers| workers.number(1..=1024))?,
            log: Log::read(root.required("log")?)?,
            tracing: root.optional("tracing", |tracing| Tracing::read(tracing, folder))?,
            shutdown: Shutdown::read(root.required("shutdown")?)?,
            spool: SpoolLimits::read(root.required("spool")?, folder)?,
            cache: CacheLimits::read(root.required("cache")?)?,
            server: ServerLimits::read(server)?,
            tls: server.optional("tls", |tls| listener_tls::read(tls, folder, !callers.is_empty()))?,
            allow_origins: AllowedOrigins::read(server)?,
            intercept: root
                .optional("intercept", |intercept| Intercept::read(intercept, folder).map(Arc::new))?,
            callers: Arc::new(callers),
            admin: AdminSettings::read(root.required("admin")?, folder)?,
            queue: user.optional("queue", |_| QueueSettings::read(root.required("queue")?, folder))?,
            token_store: None,
            upstreams: upstreams.collect::<Result<_>>()?,
            provenance: Provenance::read(&root, user.get("queue").is_some(), folder),
        };
        if config.upstreams.iter().any(|upstream| upstream.has_refresh_token()) {
            config.token_store = queue::token_store(root.required("queue")?, config.queue.is_some(), folder)?;
        }
        check_distinct_ports(&root, entries)?;
        config.admin.operators.check_apart_from(&config.callers, root.required("admin")?)?;
        config.check_shared_circuits()?;
        config.check_modes()?;
        config.check_notify_targets()?;
        chains::check_fallbacks(&config.upstreams)?;
        config.check_exposure(&config.ports())?;
        Ok(config)
    }

    /// What is valid, but may not be what was meant.
    pub fn warnings(&self) -> impl Iterator<Item = ConfigError> {
        let is_exposed = self.callers.has_tokens() && self.tls.is_none() && !is_loopback(self.listen);
        let exposed = "callers' tokens reach `listen` unencrypted. Add [server.tls], unless TLS ends in front of retryd";
        let uncovered = self.intercept.as_ref().and_then(|intercept| intercept.warning(&self.upstreams));
        is_exposed.then(|| ConfigError(exposed.to_owned())).into_iter().chain(uncovered).chain(
            self.upstreams.iter().flat_map(|upstream| {
                let short_keys = self.queue.iter().flat_map(|_| lint::short_lived_keys(upstream));
                let lints = lint::dead_ends(upstream).into_iter().chain(short_keys).map(ConfigError);
                chains::barred_fallbacks(upstream, &self.callers).into_iter().chain(lints)
            }),
        )
    }

    /// Those that callers use, each with its upstream if it has only one.
    pub fn ports(&self) -> Vec<(SocketAddr, Option<String>)> {
        let own = self
            .upstreams
            .iter()
            .filter_map(|upstream| Some((upstream.listen?, Some(upstream.name.clone()))));
        [(self.listen, None)].into_iter().chain(own).collect()
    }

    /// Refuses to lend credentials to a whole network unasked. After a reload, `ports` are those that are still bound.
    pub fn check_exposure(&self, ports: &[(SocketAddr, Option<String>)]) -> Result<()> {
        if !self.callers.is_empty() || self.tls.as_ref().is_some_and(|tls| tls.requires_certificate()) {
            return Ok(());
        }
        const REMEDY: &str = "Name who may, as in [callers.NAME] with a `token`, or add [callers.anonymous] to admit \
                              everyone, or listen on 127.0.0.1";
        let lenders = credential_lenders(&self.upstreams);
        for (address, only) in ports.iter().filter(|(address, _)| !is_loopback(*address)) {
            if self
                .intercept
                .as_ref()
                .is_some_and(|own| own.other_hosts.is_some() && own.password().is_none())
            {
                let problem = format!("anyone who reaches {address} could open tunnels through it");
                return Err(ConfigError(format!("intercept.other_hosts: {problem}. {REMEDY}")));
            }
            let reached = only.as_ref().map_or(lenders.values().next(), |only| lenders.get(only.as_str()));
            if let Some(upstream) = reached {
                let problem = format!("anyone who reaches {address} could use its credentials. {REMEDY}");
                return Err(upstream.default_route.settings.merged().error(problem));
            }
        }
        Ok(())
    }

    fn check_modes(&self) -> Result<()> {
        let mut routes = self.upstreams.iter().flat_map(|upstream| upstream.all_routes());
        match routes.find(|route| route.policy.mode != Mode::Direct && self.queue.is_none()) {
            Some(route) => {
                Err(route.settings.merged().required("mode")?.error("the queue is off. Add a [queue] table"))
            }
            None => Ok(()),
        }
    }

    fn check_notify_targets(&self) -> Result<()> {
        let routes = self.upstreams.iter().flat_map(|upstream| upstream.all_routes());
        let notices = self.upstreams.iter().filter_map(|upstream| upstream.tenants.notify.as_ref());
        let mut targets = routes.filter_map(|route| route.policy.delivery.notify.as_ref()).chain(notices);
        let all = ByName::new(&self.upstreams);
        targets.try_for_each(|notify| all.named_by(&notify.written).map(drop))
    }

    fn check_shared_circuits(&self) -> Result<()> {
        let mut owners: BTreeMap<String, &Upstream> = BTreeMap::new();
        for upstream in self.upstreams.iter().filter(|upstream| upstream.hosts.is_none()) {
            for route in upstream.all_routes() {
                let origin = route.endpoint.origin();
                let owner = *owners.entry(origin.clone()).or_insert(upstream);
                if owner.gate.circuit != upstream.gate.circuit {
                    let (own, owners) = (route.settings.merged(), owner.default_route.settings.merged());
                    let own = own.required("circuit")?;
                    let blamed = match own.place().source {
                        Source::File(_) => own,
                        _ => owners.required("circuit")?,
                    };
                    return Err(blamed.error(format!(
                        "`{}` and `{}` share the circuit of {origin}. Give both the same `circuit` settings",
                        owner.name, upstream.name
                    )));
                }
            }
        }
        Ok(())
    }
}

fn check_distinct_ports(root: &Node, upstreams: &[(String, Node)]) -> Result<()> {
    let admin = root.required("admin")?;
    let own_ports = [root.get("listen"), admin.get("listen"), admin.get("metrics_listen")];
    let mut taken = BTreeMap::new();
    for node in own_ports.into_iter().chain(upstreams.iter().map(|(_, own)| own.get("listen"))).flatten() {
        let address = node.address()?;
        if let Some(first) = taken.insert(address, node).filter(|_| address.port() != 0) {
            let (blamed, other) =
                if node.place().source == Source::BuiltIn { (first, node) } else { (node, first) };
            return Err(blamed
                .error(format!("another listener has {address} ({}). Choose another port", other.place())));
        }
    }
    Ok(())
}

/// Where the paths in a configuration start.
fn folder_of(file: Option<&Path>) -> &Path {
    file.and_then(Path::parent).unwrap_or(Path::new(""))
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}
