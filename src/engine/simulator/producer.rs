//! A model of a producer, under the real [`CommitLoop`] and the real session.
//!
//! A turn of that loop blocks, and here nothing may. So a call that has no answer yet is noted and fails, and that run
//! of the turn is thrown away. The model then carries the call out in virtual time, and the turn runs again from the
//! state before it, with the answers so far.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;

use super::agenda::{Event, Pid, Step};
use super::broker::{Stored, TRANSACTION_TIMEOUT};
use super::faults::{Fault, Point};
use super::world::{World, stage_of};
use crate::base::record::{Header, Partition};
use crate::engine::batch::Sealed;
use crate::engine::commit_loop::{CommitHost, CommitLoop, IDLE_TURN};
use crate::engine::committer::CommitterReport;
use crate::kafka::{ClientError, CommitError, Committed, GroupOffsets, MemberIdentity, Outgoing, Produce};
use crate::task::TopicRules;

#[derive(Default)]
pub struct Producer {
    /// The loop as it was before the current turn. It is made for the first.
    commits: Option<CommitLoop<Client, Client>>,
    is_ready: bool,
    batch: Option<Sealed<MemberIdentity>>,
    /// The call that the turn waits for.
    call: Option<Call>,
    state: ProducerState,
    pub reports: VecDeque<CommitterReport<MemberIdentity>>,
}

/// What a new producer starts without.
#[derive(Default)]
struct ProducerState {
    epoch: Option<u32>,
    transaction: Option<usize>,
    has_failed: bool,
    /// The first of two requests to commit waits for the worst moment.
    has_stray_commit: bool,
}

enum Call {
    /// Says whether the time that it takes has passed.
    Init(bool),
    Begin,
    Flush(Vec<Unsent>),
    SendOffsets(Vec<(Partition, Committed)>, MemberIdentity),
    /// Says whether the broker has committed, so that only the reply is left.
    Commit(bool),
}

struct Unsent {
    topic: usize,
    partition: Option<i32>,
    tag: usize,
    record: Stored,
}

/// Why a call has not succeeded.
enum Halt {
    /// It goes on after so many milliseconds.
    Wait(i64),
    Failed(CommitError),
}

fn fail<T>(code: Code) -> Result<T, Halt> {
    Err(Halt::Failed(ClientError::from(code).into()))
}

/// The loop's host and its producer. It reaches the model only through the turn's script.
#[derive(Clone)]
struct Client {
    script: Rc<RefCell<Script>>,
    origin: Instant,
    may_have_resent: bool,
}

#[derive(Default)]
struct Script {
    began: i64,
    /// The answers to the turn's calls so far, each with its time.
    answers: Vec<(Result<(), CommitError>, i64)>,
    /// The broker has had this turn's request to commit twice.
    was_resent: bool,
    /// The rest belongs to one run of the turn.
    used: usize,
    unsent: Vec<Unsent>,
    unanswered: Option<Call>,
    reports: Vec<CommitterReport<MemberIdentity>>,
}

impl Producer {
    pub fn take(&mut self, sealed: Sealed<MemberIdentity>) {
        let is_ready = self.is_ready && self.batch.is_none();
        assert!(is_ready, "a batch is handed to a committer that is not ready");
        self.batch = Some(sealed);
    }
}

