//! The one owner of a worker's transactions: a thread that commits each sealed batch while the worker fills the next.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use super::EngineError;
use super::batch::Sealed;
use super::commit_loop::{CommitHost, CommitLoop};
use crate::engine::metrics::StageMetrics;
use crate::kafka::{ClientError, Cluster, CommitError, Generation, Producer, Reader};
use crate::ops::topics::Topics;
use crate::plan::Stage;
use crate::stored::audit_header;
use crate::task::TopicRules;

pub struct Committer {
    batches: Sender<Sealed<Generation>>,
    reports: Receiver<CommitterReport<Generation>>,
    id: String,
}

pub enum CommitterReport<G> {
    /// A new session has settled whatever its predecessor left open. The committer takes one batch at a time.
    Ready(Vec<TopicRules>),
    /// Unless `ready`, the session has ended and `Ready` will follow.
    Done {
        sealed: Box<Sealed<G>>,
        result: Result<(), CommitError>,
        ready: bool,
    },
    /// An outbox's rows name these topics, which do not exist. A failed batch follows, so that all later work knows of
    /// them.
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
        let (cluster, waker, metrics) = (Arc::clone(cluster), Arc::clone(waker), Arc::clone(metrics));
        let host = LiveCommitHost { id: id.to_owned(), stage: Arc::clone(stage), cluster, outbox, waker, metrics };
        let rules = rules(stage, topics).expect("the start-up check has found every topic");
        let mut commits = CommitLoop::new(host, id, stage, rules)?;
        super::spawn("committer", move || {
            let mut wait = Duration::ZERO;
            loop {
                match inbox.recv_timeout(wait) {
                    Err(RecvTimeoutError::Disconnected) => return,
                    batch => match commits.turn(batch.ok()) {
                        Ok(next) => wait = next,
                        Err(error) => return commits.host.report(CommitterReport::Fatal(error)),
                    },
                }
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

struct LiveCommitHost {
    id: String,
    stage: Arc<Stage>,
    cluster: Arc<Cluster>,
    outbox: Sender<CommitterReport<Generation>>,
    waker: Arc<Reader>,
    metrics: Arc<StageMetrics>,
}

impl CommitHost for LiveCommitHost {
    type Producer = Producer;

    fn producer(&self, rules: &[TopicRules]) -> Result<Producer, ClientError> {
        let smallest = rules.iter().map(|rules| rules.max_bytes).min().unwrap_or(usize::MAX);
        let mut producer = Producer::new(&self.cluster.connection, Some(&self.id), &self.stage.outputs, smallest)?;
        producer.expect_partitions(rules.iter().map(|rules| rules.partitions));
        Ok(producer)
    }

    fn rules(&self) -> Option<Vec<TopicRules>> {
        rules(&self.stage, &self.cluster.topics(self.stage.outputs.iter().map(String::as_str)).ok()?)
    }

    fn absent(&self, topics: &BTreeSet<String>) -> Result<BTreeSet<String>, ClientError> {
        self.cluster.absent(topics)
    }

    fn report(&self, report: CommitterReport<Generation>) {
        _ = self.outbox.send(report);
        self.waker.wake();
    }

    fn observe(&self, producer: &mut Producer, ended: Option<(&Result<(), CommitError>, Duration)>) {
        match ended {
            Some((result, took)) => self.metrics.count_transaction(result, took),
            None => producer.rest(),
        }
        self.metrics.count_traffic(producer.take_traffic());
    }
}

/// Returns `None` if one of the stage's topics is missing.
fn rules(stage: &Stage, topics: &Topics) -> Option<Vec<TopicRules>> {
    // The audit header is added after a task has checked a record's size.
    let added_bytes = stage.ledger.map_or(0, |_| audit_header::ROOM);
    let rules = stage.outputs.iter().map(|name| {
        let facts = topics.get(name)?;
        // A topic that stamps records itself ignores their own time.
        let checks_time = facts.config.get("message.timestamp.type").is_none_or(|kind| kind == "CreateTime");
        let bound = |setting| facts.number(setting).filter(|_| checks_time).unwrap_or(i64::MAX);
        Some(TopicRules {
            partitions: facts.partitions,
            max_bytes: facts.max_bytes().saturating_sub(added_bytes),
            compacted: facts.is_compacted(),
            max_age_ms: bound("message.timestamp.before.max.ms"),
            max_lead_ms: bound("message.timestamp.after.max.ms"),
            kept_ms: facts.retention_ms().filter(|_| checks_time).unwrap_or(i64::MAX),
        })
    });
    rules.collect()
}
