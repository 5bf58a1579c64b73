//! Reads partitions from offsets that we name. It joins no group, so it never picks an offset by itself.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{ClientConfig, Offset};

use super::native::{Content, Fetched, Message, NativeReader};
use super::quirks::deposed_leaders::Witnesses;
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
    client: NativeReader,
    witnesses: Witnesses,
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
    /// `group` is only asked for its offsets.
    pub fn new(connection: &Connection, id: &str, group: &str, isolation: Isolation) -> Result<Reader, ClientError> {
        Reader::with(config_for(connection, id, isolation).set("group.id", group), 1)
    }

    /// It cannot be asked for [`Reader::committed`], and so has no thread or connection for a group's coordinator.
    pub fn without_group(connection: &Connection, isolation: Isolation) -> Result<Reader, ClientError> {
        Reader::with(&mut config_for(connection, "onceflow", isolation), 1)
    }

    /// Makes a committed reader without a group, for [`Reader::start_in`]. It must be polled all the time, or its debug
    /// log piles up. Its fetches and its queue are smaller by the factor `share`.
    pub fn of_worker(connection: &Connection, id: &str, share: usize) -> Result<Reader, ClientError> {
        let mut config = settings::consumer(connection, id);
        let reader = Reader::with(config.set("debug", "metadata").set_log_level(RDKafkaLogLevel::Debug), share)?;
        // This fails at once, but has the client connect while its worker joins the group.
        _ = reader.consumer().fetch_metadata(None, Duration::ZERO);
        Ok(reader)
    }

    fn with(config: &mut ClientConfig, share: usize) -> Result<Reader, ClientError> {
        let (largest, queue_bytes) = settings::share_fetch_limits(config, share);
        let size = FetchSize::new(largest, queue_bytes, Instant::now());
        let client = NativeReader::new(config.create()?);
        client.native.set_fetch_max_bytes(size.bytes);
        let (witnesses, ids, has_recreated, records, bytes, sample_bytes) = Default::default();
        Ok(Reader { client, witnesses, ids, has_recreated, size: Mutex::new(size), records, bytes, sample_bytes })
    }

    fn consumer(&self) -> &BaseConsumer {
        &self.client.native.client
    }

    pub fn start(&self, partition: &Partition, from: NextOffset) -> Result<(), ClientError> {
        Ok(self.client.start(partition, from.0)?)
    }

    /// Starts a partition, and hands out nothing of another topic than the one with this id.
    pub fn start_in(&self, topic_id: &str, partition: &Partition, from: NextOffset) -> Result<(), ClientError> {
        self.change_ids(|ids| ids.start(partition, topic_id));
        self.start(partition, from)
    }

    /// Nothing already fetched from it is handed out afterwards.
    pub fn stop(&self, partition: &Partition) -> Result<(), ClientError> {
        self.client.stop(partition)?;
        self.change_ids(|ids| ids.stop(partition));
        Ok(())
    }

    /// Lends the next event to `take`. `None` means that none came in time.
    #[inline]
    pub fn poll<T>(&self, wait: Duration, take: impl FnOnce(Fetch<Message<'_>>) -> T) -> Option<T> {
        let record;
        let fetch = match self.client.next().or_else(|| self.take_more(wait))? {
            Fetched::Record(fetched) => {
                record = fetched;
                self.count(&record.message());
                Fetch::Record(record.message())
            }
            Fetched::Error(error) => sort(error.0, error.1),
        };
        Some(take(if self.has_recreated.load(Relaxed) { self.unless_recreated(fetch) } else { fetch }))
    }

    #[inline(never)]
    fn take_more(&self, wait: Duration) -> Option<Fetched> {
        self.client.take(wait);
        // They come after the records are taken, so that no record is handed out before a notice that was ahead of it.
        self.take_notices();
        let next = self.client.next();
        if next.is_none() {
            self.resize_fetches();
        }
        next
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
        size.take_sample(taken, self.client.queued(), Instant::now());
        self.sample_bytes.store(size.sample_bytes(), Relaxed);
        if size.bytes != before {
            self.client.native.set_fetch_max_bytes(size.bytes);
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

    /// Serves a reader that reads no partition.
    pub fn drain_notices(&self) {
        while self.poll(Duration::ZERO, |_| ()).is_some() {}
    }

    fn take_notices(&self) {
        while let Some(notice) = self.client.notice() {
            let content = notice.content();
            if let Content::Log { text, .. } = &content
                && let Some((topic, id)) = recreated_topics::announced(text)
            {
                self.change_ids(|ids| ids.fetch_by(topic, id));
            }
            notices::log(&content);
        }
    }

    pub fn wake(&self) {
        self.client.wake();
    }

    /// Takes a value from [`settings::fetch_wait`].
    pub fn set_fetch_wait(&self, millis: &str) {
        self.client.native.set_fetch_wait(millis);
    }

    /// Returns the group's offsets. A committed reader waits until no transaction holds one of them open.
    pub fn committed(&self, partitions: &[Partition], wait: Duration) -> Result<Vec<Option<Committed>>, ClientError> {
        committed(self.consumer(), partitions, wait)
    }

    /// Returns the count as one broker has it now.
    pub fn partition_count(&self, topic: &str, wait: Duration) -> Result<i32, ClientError> {
        let metadata = self.consumer().fetch_metadata(Some(topic), wait)?;
        let topic = metadata.topics().first().ok_or(Code::UnknownTopic)?;
        topic.error().map_or(Ok(topic.partitions().len() as i32), |error| Err(Code::from(error).into()))
    }

    /// An end comes from no leader that was cut off and replaced.
    pub fn bounds(
        &self,
        partitions: &[Partition],
        bound: Bound,
        wait: Duration,
    ) -> Result<Vec<NextOffset>, ClientError> {
        let deadline = Instant::now() + wait;
        let look_up = |time| loop {
            let asked = offset_list(partitions.iter().map(|partition| (partition, time)))?;
            let list = self.consumer().offsets_for_times(asked, wait).map_err(ClientError::from);
            match list.and_then(|list| answers(partitions, &list)) {
                // A new partition, or one whose leader is moving, answers a moment later.
                Err(error) if !error.is_permanent() && Instant::now() < deadline => {
                    std::thread::sleep(RETRY_PAUSE);
                    stale_metadata::refresh(self.consumer(), partitions, deadline);
                }
                answer => return answer,
            }
        };
        if !matches!(bound, Bound::Start) {
            self.witnesses.hear(&self.client.native, partitions, wait)?;
        }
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
        self.client.native.end_debug_log();
    }
}

fn config_for(connection: &Connection, id: &str, isolation: Isolation) -> ClientConfig {
    let mut config = settings::consumer(connection, id);
    if isolation == Isolation::Uncommitted {
        config.set("isolation.level", "read_uncommitted");
    }
    config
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
fn sort<M>(error: ClientError, place: Option<(Partition, i64)>) -> Fetch<M> {
    match place {
        Some((partition, offset)) if error.code == Code::PartitionEOF => Fetch::End(partition, NextOffset(offset)),
        Some((partition, offset)) if error.code == Code::AutoOffsetReset => {
            // Truncation and a position that is out of range have the same code.
            let truncated = error.to_string().contains("log truncation");
            if truncated { Fetch::Truncated(partition, offset) } else { Fetch::OutOfRange(partition) }
        }
        Some((partition, offset)) if error.code == Code::BadCompression => {
            let message = format!(
                "cannot unpack the batch at offset {offset} of {partition}: it is damaged, or it is zstd and unpacks to \
                 more than a third of `receive.message.max.bytes`, which by default allows 256 MiB.\n\
                 Raise that under `kafka.consumer`, or pass the batch with `onceflow offsets reset FILE`."
            );
            Fetch::Stuck(ClientError::new(error.code, message))
        }
        // librdkafka steps over a batch whose checksum is wrong, which would lose its records.
        Some((partition, offset)) if error.is_permanent() || error.code == Code::BadMessage => {
            Fetch::Stuck(ClientError::new(error.code, format!("cannot read {partition} at offset {offset}: {error}")))
        }
        _ => {
            notices::log(&Content::Error(error));
            Fetch::Notice
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use rdkafka::mocking::MockCluster;
    use rdkafka::producer::DefaultProducerContext;
    use rdkafka::types::RDKafkaRespErr;

    use super::*;
    use crate::kafka::quirks::closing::close_in_background;
    use crate::kafka::{Outgoing, Produce, Producer};

    const PATIENCE: Duration = Duration::from_secs(60);
    const RECORDS: i64 = 1000;

    /// Runs `test` with a reader that has been handed the first record of a topic.
    fn with_reader(test: impl FnOnce(Reader, &Partition, &MockCluster<'_, DefaultProducerContext>)) {
        let (cluster, partition) = (MockCluster::new(1).unwrap(), Partition::new("in", 0));
        cluster.create_topic("in", 1, 1).unwrap();
        let connection = Connection { brokers: cluster.bootstrap_servers(), ..Connection::default() };
        let mut producer = Producer::new(&connection, None, &["in".to_owned()], 1 << 20).unwrap();
        (0..RECORDS).for_each(|_| producer.send(|| Outgoing::new((0, Some(0)), None, Some(b"v"), &[])).unwrap());
        producer.flush().unwrap();
        let reader = Reader::new(&connection, "r", "g", Isolation::Committed).unwrap();
        reader.start(&partition, NextOffset(0)).unwrap();
        assert_eq!(next_offset(&reader), Some(0));
        test(reader, &partition, &cluster);
    }

    /// Returns `None` at the partition's end.
    fn next_offset(reader: &Reader) -> Option<i64> {
        let offset = |fetch: Fetch<Message<'_>>| match fetch {
            Fetch::Record(message) => Some(Some(message.record().offset)),
            Fetch::End(_, end) => Some(None).inspect(|_| assert_eq!(end, NextOffset(RECORDS))),
            _ => None,
        };
        std::iter::repeat_with(|| reader.poll(PATIENCE, offset).unwrap()).flatten().next().unwrap()
    }

    #[test]
    fn nothing_that_was_taken_in_bulk_is_handed_out_after_a_stop() {
        with_reader(|reader, partition, _| {
            reader.stop(partition).unwrap();
            reader.start(partition, NextOffset(500)).unwrap();
            assert!(std::iter::from_fn(|| next_offset(&reader)).eq(500..RECORDS));
        });
    }

    #[test]
    fn a_topic_that_the_metadata_refuses_stops_its_reader() {
        with_reader(|reader, partition, cluster| {
            while next_offset(&reader).is_some() {}
            cluster
                .topic_error(&partition.topic, RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED)
                .unwrap();
            assert!(reader.partition_count(&partition.topic, PATIENCE).is_err());
            let (stuck, deadline) =
                (|fetch: Fetch<Message<'_>>| matches!(fetch, Fetch::Stuck(_)), Instant::now() + PATIENCE);
            while reader.poll(Duration::from_millis(20), stuck) != Some(true) {
                assert!(Instant::now() < deadline, "the refusal has not come");
            }
        });
    }

    #[test]
    fn a_reader_closes_with_records_still_queued() {
        with_reader(|reader, _, _| {
            // A tuple's parts are dropped in order.
            let (open, closed) = mpsc::channel::<()>();
            close_in_background((reader, open));
            assert_eq!(closed.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
        });
    }
}
