//! Replays and discards, each dead letter once.
//!
//! A dead letter's replay command commits together with the control record that closes it. Every operator of a stage
//! uses one transactional id, and reads those records only after taking it. That has ended the last holder's
//! transaction and fenced its next, so nobody else can close a dead letter between our reading and our commit.
//! `a_bad_deploy_comes_back_exactly_once_through_a_kill_and_two_operators` plays that out.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use super::closed_writer::ClosedWriter;
use super::request::ReplayRecord;
use super::scan::{FoundDeadLetter, Watch};
use super::{CloseRequest, CloseResult, DeadLetterId, DeadLetterTopics, Replay};
use crate::base::record::now_ms;
use crate::kafka::{CommitError, Outgoing, Produce, Producer, TxnSession};
use crate::ops::inspect::OwnedRecord;
use crate::plan::SourceTopic;
use crate::stored::control::Signature;
use crate::stored::headers;
use crate::stored::replay::release_block;

const BATCH_RECORDS: usize = 5000;
const BATCH_BYTES: usize = 4 << 20;
const BATCHES_A_SECOND: u32 = 4;
const TAKE_OVER_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_RENEWALS: usize = 5;

/// Only a new session, and the control records read again, can tell where we stand.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Renew(String);

impl DeadLetterTopics {
    pub fn close(&self, request: &CloseRequest, watch: Watch<'_>) -> Result<CloseResult> {
        let (mut scan, topics) = self.prepare(request)?;
        let signature =
            Signature { action: request.action, by: request.by.clone(), at: now_ms(), reason: request.reason.clone() };
        let mut renewals = 0;
        loop {
            let (id, outputs) = (self.transactional_id(), self.outputs()?);
            let session = TxnSession::take_over(&self.cluster.connection, &id, outputs, TAKE_OVER_TIMEOUT)?;
            scan.catch_up_for_certain()?;
            let mut batcher = CloseBatcher::new(self, request.rate, ClosedWriter::new(&scan, &signature), session);
            let passed = request.each_command(&mut scan, &topics, watch, |found, command| batcher.add(found, command));
            let error = match passed.and_then(|result| batcher.commit().map(|()| result)) {
                Ok(result) => {
                    // The control records give the count, since a commit that failed in our eyes may have succeeded.
                    self.control.catch_up()?;
                    let ours = self.closures().into_iter().filter(|it| it.signature == signature);
                    return Ok(CloseResult { closed: ours.map(|closure| closure.letters).sum(), ..result });
                }
                Err(error) => error,
            };
            renewals = if batcher.has_committed { 0 } else { renewals + 1 };
            if !error.is::<Renew>() || renewals > MAX_RENEWALS {
                return Err(error.context("stopped part-way; the same command goes on from there, and repeats nothing"));
            }
            tracing::warn!(cause = %error, "a transaction is in doubt; going on from what Kafka has committed");
        }
    }

    /// Frees the key that waits for the record at this place in a source, though its dead letter is gone.
    pub fn release(&self, DeadLetterId { partition, offset }: &DeadLetterId) -> Result<()> {
        let topics = self.cluster.topics(self.sources().map(|(_, source)| source.name.as_str()))?;
        let is_read = topics.get(&*partition.topic).is_some_and(|it| partition.number < it.partitions);
        anyhow::ensure!(is_read, "stage `{}` does not read {partition}", self.stage.name);
        let (outputs, max_bytes) = self.outputs()?;
        let mut producer = Producer::new(&self.cluster.connection, None, outputs, max_bytes)?;
        for (part, _) in self.sources().filter(|(_, source)| *source.name == *partition.topic) {
            let (stage_id, source) = (part.id.clone(), partition.clone());
            self.send(&mut producer, &ReplayRecord::Release { stage_id, source, offset: *offset, window: None }, 0)?;
        }
        Ok(producer.flush()?)
    }

    /// All of the stage's operators share this id.
    pub fn transactional_id(&self) -> String {
        format!("{}.replay", self.stage.id)
    }

