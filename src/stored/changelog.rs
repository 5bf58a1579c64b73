//! The stored form of a changelog record: the key as it is, and the value behind a version byte.

use super::key::Key;

const FORMAT_VERSION: u8 = 1;

#[derive(Debug, thiserror::Error)]
pub enum UnreadableChange {
    #[error("it has format version {0}; a newer onceflow wrote it, so upgrade this instance, or another program did")]
    Version(u8),
    #[error("it is not a changelog record; nothing but onceflow may write to this topic")]
    Foreign,
}

pub fn encode_value(value: &[u8], out: &mut Vec<u8>) {
    out.push(FORMAT_VERSION);
    out.extend_from_slice(value);
}

pub fn decode(key: Option<&[u8]>, value: Option<&[u8]>) -> Result<(Key, Option<Vec<u8>>), UnreadableChange> {
    let key = key.filter(|key| (1..=Key::MAX_BYTES).contains(&key.len())).ok_or(UnreadableChange::Foreign)?;
    match value {
        None => Ok((key.into(), None)),
        Some([FORMAT_VERSION, value @ ..]) => Ok((key.into(), Some(value.to_vec()))),
        Some([version, ..]) => Err(UnreadableChange::Version(*version)),
        Some([]) => Err(UnreadableChange::Foreign),
    }
}
