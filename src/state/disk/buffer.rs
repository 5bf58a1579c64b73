//! The changes that are not yet in a table. It costs a fraction of the time and memory of the tree's own skip list.

use std::collections::BTreeMap;
use std::ops::Range;

/// A key's value, or `None` where it was deleted.
pub type Entry<'a> = (&'a [u8], Option<&'a [u8]>);

/// What the index spends on a key, in nodes that are two thirds full.
const INDEX_BYTES: usize = 72;
const DELETED: u32 = u32::MAX;

#[derive(Default)]
pub struct Buffer {
    /// As they are in the journal.
    batches: Vec<Box<[u8]>>,
    /// The batch, and the place in it, of each key's last entry.
    index: BTreeMap<Key, (u32, u32)>,
    batch_bytes: usize,
}

/// Appends an entry to a batch.
pub fn write(batch: &mut Vec<u8>, (key, value): Entry) {
    batch.push(key.len() as u8);
    batch.extend_from_slice(key);
    batch.extend_from_slice(&value.map_or(DELETED, |value| value.len() as u32).to_le_bytes());
    batch.extend_from_slice(value.unwrap_or_default());
}

fn read(bytes: &[u8]) -> Option<(Entry<'_>, &[u8])> {
    let (&length, rest) = bytes.split_first()?;
    let (key, rest) = rest.split_at_checked(length.into())?;
    let (length, rest) = rest.split_first_chunk()?;
    match u32::from_le_bytes(*length) {
        DELETED => Some(((key, None), rest)),
        length => rest.split_at_checked(length as usize).map(|(value, rest)| ((key, Some(value)), rest)),
    }
}

impl Buffer {
    pub fn add(&mut self, batch: Box<[u8]>) {
        let mut unread = &batch[..];
        while let Some(((key, _), rest)) = read(unread) {
            self.index.insert(Key::new(key), (self.batches.len() as u32, (batch.len() - unread.len()) as u32));
            unread = rest;
        }
        self.batch_bytes += batch.len() + size_of_val(&batch);
        self.batches.push(batch);
    }

    pub fn bytes(&self) -> usize {
        self.batch_bytes + self.index.len() * INDEX_BYTES
    }

    pub fn get(&self, key: &[u8]) -> Option<Entry<'_>> {
        self.index.get(&Key::new(key)).map(|place| self.entry(place))
    }

    pub fn range(&self, range: Range<&[u8]>) -> impl Iterator<Item = Entry<'_>> {
        self.index.range(Key::new(range.start)..Key::new(range.end)).map(|(_, place)| self.entry(place))
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.index.values().map(|place| self.entry(place))
    }

    fn entry(&self, &(batch, at): &(u32, u32)) -> Entry<'_> {
        read(&self.batches[batch as usize][at as usize..]).expect("it was read when it was added").0
    }
}

/// A key padded with zeros and ended by its length, which sorts as the key does but compares a word at a time.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key([u64; 5]);

impl Key {
    fn new(key: &[u8]) -> Key {
        // Only the bound of a range can be longer, and no stored key lies between it and its start.
        let length = key.len().min(39);
        let mut padded = [[0; 8]; 5];
        padded.as_flattened_mut()[..length].copy_from_slice(&key[..length]);
        padded[4][7] = length as u8;
        Key(padded.map(u64::from_be_bytes))
    }
}
