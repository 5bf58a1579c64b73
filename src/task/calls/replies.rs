//! From a reply to what its record does next: go on, try again in place, wait out an outage, or fail.

use super::judgement::{Judgement, Reach, Trouble, judge};
use super::{Dispatcher, Doomed, EndedCall, GRACE_MS, Sent, Service, Ticket, callable, find};
use crate::call::{Answer, Reply};
use crate::limits;
use crate::plan::{Backoff, Callee};
use crate::task::failure::Class;
use crate::task::window::{Flight, Phase, Seq, Window};
use crate::task::{Failure, Lane, Task};

/// A longer `Retry-After` is waited out in a tier, if there is one: a record that waits in place holds up the frontier.
const MAX_WAIT_IN_PLACE_MS: i64 = 5000;

impl Dispatcher {
    /// `None` if the call's task is gone.
    pub fn take_reply(
        &mut self,
        ticket: Ticket,
        reply: Reply,
        tasks: &mut [&mut Task],
        now_ms: i64,
    ) -> Option<EndedCall> {
        let sent = self.in_flight.remove(&ticket)?;
        self.services[sent.service].in_flight -= 1;
        let judgement = judge(self.callee(sent), reply, now_ms);
        let (step, result) = (self.services[sent.service].step, judgement.result());
        self.follow(sent, judgement, tasks, now_ms);
        Some(EndedCall { step, result, took_ms: now_ms - sent.at_ms })
    }

    fn follow(&mut self, sent: Sent, judgement: Judgement, tasks: &mut [&mut Task], now_ms: i64) {
        let (service, window) = (&mut self.services[sent.service], &mut find(tasks, sent.task).window);
        let (label, last_ticket) = (&service.label, self.last_ticket);
        match judgement {
            Judgement::Answer(answer) => take_answer(window, sent.seq, answer, label),
            Judgement::Invalid(cause) => window.set(sent.seq, Phase::Failed(Failure::invalid(label, cause), 0)),
            Judgement::Trouble(trouble) => return self.take_trouble(sent, trouble, tasks, now_ms),
            Judgement::Outage(cause) => {
                window.go_on(sent.seq);
                service.cause = cause;
                return self.open(sent.service, tasks, now_ms);
            }
            Judgement::Refused(cause) => {
                // If other records have got through since, the credentials came with this one.
                let refused_after = *window.get_mut(sent.seq).standing.refused_after.get_or_insert(last_ticket);
                if service.breaker.has_worked_after(refused_after) {
                    return window.set(sent.seq, Phase::Failed(Failure::invalid(label, cause), 0));
                }
                window.go_on(sent.seq);
                service.cause = cause;
                return self.open(sent.service, tasks, now_ms);
            }
        }
        service.breaker.succeed(sent.ticket.0);
        if sent.is_probe {
            tracing::info!(stage = self.stage.name, step = label, "breaker closed: the service answers again");
            service.breaker.close(now_ms);
            tasks.iter_mut().for_each(|task| task.window.pardon(service.step));
        }
    }