impl World<'_> {
    /// Moves a process's committer on, until it has to wait.
    pub fn produce(&mut self, pid: Pid) {
        let script = self.script(pid);
        loop {
            if let Some(mut call) = self.processes[pid].producer.call.take() {
                let answer = match self.carry_out(pid, &mut call, &script) {
                    Ok(()) => Ok(()),
                    Err(Halt::Failed(error)) => Err(error),
                    Err(Halt::Wait(time)) => {
                        self.processes[pid].producer.call = Some(call);
                        return self.agenda.add(time, Event::In(pid, Step::Produce));
                    }
                };
                self.processes[pid].producer.state.has_failed |= answer.is_err();
                script.borrow_mut().answers.push((answer, self.agenda.now));
            } else {
                script.borrow_mut().began = self.agenda.now;
            }
            if !self.run_turn(pid, &script) {
                return;
            }
        }
    }

    fn script(&mut self, pid: Pid) -> Rc<RefCell<Script>> {
        let process = &mut self.processes[pid];
        let commits = process.producer.commits.get_or_insert_with(|| {
            let rules = TopicRules { partitions: self.partitions, ..TopicRules::NONE };
            let client = Client { script: Rc::default(), origin: Instant::now(), may_have_resent: false };
            let (id, stage) = (format!("worker-{pid}"), process.stage);
            CommitLoop::new(client, &id, stage, vec![rules; stage.outputs.len()]).unwrap()
        });
        Rc::clone(&commits.host.script)
    }

    /// Returns whether the turn has made a call that needs an answer.
    fn run_turn(&mut self, pid: Pid, script: &RefCell<Script>) -> bool {
        let producer = &mut self.processes[pid].producer;
        let mut commits = producer.commits.clone().unwrap();
        let result = commits.turn(producer.batch.take());
        let script = &mut *script.borrow_mut();
        (script.used, producer.call) = (0, script.unanswered.take());
        script.unsent.clear();
        if producer.call.is_some() {
            for report in script.reports.drain(..) {
                if let CommitterReport::Done { sealed, .. } = report {
                    producer.batch = Some(*sealed);
                }
            }
            return true;
        }
        // No event comes to an idle producer here, so it takes no turns.
        let wait = result.as_ref().ok().copied();
        producer.is_ready = wait == Some(IDLE_TURN);
        if let Some(wait) = wait.filter(|_| !producer.is_ready) {
            self.agenda.add(wait.as_millis() as i64, Event::In(pid, Step::Produce));
        }
        producer
            .reports
            .extend(std::mem::take(script).reports.into_iter().chain(result.err().map(CommitterReport::Fatal)));
        producer.commits = Some(commits);
        self.wake(pid);
        false
    }

    fn carry_out(&mut self, pid: Pid, call: &mut Call, script: &RefCell<Script>) -> Result<(), Halt> {
        let mut requests = Requests { worker: self.processes[pid].worker, world: self, pid };
        match call {
            Call::Init(has_waited @ false) => {
                *has_waited = true;
                let outage = if self.dice.strikes(Fault::CoordinatorOutage, 100) { 8000 } else { 0 };
                Err(Halt::Wait(outage + self.dice.rng.i64(1..60)))
            }
            Call::Init(true) => requests.init(),
            Call::Begin if requests.state().has_failed => fail(Code::State),
            Call::Begin => {
                requests.state().transaction = None;
                requests.pass(Point::Beginning)
            }
            Call::Flush(unsent) => requests.flush(unsent),
            Call::SendOffsets(offsets, from) => requests.send_offsets(offsets, from),
            Call::Commit(has_committed) => {
                if !*has_committed {
                    requests.commit()?;
                    (*has_committed, script.borrow_mut().was_resent) = (true, requests.state().has_stray_commit);
                }
                requests.pass(Point::Reporting)
            }
        }
    }
}

/// A producer's requests, as the broker takes them.
struct Requests<'r, 's> {
    world: &'r mut World<'s>,
    pid: Pid,
    worker: usize,
}

impl Requests<'_, '_> {
    fn state(&mut self) -> &mut ProducerState {
        &mut self.world.processes[self.pid].producer.state
    }

    fn pass(&mut self, point: Point) -> Result<(), Halt> {
        let delay = self.world.pass(self.pid, point);
        if delay > 0 || !self.world.processes[self.pid].is_alive || self.world.dice.one_in(3) {
            return Err(Halt::Wait(delay + self.world.dice.rng.i64(1..8)));
        }
        Ok(())
    }

