//! Reads partitions from offsets that we name. It joins no group, so it never picks an offset by itself.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{ClientConfig, Offset};

use super::native::{Content, Message, Native};
use super::quirks::fetch_size::FetchSize;
use super::quirks::recreated_topics::{self, FetchedIds};
use super::quirks::stale_metadata;
use super::{Bound, ClientError, notices, offset_list, settings};
use crate::base::record::{NextOffset, Partition};
use crate::base::sync::lock;
use crate::kafka::Connection;

const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// What a record takes in the client's queue besides its key and value, at the least.
const RECORD_OVERHEAD: usize = 64;

/// One thread at a time polls it. The atomics spare each record a lock.
pub struct Reader {
    native: Native<BaseConsumer>,
    ids: Mutex<FetchedIds>,
    has_recreated: AtomicBool,
    size: Mutex<FetchSize>,
    /// These count what was handed out since the last sample for `size`.
    records: AtomicUsize,
    bytes: AtomicUsize,
    sample_bytes: AtomicUsize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    Committed,
    /// This is for positions only: a log's true end, and a group's offsets without waiting on a transaction.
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
    /// The position is no longer in the log, or its topic has been created again. The partition has stopped.
    OutOfRange(Partition),
    /// A new leader's log differs from what was read below this offset, and the partition has stopped.
    Truncated(Partition, i64),
    /// Reading cannot go on until a person acts.
    Stuck(ClientError),
    /// The event was the client's own business, and has been logged.
    Notice,
}

impl Reader {
    /// `group` is only asked for its offsets, but librdkafka cannot read without naming one.
    pub fn new(connection: &Connection, id: &str, group: &str, isolation: Isolation) -> Result<Reader, ClientError> {
        let mut config = settings::consumer(connection, id);
        if isolation == Isolation::Uncommitted {
            config.set("isolation.level", "read_uncommitted");
        }
        Reader::with(config.set("group.id", group), 1)
    }

    /// Makes a committed reader for [`Reader::start_in`]. It must be polled all the time, or its debug log piles up.
    /// Its fetches and its queue are smaller by the factor `share`.
    pub fn of_worker(connection: &Connection, id: &str, group: &str, share: usize) -> Result<Reader, ClientError> {
        let mut config = settings::consumer(connection, id);
        Reader::with(
            config.set("group.id", group).set("debug", "metadata").set_log_level(RDKafkaLogLevel::Debug),
            share,
        )
    }

    fn with(config: &mut ClientConfig, share: usize) -> Result<Reader, ClientError> {
        let (largest, queue_bytes) = settings::share_fetch_limits(config, share);
        let size = FetchSize::new(largest, queue_bytes, Instant::now());
        let native = Native::new(config.create()?, BaseConsumer::client);
        native.set_fetch_max_bytes(size.bytes);
        let (ids, has_recreated, records, bytes, sample_bytes) = Default::default();
        Ok(Reader { native, ids, has_recreated, size: Mutex::new(size), records, bytes, sample_bytes })
    }

    pub fn start(&self, partition: &Partition, from: NextOffset) -> Result<(), ClientError> {
        Ok(self.native.client.incremental_assign(&offset_list([(partition, Offset::Offset(from.0))])?)?)
    }

    /// Starts a partition, and hands out nothing of another topic than the one with this id.
    pub fn start_in(&self, topic_id: &str, partition: &Partition, from: NextOffset) -> Result<(), ClientError> {
        self.change_ids(|ids| ids.start(partition, topic_id));
        self.start(partition, from)
    }

    /// Nothing already fetched from it is handed out afterwards.
    pub fn stop(&self, partition: &Partition) -> Result<(), ClientError> {
        self.native.client.incremental_unassign(&offset_list([(partition, Offset::Invalid)])?)?;
        self.change_ids(|ids| ids.stop(partition));
        Ok(())
    }

