//! W3C Trace Context, passed on from a record to its calls.

use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::base::record::Header;

pub const PARENT: &str = "traceparent";
const STATE: &str = "tracestate";
const MAX_STATE_BYTES: usize = 512;

/// The headers for a call. A malformed `traceparent` is left out, as the standard asks, and its state with it.
pub fn context(headers: &[Header<'_>]) -> impl Iterator<Item = (String, Vec<u8>)> {
    static FORM: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$").expect("the pattern is fixed")
    });
    let last = |name: &str| headers.iter().rfind(|header| header.name.eq_ignore_ascii_case(name.as_bytes()))?.value;
    let parent = last(PARENT).filter(|parent| FORM.is_match(parent));
    let is_sound =
        |state: &&[u8]| state.len() <= MAX_STATE_BYTES && state.iter().all(|byte| (b' '..=b'~').contains(byte));
    let state = parent.and(last(STATE)).filter(is_sound);
    [(PARENT, parent), (STATE, state)].into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.to_vec())))
}
