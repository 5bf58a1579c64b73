//! Has the broker's JVM compile its code for small transactions.
//!
//! Cold, it adds tens of milliseconds to the latency of whoever runs first.

use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};

use crate::bare::flush;
use crate::job::PARTITIONS;
use crate::support::{Kafka, PATIENCE};

const LENGTH: Duration = Duration::from_secs(25);

pub fn small_transactions(kafka: &Kafka) -> KafkaResult<()> {
    eprintln!("warming up the broker for {LENGTH:?}");
    let topic = kafka.topic("warm-up", PARTITIONS);
    let mut offsets = TopicPartitionList::new();
    offsets.add_partition_range(&topic, 0, PARTITIONS - 1);
    offsets.set_all_offsets(Offset::Offset(0))?;
    let reader = kafka.reader(&[("group.id", &topic)]);
    reader.assign(&offsets)?;
    let group = reader.group_metadata().expect("the reader has a group id");
    let settings =
        [("transactional.id", topic.as_str()), ("compression.type", "lz4"), ("delivery.report.only.error", "true")];
    let producer: BaseProducer = kafka.client(&settings).create()?;
    producer.init_transactions(PATIENCE)?;

    let started = Instant::now();
    while started.elapsed() < LENGTH {
        producer.begin_transaction()?;
        for partition in 0..PARTITIONS {
            let record = BaseRecord::to(&topic).partition(partition).key("key").payload(&[0u8; 500]);
            producer.send(record).map_err(|(error, _)| error)?;
        }
        flush(&producer);
        producer.send_offsets_to_transaction(&offsets, &group, PATIENCE)?;
        producer.commit_transaction(PATIENCE)?;
        while reader.poll(Duration::ZERO).is_some() {}
    }
    Ok(())
}
