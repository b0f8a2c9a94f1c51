//! A request's head as it was read, for what hyper's parser does not tell.

use bytes::BytesMut;
use http::header::TRANSFER_ENCODING;
use http::{HeaderValue, Request, Uri};
use memchr::memchr;
use smallvec::SmallVec;

use super::request_line::RequestLine;
use crate::transport::{HeaderCase, head_lines};

/// The most room that a connection keeps for its next request's head.
const KEPT_ROOM: usize = 4096;

#[derive(Default)]
pub struct RawHead {
    bytes: BytesMut,
    line: RequestLine,
}

impl RawHead {
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Takes the next bytes, before hyper sees them. True if they are a whole head.
    pub fn read(&mut self, bytes: &mut [u8]) -> bool {
        let length: usize = head_lines(bytes).map(<[u8]>::len).sum();
        let is_whole = self.is_empty() && length > 0 && matches!(bytes[length..], [b'\r', b'\n', ..]);
        self.bytes.extend_from_slice(if is_whole { &bytes[..length] } else { bytes });
        self.line.mask(bytes);
        is_whole
    }

    /// Restores the target, and looks for a second length. Fails with the reason if the request is malformed.
    /// Either way it is empty afterwards.
    pub fn finish<B>(&mut self, request: &mut Request<B>) -> Result<Option<HeaderCase>, &'static str> {
        let Self { mut bytes, line } = std::mem::take(self);
        let unmasked = line.unmask(&bytes, &request.method().clone(), request.uri_mut());
        unmasked.ok_or("The request's target is not a valid URL.")?;
        let (mut names, mut has_length) = (SmallVec::<[u8; 512]>::new(), false);
        for line in head_lines(bytes.trim_ascii_start()).skip(1) {
            let name = &line[..memchr(b':', line).unwrap_or(0)];
            has_length |= name.eq_ignore_ascii_case(b"content-length");
            names.push(b':');
            names.extend_from_slice(name);
        }
        // hyper drops the `Content-Length` of a chunked request without a word.
        if has_length && request.headers().contains_key(TRANSFER_ENCODING) {
            return Err("A request cannot have both Content-Length and Transfer-Encoding.");
        }
        let is_kept = bytes.capacity() <= KEPT_ROOM;
        detach(request, &mut bytes);
        if is_kept {
            self.bytes = bytes;
        }
        Ok(HeaderCase::of(&names))
    }
}

/// Moves the target and the values into `room`. While they point into hyper's read buffer, hyper makes another of
/// 8 KiB for every request, and a request that is held keeps both. `room` gets its space back when they are dropped.
fn detach<B>(request: &mut Request<B>, room: &mut BytesMut) {
    let target = request.uri().path_and_query().filter(|_| request.uri().authority().is_none());
    let target = target.map_or("", |target| target.as_str());
    room.clear();
    room.extend_from_slice(target.as_bytes());
    request.headers().values().for_each(|value| room.extend_from_slice(value.as_bytes()));
    let mut copy = room.split().freeze();
    if let Ok(uri) = Uri::from_maybe_shared(copy.split_to(target.len())) {
        *request.uri_mut() = uri;
    }
    for value in request.headers_mut().values_mut() {
        if let Ok(own) = HeaderValue::from_maybe_shared(copy.split_to(value.len())) {
            *value = own;
        }
    }
}
