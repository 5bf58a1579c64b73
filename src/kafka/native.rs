//! The calls that the `rdkafka` crate lacks or makes slow, and the crate's only `unsafe`.
//!
//! Every pointer here comes from librdkafka, is owned by one [`Owned`] or borrowed from one, and
//! does not outlive the [`Native`] client that it came from.

#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::bindings::{rd_kafka_consumer_group_state_t::*, rd_kafka_vtype_t::*, *};
use rdkafka::client::{Client, ClientContext};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::ClientError;
use crate::base::record::{Header, Partition};

/// The most that librdkafka takes for an admin request.
const LONGEST_REQUEST: Duration = Duration::from_secs(3600);

struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            unsafe { (self.1)(self.0) }
        }
    }
}

// librdkafka's handles are thread-safe, and its other objects are only read once shared.
unsafe impl<T> Send for Owned<T> {}
unsafe impl<T> Sync for Owned<T> {}

/// A client whose events we take from its queue ourselves: no callbacks, and no fixed waits.
pub struct Native<C> {
    // Dropped in this order: the client goes last.
    topics: Vec<Owned<rd_kafka_topic_t>>,
    queue: Owned<rd_kafka_queue_t>,
    handle: Owned<rd_kafka_t>,
    pub client: C,
}

impl<C> Native<C> {
    pub fn new<X: ClientContext>(client: C, inner: fn(&C) -> &Client<X>) -> Self {
        unsafe extern "C" fn owned_by_the_client(_: *mut rd_kafka_t) {}
        let handle = inner(&client).native_ptr();
        let of_group = unsafe { rd_kafka_queue_get_consumer(handle) };
        let queue = if of_group.is_null() { unsafe { rd_kafka_queue_get_main(handle) } } else { of_group };
        let (queue, handle) = (Owned(queue, rd_kafka_queue_destroy), Owned(handle, owned_by_the_client));
        Native { topics: Vec::new(), queue, handle, client }
    }

