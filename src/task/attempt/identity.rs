//! Which event a record is.

use super::{Attempt, Extent, StepRunner};
use crate::base::limits;
use crate::plan::{Draft, Fault, StepContext, id_bytes};
use crate::stored::digest::stable_id;
use crate::stored::replay::Correction;
use crate::task::failure::{Blocked, Stop};
use crate::task::{Context, Effects};

/// `None` if the stage names none, or this record has none.
pub fn event_id<'a>(attempt: Attempt<'a>, context: Context<'a>) -> Result<Option<&'a [u8]>, Blocked> {
    if attempt.task.stage.source.event_id.is_none() && attempt.task.stage.part == 0 {
        return Ok(None);
    }
    let mut none = Effects::default();
    let mut run = StepRunner::new(attempt, None, context, &mut none);
    match run.decode(Extent::All).and_then(|draft| run.show_source(&draft).and_then(|()| run.identify(&draft))) {
        Err(Stop::Blocked(blocked)) => Err(blocked),
        Ok(()) | Err(Stop::Failed(_)) => Ok(run.event_id),
    }
}

impl<'a> StepRunner<'a, '_> {
    #[inline]
    pub(super) fn identify(&mut self, draft: &Draft<'a>) -> Result<(), Stop> {
        let Some(program) = &self.stage.source.event_id else { return Ok(()) };
        self.show(draft);
        let id = program.eval(&mut self.frame).map_err(Fault::from).and_then(|id| id_bytes(id, &mut self.frame));
        let id = id.and_then(|id| match id.len() {
            ..=limits::EVENT_ID_BYTES => Ok(id),
            _ => Err(Fault::Invalid(format!("the id has more than {} bytes", limits::EVENT_ID_BYTES))),
        });
        self.event_id = Some(id.map_err(|fault| fault.at("from.event_id"))?);
        Ok(())
    }

    /// The last change that a replay has made to the record, in this part or an earlier one.
    pub(super) fn correction(&self) -> Option<Correction> {
        self.attempt.input.past.correction.or(self.carried.as_ref().and_then(|carried| carried.correction))
    }

    /// Makes an id for something done for this record or element. It is the same on every attempt and in every
    /// instance.
    pub(super) fn stable_id(&self, purpose: &str, step_id: &str) -> String {
        let (topic_id, partition, offset) = self.origin();
        let place = [topic_id.as_bytes(), &partition.to_be_bytes(), &offset.to_be_bytes()].concat();
        let (event, place) = self.event_id.map_or((&[][..], &place[..]), |id| (id, &[]));
        stable_id(&[self.stage.whole_id.as_bytes(), purpose.as_bytes(), step_id.as_bytes(), event, place, &self.path])
            .to_string()
    }
}
