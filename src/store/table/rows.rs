//! One table's rows, and how far each of its partitions has been read into them.

use std::cell::RefCell;
use std::sync::Arc;

use bumpalo::Bump;

use super::cache::Cache;
use super::key;
use crate::base::record::{NextOffset, Record};
use crate::format::FormatError;
use crate::format::codec::{Catalog, CodecError, Need};
use crate::store::table::Table;
use crate::store::{Changelog, Changes, Checkpoint, Key, MemoryStore, Store, StoreError};
use crate::stored::table_row::{self, Version};

/// In each worker, all of a stage's tables share this.
const CACHE_BYTES: usize = 48 << 20;
const BUFFER_BYTES: usize = 4 << 20;
const CHANGE_OVERHEAD: usize = 100;

pub struct Rows {
    table: Arc<Table>,
    store: Box<dyn Store>,
    /// Its `next` is not used, since each partition has its own.
    checkpoint: Checkpoint,
    /// Each partition has one. Every committed record before it has been taken.
    positions: Vec<NextOffset>,
    /// These are the positions as the store has them.
    saved: Vec<NextOffset>,
    /// What the store lacks.
    buffer: Changes,
    buffered: usize,
    is_changed: bool,
    /// Whether an older row may yet come from another partition, which a delete must then outlast.
    keeps_deletes: bool,
    cache: RefCell<Cache>,
}

/// Why a record has not become a row.
#[derive(Debug)]
pub enum Untaken {
    /// Give it again once the catalog has the answer.
    Need(Need),
    /// No lookup could find it.
    Key(FormatError),
    Store(StoreError),
}

impl Rows {
    /// Opens the stage's table at this index. It keeps what the store has, if `logs`, which are the topic's partitions,
    /// can bring that up to date.
    pub fn open(
        (tables, at): (&[Arc<Table>], usize),
        mut store: Box<dyn Store>,
        logs: &[Changelog],
        now_ms: i64,
    ) -> Result<Rows, StoreError> {
        let table = Arc::clone(&tables[at]);
        let identity = table_row::identity(logs.first().map_or("", |log| &log.topic_id), &table.codecs.key);
        let mut kept = store.checkpoint()?.filter(|kept| kept.topic_id == identity);
        let mut saved = Vec::new();
        for (number, log) in logs.iter().enumerate() {
            let next = store.get(&table_row::position_key(number))?.and_then(|bytes| table_row::read_position(&bytes));
            let next = next.unwrap_or(log.first);
            kept = kept.filter(|kept| log.can_follow(next, kept.at_ms, now_ms));
            saved.push(next);
        }
        if kept.is_none() {
            store.clear()?;
            saved = logs.iter().map(|log| log.first).collect();
        }
        Ok(Rows {
            table,
            store,
            checkpoint: kept.unwrap_or(Checkpoint { topic_id: identity, next: NextOffset(0), at_ms: now_ms }),
            positions: saved.clone(),
            saved,
            buffer: Changes::new(),
            buffered: 0,
            is_changed: false,
            keeps_deletes: true,
            cache: RefCell::new(Cache::new(CACHE_BYTES / tables.len())),
        })
    }

    /// Opens each of the stage's tables empty, for running without a cluster.
    pub fn in_memory(tables: &[Arc<Table>]) -> Vec<Rows> {
        let open = |at| Rows::open((tables, at), Box::<MemoryStore>::default(), &[], 0);
        (0..tables.len()).map(|at| open(at).expect("an empty store is sound")).collect()
    }

