//! A store for running without a cluster.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use super::{Changes, Checkpoint, Key, Store, StoreError};

#[derive(Clone, Default)]
pub struct MemoryStore {
    entries: BTreeMap<Key, Vec<u8>>,
    checkpoint: Option<Checkpoint>,
}

impl Store for MemoryStore {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.entries.get(key).cloned())
    }

    fn scan(&self, range: Range<&[u8]>, visit: &mut dyn FnMut(&[u8], &[u8]) -> bool) -> Result<(), StoreError> {
        let bounds = (Bound::Included(range.start), Bound::Excluded(range.end));
        self.entries.range::<[u8], _>(bounds).all(|(key, value)| visit(key, value));
        Ok(())
    }

    fn checkpoint(&self) -> Result<Option<Checkpoint>, StoreError> {
        Ok(self.checkpoint.clone())
    }

    fn apply(&mut self, changes: Changes, checkpoint: &Checkpoint) -> Result<(), StoreError> {
        for (key, value) in changes {
            match value {
                Some(value) => self.entries.insert(key, value),
                None => self.entries.remove(&key),
            };
        }
        self.checkpoint = Some(checkpoint.clone());
        Ok(())
    }

    fn clear(&mut self) -> Result<(), StoreError> {
        *self = MemoryStore::default();
        Ok(())
    }
}
