//! When a batch goes to the committer, and what follows from its reports.

use std::mem::{replace, take};
use std::time::Duration;

use super::{TICK, Worker};
use crate::engine::EngineError;
use crate::engine::batch::Sealed;
use crate::engine::committer::CommitterReport;
use crate::engine::host::Host;
use crate::engine::run::CommitOutcome;
use crate::kafka::CommitError;

/// The least time from one commit's end to the next one's start, when only idleness calls for it.
/// It keeps a trickle from flooding the coordinator, and lets the last commit's markers land.
const FLOOR: Duration = Duration::from_millis(2);
/// A batch this full comes from a backlog, where a lull is only the wait for the next fetch.
const RECORDS_PER_MILLISECOND_OF_LULL: u64 = 200;
/// While calls are in flight but not all that may be, a batch is committed after this share of `commit.interval`.
const INTERVAL_SHARE_BESIDE_CALLS: u32 = 4;

impl<H: Host> Worker<H> {
    /// How long to wait for another record before the input counts as idle.
    pub(super) fn patience(&self) -> Duration {
        let tick = self.host.dormant_wait().filter(|_| self.is_dormant()).unwrap_or(TICK);
        let longest = self.slots.next_timer(self.intake.now_ms).map_or(tick, |timer| timer.min(tick));
        let (batch, now) = (&self.intake.batch, self.host.now());
        let Some(since) = self.run.ready_since() else { return longest };
        let (None, Some(opened)) = (&self.stale, batch.opened) else {
            return if self.stale.is_some() { Duration::ZERO } else { longest };
        };
        let to_ceiling = self.ceiling().saturating_sub(now - opened).min(longest);
        if !batch.has_work() || !self.slots.is_at_rest() {
            return to_ceiling;
        }
        let lull = Duration::from_millis(batch.tally.records() / RECORDS_PER_MILLISECOND_OF_LULL);
        FLOOR.saturating_sub(now - since).max(lull).min(to_ceiling)
    }

    /// Under a steady trickle some call is always in flight, and the input would never count as idle.
    fn ceiling(&self) -> Duration {
        let is_trickle = !self.slots.dispatcher.is_idle() && !self.slots.dispatcher.is_saturated();
        self.stage.commit.interval / if is_trickle { INTERVAL_SHARE_BESIDE_CALLS } else { 1 }
    }

    pub(super) fn commit_if_due(&mut self, idle: bool) {
        let Some(since) = self.run.ready_since() else { return };
        let is_due = |opened| {
            let now = self.host.now();
            self.intake.is_full()
                || now - opened >= self.ceiling()
                || idle && self.intake.batch.has_work() && now - since >= FLOOR
        };
        if (self.stale.is_some() || self.intake.batch.opened.is_some_and(is_due)) && !self.send_batch() {
            // The batch waits for the group to confirm that its partitions are still ours, or take them.
            self.host.sleep(Duration::from_millis(5));
        }
    }

    /// Hands the oldest batch to the committer, unless keys may have moved or our partitions may have had another
    /// owner. Effects, offsets and generation are taken together here, between two polls of the group.
    ///
    /// A batch that goes again is as safe as one that is sealed late: its first transaction was never asked to commit,
    /// and no revocation is acknowledged while it waits.
    pub(super) fn send_batch(&mut self) -> bool {
        if !self.are_keys_in_place() {
            return false;
        }
        let metadata = self.host.metadata().filter(|metadata| self.group.may_commit_as(&metadata.identity));
        let Some(generation) = metadata.map(|metadata| metadata.generation) else { return false };
        let (moved, mut batch) = match self.stale.take() {
            Some(stale) => (stale.moved, stale.batch),
            None => (self.slots.seal(&mut self.intake.batch), replace(&mut self.intake.batch, take(&mut self.spare))),
        };
        if moved.is_empty() {
            assert!(!batch.has_work(), "work without an offset would not be fenced");
        } else {
            batch.sent_ms = self.host.now_ms();
            self.host.commit(Sealed { batch, moved, generation });
            self.run.handle_batch_sent();
        }
        true
    }

    /// Waits up to `wait` for the first.
    pub(super) fn take_reports(&mut self, mut wait: Duration) -> Result<(), EngineError> {
        while let Some(report) = self.host.report(take(&mut wait)) {
            match report {
                CommitterReport::Fatal(error) => return Err(error),
                CommitterReport::Ready(rules) => {
                    self.intake.rules = rules;
                    self.run.handle_producer_ready(self.host.now());
                }
                CommitterReport::MissingTopics(topics) => self.intake.missing_topics = topics.into_iter().collect(),
                CommitterReport::Done { mut sealed, result: Err(CommitError::StaleGeneration(_)), .. } => {
                    tracing::info!(worker = self.id, "the group has a new generation; committing again under that");
                    self.run.handle_commit(CommitOutcome::StaleGeneration, self.host.now());
                    for moved in &mut sealed.moved {
                        let running = self.slots.in_flight(moved);
                        moved.position.offset_metadata.changelog_end = running.task.note_aborted();
                        running.sealed = Some(moved.position.clone());
                    }
                    self.stale = Some(sealed);
                }
                CommitterReport::Done { mut sealed, result, ready: is_reusable } => {
                    let outcome =
                        if result.is_ok() { CommitOutcome::Committed { is_reusable } } else { CommitOutcome::Failed };
                    self.run.handle_commit(outcome, self.host.now());
                    self.after_commit(&sealed, result)?;
                    sealed.batch.clear(self.kept_bytes());
                    self.spare = sealed.batch;
                }
            }
        }
        Ok(())
    }

    fn after_commit(
        &mut self,
        sealed: &Sealed<H::Generation>,
        result: Result<(), CommitError>,
    ) -> Result<(), EngineError> {
        self.intake.adapt_to_commit(result.is_ok());
        let Err(error) = result else { return self.apply(sealed) };
        tracing::warn!(worker = self.id, cause = %error, "transaction failed; going on from what Kafka has committed");
        let CommitError::Refused { cause, tags } = error else { return Ok(()) };
        self.intake.refusals.learn(&self.stage, &sealed.batch, &tags, cause, |slot| self.slots.partition(slot))
    }

    /// Only now that Kafka has the batch may its state reach the local stores, and its retries be deleted.
    fn apply(&mut self, Sealed { batch, moved, .. }: &Sealed<H::Generation>) -> Result<(), EngineError> {
        self.host.count_committed(batch);
        batch.judged.iter().for_each(|&(slot, id)| self.intake.refusals.forget(self.slots.partition(slot), id));
        moved.iter().for_each(|moved| self.slots.note_committed(moved));
        for moved in moved {
            let running = self.slots.in_flight(moved);
            let own_source = (self.stage.part > 0).then(|| running.task.source_at(moved.position.next));
            moved.tiers.iter().chain(&own_source).for_each(|it| self.host.trim(it, running.task.partition().number));
            running.task.commit(self.host.now_ms())?;
        }
        Ok(())
    }

    pub(super) fn kept_bytes(&self) -> usize {
        self.stage.commit.max_bytes * 2
    }
}
