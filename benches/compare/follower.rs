//! A `read_committed` reader of a topic that is still being written.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Offset, TopicPartitionList};

use crate::job::PARTITIONS;
use crate::support::{Kafka, PATIENCE};

const STARTS: [Offset; PARTITIONS as usize] = [Offset::Beginning; _];

pub struct Follower(BaseConsumer);

impl Follower {
    /// From the start, with no delay.
    pub fn prompt(kafka: &Kafka, topic: &str) -> Follower {
        Follower::new(kafka.reader(&[]), topic, STARTS)
    }

    /// From the start, in few and large fetches, which take little from the processor.
    pub fn thrifty(kafka: &Kafka, topic: &str) -> Follower {
        Follower::new(kafka.reader(&[("fetch.wait.max.ms", "200"), ("fetch.min.bytes", "1000000")]), topic, STARTS)
    }

    /// Of what is written from now on, with no delay.
    pub fn of_news(kafka: &Kafka, topic: &str) -> Follower {
        Follower::new(kafka.reader(&[]), topic, kafka.end_offsets(topic).into_iter().map(Offset::Offset))
    }

    fn new(reader: BaseConsumer, topic: &str, offsets: impl IntoIterator<Item = Offset>) -> Follower {
        let mut partitions = TopicPartitionList::new();
        for (partition, offset) in (0..).zip(offsets) {
            partitions.add_partition_offset(topic, partition, offset).unwrap();
        }
        reader.assign(&partitions).unwrap();
        Follower(reader)
    }

    /// Waits only briefly.
    pub fn poll(&self) -> Option<BorrowedMessage<'_>> {
        self.0.poll(Duration::from_millis(100)).transpose().unwrap()
    }

    /// Waits for this many records.
    pub fn take(&self, count: usize, mut visit: impl FnMut(&BorrowedMessage<'_>)) {
        for taken in 0..count {
            let asked = Instant::now();
            let message = loop {
                match self.poll() {
                    Some(message) => break message,
                    None => assert!(asked.elapsed() < PATIENCE, "only {taken} of {count} records came"),
                }
            };
            visit(&message);
        }
    }
}
