//! A PostgreSQL server of the test's own, on loopback.

use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::Instant;

use tempfile::TempDir;

use super::{Authority, PATIENCE, POLL, eventually};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;
const STORE_KEY: &str = "a key for the tests' stores";

pub struct Postgres {
    programs: PathBuf,
    dir: TempDir,
    port: u16,
    server: Option<Child>,
    /// Keeps the port from other tests, without listening on it.
    _reserved: tokio::net::TcpSocket,
}

impl Postgres {
    /// `None` if PostgreSQL is not installed, unless `RETRYD_TEST_POSTGRES` says that it must be.
    pub fn start() -> Option<Self> {
        Self::start_with(None)
    }

    /// Takes only TLS connections, with a certificate from `authority`.
    pub fn start_with(authority: Option<&Authority>) -> Option<Self> {
        let mut this = Self::new(find("initdb")?);
        this.create_cluster();
        let port = this.port;
        let mut settings = format!(
            "port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\nfsync = off\nshared_buffers = 32MB\n"
        );
        if let Some(authority) = authority {
            let (certificate, key) = authority.server_pem();
            this.write("server.crt", &certificate);
            this.write("server.key", &key);
            this.write("pg_hba.conf", "hostssl all all 127.0.0.1/32 trust");
            settings += "ssl = on\n";
        }
        this.write("postgresql.auto.conf", &settings);
        this.resume();
        Some(this)
    }

    /// `initdb` takes a second, so it runs once and its result is copied.
    fn create_cluster(&self) {
        static ARCHIVE: OnceLock<Vec<u8>> = OnceLock::new();
        let tar = |args: &[&str]| {
            let mut command = Command::new("tar");
            command.args(args).current_dir(self.dir.path());
            command
        };
        let archive = ARCHIVE.get_or_init(|| {
            let flags =
                ["-D", "data", "-U", "retryd", "--auth=trust", "--no-sync", "--no-locale", "-E", "UTF8"];
            self.run("initdb", &flags);
            tar(&["-cf", "-", "data"]).output().unwrap().stdout
        });
        let mut unpacking = tar(&["-xpf", "-"]).stdin(Stdio::piped()).spawn().unwrap();
        unpacking.stdin.take().unwrap().write_all(archive).unwrap();
        assert!(unpacking.wait().unwrap().success());
    }

    fn new(programs: PathBuf) -> Self {
        let (dir, (port, reserved)) = (TempDir::new().unwrap(), reserve_port());
        let this = Self { programs, dir, port, server: None, _reserved: reserved };
        this.hand_over(this.dir.path());
        this
    }

    /// A server that follows this one, until `pg_promote()`.
    pub fn standby(&self) -> Self {
        let mut standby = Self::new(self.programs.clone());
        standby.run(
            "pg_basebackup",
            &["-D", "data", "-d", &self.url("postgres"), "-R", "--checkpoint=fast", "--no-sync"],
        );
        let settings = std::fs::read_to_string(standby.dir.path().join("data/postgresql.auto.conf")).unwrap();
        standby.write("postgresql.auto.conf", &format!("{settings}\nport = {}\n", standby.port));
        standby.resume();
        standby
    }

