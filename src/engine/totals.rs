//! What a stage has committed in this run, and the log lines about it. Counting before the commit
//! would count replays too.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::batch::{Batch, Tally};

/// The least time between two log lines about dead letters.
const QUIET: Duration = Duration::from_secs(10);

pub struct Totals {
    stage: String,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    tally: Tally,
    warned: Option<Instant>,
}

impl Totals {
    pub fn new(stage: &str) -> Self {
        Totals { stage: stage.to_owned(), counts: Mutex::default() }
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, committed: &Batch) {
        let Counts { tally, warned } = &mut *self.counts();
        tally.delivered += committed.tally.delivered;
        tally.filtered += committed.tally.filtered;
        tally.dead_letters += committed.tally.dead_letters;
        if let Some((partition, offset, failure)) = &committed.last_letter
            && warned.is_none_or(|when| when.elapsed() >= QUIET)
        {
            *warned = Some(Instant::now());
            let (step, cause, so_far) = (failure.step(), failure.message(), tally.dead_letters);
            tracing::warn!(stage = self.stage, %partition, offset, step, cause, so_far, "record dead-lettered");
        }
    }

    pub fn log_at_end(&self) {
        let Tally { delivered, filtered, dead_letters } = self.counts().tally;
        tracing::info!(stage = self.stage, delivered, filtered, dead_letters, "stage stopped");
    }
}
