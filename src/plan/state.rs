//! A step's view of its task's state. It reads its own writes, which reach the state only when its record settles.

use std::ops::Range;

use bumpalo::Bump;

use super::{Fault, JoinCounts, JoinSide};
use crate::base::record::is_plausible;
use crate::store::{Changes, Key, KeyedLog, LogChange, LogRecord, State, StoreError};
use crate::stored::digest::Digest;
use crate::stored::state_keys::TIMER;
use crate::stored::value::put_bytes;

const USES_TIME: &str = "a step that uses time says so in its needs";

/// All that one run of a record's steps would do to the task's state.
#[derive(Default)]
pub struct WriteSet {
    pub changes: Changes,
    /// The state lacks these keys, and they may well be deleted again before the next commit.
    pub created: Vec<Key>,
    /// The watermark as it stood at the record's place in the source. It is `None` in a stage without timers.
    pub watermark: Option<i64>,
    /// Whether there were windows or counted entries.
    pub had_open: bool,
    pub log: Vec<LogChange>,
    /// It is set if the record has reached the step that moves the watermark, to how far it takes event time.
    pub advance_to: Option<i64>,
    /// How many more windows and counted entries there are than before.
    pub opened: i64,
    /// A timer's step wants these ranges emptied before the rest takes effect.
    pub freed: Vec<Range<Key>>,
    /// These records are to go through the steps by themselves.
    pub brought: Vec<Vec<u8>>,
    pub joined: JoinCounts,
    /// The earliest and the latest time of the timers that were set.
    pub timer_span: Option<(i64, i64)>,
}

/// A time at which a step is called back. Timers fire in the order of their times, and then of their ids.
#[derive(Clone, Copy)]
pub struct Timer {
    /// It fires once the watermark has reached this, in milliseconds since the epoch.
    pub at: i64,
    pub id: Digest,
    pub kind: TimerKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimerKind {
    /// It counts as an open window until it fires, and then as one that has closed.
    Window,
    /// It only frees state, and counts as nothing. Whatever it depends on must be counted with
    /// [`StepState::count_open`], or an edit could change the step's outline before it fires.
    Cleanup,
}

impl Timer {
    /// This byte ends the key of a [`TimerKind::Cleanup`].
    const CLEANUP: u8 = b'c';

    pub fn window(at: i64, id: Digest) -> Timer {
        Timer { at, id, kind: TimerKind::Window }
    }

    pub fn cleanup(at: i64, id: Digest) -> Timer {
        Timer { at, id, kind: TimerKind::Cleanup }
    }

    /// Only a join gives a cleanup a payload. Its timers can outlast its records, and so meet the step that replaces it.
    pub fn is_of_join(&self, payload: &[u8]) -> bool {
        self.kind == TimerKind::Cleanup && !payload.is_empty()
    }

    /// Times are not negative, so the keys sort by them.
    #[inline]
    pub fn key(&self) -> Key {
        match self.kind {
            TimerKind::Window => Key::join([&[TIMER], &self.at.to_be_bytes(), &self.id]),
            TimerKind::Cleanup => Key::join([&[TIMER], &self.at.to_be_bytes(), &self.id, &[Timer::CLEANUP]]),
        }
    }

    /// `None` if [`Timer::key`] does not write such a key.
    pub fn of_key(key: &[u8]) -> Option<Timer> {
        let (at, rest) = key.strip_prefix(&[TIMER])?.split_first_chunk()?;
        let at = Some(i64::from_be_bytes(*at)).filter(|&at| is_plausible(at))?;
        match rest.split_first_chunk()? {
            (id, []) => Some(Timer::window(at, *id)),
            (id, [Timer::CLEANUP]) => Some(Timer::cleanup(at, *id)),
            _ => None,
        }
    }

    /// What it adds to the count of open windows.
    #[inline]
    pub fn counts(&self) -> i64 {
        i64::from(self.kind == TimerKind::Window)
    }
}

pub struct StepState<'s> {
    state: &'s State,
    writes: &'s mut WriteSet,
    prefix: Option<&'s [u8]>,
    log: Option<&'s mut KeyedLog>,
}

impl<'s> StepState<'s> {
    pub fn new(state: &'s State, writes: &'s mut WriteSet, prefix: Option<&'s [u8]>) -> Self {
        StepState { state, writes, prefix, log: None }
    }

    pub fn with_log(self, log: Option<&'s mut KeyedLog>) -> Self {
        StepState { log, ..self }
    }

    /// The task's log, without this run's changes.
    pub fn log(&self) -> &KeyedLog {
        self.log.as_deref().expect(USES_TIME)
    }

    pub fn find_in_log<'a>(
        &mut self,
        id: &Digest,
        arena: &'a Bump,
        visit: impl FnMut(LogRecord<'a>),
    ) -> Result<(), Fault> {
        self.log.as_mut().expect(USES_TIME).find(self.state, id, arena, visit).map_err(Fault::of_store)
    }

    /// A record in the log counts as an open window.
    pub fn change_log(&mut self, change: LogChange) {
        self.writes.log.push(change);
    }

    /// Whether any entry was counted with [`StepState::count_open`] before this run. If not, there is none to look for.
    pub fn has_open(&self) -> bool {
        self.writes.had_open
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        let key = self.prefixed(key);
        self.writes.changes.get(&key).map_or_else(|| self.stored(&key), |own| Ok(own.clone()))
    }

    /// `None` deletes. With its prefix the key has at most [`Key::MAX_BYTES`], so hash a record's key into it.
    pub fn put(&mut self, key: &[u8], value: Option<Vec<u8>>) {
        self.writes.changes.insert(self.prefixed(key), value);
    }