    fn callee(&self, sent: Sent) -> Callee<'_> {
        self.stage.callee(self.services[sent.service].step)
    }

    fn take_trouble(&mut self, sent: Sent, trouble: Trouble, tasks: &mut [&mut Task], now_ms: i64) {
        let in_doubt = trouble.reach == Reach::Unknown && !self.callee(sent).is_repeatable();
        let to_blame = sent.is_probe && trouble.reach != Reach::Unsent && self.may_pose_as_outage(sent, tasks);
        self.tell_breaker(sent, &trouble, tasks, now_ms);
        let (service, window) = (&self.services[sent.service], &mut find(tasks, sent.task).window);
        if in_doubt {
            let message = format!("{}; the call may have taken effect, and is not idempotent", trouble.cause);
            return window.set(sent.seq, Phase::Failed(Failure::new(Class::InDoubt, &service.label, message), 0));
        }
        if service.breaker.is_open() && !to_blame {
            return window.go_on(sent.seq);
        }
        let phase = self.spend_attempt(sent, window.get_mut(sent.seq), trouble, to_blame, now_ms);
        window.set(sent.seq, phase);
    }

    /// Counts the failure against the service, which may open its breaker.
    fn tell_breaker(&mut self, sent: Sent, trouble: &Trouble, tasks: &mut [&mut Task], now_ms: i64) {
        let flight = find(tasks, sent.task).window.get_mut(sent.seq);
        let Service { breaker, cause, .. } = &mut self.services[sent.service];
        cause.clone_from(&trouble.cause);
        // A time-out comes late, and later calls may have shown meanwhile that the service works.
        if !std::mem::replace(&mut flight.standing.suspect, true) && !breaker.has_worked_after(sent.ticket.0) {
            let key = flight.key.map_or(sent.task << 32 ^ sent.seq, |key| u128::from_le_bytes(key) as u64);
            breaker.fail(key, now_ms);
        }
        if breaker.should_open(now_ms) {
            self.open(sent.service, tasks, now_ms);
        }
        if sent.is_probe && trouble.wait_ms > 0 {
            self.services[sent.service].breaker.stay_away(now_ms, trouble.wait_ms);
        }
    }

    /// Counts the failure against the record, which rests and tries again, or has no attempt left.
    fn spend_attempt(
        &mut self,
        sent: Sent,
        flight: &mut Flight,
        trouble: Trouble,
        to_blame: bool,
        now_ms: i64,
    ) -> Phase {
        let (policy, service) = (&self.stage.retry, &mut self.services[sent.service]);
        let label = &service.label;
        let is_repeatable = |&(step, _): &(usize, _)| self.stage.callee(step).is_repeatable();
        let has_tier = (flight.record.past.tiers as usize) < policy.delays.len();
        let (has_tier, failure) = match has_tier && !flight.answers.keys().all(is_repeatable) {
            false => (has_tier, Failure::new(Class::Transient, label, trouble.cause)),
            true => {
                let message = format!("{}; a tier would repeat a call that is not idempotent", trouble.cause);
                (false, Failure::new(Class::Spent, label, message))
            }
        };
        let stays =
            flight.failures_in_a_row + 1 < policy.attempts && !(has_tier && trouble.wait_ms > MAX_WAIT_IN_PLACE_MS);
        if stays {
            let pause_ms = backoff_ms(policy.backoff, flight.failures_in_a_row, &mut self.random);
            flight.failures += 1;
            flight.failures_in_a_row += 1;
            Phase::Resting { until_ms: now_ms + pause_ms.max(trouble.wait_ms) }
        } else if has_tier || to_blame || policy.breaker.is_none() || service.sees_only_failures {
            Phase::Failed(failure, now_ms + trouble.wait_ms)
        } else {
            // The first failures of an outage come before the breaker can know of it.
            service.doomed.push(Doomed {
                task: sent.task,
                seq: sent.seq,
                after: self.last_ticket,
                until_ms: now_ms + GRACE_MS,
            });
            Phase::Doomed(failure)
        }
    }

    /// Whether no other record can show that the service works: too few can run to have opened the breaker, or
    /// all have been tried and none waits behind them.
    fn may_pose_as_outage(&self, sent: Sent, tasks: &[&mut Task]) -> bool {
        if self.services[sent.service].sees_only_failures {
            return true;
        }
        let Some(policy) = self.stage.retry.breaker else { return false };
        let step = self.services[sent.service].step;
        let others = || tasks.iter().flat_map(|task| callable(task, step).map(|seq| task.window.get(seq)));
        let coming = |task: &&mut Task| {
            let retries = task.lanes[1..].iter().filter(|_| task.has_room()).map(Lane::inbox_len);
            task.window.resting() + retries.sum::<usize>()
        };
        let runnable = 1 + others().count() + tasks.iter().map(coming).sum::<usize>();
        let has_backlog = |task: &&mut Task| {
            task.window.has_any_behind()
                || task.lanes[Lane::SOURCE].inbox_len() > 0
                || task.memory.as_ref().is_some_and(|memory| memory.holds.records > 0)
        };
        runnable < policy.min_keys || others().all(|other| other.standing.probes > 0) && !tasks.iter().any(has_backlog)
    }
}

fn take_answer(window: &mut Window, seq: Seq, answer: Answer, label: &str) {
    let call = window.get_mut(seq).calls.pop_front().expect("the call that was made comes first");
    window.weigh(seq, answer.size(), call.request.size());
    let flight = window.get_mut(seq);
    flight.answers.insert((call.request.step, call.path), answer);
    (flight.failures_in_a_row, flight.standing.refused_after) = (0, None);
    if flight.baggage > limits::ANSWER_BYTES {
        let message = format!("its requests and answers pass the limit of {} MiB", limits::ANSWER_BYTES >> 20);
        return window.set(seq, Phase::Failed(Failure::invalid(label, message), 0));
    }
    window.go_on(seq);
}

/// Between half of the pause and all of it, so that records which failed together do not return together.
fn backoff_ms(backoff: Backoff, earlier_failures: u32, random: &mut fastrand::Rng) -> i64 {
    let pause_ms = backoff.first.saturating_mul(1 << earlier_failures.min(31)).min(backoff.max).as_millis() as i64;
    random.i64(pause_ms / 2..=pause_ms)
}
