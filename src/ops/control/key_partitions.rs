//! State lies in the partition of its key's records. When a source gains partitions, its producers send most keys
//! elsewhere, to old partitions as well as new ones, and their state stays behind.

use std::fmt;

use super::{Control, ControlError};
use crate::base::sync::lock;
use crate::ops::topics::Topics;
use crate::plan::Stage;
use crate::stored::control::{self, ControlRecord, KeyPartitions, PartitionCounts};

#[derive(Clone, Debug, thiserror::Error)]
pub struct MovedKeys {
    stage: String,
    topic: String,
    from: i32,
    to: i32,
    is_repartition: bool,
    /// The stage's only state is the keys that it holds, so it can go on once it holds none.
    pub is_only_order: bool,
}

impl MovedKeys {
    pub fn cause(&self) -> String {
        let MovedKeys { topic, from, to, .. } = self;
        format!("{topic} has grown from {from} to {to} partitions, which moves keys away from their state")
    }
}

impl fmt::Display for MovedKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (MovedKeys { stage, topic, .. }, cause) = (self, self.cause());
        let accept = format!("run `onceflow resume FILE --stage {stage} --accept-moved-keys`");
        if self.is_only_order {
            return write!(
                f,
                "stage `{stage}` reads no source while it holds keys, since {cause}.\n\
                 It goes on once their retries have settled and their dead letters are replayed or discarded. \
                 To let later records of those keys overtake, {accept}."
            );
        }
        let anew = match self.is_repartition {
            true => {
                "give the stage a new `id` and a `start`, and never add partitions to a repartition topic".to_owned()
            }
            false => format!("read {topic} again under a new `id`, with `key: key` as the first step"),
        };
        write!(
            f,
            "stage `{stage}` is paused, since {cause}.\n\
             To build the state anew, {anew}. \
             To go on, with no totals, seen ids or other state for the keys that moved, {accept}."
        )
    }
}

/// Counts the partitions of those of the stage's sources that exist.
pub fn partition_counts(stage: &Stage, topics: &Topics) -> PartitionCounts {
    let sources = stage.source.topics.iter();
    sources.filter_map(|source| Some((source.name.clone(), topics.get(&source.name)?.partitions))).collect()
}

impl Control {
    /// The first of the stage's sources that has more partitions `now` than its state was built for.
    pub fn moved_keys(&self, stage: &Stage, now: &PartitionCounts) -> Option<MovedKeys> {
        let built_for = self.built_for(stage, now);
        let (topic, &to) = now.iter().find(|(topic, to)| stage.has_state_by_key() && built_for[*topic] < **to)?;
        let is_only_order = !stage.needs().any(|needs| needs.has_state());
        let (from, is_repartition) = (built_for[topic], stage.part > 0);
        Some(MovedKeys { stage: stage.name.clone(), topic: topic.clone(), from, to, is_repartition, is_only_order })
    }

    /// This must come before the stage's manifest is written, whose counts go with the sources.
    pub fn keep_key_partitions(&self, stage: &Stage, now: &PartitionCounts) -> Result<(), ControlError> {
        self.write_key_partitions(stage, self.built_for(stage, now))
    }

    pub fn accept_moved_keys(&self, stage: &Stage, now: &PartitionCounts) -> Result<(), ControlError> {
        let mut sources = self.built_for(stage, now);
        sources.iter_mut().for_each(|(topic, count)| *count = now.get(topic).copied().unwrap_or(0).max(*count));
        self.write_key_partitions(stage, sources)
    }

    /// The result has each topic of `now`. Where none is stored, the manifest says what the stage has read so far.
    fn built_for(&self, stage: &Stage, now: &PartitionCounts) -> PartitionCounts {
        let mut sources = self.key_partitions(stage);
        for (topic, &count) in now {
            let so_far = || self.manifest(stage).and_then(|manifest| manifest.partition_count(topic));
            sources.entry(topic.clone()).or_insert_with(|| so_far().unwrap_or(count));
        }
        sources
    }

    fn key_partitions(&self, stage: &Stage) -> PartitionCounts {
        match lock(&self.view).entries.get(&control::partitions_key(&stage.own_id)) {
            Some(ControlRecord::KeyPartitions(stored)) => stored.sources.clone(),
            _ => PartitionCounts::new(),
        }
    }

    fn write_key_partitions(&self, stage: &Stage, sources: PartitionCounts) -> Result<(), ControlError> {
        // Counts that outlasted the state would later be held against a new one.
        let sources = if stage.has_state_by_key() { sources } else { PartitionCounts::new() };
        if sources == self.key_partitions(stage) {
            return Ok(());
        }
        self.write(&ControlRecord::KeyPartitions(KeyPartitions { stage: stage.own_id.clone(), sources }))
    }
}
