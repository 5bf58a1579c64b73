//! A producer of transactions. After any failure it is thrown away: an aborted one numbers its next
//! records wrongly, and only a new one's higher epoch fences requests that are still on their way.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, Producer as _};
use rdkafka::{Offset, TopicPartitionList};

use super::aide::Aide;
use super::batches::Batches;
use super::native::{Content, Generation, Native};
use super::traffic::{Meter, Traffic};
use super::{ClientError, Committed, notices, offset_list, settings};
use crate::base::record::{Header, Partition};
use crate::kafka::Connection;

/// How often a wait for deliveries looks for failures.
const FLUSH_STEP: Duration = Duration::from_millis(20);

/// A commit this slow may have been sent twice, even if no failure was logged.
const SLOW_COMMIT: Duration = Duration::from_millis(500);

const HEADER_FRAMING: usize = 4;

pub struct Producer {
    /// Shared only with a job of the aide's.
    native: Arc<Native<BaseProducer>>,
    /// Started for the first offsets.
    aide: Option<Aide>,
    topics: HashMap<String, usize>,
    batches: Batches,
    timeout: Duration,
    disturbed: bool,
    meter: Meter,
}

pub struct Outgoing<'r, H> {
    /// A position in the producer's list of topics.
    pub topic: usize,
    pub partition: Option<i32>,
    pub timestamp: Option<i64>,
    pub key: Option<&'r [u8]>,
    pub value: Option<&'r [u8]>,
    pub headers: H,
    /// Names the record if the broker refuses it.
    pub tag: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum CommitError {
    /// The broker will never take one of these records, and does not say which.
    #[error("{cause}")]
    Refused { cause: ClientError, tags: Vec<usize> },
    /// It may have been committed all the same. A new producer settles which.
    #[error(transparent)]
    Failed(#[from] ClientError),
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
        let mut producer = Producer {
            native,
            aide: None,
            topics: HashMap::new(),
            batches,
            timeout,
            disturbed: false,
            meter: Meter::default(),
        };
        topics.iter().try_for_each(|topic| producer.topic(topic).map(drop))?;
        Ok(producer)
    }

    /// Its position in the producer's list of topics, to which it is added if it is new.
    pub fn topic(&mut self, name: &str) -> Result<usize, ClientError> {
        if let Some(&known) = self.topics.get(name) {
            return Ok(known);
        }
        Arc::get_mut(&mut self.native).ok_or(Code::State)?.add_topic(name)?;
        self.topics.insert(name.to_owned(), self.topics.len());
        Ok(self.topics.len() - 1)
    }

    /// Of its first topics, in order. Knowing them makes large transactions cheaper.
    pub fn expect_partitions(&mut self, counts: impl Iterator<Item = i32>) {
        self.batches.follow(counts);
    }

    /// Fences earlier producers with this id and ends their transaction. `false` means: not yet.
    pub fn initialise(&mut self, wait: Duration) -> Result<bool, ClientError> {
        let result = self.native.client.init_transactions(wait).map_err(ClientError::from);
        self.serve().map_err(|error| ClientError::new(Code::Fail, error.to_string()))?;
        // No request of a transaction has been sent yet.
        self.disturbed = false;
        match result {
            Err(error) if error.code == Code::OperationTimedOut => Ok(false),
            other => other.map(|()| true),
        }
    }

    pub fn transaction_timeout(&self) -> Duration {
        self.timeout
    }

    /// Whether a connection has closed. librdkafka then resends a commit and reports plain success,
    /// while the first copy may still arrive and end our *next* transaction (KAFKA-17754).
    pub fn is_disturbed(&self) -> bool {
        self.disturbed
    }

    /// What it has been through since the last call, as far as its events have been served.
    pub fn take_traffic(&mut self) -> Traffic {
        std::mem::take(&mut self.meter.traffic)
    }

    pub fn begin(&mut self) -> Result<(), CommitError> {
        self.batches.begin_transaction();
        self.native.client.begin_transaction().map_err(|error| self.explain(error.into()))
    }

    #[inline]
    pub fn send<'r, H>(&mut self, record: impl Fn() -> Outgoing<'r, H>) -> Result<(), CommitError>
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

    /// Waits until the broker has every record sent so far.
    pub fn flush(&mut self) -> Result<(), CommitError> {
        let deadline = Instant::now() + self.timeout;
        loop {
            let flushed = self.native.flush(FLUSH_STEP);
            self.serve()?;
            if flushed {
                self.batches.clear();
                return Ok(());
            }
            if Instant::now() > deadline {
                return Err(
                    ClientError::new(Code::MessageTimedOut, "the brokers did not take our records in time").into()
                );
            }
        }
    }

    /// Commits the records sent since `begin` together with a group's offsets.
    pub fn commit(&mut self, offsets: &[(Partition, Committed)], from: &Generation) -> Result<(), CommitError> {
        assert!(!offsets.is_empty(), "only offsets fence a transaction");
        let list = offset_list(offsets.iter().map(|(partition, it)| (partition, Offset::Offset(it.next.0))))?;
        for (mut element, (_, Committed { metadata, .. })) in list.elements().into_iter().zip(offsets) {
            if !metadata.is_empty() {
                element.set_metadata(metadata);
            }
        }
        // Flushing first also leaves the wait for the previous transaction's end to the quicker retry.
        self.flush()?;
        self.send_offsets(list, from.clone()).map_err(|error| self.explain(error))?;
        self.commit_alone()
    }

    /// librdkafka ignores the time-out while it waits for a group coordinator that has left the cluster, until any
    /// of its connections next opens or closes. The aide keeps the client until then, and a new producer fences it.
    fn send_offsets(&mut self, list: TopicPartitionList, from: Generation) -> Result<(), ClientError> {
        let no_thread = |error: std::io::Error| ClientError::new(Code::CriticalSystemResource, error.to_string());
        let aide = match &self.aide {
            Some(aide) => aide,
            None => self.aide.insert(Aide::start().map_err(no_thread)?),
        };
        let (native, timeout) = (Arc::clone(&self.native), self.timeout);
        let sent = aide.run(timeout + SLOW_COMMIT, move || native.send_offsets(&list, &from, timeout));
        sent.unwrap_or_else(|| Err(ClientError::new(Code::OperationTimedOut, "the group's coordinator did not answer")))
    }

    /// Commits the records sent since `begin`. Nothing but its transactional id fences such a transaction.
    pub fn commit_alone(&mut self) -> Result<(), CommitError> {
        self.flush()?;
        let asked = Instant::now();
        self.native.client.commit_transaction(self.timeout).map_err(|error| self.explain(error.into()))?;
        self.disturbed |= asked.elapsed() > SLOW_COMMIT;
        self.serve()
    }

    /// Frees readers sooner than the next producer's start would, and saves that start a retry.
    pub fn abandon(mut self) {
        self.native.client.purge(rdkafka::producer::PurgeConfig::default().queue());
        for _ in 0..25 {
            // Aborting waits for failure reports to be taken, and does not take them itself.
            while self.serve().is_err() {}
            let aborted = self.native.client.abort_transaction(FLUSH_STEP).map_err(ClientError::from);
            if !aborted.is_err_and(|error| error.code == Code::OperationTimedOut) {
                break;
            }
        }
        while self.serve().is_err() {}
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
                    self.disturbed |= notices::is_trouble(&other);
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
    fn every_break_disturbs_however_often_it_repeats() {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("out", 1, 1).unwrap();
        let connection = Connection { brokers: cluster.bootstrap_servers(), ..Connection::default() };
        let mut producer = Producer::new(&connection, Some("t"), &["out".to_owned()], 1000).unwrap();
        assert!(producer.initialise(PATIENCE).unwrap());
        producer.begin().unwrap();
        let send = |producer: &mut Producer| {
            let (partition, headers) = (Some(0), std::iter::empty);
            let record = || Outgoing {
                topic: 0,
                partition,
                timestamp: None,
                key: None,
                value: None,
                headers: headers(),
                tag: 0,
            };
            producer.send(record).and_then(|()| producer.flush()).unwrap();
            std::mem::take(&mut producer.disturbed)
        };
        assert!(!send(&mut producer));
        for _ in 0..4 {
            cluster.request_errors(Api::Produce, &[Answer::RD_KAFKA_RESP_ERR__TRANSPORT]);
            assert!(send(&mut producer));
        }
    }
}
