//! Creates topics, and describes them, their settings, groups and their offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use rdkafka::bindings::rd_kafka_consumer_group_state_t::*;

use super::*;
use crate::base::record::NextOffset;
use crate::kafka::{Committed, NewTopic};

/// The most that librdkafka takes for an admin request.
const LONGEST_REQUEST: Duration = Duration::from_secs(3600);

impl<C> Native<C> {
    pub fn describe_topics(&self, names: &[&str], wait: Duration) -> ForEachTopic<TopicDescription> {
        let names = names.iter().map(|name| c_string(name)).collect::<Result<Vec<_>, _>>()?;
        let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        unsafe {
            let topics = rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
            let topics = Owned(topics, rd_kafka_TopicCollection_destroy);
            let reply = self.ask(wait, wait * 2, |options, queue| {
                rd_kafka_DescribeTopics(self.handle.0, topics.0, options, queue)
            })?;
            let result = rd_kafka_event_DescribeTopics_result(reply.0.0);
            let layout = |&topic: &*const rd_kafka_TopicDescription_t| {
                checked(rd_kafka_TopicDescription_error(topic))?;
                let id = rd_kafka_TopicDescription_topic_id(topic);
                let (high, low) = (rd_kafka_Uuid_most_significant_bits(id), rd_kafka_Uuid_least_significant_bits(id));
                let partitions = array(|count| rd_kafka_TopicDescription_partitions(topic, count));
                let replicas =
                    partitions.iter().map(|&one| array(|count| rd_kafka_TopicPartitionInfo_replicas(one, count)).len());
                let id = uuid::Uuid::from_u64_pair(high as u64, low as u64).to_string();
                Ok(TopicDescription { id, partitions: partitions.len() as i32, replicas: replicas.min().unwrap_or(0) })
            };
            Ok(array(|count| rd_kafka_DescribeTopics_result_topics(result, count)).iter().map(layout).collect())
        }
    }

    /// Asks each of the brokers about the topics, and returns once `enough` of their answers are in the client's cache.
    pub fn hear_of_topics(
        &self,
        names: &[&str],
        (brokers, enough): (&[i32], usize),
        wait: Duration,
    ) -> Result<(), ClientError> {
        let names = names.iter().map(|name| c_string(name)).collect::<Result<Vec<_>, _>>()?;
        let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        let queue = self.send(wait, |options, queue| unsafe {
            let topics = rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
            let topics = Owned(topics, rd_kafka_TopicCollection_destroy);
            // Each request takes a copy of the options.
            for &broker in brokers {
                rd_kafka_AdminOptions_set_broker(options, broker, null_mut(), 0);
                rd_kafka_DescribeTopics(self.handle.0, topics.0, options, queue);
            }
        });
        let mut failure = Code::OperationTimedOut.into();
        let replies = brokers.iter().map(|_| self.reply(&queue, wait * 2));
        let heard = replies.filter_map(|reply| reply.map_err(|error| failure = error).ok()).take(enough).count();
        if heard == enough { Ok(()) } else { Err(failure) }
    }

    /// The crate's own call takes a failure for an empty list.
    pub fn describe_configs(&self, names: &[&str], wait: Duration) -> ForEachTopic<BTreeMap<String, String>> {
        let resource = |name: &&str| {
            let (kind, name) = (rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC, c_string(name)?);
            Ok(Owned(unsafe { rd_kafka_ConfigResource_new(kind, name.as_ptr()) }, rd_kafka_ConfigResource_destroy))
        };
        let resources = names.iter().map(resource).collect::<Result<Vec<_>, Code>>()?;
        let mut pointers: Vec<_> = resources.iter().map(|resource| resource.0).collect();
        unsafe {
            let reply = self.ask(wait, wait * 2, |options, queue| {
                rd_kafka_DescribeConfigs(self.handle.0, pointers.as_mut_ptr(), pointers.len(), options, queue);
            })?;
            let result = rd_kafka_event_DescribeConfigs_result(reply.0.0);
            let config = |&resource: &*const rd_kafka_ConfigResource_t| {
                // It is null if the reply leaves it out.
                let resource = resource.as_ref().ok_or(Code::BadMessage)?;
                let code = Code::from(rd_kafka_ConfigResource_error(resource));
                let entries = array(|count| rd_kafka_ConfigResource_configs(resource, count)).iter();
                let entries = entries.map(|&it| (rd_kafka_ConfigEntry_name(it), rd_kafka_ConfigEntry_value(it)));
                let set = entries.filter(|(_, value)| !value.is_null()).map(|(name, value)| (text(name), text(value)));
                answer(code, text(rd_kafka_ConfigResource_error_string(resource))).map(|()| set.collect())
            };
            Ok(array(|count| rd_kafka_DescribeConfigs_result_resources(result, count)).iter().map(config).collect())
        }
    }

