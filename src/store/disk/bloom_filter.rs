//! One Bloom filter over a whole store, in memory.
//!
//! Most reads are for absent keys. Without this, each would miss the CPU's cache in the buffer and in a filter of
//! every table. A filter can neither grow nor forget, so a full one is replaced, and filled by a scan in small steps.

use xxhash_rust::xxh3::xxh3_64;

/// If memory allows, a new filter has this many bits for each key, which leaves room for four times as many keys.
const ROOMY: usize = 40;
/// With fewer bits for each key, a filter is not worth its scan.
const TIGHT: usize = 3;
/// A filter is full once it has only this many bits for each key.
const FULL: usize = 6;
const MIN_WORDS: usize = 1024;
/// Each change earns the scan this many keys.
const PACE: usize = 16;
/// Starting a scan costs as much as hundreds of keys.
const MIN_STEP: usize = 1024;

/// The default one rules nothing out.
#[derive(Default)]
pub struct BloomFilter {
    /// All of a key's bits are in one word.
    words: Vec<u64>,
    /// How many more keys it takes before it is replaced.
    room: usize,
    /// Stored keys from this one on may be missing.
    unscanned: Option<Vec<u8>>,
    credit: usize,
}

impl BloomFilter {
    pub fn rules_out(&self, key: &[u8]) -> bool {
        let (word, bits) = self.place(key);
        self.words.get(word).is_some_and(|word| word & bits != bits)
            && self.unscanned.as_deref().is_none_or(|unscanned| key < unscanned)
    }

    pub fn add(&mut self, key: &[u8]) {
        let (word, bits) = self.place(key);
        if let Some(word) = self.words.get_mut(word) {
            self.room = self.room.saturating_sub(1);
            *word |= bits;
        }
    }

    /// Starts afresh if it is full or takes more than `max_bytes`.
    pub fn fit(&mut self, max_bytes: usize, stored_keys: impl FnOnce() -> usize) {
        if self.room > 0 && self.words.len() * 8 <= max_bytes {
            return;
        }
        *self = BloomFilter::default();
        let keys = stored_keys();
        let words = (keys * ROOMY / 64).max(MIN_WORDS).min(max_bytes / 8);
        if words * 64 >= keys * TIGHT {
            (self.words, self.unscanned) = (vec![0; words], Some(Vec::new()));
            // A crowded one must still last long enough to repay its scan.
            self.room = (words * 64 / FULL).max(keys * 3 / 2);
        }
    }

    /// Says, after so many changes, where the scan should go on and for how many keys.
    pub fn next_step(&mut self, changes: usize) -> Option<(Vec<u8>, usize)> {
        let from = self.unscanned.as_ref()?;
        self.credit += changes * PACE;
        (self.credit >= MIN_STEP).then(|| (from.clone(), std::mem::take(&mut self.credit)))
    }

    /// Every stored key before `next` has been added. `None` is the end.
    pub fn scanned_to(&mut self, next: Option<Vec<u8>>) {
        self.unscanned = next;
    }

    fn place(&self, key: &[u8]) -> (usize, u64) {
        let hash = xxh3_64(key);
        let word = ((hash >> 32) * self.words.len() as u64) >> 32;
        (word as usize, (0..4).fold(0, |bits, nth| bits | 1 << (hash >> (6 * nth) & 63)))
    }
}
