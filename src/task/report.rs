//! Why a record has failed, as the block of headers of its retry or its dead letter, and the way back from that block.

use super::failure::Blocked;
use super::{Failure, TaskId};
use crate::base::record::{Partition, Record};
use crate::plan::Stage;
use crate::stored::headers::{self, HeaderBlock, Past, SPRING_CLASS_PREFIX, SPRING_PREFIX, StoredBlock, rfc_3339};

#[derive(Clone, Copy)]
pub(super) struct FailureReport<'a> {
    pub stage: &'a Stage,
    pub source: &'a Partition,
    pub record: &'a Record<'a>,
    pub failure: &'a Failure,
    pub attempts: u32,
    pub past: Past,
    pub event_id: Option<&'a [u8]>,
    pub now_ms: i64,
}

impl FailureReport<'_> {
    pub fn failed_at(&self) -> String {
        rfc_3339(self.now_ms)
    }

    pub fn block(&self) -> HeaderBlock {
        let mut block = HeaderBlock::of_origin(self.source, self.record);
        block.add(headers::CLASS, Some(self.failure.class()));
        block.add(headers::MESSAGE, Some(self.failure.message()));
        block.add(headers::ATTEMPT, Some(self.attempts.to_string()));
        block.add(headers::STAGE, Some(self.stage.id.as_str()));
        block.add(headers::STEP, Some(self.failure.step()));
        block.add(headers::FAILED_AT, Some(self.failed_at()));
        block.add(headers::TOPOLOGY_VERSION, Some(self.stage.version.as_str()));
        block.add(
            headers::EVENT_ID,
            self.event_id.map(|id| str::from_utf8(id).map_or_else(|_| hex::encode(id), str::to_owned)),
        );
        block.add_past(self.record, self.past);
        block
    }

    /// Spring Kafka's numbers are big-endian bytes.
    pub fn add_springs(&self, block: &mut HeaderBlock) {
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

/// The record as its source had it. `None` if the block does not name this task.
pub(super) fn take_off<'a>(
    stored: &Record<'a>,
    task: &TaskId,
) -> Result<Option<(Record<'a>, StoredBlock<'a>)>, Blocked> {
    let (headers, Some(block)) = StoredBlock::split(stored.headers) else { return Ok(None) };
    if let Some(version) = block.newer_version() {
        return Err(Blocked::NewerRetry(version));
    }
    let is_ours = |(topic, partition, _): &(&str, i32, i64)| {
        block.text(headers::STAGE) == Some(&task.stage.id)
            && (*topic, *partition) == (&task.partition.topic, task.partition.number)
    };
    let record = |offset| Record { offset, timestamp: block.parsed(headers::TIMESTAMP), headers, ..*stored };
    Ok(block.origin().filter(is_ours).map(|origin| (record(origin.2), block)))
}
