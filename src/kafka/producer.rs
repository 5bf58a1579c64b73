//! A producer on librdkafka. After any failure it is thrown away, since an aborted one numbers its next records
//! wrongly.

use std::collections::HashMap;
use std::iter::Copied;
use std::slice::Iter;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, Producer as _};

use super::native::{Content, Generation, Native};
use super::quirks::batch_spin::Batches;
use super::quirks::hanging_offsets::OffsetSender;
use super::quirks::resends;
use super::traffic::{Meter, Traffic};
use super::{ClientError, CommitError, GroupOffsets, Produce, notices, offset_list, settings};
use crate::base::record::Header;
use crate::kafka::Connection;

/// How often a wait for deliveries looks for failures.
const FLUSH_STEP: Duration = Duration::from_millis(20);

const HEADER_FRAMING: usize = 4;

pub struct Producer {
    /// It is shared only with a job of the `offset_sender`.
    native: Arc<Native<BaseProducer>>,
    offset_sender: OffsetSender,
    topics: HashMap<String, usize>,
    batches: Batches,
    timeout: Duration,
    may_have_resent: bool,
    meter: Meter,
}

pub struct Outgoing<'r, H> {
    /// This is a position in the producer's list of topics.
    pub topic: usize,
    pub partition: Option<i32>,
    pub timestamp: Option<i64>,
    pub key: Option<&'r [u8]>,
    pub value: Option<&'r [u8]>,
    pub headers: H,
    /// Names the record if the broker refuses it.
    pub tag: usize,
}

impl<'r> Outgoing<'r, Copied<Iter<'r, Header<'r>>>> {
    /// Makes a record that is stamped as it is sent, and whose tag names nothing.
    pub fn new(
        (topic, partition): (usize, Option<i32>),
        key: Option<&'r [u8]>,
        value: Option<&'r [u8]>,
        headers: &'r [Header<'r>],
    ) -> Self {
        Outgoing { topic, partition, timestamp: None, key, value, headers: headers.iter().copied(), tag: usize::MAX }
    }
}

impl Producer {
    /// `max_batch_bytes` is what the smallest of the topics takes. Without a `transactional_id`, it
    /// only sends and flushes.
    pub fn new(
        connection: &Connection,
        transactional_id: Option<&str>,
        topics: &[String],
        max_batch_bytes: usize,
    ) -> Result<Self, ClientError> {
        let config = settings::producer(connection, transactional_id, max_batch_bytes);
        let (native, timeout) =
            (Arc::new(Native::new(config.create()?, BaseProducer::client)), settings::transaction_timeout(connection));
        let batches = Batches::new(settings::batch_bytes(&config));
        let (offset_sender, known, may_have_resent, meter) = Default::default();
        let mut producer = Producer { native, offset_sender, topics: known, batches, timeout, may_have_resent, meter };
        topics.iter().try_for_each(|topic| producer.topic(topic).map(drop))?;
        Ok(producer)
    }

    /// Takes the partition counts of its first topics, in order. Knowing them makes large transactions cheaper.
    pub fn expect_partitions(&mut self, counts: impl Iterator<Item = i32>) {
        self.batches.follow(counts);
    }

    /// Returns what it has been through since the last call, as far as its events have been served.
    pub fn take_traffic(&mut self) -> Traffic {
        std::mem::take(&mut self.meter.traffic)
    }

    /// Serves a producer that has no transaction, and ends the thread that only a transaction needs.
    pub fn rest(&mut self) {
        // With no record in flight, no event can be a failed delivery.
        _ = self.serve();
        self.offset_sender = OffsetSender::default();
    }

    /// Takes the client's events, up to the first failed delivery.
    pub fn serve(&mut self) -> Result<(), CommitError> {
        while let Some(event) = self.native.poll(Duration::ZERO) {
            let content = event.content();
            self.meter.note(&content);
            match content {
                Content::Undelivered(cause, tags) if cause.is_refusal() => {
                    return Err(CommitError::Refused { cause, tags });
                }
                Content::Undelivered(cause, _) => return Err(self.native.fatal_error().unwrap_or(cause).into()),
                other => {
                    self.may_have_resent |= resends::is_trouble(&other);
                    notices::log(&other);
                }
            }
        }
        Ok(())
    }

    /// A call that fails only says that the transaction is spoilt. What spoilt it came earlier.
    fn explain(&mut self, error: ClientError) -> CommitError {
        self.serve().err().unwrap_or_else(|| self.native.fatal_error().unwrap_or(error).into())
    }
}

impl Produce for Producer {
    type Generation = Generation;

    fn init_transactions(&mut self, wait: Duration) -> Result<bool, ClientError> {
        let result = self.native.client.init_transactions(wait).map_err(ClientError::from);
        // No record and no request of a transaction has been sent yet, so none can have failed or been resent.
        _ = self.serve();
        self.may_have_resent = false;
        match result {
            Err(error) if error.code == Code::OperationTimedOut => Ok(false),
            other => other.map(|()| true),
        }
    }

