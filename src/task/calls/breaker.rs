//! Opening and closing the breaker, and the probes between. The numbers are those of the rules in
//! `docs/reference/retries.md`.

use super::{Dispatcher, SentCall, callable, find};
use crate::plan::{FailureKind, MAX_WAIT_IN_PLACE_MS, RequestReach, Trouble};
use crate::task::in_flight::{InFlightRecord, Seq};
use crate::task::{Input, Task};

const PROBE_INTERVAL_MS: i64 = 1000;
/// After it closes, the calls allowed in flight double this often.
const RAMP_STEP_MS: i64 = 250;
/// An overloaded service answers one of this many probes. If none is, flaky records among bad ones had looked like it.
const OVERLOAD_PROBES: u64 = 30;

pub enum Breaker {
    Closed { since_ms: i64 },
    Open(Outage),
}

#[derive(Default)]
pub struct Outage {
    /// `None` while no record waits.
    since_ms: Option<i64>,
    pub next_probe_ms: i64,
    probes: u64,
    last_probe: Option<Probe>,
    /// The last failure was one that no record can cause.
    pub is_certain: bool,
    /// It has opened beside answers, and there has been none since.
    pub is_overload: bool,
    answered: Option<AnsweredProbe>,
}

/// Whom a probe is made for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Probe {
    /// The record that has been failing for longest.
    Oldest,
    Other,
}

/// A record that has been answered while the oldest goes on failing.
#[derive(Clone, Copy)]
struct AnsweredProbe {
    task: u64,
    seq: Seq,
    at_ms: i64,
    /// No other record has failed since.
    is_unopposed: bool,
}

/// What a failed probe costs its record.
pub enum Cost {
    Nothing,
    OneAttempt,
    AllAttempts,
}

impl Breaker {
    pub fn is_open(&self) -> bool {
        matches!(self, Breaker::Open(_))
    }

    /// How many calls may be in flight.
    pub fn allowance(&self, now_ms: i64) -> usize {
        match self {
            Breaker::Closed { since_ms } => 2 << ((now_ms - since_ms).abs() / RAMP_STEP_MS).min(20),
            Breaker::Open(outage) => usize::from(now_ms >= outage.next_probe_ms),
        }
    }

    /// Rule 5 counts only the time in which records wait.
    pub fn follow_waiting(&mut self, tasks: &[&mut Task], now_ms: i64) {
        if let Breaker::Open(Outage { since_ms, .. }) = self {
            let waits =
                |task: &&mut Task| !task.in_flight.is_empty() || task.inputs.iter().any(|input| input.waiting > 0);
            *since_ms = tasks.iter().any(waits).then(|| since_ms.unwrap_or(now_ms));
        }
    }
}

impl Dispatcher {
    /// Each worker probes for itself.
    fn probe_interval_ms(&self) -> i64 {
        PROBE_INTERVAL_MS * self.stage.workers as i64
    }

    /// Rule 1: whether enough keys have failed, and for long enough with no answer.
    pub(super) fn is_silent(&self, at: usize, now_ms: i64) -> bool {
        // A service may answer more slowly than it fails.
        let has_heard = |latest| self.in_flight.range(..=latest).all(|(_, sent)| sent.service != at);
        self.services[at].evidence.silence().is_some_and(|(until_ms, latest)| now_ms >= until_ms && has_heard(latest))
    }

    /// `wait_ms` is from `Retry-After`. It may be meant for one record's tenant alone, so another is tried sooner.
    pub(super) fn open(&mut self, at: usize, wait_ms: i64, now_ms: i64) -> &mut Outage {
        let next_probe_ms = now_ms + wait_ms.min(MAX_WAIT_IN_PLACE_MS).max(self.probe_interval_ms());
        let service = &mut self.services[at];
        if !service.breaker.is_open() {
            let (stage, step, cause) = (&self.stage.name, &service.label, &service.cause);
            tracing::warn!(stage, step, cause, "breaker open: records wait, and one call a second probes the service");
            service.breaker = Breaker::Open(Outage { since_ms: Some(now_ms), next_probe_ms, ..Outage::default() });
        }
        let Breaker::Open(outage) = &mut service.breaker else { unreachable!("it is open") };
        outage
    }

