//! What will hold once a partition has got further.

use std::collections::VecDeque;

const MAX_GOALS: usize = 256;

/// What is known of the records that are still to come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeBound {
    /// None has an event time more than the grace before this.
    pub time: i64,
    /// None had reached the first topics at this time by the clock. `idle` goes by it.
    pub as_of: i64,
    /// An earlier stage's open timers may yet bring forth records from this event time on.
    pub idle_limit: i64,
    /// A record had last counted in one of the clock's own partitions at this time by the clock.
    pub counted_at: i64,
}

impl TimeBound {
    pub const NONE: TimeBound = TimeBound { time: 0, as_of: 0, idle_limit: 0, counted_at: 0 };

    pub fn at(time: i64, as_of: i64) -> TimeBound {
        TimeBound { time, as_of, idle_limit: i64::MAX, counted_at: 0 }
    }

    /// What holds for the records of both.
    pub fn least(self, other: TimeBound) -> TimeBound {
        TimeBound {
            time: self.time.min(other.time),
            as_of: self.as_of.min(other.as_of),
            idle_limit: self.idle_limit.min(other.idle_limit),
            counted_at: self.counted_at.max(other.counted_at),
        }
    }
}

/// Each bound waits for a place, which is an offset or a watermark.
#[derive(Default)]
pub struct Goals(VecDeque<(i64, TimeBound)>);

impl Goals {
    /// A later bound must not wait for less than an earlier one, since a stale broker may have named its place.
    pub fn push(&mut self, place: i64, bound: TimeBound) {
        match self.0.back_mut() {
            Some((last, known)) if *last >= place => *known = bound,
            _ => self.0.push_back((place, bound)),
        }
        if self.0.len() > MAX_GOALS {
            // Leaving out a goal only delays time. The first stays, so that one is sure to be reached.
            let mut keeps = false;
            self.0.retain(|_| {
                keeps = !keeps;
                keeps
            });
        }
    }

    /// Returns the last of the bounds that hold at this place, if any has begun to.
    #[inline]
    pub fn pass(&mut self, place: i64) -> Option<TimeBound> {
        let mut passed = None;
        while let Some(&(_, bound)) = self.0.front().filter(|(goal, _)| *goal <= place) {
            passed = Some(bound);
            self.0.pop_front();
        }
        passed
    }
}
