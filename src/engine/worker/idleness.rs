//! Lets `idle` close windows only once Kafka has said that the source holds nothing unread. Silence alone may come from
//! a leader that is out of reach, from an open transaction upstream, or from a stall of our own.

use std::sync::mpsc::{Receiver, TryRecvError};

use crate::base::record::NextOffset;
use crate::engine::EngineError;
use crate::engine::host::LogReader;
use crate::task::Task;

/// A question and its answer carry the time at which the question was asked.
#[derive(Default)]
pub enum Idleness {
    #[default]
    Unasked,
    Asked(i64, Receiver<NextOffset>),
    Answered(i64, NextOffset),
}

impl Idleness {
    pub fn follow(&mut self, task: &mut Task, log: &impl LogReader, now_ms: i64) -> Result<(), EngineError> {
        *self = match std::mem::take(self) {
            Idleness::Unasked if task.idle_close_ms().is_some_and(|time_ms| time_ms <= now_ms) => {
                Idleness::Asked(now_ms, log.ask_end(task.partition())?)
            }
            Idleness::Asked(time_ms, answer) => match answer.try_recv() {
                Ok(end) => Idleness::Answered(time_ms, end),
                Err(TryRecvError::Empty) => Idleness::Asked(time_ms, answer),
                Err(TryRecvError::Disconnected) => Idleness::Unasked,
            },
            Idleness::Answered(time_ms, end) if task.pass_idle_time(end, time_ms) => Idleness::Unasked,
            same => same,
        };
        Ok(())
    }
}
