//! A table's local store, behind the changes that it has yet to be given.

use std::ops::{Bound, Range};

use crate::store::{Changes, Checkpoint, Key, Store, StoreError};
use crate::stored::table_row::{self, Entry, List};

const BUFFER_BYTES: usize = 4 << 20;
const CHANGE_OVERHEAD: usize = 100;

pub struct Entries {
    pub store: Box<dyn Store>,
    buffer: Changes,
    buffered: usize,
}

impl Entries {
    pub fn new(store: Box<dyn Store>) -> Entries {
        Entries { store, buffer: Changes::new(), buffered: 0 }
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.buffer.get(key).map_or_else(|| self.store.get(key), |value| Ok(value.clone()))
    }

    pub fn first(&self, range: Range<&[u8]>) -> Result<Option<(Key, Vec<u8>)>, StoreError> {
        let mut changes = self.buffer.range::<[u8], _>((Bound::Included(range.start), Bound::Excluded(range.end)));
        let (buffered, mut stored) = (changes.find_map(|(key, value)| Some((key, value.as_ref()?))), None);
        self.store.scan(range.start..buffered.map_or(range.end, |(key, _)| key), &mut |key, value| {
            stored = (!self.buffer.contains_key(key)).then(|| (key.into(), value.to_vec()));
            stored.is_none()
        })?;
        Ok(stored.or_else(|| buffered.map(|(key, value)| (key.clone(), value.clone()))))
    }

    #[inline]
    pub fn set(&mut self, key: Key, value: Option<Vec<u8>>) {
        self.buffered += CHANGE_OVERHEAD + value.as_ref().map_or(0, Vec::len);
        self.buffer.insert(key, value);
    }

    /// In a list by key, puts the `new` entry of this row in place of the `old` one.
    pub fn relist(&mut self, list: List, row_key: &[u8], old: Option<Entry<'_>>, new: Option<Entry<'_>>) {
        for (entry, value) in [(old, None), (new, Some(row_key))] {
            if let Some(place) = entry.and_then(|entry| entry.place_in(list)) {
                self.set(place, value.map(<[u8]>::to_vec));
            }
        }
    }

    /// The newest row that is listed for a key at or before this time, and is still what `current` gives for its own key.
    pub fn find_listed(
        &self,
        list: List,
        (key, time): (&[u8], i64),
        current: impl Fn(&[u8]) -> Result<Option<Vec<u8>>, StoreError>,
    ) -> Result<Vec<u8>, StoreError> {
        let key = table_row::row_key(key);
        let (mut from, end) = (list.at(&key, time), list.end(&key));
        while let Some((place, row_key)) = self.first(&from..&end)? {
            let stored = current(&row_key)?;
            match stored.as_deref().and_then(Entry::read) {
                Some(entry) if entry.place_in(list).as_ref() == Some(&place) => return Ok(entry.row.to_vec()),
                _ => from = Key::join([&place, &[0]]),
            }
        }
        Ok(Vec::new())
    }

    pub fn is_full(&self) -> bool {
        self.buffered >= BUFFER_BYTES
    }

    pub fn has_changes(&self) -> bool {
        !self.buffer.is_empty()
    }

    pub fn save(&mut self, checkpoint: &Checkpoint) -> Result<(), StoreError> {
        self.buffered = 0;
        self.store.apply(std::mem::take(&mut self.buffer), checkpoint)
    }
}
