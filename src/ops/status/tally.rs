//! Counts the committed records ahead of a position, reading each only once.

use std::collections::VecDeque;
use std::ops::Range;

#[derive(Default)]
pub struct RecordCount {
    topic_id: String,
    /// What has been read.
    known: Range<i64>,
    /// The offsets in it that hold records. A transaction makes one run, so there are few.
    runs: VecDeque<Range<i64>>,
}

impl RecordCount {
    /// Forgets what lies before `next`, and returns where reading must go on.
    pub fn move_to(&mut self, topic_id: &str, next: i64) -> i64 {
        if self.topic_id != topic_id || !self.known.contains(&next) {
            *self = RecordCount { topic_id: topic_id.to_owned(), known: next..next, runs: VecDeque::new() };
        }
        self.known.start = next;
        self.runs.retain_mut(|run| {
            run.start = run.start.max(next);
            run.start < run.end
        });
        self.known.end
    }

    pub fn add(&mut self, offset: i64) {
        match self.runs.back_mut() {
            Some(run) if run.end == offset => run.end += 1,
            _ => self.runs.push_back(offset..offset + 1),
        }
        self.pass_to(offset + 1);
    }

    pub fn pass_to(&mut self, next: i64) {
        self.known.end = next;
    }

    /// An offset that there was no time to read counts as a record.
    pub fn count_to(&self, end: i64) -> u64 {
        (self.runs.iter().map(|run| run.end - run.start).sum::<i64>() + (end - self.known.end).max(0)) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_counts_from_a_moving_position_and_starts_over_on_another_topic() {
        let mut tally = RecordCount::default();
        assert_eq!(tally.move_to("a", 10), 10);
        [10, 11, 12, 20].into_iter().for_each(|offset| tally.add(offset));
        tally.pass_to(22);
        assert_eq!((tally.count_to(22), tally.count_to(25)), (4, 7));
        assert_eq!((tally.move_to("a", 12), tally.count_to(22)), (22, 2));
        assert_eq!((tally.move_to("a", 21), tally.count_to(22)), (22, 0));
        assert_eq!((tally.move_to("b", 21), tally.count_to(22)), (21, 1));
    }
}
