//! How a worker stops its work, for whatever reason, as a state machine with no I/O.
//!
//! A stop leaves no uncommitted work: it commits all of it, or else drops all of it and closes every task. Only then
//! does the worker do what the stop was for.
//!
//! Unless a comment names another test, `the_guarantees_hold_through_every_fault` fails without the rule.

use std::time::{Duration, Instant};

use crate::base::record::Partition;

/// Tasks that are about to close may take this long to settle the calls that they have made.
pub const FINISH_TIMEOUT: Duration = Duration::from_secs(3);
/// A stop then waits this long for a producer, or for a generation that the broker takes.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(7);
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(2);

/// ```text
///                 finish                    calls settled, or 3 s
/// --> Processing --------> FinishingCalls ------------------------> Committing <-- commit
///      ^   ^                                                         |      |
///      |   |            abort, or a failed commit --> Aborting <-----'      | all committed
///      |   |                                             |     cannot commit|
///      |   |                                             v                  |
///      |   '-------------------------------- the worker does each `Then` <--'
///      |                                         | Pause         | Exit
///      '--------------- resume --------------- Paused          Exited
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
enum RunState {
    Processing,
    /// Nothing is read, and the tasks that will close start no further record. The next owner of their partitions would
    /// repeat the calls that they leave unsettled (`scaling_and_clean_stops_repeat_no_answered_call`).
    FinishingCalls {
        deadline: Instant,
    },
    /// The tasks stand still until all that they have settled is committed.
    Committing {
        deadline: Instant,
    },
    /// Nothing more is sent, since the work may be of partitions that have had another owner.
    Aborting,
    /// No task is open, so a stop has nothing to wait for.
    Paused,
    Exited,
}

/// What a stop is for.
#[derive(PartialEq, Eq)]
pub enum Then {
    /// Give up these partitions, and let the group go on.
    AckRevoke(Vec<Partition>),
    /// Give up these partitions, which others may own already.
    DropLost(Vec<Partition>),
    Rejoin,
    Pause,
    /// The batch holds a dead letter that pauses the stage, for this reason.
    Halt(String),
    ReloadTable(usize),
    /// The local stores are damaged, with this cause.
    RebuildStores(String),
    /// Only open the tasks again, from the group's offsets.
    Reopen,
    Exit,
}

impl Then {
    pub fn closes(&self, partition: &Partition) -> bool {
        !matches!(self, Then::AckRevoke(revoked) if !revoked.contains(partition))
    }
}

/// What the worker must do in this turn.
pub enum RunCommand {
    Process,
    /// Move the records that wait in tasks, but read no others.
    FinishCalls,
    /// Hand the committer a batch, or else call [`Run::abort`].
    Commit,
    AwaitReport,
    /// No batch is in flight. Unless `is_committed`, drop all work and close every task. Then do each of these.
    Conclude {
        then: Vec<Then>,
        is_committed: bool,
    },
}

/// How a transaction has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CommitOutcome {
    /// Unless `is_reusable`, the producer is being replaced.
    Committed { is_reusable: bool },
    /// The broker refused its offsets for their generation, so it was never asked to commit. The worker keeps the
    /// batch.
    StaleGeneration,
    /// It may have been committed all the same.
    Failed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ProducerState {
    /// A new producer has yet to end its predecessor's transaction.
    Settling,
    /// The last commit succeeded, and its producer is being replaced.
    Renewing,
    Ready {
        since: Instant,
    },
    InFlight,
}

/// Tell it each reason to stop and each report of the committer's, and ask [`Run::poll`] once in each turn.
pub struct Run {
    state: RunState,
    /// These are the reasons for the stop that is under way. A failure may add its own to the first.
    then: Vec<Then>,
    producer: ProducerState,
}

impl Run {
    pub fn new() -> Run {
        Run { state: RunState::Processing, then: Vec::new(), producer: ProducerState::Settling }
    }

    /// Other reasons to stop, rebalances among them, wait until this is over.
    pub fn is_stopping(&self) -> bool {
        !self.then.is_empty()
    }

    pub fn is_paused(&self) -> bool {
        self.state == RunState::Paused
    }

    pub fn has_exited(&self) -> bool {
        self.state == RunState::Exited
    }

    pub fn has_producer(&self) -> bool {
        self.producer != ProducerState::Settling
    }

    /// Tasks need their topics' rules, which come with a producer. And a commit that has failed may yet succeed until a
    /// new producer has settled it, so a task that opened sooner could repeat the batch. Kafka's wait for stable offsets
    /// rules that out too, so no test can tell this second guard from the first.
    pub fn may_open_tasks(&self) -> bool {
        self.state == RunState::Processing && self.has_producer()
    }