    /// The crate's own calls drop the broker's reason for a refusal.
    pub fn create_topics(&self, topics: &[NewTopic], wait: Duration) -> ForEachTopic<()> {
        self.request_topics(topics, wait, |_| {})
    }

    /// Has the broker check the topic as if it were to be created.
    pub fn validate_topic(&self, topic: &NewTopic, wait: Duration) -> Result<(), ClientError> {
        let validate_only = |options| _ = unsafe { rd_kafka_AdminOptions_set_validate_only(options, 1, null_mut(), 0) };
        self.request_topics(std::slice::from_ref(topic), wait, validate_only)?.into_iter().collect()
    }

    fn request_topics(
        &self,
        topics: &[NewTopic],
        wait: Duration,
        set_options: impl FnOnce(*mut rd_kafka_AdminOptions_t),
    ) -> ForEachTopic<()> {
        let request = |topic: &NewTopic| unsafe {
            let name = c_string(&topic.name)?;
            let new = rd_kafka_NewTopic_new(name.as_ptr(), topic.partitions, topic.replication, null_mut(), 0);
            let new = Owned(new.as_mut().ok_or(Code::InvalidArgument)?, rd_kafka_NewTopic_destroy);
            for (setting, value) in &topic.config {
                rd_kafka_NewTopic_set_config(new.0, c_string(setting)?.as_ptr(), c_string(value)?.as_ptr());
            }
            Ok(new)
        };
        let requests = topics.iter().map(request).collect::<Result<Vec<_>, Code>>()?;
        let mut pointers: Vec<_> = requests.iter().map(|request| request.0).collect();
        unsafe {
            let reply = self.ask(wait, wait * 2, |options, queue| {
                rd_kafka_AdminOptions_set_operation_timeout(options, millis(wait), null_mut(), 0);
                set_options(options);
                rd_kafka_CreateTopics(self.handle.0, pointers.as_mut_ptr(), pointers.len(), options, queue);
            })?;
            let result = rd_kafka_event_CreateTopics_result(reply.0.0);
            let answers = array(|count| rd_kafka_CreateTopics_result_topics(result, count));
            Ok((0..topics.len()).map(|at| topic_answer(answers.get(at))).collect())
        }
    }

    pub fn create_partitions(&self, topic: &str, total: i32, wait: Duration) -> Result<(), ClientError> {
        unsafe {
            let request = rd_kafka_NewPartitions_new(c_string(topic)?.as_ptr(), total as usize, null_mut(), 0);
            let mut request = Owned(request.as_mut().ok_or(Code::InvalidArgument)?, rd_kafka_NewPartitions_destroy);
            let reply = self.ask(wait, wait * 2, |options, queue| {
                rd_kafka_AdminOptions_set_operation_timeout(options, millis(wait), null_mut(), 0);
                rd_kafka_CreatePartitions(self.handle.0, &mut request.0, 1, options, queue);
            })?;
            let result = rd_kafka_event_CreatePartitions_result(reply.0.0);
            topic_answer(array(|count| rd_kafka_CreatePartitions_result_topics(result, count)).first())
        }
    }

    /// This works under either group protocol. After an error the client must be dropped: see
    /// `quirks::describe_groups`.
    pub fn describe_group(&self, group: &str, wait: Duration) -> Result<GroupDescription, ClientError> {
        self.describe_groups(&[group], wait)?.remove(0)
    }

