//! Asks how far other partitions and stages have got in event time, and tells the tasks.
//!
//! Silence proves nothing: it may come from a leader that is out of reach, from an open transaction upstream, or from a
//! stall of our own. So time moves on, and `idle` takes effect, only by what Kafka says.

use std::sync::mpsc::TryRecvError;
use std::time::Duration;

use super::slots::TaskSlots;
use crate::base::sync::Throttle;
use crate::engine::EngineError;
use crate::engine::ask_again::{self, AskAgain};
use crate::engine::host::{Host, TimeInquiry};
use crate::plan::Stage;
use crate::task::{Task, Tracker};

/// The time between two surveys while a record or a partition waits for the next, while things move, and at rest.
const URGENT_MS: i64 = 40;
const BUSY_MS: i64 = 200;
const RESTING_MS: i64 = 1000;
/// A task that has written fewer records than this since the last survey cannot be far ahead.
const UNPACED_RECORDS: u64 = 1000;

pub struct TimeWatch {
    tracker: Tracker,
    /// It is of the stage's own clock. Otherwise it is of the later one that the stage keeps in step for.
    is_own: bool,
    inquiry: Option<TimeInquiry>,
    asked_ms: i64,
    /// The tasks had taken in this event time by then.
    newest: i64,
    is_at_rest: bool,
    not_before_ms: i64,
    ask_again: AskAgain,
    logged: Throttle<()>,
}

impl TimeWatch {
    pub fn all(stage: &Stage) -> Vec<TimeWatch> {
        let later = stage.time.probes.first().map(|probe| (&probe.clock, false));
        let watch = |(clock, is_own)| TimeWatch {
            tracker: Tracker::new(clock),
            is_own,
            inquiry: None,
            asked_ms: 0,
            newest: 0,
            is_at_rest: false,
            not_before_ms: 0,
            ask_again: AskAgain::default(),
            logged: Throttle::new(Duration::from_secs(10)),
        };
        stage.time.clock.iter().map(|clock| (clock, true)).chain(later).map(watch).collect()
    }

    pub fn follow(&mut self, slots: &mut TaskSlots, host: &impl Host, now_ms: i64) -> Result<(), EngineError> {
        match self.inquiry.as_ref().map(TimeInquiry::try_recv) {
            None => return self.ask_if_due(slots, host, now_ms),
            Some(Err(TryRecvError::Empty)) => return Ok(()),
            Some(Err(TryRecvError::Disconnected)) => return Err(EngineError::Panicked("time".to_owned())),
            Some(Ok(Err(error))) if self.ask_again.allows(&error, host.now()) => {
                if self.logged.allows(()) {
                    tracing::warn!(cause = %error, "cannot find how far the inputs have got; event time waits");
                }
                self.not_before_ms = now_ms + ask_again::PAUSE.as_millis() as i64;
            }
            Some(Ok(survey)) => {
                let report = self.tracker.take(survey?, self.asked_ms);
                self.is_at_rest = report.as_ref().is_some_and(|report| report.is_at_rest);
                for (report, (_, running)) in report.iter().cycle().zip(slots.each_running()) {
                    let task = &mut running.task;
                    match report.goals.get(task.partition()) {
                        _ if !self.is_own => task.keep_in_step(report, now_ms),
                        // An end before what the task had read when we asked comes from a broker that is behind.
                        Some(&(end, bound)) if end >= running.read_when_asked => task.expect_time(end, bound),
                        _ => {}
                    }
                }
            }
        }
        self.inquiry = None;
        Ok(())
    }

    fn ask_if_due(&mut self, slots: &mut TaskSlots, host: &impl Host, now_ms: i64) -> Result<(), EngineError> {
        let waited_ms = now_ms - self.asked_ms;
        if (0..URGENT_MS).contains(&waited_ms) || waited_ms >= 0 && now_ms < self.not_before_ms {
            return Ok(());
        }
        let interval_ms = slots.each_running().filter_map(|(_, it)| self.interval_ms(&it.task, now_ms)).min();
        if interval_ms.is_none_or(|interval_ms| (0..interval_ms).contains(&waited_ms)) {
            return Ok(());
        }
        for (_, running) in slots.each_running().filter(|_| self.is_own) {
            self.newest = self.newest.max(running.task.newest_time());
            running.read_when_asked = running.task.inputs()[0].read_to();
        }
        self.tracker.see(self.newest);
        (self.inquiry, self.asked_ms) = (Some(host.survey(self.tracker.clock())?), now_ms);
        Ok(())
    }

    /// How often this task needs a survey, if at all.
    fn interval_ms(&self, task: &Task, now_ms: i64) -> Option<i64> {
        if !self.is_own {
            let is_busy = task.unpaced_records() >= UNPACED_RECORDS;
            return if task.is_ahead(now_ms) { Some(URGENT_MS) } else { is_busy.then_some(BUSY_MS) };
        }
        let is_idle_due = task.idle_close_ms().is_some_and(|time_ms| (self.asked_ms + 1..=now_ms).contains(&time_ms));
        let is_moving = !self.is_at_rest || task.newest_time() > self.newest;
        task.awaits_time().then_some(match task.merging_records() {
            _ if is_idle_due => URGENT_MS,
            1.. if is_moving => URGENT_MS,
            0 if !is_moving => RESTING_MS,
            _ => BUSY_MS,
        })
    }
}