    fn init(&mut self) -> Result<(), Halt> {
        let (world, worker) = (&mut *self.world, self.worker);
        if !world.dice.is_calm && world.dice.one_in(50) {
            return fail(if world.dice.rng.bool() { Code::OperationTimedOut } else { Code::NotCoordinator });
        }
        world.broker.writers[worker].epoch += 1;
        world.end_transaction(worker, false);
        if !world.broker.has_all_markers(worker) {
            return Err(Halt::Wait(10));
        }
        *self.state() = ProducerState { epoch: Some(world.broker.writers[worker].epoch), ..Default::default() };
        Ok(())
    }

    /// The broker's view of a transaction begins with its first request.
    fn transaction(&mut self) -> Result<usize, Halt> {
        if self.state().transaction.is_some() && std::mem::take(&mut self.state().has_stray_commit) {
            self.world.end_transaction(self.worker, true);
        }
        let World { broker, agenda, processes, .. } = &mut *self.world;
        let state = &mut processes[self.pid].producer.state;
        match state.transaction {
            _ if state.epoch != Some(broker.writers[self.worker].epoch) => fail(Code::Fenced),
            Some(_) => broker.undecided(self.worker).map_or_else(|| fail(Code::InvalidTransactionalState), Ok),
            None if !broker.has_all_markers(self.worker) => Err(Halt::Wait(10)),
            None => Ok(*state.transaction.insert(broker.begin(self.worker, agenda.now))),
        }
    }

    /// One request takes all that waits for one partition, and is refused whole.
    fn flush(&mut self, unsent: &mut Vec<Unsent>) -> Result<(), Halt> {
        for Unsent { partition, tag, record, .. } in unsent.iter_mut() {
            let by_key = record.key.as_ref().map(|key| key.iter().map(|&byte| i32::from(byte)).sum());
            partition.get_or_insert(by_key.unwrap_or(*tag as i32) % self.world.partitions);
            record.timestamp.get_or_insert(self.world.now_ms());
        }
        while !unsent.is_empty() {
            self.pass(Point::Sending)?;
            let (transaction, world) = (self.transaction()?, &mut *self.world);
            if world.dice.springs(Fault::FailedSend) {
                return fail(Code::MessageTimedOut);
            }
            let Unsent { topic, partition, .. } = unsent[world.dice.rng.usize(..unsent.len())];
            let log = world.broker.find(&world.processes[self.pid].stage.outputs[topic], partition.unwrap());
            let request = Vec::from_iter(unsent.extract_if(.., |it| (it.topic, it.partition) == (topic, partition)));
            if request.iter().any(|it| world.inputs.is_refused(&world.broker.logs[log].partition, &it.record)) {
                world.dice.note(Fault::RecordRefused);
                let tags = request.iter().map(|it| it.tag).collect();
                return Err(Halt::Failed(CommitError::Refused { cause: Code::InvalidRecord.into(), tags }));
            }
            request.into_iter().for_each(|it| world.broker.append(transaction, log, it.record));
        }
        Ok(())
    }

    fn send_offsets(&mut self, offsets: &[(Partition, Committed)], from: &MemberIdentity) -> Result<(), Halt> {
        self.pass(Point::SendingOffsets)?;
        let transaction = self.transaction()?;
        tracing::debug!(pid = self.pid, transaction, ?from, ?offsets, "offsets are sent");
        // With no offsets the client does not ask.
        if !offsets.is_empty() && !self.world.groups[stage_of(self.worker)].accepts(from) {
            self.world.dice.note(Fault::OffsetsRefused);
            return fail(Code::IllegalGeneration);
        }
        offsets.iter().for_each(|(at, offset)| self.world.broker.add_offset(transaction, at, offset.clone()));
        Ok(())
    }

    fn commit(&mut self) -> Result<(), Halt> {
        self.pass(Point::Committing)?;
        self.transaction()?;
        let (world, worker) = (&mut *self.world, self.worker);
        if world.dice.springs(Fault::LostCommitRequest) {
            return fail(Code::OperationTimedOut);
        }
        if world.dice.springs(Fault::LateCommit) {
            let epoch = world.broker.writers[worker].epoch;
            world.agenda.add(world.dice.rng.i64(1..60), Event::LateCommit { worker, epoch });
            return fail(Code::OperationTimedOut);
        }
        world.end_transaction(worker, true);
        if world.dice.springs(Fault::LostCommitReply) {
            return fail(Code::OperationTimedOut);
        }
        self.state().has_stray_commit = world.dice.springs(Fault::ResentCommit);
        Ok(())
    }
}

