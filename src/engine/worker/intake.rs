//! The record path: from the reader, through a task, into the batch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bumpalo::Bump;

use super::seats::Seats;
use crate::engine::EngineError;
use crate::engine::batch::Batch;
use crate::engine::letter_limit::LetterGauge;
use crate::engine::refusals::Refusals;
use crate::kafka::{Fetch, Message, Reader};
use crate::plan::{AfterDeadLetter, CommitPolicy, Stage};
use crate::record::{Partition, now_ms};
use crate::registry::Schemas;
use crate::task::{Context, Failure, LetterForm, Outcome, TopicRules, Verdict};

/// Records between two looks at the clock, the group and the committer.
const SLICE: usize = 256;
/// Each break costs a round trip inside the transaction.
const MAX_BREAKS: usize = 128;
/// An arena that has grown past this has met a rare record, and is given back.
const ARENA_KEPT: usize = 1 << 20;

pub struct Intake {
    reader: Arc<Reader>,
    pub batch: Batch,
    pub rules: Vec<TopicRules>,
    pub refusals: Refusals,
    pub schemas: Schemas,
    policy: CommitPolicy,
    /// How often the batch's limits are halved: one too large for a slow link would time out for ever.
    caution: u32,
    then: AfterDeadLetter,
    gauge: Option<LetterGauge>,
    arena: Bump,
}

pub enum Interruption {
    /// No record is waiting.
    Idle,
    /// The stage must pause, for this reason.
    Halt(String),
    OutOfRange(Partition),
    Truncated(Partition, i64),
}

impl Intake {
    pub fn new(stage: &Stage, reader: Arc<Reader>, schemas: Schemas) -> Self {
        Intake {
            reader,
            batch: Batch::default(),
            rules: Vec::new(),
            refusals: Refusals::default(),
            schemas,
            policy: stage.commit,
            caution: 0,
            then: stage.dead_letter.then,
            gauge: stage.dead_letter.limit.map(LetterGauge::new),
            arena: Bump::new(),
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.batch.tally.records() as usize > (self.policy.max_records - 1) >> self.caution
            || self.batch.effects.size() > self.policy.max_bytes >> self.caution
            || self.batch.breaks.len() >= MAX_BREAKS
    }

    pub fn adapt_to_commit(&mut self, succeeded: bool) {
        self.caution = if succeeded { self.caution.saturating_sub(1) } else { (self.caution + 2).min(12) };
    }

    pub fn forget_letters(&mut self) {
        self.gauge.iter_mut().for_each(LetterGauge::reset);
    }

    /// Reads a slice of records, waiting up to `wait` for the first.
    pub fn read(&mut self, seats: &mut Seats, mut wait: Duration) -> Result<Option<Interruption>, EngineError> {
        let reader = Arc::clone(&self.reader);
        let mut clock = None;
        for _ in 0..SLICE {
            // Waiting for the registry can make even a slice long.
            if self.is_full() || self.schemas.has_news() {
                break;
            }
            let interruption = reader.poll(std::mem::take(&mut wait), |fetch| match fetch {
                Fetch::Record(message) => {
                    let now_ms = *clock.get_or_insert_with(|| self.start_slice());
                    self.take(&message, seats, now_ms)
                }
                Fetch::End(partition, next) => {
                    if seats.pass_to(&partition, next) {
                        self.batch.opened.get_or_insert_with(Instant::now);
                    }
                    Ok(None)
                }
                Fetch::OutOfRange(partition) => Ok(Some(Interruption::OutOfRange(partition))),
                Fetch::Truncated(partition, offset) => Ok(Some(Interruption::Truncated(partition, offset))),
                Fetch::Stuck(error) => Err(error.into()),
                Fetch::Notice => Ok(None),
            });
            if let Some(interruption) = interruption.unwrap_or(Ok(Some(Interruption::Idle)))? {
                return Ok(Some(interruption));
            }
        }
        Ok(None)
    }

    fn start_slice(&mut self) -> i64 {
        let now = Instant::now();
        self.batch.opened.get_or_insert(now);
        self.gauge.iter_mut().for_each(|gauge| gauge.move_to(now));
        now_ms()
    }

    #[inline]
    fn take(
        &mut self,
        message: &Message<'_>,
        seats: &mut Seats,
        now_ms: i64,
    ) -> Result<Option<Interruption>, EngineError> {
        let mut record = message.record();
        // The client has been known to hand a record out twice.
        let Some((seat, task)) = seats.task_for(message).filter(|(_, task)| record.offset >= task.frontier().0) else {
            return Ok(None);
        };
        if self.arena.allocated_bytes() > ARENA_KEPT {
            self.arena = Bump::new();
        }
        self.arena.reset();

        let first = self.batch.effects.len();
        let known = self.refusals.verdict(task.partition(), record.offset);
        let unreadable;
        let verdict = match message.headers() {
            Some(headers) => {
                record.headers = self.arena.alloc_slice_fill_iter(headers);
                known
            }
            None => {
                let failure = Some(Failure::invalid("from", "its headers cannot be read"));
                unreadable = Verdict { failure, form: LetterForm::BarePointer };
                Some(&unreadable)
            }
        };
        let outcome = loop {
            let context = Context { arena: &self.arena, now_ms, catalog: &self.schemas.catalog, rules: &self.rules };
            match task.settle(&record, verdict, context, &mut self.batch.effects) {
                Ok(outcome) => break outcome,
                Err(need) if self.schemas.fetch(&need)? => {}
                Err(_) => return seats.suspend(seat).map(|()| None),
            }
        };
        if known.is_some() {
            self.batch.breaks.extend([first, self.batch.effects.len()]);
        }
        let dead_letter = matches!(outcome, Outcome::DeadLetter(..));
        self.batch.note(seat, task.partition(), record.offset, first, outcome);

        if dead_letter && self.then == AfterDeadLetter::Stop {
            let (offset, partition) = (record.offset, task.partition());
            let reason = format!("offset {offset} of {partition} was dead-lettered, under `then: stop`");
            return Ok(Some(Interruption::Halt(reason)));
        }
        Ok(self.gauge.as_mut().and_then(|gauge| gauge.count(dead_letter)).map(Interruption::Halt))
    }
}
