//! A worker's membership of its consumer group, as a state machine with no I/O.
//!
//! The broker checks a transaction's generation, but not who owns a partition. This machine therefore decides under
//! which generation work may commit, and lets the group go on only when no work of a departing partition is left.
//!
//! Unless a comment names another test, `the_guarantees_hold_through_every_fault` fails without the rule.

#[cfg(test)]
mod tests;
mod watch;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::EngineError;
use super::run::Then;
use crate::base::record::Partition;
use crate::kafka::{Coverage, MemberCommand, MemberEvent, MemberIdentity, Rebalance};
use watch::CoverageWatch;

/// For this long after a lost connection or session, a request from before it may still reach the broker.
const ECHO: Duration = Duration::from_secs(30);
/// Leaving waits for a rebalance that is under way. A client that takes longer is stuck.
const REJOIN_TIMEOUT: Duration = Duration::from_secs(30);
/// A worker that exits waits less. If it fails to leave, the others take over when its session ends.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
/// A client that holds nothing has left once it has been silent for this long.
const SILENCE: Duration = Duration::from_millis(20);

/// ```text
///               assigned            revoked             released
/// --> Joining ----------> Stable ----------> Revoking ----------> Acknowledging
///      ^  ^                | ^ ^                |                      |
///      |  '----- lost -----' | '--- released, --'                      | client silent
///      |                     |      under KIP-848                      v
///      |                     '------------- assigned -------- AwaitingAssignment
///      |
///      '---- rejoins ---- Leaving ---- exits ----> Left
///
/// Any state goes to Leaving on `leave`, and to Joining when a fenced or stuck client is replaced.
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
enum GroupState {
    /// No assignment is confirmed, so nothing may commit.
    Joining,
    Stable,
    /// The client and the group wait while the worker commits or drops the revoked partitions' work.
    Revoking {
        is_classic: bool,
    },
    /// That work is gone. The answer follows one more poll, which shows whether the client has waited for it.
    Acknowledging,
    /// A classic client queues its new assignment as it takes the answer.
    AwaitingAssignment,
    Leaving(Departure),
    Left,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Departure {
    rejoins: bool,
    deadline: Instant,
    /// This is [`GroupState::Acknowledging`] for a member that is leaving.
    is_acknowledging: bool,
}

/// What the worker must do, in this order and before it seals anything.
pub enum GroupCommand {
    Client(MemberCommand),
    /// Find in the background whether every partition has an owner, for [`Group::handle_coverage`].
    AskCoverage,
    AddTasks(Vec<Partition>),
    /// Finish the calls under way and commit.
    Finish(Then),
    /// Drop all uncommitted work.
    Abort(Then),
}

/// Whether the partitions held before were ours all along.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Continuity {
    Unbroken,
    /// We missed a generation.
    Unknown,
    /// The group may have expelled us without the client saying so.
    Broken,
}

/// Give it the result of each poll of the client, and after any `handle_*` or `leave` take all of its commands.
pub struct Group {
    worker: String,
    sources: Vec<String>,
    state: GroupState,
    commands: VecDeque<GroupCommand>,
    held: Vec<Partition>,
    /// The client had this identity at the last assignment.
    confirmed: Option<MemberIdentity>,
    must_rejoin: bool,
    /// In this generation another member may hold what we were given.
    disputed: Option<i32>,
    /// The client last lost a connection or its session at this time.
    troubled: Option<Instant>,
    watch: CoverageWatch,
}

impl Group {
    /// `must_rejoin` says that the first assignment may be a stale one. `seed` is for jitter.
    pub fn new(worker: &str, sources: Vec<String>, must_rejoin: bool, seed: u64) -> Group {
        let (commands, held, confirmed, disputed, troubled) = Default::default();
        let (worker, state, watch) = (worker.to_owned(), GroupState::Joining, CoverageWatch::new(seed));
        Group { worker, sources, state, commands, held, confirmed, must_rejoin, disputed, troubled, watch }
    }

