//! Results go through the steps after the one that has made them: at once, from a timer, or from a dead letter.

use super::{Extent, StepRunner};
use crate::format::Format;
use crate::format::codec::Decoded;
use crate::plan::{Draft, Fault, Flow, Part, StepContext, StepResult, Timing};
use crate::stored::headers;
use crate::stored::repartition::Carried;
use crate::task::failure::Stop;
use crate::task::timers::{Timers, redacted};

impl<'a> StepRunner<'a, '_> {
    /// The attempt's record has the result's key.
    pub(super) fn after_timer(&mut self, result: StepResult<'a>) -> Result<(), Stop> {
        let at = self.timers().expect("a timer has fired").step;
        let own = self.record.headers.iter().rposition(|header| header.name == headers::WINDOW.as_bytes());
        let headers = &self.record.headers[..own.unwrap_or(self.record.headers.len())];
        let (key, headers) = match &self.stage.source.repartition {
            Some(source) => self.take_up_key(source, headers)?,
            None => (self.read(self.record.key, headers, &self.codecs.key, Extent::All)?, headers),
        };
        // The note of its key names no record of the source.
        let (partition, offset) = (self.attempt.task.partition.number, self.record.offset);
        self.carried = self.carried.map(|carried| Carried { partition, offset, ..carried });
        let draft = Draft { key, value: Part(None), headers, deleted: false };
        self.show_source(&draft)?;
        let (step, seen) = (&self.stage.steps[at], Draft { value: Part(Some(Decoded::new(result.value))), ..draft });
        match step.step.on_result(&seen, self).map_err(|fault| fault.at(&step.label))? {
            Flow::On => self.go_on_with(at + 1, result, draft),
            _ => {
                self.is_delivered = true;
                Ok(())
            }
        }
    }

    /// Reads the result with this span, which comes back from its dead letter.
    pub(super) fn replayed(&self, span: [i64; 2]) -> Result<StepResult<'a>, Stop> {
        let invalid = |cause: &str| Fault::Invalid(format!("cannot take it for a window's result: {cause}")).at("from");
        let state = self.handles.as_ref().and_then(|handles| handles.state.as_ref());
        let Some(state) = state.filter(|state| state.timers.is_some()) else {
            return Err(invalid("the stage has no `aggregate` or `state`"));
        };
        let text = match self.record.value {
            Some(text) => text,
            None => {
                let kept = redacted::result(&state.store, self.record.offset, span);
                let kept = kept.map_err(|error| Stop::Blocked(error.into()))?;
                let kept = kept.ok_or_else(|| invalid("neither it nor the stage's state has one"))?;
                self.context.arena.alloc_slice_copy(&kept)
            }
        };
        let value = Format::Json.decode(text, self.context.arena).map_err(|error| invalid(&error.to_string()))?;
        Ok(StepResult { span, value })
    }

    /// Sends each result through the steps after `at`.
    pub(super) fn each_result(&mut self, at: usize, results: &[StepResult<'a>], draft: Draft<'a>) -> Result<(), Stop> {
        let depth = self.path.len();
        for (result, number) in results.iter().zip(0u32..) {
            self.path.extend(number.to_be_bytes());
            self.show_headers(&draft).map_err(|fault| fault.at(&self.stage.steps[at].label))?;
            self.go_on_with(at + 1, *result, draft)?;
            self.path.truncate(depth);
        }
        Ok(())
    }

    fn go_on_with(&mut self, first: usize, result: StepResult<'a>, draft: Draft<'a>) -> Result<(), Stop> {
        if let Some(slot) = self.timers().and_then(|timers| timers.timing.span_slot) {
            self.frame.set(slot, Timing::window(result.span, self.context.arena));
        }
        self.is_result = true;
        self.steps(first, Draft { value: Part(Some(Decoded::new(result.value))), deleted: false, ..draft })
    }

    fn timers(&self) -> Option<&Timers> {
        self.handles.as_ref()?.state.as_ref()?.timers.as_ref()
    }
}
