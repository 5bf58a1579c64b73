//! A worker's local stores. They outlive its processes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::agenda::Pid;
use crate::store::{Changes, Checkpoint, MemoryStore, Store, StoreError};

/// A task's store has the number of its source's log, and the table's has this.
pub const TABLE_STORE: usize = usize::MAX;

#[derive(Clone, Default)]
pub struct Disk(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    user: Option<Pid>,
    /// Each open store has a clone.
    handle: Arc<()>,
    trouble: Option<Trouble>,
    stores: BTreeMap<usize, MemoryStore>,
    synced: BTreeMap<usize, MemoryStore>,
    changed: BTreeSet<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trouble {
    /// Until it is wiped.
    Damaged,
    /// Until the next start.
    Full,
}

impl Disk {
    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn mount(&self, pid: Pid) {
        let mut contents = self.contents();
        (contents.user, contents.handle) = (Some(pid), Arc::default());
        contents.trouble.take_if(|trouble| *trouble == Trouble::Full);
    }

    pub fn unmount(&self) {
        self.contents().user = None;
    }

    pub fn store(&self, pid: Pid, number: usize) -> Box<dyn Store> {
        Box::new(Local { disk: self.clone(), pid, number, _handle: Arc::clone(&self.contents().handle) })
    }

    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.contents().handle) > 1
    }

    pub fn trouble(&self) -> Option<Trouble> {
        self.contents().trouble
    }

    pub fn spoil(&self, trouble: Trouble) {
        self.contents().trouble.get_or_insert(trouble);
    }

    pub fn wipe(&self) {
        let contents = &mut *self.contents();
        (contents.stores, contents.synced, contents.trouble) = Default::default();
    }

    pub fn sync(&self) {
        let contents = &mut *self.contents();
        contents.synced.clone_from(&contents.stores);
    }

    pub fn lose_unsynced(&self) {
        let contents = &mut *self.contents();
        contents.stores.clone_from(&contents.synced);
    }

    /// The partitions whose stores were written since the last call.
    pub fn take_changed(&self) -> BTreeSet<usize> {
        std::mem::take(&mut self.contents().changed)
    }

    pub fn inspect<T>(&self, number: usize, look: impl FnOnce(&MemoryStore) -> T) -> Option<T> {
        self.contents().stores.get(&number).map(look)
    }
}

struct Local {
    disk: Disk,
    pid: Pid,
    number: usize,
    _handle: Arc<()>,
}

impl Local {
    fn reach<T>(
        &self,
        writes: bool,
        work: impl FnOnce(&mut MemoryStore) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let mut contents = self.disk.contents();
        match contents.trouble {
            _ if contents.user != Some(self.pid) => return Err(StoreError::Unusable("the process is dead".into())),
            Some(Trouble::Damaged) => return Err(StoreError::Damaged("a checksum is wrong".into())),
            Some(Trouble::Full) if writes => return Err(StoreError::Unusable("the disk is full".into())),
            _ if writes => _ = contents.changed.insert(self.number),
            _ => {}
        }
        work(contents.stores.entry(self.number).or_default())
    }
}

impl Store for Local {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.reach(false, |store| store.get(key))
    }

    fn scan(&self, range: Range<&[u8]>, visit: &mut dyn FnMut(&[u8], &[u8]) -> bool) -> Result<(), StoreError> {
        self.reach(false, |store| store.scan(range, visit))
    }

    fn checkpoint(&self) -> Result<Option<Checkpoint>, StoreError> {
        self.reach(false, |store| store.checkpoint())
    }

    fn apply(&mut self, changes: Changes, checkpoint: &Checkpoint) -> Result<(), StoreError> {
        self.reach(true, |store| store.apply(changes, checkpoint))
    }

    fn clear(&mut self) -> Result<(), StoreError> {
        self.reach(true, MemoryStore::clear)
    }
}
