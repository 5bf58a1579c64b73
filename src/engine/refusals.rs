//! Finds the record that a broker refuses, so that it cannot abort transactions for ever.
//!
//! A broker refuses a whole request and names no record. All inputs in that request become
//! suspects, and on the next try each is sent by itself. A refusal that names one input convicts it.

use std::collections::{BTreeMap, HashMap};

use super::EngineError;
use super::batch::Batch;
use crate::base::record::Partition;
use crate::kafka::ClientError;
use crate::plan::Stage;
use crate::task::{Failure, Verdict};

/// A suspect has an empty verdict.
#[derive(Default)]
pub struct Refusals(HashMap<Partition, BTreeMap<i64, Verdict>>);

impl Refusals {
    #[inline]
    pub fn verdicts(&self, partition: &Partition) -> Option<&BTreeMap<i64, Verdict>> {
        if self.0.is_empty() { None } else { self.0.get(partition) }
    }

    /// `refused` are places in the batch's effects, and `partition_of` gives a task slot's partition.
    pub fn learn<'p>(
        &mut self,
        stage: &Stage,
        batch: &Batch,
        refused: &[usize],
        cause: ClientError,
        partition_of: impl Fn(usize) -> &'p Partition,
    ) -> Result<(), EngineError> {
        let output = refused.first().map(|&effect| batch.effects.get(effect).address.output);
        let topic = refused.first().map_or("a topic", |&effect| batch.effects.get(effect).topic(stage));
        let is_compensation = stage.compensation.as_ref().is_some_and(|it| Some(it.target.output) == output);
        let mut inputs: Vec<_> = refused.iter().filter_map(|&effect| batch.input_of(effect)).collect();
        inputs.dedup_by_key(|input| (input.slot, input.id));
        let unwritable = || EngineError::Unwritable { topic: topic.to_owned(), cause: cause.clone() };
        if inputs.is_empty() {
            return Err(unwritable());
        }
        for input in &inputs {
            let verdict = self.0.entry(partition_of(input.slot).clone()).or_default().entry(input.id).or_default();
            match input.dead_letter {
                _ if inputs.len() > 1 => {}
                None => verdict.failure = Some(Failure::invalid("to", format!("{topic} refused the record: {cause}"))),
                Some(_) if is_compensation => verdict.compensation_refused = true,
                Some(form) => verdict.form = form.smaller().ok_or_else(unwritable)?,
            }
        }
        Ok(())
    }

    /// Forgets the verdict on a record whose effects have committed.
    pub fn forget(&mut self, partition: &Partition, id: i64) {
        if self.0.get_mut(partition).is_some_and(|verdicts| verdicts.remove(&id).is_some() && verdicts.is_empty()) {
            self.forget_all(partition);
        }
    }

    pub fn forget_all(&mut self, partition: &Partition) {
        self.0.remove(partition);
    }
}
