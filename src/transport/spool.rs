//! Reads a request's body and keeps it for replay: in memory while small, on disk beyond that.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http_body::Body;
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use tokio::time::{Instant, timeout_at};

use super::BoxError;
use crate::config::SpoolLimits;

/// The most that one body keeps in memory, and so also the size of a disk write.
pub const BLOCK: usize = 256 * 1024;
/// After its first idle timeout a body must average this many bytes a second, or a trickle could hold its
/// place for ever.
pub const SLOWEST_UPLOAD: u64 = 1024;

pub type Rest = UnsyncBoxBody<Bytes, BodyError>;

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the request's body arrived too slowly")]
    Slow,
    #[error("the request's body is malformed or broke off")]
    Broken(#[source] BoxError),
}

struct Capacity {
    limit: u64,
    used: AtomicU64,
}

impl Capacity {
    fn reserve(self: &Arc<Self>, bytes: usize) -> Option<Reservation> {
        let mut room = Reservation { allowance: Arc::clone(self), bytes: 0 };
        room.resize(bytes as u64).then_some(room)
    }
}

/// A part of an allowance, returned on drop.
pub struct Reservation {
    allowance: Arc<Capacity>,
    bytes: u64,
}

impl Reservation {
    fn resize(&mut self, bytes: u64) -> bool {
        let Capacity { limit, used } = &*self.allowance;
        let resized = |used: u64| Some(used - self.bytes + bytes).filter(|total| total <= limit);
        let fits = used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, resized).is_ok();
        if fits {
            self.bytes = bytes;
        }
        fits
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.allowance.used.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// Has no name in the file system, so nothing is left behind after a crash.
pub struct SpoolFile {
    pub file: Arc<File>,
    reserved: Reservation,
}

impl SpoolFile {
    pub fn len(&self) -> u64 {
        self.reserved.bytes
    }
}

pub struct Spool {
    memory: Arc<Capacity>,
    disk: Arc<Capacity>,
    dir: PathBuf,
}

impl Spool {
    pub fn new(limits: &SpoolLimits) -> Self {
        let allowance = |limit| Arc::new(Capacity { limit, used: AtomicU64::new(0) });
        Self { memory: allowance(limits.memory), disk: allowance(limits.disk), dir: limits.dir.clone() }
    }

    /// Bytes in use in memory and on disk.
    pub fn usage(&self) -> (u64, u64) {
        (self.memory.used.load(Ordering::Relaxed), self.disk.used.load(Ordering::Relaxed))
    }

    /// Reads the whole body if it can be kept. Past `max_body`, or when the spool is full, the rest is left unread.
    pub(super) async fn record<B>(
        self: &Arc<Self>,
        mut body: B,
        max_body: u64,
        idle: Duration,
    ) -> Result<(Kept, Option<Rest>), BodyError>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        let mut memory = Reservation { allowance: Arc::clone(&self.memory), bytes: 0 };
        let (mut file, mut tail, mut trailers) = (None, BytesMut::new(), None);
        let (started, mut length) = (Instant::now(), 0);
        let mut keeping = body.size_hint().lower() <= max_body;
        while keeping && !body.is_end_stream() {
            let deadline = Instant::now().min(started + Duration::from_secs(length / SLOWEST_UPLOAD)) + idle;
            let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(|_| BodyError::Slow)? else {
                break;
            };
            match frame.map_err(|error| BodyError::Broken(error.into()))?.into_data() {
                Ok(data) => {
                    length += data.len() as u64;
                    tail.extend_from_slice(&data);
                }
                Err(frame) => {
                    trailers = frame.into_trailers().ok();
                    break;
                }
            }
            keeping = length <= max_body;
            if keeping && (tail.len() > BLOCK || !memory.resize(tail.len() as u64)) {
                let block = std::mem::take(&mut tail).freeze();
                if self.append(&mut file, block.clone()).await.is_ok() {
                    memory.resize(0);
                } else {
                    (tail, keeping) = (block.into(), false);
                }
            }
        }
        let rest = (!keeping).then(|| body.map_err(|error| BodyError::Broken(error.into())).boxed_unsync());
        let (spool, _memory) = (Some(Arc::clone(self)), Some(memory));
        Ok((Kept { file, tail: tail.freeze(), trailers, spool, _memory }, rest))
    }

    /// Keeps a body that is already whole. It may write to the disk on this thread.
    pub(super) fn keep(self: &Arc<Self>, body: Vec<u8>) -> Option<Kept> {
        let kept = Kept { spool: Some(Arc::clone(self)), ..Kept::default() };
        if let Some(memory) = (body.len() <= BLOCK).then(|| self.memory.reserve(body.len())).flatten() {
            return Some(Kept { tail: body.into(), _memory: Some(memory), ..kept });
        }
        let (reserved, file) = (self.disk.reserve(body.len())?, tempfile::tempfile_in(&self.dir).ok()?);
        file.write_all_at(&body, 0).ok()?;
        Some(Kept { file: Some(SpoolFile { file: Arc::new(file), reserved }), ..kept })
    }

    async fn append(&self, spooled: &mut Option<SpoolFile>, block: Bytes) -> io::Result<()> {
        let mut room = self.disk.reserve(block.len()).ok_or(io::ErrorKind::StorageFull)?;
        let (existing, offset) =
            spooled.as_ref().map_or((None, 0), |spooled| (Some(Arc::clone(&spooled.file)), spooled.len()));
        let dir = self.dir.clone();
        let file = tokio::task::spawn_blocking(move || {
            let file = existing.map_or_else(|| tempfile::tempfile_in(dir).map(Arc::new), Ok)?;
            file.write_all_at(&block, offset).map(|()| file)
        })
        .await??;
        match spooled {
            Some(spooled) => spooled.reserved.bytes += std::mem::take(&mut room.bytes),
            None => *spooled = Some(SpoolFile { file, reserved: room }),
        }
        Ok(())
    }
}

/// The file's bytes come first, then the tail's.
#[derive(Default)]
pub(super) struct Kept {
    pub file: Option<SpoolFile>,
    pub tail: Bytes,
    pub trailers: Option<HeaderMap>,
    pub spool: Option<Arc<Spool>>,
    pub _memory: Option<Reservation>,
}

impl Kept {
    pub fn len(&self) -> u64 {
        self.file.as_ref().map_or(0, SpoolFile::len) + self.tail.len() as u64
    }
}
