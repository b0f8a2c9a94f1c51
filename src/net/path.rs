//! A request target's path.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// The path of a request target; `/` if it is empty.
pub fn path_of(target: &str) -> &str {
    let path = &target[..target.bytes().position(|byte| byte == b'?').unwrap_or(target.len())];
    if path.is_empty() { "/" } else { path }
}

/// Servers differ in what they take for a separator, so for `..` every reading counts. A `.` cannot leave the base
/// path, and counts only as a whole segment.
pub fn has_dot_segment(path: &str) -> bool {
    if memchr::memchr2(b'.', b'%', path.as_bytes()).is_none() {
        return false;
    }
    let decoded: Cow<'_, [u8]> = percent_decode_str(path).into();
    let mut names = decoded
        .split(|byte| matches!(byte, b'/' | b'\\'))
        .filter_map(|segment| segment.split(|byte| *byte == b';').next());
    names.any(|name| name == b"..")
        || path.split('/').any(|segment| segment == "." || segment.eq_ignore_ascii_case("%2e"))
}
