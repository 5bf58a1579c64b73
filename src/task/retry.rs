//! The stored form of a retry: the record whole, and then our block of headers. Taking that block off again gives
//! the record as its source had it.

use super::TaskId;
use super::admission::{Objection, TopicRules};
use super::effects::{Address, Effects};
use super::failure::Blocked;
use super::input_record::InputRecord;
use super::report::{self, FailureReport};
use crate::base::record::Record;
use crate::base::value::Timestamp;
use crate::plan::Output;
use crate::stored::headers;
use crate::stored::headers::Past;

/// `tier` counts from 1. After an objection, the caller rolls `effects` back.
pub fn write(
    report: FailureReport<'_>,
    tier: u32,
    due_ms: i64,
    (output, rules): (Output, &TopicRules),
    effects: &mut Effects,
) -> Result<(), Objection> {
    let mut block = report.block();
    block.add(headers::RETRY_TIER, Some(tier.to_string()));
    block.add(headers::RETRY_AT, Some(headers::rfc_3339(due_ms)));
    let address = Address { output, partition: Some(report.source.number), timestamp: Some(report.now_ms) };
    let (key, value) = (effects.copy(report.record.key), effects.copy(report.record.value));
    let headers = report.record.headers.iter().copied().chain(block.headers());
    rules.admit(&effects.push(address, key, value, headers), report.now_ms)
}

/// The record, and when it is due. `None` if it is not a retry of this task's.
pub fn read<'a>(stored: &Record<'a>, task: &TaskId) -> Result<Option<(InputRecord<'a>, i64)>, Blocked> {
    let read = |(record, block): (Record<'a>, headers::StoredBlock<'a>)| {
        let (attempts, tiers) = (block.count(headers::ATTEMPT)?, block.count(headers::RETRY_TIER)?);
        let past = Past { attempts, tiers, ..block.past(&record) };
        let due = Timestamp::parse(block.text(headers::RETRY_AT)?)?;
        Some((InputRecord { record, past, flaw: None, timer: None }, (due.as_nanos() / 1_000_000) as i64))
    };
    Ok(report::take_off(stored, task)?.and_then(read))
}
