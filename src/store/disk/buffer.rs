//! The changes that are not yet in a table.
//!
//! A sorted tree would cost each read and write several cache misses, and twice the memory. So reads use a hash
//! table, and scans use the order that each batch already has.

use std::cmp::Ordering;
use std::ops::Range;

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64;

/// A key's value, or `None` where it was deleted.
pub type BufferedValue<'a> = (&'a [u8], Option<&'a [u8]>);

/// What `latest` and `sorted` spend on an entry, with their spare room.
const INDEX_BYTES: usize = 26;
const DELETED: u32 = u32::MAX;

#[derive(Default)]
pub struct Buffer {
    /// The batches, end to end.
    log: Vec<u8>,
    /// Each key's last entry, tagged with the key's hash.
    latest: HashTable<BufferSlot>,
    /// Every entry, tagged with the start of its key, in sorted runs.
    sorted: Vec<BufferSlot>,
    /// Each is at least twice as long as the next, so they are few.
    runs: Vec<Range<usize>>,
}

/// A place in the log, with a tag that spares most looks at it.
#[derive(Clone, Copy)]
struct BufferSlot {
    tag: u32,
    at: u32,
}

/// Appends an entry to a batch. Its key must be greater than the last.
pub fn write(batch: &mut Vec<u8>, (key, value): BufferedValue) {
    batch.push(key.len() as u8);
    batch.extend_from_slice(key);
    batch.extend_from_slice(&value.map_or(DELETED, |value| value.len() as u32).to_le_bytes());
    batch.extend_from_slice(value.unwrap_or_default());
}

fn read(bytes: &[u8]) -> Option<(BufferedValue<'_>, &[u8])> {
    let (&length, rest) = bytes.split_first()?;
    let (key, rest) = rest.split_at_checked(length.into())?;
    let (length, rest) = rest.split_first_chunk()?;
    match u32::from_le_bytes(*length) {
        DELETED => Some(((key, None), rest)),
        length => rest.split_at_checked(length as usize).map(|(value, rest)| ((key, Some(value)), rest)),
    }
}

impl Buffer {
    pub fn add(&mut self, batch: &[u8]) {
        let Buffer { log, latest, sorted, runs } = self;
        log.extend_from_slice(batch);
        let (mut unread, mut start) = (batch, sorted.len());
        while let Some(((key, _), rest)) = read(unread) {
            let at = u32::try_from(log.len() - unread.len()).expect("a batch is far smaller than 4 GiB");
            let slot = BufferSlot { tag: xxh3_64(key) as u32, at };
            latest
                .entry(slot.hash(), |own| own.tag == slot.tag && own.entry(log).0 == key, BufferSlot::hash)
                .insert(slot);
            sorted.push(BufferSlot { tag: prefix(key), at });
            unread = rest;
        }
        while let Some(before) = runs.pop_if(|before| before.len() < 2 * (sorted.len() - start)) {
            start = before.start;
        }
        // This sort merges the runs that it finds.
        sorted[start..].sort_by(|a, b| a.compare(b, log));
        runs.push(start..sorted.len());
    }

    pub fn keys(&self) -> usize {
        self.latest.len()
    }

    pub fn bytes(&self) -> usize {
        self.log.len() + self.sorted.len() * INDEX_BYTES
    }

    pub fn get(&self, key: &[u8]) -> Option<BufferedValue<'_>> {
        let wanted = BufferSlot { tag: xxh3_64(key) as u32, at: 0 };
        let found = self.latest.find(wanted.hash(), |own| own.tag == wanted.tag && own.entry(&self.log).0 == key);
        found.map(|slot| slot.entry(&self.log))
    }

    /// The last entry of each key from `first` on, in order.
    pub fn from(&self, first: &[u8]) -> impl Iterator<Item = BufferedValue<'_>> + use<'_> {
        let log = &self.log;
        let runs = self.runs.iter().map(|run| &self.sorted[run.clone()]);
        let mut runs: Vec<_> = runs.map(|run| &run[run.partition_point(|slot| slot.entry(log).0 < first)..]).collect();
        std::iter::from_fn(move || {
            let mut least = *runs.iter().filter_map(|run| run.first()).min_by(|a, b| a.compare(b, log))?;
            for run in &mut runs {
                while let Some((slot, rest)) = run.split_first()
                    && slot.compare(&least, log).is_eq()
                {
                    (least.at, *run) = (least.at.max(slot.at), rest);
                }
            }
            Some(least.entry(log))
        })
    }
}

impl BufferSlot {
    fn entry<'a>(&self, log: &'a [u8]) -> BufferedValue<'a> {
        read(&log[self.at as usize..]).expect("it was read when it was added").0
    }

    /// The table uses both ends of a hash.
    fn hash(&self) -> u64 {
        u64::from(self.tag) << 32 | u64::from(self.tag)
    }

    fn compare(&self, other: &BufferSlot, log: &[u8]) -> Ordering {
        self.tag.cmp(&other.tag).then_with(|| self.entry(log).0.cmp(other.entry(log).0))
    }
}

fn prefix(key: &[u8]) -> u32 {
    u32::from_be_bytes(std::array::from_fn(|at| key.get(at).copied().unwrap_or(0)))
}
