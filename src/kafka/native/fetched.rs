//! A reader's records, taken from the client in bulk. Taken one by one, each costs three looks at the clock and several
//! locks.
//!
//! `rd_kafka_consume_callback_queue` would be cheaper still. But it takes the whole queue, which then looks empty to the
//! fetcher, and so has no limit.
//!
//! Partitions are started one by one, and not assigned. That needs no group, whose coordinator would cost each reader a
//! thread and a connection.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

use rdkafka::consumer::{BaseConsumer, Consumer};

use super::*;
use crate::base::sync::lock;

/// This many are still in the processor's cache when their turn comes.
const BULK: usize = 128;

pub struct NativeReader {
    // The fields are dropped in this order, so that the client goes last.
    taken: Mutex<VecDeque<Fetched>>,
    /// Each holds its topic's handle.
    started: Mutex<BTreeMap<Partition, Owned<rd_kafka_topic_t>>>,
    /// Only records and their partitions' errors come here, since nothing else comes in bulk.
    records: Owned<rd_kafka_queue_t>,
    pub native: Native<BaseConsumer>,
}

pub enum Fetched {
    Record(FetchedRecord),
    /// An error comes with the partition and offset that it is about, if any.
    Error(Box<(ClientError, Option<(Partition, i64)>)>),
}

/// It must be dropped before its reader.
pub struct FetchedRecord(Owned<rd_kafka_message_t>);

thread_local! {
    /// The call for a bulk gives errors about a whole topic to a callback, on the caller's thread.
    static TOPIC_ERRORS: RefCell<Vec<Fetched>> = const { RefCell::new(Vec::new()) };
}

unsafe extern "C" fn note_topic_error(_: *mut rd_kafka_t, code: c_int, reason: *const c_char, _: *mut c_void) {
    let (code, reason) =
        (rd_kafka_resp_err_t::try_from(code).map_or(Code::Unknown, Code::from), unsafe { text(reason) });
    // The text begins like `orders [3]: `.
    let place = reason.split_once("]: ").and_then(|(place, _)| place.split_once(" ["));
    let place = place.and_then(|(topic, number)| Some((Partition::new(topic, number.parse().ok()?), 0)));
    TOPIC_ERRORS
        .with_borrow_mut(|errors| errors.push(Fetched::Error(Box::new((ClientError::new(code, reason), place)))));
}

impl NativeReader {
    pub fn new(client: BaseConsumer) -> Self {
        let native = Native::new(client, BaseConsumer::client);
        // The crate takes no callbacks. Only a thread that polls the client reads this one, and none does yet.
        unsafe { rd_kafka_conf_set_error_cb(rd_kafka_conf(native.handle.0).cast_mut(), Some(note_topic_error)) };
        let records = Owned(unsafe { rd_kafka_queue_new(native.handle.0) }, rd_kafka_queue_destroy);
        NativeReader { taken: Mutex::default(), started: Mutex::default(), records, native }
    }

    pub fn start(&self, partition: &Partition, from: i64) -> Result<(), Code> {
        let (mut started, name) = (lock(&self.started), c_string(&partition.topic)?);
        if started.contains_key(partition) {
            return Err(Code::Conflict);
        }
        unsafe {
            let topic =
                Owned(rd_kafka_topic_new(self.native.handle.0, name.as_ptr(), null_mut()), rd_kafka_topic_destroy);
            if topic.0.is_null() || rd_kafka_consume_start_queue(topic.0, partition.number, from, self.records.0) != 0 {
                return Err(rd_kafka_last_error().into());
            }
            started.insert(partition.clone(), topic);
        }
        Ok(())
    }

