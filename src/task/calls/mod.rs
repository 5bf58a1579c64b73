//! Decides which of a worker's calls are made when, and what follows from each reply.

mod breaker;
mod evidence;
mod judgement;
mod replies;
mod verdicts;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::Task;
use super::advance::Room;
use super::in_flight::{Phase, Seq};
use crate::plan::{CallRequest, FailureKind, Service, Stage};
use breaker::{Breaker, Probe};
use evidence::{Evidence, Suspicion};
pub use judgement::CallResult;
use verdicts::Exhausted;

/// The in-flight queues of all tasks admit this much together, and one task's share has these bounds.
const QUEUE_BYTES: usize = 48 << 20;
const SHARE_BYTES: (usize, usize) = (512 << 10, Room::DEFAULT.bytes);
/// Once answers have taken the queues this far past their shares, only the record at the head of each may call.
const EXCESS_BYTES: usize = 64 << 20;

/// Names a call. Later calls have higher numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(u64);

/// A call that has had its reply, of whatever kind its step is.
#[derive(Clone, Copy)]
pub struct EndedCall {
    pub step: usize,
    pub result: CallResult,
    pub took_ms: i64,
}

/// Its methods are given all of the worker's running tasks.
pub struct Dispatcher {
    stage: Arc<Stage>,
    limit: usize,
    services: Vec<ServiceState>,
    in_flight: BTreeMap<Ticket, SentCall>,
    last_ticket: Ticket,
    turn: usize,
    random: fastrand::Rng,
}

/// What one step calls.
struct ServiceState {
    step: usize,
    label: String,
    breaker: Breaker,
    evidence: Evidence,
    /// Otherwise a transient failure always costs an attempt, and only refusals and plain outages open the breaker.
    is_on: bool,
    /// It is a synchronous step. Only records that it has failed call it, so their failures say nothing of an outage.
    sees_only_failures: bool,
    in_flight: usize,
    /// These records have no attempt left. The oldest comes first.
    exhausted: VecDeque<Exhausted>,
    /// Why the last call failed.
    cause: String,
}

#[derive(Clone, Copy)]
struct SentCall {
    ticket: Ticket,
    task: u64,
    seq: Seq,
    service: usize,
    probe: Option<Probe>,
    suspicion: Suspicion,
    at_ms: i64,
}

