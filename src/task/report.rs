//! The block of headers that says where a retry, a replay or a dead letter came from, and why.
//! `docs/reference/storage.md` describes it; golden tests hold it.

use std::str::FromStr;

use super::failure::Blocked;
use super::input::Past;
use super::replay::Correction;
use super::{Failure, Home};
use crate::plan::Stage;
use crate::record::{Header, Partition, Record};
use crate::value::Timestamp;

pub const FORMAT_VERSION: u32 = 1;

/// Opens the block. Headers of our names before the last block are the record's own, as is a whole earlier block.
pub const VERSION: &str = "x-letter-version";
pub const TOPIC: &str = "x-original-topic";
pub const PARTITION: &str = "x-original-partition";
pub const OFFSET: &str = "x-original-offset";
pub const TIMESTAMP: &str = "x-original-timestamp";
pub const CLASS: &str = "x-exception-class";
pub const MESSAGE: &str = "x-ex-message";
pub const ATTEMPT: &str = "x-attempt";
pub const STAGE: &str = "x-stage";
pub const STEP: &str = "x-step";
pub const FAILED_AT: &str = "x-failed-at";
pub const TOPOLOGY_VERSION: &str = "x-topology-version";
pub const EVENT_ID: &str = "x-event-id";
pub const POINTER: &str = "x-pointer";
pub const ENVELOPE: &str = "x-envelope";
pub const COMPENSATION: &str = "x-compensation";
pub const RETRY_AT: &str = "x-retry-at";
pub const RETRY_TIER: &str = "x-retry-tier";
pub const REPLAY_COUNT: &str = "x-replay-count";
pub const REPLAY_ACTION: &str = "x-replay-action";
const CORRECTION: &str = "x-correction";
pub const SPRING_PREFIX: &str = "kafka_dlt-";
pub const SPRING_CLASS_PREFIX: &str = "onceflow.";

/// Comes before the block of a window's result: the stage's id, and the window's start and end in milliseconds.
pub const WINDOW: &str = "x-window";
/// Says whose the `x-window` before the block is, since a record of the source may have one too.
pub const KIND: &str = "x-original-kind";
const OF_WINDOW: &str = "window";
const OF_RECORD: &str = "record";

#[derive(Clone, Copy)]
pub(super) struct Report<'a> {
    pub stage: &'a Stage,
    pub source: &'a Partition,
    pub record: &'a Record<'a>,
    pub failure: &'a Failure,
    pub attempts: u32,
    pub past: Past,
    pub event_id: Option<&'a [u8]>,
    pub now_ms: i64,
}

#[derive(Default)]
pub struct Block(Vec<(String, Vec<u8>)>);

impl Block {
    pub(super) fn of_origin(source: &Partition, record: &Record<'_>) -> Block {
        let mut block = Block::default();
        block.add(VERSION, Some(FORMAT_VERSION.to_string()));
        block.add(TOPIC, Some(&*source.topic));
        block.add(PARTITION, Some(source.number.to_string()));
        block.add(OFFSET, Some(record.offset.to_string()));
        block.add(TIMESTAMP, record.timestamp.map(|timestamp| timestamp.to_string()));
        block
    }

    pub(super) fn add_past(&mut self, record: &Record<'_>, past: Past) {
        self.add(KIND, window_header(record.headers).map(|_| if past.is_window { OF_WINDOW } else { OF_RECORD }));
        self.add(REPLAY_COUNT, (past.replays > 0).then(|| past.replays.to_string()));
        self.add(CORRECTION, past.correction.map(|correction| correction.to_string()));
    }

    pub fn add(&mut self, name: &str, value: Option<impl Into<Vec<u8>>>) {
        self.0.extend(value.map(|value| (name.to_owned(), value.into())));
    }

    pub fn headers(&self) -> impl Iterator<Item = Header<'_>> {
        self.0.iter().map(|(name, value)| Header { name: name.as_bytes(), value: Some(value) })
    }
}

