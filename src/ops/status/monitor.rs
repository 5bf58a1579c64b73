//! Samples a stage, and reports on all of its parts as one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::causes::foremost;
use super::part_monitor::PartMonitor;
use super::report::StageStatus;
use super::snapshot::{Observer, Snapshot};
use super::trend;
use crate::ops::dead_letters::CauseCounts;
use crate::plan::Stage;

pub struct Monitor {
    parts: Vec<PartMonitor>,
}

impl Monitor {
    /// How long after a sample the next one can give rates, and tell a blocking transaction from a passing one.
    pub const SPAN: Duration = trend::SPAN;

    pub fn new(observer: &Arc<Observer>, stage: &Stage) -> Monitor {
        Monitor { parts: observer.plan.parts_of(stage).map(|part| PartMonitor::new(observer, part)).collect() }
    }

    /// The snapshot must cover this stage.
    pub fn sample(&mut self, snapshot: &Snapshot) -> Result<StageStatus> {
        let (mut letters, mut retries) = (BTreeMap::new(), Vec::new());
        let mut whole = self.parts[0].sample(snapshot, &mut letters, &mut retries)?;
        for part in &mut self.parts[1..] {
            let mut part = part.sample(snapshot, &mut letters, &mut retries)?;
            part.problems.retain(|problem| !whole.problems.contains(problem));
            whole.problems.append(&mut part.problems);
            whole.partitions.append(&mut part.partitions);
            whole.paused = whole.paused.or(part.paused);
            whole.event_time = whole.event_time.or(part.event_time);
        }
        Ok(StageStatus { retry_causes: foremost(&CauseCounts::sum(&retries)), ..whole })
    }
}
