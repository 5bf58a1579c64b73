//! The one owner of a worker's transactions: a thread that turns each sealed batch into one, while
//! the worker fills the next.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::time::{Duration, Instant};

use super::EngineError;
use super::batch::Sealed;
use super::routed_topics::RoutedTopics;
use super::transaction::{TransactionOutcome, transact};
use crate::engine::metrics::StageMetrics;
use crate::kafka::{ClientError, Cluster, CommitError, Generation, Producer, Reader};
use crate::ops::topics::Topics;
use crate::plan::Stage;
use crate::task::TopicRules;

/// Being fenced this often in a minute, with no time-out to explain it, means a twin.
const FENCES_BY_A_TWIN: usize = 5;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub struct Committer {
    batches: Sender<Sealed<Generation>>,
    reports: Receiver<CommitterReport<Generation>>,
    id: String,
}

pub enum CommitterReport<G> {
    /// A new producer has ended whatever its predecessor left open. It takes one batch at a time.
    Ready(Vec<TopicRules>),
    /// Unless `ready`, the producer is being replaced and `Ready` will follow.
    Done {
        sealed: Box<Sealed<G>>,
        result: Result<(), CommitError>,
        ready: bool,
    },
    /// Of those that an outbox's rows name. A failed batch follows, so that all later work knows of them.
    MissingTopics(BTreeSet<String>),
    Fatal(EngineError),
}

impl Committer {
    /// `waker` is woken after each report.
    pub fn start(
        id: &str,
        stage: &Arc<Stage>,
        cluster: &Arc<Cluster>,
        topics: &Topics,
        waker: &Arc<Reader>,
        metrics: &Arc<StageMetrics>,
    ) -> Result<Committer, EngineError> {
        let ((batches, inbox), (outbox, reports)) = (mpsc::channel(), mpsc::channel());
        let mut thread = Thread {
            id: id.to_owned(),
            stage: Arc::clone(stage),
            cluster: Arc::clone(cluster),
            rules: rules(stage, topics).expect("the audit has found every topic"),
            inbox,
            outbox,
            waker: Arc::clone(waker),
            metrics: Arc::clone(metrics),
            fences: Vec::new(),
            routed: RoutedTopics::default(),
        };
        super::spawn("committer", move || {
            if let Err(error) = thread.run() {
                thread.report(CommitterReport::Fatal(error));
            }
        })?;
        Ok(Committer { batches, reports, id: id.to_owned() })
    }

    pub fn commit(&self, sealed: Sealed<Generation>) {
        // If the thread is gone, the next report says why.
        _ = self.batches.send(sealed);
    }

    pub fn report(&self, wait: Duration) -> Option<CommitterReport<Generation>> {
        match self.reports.recv_timeout(wait) {
            Ok(report) => Some(report),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(CommitterReport::Fatal(EngineError::Panicked(self.id.clone()))),
        }
    }
}

struct Thread {
    id: String,
    stage: Arc<Stage>,
    cluster: Arc<Cluster>,
    rules: Vec<TopicRules>,
    inbox: Receiver<Sealed<Generation>>,
    outbox: Sender<CommitterReport<Generation>>,
    waker: Arc<Reader>,
    metrics: Arc<StageMetrics>,
    fences: Vec<Instant>,
    routed: RoutedTopics,
}

impl Thread {
    fn run(&mut self) -> Result<(), EngineError> {
        while let Some(mut producer) = self.new_producer()? {
            self.report(CommitterReport::Ready(self.rules.clone()));
            if !self.serve(&mut producer)? {
                break;
            }
            producer.abandon();
            self.routed.forget_existing();
            // A topic's limits may have changed under us.
            let topics = self.cluster.topics(self.stage.outputs.iter().map(String::as_str));
            if let Some(fresh) = topics.ok().and_then(|topics| rules(&self.stage, &topics)) {
                self.rules = fresh;
            }
        }
        Ok(())
    }

