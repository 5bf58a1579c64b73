//! The event time of a task that has a clock.

use super::goals::{Goals, TimeBound};
use super::is_lagging_live;
use crate::plan::EventClock;
use crate::stored::progress::TimeProgress;

pub struct Incoming {
    grace: i64,
    /// No stage writes its source, which is therefore in order, and moves time on by itself.
    is_in_order: bool,
    pub(super) goals: Goals,
    /// The record at this offset has said that the input had got to this time.
    pub(super) announced: Option<(i64, i64)>,
    /// The source has settled up to this event time.
    pub input_time: i64,
    pub(super) newest: i64,
    pub(super) reached: i64,
    pub(super) counted_at: i64,
    pub(super) arrived_at: i64,
    /// Time has moved since the last commit.
    pub has_news: bool,
}

impl Incoming {
    pub fn open(clock: &EventClock, is_in_order: bool, stored: &TimeProgress) -> Incoming {
        let &TimeProgress { newest, reached, counted_at, arrived_at, .. } = stored;
        Incoming {
            grace: clock.grace,
            is_in_order,
            goals: Goals::default(),
            announced: None,
            input_time: reached,
            newest,
            reached,
            counted_at,
            arrived_at,
            has_news: false,
        }
    }

    /// Notes a record that has counted, and returns the time to which it moves the task.
    #[inline]
    pub fn count(&mut self, time: i64, arrived_at: i64, now_ms: i64) -> i64 {
        self.see(time);
        self.counted_at = now_ms;
        if self.is_in_order && time > 0 {
            self.arrived_at = self.arrived_at.max(arrived_at);
            self.reached = self.reached.max(time);
            return time;
        }
        time.min(self.input_time)
    }

    #[inline]
    pub fn see(&mut self, time: i64) {
        self.newest = self.newest.max(time);
    }

    /// Returns what has begun to hold, now that the source has settled up to this offset.
    #[inline]
    pub(super) fn pass(&mut self, settled: i64, now_ms: i64) -> Option<TimeBound> {
        let announced = self.announced.take_if(|(offset, _)| *offset <= settled).map(|(_, time)| time);
        let mut bound = self.goals.pass(settled).or(announced.map(|_| TimeBound::NONE))?;
        bound.time = bound.time.max(announced.unwrap_or(0));
        if self.is_in_order && is_lagging_live(self.newest, self.arrived_at, (bound.time, self.grace), now_ms) {
            bound.time = 0;
        }
        self.input_time = self.input_time.max(bound.time);
        Some(bound)
    }

    pub(super) fn reach(&mut self, time: i64) {
        self.has_news |= time > self.reached;
        self.reached = self.reached.max(time);
    }
}
