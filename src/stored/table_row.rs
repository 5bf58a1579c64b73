//! The stored form of a table. A store of another version has another identity, and is built again.

use sha2::{Digest, Sha256};
use xxhash_rust::xxh3::xxh3_64;

use super::claim::Claim;
use super::key::Key;
use crate::base::record::{Header, NextOffset};
use crate::format::codec::{Codec, Layout, Side};

const VERSION: u8 = 2;
/// A longer key is stored as its hash, cut to this length.
const KEY_BYTES: usize = 31;

/// The first byte of a row.
const PLAIN: u8 = 0;
/// The length of the header that names its schema follows, in 4 bytes, and then that header.
const WITH_HEADER: u8 = 1;
const CLAIMED: u8 = 2;

pub enum Row<'a> {
    /// With the header that names its schema, if it has one.
    Value(&'a [u8], Option<Header<'a>>),
    /// Its value is in an object store.
    Claimed,
}

/// Stands for the topic's id in the checkpoint. It covers all that decides how keys are spelt.
pub fn identity(topic_id: &str, keys: &Codec) -> String {
    let format = Layout::NAMES.iter().find(|(_, layout)| *layout == keys.layout).map_or("", |(name, _)| name);
    let schema = keys.reader.as_ref().map_or(0, |schema| xxh3_64(schema.text.as_bytes()));
    format!("{topic_id}/{VERSION}/{format}/{schema:x}/{}", keys.message.as_deref().unwrap_or_default())
}

pub fn row_key(key: &[u8]) -> Key {
    if key.len() <= KEY_BYTES { Key::join([b"r", key]) } else { Key::join([b"h", &Sha256::digest(key)[..KEY_BYTES]]) }
}

pub fn position_key(partition: usize) -> Key {
    Key::join([b"p", &(partition as u32).to_be_bytes()])
}

pub fn position(next: NextOffset) -> Vec<u8> {
    next.0.to_be_bytes().to_vec()
}

pub fn read_position(bytes: &[u8]) -> Option<NextOffset> {
    Some(NextOffset(i64::from_be_bytes(bytes.try_into().ok()?)))
}

/// Where and when a key's last record was written. It stands before the row, and alone for a row that was deleted.
#[derive(Clone, Copy)]
pub struct Version {
    pub timestamp: i64,
    pub partition: i32,
}

impl Version {
    pub const BYTES: usize = 12;

    pub fn read(stored: &[u8]) -> Option<Version> {
        let (timestamp, rest) = stored.split_first_chunk()?;
        Some(Version { timestamp: i64::from_be_bytes(*timestamp), partition: i32::from_be_bytes(*rest.first_chunk()?) })
    }

    pub fn before(self, row: &[u8]) -> Vec<u8> {
        [&self.timestamp.to_be_bytes()[..], &self.partition.to_be_bytes(), row].concat()
    }

    /// Within a partition the later offset is the newer. Across partitions only the timestamps can tell.
    pub fn replaces(self, known: Version) -> bool {
        self.partition == known.partition || (self.timestamp, self.partition) > (known.timestamp, known.partition)
    }
}

pub fn row(value: &[u8], headers: &[Header<'_>]) -> Vec<u8> {
    if Claim::carried(Some(value), headers).is_some() {
        return vec![CLAIMED];
    }
    match headers.iter().rfind(|header| header.name == Side::Value.schema_header()).and_then(|header| header.value) {
        Some(header) => [&[WITH_HEADER][..], &(header.len() as u32).to_be_bytes(), header, value].concat(),
        None => [&[PLAIN][..], value].concat(),
    }
}

impl<'a> Row<'a> {
    /// `None` if these are not the bytes of one.
    #[inline]
    pub fn read(bytes: &'a [u8]) -> Option<Row<'a>> {
        match bytes {
            [PLAIN, value @ ..] => Some(Row::Value(value, None)),
            [WITH_HEADER, rest @ ..] => {
                let (length, rest) = rest.split_first_chunk()?;
                let (header, value) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
                Some(Row::Value(value, Some(Header { name: Side::Value.schema_header(), value: Some(header) })))
            }
            [CLAIMED] => Some(Row::Claimed),
            _ => None,
        }
    }
}
