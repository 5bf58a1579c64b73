//! When a batch is committed, and the one way back when that fails.

use std::time::{Duration, Instant};

use super::{TICK, Worker};
use crate::engine::EngineError;
use crate::engine::batch::{Batch, Sealed};
use crate::engine::committer::CommitterReport;
use crate::engine::host::Host;
use crate::kafka::CommitError;

/// The least time from one commit's end to the next one's start, when only idleness calls for it.
/// It keeps a trickle from flooding the coordinator, and lets the last commit's markers land.
const FLOOR: Duration = Duration::from_millis(2);
/// A batch this full comes from a backlog, where a lull is only the wait for the next fetch.
const RECORDS_PER_MILLISECOND_OF_LULL: u64 = 200;
/// While calls are in flight but not all that may be, a batch is committed after this share of `commit.interval`.
const INTERVAL_SHARE_BESIDE_CALLS: u32 = 4;

#[derive(Default)]
pub struct Commits {
    state: CommitState,
    /// The last batch, whose buffers the next but one takes over.
    spare: Batch,
}

#[derive(Clone, Copy, Default)]
enum CommitState {
    /// A failed commit may yet succeed, so the group's offsets cannot be trusted.
    #[default]
    Settling,
    /// The last commit succeeded, and its producer is being replaced.
    Renewing,
    Ready {
        since: Instant,
    },
    InFlight,
}

impl Commits {
    pub fn is_ready(&self) -> bool {
        matches!(self.state, CommitState::Ready { .. })
    }

    pub fn is_settled(&self) -> bool {
        !matches!(self.state, CommitState::Settling)
    }
}

impl<H: Host> Worker<H> {
    /// How long to wait for another record before the input counts as idle.
    pub(super) fn patience(&self) -> Duration {
        let longest = self.seats.next_timer(self.intake.now_ms).map_or(TICK, |timer| timer.min(TICK));
        let (batch, now) = (&self.intake.batch, self.host.now());
        let (CommitState::Ready { since }, Some(opened)) = (self.commits.state, batch.opened) else { return longest };
        let to_ceiling = self.ceiling().saturating_sub(now - opened).min(longest);
        if !batch.has_work() || !self.seats.is_at_rest() {
            return to_ceiling;
        }
        let lull = Duration::from_millis(batch.tally.records() / RECORDS_PER_MILLISECOND_OF_LULL);
        FLOOR.saturating_sub(now - since).max(lull).min(to_ceiling)
    }

    /// Under a steady trickle some call is always in flight, and the input would never count as idle.
    fn ceiling(&self) -> Duration {
        let is_trickle = !self.seats.dispatcher.is_idle() && !self.seats.dispatcher.is_saturated();
        self.stage.commit.interval / if is_trickle { INTERVAL_SHARE_BESIDE_CALLS } else { 1 }
    }

    pub(super) fn commit_if_due(&mut self, idle: bool) {
        let (CommitState::Ready { since }, Some(opened)) = (self.commits.state, self.intake.batch.opened) else {
            return;
        };
        let now = self.host.now();
        let due = self.intake.is_full()
            || now - opened >= self.ceiling()
            || idle && self.intake.batch.has_work() && now - since >= FLOOR;
        if due && !self.seal() {
            // The batch waits for the group to confirm that its partitions are still ours, or take them.
            self.host.sleep(Duration::from_millis(5));
        }
    }

    /// Hands the batch to the committer, unless keys may have moved or our standing in the group is in doubt.
    /// Effects, offsets and generation are taken together here, between two polls of the group.
    fn seal(&mut self) -> bool {
        if !self.are_keys_in_place() {
            return false;
        }
        let Some(generation) = self.generation() else { return false };
        let moved = self.seats.seal(&mut self.intake.batch);
        let batch = std::mem::replace(&mut self.intake.batch, std::mem::take(&mut self.commits.spare));
        if moved.is_empty() {
            assert!(!batch.has_work(), "work without an offset would not be fenced");
        } else {
            self.host.commit(Sealed { batch, moved, generation });
            self.commits.state = CommitState::InFlight;
        }
        true
    }

