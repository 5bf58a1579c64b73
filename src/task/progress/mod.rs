//! Event time across partitions and topics.
//!
//! A task whose records feed a later clock notes how far it has got (`outgoing`), and commits that with its offset. A
//! [`Tracker`] reads those offsets and the topics' ends, and works out what holds once a partition has been read to its
//! end. The task with the clock (`incoming`) applies that when it has read so far.

mod goals;
mod incoming;
mod outgoing;
#[cfg(test)]
mod tests;
mod tracker;

pub use goals::TimeBound;
pub use incoming::Incoming;
pub use outgoing::Outgoing;
pub use tracker::{HeldBy, PartitionFacts, Survey, TimeReport, Tracker};

use super::{Input, Task, TaskState};
use crate::base::record::{NextOffset, Record};
use crate::stored::progress::TimeProgress;
use crate::stored::repartition::Carried;

/// A partition that lags while records still arrive in it holds time back until it has been quiet for this long. The
/// promise does not ask for that, but it keeps a backfill right while it is being written.
const QUIET_MS: i64 = 5000;
/// It is the least lag that counts as such.
const LAG_MS: i64 = 10_000;
/// The progress in one of this many repartitioned records is looked at.
const PROGRESS_EVERY: i64 = 64;

/// Whether a partition that has `reached` a time must not yet be moved on `to` another.
fn is_lagging_live(reached: i64, arrived_at: i64, (to, grace): (i64, i64), now_ms: i64) -> bool {
    now_ms.saturating_sub(arrived_at) < QUIET_MS && reached < to - grace.max(LAG_MS)
}

/// Tells when a task's records have reached Kafka.
#[derive(Clone, Copy)]
pub struct Arrivals {
    /// Where the source ended when the task opened. Without it, no record counts as new.
    pub end: Option<NextOffset>,
    pub limit: TimeLimit,
}

/// What a record that is dated ahead cannot move time beyond. A test case need not move its clock along with its records.
#[derive(Clone, Copy)]
pub enum TimeLimit {
    ClockAndTimestamp,
    Timestamp,
    None,
}

impl Arrivals {
    /// The record moves time no further than this.
    #[inline]
    pub fn latest_ms(self, record: &Record<'_>, now_ms: i64) -> i64 {
        match self.limit {
            TimeLimit::ClockAndTimestamp => now_ms.min(record.timestamp.unwrap_or(i64::MAX)),
            TimeLimit::Timestamp => record.timestamp.unwrap_or(i64::MAX),
            TimeLimit::None => i64::MAX,
        }
    }

    #[inline]
    pub fn time_of(self, record: &Record<'_>, now_ms: i64) -> i64 {
        match self.end {
            Some(end) if record.offset >= end.0 => now_ms,
            Some(_) => record.timestamp.unwrap_or(0).clamp(0, now_ms),
            None => 0,
        }
    }
}

impl Task {
    /// `bound` holds once all of the source before `end` has settled.
    pub fn expect_time(&mut self, end: NextOffset, bound: TimeBound) {
        self.state.iter_mut().flat_map(|state| &mut state.incoming).for_each(|it| it.goals.push(end.0, bound));
    }

    /// Takes in what is known of the clock that it keeps in step for.
    pub fn keep_in_step(&mut self, report: &TimeReport, now_ms: i64) {
        self.outgoing.iter_mut().for_each(|outgoing| outgoing.follow(report, now_ms));
    }

    /// Whether it has run so far ahead of the other partitions that its source should not be read for now.
    pub fn is_ahead(&self, now_ms: i64) -> bool {
        self.outgoing.as_ref().is_some_and(|outgoing| outgoing.is_ahead(now_ms))
    }

    /// How many records it has written since it last heard how far the other partitions are.
    pub fn unpaced_records(&self) -> u64 {
        self.outgoing.as_ref().map_or(0, Outgoing::unpaced_records)
    }

    /// The latest event time that it has taken in, or 0.
    pub fn newest_time(&self) -> i64 {
        self.incoming().map_or(0, |incoming| incoming.newest)
    }

    pub fn merging_records(&self) -> i64 {
        self.state.as_ref().and_then(|state| state.merge.as_ref()).map_or(0, |merge| merge.records)
    }

    /// Whether anything comes of it if time passes.
    pub fn awaits_time(&self) -> bool {
        let has_timers = self.state.iter().flat_map(|state| &state.timers).any(|timers| timers.progress().open > 0);
        self.incoming().is_some() && (has_timers || self.merging_records() > 0 || self.id.stage.time.is_awaited)
    }

    fn incoming(&self) -> Option<&Incoming> {
        self.state.as_ref()?.incoming.as_ref()
    }

    /// A repartitioned record says how far its writers had got, which serves however far behind them we are.
    #[inline]
    pub(super) fn note_progress_in(&mut self, record: &Record<'_>) {
        if record.offset % PROGRESS_EVERY == 0
            && self.id.stage.part > 0
            && let Some(incoming) = self.state.as_mut().and_then(|state| state.incoming.as_mut())
            && let Ok((_, Some(carried))) = Carried::split(record.headers)
        {
            incoming.announced.get_or_insert((record.offset, carried.progress));
        }
    }

    /// Applies what holds now that the source has settled so far. Says whether that has made a timer due.
    pub(super) fn follow_time(&mut self, now_ms: i64) -> bool {
        let (settled, awaits_time) = (self.inputs[Input::SOURCE].committable().0, self.awaits_time());
        let Some(TaskState { incoming: Some(incoming), timers, merge, .. }) = &mut self.state else { return false };
        // A timer may set another, which a later one of its key would pass if time moved between the two.
        if timers.as_ref().is_some_and(|timers| timers.is_due()) {
            return true;
        }
        let bound = incoming.pass(settled, now_ms);
        // A task with nothing open stays behind, since an old record is better counted than late.
        if !awaits_time {
            return false;
        }
        let time = if merge.is_some() { Some(incoming.input_time) } else { bound.map(|bound| bound.time) };
        if let Some(time) = time.filter(|&time| merge.as_ref().is_none_or(|merge| merge.is_done_to(time))) {
            incoming.reach(time);
            timers.iter_mut().for_each(|timers| timers.reach(time));
        }
        if let Some((timers, bound)) = timers.as_mut().zip(bound).filter(|_| merge.iter().all(|it| it.records == 0)) {
            timers.pass_idle_time(bound);
        }
        timers.as_ref().is_some_and(|timers| timers.is_due())
    }

    pub(super) fn time_progress(&self) -> TimeProgress {
        let mut progress = self.outgoing.as_ref().map(Outgoing::progress).unwrap_or_default();
        progress.merging = self.merging_records();
        if let Some(TaskState { incoming: Some(incoming), timers, .. }) = &self.state {
            (progress.newest, progress.reached) = (incoming.newest, incoming.reached);
            progress.counted_at = incoming.counted_at;
            progress.arrived_at = progress.arrived_at.max(incoming.arrived_at);
            progress.next_timer = timers.as_ref().filter(|_| self.outgoing.is_some()).map_or(0, |it| it.next_ms());
        }
        progress
    }
}
