//! Writes are visible to their task at once, and reach the local store only after Kafka has committed them.
//! The store is thus never ahead of the changelog, and survives a crash.

use std::collections::BTreeSet;
use std::ops::{Bound, Range};

use super::{Changes, Checkpoint, Key, Store, StoreError};
use crate::base::record::NextOffset;
use crate::stored::changelog;

/// Under the smallest size limit that a changelog is created with.
const CHUNK_BYTES: usize = 60_000;
/// What a change takes besides its key and value.
const CHANGE_OVERHEAD: usize = 64;

pub struct State {
    store: Box<dyn Store>,
    checkpoint: Checkpoint,
    /// For the next transaction. A key's changes within it become one.
    open: Changes,
    /// In the transaction that is in flight.
    sealed: Changes,
    /// The offsets that aborted tries of that transaction have taken in the changelog.
    aborted: i64,
    /// Keys that the changelog has no value for, unless the next transaction gives them one.
    absent: BTreeSet<Key>,
    growth: usize,
}

impl State {
    /// `store` holds the whole changelog, which ends at the checkpoint.
    pub fn new(store: Box<dyn Store>, checkpoint: Checkpoint) -> State {
        let (open, sealed, absent) = Default::default();
        State { store, checkpoint, open, sealed, aborted: 0, absent, growth: 0 }
    }

    pub fn topic_id(&self) -> &str {
        &self.checkpoint.topic_id
    }

    fn staged(&self, key: &Key) -> Option<&Option<Vec<u8>>> {
        self.open.get(key).or_else(|| self.sealed.get(key))
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.get_by(&key.into())
    }

    /// It is [`State::get`] for a caller who has made the key already.
    pub fn get_by(&self, key: &Key) -> Result<Option<Vec<u8>>, StoreError> {
        self.staged(key).map_or_else(|| self.store.get(key), |value| Ok(value.clone()))
    }

    /// `None` deletes.
    pub fn set(&mut self, key: Key, value: Option<Vec<u8>>) {
        self.growth += CHANGE_OVERHEAD + key.len() + value.as_ref().map_or(0, Vec::len);
        if value.is_none() && self.absent.remove(&key) {
            self.open.remove(&key);
        } else {
            self.open.insert(key, value);
        }
    }

    /// The key has no value. If it gets one and loses it again within one transaction, the changelog need not hear of it.
    pub fn note_absent(&mut self, key: Key) {
        if !self.open.contains_key(&key) {
            self.absent.insert(key);
        }
    }

    /// Shows the committed entries that have not been changed since, until `visit` returns `false`.
    pub fn scan(&self, range: Range<&[u8]>, mut visit: impl FnMut(&[u8], &[u8]) -> bool) -> Result<(), StoreError> {
        self.store.scan(range, &mut |key, value| self.staged(&key.into()).is_some() || visit(key, value))
    }