impl Client {
    fn call(&self, call: impl FnOnce(&mut Script) -> Call) -> Result<(), CommitError> {
        let script = &mut *self.script.borrow_mut();
        if let Some((answer, _)) = script.answers.get(script.used) {
            script.used += 1;
            return answer.clone();
        }
        if script.unanswered.is_none() {
            script.unanswered = Some(call(script));
        }
        Err(ClientError::from(Code::InProgress).into())
    }
}

impl Produce for Client {
    type Generation = MemberIdentity;

    fn init_transactions(&mut self, _: Duration) -> Result<bool, ClientError> {
        match self.call(|_| Call::Init(false)) {
            Err(CommitError::InDoubt(error)) if error.is_unanswered() => Ok(false),
            Err(_) => Err(Code::NotCoordinator.into()),
            Ok(()) => Ok(true),
        }
    }

    fn begin(&mut self) -> Result<(), CommitError> {
        self.call(|_| Call::Begin)
    }

    fn topic(&mut self, name: &str) -> Result<usize, ClientError> {
        unreachable!("no scenario has an outbox, whose row could name {name}")
    }

    fn send<'r, H>(&mut self, record: impl Fn() -> Outgoing<'r, H>) -> Result<(), CommitError>
    where
        H: ExactSizeIterator<Item = Header<'r>>,
    {
        let script = &mut *self.script.borrow_mut();
        // Otherwise the flush that takes this record has its answer already.
        if script.used == script.answers.len() {
            let Outgoing { topic, partition, timestamp, key, value, headers, tag } = record();
            let headers = headers.map(|header| (header.name.into(), header.value.map(Vec::from))).collect();
            let record = Stored { timestamp, key: key.map(Vec::from), value: value.map(Vec::from), headers };
            script.unsent.push(Unsent { topic, partition, tag, record });
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), CommitError> {
        self.call(|script| Call::Flush(std::mem::take(&mut script.unsent)))
    }

    fn send_offsets(&mut self, (offsets, from): GroupOffsets<'_, MemberIdentity>) -> Result<(), CommitError> {
        self.call(|_| Call::SendOffsets(offsets.to_vec(), from.clone()))
    }

    fn commit(&mut self) -> Result<(), CommitError> {
        self.call(|_| Call::Commit(false)).inspect(|()| self.may_have_resent |= self.script.borrow().was_resent)
    }

    /// An abort may come to nothing, and here it always does.
    fn abort(&mut self) {}

    fn may_have_resent(&self) -> bool {
        self.may_have_resent
    }

    fn transaction_timeout(&self) -> Duration {
        Duration::from_millis(TRANSACTION_TIMEOUT as u64)
    }

    fn now(&self) -> Instant {
        let script = self.script.borrow();
        let now = script.answers[..script.used].last().map_or(script.began, |(_, time)| *time);
        self.origin + Duration::from_millis(now as u64)
    }
}

impl CommitHost for Client {
    type Producer = Client;

    fn producer(&self, _: &[TopicRules]) -> Result<Client, ClientError> {
        Ok(self.clone())
    }

    fn rules(&self) -> Option<Vec<TopicRules>> {
        None
    }

    fn absent(&self, topics: &BTreeSet<String>) -> Result<BTreeSet<String>, ClientError> {
        unreachable!("no scenario has an outbox, whose rows could name {topics:?}")
    }

    fn report(&self, report: CommitterReport<MemberIdentity>) {
        self.script.borrow_mut().reports.push(report);
    }

    fn observe(&self, _: &mut Client, _: Option<(&Result<(), CommitError>, Duration)>) {}
}
