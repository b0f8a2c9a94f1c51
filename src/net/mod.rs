//! The parts of URLs, and IP addresses. Nothing here opens a socket.

pub mod address;
pub mod origin;
pub mod path;
pub mod query;
