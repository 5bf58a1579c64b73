//! The workloads as one would write them by hand for speed: `rdkafka`, a library for the format, one thread.
//!
//! It is exactly-once across crashes, and handles no other trouble: any error from Kafka ends it.

mod avro;
mod json;

use std::env;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{BorrowedMessage, Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message};

pub use json::Json;

const COMMIT_INTERVAL: Duration = Duration::from_millis(100);
const RECORDS_PER_CLOCK_READ: usize = 128;
const TIMEOUT: Duration = Duration::from_secs(10);

pub trait Summarise {
    /// The summary of a paid order, written over `buffer`.
    fn summarise<'a>(&mut self, order: &[u8], buffer: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>>;
}

pub fn run() -> Result<()> {
    let (source, target) = (env::var("BENCH_SOURCE")?, env::var("BENCH_TARGET")?);
    match env::var("BENCH_REGISTRY") {
        Ok(url) => pump(&source, &target, avro::Avro::connect(url, &target)?),
        Err(_) => pump(&source, &target, Json),
    }
}

fn pump(source: &str, target: &str, mut format: impl Summarise) -> Result<()> {
    let dead_letters = format!("{source}.DLT");
    let (producer, consumer) = clients()?;
    producer.init_transactions(TIMEOUT)?;
    consumer.subscribe(&[source])?;

    let mut buffer = Vec::new();
    let mut process = |input: &BorrowedMessage<'_>| {
        let output = match format.summarise(input.payload().unwrap_or_default(), &mut buffer) {
            Ok(None) => return Ok(()),
            Ok(payload) => BaseRecord { payload, timestamp: input.timestamp().to_millis(), ..BaseRecord::to(target) },
            Err(error) => BaseRecord { payload: input.payload(), ..BaseRecord::to(&dead_letters) }
                .headers(dead_letter_headers(input, &error)),
        };
        producer.send(BaseRecord { key: input.key(), ..output }).map_err(|(error, _)| error)
    };
    loop {
        producer.begin_transaction()?;
        let deadline = Instant::now() + COMMIT_INTERVAL;
        let mut records = 0;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            let at_hand = std::iter::from_fn(|| consumer.poll(Duration::ZERO)).take(RECORDS_PER_CLOCK_READ);
            let Some(first) = consumer.poll(left) else { continue };
            for input in std::iter::once(first).chain(at_hand) {
                process(&input?)?;
                records += 1;
            }
        }
        if records > 0 {
            flush(&producer);
            let group = consumer.group_metadata().context("no group metadata")?;
            producer.send_offsets_to_transaction(&consumer.position()?, &group, TIMEOUT)?;
        }
        producer.commit_transaction(TIMEOUT)?;
    }
}

fn clients() -> Result<(BaseProducer, BaseConsumer)> {
    let group = env::var("BENCH_GROUP")?;
    let mut producer = ClientConfig::new();
    producer.set("bootstrap.servers", env::var("KAFKA_BROKERS")?).set("retry.backoff.ms", "10");
    let mut consumer = producer.clone();
    producer
        .set("transactional.id", &group)
        .set("transaction.timeout.ms", "10000")
        .set("compression.type", "lz4")
        .set("partitioner", "murmur2_random")
        .set("delivery.report.only.error", "true");
    if env::var("BENCH_BATCHING")? == "tuned" {
        producer.set("linger.ms", "50");
    }
    consumer
        .set("group.id", &group)
        .set("group.instance.id", &group)
        .set("isolation.level", "read_committed")
        .set("enable.auto.commit", "false")
        .set("auto.offset.reset", "earliest")
        .set("fetch.queue.backoff.ms", "5")
        .set("queued.max.messages.kbytes", "16384");
    Ok((producer.create()?, consumer.create()?))
}

/// The wrapper's own flush waits in steps of 100 ms. A failure here shows in the commit that follows.
pub fn flush(producer: &BaseProducer) {
    // SAFETY: the handle lives as long as `producer`, and librdkafka allows the call from any thread.
    unsafe { rdkafka::bindings::rd_kafka_flush(producer.client().native_ptr(), TIMEOUT.as_millis() as i32) };
    producer.poll(Duration::ZERO);
}

fn dead_letter_headers(input: &BorrowedMessage<'_>, error: &anyhow::Error) -> OwnedHeaders {
    let headers = [
        ("x-original-topic", input.topic().to_owned()),
        ("x-original-partition", input.partition().to_string()),
        ("x-original-offset", input.offset().to_string()),
        ("x-ex-message", error.to_string()),
    ];
    headers.iter().fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value: Some(value) }))
}