impl Dispatcher {
    /// `seed` is for the jitter.
    pub fn new(stage: &Arc<Stage>, seed: u64) -> Dispatcher {
        let service = |(step, service): (usize, &dyn Service)| {
            let sees_only_failures = service.sees_only_failures();
            ServiceState {
                step,
                label: stage.label(step),
                breaker: Breaker::Closed { since_ms: 0 },
                evidence: Evidence::new(stage.retry.breaker.unwrap_or_default()),
                is_on: stage.retry.breaker.is_some() && !sees_only_failures,
                sees_only_failures,
                in_flight: 0,
                exhausted: VecDeque::new(),
                cause: String::new(),
            }
        };
        Dispatcher {
            stage: Arc::clone(stage),
            // The client holds the workers together to `concurrency`.
            limit: stage.concurrency.div_ceil(stage.workers),
            services: stage.calls().map(service).collect(),
            in_flight: BTreeMap::new(),
            last_ticket: Ticket(0),
            turn: 0,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn has_services(&self) -> bool {
        !self.services.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub fn is_saturated(&self) -> bool {
        self.in_flight.len() >= self.limit
    }

    pub fn has_outage(&self) -> bool {
        self.open_breakers().next().is_some()
    }

    /// The places of their steps.
    pub fn open_breakers(&self) -> impl Iterator<Item = usize> {
        self.services.iter().filter(|service| service.breaker.is_open()).map(|service| service.step)
    }

    /// When the clock alone may next change something. It is in the past if a probe waits for a record.
    pub fn wake_ms(&self) -> Option<i64> {
        self.timers().map(|(time_ms, _)| time_ms).min()
    }

    /// Each time comes with whether its service has an outage.
    pub(super) fn timers(&self) -> impl Iterator<Item = (i64, bool)> {
        self.services.iter().flat_map(|ServiceState { breaker, evidence, exhausted, .. }| {
            let times = match (breaker, exhausted.front()) {
                (Breaker::Open(outage), _) => [Some(outage.next_probe_ms), None],
                (_, Some(first)) => [Some(first.until_ms), evidence.silence().map(|(until_ms, _)| until_ms)],
                (_, None) => [None; 2],
            };
            times.into_iter().flatten().map(|time_ms| (time_ms, breaker.is_open()))
        })
    }

    /// Finds the in-flight record that waits for a call's reply.
    pub(super) fn caller(&self, ticket: Ticket) -> Option<Seq> {
        self.in_flight.get(&ticket).map(|sent| sent.seq)
    }

    /// Why the last call failed, if its service has an outage.
    pub(super) fn outage_cause(&self) -> Option<(usize, &str)> {
        let service = self.services.iter().find(|service| service.breaker.is_open())?;
        Some((service.step, &service.cause))
    }

    /// Gives `send` every call that may be made now. Says whether that has left a task something to do.
    pub fn dispatch(
        &mut self,
        tasks: &mut [&mut Task],
        now_ms: i64,
        mut send: impl FnMut(Ticket, CallRequest),
    ) -> bool {
        let mut has_decided = false;
        let share = (QUEUE_BYTES / tasks.len().max(1)).clamp(SHARE_BYTES.0, SHARE_BYTES.1);
        let is_over_budget =
            tasks.iter().map(|task| task.in_flight.size().saturating_sub(share)).sum::<usize>() > EXCESS_BYTES;
        // Later steps first, so that records which have begun get done.
        for at in (0..self.services.len()).rev() {
            has_decided |= self.review(at, tasks, now_ms);
            self.services[at].breaker.follow_waiting(tasks, now_ms);
            // Records that pass a synchronous step make no call, so none would ever close it.
            let ServiceState { sees_only_failures, breaker, .. } = &self.services[at];
            if *sees_only_failures && breaker.is_open() && !self.will_know_more(at, tasks) {
                self.close(at, false, tasks, now_ms);
            }
            while !self.is_saturated() && self.services[at].in_flight < self.services[at].breaker.allowance(now_ms) {
                let chosen = if self.services[at].breaker.is_open() {
                    self.choose_probe(at, tasks, now_ms).map(|(task, seq, probe)| (task, seq, Some(probe)))
                } else {
                    self.take_turn(tasks, self.services[at].step, is_over_budget).map(|(task, seq)| (task, seq, None))
                };
                let Some((task, seq, probe)) = chosen else { break };
                let task = &mut *tasks[task];
                task.in_flight.set(seq, Phase::Calling);
                task.called_to = task.called_to.max(seq + 1);
                let entry = task.in_flight.get_mut(seq);
                entry.standing.probes += u32::from(probe.is_some());
                self.last_ticket.0 += 1;
                self.services[at].in_flight += 1;
                let suspicion = self.services[at].evidence.suspicion(entry, &self.stage.retry);
                let ticket = self.last_ticket;
                let sent = SentCall { ticket, task: task.serial, seq, service: at, probe, suspicion, at_ms: now_ms };
                self.in_flight.insert(ticket, sent);
                send(ticket, entry.calls[0].request.clone());
            }
        }
        // Only another record can show that the service works, so the queues grow until they have one.
        let (has_outage, needs_other_records) =
            (self.has_outage(), (0..self.services.len()).any(|at| self.needs_other_records(at, tasks)));
        for task in tasks {
            let records = match (has_outage, needs_other_records) {
                (true, _) => usize::MAX,
                (_, true) => task.in_flight.len() + self.limit,
                _ => 0,
            };
            let room = Room { bytes: share, records };
            has_decided |= std::mem::replace(&mut task.room, room) != room;
        }
        has_decided
    }

    /// A service that turns many keys away is left alone, and the records behind them are kept for its probes.
    fn needs_other_records(&self, at: usize, tasks: &[&mut Task]) -> bool {
        let ServiceState { exhausted, evidence, .. } = &self.services[at];
        exhausted.back().is_some_and(|last| last.kind == FailureKind::Error || evidence.silence().is_none())
            && !self.will_know_more(at, tasks)
    }

    /// The oldest ready record of the next task that has one.
    fn take_turn(&mut self, tasks: &[&mut Task], step: usize, is_over_budget: bool) -> Option<(usize, Seq)> {
        (0..tasks.len()).find_map(|_| {
            self.turn = (self.turn + 1) % tasks.len();
            let task = &*tasks[self.turn];
            let seq = callable(task, step).next().filter(|&seq| !is_over_budget || seq == task.in_flight.head())?;
            Some((self.turn, seq))
        })
    }

    /// A task is being dropped. Returns its calls in flight, whose replies will be ignored.
    pub fn forget(&mut self, task: &Task) -> Vec<Ticket> {
        self.services
            .iter_mut()
            .for_each(|service| service.exhausted.retain(|exhausted| exhausted.task != task.serial));
        let calls = Vec::from_iter(self.in_flight.extract_if(.., |_, sent| sent.task == task.serial));
        calls.iter().for_each(|(_, sent)| self.services[sent.service].in_flight -= 1);
        calls.into_iter().map(|(ticket, _)| ticket).collect()
    }
}

fn callable(task: &Task, step: usize) -> impl Iterator<Item = Seq> {
    task.in_flight.ready(step).take_while(|&seq| task.closing.is_none_or(|end| seq < end))
}

fn find<'t>(tasks: &'t mut [&mut Task], serial: u64) -> &'t mut Task {
    tasks.iter_mut().find(|task| task.serial == serial).expect("a task is forgotten before it is dropped")
}
