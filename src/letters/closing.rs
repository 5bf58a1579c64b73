//! Replays and discards, each letter once.
//!
//! A letter's errand and the mark that closes it commit together. Every operator of a stage uses one transactional id,
//! and reads the marks only after taking it. That has ended the last holder's transaction and fenced its next, so no
//! mark can appear behind our back.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};

use super::order::Errand;
use super::scan::{Found, Progress};
use super::{LetterId, Office, Order, Receipt};
use crate::control::{Closure, Entry, Signature};
use crate::inspect::OwnedRecord;
use crate::kafka::{CommitError, Outgoing, Producer};
use crate::plan::Output;
use crate::provision::Topics;
use crate::record::{Partition, now_ms};
use crate::task::{release_block, replay_block, report};

const BATCH_LETTERS: usize = 5000;
const BATCH_BYTES: usize = 4 << 20;
const BATCHES_A_SECOND: u32 = 4;
/// Past this a new mark is begun, so that each stays small.
const RANGES_A_MARK: usize = 256;
const TAKE_OVER_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_RENEWALS: usize = 5;

/// Only a new producer, and the marks read again, can tell where we stand.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Renew(String);

impl Office {
    pub fn close(&self, order: &Order, watch: &mut dyn FnMut(Progress)) -> anyhow::Result<Receipt> {
        let (mut scan, topics) = self.prepare(order)?;
        let signature =
            Signature { action: order.action, by: order.by.clone(), at: now_ms(), reason: order.reason.clone() };
        let mut renewals = 0;
        loop {
            let mut clerk = Clerk::new(self, order, &signature, self.producer(&topics, true)?);
            self.control.catch_up_for_certain()?;
            scan.take_closures();
            let mut receipt = Receipt::default();
            let passed = scan.each(&order.filter, watch, |found, originals| {
                match order.errand(found.letter, &topics, originals)? {
                    Ok(errand) => clerk.add(&found, errand)?,
                    Err(why) => receipt.skip(why),
                }
                Ok(ControlFlow::Continue(()))
            });
            let Err(error) = passed.and_then(|()| clerk.commit()) else {
                // From the marks, since a commit that failed in our eyes may have succeeded.
                self.control.catch_up()?;
                let ours = self.control.closures(&self.stage).into_iter().filter(|it| it.signature == signature);
                return Ok(Receipt { closed: ours.map(|closure| closure.letters).sum(), ..receipt });
            };
            clerk.producer.abandon();
            renewals = if clerk.has_committed { 0 } else { renewals + 1 };
            if !error.is::<Renew>() || renewals > MAX_RENEWALS {
                return Err(error.context("stopped part-way; the same command goes on from there, and repeats nothing"));
            }
            tracing::warn!(cause = %error, "a transaction is in doubt; going on from what Kafka has committed");
        }
    }

    /// Frees the key that waits for the record at this place in a source, though its letter is gone.
    pub fn release(&self, LetterId { partition, offset }: &LetterId) -> anyhow::Result<()> {
        let topics = self.cluster.topics(self.stage.topics())?;
        let is_read = self
            .source(&partition.topic)
            .and(topics.get(&*partition.topic))
            .is_some_and(|it| partition.number < it.partitions);
        anyhow::ensure!(is_read, "stage `{}` does not read {partition}", self.stage.name);
        let mut producer = self.producer(&topics, false)?;
        self.send(&mut producer, &Errand::Release { source: partition.clone(), offset: *offset, window: None }, 0)?;
        Ok(producer.flush()?)
    }

    fn producer(&self, topics: &Topics, is_transactional: bool) -> anyhow::Result<Producer> {
        let (id, outputs) = (format!("{}.replay", self.stage.id), &self.stage.outputs);
        let smallest =
            outputs.iter().filter_map(|name| Some(topics.get(name)?.max_bytes())).min().unwrap_or(usize::MAX);
        let mut producer = Producer::new(&self.cluster.connection, is_transactional.then_some(&id), outputs, smallest)?;
        if is_transactional
            && !producer
                .initialise(TAKE_OVER_TIMEOUT)
                .with_context(|| format!("cannot take the transactional id {id}"))?
        {
            bail!("Kafka's transaction coordinator does not answer");
        }
        Ok(producer)
    }

    fn send(&self, producer: &mut Producer, errand: &Errand, tag: usize) -> Result<(), CommitError> {
        let mut release = OwnedRecord::default();
        let (source, record, block) = match errand {
            Errand::Replay { source, record, count, correction, is_window } => {
                let headers = Vec::from_iter(record.headers());
                let replayed = record.borrowed(&headers);
                (source, record, replay_block(&self.stage.id, source, &replayed, *count, *correction, *is_window))
            }
            Errand::Release { source, offset, window } => {
                release.headers.extend(window.clone().map(|window| (report::WINDOW.into(), Some(window))));
                (source, &release, release_block(&self.stage.id, source, *offset))
            }
            Errand::None => return Ok(()),
        };
        let topic = self.source(&source.topic).expect("an errand is for one of the sources").replay.0;
        let (key, value) = (record.key.as_deref(), record.value.as_deref());
        let (partition, headers) = (Some(source.number), Vec::from_iter(record.headers().chain(block.headers())));
        producer.send(|| Outgoing {
            topic,
            partition,
            timestamp: None,
            key,
            value,
            headers: headers.iter().copied(),
            tag,
        })
    }
}

