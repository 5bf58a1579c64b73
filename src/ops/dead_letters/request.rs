//! What an operator asks for, and what that means for each dead letter.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::{Context, ensure};
use serde::Serialize;

use super::dead_letter::DeadLetter;
use super::original::Originals;
use super::scan::{Scan, ScanProgress};
use super::{DeadLetterFilter, DeadLetterId, DeadLetterTopics, Disposition};
use crate::base::record::{NextOffset, Partition};
use crate::ops::inspect::OwnedRecord;
use crate::ops::topics::Topics;
use crate::stored::headers;
use crate::stored::replay::Correction;
use crate::task::{self};

pub struct CloseRequest {
    pub action: Disposition,
    pub filter: DeadLetterFilter,
    pub by: String,
    pub reason: String,
    /// Dead letters a second.
    pub rate: Option<u32>,
    /// Takes other programs' dead letters too.
    pub adopt: bool,
    pub include_compensated: bool,
    pub dropped_headers: Vec<String>,
    pub corrections: BTreeMap<DeadLetterId, Amendment>,
    /// No dead letter from here on is touched. For each topic, if there has been a preview.
    pub(super) ends: Vec<Vec<NextOffset>>,
}

/// What to send in place of a dead letter's own record.
#[derive(Clone)]
pub struct Amendment {
    pub record: OwnedRecord,
    /// Whether the key, and the value, stay the dead letter's. Encoded again, a key could become another.
    pub keeps: [bool; 2],
}

#[derive(Default, Serialize)]
pub struct CloseResult {
    pub closed: u64,
    /// By why they stay open.
    pub skipped: BTreeMap<String, u64>,
}

/// What goes to a task, in this partition of its source's replay topic.
pub enum ReplayRecord {
    Replay {
        source: Partition,
        record: OwnedRecord,
        count: u32,
        correction: Option<Correction>,
        is_window: bool,
    },
    Release {
        source: Partition,
        offset: i64,
        /// The `x-window` of a window's dead letter.
        window: Option<Vec<u8>>,
    },
    /// No key can be waiting for this dead letter.
    None,
}

impl CloseRequest {
    pub const DEFAULT_RATE: u32 = 5000;
    /// They are stored in every control record.
    const MAX_TEXT_BYTES: usize = 1024;

    pub fn new(
        action: Disposition,
        filter: DeadLetterFilter,
        by: impl Into<String>,
        reason: impl Into<String>,
    ) -> CloseRequest {
        CloseRequest {
            action,
            filter,
            by: by.into(),
            reason: reason.into(),
            rate: (action == Disposition::Replay).then_some(CloseRequest::DEFAULT_RATE),
            adopt: false,
            include_compensated: false,
            dropped_headers: Vec::new(),
            corrections: BTreeMap::new(),
            ends: Vec::new(),
        }
    }

