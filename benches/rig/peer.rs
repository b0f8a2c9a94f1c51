//! The kinds of proxy, and how each is found, configured and started.

use std::env;
use std::path::{self, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use clap::ValueEnum;

use super::floor::Step;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Peer {
    Retryd,
    Nginx,
    Haproxy,
    Envoy,
    /// Envoy with its default retry budget, and with ejection
    EnvoyGuarded,
    /// Envoy with a long backoff
    EnvoyPatient,
    Traefik,
    /// Traefik with a long backoff and its circuit breaker
    TraefikPatient,
    Caddy,
    /// Caddy with passive health checks, waiting for a healthy upstream
    CaddyPatient,
    #[value(skip)]
    Floor(Step),
}

pub struct Recipe {
    pub title: &'static str,
    program: &'static str,
    version_flag: &'static str,
    pub config_name: &'static str,
    pub config: &'static str,
    /// Takes the same placeholders as `config`. It is run in the folder that holds the configuration.
    pub arguments: &'static str,
}

macro_rules! recipe {
    ($title:literal, $program:literal, $version_flag:literal, $config:literal, $arguments:expr) => {
        Recipe {
            title: $title,
            program: $program,
            version_flag: $version_flag,
            config_name: $config,
            config: include_str!(concat!("configs/", $config)),
            arguments: $arguments,
        }
    };
}

const ENVOY: &str = "-c envoy.yaml --concurrency {{workers}} --disable-hot-restart --log-level error";

impl Peer {
    pub fn recipe(self) -> Recipe {
        match self {
            Self::Retryd => recipe!("retryd", "retryd", "--version", "retryd.toml", "run -c retryd.toml"),
            Self::Floor(step) => {
                Recipe { title: step.title(), arguments: step.arguments(), ..Self::Retryd.recipe() }
            }
            Self::Nginx => recipe!("nginx", "nginx", "-v", "nginx.conf", "-p . -e stderr -c nginx.conf"),
            Self::Haproxy => recipe!("HAProxy", "haproxy", "-v", "haproxy.cfg", "-db -f haproxy.cfg"),
            Self::Envoy => recipe!("Envoy", "envoy", "--version", "envoy.yaml", ENVOY),
            Self::EnvoyGuarded => Recipe { title: "Envoy, guarded", ..Self::Envoy.recipe() },
            Self::EnvoyPatient => Recipe { title: "Envoy, patient", ..Self::Envoy.recipe() },
            Self::Traefik => {
                recipe!("Traefik", "traefik", "version", "traefik.yaml", "--configfile=traefik.yaml")
            }
            Self::TraefikPatient => Recipe { title: "Traefik, patient", ..Self::Traefik.recipe() },
            Self::Caddy => recipe!("Caddy", "caddy", "version", "Caddyfile", "run --config Caddyfile"),
            Self::CaddyPatient => Recipe { title: "Caddy, patient", ..Self::Caddy.recipe() },
        }
    }

    pub fn is_patient(self) -> bool {
        matches!(self, Self::EnvoyPatient | Self::TraefikPatient | Self::CaddyPatient)
    }
}

/// A proxy that is installed.
#[derive(Clone)]
pub struct Contender {
    pub peer: Peer,
    pub title: String,
    pub program: PathBuf,
}

impl Contender {
    pub fn retryd(program: &path::Path) -> anyhow::Result<Self> {
        Ok(Self { peer: Peer::Retryd, title: "retryd".to_owned(), program: path::absolute(program)? })
    }

    /// This program, as a forwarder.
    pub fn floor(step: Step) -> anyhow::Result<Self> {
        Ok(Self { peer: Peer::Floor(step), title: step.title().to_owned(), program: env::current_exe()? })
    }

    pub fn floors() -> anyhow::Result<Vec<Self>> {
        Step::value_variants().iter().copied().map(Self::floor).collect()
    }

    /// `None` unless it is on the `PATH`.
    pub fn installed(peer: Peer) -> anyhow::Result<Option<Self>> {
        let (Recipe { title, program, .. }, folders) =
            (peer.recipe(), env::var_os("PATH").unwrap_or_default());
        let file = env::split_paths(&folders).map(|folder| folder.join(program)).find(|file| file.is_file());
        Ok(file.map(path::absolute).transpose()?.map(|program| Self {
            peer,
            title: title.to_owned(),
            program,
        }))
    }

    /// Each build of retryd, then those of `peers` that are on the `PATH`. Prints the versions of these, and
    /// the names of the rest.
    pub fn find_all(retryds: &[PathBuf], peers: &[Peer]) -> anyhow::Result<Vec<Self>> {
        let mut found = retryds.iter().map(|program| Self::retryd(program)).collect::<Result<Vec<_>, _>>()?;
        for (index, build) in found.iter_mut().enumerate().skip(1) {
            build.title = format!("retryd #{}", index + 1);
        }
        let mut missing = Vec::new();
        for &peer in peers.iter().filter(|peer| **peer != Peer::Retryd) {
            let program = peer.recipe().program;
            match Self::installed(peer)? {
                Some(contender) => found.push(contender),
                None if missing.contains(&program) => {}
                None => missing.push(program),
            }
        }
        let mut distinct: Vec<_> = found.iter().collect();
        distinct.dedup_by_key(|contender| contender.program.clone());
        let versions = distinct.into_iter().map(Self::version).collect::<Result<Vec<_>, _>>()?;
        println!("Versions: {}.", versions.join(", "));
        if !missing.is_empty() {
            println!("Skipped, as not on the PATH: {}.", missing.join(", "));
        }
        Ok(found)
    }

    /// Such as `nginx 1.31.1`.
    fn version(&self) -> anyhow::Result<String> {
        let output = Command::new(&self.program).arg(self.peer.recipe().version_flag).output();
        let output = output.with_context(|| format!("cannot run {}", self.program.display()))?;
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        ensure!(output.status.success(), "{} does not work: {text}", self.program.display());
        let mut numbers = text.split(|letter: char| !letter.is_ascii_digit() && letter != '.');
        let number = numbers.find(|number| number.matches('.').count() == 2);
        Ok(format!("{} {}", self.title, number.unwrap_or("of unknown version")))
    }
}
