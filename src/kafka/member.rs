//! Membership of a consumer group. The member only learns which partitions are ours: a
//! [`Reader`](super::Reader) fetches them, which keeps librdkafka from choosing a start offset and
//! from throwing its prefetch away at every rebalance.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, TopicPartitionList};

use super::native::{Content, Generation, Native};
use super::{ClientError, Committed, notices, reader, settings};
use crate::plan::Connection;
use crate::record::Partition;

/// How long after a lost connection or session a request from before it may still turn up.
const ECHO: Duration = Duration::from_secs(30);

pub struct Member {
    native: Arc<Native<BaseConsumer>>,
    config: ClientConfig,
    topics: Vec<String>,
    held: Vec<Partition>,
    /// Whether the change that the group waits on is an assignment.
    unacknowledged: Option<bool>,
    /// When it last lost a connection or its session.
    troubled: Option<Instant>,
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
pub enum Change {
    Assigned(Vec<Partition>),
    Revoked(Vec<Partition>),
    /// Others may own them already.
    Lost(Vec<Partition>),
}

pub struct Standing<G> {
    pub place: Place,
    pub generation: G,
}

/// Before it has joined, and after some errors, the id is empty or the number negative.
#[derive(Clone, Debug)]
pub struct Place {
    pub member: String,
    pub number: i32,
    /// As opposed to KIP-848's protocol.
    pub is_classic: bool,
}

impl Place {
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
        let member = Member { native, config, topics, held: Vec::new(), unacknowledged: None, troubled: None };
        member.subscribe()?;
        Ok(member)
    }

    fn subscribe(&self) -> Result<(), ClientError> {
        Ok(self.native.client.subscribe(&self.topics.iter().map(String::as_str).collect::<Vec<_>>())?)
    }

    /// An error means that this member is finished. If it is fenced, another copy has its id.
    pub fn next_change(&mut self) -> Result<Option<Change>, ClientError> {
        match self.poll(Duration::ZERO) {
            Err(error) if error.is_fenced() && self.may_have_fenced_itself() => {
                let fresh = Arc::new(Native::new(self.config.create()?, BaseConsumer::client));
                let finished = std::mem::replace(&mut self.native, fresh);
                // Closing can hang.
                std::thread::spawn(move || drop(finished));
                self.unacknowledged = None;
                self.subscribe()?;
                Ok(Some(Change::Lost(std::mem::take(&mut self.held))))
            }
            polled => polled,
        }
    }

    /// After its session times out, the client forgets its member id but may still send a heartbeat. And a broker that
    /// was stalled may take a request to join that the client gave up, after the one that replaced it. Either way the
    /// broker fences the member as if a twin had come. A real twin goes on doing so once the trouble is past.
    fn may_have_fenced_itself(&self) -> bool {
        self.troubled.is_some_and(|when| when.elapsed() < ECHO)
            || self.standing().is_some_and(|standing| standing.place.member.is_empty())
    }

    fn poll(&mut self, wait: Duration) -> Result<Option<Change>, ClientError> {
        while let Some(event) = self.native.poll(wait) {
            match event.content() {
                Content::Assign => {
                    self.held.extend(event.partitions());
                    self.unacknowledged = Some(true);
                    return Ok(Some(Change::Assigned(event.partitions())));
                }
                Content::Revoke => {
                    let (partitions, lost) = (event.partitions(), self.native.client.assignment_lost());
                    self.held.retain(|partition| !partitions.contains(partition));
                    self.unacknowledged = Some(false);
                    self.troubled = lost.then(Instant::now).or(self.troubled);
                    return Ok(Some(if lost { Change::Lost(partitions) } else { Change::Revoked(partitions) }));
                }
                Content::Error(error, _) if error.is_permanent() => return Err(error),
                Content::Error(..) if self.native.fatal_error().is_some() => {}
                other => {
                    self.troubled = notices::is_trouble(&other).then(Instant::now).or(self.troubled);
                    notices::log(&other);
                }
            }
        }
        self.native.fatal_error().map_or(Ok(None), Err)
    }

    /// Answers the last change, if that has not been done. A fatal error is left for the next poll to report.
    pub fn acknowledge(&mut self) -> Result<(), ClientError> {
        let (client, none) = (&self.native.client, TopicPartitionList::new());
        let answered = match self.unacknowledged.take() {
            Some(true) => client.incremental_assign(&none),
            Some(false) => client.incremental_unassign(&none),
            None => Ok(()),
        };
        self.unless_finished(answered.map_err(ClientError::from))
    }

    fn unless_finished(&self, result: Result<(), ClientError>) -> Result<(), ClientError> {
        if self.native.fatal_error().is_some() { Ok(()) } else { result }
    }

    pub fn offsets(&self) -> Offsets {
        Offsets(Arc::clone(&self.native))
    }

    pub fn standing(&self) -> Option<Standing<Generation>> {
        let generation = self.native.generation()?;
        let (member, number, is_classic) =
            (generation.member_id(), generation.number(), settings::is_classic(&self.config));
        Some(Standing { place: Place { member, number, is_classic }, generation })
    }

    /// Gives up all partitions. Merely closing would keep a static member's idle until it times out.
    pub fn leave(&mut self, give_up: impl Fn() -> bool) -> Result<(), ClientError> {
        self.acknowledge()?;
        self.native.fatal_error().map_or(Ok(()), Err)?;
        self.native.client.unsubscribe();
        while !give_up() && (self.poll(Duration::from_millis(20))?.is_some() || !self.held.is_empty()) {
            self.acknowledge()?;
        }
        Ok(())
    }

    pub fn rejoin(&mut self, give_up: impl Fn() -> bool) -> Result<(), ClientError> {
        let rejoined = self.leave(give_up).and_then(|()| self.subscribe());
        self.unless_finished(rejoined)
    }
}
