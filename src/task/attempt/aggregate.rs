//! The `aggregate` step, and a window's result on its way through the steps after it.

use std::ops::Range;

use super::{Attempt, Attempted, Flow, Means, Occasion};
use crate::base::value::{Timestamp, Value};
use crate::format::Format;
use crate::format::codec::{Decoded, Side};
use crate::plan::{Aggregate, Draft, Part, Results, Windowing};
use crate::stored::headers;
use crate::task::aggregate::{Addition, WindowSummary};
use crate::task::failure::{Fault, Stop};
use crate::task::{Context, Effects, redacted};

/// Where a time lands whose seconds were taken for milliseconds: in 1970, after its first day. Times of that day are
/// too small for a date in any unit, and count from some start of the user's own.
const MISREAD_MS: Range<i64> = DAY_MS..365 * DAY_MS;
const DAY_MS: i64 = 24 * 3600 * 1000;
const UNITS: &str = "write `timestamp(…)` for seconds since 1970, or `timestampMillis(…)` for milliseconds";

#[derive(Clone, Copy)]
pub struct WindowResult<'a> {
    pub span: [i64; 2],
    pub value: Value<'a>,
}

/// Runs the steps after the aggregate. The occasion's record has the window's key.
pub fn finish<'a, 'e>(
    result: WindowResult<'a>,
    occasion: Occasion<'a>,
    means: Means<'e>,
    context: Context<'a>,
    effects: &'e mut Effects,
) -> Result<Attempted, Stop> {
    let mut attempt = Attempt::new(occasion, Some(means), context, effects);
    let (record, (at, aggregate)) = (occasion.record, attempt.stage.aggregate().expect("the stage has made it"));
    let own = record.headers.iter().rposition(|header| header.name == headers::WINDOW.as_bytes());
    let headers = &record.headers[..own.unwrap_or(record.headers.len())];
    let key = attempt.read(record.key, headers, &attempt.codecs.key)?;
    let draft = Draft { key, value: Part(None), headers, deleted: false };
    attempt.show_source(&draft)?;
    attempt.go_on_with(at + 1, aggregate, result, draft)?;
    Ok(attempt.end())
}

/// The result of the window with this span, which comes back from its dead letter.
pub fn replayed<'a>(
    span: [i64; 2],
    occasion: Occasion<'a>,
    means: &mut Means<'_>,
    context: Context<'a>,
) -> Result<WindowResult<'a>, Stop> {
    let invalid = |cause: &str| Fault::Invalid(format!("cannot take it for a window's result: {cause}")).at("from");
    let Some((_, memory)) = occasion.home.stage.aggregate().zip(means.memory.as_mut()) else {
        return Err(invalid("the stage has no `aggregate`"));
    };
    let text = match occasion.record.value {
        Some(text) => text,
        None => {
            let kept = redacted::result(&memory.state, occasion.record.offset, span);
            let kept = kept.map_err(|error| Stop::Blocked(error.into()))?;
            context.arena.alloc_slice_copy(&kept.ok_or_else(|| invalid("neither it nor the stage's state has one"))?)
        }
    };
    let value = Format::Json.decode(text, context.arena).map_err(|error| invalid(&error.to_string()))?;
    Ok(WindowResult { span, value })
}

