//! A worker's stores on disk, each in a folder `<topic>/<partition>`.
//!
//! A store is a Bloom filter, and a write buffer with its journal, in front of an LSM tree. The stores share fixed
//! budgets for filters and buffers, and one compaction thread, so memory depends on neither their number nor
//! their size. All workers share one block cache.

mod bloom_filter;
pub mod buffer;
mod fault;
mod inspection;
pub mod journal;
mod local_store;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use self::fault::WithPath;
use self::local_store::LocalStore;
use self::tree::TreePool;
use super::{Changes, Checkpoint, Store, StoreError};
use crate::base::record::Partition;
use crate::base::sync::lock;

/// All the write buffers share this. It also bounds the journals, and so the time to open.
const BUFFER_BYTES: usize = 20 << 20;
/// The stores have equal shares of this. The filters work well up to 25 million keys, and are given up
/// from about 70 million.
const BLOOM_FILTER_BYTES: usize = 24 << 20;
/// No topic can have this name.
const LOCK_FILE: &str = "@lock";

pub struct Disk(Arc<Shared>);

struct Shared {
    folder: PathBuf,
    open: Mutex<HashMap<Partition, Weak<Mutex<LocalStore>>>>,
    buffered: Arc<AtomicUsize>,
    budget: usize,
    pool: TreePool,
    _lock: File,
}

impl Disk {
    /// This reads no store yet: damage shows when one is opened or used.
    pub fn open(folder: &Path) -> Result<Disk, StoreError> {
        Disk::with_budget(folder, BUFFER_BYTES)
    }

    fn with_budget(folder: &Path, budget: usize) -> Result<Disk, StoreError> {
        let unusable = |error| fault::unusable(folder, error);
        fs::create_dir_all(folder).map_err(unusable)?;
        let lock = File::create(folder.join(LOCK_FILE)).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => fault::unusable(folder, "another process is using it"),
            TryLockError::Error(error) => unusable(error),
        })?;
        let pool = TreePool::start().map_err(unusable)?;
        let (open, buffered) = Default::default();
        Ok(Disk(Arc::new(Shared { folder: folder.to_owned(), open, buffered, budget, pool, _lock: lock })))
    }

    /// Dropping it closes its files and frees its memory.
    pub fn store(&self, partition: &Partition) -> Result<Box<dyn Store>, StoreError> {
        let mut open = lock(&self.0.open);
        open.retain(|_, store| store.strong_count() > 0);
        let store = match open.get(partition).and_then(Weak::upgrade) {
            Some(store) => store,
            None => Arc::new(Mutex::new(self.0.read(partition)?)),
        };
        open.insert(partition.clone(), Arc::downgrade(&store));
        Ok(Box::new(DiskStore { store, disk: self.0.clone() }))
    }

    /// The `Disk` and its stores must have been dropped.
    pub fn destroy(folder: &Path) -> Result<(), StoreError> {
        if !folder.try_exists().at(folder)? {
            return Ok(());
        }
        for partition in partitions_in(folder)? {
            tree::remove(&folder_of(folder, &partition))?;
        }
        fs::remove_dir_all(folder).map_err(|error| fault::unusable(folder, error))
    }

    /// Removes the stores that are neither open nor in `keep`, unless their checkpoint is from `older_than_ms` on.
    pub fn discard_stale(&self, older_than_ms: i64, keep: &[Partition]) -> Result<(), StoreError> {
        let open = lock(&self.0.open);
        for partition in partitions_in(&self.0.folder)? {
            if keep.contains(&partition) || open.get(&partition).is_some_and(|store| store.strong_count() > 0) {
                continue;
            }
            match self.0.read(&partition).and_then(|store| store.checkpoint()) {
                Ok(Some(checkpoint)) if checkpoint.at_ms >= older_than_ms => {}
                Ok(_) | Err(StoreError::Damaged(_)) => tree::remove(&folder_of(&self.0.folder, &partition))?,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl Shared {
    fn read(&self, partition: &Partition) -> Result<LocalStore, StoreError> {
        LocalStore::open(&folder_of(&self.folder, partition), &self.pool, self.buffered.clone())
    }

    /// Flushing the largest buffer staggers them, which makes each table twice as large as equal shares would.
    fn keep_to_budget(&self) {
        while self.buffered.load(Relaxed) > self.budget {
            let open = lock(&self.open);
            let largest = open.values().filter_map(Weak::upgrade).max_by_key(|store| lock(store).buffered());
            let Some(largest) = largest else { break };
            lock(&largest).flush();
            self.flush_closed(|partition| open.get(partition).is_some_and(|store| store.strong_count() > 0));
        }
    }

    /// The journals of partitions that have moved away would add up. A store's trouble shows when it is next opened.
    fn flush_closed(&self, is_open: impl Fn(&Partition) -> bool) {
        let closed = partitions_in(&self.folder).into_iter().flatten().filter(|partition| !is_open(partition));
        let journalled = closed.filter(|partition| LocalStore::has_journal(&folder_of(&self.folder, partition)));
        for mut store in journalled.flat_map(|partition| self.read(&partition)).filter(|it| it.buffered() > 0) {
            store.flush();
        }
    }
}

struct DiskStore {
    /// It is locked because another store's write may flush it.
    store: Arc<Mutex<LocalStore>>,
    disk: Arc<Shared>,
}

impl Store for DiskStore {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        lock(&self.store).get(key)
    }

    fn scan(&self, range: Range<&[u8]>, visit: &mut dyn FnMut(&[u8], &[u8]) -> bool) -> Result<(), StoreError> {
        lock(&self.store).scan(range, visit)
    }

    fn checkpoint(&self) -> Result<Option<Checkpoint>, StoreError> {
        lock(&self.store).checkpoint()
    }

    fn apply(&mut self, changes: Changes, checkpoint: &Checkpoint) -> Result<(), StoreError> {
        let count = changes.len();
        lock(&self.store).apply(changes, checkpoint)?;
        self.disk.keep_to_budget();
        let stores = lock(&self.disk.open).values().filter(|store| store.strong_count() > 0).count();
        let mut store = lock(&self.store);
        store.tables.health()?;
        store.tend_filter(count, BLOOM_FILTER_BYTES / stores)
    }

    fn clear(&mut self) -> Result<(), StoreError> {
        lock(&self.store).clear()
    }
}

/// There are two levels, since a topic's name alone nearly fills a file name.
fn folder_of(root: &Path, partition: &Partition) -> PathBuf {
    root.join(&*partition.topic).join(partition.number.to_string())
}

fn partitions_in(root: &Path) -> Result<Vec<Partition>, StoreError> {
    let mut partitions = Vec::new();
    for topic in names_in(root)? {
        let numbers = names_in(&root.join(&topic))?;
        partitions.extend(numbers.iter().filter_map(|number| Some(Partition::new(&topic, number.parse().ok()?))));
    }
    Ok(partitions)
}

fn names_in(folder: &Path) -> Result<Vec<String>, StoreError> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotADirectory => Ok(Vec::new()),
        entries => entries.at(folder)?.map(|entry| Ok(entry.at(folder)?.file_name().display().to_string())).collect(),
    }
}
