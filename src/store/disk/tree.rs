//! A partition's LSM tree, and the thread that compacts a worker's trees.

use std::fs;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, Weak};
use std::thread;

use lsm_tree::compaction::Leveled;
use lsm_tree::config::{BloomConstructionPolicy, FilterPolicy, FilterPolicyEntry, PartitioningPolicy, PinningPolicy};
use lsm_tree::{
    AbstractTree, AnyTree, Cache, Config, DescriptorTable, Guard, InternalValue, KvPair, SeqNo, SequenceNumberCounter,
    ValueType,
};

use super::buffer::BufferedValue;
use super::fault::{self, WithPath, guarded};
use super::inspection;
use crate::base::sync::lock;
use crate::store::StoreError;

const CACHE_BYTES: u64 = 16 << 20;
const OPEN_FILES: usize = 256;
const TABLE_BYTES: u64 = 4 << 20;
/// Fresh tables are merged when there are this many. Each costs every read one look at a filter.
const MERGE_AT: u8 = 8;
/// With this many, the writer waits for the merge.
const STALL_AT: usize = 24;
/// A larger tree would hold up the other trees' merges for too long if it were rewritten at once.
const REWRITE_BYTES: u64 = 512 << 20;
/// Nothing reads an old version of a key.
const LATEST: SeqNo = SeqNo::MAX;
/// The tree's own file, which names its list of tables.
const CURRENT_FILE: &str = "current";

/// All workers share this. It keeps the blocks of merged tables and closed trees until it is full, so one for each
/// worker would make memory creep up, however small the state. A tree's id is unique in the process.
static CACHE: LazyLock<Arc<Cache>> = LazyLock::new(|| Arc::new(Cache::with_capacity_bytes(CACHE_BYTES)));

/// What a worker's trees share.
#[derive(Clone)]
pub struct TreePool {
    files: Arc<DescriptorTable>,
    to_compact: Sender<Weak<Upkeep>>,
}

impl TreePool {
    pub fn start() -> io::Result<TreePool> {
        let (to_compact, queue) = mpsc::channel::<Weak<Upkeep>>();
        let compact = move || queue.iter().filter_map(|upkeep| upkeep.upgrade()).for_each(|upkeep| upkeep.compact());
        thread::Builder::new().name("compactor".to_owned()).spawn(compact)?;
        Ok(TreePool { files: Arc::new(DescriptorTable::new(OPEN_FILES)), to_compact })
    }

    fn config(&self, folder: &Path, versions: SequenceNumberCounter) -> Config {
        // Merged tables have their filters and indexes in small parts in the cache, so that reads slow down
        // gradually once those no longer fit.
        Config::new(folder, versions, SequenceNumberCounter::default())
            .use_cache(CACHE.clone())
            .use_descriptor_table(Some(self.files.clone()))
            // The last level has no filters: what gets past the Bloom filter is mostly there.
            .expect_point_read_hits(true)
            .filter_policy(FilterPolicy::all(FilterPolicyEntry::Bloom(BloomConstructionPolicy::BitsPerKey(10.0))))
            .filter_block_pinning_policy(PinningPolicy::new([true, false]))
            .index_block_pinning_policy(PinningPolicy::new([true, false]))
            .filter_block_partitioning_policy(PartitioningPolicy::new([false, true]))
            .index_block_partitioning_policy(PartitioningPolicy::new([false, true]))
    }
}

pub struct Tree {
    tree: AnyTree,
    last_flush: u64,
    upkeep: Arc<Upkeep>,
    pub pool: TreePool,
}

/// The part that the compaction thread sees.
struct Upkeep {
    folder: PathBuf,
    /// It is locked during a merge, and `None` once closed.
    tree: Mutex<Option<AnyTree>>,
    /// Counts the changes to the list of tables.
    versions: SequenceNumberCounter,
    failure: OnceLock<StoreError>,
}

impl Tree {
    pub fn open(folder: &Path, pool: &TreePool) -> Result<Tree, StoreError> {
        match fs::read(folder.join(CURRENT_FILE)) {
            // The folder is new, or half made, or half removed.
            Err(error) if error.kind() == ErrorKind::NotFound => remove(folder)?,
            current => inspection::check(folder, &current.at(folder)?)?,
        }
        let versions = SequenceNumberCounter::default();
        let tree = guarded(folder, || pool.config(folder, versions.clone()).open())?;
        // Every flush holds a checkpoint, so no merge drops all of the last one.
        let last_flush = tree.get_highest_persisted_seqno().unwrap_or(0);
        let (folder, failure) = (folder.to_owned(), OnceLock::new());
        let upkeep = Arc::new(Upkeep { folder, tree: Mutex::new(Some(tree.clone())), versions, failure });
        Ok(Tree { tree, last_flush, upkeep, pool: pool.clone() })
    }