    /// Asks about all of the groups at once.
    pub fn describe_groups(&self, groups: &[&str], wait: Duration) -> ForEachGroup<GroupDescription> {
        const AT_REST: [rd_kafka_consumer_group_state_t; 3] = [
            RD_KAFKA_CONSUMER_GROUP_STATE_STABLE,
            RD_KAFKA_CONSUMER_GROUP_STATE_EMPTY,
            RD_KAFKA_CONSUMER_GROUP_STATE_DEAD,
        ];
        let send = |group: &&str| {
            let group = c_string(group)?;
            Ok(self.send(LONGEST_REQUEST, |options, queue| unsafe {
                rd_kafka_DescribeConsumerGroups(self.handle.0, &mut group.as_ptr(), 1, options, queue);
            }))
        };
        let read = |reply: NativeEvent<'_>| unsafe {
            let mut described = GroupDescription::default();
            let result = rd_kafka_event_DescribeConsumerGroups_result(reply.0.0);
            for &group in array(|count| rd_kafka_DescribeConsumerGroups_result_groups(result, count)) {
                checked(rd_kafka_ConsumerGroupDescription_error(group))?;
                described.is_rebalancing = !AT_REST.contains(&rd_kafka_ConsumerGroupDescription_state(group));
                for at in 0..rd_kafka_ConsumerGroupDescription_member_count(group) {
                    let member = rd_kafka_ConsumerGroupDescription_member(group, at);
                    described.clients.push(text(rd_kafka_MemberDescription_client_id(member)));
                    let assignment = rd_kafka_MemberDescription_assignment(member);
                    described.assigned.extend(partitions(rd_kafka_MemberAssignment_partitions(assignment)));
                }
            }
            Ok(described)
        };
        let queues = groups.iter().map(send).collect::<Result<Vec<_>, Code>>()?;
        Ok(self.replies(&queues, wait).map(|reply| read(reply?)).collect())
    }

    /// Asks for each group's offsets at once. An offset that a transaction holds open is an error if `must_be_stable`.
    /// The client must be a consumer with a `group.id`, and be dropped after an error: see `group_queries`.
    pub fn list_offsets(
        &self,
        groups: &[(&str, &BTreeSet<Partition>)],
        must_be_stable: bool,
        wait: Duration,
    ) -> ForEachGroup<BTreeMap<Partition, Committed>> {
        let send = |&(group, asked): &(&str, &BTreeSet<Partition>)| {
            let (group, mut list) = (c_string(group)?, TopicPartitionList::with_capacity(asked.len()));
            asked.iter().for_each(|partition| _ = list.add_partition(&partition.topic, partition.number));
            Ok(self.send(LONGEST_REQUEST, |options, queue| unsafe {
                let request = rd_kafka_ListConsumerGroupOffsets_new(group.as_ptr(), list.ptr());
                let mut request = Owned(request, rd_kafka_ListConsumerGroupOffsets_destroy);
                let refusal = rd_kafka_AdminOptions_set_require_stable_offsets(options, must_be_stable.into());
                drop(Owned(refusal, rd_kafka_error_destroy));
                rd_kafka_ListConsumerGroupOffsets(self.handle.0, &mut request.0, 1, options, queue);
            }))
        };
        let read = |reply: NativeEvent<'_>, asked: &BTreeSet<Partition>| unsafe {
            let result = rd_kafka_event_ListConsumerGroupOffsets_result(reply.0.0);
            let groups = array(|count| rd_kafka_ListConsumerGroupOffsets_result_groups(result, count));
            let &group = groups.first().ok_or(Code::BadMessage)?;
            checked(rd_kafka_group_result_error(group))?;
            let list = rd_kafka_group_result_partitions(group).as_ref().ok_or(Code::BadMessage)?;
            // A partition that the reply leaves out must not pass for one without an offset.
            let answers = slice(list.elems, list.cnt as usize).filter(|it| it.len() == asked.len());
            let mut offsets = BTreeMap::new();
            for it in answers.ok_or(Code::UnknownPartition)? {
                answer(it.err.into(), String::new())?;
                let metadata = slice(it.metadata.cast::<u8>(), it.metadata_size).unwrap_or_default();
                let (next, metadata) = (NextOffset(it.offset), String::from_utf8_lossy(metadata).into_owned());
                offsets.extend((it.offset >= 0).then(|| (partition(it), Committed { next, metadata })));
            }
            Ok(offsets)
        };
        let queues = groups.iter().map(send).collect::<Result<Vec<_>, Code>>()?;
        Ok(self.replies(&queues, wait).zip(groups).map(|(reply, (_, asked))| read(reply?, asked)).collect())
    }

    /// The client gives up after `limit`, and we after `wait`.
    fn ask(
        &self,
        limit: Duration,
        wait: Duration,
        send: impl FnOnce(*mut rd_kafka_AdminOptions_t, *mut rd_kafka_queue_t),
    ) -> Result<NativeEvent<'_>, ClientError> {
        self.reply(&self.send(limit, send), wait)
    }

    /// Returns the queue to which the reply will come.
    fn send(
        &self,
        limit: Duration,
        send: impl FnOnce(*mut rd_kafka_AdminOptions_t, *mut rd_kafka_queue_t),
    ) -> Owned<rd_kafka_queue_t> {
        let queue = Owned(unsafe { rd_kafka_queue_new(self.handle.0) }, rd_kafka_queue_destroy);
        let options = unsafe { rd_kafka_AdminOptions_new(self.handle.0, rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY) };
        let options = Owned(options, rd_kafka_AdminOptions_destroy);
        unsafe { rd_kafka_AdminOptions_set_request_timeout(options.0, millis(limit), null_mut(), 0) };
        send(options.0, queue.0);
        queue
    }

    fn reply(&self, queue: &Owned<rd_kafka_queue_t>, wait: Duration) -> Result<NativeEvent<'_>, ClientError> {
        let reply = NativeEvent::next(queue, wait).ok_or(Code::OperationTimedOut)?;
        let error = reply.error();
        if error.code == Code::NoError { Ok(reply) } else { Err(error) }
    }

    /// `wait` is for all of them together.
    fn replies(
        &self,
        queues: &[Owned<rd_kafka_queue_t>],
        wait: Duration,
    ) -> impl Iterator<Item = Result<NativeEvent<'_>, ClientError>> {
        let deadline = Instant::now() + wait;
        queues.iter().map(move |queue| self.reply(queue, deadline.saturating_duration_since(Instant::now())))
    }
}

