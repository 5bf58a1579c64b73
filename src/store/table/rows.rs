//! One table's rows, and how far each of its partitions has been read into them.

use std::cell::RefCell;
use std::sync::Arc;

use bumpalo::Bump;

use super::cache::Cache;
use super::entries::Entries;
use super::expressions::{Evaluated, spell_result};
use super::history::{self, History};
use super::key;
use super::key_kind::KeyKind;
use super::single_fields::SingleFields;
use crate::base::record::{NextOffset, Record};
use crate::format::codec::{Catalog, CodecError, Need};
use crate::format::{Format, FormatError, Layout};
use crate::store::table::Table;
use crate::store::{Changelog, Checkpoint, MemoryStore, Store, StoreError};
use crate::stored::table_row::{self, Entry, List, Version};

/// In each worker, all of a stage's tables share this.
const CACHE_BYTES: usize = 48 << 20;

pub struct Rows {
    table: Arc<Table>,
    entries: Entries,
    history: Option<History>,
    single_fields: SingleFields,
    key_kind: KeyKind,
    /// Its `next` is not used, since each partition has its own.
    checkpoint: Checkpoint,
    /// Each partition has one. Every committed record before it has been taken.
    positions: Vec<NextOffset>,
    /// These are the positions as the store has them.
    saved: Vec<NextOffset>,
    /// This many records have been put. A dry run has no positions, and orders its records by this.
    count: i64,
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
        let identity = table.identity(logs.first().map_or("", |log| &log.topic_id));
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
        let entries = Entries::new(store);
        Ok(Rows {
            history: table.keeps_versions.then(|| History::open(table.history_ms, &entries)).transpose()?,
            single_fields: SingleFields::open(&entries)?,
            key_kind: KeyKind::open(&entries, kept.is_none() || saved.iter().all(|next| next.0 == 0))?,
            table,
            entries,
            checkpoint: kept.unwrap_or(Checkpoint { topic_id: identity, next: NextOffset(0), at_ms: now_ms }),
            positions: saved.clone(),
            saved,
            count: 0,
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

    /// The row of a key that is [spelt](Table::spell), for [`Row::read`](super::Row::read). Empty if there is none.
    #[inline]
    pub fn get<'a>(&self, key: &[u8], arena: &'a Bump) -> Result<&'a [u8], StoreError> {
        let fetch = || self.single_fields.find(key, |key| self.latest(key));
        self.cache.borrow_mut().with(key, fetch, |row| &*arena.alloc_slice_copy(row))
    }

    /// Says why no row can ever have this spelt key.
    #[inline]
    pub fn misfit(&self, key: &[u8]) -> Option<String> {
        let why = self.key_kind.misfit(key)?;
        Some(format!("the key can never fit `{}`, whose keys are all {why}", self.table.name))
    }

    fn latest(&self, key: &[u8]) -> Result<Vec<u8>, StoreError> {
        if self.table.has_key() {
            return self.entries.find_listed(List::RowsByKey, (key, i64::MAX), |row_key| self.entries.get(row_key));
        }
        let mut row = self.entries.get(&table_row::row_key(key))?.unwrap_or_default();
        row.drain(..Version::BYTES.min(row.len()));
        Ok(row)
    }