    /// Flushes are numbered from 1.
    pub fn last_flush(&self) -> u64 {
        self.last_flush
    }

    /// Counts old versions and deletes too.
    pub fn entries(&self) -> usize {
        self.tree.approximate_len()
    }

    /// Fails as the first write or merge that failed did. Nothing may follow that one, or the store would have a hole.
    pub fn health(&self) -> Result<(), StoreError> {
        self.upkeep.failure.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    pub fn fail(&self, error: StoreError) -> StoreError {
        self.upkeep.failure.get_or_init(|| error).clone()
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        guarded(&self.upkeep.folder, || Ok(self.tree.get(key, LATEST)?.map(|value| value.to_vec())))
    }

    pub fn range(&self, range: Range<&[u8]>) -> Result<impl Iterator<Item = Result<KvPair, StoreError>>, StoreError> {
        let folder = &self.upkeep.folder;
        let mut entries = guarded(folder, || Ok(self.tree.range(range, LATEST, None)))?;
        Ok(std::iter::from_fn(move || {
            guarded(folder, || entries.next().map(Guard::into_inner).transpose()).transpose()
        }))
    }

    /// Writes and syncs a table of sorted entries.
    pub fn add<'a>(&mut self, entries: impl Iterator<Item = BufferedValue<'a>>) -> Result<(), StoreError> {
        if self.tree.l0_run_count() >= STALL_AT {
            self.compact();
        }
        self.health()?;
        let flush = self.last_flush + 1;
        let entries = entries.map(|(key, value)| match value {
            Some(value) => Ok(InternalValue::from_components(key, value, flush, ValueType::Value)),
            None => Ok(InternalValue::new_tombstone(key, flush)),
        });
        guarded(&self.upkeep.folder, || {
            let (tables, _) = self.tree.flush_to_tables(entries)?.unwrap_or_default();
            self.tree.register_tables(&tables, None, None, &[], LATEST)
        })?;
        self.last_flush = flush;
        // Were the thread gone, the stall above would do its work.
        let _ = self.pool.to_compact.send(Arc::downgrade(&self.upkeep));
        Ok(())
    }

    /// Merges on this thread.
    pub fn compact(&self) {
        self.upkeep.compact();
    }

    /// Waits for a merge under way. Nothing touches the folder afterwards.
    pub fn close(&self) {
        self.fail(fault::unusable(&self.upkeep.folder, "it could not be cleared"));
        lock(&self.upkeep.tree).take();
        // The tree leaves its files open in the shared table, and has another id when it is next opened.
        for table in self.tree.current_version().iter_tables() {
            self.pool.files.remove_for_table(&(self.tree.id(), table.id()).into());
        }
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.close();
    }
}

impl Upkeep {
    /// Merges until there is nothing to merge.
    fn compact(&self) {
        let tree = lock(&self.tree);
        while let (Some(tree), None) = (&*tree, self.failure.get()) {
            let before = self.versions.get();
            if let Err(error) = guarded(&self.folder, || merge(tree)) {
                self.failure.get_or_init(|| error);
            } else if self.versions.get() == before {
                break;
            }
        }
    }
}

fn merge(tree: &AnyTree) -> lsm_tree::Result<()> {
    // Deletes free nothing until they reach the last level, which takes further writes that may never come.
    if tree.tombstone_count() * 3 > tree.approximate_len() as u64 && tree.disk_space() < REWRITE_BYTES {
        return tree.major_compact(TABLE_BYTES, LATEST);
    }
    tree.compact(Arc::new(Leveled::default().with_l0_threshold(MERGE_AT).with_table_target_size(TABLE_BYTES)), LATEST)
}

/// Removes a store's folder, in an order that leaves it whole or empty after a crash.
pub fn remove(folder: &Path) -> Result<(), StoreError> {
    let _ = fs::remove_file(folder.join(CURRENT_FILE));
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(fault::unusable(folder, error)),
        _ => Ok(()),
    }
}
