//! The parts of URLs, header names and IP addresses. Nothing here opens a socket.

pub mod address;
pub mod headers;
pub mod origin;
pub mod path;
pub mod path_index;
pub mod query;
