//! A task's share of its stage's `aggregate`: the open windows, and the time by which they close.
//!
//! The **horizon** is the latest event time less the grace. Whether a record is late depends on the horizon as it stood
//! at its place in the source. Windows close at the **watermark**, which is the
//! horizon of the oldest record that still waits. They are stored in the order in which they close.

mod horizons;
mod keys;
mod summary;
mod update;
mod waiting;

use std::collections::VecDeque;

pub use keys::redacted as redacted_key;
pub use summary::WindowSummary;
pub use update::{Addition, Update};

use super::failure::Blocked;
use crate::base::record::is_plausible;
use crate::plan::{Aggregate, Windowing};
use crate::store::{Key, State, StoreError};
use crate::stored::value as stored;
use crate::stored::windows::{LateRecords, WindowProgress};
use waiting::Waiting;

/// Windows that are read at once when they are due.
const LOOK_AHEAD: usize = 512;
const LOOK_AHEAD_BYTES: usize = 256 << 10;

pub struct Windows {
    head: WindowsHead,
    has_changed: bool,
    late: Option<LateRecords>,
    pub waiting: Waiting,
    /// No window closes sooner, but for those in `due`.
    next_close: i64,
    /// No window has a key below it, but for those in `due`.
    cursor: Key,
    due: VecDeque<(Key, Vec<u8>)>,
    /// When a record last counted, or else when the task opened.
    counted_ms: i64,
    /// Whether the last offset that was sealed says that windows are due.
    said_due: bool,
}

/// The one entry that is about all of them.
#[derive(Default)]
struct WindowsHead {
    open: i64,
    horizon: i64,
    /// When the last of them closes, at the latest.
    last_close: i64,
    /// When the last one that is gone closed. Reading from there spares a walk over all that were deleted.
    closed_to: i64,
    outline: String,
}

impl Windows {
    /// `in_tiers` is how many records the tiers are known to hold.
    pub fn open(aggregate: &Aggregate, state: &State, in_tiers: u64, now_ms: i64) -> Result<Windows, Blocked> {
        let stored = state.get(keys::HEAD)?.map(|value| WindowsHead::decode(&value).ok_or_else(damaged)).transpose()?;
        let (mut head, outline) = (stored.unwrap_or_default(), aggregate.outline());
        if head.outline != outline && head.open > 0 {
            return Err(Blocked::Edited(head.outline));
        }
        head.outline = outline;
        let mut windows = Windows {
            has_changed: false,
            late: state.get(keys::LATE)?.map(|value| LateRecords::decode(&value).ok_or_else(damaged)).transpose()?,
            waiting: Waiting::open(state, in_tiers)?,
            next_close: head.closed_to,
            cursor: keys::closing_at(head.closed_to),
            due: VecDeque::new(),
            counted_ms: now_ms,
            said_due: false,
            head,
        };
        windows.next_due(state)?;
        windows.said_due = windows.is_due();
        Ok(windows)
    }

    /// That of the record at this offset in the source.
    #[inline]
    pub fn horizon_of(&self, state: &State, offset: i64) -> Result<i64, StoreError> {
        Ok(self.waiting.horizon_of(state, offset)?.unwrap_or(self.head.horizon))
    }

    /// The record at this offset has gone to a tier, or else into its key's queue.
    pub fn wait_for(&mut self, state: &mut State, offset: i64, is_held: bool) -> Result<(), StoreError> {
        self.waiting.add(state, offset, self.head.horizon, is_held)
    }

    #[inline]
    fn watermark(&self) -> i64 {
        self.waiting.lowest().unwrap_or(self.head.horizon)
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        !self.due.is_empty() || self.next_close <= self.watermark()
    }

    /// The record that made it has settled.
    pub fn apply(&mut self, state: &mut State, update: Update, now_ms: i64) {
        let Update { changes, created, horizon, opened, closes, is_late } = update;
        if is_late {
            let late = LateRecords { records: self.late.map_or(0, |late| late.records) + 1, last_at: now_ms };
            state.set(keys::LATE.into(), Some(late.encode()));
            self.late = Some(late);
        }
        created.into_iter().for_each(|key| state.note_absent(key));
        changes.into_iter().for_each(|(key, value)| state.set(key, value));
        self.counted_ms = now_ms;
        self.head.horizon = self.head.horizon.max(horizon);
        self.head.open = (self.head.open + opened).max(0);
        if let Some((first, last)) = closes {
            (self.next_close, self.head.last_close) = (self.next_close.min(first), self.head.last_close.max(last));
        }
        self.has_changed = true;
    }

