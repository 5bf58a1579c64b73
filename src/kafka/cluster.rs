//! Questions about topics and groups, and creating topics.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::native::{Content, GroupDescription, Native, TopicDescription};
use super::quirks::describe_groups::Describer;
use super::{ClientError, ConnectError, notices, offset_list, settings, topic_id};
use crate::base::record::{NextOffset, Partition};
use crate::base::runtime::block_on;
use crate::base::sync::Turnstile;
use crate::kafka::{Connection, Start};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TURN_PATIENCE: Duration = Duration::from_secs(1);

pub struct Cluster {
    native: Native<AdminClient<DefaultClientContext>>,
    describer: Describer,
    describing: Turnstile,
    pub connection: Connection,
    pub brokers: usize,
}

#[derive(Clone, Copy)]
pub enum Bound {
    Start,
    End,
    /// The first record at or after this time in milliseconds, or else the end.
    Time(i64),
}

impl Bound {
    /// Returns `None` if the group's offsets say where to start.
    pub fn of_start(start: Start) -> Option<Bound> {
        match start {
            Start::Earliest => Some(Bound::Start),
            Start::Latest => Some(Bound::End),
            Start::Time(time) => Some(Bound::Time(time)),
            Start::Committed => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Coverage {
    Rebalancing,
    Whole,
    /// The group is at rest, and no member holds some partition.
    Orphans,
}

#[derive(Clone, Debug)]
pub struct TopicFacts {
    /// It differs once the topic has been deleted and created again, unless the brokers give topics no ids.
    pub id: String,
    pub partitions: i32,
    pub replicas: usize,
    pub config: BTreeMap<String, String>,
}

impl TopicFacts {
    /// Whether it is the topic that had its name and this id.
    pub fn is(&self, id: &str) -> bool {
        topic_id::is_same(id, &self.id)
    }

    pub fn number(&self, setting: &str) -> Option<i64> {
        self.config.get(setting)?.parse().ok()
    }

    pub fn max_bytes(&self) -> usize {
        self.number("max.message.bytes").map_or(1_048_588, |bytes| bytes as usize)
    }

    pub fn is_compacted(&self) -> bool {
        self.config.get("cleanup.policy").is_some_and(|policy| policy.contains("compact"))
    }

    /// Returns `None` if age alone never deletes a record.
    pub fn retention_ms(&self) -> Option<i64> {
        let deletes = self.config.get("cleanup.policy").is_none_or(|policy| policy.contains("delete"));
        self.number("retention.ms").filter(|&millis| deletes && millis >= 0)
    }
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct NewTopic {
    pub name: String,
    pub partitions: i32,
    pub replication: i32,
    pub config: BTreeMap<String, String>,
}

impl Cluster {
    /// How long one question may take.
    pub const TIMEOUT: Duration = Duration::from_secs(10);

    /// `topic` is one that we may ask about. It need not exist.
    pub fn connect(connection: &Connection, topic: &str) -> Result<Cluster, ConnectError> {
        let client = settings::admin(connection).create().map_err(|error| ConnectError::Settings(error.into()))?;
        let native = Native::new(client, AdminClient::inner);
        let (deadline, brokers) = (Instant::now() + CONNECT_TIMEOUT, connection.brokers.clone());
        let mut cause = ClientError::timed_out("no answer");
        for wait in (1..).map(|round| Duration::from_millis(250 * round)).take_while(|_| Instant::now() < deadline) {
            if let Ok(metadata) = native.client.inner().fetch_metadata(Some(topic), wait) {
                let (describer, connection) = (Describer::new(connection), connection.clone());
                let (brokers, describing) = (metadata.brokers().len(), Turnstile::default());
                return Ok(Cluster { brokers, native, describer, describing, connection });
            }
            while let Some(event) = native.poll(Duration::ZERO) {
                match event.content() {
                    Content::Error(cause) if cause.code == Code::Authentication => {
                        return Err(ConnectError::Credentials { brokers, cause });
                    }
                    Content::Error(cause) if cause.code == Code::SSL => {
                        return Err(ConnectError::Tls { brokers, cause });
                    }
                    Content::Log { facility, text, .. } if facility == "OIDC" => {
                        let cause = ClientError::new(Code::Authentication, text);
                        return Err(ConnectError::Credentials { brokers, cause });
                    }
                    Content::Log { facility, text, .. } if facility == "FAIL" => {
                        cause = ClientError::new(Code::BrokerTransportFailure, text);
                    }
                    Content::Error(error) if error.code != Code::AllBrokersDown => cause = error,
                    Content::Log { facility, text, .. } => tracing::debug!(facility, "{text}"),
                    _ => {}
                }
            }
        }
        Err(ConnectError::Unreachable { brokers, cause })
    }

    /// This must be called now and then, or the client's reports pile up.
    pub fn drain_notices(&self) {
        while let Some(event) = self.native.poll(Duration::ZERO) {
            notices::log(&event.content());
        }
    }

    /// Returns those of the topics that exist.
    pub fn topics<'n>(
        &self,
        names: impl IntoIterator<Item = &'n str>,
    ) -> Result<BTreeMap<String, TopicFacts>, ClientError> {
        let mut names: Vec<_> = names.into_iter().collect();
        names.sort_unstable();
        names.dedup();
        let mut topics = BTreeMap::new();
        for (name, layout) in names.iter().zip(self.native.describe_topics(&names, Self::TIMEOUT)?) {
            match layout {
                Ok(TopicDescription { id, partitions, replicas }) => {
                    let id = topic_id::of(name, id);
                    topics.insert((*name).to_owned(), TopicFacts { id, partitions, replicas, config: BTreeMap::new() });
                }
                Err(error) if error.code == Code::UnknownTopicOrPartition => {}
                Err(error) => return Err(ClientError::new(error.code, format!("topic {name}: {error}"))),
            }
        }
        if topics.is_empty() {
            return Ok(topics);
        }
        let configs =
            self.native.describe_configs(&Vec::from_iter(topics.keys().map(String::as_str)), Self::TIMEOUT)?;
        let mut configured = BTreeMap::new();
        for ((name, facts), config) in topics.into_iter().zip(configs) {
            match config {
                Ok(config) => _ = configured.insert(name, TopicFacts { config, ..facts }),
                // Another broker may answer this, and have heard less or more.
                Err(error) if error.code == Code::UnknownTopicOrPartition => {}
                Err(error) => {
                    let message = format!("cannot read the settings of {name} (DescribeConfigs): {error}");
                    return Err(ClientError::new(error.code, message));
                }
            }
        }
        Ok(configured)
    }

    /// Lists every topic that this client may describe.
    pub fn topic_names(&self) -> Result<Vec<String>, ClientError> {
        let metadata = self.native.client.inner().fetch_metadata(None, Self::TIMEOUT)?;
        Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect())
    }

    /// Returns those of the topics that one broker does not know. Under ACLs, it calls most such names forbidden.
    pub fn absent(&self, names: &BTreeSet<String>) -> Result<BTreeSet<String>, ClientError> {
        let mut absent = BTreeSet::new();
        if names.is_empty() {
            return Ok(absent);
        }
        let layouts = self.native.describe_topics(&Vec::from_iter(names.iter().map(String::as_str)), Self::TIMEOUT)?;
        for (name, error) in names.iter().zip(layouts).filter_map(|(name, layout)| Some((name, layout.err()?))) {
            match error.code {
                Code::UnknownTopicOrPartition | Code::TopicAuthorizationFailed | Code::InvalidTopic => {
                    absent.insert(name.clone());
                }
                _ => return Err(error),
            }
        }
        Ok(absent)
    }

    pub fn existing(&self, topic: &str) -> Result<TopicFacts, ClientError> {
        self.topics([topic])?.remove(topic).ok_or_else(|| ClientError::missing_topic(topic))
    }

    /// Returns the broker's reason for each topic that it finds unfit, once the others can be used. That another
    /// instance made one first is no error.
    pub fn create(&self, topics: &[NewTopic]) -> Result<Vec<Option<String>>, ClientError> {
        if topics.is_empty() {
            return Ok(Vec::new());
        }
        let answers = self.native.create_topics(topics, Self::TIMEOUT)?;
        let refusals = topics.iter().zip(answers).map(|(topic, answer)| refusal(topic, answer));
        let refusals = refusals.collect::<Result<Vec<_>, _>>()?;
        let created = topics.iter().zip(&refusals).filter(|(_, refusal)| refusal.is_none());
        let names = Vec::from_iter(created.map(|(topic, _)| topic.name.as_str()));
        let have_appeared = || Ok(names.is_empty() || self.topics(names.iter().copied())?.len() >= names.len());
        Self::wait_for("the new topics", have_appeared).map(|()| refusals)
    }

    /// Returns the reason for which the broker would refuse to create the topic, and creates nothing.
    pub fn validate(&self, topic: &NewTopic) -> Result<Option<String>, ClientError> {
        refusal(topic, self.native.validate_topic(topic, Self::TIMEOUT))
    }

    /// Returns once the topic has this many partitions or more. That another instance added them first is no error.
    pub fn grow(&self, topic: &str, partitions: i32) -> Result<(), ClientError> {
        if let Err(error) = self.native.create_partitions(topic, partitions, Self::TIMEOUT)
            && error.code != Code::InvalidPartitions
        {
            return Err(error.within(&format!("cannot give {topic} {partitions} partitions")));
        }
        Self::wait_for(&format!("the new partitions of {topic}"), || Ok(self.existing(topic)?.partitions >= partitions))
    }

    fn wait_for(what: &str, has_appeared: impl Fn() -> Result<bool, ClientError>) -> Result<(), ClientError> {
        let deadline = Instant::now() + Self::TIMEOUT;
        while !has_appeared()? {
            if Instant::now() > deadline {
                return Err(ClientError::timed_out(&format!("{what} did not appear in time")));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    /// Deletes each partition's records before its offset.
    pub fn delete_before<'p>(
        &self,
        ends: impl Iterator<Item = (&'p Partition, NextOffset)>,
    ) -> Result<(), ClientError> {
        let list = offset_list(ends.map(|(partition, next)| (partition, Offset::Offset(next.0))))?;
        if list.count() == 0 {
            return Ok(());
        }
        let deleted = block_on(self.native.client.delete_records(&list, &Self::options()))?;
        Ok(deleted.elements().iter().try_for_each(|partition| partition.error())?)
    }

    /// Returns the client ids of a group's members, other than those of the stage with this id.
    pub fn foreign_members(&self, group: &str, stage_id: &str) -> Result<Vec<String>, ClientError> {
        let config = settings::consumer(&self.connection, stage_id);
        let ours = config.get("client.id").unwrap_or(stage_id);
        Ok(self.members(group)?.into_iter().filter(|client| !client.starts_with(ours)).collect())
    }

    /// Returns the client ids of a group's members. One that was killed is among them until its session ends.
    pub fn members(&self, group: &str) -> Result<Vec<String>, ClientError> {
        Ok(self.describe(group)?.clients)
    }

    /// Finds how the group covers the partitions of these topics.
    pub fn coverage<'n>(&self, group: &str, topics: impl Iterator<Item = &'n str>) -> Result<Coverage, ClientError> {
        let (topics, described) = (self.topics(topics)?, self.describe(group)?);
        let mut all = topics.iter().flat_map(|(name, facts)| Partition::all(name, facts.partitions));
        Ok(match all.all(|partition| described.assigned.contains(&partition)) {
            _ if described.is_rebalancing => Coverage::Rebalancing,
            true => Coverage::Whole,
            false => Coverage::Orphans,
        })
    }

    /// The describer makes a client for each question that meets another, and all workers ask as they start.
    fn describe(&self, group: &str) -> Result<GroupDescription, ClientError> {
        self.describing.in_turn(TURN_PATIENCE, || self.describer.describe(group, Self::TIMEOUT))
    }

    fn options() -> AdminOptions {
        AdminOptions::new().request_timeout(Some(Self::TIMEOUT)).operation_timeout(Some(Self::TIMEOUT))
    }
}

fn refusal(topic: &NewTopic, answer: Result<(), ClientError>) -> Result<Option<String>, ClientError> {
    match answer {
        Err(error) if error.is_unfit_topic() => Ok(Some(error.to_string())),
        Err(error) if error.code != Code::TopicAlreadyExists => {
            Err(error.within(&format!("cannot create {}", topic.name)))
        }
        _ => Ok(None),
    }
}
