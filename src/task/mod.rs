//! A task turns the records of one source partition into effects. It does no I/O: it is given
//! records and the time, so the same code serves `run` and `try`.

mod admission;
mod attempt;
mod dead_letter;
mod draft;
mod edit;
mod effects;
mod failure;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use bumpalo::Bump;

pub use admission::TopicRules;
pub use dead_letter::LetterForm;
pub use effects::Effects;
pub use failure::Failure;

use crate::plan::{Output, Stage};
use crate::record::{NextOffset, Partition, Record};

pub struct Task {
    stage: Arc<Stage>,
    partition: Partition,
    dead_letters: Output,
    /// Everything before this has settled, in effects that may not be committed yet.
    frontier: NextOffset,
}

/// What a task is lent for one record.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub arena: &'a Bump,
    pub now_ms: i64,
    /// Indexed by [`Output`].
    pub rules: &'a [TopicRules],
}

#[derive(Debug)]
pub enum Outcome {
    Delivered,
    Filtered,
    DeadLetter(Failure, LetterForm),
}

/// What is known against a record before it is tried.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    /// It is not tried again, but dead-lettered with this.
    pub failure: Option<Failure>,
    /// Its dead letter takes this form or a smaller one.
    pub form: LetterForm,
}

impl Task {
    /// # Panics
    /// If the partition is not of one of the stage's sources.
    pub fn open(stage: Arc<Stage>, partition: Partition, start: NextOffset) -> Task {
        let source = stage.source.topics.iter().find(|source| *source.name == *partition.topic);
        let dead_letters = source.expect("a task reads one of its stage's sources").dead_letters;
        Task { stage, partition, dead_letters, frontier: start }
    }

    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    pub fn frontier(&self) -> NextOffset {
        self.frontier
    }

    /// Appends all of the record's outputs to `effects`, or else its dead letter alone.
    #[inline]
    pub fn settle(
        &mut self,
        record: &Record<'_>,
        verdict: Option<&Verdict>,
        context: Context<'_>,
        effects: &mut Effects,
    ) -> Outcome {
        self.frontier = NextOffset(record.offset.saturating_add(1));
        let before = effects.mark();
        let attempted = match verdict.and_then(|verdict| verdict.failure.clone()) {
            Some(failure) => Err(failure),
            None => attempt::run(&self.stage, &self.partition, record, context, effects),
        };
        attempted.unwrap_or_else(|failure| {
            effects.roll_back(before);
            let letter = dead_letter::Letter { stage: &self.stage, source: &self.partition, record, failure: &failure };
            let largest = verdict.map(|verdict| verdict.form).unwrap_or_default();
            let form = letter.write(self.dead_letters, largest, context, effects);
            Outcome::DeadLetter(failure, form)
        })
    }

    /// Passes offsets that hold no record for us: transaction markers and aborted writes.
    pub fn pass_to(&mut self, next: NextOffset) {
        self.frontier = self.frontier.max(next);
    }
}
