//! The way of a window that has closed: through the steps after the aggregate, or else to the dead letters.

use bumpalo::Bump;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::aggregate::{WindowSummary, Windows, damaged};
use super::attempt::{self, Answers, Attempted, Means, Occasion, WindowResult};
use super::failure::{Class, Failure, Fault, Stop};
use super::input_record::InputRecord;
use super::settlement::{Failed, prejudice};
use super::{Blocked, Context, Effects, Input, Memory, Outcome, Settled, Task, redacted};
use crate::base::record::{Header, NextOffset, Record};
use crate::base::value::{Entry, Value};
use crate::expr::Frame;
use crate::format::codec::Side;
use crate::format::json;
use crate::plan::Results;
use crate::stored::headers;
use crate::stored::headers::Past;

impl Task {
    /// The source ended at `end` at that time. Says whether all before it has settled, which lets `idle` take effect.
    pub fn pass_idle_time(&mut self, end: NextOffset, time_ms: i64) -> bool {
        let has_settled = self.lanes[Input::SOURCE].frontier() >= end;
        let windows = self.memory.as_mut().and_then(|memory| memory.windows.as_mut()).filter(|_| has_settled);
        if let Some((windows, (_, aggregate))) = windows.zip(self.home.stage.aggregate()) {
            windows.pass_idle_time(aggregate, time_ms);
        }
        has_settled
    }

    pub fn has_windows_due(&self) -> bool {
        self.memory.as_ref().and_then(|memory| memory.windows.as_ref()).is_some_and(Windows::is_due)
    }

    /// When `idle` closes a window, if no record comes.
    pub fn idle_close_ms(&self) -> Option<i64> {
        self.memory.as_ref()?.windows.as_ref()?.idle_close_ms(self.home.stage.aggregate()?.1)
    }

    /// Settles the first window that has closed, if there is one.
    pub(super) fn close_window(
        &mut self,
        context: Context<'_>,
        effects: &mut Effects,
    ) -> Result<Option<Settled>, Blocked> {
        let Some(Memory { state, windows: Some(windows), .. }) = &mut self.memory else { return Ok(None) };
        let (_, aggregate) = self.home.stage.aggregate().expect("it has windows");
        let Some(stored) = windows.next_due(state)? else { return Ok(None) };
        let summary = WindowSummary::decode(context.arena.alloc_slice_copy(stored), aggregate, context.arena)
            .ok_or_else(damaged)?;
        // Far below the complement of any offset.
        let id = i64::MIN + (xxh3_64_with_seed(summary.key, summary.end as u64) >> 2) as i64;
        let outcome = match aggregate.emit {
            Results::Final => self.write_result(id, &summary, context, effects)?,
            Results::Updates => Outcome::Closed,
        };
        if let (Some(Memory { state, windows: Some(windows), .. }), Some((_, aggregate))) =
            (&mut self.memory, self.home.stage.aggregate())
        {
            windows.free_due(aggregate, state)?;
        }
        Ok(Some(self.settled(id, None, outcome)?))
    }

    fn write_result(
        &mut self,
        id: i64,
        summary: &WindowSummary<'_>,
        context: Context<'_>,
        effects: &mut Effects,
    ) -> Result<Outcome, Blocked> {
        let (home, answers, before) = (&self.home, &Answers::new(), effects.mark());
        let ((at, aggregate), &WindowSummary { start, end, newest, offset, key, key_schema, .. }) =
            (home.stage.aggregate().expect("it has windows"), summary);
        let schema = [Header { name: Side::Key.schema_header(), value: Some(key_schema) }];
        let headers = &schema[..usize::from(!key_schema.is_empty())];
        let record = Record { offset, timestamp: Some(newest), key: Some(key), value: None, headers };
        let input =
            InputRecord { record, past: Past { is_window: true, ..Past::default() }, flaw: None, window: Some(id) };

        let value = summary.value(aggregate, &mut Frame::new(context.arena, 0, context.now_ms));
        let occasion = Occasion { home, record: &record, number: 1, past: input.past, answers, now_ms: context.now_ms };
        let means = Means { memory: self.memory.as_mut(), owned: &mut Vec::new(), until: None, seen: None };
        let finished = match (prejudice(&input, context), &value) {
            (Some(failure), _) => Err(Stop::Failed(failure)),
            (None, Err(error)) => Err(Fault::Invalid(error.to_string()).at(&home.stage.steps[at].label)),
            (None, &Ok(value)) => {
                attempt::finish(WindowResult { span: [start, end], value }, occasion, means, context, effects)
            }
        };
        let failure = match finished.inspect_err(|_| effects.roll_back(before)) {
            Ok(Attempted::Delivered | Attempted::Filtered | Attempted::Late) => return Ok(Outcome::Closed),
            // Only a synchronous `use` can come after an aggregate and ask for another attempt.
            Ok(Attempted::Lacks(calls)) => {
                effects.roll_back(before);
                let message = "the step wants another attempt, which a window's result gets only by a replay";
                Failure::new(Class::Spent, &home.stage.label(calls[0].request.step), message)
            }
            Err(Stop::Blocked(blocked)) => return Err(blocked),
            Err(Stop::Failed(failure)) => failure,
        };

        let (text, window) =
            (value.map(|value| as_json(value, context.arena)), format!("{} {start} {end}", home.stage.id));
        let value = text.as_deref().ok();
        let headers =
            &[headers, &[Header { name: headers::WINDOW.as_bytes(), value: Some(window.as_bytes()) }]].concat();
        let input = &InputRecord { record: Record { value, headers, ..record }, ..input };
        let outcome = Failed { home, lanes: &self.lanes, input, answers, attempts: 1, failure, not_before_ms: 0 }
            .write(context, effects)?;
        redacted::settle(&mut self.memory.as_mut().expect("it has windows").state, &home.stage, input, &outcome)?;
        Ok(outcome)
    }
}

/// A field that JSON cannot hold, such as NaN, is null, and does not take the others with it.
fn as_json<'a>(result: Value<'a>, arena: &'a Bump) -> Vec<u8> {
    let entries = if let Value::Map(fields) = result { fields.entries() } else { &[] };
    let fit = |entry: &Entry<'_>| json::encode(entry.value, &mut Vec::new()).is_ok();
    let entries = entries.iter().map(|entry| Entry::new(entry.key, if fit(entry) { entry.value } else { Value::Null }));
    let mut text = Vec::new();
    // Nested too deeply, it leaves a letter that says so when it is replayed.
    _ = json::encode(Value::map(arena, arena.alloc_slice_fill_iter(entries)), &mut text);
    text
}
