//! The committer's loop: it turns each sealed batch into one transaction, and replaces its session when that has ended.
//! The committer's thread runs it against Kafka, and the simulator against a model.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::audit::LedgerWriter;
use super::batch::{Batch, Moved, Sealed};
use super::committer::CommitterReport;
use super::routed_topics::RoutedTopics;
use super::{EngineError, ask_again};
use crate::kafka::{ClientError, Cluster, CommitError, Outgoing, Produce, TxnSession};
use crate::plan::Stage;
use crate::task::TopicRules;

/// A committer that is fenced this often in a minute shares its id with another instance.
const FENCES_BY_A_DUPLICATE: usize = 5;
/// An idle producer's events are taken this often.
pub const IDLE_TURN: Duration = Duration::from_secs(5);

/// Everything outside a committer's loop.
pub trait CommitHost {
    type Producer: Produce;

    /// Makes a producer for the stage's outputs, with the worker's transactional id.
    fn producer(&self, rules: &[TopicRules]) -> Result<Self::Producer, ClientError>;
    /// Asks for the rules of the stage's outputs. Returns `None` if Kafka does not give them all.
    fn rules(&self) -> Option<Vec<TopicRules>>;
    /// Returns those of the topics that one broker does not know.
    fn absent(&self, topics: &BTreeSet<String>) -> Result<BTreeSet<String>, ClientError>;
    fn report(&self, report: CommitterReport<GenerationOf<Self>>);
    /// Takes the producer's events, and counts them and any transaction that has just ended.
    fn observe(&self, producer: &mut Self::Producer, ended: Option<(&Result<(), CommitError>, Duration)>);
}

type GenerationOf<H> = <<H as CommitHost>::Producer as Produce>::Generation;

#[derive(Clone)]
pub struct CommitLoop<H: CommitHost<Producer = P>, P> {
    pub host: H,
    id: String,
    stage: Arc<Stage>,
    rules: Vec<TopicRules>,
    session: TxnSession<P>,
    fences: Vec<Instant>,
    routed: RoutedTopics,
    /// The last entry of the ledger had this one. Each worker counts from a number of its own.
    serial: u64,
}

impl<H: CommitHost<Producer = P>, P: Produce> CommitLoop<H, P> {
    pub fn new(host: H, id: &str, stage: &Arc<Stage>, rules: Vec<TopicRules>) -> Result<Self, ClientError> {
        let (session, (fences, routed)) = (TxnSession::new(host.producer(&rules)?), Default::default());
        let serial = xxhash_rust::xxh3::xxh3_64(id.as_bytes());
        Ok(CommitLoop { host, id: id.to_owned(), stage: Arc::clone(stage), rules, session, fences, routed, serial })
    }

    /// Returns how long to wait for a batch before the next turn. A worker hands one over only after a report that the
    /// committer is ready.
    pub fn turn(&mut self, batch: Option<Sealed<P::Generation>>) -> Result<Duration, EngineError> {
        match batch {
            Some(sealed) => self.commit(sealed)?,
            None if self.session.is_open() => self.host.observe(self.session.producer(), None),
            None => return Ok(self.open()?),
        }
        Ok(if self.session.is_open() { IDLE_TURN } else { Duration::ZERO })
    }

    fn open(&mut self) -> Result<Duration, ClientError> {
        let opened = self.session.open(Cluster::TIMEOUT);
        self.host.observe(self.session.producer(), None);
        match opened {
            Ok(true) => self.host.report(CommitterReport::Ready(self.rules.clone())),
            Ok(false) => tracing::warn!(worker = self.id, "waiting for Kafka's transaction coordinator"),
            Err(error) if error.is_permanent() => return Err(error),
            Err(error) => {
                tracing::warn!(worker = self.id, cause = %error, "cannot start transactions; trying again");
                self.session = TxnSession::new(self.host.producer(&self.rules)?);
                return Ok(ask_again::PAUSE);
            }
        }
        Ok(if self.session.is_open() { IDLE_TURN } else { Duration::ZERO })
    }

