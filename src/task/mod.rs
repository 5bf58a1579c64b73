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

use crate::codec::{Catalog, Need};
use crate::plan::Stage;
use crate::record::{NextOffset, Partition, Record};
use dead_letter::Letter;
use failure::Stop;

pub struct Task {
    stage: Arc<Stage>,
    partition: Partition,
    /// Its place among the stage's sources.
    source: usize,
    /// Everything before this has settled, in effects that may not be committed yet.
    frontier: NextOffset,
}

/// What a task is lent for one record.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub arena: &'a Bump,
    pub now_ms: i64,
    pub catalog: &'a Catalog,
    /// One for each of the stage's outputs.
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
        let source = stage.source.topics.iter().position(|source| *source.name == *partition.topic);
        Task { source: source.expect("a task reads one of its stage's sources"), stage, partition, frontier: start }
    }

    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    pub fn frontier(&self) -> NextOffset {
        self.frontier
    }

    /// Appends all of the record's outputs to `effects`, or else its dead letter alone. If it needs a schema that
    /// the catalog lacks, nothing has happened, and the record must be offered again.
    #[inline]
    pub fn settle(
        &mut self,
        record: &Record<'_>,
        verdict: Option<&Verdict>,
        context: Context<'_>,
        effects: &mut Effects,
    ) -> Result<Outcome, Need> {
        let (stage, topic, before) = (&*self.stage, &self.stage.source.topics[self.source], effects.mark());
        let attempted = match verdict.and_then(|verdict| verdict.failure.clone()) {
            Some(failure) => Err(Stop::Failed(failure)),
            None => attempt::run(stage, &topic.codecs, &self.partition, record, context, effects),
        };
        let settled = attempted.or_else(|stop| {
            effects.roll_back(before);
            let failure = match stop {
                Stop::Failed(failure) => failure,
                Stop::Waits(need) => return Err(need),
            };
            let letter = Letter { stage, topic, source: &self.partition, record, failure: &failure, context };
            let written = letter.write(verdict.map(|verdict| verdict.form).unwrap_or_default(), effects);
            Ok(Outcome::DeadLetter(failure.clone(), written.inspect_err(|_| effects.roll_back(before))?))
        })?;
        self.frontier = NextOffset(record.offset.saturating_add(1));
        Ok(settled)
    }

    /// Passes offsets that hold no record for us: transaction markers and aborted writes.
    pub fn pass_to(&mut self, next: NextOffset) {
        self.frontier = self.frontier.max(next);
    }
}
