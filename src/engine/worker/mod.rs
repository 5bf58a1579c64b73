//! A worker: one thread, one member of the group, one task for each of its partitions.
//!
//! This file has the loop. `intake` reads records into the batch, `commits` hands batches over and
//! recovers, `seats` opens and closes tasks, and `group` follows rebalances.

mod commits;
mod group;
mod intake;
mod seats;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::EngineError;
use super::committer::Committer;
use super::startup::StageRun;
use crate::control::Pause;
use crate::kafka::{Member, Reader};
use crate::plan::AfterDeadLetter;
use crate::record::Partition;
use crate::registry::Schemas;
use commits::Commits;
use intake::{Intake, Interruption};
use seats::Seats;

/// The longest that the loop waits before it looks at the group and the stop flag again.
const TICK: Duration = Duration::from_millis(50);

const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Worker {
    id: String,
    run: Arc<StageRun>,
    stop: Arc<AtomicBool>,
    member: Member,
    must_rejoin: bool,
    paused: bool,
    seats: Seats,
    intake: Intake,
    commits: Commits,
}

impl Worker {
    pub fn new(
        id: &str,
        run: Arc<StageRun>,
        reader: Arc<Reader>,
        schemas: Schemas,
        committer: Committer,
        stop: Arc<AtomicBool>,
    ) -> Result<Worker, EngineError> {
        Ok(Worker {
            id: id.to_owned(),
            member: group::join(id, &run)?,
            must_rejoin: run.must_rejoin,
            paused: false,
            seats: Seats::new(id, Arc::clone(&run), Arc::clone(&reader)),
            intake: Intake::new(&run.stage, reader, schemas),
            commits: Commits::new(committer),
            run,
            stop,
        })
    }

    /// Gives its result to `report` before it closes its clients, which can hang.
    pub fn run(mut self, report: impl FnOnce(Result<(), EngineError>)) {
        let worked = catch_unwind(AssertUnwindSafe(|| self.work()));
        report(worked.unwrap_or_else(|_| Err(EngineError::Panicked(self.id.clone()))));
        // Leaving lets the others take over at once. Should it fail, they do when the session ends.
        let deadline = Instant::now() + LEAVE_TIMEOUT;
        if let Err(error) = self.member.leave(|| Instant::now() > deadline) {
            tracing::debug!(worker = self.id, cause = %error, "could not leave the group");
        }
    }

    fn work(&mut self) -> Result<(), EngineError> {
        while !self.stop.load(Ordering::Relaxed) {
            // With a full batch there is nothing to do but wait for the one before it.
            self.take_reports(if self.intake.is_full() && !self.commits.is_ready() { TICK } else { Duration::ZERO })?;
            self.follow_group()?;
            self.follow_pause()?;
            if !self.paused && self.commits.is_settled() {
                self.seats.open(&mut self.intake.batch)?;
            }
            if self.intake.schemas.update()? {
                self.seats.resume()?;
            }
            let wait = self.commits.patience(&self.intake.batch, &self.run.stage.commit);
            match self.intake.read(&mut self.seats, wait.min(TICK))? {
                Some(Interruption::Idle) => self.commit_if_due(true),
                None => self.commit_if_due(false),
                Some(Interruption::Halt(reason)) => self.halt(reason)?,
                Some(Interruption::Truncated(partition, offset)) => {
                    return Err(self.halt_for_truncation(&partition, offset));
                }
                Some(Interruption::OutOfRange(partition)) => {
                    tracing::warn!(worker = self.id, %partition, "the position is no longer in the log");
                    self.commit_and_close()?;
                    self.seats.delay_opening();
                }
            }
        }
        self.commit_now().map(drop)
    }

    fn follow_pause(&mut self) -> Result<(), EngineError> {
        if self.run.paused.load(Ordering::Relaxed) == self.paused {
            return Ok(());
        }
        self.paused = !self.paused;
        if self.paused {
            self.commit_and_close()?;
            self.intake.forget_letters();
            let reason = self.run.control.pause(&self.run.stage.name).map(|pause| pause.reason);
            tracing::warn!(worker = self.id, reason, "stage paused until `onceflow resume`");
        } else {
            tracing::info!(worker = self.id, "stage resumed");
        }
        Ok(())
    }

    /// Pauses the stage in the transaction of the dead letter that calls for it. If that fails, the
    /// record comes again and so does this. Otherwise no task opens without seeing the pause.
    fn halt(&mut self, reason: String) -> Result<(), EngineError> {
        let stage = self.run.stage.name.clone();
        self.intake.batch.add_control(&Pause::now(&stage, true, reason.clone()));
        if self.commit_and_close()? && self.run.stage.dead_letter.then == AfterDeadLetter::Stop {
            return Err(EngineError::Paused { stage, reason });
        }
        Ok(())
    }

    /// Other records may now stand at offsets that we have passed. A restart would not notice, so it must find a pause.
    fn halt_for_truncation(&self, partition: &Partition, offset: i64) -> EngineError {
        let stage = self.run.stage.name.clone();
        let reason = format!(
            "{partition} lost records below offset {offset} that were already read, and may hold others in their \
             place; to read those, set the group's offset back first"
        );
        let written = self.run.control.write(&Pause::now(&stage, true, reason.clone()));
        if let Err(error) = written {
            tracing::error!(worker = self.id, cause = %error, "could not record the pause");
        }
        EngineError::Paused { stage, reason }
    }
}