    /// The row of a key that is [spelt](super::spell_key), for [`Row::read`](super::Row::read). Empty if there is none.
    #[inline]
    pub fn get<'a>(&self, key: &[u8], arena: &'a Bump) -> Result<&'a [u8], StoreError> {
        let fetch = || {
            let mut row = self.stored(&table_row::row_key(key))?.unwrap_or_default();
            row.drain(..Version::BYTES.min(row.len()));
            Ok(row)
        };
        self.cache.borrow_mut().with(key, fetch, |row| &*arena.alloc_slice_copy(row))
    }

    #[inline]
    fn stored(&self, key: &Key) -> Result<Option<Vec<u8>>, StoreError> {
        self.buffer.get(key).map_or_else(|| self.store.get(key), |row| Ok(row.clone()))
    }

    /// Sets or deletes the row of a record's key, unless another partition has a newer one. Lookups see that at once.
    pub fn put(
        &mut self,
        (partition, record): (i32, &Record<'_>),
        catalog: &Catalog,
        arena: &Bump,
    ) -> Result<(), Untaken> {
        let codec = &self.table.codecs.key;
        let key = match record.key.map(|key| codec.decode(key, record.headers, catalog, arena)).transpose() {
            Ok(key) => key.map_or(Ok(None), |key| key::spell(key.value, codec, arena)).map_err(Untaken::Key)?,
            Err(CodecError::Missing(need)) => return Err(Untaken::Need(need)),
            Err(CodecError::Invalid(error)) => return Err(Untaken::Key(error)),
        };
        let key = key.ok_or_else(|| Untaken::Key(FormatError::new("it is null")))?;
        let (row_key, version) =
            (table_row::row_key(key), Version { timestamp: record.timestamp.unwrap_or(-1), partition });
        // A key's records lie in two partitions once the topic has grown.
        let has_others = self.positions.len() != 1;
        let known = if has_others { self.stored(&row_key).map_err(Untaken::Store)? } else { None };
        if known.as_deref().and_then(Version::read).is_some_and(|known| !version.replaces(known)) {
            return Ok(());
        }
        let row = record.value.map(|value| table_row::row(value, record.headers));
        let row = row.or((has_others && self.keeps_deletes).then(Vec::new)).map(|row| version.before(&row));
        self.buffered += CHANGE_OVERHEAD + row.as_ref().map_or(0, Vec::len);
        self.buffer.insert(row_key, row);
        self.cache.get_mut().forget(key);
        self.is_changed = true;
        if self.buffered >= BUFFER_BYTES { self.save().map_err(Untaken::Store) } else { Ok(()) }
    }

    pub fn positions(&self) -> &[NextOffset] {
        &self.positions
    }

    pub fn pass_to(&mut self, partition: usize, next: NextOffset) {
        if next > self.positions[partition] {
            (self.positions[partition], self.is_changed) = (next, true);
        }
    }

    pub fn add_partition(&mut self, first: NextOffset) {
        self.positions.push(first);
        self.saved.push(first);
        self.keeps_deletes = true;
    }

    /// All partitions have been read to their ends, so until keys move again, a deleted row need leave no trace.
    pub fn note_loaded(&mut self) {
        self.keeps_deletes = false;
    }

    /// Whether it mirrors the topic that has this id.
    pub fn is_of(&self, topic_id: &str) -> bool {
        self.checkpoint.topic_id == table_row::identity(topic_id, &self.table.codecs.key)
    }

    /// Every delete that it has missed was written after this time.
    pub fn current_at_ms(&self) -> i64 {
        self.checkpoint.at_ms
    }

    pub fn set_current_at(&mut self, time_ms: i64) {
        (self.checkpoint.at_ms, self.is_changed) = (time_ms, true);
    }

    /// Rows and positions reach the store together.
    pub fn save(&mut self) -> Result<(), StoreError> {
        if !std::mem::take(&mut self.is_changed) {
            return Ok(());
        }
        let mut changes = std::mem::take(&mut self.buffer);
        for (number, (&next, saved)) in self.positions.iter().zip(&mut self.saved).enumerate() {
            if std::mem::replace(saved, next) != next {
                changes.insert(table_row::position_key(number), Some(table_row::position(next)));
            }
        }
        self.buffered = 0;
        self.store.apply(changes, &self.checkpoint)
    }

    /// Empties its store.
    pub fn discard(mut self) -> Result<(), StoreError> {
        self.store.clear()
    }
}
