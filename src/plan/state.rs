//! A step's view of its task's state. It reads its own writes, which reach the state only when its record settles.

use super::Fault;
use crate::base::record::is_plausible;
use crate::store::{Changes, Key, State, StoreError};
use crate::stored::digest::Digest;
use crate::stored::state_keys::TIMER;

/// All that one run of a record's steps would do to the task's state.
#[derive(Default)]
pub struct WriteSet {
    pub changes: Changes,
    /// The state lacks these keys, and they may well be deleted again before the next commit.
    pub created: Vec<Key>,
    /// The watermark as it stood at the record's place in the source. It is `None` in a stage without timers.
    pub watermark: Option<i64>,
    /// It is set if the record has reached the step that moves the watermark, to how far it takes event time.
    pub advance_to: Option<i64>,
    /// How many more timers and counted entries there are than before.
    pub opened: i64,
    /// The earliest and the latest time of the timers that were set.
    pub timer_span: Option<(i64, i64)>,
}

/// A time at which a step is called back. Timers fire in the order of their times, and then of their ids.
#[derive(Clone, Copy)]
pub struct Timer {
    /// It fires once the watermark has reached this, in milliseconds since the epoch.
    pub at: i64,
    pub id: Digest,
}

impl Timer {
    /// Times are not negative, so the keys sort by them.
    #[inline]
    pub fn key(&self) -> Key {
        Key::join([&[TIMER], &self.at.to_be_bytes(), &self.id])
    }
}

pub struct StepState<'s> {
    state: &'s State,
    writes: &'s mut WriteSet,
    prefix: Option<&'s [u8]>,
}

impl<'s> StepState<'s> {
    pub fn new(state: &'s State, writes: &'s mut WriteSet, prefix: Option<&'s [u8]>) -> Self {
        StepState { state, writes, prefix }
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        let key = self.prefixed(key);
        self.writes.changes.get(&key).map_or_else(|| self.stored(&key), |own| Ok(own.clone()))
    }

    /// `None` deletes. With its prefix the key has at most [`Key::MAX_BYTES`], so hash a record's key into it.
    pub fn put(&mut self, key: &[u8], value: Option<Vec<u8>>) {
        self.writes.changes.insert(self.prefixed(key), value);
    }

    /// Counts a new entry that is never deleted. Like a timer, it keeps an edit from changing the step's outline.
    pub fn count_open(&mut self) {
        self.writes.opened += 1;
    }

    /// A record that has waited in a tier still sees the one that it met first, and no later timer has fired.
    pub fn watermark(&self) -> i64 {
        self.writes.watermark.expect("a step that uses time says so in its needs")
    }

    /// Notes that a record has counted, with its [`progress_of`](super::SourceRecord::progress_of) or else 0.
    pub fn note_event(&mut self, time: i64) {
        self.writes.advance_to = self.writes.advance_to.max(Some(time));
    }

    /// Cancels a timer, and returns its payload. One that the watermark has reached is past cancelling, and will fire.
    pub fn take_timer(&mut self, timer: Timer) -> Result<Option<Vec<u8>>, Fault> {
        if timer.at <= self.watermark() {
            return Ok(None);
        }
        let key = timer.key();
        let payload = self.writes.changes.insert(key.clone(), None).map_or_else(|| self.stored(&key), Ok)?;
        self.writes.opened -= i64::from(payload.is_some());
        Ok(payload)
    }

    /// The timer must lie after the watermark, and must not be set: take it first if it may be. The task has read
    /// ahead up to the watermark, so an earlier timer would never fire (`a_timer_behind_the_watermark_is_refused`).
    pub fn set_timer(&mut self, timer: Timer, payload: Vec<u8>) -> Result<(), Fault> {
        let key = timer.key();
        let is_set = match self.writes.changes.insert(key.clone(), Some(payload)) {
            Some(staged) => staged.is_some(),
            None => {
                self.writes.created.push(key.clone());
                cfg!(debug_assertions) && self.stored(&key)?.is_some()
            }
        };
        if is_set || timer.at <= self.watermark() || !is_plausible(timer.at) {
            return Err(Fault::of_store(StoreError::Damaged("a timer is set twice, or at a time out of range".into())));
        }
        let (first, last) = self.writes.timer_span.unwrap_or((timer.at, timer.at));
        self.writes.timer_span = Some((first.min(timer.at), last.max(timer.at)));
        self.writes.opened += 1;
        Ok(())
    }

    fn stored(&self, key: &Key) -> Result<Option<Vec<u8>>, Fault> {
        self.state.get(key).map_err(Fault::of_store)
    }

    fn prefixed(&self, key: &[u8]) -> Key {
        Key::join([self.prefix.expect("a step that has state says so in its needs"), key])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::record::NextOffset;
    use crate::store::{Checkpoint, MemoryStore};

    fn state() -> State {
        State::new(Box::<MemoryStore>::default(), Checkpoint { topic_id: String::new(), next: NextOffset(0), at_ms: 0 })
    }

    #[test]
    fn a_step_reads_its_own_writes_and_no_other_steps() {
        let (state, mut writes, long) = (state(), WriteSet::default(), [7; 200]);
        StepState::new(&state, &mut writes, Some(b"x1")).put(&long, Some(vec![1]));
        for (prefix, found) in [(b"x1", Some(vec![1])), (b"x2", None)] {
            assert_eq!(StepState::new(&state, &mut writes, Some(prefix)).get(&long).ok(), Some(found));
        }
        assert_eq!(state.get(&[&b"x1"[..], &long].concat()).unwrap(), None);
    }

    #[test]
    fn a_timer_behind_the_watermark_is_refused() {
        let (state, mut writes) = (state(), WriteSet { watermark: Some(10), ..WriteSet::default() });
        let (mut step, at) = (StepState::new(&state, &mut writes, None), |at| Timer { at, id: [0; 16] });
        assert!(step.set_timer(at(10), vec![1]).is_err());
        assert!(step.set_timer(at(11), vec![2]).is_ok() && step.set_timer(at(12), vec![3]).is_ok());
        assert_eq!([10, 11, 11].map(|time| step.take_timer(at(time)).ok().unwrap()), [None, Some(vec![2]), None]);
        assert!(step.set_timer(at(12), vec![4]).is_err());
        assert_eq!(writes.opened, 1);
    }
}
