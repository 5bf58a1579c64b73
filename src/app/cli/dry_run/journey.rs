//! A record's way through the parts of a stage, which its user sees as one.

use std::cell::Cell;
use std::rc::Rc;

use super::What;
use crate::ops::inspect::OwnedRecord;
use crate::task::Outcome;

pub struct Journey {
    /// It is as the stage has read it. A result that a timer has brought forth has no offset.
    pub record: Rc<OwnedRecord>,
    /// So many records have come of it and not settled. An `explode` before a repartition makes several.
    pieces: Cell<usize>,
    has_passed: Cell<bool>,
    has_written: Cell<bool>,
    /// A dead letter has said what became of it, or else it is a window's result.
    is_told: Cell<bool>,
    is_input: bool,
}

impl Journey {
    pub fn of_input(record: OwnedRecord) -> Rc<Journey> {
        Journey::new(record, true)
    }

    /// It is shown only if it is written, fails or is filtered.
    pub fn of_join_result(record: OwnedRecord) -> Rc<Journey> {
        Journey::new(record, false)
    }

    pub fn of_result(record: OwnedRecord) -> Rc<Journey> {
        let journey = Journey::new(record, false);
        journey.is_told.set(true);
        journey
    }

    fn new(record: OwnedRecord, is_input: bool) -> Rc<Journey> {
        let (has_passed, has_written, is_told) = Default::default();
        Rc::new(Journey { record: Rc::new(record), pieces: Cell::new(1), has_passed, has_written, is_told, is_input })
    }

    /// A piece has come to this final outcome. If it was the last, and no record shows the whole's, that is returned.
    pub fn settle(&self, outcome: &Outcome, forwarded: usize, has_written: bool) -> Option<What> {
        self.pieces.set(self.pieces.get() + forwarded - 1);
        self.has_written.set(self.has_written.get() || has_written);
        match outcome {
            Outcome::DeadLetter(..) => self.is_told.set(true),
            Outcome::Delivered | Outcome::Late => self.has_passed.set(true),
            // A join has taken it in, and what comes of it are records of their own.
            Outcome::Forwarded if forwarded == 0 => self.has_passed.set(true),
            _ => {}
        }
        match (self.has_passed.get(), self.has_written.get()) {
            _ if self.pieces.get() > 0 || self.is_told.get() => None,
            (false, _) => Some(What::Filtered),
            (true, has_written) => (self.is_input && !has_written).then_some(What::Delivered),
        }
    }
}
