//! Decides which of a worker's calls are made when, and what follows from each reply.

mod breaker;
mod judgement;
mod replies;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Task;
use super::advance::Room;
use super::window::{Phase, Seq};
use crate::call::Request;
use crate::plan::{Callee, Stage};
use breaker::Breaker;
pub use judgement::CallResult;

const PROBE_INTERVAL_MS: i64 = 1000;
/// How long a record with no attempt left waits to see whether the breaker opens.
const GRACE_MS: i64 = 2000;
/// What the windows of all tasks admit together, and the bounds of one task's share.
const WINDOW_BYTES: usize = 48 << 20;
const SHARE_BYTES: (usize, usize) = (512 << 10, Room::DEFAULT.bytes);
/// Once answers have taken the windows this far past their shares, only the records at a frontier may call.
const EXCESS_BYTES: usize = 64 << 20;

/// Names a call. Later calls have higher numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
    services: Vec<Service>,
    in_flight: BTreeMap<Ticket, Sent>,
    last_ticket: u64,
    turn: usize,
    random: fastrand::Rng,
}

/// What one step calls.
struct Service {
    step: usize,
    label: String,
    breaker: Breaker,
    /// It is a synchronous step. Only records that it has failed call it, so their failures say nothing of an outage.
    sees_only_failures: bool,
    in_flight: usize,
    /// Oldest first.
    doomed: Vec<Doomed>,
    /// Why the last call failed.
    cause: String,
}

#[derive(Clone, Copy)]
struct Sent {
    ticket: Ticket,
    task: u64,
    seq: Seq,
    service: usize,
    is_probe: bool,
    at_ms: i64,
}

struct Doomed {
    task: u64,
    seq: Seq,
    /// The last call that had been made by then.
    after: u64,
    until_ms: i64,
}

