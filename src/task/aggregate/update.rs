//! What one attempt does to the windows. It is kept apart until the record settles, since the attempt may yet fail.

use bumpalo::collections::Vec as ArenaVec;

use super::{WindowSummary, damaged, keys};
use crate::base::limits;
use crate::base::record::is_plausible;
use crate::expr::Frame;
use crate::plan::{Aggregate, Windowing};
use crate::store::{Changes, Key, State, StoreError};
use crate::stored::digest::{Digest, digest};
use crate::task::failure::Fault;

#[derive(Default)]
pub struct Update {
    pub(super) changes: Changes,
    /// Keys among them that the state lacks, and that may well be deleted again at once.
    pub(super) created: Vec<Key>,
    pub(super) horizon: i64,
    /// Less the sessions that it has merged away.
    pub(super) opened: i64,
    /// When the first and the last of the windows that it has touched close.
    pub(super) closes: Option<(i64, i64)>,
    /// The record, or an element of it, has gone to `late`.
    pub is_late: bool,
}

/// One record, or one element of it, on its way into its windows.
pub struct Addition<'s, 'a> {
    pub aggregate: &'a Aggregate,
    pub state: &'s State,
    pub frame: &'s mut Frame<'a>,
    pub update: &'s mut Update,
    /// Windows that close by then take it no more.
    pub horizon: i64,
}

impl<'a> Addition<'_, 'a> {
    /// Returns what its windows now hold, or `None` if it is late. It counts in all of them or in none.
    pub fn add(mut self, own: WindowSummary<'a>) -> Result<Option<&'a [WindowSummary<'a>]>, Fault> {
        let (key, time) = (digest(&[own.key]), own.newest);
        let mut summaries = ArenaVec::new_in(self.frame.arena());
        match self.aggregate.window {
            Windowing::Running => {
                summaries.push(self.add_to(keys::running(&key), WindowSummary { start: 0, end: 0, ..own })?)
            }
            Windowing::Fixed { size, every } => {
                let first = (time - size + every).max(0) / every * every;
                if first + size <= self.horizon {
                    return Ok(None);
                }
                for start in (first..=time).step_by(every as usize) {
                    let end = start + size;
                    summaries.push(self.add_to(keys::window(end, &key), WindowSummary { start, end, ..own })?);
                    self.note_close(end);
                }
            }
            Windowing::Session { gap } => match self.add_to_session(&key, gap, own)? {
                Some(session) => summaries.push(session),
                None => return Ok(None),
            },
        }
        if self.aggregate.window != Windowing::Running {
            self.update.horizon = self.update.horizon.max(time - self.aggregate.grace);
        }
        Ok(Some(summaries.into_bump_slice()))
    }

    fn add_to(&mut self, key: Key, own: WindowSummary<'a>) -> Result<WindowSummary<'a>, Fault> {
        let summary = match self.summary(&key)? {
            Some(earlier) => earlier.merged(&own, self.aggregate, self.frame)?,
            None => {
                self.update.opened += 1;
                own
            }
        };
        self.store(key, &summary).map(|()| summary)
    }

    /// It joins every open session that comes within `gap` of it.
    fn add_to_session(
        &mut self,
        key: &Digest,
        gap: i64,
        own: WindowSummary<'a>,
    ) -> Result<Option<WindowSummary<'a>>, Fault> {
        let (time, horizon, close) = (own.newest, self.horizon, |end: i64| end + gap + 1);
        let known = decode_sessions(self.get(&keys::sessions(key))?.as_deref())?;
        let (joined, mut others): (Vec<_>, _) = known
            .into_iter()
            .partition(|&[start, end]| start - gap <= time && time <= end + gap && close(end) > horizon);
        if joined.is_empty() && close(time) <= horizon {
            return Ok(None);
        }
        let mut earlier = None::<WindowSummary<'a>>;
        for [_, end] in joined {
            let key = keys::window(close(end), key);
            let found = self.summary(&key)?.ok_or_else(|| Fault::Blocked(damaged().into()))?;
            earlier = Some(earlier.map_or(Ok(found), |earlier| earlier.merged(&found, self.aggregate, self.frame))?);
            self.update.changes.insert(key, None);
            self.update.opened -= 1;
        }
        let session = earlier.map_or(Ok(own), |earlier| earlier.merged(&own, self.aggregate, self.frame))?;
        if others.len() >= limits::OPEN_SESSIONS {
            return Err(Fault::Invalid(format!("its key has the limit of {} open sessions", limits::OPEN_SESSIONS)));
        }
        others.insert(others.partition_point(|[start, _]| *start < session.start), [session.start, session.end]);
        self.update.changes.insert(keys::sessions(key), encode_sessions(&others));
        self.update.opened += 1;
        self.note_close(close(session.end));
        let key = keys::window(close(session.end), key);
        self.update.created.extend((!self.update.changes.contains_key(&key)).then_some(key));
        self.store(key, &session).map(|()| Some(session))
    }

    fn note_close(&mut self, close: i64) {
        let (first, last) = self.update.closes.unwrap_or((close, close));
        self.update.closes = Some((first.min(close), last.max(close)));
    }

    fn get(&self, key: &Key) -> Result<Option<Vec<u8>>, Fault> {
        let found = self.update.changes.get(key).map_or_else(|| self.state.get(key), |own| Ok(own.clone()));
        found.map_err(|error| Fault::Blocked(error.into()))
    }

    fn summary(&self, key: &Key) -> Result<Option<WindowSummary<'a>>, Fault> {
        let arena = self.frame.arena();
        let decode = |bytes: Vec<u8>| WindowSummary::decode(arena.alloc_slice_copy(&bytes), self.aggregate, arena);
        self.get(key)?.map(|bytes| decode(bytes).ok_or_else(|| Fault::Blocked(damaged().into()))).transpose()
    }

    fn store(&mut self, key: Key, summary: &WindowSummary<'a>) -> Result<(), Fault> {
        let Some(value) = summary.encode().filter(|value| value.len() <= limits::SUMMARY_BYTES) else {
            let limit = limits::SUMMARY_BYTES / 1000;
            return Err(Fault::Invalid(format!(
                "its key and fields would pass the limit of {limit} kB, or of nesting"
            )));
        };
        self.frame.charge(summary.partials.len() as u64, value.len())?;
        self.update.changes.insert(key, Some(value));
        Ok(())
    }
}

/// Takes the session that ends at `end` off its key's list.
pub fn forget_session(state: &mut State, key: &Digest, end: i64) -> Result<(), StoreError> {
    let mut sessions = decode_sessions(state.get(&keys::sessions(key))?.as_deref()).map_err(|_| damaged())?;
    sessions.retain(|[_, own]| *own != end);
    state.set(keys::sessions(key), encode_sessions(&sessions));
    Ok(())
}

/// Each as its start and its end.
fn decode_sessions(bytes: Option<&[u8]>) -> Result<Vec<[i64; 2]>, Fault> {
    let bytes = bytes.unwrap_or_default();
    let sessions = bytes.as_chunks().0.as_chunks().0.iter();
    let sessions = Vec::from_iter(sessions.map(|session: &[[u8; 8]; 2]| session.map(i64::from_be_bytes)));
    let is_sound = size_of_val(&sessions[..]) == bytes.len() && sessions.iter().flatten().copied().all(is_plausible);
    if is_sound { Ok(sessions) } else { Err(Fault::Blocked(damaged().into())) }
}

fn encode_sessions(sessions: &[[i64; 2]]) -> Option<Vec<u8>> {
    (!sessions.is_empty()).then(|| sessions.as_flattened().iter().flat_map(|time| time.to_be_bytes()).collect())
}