/// The answers come in the order in which the topics were named.
type ForEachTopic<T> = Result<Vec<Result<T, ClientError>>, ClientError>;

type ForEachGroup<T> = ForEachTopic<T>;

/// A group's members.
#[derive(Default)]
pub struct GroupDescription {
    pub is_rebalancing: bool,
    pub clients: Vec<String>,
    /// These partitions have an owner among the members.
    pub assigned: BTreeSet<Partition>,
}

pub struct TopicDescription {
    pub id: String,
    pub partitions: i32,
    pub replicas: usize,
}

/// The result is missing or null if the reply leaves the topic out.
unsafe fn topic_answer(result: Option<&*const rd_kafka_topic_result_t>) -> Result<(), ClientError> {
    let &result = result.filter(|result| !result.is_null()).ok_or(Code::BadMessage)?;
    unsafe { answer(rd_kafka_topic_result_error(result).into(), text(rd_kafka_topic_result_error_string(result))) }
}

fn answer(code: Code, reason: String) -> Result<(), ClientError> {
    match code {
        Code::NoError => Ok(()),
        _ if reason.is_empty() => Err(code.into()),
        _ => Err(ClientError::new(code, reason)),
    }
}

unsafe fn array<'a, T>(get: impl FnOnce(*mut usize) -> *mut T) -> &'a [T] {
    let mut count = 0;
    let start = get(&mut count);
    unsafe { slice(start, count) }.unwrap_or_default()
}
