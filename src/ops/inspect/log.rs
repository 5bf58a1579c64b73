//! Reads stretches of a topic, and ends by itself.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::OwnedRecord;
use crate::base::record::{NextOffset, Partition, Record};
use crate::kafka::{Bound, Cluster, Fetch, Isolation, Reader};

const SILENCE: Duration = Duration::from_secs(30);

/// What was committed in a topic when it was opened.
pub struct TopicLog {
    reader: Arc<Reader>,
    pub topic: String,
    pub topic_id: String,
    pub partitions: Vec<Partition>,
    pub starts: Vec<NextOffset>,
    pub ends: Vec<NextOffset>,
}

impl TopicLog {
    pub const FOR_EVER: NextOffset = NextOffset(i64::MAX);

    /// `group` is one that this client may describe.
    pub fn open(cluster: &Cluster, group: &str, topic: &str) -> Result<TopicLog> {
        let reader = Arc::new(Reader::new(&cluster.connection, "onceflow", group, Isolation::Committed)?);
        let (topic_id, partitions, starts, ends) = Default::default();
        let mut log = TopicLog { reader, topic: topic.to_owned(), topic_id, partitions, starts, ends };
        log.reopen(cluster).map(|()| log)
    }

    /// Asks Kafka nothing. The reader must be a committed one.
    pub fn known(
        reader: &Arc<Reader>,
        (topic, topic_id): (&str, &str),
        (starts, ends): (Vec<NextOffset>, Vec<NextOffset>),
    ) -> TopicLog {
        let (reader, partitions) = (Arc::clone(reader), Partition::all(topic, starts.len() as i32));
        TopicLog { reader, topic: topic.to_owned(), topic_id: topic_id.to_owned(), partitions, starts, ends }
    }

    /// Takes the topic as it is now.
    pub fn reopen(&mut self, cluster: &Cluster) -> Result<()> {
        self.reader.drain_notices();
        let facts = cluster.existing(&self.topic)?;
        let partitions = Partition::all(&self.topic, facts.partitions);
        let starts = self.reader.bounds(&partitions, Bound::Start, Cluster::TIMEOUT)?;
        let ends = self.reader.bounds(&partitions, Bound::End, Cluster::TIMEOUT)?;
        (self.topic_id, self.partitions, self.starts, self.ends) = (facts.id, partitions, starts, ends);
        Ok(())
    }

    /// In each partition, the first record that is stamped at this time or later, or else the end.
    pub fn starts_at(&self, time_ms: i64) -> Result<Vec<NextOffset>> {
        Ok(self.reader.bounds(&self.partitions, Bound::Time(time_ms.max(0)), Cluster::TIMEOUT)?)
    }

    /// Returns the newest records oldest first, and in order within each partition.
    pub fn newest(&self, count: usize) -> Result<Vec<OwnedRecord>> {
        self.newest_where(count, |_| true)
    }

    pub fn newest_where(&self, count: usize, counts: impl Fn(&Record<'_>) -> bool) -> Result<Vec<OwnedRecord>> {
        self.try_newest_where(count, |_, record| Ok(counts(record)))
    }

    pub fn try_newest_where(
        &self,
        count: usize,
        mut counts: impl FnMut(&Partition, &Record<'_>) -> Result<bool>,
    ) -> Result<Vec<OwnedRecord>> {
        let mut kept: Vec<VecDeque<OwnedRecord>> = self.partitions.iter().map(|_| VecDeque::new()).collect();
        let (mut unread, mut reach) = (self.ends.clone(), i64::try_from(count).unwrap_or(i64::MAX).saturating_mul(2));
        // Markers, aborted writes and compaction leave offsets without records, so look ever further back.
        loop {
            let range = |at: usize| {
                let from = NextOffset(unread[at].0.saturating_sub(reach)).max(self.starts[at]);
                (if kept[at].len() < count { from } else { unread[at] }, unread[at])
            };
            let ranges: Vec<_> = (0..kept.len()).map(range).collect();
            if ranges.iter().all(|(from, to)| from >= to) {
                break;
            }
            let mut older: Vec<VecDeque<OwnedRecord>> = kept.iter().map(|_| VecDeque::new()).collect();
            self.read(ranges.iter().copied(), |partition, record| {
                let records = &mut older[partition.number as usize];
                records.extend(
                    counts(partition, record)?.then(|| OwnedRecord::copy(&partition.topic, partition.number, record)),
                );
                records.drain(..records.len().saturating_sub(count));
                Ok(ControlFlow::Continue(()))
            })?;
            older.iter_mut().zip(&mut kept).for_each(|(older, newer)| older.append(newer));
            (kept, unread, reach) = (older, ranges.iter().map(|(from, _)| *from).collect(), reach.saturating_mul(8));
        }
        let newest_left = |kept: &mut Vec<VecDeque<OwnedRecord>>| {
            kept.iter_mut().max_by_key(|records| records.back().map(|record| record.timestamp))?.pop_back()
        };
        let mut newest: Vec<_> = std::iter::from_fn(|| newest_left(&mut kept)).take(count).collect();
        newest.reverse();
        Ok(newest)
    }

    /// `ranges` has one for each partition. It stops early if `take` breaks.
    pub fn read(
        &self,
        ranges: impl IntoIterator<Item = (NextOffset, NextOffset)>,
        take: impl FnMut(&Partition, &Record<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut ends = Vec::new();
        for (partition, (from, to)) in self.partitions.iter().zip(ranges) {
            ends.push((from < to).then_some(to));
            if from < to {
                self.reader.start(partition, from)?;
            }
        }
        let read = self.read_to(&mut ends, take);
        let mut open = self.partitions.iter().zip(ends).filter(|(_, end)| end.is_some());
        open.try_for_each(|(partition, _)| self.reader.stop(partition))?;
        read
    }

    /// Takes each partition out of `ends` as it stops reading it.
    fn read_to(
        &self,
        ends: &mut [Option<NextOffset>],
        mut take: impl FnMut(&Partition, &Record<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let (mut heard, mut flow) = (Instant::now(), ControlFlow::Continue(()));
        let (mut open, mut unread) = (ends.iter().flatten().count(), vec![0; ends.len()]);
        while open > 0 && flow.is_continue() {
            let reached = self.reader.poll(Duration::from_millis(200), |fetch| match fetch {
                Fetch::Record(message) => {
                    let (at, headers) =
                        (message.partition_number() as usize, Vec::from_iter(message.headers().into_iter().flatten()));
                    let record = Record { headers: &headers, ..message.record() };
                    // The client has been known to hand a record out twice.
                    if ends[at].is_some_and(|end| (unread[at]..end.0).contains(&record.offset)) {
                        unread[at] = record.offset + 1;
                        flow = take(&self.partitions[at], &record)?;
                    }
                    Ok(Some((at, NextOffset(record.offset + 1))))
                }
                Fetch::End(partition, next) => Ok(Some((partition.number as usize, next))),
                Fetch::OutOfRange(partition) | Fetch::Truncated(partition, _) => {
                    bail!("records of {partition} were deleted while we read it; try again")
                }
                Fetch::Stuck(error) => Err(error.into()),
                Fetch::Notice => Ok(None),
            });
            let Some((at, next)) = reached.transpose()?.flatten() else {
                let is_following = ends.contains(&Some(TopicLog::FOR_EVER));
                ensure!(heard.elapsed() < SILENCE || is_following, "Kafka has stopped answering");
                continue;
            };
            heard = Instant::now();
            if ends[at].take_if(|end| next >= *end).is_some() {
                self.reader.stop(&self.partitions[at])?;
                open -= 1;
            }
        }
        Ok(())
    }
}
