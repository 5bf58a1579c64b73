//! The stored form of a table. A store of another version has another identity, and is built again.

use std::ops::Range;

use sha2::{Digest, Sha256};
use xxhash_rust::xxh3::xxh3_64;

use super::claim::Claim;
use super::key::Key;
use crate::base::record::{Header, NextOffset};
use crate::format::codec::{Codec, Side};

const VERSION: u8 = 3;
/// A longer key is stored as its hash, cut to this length.
const KEY_BYTES: usize = 31;

/// The first byte of a row.
const PLAIN: u8 = 0;
/// The length of the header that names its schema follows, in 4 bytes, and then that header.
const WITH_HEADER: u8 = 1;
const CLAIMED: u8 = 2;
pub const UNTIMED: u8 = 3;

/// Has the time of the newest row, in a table that keeps versions.
pub const NEWEST_KEY: &[u8] = b"n";
/// Has the names of the fields that are alone in a key, each in JSON on a line.
pub const FIELDS_KEY: &[u8] = b"f";
/// Has one byte for the kind of the rows' keys, while all are binary, objects or envelopes.
pub const KEY_KIND_KEY: &[u8] = b"k";
/// Every version's key lies here.
pub const VERSIONS: Range<&[u8]> = b"v".as_slice()..b"w".as_slice();
const NO_KEY: u32 = u32::MAX;

pub enum Row<'a> {
    /// With the header that names its schema, if it has one.
    Value(&'a [u8], Option<Header<'a>>),
    /// Its value is in an object store.
    Claimed,
    /// It is a version whose `time` has failed.
    Untimed,
}

/// Stands for the topic's id in the checkpoint. It covers all that decides what is stored: how keys are spelt, the
/// text of the table's expressions with the values that they read, and how long versions are kept.
pub fn identity(topic_id: &str, keys: &Codec, expressions: Option<(&str, &Codec)>, history_ms: Option<i64>) -> String {
    let describe = |codec: &Codec| {
        let format = codec.layout.stored_name() + codec.options.stored_name();
        let schema = codec.reader.as_ref().map_or(0, |schema| xxh3_64(schema.text.as_bytes()));
        format!("{format}/{schema:x}/{}", codec.message.as_deref().unwrap_or_default())
    };
    let expressions =
        expressions.map(|(text, values)| format!("/{}/{}", hex::encode(&Sha256::digest(text)[..16]), describe(values)));
    let history = history_ms.map(|history_ms| format!("/{history_ms}ms"));
    format!("{topic_id}/{VERSION}/{}{}{}", describe(keys), expressions.unwrap_or_default(), history.unwrap_or_default())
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

/// Entries that are listed for a key, from the newest to the oldest.
#[derive(Clone, Copy)]
pub enum List {
    /// The versions of a record key, each an [`Entry`].
    Versions = b'v' as isize,
    /// The rows that the table's `key` gives this key. Each holds its [`row_key`].
    RowsByKey = b'i' as isize,
    /// The same for versions.
    VersionsByKey = b'j' as isize,
}

impl List {
    /// The first key of those at or before this time. `key` is a [`row_key`].
    pub fn at(self, key: &[u8], time: i64) -> Key {
        Key::join([&[self as u8, key.len() as u8], key, &descending(time)])
    }

    /// It sorts after all of this key's entries, and before any other's.
    pub fn end(self, key: &[u8]) -> Key {
        Key::join([&[self as u8, key.len() as u8], key, &[0xff; 25]])
    }
}

/// The part of a version's key that all versions of its row share, and its time.
pub fn split_version_key(key: &[u8]) -> Option<(&[u8], i64)> {
    key.split_last_chunk().map(|(row, time)| (row, i64::from_be_bytes(*time) ^ i64::MAX))
}

fn descending(number: i64) -> [u8; 8] {
    (number ^ i64::MAX).to_be_bytes()
}

/// A version, or a row of a table that has `key`.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub version: Version,
    pub offset: i64,
    /// What the table's `key` gives it, spelt.
    pub found_by: Option<&'a [u8]>,
    /// It is empty for a delete.
    pub row: &'a [u8],
}

impl<'a> Entry<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let length = self.found_by.map_or(NO_KEY, |key| key.len() as u32).to_be_bytes();
        self.version
            .before(&[&self.offset.to_be_bytes()[..], &length, self.found_by.unwrap_or_default(), self.row].concat())
    }

    pub fn read(stored: &'a [u8]) -> Option<Entry<'a>> {
        let (offset, rest) = stored.get(Version::BYTES..)?.split_first_chunk()?;
        let (length, mut row) = rest.split_first_chunk()?;
        let found_by = match u32::from_be_bytes(*length) {
            NO_KEY => None,
            length => Some(row.split_off(..length as usize)?),
        };
        Some(Entry { version: Version::read(stored)?, offset: i64::from_be_bytes(*offset), found_by, row })
    }

    /// Its key in one of the lists by key.
    pub fn place_in(&self, list: List) -> Option<Key> {
        let first = list.at(&row_key(self.found_by?), self.version.timestamp);
        Some(Key::join([&first, &descending(self.version.partition.into()), &descending(self.offset)]))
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
            [UNTIMED] => Some(Row::Untimed),
            _ => None,
        }
    }
}
