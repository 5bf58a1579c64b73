//! A worker's committer, and its producer.
//!
//! [`transact`] blocks, and here nothing may. So a call that has to wait fails instead, and `transact` is later run
//! again from its start, with the calls that are done succeeding at once.

use std::collections::VecDeque;

use rdkafka::error::RDKafkaErrorCode as Code;

use super::agenda::{Event, Pid, Step};
use super::broker::Stored;
use super::faults::{Fault, Point};
use super::world::World;
use crate::base::record::Partition;
use crate::engine::batch::Sealed;
use crate::engine::committer::CommitterReport;
use crate::engine::transaction::{TransactionOutcome, Transactional, transact};
use crate::kafka::{CommitError, Committed, MemberIdentity};
use crate::task::{TopicRules, Written};

#[derive(Default)]
pub struct Producer {
    /// `None` until it is initialised.
    epoch: Option<u32>,
    is_disturbed: bool,
    has_failed: bool,
    /// The first copy of a request to commit waits for the worst moment.
    has_stray_commit: bool,
    job: Option<Box<Job>>,
    pub reports: VecDeque<CommitterReport<MemberIdentity>>,
}

struct Job {
    sealed: Sealed<MemberIdentity>,
    progress: Progress,
}

#[derive(Default)]
struct Progress {
    done: usize,
    transaction: Option<usize>,
    /// Each with its log and its tag.
    unsent: Vec<(usize, usize, Stored)>,
}

impl Producer {
    pub fn take(&mut self, sealed: Sealed<MemberIdentity>) {
        assert!(self.epoch.is_some() && self.job.is_none(), "a batch is handed to a producer that is not ready");
        self.job = Some(Box::new(Job { sealed, progress: Progress::default() }));
    }
}

impl World<'_> {
    pub fn produce(&mut self, pid: Pid) {
        let Some(mut job) = self.processes[pid].producer.job.take() else { return self.initialise(pid) };
        let instance = self.processes[pid].instance;
        let mut replay = Replay { world: self, pid, instance, progress: &mut job.progress, calls: 0, wait: None };
        let TransactionOutcome { result, is_reusable } = transact(&mut replay, &job.sealed);
        if let Some(wait) = replay.wait {
            self.processes[pid].producer.job = Some(job);
            return self.agenda.add(wait, Event::In(pid, Step::Produce));
        }
        let producer = &mut self.processes[pid].producer;
        producer.has_failed = result.is_err();
        producer.reports.push_back(CommitterReport::Done { sealed: Box::new(job.sealed), result, ready: is_reusable });
        if !is_reusable {
            *producer = Producer { reports: std::mem::take(&mut producer.reports), ..Producer::default() };
            self.agenda.add(self.dice.rng.i64(1..80), Event::In(pid, Step::Produce));
        }
        self.wake(pid);
    }

    fn initialise(&mut self, pid: Pid) {
        let instance = self.processes[pid].instance;
        self.broker.writers[instance].epoch += 1;
        self.end_transaction(instance, false);
        if !self.broker.has_all_markers(instance) {
            return self.agenda.add(10, Event::In(pid, Step::Produce));
        }
        let process = &mut self.processes[pid];
        let rules = vec![TopicRules { partitions: self.partitions, ..TopicRules::NONE }; process.stage.outputs.len()];
        process.producer.epoch = Some(self.broker.writers[instance].epoch);
        process.producer.reports.push_back(CommitterReport::Ready(rules));
        self.wake(pid);
    }
}

struct Replay<'r, 's> {
    world: &'r mut World<'s>,
    pid: Pid,
    instance: usize,
    progress: &'r mut Progress,
    calls: usize,
    wait: Option<i64>,
}

type Done = Result<(), CommitError>;

fn fail<T>(code: Code) -> Result<T, CommitError> {
    Err(CommitError::Failed(code.into()))
}

impl Replay<'_, '_> {
    fn producer(&mut self) -> &mut Producer {
        &mut self.world.processes[self.pid].producer
    }

    fn once(&mut self, call: impl FnOnce(&mut Self) -> Done) -> Done {
        self.calls += 1;
        if self.calls > self.progress.done {
            call(self)?;
            self.progress.done += 1;
        }
        Ok(())
    }

    fn suspend<T>(&mut self, time: i64) -> Result<T, CommitError> {
        self.wait = Some(time);
        fail(Code::InProgress)
    }

    fn pass(&mut self, point: Point) -> Done {
        let delay = self.world.pass(self.pid, point);
        if delay > 0 || !self.world.processes[self.pid].is_alive || self.world.dice.one_in(3) {
            let latency = self.world.dice.rng.i64(1..8);
            return self.suspend(delay + latency);
        }
        Ok(())
    }

