//! When a batch is committed, and the one way back when that fails.

use std::time::{Duration, Instant};

use super::{TICK, Worker};
use crate::engine::EngineError;
use crate::engine::batch::{Batch, Sealed};
use crate::engine::committer::{Committer, Report};
use crate::kafka::CommitError;
use crate::plan::CommitPolicy;

/// The least time from one commit's end to the next one's start, when only idleness calls for it.
/// It keeps a trickle from flooding the coordinator, and lets the last commit's markers land.
const FLOOR: Duration = Duration::from_millis(2);
/// A batch this full comes from a backlog, where a lull is only the wait for the next fetch.
const RECORDS_PER_MILLISECOND_OF_LULL: u64 = 200;

pub struct Commits {
    committer: Committer,
    state: State,
    /// The last batch, whose buffers the next but one takes over.
    spare: Batch,
}

#[derive(Clone, Copy)]
enum State {
    /// A failed commit may yet succeed, so the group's offsets cannot be trusted.
    Settling,
    /// The last commit succeeded, and its producer is being replaced.
    Renewing,
    Ready {
        since: Instant,
    },
    InFlight,
}

impl Commits {
    pub fn new(committer: Committer) -> Self {
        Commits { committer, state: State::Settling, spare: Batch::default() }
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.state, State::Ready { .. })
    }

    pub fn is_settled(&self) -> bool {
        !matches!(self.state, State::Settling)
    }

    /// How long to wait for another record before the input counts as idle.
    pub fn patience(&self, batch: &Batch, policy: &CommitPolicy) -> Duration {
        let (State::Ready { since }, Some(opened)) = (self.state, batch.opened) else { return Duration::MAX };
        let to_ceiling = policy.interval.saturating_sub(opened.elapsed());
        if !batch.has_work() {
            return to_ceiling;
        }
        let lull = Duration::from_millis(batch.tally.records() / RECORDS_PER_MILLISECOND_OF_LULL);
        FLOOR.saturating_sub(since.elapsed()).max(lull).min(to_ceiling)
    }
}

impl Worker {
    pub(super) fn commit_if_due(&mut self, idle: bool) {
        let (State::Ready { since }, Some(opened)) = (self.commits.state, self.intake.batch.opened) else { return };
        let due = self.intake.is_full()
            || opened.elapsed() >= self.run.stage.commit.interval
            || idle && self.intake.batch.has_work() && since.elapsed() >= FLOOR;
        if due && !self.seal() {
            // The batch waits for the group to confirm that its partitions are still ours, or take them.
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Hands the batch to the committer, unless our standing in the group is in doubt. Effects,
    /// offsets and generation are taken together here, between two polls of the group.
    fn seal(&mut self) -> bool {
        let Some(generation) = self.member.generation() else { return false };
        let offsets = self.seats.seal();
        let batch = std::mem::replace(&mut self.intake.batch, std::mem::take(&mut self.commits.spare));
        if offsets.is_empty() {
            assert!(!batch.has_work(), "work without an offset would not be fenced");
        } else {
            self.commits.committer.commit(Sealed { batch, offsets, generation });
            self.commits.state = State::InFlight;
        }
        true
    }

    /// Waits up to `wait` for the first. Returns whether no commit failed.
    pub(super) fn take_reports(&mut self, mut wait: Duration) -> Result<bool, EngineError> {
        let mut succeeded = true;
        while let Some(report) = self.commits.committer.report(std::mem::take(&mut wait)) {
            let ready = State::Ready { since: Instant::now() };
            match report {
                Report::Fatal(error) => return Err(error),
                Report::Ready(rules) => (self.intake.rules, self.commits.state) = (rules, ready),
                Report::Done { mut sealed, result, ready: reusable } => {
                    self.commits.state = match result {
                        Ok(()) if reusable => ready,
                        Ok(()) => State::Renewing,
                        Err(_) => State::Settling,
                    };
                    succeeded &= result.is_ok();
                    self.after_commit(&sealed, result)?;
                    sealed.batch.clear(self.kept_bytes());
                    self.commits.spare = sealed.batch;
                }
            }
        }
        Ok(succeeded)
    }

    fn after_commit(&mut self, sealed: &Sealed, result: Result<(), CommitError>) -> Result<(), EngineError> {
        self.intake.adapt_to_commit(result.is_ok());
        let Err(error) = result else {
            self.run.totals.add(&sealed.batch);
            sealed.offsets.iter().for_each(|(partition, next)| self.intake.refusals.forget_before(partition, *next));
            return Ok(());
        };
        tracing::warn!(worker = self.id, cause = %error, "transaction failed; going on from what Kafka has committed");
        if let CommitError::Refused { cause, tags } = error {
            self.intake
                .refusals
                .learn(&self.run.stage, &sealed.batch, &tags, cause, |seat| self.seats.partition(seat))?;
        }
        self.recover()
    }

    /// Drops all uncommitted work and closes every task, so that each opens again as on assignment.
    ///
    /// Every task, also those with no part in a failed batch: the batch after it is dropped too, and
    /// reading on would let the next commit pass records that left no trace. Nor do we rewind from
    /// memory, since a commit that failed in our eyes may have succeeded in Kafka's.
    pub(super) fn recover(&mut self) -> Result<(), EngineError> {
        self.intake.batch.clear(self.kept_bytes());
        self.seats.close(|_| true)
    }

    /// Returns whether no commit failed.
    pub(super) fn await_commit(&mut self) -> Result<bool, EngineError> {
        let mut succeeded = true;
        while matches!(self.commits.state, State::InFlight) {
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
        self.run.stage.commit.max_bytes * 2
    }
}
