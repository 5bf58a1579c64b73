//! What only several samples of a partition can tell: how soon it catches up, and whether a transaction blocks it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// Samples closer than this say nothing: healthy commits and transactions take a good part of it.
pub const SPAN: Duration = Duration::from_secs(2);
/// Rates are taken over this long, once there are samples for it.
const WINDOW: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct Point {
    pub at: Instant,
    pub next: i64,
    pub stable: i64,
    pub end: i64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum CatchUp {
    Unknown,
    In(Duration),
    Never,
}

#[derive(Default)]
pub struct Trend {
    points: VecDeque<Point>,
    /// The first sample that showed the last stable offset where it is now, and below the end.
    stuck: Option<Point>,
}

impl Trend {
    pub fn add(&mut self, point: Point) {
        // After a reset, the old rates are of another run.
        if self.points.back().is_some_and(|last| point.next < last.next) {
            self.points.clear();
        }
        while self.points.get(1).is_some_and(|second| point.at - second.at >= WINDOW) {
            self.points.pop_front();
        }
        self.points.push_back(point);
        let is_open = point.stable < point.end;
        self.stuck = self.stuck.filter(|stuck| stuck.stable == point.stable).or(Some(point)).filter(|_| is_open);
    }

    /// How long one transaction has been seen to block reading.
    pub fn blocked_for(&self) -> Option<Duration> {
        Some(self.points.back()?.at - self.stuck?.at).filter(|&time| time >= SPAN)
    }

    pub fn catch_up(&self, lag: u64) -> CatchUp {
        if lag == 0 {
            return CatchUp::In(Duration::ZERO);
        }
        let (Some(then), Some(now)) = (self.points.front(), self.points.back()) else { return CatchUp::Unknown };
        let (time, read, written) = (now.at - then.at, now.next - then.next, now.end - then.end);
        // A stage that keeps up has a lag that wobbles. It has read all that there was a moment ago.
        let earlier = self.points.iter().rfind(|point| now.at - point.at >= SPAN);
        let gained = match earlier {
            None => return CatchUp::Unknown,
            Some(earlier) if now.next >= earlier.end && read == 0 => return CatchUp::Unknown,
            Some(earlier) if now.next >= earlier.end => read,
            Some(_) => read - written,
        };
        let seconds = time.as_secs_f64() * (now.end - now.next) as f64 / gained as f64;
        Duration::try_from_secs_f64(seconds).map_or(CatchUp::Never, CatchUp::In)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is a second, the position, the last stable offset and the end.
    fn trend(samples: &[(u64, i64, i64, i64)]) -> Trend {
        let (mut trend, start) = (Trend::default(), Instant::now());
        for &(second, next, stable, end) in samples {
            trend.add(Point { at: start + Duration::from_secs(second), next, stable, end });
        }
        trend
    }

    #[test]
    fn the_time_to_catch_up_allows_for_what_arrives() {
        let within = |seconds| CatchUp::In(Duration::from_secs(seconds));
        assert_eq!(trend(&[(0, 0, 1000, 1000), (2, 300, 1100, 1100)]).catch_up(800), within(8));
        assert_eq!(trend(&[(0, 0, 1000, 1000), (2, 100, 1300, 1300)]).catch_up(1200), CatchUp::Never);
        assert_eq!(trend(&[(0, 0, 10, 10), (2, 0, 10, 10)]).catch_up(10), CatchUp::Never);
        assert_eq!(trend(&[(0, 0, 10, 10), (1, 0, 10, 10)]).catch_up(10), CatchUp::Unknown);
        assert_eq!(trend(&[(0, 9, 10, 10)]).catch_up(0), within(0));
    }

    #[test]
    fn a_stage_that_keeps_up_is_not_said_to_fall_behind() {
        assert_eq!(trend(&[(0, 0, 10, 10), (4, 400, 500, 500)]).catch_up(100), CatchUp::In(Duration::from_secs(1)));
        assert_eq!(trend(&[(0, 5, 5, 5), (4, 5, 6, 6)]).catch_up(1), CatchUp::Unknown);
    }

    #[test]
    fn old_samples_and_those_before_a_reset_are_forgotten() {
        assert_eq!(trend(&[(0, 0, 900, 900), (5, 800, 900, 900), (40, 800, 900, 900)]).catch_up(100), CatchUp::Never);
        assert_eq!(trend(&[(0, 900, 900, 900), (5, 0, 900, 900)]).catch_up(900), CatchUp::Unknown);
    }

    #[test]
    fn only_a_transaction_that_stays_open_blocks() {
        assert_eq!(trend(&[(0, 0, 5, 9), (2, 5, 5, 20), (5, 5, 5, 20)]).blocked_for(), Some(Duration::from_secs(5)));
        assert_eq!(trend(&[(0, 0, 5, 9), (2, 5, 50, 55), (4, 50, 90, 99)]).blocked_for(), None);
        assert_eq!(trend(&[(0, 5, 5, 5), (4, 5, 5, 6)]).blocked_for(), None);
        assert_eq!(trend(&[(0, 5, 5, 9), (4, 5, 5, 9), (6, 5, 10, 10)]).blocked_for(), None);
    }
}
