//! The store's formats, and the way from each to the next.

use anyhow::{bail, ensure};

use super::database::{Database, params};
use crate::queue::seal::Sealer;

/// A released migration is never changed: add one, and a file of the new format to `tests/stores/`.
const MIGRATIONS: &[&str] = &[
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
    include_str!("migrations/3.sql"),
    include_str!("migrations/4.sql"),
];
pub const CURRENT: usize = MIGRATIONS.len();

/// Refuses a store that this program or this key cannot read. It writes nothing.
pub fn check(database: &mut dyn Database, sealer: &Sealer) -> anyhow::Result<usize> {
    let format = database.format()?;
    if format > CURRENT {
        bail!("it has format {format}, from a newer retryd; this one reads up to {CURRENT}. Upgrade retryd");
    }
    if format > 0 {
        let mut rows = database.query("SELECT value FROM settings WHERE name = 'key_check'", &[])?;
        let stored: Option<Vec<u8>> = rows.first_mut().map(|row| row.take()).transpose()?;
        ensure!(
            stored == Some(sealer.check_value()),
            "it was encrypted with another key. Restore that `queue.key`"
        );
    }
    Ok(format)
}

/// Brings the store to the current format, in one transaction.
pub fn prepare(database: &mut dyn Database, sealer: &Sealer) -> anyhow::Result<()> {
    database.begin(true)?;
    let format = check(database, sealer)?;
    for migration in &MIGRATIONS[format..] {
        database.migrate(migration)?;
    }
    if format == 0 {
        database.execute("INSERT INTO settings VALUES ('key_check', ?1)", params![&sealer.check_value()])?;
    }
    if format < CURRENT {
        database.set_format(CURRENT)?;
    }
    Ok(database.commit()?)
}
