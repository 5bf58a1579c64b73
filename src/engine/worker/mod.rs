//! A worker: one thread, one member of the group, one task for each of its partitions.
//!
//! This file has the loop. `intake` gives records to tasks and `progress` moves those that wait, both into the batch.
//! `commits` hands batches over and recovers, `seats` opens and closes tasks, and `group` follows rebalances,
//! with `watch` for those that are left half done.
//! `tables` loads and follows what the stage looks up, with a `follower` for each table. `growth` follows sources that
//! gain partitions.

mod commits;
mod follower;
mod group;
mod growth;
mod idleness;
mod intake;
mod progress;
mod seat;
mod seats;
mod tables;
mod watch;

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::EngineError;
use super::host::Host;
use crate::base::record::Partition;
use crate::engine::metrics::Pulse;
use crate::format::registry::Schemas;
use crate::plan::{AfterDeadLetter, Stage};
use crate::store::StoreError;
use crate::store::table::Rows;
use crate::stored::control::Pause;
use commits::Commits;
use group::Membership;
use intake::{Intake, Interruption};
use seats::Seats;

/// The longest that the loop waits before it looks at the group and the stop flag again.
const TICK: Duration = Duration::from_millis(50);
/// Stores that are damaged this often in an hour are on a bad disk.
const REBUILDS: usize = 3;

pub struct Worker<H: Host> {
    pub host: H,
    id: String,
    stage: Arc<Stage>,
    paused: bool,
    /// A task has kept a record since Kafka last said that no keys have moved.
    has_unconfirmed: bool,
    membership: Membership,
    seats: Seats,
    intake: Intake,
    commits: Commits,
    rebuilds: Vec<Instant>,
}

impl<H: Host> Worker<H> {
    /// `must_rejoin` says that the first assignment may be a stale one. `seed` is for jitter.
    pub fn new(host: H, id: &str, stage: &Arc<Stage>, schemas: Schemas, must_rejoin: bool, seed: u64) -> Self {
        Worker {
            id: id.to_owned(),
            stage: Arc::clone(stage),
            paused: false,
            has_unconfirmed: false,
            membership: Membership::new(must_rejoin, seed),
            seats: Seats::new(id, stage, seed),
            intake: Intake::new(stage, schemas, host.now()),
            commits: Commits::default(),
            rebuilds: Vec::new(),
            host,
        }
    }

    /// Until it is told to stop, and has committed.
    pub fn work(&mut self) -> Result<(), EngineError> {
        while !self.host.is_stopping() {
            self.turn()?;
        }
        self.finish()
    }

    pub fn turn(&mut self) -> Result<(), EngineError> {
        // With a full batch there is nothing to do but wait for the one before it.
        self.take_reports(if self.intake.is_full() && !self.commits.is_ready() { TICK } else { Duration::ZERO })?;
        self.note_turn();
        self.follow_growth()?;
        self.follow_group()?;
        self.follow_pause()?;
        let stepped = self.step();
        self.mend(stepped).map(drop)
    }

    pub fn finish(&mut self) -> Result<(), EngineError> {
        self.note_turn();
        self.finish_calls(|_| true)?;
        self.commit_now().map(drop)
    }

    fn note_turn(&mut self) {
        let pulse = Pulse {
            has_producer: self.commits.is_settled(),
            has_joined: self.membership.is_confirmed(),
            is_stopping: self.host.is_stopping(),
            tables: self.intake.tables.pulses(),
            open_breakers: self.seats.dispatcher.open_breakers().collect(),
        };
        self.host.note_turn(pulse, &self.seats.ended_calls);
        self.seats.ended_calls.clear();
    }

