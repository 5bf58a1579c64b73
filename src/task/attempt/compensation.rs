//! The event that tells others to undo their part, when a record fails for good.

use bumpalo::collections::Vec as ArenaVec;

use super::{Attempt, Extent, StepRunner};
use crate::base::value::Value;
use crate::plan::{Compensation, Draft, Fault, put_header};
use crate::stored::headers;
use crate::task::failure::Stop;
use crate::task::{Context, Effects, Failure};

const STEP: &str = "compensate";

/// Says whether it was due. After an error, `effects` may hold a part of it.
pub fn compensate<'a>(
    compensation: &'a Compensation,
    attempt: Attempt<'a>,
    failure: &'a Failure,
    context: Context<'a>,
    effects: &mut Effects,
) -> Result<bool, Stop> {
    if compensation.when.is_none() && !failure.is_transient() {
        return Ok(false);
    }
    let mut run = StepRunner::new(attempt, None, context, effects);
    let draft = match &attempt.task.stage.source.repartition {
        Some(source) => run.original(source)?,
        None => Some(run.decode(Extent::All)?),
    };
    let Some(draft) = draft else { return Ok(false) };
    run.show_source(&draft)?;
    // A record that failed for lack of an id is known by its place.
    _ = run.identify(&draft);
    run.show(&draft);
    let [class, step, message] = [failure.class(), failure.step(), failure.message()].map(Value::String);
    let error = [class, step, message, Value::Int(attempt.number.into())];
    run.frame.set(compensation.error, Value::fields(context.arena, Compensation::ERROR_FIELDS, error));
    run.send_compensation(compensation, draft).map_err(|fault| fault.at(STEP))
}

impl<'a> StepRunner<'a, '_> {
    fn send_compensation(&mut self, it: &'a Compensation, draft: Draft<'a>) -> Result<bool, Fault> {
        if !self.holds(it.when.as_ref())? {
            return Ok(false);
        }
        let mut draft = draft.rebuilt(it.key.as_ref(), it.value.as_ref(), &mut self.frame)?;
        let arena = self.context.arena;
        let mut headers = ArenaVec::from_iter_in(draft.headers.iter().copied(), arena);
        let id = arena.alloc_str(&self.stable_id(STEP, ""));
        put_header(&mut headers, headers::EVENT_ID, Some(id.as_bytes()));
        draft.headers = headers.into_bump_slice();
        if let Some(changes) = &it.headers {
            changes.apply(&mut draft, self)?;
        }
        // It is a new event. With the record's time, retention might delete it at once.
        self.timestamp = Some(self.context.now_ms);
        self.write_to(&it.target, &draft).map(|()| true)
    }
}
