//! Runs the store's operations on threads of their own. Writes that wait together share one commit, which
//! is what makes a sync for every request affordable.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::database::{Cell, Database, Param, Row};
use super::transaction::Transaction;
use super::{Result, StoreClock, StoreError, now};
use crate::memory;
use crate::queue::seal::Sealer;

const WAITING: usize = 4096;
const LARGEST_GROUP: usize = 256;
/// An operation that has not begun by now is refused. One that has begun is always seen through, so that its
/// caller learns whether it was committed.
const PATIENCE: Duration = Duration::from_secs(5);

pub trait Job: Send {
    /// May be called again after a rollback.
    fn run(&mut self, transaction: &mut Transaction<'_>) -> Result<()>;

    /// The number of the item that it will lock, if that is known.
    fn item(&self) -> Option<i64>;

    fn is_wanted(&self) -> bool;

    fn finish(self: Box<Self>, committed: Result<()>);
}

struct Operation<F, T> {
    body: F,
    item: Option<i64>,
    result: Option<T>,
    caller: oneshot::Sender<Result<T>>,
    expires: Instant,
}

impl<T: Send, F: FnMut(&mut Transaction<'_>) -> Result<T> + Send> Job for Operation<F, T> {
    fn run(&mut self, transaction: &mut Transaction<'_>) -> Result<()> {
        self.result = Some((self.body)(transaction)?);
        Ok(())
    }

    fn item(&self) -> Option<i64> {
        self.item
    }

    fn is_wanted(&self) -> bool {
        !self.caller.is_closed() && Instant::now() < self.expires
    }

    fn finish(self: Box<Self>, committed: Result<()>) {
        let Self { caller, result, .. } = *self;
        let _ = caller.send(committed.and(result.ok_or(StoreError::Busy)));
    }
}

pub enum Runner {
    Threads { writes: Threads, reads: Threads },
    Inline(Box<Mutex<Connection>>),
}

/// Threads that take jobs from one channel, until they are closed.
pub struct Threads {
    jobs: ArcSwapOption<mpsc::Sender<Box<dyn Job>>>,
    count: usize,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Threads {
    fn close(&self) {
        self.jobs.store(None);
        self.threads.lock().drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Runner {
    /// The writer closes last, since SQLite's last connection folds the write-ahead log into the file.
    pub fn close(&self) {
        if let Self::Threads { writes, reads } = self {
            reads.close();
            writes.close();
        }
    }

    pub fn threads(
        writers: Vec<Box<dyn Database>>,
        readers: Vec<Box<dyn Database>>,
        clock: &StoreClock,
        sealer: &Sealer,
    ) -> std::io::Result<Self> {
        Ok(Self::Threads {
            writes: spawn(writers, true, clock, sealer)?,
            reads: spawn(readers, false, clock, sealer)?,
        })
    }

    pub fn inline(database: Box<dyn Database>, clock: StoreClock, sealer: &Sealer) -> Self {
        let sealer = sealer.clone();
        Self::Inline(
            Mutex::new(Connection { database, clock, sealer, writing: true, failing: Arc::default() }).into(),
        )
    }

    pub fn readers(&self) -> usize {
        match self {
            Self::Threads { reads, .. } => reads.count,
            Self::Inline(_) => 1,
        }
    }

    pub async fn write<T: Send + 'static>(
        &self,
        body: impl FnMut(&mut Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(true, None, body).await
    }

    /// For a body that calls [`Transaction::locked_item`]. The items of a whole group are read at once.
    pub async fn write_item<T: Send + 'static>(
        &self,
        number: i64,
        body: impl FnMut(&mut Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(true, Some(number), body).await
    }

    /// Returns how many rows the statement changed.
    pub async fn execute(&self, sql: &'static str, params: &[Param<'_>]) -> Result<u64> {
        let cells: Vec<_> = params.iter().map(Cell::copy_of).collect();
        self.write(move |transaction| {
            transaction.database.execute(sql, &Vec::from_iter(cells.iter().map(Cell::as_param)))
        })
        .await
    }

    /// The rows of one query that `read` can make sense of.
    pub async fn rows<T: Send + 'static>(
        &self,
        sql: &'static str,
        params: &[Param<'_>],
        read: fn(&mut Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let cells: Vec<_> = params.iter().map(Cell::copy_of).collect();
        self.read(move |transaction| {
            transaction.database.rows(sql, &Vec::from_iter(cells.iter().map(Cell::as_param)), read)
        })
        .await
    }

    pub async fn read<T: Send + 'static>(
        &self,
        body: impl FnMut(&mut Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(false, None, body).await
    }

    async fn run<T: Send + 'static>(
        &self,
        writing: bool,
        item: Option<i64>,
        body: impl FnMut(&mut Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (caller, result) = oneshot::channel();
        let expires = Instant::now() + PATIENCE;
        self.submit(writing, Box::new(Operation { body, item, result: None, caller, expires })).await?;
        result.await.map_err(|_| StoreError::Busy)?
    }

    /// Apart from [`Self::run`], so that it is compiled once and not for each operation.
    async fn submit(&self, writing: bool, job: Box<dyn Job>) -> Result<()> {
        match self {
            Self::Threads { writes, reads } => {
                let line = if writing { writes } else { reads }.jobs.load_full().ok_or(StoreError::Busy)?;
                line.send_timeout(job, PATIENCE).await.map_err(|_| StoreError::Busy)?;
            }
            Self::Inline(connection) => connection.lock().run(vec![job]),
        }
        Ok(())
    }
}

fn spawn(
    databases: Vec<Box<dyn Database>>,
    writing: bool,
    clock: &StoreClock,
    sealer: &Sealer,
) -> std::io::Result<Threads> {
    let (sender, receiver) = mpsc::channel(WAITING);
    let (receiver, failing) = (Arc::new(Mutex::new(receiver)), Arc::default());
    let mut threads = Vec::new();
    for database in databases {
        let (receiver, mut connection) = (
            Arc::clone(&receiver),
            Connection {
                database,
                clock: Arc::clone(clock),
                sealer: sealer.clone(),
                writing,
                failing: Arc::clone(&failing),
            },
        );
        threads.push(std::thread::Builder::new().name("store".to_owned()).spawn(move || {
            let mut returned = Instant::now();
            loop {
                let mut jobs = Vec::new();
                if receiver.lock().blocking_recv_many(&mut jobs, if writing { LARGEST_GROUP } else { 1 }) == 0
                {
                    return;
                }
                connection.run(jobs);
                // The queue's chores bring every thread here, however quiet it is.
                if returned.elapsed() > memory::RETURN_INTERVAL {
                    memory::return_freed();
                    returned = Instant::now();
                }
            }
        })?);
    }
    Ok(Threads { jobs: ArcSwapOption::from_pointee(sender), count: threads.len(), threads: threads.into() })
}

pub struct Connection {
    database: Box<dyn Database>,
    clock: StoreClock,
    sealer: Sealer,
    writing: bool,
    /// Shared by the connections of one kind, so that an outage is logged once.
    failing: Arc<AtomicBool>,
}

impl Connection {
    fn run(&mut self, mut jobs: Vec<Box<dyn Job>>) {
        jobs.retain(|job| job.is_wanted());
        if jobs.is_empty() {
            return;
        }
        let begun = self.database.begin(self.writing);
        let result = begun.clone().and_then(|()| self.transact(&mut jobs));
        if begun.is_ok() && result.is_err() && jobs.len() > 1 {
            // One large body on a nearly full disk must not take the others down with it.
            for mut job in jobs {
                let result = self
                    .database
                    .begin(self.writing)
                    .and_then(|()| self.transact(std::slice::from_mut(&mut job)));
                job.finish(result);
            }
        } else {
            jobs.into_iter().for_each(|job| job.finish(result.clone()));
        }
        match (&result, self.failing.swap(result.is_err(), Ordering::Relaxed)) {
            (Err(error), false) => {
                tracing::error!(%error, writing = self.writing, "the queue's store is failing")
            }
            (Ok(()), true) => tracing::info!(writing = self.writing, "the queue's store works again"),
            _ => {}
        }
    }

    fn transact(&mut self, jobs: &mut [Box<dyn Job>]) -> Result<()> {
        let mut transaction = Transaction::new(&mut *self.database, now(&self.clock), &self.sealer);
        let result = transaction
            .lock_items(&jobs.iter().filter_map(|job| job.item()).collect::<Vec<_>>())
            .and_then(|()| jobs.iter_mut().try_for_each(|job| job.run(&mut transaction)))
            .and_then(|()| transaction.commit());
        if result.is_err() {
            self.database.rollback();
        }
        result
    }
}
