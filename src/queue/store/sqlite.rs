//! The store in one local file.

mod stamp;
#[cfg(test)]
mod tests;

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail, ensure};
use rusqlite::types::{Assign, Null, ValueRef};
use rusqlite::{CachedStatement, Connection, OpenFlags, ToSql};

use self::stamp::Stamp;
use super::database::{Cell, Database, FORMAT, Param, Row, SqlSyntax};
use super::runner::Runner;
use super::{Result, Store, StoreClock, StoreError, backup, now, schema};
use crate::queue::seal::Sealer;

/// "rtry"
const APPLICATION_ID: i64 = 0x7274_7279;
const READERS: usize = 3;
const BUSY_TIMEOUT: Duration = Duration::from_secs(3);
/// Checking a larger file would hold up the start for seconds. Damage in one shows when it is reached.
const LARGEST_CHECKED: u64 = 256 << 20;

pub struct Sqlite {
    connection: Connection,
    /// The writer's, which also holds the lock.
    stamp: Option<Stamp>,
}

impl Drop for Sqlite {
    fn drop(&mut self) {
        self.stamp.iter_mut().for_each(|stamp| stamp.close(&self.connection));
    }
}

/// `to_move` allows a store that has begun to move to PostgreSQL.
pub fn open(path: &Path, key: Option<&str>, to_move: bool) -> anyhow::Result<(Store, Sealer)> {
    open_checked(path, key, to_move)
        .with_context(|| format!("cannot use the queue's store {}", path.display()))
}

fn open_checked(path: &Path, key: Option<&str>, to_move: bool) -> anyhow::Result<(Store, Sealer)> {
    // Made here, and not by SQLite, so that only its owner can read it.
    let size = match fs::metadata(path) {
        Ok(metadata) => metadata.len(),
        Err(_) => private_file(path).map(|_| 0).context("it cannot be created. Check `queue.store`")?,
    };
    let lock = private_file(&path.canonicalize()?.with_added_extension("lock"))
        .context("its lock file cannot be created")?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("another retryd is using it. Stop that one, or give each its own store")
        }
        result => result?,
    }

    ensure!(
        !has_foreign_log(path),
        "it is a backup, and the -wal file beside it belongs to the store that it replaced. Move that and the -shm file away"
    );

    // Read-only until the store is known to be sound and ours, since even closing it could otherwise write.
    let mut inspector = Sqlite::connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let is_new = inspector
        .inspect(size)
        .context("it is damaged or no retryd store. Restore a backup, or move it away")?;
    let sealer = Sealer::new(&key.map_or_else(
        || key_from_file(&path.with_added_extension("key"), is_new),
        |key| Ok(key.to_owned()),
    )?);
    schema::check(&mut inspector, &sealer)?;
    let has_moved = !is_new && inspector.number("SELECT count(*) FROM settings WHERE name = 'moved'")? > 0;
    ensure!(
        to_move || !has_moved,
        "`retryd queue migrate` has moved it, or begun to. Set `queue.store` to PostgreSQL"
    );
    drop(inspector);

    let mut writer = Sqlite::connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    writer.connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -16384;
         PRAGMA wal_autocheckpoint = 4096; PRAGMA journal_size_limit = 33554432; PRAGMA temp_store = MEMORY;",
    )?;
    schema::prepare(&mut writer, &sealer)?;
    let clock: StoreClock = Arc::new(SystemTime::now);
    let (stamp, is_outdated) = Stamp::read(lock, &writer.connection)?;
    backup::recognize_copy(&mut writer, is_outdated, now(&clock))?;
    writer.stamp = Some(stamp);
    let reader =
        |_| Ok(Box::new(Sqlite::connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?) as Box<dyn Database>);
    let readers = (0..READERS).map(reader).collect::<Result<_>>()?;
    Ok((Store { runner: Runner::threads(vec![Box::new(writer)], readers, &clock, &sealer)?, clock }, sealer))
}

/// SQLite would apply it regardless. A store in use always says in its header that it has a log, and a backup never does.
fn has_foreign_log(path: &Path) -> bool {
    const WRITE_VERSION_OFFSET: u64 = 18;
    let (mut version, mut log) = ([0], path.as_os_str().to_owned());
    log.push("-wal");
    File::open(path).and_then(|file| file.read_exact_at(&mut version, WRITE_VERSION_OFFSET)).is_ok()
        && version == [1]
        && fs::metadata(log).is_ok_and(|log| log.len() > 0)
}

