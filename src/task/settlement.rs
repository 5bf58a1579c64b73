//! How a record ends: its outputs, its retry or its dead letter, and what that means for the task's state.

use super::attempt::{self, Answers, Occasion};
use super::dead_letter::DeadLetterWriter;
use super::failure::{Blocked, Stop};
use super::holds::QueueHead;
use super::in_flight::Via;
use super::input::Input;
use super::input_record::{Flaw, InputRecord, PackedInput};
use super::report::FailureReport;
use super::{Context, DeadLetterForm, Effects, Failure, Memory, Outcome, TaskId, dedupe, retry};
use crate::plan::{AfterDeadLetter, Stage};
use crate::store::StoreError;
use crate::stored::digest::Digest;

/// Why a record is not to be tried at all.
#[inline]
pub fn prejudice(input: &InputRecord<'_>, context: Context<'_>) -> Option<Failure> {
    match input.flaw {
        Some(Flaw::UnreadableHeaders) => Some(Failure::invalid("from", "its headers cannot be read")),
        Some(Flaw::Foreign(_)) => {
            Some(Failure::invalid("from", "it is in a retry or replay topic, but is no retry or replay of this stage"))
        }
        None => context.verdict(input)?.failure.clone(),
    }
}

/// A record whose last attempt in this delivery has failed.
pub struct Failed<'a> {
    pub home: &'a TaskId,
    pub lanes: &'a [Input],
    pub input: &'a InputRecord<'a>,
    pub answers: &'a Answers,
    pub attempts: u32,
    pub failure: Failure,
    /// The service does not want it again before this.
    pub not_before_ms: i64,
}

impl Failed<'_> {
    /// Writes it to its next tier, or else as a dead letter. If that is blocked, it leaves nothing.
    #[cold]
    pub fn write(self, context: Context<'_>, effects: &mut Effects) -> Result<Outcome, Blocked> {
        let before = effects.mark();
        self.retry_or_give_up(context, effects).inspect_err(|_| effects.roll_back(before))
    }

    fn retry_or_give_up(self, context: Context<'_>, effects: &mut Effects) -> Result<Outcome, Blocked> {
        let (home, record, now_ms) = (self.home, &self.input.record, context.now_ms);
        let past = self.input.past;
        let occasion = Occasion { home, record, number: self.attempts, past, answers: self.answers, now_ms };
        let source = match self.input.flaw {
            Some(Flaw::Foreign(lane)) => &self.lanes[lane].partition,
            _ => &home.partition,
        };
        let (stage, event_id) = (&*home.stage, attempt::event_id(occasion, context)?);
        let stays = self.failure.is_postponement();
        let (attempts, tier) = (self.attempts - u32::from(stays), past.tiers as usize - usize::from(stays));
        let report = FailureReport { stage, source, record, failure: &self.failure, attempts, past, event_id, now_ms };
        let (Some(delay), true) =
            (stage.retry.delays.get(tier), self.failure.may_use_tier() && self.input.window.is_none())
        else {
            return self.give_up(occasion, report, context, effects);
        };
        let (before, output) = (effects.mark(), home.topic().tiers[tier]);
        let due_ms = self.not_before_ms.max(if stays { 0 } else { now_ms + delay.as_millis() as i64 });
        match retry::write(report, tier as u32 + 1, due_ms, (output, &context.rules[output.0]), effects) {
            Ok(()) => Ok(Outcome::Retry(self.failure, tier)),
            Err(objection) => {
                effects.roll_back(before);
                let (topic, cause) = (stage.topic(output), self.failure.message());
                let failure = self.failure.reworded(format!("cannot retry it in {topic}: {objection}; after: {cause}"));
                self.give_up(occasion, FailureReport { failure: &failure, ..report }, context, effects)
            }
        }
    }

    fn give_up(
        &self,
        occasion: Occasion<'_>,
        report: FailureReport<'_>,
        context: Context<'_>,
        effects: &mut Effects,
    ) -> Result<Outcome, Blocked> {
        let verdict = context.verdict(self.input).cloned().unwrap_or_default();
        let before = effects.mark();
        let compensation = match &self.home.stage.compensation {
            Some(_) if verdict.compensation_refused => Some("failed: its topic refused it".to_owned()),
            Some(compensation)
                if self.input.flaw.is_none() && report.past.window(&self.home.stage.id, report.record).is_none() =>
            {
                match attempt::compensate(compensation, occasion, report.failure, context, effects) {
                    Ok(due) => due.then(|| "sent".to_owned()),
                    Err(Stop::Blocked(blocked)) => return Err(blocked),
                    Err(Stop::Failed(failure)) => {
                        effects.roll_back(before);
                        Some(format!("failed: {}", failure.message()))
                    }
                }
            }
            _ => None,
        };
        let is_readable = self.input.flaw != Some(Flaw::UnreadableHeaders);
        let largest = if is_readable { verdict.form } else { DeadLetterForm::BarePointer };
        let letter = DeadLetterWriter { home: self.home, record: report.record, report, compensation, context };
        Ok(Outcome::DeadLetter(report.failure.clone(), letter.write(largest, effects)?))
    }
}

impl Memory {
    /// Stores or frees the ids of a record that has come to `outcome`.
    #[inline]
    pub(super) fn settle_ids(
        &mut self,
        input: &InputRecord<'_>,
        outcome: &Outcome,
        owned: &mut Vec<Digest>,
    ) -> Result<(), StoreError> {
        let (state, offset) = (&mut self.state, input.record.offset);
        if input.past.tiers > 0 {
            let earlier = dedupe::unpark(state, offset, owned)?;
            match outcome {
                Outcome::Retry(..) => owned.extend(earlier),
                _ => self.ids.release(state, offset, &earlier)?,
            }
        }
        match outcome {
            Outcome::DeadLetter(..) => return self.ids.release(state, offset, owned),
            Outcome::Retry(..) => dedupe::park(state, offset, owned),
            Outcome::Delivered
            | Outcome::Filtered
            | Outcome::Late
            | Outcome::Held
            | Outcome::Released
            | Outcome::Closed => {}
        }
        self.ids.keep(state, offset, owned);
        Ok(())
    }

    /// Holds or releases the key of the record at `offset`, which has come to `outcome`.
    pub(super) fn settle_key(
        &mut self,
        key: &Digest,
        (record, offset, via): (&PackedInput, i64, Via),
        outcome: &Outcome,
        stage: &Stage,
    ) -> Result<(), StoreError> {
        let Memory { state, holds, .. } = self;
        match (via, outcome, head(stage, outcome, offset)) {
            (_, Outcome::Held, _) => holds.hold(state, key, record),
            (Via::Queue, _, head) => holds.leave_queue(state, key, record, head),
            (_, _, Some(head)) => holds.wait_for(state, key, head),
            (Via::Lane(Input::SOURCE), ..) => Ok(()),
            (Via::Lane(_), ..) => holds.stop_waiting_for(state, key, QueueHead::Retry(offset)),
            (Via::Replay(_) | Via::Aside, ..) => holds.stop_waiting_for(state, key, QueueHead::Letter(offset)),
        }
    }
}

/// What the record at `offset` has become, if its key's later records must now wait for it.
#[inline]
pub fn head(stage: &Stage, outcome: &Outcome, offset: i64) -> Option<QueueHead> {
    match outcome {
        Outcome::Retry(..) if stage.retry.holds_keys() => Some(QueueHead::Retry(offset)),
        Outcome::DeadLetter(..) if stage.dead_letter.then == AfterDeadLetter::HoldKey => {
            Some(QueueHead::Letter(offset))
        }
        _ => None,
    }
}
