//! One pass over a stage's dead letters, up to where their topics ended when it was opened.

use std::ops::ControlFlow;

use super::DeadLetterTopics;
use super::closed::Closed;
use super::dead_letter::DeadLetter;
use super::filter::DeadLetterFilter;
use super::original::Originals;
use crate::base::record::NextOffset;
use crate::ops::inspect::TopicLog;
use crate::stored::control::Signature;

/// Records between two reports of progress.
const REPORT_EVERY: u64 = 256;

/// In offsets.
#[derive(Clone, Copy, Default)]
pub struct ScanProgress {
    pub done: u64,
    pub total: u64,
}

pub struct Scan<'o> {
    dlt: &'o DeadLetterTopics,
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
    pub fn open(dlt: &'o DeadLetterTopics) -> anyhow::Result<Scan<'o>> {
        let open =
            |topic: &String| anyhow::Ok((TopicLog::open(&dlt.cluster, &dlt.stage.group, topic)?, Closed::default()));
        let mut scan = Scan { dlt, topics: dlt.topics.iter().map(open).collect::<Result<_, _>>()?, others: 0 };
        dlt.control.catch_up_to_stable()?;
        scan.take_closures();
        Ok(scan)
    }

    /// As far as the control topic has been read.
    pub fn take_closures(&mut self) {
        for (log, closed) in &mut self.topics {
            *closed = Closed::of(&log.topic, &log.topic_id, self.dlt.control.closures(&self.dlt.stage));
        }
    }

    /// Visits the dead letters that pass the filter, in order within each partition.
    pub fn each(
        &mut self,
        filter: &DeadLetterFilter,
        watch: &mut dyn FnMut(ScanProgress),
        mut visit: impl FnMut(FoundDeadLetter<'_>, &mut Originals<'_>) -> anyhow::Result<ControlFlow<()>>,
    ) -> anyhow::Result<()> {
        let ranges = Vec::from_iter(self.topics.iter().map(|(log, closed)| ranges(log, closed, filter)));
        let total = ranges.iter().flatten().map(|(from, to)| (to.0 - from.0).max(0) as u64).sum();
        let (mut progress, mut seen, mut flow) = (ScanProgress { done: 0, total }, 0, ControlFlow::Continue(()));
        let (mut originals, mut pass) = (Originals::new(self.dlt), filter.pass());
        self.others = 0;
        for ((log, closed), ranges) in self.topics.iter().zip(ranges) {
            let mut read_to = Vec::from_iter(ranges.iter().map(|(from, _)| from.0));
            let mut clear_from = read_to.clone();
            log.read(ranges, |partition, record| {
                let (at, next) = (partition.number as usize, record.offset + 1);
                progress.done += (next - std::mem::replace(&mut read_to[at], next)) as u64;
                if seen % REPORT_EVERY == 0 {
                    watch(progress);
                }
                seen += 1;
                let letter = &DeadLetter::read(partition, record);
                if letter.stage().is_some_and(|stage| stage != self.dlt.stage.id) {
                    self.others += 1;
                    return Ok(flow);
                }
                let clear_from = std::mem::replace(&mut clear_from[at], next);
                let closed = closed.signature(partition.number, record.offset);
                if (filter.all || closed.is_none()) && pass.passes(letter, &mut originals)? {
                    flow =
                        visit(FoundDeadLetter { letter, topic_id: &log.topic_id, closed, clear_from }, &mut originals)?;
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
