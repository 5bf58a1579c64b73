//! The log lines about what a stage has committed in this run.

use std::sync::Arc;
use std::time::Duration;

use super::batch::Batch;
use crate::base::sync::Throttle;
use crate::engine::metrics::{Metrics, StageMetrics, StageTotals};

/// The least time between two log lines about dead letters, about retries, or about late records.
const QUIET: Duration = Duration::from_secs(10);

pub struct Totals {
    stage: String,
    metrics: Arc<StageMetrics>,
    logged: Throttle<&'static str>,
}

impl Totals {
    pub fn new(stage: &str, metrics: &Arc<StageMetrics>) -> Self {
        Totals { stage: stage.to_owned(), metrics: Arc::clone(metrics), logged: Throttle::new(QUIET) }
    }

    /// The metrics have counted the batch already.
    pub fn log_failures(&self, committed: &Batch) {
        if let Some((partition, offset, failure)) = &committed.last_letter
            && self.logged.allows("dead letter")
        {
            let (step, cause, so_far) = (failure.step(), failure.message(), self.metrics.tally().dead_letters);
            tracing::warn!(stage = self.stage, %partition, offset, step, cause, so_far, "record dead-lettered");
        }
        if let Some((partition, offset, failure)) = &committed.last_retry
            && self.logged.allows("retry")
        {
            let (step, cause, so_far) = (failure.step(), failure.message(), self.metrics.tally().retries);
            tracing::info!(stage = self.stage, %partition, offset, step, cause, so_far, "record waits for a retry");
        }
        if let Some((partition, offset)) = &committed.last_late
            && self.logged.allows("late")
        {
            let so_far = self.metrics.tally().late;
            tracing::warn!(stage = self.stage, %partition, offset, so_far, "record is late, and goes to the `late` topic");
        }
    }
}

/// Logs one line for each stage, whatever its number of parts.
pub fn log_at_end(metrics: &Metrics) {
    for StageTotals { stage, delivered, filtered, late, dead_letters, retries, held, matched, unmatched, .. } in
        metrics.live()
    {
        let late = (late > 0).then_some(late);
        tracing::info!(
            stage,
            delivered,
            filtered,
            late,
            dead_letters,
            retries,
            held,
            matched,
            unmatched,
            "stage stopped"
        );
    }
}
