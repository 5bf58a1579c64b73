//! The applications on either side of the processor: plain Kafka clients that send orders and read results.

use std::net::SocketAddr;

use anyhow::{Context, Result, anyhow};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::PATIENCE;
use super::orders::DemoOrder;
use crate::base::runtime;
use crate::kafka::settings;

pub const SOURCE: &str = "orders";
pub const PAID: &str = "orders.paid";
pub const CHARGED: &str = "orders.charged";
const FIRST_TIER: &str = "orders.paid.shop.charge.retry.1";
pub const DEAD_LETTERS: &str = "orders.DLT";
const GROUP: &str = "shop.paid";
const PARTITIONS: i32 = 6;

pub const COMMITTED: &str = "read_committed";
pub const UNCOMMITTED: &str = "read_uncommitted";

pub struct Shop {
    config: ClientConfig,
    producer: BaseProducer,
    sees_committed: BaseConsumer,
    sees_all: BaseConsumer,
    pub sent: u64,
}

impl Shop {
    pub fn open(brokers: SocketAddr) -> Result<Shop> {
        let mut config = settings::blank_settings();
        config.set("bootstrap.servers", brokers.to_string());

        let admin: AdminClient<_> = config.create()?;
        let topics = [SOURCE, PAID].map(|topic| NewTopic::new(topic, PARTITIONS, TopicReplication::Fixed(1)));
        for created in runtime::block_on(admin.create_topics(&topics, &AdminOptions::new()))? {
            created.map_err(|(topic, code)| anyhow!("cannot create topic {topic}: {code}"))?;
        }

        let mut producer = config.clone();
        producer.set("enable.idempotence", "true").set("delivery.report.only.error", "true");
        Ok(Shop {
            producer: producer.create()?,
            sees_committed: consumer(&config, COMMITTED)?,
            sees_all: consumer(&config, UNCOMMITTED)?,
            config,
            sent: 0,
        })
    }

    /// Queues the next `count` orders, which the client sends in the background.
    pub fn send(&mut self, count: u64) -> Result<()> {
        for order in (self.sent..self.sent + count).map(DemoOrder) {
            let (key, value) = (order.key(), order.value());
            self.producer.send(BaseRecord::to(SOURCE).key(&key).payload(&value)).map_err(|(error, _)| error)?;
        }
        self.sent += count;
        Ok(())
    }

    /// Waits until Kafka has every order.
    pub fn flush(&self) -> Result<()> {
        Ok(self.producer.flush(PATIENCE)?)
    }

    /// Counts the orders that the first stage has committed.
    pub fn settled(&self) -> Result<u64> {
        let offsets = self.sees_all.committed_offsets(self.partitions(SOURCE)?, PATIENCE)?;
        // A partition with no commit has a negative offset.
        Ok(offsets.elements().iter().filter_map(|it| u64::try_from(it.offset().to_raw()?).ok()).sum())
    }

    /// One partition is enough to look at, since every instalment of orders reaches them all.
    pub fn has_uncommitted_output(&self) -> Result<bool> {
        let (_, written) = self.sees_all.fetch_watermarks(PAID, 0, PATIENCE)?;
        let (_, visible) = self.sees_committed.fetch_watermarks(PAID, 0, PATIENCE)?;
        Ok(visible < written)
    }

    /// It goes by offsets, since a tier's records are deleted once they have moved on.
    pub fn has_seen_a_retry(&self) -> Result<bool> {
        Ok(self.ends(FIRST_TIER)?.iter().any(|&end| end > 0))
    }

    /// Reads the order behind each record, up to the end of the log.
    pub fn read(&self, topic: &str, isolation: &str) -> Result<Vec<DemoOrder>> {
        let (reader, ends) = (consumer(&self.config, isolation)?, self.ends(topic)?);
        reader.assign(&self.partitions(topic)?)?;

        let mut orders = Vec::new();
        let mut unread = ends.iter().filter(|&&end| end > 0).count();
        while unread > 0 {
            match reader.poll(PATIENCE).with_context(|| format!("cannot read {topic} to its end"))? {
                Ok(record) => {
                    let value = String::from_utf8_lossy(record.payload().unwrap_or_default());
                    let order = DemoOrder::named_in(&value);
                    orders.push(order.with_context(|| format!("{topic} holds a stray `{value}`"))?);
                }
                // This also fires at an open transaction, which is not the end.
                Err(KafkaError::PartitionEOF(_)) => {
                    let positions = reader.position()?;
                    let read_to = |partition| positions.find_partition(topic, partition)?.offset().to_raw();
                    unread = (0..).zip(&ends).filter(|&(index, &end)| end > 0 && read_to(index) < Some(end)).count();
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(orders)
    }

    fn ends(&self, topic: &str) -> Result<Vec<i64>> {
        let end = |partition| Ok(self.sees_all.fetch_watermarks(topic, partition, PATIENCE)?.1);
        self.partitions(topic)?.elements().iter().map(|partition| end(partition.partition())).collect()
    }

    fn partitions(&self, topic: &str) -> Result<TopicPartitionList> {
        let metadata = self.sees_all.fetch_metadata(Some(topic), PATIENCE)?;
        let mut partitions = TopicPartitionList::new();
        for index in 0..metadata.topics().iter().flat_map(|topic| topic.partitions()).count() {
            partitions.add_partition_offset(topic, index as i32, Offset::Beginning)?;
        }
        Ok(partitions)
    }
}

/// It carries the stage's group id to ask for its offsets, but never joins or commits.
fn consumer(config: &ClientConfig, isolation: &str) -> Result<BaseConsumer> {
    let mut config = config.clone();
    config.set("group.id", GROUP).set("enable.auto.commit", "false").set("isolation.level", isolation);
    Ok(config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "20").create()?)
}