    /// The broker's view of it begins with its first request.
    fn transaction(&mut self) -> Result<usize, CommitError> {
        if self.progress.transaction.is_some() && std::mem::take(&mut self.producer().has_stray_commit) {
            self.world.end_transaction(self.instance, true);
        }
        let (epoch, World { broker, agenda, .. }) = (self.producer().epoch, &mut *self.world);
        match self.progress.transaction {
            _ if epoch != Some(broker.writers[self.instance].epoch) => fail(Code::Fenced),
            Some(_) => broker.undecided(self.instance).map_or_else(|| fail(Code::InvalidTransactionalState), Ok),
            None if !broker.has_all_markers(self.instance) => self.suspend(10),
            None => Ok(*self.progress.transaction.insert(broker.begin(self.instance, agenda.now))),
        }
    }

    /// One request takes all that waits for one partition, and is refused whole.
    fn send_request(&mut self) -> Done {
        self.pass(Point::Sending)?;
        let (transaction, world, unsent) = (self.transaction()?, &mut *self.world, &mut self.progress.unsent);
        if world.dice.springs(Fault::FailedSend) {
            return fail(Code::MessageTimedOut);
        }
        let log = unsent[world.dice.rng.usize(..unsent.len())].0;
        let request = Vec::from_iter(unsent.extract_if(.., |(other, ..)| *other == log));
        if request.iter().any(|(.., record)| world.inputs.is_refused(&world.broker.logs[log].partition, record)) {
            world.dice.note(Fault::RecordRefused);
            let tags = request.iter().map(|(_, tag, _)| *tag).collect();
            return Err(CommitError::Refused { cause: Code::InvalidRecord.into(), tags });
        }
        request.into_iter().for_each(|(.., record)| world.broker.append(transaction, log, record));
        Ok(())
    }

    fn send_offsets(&mut self, offsets: &[(Partition, Committed)], from: &MemberIdentity) -> Done {
        self.pass(Point::SendingOffsets)?;
        let transaction = self.transaction()?;
        tracing::debug!(pid = self.pid, transaction, ?from, ?offsets, "offsets are sent");
        // With no offsets the client does not ask.
        if !offsets.is_empty() && !self.world.group.accepts(from) {
            self.world.dice.note(Fault::OffsetsRefused);
            return fail(Code::IllegalGeneration);
        }
        offsets.iter().for_each(|(at, offset)| self.world.broker.add_offset(transaction, at, offset.clone()));
        Ok(())
    }

    fn send_commit(&mut self) -> Done {
        self.pass(Point::Committing)?;
        self.transaction()?;
        let (world, instance) = (&mut *self.world, self.instance);
        if world.dice.springs(Fault::LostCommitRequest) {
            return fail(Code::OperationTimedOut);
        }
        if world.dice.springs(Fault::LateCommit) {
            let epoch = world.broker.writers[instance].epoch;
            world.agenda.add(world.dice.rng.i64(1..60), Event::LateCommit { instance, epoch });
            return fail(Code::OperationTimedOut);
        }
        world.end_transaction(instance, true);
        if world.dice.springs(Fault::LostCommitReply) {
            return fail(Code::OperationTimedOut);
        }
        if world.dice.springs(Fault::ResentCommit) {
            let producer = self.producer();
            (producer.is_disturbed, producer.has_stray_commit) = (true, true);
        }
        Ok(())
    }
}

impl Transactional for Replay<'_, '_> {
    type Generation = MemberIdentity;

    fn begin(&mut self) -> Done {
        self.once(|replay| if replay.producer().has_failed { fail(Code::State) } else { replay.pass(Point::Beginning) })
    }

    fn send(&mut self, record: &Written<'_>, tag: usize) -> Done {
        self.once(|Replay { world, pid, progress, .. }| {
            let by_key = record.key.map(|key| key.iter().map(|&byte| i32::from(byte)).sum());
            let number = record.address.partition.unwrap_or(by_key.unwrap_or(tag as i32) % world.partitions);
            let log = world.broker.find(world.processes[*pid].stage.topic(record.address.output), number);
            let stored = Stored {
                timestamp: record.address.timestamp.or(Some(world.now_ms())),
                key: record.key.map(Vec::from),
                value: record.value.map(Vec::from),
                headers: record.headers().map(|header| (header.name.into(), header.value.map(Vec::from))).collect(),
            };
            progress.unsent.push((log, tag, stored));
            Ok(())
        })
    }

    fn flush(&mut self) -> Done {
        self.once(|replay| {
            while !replay.progress.unsent.is_empty() {
                replay.send_request()?;
            }
            Ok(())
        })
    }

    fn commit(&mut self, offsets: &[(Partition, Committed)], from: &MemberIdentity) -> Done {
        self.flush()?;
        self.once(|replay| replay.send_offsets(offsets, from))?;
        self.once(Replay::send_commit)?;
        self.pass(Point::Reporting)
    }

    fn is_disturbed(&self) -> bool {
        self.world.processes[self.pid].producer.is_disturbed
    }
}
