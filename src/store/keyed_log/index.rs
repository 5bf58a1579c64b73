//! Where in the log the records of each id lie. It is only in memory, and has a part of each id, which the block confirms.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashTable;

use crate::stored::digest::Digest;
use crate::stored::log_block::MAX_RECORDS;

/// All of a process's logs share this. It is enough for about five million records.
const BUDGET_BYTES: usize = 96 << 20;
const RECORD_BYTES: usize = 16;
const BLOCK_BYTES: usize = 40;

static USED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// A record's block, by its place in memory, and its index there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Position {
    tag: u32,
    at: u32,
}

impl Position {
    pub fn new(id: &Digest, slot: u32, index: u8) -> Position {
        Position { tag: tag(id), at: slot * u32::from(MAX_RECORDS) + u32::from(index) }
    }

    pub fn slot(self) -> u32 {
        self.at / u32::from(MAX_RECORDS)
    }

    pub fn index(self) -> u8 {
        (self.at % u32::from(MAX_RECORDS)) as u8
    }
}

#[derive(Default)]
pub struct LogIndex {
    table: HashTable<Position>,
    charged: usize,
}

impl LogIndex {
    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn of(&self, id: &Digest) -> impl Iterator<Item = Position> + use<'_> {
        let tag = tag(id);
        self.table.iter_hash(hash(tag)).copied().filter(move |position| position.tag == tag)
    }

    pub fn add(&mut self, position: Position) {
        // Removals use up the table's room too, and it would double itself for that.
        if self.table.len() == self.table.capacity() {
            let mut fresh = HashTable::with_capacity(self.table.len() + self.table.len() / 8 + 16);
            self.table.drain().for_each(|own| _ = fresh.insert_unique(hash(own.tag), own, |it| hash(it.tag)));
            self.table = fresh;
        }
        self.table.insert_unique(hash(position.tag), position, |it| hash(it.tag));
    }

    pub fn remove(&mut self, position: Position) {
        if let Ok(entry) = self.table.find_entry(hash(position.tag), |own| *own == position) {
            entry.remove();
        }
        if self.table.len() < self.table.capacity() / 8 {
            self.table.shrink_to(self.table.len() * 2, |it| hash(it.tag));
        }
    }

    /// Brings the budget up to date.
    pub fn charge(&mut self, blocks: usize) {
        let bytes = self.table.len() * RECORD_BYTES + blocks * BLOCK_BYTES;
        USED_BYTES.fetch_add(bytes.wrapping_sub(std::mem::replace(&mut self.charged, bytes)), Relaxed);
    }

    pub fn is_within_budget() -> bool {
        USED_BYTES.load(Relaxed) < BUDGET_BYTES
    }
}

impl Drop for LogIndex {
    fn drop(&mut self) {
        USED_BYTES.fetch_sub(self.charged, Relaxed);
    }
}

fn tag(id: &Digest) -> u32 {
    u32::from_le_bytes([id[0], id[1], id[2], id[3]])
}

/// The table uses both ends of a hash. The two sides of a join's key differ in the lowest bit, and so share a cache line.
fn hash(tag: u32) -> u64 {
    u64::from(tag) << 32 | u64::from(tag >> 1)
}