    /// The stored summary of the first window that has closed.
    pub fn next_due(&mut self, state: &State) -> Result<Option<&[u8]>, StoreError> {
        let watermark = self.watermark();
        if self.due.is_empty() && self.next_close <= watermark {
            let (mut next, mut bytes) = (None, 0);
            state.scan_current(&*self.cursor..keys::PAST_WINDOWS, |key, value| {
                bytes += value.len();
                let has_room = self.due.is_empty() || self.due.len() < LOOK_AHEAD && bytes <= LOOK_AHEAD_BYTES;
                let is_taken = keys::close_of(key) <= watermark && has_room;
                if is_taken {
                    self.due.push_back((key.into(), value.to_vec()))
                } else {
                    next = Some(Key::from(key))
                }
                is_taken
            })?;
            self.next_close = next.as_deref().map_or(i64::MAX, keys::close_of);
            self.cursor =
                next.filter(|_| self.next_close <= watermark).unwrap_or_else(|| keys::closing_at(watermark + 1));
        }
        Ok(self.due.front().map(|(_, summary)| summary.as_slice()))
    }

    /// Frees the state of the window that [`Windows::next_due`] has shown.
    pub fn free_due(&mut self, aggregate: &Aggregate, state: &mut State) -> Result<(), StoreError> {
        let (key, _) = self.due.pop_front().expect("a window is due");
        let digest = keys::digest_of(&key).filter(|_| self.head.open > 0 && is_plausible(keys::close_of(&key)));
        let digest = digest.ok_or_else(damaged)?;
        self.head.closed_to = keys::close_of(&key);
        if let Windowing::Session { gap } = aggregate.window {
            update::forget_session(state, &digest, self.head.closed_to - gap - 1)?;
        }
        state.set(key, None);
        (self.head.open, self.has_changed) = (self.head.open - 1, true);
        Ok(())
    }

    /// When `idle` closes the next window, if no record comes.
    pub fn idle_close_ms(&self, aggregate: &Aggregate) -> Option<i64> {
        let idle = aggregate.idle.filter(|_| self.head.open > 0 && self.waiting.is_empty() && !self.is_due())?;
        Some(self.counted_ms.max(self.next_close.saturating_add(aggregate.grace)).saturating_add(idle))
    }

    /// All that the source held at `now_ms` has settled. Event time is taken to have followed the clock, `idle` behind,
    /// but no further than the open windows need: old records that come after all should not be late.
    pub fn pass_idle_time(&mut self, aggregate: &Aggregate, now_ms: i64) {
        if let Some(idle) = aggregate.idle.filter(|_| self.idle_close_ms(aggregate).is_some_and(|time| time <= now_ms))
        {
            self.move_horizon(now_ms - idle - aggregate.grace);
        }
    }

    /// Up to the last open window.
    pub fn move_horizon(&mut self, to: i64) {
        (self.head.horizon, self.has_changed) = (self.head.horizon.max(to.min(self.head.last_close)), true);
    }

    /// Whether the group's offset says that windows are due, and none is.
    pub fn has_news(&self) -> bool {
        self.said_due && !self.is_due()
    }

    /// Before the state is sealed.
    pub fn seal(&mut self, state: &mut State) {
        self.said_due = self.is_due();
        if std::mem::take(&mut self.has_changed) {
            state.set(keys::HEAD.into(), Some(self.head.encode()));
        }
    }

    pub fn mark(&self) -> WindowProgress {
        WindowProgress { open: self.head.open as u64, watermark: self.watermark(), due: self.is_due(), late: self.late }
    }
}

impl WindowsHead {
    fn encode(&self) -> Vec<u8> {
        let mut value = Vec::new();
        for number in [self.open, self.horizon, self.last_close, self.closed_to] {
            stored::put_int(number, &mut value);
        }
        value.extend(self.outline.as_bytes());
        value
    }

    fn decode(mut rest: &[u8]) -> Option<WindowsHead> {
        let [open, horizon, last_close, closed_to] =
            [(); 4].map(|()| stored::take_int(&mut rest).filter(|&number| is_plausible(number)));
        let outline = String::from_utf8(rest.to_vec()).ok()?;
        Some(WindowsHead { open: open?, horizon: horizon?, last_close: last_close?, closed_to: closed_to?, outline })
    }
}

pub fn damaged() -> StoreError {
    StoreError::Damaged("an aggregate's entries do not add up".into())
}
