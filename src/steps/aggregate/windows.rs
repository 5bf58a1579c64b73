//! Adds a record to its windows.

use bumpalo::collections::Vec as ArenaVec;

use super::{Aggregate, WindowSummary, Windowing};
use crate::base::limits;
use crate::base::record::is_plausible;
use crate::steps::prelude::*;
use crate::store::StoreError;

/// One record, or one element of it, on its way into its windows.
pub struct Addition<'s, 'a> {
    pub aggregate: &'a Aggregate,
    pub state: StepState<'s>,
    pub frame: &'s mut Frame<'a>,
}

impl<'a> Addition<'_, 'a> {
    /// Returns what its windows now hold, or `None` if it is late. It counts in all of them or in none.
    pub fn add(mut self, own: WindowSummary<'a>, progress: i64) -> Result<Option<&'a [WindowSummary<'a>]>, Fault> {
        let (id, time, window) = (digest(&[own.key]), own.newest, self.aggregate.window);
        // Even a late record shows that the source is not idle.
        self.state.note_event(0);
        let mut summaries = ArenaVec::new_in(self.frame.arena());
        match window {
            Windowing::Running => {
                let earlier = self.state.get(&id)?;
                if earlier.is_none() {
                    self.state.count_open();
                }
                let (summary, stored) = self.merged((id, 0), earlier, WindowSummary { start: 0, end: 0, ..own })?;
                self.state.put(&id, Some(stored));
                summaries.push(summary);
            }
            Windowing::Fixed { size, every } => {
                let first = (time - size + every).max(0) / every * every;
                if first + size <= self.state.watermark() {
                    return Ok(None);
                }
                for start in (first..=time).step_by(every as usize) {
                    summaries.push(self.add_to_window(id, WindowSummary { start, end: start + size, ..own })?);
                }
            }
            Windowing::Calendar(_) if own.end <= self.state.watermark() => return Ok(None),
            // In two zones, one key's windows may end together and yet start apart.
            Windowing::Calendar(_) => {
                summaries.push(self.add_to_window(digest(&[own.key, &own.start.to_be_bytes()]), own)?)
            }
            Windowing::Sliding { size } => match self.slide(id, size, own)? {
                Some(window) => summaries.push(window),
                None => return Ok(None),
            },
            Windowing::Session { gap } => match self.add_to_session(id, gap, own)? {
                Some(session) => summaries.push(session),
                None => return Ok(None),
            },
        }
        if window != Windowing::Running {
            self.state.note_event(progress);
        }
        Ok(Some(summaries.into_bump_slice()))
    }

    /// `own` has the window's bounds.
    #[inline]
    fn add_to_window(&mut self, id: Digest, own: WindowSummary<'a>) -> Result<WindowSummary<'a>, Fault> {
        let timer = Timer::window(own.end, id);
        let earlier = self.state.take_timer(timer)?;
        let (summary, stored) = self.merged((id, own.end), earlier, own)?;
        self.state.set_timer(timer, stored).map(|()| summary)
    }

    /// Returns the summary of both, and its stored form.
    fn merged(
        &mut self,
        set: (Digest, i64),
        earlier: Option<Vec<u8>>,
        own: WindowSummary<'a>,
    ) -> Result<(WindowSummary<'a>, Vec<u8>), Fault> {
        let earlier = earlier.map(|it| self.decode(&it)).transpose()?;
        let summary = self.with_record(set, earlier.as_ref(), own)?;
        Ok((summary, self.encode(&summary)?))
    }

    /// `set` names where a new window keeps its distinct values.
    #[inline]
    fn with_record(
        &mut self,
        set: (Digest, i64),
        earlier: Option<&WindowSummary<'a>>,
        own: WindowSummary<'a>,
    ) -> Result<WindowSummary<'a>, Fault> {
        let own = if self.aggregate.counts_distinct { self.note_values(set, earlier, own)? } else { own };
        earlier.map_or(Ok(own), |earlier| earlier.merged(&own, self.aggregate, self.frame))
    }

    /// It joins every open session that comes within `gap` of it.
    fn add_to_session(
        &mut self,
        id: Digest,
        gap: i64,
        own: WindowSummary<'a>,
    ) -> Result<Option<WindowSummary<'a>>, Fault> {
        let (time, watermark, close) =
            (own.newest, self.state.watermark(), |end: i64| Timer::window(end + gap + 1, id));
        let known = decode_sessions(self.state.get(&id)?.as_deref())?;
        let (joined, mut others): (Vec<_>, _) = known
            .into_iter()
            .partition(|&[start, end]| start - gap <= time && time <= end + gap && close(end).at > watermark);
        if joined.is_empty() && close(time).at <= watermark {
            return Ok(None);
        }
        let mut earlier = None::<WindowSummary<'a>>;
        for [_, end] in joined {
            let found = self.state.take_timer(close(end))?.ok_or_else(damaged)?;
            let found = self.decode(&found)?;
            earlier = Some(match earlier {
                Some(earlier) => earlier.merged(&self.join_values(id, &earlier, found)?, self.aggregate, self.frame)?,
                None => found,
            });
        }
        // No other set has this time: the session that had it would still be open, and the record would have joined it.
        let session = self.with_record((id, time), earlier.as_ref(), own)?;
        if others.len() >= limits::OPEN_SESSIONS {
            return Err(Fault::Invalid(format!("its key has the limit of {} open sessions", limits::OPEN_SESSIONS)));
        }
        others.insert(others.partition_point(|[start, _]| *start < session.start), [session.start, session.end]);
        self.state.put(&id, encode_sessions(&others));
        let stored = self.encode(&session)?;
        self.state.set_timer(close(session.end), stored).map(|()| Some(session))
    }

    pub fn decode(&self, stored: &[u8]) -> Result<WindowSummary<'a>, Fault> {
        let arena = self.frame.arena();
        WindowSummary::decode(arena.alloc_slice_copy(stored), self.aggregate, arena).ok_or_else(damaged)
    }

    pub fn encode(&mut self, summary: &WindowSummary<'a>) -> Result<Vec<u8>, Fault> {
        let Some(stored) = summary.encode().filter(|value| value.len() <= limits::SUMMARY_BYTES) else {
            let limit = limits::SUMMARY_BYTES / 1000;
            let field = summary.largest_field().map(|at| format!("field {}: ", self.aggregate.fields[at].name));
            return Err(Fault::Invalid(format!(
                "{}its key and fields would pass the limit of {limit} kB, or of nesting",
                field.unwrap_or_default()
            )));
        };
        self.frame.charge(summary.partials.len() as u64, stored.len())?;
        Ok(stored)
    }
}