    /// Nothing already fetched from it is handed out afterwards.
    pub fn stop(&self, partition: &Partition) -> Result<(), Code> {
        let topic = lock(&self.started).remove(partition).ok_or(Code::State)?;
        if unsafe { rd_kafka_consume_stop(topic.0, partition.number) } != 0 {
            return Err(unsafe { rd_kafka_last_error() }.into());
        }
        lock(&self.taken).retain(|fetched| match fetched {
            Fetched::Record(record) => !record.message().is_from(partition),
            Fetched::Error(error) => error.1.as_ref().is_none_or(|(other, _)| other != partition),
        });
        Ok(())
    }

    /// Ends a `take` that is waiting, or else the next one.
    pub fn wake(&self) {
        unsafe { rd_kafka_queue_yield(self.records.0) }
    }

    /// Returns the next of what has been taken.
    #[inline]
    pub fn next(&self) -> Option<Fetched> {
        lock(&self.taken).pop_front()
    }

    /// Takes what is queued, waiting up to `wait` for the first. Every notice from before that is there afterwards.
    pub fn take(&self, wait: Duration) {
        // A call waits until it has all that it was asked for.
        if wait.is_zero() || self.take_up_to(1, wait) {
            self.take_up_to(BULK, Duration::ZERO);
        }
    }

    /// Says whether anything has come.
    fn take_up_to(&self, most: usize, wait: Duration) -> bool {
        let mut messages = [null_mut(); BULK];
        let room = &mut messages[..most];
        let count = unsafe { rd_kafka_consume_batch_queue(self.records.0, millis(wait), room.as_mut_ptr(), most) };
        let (messages, mut taken) = (&room[..usize::try_from(count).unwrap_or(0)], lock(&self.taken));
        taken.extend(
            messages.iter().map(|message| Fetched::of(FetchedRecord(Owned(*message, rd_kafka_message_destroy)))),
        );
        TOPIC_ERRORS.with_borrow_mut(|errors| taken.extend(errors.drain(..)));
        !taken.is_empty()
    }

    pub fn notice(&self) -> Option<NativeEvent<'_>> {
        self.native.poll(Duration::ZERO)
    }

    /// Counts the records that have been fetched and not handed out.
    pub fn queued(&self) -> usize {
        lock(&self.taken).len() + unsafe { rd_kafka_queue_length(self.records.0) }
    }
}

impl Drop for NativeReader {
    /// A closing client would wait for ever for a partition that has not been stopped, and for records that are still
    /// queued. Those go with their queue (`a_reader_closes_with_records_still_queued`).
    fn drop(&mut self) {
        let started = Vec::from_iter(lock(&self.started).keys().cloned());
        started.iter().for_each(|partition| _ = self.stop(partition));
    }
}

impl Fetched {
    #[inline]
    fn of(record: FetchedRecord) -> Fetched {
        let Message(message) = record.message();
        if message.err == rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR {
            return Fetched::Record(record);
        }
        let topic = (!message.rkt.is_null()).then(|| unsafe { text(rd_kafka_topic_name(message.rkt)) });
        let error = ClientError::new(message.err.into(), unsafe { text(rd_kafka_message_errstr(message)) });
        Fetched::Error(Box::new((
            error,
            topic.map(|topic| (Partition::new(&topic, message.partition), message.offset)),
        )))
    }
}

impl FetchedRecord {
    #[inline]
    pub fn message(&self) -> Message<'_> {
        Message(unsafe { &*self.0.0 })
    }
}

pub struct Message<'e>(&'e rd_kafka_message_t);

impl<'e> Message<'e> {
    #[inline]
    pub fn is_from(&self, partition: &Partition) -> bool {
        let topic = || unsafe { CStr::from_ptr(rd_kafka_topic_name(self.0.rkt)) };
        self.0.partition == partition.number && topic().to_bytes() == partition.topic.as_bytes()
    }

    /// Counts the bytes of its key and value.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.0.key_len + self.0.len
    }

    pub fn partition_number(&self) -> i32 {
        self.0.partition
    }

    /// Returns the record without its headers.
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

    /// Returns `None` if they cannot be parsed. The crate's own accessors panic on a name that is not UTF-8.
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
