//! State that one part of a stage hands to a later one, because its step has moved there. `docs/reference/storage.md`
//! describes the records and the offset metadata.

use serde::{Deserialize, Serialize};

use super::key::Key;
use super::value::{put_bytes, take_bytes};
use crate::base::record::{Header, Record};

/// It comes last, where a user's record has `x-repartition`, so no header of a user's can pass for it.
pub const HEADER: Header<'static> = Header { name: b"x-handover", value: Some(b"1") };

/// How far a task has got with its handover. An instance that knows nothing of this drops it from the metadata, and
/// whatever that instance has stored is then handed over too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HandoverProgress {
    /// It names the later steps and their parts. After an edit of those, the handover begins again.
    pub id: String,
    #[serde(flatten)]
    pub phase: HandoverPhase,
    /// Its state has held entries that may belong to those steps.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub found: bool,
}

impl HandoverProgress {
    /// Whether it has sent all that goes to every partition, in the handover with this id.
    pub fn is_sent(&self, id: &str) -> bool {
        self.id == id && !matches!(self.phase, HandoverPhase::Sending(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "phase", content = "from", rename_all = "camelCase")]
pub enum HandoverPhase {
    /// The entries from this key on, in hex, have yet to be sent.
    Sending(String),
    /// It waits for the other partitions to send theirs.
    Sent,
    Done,
}

/// The value of a handover record is a run of these.
pub fn put_entry(key: &[u8], value: &[u8], out: &mut Vec<u8>) {
    put_bytes(key, out);
    put_bytes(value, out);
}

pub type HandedEntries<'a> = Vec<(Key, &'a [u8])>;

/// `None` if the record is no sound handover. An error gives a newer format version.
#[inline]
pub fn entries<'a>(record: &Record<'a>) -> Option<Result<HandedEntries<'a>, u32>> {
    let header = record.headers.last().filter(|header| header.name == HEADER.name)?;
    match str::from_utf8(header.value?).ok()?.parse().ok()? {
        0 => None,
        1 => decode(record.value?).map(Ok),
        newer => Some(Err(newer)),
    }
}

fn decode(mut rest: &[u8]) -> Option<HandedEntries<'_>> {
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let key = take_bytes(&mut rest).filter(|key| (1..=Key::MAX_BYTES).contains(&key.len()))?;
        entries.push((key.into(), take_bytes(&mut rest)?));
    }
    Some(entries)
}
