//! Producing records, plainly or in a transaction.

use std::borrow::Borrow;
use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::{Kafka, PATIENCE, Record, unique};

const WRITER_DEFAULTS: [(&str, &str); 4] = [
    ("enable.idempotence", "true"),
    ("partitioner", "murmur2_random"),
    ("delivery.report.only.error", "true"),
    // Whether a record is too large is for its topic to say.
    ("message.max.bytes", "100000000"),
];

impl Kafka {
    /// Returns once the broker has every record.
    pub fn send(&self, topic: &str, records: impl IntoIterator<Item = impl Borrow<Record>>) {
        self.writer(&[]).send(topic, records);
    }

    /// A producer with these librdkafka properties, such as `compression.type`.
    pub fn writer(&self, properties: &[(&str, &str)]) -> Writer {
        let config = self.client(&[&WRITER_DEFAULTS, properties].concat());
        Writer(config.create_with_context(FirstFailure::default()).unwrap())
    }

    /// Begins a transaction. Unless committed or aborted it stays open, even when dropped.
    pub fn transaction(&self) -> Transaction {
        let writer = self.writer(&[("transactional.id", &unique("writer")), ("transaction.timeout.ms", "300000")]);
        writer.0.init_transactions(PATIENCE).unwrap();
        writer.0.begin_transaction().unwrap();
        Transaction(writer)
    }

    /// Sends text keys and values through Kafka's Java producer, which chooses their partitions.
    pub fn send_from_java(&self, topic: &str, records: &[Record]) {
        let lines: String =
            records.iter().map(|record| format!("{}\t{}\n", record.key_text(), record.text())).collect();
        let arguments = ["--topic", topic, "--sync", "--reader-property", "parse.key=true"];
        self.java_tool("org.apache.kafka.tools.ConsoleProducer", &arguments, &lines);
    }
}

pub struct Writer(ThreadedProducer<FirstFailure>);

impl Writer {
    /// Returns once the broker has every record.
    pub fn send(&self, topic: &str, records: impl IntoIterator<Item = impl Borrow<Record>>) {
        for record in records {
            self.enqueue(topic, record.borrow());
        }
        self.0.flush(PATIENCE).unwrap();
        if let Some(error) = self.0.context().0.get() {
            panic!("a record for {topic} was not delivered: {error}");
        }
    }

    fn enqueue(&self, topic: &str, record: &Record) {
        let headers = (!record.headers.is_empty()).then(|| {
            let headers = record.headers.iter().map(|(key, value)| Header { key, value: value.as_ref() });
            headers.fold(OwnedHeaders::new(), OwnedHeaders::insert)
        });
        let mut pending = BaseRecord {
            key: record.key.as_ref(),
            payload: record.value.as_ref(),
            headers,
            timestamp: record.timestamp,
            partition: record.partition,
            ..BaseRecord::to(topic)
        };
        while let Err((error, returned)) = self.0.send(pending) {
            assert_eq!(error.rdkafka_error_code(), Some(RDKafkaErrorCode::QueueFull), "{error}");
            pending = returned;
            thread::sleep(Duration::from_millis(5));
        }
    }
}

pub struct Transaction(Writer);

impl Transaction {
    /// Returns once the records are in the log.
    pub fn send(self, topic: &str, records: impl IntoIterator<Item = impl Borrow<Record>>) -> Transaction {
        self.0.send(topic, records);
        self
    }

    /// Holds a group's offset in partition 0 open, as an instance does that crashes just before its commit.
    pub fn send_offset(self, kafka: &Kafka, group: &str, topic: &str, offset: i64) -> Transaction {
        let (mut offsets, reader) = (TopicPartitionList::new(), kafka.reader(&[("group.id", group)]));
        offsets.add_partition_offset(topic, 0, Offset::Offset(offset)).unwrap();
        self.0.0.send_offsets_to_transaction(&offsets, &reader.group_metadata().unwrap(), PATIENCE).unwrap();
        self
    }

    pub fn commit(self) {
        self.0.0.commit_transaction(PATIENCE).unwrap();
    }

    pub fn abort(self) {
        self.0.0.abort_transaction(PATIENCE).unwrap();
    }
}

#[derive(Default)]
struct FirstFailure(OnceLock<KafkaError>);

impl ClientContext for FirstFailure {}

impl ProducerContext for FirstFailure {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.0.get_or_init(|| error.clone());
        }
    }
}
