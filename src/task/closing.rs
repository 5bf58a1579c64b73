//! The way of a window that has closed: through the steps after the aggregate, or else to the dead letters.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::aggregate::{Summary, damaged};
use super::attempt::{self, Answers, Attempted, Means, Occasion, WINDOW_HEADER, WindowResult};
use super::failure::{Fault, Stop};
use super::input::{Input, Past};
use super::settlement::{Failed, prejudice};
use super::{Blocked, Context, Effects, Lane, Memory, Outcome, Settled, Task};
use crate::codec::Side;
use crate::expr::Frame;
use crate::format::json;
use crate::plan::Results;
use crate::record::{Header, Record};

impl Task {
    /// The source has no more records for now.
    pub fn note_quiet(&mut self, now_ms: i64) {
        if let Some(windows) = self.memory.as_mut().and_then(|memory| memory.windows.as_mut()) {
            windows.quiet_since.get_or_insert(now_ms);
        }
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
        let is_at_rest = self.window.is_empty() && self.lanes.iter().all(Lane::is_settled);
        let Some(Memory { state, windows: Some(windows), .. }) = &mut self.memory else { return Ok(None) };
        let (_, aggregate) = self.home.stage.aggregate().expect("it has windows");
        if is_at_rest {
            windows.pass_idle_time(aggregate, context.now_ms);
        }
        let Some(stored) = windows.next_due(state)? else { return Ok(None) };
        let summary =
            Summary::decode(context.arena.alloc_slice_copy(stored), aggregate, context.arena).ok_or_else(damaged)?;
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
        Ok(Some(self.settled(id, None, outcome)))
    }

    fn write_result(
        &mut self,
        id: i64,
        summary: &Summary<'_>,
        context: Context<'_>,
        effects: &mut Effects,
    ) -> Result<Outcome, Blocked> {
        let (home, answers, before) = (&self.home, &Answers::new(), effects.mark());
        let ((at, aggregate), &Summary { start, end, newest, offset, key, key_schema, .. }) =
            (home.stage.aggregate().expect("it has windows"), summary);
        let schema = [Header { name: Side::Key.schema_header(), value: Some(key_schema) }];
        let headers = &schema[..usize::from(!key_schema.is_empty())];
        let record = Record { offset, timestamp: Some(newest), key: Some(key), value: None, headers };
        let input = Input { record, past: Past::default(), flaw: None, window: Some(id) };

        let value = summary.value(aggregate, &mut Frame::new(context.arena, 0, context.now_ms));
        let occasion = Occasion { home, record: &record, number: 1, past: input.past, answers, now_ms: context.now_ms };
        let means = Means { memory: self.memory.as_mut(), owned: &mut Vec::new(), until: None };
        let finished = match (prejudice(&input, context), &value) {
            (Some(failure), _) => Err(Stop::Failed(failure)),
            (None, Err(error)) => Err(Fault::Invalid(error.to_string()).at(&home.stage.steps[at].label)),
            (None, &Ok(value)) => {
                attempt::finish(WindowResult { span: [start, end], value }, occasion, means, context, effects)
            }
        };
        let failure = match finished.inspect_err(|_| effects.roll_back(before)) {
            Ok(Attempted::Delivered | Attempted::Filtered) => return Ok(Outcome::Closed),
            Ok(Attempted::Lacks(_)) => unreachable!("no call and no claim check comes after an aggregate"),
            Err(Stop::Blocked(blocked)) => return Err(blocked),
            Err(Stop::Failed(failure)) => failure,
        };

        let (mut text, window) = (Vec::new(), format!("{} {start} {end}", home.stage.id));
        let value = value.is_ok_and(|value| json::encode(value, &mut text).is_ok()).then_some(&text[..]);
        let headers = &[headers, &[Header { name: WINDOW_HEADER.as_bytes(), value: Some(window.as_bytes()) }]].concat();
        let input = &Input { record: Record { value, headers, ..record }, ..input };
        Failed { home, lanes: &self.lanes, input, answers, attempts: 1, failure, not_before_ms: 0 }
            .write(context, effects)
    }
}