/// Gathers letters into transactions.
struct Clerk<'c> {
    office: &'c Office,
    signature: &'c Signature,
    producer: Producer,
    rate: Option<u32>,
    /// The next transaction does not begin before this.
    not_before: Instant,
    errands: Vec<(LetterId, Errand)>,
    bytes: usize,
    /// The growing mark of each partition, and whether it has grown since the last commit.
    marks: BTreeMap<Partition, (Closure, bool)>,
    full_marks: Vec<Closure>,
    has_committed: bool,
}

impl<'c> Clerk<'c> {
    fn new(office: &'c Office, order: &Order, signature: &'c Signature, producer: Producer) -> Self {
        let (errands, marks, full_marks) = Default::default();
        Clerk {
            office,
            signature,
            producer,
            rate: order.rate,
            not_before: Instant::now(),
            errands,
            bytes: 0,
            marks,
            full_marks,
            has_committed: false,
        }
    }

    fn add(&mut self, Found { letter, topic_id, clear_from, .. }: &Found<'_>, errand: Errand) -> anyhow::Result<()> {
        let (mark, has_grown) = self.marks.entry(letter.partition.clone()).or_insert_with(|| {
            let (stage, topic) = (self.office.stage.own_id.clone(), letter.partition.topic.to_string());
            let (topic_id, partition, signature) =
                ((*topic_id).to_owned(), letter.partition.number, self.signature.clone());
            (Closure { stage, topic, topic_id, partition, ranges: Vec::new(), letters: 0, signature }, false)
        });
        match mark.ranges.last_mut() {
            Some((_, to)) if to == clear_from => *to = letter.stored.offset + 1,
            _ => mark.ranges.push((*clear_from, letter.stored.offset + 1)),
        }
        (mark.letters, *has_grown) = (mark.letters + 1, true);
        if mark.ranges.len() >= RANGES_A_MARK {
            self.full_marks.extend(self.marks.remove(letter.partition).map(|(mark, _)| mark));
        }
        if let Errand::Replay { record, .. } = &errand {
            let headers = record.headers.iter().map(|(_, value)| value);
            self.bytes +=
                [&record.key, &record.value].into_iter().chain(headers).flatten().map(Vec::len).sum::<usize>();
        }
        self.errands.push((letter.id(), errand));
        let most = self.rate.map_or(BATCH_LETTERS, |rate| BATCH_LETTERS.min((rate / BATCHES_A_SECOND) as usize));
        if self.errands.len() >= most || self.bytes >= BATCH_BYTES { self.commit() } else { Ok(()) }
    }

    fn commit(&mut self) -> anyhow::Result<()> {
        if self.errands.is_empty() {
            return Ok(());
        }
        std::thread::sleep(self.not_before.saturating_duration_since(Instant::now()));
        let share = self.rate.map_or(0.0, |rate| self.errands.len() as f64 / f64::from(rate));
        self.not_before = Instant::now() + Duration::from_secs_f64(share);
        let began = Instant::now();
        match self.transact().inspect(|()| self.has_committed = true) {
            Ok(()) if self.producer.is_disturbed() => Err(Renew("a connection was lost".into()).into()),
            Ok(()) => {
                (self.errands, self.bytes) = (Vec::new(), 0);
                Ok(())
            }
            Err(CommitError::Refused { cause, tags }) => {
                let suspect = tags.first().and_then(|&tag| self.errands.get(tag)).map(|(id, _)| id.to_string());
                Err(anyhow!("Kafka refuses {} or a letter just after it: {cause}", suspect.unwrap_or("a mark".into())))
            }
            // A transaction that has timed out is fenced too.
            Err(CommitError::Failed(error))
                if error.is_fenced() && began.elapsed() < self.producer.transaction_timeout() =>
            {
                Err(anyhow!("another replay or discard of stage `{}` has taken over", self.office.stage.name))
            }
            Err(CommitError::Failed(error)) if error.is_permanent() => Err(error.into()),
            Err(error) => Err(Renew(error.to_string()).into()),
        }
    }

    fn transact(&mut self) -> Result<(), CommitError> {
        self.producer.begin()?;
        for (tag, (_, errand)) in self.errands.iter().enumerate() {
            self.office.send(&mut self.producer, errand, tag)?;
        }
        let grown =
            self.marks.values_mut().filter_map(|(mark, has_grown)| std::mem::take(has_grown).then(|| mark.clone()));
        for mark in self.full_marks.drain(..).chain(grown) {
            Entry::Closure(mark).send(&mut self.producer, Output::CONTROL.0)?;
        }
        self.producer.commit_alone()
    }
}