    #[inline]
    pub fn poll(&self, wait: Duration) -> Option<NativeEvent<'_>> {
        NativeEvent::next(&self.queue, wait)
    }

    /// Ends a `poll` that is waiting, or else the next one.
    pub fn wake(&self) {
        unsafe { rd_kafka_queue_yield(self.queue.0) }
    }

    /// Events that wait for `poll`, which for a reader are nearly all records.
    pub fn queued(&self) -> usize {
        unsafe { rd_kafka_queue_length(self.queue.0) }
    }

    /// librdkafka offers no way to change a running client, and calls these settings read-only. But this one is a plain
    /// `int` that it only reads, anew for each fetch, and either value does for a fetch that races with us.
    pub fn set_fetch_max_bytes(&self, bytes: usize) {
        let (name, value) = (c"fetch.max.bytes", CString::new(bytes.to_string()).unwrap_or_default());
        let mut reason = [0; 128];
        unsafe {
            let settings = rd_kafka_conf(self.handle.0).cast_mut();
            rd_kafka_conf_set(settings, name.as_ptr(), value.as_ptr(), reason.as_mut_ptr(), reason.len());
        }
    }

    pub fn end_debug_log(&self) {
        unsafe { rd_kafka_set_log_level(self.handle.0, RDKafkaLogLevel::Info as c_int) }
    }

    /// The error that has finished this client, if one has.
    pub fn fatal_error(&self) -> Option<ClientError> {
        let mut reason = [0; 512];
        let code = Code::from(unsafe { rd_kafka_fatal_error(self.handle.0, reason.as_mut_ptr(), reason.len()) });
        (code != Code::NoError).then(|| ClientError::new(code, unsafe { text(reason.as_ptr()) }))
    }

    pub fn generation(&self) -> Option<Generation> {
        let metadata = unsafe { rd_kafka_consumer_group_metadata(self.handle.0) };
        (!metadata.is_null()).then(|| Generation(Arc::new(Owned(metadata, rd_kafka_consumer_group_metadata_destroy))))
    }

    /// Topics are numbered in the order of these calls.
    pub fn add_topic(&mut self, name: &str) -> Result<(), ClientError> {
        let topic = unsafe { rd_kafka_topic_new(self.handle.0, c_string(name)?.as_ptr(), null_mut()) };
        if topic.is_null() {
            return Err(Code::from(unsafe { rd_kafka_last_error() }).into());
        }
        self.topics.push(Owned(topic, rd_kafka_topic_destroy));
        Ok(())
    }

    #[inline]
    pub fn produce<'r>(
        &self,
        record: super::Outgoing<'r, impl ExactSizeIterator<Item = Header<'r>>>,
    ) -> Result<(), Code> {
        let raw =
            |part: Option<&[u8]>| part.map_or((null(), 0), |bytes| (bytes.as_ptr().cast::<c_void>(), bytes.len()));
        let ((key, key_length), (value, value_length)) = (raw(record.key), raw(record.value));
        let count = record.headers.len();
        let list = if count == 0 { null_mut() } else { unsafe { rd_kafka_headers_new(count) } };
        let headers = Owned(list, rd_kafka_headers_destroy);
        for Header { name, value } in record.headers {
            let (value, length) = raw(value);
            unsafe { rd_kafka_header_add(list, name.as_ptr().cast(), name.len() as isize, value, length as isize) };
        }
        #[rustfmt::skip]
        let result = unsafe {
            rd_kafka_producev(
                self.handle.0,
                RD_KAFKA_VTYPE_RKT, self.topics[record.topic].0,
                RD_KAFKA_VTYPE_PARTITION, record.partition.unwrap_or(-1),
                RD_KAFKA_VTYPE_MSGFLAGS, RD_KAFKA_MSG_F_COPY,
                RD_KAFKA_VTYPE_KEY, key, key_length,
                RD_KAFKA_VTYPE_VALUE, value, value_length,
                RD_KAFKA_VTYPE_TIMESTAMP, record.timestamp.unwrap_or(0),
                RD_KAFKA_VTYPE_OPAQUE, record.tag,
                RD_KAFKA_VTYPE_HEADERS, list,
                RD_KAFKA_VTYPE_END,
            )
        };
        if result != rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR {
            return Err(result.into());
        }
        // The record has taken the headers over.
        std::mem::forget(headers);
        Ok(())
    }

    /// Whether every record was delivered or reported in time. The crate's `flush` sleeps 100 ms at a time.
    pub fn flush(&self, wait: Duration) -> bool {
        unsafe { rd_kafka_flush(self.handle.0, millis(wait)) == rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR }
    }

    pub fn send_offsets(
        &self,
        offsets: &TopicPartitionList,
        from: &Generation,
        wait: Duration,
    ) -> Result<(), ClientError> {
        let error =
            unsafe { rd_kafka_send_offsets_to_transaction(self.handle.0, offsets.ptr(), from.0.0, millis(wait)) };
        unsafe { checked(Owned(error, rd_kafka_error_destroy).0) }
    }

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
                // Null if the reply leaves it out.
                let resource = resource.as_ref().ok_or(Code::BadMessage)?;
                let code = Code::from(rd_kafka_ConfigResource_error(resource));
                let entries = array(|count| rd_kafka_ConfigResource_configs(resource, count)).iter();
                let entries = entries.map(|&it| (rd_kafka_ConfigEntry_name(it), rd_kafka_ConfigEntry_value(it)));
                let set = entries.filter(|(_, value)| !value.is_null()).map(|(name, value)| (text(name), text(value)));
                if code == Code::NoError { Ok(set.collect()) } else { Err(code.into()) }
            };
            Ok(array(|count| rd_kafka_DescribeConfigs_result_resources(result, count)).iter().map(config).collect())
        }
    }

    /// Under either group protocol. After an error the client must be dropped: librdkafka keeps looking for the
    /// coordinator of a request that has timed out, and frees that request twice when it finds it.
    pub fn describe_group(&self, group: &str, wait: Duration) -> Result<Roll, ClientError> {
        const AT_REST: [rd_kafka_consumer_group_state_t; 3] = [
            RD_KAFKA_CONSUMER_GROUP_STATE_STABLE,
            RD_KAFKA_CONSUMER_GROUP_STATE_EMPTY,
            RD_KAFKA_CONSUMER_GROUP_STATE_DEAD,
        ];
        let (group, mut roll) = (c_string(group)?, Roll::default());
        unsafe {
            let reply = self.ask(LONGEST_REQUEST, wait, |options, queue| {
                rd_kafka_DescribeConsumerGroups(self.handle.0, &mut group.as_ptr(), 1, options, queue);
            })?;
            let result = rd_kafka_event_DescribeConsumerGroups_result(reply.0.0);
            for &group in array(|count| rd_kafka_DescribeConsumerGroups_result_groups(result, count)) {
                checked(rd_kafka_ConsumerGroupDescription_error(group))?;
                roll.is_rebalancing = !AT_REST.contains(&rd_kafka_ConsumerGroupDescription_state(group));
                for at in 0..rd_kafka_ConsumerGroupDescription_member_count(group) {
                    let member = rd_kafka_ConsumerGroupDescription_member(group, at);
                    roll.clients.push(text(rd_kafka_MemberDescription_client_id(member)));
                    let assignment = rd_kafka_MemberDescription_assignment(member);
                    roll.assigned.extend(partitions(rd_kafka_MemberAssignment_partitions(assignment)));
                }
            }
        }
        Ok(roll)
    }

    /// The client gives up after `limit`, and we after `wait`.
    fn ask(
        &self,
        limit: Duration,
        wait: Duration,
        send: impl FnOnce(*const rd_kafka_AdminOptions_t, *mut rd_kafka_queue_t),
    ) -> Result<NativeEvent<'_>, ClientError> {
        let queue = Owned(unsafe { rd_kafka_queue_new(self.handle.0) }, rd_kafka_queue_destroy);
        let options = unsafe { rd_kafka_AdminOptions_new(self.handle.0, rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY) };
        let options = Owned(options, rd_kafka_AdminOptions_destroy);
        unsafe { rd_kafka_AdminOptions_set_request_timeout(options.0, millis(limit), null_mut(), 0) };
        send(options.0, queue.0);
        let reply = NativeEvent::next(&queue, wait).ok_or(Code::OperationTimedOut)?;
        let error = reply.error();
        if error.code == Code::NoError { Ok(reply) } else { Err(error) }
    }
}

