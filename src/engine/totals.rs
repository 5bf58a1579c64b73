//! What a stage has committed in this run, and the log lines about it. Counting before the commit
//! would count replays too.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::batch::{Batch, Tally};

/// The least time between two log lines about dead letters, or about retries.
const QUIET: Duration = Duration::from_secs(10);

pub struct Totals {
    stage: String,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    tally: Tally,
    letter_logged: Option<Instant>,
    retry_logged: Option<Instant>,
}

impl Totals {
    pub fn new(stage: &str) -> Self {
        Totals { stage: stage.to_owned(), counts: Mutex::default() }
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, committed: &Batch) {
        let Counts { tally, letter_logged, retry_logged } = &mut *self.counts();
        tally.delivered += committed.tally.delivered;
        tally.filtered += committed.tally.filtered;
        tally.dead_letters += committed.tally.dead_letters;
        tally.retries += committed.tally.retries;
        tally.held += committed.tally.held;
        if let Some((partition, offset, failure)) = &committed.last_letter
            && is_time(letter_logged)
        {
            let (step, cause, so_far) = (failure.step(), failure.message(), tally.dead_letters);
            tracing::warn!(stage = self.stage, %partition, offset, step, cause, so_far, "record dead-lettered");
        }
        if let Some((partition, offset, failure)) = &committed.last_retry
            && is_time(retry_logged)
        {
            let (step, cause, so_far) = (failure.step(), failure.message(), tally.retries);
            tracing::info!(stage = self.stage, %partition, offset, step, cause, so_far, "record waits for a retry");
        }
    }

    pub fn log_at_end(&self) {
        let Tally { delivered, filtered, dead_letters, retries, held } = self.counts().tally;
        tracing::info!(stage = self.stage, delivered, filtered, dead_letters, retries, held, "stage stopped");
    }
}

fn is_time(last: &mut Option<Instant>) -> bool {
    last.take_if(|when| when.elapsed() >= QUIET);
    last.is_none() && last.replace(Instant::now()).is_none()
}
