//! Finds the record that a broker refuses, so that it cannot abort transactions for ever.
//!
//! A broker refuses a whole request and names no record. All inputs in that request become
//! suspects, and on the next try each is sent by itself. A refusal that names one input convicts it.

use std::collections::{BTreeMap, HashMap};

use super::EngineError;
use super::batch::Batch;
use crate::kafka::ClientError;
use crate::plan::Stage;
use crate::record::{NextOffset, Partition};
use crate::task::{Failure, Verdict};

/// A suspect has an empty verdict.
#[derive(Default)]
pub struct Refusals(HashMap<Partition, BTreeMap<i64, Verdict>>);

impl Refusals {
    #[inline]
    pub fn verdict(&self, partition: &Partition, offset: i64) -> Option<&Verdict> {
        if self.0.is_empty() { None } else { self.0.get(partition)?.get(&offset) }
    }

    /// `refused` are places in the batch's effects, and `partition_of` a seat's partition.
    pub fn learn<'p>(
        &mut self,
        stage: &Stage,
        batch: &Batch,
        refused: &[usize],
        cause: ClientError,
        partition_of: impl Fn(usize) -> &'p Partition,
    ) -> Result<(), EngineError> {
        let topic = refused.first().map_or("a topic", |&effect| stage.topic(batch.effects.get(effect).address.output));
        let mut inputs: Vec<_> = refused.iter().filter_map(|&effect| batch.input_of(effect)).collect();
        inputs.dedup_by_key(|input| (input.seat, input.offset));
        let unwritable = || EngineError::Unwritable { topic: topic.to_owned(), cause: cause.clone() };
        if inputs.is_empty() {
            return Err(unwritable());
        }
        for input in &inputs {
            let verdict = self.0.entry(partition_of(input.seat).clone()).or_default().entry(input.offset).or_default();
            match input.letter {
                _ if inputs.len() > 1 => {}
                None => verdict.failure = Some(Failure::invalid("to", format!("{topic} refused the record: {cause}"))),
                Some(form) => verdict.form = form.smaller().ok_or_else(unwritable)?,
            }
        }
        Ok(())
    }

    pub fn forget_before(&mut self, partition: &Partition, next: NextOffset) {
        if let Some(verdicts) = self.0.get_mut(partition) {
            *verdicts = verdicts.split_off(&next.0);
            self.0.retain(|_, verdicts| !verdicts.is_empty());
        }
    }
}
