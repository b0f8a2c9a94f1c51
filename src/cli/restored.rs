//! `retryd queue restored`: tells a store that it has gone back in time.

use std::io::{self, Write};

use anyhow::{Context, ensure};

use super::source::Source;
use crate::config::StoreLocation;
use crate::queue::Queue;

pub fn run(source: &Source) -> anyhow::Result<()> {
    let settings = source.load()?.queue.context("the configuration has no [queue] table")?;
    if let StoreLocation::File(file) = &settings.store {
        ensure!(file.is_file(), "there is no store at {}. Restore it first", file.display());
    }
    let queue = Queue::open(&settings, Default::default())?;
    let count =
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(queue.record_restore());
    queue.close();
    Ok(writeln!(io::stdout(), "{} unfinished deliveries now count as possibly sent. Start retryd.", count?)?)
}
