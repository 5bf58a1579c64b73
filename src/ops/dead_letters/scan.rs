//! One pass over a stage's dead letters, up to where their topics ended when it was opened.

use std::ops::ControlFlow;

use anyhow::Result;

use super::DeadLetterTopics;
use super::closed::Closed;
use super::dead_letter::DeadLetter;
use super::filter::{DeadLetterFilter, FilterPass};
use super::original::Originals;
use crate::base::record::NextOffset;
use crate::ops::inspect::TopicLog;
use crate::stored::control::Signature;

/// Progress is reported once in so many records.
const REPORT_EVERY: u64 = 256;

/// Both numbers count offsets.
#[derive(Clone, Copy, Default)]
pub struct ScanProgress {
    pub done: u64,
    pub total: u64,
}

/// Is told how far a scan has come.
pub type Watch<'w> = &'w mut dyn FnMut(ScanProgress);

pub struct Scan<'o> {
    pub dlt: &'o DeadLetterTopics,
    pub topics: Vec<(TopicLog, Closed)>,
    /// The dead letters of other stages that the last pass has met.
    pub others: u64,
}

pub struct FoundDeadLetter<'f> {
    pub letter: &'f DeadLetter<'f>,
    pub topic_id: &'f str,
    pub closed: Option<&'f Signature>,
    /// From this offset up to the dead letter, its partition has no other dead letter for this stage.
    pub clear_from: i64,
}

impl<'o> Scan<'o> {
    pub fn open(dlt: &'o DeadLetterTopics) -> Result<Scan<'o>> {
        let open = |topic: &String| anyhow::Ok((dlt.log(topic)?, Closed::default()));
        let mut scan = Scan { dlt, topics: dlt.topics.iter().map(open).collect::<Result<_, _>>()?, others: 0 };
        dlt.control.catch_up_to_stable()?;
        scan.take_closures();
        Ok(scan)
    }

    /// Learns all that has been closed. Once the operators' transactional id is ours, nobody else can add to that.
    pub fn catch_up_for_certain(&mut self) -> Result<()> {
        self.dlt.control.catch_up_for_certain()?;
        self.take_closures();
        Ok(())
    }

    fn take_closures(&mut self) {
        for (log, closed) in &mut self.topics {
            *closed = Closed::of(&log.topic, &log.topic_id, self.dlt.closures());
        }
    }

    /// Visits the dead letters that pass the filter, in order within each partition.
    pub fn each(
        &mut self,
        filter: &DeadLetterFilter,
        watch: Watch<'_>,
        mut visit: impl FnMut(FoundDeadLetter<'_>, &mut Originals<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let ranges = Vec::from_iter(self.topics.iter().map(|(log, closed)| ranges(log, closed, filter)));
        let total = ranges.iter().flatten().map(|(from, to)| (to.0 - from.0).max(0) as u64).sum();
        let (mut progress, mut seen, mut flow) = (ScanProgress { done: 0, total }, 0, ControlFlow::Continue(()));
        let (mut originals, mut pass) = (Originals::new(self.dlt), FilterPass::new(filter));
        self.others = 0;
        for ((log, closed), ranges) in self.topics.iter().zip(ranges) {
            let mut read_to = Vec::from_iter(ranges.iter().map(|(from, _)| from.0));
            let (mut clear_from, topic_id) = (read_to.clone(), &log.topic_id);
            log.read(ranges, |partition, record| {
                let (at, next) = (partition.number as usize, record.offset + 1);
                progress.done += (next - std::mem::replace(&mut read_to[at], next)) as u64;
                if seen % REPORT_EVERY == 0 {
                    watch(progress);
                }
                seen += 1;
                let letter = &DeadLetter::read(partition, record);
                if letter.stage().is_some() && !self.dlt.has_written(letter) {
                    self.others += 1;
                    return Ok(flow);
                }
                let clear_from = std::mem::replace(&mut clear_from[at], next);
                let closed = closed.signature(partition.number, record.offset);
                if (filter.all || closed.is_none()) && pass.passes(letter, &mut originals)? {
                    flow = visit(FoundDeadLetter { letter, topic_id, closed, clear_from }, &mut originals)?;
                }
                Ok(flow)
            })?;
            if flow.is_break() {
                break;
            }
        }
        pass.report();
        Ok(())
    }
}

fn ranges(log: &TopicLog, closed: &Closed, filter: &DeadLetterFilter) -> Vec<(NextOffset, NextOffset)> {
    let each = log.partitions.iter().zip(&log.starts).zip(&log.ends).map(|((partition, &start), &end)| {
        let (mut from, mut to) = (start, end);
        if !filter.ids.is_empty() {
            let named = || filter.ids.iter().filter(|id| id.partition == *partition).map(|id| id.offset);
            from = named().min().map_or(end, NextOffset).max(start);
            to = named().max().map_or(end, |last| NextOffset(last + 1)).min(end);
        }
        (if filter.all { from } else { closed.skip(partition.number, from) }, to)
    });
    each.collect()
}