    /// Waits out any outage. `None` if the worker has gone meanwhile.
    fn new_producer(&self) -> Result<Option<Producer>, EngineError> {
        let smallest = self.rules.iter().map(|rules| rules.max_bytes).min().unwrap_or(usize::MAX);
        let create = || Producer::new(&self.cluster.connection, Some(&self.id), &self.stage.outputs, smallest);
        let mut producer = create()?;
        // No batch comes before `Ready`, so this takes none.
        while matches!(self.inbox.try_recv(), Err(TryRecvError::Empty)) {
            let initialised = producer.initialise(Cluster::TIMEOUT);
            self.metrics.count_traffic(producer.take_traffic());
            match initialised {
                Ok(true) => {
                    producer.expect_partitions(self.rules.iter().map(|rules| rules.partitions));
                    return Ok(Some(producer));
                }
                Ok(false) => tracing::warn!(worker = self.id, "waiting for Kafka's transaction coordinator"),
                Err(error) if error.is_permanent() => return Err(error.into()),
                Err(error) => {
                    tracing::warn!(worker = self.id, cause = %error, "cannot start transactions; trying again");
                    std::thread::sleep(RETRY_PAUSE);
                    producer = create()?;
                }
            }
        }
        Ok(None)
    }

    /// Commits batches until this producer must be replaced (`true`) or the worker has gone.
    fn serve(&mut self, producer: &mut Producer) -> Result<bool, EngineError> {
        loop {
            let sealed = match self.inbox.recv_timeout(Duration::from_secs(1)) {
                Ok(sealed) => sealed,
                Err(RecvTimeoutError::Disconnected) => return Ok(false),
                Err(RecvTimeoutError::Timeout) => {
                    // With nothing in flight there are only notices.
                    _ = producer.serve();
                    self.metrics.count_traffic(producer.take_traffic());
                    continue;
                }
            };
            let confirmed = self.confirm_routes(&sealed);
            let began = Instant::now();
            let TransactionOutcome { result, is_reusable: ready } = match confirmed {
                Ok(()) => transact(producer, &sealed),
                Err(error) => TransactionOutcome { result: Err(error.into()), is_reusable: false },
            };
            self.metrics.count_transaction(&result, began.elapsed());
            self.metrics.count_traffic(producer.take_traffic());
            if let Err(CommitError::Failed(error)) = &result {
                if error.is_permanent() {
                    return Err(error.clone().into());
                }
                if error.is_fenced() && began.elapsed() < producer.transaction_timeout() {
                    self.note_fence()?;
                }
            }
            self.report(CommitterReport::Done { sealed: Box::new(sealed), result, ready });
            if !ready {
                return Ok(true);
            }
        }
    }

    fn confirm_routes(&mut self, sealed: &Sealed<Generation>) -> Result<(), ClientError> {
        if self.stage.source.outbox.is_none() || self.routed.confirm(&sealed.batch, |it| self.cluster.absent(it))? {
            return Ok(());
        }
        self.report(CommitterReport::MissingTopics(self.routed.missing()));
        Err(ClientError::outdated("a topic that an outbox's row names is missing, or has appeared"))
    }

    fn note_fence(&mut self) -> Result<(), EngineError> {
        self.fences.retain(|fence| fence.elapsed() < Duration::from_secs(60));
        self.fences.push(Instant::now());
        if self.fences.len() < FENCES_BY_A_TWIN { Ok(()) } else { Err(EngineError::Displaced(self.id.clone())) }
    }

    fn report(&self, report: CommitterReport<Generation>) {
        _ = self.outbox.send(report);
        self.waker.wake();
    }
}

/// `None` if one of the stage's topics is missing.
fn rules(stage: &Stage, topics: &Topics) -> Option<Vec<TopicRules>> {
    let rules = stage.outputs.iter().map(|name| {
        let facts = topics.get(name)?;
        // A topic that stamps records itself ignores their own time.
        let checks_time = facts.config.get("message.timestamp.type").is_none_or(|kind| kind == "CreateTime");
        let bound = |setting| facts.number(setting).filter(|_| checks_time).unwrap_or(i64::MAX);
        Some(TopicRules {
            partitions: facts.partitions,
            max_bytes: facts.max_bytes(),
            compacted: facts.is_compacted(),
            max_age_ms: bound("message.timestamp.before.max.ms"),
            max_lead_ms: bound("message.timestamp.after.max.ms"),
        })
    });
    rules.collect()
}
