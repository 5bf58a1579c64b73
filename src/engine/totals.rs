//! The log lines about what a stage has committed in this run.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::batch::Batch;
use crate::engine::metrics::{StageMetrics, Tally};

/// The least time between two log lines about dead letters, about retries, or about late records.
const QUIET: Duration = Duration::from_secs(10);

pub struct Totals {
    stage: String,
    metrics: Arc<StageMetrics>,
    letter_logged: Mutex<Option<Instant>>,
    retry_logged: Mutex<Option<Instant>>,
    late_logged: Mutex<Option<Instant>>,
}

impl Totals {
    pub fn new(stage: &str, metrics: &Arc<StageMetrics>) -> Self {
        let (letter_logged, retry_logged, late_logged) = Default::default();
        Totals { stage: stage.to_owned(), metrics: Arc::clone(metrics), letter_logged, retry_logged, late_logged }
    }

    /// The metrics have counted the batch already.
    pub fn log_failures(&self, committed: &Batch) {
        if let Some((partition, offset, failure)) = &committed.last_letter
            && is_time(&self.letter_logged)
        {
            let (step, cause, so_far) = (failure.step(), failure.message(), self.metrics.tally().dead_letters);
            tracing::warn!(stage = self.stage, %partition, offset, step, cause, so_far, "record dead-lettered");
        }
        if let Some((partition, offset, failure)) = &committed.last_retry
            && is_time(&self.retry_logged)
        {
            let (step, cause, so_far) = (failure.step(), failure.message(), self.metrics.tally().retries);
            tracing::info!(stage = self.stage, %partition, offset, step, cause, so_far, "record waits for a retry");
        }
        if let Some((partition, offset)) = &committed.last_late
            && is_time(&self.late_logged)
        {
            let so_far = self.metrics.tally().late;
            tracing::warn!(stage = self.stage, %partition, offset, so_far, "record is late, and counts in no window");
        }
    }

    pub fn log_at_end(&self) {
        let Tally { delivered, filtered, late, dead_letters, retries, held, .. } = self.metrics.tally();
        let late = (late > 0).then_some(late);
        tracing::info!(stage = self.stage, delivered, filtered, late, dead_letters, retries, held, "stage stopped");
    }
}

fn is_time(last: &Mutex<Option<Instant>>) -> bool {
    let mut last = last.lock().unwrap_or_else(PoisonError::into_inner);
    last.take_if(|when| when.elapsed() >= QUIET);
    last.is_none() && last.replace(Instant::now()).is_none()
}
