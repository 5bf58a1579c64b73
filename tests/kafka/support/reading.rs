//! Reading topics and committed offsets, as any other application would.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::Value;

use super::topics::partition_count;
use super::{Kafka, PATIENCE, Record, wait_until};

impl Kafka {
    /// Every committed record, by partition and offset. Waits for open transactions to end, since one hides
    /// whatever follows it.
    pub fn read_all(&self, topic: &str) -> Vec<Record> {
        self.collect(topic, self.extents(topic, "read_uncommitted"))
    }

    /// What a `read_committed` reader can see now: it stops at the first open transaction.
    pub fn read_visible(&self, topic: &str) -> Vec<Record> {
        self.collect(topic, self.extents(topic, "read_committed"))
    }

    /// [`Kafka::read_all`] without holding the records. Partitions interleave.
    pub fn scan(&self, topic: &str, visit: impl FnMut(&BorrowedMessage<'_>)) {
        self.read(topic, self.extents(topic, "read_uncommitted"), visit);
    }

    pub fn start_offsets(&self, topic: &str) -> Vec<i64> {
        self.extents(topic, "read_uncommitted").iter().map(|extent| extent.start).collect()
    }

    /// Where each partition's log ends, counting markers and uncommitted records.
    pub fn end_offsets(&self, topic: &str) -> Vec<i64> {
        self.extents(topic, "read_uncommitted").iter().map(|extent| extent.end).collect()
    }

    /// The group's offset in each partition.
    pub fn committed(&self, group: &str, topic: &str) -> Vec<Option<i64>> {
        self.progress(group, topic).committed()
    }

    /// For asking after a group's offsets again and again.
    pub fn progress(&self, group: &str, topic: &str) -> Progress {
        // Under `read_committed` the answer would wait for offsets that are in an open transaction.
        let consumer = self.reader(&[("group.id", group), ("isolation.level", "read_uncommitted")]);
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_range(topic, 0, partition_count(&consumer, topic) - 1);
        Progress { consumer, partitions }
    }

    /// A `read_committed` consumer that joins no group and commits nothing.
    pub fn reader(&self, properties: &[(&str, &str)]) -> BaseConsumer {
        let defaults = [
            ("group.id", "reader"),
            ("isolation.level", "read_committed"),
            ("enable.auto.commit", "false"),
            ("auto.offset.reset", "earliest"),
            ("fetch.wait.max.ms", "20"),
            ("fetch.queue.backoff.ms", "5"),
        ];
        self.client(&[&defaults, properties].concat()).create().unwrap()
    }

    fn extents(&self, topic: &str, isolation: &str) -> Vec<Range<i64>> {
        let client: BaseConsumer = self.client(&[("isolation.level", isolation)]).create().unwrap();
        let partitions = partition_count(&client, topic);
        assert!(partitions > 0, "there is no topic {topic}");
        // A leader that has just moved refuses, and the client does not ask again by itself.
        let extent = |partition| {
            let mut answer = None;
            wait_until(&format!("{topic}/{partition} has a leader"), || {
                answer = client.fetch_watermarks(topic, partition, PATIENCE).ok();
                answer.is_some()
            });
            answer.map(|(start, end)| start..end).unwrap()
        };
        (0..partitions).map(extent).collect()
    }

    fn collect(&self, topic: &str, extents: Vec<Range<i64>>) -> Vec<Record> {
        let mut records = Vec::new();
        self.read(topic, extents, |message| records.push(Record::from(message)));
        records.sort_by_key(|record| record.partition);
        records
    }

    fn read(&self, topic: &str, extents: Vec<Range<i64>>, mut visit: impl FnMut(&BorrowedMessage<'_>)) {
        let mut unread: BTreeMap<i32, Range<i64>> =
            (0..).zip(extents).filter(|(_, extent)| !extent.is_empty()).collect();
        let mut starts = TopicPartitionList::new();
        for (partition, extent) in &unread {
            starts.add_partition_offset(topic, *partition, Offset::Offset(extent.start)).unwrap();
        }
        let consumer = self.reader(&[]);
        consumer.assign(&starts).unwrap();
        let mut stalled_since = None;
        while !unread.is_empty() {
            if let Some(message) = consumer.poll(Duration::from_millis(10)).transpose().unwrap() {
                match unread.get(&message.partition()) {
                    Some(extent) if extent.contains(&message.offset()) => visit(&message),
                    _ => drop(unread.remove(&message.partition())),
                }
                stalled_since = None;
                continue;
            }
            // A log may end in a marker or in aborted records. Only the position steps over those.
            let positions = consumer.position().unwrap();
            unread.retain(|partition, extent| {
                let position = positions.find_partition(topic, *partition).unwrap().offset();
                !matches!(position, Offset::Offset(next) if next >= extent.end)
            });
            let stalled = stalled_since.get_or_insert_with(Instant::now).elapsed();
            assert!(stalled < PATIENCE, "cannot read {topic} to its end, {unread:?}; is a transaction still open?");
        }
    }
}

pub struct Progress {
    consumer: BaseConsumer,
    partitions: TopicPartitionList,
}

impl Progress {
    pub fn committed(&self) -> Vec<Option<i64>> {
        let committed = self.consumer.committed_offsets(self.partitions.clone(), PATIENCE).unwrap();
        let offsets = committed.elements().into_iter().map(|partition| match partition.offset() {
            Offset::Offset(offset) => Some(offset),
            _ => None,
        });
        offsets.collect()
    }

    /// The offsets of all partitions, added up.
    pub fn total(&self) -> u64 {
        self.committed().into_iter().flatten().sum::<i64>() as u64
    }

    /// Of a source with no holes: the records that have been read, less those that wait in a tier or behind one.
    pub fn settled(&self) -> u64 {
        let committed = self.consumer.committed_offsets(self.partitions.clone(), PATIENCE).unwrap();
        let settled = committed.elements().into_iter().map(|partition| {
            let Offset::Offset(offset) = partition.offset() else { return 0 };
            let metadata: Value = serde_json::from_str(partition.metadata()).unwrap_or_default();
            let in_tiers = metadata["tiers"].as_array().into_iter().flatten().map(|tier| &tier["waiting"]);
            offset as u64 - in_tiers.chain([&metadata["heldRecords"]]).filter_map(Value::as_u64).sum::<u64>()
        });
        settled.sum()
    }

    /// Whether windows have closed whose results are still to be committed.
    #[allow(dead_code, reason = "only the benchmarks ask")]
    pub fn has_windows_due(&self) -> bool {
        let committed = self.consumer.committed_offsets(self.partitions.clone(), PATIENCE).unwrap();
        let metadata = |text: &str| serde_json::from_str::<Value>(text).unwrap_or_default();
        committed.elements().iter().any(|partition| metadata(partition.metadata())["windows"]["due"] == true)
    }

    /// Over all partitions.
    pub fn open_windows(&self) -> u64 {
        let committed = self.consumer.committed_offsets(self.partitions.clone(), PATIENCE).unwrap();
        let open = |text: &str| serde_json::from_str::<Value>(text).unwrap_or_default()["windows"]["open"].as_u64();
        committed.elements().iter().filter_map(|partition| open(partition.metadata())).sum()
    }

    /// Its patience lasts for as long as records keep settling.
    #[track_caller]
    pub fn wait_until_settled(&self, count: u64) {
        let mut settled = self.settled();
        while settled != count {
            let before = settled;
            wait_until(&format!("more than {before} of {count} records have settled"), || {
                settled = self.settled();
                settled > before
            });
        }
    }

    /// The first partition's.
    pub fn metadata(&self) -> String {
        let committed = self.consumer.committed_offsets(self.partitions.clone(), PATIENCE).unwrap();
        committed.elements()[0].metadata().to_owned()
    }
}