    /// The row as it was at this time. `None` if the table has no history that far back.
    pub fn get_as_of<'a>(&self, key: &[u8], time: i64, arena: &'a Bump) -> Result<Option<&'a [u8]>, StoreError> {
        if self.history.as_ref().is_none_or(|history| time < history.start()) {
            return Ok(None);
        }
        let row =
            self.single_fields.find(key, |key| history::row_at(&self.entries, key, time, self.table.has_key()))?;
        Ok(Some(arena.alloc_slice_copy(&row)))
    }

    /// Sets or deletes the row of a record's key, unless another partition has a newer one. Lookups see that at once.
    pub fn put(
        &mut self,
        (partition, record): (i32, &Record<'_>),
        catalog: &Catalog,
        arena: &Bump,
    ) -> Result<(), Untaken> {
        let table = Arc::clone(&self.table);
        let (codec, null) = (&table.codecs.key, || Untaken::Key(FormatError::new("it is null")));
        let own_key = match codec.decode(record.key.ok_or_else(null)?, record.headers, catalog, arena) {
            Ok(key) => key.value,
            Err(CodecError::Missing(need)) => return Err(Untaken::Need(need)),
            Err(CodecError::Invalid(error)) => return Err(Untaken::Key(error)),
        };
        let key = key::spell(own_key, codec, arena).map_err(Untaken::Key)?.ok_or_else(null)?;
        let Evaluated { key: result, time } = table.evaluate(own_key, record, catalog, arena).map_err(Untaken::Need)?;
        // A row that cannot be found replaces the one before it all the same, as it does in compaction.
        let found_by = result.map(|result| spell_result(result?, arena)).transpose();
        let row = record.value.map(|value| table_row::row(value, record.headers)).unwrap_or_default();
        self.count += 1;
        let entry = Entry {
            version: Version { timestamp: record.timestamp.unwrap_or(-1), partition },
            offset: if self.positions.is_empty() { self.count } else { record.offset },
            found_by: found_by.as_ref().ok().copied().flatten(),
            row: &row,
        };
        if let Some(history) = &mut self.history {
            // If it were left out, the version before it would be found in silence.
            let untimed = Entry { row: &[table_row::UNTIMED], ..entry };
            let timed = time.map(|timestamp| Entry { version: Version { timestamp, partition }, ..entry });
            let version = (&*table_row::row_key(key), timed.unwrap_or(untimed));
            history.add(&mut self.entries, version, record.timestamp).map_err(Untaken::Store)?;
        }
        self.set_latest(key, entry, arena).map_err(Untaken::Store)?;
        self.is_changed = true;
        if self.entries.is_full() {
            self.save().map_err(Untaken::Store)?;
        }
        found_by.map(drop).map_err(Untaken::Key)
    }

    fn set_latest(&mut self, key: &[u8], entry: Entry<'_>, arena: &Bump) -> Result<(), StoreError> {
        let (row_key, has_key) = (table_row::row_key(key), self.table.has_key());
        // A key's records lie in two partitions once the topic has grown.
        let has_others = self.positions.len() != 1;
        let known = if has_others || has_key { self.entries.get(&row_key)? } else { None };
        let old = known.as_deref().filter(|_| has_key).and_then(Entry::read);
        let changed = if has_key { [old.and_then(|old| old.found_by), entry.found_by] } else { [Some(key), None] };
        let has_fields = has_key || !self.table.codecs.key.layout.traits().is_scalar;
        for key in changed.into_iter().flatten() {
            let field = if has_fields { self.single_fields.note(&mut self.entries, key, arena) } else { None };
            let is_open = field.is_some() || has_key || self.table.codecs.key.layout == Layout::Plain(Format::Bytes);
            self.key_kind.note(&mut self.entries, key, is_open);
            field.into_iter().chain([key]).for_each(|key| self.cache.get_mut().forget(key));
        }
        if known.as_deref().and_then(Version::read).is_some_and(|known| !entry.version.replaces(known)) {
            return Ok(());
        }
        self.entries.relist(List::RowsByKey, &row_key, old, Some(entry));
        let is_kept = !entry.row.is_empty() || has_others && self.keeps_deletes;
        let stored = is_kept.then(|| if has_key { entry.encode() } else { entry.version.before(entry.row) });
        self.entries.set(row_key, stored);
        Ok(())
    }

    /// Without a clock, no row counts as dated too far ahead.
    pub fn set_clock(&mut self, now_ms: i64) {
        self.history.iter_mut().for_each(|history| history.clock_ms = now_ms);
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
        self.checkpoint.topic_id == self.table.identity(topic_id)
    }

    /// Every delete that it has missed was written after this time.
    pub fn current_at_ms(&self) -> i64 {
        self.checkpoint.at_ms
    }

    pub fn set_current_at(&mut self, time_ms: i64) {
        (self.checkpoint.at_ms, self.is_changed) = (time_ms, true);
    }

    /// Rows and positions reach the store together. Each call also frees some old versions, which the next one stores.
    pub fn save(&mut self) -> Result<(), StoreError> {
        if std::mem::take(&mut self.is_changed) || self.entries.has_changes() {
            for (number, (&next, saved)) in self.positions.iter().zip(&mut self.saved).enumerate() {
                if std::mem::replace(saved, next) != next {
                    self.entries.set(table_row::position_key(number), Some(table_row::position(next)));
                }
            }
            self.entries.save(&self.checkpoint)?;
        }
        self.history.as_mut().map_or(Ok(()), |history| history.sweep(&mut self.entries))
    }

    /// Empties its store.
    pub fn discard(mut self) -> Result<(), StoreError> {
        self.entries.store.clear()
    }
}
