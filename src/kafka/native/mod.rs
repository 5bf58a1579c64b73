//! The calls that the `rdkafka` crate lacks or makes slow, and, in this folder, the product's only `unsafe`.
//!
//! Every pointer here comes from librdkafka, is owned by one [`Owned`] or borrowed from one, and
//! does not outlive the [`Native`] client that it came from.

#![allow(unsafe_code)]

mod admin;
mod bootstrap;
mod event;
mod fetched;
#[cfg(target_os = "linux")]
mod futexes;
mod login;

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::bindings::{rd_kafka_vtype_t::*, *};
use rdkafka::client::{Client, ClientContext};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::RDKafkaErrorCode as Code;

pub use admin::{GroupDescription, TopicDescription};
pub use event::{Content, NativeEvent};
pub use fetched::{Fetched, Message, NativeReader};
#[cfg(target_os = "linux")]
pub use futexes::widen_futex_table;
#[cfg(feature = "gssapi")]
pub use login::has_gssapi_plugin;

use super::ClientError;
use super::login::tokens::Subscription;
use super::quirks::lost_brokers::BrokerWatch;
use crate::base::record::{Header, Partition};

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
    // The fields are dropped in this order, so that the client goes last.
    _tokens: Option<Subscription>,
    _watch: BrokerWatch,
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
        let _tokens = unsafe { login::subscribe(Owned(handle, owned_by_the_client)) };
        let _watch = BrokerWatch::new(Owned(handle, owned_by_the_client));
        let (queue, handle) = (Owned(queue, rd_kafka_queue_destroy), Owned(handle, owned_by_the_client));
        Native { _tokens, _watch, topics: Vec::new(), queue, handle, client }
    }

    #[inline]
    pub fn poll(&self, wait: Duration) -> Option<NativeEvent<'_>> {
        NativeEvent::next(&self.queue, wait)
    }

    /// librdkafka offers no way to change a running client, and calls its settings read-only. But these three are plain
    /// `int`s that it only reads, anew for each request, and either value does for a request that races with us.
    pub fn set_fetch_max_bytes(&self, bytes: usize) {
        self.set_while_running(c"fetch.max.bytes", &bytes.to_string());
    }

    pub fn set_fetch_wait(&self, millis: &str) {
        self.set_while_running(c"fetch.wait.max.ms", millis);
    }

    pub fn set_heartbeat_interval(&self, millis: &str) {
        self.set_while_running(c"heartbeat.interval.ms", millis);
    }

    fn set_while_running(&self, name: &CStr, value: &str) {
        let value = CString::new(value).unwrap_or_default();
        let mut reason = [0; 128];
        unsafe {
            let settings = rd_kafka_conf(self.handle.0).cast_mut();
            rd_kafka_conf_set(settings, name.as_ptr(), value.as_ptr(), reason.as_mut_ptr(), reason.len());
        }
    }

    pub fn end_debug_log(&self) {
        unsafe { rd_kafka_set_log_level(self.handle.0, RDKafkaLogLevel::Info as c_int) }
    }

    /// Returns the error that has finished this client, if one has.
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
}

/// A member's id and generation in its group at one instant. The broker fences offsets sent with an old one.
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

/// Returns the partition in which Java's producer, and ours by default, puts a key.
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

fn setting(handle: &Owned<rd_kafka_t>, name: &str) -> Option<String> {
    let (name, mut size) = (c_string(name).ok()?, 0);
    let mut get = |into| unsafe {
        let result = rd_kafka_conf_get(rd_kafka_conf(handle.0), name.as_ptr(), into, &mut size);
        (result == rd_kafka_conf_res_t::RD_KAFKA_CONF_OK).then_some(size)
    };
    let mut value = vec![0; get(null_mut())? + 1];
    get(value.as_mut_ptr()).map(|_| unsafe { text(value.as_ptr()) })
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