    pub fn is_confirmed(&self) -> bool {
        self.confirmed.is_some()
    }

    /// Whether only an event of the client, or the routine look at the group, can change anything.
    pub fn is_stable(&self) -> bool {
        self.state == GroupState::Stable
    }

    /// Whether offsets may be committed under this identity. A zombie's client rejoins in the background, so its old
    /// work would otherwise commit under a valid generation, after the partition's new owner has done it too.
    pub fn may_commit_as(&self, identity: &MemberIdentity) -> bool {
        self.continuity(Some(identity)) == Continuity::Unbroken
    }

    /// Says how long the next poll of the client may wait, or `None` if it must not be polled.
    pub fn poll_timeout(&self) -> Option<Duration> {
        match self.state {
            GroupState::Revoking { .. } | GroupState::Left => None,
            GroupState::Leaving(Departure { is_acknowledging: false, .. }) => Some(SILENCE),
            _ => Some(Duration::ZERO),
        }
    }

    pub fn poll_command(&mut self) -> Option<GroupCommand> {
        self.commands.pop_front()
    }

    /// `event` is `None` if the client had none. Otherwise `identity` is the client's, taken after the event.
    pub fn handle_event(
        &mut self,
        event: Option<MemberEvent>,
        identity: Option<MemberIdentity>,
        now: Instant,
    ) -> Result<(), EngineError> {
        if matches!(event, Some(MemberEvent::Trouble | MemberEvent::Rebalance(Rebalance::Lost(_)))) {
            self.troubled = Some(now);
        }
        match event {
            Some(MemberEvent::Trouble) => {}
            Some(MemberEvent::Fenced) => return self.on_fenced(identity, now),
            Some(MemberEvent::Rebalance(rebalance)) => self.on_rebalance(rebalance, identity, now),
            None => self.on_silence(now),
        }
        Ok(())
    }

    /// No work of the revoked partitions is left. Were the group let on sooner, their next owner could start from
    /// offsets that our last commit then moves.
    pub fn handle_released(&mut self) {
        if self.state == (GroupState::Revoking { is_classic: true }) {
            self.state = GroupState::Acknowledging;
        } else {
            self.tell(MemberCommand::Unassign);
            self.come_to_rest();
        }
    }

    /// `coverage` is `None` if Kafka did not say.
    pub fn handle_coverage(&mut self, coverage: Option<Coverage>, identity: Option<MemberIdentity>) {
        if self.watch.calls_for_rejoin(coverage, identity) {
            tracing::warn!(worker = self.worker, "the group is at rest, but has left out a partition or this worker");
            self.commands.push_back(GroupCommand::Finish(Then::Rejoin));
        }
    }

    /// Gives up every partition, of which no work may be left. A static member that merely closed would keep them idle
    /// until its session ends (`a_clean_stop_hands_the_partitions_over_without_waiting_for_the_session`).
    pub fn leave(&mut self, rejoins: bool, identity: Option<MemberIdentity>, now: Instant) {
        if let GroupState::Revoking { .. }
        | GroupState::Acknowledging
        | GroupState::Leaving(Departure { is_acknowledging: true, .. }) = self.state
        {
            self.tell(MemberCommand::Unassign);
        }
        self.tell(MemberCommand::Unsubscribe);
        self.watch.restart(false);
        let deadline = now + if rejoins { REJOIN_TIMEOUT } else { EXIT_TIMEOUT };
        self.state = GroupState::Leaving(Departure { rejoins, deadline, is_acknowledging: false });
        self.confirmed = None;
        // A client that a race with a rebalance has left outside the group never subscribes again.
        if rejoins && identity.is_none_or(|identity| !identity.has_joined()) {
            self.replace_stuck_client(now);
        }
    }