    /// Shows the entries as [`State::get`] has them, in order, until `visit` returns `false`.
    pub fn scan_current(
        &self,
        range: Range<&[u8]>,
        mut visit: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<(), StoreError> {
        let bounds = (Bound::Included(range.start), Bound::Excluded(range.end));
        let [mut open, mut sealed] =
            [&self.open, &self.sealed].map(|staged| staged.range::<[u8], _>(bounds).peekable());
        let mut staged = std::iter::from_fn(|| {
            let older = sealed.next_if(|(key, _)| open.peek().is_none_or(|(newer, _)| key < newer));
            older.or_else(|| open.next().inspect(|(key, _)| _ = sealed.next_if(|(same, _)| same == key)))
        })
        .peekable();
        let (mut show, mut goes_on) = (|key: &[u8], value: Option<&[u8]>| value.is_none_or(|it| visit(key, it)), true);
        self.store.scan(range, &mut |key, value| {
            while goes_on && let Some((key, value)) = staged.next_if(|(own, _)| ***own < *key) {
                goes_on = show(key, value.as_deref());
            }
            let newer = staged.next_if(|(own, _)| ***own == *key);
            goes_on = goes_on && show(key, newer.map_or(Some(value), |(_, value)| value.as_deref()));
            goes_on
        })?;
        _ = goes_on && staged.all(|(key, value)| show(key, value.as_deref()));
        Ok(())
    }

    /// For a value of any size. It is cut into chunks, of which only the last is short.
    pub fn set_large(&mut self, key: &[u8], value: &[u8]) {
        for at in 0..=value.len() / CHUNK_BYTES {
            let rest = &value[at * CHUNK_BYTES..];
            self.set(chunk_key(key, at), Some(rest[..rest.len().min(CHUNK_BYTES)].to_vec()));
        }
    }

    pub fn get_large(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        let Some(mut value) = self.get(&chunk_key(key, 0))? else { return Ok(None) };
        let mut chunks = 1;
        while value.len() == chunks * CHUNK_BYTES {
            let chunk = self.get(&chunk_key(key, chunks))?;
            value.extend(chunk.ok_or_else(|| StoreError::Damaged("a large value is cut short".into()))?);
            chunks += 1;
        }
        Ok(Some(value))
    }

    pub fn delete_large(&mut self, key: &[u8], length: usize) {
        (0..=length / CHUNK_BYTES).for_each(|at| self.set(chunk_key(key, at), None));
    }

    /// About the bytes written since the last call.
    pub fn take_growth(&mut self) -> usize {
        std::mem::take(&mut self.growth)
    }

    /// Gives `write` the changelog records for the next transaction, and says whether there were any.
    pub fn seal(&mut self, mut write: impl FnMut(&[u8], Option<&[u8]>)) -> bool {
        assert!(self.sealed.is_empty(), "one transaction is in flight at a time");
        self.sealed = std::mem::take(&mut self.open);
        self.absent.clear();
        let mut encoded = Vec::new();
        for (key, value) in &self.sealed {
            encoded.clear();
            value.iter().for_each(|value| changelog::encode_value(value, &mut encoded));
            write(key, value.as_ref().map(|_| encoded.as_slice()));
        }
        !self.sealed.is_empty()
    }

    /// Where the changelog ends, at the least, once the sealed transaction has committed and its marker is written.
    pub fn changelog_end(&self) -> NextOffset {
        // No other writer can commit here, so counting our records and their marker never passes one of theirs.
        // A zombie's aborted records only make the count fall short, and reading a record twice does no harm.
        NextOffset(self.checkpoint.next.0 + self.aborted + self.sealed_offsets())
    }

    fn sealed_offsets(&self) -> i64 {
        self.sealed.len() as i64 + i64::from(!self.sealed.is_empty())
    }

    /// The sealed records have reached the changelog in a transaction that was aborted, and will be written again. Were
    /// they not counted, the next owner would believe a stale end that lacks the second try, and restore too little
    /// (`a_transaction_that_goes_again_counts_twice_in_the_changelog`).
    pub fn note_aborted(&mut self) {
        self.aborted += self.sealed_offsets();
    }

    /// The sealed transaction has committed.
    pub fn commit(&mut self, now_ms: i64) -> Result<(), StoreError> {
        if self.sealed.is_empty() {
            return Ok(());
        }
        (self.checkpoint.next, self.aborted) = (self.changelog_end(), 0);
        self.checkpoint.at_ms = now_ms;
        self.store.apply(std::mem::take(&mut self.sealed), &self.checkpoint)
    }
}

fn chunk_key(key: &[u8], at: usize) -> Key {
    Key::join([key, &(at as u32).to_be_bytes()])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::MemoryStore;

    fn state() -> State {
        State::new(Box::<MemoryStore>::default(), Checkpoint { topic_id: "id".into(), next: NextOffset(5), at_ms: 0 })
    }

    #[test]
    fn a_write_reaches_the_changelog_once_and_the_store_only_after_its_commit() {
        let (mut state, mut written) = (state(), Vec::new());
        state.set(b"a"[..].into(), Some(b"1".to_vec()));
        state.set(b"a"[..].into(), Some(b"2".to_vec()));
        assert!(state.seal(|key, value| written.push((key.to_vec(), value.map(<[u8]>::to_vec)))));
        state.set(b"b"[..].into(), Some(b"3".to_vec()));
        assert_eq!(written, [(b"a".to_vec(), Some(b"\x012".to_vec()))]);
        assert_eq!((state.get(b"a").unwrap(), state.store.get(b"a").unwrap()), (Some(b"2".to_vec()), None));

        state.commit(9).unwrap();
        assert_eq!((state.store.get(b"a").unwrap(), state.store.get(b"b").unwrap()), (Some(b"2".to_vec()), None));
        assert_eq!(state.store.checkpoint().unwrap().unwrap().next, NextOffset(7));
    }

    #[test]
    fn a_transaction_that_goes_again_counts_twice_in_the_changelog() {
        let mut state = state();
        state.note_aborted();
        state.set(b"a"[..].into(), Some(b"1".to_vec()));
        state.seal(|_, _| {});
        state.note_aborted();
        assert_eq!((state.changelog_end(), state.checkpoint.next), (NextOffset(9), NextOffset(5)));
        state.commit(0).unwrap();
        assert_eq!([state.changelog_end(), state.store.checkpoint().unwrap().unwrap().next], [NextOffset(9); 2]);
    }

    #[test]
    fn large_values_of_any_length_come_back_and_go_whole() {
        for length in [0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1, 3 * CHUNK_BYTES] {
            let (mut state, value) = (state(), Vec::from_iter((0..length).map(|at| at as u8)));
            state.set_large(b"q", &value);
            assert_eq!(state.get_large(b"q").unwrap(), Some(value));
            state.delete_large(b"q", length);
            assert!(state.open.values().all(Option::is_none));
        }
    }
}
