//! The life of one transactional producer: it takes an id, and commits transactions for as long as each outcome is
//! certain. The committer, the outbox's relay, replays and resets all write through a [`TxnSession`].

use std::time::{Duration, Instant};

use super::{ClientError, CommitError, Committed, Outgoing, Producer};
use crate::base::record::{Header, Partition};
use crate::kafka::Connection;

/// The calls of a producer. [`Producer`] makes them of Kafka, and the simulator has a model.
pub trait Produce {
    /// The broker checks a transaction's offsets against this.
    type Generation;

    /// Fences earlier producers with this id and ends their transaction. Returns `false` if `wait` was too short.
    fn init_transactions(&mut self, wait: Duration) -> Result<bool, ClientError>;
    fn begin(&mut self) -> Result<(), CommitError>;
    /// Returns the topic's position in the producer's list of topics, to which it is added if it is new.
    fn topic(&mut self, name: &str) -> Result<usize, ClientError>;
    fn send<'r, H>(&mut self, record: impl Fn() -> Outgoing<'r, H>) -> Result<(), CommitError>
    where
        H: ExactSizeIterator<Item = Header<'r>>;
    /// Waits until the broker has every record sent so far.
    fn flush(&mut self) -> Result<(), CommitError>;
    fn send_offsets(&mut self, offsets: GroupOffsets<'_, Self::Generation>) -> Result<(), CommitError>;
    fn commit(&mut self) -> Result<(), CommitError>;
    /// Tries briefly to abort a failed transaction. That frees readers sooner than the next session would.
    fn abort(&mut self);
    /// Whether one of its requests may have been sent twice.
    fn may_have_resent(&self) -> bool;
    fn transaction_timeout(&self) -> Duration;
    fn now(&self) -> Instant;
}

/// A group's offsets, and the generation under which their partitions were held.
pub type GroupOffsets<'o, G> = (&'o [(Partition, Committed)], &'o G);

/// A session never recovers. Once it has ended, its owner opens a new one with the same id, and only then reads from
/// Kafka what has committed. Opening settles the last transaction, and fences every request that is still on its way.
///
/// ```text
/// Opening --open--> Open --a transaction fails, or its commit may have been sent twice--> Ended
/// ```
#[derive(Clone)]
pub struct TxnSession<P = Producer> {
    producer: P,
    phase: SessionPhase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SessionPhase {
    Opening,
    Open,
    Ended,
}

impl TxnSession {
    /// Takes the transactional id within `wait`. `max_batch_bytes` is what the smallest of the topics takes.
    pub fn take_over(
        connection: &Connection,
        id: &str,
        (topics, max_batch_bytes): (&[String], usize),
        wait: Duration,
    ) -> Result<TxnSession, ClientError> {
        let mut session = TxnSession::new(Producer::new(connection, Some(id), topics, max_batch_bytes)?);
        let failed = |cause: ClientError| cause.within(&format!("cannot take the transactional id {id}"));
        let is_open = session.open(wait).map_err(failed)?;
        is_open
            .then_some(session)
            .ok_or_else(|| ClientError::timed_out("Kafka's transaction coordinator does not answer"))
    }
}

impl<P: Produce> TxnSession<P> {
    pub fn new(producer: P) -> Self {
        TxnSession { producer, phase: SessionPhase::Opening }
    }

    /// Returns whether it is open now. If not, this may be called again.
    pub fn open(&mut self, wait: Duration) -> Result<bool, ClientError> {
        assert!(self.phase == SessionPhase::Opening, "a session opens only once");
        if self.producer.init_transactions(wait)? {
            self.phase = SessionPhase::Open;
        }
        Ok(self.is_open())
    }

    pub fn is_open(&self) -> bool {
        self.phase == SessionPhase::Open
    }

    /// This is for what happens between transactions, such as taking the client's events.
    pub fn producer(&mut self) -> &mut P {
        &mut self.producer
    }

    /// Commits the records that `write` sends, with the offsets. Without offsets, only the id fences a zombie.
    pub fn transact(
        &mut self,
        offsets: Option<GroupOffsets<'_, P::Generation>>,
        write: impl FnOnce(&mut P) -> Result<(), CommitError>,
    ) -> Result<(), CommitError> {
        assert!(self.is_open(), "a transaction needs an open session");
        assert!(offsets.is_none_or(|(offsets, _)| !offsets.is_empty()), "an empty list of offsets fences nobody");
        let (began, producer) = (self.producer.now(), &mut self.producer);
        let attempt = || {
            producer.begin()?;
            write(producer)?;
            // Flushing first leaves the wait for the previous transaction's end to the quicker of librdkafka's retries.
            producer.flush()?;
            match offsets.map_or(Ok(()), |offsets| producer.send_offsets(offsets)) {
                Ok(()) => producer.commit(),
                Err(CommitError::InDoubt(cause)) if cause.is_stale_generation() => {
                    Err(CommitError::StaleGeneration(cause))
                }
                Err(error) => Err(error),
            }
        };
        let result = match attempt() {
            // The broker also fences a producer whose transaction has timed out, and then nobody else has its id.
            Err(CommitError::Fenced(cause)) if producer.now() - began >= producer.transaction_timeout() => {
                Err(CommitError::InDoubt(cause))
            }
            result => result,
        };
        // A request to commit names a producer and no transaction. If one has timed out or was sent twice, it can still
        // arrive, and would commit half of this producer's next transaction. Only a new epoch fences it. The simulator
        // plays this in `the_guarantees_hold_through_every_fault`, as `LateCommit` and `ResentCommit`.
        if result.is_err() || producer.may_have_resent() {
            self.phase = SessionPhase::Ended;
        }
        result.inspect_err(|_| producer.abort())
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::mocking::MockCluster;
    use rdkafka::types::{RDKafkaApiKey as Api, RDKafkaRespErr as Answer};

    use super::*;

    /// Commits one record, while the broker gives this answer to the first request to commit.
    fn commit_against(answer: Answer) -> (Result<(), CommitError>, bool) {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("out", 1, 1).unwrap();
        let connection = Connection { brokers: cluster.bootstrap_servers(), ..Connection::default() };
        let wait = Duration::from_secs(180);
        let mut session = TxnSession::take_over(&connection, "t", (&["out".to_owned()], 1000), wait).unwrap();
        cluster.request_errors(Api::EndTxn, &[answer]);
        let result = session.transact(None, |producer| producer.send(|| Outgoing::new((0, Some(0)), None, None, &[])));
        (result, session.is_open())
    }

    #[test]
    fn a_commit_that_is_resent_or_fails_ends_the_session() {
        assert!(matches!(commit_against(Answer::RD_KAFKA_RESP_ERR__TRANSPORT), (Ok(()), false)));
        let fenced = commit_against(Answer::RD_KAFKA_RESP_ERR_PRODUCER_FENCED);
        assert!(matches!(fenced, (Err(CommitError::Fenced(_)), false)), "{fenced:?}");
        let forbidden = commit_against(Answer::RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED);
        assert!(matches!(forbidden, (Err(CommitError::Fatal(_)), false)), "{forbidden:?}");
    }
}