/// In the order in which they were named.
type ForEachTopic<T> = Result<Vec<Result<T, ClientError>>, ClientError>;

/// A group's members.
#[derive(Default)]
pub struct Roll {
    pub is_rebalancing: bool,
    pub clients: Vec<String>,
    /// To any of them.
    pub assigned: BTreeSet<Partition>,
}

pub struct TopicDescription {
    pub id: String,
    pub partitions: i32,
    pub replicas: usize,
}

/// A member's standing in its group at one instant. The broker fences offsets sent with an old one.
#[derive(Clone)]
pub struct Generation(Arc<Owned<rd_kafka_consumer_group_metadata_t>>);

impl Generation {
    pub(super) fn number(&self) -> i32 {
        unsafe { rd_kafka_consumer_group_metadata_generation_id(self.0.0) }
    }

    pub(super) fn member_id(&self) -> String {
        unsafe { text(rd_kafka_consumer_group_metadata_member_id(self.0.0)) }
    }
}

pub struct NativeEvent<'c>(Owned<rd_kafka_event_t>, PhantomData<&'c ()>);

pub enum Content<'e> {
    Record(Message<'e>),
    /// With the partition and offset that it is about, if any.
    Error(ClientError, Option<(Partition, i64)>),
    Log {
        level: i32,
        facility: String,
        text: String,
    },
    Assign,
    Revoke,
    /// The broker has put a record at this offset. Only the barrier's client is told so.
    Delivered(i64),
    /// The records with these tags have failed together.
    Undelivered(ClientError, Vec<usize>),
    /// In JSON.
    Statistics(String),
    Other,
}