    /// PgBouncer in transaction mode, with fewer sessions than one retryd has connections.
    pub fn pooler(&self) -> Option<Pooler> {
        self.write("users.txt", "\"retryd\" \"right\"\n");
        let (program, (port, reserved)) = (find("pgbouncer")?.join("pgbouncer"), reserve_port());
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user=retryd\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = data/users.txt\n\
             pool_mode = transaction\ndefault_pool_size = 3\n",
            self.port
        );
        self.write("pgbouncer.ini", &settings);
        let mut command = self.command(program.to_str().unwrap());
        let process = command.arg("data/pgbouncer.ini").stderr(Stdio::null()).spawn().unwrap();
        let pooler = Pooler {
            url: format!("postgres://retryd:right@127.0.0.1:{port}/postgres"),
            process,
            _reserved: reserved,
        };
        self.await_ready(&pooler.url);
        Some(pooler)
    }

    pub fn address(&self) -> SocketAddr {
        ([127, 0, 0, 1], self.port).into()
    }

    pub fn url(&self, database: &str) -> String {
        format!("postgres://retryd@127.0.0.1:{}/{database}", self.port)
    }

    /// The `[queue]` table for its default database.
    pub fn config(&self) -> String {
        self.config_for("postgres")
    }

    pub fn config_for(&self, database: &str) -> String {
        format!("[queue]\nstore = '{}'\nkey = \"{STORE_KEY}\"\nlease = '2s'\n", self.url(database))
    }

    pub fn sql(&self, statement: &str) -> String {
        self.sql_at(&self.url("postgres"), statement)
    }

    pub fn sql_at(&self, url: &str, statement: &str) -> String {
        self.run("psql", &[url, "-XAtc", statement]).trim().to_owned()
    }

    /// Returns once an insert into `table` hangs, which it does until [`Self::end_stall`]. Later ones pass.
    pub async fn stall_an_insert(&self, table: &str) {
        self.sql(&format!(
            "CREATE SEQUENCE public.inserts; CREATE TABLE public.stall AS SELECT;
            CREATE FUNCTION public.stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                IF nextval('public.inserts') = 1 THEN
                    WHILE EXISTS (SELECT FROM public.stall) LOOP PERFORM pg_sleep(0.01); END LOOP;
                END IF;
                RETURN NULL;
            END $$;
            CREATE TRIGGER stall BEFORE INSERT ON retryd.{table} EXECUTE FUNCTION public.stall()"
        ));
        eventually("an insert", async || self.sql("SELECT is_called FROM public.inserts") == "t").await;
    }

    pub fn end_stall(&self) {
        self.sql("DELETE FROM public.stall");
    }

    /// The queue's tables and rows, as plain statements.
    pub fn dump(&self) -> String {
        let dump =
            self.run("pg_dump", &[&self.url("postgres"), "--schema=retryd", "--inserts", "--no-owner"]);
        let is_noise = |line: &&str| {
            line.is_empty() || ["--", "\\", "SET ", "SELECT "].iter().any(|start| line.starts_with(start))
        };
        dump.lines().filter(|line| !is_noise(line)).flat_map(|line| [line, "\n"]).collect()
    }

    /// As a crash does, with no checkpoint and no goodbye.
    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            let _ = Command::new("/bin/sh").args(["-c", &format!("kill -QUIT {}", server.id())]).status();
            let _ = server.wait();
        }
    }

    pub fn resume(&mut self) {
        let mut server = self.command("postgres");
        self.server =
            Some(server.args(["-D", "data"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        self.await_ready(&self.url("postgres"));
    }

    fn await_ready(&self, url: &str) {
        let started = Instant::now();
        while !self.command("pg_isready").args(["-d", url]).output().unwrap().status.success() {
            assert!(started.elapsed() < PATIENCE, "PostgreSQL did not start");
            std::thread::sleep(POLL * 10);
        }
    }

    fn run(&self, program: &str, args: &[&str]) -> String {
        let output = self.command(program).args(args).output().unwrap();
        assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.env_clear().env("HOME", self.dir.path()).current_dir(self.dir.path()).stdin(Stdio::null());
        if self.dir.path().metadata().unwrap().uid() == NOBODY {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn write(&self, name: &str, content: &str) {
        let path = self.dir.path().join("data").join(name);
        std::fs::write(&path, content).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
        self.hand_over(&path);
    }

    fn hand_over(&self, path: &Path) {
        if path.metadata().unwrap().uid() == 0 {
            chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}

pub struct Pooler {
    pub url: String,
    process: Child,
    _reserved: tokio::net::TcpSocket,
}

impl Drop for Pooler {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn reserve_port() -> (u16, tokio::net::TcpSocket) {
    let reserved = tokio::net::TcpSocket::new_v4().unwrap();
    reserved.set_reuseaddr(true).unwrap();
    reserved.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    (reserved.local_addr().unwrap().port(), reserved)
}

/// The folder of a server's program, which Debian keeps off the path.
fn find(program: &str) -> Option<PathBuf> {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = versions.map(|entry| entry.path().join("bin")).chain(["/usr/sbin".into()]);
    let found = folders.chain(std::env::split_paths(&path)).find(|folder| folder.join(program).is_file());
    if found.is_none() {
        assert!(std::env::var_os("RETRYD_TEST_POSTGRES").is_none(), "{program} is not installed");
        // Written past the capture of test output.
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        let _ = writeln!(std::io::stderr(), "left out, as PostgreSQL's {program} is not installed: {test}");
    }
    found
}