    fn on_silence(&mut self, now: Instant) {
        match self.state {
            GroupState::Acknowledging => {
                self.tell(MemberCommand::Unassign);
                self.state = GroupState::AwaitingAssignment;
            }
            // The client has joined again without waiting for our answer, and will ignore every later rebalance.
            GroupState::AwaitingAssignment => self.replace_stuck_client(now),
            GroupState::Leaving(departure) if departure.is_acknowledging => {
                self.tell(MemberCommand::Unassign);
                self.state = GroupState::Leaving(Departure { is_acknowledging: false, ..departure });
            }
            GroupState::Leaving(Departure { rejoins: true, .. }) if self.held.is_empty() => {
                self.tell(MemberCommand::Subscribe);
                self.state = GroupState::Joining;
            }
            GroupState::Leaving(_) if self.held.is_empty() => self.state = GroupState::Left,
            // The client will never finish leaving, and so never join again.
            GroupState::Leaving(departure) if now > departure.deadline => self.replace_stuck_client(now),
            GroupState::Leaving(_) => {}
            _ => self.commands.extend(self.watch.is_due(now).then_some(GroupCommand::AskCoverage)),
        }
    }

    fn on_rebalance(&mut self, rebalance: Rebalance, identity: Option<MemberIdentity>, now: Instant) {
        self.watch.restart(!self.is_confirmed());
        let is_classic = identity.as_ref().is_none_or(|identity| identity.is_classic);
        match (self.state, rebalance) {
            // If a source gains partitions during a handover, librdkafka joins again without waiting for us. It then
            // counts that handover as under way for ever, and ignores every later rebalance. The real client plays this
            // out in `an_instance_whose_source_grows_in_a_handover_follows_later_rebalances`.
            (GroupState::Acknowledging | GroupState::Leaving(Departure { is_acknowledging: true, .. }), _) => {
                self.tell(MemberCommand::Unassign);
                self.replace_stuck_client(now);
            }
            (GroupState::AwaitingAssignment, Rebalance::Revoked(_) | Rebalance::Lost(_)) => {
                self.replace_stuck_client(now);
            }
            (GroupState::Leaving(_), Rebalance::Assigned(partitions)) => {
                self.held.extend(partitions);
                self.tell(MemberCommand::Assign);
            }
            (GroupState::Leaving(departure), Rebalance::Revoked(partitions)) if is_classic => {
                self.forget(&partitions);
                self.state = GroupState::Leaving(Departure { is_acknowledging: true, ..departure });
            }
            (GroupState::Leaving(_), Rebalance::Revoked(partitions) | Rebalance::Lost(partitions)) => {
                self.forget(&partitions);
                self.tell(MemberCommand::Unassign);
            }
            (_, Rebalance::Assigned(partitions)) => self.on_assigned(partitions, identity),
            (_, Rebalance::Revoked(partitions)) => {
                // The next generation gives these partitions to others, so their work must not commit under it. It
                // would pass as "the next one" if the client was in this generation already at our last assignment.
                if let (Some(confirmed), Some(identity)) = (&mut self.confirmed, identity.filter(|it| it.has_joined()))
                {
                    confirmed.number = confirmed.number.min(identity.number - 1);
                }
                self.forget(&partitions);
                self.state = GroupState::Revoking { is_classic };
                self.commands.push_back(GroupCommand::Finish(Then::AckRevoke(partitions)));
            }
            (_, Rebalance::Lost(partitions)) => {
                self.forget(&partitions);
                // The group need not wait, since the batch in flight has the old generation and no other is sent.
                self.tell(MemberCommand::Unassign);
                self.lose(partitions);
            }
        }
    }