    /// Lends the next event to `take`. `None` means that none came in time.
    #[inline]
    pub fn poll<T>(&self, wait: Duration, take: impl FnOnce(Fetch<Message<'_>>) -> T) -> Option<T> {
        let Some(event) = self.native.poll(wait) else {
            self.resize_fetches();
            return None;
        };
        let fetch = match event.content() {
            Content::Record(message) => {
                self.count(&message);
                Fetch::Record(message)
            }
            other => self.sort(other),
        };
        Some(take(if self.has_recreated.load(Relaxed) { self.unless_recreated(fetch) } else { fetch }))
    }

    #[inline]
    fn count(&self, message: &Message<'_>) {
        let bytes = self.bytes.load(Relaxed) + RECORD_OVERHEAD + message.bytes();
        self.bytes.store(bytes, Relaxed);
        self.records.store(self.records.load(Relaxed) + 1, Relaxed);
        if bytes >= self.sample_bytes.load(Relaxed) {
            self.resize_fetches();
        }
    }

    #[cold]
    fn resize_fetches(&self) {
        let (mut size, taken) = (lock(&self.size), (self.records.swap(0, Relaxed), self.bytes.swap(0, Relaxed)));
        let before = size.bytes;
        size.take_sample(taken, self.native.queued(), Instant::now());
        self.sample_bytes.store(size.sample_bytes(), Relaxed);
        if size.bytes != before {
            self.native.set_fetch_max_bytes(size.bytes);
        }
    }

    fn change_ids(&self, change: impl FnOnce(&mut FetchedIds)) {
        let mut ids = lock(&self.ids);
        change(&mut ids);
        self.has_recreated.store(ids.recreated().next().is_some(), Relaxed);
    }

    #[cold]
    fn unless_recreated<'m>(&self, fetch: Fetch<Message<'m>>) -> Fetch<Message<'m>> {
        let is_about = |partition: &&Partition| match &fetch {
            Fetch::Record(message) => message.is_from(partition),
            Fetch::End(other, _) | Fetch::Truncated(other, _) => other == *partition,
            _ => false,
        };
        let recreated = lock(&self.ids).recreated().find(is_about).cloned();
        recreated.map_or(fetch, Fetch::OutOfRange)
    }

    #[cold]
    fn sort<'m>(&self, content: Content<'m>) -> Fetch<Message<'m>> {
        if let Content::Log { text, .. } = &content
            && let Some((topic, id)) = recreated_topics::announced(text)
        {
            self.change_ids(|ids| ids.fetch_by(topic, id));
        }
        sort(content)
    }

    /// Serves a reader that reads no partition.
    pub fn drain_notices(&self) {
        while self.poll(Duration::ZERO, |_| ()).is_some() {}
    }

    pub fn wake(&self) {
        self.native.wake();
    }

    /// Returns the group's offsets. A committed reader waits until no transaction holds one of them open.
    pub fn committed(&self, partitions: &[Partition], wait: Duration) -> Result<Vec<Option<Committed>>, ClientError> {
        committed(&self.native.client, partitions, wait)
    }

    pub(super) fn native(&self) -> &Native<BaseConsumer> {
        &self.native
    }

    /// Returns the count as one broker has it now.
    pub fn partition_count(&self, topic: &str, wait: Duration) -> Result<i32, ClientError> {
        let metadata = self.native.client.fetch_metadata(Some(topic), wait)?;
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
            let list = self.native.client.offsets_for_times(asked, wait).map_err(ClientError::from);
            match list.and_then(|list| answers(partitions, &list)) {
                // A new partition, or one whose leader is moving, answers a moment later.
                Err(error) if !error.is_permanent() && Instant::now() < deadline => {
                    std::thread::sleep(RETRY_PAUSE);
                    stale_metadata::refresh(&self.native.client, partitions, deadline);
                }
                answer => return answer,
            }
        };
        let found = match bound {
            Bound::Start => look_up(Offset::Beginning)?,
            Bound::End => look_up(Offset::End)?,
            Bound::Time(time) => {
                // The end is asked for first, so that a record that arrives between the two questions is not skipped.
                let ends = look_up(Offset::End)?;
                look_up(Offset::Offset(time))?.into_iter().zip(ends).map(|(found, end)| found.or(end)).collect()
            }
        };
        found.into_iter().map(|offset| Ok(offset.ok_or(Code::OffsetNotAvailable)?.next)).collect()
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.native.end_debug_log();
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

fn sort(content: Content<'_>) -> Fetch<Message<'_>> {
    match content {
        Content::Error(error, Some((partition, offset))) if error.code == Code::PartitionEOF => {
            Fetch::End(partition, NextOffset(offset))
        }
        Content::Error(error, Some((partition, offset))) if error.code == Code::AutoOffsetReset => {
            // Truncation and a position that is out of range have the same code.
            let truncated = error.to_string().contains("log truncation");
            if truncated { Fetch::Truncated(partition, offset) } else { Fetch::OutOfRange(partition) }
        }
        Content::Error(error, Some((partition, offset))) if error.code == Code::BadCompression => {
            let message = format!(
                "cannot unpack the batch at offset {offset} of {partition}: it is damaged, or it is zstd and unpacks to \
                 more than a third of `receive.message.max.bytes`, which by default allows 256 MiB.\n\
                 Raise that under `kafka.consumer`, or pass the batch with `onceflow offsets reset FILE`."
            );
            Fetch::Stuck(ClientError::new(error.code, message))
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
