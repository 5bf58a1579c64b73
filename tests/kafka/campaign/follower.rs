//! Reads the targets while the faults strike, to tell when the stages have recovered, and when they are done.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::Value;

use super::bank::{ADVICES, BALANCES};
use super::shop::{DEADLINE_MS, GRACE_MS, ORPHANS, PARTITIONS, RECONCILED, TAKINGS};
use crate::support::Kafka;
use crate::support::checker::Id;

const TARGETS: [&str; 5] = [BALANCES, ADVICES, RECONCILED, ORPHANS, TAKINGS];

pub struct Follower {
    consumer: BaseConsumer,
    counts: HashMap<&'static str, usize>,
    ids: HashSet<(&'static str, Id)>,
    /// The time of the latest order in a closed window, in each partition.
    closed: [i64; PARTITIONS as usize],
}

impl Follower {
    pub fn start(kafka: &Kafka) -> Follower {
        let consumer = kafka.reader(&[("fetch.wait.max.ms", "500"), ("topic.metadata.refresh.interval.ms", "1000")]);
        let mut partitions = TopicPartitionList::new();
        TARGETS.iter().for_each(|topic| partitions.add_partition_range(topic, 0, kafka.partitions(topic) - 1));
        partitions.set_all_offsets(Offset::Beginning).unwrap();
        consumer.assign(&partitions).unwrap();
        Follower { consumer, counts: HashMap::new(), ids: HashSet::new(), closed: Default::default() }
    }

    pub fn read_on(&mut self) {
        while let Some(polled) = self.consumer.poll(Duration::ZERO) {
            let Ok(message) = polled else { continue };
            let topic = TARGETS.into_iter().find(|topic| *topic == message.topic()).unwrap();
            let value: Value = serde_json::from_slice(message.payload().unwrap()).unwrap();
            *self.counts.entry(topic).or_default() += 1;
            if topic == TAKINGS {
                let closed = &mut self.closed[message.partition() as usize];
                *closed = value["at"].as_i64().unwrap().max(*closed);
            } else {
                assert!(self.ids.insert((topic, value["id"].as_u64().unwrap())), "repeated in {topic}: {value}");
            }
        }
    }

    pub fn count(&self, topic: &str) -> usize {
        self.counts.get(topic).copied().unwrap_or(0)
    }

    /// Whether the payment has reached the balances, and has come out of the outbox.
    pub fn has_payment(&self, id: Id) -> bool {
        [BALANCES, ADVICES].into_iter().all(|topic| self.ids.contains(&(topic, id)))
    }

    /// Whether each partition has closed a window that had to wait for what was sent at about that time, or later.
    pub fn has_windows_since(&self, time: i64) -> bool {
        self.closed.iter().all(|closed| closed + DEADLINE_MS + GRACE_MS >= time)
    }
}
