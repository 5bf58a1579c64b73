//! The block of headers that says where a retry or a dead letter came from, and why.
//! `docs/dead-letters.md` describes it; golden tests hold it.

use super::Failure;
use crate::plan::Stage;
use crate::record::{Header, Partition, Record};
use crate::value::Timestamp;

pub const FORMAT_VERSION: u32 = 1;

/// Opens the block. Headers of our names before it are the user's own.
pub const VERSION: &str = "x-letter-version";
pub const TOPIC: &str = "x-original-topic";
pub const PARTITION: &str = "x-original-partition";
pub const OFFSET: &str = "x-original-offset";
pub const TIMESTAMP: &str = "x-original-timestamp";
const CLASS: &str = "x-exception-class";
const MESSAGE: &str = "x-ex-message";
pub const ATTEMPT: &str = "x-attempt";
pub const STAGE: &str = "x-stage";
const STEP: &str = "x-step";
const FAILED_AT: &str = "x-failed-at";
const TOPOLOGY_VERSION: &str = "x-topology-version";
pub const EVENT_ID: &str = "x-event-id";
pub const POINTER: &str = "x-pointer";
pub const ENVELOPE: &str = "x-envelope";
pub const COMPENSATION: &str = "x-compensation";
pub const RETRY_AT: &str = "x-retry-at";
pub const RETRY_TIER: &str = "x-retry-tier";
const SPRING_PREFIX: &str = "kafka_dlt-";

const NAMES: [&str; 18] = [
    VERSION,
    TOPIC,
    PARTITION,
    OFFSET,
    TIMESTAMP,
    CLASS,
    MESSAGE,
    ATTEMPT,
    STAGE,
    STEP,
    FAILED_AT,
    TOPOLOGY_VERSION,
    EVENT_ID,
    POINTER,
    ENVELOPE,
    COMPENSATION,
    RETRY_AT,
    RETRY_TIER,
];

#[derive(Clone, Copy)]
pub struct Report<'a> {
    pub stage: &'a Stage,
    pub source: &'a Partition,
    pub record: &'a Record<'a>,
    pub failure: &'a Failure,
    pub attempts: u32,
    pub event_id: Option<&'a [u8]>,
    pub now_ms: i64,
}

#[derive(Default)]
pub struct Block(Vec<(String, Vec<u8>)>);

impl Block {
    pub fn add(&mut self, name: &str, value: Option<impl Into<Vec<u8>>>) {
        self.0.extend(value.map(|value| (name.to_owned(), value.into())));
    }

    pub fn headers(&self) -> impl Iterator<Item = Header<'_>> {
        self.0.iter().map(|(name, value)| Header { name: name.as_bytes(), value: Some(value) })
    }
}

impl Report<'_> {
    pub fn failed_at(&self) -> String {
        rfc_3339(self.now_ms)
    }

    pub fn block(&self) -> Block {
        let mut block = Block::default();
        block.add(VERSION, Some(FORMAT_VERSION.to_string()));
        block.add(TOPIC, Some(&*self.source.topic));
        block.add(PARTITION, Some(self.source.number.to_string()));
        block.add(OFFSET, Some(self.record.offset.to_string()));
        block.add(TIMESTAMP, self.record.timestamp.map(|timestamp| timestamp.to_string()));
        block.add(CLASS, Some(self.failure.class()));
        block.add(MESSAGE, Some(self.failure.message()));
        block.add(ATTEMPT, Some(self.attempts.to_string()));
        block.add(STAGE, Some(self.stage.id.as_str()));
        block.add(STEP, Some(self.failure.step()));
        block.add(FAILED_AT, Some(self.failed_at()));
        block.add(TOPOLOGY_VERSION, Some(self.stage.version.as_str()));
        block.add(EVENT_ID, self.event_id.map(|id| str::from_utf8(id).map_or_else(|_| hex::encode(id), str::to_owned)));
        block
    }

    /// Spring Kafka's numbers are big-endian bytes.
    pub fn add_springs(&self, block: &mut Block) {
        let mut add = |name: &str, value: Option<&[u8]>| block.add(&format!("{SPRING_PREFIX}{name}"), value);
        add("original-topic", Some(self.source.topic.as_bytes()));
        add("original-partition", Some(&self.source.number.to_be_bytes()));
        add("original-offset", Some(&self.record.offset.to_be_bytes()));
        add("original-timestamp", Some(&self.record.timestamp.unwrap_or(-1).to_be_bytes()));
        add("original-timestamp-type", Some(b"CreateTime"));
        add("original-consumer-group", Some(self.stage.group.as_bytes()));
        add("exception-fqcn", Some(format!("onceflow.{}", self.failure.class()).as_bytes()));
        add("exception-message", Some(self.failure.message().as_bytes()));
    }
}

pub fn rfc_3339(time_ms: i64) -> String {
    Timestamp::from_millis(time_ms).map(|instant| instant.to_string()).unwrap_or_default()
}

/// Leaves out the block of an earlier failure, so that a letter never gathers more than one.
pub fn without_any_block<'a>(headers: &[Header<'a>]) -> Vec<Header<'a>> {
    let block = headers.iter().position(|header| header.name == VERSION.as_bytes()).unwrap_or(headers.len());
    let is_ours = |header: &&Header<'_>| {
        NAMES.iter().any(|name| name.as_bytes() == header.name) || header.name.starts_with(SPRING_PREFIX.as_bytes())
    };
    headers[..block].iter().chain(headers[block..].iter().filter(|header| !is_ours(header))).copied().collect()
}
