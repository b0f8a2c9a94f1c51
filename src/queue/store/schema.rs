//! The store's formats, and the way from each to the next.

use anyhow::{bail, ensure};

use super::database::{Database, FORMAT, params};
use crate::queue::seal::Sealer;

/// Refuses a store that this program or this key cannot read. It writes nothing.
pub fn check(database: &mut dyn Database, sealer: &Sealer) -> anyhow::Result<usize> {
    let format = database.format()?;
    if format > FORMAT {
        bail!("it has format {format}, from a newer retryd; this one reads up to {FORMAT}. Upgrade retryd");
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
    (format..FORMAT).try_for_each(|from| database.migrate(from))?;
    if format == 0 {
        database.execute("INSERT INTO settings VALUES ('key_check', $1)", params![&sealer.check_value()])?;
    }
    if format < FORMAT {
        database.set_format(FORMAT)?;
    }
    Ok(database.commit()?)
}
