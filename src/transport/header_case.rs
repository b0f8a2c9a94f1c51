//! Keeps the case of header names, which some APIs and clients depend on.
//!
//! hyper writes each name like `Content-Type`. Its own way to keep another spelling costs ten allocations for each
//! request, and holds on to its read buffer. So a head is spelled anew here, on its way to the socket. Only the case of
//! letters changes, which cannot move the end of a message.

use std::io;
use std::sync::Arc;
use std::task::{Poll, ready};

use bytes::{Buf, Bytes};
use memchr::{memchr, memchr_iter};
use smallvec::SmallVec;

/// So much of a body is copied along with its head, so that a small message still takes one write.
const BODY_COPIED: usize = 16 * 1024;

/// A message's header names as they were sent, each after a colon.
#[derive(Clone)]
pub struct HeaderCase(Arc<[u8]>);

impl HeaderCase {
    /// `None` if hyper spells each of these names in the same way. Each comes after a colon.
    pub fn of(names: &[u8]) -> Option<Self> {
        let is_unusual = |(before, letter): (&u8, &u8)| match before {
            b':' | b'-' => letter.is_ascii_lowercase(),
            _ => letter.is_ascii_uppercase(),
        };
        names.iter().zip(names.get(1..)?).any(is_unusual).then(|| Self(names.into()))
    }

    /// A copy of the head that `message` starts with, and of some of what follows.
    fn apply(&self, message: &[u8]) -> Bytes {
        let mut unused: SmallVec<[_; 32]> = self.0.split(|byte| *byte == b':').skip(1).collect();
        let (mut copy, mut lines) = (Vec::with_capacity(message.len().min(BODY_COPIED)), head_lines(message));
        copy.extend_from_slice(lines.next().unwrap_or_default());
        for line in lines {
            let (name, rest) = line.split_at(memchr(b':', line).unwrap_or(0));
            let spelled = unused.iter().position(|spelled| spelled.eq_ignore_ascii_case(name));
            copy.extend_from_slice(spelled.map_or(name, |index| unused.remove(index)));
            copy.extend_from_slice(rest);
        }
        copy.extend_from_slice(&message[copy.len()..message.len().min(copy.len() + BODY_COPIED)]);
        copy.into()
    }
}

/// The lines before the first empty one, each with its end.
pub fn head_lines(message: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    let lines =
        memchr_iter(b'\n', message).map(move |end| &message[std::mem::replace(&mut start, end + 1)..=end]);
    lines.take_while(|line| !matches!(line, [b'\n'] | [b'\r', b'\n']))
}

/// Stands between hyper and a socket.
#[derive(Default)]
pub struct CaseRestorer {
    /// Stands in for the start of what hyper has yet to write.
    unwritten: Bytes,
    is_unflushed: bool,
}

impl CaseRestorer {
    /// `due` is for the head that hyper has made since its last write. That head is left as it is if an earlier message
    /// is still being written, since it is then not known where it starts.
    pub fn write(
        &mut self,
        due: Option<HeaderCase>,
        bytes: &[u8],
        write: impl FnOnce(&[u8]) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if !std::mem::replace(&mut self.is_unflushed, true)
            && let Some(header_case) = due
        {
            self.unwritten = header_case.apply(bytes);
        }
        if self.unwritten.is_empty() {
            return write(bytes);
        }
        let written = ready!(write(&self.unwritten))?;
        self.unwritten.advance(written);
        Poll::Ready(Ok(written))
    }

    /// hyper flushes only once it has written all that it has.
    pub fn record_flush(&mut self) {
        *self = Self::default();
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const MESSAGE: &[u8] =
        b"POST /x-a: HTTP/1.1\r\nX-A: x-a\r\nX-A: 2\r\nHost: h\r\nEtag: \r\n\r\nX-A: body\r\n";

    fn write_all(case_restorer: &mut CaseRestorer, mut due: Option<HeaderCase>, step: usize) -> String {
        let mut socket = Vec::new();
        while socket.len() < MESSAGE.len() {
            let rest = &MESSAGE[socket.len()..];
            assert!(case_restorer.write(due.take(), rest, |_| Poll::Pending).is_pending());
            let _ = case_restorer.write(None, rest, |bytes| {
                socket.extend(bytes.iter().take(step));
                Poll::Ready(Ok(bytes.len().min(step)))
            });
        }
        String::from_utf8(socket).unwrap()
    }

    #[test]
    fn only_the_names_in_the_head_change_however_the_writes_are_cut() {
        for step in 1..=MESSAGE.len() {
            assert_eq!(
                write_all(&mut CaseRestorer::default(), HeaderCase::of(b":ETag:x-a:gone:X-a:x-A"), step),
                "POST /x-a: HTTP/1.1\r\nx-a: x-a\r\nX-a: 2\r\nHost: h\r\nETag: \r\n\r\nX-A: body\r\n"
            );
        }
    }

    #[test]
    fn nothing_but_case_changes_whatever_the_bytes() {
        let mut rng = StdRng::seed_from_u64(1);
        let mut bytes = || {
            (0..rng.random_range(0..40))
                .map(|_| b"aA-: \r\n\n\xff"[rng.random_range(0..9)])
                .collect::<Vec<_>>()
        };
        for _ in 0..20_000 {
            let (header_case, message) = (HeaderCase(bytes().into()), bytes());
            assert!(header_case.apply(&message).eq_ignore_ascii_case(&message), "{message:?}");
        }
    }

    #[test]
    fn the_rest_of_an_earlier_message_is_not_taken_for_a_head() {
        let mut case_restorer = CaseRestorer::default();
        assert!(case_restorer.write(None, MESSAGE, |_| Poll::Pending).is_pending());
        assert_eq!(write_all(&mut case_restorer, HeaderCase::of(b":x-a"), 7).as_bytes(), MESSAGE);

        case_restorer.record_flush();
        assert!(write_all(&mut case_restorer, HeaderCase::of(b":x-a"), 7).contains("\nx-a: x-a"));
    }
}
