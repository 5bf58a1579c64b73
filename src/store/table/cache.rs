//! The rows that were asked for lately, and the keys that had none.
//!
//! The store caches whole blocks, and hot rows lie scattered over far more of those than fit. Here they lie end to
//! end, in two generations. When the young one is full the old one is dropped, but for what was asked for meanwhile.

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64;

/// What the index spends on an entry, with its spare room.
const INDEX_BYTES: usize = 32;
/// A larger entry would push out too many others.
const LARGEST_SHARE: usize = 16;

pub struct Cache {
    young: CacheGeneration,
    old: CacheGeneration,
    /// Each generation may take this many bytes.
    budget: usize,
}

#[derive(Default)]
struct CacheGeneration {
    /// Has each key, and then its row.
    log: Vec<u8>,
    index: HashTable<CacheSlot>,
    bytes: usize,
}

#[derive(Clone, Copy)]
struct CacheSlot {
    at: u32,
    key_bytes: u32,
    row_bytes: u32,
}

impl Cache {
    pub fn new(bytes: usize) -> Cache {
        Cache { young: CacheGeneration::default(), old: CacheGeneration::default(), budget: bytes / 2 }
    }

    /// Lends `look` the key's row. If it is not here, `fetch` gives it.
    #[inline]
    pub fn with<T, E>(
        &mut self,
        key: &[u8],
        fetch: impl FnOnce() -> Result<Vec<u8>, E>,
        look: impl FnOnce(&[u8]) -> T,
    ) -> Result<T, E> {
        let hash = xxh3_64(key);
        if let Some(row) = self.young.get(hash, key) {
            return Ok(look(row));
        }
        let row = self.old.get(hash, key).map_or_else(fetch, |row| Ok(row.to_vec()))?;
        let bytes = INDEX_BYTES + key.len() + row.len();
        if bytes <= self.budget / LARGEST_SHARE {
            if self.young.bytes + bytes > self.budget {
                self.old = std::mem::take(&mut self.young);
            }
            self.young.add(hash, key, &row, bytes);
        }
        Ok(look(&row))
    }

    pub fn forget(&mut self, key: &[u8]) {
        let hash = xxh3_64(key);
        for CacheGeneration { log, index, .. } in [&mut self.young, &mut self.old] {
            if let Ok(entry) = index.find_entry(hash, |slot| slot.key(log) == key) {
                entry.remove();
            }
        }
    }
}

impl CacheGeneration {
    #[inline]
    fn get(&self, hash: u64, key: &[u8]) -> Option<&[u8]> {
        let slot = self.index.find(hash, |slot| slot.key(&self.log) == key)?;
        Some(&self.log[slot.at as usize + key.len()..][..slot.row_bytes as usize])
    }

    fn add(&mut self, hash: u64, key: &[u8], row: &[u8], bytes: usize) {
        let slot = CacheSlot { at: self.log.len() as u32, key_bytes: key.len() as u32, row_bytes: row.len() as u32 };
        self.log.extend_from_slice(key);
        self.log.extend_from_slice(row);
        self.index.insert_unique(hash, slot, |slot| xxh3_64(slot.key(&self.log)));
        self.bytes += bytes;
    }
}

impl CacheSlot {
    #[inline]
    fn key<'l>(&self, log: &'l [u8]) -> &'l [u8] {
        &log[self.at as usize..][..self.key_bytes as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it had to be fetched.
    fn ask(cache: &mut Cache, key: u32) -> bool {
        let (key, mut fetched) = (key.to_be_bytes(), false);
        let fetch = || {
            fetched = true;
            Ok::<_, ()>(key.repeat(7))
        };
        assert_eq!(cache.with(&key, fetch, <[u8]>::to_vec), Ok(key.repeat(7)));
        fetched
    }

    #[test]
    fn a_hot_key_stays_while_cold_ones_pass_through_bounded_memory() {
        let mut cache = Cache::new(64 << 10);
        assert!(ask(&mut cache, 0));
        for cold in 1..10_000 {
            assert!(ask(&mut cache, cold) && !ask(&mut cache, 0));
            assert!(cache.young.bytes + cache.old.bytes <= 64 << 10);
        }
        assert!(ask(&mut cache, 1));
        cache.forget(&0u32.to_be_bytes());
        assert!(ask(&mut cache, 0));
    }
}
