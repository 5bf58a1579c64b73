//! Reads partitions from offsets that we name. It joins no group, so it never picks an offset by itself.

use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::native::{Content, Message, Native};
use super::{Bound, ClientError, notices, offset_list, settings};
use crate::plan::Connection;
use crate::record::{NextOffset, Partition};

const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub struct Reader(Native<BaseConsumer>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    Committed,
    /// For positions only: a log's true end, and a group's offsets without waiting on a transaction.
    Uncommitted,
}

/// A group's offset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    pub next: NextOffset,
    pub metadata: String,
}

pub enum Fetch<M> {
    Record(M),
    /// Nothing is committed from here on, for now.
    End(Partition, NextOffset),
    /// The position is no longer in the log, and the partition has stopped.
    OutOfRange(Partition),
    /// A new leader's log differs from what was read below this offset, and the partition has stopped.
    Truncated(Partition, i64),
    /// Reading cannot go on until a person acts.
    Stuck(ClientError),
    /// The client's own business, already logged.
    Notice,
}

impl Reader {
    /// `group` is only asked for its offsets, but librdkafka cannot read without naming one.
    pub fn new(connection: &Connection, id: &str, group: &str, isolation: Isolation) -> Result<Reader, ClientError> {
        let mut config = settings::consumer(connection, id);
        if isolation == Isolation::Uncommitted {
            config.set("isolation.level", "read_uncommitted");
        }
        Ok(Reader(Native::new(config.set("group.id", group).create()?, BaseConsumer::client)))
    }

    pub fn start(&self, partition: &Partition, from: NextOffset) -> Result<(), ClientError> {
        Ok(self.0.client.incremental_assign(&offset_list([(partition, Offset::Offset(from.0))])?)?)
    }

    /// Nothing already fetched from it is handed out afterwards.
    pub fn stop(&self, partition: &Partition) -> Result<(), ClientError> {
        Ok(self.0.client.incremental_unassign(&offset_list([(partition, Offset::Invalid)])?)?)
    }

    /// Lends the next event to `take`. `None` means that none came in time.
    #[inline]
    pub fn poll<T>(&self, wait: Duration, take: impl FnOnce(Fetch<Message<'_>>) -> T) -> Option<T> {
        let event = self.0.poll(wait)?;
        Some(take(match event.content() {
            Content::Record(message) => Fetch::Record(message),
            other => sort(other),
        }))
    }

    /// Serves a reader that reads no partition.
    pub fn drain_notices(&self) {
        while self.poll(Duration::ZERO, |_| ()).is_some() {}
    }

    pub fn wake(&self) {
        self.0.wake();
    }

    /// The group's offsets. A committed reader waits until no transaction holds one of them open.
    pub fn committed(&self, partitions: &[Partition], wait: Duration) -> Result<Vec<Option<Committed>>, ClientError> {
        committed(&self.0.client, partitions, wait)
    }

    /// As one broker has it now.
    pub fn partition_count(&self, topic: &str, wait: Duration) -> Result<i32, ClientError> {
        let metadata = self.0.client.fetch_metadata(Some(topic), wait)?;
        let topic = metadata.topics().first().ok_or(Code::UnknownTopic)?;
        topic.error().map_or(Ok(topic.partitions().len() as i32), |error| Err(Code::from(error).into()))
    }

    pub fn bounds(
        &self,
        partitions: &[Partition],
        bound: Bound,
        wait: Duration,
    ) -> Result<Vec<NextOffset>, ClientError> {
        let deadline = Instant::now() + wait;
        let look_up = |time| loop {
            let asked = offset_list(partitions.iter().map(|partition| (partition, time)))?;
            let list = self.0.client.offsets_for_times(asked, wait).map_err(ClientError::from);
            match list.and_then(|list| answers(partitions, &list)) {
                // A new partition, or one whose leader is moving, answers a moment later.
                Err(error) if !error.is_permanent() && Instant::now() < deadline => std::thread::sleep(RETRY_PAUSE),
                answer => return answer,
            }
        };
        let found = match bound {
            Bound::Start => look_up(Offset::Beginning)?,
            Bound::End => look_up(Offset::End)?,
            Bound::Time(time) => {
                // The end first: a record that arrives between the two questions is then not skipped.
                let ends = look_up(Offset::End)?;
                look_up(Offset::Offset(time))?.into_iter().zip(ends).map(|(found, end)| found.or(end)).collect()
            }
        };
        found.into_iter().map(|offset| Ok(offset.ok_or(Code::OffsetNotAvailable)?.next)).collect()
    }
}

pub(super) fn committed(
    client: &BaseConsumer,
    partitions: &[Partition],
    wait: Duration,
) -> Result<Vec<Option<Committed>>, ClientError> {
    let asked = offset_list(partitions.iter().map(|partition| (partition, Offset::Invalid)))?;
    answers(partitions, &client.committed_offsets(asked, wait)?)
}

fn answers(
    partitions: &[Partition],
    list: &rdkafka::TopicPartitionList,
) -> Result<Vec<Option<Committed>>, ClientError> {
    let answer = |partition: &Partition| {
        let element = list.find_partition(&partition.topic, partition.number).ok_or(Code::UnknownPartition)?;
        element.error()?;
        let Offset::Offset(offset) = element.offset() else { return Ok(None) };
        Ok(Some(Committed { next: NextOffset(offset), metadata: element.metadata().to_owned() }))
    };
    partitions.iter().map(answer).collect()
}

#[cold]
fn sort(content: Content<'_>) -> Fetch<Message<'_>> {
    match content {
        Content::Error(error, Some((partition, offset))) if error.code == Code::PartitionEOF => {
            Fetch::End(partition, NextOffset(offset))
        }
        Content::Error(error, Some((partition, offset))) if error.code == Code::AutoOffsetReset => {
            // The two have one code.
            let truncated = error.to_string().contains("log truncation");
            if truncated { Fetch::Truncated(partition, offset) } else { Fetch::OutOfRange(partition) }
        }
        // librdkafka steps over a batch whose checksum is wrong, which would lose its records.
        Content::Error(error, Some((partition, offset))) if error.is_permanent() || error.code == Code::BadMessage => {
            Fetch::Stuck(ClientError::new(error.code, format!("cannot read {partition} at offset {offset}: {error}")))
        }
        other => {
            notices::log(&other);
            Fetch::Notice
        }
    }
}
