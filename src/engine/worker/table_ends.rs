//! Asks where a table ends while a task waits for that, and tells the tasks once it has been read so far.
//!
//! The ends are the true ones, since committed rows can lie behind a transaction that is still open.

use std::sync::mpsc::TryRecvError;

use super::slots::TaskSlots;
use crate::base::record::NextOffset;
use crate::engine::EngineError;
use crate::engine::ask_again;
use crate::engine::host::{EndsInquiry, LogReader};
use crate::store::Changelog;
use crate::store::table::Table;

/// A wait is logged once it has lasted this long, and then this often.
const LOG_INTERVAL_MS: i64 = 10_000;

pub struct EndsWatch {
    /// The table has this place among the stage's.
    at: usize,
    question: Question,
    /// When the wait began, or was last logged.
    since_ms: Option<i64>,
}

enum Question {
    None,
    /// The last one has failed at this time.
    Failed(i64),
    /// The table had been read to these positions by then.
    Asked(EndsInquiry, Vec<NextOffset>),
    /// These ends were known at this time.
    Answered(Vec<NextOffset>, i64),
}

impl EndsWatch {
    pub fn new(at: usize) -> EndsWatch {
        EndsWatch { at, question: Question::None, since_ms: None }
    }

    pub fn ask_if_awaited(
        &mut self,
        positions: &[NextOffset],
        (slots, log): (&mut TaskSlots, &impl LogReader),
        now_ms: i64,
    ) -> Result<(), EngineError> {
        let may_ask = match self.question {
            Question::None => true,
            Question::Failed(at_ms) => !(0..ask_again::PAUSE.as_millis() as i64).contains(&(now_ms - at_ms)),
            Question::Asked(..) | Question::Answered(..) => false,
        };
        if !slots.each_running().any(|(_, running)| running.task.awaited_table() == Some(self.at)) {
            self.since_ms = None;
        } else if may_ask {
            slots.each_running().for_each(|(_, running)| running.task.note_table_question(self.at));
            self.question = Question::Asked(log.inquire_table_ends(self.at)?, positions.to_vec());
            self.since_ms.get_or_insert(now_ms);
        }
        Ok(())
    }

    /// An unclean election may have cut a log short of the end that is awaited, so a lower one calls for a new question.
    pub fn take_survey(&mut self, logs: &[Changelog], asked_ms: i64) {
        if let Question::Answered(ends, at_ms) = &self.question
            && *at_ms < asked_ms
            && ends.iter().zip(logs).any(|(end, log)| log.end < *end)
        {
            self.question = Question::None;
        }
    }

    /// Says whether the topic may have changed, and should be surveyed now. The survey decides which errors are fatal.
    pub fn follow(&mut self, table: &Table, positions: &[NextOffset], slots: &mut TaskSlots, now_ms: i64) -> bool {
        let needs_survey = self.question.take_answer(table, now_ms);
        if matches!(&self.question, Question::Answered(ends, _) if has_reached(positions, ends)) {
            slots.each_running().for_each(|(_, running)| running.task.confirm_table(self.at));
            (self.question, self.since_ms) = (Question::None, None);
        }
        if let Some(since_ms) = self.since_ms.as_mut().filter(|since_ms| now_ms - **since_ms >= LOG_INTERVAL_MS) {
            *since_ms = now_ms;
            let message = "records wait until the table has been read to its end, which an open transaction may delay";
            tracing::warn!(table = table.name, "{message}");
        }
        needs_survey
    }
}

impl Question {
    /// Says whether the answer has failed, or has shown other partitions than those that are being read.
    fn take_answer(&mut self, table: &Table, now_ms: i64) -> bool {
        let Question::Asked(inquiry, read) = self else { return false };
        let cause = match inquiry.try_recv() {
            Err(TryRecvError::Empty) => return false,
            // A broker that was deposed answers from its past, and its ends may lack the row.
            Ok(Ok(ends)) if !has_reached(&ends, read) => "a broker knows less of it than has been read".to_owned(),
            Ok(Ok(ends)) => {
                let has_grown = ends.len() > read.len();
                *self = Question::Answered(ends, now_ms);
                return has_grown;
            }
            Ok(Err(error)) => error.to_string(),
            Err(TryRecvError::Disconnected) => "the question was dropped".to_owned(),
        };
        tracing::warn!(table = table.name, cause, "cannot find where the table ends; trying again");
        *self = Question::Failed(now_ms);
        true
    }
}

fn has_reached(offsets: &[NextOffset], goals: &[NextOffset]) -> bool {
    offsets.len() >= goals.len() && offsets.iter().zip(goals).all(|(offset, goal)| offset >= goal)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ends_that_lack_what_was_read_are_not_believed_and_a_new_partition_calls_for_a_survey() {
        let stage = crate::store::table::tests::stage("text");
        let answer = |ends: &[i64]| {
            let (sender, inquiry) = std::sync::mpsc::channel();
            sender.send(Ok(ends.iter().copied().map(NextOffset).collect())).unwrap();
            let mut question = Question::Asked(inquiry, vec![NextOffset(5); 2]);
            let needs_survey = question.take_answer(&stage.tables[0], 0);
            (matches!(question, Question::Answered(..)), needs_survey)
        };
        assert_eq!([answer(&[5, 9]), answer(&[5, 5, 1])], [(true, false), (true, true)]);
        assert_eq!([answer(&[9, 4]), answer(&[9])], [(false, true); 2]);
    }
}
