//! The stored form of a checkpoint. Its version stands for the layout of the whole store.

use crate::base::record::NextOffset;

/// How much of the changelog a store holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    /// The changelog's. No other topic has it, in any cluster.
    pub topic_id: String,
    /// Every committed record before this is in the store. Some after it may be too.
    pub next: NextOffset,
    /// Every delete that the store has missed was written after this time, in milliseconds since the epoch.
    pub at_ms: i64,
}

/// It sorts after any key of a task's, which starts with a letter, and after any of a table's, which is shorter.
pub const KEY: &[u8] = &[0xff; 33];
const VERSION: u8 = 1;

pub fn encode(checkpoint: &Checkpoint) -> Vec<u8> {
    let (next, at_ms) = (checkpoint.next.0.to_be_bytes(), checkpoint.at_ms.to_be_bytes());
    [&[VERSION][..], &next, &at_ms, checkpoint.topic_id.as_bytes()].concat()
}

pub fn decode(bytes: &[u8]) -> Result<Checkpoint, String> {
    match bytes {
        [VERSION, fields @ ..] => version_1(fields).ok_or_else(|| "its checkpoint is malformed".to_owned()),
        [version, ..] => Err(format!("it has format version {version}, and this onceflow reads {VERSION}")),
        [] => Err("its checkpoint is empty".to_owned()),
    }
}

fn version_1(fields: &[u8]) -> Option<Checkpoint> {
    let (next, rest) = fields.split_first_chunk()?;
    let (at_ms, topic_id) = rest.split_first_chunk()?;
    Some(Checkpoint {
        topic_id: str::from_utf8(topic_id).ok()?.to_owned(),
        next: NextOffset(i64::from_be_bytes(*next)),
        at_ms: i64::from_be_bytes(*at_ms),
    })
}
