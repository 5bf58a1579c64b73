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
pub struct Exhausted {
    pub task: u64,
    pub seq: Seq,
    pub kind: FailureKind,
    pub suspicion: Suspicion,
    /// These are its last call, and the last of any record that had been made when that failed.
    pub call: Ticket,
    pub after: Ticket,
    pub until_ms: i64,
    /// It comes from `Retry-After`.
    pub not_before_ms: i64,
}

impl Exhausted {
    pub fn spare(self, queue: &mut InFlightQueue, now_ms: i64) {
        queue.get_mut(self.seq).refund_attempts();
        queue.go_on_at(self.seq, self.not_before_ms, now_ms);
    }

    fn cause(self, queue: &InFlightQueue) -> &str {
        let Phase::Exhausted(failure) = queue.get(self.seq).phase() else { unreachable!("it waits for its verdict") };
        failure.message()
    }
}

impl ServiceState {
    fn blame(&mut self, exhausted: Exhausted, queue: &mut InFlightQueue, now_ms: i64) {
        let entry = queue.get(exhausted.seq);
        let Phase::Exhausted(failure) = entry.phase() else { unreachable!("it waits for its verdict") };
        if exhausted.suspicion > Suspicion::None || self.evidence.has_answer_after(exhausted.after) {
            self.evidence.note_blame(entry, exhausted.kind, failure.message(), now_ms);
        }
        queue.set(exhausted.seq, Phase::Failed(failure.clone(), exhausted.not_before_ms));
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
        let ServiceState { exhausted, evidence, breaker, .. } = &self.services[at];
        let (before, Some(&Exhausted { kind, .. })) = (exhausted.len(), exhausted.back()) else { return false };
        let is_overloaded = evidence.is_overloaded(kind) && !evidence.is_recovering(kind);
        if !breaker.is_open() && (is_overloaded || self.is_silent(at, now_ms) || self.decide(at, tasks, now_ms)) {
            let evidence = &self.services[at].evidence;
            let is_overload = is_overloaded || evidence.is_recovering(kind) && evidence.failing_keys() == 0;
            self.open(at, 0, now_ms).is_overload = is_overload;
        }
        if let Breaker::Open(Outage { is_overload, .. }) = self.services[at].breaker {
            // Those that have failed beside answers make no further call, unless answers prove nothing.
            self.services[at].exhausted.retain(|exhausted| {
                let stays = exhausted.suspicion == Suspicion::Strong && !is_overload;
                if !stays {
                    exhausted.spare(&mut find(tasks, exhausted.task).in_flight, now_ms);
                }
                stays
            });
            if !self.will_know_more(at, tasks) && tasks.iter().all(|task| task.in_flight.resting() == 0) {
                self.blame_suspects(at, tasks, now_ms);
            }
        }
        self.services[at].exhausted.len() < before
    }

    /// Decides about them in turn, as far as it can. Says whether the breaker must open.
    fn decide(&mut self, at: usize, tasks: &mut [&mut Task], now_ms: i64) -> bool {
        let mut is_quiet = !self.will_know_more(at, tasks);
        let service = &mut self.services[at];
        // The last record that points at the service is looked for once, and counts until it has been decided about.
        let mut last_pointer = None;
        while let Some(&exhausted) = service.exhausted.front() {
            let (evidence, queue) = (&service.evidence, &mut find(tasks, exhausted.task).in_flight);
            let points_at_service = |it: &Exhausted, cause| {
                it.suspicion == Suspicion::None && evidence.points_at_service(it.kind, cause, now_ms)
            };
            let is_pointer = |it: &&Exhausted| it.kind == FailureKind::Unavailable && points_at_service(it, "");
            let find_pointer = || service.exhausted.iter().rfind(is_pointer).map(|it| it.call);
            let is_services =
                points_at_service(&exhausted, exhausted.cause(queue)) || evidence.is_recovering(exhausted.kind);
            let has_had_benefit =
                exhausted.suspicion == Suspicion::Strong && queue.get(exhausted.seq).standing.is_spared;
            let is_answered = evidence.has_answer_after(exhausted.after);
            let is_overtaken =
                is_quiet && exhausted.suspicion == Suspicion::None && evidence.has_answer_after(exhausted.call);
            if (is_services || evidence.suspects_service(exhausted.after) && !has_had_benefit)
                && (is_answered || is_overtaken)
            {
                exhausted.spare(queue, now_ms);
                is_quiet = false;
            } else if !(is_answered || is_quiet && now_ms >= exhausted.until_ms) {
                break;
            } else if is_services
                // Its call may have been the first of the outage that a later record has met.
                || !is_answered
                    && exhausted.suspicion == Suspicion::Slight
                    && last_pointer.get_or_insert_with(find_pointer).is_some()
            {
                return true;
            } else {
                service.blame(exhausted, queue, now_ms);
            }
            service.exhausted.pop_front();
            last_pointer.iter_mut().for_each(|call| _ = call.take_if(|call| *call == exhausted.call));
        }
        false
    }

    /// No record is left that could clear those which have failed beside answers.
    pub(super) fn blame_suspects(&mut self, at: usize, tasks: &mut [&mut Task], now_ms: i64) {
        let service = &mut self.services[at];
        for exhausted in std::mem::take(&mut service.exhausted) {
            match exhausted.suspicion {
                Suspicion::Strong => service.blame(exhausted, &mut find(tasks, exhausted.task).in_flight, now_ms),
                _ => service.exhausted.push_back(exhausted),
            }
        }
    }
}
