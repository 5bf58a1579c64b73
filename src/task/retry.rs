//! The stored form of a retry: the record whole, and then our block of headers. Taking that block off again gives
//! the record as its source had it.

use std::str::FromStr;

use super::Home;
use super::admission::{Objection, TopicRules};
use super::effects::{Address, Effects};
use super::failure::Blocked;
use super::input::{Input, Past};
use super::report::{self, Report};
use crate::plan::Output;
use crate::record::{Header, Record};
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
    let opening = stored.headers.iter().rposition(|header| header.name == report::VERSION.as_bytes());
    let (headers, block) = stored.headers.split_at(opening.unwrap_or(stored.headers.len()));
    if let Some(version) = parsed::<u32>(block, report::VERSION).filter(|&version| version > report::FORMAT_VERSION) {
        return Err(Blocked::NewerRetry(version));
    }
    let ours = || {
        let is_ours = text(block, report::STAGE)? == home.stage.id
            && text(block, report::TOPIC)? == &*home.partition.topic
            && parsed::<i32>(block, report::PARTITION)? == home.partition.number;
        let offset = parsed(block, report::OFFSET).filter(|&offset| is_ours && offset >= 0)?;
        let record = Record { offset, timestamp: parsed(block, report::TIMESTAMP), headers, ..*stored };
        let count = |name| parsed::<u32>(block, name).filter(|&count| count <= u32::MAX / 2);
        let past = Past { attempts: count(report::ATTEMPT)?, tiers: count(report::RETRY_TIER)? };
        let due = Timestamp::parse(text(block, report::RETRY_AT)?)?;
        Some((Input { record, past, flaw: None }, (due.as_nanos() / 1_000_000) as i64))
    };
    Ok(ours())
}

fn text<'a>(block: &[Header<'a>], name: &str) -> Option<&'a str> {
    str::from_utf8(block.iter().find(|header| header.name == name.as_bytes())?.value?).ok()
}

fn parsed<T: FromStr>(block: &[Header<'_>], name: &str) -> Option<T> {
    text(block, name)?.parse().ok()
}
