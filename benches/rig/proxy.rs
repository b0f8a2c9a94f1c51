//! A proxy under test, as a child process.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::load::{Connection, Request};
use super::peer::{Contender, Peer};
use super::usage::{Family, Usage};

const STARTUP_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Setup {
    /// A port on 127.0.0.1.
    pub upstream: u16,
    /// The PEM root to trust, if the upstream speaks TLS.
    pub authority: Option<String>,
    pub workers: usize,
    /// Where the proxy may run, as a list for `taskset`.
    pub cpus: Option<String>,
    /// retryd's upstream has OpenAI's preset.
    pub has_preset: bool,
    /// Added to the end of retryd's configuration, or of nginx's server.
    pub more_config: String,
}

impl Setup {
    pub fn new(upstream: u16) -> Self {
        Self {
            upstream,
            authority: None,
            workers: 1,
            cpus: None,
            has_preset: false,
            more_config: String::new(),
        }
    }

    /// Fills in the placeholders, and drops lines marked `# only CONDITION` unless that holds.
    fn fill(&self, template: &str, peer: Peer, port: u16, dir: &Path) -> String {
        let applies = |line: &&str| match line.rsplit_once("# only ") {
            Some((_, "tls")) => self.authority.is_some(),
            Some((_, "preset")) => self.has_preset,
            Some((_, "guarded")) => peer == Peer::EnvoyGuarded,
            Some((_, "patient")) => peer.is_patient(),
            Some((_, "hasty")) => !peer.is_patient(),
            _ => true,
        };
        let text: String = template.lines().filter(applies).flat_map(|line| [line, "\n"]).collect();
        text.replace("{{port}}", &port.to_string())
            .replace("{{upstream}}", &self.upstream.to_string())
            .replace("{{workers}}", &self.workers.to_string())
            .replace("{{scheme}}", if self.authority.is_some() { "https" } else { "http" })
            .replace("{{dir}}", &dir.to_string_lossy())
            .replace("{{more}}", &self.more_config)
    }
}

/// Stops when dropped.
pub struct Proxy {
    pub address: SocketAddr,
    /// Goes before each path. Only retryd needs one.
    pub prefix: &'static str,
    /// From the start of the process to its first forwarded reply.
    pub time_to_ready: Duration,
    /// Its working folder.
    pub dir: TempDir,
    peer: Peer,
    process: Child,
    family: OnceLock<Family>,
}

impl Proxy {
    pub async fn start(contender: &Contender, setup: &Setup) -> anyhow::Result<Self> {
        let (peer, recipe, dir) = (contender.peer, contender.peer.recipe(), tempfile::tempdir()?);
        // Not every peer can be given port 0 and asked what it got.
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let fill = |template| setup.fill(template, peer, address.port(), dir.path());
        fs::write(dir.path().join(recipe.config_name), fill(recipe.config))?;
        fs::write(dir.path().join("ca.pem"), setup.authority.as_deref().unwrap_or_default())?;

        let mut command = Command::new(&contender.program);
        if let Some(cpus) = &setup.cpus {
            command = Command::new("taskset");
            command.args(["-c", cpus]).arg(&contender.program);
        }
        let log_path = dir.path().join("log");
        let log = File::create(&log_path)?;
        command.args(fill(recipe.arguments).split_whitespace()).current_dir(&dir);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        // Variables such as HTTPS_PROXY would change what is measured.
        command.env_clear().env("HOME", dir.path()).env("GOMAXPROCS", setup.workers.to_string());

        let started = Instant::now();
        let process =
            command.spawn().with_context(|| format!("cannot start {}", contender.program.display()))?;
        let prefix = if peer == Peer::Retryd { "/api" } else { "" };
        let (time_to_ready, family) = Default::default();
        let mut proxy = Self { address, prefix, time_to_ready, dir, peer, process, family };
        while !proxy.forwards().await {
            let ended = proxy.process.try_wait()?;
            if ended.is_some() || started.elapsed() > STARTUP_TIMEOUT {
                let why = ended.map_or("timed out".to_owned(), |status| status.to_string());
                bail!("{} did not become ready ({why})\n{}", contender.title, fs::read_to_string(log_path)?);
            }
            sleep(Duration::from_millis(1)).await;
        }
        proxy.time_to_ready = started.elapsed();
        Ok(proxy)
    }

    pub fn get(&self, path: &str) -> Request {
        Request::new("GET", &format!("{}{path}", self.prefix), 0)
    }

    pub fn post(&self, path: &str, length: u64) -> Request {
        Request::new("POST", &format!("{}{path}", self.prefix), length)
    }

    pub fn post_json(&self, path: &str, length: u64) -> Request {
        Request::json(&format!("{}{path}", self.prefix), length)
    }

    /// retryd's log is written by a thread of its own, so the line may come after the first reply.
    pub async fn admin_address(&self) -> anyhow::Result<SocketAddr> {
        for _ in 0..200 {
            let log = fs::read_to_string(self.dir.path().join("log"))?;
            let mut events =
                log.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
            if let Some(event) = events.find(|event| event["role"] == "admin") {
                return Ok(event["address"].as_str().unwrap_or_default().parse()?);
            }
            sleep(Duration::from_millis(50)).await;
        }
        bail!("retryd's log names no admin port")
    }

    /// Has retryd read its configuration again, and returns once that is in force.
    pub async fn reload(&self) -> anyhow::Result<()> {
        let reloads =
            || fs::read_to_string(self.dir.path().join("log")).map(|log| log.matches("\"reloaded\"").count());
        let (before, started) = (reloads()?, Instant::now());
        kill_process(Pid::from_child(&self.process), Signal::HUP)?;
        while reloads()? == before {
            ensure!(started.elapsed() < STARTUP_TIMEOUT, "retryd did not reload");
            sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }

    pub fn usage(&self) -> anyhow::Result<Usage> {
        self.family().usage()
    }

    /// Looked up at first use, by when nginx has started all its workers.
    pub fn family(&self) -> &Family {
        self.family.get_or_init(|| Family::of(self.process.id()))
    }

    /// An open port is not enough, as Traefik answers 404 until it has read its routes. The modelled API
    /// refuses this path with a 400, and neither counts the call nor starts its clock. With named callers it gets 401.
    async fn forwards(&self) -> bool {
        let ask = async { Connection::open(self.address).await?.status_of(&self.get("/items/ready")).await };
        matches!(timeout(STARTUP_TIMEOUT, ask).await, Ok(Ok(200 | 400 | 401)))
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        // SIGKILL would leave nginx's workers behind.
        let terminated = self.peer == Peer::Nginx
            && matches!(self.process.try_wait(), Ok(None))
            && kill_process(Pid::from_child(&self.process), Signal::TERM).is_ok();
        if !terminated {
            let _ = self.process.kill();
        }
        let _ = self.process.wait();
    }
}