/// A block as it is read back.
#[derive(Clone, Copy, Default)]
pub struct Stamp<'a>(&'a [Header<'a>]);

impl<'a> Stamp<'a> {
    /// The record's own headers, and the last block if there is one.
    pub fn split(headers: &'a [Header<'a>]) -> (&'a [Header<'a>], Option<Stamp<'a>>) {
        match headers.iter().rposition(|header| header.name == VERSION.as_bytes()) {
            Some(opening) => (&headers[..opening], Some(Stamp(&headers[opening..]))),
            None => (headers, None),
        }
    }

    /// The record as its source had it. `None` if the block does not name this task.
    pub(super) fn take_off(stored: &Record<'a>, home: &Home) -> Result<Option<(Record<'a>, Stamp<'a>)>, Blocked> {
        let (headers, Some(stamp)) = Stamp::split(stored.headers) else { return Ok(None) };
        if let Some(version) = stamp.newer_version() {
            return Err(Blocked::NewerRetry(version));
        }
        let is_ours = |(topic, partition, _): &(&str, i32, i64)| {
            stamp.text(STAGE) == Some(&home.stage.id)
                && (*topic, *partition) == (&home.partition.topic, home.partition.number)
        };
        let record = |offset| Record { offset, timestamp: stamp.parsed(TIMESTAMP), headers, ..*stored };
        Ok(stamp.origin().filter(is_ours).map(|origin| (record(origin.2), stamp)))
    }

    pub fn newer_version(&self) -> Option<u32> {
        self.parsed(VERSION).filter(|&version| version > FORMAT_VERSION)
    }

    /// The topic, the partition and the offset.
    pub fn origin(&self) -> Option<(&'a str, i32, i64)> {
        let origin = (self.text(TOPIC)?, self.parsed(PARTITION)?, self.parsed(OFFSET)?);
        Some(origin).filter(|(_, partition, offset)| *partition >= 0 && *offset >= 0)
    }

    pub fn text(&self, name: &str) -> Option<&'a str> {
        str::from_utf8(self.0.iter().find(|header| header.name == name.as_bytes())?.value?).ok()
    }

    pub fn parsed<T: FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.parse().ok()
    }

    /// Leaves room to count on.
    pub fn count(&self, name: &str) -> Option<u32> {
        self.parsed(name).filter(|&count| count <= u32::MAX / 2)
    }

    pub fn replays(&self) -> u32 {
        self.count(REPLAY_COUNT).unwrap_or(0)
    }

    pub fn correction(&self) -> Option<Correction> {
        Correction::parse(self.text(CORRECTION)?)
    }

    /// Whether what has these `own` headers is a window's result. The first release did not say which kind it wrote.
    pub fn is_of_window(&self, own: &[Header<'_>]) -> bool {
        self.text(KIND) != Some(OF_RECORD) && self.text(STAGE).and_then(|stage| window_span(stage, own)).is_some()
    }

    /// All of the headers from its opening on.
    pub fn headers(&self) -> &'a [Header<'a>] {
        self.0
    }

    /// What the record had been through when it was last replayed.
    pub(super) fn past(&self, record: &Record<'_>) -> Past {
        let is_window = self.replays() > 0 && self.is_of_window(record.headers);
        Past { replays: self.replays(), correction: self.correction(), is_window, ..Past::default() }
    }
}

impl Report<'_> {
    pub fn failed_at(&self) -> String {
        rfc_3339(self.now_ms)
    }

    pub fn block(&self) -> Block {
        let mut block = Block::of_origin(self.source, self.record);
        block.add(CLASS, Some(self.failure.class()));
        block.add(MESSAGE, Some(self.failure.message()));
        block.add(ATTEMPT, Some(self.attempts.to_string()));
        block.add(STAGE, Some(self.stage.id.as_str()));
        block.add(STEP, Some(self.failure.step()));
        block.add(FAILED_AT, Some(self.failed_at()));
        block.add(TOPOLOGY_VERSION, Some(self.stage.version.as_str()));
        block.add(EVENT_ID, self.event_id.map(|id| str::from_utf8(id).map_or_else(|_| hex::encode(id), str::to_owned)));
        block.add_past(self.record, self.past);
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
        add("exception-fqcn", Some(format!("{SPRING_CLASS_PREFIX}{}", self.failure.class()).as_bytes()));
        add("exception-message", Some(self.failure.message().as_bytes()));
    }
}

pub fn rfc_3339(time_ms: i64) -> String {
    Timestamp::from_millis(time_ms).map(|instant| instant.to_string()).unwrap_or_default()
}

pub fn window_header<'a>(headers: &[Header<'a>]) -> Option<Header<'a>> {
    headers.iter().rfind(|header| header.name == WINDOW.as_bytes()).copied()
}

/// The start and the end of the stage's window that these headers name.
pub(super) fn window_span(stage_id: &str, headers: &[Header<'_>]) -> Option<[i64; 2]> {
    let text = str::from_utf8(window_header(headers)?.value?).ok()?;
    let (start, end) = text.strip_prefix(stage_id)?.strip_prefix(' ')?.split_once(' ')?;
    Some([start.parse().ok()?, end.parse().ok()?])
}
