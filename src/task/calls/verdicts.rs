//! Rule 4 of the breaker: a record with no attempt left waits to learn whether the fault was its own.

use super::breaker::{Breaker, Outage};
use super::evidence::Suspicion;
use super::{Dispatcher, ServiceState, Ticket, callable, find};
use crate::plan::FailureKind;
use crate::task::Task;
use crate::task::in_flight::{InFlightQueue, Phase, Seq};

/// How long it waits with no other call to learn from.
pub const GRACE_MS: i64 = 2000;

#[derive(Clone, Copy)]
pub struct Doomed {
    pub task: u64,
    pub seq: Seq,
    pub kind: FailureKind,
    pub suspicion: Suspicion,
    /// Its last call, and the last of any record that had been made when that failed.
    pub call: Ticket,
    pub after: Ticket,
    pub until_ms: i64,
    /// From `Retry-After`.
    pub not_before_ms: i64,
}

impl Doomed {
    pub fn spare(self, queue: &mut InFlightQueue, now_ms: i64) {
        queue.get_mut(self.seq).refund_attempts();
        queue.go_on_at(self.seq, self.not_before_ms, now_ms);
    }

    fn cause(self, queue: &InFlightQueue) -> &str {
        let Phase::Doomed(failure) = queue.get(self.seq).phase() else { unreachable!("it waits for its verdict") };
        failure.message()
    }
}

impl ServiceState {
    fn blame(&mut self, doomed: Doomed, queue: &mut InFlightQueue, now_ms: i64) {
        let flight = queue.get(doomed.seq);
        let Phase::Doomed(failure) = flight.phase() else { unreachable!("it waits for its verdict") };
        if doomed.suspicion > Suspicion::None || self.evidence.has_answer_after(doomed.after) {
            self.evidence.note_blame(flight, doomed.kind, failure.message(), now_ms);
        }
        queue.set(doomed.seq, Phase::Failed(failure.clone(), doomed.not_before_ms));
    }
}

impl Dispatcher {
    /// Whether a call is under way, or can be made.
    pub(super) fn will_know_more(&self, at: usize, tasks: &[&mut Task]) -> bool {
        let ServiceState { step, in_flight, .. } = &self.services[at];
        *in_flight > 0 || tasks.iter().any(|task| callable(task, *step).next().is_some())
    }

    /// Says whether it has decided about any record.
    pub(super) fn review(&mut self, at: usize, tasks: &mut [&mut Task], now_ms: i64) -> bool {
        let ServiceState { doomed, evidence, breaker, .. } = &self.services[at];
        let (before, Some(&Doomed { kind, .. })) = (doomed.len(), doomed.back()) else { return false };
        let is_overloaded = evidence.is_overloaded(kind) && !evidence.is_recovering(kind);
        if !breaker.is_open() && (is_overloaded || self.is_silent(at, now_ms) || self.decide(at, tasks, now_ms)) {
            let evidence = &self.services[at].evidence;
            let is_overload = is_overloaded || evidence.is_recovering(kind) && evidence.failing_keys() == 0;
            self.open(at, 0, now_ms).is_overload = is_overload;
        }
        if let Breaker::Open(Outage { is_overload, .. }) = self.services[at].breaker {
            // Those that have failed beside answers make no further call, unless answers prove nothing.
            self.services[at].doomed.retain(|doomed| {
                let stays = doomed.suspicion == Suspicion::Strong && !is_overload;
                if !stays {
                    doomed.spare(&mut find(tasks, doomed.task).in_flight, now_ms);
                }
                stays
            });
            if !self.will_know_more(at, tasks) && tasks.iter().all(|task| task.in_flight.resting() == 0) {
                self.blame_suspects(at, tasks, now_ms);
            }
        }
        self.services[at].doomed.len() < before
    }

    /// Decides about them in turn, as far as it can. Says whether the breaker must open.
    fn decide(&mut self, at: usize, tasks: &mut [&mut Task], now_ms: i64) -> bool {
        let mut is_quiet = !self.will_know_more(at, tasks);
        let service = &mut self.services[at];
        // The last record that doubts the service is looked for once, and counts until it has been decided about.
        let mut last_doubter = None;
        while let Some(&doomed) = service.doomed.front() {
            let (evidence, queue) = (&service.evidence, &mut find(tasks, doomed.task).in_flight);
            let doubts_service = |it: &Doomed, cause| {
                it.suspicion == Suspicion::None && evidence.points_at_service(it.kind, cause, now_ms)
            };
            let is_services = doubts_service(&doomed, doomed.cause(queue)) || evidence.is_recovering(doomed.kind);
            let has_had_benefit = doomed.suspicion == Suspicion::Strong && queue.get(doomed.seq).standing.is_spared;
            let is_answered = evidence.has_answer_after(doomed.after);
            let is_overtaken =
                is_quiet && doomed.suspicion == Suspicion::None && evidence.has_answer_after(doomed.call);
            if (is_services || evidence.is_doubted(doomed.after) && !has_had_benefit) && (is_answered || is_overtaken) {
                doomed.spare(queue, now_ms);
                is_quiet = false;
            } else if !(is_answered || is_quiet && now_ms >= doomed.until_ms) {
                break;
            } else if is_services
                // Its call may have been the first of the outage that a later record has met.
                || !is_answered
                    && doomed.suspicion == Suspicion::Slight
                    && last_doubter.get_or_insert_with(|| {
let doubter = service.doomed.iter().rfind(|it| it.kind == FailureKind::Unavailable && doubts_service(it, ""));
doubter.map(|it| it.call)
}).is_some()
            {
                return true;
            } else {
                service.blame(doomed, queue, now_ms);
            }
            service.doomed.pop_front();
            last_doubter.iter_mut().for_each(|call| _ = call.take_if(|call| *call == doomed.call));
        }
        false
    }

    /// No record is left that could clear those which have failed beside answers.
    pub(super) fn blame_suspects(&mut self, at: usize, tasks: &mut [&mut Task], now_ms: i64) {
        let service = &mut self.services[at];
        for doomed in std::mem::take(&mut service.doomed) {
            match doomed.suspicion {
                Suspicion::Strong => service.blame(doomed, &mut find(tasks, doomed.task).in_flight, now_ms),
                _ => service.doomed.push_back(doomed),
            }
        }
    }
}
