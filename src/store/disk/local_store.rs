//! One partition's store: its buffer and journal in front of its tables.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::bloom_filter::BloomFilter;
use super::buffer::{self, Buffer};
use super::fault::{self, WithPath};
use super::journal::Journal;
use super::tree::{self, Tree, TreePool};
use crate::store::{Changes, Checkpoint, StoreError};
use crate::stored::checkpoint;

const JOURNAL_FILE: &str = "journal";

pub struct LocalStore {
    folder: PathBuf,
    filter: BloomFilter,
    buffer: Buffer,
    journal: Journal,
    pub tables: Tree,
    /// The bytes in all of the worker's buffers.
    total: Arc<AtomicUsize>,
}

impl LocalStore {
    pub fn open(folder: &Path, pool: &TreePool, total: Arc<AtomicUsize>) -> Result<LocalStore, StoreError> {
        let tables = Tree::open(folder, pool)?;
        let mut buffer = Buffer::default();
        let journal = Journal::open(&folder.join(JOURNAL_FILE), tables.last_flush(), |batch| buffer.add(batch));
        let journal = journal.at(folder)?;
        total.fetch_add(buffer.bytes(), Relaxed);
        let store =
            LocalStore { folder: folder.to_owned(), filter: BloomFilter::default(), buffer, journal, tables, total };
        // Another version's store must not be read at all.
        store.checkpoint()?;
        Ok(store)
    }

    /// Answers without opening the store.
    pub fn has_journal(folder: &Path) -> bool {
        folder.join(JOURNAL_FILE).metadata().is_ok_and(|journal| journal.len() > 0)
    }

    pub fn buffered(&self) -> usize {
        self.buffer.bytes()
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        if self.filter.rules_out(key) { self.tables.health().map(|()| None) } else { self.look_up(key) }
    }

    fn look_up(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.tables.health()?;
        match self.buffer.get(key) {
            Some((_, value)) => Ok(value.map(<[u8]>::to_vec)),
            None => self.tables.get(key),
        }
    }

    pub fn scan(&self, range: Range<&[u8]>, visit: &mut dyn FnMut(&[u8], &[u8]) -> bool) -> Result<(), StoreError> {
        self.tables.health()?;
        if range.is_empty() {
            return Ok(());
        }
        let mut show =
            |key: &[u8], value: Option<&[u8]>| key == checkpoint::KEY || value.is_none_or(|it| visit(key, it));
        let mut newer = self.buffer.from(range.start).take_while(|(key, _)| *key < range.end).peekable();
        for stored in self.tables.range(range.clone())? {
            let (key, value) = stored?;
            while let Some((key, value)) = newer.next_if(|(own, _)| **own < *key) {
                if !show(key, value) {
                    return Ok(());
                }
            }
            let value = newer.next_if(|(own, _)| **own == *key).map_or(Some(&*value), |(_, value)| value);
            if !show(&key, value) {
                return Ok(());
            }
        }
        newer.all(|(key, value)| show(key, value));
        Ok(())
    }

    pub fn checkpoint(&self) -> Result<Option<Checkpoint>, StoreError> {
        let stored = self.look_up(checkpoint::KEY)?;
        stored.map(|bytes| checkpoint::decode(&bytes).map_err(|cause| fault::damaged(&self.folder, cause))).transpose()
    }

    pub fn apply(&mut self, changes: Changes, checkpoint: &Checkpoint) -> Result<(), StoreError> {
        self.tables.health()?;
        let mut batch = Vec::new();
        for (key, value) in changes {
            assert!(!key.is_empty() && *key < *checkpoint::KEY, "every key sorts before the checkpoint's");
            buffer::write(&mut batch, (&key, value.as_deref()));
            if value.is_some() {
                self.filter.add(&key);
            }
        }
        buffer::write(&mut batch, (checkpoint::KEY, Some(&checkpoint::encode(checkpoint))));
        self.journal.append(&batch).at(&self.folder).map_err(|error| self.tables.fail(error))?;
        let before = self.buffer.bytes();
        self.buffer.add(&batch);
        self.total.fetch_add(self.buffer.bytes() - before, Relaxed);
        Ok(())
    }

    /// Takes the Bloom filter as far as `changes` changes have earned.
    pub fn tend_filter(&mut self, changes: usize, max_bytes: usize) -> Result<(), StoreError> {
        self.filter.fit(max_bytes, || self.tables.entries() + self.buffer.keys());
        let Some((from, mut left)) = self.filter.next_step(changes) else { return Ok(()) };
        let (mut filter, mut next) = (std::mem::take(&mut self.filter), None);
        self.scan(&from..checkpoint::KEY, &mut |key, _| {
            filter.add(key);
            left -= 1;
            next = (left == 0).then(|| key.to_vec());
            left > 0
        })?;
        filter.scanned_to(next);
        self.filter = filter;
        Ok(())
    }

    /// Empties the buffer. A failure is kept for this store's own user, who may not be the caller.
    pub fn flush(&mut self) {
        let buffer = std::mem::take(&mut self.buffer);
        self.total.fetch_sub(buffer.bytes(), Relaxed);
        let added = self.tables.add(buffer.from(&[]));
        if let Err(error) = added.and_then(|()| self.journal.restart(self.tables.last_flush()).at(&self.folder)) {
            self.tables.fail(error);
        }
    }

    pub fn clear(&mut self) -> Result<(), StoreError> {
        self.tables.close();
        tree::remove(&self.folder)?;
        *self = LocalStore::open(&self.folder, &self.tables.pool, self.total.clone())?;
        Ok(())
    }
}

impl Drop for LocalStore {
    fn drop(&mut self) {
        self.total.fetch_sub(self.buffer.bytes(), Relaxed);
    }
}
