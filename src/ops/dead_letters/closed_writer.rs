//! The control records that close dead letters: gathering new ones, and deleting those that have outlived their dead
//! letters. Only the holder of the operators' transactional id may do either.

use std::collections::BTreeMap;
use std::mem;

use super::scan::{FoundDeadLetter, Scan};
use crate::base::record::{Partition, now_ms};
use crate::kafka::{CommitError, Producer, topic_id};
use crate::ops::inspect::TopicLog;
use crate::plan::Output;
use crate::stored::control::{ClosedRanges, ControlRecord, Signature};

/// Past this a new control record is begun, so that each stays small.
const RANGES_A_RECORD: usize = 256;
/// A younger control record for another topic id may be right, and the broker that gave ours behind.
const OTHER_ID_KEPT_MS: i64 = 3600 * 1000;

pub struct ClosedWriter {
    stage: String,
    signature: Signature,
    /// The growing control record of each partition, and whether it has grown since it was sent.
    growing: BTreeMap<Partition, (ClosedRanges, bool)>,
    full: Vec<ClosedRanges>,
    outlived: Vec<ClosedRanges>,
}

impl ClosedWriter {
    pub fn new(scan: &Scan<'_>, signature: &Signature) -> ClosedWriter {
        let (stage, mut outlived) = (scan.dlt.stage.own_id.clone(), scan.dlt.closures());
        // A command counts its own control records at its end.
        outlived.retain(|it| it.signature != *signature && scan.topics.iter().any(|(log, _)| has_outlived(it, log)));
        ClosedWriter { stage, signature: signature.clone(), growing: BTreeMap::new(), full: Vec::new(), outlived }
    }

    pub fn add(&mut self, FoundDeadLetter { letter, topic_id, clear_from, .. }: &FoundDeadLetter<'_>) {
        let (ranges, has_grown) = self.growing.entry(letter.partition.clone()).or_insert_with(|| {
            let (stage, signature, topic_id) = (self.stage.clone(), self.signature.clone(), (*topic_id).to_owned());
            let (topic, partition) = (letter.partition.topic.to_string(), letter.partition.number);
            (ClosedRanges { stage, topic, topic_id, partition, ranges: Vec::new(), letters: 0, signature }, false)
        });
        match ranges.ranges.last_mut() {
            Some((_, to)) if to == clear_from => *to = letter.stored.offset + 1,
            _ => ranges.ranges.push((*clear_from, letter.stored.offset + 1)),
        }
        (ranges.letters, *has_grown) = (ranges.letters + 1, true);
        if ranges.ranges.len() >= RANGES_A_RECORD {
            self.full.extend(self.growing.remove(letter.partition).map(|(ranges, _)| ranges));
        }
    }

    /// Sends what has changed since the last call. `producer` has the stage's outputs as its topics.
    pub fn send(&mut self, producer: &mut Producer) -> Result<(), CommitError> {
        for ranges in self.outlived.drain(..) {
            ControlRecord::Closure(ranges).delete(producer, Output::CONTROL.0)?;
        }
        let grown = self.growing.values_mut().filter_map(|(it, has_grown)| mem::take(has_grown).then(|| it.clone()));
        let mut changed = self.full.drain(..).chain(grown);
        changed.try_for_each(|ranges| ControlRecord::Closure(ranges).send(producer, Output::CONTROL.0))
    }
}

fn has_outlived(ranges: &ClosedRanges, log: &TopicLog) -> bool {
    if ranges.topic != log.topic {
        return false;
    }
    if !topic_id::is_same(&ranges.topic_id, &log.topic_id) {
        return now_ms().saturating_sub(ranges.signature.at) > OTHER_ID_KEPT_MS;
    }
    log.starts.get(ranges.partition as usize).is_some_and(|start| ranges.ranges.iter().all(|(_, to)| *to <= start.0))
}