    /// Waits up to `wait` for the first. Returns whether no work had to be dropped.
    pub(super) fn take_reports(&mut self, mut wait: Duration) -> Result<bool, EngineError> {
        let mut succeeded = true;
        while let Some(report) = self.host.report(std::mem::take(&mut wait)) {
            let ready = CommitState::Ready { since: self.host.now() };
            match report {
                CommitterReport::Fatal(error) => return Err(error),
                CommitterReport::Ready(rules) => (self.intake.rules, self.commits.state) = (rules, ready),
                CommitterReport::MissingTopics(topics) => self.intake.missing_topics = topics.into_iter().collect(),
                CommitterReport::Done { mut sealed, result, ready: reusable } => {
                    self.commits.state = match result {
                        Ok(()) if reusable => ready,
                        Ok(()) => CommitState::Renewing,
                        Err(_) => CommitState::Settling,
                    };
                    succeeded &= self.after_commit(&sealed, result)?;
                    sealed.batch.clear(self.kept_bytes());
                    self.commits.spare = sealed.batch;
                }
            }
        }
        Ok(succeeded)
    }

    fn after_commit(
        &mut self,
        sealed: &Sealed<H::Generation>,
        result: Result<(), CommitError>,
    ) -> Result<bool, EngineError> {
        self.intake.adapt_to_commit(result.is_ok());
        let Err(error) = result else {
            let applied = self.apply(sealed);
            return self.mend(applied);
        };
        tracing::warn!(worker = self.id, cause = %error, "transaction failed; going on from what Kafka has committed");
        if let CommitError::Refused { cause, tags } = error {
            self.intake.refusals.learn(&self.stage, &sealed.batch, &tags, cause, |seat| self.seats.partition(seat))?;
        }
        self.recover().map(|()| false)
    }

    /// Only now that Kafka has the batch may its state reach the local stores, and its retries be deleted.
    fn apply(&mut self, Sealed { batch, moved, .. }: &Sealed<H::Generation>) -> Result<(), EngineError> {
        self.host.count_committed(batch);
        batch.judged.iter().for_each(|&(seat, id)| self.intake.refusals.forget(self.seats.partition(seat), id));
        moved.iter().for_each(|moved| self.seats.note_committed(moved));
        for moved in moved {
            let (running, _) = self.seats.running(moved.seat).expect("no task closes while its batch is in flight");
            moved.tiers.iter().for_each(|tier| self.host.trim(tier, running.task.partition().number));
            running.task.commit(self.host.now_ms())?;
        }
        Ok(())
    }

    /// Drops all uncommitted work and closes every task, so that each opens again as on assignment.
    ///
    /// Every task, also those with no part in a failed batch: the batch after it is dropped too, and
    /// reading on would let the next commit pass records that left no trace. Nor do we rewind from
    /// memory, since a commit that failed in our eyes may have succeeded in Kafka's.
    pub(super) fn recover(&mut self) -> Result<(), EngineError> {
        self.intake.batch.clear(self.kept_bytes());
        self.seats.close(&self.host, |_| true)
    }

    /// Returns whether no work had to be dropped.
    pub(super) fn await_commit(&mut self) -> Result<bool, EngineError> {
        let mut succeeded = true;
        while matches!(self.commits.state, CommitState::InFlight) {
            succeeded &= self.take_reports(TICK)?;
        }
        Ok(succeeded)
    }

    /// Leaves no work uncommitted: commits it, and returns `true`, or else recovers.
    pub(super) fn commit_now(&mut self) -> Result<bool, EngineError> {
        if !self.await_commit()? {
            return Ok(false);
        }
        if self.intake.batch.opened.is_none() {
            return Ok(true);
        }
        if self.commits.is_ready() && self.seal() {
            return self.await_commit();
        }
        self.recover().map(|()| false)
    }

    pub(super) fn commit_and_close(&mut self) -> Result<bool, EngineError> {
        let committed = self.commit_now()?;
        self.recover().map(|()| committed)
    }

    fn kept_bytes(&self) -> usize {
        self.stage.commit.max_bytes * 2
    }
}