impl<'a> Attempt<'a, '_> {
    pub(super) fn aggregate(&mut self, aggregate: &'a Aggregate, draft: &Draft<'a>) -> Result<Flow<'a>, Fault> {
        let record = self.occasion.record;
        let Some(key) = record.key else {
            return Err(Fault::Invalid(
                "its key is null, and `aggregate` groups by key; set one in a stage before".into(),
            ));
        };
        if draft.key.0.is_none_or(|key| key.is_changed()) {
            return Err(Fault::Invalid(
                "an earlier step has set its key; write it to a topic, and aggregate that".into(),
            ));
        }
        let time = self.event_time(aggregate)?;
        let partials = WindowSummary::partials_of(aggregate, time, &mut self.frame)?;
        let key_schema = record.headers.iter().rfind(|header| header.name == Side::Key.schema_header());
        let key_schema = key_schema.and_then(|header| header.value).unwrap_or_default();
        let own =
            WindowSummary { start: time, end: time, newest: time, offset: record.offset, key, key_schema, partials };

        let memory =
            self.means.as_mut().and_then(|means| means.memory.as_mut()).expect("a stage with `aggregate` has state");
        memory.was_read = true;
        let horizon = memory.windows.as_ref().expect("its task has windows").horizon_of(&memory.state, record.offset);
        let horizon = horizon.map_err(|error| Fault::Blocked(error.into()))?;
        let (state, frame, update) = (&memory.state, &mut self.frame, self.update.get_or_insert_default());
        match (Addition { aggregate, state, frame, update, horizon }.add(own)?, &aggregate.late) {
            (Some(summaries), _) if aggregate.emit == Results::Updates => return Ok(Flow::Aggregated(summaries)),
            (Some(_), _) => {}
            (None, Some(late)) => {
                self.update.get_or_insert_default().is_late = true;
                self.send(late, draft)?;
            }
            (None, None) => {
                return Err(Fault::Invalid(
                    "it is late: its window has closed; raise `grace`, or name a topic in `late`".into(),
                ));
            }
        }
        self.delivered = true;
        Ok(Flow::Ends)
    }

    fn event_time(&mut self, aggregate: &'a Aggregate) -> Result<i64, Fault> {
        let invalid = |message: &str| Fault::Invalid(message.to_owned());
        let Occasion { record, now_ms, .. } = self.occasion;
        let time = match &aggregate.time {
            // Records then count in the order in which they come.
            None if aggregate.window == Windowing::Running => return Ok(0),
            None => record.timestamp.ok_or_else(|| invalid("it has no timestamp; say what its time is in `time`"))?,
            Some(time) => {
                match time.eval(&mut self.frame).map_err(|it| Fault::from(it).within(format_args!("time")))?.present() {
                    Some(Value::Timestamp(time)) => time.as_millis(),
                    Some(Value::String(text)) => Timestamp::parse(text)
                        .ok_or_else(|| invalid("its time is not in RFC 3339, with a zone"))?
                        .as_millis(),
                    None | Some(Value::Null) => return Err(invalid("its time is missing")),
                    Some(_) => return Err(invalid(&format!("its time is no timestamp; {UNITS}"))),
                }
            }
        };
        if time < 0 {
            return Err(invalid("its time is before 1970"));
        }
        let written = record.timestamp.map_or(now_ms, |written| written.min(now_ms));
        if MISREAD_MS.contains(&time) && written >= MISREAD_MS.end {
            return Err(invalid(&format!("its time is in 1970, and the record is not; check the unit: {UNITS}")));
        }
        // In an old backlog, even today would close every window.
        if time - written > aggregate.max_ahead {
            return Err(invalid("its time is more than `max_ahead` ahead of the clock, or of the record's timestamp"));
        }
        Ok(time)
    }

    /// Sends what each of these windows now holds through the steps after `at`.
    pub(super) fn each_update(
        &mut self,
        at: usize,
        summaries: &[WindowSummary<'a>],
        draft: Draft<'a>,
    ) -> Result<(), Stop> {
        let (_, aggregate) = self.stage.aggregate().expect("it has made them");
        let depth = self.path.len();
        for (summary, number) in summaries.iter().zip(0u32..) {
            self.path.extend(number.to_be_bytes());
            let failed = |error| Fault::from(error).at(&self.stage.steps[at].label);
            let value = summary.value(aggregate, &mut self.frame).map_err(failed)?;
            self.show_headers(&draft).map_err(failed)?;
            self.go_on_with(at + 1, aggregate, WindowResult { span: [summary.start, summary.end], value }, draft)?;
            self.path.truncate(depth);
        }
        Ok(())
    }

    fn go_on_with(
        &mut self,
        first: usize,
        aggregate: &Aggregate,
        result: WindowResult<'a>,
        draft: Draft<'a>,
    ) -> Result<(), Stop> {
        if let Some(slot) = aggregate.slot {
            let span = result.span.map(|time| Timestamp::from_millis(time).map_or(Value::Null, Value::Timestamp));
            self.frame.set(slot, Value::fields(self.context.arena, Aggregate::WINDOW_FIELDS, span));
        }
        self.steps(first, Draft { value: Part(Some(Decoded::new(result.value))), deleted: false, ..draft })
    }
}