    /// Says since when the committer has been ready for a batch, if it is.
    pub fn ready_since(&self) -> Option<Instant> {
        if let ProducerState::Ready { since } = self.producer { Some(since) } else { None }
    }

    /// Whether this partition's task must finish its calls now.
    pub fn winds_down(&self, partition: &Partition) -> bool {
        matches!(self.state, RunState::FinishingCalls { .. }) && self.then.iter().any(|then| then.closes(partition))
    }

    /// Stops once the calls that have been made are committed.
    pub fn finish(&mut self, then: Then, now: Instant) {
        self.stop(RunState::FinishingCalls { deadline: now + FINISH_TIMEOUT }, then);
    }

    /// Stops once what has settled so far is committed.
    pub fn commit(&mut self, then: Then, now: Instant) {
        self.stop(RunState::Committing { deadline: now + COMMIT_TIMEOUT }, then);
    }

    /// Stops and drops all uncommitted work.
    pub fn abort(&mut self, then: Then) {
        self.stop(RunState::Aborting, then);
    }

    pub fn resume(&mut self) {
        self.state = RunState::Processing;
    }

    fn stop(&mut self, state: RunState, then: Then) {
        if !matches!(self.state, RunState::Paused | RunState::Aborting) {
            self.state = state;
        }
        // The batch in flight may meet the damage that has already been found.
        if self.then.iter().all(|known| std::mem::discriminant(known) != std::mem::discriminant(&then)) {
            self.then.push(then);
        }
    }

    pub fn handle_producer_ready(&mut self, now: Instant) {
        self.producer = ProducerState::Ready { since: now };
    }

    pub fn handle_batch_sent(&mut self) {
        self.producer = ProducerState::InFlight;
    }

    pub fn handle_commit(&mut self, outcome: CommitOutcome, now: Instant) {
        self.producer = match outcome {
            CommitOutcome::Committed { is_reusable: true } => ProducerState::Ready { since: now },
            CommitOutcome::Committed { is_reusable: false } => ProducerState::Renewing,
            CommitOutcome::StaleGeneration | CommitOutcome::Failed => ProducerState::Settling,
        };
        // A slow commit may have used up the time in which the next batch was to get its producer.
        if let (RunState::Committing { deadline }, ProducerState::Renewing) = (&mut self.state, self.producer) {
            *deadline = (now + RENEWAL_TIMEOUT).max(*deadline);
        }
        let is_late = matches!(self.state, RunState::Committing { deadline } if now >= deadline);
        // After a failure we can neither send the batch again, since Kafka may have it, nor go on without it, since the
        // next commit would pass records that left no trace. A stale generation is no such failure. Any rebalance
        // brings one, and dropping the batch would repeat its calls
        // (`scaling_and_clean_stops_repeat_no_answered_call`).
        if outcome == CommitOutcome::Failed || outcome == CommitOutcome::StaleGeneration && is_late {
            self.abort(Then::Reopen);
        }
    }

    /// `awaits_calls` says that a task which winds down has calls to settle, and `has_batch` that work waits for a
    /// commit.
    pub fn poll(&mut self, awaits_calls: bool, has_batch: bool, now: Instant) -> RunCommand {
        let is_committed = match self.state {
            _ if !self.is_stopping() => return RunCommand::Process,
            RunState::FinishingCalls { deadline } if awaits_calls && now < deadline => return RunCommand::FinishCalls,
            RunState::FinishingCalls { .. } => {
                self.state = RunState::Committing { deadline: now + COMMIT_TIMEOUT };
                return self.poll(awaits_calls, has_batch, now);
            }
            // The batch in flight may yet commit. Its state then goes to its tasks' stores, so they must still be open.
            _ if self.producer == ProducerState::InFlight => return RunCommand::AwaitReport,
            RunState::Committing { .. } if !has_batch => true,
            RunState::Committing { .. } if self.ready_since().is_some() => return RunCommand::Commit,
            // A slow commit has its producer replaced. Giving up meanwhile would drop the next batch with its answered
            // calls (`a_stop_that_meets_a_slow_commit_repeats_no_call`).
            RunState::Committing { deadline } if now < deadline => return RunCommand::AwaitReport,
            _ => false,
        };
        let then = std::mem::take(&mut self.then);
        self.state = match self.state {
            _ if then.contains(&Then::Exit) => RunState::Exited,
            state if state == RunState::Paused || then.contains(&Then::Pause) => RunState::Paused,
            _ => RunState::Processing,
        };
        RunCommand::Conclude { then, is_committed }
    }
}
