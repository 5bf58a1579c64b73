//! The marks that close letters: gathering new ones, and deleting those that have outlived their letters.
//! Only the holder of the operators' transactional id may do either.

use std::collections::BTreeMap;

use super::scan::{FoundDeadLetter, Scan};
use crate::base::record::{Partition, now_ms};
use crate::kafka::{CommitError, Producer, topic_id};
use crate::ops::inspect::TopicLog;
use crate::plan::Output;
use crate::stored::control::{ClosedRanges, ControlRecord, Signature};

/// Past this a new mark is begun, so that each stays small.
const RANGES_A_MARK: usize = 256;
/// A younger mark for another topic id may be right, and the broker that gave ours behind.
const OTHER_ID_KEPT_MS: i64 = 3600 * 1000;

pub struct ClosedWriter {
    stage: String,
    signature: Signature,
    /// The growing mark of each partition, and whether it has grown since it was sent.
    growing: BTreeMap<Partition, (ClosedRanges, bool)>,
    full: Vec<ClosedRanges>,
    outlived: Vec<ClosedRanges>,
}

impl ClosedWriter {
    /// `known` are the stage's marks so far.
    pub fn new(stage: &str, signature: &Signature, scan: &Scan<'_>, mut known: Vec<ClosedRanges>) -> ClosedWriter {
        // A command counts its own marks at its end.
        known.retain(|it| it.signature != *signature && scan.topics.iter().any(|(log, _)| has_outlived(it, log)));
        let (growing, full) = Default::default();
        ClosedWriter { stage: stage.to_owned(), signature: signature.clone(), growing, full, outlived: known }
    }

    pub fn add(&mut self, FoundDeadLetter { letter, topic_id, clear_from, .. }: &FoundDeadLetter<'_>) {
        let (mark, has_grown) = self.growing.entry(letter.partition.clone()).or_insert_with(|| {
            let (stage, topic) = (self.stage.clone(), letter.partition.topic.to_string());
            let (topic_id, partition, signature) =
                ((*topic_id).to_owned(), letter.partition.number, self.signature.clone());
            (ClosedRanges { stage, topic, topic_id, partition, ranges: Vec::new(), letters: 0, signature }, false)
        });
        match mark.ranges.last_mut() {
            Some((_, to)) if to == clear_from => *to = letter.stored.offset + 1,
            _ => mark.ranges.push((*clear_from, letter.stored.offset + 1)),
        }
        (mark.letters, *has_grown) = (mark.letters + 1, true);
        if mark.ranges.len() >= RANGES_A_MARK {
            self.full.extend(self.growing.remove(letter.partition).map(|(mark, _)| mark));
        }
    }

    /// What has changed since the last call. `producer` has the stage's outputs as its topics.
    pub fn send(&mut self, producer: &mut Producer) -> Result<(), CommitError> {
        for mark in self.outlived.drain(..) {
            ControlRecord::Closure(mark).delete(producer, Output::CONTROL.0)?;
        }
        let grown =
            self.growing.values_mut().filter_map(|(mark, has_grown)| std::mem::take(has_grown).then(|| mark.clone()));
        self.full
            .drain(..)
            .chain(grown)
            .try_for_each(|mark| ControlRecord::Closure(mark).send(producer, Output::CONTROL.0))
    }
}

fn has_outlived(mark: &ClosedRanges, log: &TopicLog) -> bool {
    if mark.topic != log.topic {
        return false;
    }
    if !topic_id::is_same(&mark.topic_id, &log.topic_id) {
        return now_ms().saturating_sub(mark.signature.at) > OTHER_ID_KEPT_MS;
    }
    log.starts.get(mark.partition as usize).is_some_and(|start| mark.ranges.iter().all(|(_, to)| *to <= start.0))
}