    /// Or else why the dead letter stays open. `topics` has the stage's sources.
    pub(super) fn command(
        &self,
        letter: &DeadLetter<'_>,
        topics: &Topics,
        originals: &mut Originals<'_>,
    ) -> anyhow::Result<Result<ReplayRecord, &'static str>> {
        let stage = &originals.dlt.stage;
        if letter.kind.is_adoptable() && !self.adopt {
            return Ok(Err("another program wrote it; `--adopt` takes it"));
        }
        let in_source = |(topic, partition, offset): (&str, i32, i64)| {
            let is_read = originals.dlt.source(topic).is_some() && partition < topics[topic].partitions;
            is_read.then(|| (Partition::new(topic, partition), offset))
        };
        if self.action == Disposition::Discard {
            // A key may wait for a damaged dead letter too.
            let held = letter.stamp.origin().filter(|_| stage.has_state()).and_then(in_source);
            let window = letter.window().and_then(|header| header.value.map(Vec::from));
            return Ok(Ok(held.map_or(ReplayRecord::None, |(source, offset)| ReplayRecord::Release {
                source,
                offset,
                window,
            })));
        }
        let origin = letter.origin.and_then(|origin| in_source((origin.topic, origin.partition, origin.offset)));
        let (count, is_compensated) =
            (letter.stamp.replays() + 1, letter.stamp.text(headers::COMPENSATION) == Some("sent"));
        Ok(match origin {
            None if letter.origin.is_none() => Err("it is foreign or damaged"),
            None => Err("it is not from one of the stage's sources"),
            _ if count > stage.dead_letter.max_replays => Err("it has reached `max_replays`"),
            _ if is_compensated && !self.include_compensated => {
                Err("its compensation was sent; `--include-compensated` takes it")
            }
            Some((source, _)) => {
                let replays = originals.dlt.source(&source.topic).map(|source| stage.topic(source.replay));
                let limit = replays.map_or(0, |topic| topics[topic].max_bytes());
                let window = originals.window(letter)?;
                self.record(letter, originals)?.and_then(|(mut record, correction)| {
                    // Whatever has become of its headers, a result must not be counted as a record.
                    if let Some(window) = window {
                        record.headers.retain(|(name, _)| name != window.name);
                        record.headers.push((window.name.into(), window.value.map(Vec::from)));
                    }
                    if !task::fits_replay(&record.borrowed(&Vec::from_iter(record.headers())), limit) {
                        return Err("it is larger than the replay topic's max.message.bytes");
                    }
                    Ok(ReplayRecord::Replay { source, record, count, correction, is_window: window.is_some() })
                })
            }
        })
    }

    fn record(
        &self,
        letter: &DeadLetter<'_>,
        originals: &mut Originals<'_>,
    ) -> anyhow::Result<Result<(OwnedRecord, Option<Correction>), &'static str>> {
        let found = match self.corrections.get(&letter.id()).cloned() {
            Some(Amendment { record: OwnedRecord { key, value, headers, .. }, keeps: [keeps_key, keeps_value] }) => {
                let old = if keeps_value { originals.of(letter)? } else { Ok(originals.without_value(letter)) };
                old.map(|old| {
                    let (key, value) =
                        (if keeps_key { old.key } else { key }, if keeps_value { old.value } else { value });
                    let record = OwnedRecord { key, value, headers, ..old };
                    let correction = Correction::of(&record.borrowed(&Vec::from_iter(record.headers())));
                    (record, Some(correction))
                })
            }
            None if letter.is_redacted_window() => Ok((originals.without_value(letter), letter.stamp.correction())),
            None => originals.of(letter)?.map(|record| (record, letter.stamp.correction())),
        };
        Ok(found.map(|(mut record, correction)| {
            record.headers.retain(|(name, _)| self.dropped_headers.iter().all(|dropped| dropped.as_bytes() != name));
            (record, correction)
        }))
    }
}

impl CloseResult {
    pub(super) fn skip(&mut self, why: &str) {
        *self.skipped.entry(why.to_owned()).or_default() += 1;
    }
}

impl DeadLetterTopics {
    /// What [`DeadLetterTopics::close`] would do now, and it will then touch no newer dead letter. `look` sees each
    /// record that would be replayed, and whether it is a window's result.
    pub fn preview(
        &self,
        request: &mut CloseRequest,
        watch: &mut dyn FnMut(ScanProgress),
        mut look: impl FnMut(OwnedRecord, bool) -> anyhow::Result<()>,
    ) -> anyhow::Result<CloseResult> {
        let ((mut scan, topics), mut receipt) = (self.prepare(request)?, CloseResult::default());
        scan.each(&request.filter, watch, |found, originals| {
            match request.command(found.letter, &topics, originals)? {
                Ok(command) => {
                    receipt.closed += 1;
                    if let ReplayRecord::Replay { record, is_window, .. } = command {
                        look(record, is_window)?;
                    }
                }
                Err(why) => receipt.skip(why),
            }
            Ok(ControlFlow::Continue(()))
        })?;
        request.ends = scan.topics.into_iter().map(|(log, _)| log.ends).collect();
        Ok(receipt)
    }

    pub(super) fn prepare(&self, request: &CloseRequest) -> anyhow::Result<(Scan<'_>, Topics)> {
        assert!(!request.filter.all, "a dead letter is closed only once");
        let limit = CloseRequest::MAX_TEXT_BYTES;
        ensure!(request.by.len().max(request.reason.len()) <= limit, "a name or a reason may have up to {limit} bytes");
        let topics = self.cluster.topics(self.stage.topics())?;
        for source in &self.stage.source.topics {
            let partitions = |name: &str| {
                let missing = || format!("the topic {name} does not exist; `onceflow topics apply FILE` creates it");
                topics.get(name).map(|facts| facts.partitions).with_context(missing)
            };
            let replays = self.stage.topic(source.replay);
            let is_whole = partitions(replays)? >= partitions(&source.name)?;
            ensure!(is_whole, "{replays} has fewer partitions than its source; `onceflow topics apply FILE` adds them");
        }
        let mut scan = Scan::open(self)?;
        for ((log, _), ends) in scan.topics.iter_mut().zip(&request.ends) {
            for (at, end) in log.ends.iter_mut().enumerate() {
                *end = ends.get(at).map_or(NextOffset(0), |seen| *seen.min(end));
            }
        }
        Ok((scan, topics))
    }
}