impl NativeEvent<'_> {
    #[inline]
    fn next(queue: &Owned<rd_kafka_queue_t>, wait: Duration) -> Option<Self> {
        let event = unsafe { rd_kafka_queue_poll(queue.0, millis(wait)) };
        (!event.is_null()).then(|| NativeEvent(Owned(event, rd_kafka_event_destroy), PhantomData))
    }

    fn error(&self) -> ClientError {
        unsafe { ClientError::new(rd_kafka_event_error(self.0.0).into(), text(rd_kafka_event_error_string(self.0.0))) }
    }

    /// Records are taken out of the event, so this is called once.
    #[inline]
    pub fn content(&self) -> Content<'_> {
        let event = self.0.0;
        let next_message = || unsafe { rd_kafka_event_message_next(event).as_ref() };
        match unsafe { rd_kafka_event_type(event) } {
            RD_KAFKA_EVENT_FETCH => next_message().map_or(Content::Other, |message| Content::Record(Message(message))),
            RD_KAFKA_EVENT_DR if self.error().code == Code::NoError => {
                next_message().map_or(Content::Other, |message| Content::Delivered(message.offset))
            }
            RD_KAFKA_EVENT_DR => {
                let tags = std::iter::from_fn(next_message).map(|message| message._private.addr());
                Content::Undelivered(self.error(), tags.collect())
            }
            RD_KAFKA_EVENT_ERROR => unsafe {
                let place = Owned(rd_kafka_event_topic_partition(event), rd_kafka_topic_partition_destroy);
                Content::Error(self.error(), place.0.as_ref().map(|place| (partition(place), place.offset)))
            },
            RD_KAFKA_EVENT_LOG => unsafe {
                let (mut facility, mut line, mut level) = (null(), null(), 0);
                rd_kafka_event_log(event, &mut facility, &mut line, &mut level);
                Content::Log { level, facility: text(facility), text: text(line) }
            },
            RD_KAFKA_EVENT_REBALANCE if self.error().code == Code::AssignPartitions => Content::Assign,
            RD_KAFKA_EVENT_REBALANCE => Content::Revoke,
            RD_KAFKA_EVENT_STATS => Content::Statistics(unsafe { text(rd_kafka_event_stats(event)) }),
            _ => Content::Other,
        }
    }

    /// Those that are assigned or revoked.
    pub fn partitions(&self) -> Vec<Partition> {
        unsafe { partitions(rd_kafka_event_topic_partition_list(self.0.0)) }
    }
}

pub struct Message<'e>(&'e rd_kafka_message_t);

impl<'e> Message<'e> {
    #[inline]
    pub fn is_from(&self, partition: &Partition) -> bool {
        let topic = || unsafe { CStr::from_ptr(rd_kafka_topic_name(self.0.rkt)) };
        self.0.partition == partition.number && topic().to_bytes() == partition.topic.as_bytes()
    }

