//! The keys of an aggregate's entries in the task's state. `docs/reference/storage.md` describes their values.

use crate::store::Key;
use crate::stored::digest::Digest;

pub const HEAD: &[u8] = b"w";
pub const LATE: &[u8] = b"t";
pub const PAST_WINDOWS: &[u8] = &[WINDOW + 1];
pub const WAITING: u8 = b'v';
const WINDOW: u8 = b'a';
const RUNNING: u8 = b'r';
const SESSIONS: u8 = b's';
const REDACTED: u8 = b'f';

/// Times are not negative, so the keys sort by them.
pub fn window(close: i64, key: &Digest) -> Key {
    Key::join([&[WINDOW], &close.to_be_bytes(), key])
}

pub fn closing_at(close: i64) -> Key {
    Key::join([&[WINDOW], &close.to_be_bytes()])
}

pub fn close_of(window: &[u8]) -> i64 {
    window[1..].first_chunk().map_or(0, |close| i64::from_be_bytes(*close))
}

pub fn digest_of(window: &[u8]) -> Option<Digest> {
    window.get(9..)?.try_into().ok()
}

pub fn running(key: &Digest) -> Key {
    Key::join([&[RUNNING], key])
}

pub fn sessions(key: &Digest) -> Key {
    Key::join([&[SESSIONS], key])
}

pub fn waiting(offset: i64) -> Key {
    Key::join([&[WAITING], &offset.to_be_bytes()])
}

/// A window is known by the offset of its last record, and its end.
pub fn redacted(offset: i64, end: i64) -> Key {
    Key::join([&[REDACTED], &offset.to_be_bytes(), &end.to_be_bytes()])
}