impl Dispatcher {
    /// `seed` is for the jitter.
    pub fn new(stage: &Arc<Stage>, seed: u64) -> Dispatcher {
        // Each worker probes for itself.
        let breaker = |policy| Breaker::new(policy, PROBE_INTERVAL_MS * stage.workers as i64);
        let service = |(step, callee)| {
            let sees_only_failures = matches!(callee, Callee::Again(_));
            Service {
                step,
                label: stage.label(step),
                breaker: breaker(stage.retry.breaker.filter(|_| !sees_only_failures)),
                sees_only_failures,
                in_flight: 0,
                doomed: Vec::new(),
                cause: String::new(),
            }
        };
        Dispatcher {
            stage: Arc::clone(stage),
            limit: (stage.concurrency / stage.workers).max(1),
            services: stage.calls().map(service).collect(),
            in_flight: BTreeMap::new(),
            last_ticket: 0,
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

    /// Each with whether its service has an outage.
    pub(super) fn timers(&self) -> impl Iterator<Item = (i64, bool)> {
        self.services.iter().flat_map(|Service { breaker, doomed, .. }| {
            let times = [breaker.wake_ms(), doomed.first().map(|first| first.until_ms)];
            times.into_iter().flatten().map(|time_ms| (time_ms, breaker.is_open()))
        })
    }

    /// The flight that waits for a call's reply.
    pub(super) fn caller(&self, ticket: Ticket) -> Option<Seq> {
        self.in_flight.get(&ticket).map(|sent| sent.seq)
    }

    /// Why the last call failed, if its service has an outage.
    pub(super) fn outage_cause(&self) -> Option<(usize, &str)> {
        let service = self.services.iter().find(|service| service.breaker.is_open())?;
        Some((service.step, &service.cause))
    }

    /// Gives `send` every call that may be made now. Says whether that has left a task something to do.
    pub fn dispatch(&mut self, tasks: &mut [&mut Task], now_ms: i64, mut send: impl FnMut(Ticket, Request)) -> bool {
        let mut has_decided = false;
        let share = (WINDOW_BYTES / tasks.len().max(1)).clamp(SHARE_BYTES.0, SHARE_BYTES.1);
        let is_laden = tasks.iter().map(|task| task.window.size().saturating_sub(share)).sum::<usize>() > EXCESS_BYTES;
        // Later steps first, so that records which have begun get done.
        for at in (0..self.services.len()).rev() {
            has_decided |= self.review(at, tasks, now_ms);
            while !self.is_saturated() && self.services[at].in_flight < self.services[at].breaker.allowance(now_ms) {
                let (step, is_probe) = (self.services[at].step, self.services[at].breaker.is_open());
                let chosen = if is_probe {
                    choose_probe(tasks, step, &mut self.random)
                } else {
                    self.take_turn(tasks, step, is_laden)
                };
                let Some((task, seq)) = chosen else { break };
                let task = &mut *tasks[task];
                task.window.set(seq, Phase::Calling);
                task.called_to = task.called_to.max(seq + 1);
                let flight = task.window.get_mut(seq);
                if is_probe {
                    flight.standing.probes += 1;
                    self.services[at].breaker.stay_away(now_ms, 0);
                }
                self.last_ticket += 1;
                self.services[at].in_flight += 1;
                let ticket = Ticket(self.last_ticket);
                let sent = Sent { ticket, task: task.serial, seq, service: at, is_probe, at_ms: now_ms };
                self.in_flight.insert(ticket, sent);
                send(ticket, flight.calls[0].request.clone());
            }
        }
        // In an outage, the more records there are to probe with, the surer that one of them is sound.
        let room = Room { bytes: share, is_counted: !self.has_outage() };
        for task in tasks {
            has_decided |= std::mem::replace(&mut task.room, room) != room;
        }
        has_decided
    }

    /// The oldest ready record of the next task that has one.
    fn take_turn(&mut self, tasks: &[&mut Task], step: usize, is_laden: bool) -> Option<(usize, Seq)> {
        (0..tasks.len()).find_map(|_| {
            self.turn = (self.turn + 1) % tasks.len();
            let task = &*tasks[self.turn];
            let seq = callable(task, step).next().filter(|&seq| !is_laden || seq == task.window.frontier())?;
            Some((self.turn, seq))
        })
    }

    /// Opens the breaker if it is time to, and decides about the records that have no attempt left.
    fn review(&mut self, at: usize, tasks: &mut [&mut Task], now_ms: i64) -> bool {
        if self.services[at].breaker.should_open(now_ms) {
            self.open(at, tasks, now_ms);
        }
        let Service { step, breaker, doomed, in_flight, sees_only_failures, .. } = &mut self.services[at];
        let awaits_probe = *sees_only_failures && breaker.is_open();
        if doomed.is_empty() && !awaits_probe {
            return false;
        }
        let will_know_more = *in_flight > 0 || tasks.iter().any(|task| callable(task, *step).next().is_some());
        // Records that pass make no call, so none would ever close it.
        if awaits_probe && !will_know_more {
            breaker.close(now_ms);
        }
        let is_decided = |doomed: &Doomed| {
            breaker.is_open() || breaker.has_worked_after(doomed.after) || now_ms >= doomed.until_ms && !will_know_more
        };
        let decided = doomed.iter().take_while(|doomed| is_decided(doomed)).count();
        for Doomed { task, seq, .. } in doomed.drain(..decided) {
            let window = &mut find(tasks, task).window;
            match window.get(seq).phase() {
                Phase::Doomed(failure) if !breaker.is_open() => window.set(seq, Phase::Failed(failure.clone(), 0)),
                _ => window.go_on(seq),
            }
        }
        decided > 0
    }

    fn open(&mut self, at: usize, tasks: &mut [&mut Task], now_ms: i64) {
        let Service { step, label, breaker, cause, .. } = &mut self.services[at];
        if !breaker.is_open() {
            tasks.iter_mut().for_each(|task| task.window.excuse(*step));
            let (stage, step) = (&self.stage.name, &*label);
            tracing::warn!(stage, step, cause, "breaker open: records wait, and one call a second probes the service");
            breaker.stay_away(now_ms, 0);
        }
    }

    /// A task is being dropped. Returns its calls in flight, whose replies will be ignored.
    pub fn forget(&mut self, task: &Task) -> Vec<Ticket> {
        self.services.iter_mut().for_each(|service| service.doomed.retain(|doomed| doomed.task != task.serial));
        let calls = Vec::from_iter(self.in_flight.extract_if(.., |_, sent| sent.task == task.serial));
        calls.iter().for_each(|(_, sent)| self.services[sent.service].in_flight -= 1);
        calls.into_iter().map(|(ticket, _)| ticket).collect()
    }
}

fn callable(task: &Task, step: usize) -> impl Iterator<Item = Seq> {
    task.window.ready(step).take_while(|&seq| task.closing.is_none_or(|end| seq < end))
}

/// Probes rotate, and are drawn from all over the windows, so that records which always fail cannot keep the breaker
/// open, even a run of them.
fn choose_probe(tasks: &[&mut Task], step: usize, random: &mut fastrand::Rng) -> Option<(usize, Seq)> {
    let candidates = tasks.iter().enumerate().flat_map(|(at, task)| callable(task, step).map(move |seq| (at, seq)));
    candidates.min_by_key(|&(at, seq)| {
        let standing = tasks[at].window.get(seq).standing;
        (standing.probes, standing.suspect, random.u32(..))
    })
}

fn find<'t>(tasks: &'t mut [&mut Task], serial: u64) -> &'t mut Task {
    tasks.iter_mut().find(|task| task.serial == serial).expect("a task is forgotten before it is dropped")
}
