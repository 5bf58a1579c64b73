//! The work of one transaction, gathered before the transaction begins.

use std::ops::Range;
use std::time::Instant;

use crate::control::Entry;
use crate::kafka::Generation;
use crate::record::{NextOffset, Partition};
use crate::task::{Effects, Failure, LetterForm, Outcome};

#[derive(Default)]
pub struct Batch {
    pub effects: Effects,
    pub tally: Tally,
    /// When it first had something to commit.
    pub opened: Option<Instant>,
    /// Places in `effects` at which the producer waits for the broker. They set a suspect's records
    /// apart, so that a refusal names it alone.
    pub breaks: Vec<usize>,
    pub last_letter: Option<(Partition, i64, Failure)>,
    inputs: Vec<Input>,
}

/// An input record that has effects.
pub struct Input {
    /// Its task's place among the worker's.
    pub seat: usize,
    pub offset: i64,
    /// The form of its dead letter, if it has one.
    pub letter: Option<LetterForm>,
    effects: Range<u32>,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub delivered: u64,
    pub filtered: u64,
    pub dead_letters: u64,
}

impl Tally {
    pub fn records(&self) -> u64 {
        self.delivered + self.filtered + self.dead_letters
    }
}

/// A batch with the offsets that it settles, and the standing in the group that they were taken under.
pub struct Sealed {
    pub batch: Batch,
    pub offsets: Vec<(Partition, NextOffset)>,
    pub generation: Generation,
}

impl Batch {
    /// Notes an input whose effects begin at `first`.
    #[inline]
    pub fn note(&mut self, seat: usize, partition: &Partition, offset: i64, first: usize, outcome: Outcome) {
        let mut letter = None;
        match outcome {
            Outcome::Delivered => self.tally.delivered += 1,
            Outcome::Filtered => self.tally.filtered += 1,
            Outcome::DeadLetter(failure, form) => {
                self.tally.dead_letters += 1;
                self.last_letter = Some((partition.clone(), offset, failure));
                letter = Some(form);
            }
        }
        if self.effects.len() > first {
            self.inputs.push(Input { seat, offset, letter, effects: first as u32..self.effects.len() as u32 });
        }
    }

    pub fn add_control(&mut self, entry: &Entry) {
        let (key, value) = entry.encode();
        self.effects.push_control(key.as_bytes(), value.as_bytes());
    }

    /// `None` for a control record.
    pub fn input_of(&self, effect: usize) -> Option<&Input> {
        let at = self.inputs.partition_point(|input| input.effects.end as usize <= effect);
        self.inputs.get(at).filter(|input| input.effects.contains(&(effect as u32)))
    }

    /// Whether someone may be waiting for it. A batch that only passes markers can take its time.
    pub fn has_work(&self) -> bool {
        self.tally.records() > 0 || self.effects.len() > 0
    }

    pub fn clear(&mut self, keep_bytes: usize) {
        self.effects.clear(keep_bytes);
        self.breaks.clear();
        self.inputs.clear();
        (self.tally, self.opened, self.last_letter) = Default::default();
    }
}
