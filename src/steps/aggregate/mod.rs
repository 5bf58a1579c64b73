//! `aggregate`, which sums up each key's records, for ever or in windows. A window is a timer at its end, with its
//! summary as the payload. Only a sliding window is not, since each record has its own.

mod calendar;
mod distinct;
mod fields;
mod inspection;
mod lists;
mod read;
mod sliding;
mod summary;
#[cfg(test)]
mod tests;
mod windows;

use calendar::{Period, Zone};
use fields::Measure;
use summary::WindowSummary;
use windows::Addition;

use crate::steps::prelude::*;

pub use self::fields::AggregateFunction;
pub use self::read::AGGREGATE;

/// Spans are in milliseconds.
#[derive(Debug)]
pub struct Aggregate {
    pub time: EventTime,
    pub window: Windowing,
    /// Only calendar windows use it.
    pub zone: Zone,
    pub timing: Timing,
    pub late: Option<Target>,
    pub emit: Results,
    /// They are sorted by name, which is how they are stored.
    pub fields: Vec<Measure>,
    /// Places in `fields`, in the file's order.
    pub shown: Vec<usize>,
    /// Whether a field is a `countDistinct`.
    pub counts_distinct: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Windowing {
    /// One result for each key, which never closes.
    Running,
    /// They tumble if the two are equal.
    Fixed {
        size: i64,
        every: i64,
    },
    Session {
        gap: i64,
    },
    Calendar(Period),
    /// Each record has a window of its own, which ends with it.
    Sliding {
        size: i64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Results {
    Final,
    Updates,
    /// The record goes on, and this slot has its window's fields.
    Into(Slot),
}

impl Step for Aggregate {
    fn needs(&self) -> Needs<'_> {
        Needs {
            targets: Vec::from_iter(self.late.iter().map(|target| StepTarget {
                target,
                label: "late",
                builds: [false; 2],
            })),
            state: Some(self),
            groups_by_key: true,
            refuses_null_key: true,
            order: match self.emit {
                Results::Final => EventOrder::Any,
                Results::Updates => EventOrder::Wanted,
                Results::Into(_) => EventOrder::Needed,
            },
            time: Some(&self.timing),
            refuses_tombstones: Some("the stage aggregates"),
            ..Needs::using(ValueUse::Leaves)
        }
    }

    fn apply<'a>(&'a self, draft: &mut Draft<'a>, cx: &mut dyn StepContext<'a>) -> Result<Flow<'a>, Fault> {
        let record = cx.source().record;
        let key = grouping_key(record, draft, "aggregate")?;
        // Without either, records count in the order in which they come.
        let time =
            if self.time.expression.is_none() && self.window == Windowing::Running { 0 } else { self.event_time(cx)? };
        let progress = cx.source().progress_of(time);
        let [start, end] = match self.window {
            Windowing::Calendar(period) => period.around(time, &self.zone, cx.frame())?,
            _ => [time; 2],
        };
        let partials = WindowSummary::partials_of(self, time, cx.frame())?;
        let key_schema = cx.key_note();
        let own = WindowSummary { start, end, newest: time, offset: record.offset, key, key_schema, partials };

        let (state, frame) = cx.state()?;
        match (Addition { aggregate: self, state, frame }.add(own, progress)?, &self.late) {
            (Some(summaries), _) if self.emit == Results::Updates => {
                let frame = cx.frame();
                let results = frame.arena().alloc_slice_try_fill_iter(
                    summaries
                        .iter()
                        .map(|it| it.value(self, frame).map(|value| StepResult { span: [it.start, it.end], value })),
                );
                Ok(Flow::Results(results?))
            }
            (Some(summaries), _) => self.keep_or_name(&summaries[0], cx.frame()),
            (None, Some(late)) => cx.send(late, draft).map(|()| Flow::Late),
            (None, None) => Err(Fault::Invalid(
                "it is late: its window has closed; raise `grace`, or name a topic in `late`".into(),
            )),
        }
    }

    /// A result would not have had the headers of its key's tombstone.
    fn on_tombstone<'a>(&'a self, it: &mut Deletion<'a>, cx: &mut dyn StepContext<'a>) -> Result<Option<bool>, Fault> {
        if !matches!(self.emit, Results::Into(_)) {
            cx.source().stage.names.headers.into_iter().for_each(|slot| it.known.forget(slot));
        }
        Ok(None)
    }

    fn on_timer<'a>(
        &'a self,
        timer: Timer,
        payload: &'a [u8],
        mut state: StepState<'_>,
        frame: &mut Frame<'a>,
    ) -> Result<Option<TimerRecord<'a>>, Fault> {
        if timer.is_of_join(payload) {
            return Ok(None);
        }
        if let Windowing::Sliding { size } = self.window {
            return sliding::free_pane(state, timer, size).map(|()| None);
        }
        let summary = WindowSummary::decode(payload, self, frame.arena()).ok_or_else(windows::damaged)?;
        distinct::free(&mut state, timer.id, &summary, self, frame.arena())?;
        if let Windowing::Session { gap } = self.window {
            windows::forget_session(state, &timer.id, timer.at - gap - 1)?;
        }
        let WindowSummary { start, end, newest, offset, key, key_schema, .. } = summary;
        Ok((self.emit == Results::Final).then(|| {
            let value = summary.value(self, frame).map_err(|error| error.to_string());
            TimerRecord { key, key_schema, offset, timestamp: newest, span: [start, end], value }
        }))
    }

    fn event_time<'a>(&'a self, cx: &mut dyn StepContext<'a>) -> Result<i64, Fault> {
        self.time.of(cx)
    }
}

impl Aggregate {
    /// Under `into` a record has one window, whose fields and span it takes to the later steps.
    fn keep_or_name<'a>(&'a self, window: &WindowSummary<'a>, frame: &mut Frame<'a>) -> Result<Flow<'a>, Fault> {
        let Results::Into(name) = self.emit else { return Ok(Flow::Kept) };
        if let Some(slot) = self.timing.span_slot {
            frame.set(slot, Timing::window([window.start, window.end], frame.arena()));
        }
        let fields = window.value(self, frame)?;
        frame.set(name, fields);
        Ok(Flow::On)
    }
}