    /// Rule 2: probes go in turn to the oldest failing record and to the one that has been tried least.
    pub(super) fn choose_probe(&mut self, at: usize, tasks: &[&mut Task], now_ms: i64) -> Option<(usize, Seq, Probe)> {
        let (interval_ms, step) = (self.probe_interval_ms(), self.services[at].step);
        let Breaker::Open(outage) = &mut self.services[at].breaker else { return None };
        let standing = |&(task, seq): &(usize, Seq)| tasks[task].in_flight.get(seq).standing;
        let all = || tasks.iter().enumerate().flat_map(|(at, task)| callable(task, step).map(move |seq| (at, seq)));
        let oldest = all().filter(|it| standing(it).failed.is_some()).min_by_key(|it| standing(it).failed);
        // Bad records come in runs, so a sound one is most likely beside another, or at the far end.
        let mut distance = |&(task, seq): &(usize, Seq)| match outage.answered {
            Some(answered) if answered.task == tasks[task].serial => answered.seq.abs_diff(seq),
            Some(_) => u64::MAX,
            None if outage.probes % 4 < 2 => tasks[task].in_flight.end() - seq,
            None => self.random.u64(..),
        };
        let others = all().filter(|&it| Some(it) != oldest);
        let other = others.min_by_key(|it| (standing(it).probes, standing(it).failed.is_some(), distance(it)));
        let (oldest, other) = (oldest.map(|it| (it, Probe::Oldest)), other.map(|it| (it, Probe::Other)));
        let ((task, seq), probe) =
            if outage.last_probe == Some(Probe::Oldest) { other.or(oldest) } else { oldest.or(other) }?;
        (outage.probes, outage.last_probe, outage.next_probe_ms) =
            (outage.probes + 1, Some(probe), now_ms + interval_ms);
        Some((task, seq, probe))
    }

    /// Rule 3: an answer to the oldest record shows that it was the service. Two in a row to others show that it is not.
    pub(super) fn follow_answered_probe(&mut self, sent: SentCall, tasks: &mut [&mut Task], now_ms: i64) {
        let service = &mut self.services[sent.service];
        let Breaker::Open(outage) = &mut service.breaker else { return };
        // With no failed record at hand, there is nothing to hold the answer against.
        let is_moot = waiting(tasks, service.step).next().is_none()
            || waiting(tasks, service.step).all(is_untried) && tasks.iter().any(|task| task.in_flight.resting() > 0);
        if sent.probe == Some(Probe::Oldest) || outage.is_certain || is_moot {
            self.close(sent.service, false, tasks, now_ms);
        } else if outage.answered.is_some_and(|answered| answered.is_unopposed) {
            self.close(sent.service, true, tasks, now_ms);
        } else {
            outage.answered = Some(AnsweredProbe { task: sent.task, seq: sent.seq, at_ms: now_ms, is_unopposed: true });
            (outage.next_probe_ms, outage.is_overload) = (now_ms, false);
        }
    }

    /// Rule 3: one answer is enough where no second can be had. The failed record is not among those that wait.
    pub(super) fn follow_failed_probe(
        &mut self,
        sent: SentCall,
        trouble: &Trouble,
        tasks: &mut [&mut Task],
        now_ms: i64,
    ) -> Cost {
        let (interval_ms, step) = (self.probe_interval_ms(), self.services[sent.service].step);
        let Breaker::Open(outage) = &mut self.services[sent.service].breaker else { return Cost::Nothing };
        let is_alone = waiting(tasks, step).next().is_none();
        let has_tried_all = !waiting(tasks, step).any(is_untried) && !has_backlog(tasks);
        outage.is_certain = false;
        match &mut outage.answered {
            Some(answered) if sent.probe == Some(Probe::Other) => answered.is_unopposed = false,
            Some(answered) if sent.at_ms < answered.at_ms + interval_ms && answered.is_unopposed && !is_alone => {
                outage.next_probe_ms = now_ms;
            }
            Some(answered) => {
                let is_last = |task: &&mut Task| {
                    (task.serial, task.in_flight.end(), task.inputs[Input::SOURCE].inbox_len())
                        == (answered.task, answered.seq + 1, 0)
                };
                if is_alone || has_tried_all || tasks.iter().any(is_last) {
                    self.close(sent.service, true, tasks, now_ms);
                    return Cost::Nothing;
                }
                outage.answered = None;
            }
            None if outage.is_overload && outage.probes >= OVERLOAD_PROBES && (has_tried_all || is_alone) => {
                self.close(sent.service, true, tasks, now_ms);
                return Cost::Nothing;
            }
            None => {}
        }
        // A second record that is asked to wait, with no answer to any, shows that the whole service means it.
        if trouble.wait_ms > 0 && sent.probe == Some(Probe::Other) && outage.answered.is_none() {
            outage.next_probe_ms = outage.next_probe_ms.max(now_ms + trouble.wait_ms);
        }
        let since_ms = outage.since_ms.unwrap_or(now_ms);
        if has_tried_all {
            self.blame_suspects(sent.service, tasks, now_ms);
        }
        self.cost(sent, trouble, now_ms - since_ms, tasks)
    }

