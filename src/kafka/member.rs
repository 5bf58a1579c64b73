//! MemberMetadata of a consumer group. The member only learns which partitions are ours: a
//! [`Reader`](super::Reader) fetches them, which keeps librdkafka from choosing a start offset and
//! from throwing its prefetch away at every rebalance.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, TopicPartitionList};

use super::native::{Content, Generation, Native};
use super::quirks::{closing, resends};
use super::{ClientError, Committed, notices, reader, settings};
use crate::base::record::Partition;
use crate::kafka::Connection;

/// How long after a lost connection or session a request from before it may still turn up.
const ECHO: Duration = Duration::from_secs(30);
/// Leaving waits for a rebalance that is under way. A client that takes longer is stuck.
const LEAVING: Duration = Duration::from_secs(30);

pub struct Member {
    native: Arc<Native<BaseConsumer>>,
    config: ClientConfig,
    topics: Vec<String>,
    held: Vec<Partition>,
    turn: RebalanceTurn,
    /// Its id at the last assignment.
    assigned_as: Option<String>,
    /// When it last lost a connection or its session.
    troubled: Option<Instant>,
}

/// Where the exchange with the client stands.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RebalanceTurn {
    Free,
    Assigning,
    Unassigning,
    /// A classic rebalance takes partitions away. The client waits, and queues its assignment as we acknowledge.
    HandingOver,
    AssignmentDue,
    /// If a source gains partitions during a handover, librdkafka joins again without waiting for us. It then counts
    /// that handover as under way for ever, and ignores every later rebalance.
    Derailed,
}

/// Asks for the group's offsets, from any thread, of the coordinator that gave the member its partitions. A client
/// that sends no heartbeats would go on asking a deposed one, which knows nothing of their last owner's commits.
pub struct Offsets(Arc<Native<BaseConsumer>>);

impl Offsets {
    /// Waits until no transaction holds one of them open.
    pub fn committed(&self, partitions: &[Partition], wait: Duration) -> Result<Vec<Option<Committed>>, ClientError> {
        reader::committed(&self.0.client, partitions, wait)
    }
}

/// The group waits for [`Member::acknowledge`] before it goes on.
pub enum Rebalance {
    Assigned(Vec<Partition>),
    Revoked(Vec<Partition>),
    /// Others may own them already.
    Lost(Vec<Partition>),
}

pub struct MemberMetadata<G> {
    pub place: MemberIdentity,
    pub generation: G,
}

/// Before it has joined, and after some errors, the id is empty or the number negative.
#[derive(Clone, Debug)]
pub struct MemberIdentity {
    pub member: String,
    pub number: i32,
    /// As opposed to KIP-848's protocol.
    pub is_classic: bool,
}

impl MemberIdentity {
    pub fn has_joined(&self) -> bool {
        self.number > 0 && !self.member.is_empty()
    }
}

impl Member {
    pub fn join(connection: &Connection, id: &str, group: &str, topics: Vec<String>) -> Result<Member, ClientError> {
        let mut config = settings::consumer(connection, id);
        // Under KIP-848 a static member that restarts is refused until its old session expires.
        if settings::is_classic(&config) {
            config.set("group.instance.id", id);
        }
        let native = Arc::new(Native::new(config.set("group.id", group).create()?, BaseConsumer::client));
        let member = Member {
            native,
            config,
            topics,
            held: Vec::new(),
            turn: RebalanceTurn::Free,
            assigned_as: None,
            troubled: None,
        };
        member.subscribe()?;
        Ok(member)
    }

    fn subscribe(&self) -> Result<(), ClientError> {
        Ok(self.native.client.subscribe(&self.topics.iter().map(String::as_str).collect::<Vec<_>>())?)
    }

