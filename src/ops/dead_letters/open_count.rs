//! How many of a stage's own dead letters are open, for those who ask again and again.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::DeadLetterTopics;
use super::cause_counts::CauseCounts;
use super::closed::Closed;
use super::dead_letter::DeadLetter;
use crate::base::record::{NextOffset, Partition, Record};
use crate::kafka::{ClientError, Isolation};
use crate::ops::inspect::TopicLog;
use crate::ops::topics::Topics;

#[derive(Default)]
pub struct OpenCount {
    topics: Vec<Counted>,
}

/// Where the committed records of some partitions start and end.
pub type CommittedExtents = BTreeMap<Partition, (NextOffset, NextOffset)>;

/// A partition comes with the id of the part that reads it.
pub type OpenByInput = BTreeMap<(String, Partition), Open>;

#[derive(Clone, Copy)]
pub struct Open {
    pub count: u64,
    pub oldest_ms: i64,
}

/// What has been read of a topic. It holds until a dead letter is closed or deleted.
#[derive(Default)]
struct Counted {
    basis: (String, Vec<NextOffset>, Closed),
    read_to: Vec<NextOffset>,
    open: OpenByInput,
    causes: CauseCounts,
}

impl OpenCount {
    /// Counts them for each partition of the sources and the repartition topics, reading only what is new. The control
    /// topic must have been read before the extents were asked for.
    pub fn refresh(
        &mut self,
        dlt: &DeadLetterTopics,
        topics: &Topics,
        extents: &CommittedExtents,
    ) -> anyhow::Result<OpenByInput> {
        self.topics.resize_with(dlt.topics.len(), Counted::default);
        for (counted, topic) in self.topics.iter_mut().zip(&dlt.topics) {
            let facts = topics.get(topic).ok_or_else(|| ClientError::missing_topic(topic))?;
            let partitions = Partition::all(topic, facts.partitions);
            counted.refresh(dlt, (topic, &facts.id), partitions.iter().map(|it| extents[it]).unzip())?;
        }
        Ok(self.topics.iter().flat_map(|counted| counted.open.clone()).collect())
    }

    /// Gives the causes of those that the last refresh has counted.
    pub fn causes(&self) -> CauseCounts {
        CauseCounts::sum(self.topics.iter().map(|counted| &counted.causes))
    }
}

impl Counted {
    fn refresh(
        &mut self,
        dlt: &DeadLetterTopics,
        (topic, topic_id): (&str, &str),
        (starts, ends): (Vec<NextOffset>, Vec<NextOffset>),
    ) -> anyhow::Result<()> {
        let Counted { basis, read_to, open, causes } = self;
        let now = (topic_id.to_owned(), starts.clone(), Closed::of(topic, topic_id, dlt.closures()));
        if *basis != now {
            *read_to = (0..).zip(&starts).map(|(partition, &start)| now.2.skip(partition, start)).collect();
            *basis = now;
            (*open, *causes) = Default::default();
        }
        let usual = dlt.sources().find(|(part, source)| part.topic(source.dead_letters) == topic);
        let (part, source) = usual.unwrap_or((&dlt.stage, &dlt.stage.source.topics[0]));
        let unread = Vec::from_iter(read_to.iter().copied().zip(ends.iter().copied()));
        let count = |partition: &Partition, record: &Record<'_>| {
            read_to[partition.number as usize] = NextOffset(record.offset + 1);
            let letter = DeadLetter::read(partition, record);
            if dlt.has_written(&letter) && basis.2.signature(partition.number, record.offset).is_none() {
                let input = match letter.origin.and_then(|it| Some((dlt.reader(&letter, it.topic)?.0, it))) {
                    Some((part, origin)) => (part.id.clone(), Partition::new(origin.topic, origin.partition)),
                    None => (part.id.clone(), Partition::new(&source.name, 0)),
                };
                causes.count(letter.step, &letter.message, letter.failed_at());
                let open = open.entry(input).or_insert(Open { count: 0, oldest_ms: i64::MAX });
                *open = Open { count: open.count + 1, oldest_ms: open.oldest_ms.min(letter.failed_at()) };
            }
            Ok(ControlFlow::Continue(()))
        };
        if unread.iter().any(|(from, to)| from < to) {
            dlt.control.clients.with_reader(Isolation::Committed, |reader| {
                TopicLog::known(reader, (topic, topic_id), (starts, ends.clone())).read(unread, count)
            })?;
        }
        read_to.iter_mut().zip(&ends).for_each(|(next, end)| *next = *end.max(next));
        Ok(())
    }
}
