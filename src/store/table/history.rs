//! The versions of a table's rows, for `as_of`. They lie in the local store, each row's from the newest to the oldest.
//!
//! A row's last version before the history stays, even if it is a delete. An older version that arrives out of order
//! would else take its place.

use super::entries::Entries;
use crate::store::{Key, StoreError};
use crate::stored::table_row::{self, Entry, List, NEWEST_KEY, VERSIONS, Version};

/// A row that is dated further ahead of the clock does not count as the newest, or it would end all history at once.
const MAX_AHEAD_MS: i64 = 3600 * 1000;
/// A step of the sweep looks at this many versions, and at two more for each that has been added since the last.
const SWEEP_STEP: usize = 1024;
/// A sweep begins whenever the newest row has moved on by this share of the history.
const SWEEPS_PER_HISTORY: i64 = 8;

pub struct History {
    span_ms: i64,
    newest: i64,
    pub clock_ms: i64,
    sweep: Option<Sweep>,
    /// The history began here when the last sweep did.
    swept_to: i64,
    added: usize,
}

struct Sweep {
    next: Key,
    /// The rest of this row's versions are of no more use.
    passed_row: Vec<u8>,
}

impl History {
    pub fn open(span_ms: i64, entries: &Entries) -> Result<History, StoreError> {
        let newest = entries.get(NEWEST_KEY)?.and_then(|it| it.try_into().ok()).map_or(i64::MIN, i64::from_be_bytes);
        Ok(History { span_ms, newest, clock_ms: i64::MAX, sweep: None, swept_to: i64::MIN, added: 0 })
    }

    /// The earliest time for which every row is known.
    pub fn start(&self) -> i64 {
        self.newest.saturating_sub(self.span_ms)
    }

    /// Adds a version, whose record has the timestamp `written`. Of two with one time, the later record counts.
    pub fn add(
        &mut self,
        entries: &mut Entries,
        (row_key, entry): (&[u8], Entry<'_>),
        written: Option<i64>,
    ) -> Result<(), StoreError> {
        let time = entry.version.timestamp;
        let key = List::Versions.at(row_key, time);
        let known = entries.get(&key)?;
        if known.as_deref().and_then(Version::read).is_none_or(|known| entry.version.replaces(known)) {
            entries.relist(List::VersionsByKey, row_key, known.as_deref().and_then(Entry::read), Some(entry));
            entries.set(key, Some(entry.encode()));
            self.added += 1;
        }
        // A row that is announced ahead of its time moves the history only to when it was written.
        let reached = time.min(written.unwrap_or(time));
        if reached > self.newest && reached <= self.clock_ms.saturating_add(MAX_AHEAD_MS) {
            self.newest = reached;
            entries.set(NEWEST_KEY.into(), Some(reached.to_be_bytes().to_vec()));
        }
        Ok(())
    }

    /// Takes a step towards freeing the versions that no time of the history leads to. `entries` must be saved.
    pub fn sweep(&mut self, entries: &mut Entries) -> Result<(), StoreError> {
        let (start, mut left) = (self.start(), SWEEP_STEP + 2 * std::mem::take(&mut self.added));
        if self.sweep.is_none() && start > self.swept_to.saturating_add(self.span_ms / SWEEPS_PER_HISTORY) {
            (self.sweep, self.swept_to) = (Some(Sweep { next: VERSIONS.start.into(), passed_row: Vec::new() }), start);
        }
        let Some(Sweep { next, mut passed_row }) = self.sweep.take() else { return Ok(()) };
        let mut freed = Vec::new();
        entries.store.scan(&next..VERSIONS.end, &mut |key, stored| {
            if left == 0 {
                self.sweep = Some(Sweep { next: key.into(), passed_row: std::mem::take(&mut passed_row) });
                return false;
            }
            match table_row::split_version_key(key) {
                Some((row, _)) if row == passed_row => {
                    freed.push(key.into());
                    freed.extend(Entry::read(stored).and_then(|entry| entry.place_in(List::VersionsByKey)));
                }
                Some((row, time)) if time <= start => passed_row = row.to_vec(),
                _ => {}
            }
            left -= 1;
            true
        })?;
        freed.into_iter().for_each(|key| entries.set(key, None));
        Ok(())
    }
}

/// The row that a spelt key had at this time, which is empty if there was none. `has_key` is the table's.
pub fn row_at(entries: &Entries, key: &[u8], time: i64, has_key: bool) -> Result<Vec<u8>, StoreError> {
    let version = |row_key: &[u8]| {
        let first = entries.first(&List::Versions.at(row_key, time)..&List::Versions.end(row_key))?;
        Ok(first.map(|(_, stored)| stored))
    };
    if has_key {
        return entries.find_listed(List::VersionsByKey, (key, time), version);
    }
    let stored = version(&table_row::row_key(key))?;
    Ok(stored.as_deref().and_then(Entry::read).map(|entry| entry.row.to_vec()).unwrap_or_default())
}