/// Takes the session that ends at `end` off its key's list.
pub fn forget_session(mut state: StepState<'_>, id: &Digest, end: i64) -> Result<(), Fault> {
    let mut sessions = decode_sessions(state.get(id)?.as_deref())?;
    sessions.retain(|[_, own]| *own != end);
    state.put(id, encode_sessions(&sessions));
    Ok(())
}

pub fn damaged() -> Fault {
    Fault::of_store(StoreError::Damaged("an aggregate's entries do not add up".into()))
}

/// Each session is its start and its end.
fn decode_sessions(bytes: Option<&[u8]>) -> Result<Vec<[i64; 2]>, Fault> {
    let bytes = bytes.unwrap_or_default();
    let sessions = bytes.as_chunks().0.as_chunks().0.iter();
    let sessions = Vec::from_iter(sessions.map(|session: &[[u8; 8]; 2]| session.map(i64::from_be_bytes)));
    let is_sound = size_of_val(&sessions[..]) == bytes.len() && sessions.iter().flatten().copied().all(is_plausible);
    if is_sound { Ok(sessions) } else { Err(damaged()) }
}

fn encode_sessions(sessions: &[[i64; 2]]) -> Option<Vec<u8>> {
    (!sessions.is_empty()).then(|| sessions.as_flattened().iter().flat_map(|time| time.to_be_bytes()).collect())
}