    pub(super) fn send(&self, producer: &mut Producer, command: &ReplayRecord, tag: usize) -> Result<(), CommitError> {
        let mut release = OwnedRecord::default();
        let (stage_id, source, record, block) = match command {
            ReplayRecord::Replay(replay) => (&replay.stage_id, &replay.source, &replay.record, replay.block()),
            ReplayRecord::Release { stage_id, source, offset, window } => {
                release.headers.extend(window.clone().map(|window| (headers::WINDOW.into(), Some(window))));
                (stage_id, source, &release, release_block(stage_id, source, *offset))
            }
            ReplayRecord::None => return Ok(()),
        };
        let reader = self.sources().find(|(part, own)| part.id == *stage_id && *own.name == *source.topic);
        let (part, SourceTopic { replay, .. }) = reader.expect("a command is for one of the sources");
        let topic = self.outputs.iter().position(|it| it == part.topic(*replay)).expect("it has each replay topic");
        let (key, value) = (record.key.as_deref(), record.value.as_deref());
        let (partition, headers) = (Some(source.number), Vec::from_iter(record.headers().chain(block.headers())));
        producer.send(|| Outgoing { tag, ..Outgoing::new((topic, partition), key, value, &headers) })
    }
}

/// Gathers dead letters into transactions.
struct CloseBatcher<'c> {
    dlt: &'c DeadLetterTopics,
    session: TxnSession,
    rate: Option<u32>,
    /// The next transaction does not begin before this.
    not_before: Instant,
    commands: Vec<(DeadLetterId, ReplayRecord)>,
    bytes: usize,
    closing: ClosedWriter,
    has_committed: bool,
}

impl<'c> CloseBatcher<'c> {
    fn new(dlt: &'c DeadLetterTopics, rate: Option<u32>, closing: ClosedWriter, session: TxnSession) -> Self {
        let (not_before, commands) = (Instant::now(), Vec::new());
        CloseBatcher { dlt, session, rate, not_before, commands, bytes: 0, closing, has_committed: false }
    }

    fn add(&mut self, found: &FoundDeadLetter<'_>, command: ReplayRecord) -> Result<()> {
        self.closing.add(found);
        if let ReplayRecord::Replay(Replay { record, .. }) = &command {
            let parts = [&record.key, &record.value].into_iter().chain(record.headers.iter().map(|(_, value)| value));
            self.bytes += parts.flatten().map(Vec::len).sum::<usize>();
        }
        self.commands.push((found.letter.id(), command));
        let most = self.rate.map_or(BATCH_RECORDS, |rate| BATCH_RECORDS.min((rate / BATCHES_A_SECOND) as usize));
        if self.commands.len() >= most || self.bytes >= BATCH_BYTES { self.commit() } else { Ok(()) }
    }

    fn commit(&mut self) -> Result<()> {
        if self.commands.is_empty() {
            return Ok(());
        }
        std::thread::sleep(self.not_before.saturating_duration_since(Instant::now()));
        let share = self.rate.map_or(0.0, |rate| self.commands.len() as f64 / f64::from(rate));
        self.not_before = Instant::now() + Duration::from_secs_f64(share);
        let committed = self.session.transact(None, |producer| {
            for (tag, (_, command)) in self.commands.iter().enumerate() {
                self.dlt.send(producer, command, tag)?;
            }
            self.closing.send(producer)
        });
        match committed.inspect(|()| self.has_committed = true) {
            Ok(()) if !self.session.is_open() => Err(Renew("a connection was lost".into()).into()),
            Ok(()) => {
                (self.commands, self.bytes) = (Vec::new(), 0);
                Ok(())
            }
            Err(CommitError::Refused { cause, tags }) => {
                let suspect = tags.first().and_then(|&tag| self.commands.get(tag)).map(|(id, _)| id.to_string());
                let suspect = suspect.unwrap_or("a control record".into());
                Err(anyhow!("Kafka refuses {suspect} or a dead letter just after it: {cause}"))
            }
            Err(CommitError::Fenced(_)) => {
                Err(anyhow!("another replay or discard of stage `{}` has taken over", self.dlt.stage.name))
            }
            Err(CommitError::Fatal(cause)) => Err(cause.into()),
            Err(CommitError::InDoubt(cause) | CommitError::StaleGeneration(cause)) => {
                Err(Renew(cause.to_string()).into())
            }
        }
    }
}
