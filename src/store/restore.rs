//! Brings a local store up to the end of its changelog.

use super::{Changes, Checkpoint, State, Store, StoreError};
use crate::base::record::{NextOffset, Record};
use crate::stored::changelog::{self, UnreadableChange};

/// The worker's other partitions wait while this much is stored.
const BUFFER_BYTES: usize = 1 << 20;
const CHANGE_OVERHEAD: usize = 100;

/// A changelog partition, as it was once the task's offset was stable.
#[derive(Clone, Debug)]
pub struct Changelog {
    pub topic_id: String,
    pub first: NextOffset,
    /// Its true end. Committed records can lie behind a transaction that is still open.
    pub end: NextOffset,
    /// `delete.retention.ms`.
    pub deletes_kept_ms: i64,
}

impl Changelog {
    /// Whether reading on from `next` brings a store up to date that has missed no delete from before `at_ms`.
    pub fn can_follow(&self, next: NextOffset, at_ms: i64, now_ms: i64) -> bool {
        // Compaction may have removed a delete that an older store has missed.
        let recent = next == self.end || now_ms - at_ms < self.deletes_kept_ms / 2;
        (self.first..=self.end).contains(&next) && recent
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Record(#[from] UnreadableChange),
}

pub struct Restore {
    store: Box<dyn Store>,
    checkpoint: Checkpoint,
    pub from: NextOffset,
    pub end: NextOffset,
    buffer: Changes,
    buffered: usize,
}

impl Restore {
    /// Keeps what the store has, if the changelog can bring that up to date.
    pub fn begin(mut store: Box<dyn Store>, log: Changelog, now_ms: i64) -> Result<Restore, StoreError> {
        let usable = |kept: &Checkpoint| kept.topic_id == log.topic_id && log.can_follow(kept.next, kept.at_ms, now_ms);
        let checkpoint = match store.checkpoint()?.filter(usable) {
            Some(checkpoint) => checkpoint,
            None => {
                store.clear()?;
                Checkpoint { topic_id: log.topic_id, next: log.first, at_ms: now_ms }
            }
        };
        Ok(Restore { store, from: checkpoint.next, checkpoint, end: log.end, buffer: Changes::new(), buffered: 0 })
    }

    pub fn position(&self) -> NextOffset {
        self.checkpoint.next
    }

    pub fn is_done(&self) -> bool {
        self.position() >= self.end
    }

    pub fn take(&mut self, record: &Record<'_>) -> Result<(), RestoreError> {
        if record.offset < self.position().0 {
            return Ok(());
        }
        let (key, value) = changelog::decode(record.key, record.value)?;
        self.buffered += CHANGE_OVERHEAD + value.as_ref().map_or(0, Vec::len);
        self.buffer.insert(key, value);
        self.pass_to(NextOffset(record.offset + 1));
        if self.buffered >= BUFFER_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    pub fn pass_to(&mut self, next: NextOffset) {
        self.checkpoint.next = self.checkpoint.next.max(next);
    }

    fn flush(&mut self) -> Result<(), StoreError> {
        self.buffered = 0;
        self.store.apply(std::mem::take(&mut self.buffer), &self.checkpoint)
    }

    pub fn finish(mut self, now_ms: i64) -> Result<State, StoreError> {
        assert!(self.is_done(), "a task would start on stale state");
        self.checkpoint.at_ms = now_ms;
        self.flush()?;
        Ok(State::new(self.store, self.checkpoint))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::MemoryStore;

    /// Where restoring begins, and whether the store's contents were kept.
    fn begin(topic_id: &str, next: i64, age_ms: i64) -> (i64, bool) {
        let mut store = Box::<MemoryStore>::default();
        let checkpoint = Checkpoint { topic_id: topic_id.into(), next: NextOffset(next), at_ms: 10_000 - age_ms };
        store.apply(Changes::from([(b"k"[..].into(), Some(Vec::new()))]), &checkpoint).unwrap();
        let log = Changelog { topic_id: "id".into(), first: NextOffset(2), end: NextOffset(9), deletes_kept_ms: 1000 };
        let restore = Restore::begin(store, log, 10_000).unwrap();
        (restore.from.0, restore.store.get(b"k").unwrap().is_some())
    }

    #[test]
    fn only_the_tail_is_read_unless_the_store_cannot_be_trusted() {
        assert_eq!(begin("id", 5, 499), (5, true));
        assert_eq!(begin("id", 9, 9000), (9, true));
        for (topic_id, next, age_ms) in [("id", 5, 500), ("other", 5, 0), ("id", 10, 0), ("id", 1, 0)] {
            assert_eq!(begin(topic_id, next, age_ms), (2, false));
        }
    }
}
