//! The open dead letters of records that `offsets reset` has the stage read again. Replayed as well, those records
//! would be delivered twice, so the reset discards the dead letters in its own transaction.
//! `going_back_discards_the_letters_of_the_records_that_are_read_again` plays that out.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::closed_writer::ClosedWriter;
use super::dead_letter::SourcePosition;
use super::request::ReplayRecord;
use super::scan::Scan;
use super::{DeadLetterFilter, DeadLetterId, DeadLetterTopics, Disposition};
use crate::base::record::{NextOffset, Partition, now_ms};
use crate::kafka::{CommitError, Producer};
use crate::plan::AfterDeadLetter;
use crate::stored::control::Signature;

pub struct Reread<'o> {
    dlt: &'o DeadLetterTopics,
    pub letters: u64,
    closing: ClosedWriter,
    releases: Vec<ReplayRecord>,
}

impl DeadLetterTopics {
    /// Finds the dead letters of the records from these offsets on. To discard them, take
    /// [`DeadLetterTopics::transactional_id`] first, and say so with `has_id`.
    pub fn reread(&self, from: &BTreeMap<Partition, NextOffset>, has_id: bool) -> anyhow::Result<Reread<'_>> {
        let mut scan = Scan::open(self)?;
        if has_id {
            scan.catch_up_for_certain()?;
        }
        let (by, reason) = ("offsets reset".to_owned(), "their records are read again".to_owned());
        let signature = Signature { action: Disposition::Discard, by, at: now_ms(), reason };
        let closing = ClosedWriter::new(&scan, &signature);
        let mut reread = Reread { dlt: self, letters: 0, closing, releases: Vec::new() };
        scan.each(&DeadLetterFilter::default(), &mut |_| {}, |found, originals| {
            let (letter, first_read) = (found.letter, found.letter.first_read());
            // A window that has closed is not written again.
            let Some(origin) = letter.origin.filter(|_| letter.window().is_none()) else {
                return Ok(ControlFlow::Continue(()));
            };
            let first_read = first_read.as_ref().map(|DeadLetterId { partition, offset }| SourcePosition {
                topic: &partition.topic,
                partition: partition.number,
                offset: *offset,
                ..origin
            });
            let is_again = |it: &SourcePosition<'_>| {
                from.get(&Partition::new(it.topic, it.partition)).is_some_and(|from| it.offset >= from.0)
            };
            if let Some(place) = first_read.into_iter().chain([origin]).find(is_again)
                && originals.is_in_source(place)?
            {
                reread.letters += 1;
                reread.closing.add(&found);
                let holds_key = self.stage.dead_letter.then == AfterDeadLetter::HoldKey;
                if let Some((part, _)) = self.reader(letter, origin.topic).filter(|_| holds_key || self.is_kept(letter))
                {
                    let (stage_id, source) = (part.id.clone(), Partition::new(origin.topic, origin.partition));
                    reread.releases.push(ReplayRecord::Release {
                        stage_id,
                        source,
                        offset: origin.offset,
                        window: None,
                    });
                }
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(reread)
    }
}

impl Reread<'_> {
    /// `may_hold` says in which partitions of the sources keys may wait for the dead letters. `to` has
    /// [`DeadLetterTopics::outputs`] as its topics.
    pub fn discard(mut self, to: &mut Producer, may_hold: impl Fn(&Partition) -> bool) -> Result<(), CommitError> {
        let is_later = |source: &Partition| self.dlt.source(&source.topic).is_some_and(|(part, _)| part.part > 0);
        self.releases
            .retain(|it| matches!(it, ReplayRecord::Release { source, .. } if is_later(source) || may_hold(source)));
        self.releases.iter().try_for_each(|release| self.dlt.send(to, release, 0))?;
        self.closing.send(to)
    }
}