    /// Of its key and value.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.0.key_len + self.0.len
    }

    pub fn partition_number(&self) -> i32 {
        self.0.partition
    }

    /// Without its headers.
    #[inline]
    pub fn record(&self) -> crate::base::record::Record<'e> {
        crate::base::record::Record {
            offset: self.0.offset,
            timestamp: Some(unsafe { rd_kafka_message_timestamp(self.0, null_mut()) }).filter(|&time| time >= 0),
            key: unsafe { slice(self.0.key.cast(), self.0.key_len) },
            value: unsafe { slice(self.0.payload.cast(), self.0.len) },
            headers: &[],
        }
    }

    /// `None` if they cannot be parsed. The crate's own accessors panic on a name that is not UTF-8.
    #[inline]
    pub fn headers(&self) -> Option<impl ExactSizeIterator<Item = Header<'e>> + use<'e>> {
        let mut list = null_mut();
        let count = match unsafe { rd_kafka_message_headers(self.0, &mut list) } {
            rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR => unsafe { rd_kafka_header_cnt(list) },
            rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__NOENT => 0,
            _ => return None,
        };
        Some((0..count).map(move |at| unsafe {
            let (mut name, mut value, mut length) = (c"".as_ptr(), null(), 0);
            rd_kafka_header_get_all(list, at, &mut name, &mut value, &mut length);
            Header { name: CStr::from_ptr(name).to_bytes(), value: slice(value.cast(), length) }
        }))
    }
}

/// Where Java's producer, and ours by default, puts a key.
pub fn partition_of(key: &[u8], partitions: i32) -> i32 {
    // It does not look at the topic.
    unsafe {
        rd_kafka_msg_partitioner_murmur2(null(), key.as_ptr().cast(), key.len(), partitions, null_mut(), null_mut())
    }
}

fn partition(place: &rd_kafka_topic_partition_t) -> Partition {
    Partition::new(&unsafe { text(place.topic) }, place.partition)
}

unsafe fn partitions(list: *const rd_kafka_topic_partition_list_t) -> Vec<Partition> {
    let all = unsafe { list.as_ref().and_then(|list| slice(list.elems, list.cnt as usize)) };
    all.unwrap_or_default().iter().map(partition).collect()
}

fn millis(wait: Duration) -> c_int {
    wait.as_micros().div_ceil(1000).try_into().unwrap_or(c_int::MAX)
}

fn c_string(name: &str) -> Result<CString, Code> {
    CString::new(name).map_err(|_| Code::InvalidArgument)
}

unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() { String::new() } else { unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned() }
}

#[inline]
unsafe fn slice<'a, T>(start: *const T, length: usize) -> Option<&'a [T]> {
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, length) })
}

unsafe fn array<'a, T>(get: impl FnOnce(*mut usize) -> *mut T) -> &'a [T] {
    let mut count = 0;
    let start = get(&mut count);
    unsafe { slice(start, count) }.unwrap_or_default()
}

unsafe fn checked(error: *const rd_kafka_error_t) -> Result<(), ClientError> {
    if error.is_null() {
        return Ok(());
    }
    Err(unsafe { ClientError::new(rd_kafka_error_code(error).into(), text(rd_kafka_error_string(error))) })
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use rdkafka::producer::BaseProducer;

    use super::*;
    use crate::kafka::Connection;
    use crate::kafka::settings;

    /// Runs itself again, as only a fresh process shows who starts OpenSSL first.
    #[test]
    fn openssl_serves_open_clients_while_the_process_exits() {
        const IS_INNER: &str = "ONCEFLOW_TEST_EXITING";
        unsafe extern "C" {
            fn atexit(handler: extern "C" fn()) -> c_int;
        }
        extern "C" fn draw_as_a_connecting_client_does() {
            assert_eq!(unsafe { openssl_sys::RAND_bytes(&mut 0, 1) }, 1);
        }
        if std::env::var_os(IS_INNER).is_some() {
            // The first to be registered runs last.
            assert_eq!(unsafe { atexit(draw_as_a_connecting_client_does) }, 0);
            settings::admin(&Connection::default()).create::<BaseProducer>().unwrap();
            return;
        }
        let (program, this) = (std::env::current_exe().unwrap(), std::thread::current());
        let inner = Command::new(program).args(["--exact", this.name().unwrap()]).env(IS_INNER, "1").output().unwrap();
        assert!(inner.status.success() && String::from_utf8_lossy(&inner.stdout).contains("1 passed"), "{inner:?}");
    }
}
