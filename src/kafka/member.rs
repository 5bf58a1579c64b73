//! The client that is a member of a consumer group. It only learns which partitions are ours: a
//! [`Reader`](super::Reader) fetches them, which keeps librdkafka from choosing a start offset and
//! from throwing its prefetch away at every rebalance.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, TopicPartitionList};

use super::native::{Content, Generation, Native};
use super::quirks::{closing, resends};
use super::{ClientError, Committed, notices, reader, settings};
use crate::base::record::Partition;
use crate::kafka::Connection;

pub struct Member {
    native: Arc<Native<BaseConsumer>>,
    config: ClientConfig,
    topics: Vec<String>,
    wake: Wake,
}

type Wake = Arc<dyn Fn() + Send + Sync>;

pub enum MemberEvent {
    Rebalance(Rebalance),
    /// The client has lost a connection or its session.
    Trouble,
    /// The broker has given its instance id to another member, so this client is finished.
    Fenced,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberCommand {
    /// Answers [`Rebalance::Assigned`].
    Assign,
    /// Answers [`Rebalance::Revoked`] or [`Rebalance::Lost`].
    Unassign,
    Subscribe,
    /// The client leaves once it has revoked all that it holds, so it must be polled on.
    Unsubscribe,
    /// Subscribes with a new client, which holds nothing.
    ReplaceClient,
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

/// The group waits for the [`MemberCommand`] that answers it.
pub enum Rebalance {
    Assigned(Vec<Partition>),
    Revoked(Vec<Partition>),
    /// Others may own them already.
    Lost(Vec<Partition>),
}

pub struct MemberMetadata<G> {
    pub identity: MemberIdentity,
    pub generation: G,
}

/// Before it has joined, and after some errors, the id is empty or the number negative.
#[derive(Clone, Debug)]
pub struct MemberIdentity {
    pub member: String,
    pub number: i32,
    /// Otherwise the group follows KIP-848's protocol.
    pub is_classic: bool,
}

impl MemberIdentity {
    pub fn has_joined(&self) -> bool {
        self.number > 0 && !self.member.is_empty()
    }
}

impl Member {
    /// One of the client's threads calls `wake` when there is something to poll.
    pub fn join(
        connection: &Connection,
        (id, group): (&str, &str),
        topics: Vec<String>,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Member, ClientError> {
        let (mut config, wake): (_, Wake) = (settings::consumer(connection, id), Arc::new(wake));
        // Under KIP-848 a static member that restarts is refused until its old session expires.
        if settings::is_classic(&config) {
            config.set("group.instance.id", id);
        }
        let native = connect(config.set("group.id", group), &wake)?;
        let member = Member { native, config, topics, wake };
        member.subscribe()?;
        Ok(member)
    }

    fn subscribe(&self) -> Result<(), ClientError> {
        Ok(self.native.client.subscribe(&self.topics.iter().map(String::as_str).collect::<Vec<_>>())?)
    }

    /// An error means that this member is finished.
    pub fn poll(&self, wait: Duration) -> Result<Option<MemberEvent>, ClientError> {
        let finished = |error: ClientError| if error.is_fenced() { Ok(Some(MemberEvent::Fenced)) } else { Err(error) };
        while let Some(event) = self.native.poll(wait) {
            let rebalance = match event.content() {
                Content::Assign => Rebalance::Assigned,
                Content::Revoke if self.native.client.assignment_lost() => Rebalance::Lost,
                Content::Revoke => Rebalance::Revoked,
                Content::Error(error) if error.is_permanent() => return Err(error),
                Content::Error(..) if self.native.fatal_error().is_some() => continue,
                other => {
                    notices::log(&other);
                    if resends::is_trouble(&other) {
                        return Ok(Some(MemberEvent::Trouble));
                    }
                    continue;
                }
            };
            return Ok(Some(MemberEvent::Rebalance(rebalance(event.partitions()))));
        }
        self.native.fatal_error().map_or(Ok(None), finished)
    }

    /// A fatal error is left for the next poll to report.
    pub fn execute(&mut self, command: MemberCommand) -> Result<(), ClientError> {
        let (client, none) = (&self.native.client, TopicPartitionList::new());
        let result = match command {
            MemberCommand::Assign => client.incremental_assign(&none).map_err(ClientError::from),
            MemberCommand::Unassign => client.incremental_unassign(&none).map_err(ClientError::from),
            MemberCommand::Subscribe => self.subscribe(),
            MemberCommand::Unsubscribe => {
                if self.native.fatal_error().is_none() {
                    client.unsubscribe();
                }
                Ok(())
            }
            MemberCommand::ReplaceClient => {
                let fresh = connect(&self.config, &self.wake)?;
                let finished = std::mem::replace(&mut self.native, fresh);
                closing::close_in_background(finished);
                self.subscribe()
            }
        };
        if self.native.fatal_error().is_some() { Ok(()) } else { result }
    }

    /// Takes a value from [`settings::heartbeat_interval`].
    pub fn set_heartbeat_interval(&self, millis: &str) {
        self.native.set_heartbeat_interval(millis);
    }

    pub fn offsets(&self) -> Offsets {
        Offsets(Arc::clone(&self.native))
    }

    pub fn metadata(&self) -> Option<MemberMetadata<Generation>> {
        let generation = self.native.generation()?;
        let (member, number, is_classic) =
            (generation.member_id(), generation.number(), settings::is_classic(&self.config));
        Some(MemberMetadata { identity: MemberIdentity { member, number, is_classic }, generation })
    }
}

fn connect(config: &ClientConfig, wake: &Wake) -> Result<Arc<Native<BaseConsumer>>, ClientError> {
    let (mut client, wake): (BaseConsumer, _) = (config.create()?, Arc::clone(wake));
    client.set_nonempty_callback(move || wake());
    Ok(Arc::new(Native::new(client, BaseConsumer::client)))
}
