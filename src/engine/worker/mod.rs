//! A worker: one thread, one member of the group, one task for each of its partitions.
//!
//! It drives two state machines, and alone talks to the clients. [`Group`] follows the consumer group, through
//! `membership`. [`Run`] says what each turn of the loop does, and `stops` has the reasons to stop and what follows
//! them.
//!
//! `intake` gives records to tasks and `progress` moves those that wait, both into the batch, which `commits` hands to
//! the committer. `slots` opens and closes tasks. `tables` keeps what the stage looks up, with a `table_loader` and
//! `table_ends` for each table. `growth` follows sources that gain partitions, and `time` how far other partitions have
//! got.

mod commits;
mod dormancy;
mod growth;
mod handover;
mod intake;
mod membership;
mod progress;
mod slot;
mod slots;
mod stops;
mod table_ends;
mod table_loader;
mod tables;
mod time;

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::EngineError;
use super::batch::{Batch, Sealed};
use super::group::Group;
use super::host::{CoverageInquiry, Host};
use super::metrics::Pulse;
use super::run::{Run, RunCommand, Then};
use crate::format::registry::Schemas;
use crate::plan::Stage;
use crate::store::StoreError;
use handover::HandoverWatch;
use intake::{Intake, Interruption};
use slots::TaskSlots;
use time::TimeWatch;

/// The loop waits this long at most before it looks at the group and the stop flag again.
const TICK: Duration = Duration::from_millis(50);
/// A stop looks this often at the calls that it waits for.
const FINISH_STEP: Duration = Duration::from_millis(2);

pub struct Worker<H: Host> {
    host: H,
    id: String,
    stage: Arc<Stage>,
    group: Group,
    coverage: Option<CoverageInquiry>,
    run: Run,
    slots: TaskSlots,
    intake: Intake,
    time_watches: Vec<TimeWatch>,
    handover_watch: Option<HandoverWatch>,
    /// The broker has refused this batch for its generation. It goes again before the one that is being filled.
    stale: Option<Box<Sealed<H::Generation>>>,
    /// The next batch but one takes over the last one's buffers.
    spare: Batch,
    /// A task has kept a record since Kafka last said that no keys have moved.
    has_unconfirmed: bool,
    rebuilds: Vec<Instant>,
}

impl<H: Host> Worker<H> {
    /// `must_rejoin` says that the first assignment may be a stale one. `seed` is for jitter.
    pub fn new(host: H, id: &str, stage: &Arc<Stage>, schemas: Schemas, must_rejoin: bool, seed: u64) -> Self {
        let sources = stage.source.topics.iter().map(|source| source.name.clone()).collect();
        Worker {
            id: id.to_owned(),
            stage: Arc::clone(stage),
            group: Group::new(id, sources, must_rejoin, seed),
            coverage: None,
            run: Run::new(),
            slots: TaskSlots::new(id, stage, seed),
            intake: Intake::new(stage, schemas, host.now()),
            time_watches: TimeWatch::all(stage),
            handover_watch: HandoverWatch::of(stage),
            stale: None,
            spare: Batch::default(),
            has_unconfirmed: false,
            rebuilds: Vec::new(),
            host,
        }
    }

    /// Works until it has been told to stop, and has committed.
    pub fn work(&mut self) -> Result<(), EngineError> {
        while self.turn()? {}
        Ok(())
    }

    /// Does one short piece of work, and says whether the worker goes on.
    pub fn turn(&mut self) -> Result<bool, EngineError> {
        match self.try_turn() {
            Err(EngineError::Store(StoreError::Damaged(cause))) => self.run.abort(Then::RebuildStores(cause)),
            turned => turned?,
        }
        Ok(!self.run.has_exited())
    }

