//! Notices when too large a share of a worker's records is dead-lettered.

use std::collections::VecDeque;
use std::time::Instant;

use crate::plan::DeadLetterLimit;

/// The limit's period moves on in this many steps.
const BUCKETS: u32 = 10;

pub struct DeadLetterGauge {
    limit: DeadLetterLimit,
    /// The oldest comes first.
    buckets: VecDeque<Bucket>,
}

struct Bucket {
    opened: Instant,
    records: u64,
    dead_letters: u64,
}

impl DeadLetterGauge {
    pub fn new(limit: DeadLetterLimit) -> Self {
        DeadLetterGauge { limit, buckets: VecDeque::new() }
    }

    pub fn reset(&mut self) {
        self.buckets.clear();
    }

    /// This is called before `count`, as often as is convenient.
    pub fn move_to(&mut self, now: Instant) {
        while self.buckets.front().is_some_and(|bucket| now - bucket.opened >= self.limit.window) {
            self.buckets.pop_front();
        }
        if self.buckets.back().is_none_or(|bucket| now - bucket.opened >= self.limit.window / BUCKETS) {
            self.buckets.push_back(Bucket { opened: now, records: 0, dead_letters: 0 });
        }
    }

    /// Counts a record. If it is the dead letter that passes the limit, says so in words.
    #[inline]
    pub fn count(&mut self, dead_letter: bool) -> Option<String> {
        let bucket = self.buckets.back_mut()?;
        bucket.records += 1;
        if !dead_letter {
            return None;
        }
        bucket.dead_letters += 1;
        let (records, dead_letters) =
            self.buckets.iter().fold((0, 0), |sum, bucket| (sum.0 + bucket.records, sum.1 + bucket.dead_letters));
        (records >= self.limit.min_records && dead_letters as f64 > records as f64 * self.limit.share).then(|| {
            format!("{dead_letters} of its last {records} records were dead-lettered, past `dead_letter.limit`")
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn gauge(now: Instant) -> DeadLetterGauge {
        let mut gauge =
            DeadLetterGauge::new(DeadLetterLimit { share: 0.5, window: Duration::from_secs(60), min_records: 4 });
        gauge.move_to(now);
        gauge
    }

    #[test]
    fn trips_only_above_the_share_of_enough_records() {
        let mut gauge = gauge(Instant::now());
        let trips = [true, false, false, true, true].map(|is_dead| gauge.count(is_dead).is_some());
        assert_eq!(trips, [false, false, false, false, true]);
    }

    #[test]
    fn forgets_what_has_left_the_window() {
        let start = Instant::now();
        let mut gauge = gauge(start);
        assert_eq!([true; 3].map(|is_dead| gauge.count(is_dead)), [None, None, None]);
        gauge.move_to(start + Duration::from_secs(61));
        assert_eq!([true; 4].map(|is_dead| gauge.count(is_dead).is_some()), [false, false, false, true]);
    }
}