    fn commit(&mut self, sealed: Sealed<P::Generation>) -> Result<(), EngineError> {
        let Sealed { batch, moved, generation } = &sealed;
        let (confirmed, offsets) = (self.confirm_routes(batch), Vec::from_iter(moved.iter().flat_map(Moved::offsets)));
        let began = self.session.producer().now();
        let ledger = LedgerWriter::begin(&self.stage, batch, &mut self.serial);
        let result =
            confirmed.and_then(|()| self.session.transact(Some((&offsets, generation)), |it| send(it, batch, ledger)));
        let now = self.session.producer().now();
        self.host.observe(self.session.producer(), Some((&result, now - began)));
        match &result {
            Err(CommitError::Fatal(cause)) => return Err(cause.clone().into()),
            Err(CommitError::Refused { cause, tags }) if tags.contains(&LedgerWriter::TAG) => {
                let topic = self.stage.ledger.map_or("a topic", |ledger| self.stage.topic(ledger)).to_owned();
                return Err(EngineError::Unwritable { topic, cause: cause.clone() });
            }
            Err(CommitError::Fenced(_)) => self.note_fence(now)?,
            Ok(()) | Err(CommitError::Refused { .. } | CommitError::InDoubt(_) | CommitError::StaleGeneration(_)) => {}
        }
        // After any failure the worker waits for `Ready`, even if no transaction has begun.
        let ready = result.is_ok() && self.session.is_open();
        self.host.report(CommitterReport::Done { sealed: Box::new(sealed), result, ready });
        if !ready {
            self.routed.forget_existing();
            // The failure may come from a topic whose limits have changed.
            self.rules = self.host.rules().unwrap_or_else(|| self.rules.clone());
            self.session = TxnSession::new(self.host.producer(&self.rules)?);
        }
        Ok(())
    }

    fn confirm_routes(&mut self, batch: &Batch) -> Result<(), CommitError> {
        if self.stage.source.outbox.is_none() || self.routed.confirm(batch, |it| self.host.absent(it))? {
            return Ok(());
        }
        self.host.report(CommitterReport::MissingTopics(self.routed.missing()));
        Err(ClientError::outdated("a topic that an outbox's row names is missing, or has appeared").into())
    }

    /// One fence may come from a late request of our own last producer, so only several mean a duplicate id.
    fn note_fence(&mut self, now: Instant) -> Result<(), EngineError> {
        self.fences.retain(|fence| now - *fence < Duration::from_secs(60));
        self.fences.push(now);
        if self.fences.len() < FENCES_BY_A_DUPLICATE { Ok(()) } else { Err(EngineError::Displaced(self.id.clone())) }
    }
}

/// Each record's tag is its place among the batch's effects.
fn send(producer: &mut impl Produce, batch: &Batch, mut ledger: Option<LedgerWriter<'_>>) -> Result<(), CommitError> {
    let mut breaks = batch.breaks.iter().peekable();
    for tag in 0..batch.effects.len() {
        while breaks.next_if(|&&place| place <= tag).is_some() {
            producer.flush()?;
        }
        let record = batch.effects.get(tag);
        let (address, key, value) = (record.address, record.key, record.value);
        let topic = record.routed().map_or(Ok(address.output.0), |name| producer.topic(name))?;
        let (partition, timestamp) = (address.partition, address.timestamp);
        if let Some(ours) = ledger.as_mut().and_then(|ledger| ledger.header_for(tag, &record)).map(|it| it.encode()) {
            let headers = || LedgerWriter::headers(&ours, &record);
            producer.send(|| Outgoing { topic, partition, timestamp, key, value, headers: headers(), tag })?;
        } else {
            producer.send(|| Outgoing { topic, partition, timestamp, key, value, headers: record.headers(), tag })?;
        }
    }
    ledger.map_or(Ok(()), |ledger| ledger.finish(producer))
}