    /// Puts a key that has no value. If it is deleted before the next commit, the changelog never hears of it.
    pub fn insert(&mut self, key: &[u8], value: Vec<u8>) {
        let key = self.prefixed(key);
        if self.writes.changes.insert(key.clone(), Some(value)).is_none() {
            self.writes.created.push(key);
        }
    }

    /// Shows the step's entries in `range` in order, as [`StepState::get`] has them, until `visit` returns `false`.
    /// The store is locked meanwhile, so the borrow keeps `visit` from reading it. A scan walks over entries that were
    /// deleted of late, so start it at the first key that can be of use.
    pub fn scan(&mut self, range: Range<&[u8]>, mut visit: impl FnMut(&[u8], &[u8]) -> bool) -> Result<(), Fault> {
        if range.is_empty() {
            return Ok(());
        }
        let (start, end, skipped) = (self.prefixed(range.start), self.prefixed(range.end), self.prefixed(&[]).len());
        let mut own = self.writes.changes.range::<Key, _>(&start..&end).peekable();
        let mut show = |key: &[u8], value: Option<&[u8]>| value.is_none_or(|value| visit(&key[skipped..], value));
        let mut goes_on = true;
        let scanned = self.state.scan_current(&*start..&*end, |key, value| {
            while goes_on && let Some((key, value)) = own.next_if(|(own, _)| ***own < *key) {
                goes_on = show(key, value.as_deref());
            }
            let newer = own.next_if(|(own, _)| ***own == *key);
            goes_on = goes_on && show(key, newer.map_or(Some(value), |(_, value)| value.as_deref()));
            goes_on
        });
        scanned.map_err(Fault::of_store)?;
        _ = goes_on && own.all(|(key, value)| show(key, value.as_deref()));
        Ok(())
    }

    /// Deletes all of the step's entries in `range`, however many. It is for `Step::on_timer` alone.
    ///
    /// The task deletes them a piece at a time, with records and commits in between, and calls the step anew for each
    /// piece. Only the last call's writes and record take effect. So the step must name the same ranges each time,
    /// must not need their entries for that, and must never write to them again.
    pub fn free(&mut self, range: Range<&[u8]>) {
        self.writes.freed.push(self.prefixed(range.start)..self.prefixed(range.end));
    }

    /// Counts an entry as an open window. Like a window's timer, it keeps an edit from changing the step's outline.
    pub fn count_open(&mut self) {
        self.writes.opened += 1;
    }

    /// Takes back one [`StepState::count_open`].
    pub fn count_closed(&mut self) {
        self.writes.opened -= 1;
    }

    /// Has the task take a packed record through the steps again, as one that has met `partner`, or none if that is empty.
    pub fn bring(&mut self, record: &[u8], partner: &[u8]) {
        let mut bytes = Vec::with_capacity(5 + record.len() + partner.len());
        put_bytes(record, &mut bytes);
        bytes.extend_from_slice(partner);
        self.writes.brought.push(bytes);
    }

    /// Counts a record of a join, once it has met its first partner or its interval has ended without one.
    pub fn count_joined(&mut self, side: JoinSide, is_matched: bool) {
        self.writes.joined[side as usize][usize::from(is_matched)] += 1;
    }

    /// A record that has waited in a tier still sees the one that it met first, and no later timer has fired.
    pub fn watermark(&self) -> i64 {
        self.writes.watermark.expect(USES_TIME)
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
        self.writes.opened -= i64::from(payload.is_some()) * timer.counts();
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
        self.writes.opened += timer.counts();
        Ok(())
    }

    fn stored(&self, key: &Key) -> Result<Option<Vec<u8>>, Fault> {
        self.state.get_by(key).map_err(Fault::of_store)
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
    fn a_scan_shows_stored_entries_and_own_writes_in_order_and_no_other_steps() {
        let (mut state, mut writes) = (state(), WriteSet::default());
        [b"x1b", b"x1d", b"x1e", b"x2c"].iter().for_each(|key| state.set(key[..].into(), Some(b"0".to_vec())));
        let mut step = StepState::new(&state, &mut writes, Some(b"x1"));
        [b"a", b"e", b"f", b"z"].iter().for_each(|key| step.put(*key, Some(b"1".to_vec())));
        step.put(b"d", None);
        for (most, expected) in [(99, "a1b0e1f1"), (4, "a1b0"), (2, "a1")] {
            let mut shown = Vec::new();
            let scanned = step.scan(&b""[..]..b"z", |key, value| {
                shown.extend([key, value].concat());
                shown.len() < most
            });
            assert_eq!((scanned.is_ok(), &shown[..]), (true, expected.as_bytes()));
        }
    }

    #[test]
    fn a_timer_behind_the_watermark_is_refused() {
        let (state, mut writes) = (state(), WriteSet { watermark: Some(10), ..WriteSet::default() });
        let (mut step, at) = (StepState::new(&state, &mut writes, None), |at| Timer::window(at, [0; 16]));
        assert!(step.set_timer(at(10), vec![1]).is_err());
        assert!(step.set_timer(at(11), vec![2]).is_ok() && step.set_timer(at(12), vec![3]).is_ok());
        assert_eq!([10, 11, 11].map(|time| step.take_timer(at(time)).ok().unwrap()), [None, Some(vec![2]), None]);
        assert!(step.set_timer(at(12), vec![4]).is_err());
        assert_eq!(writes.opened, 1);
    }
}