    fn topic(&mut self, name: &str) -> Result<usize, ClientError> {
        if let Some(&known) = self.topics.get(name) {
            return Ok(known);
        }
        Arc::get_mut(&mut self.native).ok_or(Code::State)?.add_topic(name)?;
        self.topics.insert(name.to_owned(), self.topics.len());
        Ok(self.topics.len() - 1)
    }

    fn begin(&mut self) -> Result<(), CommitError> {
        self.batches.begin_transaction();
        self.native.client.begin_transaction().map_err(|error| self.explain(error.into()))
    }

    #[inline]
    fn send<'r, H>(&mut self, record: impl Fn() -> Outgoing<'r, H>) -> Result<(), CommitError>
    where
        H: ExactSizeIterator<Item = Header<'r>>,
    {
        let Outgoing { topic, partition, key, value, headers, .. } = record();
        let length = |part: Option<&[u8]>| part.map_or(0, <[u8]>::len);
        let header_bytes = headers.map(|header| HEADER_FRAMING + header.name.len() + length(header.value));
        let bytes = length(key) + length(value) + header_bytes.sum::<usize>();
        while !self.batches.add(topic, partition, key, bytes) {
            self.flush()?;
        }
        let mut sent = self.native.produce(record());
        if sent == Err(Code::QueueFull) {
            self.flush()?;
            sent = self.native.produce(record());
        }
        sent.map_err(|code| match code {
            Code::MessageSizeTooLarge | Code::QueueFull => {
                CommitError::Refused { cause: code.into(), tags: vec![record().tag] }
            }
            _ => self.explain(code.into()),
        })
    }

    fn flush(&mut self) -> Result<(), CommitError> {
        let deadline = Instant::now() + self.timeout;
        loop {
            let flushed = self.native.flush(FLUSH_STEP);
            self.serve()?;
            if flushed {
                self.batches.clear();
                return Ok(());
            }
            if Instant::now() > deadline {
                return Err(ClientError::timed_out("the brokers did not take our records in time").into());
            }
        }
    }

    fn send_offsets(&mut self, (offsets, from): GroupOffsets<'_, Generation>) -> Result<(), CommitError> {
        let list = offset_list(offsets.iter().map(|(partition, it)| (partition, Offset::Offset(it.next.0))))?;
        for (mut element, (_, committed)) in list.elements().into_iter().zip(offsets) {
            if !committed.metadata.is_empty() {
                element.set_metadata(&committed.metadata);
            }
        }
        let (native, from, timeout) = (Arc::clone(&self.native), from.clone(), self.timeout);
        let sent = self.offset_sender.run(timeout, move || native.send_offsets(&list, &from, timeout));
        sent.map_err(|error| self.explain(error))
    }

    fn commit(&mut self) -> Result<(), CommitError> {
        self.native.client.commit_transaction(self.timeout).map_err(|error| self.explain(error.into()))?;
        // Whatever made the client send the request again is in its queue by now: see `quirks::resends`.
        self.serve()
    }

    fn abort(&mut self) {
        // The records that an abort purges are no errors of the cluster's.
        let traffic = self.meter.traffic;
        self.native.client.purge(rdkafka::producer::PurgeConfig::default().queue());
        for _ in 0..25 {
            // librdkafka's abort waits until the reports of failed records have been taken, and does not take them.
            while self.serve().is_err() {}
            let aborted = self.native.client.abort_transaction(FLUSH_STEP).map_err(ClientError::from);
            if !aborted.is_err_and(|error| error.code == Code::OperationTimedOut) {
                break;
            }
        }
        while self.serve().is_err() {}
        self.meter.traffic = traffic;
    }

    fn may_have_resent(&self) -> bool {
        self.may_have_resent
    }

    fn transaction_timeout(&self) -> Duration {
        self.timeout
    }

    fn now(&self) -> Instant {
        Instant::now()
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        // The threads of a closing client log in a tight loop, into a queue that nobody reads any more.
        self.native.end_debug_log();
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::mocking::MockCluster;
    use rdkafka::types::{RDKafkaApiKey as Api, RDKafkaRespErr as Answer};

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(180);

    #[test]
    fn every_lost_connection_is_noticed_however_often_it_repeats() {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("out", 1, 1).unwrap();
        let connection = Connection { brokers: cluster.bootstrap_servers(), ..Connection::default() };
        let mut producer = Producer::new(&connection, Some("t"), &["out".to_owned()], 1000).unwrap();
        assert!(producer.init_transactions(PATIENCE).unwrap());
        producer.begin().unwrap();
        let send = |producer: &mut Producer| {
            producer.send(|| Outgoing::new((0, Some(0)), None, None, &[])).and_then(|()| producer.flush()).unwrap();
            std::mem::take(&mut producer.may_have_resent)
        };
        assert!(!send(&mut producer));
        for _ in 0..4 {
            cluster.request_errors(Api::Produce, &[Answer::RD_KAFKA_RESP_ERR__TRANSPORT]);
            assert!(send(&mut producer));
        }
    }
}
