//! What a stage has been reading, so that an edit or a recreated topic cannot silently repeat or
//! skip records.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Started;
use crate::kafka::TopicFacts;
use crate::plan::{Stage, Start};
use crate::record::{NextOffset, Partition};

/// The Kafka client takes no topic with more.
const MAX_PARTITIONS: i32 = 100_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// Its id within the topology.
    pub stage: String,
    pub group: String,
    sources: BTreeMap<String, Source>,
    /// Its outline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aggregate: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Source {
    topic_id: String,
    /// `from.start`, resolved when the stage first met the topic.
    start: Vec<i64>,
    partitions: i32,
    /// False once it has left the file. Should it come back, it goes on where it was.
    read: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Misfit {
    #[error(
        "stage `{stage}` has been reading as group `{old}`, and as `{new}` it would repeat or skip records.\n\
         Set `group: {old}`; or set `start: committed` to take over the offsets of `{new}`; \
         or rename the stage to start afresh."
    )]
    GroupChanged { stage: String, old: String, new: String },
    #[error(
        "topic {topic} was deleted and created again since stage `{stage}` began to read it, \
         so its offsets mean nothing now.\n\
         Rename the stage, and its `group` if it has one, to read the new topic from `start`."
    )]
    TopicRecreated { stage: String, topic: String },
}

impl Manifest {
    /// The manifest for running `stage` now. `resolve` gives the start offsets of a topic that is new to it.
    pub fn next<E: From<Misfit>>(
        previous: Option<&Manifest>,
        stage: &Stage,
        topics: &BTreeMap<String, TopicFacts>,
        mut resolve: impl FnMut(&[Partition]) -> Result<Vec<NextOffset>, E>,
    ) -> Result<Manifest, E> {
        let mut sources = BTreeMap::new();
        if let Some(previous) = previous {
            previous.check(stage, topics)?;
            if previous.group == stage.group {
                sources.clone_from(&previous.sources);
            }
        }
        sources.values_mut().for_each(|source| source.read = false);
        for topic in &stage.source.topics {
            let TopicFacts { id, partitions, .. } = &topics[&topic.name];
            let start = match sources.remove(&topic.name) {
                Some(known) => known.start,
                None => resolve(&Partition::all(&topic.name, *partitions))?.iter().map(|next| next.0).collect(),
            };
            sources.insert(
                topic.name.clone(),
                Source { topic_id: id.clone(), start, partitions: *partitions, read: true },
            );
        }
        let aggregate = stage.aggregate().map(|(_, aggregate)| aggregate.outline());
        Ok(Manifest { stage: stage.own_id.clone(), group: stage.group.clone(), sources, aggregate })
    }

    /// Whether `stage` can go on from here with the topics as they are.
    pub fn check(&self, stage: &Stage, topics: &BTreeMap<String, TopicFacts>) -> Result<(), Misfit> {
        if self.group != stage.group {
            let (old, new) = (self.group.clone(), stage.group.clone());
            let misfit = Misfit::GroupChanged { stage: stage.name.clone(), old, new };
            return if stage.source.start == Start::Committed { Ok(()) } else { Err(misfit) };
        }
        let recreated = stage.source.topics.iter().find(|topic| {
            (self.sources.get(&topic.name).zip(topics.get(&topic.name)))
                .is_some_and(|(known, now)| known.topic_id != now.id)
        });
        recreated.map_or(Ok(()), |topic| {
            Err(Misfit::TopicRecreated { stage: stage.name.clone(), topic: topic.name.clone() })
        })
    }

    /// Takes in a partition that running copies have begun on since this was written.
    pub(super) fn include(&mut self, started: &Started) {
        let is_ours = (&started.stage, &started.group) == (&self.stage, &self.group);
        for source in self.sources.values_mut().filter(|source| is_ours && source.topic_id == started.topic_id) {
            source.partitions = source.partitions.max(started.partition.saturating_add(1).min(MAX_PARTITIONS));
        }
    }

    pub(super) fn is_sound(&self) -> bool {
        (self.sources.values()).all(|source| {
            (0..=MAX_PARTITIONS).contains(&source.partitions) && source.start.iter().all(|&next| next >= 0)
        })
    }

    /// Those that the stage reads.
    pub fn partitions(&self) -> impl Iterator<Item = Partition> {
        let read = self.sources.iter().filter(|(_, source)| source.read);
        read.flat_map(|(topic, source)| Partition::all(topic, source.partitions))
    }

    /// Also those of sources that have left the file.
    pub fn all_partitions(&self) -> impl Iterator<Item = Partition> {
        self.sources.iter().flat_map(|(topic, source)| Partition::all(topic, source.partitions))
    }

    /// Whether `from.start` has been resolved for this topic.
    pub fn knows(&self, topic: &str) -> bool {
        self.sources.contains_key(topic)
    }

    /// A partition that was added later holds only newer records, and so starts at its beginning.
    pub fn start(&self, partition: &Partition) -> NextOffset {
        NextOffset(self.sources[&*partition.topic].start.get(partition.number as usize).copied().unwrap_or(0))
    }

    pub fn started(&self, partition: &Partition) -> Started {
        let topic_id = self.sources[&*partition.topic].topic_id.clone();
        Started { stage: self.stage.clone(), group: self.group.clone(), topic_id, partition: partition.number }
    }
}