    /// An error means that this member is finished. If it is fenced, another copy has its id.
    pub fn next_change(&mut self) -> Result<Option<Rebalance>, ClientError> {
        let lost = match (self.poll(Duration::ZERO), self.turn) {
            (Err(error), _) if error.is_fenced() && self.may_have_fenced_itself() => {
                tracing::warn!(
                    instance = self.config.get("group.instance.id"),
                    "fenced from the group; joining again. If this goes on, two copies have one --instance"
                );
                self.replace_client()?
            }
            (Ok(_), RebalanceTurn::Derailed)
            | (Ok(None | Some(Rebalance::Revoked(_) | Rebalance::Lost(_))), RebalanceTurn::AssignmentDue) => {
                self.replace_stuck_client()?
            }
            (polled, _) => return Ok(polled?.inspect(|change| self.note(change))),
        };
        Ok(Some(Rebalance::Lost(lost)))
    }

    /// Returns what the old one held.
    fn replace_client(&mut self) -> Result<Vec<Partition>, ClientError> {
        let fresh = Arc::new(Native::new(self.config.create()?, BaseConsumer::client));
        let finished = std::mem::replace(&mut self.native, fresh);
        closing::close_in_background(finished);
        self.turn = RebalanceTurn::Free;
        self.subscribe().map(|()| std::mem::take(&mut self.held))
    }

    fn replace_stuck_client(&mut self) -> Result<Vec<Partition>, ClientError> {
        tracing::warn!(
            group = self.config.get("group.id"),
            "the group's client has lost its way; joining with a new one"
        );
        self.troubled = Some(Instant::now());
        self.replace_client()
    }

    /// After its session times out, the client forgets its member id but may still send a heartbeat. A broker that was
    /// stalled may take a request to join that the client gave up, after the one that replaced it. And one that was deposed
    /// hands out ids that its successor never hears of. Each time the member is fenced as if a twin had come. A real twin
    /// goes on doing so once the trouble is past.
    fn may_have_fenced_itself(&self) -> bool {
        self.troubled.is_some_and(|when| when.elapsed() < ECHO) || self.id().is_none() || self.id() != self.assigned_as
    }

    fn id(&self) -> Option<String> {
        self.standing().map(|standing| standing.place.member).filter(|id| !id.is_empty())
    }

    fn poll(&mut self, wait: Duration) -> Result<Option<Rebalance>, ClientError> {
        while let Some(event) = self.native.poll(wait) {
            match event.content() {
                Content::Assign => return Ok(Some(Rebalance::Assigned(event.partitions()))),
                Content::Revoke if self.native.client.assignment_lost() => {
                    self.troubled = Some(Instant::now());
                    return Ok(Some(Rebalance::Lost(event.partitions())));
                }
                Content::Revoke => return Ok(Some(Rebalance::Revoked(event.partitions()))),
                Content::Error(error, _) if error.is_permanent() => return Err(error),
                Content::Error(..) if self.native.fatal_error().is_some() => {}
                other => {
                    self.troubled = resends::is_trouble(&other).then(Instant::now).or(self.troubled);
                    notices::log(&other);
                }
            }
        }
        self.native.fatal_error().map_or(Ok(None), Err)
    }

    fn note(&mut self, change: &Rebalance) {
        match change {
            Rebalance::Assigned(partitions) => {
                self.held.extend_from_slice(partitions);
                self.assigned_as = self.id();
            }
            Rebalance::Revoked(gone) | Rebalance::Lost(gone) => self.held.retain(|partition| !gone.contains(partition)),
        }
        self.turn = match change {
            Rebalance::Assigned(_) => RebalanceTurn::Assigning,
            Rebalance::Revoked(_) if settings::is_classic(&self.config) => RebalanceTurn::HandingOver,
            Rebalance::Revoked(_) | Rebalance::Lost(_) => RebalanceTurn::Unassigning,
        };
    }

    /// Answers the last change, if that has not been done. A fatal error is left for the next poll to report.
    pub fn acknowledge(&mut self) -> Result<(), ClientError> {
        let answered = self.answer();
        self.unless_finished(answered)
    }

