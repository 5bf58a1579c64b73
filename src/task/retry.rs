//! The stored form of a retry: the record whole, and then our block of headers. Taking that block off again gives
//! the record as its source had it.

use super::Home;
use super::admission::{Objection, TopicRules};
use super::effects::{Address, Effects};
use super::failure::Blocked;
use super::input::{Input, Past};
use super::report::{self, Report, Stamp};
use crate::plan::Output;
use crate::record::Record;
use crate::value::Timestamp;

/// `tier` counts from 1. After an objection, the caller rolls `effects` back.
pub fn write(
    report: Report<'_>,
    tier: u32,
    due_ms: i64,
    (output, rules): (Output, &TopicRules),
    effects: &mut Effects,
) -> Result<(), Objection> {
    let mut block = report.block();
    block.add(report::RETRY_TIER, Some(tier.to_string()));
    block.add(report::RETRY_AT, Some(report::rfc_3339(due_ms)));
    let address = Address { output, partition: Some(report.source.number), timestamp: Some(report.now_ms) };
    let (key, value) = (effects.copy(report.record.key), effects.copy(report.record.value));
    let headers = report.record.headers.iter().copied().chain(block.headers());
    rules.admit(&effects.push(address, key, value, headers), report.now_ms)
}

/// The record, and when it is due. `None` if it is not a retry of this task's.
pub fn read<'a>(stored: &Record<'a>, home: &Home) -> Result<Option<(Input<'a>, i64)>, Blocked> {
    let read = |(record, stamp): (Record<'a>, Stamp<'a>)| {
        let (attempts, tiers) = (stamp.count(report::ATTEMPT)?, stamp.count(report::RETRY_TIER)?);
        let past = Past { attempts, tiers, ..stamp.past(&record) };
        let due = Timestamp::parse(stamp.text(report::RETRY_AT)?)?;
        Some((Input { record, past, flaw: None, window: None }, (due.as_nanos() / 1_000_000) as i64))
    };
    Ok(Stamp::take_off(stored, home)?.and_then(read))
}
