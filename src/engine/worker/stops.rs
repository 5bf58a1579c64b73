//! What calls for a stop, and what follows once [`Run`](crate::engine::run::Run) has left no uncommitted work.

use std::time::Duration;

use super::Worker;
use crate::base::record::Partition;
use crate::engine::EngineError;
use crate::engine::host::Host;
use crate::engine::run::{Run, Then};
use crate::plan::AfterDeadLetter;
use crate::store::StoreError;
use crate::store::table::Rows;
use crate::stored::control::Pause;
use crate::task::Task;

/// Stores that are damaged this often in an hour are on a bad disk.
const REBUILDS: usize = 3;

impl<H: Host> Worker<H> {
    /// Begins at most one stop. The other reasons are still there when that is over.
    pub(super) fn look_for_stops(&mut self) -> Result<(), EngineError> {
        if self.host.is_stopping() {
            self.run.finish(Then::Exit, self.host.now());
            return Ok(());
        }
        self.follow_growth();
        self.follow_group()?;
        match (self.run.is_paused(), self.host.is_paused()) {
            _ if self.run.is_stopping() => {}
            (false, true) => self.run.finish(Then::Pause, self.host.now()),
            (true, false) => {
                self.run.resume();
                tracing::info!(worker = self.id, "stage resumed");
            }
            _ => {}
        }
        Ok(())
    }

    /// Keeps the tasks that are about to close from starting further records, and says whether to wait for their calls.
    pub(super) fn wind_down(&mut self) -> bool {
        let mut has_calls = false;
        for (_, running) in self.slots.each_running().filter(|(_, it)| self.run.winds_down(it.task.partition())) {
            running.task.wind_down();
            has_calls |= running.task.has_unsettled_calls();
        }
        has_calls && !self.slots.dispatcher.has_outage()
    }

    pub(super) fn conclude(&mut self, reasons: Vec<Then>, is_committed: bool) -> Result<(), EngineError> {
        self.note_turn();
        let is_cut_short =
            |task: &Task| task.has_unsettled_calls() && reasons.iter().any(|it| it.closes(task.partition()));
        let has_calls = self.slots.each_running().any(|(_, running)| is_cut_short(&running.task));
        if self.stale.take().is_some() || has_calls || self.intake.batch.has_work() {
            tracing::warn!(worker = self.id, "dropping work that could not be committed; it will be done again");
        }
        // Tasks with no part in a failed batch close too, because the batch after it is dropped as well, and reading on
        // would let the next commit pass records that left no trace. Nor do we rewind from memory, since a commit that
        // failed in our eyes may have succeeded in Kafka's (`the_guarantees_hold_through_every_fault`).
        if !is_committed || reasons.iter().any(|then| !matches!(then, Then::AckRevoke(_) | Then::Exit)) {
            self.intake.batch.clear(self.kept_bytes());
            self.slots.close(&self.host, |_| true)?;
        }
        let is_revocation = reasons.iter().any(|then| matches!(then, Then::AckRevoke(_)));
        for then in reasons {
            match then {
                Then::AckRevoke(partitions) => {
                    self.give_up(&partitions, "partitions revoked")?;
                    self.group.handle_released();
                }
                Then::DropLost(partitions) => self.give_up(&partitions, "partitions lost")?,
                Then::Rejoin => {
                    tracing::info!(worker = self.id, "joining the group again, for a fresh assignment");
                    self.slots.remove(&self.host, |_| true)?;
                    self.group.leave(true, self.identity(), self.host.now());
                }
                Then::Pause => {
                    self.intake.forget_dead_letters();
                    let reason = self.host.pause_reason();
                    tracing::warn!(worker = self.id, reason, "stage paused until `onceflow resume`");
                }
                Then::Halt(reason) if is_committed && self.stage.dead_letter.then == AfterDeadLetter::Stop => {
                    return Err(EngineError::Paused { stage: self.stage.name.clone(), reason });
                }
                Then::ReloadTable(table) => {
                    self.intake.tables.close(&self.host)?.into_iter().nth(table).map_or(Ok(()), Rows::discard)?;
                }
                Then::RebuildStores(cause) => self.rebuild_stores(&cause)?,
                Then::Halt(_) | Then::Reopen | Then::Exit => {}
            }
        }
        self.obey_group()?;
        // A revocation is answered after one more poll, and the group must not wait through the next stop for that.
        if is_revocation { self.follow_group() } else { Ok(()) }
    }

    fn give_up(&mut self, partitions: &[Partition], what: &str) -> Result<(), EngineError> {
        tracing::info!(worker = self.id, count = partitions.len(), "{what}");
        partitions.iter().for_each(|partition| self.intake.refusals.forget_all(partition));
        self.slots.remove(&self.host, |partition| partitions.contains(partition))
    }

    fn rebuild_stores(&mut self, cause: &str) -> Result<(), EngineError> {
        let now = self.host.now();
        self.rebuilds.retain(|when| now - *when < Duration::from_secs(3600));
        self.rebuilds.push(now);
        if self.rebuilds.len() > REBUILDS {
            return Err(StoreError::Unusable(format!("it is damaged again and again: {cause}")).into());
        }
        tracing::warn!(worker = self.id, cause, "the local state is damaged; rebuilding it from Kafka");
        self.intake.tables.close(&self.host)?;
        Ok(self.host.destroy_stores()?)
    }

    /// No task runs until this table has been read again from its start.
    pub(super) fn reload(&mut self, table: usize) {
        let name = &self.stage.tables[table].name;
        tracing::warn!(worker = self.id, table = name, "the local store no longer fits its topic; loading it again");
        // A stop reads only for a record that waits for a table, and that would now wait in vain.
        let stop = if self.run.is_stopping() { Run::commit } else { Run::finish };
        stop(&mut self.run, Then::ReloadTable(table), self.host.now());
    }

    /// Pauses the stage in the transaction of the dead letter that calls for it. If that fails, the
    /// record comes again and so does this. Otherwise no task opens without seeing the pause.
    pub(super) fn halt(&mut self, reason: String) {
        self.intake.batch.add_control(&Pause::now(&self.stage, true, reason.clone()));
        self.run.commit(Then::Halt(reason), self.host.now());
    }

    /// Other records may now stand at offsets that we have passed.
    pub(super) fn halt_for_truncation(&self, partition: &Partition, offset: i64) -> EngineError {
        // The client does not always know it.
        let place = if offset < 0 { String::new() } else { format!(" below offset {offset}") };
        self.halt_for_loss(format!(
            "{partition} lost records{place} that were already read, and may hold others in their \
             place; to read those, set the group's offset back first"
        ))
    }

    /// A restart or another instance would not notice the loss, so it must find a pause.
    pub(super) fn halt_for_loss(&self, reason: String) -> EngineError {
        let stage = self.stage.name.clone();
        if let Err(error) = self.host.write_control(&Pause::now(&self.stage, true, reason.clone())) {
            tracing::error!(worker = self.id, cause = %error, "could not record the pause");
        }
        EngineError::Paused { stage, reason }
    }
}