fn private_file(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

fn key_from_file(path: &Path, store_is_new: bool) -> anyhow::Result<String> {
    if store_is_new && !fs::metadata(path).is_ok_and(|file| file.len() > 0) {
        // Synced, with its folder, before anything is encrypted with it.
        let mut file = private_file(path)?;
        writeln!(file, "{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>())?;
        file.sync_all()?;
        File::open(path.canonicalize()?.parent().unwrap_or(Path::new("/")))?.sync_all()?;
    }
    let remedy = "Restore that file, or set `queue.key` to the key that the store was made with";
    let key = fs::read_to_string(path)
        .with_context(|| format!("its key {} cannot be read. {remedy}", path.display()))?;
    Ok(key.trim().to_owned())
}

impl Sqlite {
    fn connect(path: &Path, access: OpenFlags) -> Result<Self> {
        Self::new(Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?)
    }

    pub fn in_memory() -> Result<Self> {
        Self::new(Connection::open_in_memory()?)
    }

    fn new(connection: Connection) -> Result<Self> {
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(128);
        // Or a statement is compiled anew for each value that might match a partial index.
        connection.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        Ok(Self { connection, stamp: None })
    }

    /// True if the store is new.
    fn inspect(&mut self, size: u64) -> anyhow::Result<bool> {
        let tables = self.number("SELECT count(*) FROM sqlite_schema")?;
        let (id, format) = (self.number("PRAGMA application_id")?, self.format()?);
        if tables == 0 && format == 0 {
            return Ok(true);
        }
        ensure!(id == APPLICATION_ID, "it is another program's database");
        if size <= LARGEST_CHECKED {
            let verdict: String = self.connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
            ensure!(verdict == "ok", "{}", verdict.replace('\n', " "));
        }
        Ok(false)
    }

    /// SQLite numbers the parameters in the order in which they appear, so each is bound by its name.
    fn statement(&self, sql: &str, params: &[Param<'_>]) -> Result<CachedStatement<'_>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        for slot in 1..=statement.parameter_count() {
            let number = statement.parameter_name(slot).and_then(|name| name.get(1..)?.parse::<usize>().ok());
            let param = number.and_then(|number| params.get(number.checked_sub(1)?));
            statement.raw_bind_parameter(slot, param.ok_or(rusqlite::Error::InvalidQuery)?)?;
        }
        Ok(statement)
    }

    fn number(&mut self, sql: &str) -> Result<i64> {
        Ok(self.connection.prepare_cached(sql)?.query_row([], |row| row.get(0))?)
    }
}

const MIGRATIONS: [&str; FORMAT] = [
    include_str!("sqlite/migrations/1.sql"),
    include_str!("sqlite/migrations/2.sql"),
    include_str!("sqlite/migrations/3.sql"),
    include_str!("sqlite/migrations/4.sql"),
    include_str!("sqlite/migrations/5.sql"),
    include_str!("sqlite/migrations/6.sql"),
    include_str!("sqlite/migrations/7.sql"),
];

/// There is one writer, which has every row to itself. Left to itself, SQLite prefers `by_status` to most partial indexes,
/// and so reads every item of a status.
static SYNTAX: SqlSyntax = SqlSyntax {
    for_update: "",
    skip_locked: "",
    indexed_by: |index| format!("INDEXED BY {index}"),
    leading: str::to_owned,
};

impl Database for Sqlite {
    fn syntax(&self) -> &'static SqlSyntax {
        &SYNTAX
    }

    fn begin(&mut self, writing: bool) -> Result<()> {
        self.execute(if writing { "BEGIN IMMEDIATE" } else { "BEGIN" }, &[]).map(drop)
    }

    fn commit(&mut self) -> Result<()> {
        match &mut self.stamp {
            Some(stamp) => Ok(stamp.commit(&self.connection)?),
            None => self.execute("COMMIT", &[]).map(drop),
        }
    }

    fn rollback(&mut self) {
        // It fails only if SQLite has rolled back by itself.
        let _ = self.execute("ROLLBACK", &[]);
    }

    fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<u64> {
        Ok(self.statement(sql, params)?.raw_execute()? as u64)
    }

    fn query(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        let mut statement = self.statement(sql, params)?;
        let columns = statement.column_count();
        let rows = statement.raw_query().mapped(|row| {
            let mut cells = Vec::with_capacity(columns);
            for index in 0..columns {
                cells.push(match row.get_ref(index)? {
                    ValueRef::Integer(number) => Cell::Int(number),
                    ValueRef::Text(text) => {
                        str::from_utf8(text).map_or(Cell::Invalid, |text| Cell::Text(text.to_owned()))
                    }
                    ValueRef::Blob(bytes) => Cell::Bytes(bytes.to_vec()),
                    ValueRef::Null => Cell::Null,
                    ValueRef::Real(_) => Cell::Invalid,
                });
            }
            Ok(Row(cells.into_iter()))
        });
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }

    /// There is only one writer.
    fn lock(&mut self, _: i64) -> Result<()> {
        Ok(())
    }

    fn migrate(&mut self, format: usize) -> Result<()> {
        Ok(self.connection.execute_batch(MIGRATIONS[format])?)
    }

    fn format(&mut self) -> Result<usize> {
        Ok(self.number("PRAGMA user_version")? as usize)
    }

    fn set_format(&mut self, format: usize) -> Result<()> {
        let pragmas = format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {format};");
        Ok(self.connection.execute_batch(&pragmas)?)
    }

    fn used_bytes(&mut self, _: i64) -> Result<u64> {
        let pages = self.number("PRAGMA page_count")? - self.number("PRAGMA freelist_count")?;
        Ok((pages * self.number("PRAGMA page_size")?) as u64)
    }
}

impl ToSql for Param<'_> {
    fn to_sql(&self, slot: Assign<'_>) -> rusqlite::Result<()> {
        match *self {
            Self::Null => Null.to_sql(slot),
            Self::Int(number) => number.to_sql(slot),
            Self::Text(text) => text.to_sql(slot),
            Self::Bytes(bytes) => bytes.to_sql(slot),
        }
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::ErrorCode::{ConstraintViolation, DatabaseCorrupt, NotADatabase, TypeMismatch};
        match error.sqlite_error_code() {
            Some(ConstraintViolation | DatabaseCorrupt | NotADatabase | TypeMismatch) => {
                Self::Damaged(error.to_string())
            }
            _ => Self::unavailable(error),
        }
    }
}