    /// Rule 5: with no answer at all, records that always fail look like an outage, and must not wait for ever.
    fn cost(&self, sent: SentCall, trouble: &Trouble, lasted_ms: i64, tasks: &mut [&mut Task]) -> Cost {
        let has_had_attempts =
            find(tasks, sent.task).in_flight.get(sent.seq).standing.tries >= self.stage.retry.attempts;
        let service = &self.services[sent.service];
        let (policy, others) = (service.evidence.policy, || waiting(tasks, service.step));
        let coming = |task: &&mut Task| {
            let retries = task.inputs[1..].iter().filter(|_| task.has_room()).map(Input::inbox_len);
            task.in_flight.resting() + retries.sum::<usize>()
        };
        let are_few = 1 + others().count() + tasks.iter().map(coming).sum::<usize>() < policy.min_keys;
        let has_lasted = lasted_ms >= policy.max_outage.as_millis() as i64 && sent.probe == Some(Probe::Oldest);
        let holds_up = has_backlog(tasks) || tasks.iter().any(|task| task.in_flight.len() > 1);
        let gives_up = match trouble.kind {
            FailureKind::Refused => holds_up && service.evidence.failing_keys() <= 1,
            FailureKind::Rejected => holds_up && !others().any(is_untried),
            _ if !service.is_on => return Cost::OneAttempt,
            _ if trouble.reach == RequestReach::Unsent => policy.is_patient && are_few,
            FailureKind::Unavailable if policy.is_patient => !others().any(is_untried),
            _ if has_lasted && (trouble.kind == FailureKind::Error || !others().any(is_untried)) => true,
            _ if are_few || others().all(|other| other.standing.probes > 0) && !has_backlog(tasks) => {
                return Cost::OneAttempt;
            }
            _ => false,
        };
        if has_lasted && gives_up && has_had_attempts { Cost::AllAttempts } else { Cost::Nothing }
    }

    /// With `is_run`, the service works, and the records that wait now cannot open the breaker again.
    pub(super) fn close(&mut self, at: usize, is_run: bool, tasks: &mut [&mut Task], now_ms: i64) {
        let service = &mut self.services[at];
        tracing::info!(stage = self.stage.name, step = service.label, "breaker closed: the service answers again");
        service.breaker = Breaker::Closed { since_ms: now_ms };
        service.evidence.conclude(is_run, self.last_ticket);
        if !is_run {
            service
                .exhausted
                .drain(..)
                .for_each(|exhausted| exhausted.spare(&mut find(tasks, exhausted.task).in_flight, now_ms));
        }
        for entry in tasks.iter_mut().flat_map(|task| task.in_flight.unfinished()) {
            entry.standing.probes = 0;
            if is_run {
                entry.standing.run = Some(self.last_ticket);
            } else if entry.standing.failed.is_some()
                && entry.calls.front().is_some_and(|it| it.request.step == service.step)
            {
                entry.refund_attempts();
            }
        }
    }
}

fn waiting<'t>(tasks: &'t [&mut Task], step: usize) -> impl Iterator<Item = &'t InFlightRecord> {
    tasks.iter().flat_map(move |task| callable(task, step).map(|seq| task.in_flight.get(seq)))
}

fn is_untried(entry: &InFlightRecord) -> bool {
    entry.standing.failed.is_none()
}

/// Whether records wait that cannot be tried until others have settled.
fn has_backlog(tasks: &[&mut Task]) -> bool {
    tasks.iter().any(|task| {
        task.in_flight.has_any_behind()
            || task.inputs[Input::SOURCE].inbox_len() > 0
            || task.state.as_ref().is_some_and(|state| state.holds.records > 0)
    })
}