    fn try_turn(&mut self) -> Result<(), EngineError> {
        // With a full batch there is nothing to do but wait for the one before it.
        let is_blocked = self.intake.is_full() && self.run.ready_since().is_none() && !self.run.is_stopping();
        self.take_reports(if is_blocked { TICK } else { Duration::ZERO })?;
        if !self.run.is_stopping() {
            self.note_turn();
            self.look_for_stops()?;
        }
        let (awaits_calls, has_batch) = (self.wind_down(), self.stale.is_some() || self.intake.batch.opened.is_some());
        match self.run.poll(awaits_calls, has_batch, self.host.now()) {
            RunCommand::Process => self.process()?,
            // A record that has made its call may need the table's end before it can settle.
            RunCommand::FinishCalls if self.slots.each_running().any(|(_, it)| it.task.awaited_table().is_some()) => {
                self.read(FINISH_STEP, true)?;
                self.progress()?;
            }
            RunCommand::FinishCalls => {
                self.host.sleep(FINISH_STEP);
                self.progress()?;
                self.commit_if_due(false);
            }
            RunCommand::Commit if self.send_batch() => {}
            RunCommand::Commit => self.run.abort(Then::Reopen),
            RunCommand::AwaitReport => self.take_reports(TICK)?,
            RunCommand::Conclude { then, is_committed } => self.conclude(then, is_committed)?,
        }
        Ok(())
    }

    fn note_turn(&mut self) {
        let pulse = Pulse {
            has_producer: self.run.has_producer(),
            has_joined: self.group.is_confirmed(),
            is_stopping: self.host.is_stopping(),
            tables: self.intake.tables.pulses(),
            open_breakers: self.slots.dispatcher.open_breakers().collect(),
            hosts_down: self.slots.dispatcher.hosts_down().collect(),
            outages: self.slots.dispatcher.outages().map(Into::into).collect(),
        };
        self.host.note_turn(pulse, &self.slots.ended_calls);
        self.slots.ended_calls.clear();
    }

    fn process(&mut self) -> Result<(), EngineError> {
        if let Some(table) = self.intake.tables.tend(&mut self.host, &mut self.intake.schemas)? {
            self.reload(table);
            return Ok(());
        }
        if self.run.may_open_tasks() && self.intake.tables.are_loaded() {
            match self.slots.open(&mut self.host, &mut self.intake.batch) {
                Err(lost @ EngineError::OffsetLost(_)) => return Err(self.halt_for_loss(lost.to_string())),
                opened => opened?,
            }
        }
        let has_more = self.progress()?;
        // No record may settle after a dead letter that pauses the stage.
        if self.run.is_stopping() {
            return Ok(());
        }
        // A record can open more windows than a turn closes.
        if has_more && self.slots.each_running().any(|(_, running)| running.task.has_windows_due()) {
            self.commit_if_due(false);
            return Ok(());
        }
        let wait = if has_more { Duration::ZERO } else { self.patience() };
        self.read(wait, has_more)
    }

    /// Reads a slice of records, waiting up to `wait` for the first, and commits if that is due.
    fn read(&mut self, wait: Duration, has_more: bool) -> Result<(), EngineError> {
        let interruption = self.intake.read(&self.host, &mut self.slots, wait)?;
        if let Some(Interruption::Truncated(partition, _) | Interruption::OutOfRange(partition)) = &interruption
            && let Some(table) = self.intake.tables.place_of(partition)
        {
            self.reload(table);
            return Ok(());
        }
        match interruption {
            Some(Interruption::Idle) => self.commit_if_due(!has_more && self.slots.is_at_rest()),
            None => self.commit_if_due(false),
            Some(Interruption::Halt(reason)) => self.halt(reason),
            Some(Interruption::Truncated(partition, offset)) => {
                return Err(self.halt_for_truncation(&partition, offset));
            }
            Some(Interruption::OutOfRange(partition)) => {
                tracing::warn!(worker = self.id, %partition, "the position is no longer in the log");
                self.run.commit(Then::Reopen, self.host.now());
                self.slots.delay_opening(self.host.now());
            }
        }
        Ok(())
    }
}