    fn answer(&mut self) -> Result<(), ClientError> {
        let (turn, none) = (self.turn, TopicPartitionList::new());
        self.turn = match turn {
            RebalanceTurn::Free | RebalanceTurn::AssignmentDue | RebalanceTurn::Derailed => return Ok(()),
            RebalanceTurn::HandingOver if self.poll(Duration::ZERO)?.is_some() => RebalanceTurn::Derailed,
            RebalanceTurn::HandingOver => RebalanceTurn::AssignmentDue,
            RebalanceTurn::Assigning | RebalanceTurn::Unassigning => RebalanceTurn::Free,
        };
        let client = &self.native.client;
        Ok(if turn == RebalanceTurn::Assigning {
            client.incremental_assign(&none)
        } else {
            client.incremental_unassign(&none)
        }?)
    }

    fn unless_finished(&self, result: Result<(), ClientError>) -> Result<(), ClientError> {
        if self.native.fatal_error().is_some() { Ok(()) } else { result }
    }

    pub fn offsets(&self) -> Offsets {
        Offsets(Arc::clone(&self.native))
    }

    pub fn standing(&self) -> Option<MemberMetadata<Generation>> {
        let generation = self.native.generation()?;
        let (member, number, is_classic) =
            (generation.member_id(), generation.number(), settings::is_classic(&self.config));
        Some(MemberMetadata { place: MemberIdentity { member, number, is_classic }, generation })
    }

    /// Gives up all partitions, and says whether it could. Merely closing would keep a static member's idle until it
    /// times out.
    pub fn leave(&mut self, give_up: impl Fn() -> bool) -> Result<bool, ClientError> {
        self.acknowledge()?;
        self.native.fatal_error().map_or(Ok(()), Err)?;
        self.native.client.unsubscribe();
        while !give_up() && self.turn != RebalanceTurn::Derailed {
            self.turn = RebalanceTurn::Free;
            match self.poll(Duration::from_millis(20))? {
                Some(change) => self.note(&change),
                None if self.held.is_empty() => return Ok(true),
                None => {}
            }
            self.acknowledge()?;
        }
        Ok(false)
    }

    /// A client that is left outside the group after a race with a rebalance never subscribes again, so one that has no
    /// place to give up is replaced.
    pub fn rejoin(&mut self, is_stopping: impl Fn() -> bool) -> Result<(), ClientError> {
        let (began, is_outside) = (Instant::now(), self.id().is_none());
        let rejoined = match self.leave(|| is_outside || is_stopping() || began.elapsed() > LEAVING) {
            Ok(true) => self.subscribe(),
            Ok(false) if is_stopping() => Ok(()),
            Ok(false) => self.replace_stuck_client().map(drop),
            Err(error) => Err(error),
        };
        self.unless_finished(rejoined)
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::mocking::MockCluster;
    use rdkafka::types::RDKafkaApiKey;
    use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_FENCED_INSTANCE_ID as FENCED;

    use super::*;

    fn await_change(member: &mut Member) -> Result<Rebalance, ClientError> {
        let began = Instant::now();
        loop {
            // Leaves the member's id as the only ground for doubting a fence.
            member.troubled = None;
            if let Some(change) = member.next_change()? {
                return Ok(change);
            }
            assert!(began.elapsed() < Duration::from_secs(60), "the group did not change");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    #[test]
    fn a_fence_means_a_twin_only_once_the_id_is_confirmed() {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("t", 1, 1).unwrap();
        let connection = Connection { brokers: cluster.bootstrap_servers(), ..Connection::default() };
        let join = |group| Member::join(&connection, "a", group, vec!["t".to_owned()]).unwrap();

        cluster.request_errors(RDKafkaApiKey::SyncGroup, &[FENCED]);
        assert!(matches!(await_change(&mut join("joining")), Ok(Rebalance::Lost(held)) if held.is_empty()));

        let mut member = join("settled");
        assert!(matches!(await_change(&mut member), Ok(Rebalance::Assigned(_))));
        member.acknowledge().unwrap();
        cluster.request_errors(RDKafkaApiKey::Heartbeat, &[FENCED]);
        assert!(await_change(&mut member).is_err_and(|error| error.is_fenced()));
    }
}