    fn step(&mut self) -> Result<(), EngineError> {
        if let Some(table) = self.intake.tables.tend(&mut self.host, &mut self.intake.schemas)? {
            return self.reload(table);
        }
        if !self.paused && self.commits.is_settled() && self.intake.tables.are_loaded() {
            match self.seats.open(&mut self.host, &mut self.intake.batch) {
                Err(lost @ EngineError::OffsetLost(_)) => return Err(self.halt_for_loss(lost.to_string())),
                opened => opened?,
            }
        }
        let has_more = self.progress()?;
        // A record can open more windows than a turn closes.
        if has_more && self.seats.each_running().any(|(_, running)| running.task.has_windows_due()) {
            self.commit_if_due(false);
            return Ok(());
        }
        let wait = if has_more { Duration::ZERO } else { self.patience() };
        let interruption = self.intake.read(&self.host, &mut self.seats, wait)?;
        if let Some(Interruption::Truncated(partition, _) | Interruption::OutOfRange(partition)) = &interruption
            && let Some(table) = self.intake.tables.place_of(partition)
        {
            return self.reload(table);
        }
        match interruption {
            Some(Interruption::Idle) => self.commit_if_due(!has_more && self.seats.is_at_rest()),
            None => self.commit_if_due(false),
            Some(Interruption::Halt(reason)) => self.halt(reason)?,
            Some(Interruption::Truncated(partition, offset)) => {
                return Err(self.halt_for_truncation(&partition, offset));
            }
            Some(Interruption::OutOfRange(partition)) => {
                tracing::warn!(worker = self.id, %partition, "the position is no longer in the log");
                self.commit_and_close()?;
                self.seats.delay_opening(self.host.now());
            }
        }
        Ok(())
    }

    /// No task runs until this table has been read again from its start.
    fn reload(&mut self, table: usize) -> Result<(), EngineError> {
        let name = &self.stage.tables[table].name;
        tracing::warn!(worker = self.id, table = name, "the local copy no longer fits its topic; loading it again");
        self.finish_calls(|_| true)?;
        self.commit_and_close()?;
        let rows = self.intake.tables.close(&self.host)?.into_iter().nth(table);
        Ok(rows.map_or(Ok(()), Rows::discard)?)
    }

    /// Passes on any error but a damaged store, which is built again from Kafka. Returns whether all was well.
    fn mend(&mut self, result: Result<(), EngineError>) -> Result<bool, EngineError> {
        let Err(EngineError::Store(StoreError::Damaged(cause))) = result else { return result.map(|()| true) };
        let now = self.host.now();
        self.rebuilds.retain(|when| now - *when < Duration::from_secs(3600));
        let known = self.rebuilds.len();
        self.await_commit()?;
        if self.rebuilds.len() > known {
            // The batch in flight has met the same damage, and mended it.
            return Ok(false);
        }
        self.rebuilds.push(now);
        if self.rebuilds.len() > REBUILDS {
            return Err(StoreError::Unusable(format!("it is damaged again and again: {cause}")).into());
        }
        tracing::warn!(worker = self.id, cause, "the local state is damaged; rebuilding it from Kafka");
        self.recover()?;
        self.intake.tables.close(&self.host)?;
        self.host.destroy_stores()?;
        Ok(false)
    }

    fn follow_pause(&mut self) -> Result<(), EngineError> {
        if self.host.is_paused() == self.paused {
            return Ok(());
        }
        self.paused = !self.paused;
        if self.paused {
            self.finish_calls(|_| true)?;
            self.commit_and_close()?;
            self.intake.forget_letters();
            tracing::warn!(worker = self.id, reason = self.host.pause_reason(), "stage paused until `onceflow resume`");
        } else {
            tracing::info!(worker = self.id, "stage resumed");
        }
        Ok(())
    }

    /// Pauses the stage in the transaction of the dead letter that calls for it. If that fails, the
    /// record comes again and so does this. Otherwise no task opens without seeing the pause.
    fn halt(&mut self, reason: String) -> Result<(), EngineError> {
        let stage = self.stage.name.clone();
        self.intake.batch.add_control(&Pause::now(&self.stage, true, reason.clone()));
        if self.commit_and_close()? && self.stage.dead_letter.then == AfterDeadLetter::Stop {
            return Err(EngineError::Paused { stage, reason });
        }
        Ok(())
    }

    /// Other records may now stand at offsets that we have passed.
    fn halt_for_truncation(&self, partition: &Partition, offset: i64) -> EngineError {
        // The client does not always know it.
        let place = if offset < 0 { String::new() } else { format!(" below offset {offset}") };
        self.halt_for_loss(format!(
            "{partition} lost records{place} that were already read, and may hold others in their \
             place; to read those, set the group's offset back first"
        ))
    }

    /// A restart or another copy would not notice the loss, so it must find a pause.
    fn halt_for_loss(&self, reason: String) -> EngineError {
        let stage = self.stage.name.clone();
        if let Err(error) = self.host.write_control(&Pause::now(&self.stage, true, reason.clone())) {
            tracing::error!(worker = self.id, cause = %error, "could not record the pause");
        }
        EngineError::Paused { stage, reason }
    }
}
