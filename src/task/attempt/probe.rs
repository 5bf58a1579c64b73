//! Finds the event time that a later step will give a record, by running ahead the steps that lead there.

use super::{Attempt, Extent, StepRunner, views};
use crate::expr::Frame;
use crate::plan::{Draft, Flow, Output, StepContext, TimeProbe};
use crate::task::failure::{Blocked, Stop};
use crate::task::{Context, Effects};

/// The time of a record of the stage's own source, or 0.
pub fn own_time<'a>(probe: &'a TimeProbe, attempt: Attempt<'a>, context: Context<'a>) -> Result<i64, Blocked> {
    let mut none = Effects::default();
    let mut run = StepRunner::new(attempt, None, context, &mut none);
    match run.decode(Extent::All) {
        Ok(draft) => Ok(run.probe(probe, draft).unwrap_or(0)),
        Err(Stop::Failed(_)) => Ok(0),
        Err(Stop::Blocked(blocked)) => Err(blocked),
    }
}

impl<'a> StepRunner<'a, '_> {
    /// Notes how far a record for this output takes the clocks that read it. Returns its time by the first of them, if
    /// that merges its records.
    pub(super) fn report_time(&mut self, output: Output, draft: &Draft<'a>) -> Option<i64> {
        let (now_ms, mut first) = (self.context.now_ms, None);
        for (at, probe) in self.stage.time.probes.iter().enumerate() {
            if !probe.outputs.contains(&output)
                || probe.is_of_results && !self.is_result && self.attempt.input.timer.is_none()
            {
                continue;
            }
            let is_stamped = at == 0 && probe.clock.merges && probe.names.is_none();
            if (self.outgoing()?.count(at, now_ms) || is_stamped || probe.is_of_results)
                && let Some(time) = self.probe(probe, *draft)
            {
                let arrived_at = self.attempt.task.arrivals.time_of(self.record, now_ms);
                let (place, is_mixed) = (self.has_source_order().then_some(self.record.offset), self.is_mixed());
                let outgoing = self.outgoing()?;
                if is_stamped {
                    first = Some(if is_mixed { time } else { time.max(outgoing.time_at(place)) });
                }
                outgoing.note(at, time, arrived_at, now_ms);
            }
        }
        first
    }

    /// Whether its records settle in the order of their offsets, but for those that wait.
    pub(super) fn has_source_order(&self) -> bool {
        !self.stage.time.merges() && self.attempt.input.timer.is_none()
    }

    /// Whether the time before a record says nothing about it: its partition mixes those of an earlier stage, or it is
    /// one of the results of a window, which come in no order.
    fn is_mixed(&self) -> bool {
        self.attempt.input.timer.is_some() || self.has_source_order() && self.attempt.task.topic().is_fed
    }

    /// `None` if the record does not get there, or has no time. The later step then fails it, if anything does.
    fn probe(&mut self, probe: &'a TimeProbe, draft: Draft<'a>) -> Option<i64> {
        let (arena, own) = (self.context.arena, self.stage.names);
        let names = probe.names.unwrap_or(own);
        let mut frame = Frame::new(arena, names.slot_count, self.attempt.now_ms);
        if probe.names.is_none() {
            frame.copy_slots(&self.frame);
        }
        if let Some(slot) = names.meta {
            frame.set(slot, views::meta(self.attempt, self.carried.as_ref(), arena));
        }
        let own_frame = std::mem::replace(&mut self.frame, frame);
        let mut find = |mut draft: Draft<'a>| {
            for step in probe.steps.iter().map(Some).chain([None]) {
                self.frame.set(names.value, draft.value.value());
                self.frame.set(names.key, draft.key.value());
                names.headers.into_iter().for_each(|slot| self.frame.set(slot, views::headers(draft.headers, arena)));
                match step.map(|step| step.step.apply(&mut draft, self)).transpose().ok()? {
                    None | Some(Flow::On) => {}
                    // Any element's time says how far the partition has got.
                    Some(Flow::Each([first, ..])) => draft.value.change(*first),
                    Some(_) => return None,
                }
            }
            let time = probe.timed.step.event_time(self).ok()?;
            Some(self.source().progress_of(time))
        };
        let time = find(draft);
        self.frame = own_frame;
        time
    }
}
