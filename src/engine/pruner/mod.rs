//! Deletes the automatic marks of `postgres` steps, once their records cannot come again.

mod settled;

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use super::startup::StageRun;
use crate::base::text;
use crate::steps::postgres::AutomaticMarks;

const INTERVAL: Duration = Duration::from_secs(30);
/// It rests this many times as long as it has worked, since it reads all the dead letters each time.
const REST: u32 = 20;
/// Dead letters expire, and free their marks, even while no record settles.
const IDLE_INTERVAL: Duration = Duration::from_secs(300);
/// What is left goes at the next start.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Pruner {
    stop: Sender<()>,
    /// This closes when the pruner's thread ends.
    ended: Receiver<()>,
}

struct PrunedStage {
    run: Arc<StageRun>,
    steps: Vec<AutomaticMarks>,
    /// Says how many records this instance had committed at the last round, and when that was.
    last: Option<(u64, Instant)>,
    last_cause: Option<String>,
}

impl Pruner {
    pub fn start(runs: &[Arc<StageRun>]) -> io::Result<Pruner> {
        let ((stop, stopping), (ending, ended)) = (mpsc::channel(), mpsc::channel());
        let mut stages = Vec::new();
        for run in runs {
            stages.push(PrunedStage {
                run: Arc::clone(run),
                steps: AutomaticMarks::of(&run.stage)?,
                last: None,
                last_cause: None,
            });
        }
        stages.retain(|stage| !stage.steps.is_empty());
        if !stages.is_empty() {
            super::spawn("pruner", move || {
                work(&mut stages, &stopping);
                drop::<Sender<()>>(ending);
            })?;
        }
        Ok(Pruner { stop, ended })
    }

    /// Prunes once more, after the workers' last commits.
    pub fn finish(self) {
        _ = self.stop.send(());
        _ = self.ended.recv_timeout(STOP_TIMEOUT);
    }
}

fn work(stages: &mut [PrunedStage], stopping: &Receiver<()>) {
    loop {
        let began = Instant::now();
        stages.iter_mut().for_each(PrunedStage::prune);
        // Waiting for a service that is away is no work.
        let has_failed = stages.iter().any(|stage| stage.last_cause.is_some());
        match stopping.recv_timeout(if has_failed { INTERVAL } else { INTERVAL.max(began.elapsed() * REST) }) {
            Ok(()) => return stages.iter_mut().for_each(PrunedStage::prune),
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
}

impl PrunedStage {
    fn prune(&mut self) {
        let cause = self.try_to_prune().err().map(|error| text::with_causes(&error));
        if cause.is_some() && cause != self.last_cause {
            tracing::warn!(stage = self.run.stage.name, cause, "cannot prune the table of marks; trying again later");
        }
        self.last_cause = cause;
    }

    fn try_to_prune(&mut self) -> anyhow::Result<()> {
        // Every instance prunes, so one that has committed nothing can leave the work to those that have.
        let seen = self.run.metrics.tally().records();
        if self.last.is_some_and(|(last, at)| last == seen && at.elapsed() < IDLE_INTERVAL) {
            return Ok(());
        }
        let mut marked = Vec::new();
        for step in &self.steps {
            marked.extend(step.now_if_any()?.map(|now| (step, now)));
        }
        if !marked.is_empty() {
            let settled = settled::find(&self.run)?;
            marked.into_iter().try_for_each(|(step, asked_at)| step.prune(&settled, asked_at))?;
        }
        self.last = Some((seen, Instant::now()));
        Ok(())
    }
}