    fn on_assigned(&mut self, partitions: Vec<Partition>, identity: Option<MemberIdentity>) {
        let identity = identity.filter(MemberIdentity::has_joined);
        let (continuity, number) = (self.continuity(identity.as_ref()), identity.as_ref().map(|it| it.number));
        // Another member may have had our partitions meanwhile, and from now on our old work would pass as current.
        if continuity != Continuity::Unbroken && !self.held.is_empty() {
            self.commands.push_back(GroupCommand::Abort(Then::Reopen));
            // The client claimed partitions that it had lost. If the assignor believed it, their true owner has them
            // too, and both could commit in this generation.
            if continuity == Continuity::Broken {
                (self.must_rejoin, self.disputed) = (true, number);
            }
        }
        // If our leaving gets lost, static membership brings us back into the disputed generation.
        self.must_rejoin |= number.is_some() && number == self.disputed;
        // A restarted static member keeps the topics that have left its file.
        self.must_rejoin |= partitions.iter().any(|partition| self.sources.iter().all(|it| **it != *partition.topic));
        self.confirmed = identity.or(self.confirmed.take());
        self.held.extend_from_slice(&partitions);
        self.commands.push_back(GroupCommand::AddTasks(partitions));
        self.tell(MemberCommand::Assign);
        self.commands.extend(std::mem::take(&mut self.must_rejoin).then_some(GroupCommand::Abort(Then::Rejoin)));
        self.come_to_rest();
    }

    /// After its session times out, the client forgets its member id but may still send a heartbeat. A broker that was
    /// stalled may take a request to join that the client gave up, after the one that replaced it. And one that was
    /// deposed hands out ids that its successor never hears of. Each time the member is fenced as if another instance
    /// had its id. A real duplicate goes on fencing it once the trouble is past, and then the worker must exit
    /// (`a_fence_means_a_duplicate_instance_id_only_once_the_member_id_is_confirmed`).
    fn on_fenced(&mut self, identity: Option<MemberIdentity>, now: Instant) -> Result<(), EngineError> {
        let is_confirmed = self.confirmed.as_ref().zip(identity).is_some_and(|(old, new)| old.member == new.member);
        if is_confirmed && self.troubled.is_none_or(|when| now - when >= ECHO) {
            return Err(EngineError::Displaced(self.worker.clone()));
        }
        self.replace_client("fenced from the group; joining again. If this goes on, two instances have one --instance");
        Ok(())
    }

    fn replace_stuck_client(&mut self, now: Instant) {
        self.troubled = Some(now);
        self.replace_client("the group's client has lost its way; joining with a new one");
    }

    fn replace_client(&mut self, why: &str) {
        if let GroupState::Leaving(Departure { rejoins: false, .. }) = self.state {
            self.state = GroupState::Left;
            return;
        }
        tracing::warn!(worker = self.worker, "{why}");
        self.tell(MemberCommand::ReplaceClient);
        self.watch.restart(!self.is_confirmed());
        let held = std::mem::take(&mut self.held);
        self.lose(held);
    }

    /// Others may own these already. Work that outlived this would commit under the generation of our next assignment.
    fn lose(&mut self, partitions: Vec<Partition>) {
        (self.state, self.confirmed) = (GroupState::Joining, None);
        self.commands.push_back(GroupCommand::Abort(Then::DropLost(partitions)));
    }

    /// A member that joins generation n + 1 claims what it held in n, so nobody else is given that. One with a new id,
    /// or that has missed a generation, may have been replaced as the owner in between. KIP-848's epochs jump, and its
    /// client reports every loss. Without a number or an id, the broker would skip its check altogether.
    fn continuity(&self, identity: Option<&MemberIdentity>) -> Continuity {
        match (&self.confirmed, identity.filter(|identity| identity.has_joined())) {
            (None, _) => Continuity::Broken,
            (Some(old), Some(new)) if old.member != new.member => Continuity::Broken,
            (Some(old), Some(new)) if !new.is_classic || matches!(new.number - old.number, 0 | 1) => {
                Continuity::Unbroken
            }
            _ => Continuity::Unknown,
        }
    }

    fn come_to_rest(&mut self) {
        self.state = if self.is_confirmed() { GroupState::Stable } else { GroupState::Joining };
    }

    fn forget(&mut self, partitions: &[Partition]) {
        self.held.retain(|partition| !partitions.contains(partition));
    }

    fn tell(&mut self, command: MemberCommand) {
        self.commands.push_back(GroupCommand::Client(command));
    }
}
