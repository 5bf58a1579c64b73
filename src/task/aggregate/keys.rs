//! The keys of an aggregate's entries in the task's state. `docs/state.md` describes their values.

use crate::task::digest::Digest;

pub const HEAD: &[u8] = b"w";
pub const PAST_WINDOWS: &[u8] = &[WINDOW + 1];
pub const WAITING: u8 = b'v';
const WINDOW: u8 = b'a';
const RUNNING: u8 = b'r';
const SESSIONS: u8 = b's';

/// Times are not negative, so the keys sort by them.
pub fn window(close: i64, key: &Digest) -> Vec<u8> {
    [&[WINDOW][..], &close.to_be_bytes(), key].concat()
}

pub fn closing_at(close: i64) -> Vec<u8> {
    [&[WINDOW][..], &close.to_be_bytes()].concat()
}

pub fn close_of(window: &[u8]) -> i64 {
    window[1..].first_chunk().map_or(0, |close| i64::from_be_bytes(*close))
}

pub fn digest_of(window: &[u8]) -> Option<Digest> {
    window.get(9..)?.try_into().ok()
}

pub fn running(key: &Digest) -> Vec<u8> {
    [&[RUNNING][..], key].concat()
}

pub fn sessions(key: &Digest) -> Vec<u8> {
    [&[SESSIONS][..], key].concat()
}

pub fn waiting(offset: i64) -> Vec<u8> {
    [&[WAITING][..], &offset.to_be_bytes()].concat()
}
