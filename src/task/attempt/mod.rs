//! One attempt at one record: decode, run the steps, route, encode.
//!
//! An attempt never waits for a call. It says which calls it lacks the answers to, and is run again from the start
//! once they are there.

mod claim_check;
mod compensation;
mod context;
mod identity;
mod join;
mod output;
mod probe;
mod repartition;
mod results;
mod tombstone;
mod views;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use compensation::compensate;
pub use context::SeenRows;
pub use identity::event_id;
pub use probe::own_time;

use super::effects::{Effects, Savepoint};
use super::failure::{Blocked, Class, Failure, Stop};
use super::input_record::{Flaw, InputRecord};
use super::progress::Outgoing;
use super::{Context, Outcome, TaskId, TaskState};
use crate::base::record::{Header, Record};
use crate::base::value::Value;
use crate::expr::Frame;
use crate::format::codec::{Codec, Codecs, Decoded};
use crate::format::{Format, Layout};
use crate::plan::{
    CallRequest, CallResponse, Draft, Fault, Flow, Part, Stage, StageStep, StepContext, StepResult, Tombstones,
};
use crate::stored::digest::{Digest, ElementPath};
use crate::stored::repartition::Carried;

/// They are kept by place, and then by element or by an object's checksum.
pub type Answers = BTreeMap<(usize, ElementPath), CallResponse>;

pub struct Call {
    pub path: ElementPath,
    pub request: CallRequest,
}

/// Which attempt this is. Each run of it is given the same.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub task: &'a TaskId,
    pub input: &'a InputRecord<'a>,
    /// Attempts count from 1.
    pub number: u32,
    pub answers: &'a Answers,
    /// Expressions and claims take this for the time.
    pub now_ms: i64,
}

/// What the steps read and leave besides effects.
pub struct StateHandles<'s> {
    pub state: Option<&'s mut TaskState>,
    pub outgoing: Option<&'s mut Outgoing>,
    /// The ids that the record has claimed in all of its runs.
    pub claims: &'s mut Vec<Digest>,
    /// It is `None` if the attempt is not run again once it has made a call.
    pub seen: Option<&'s mut SeenRows>,
}

/// Which steps a run takes.
#[derive(Clone, Copy)]
pub enum RunExtent<'a> {
    Whole,
    /// Only the steps before this one are run, to find the record's calls. The run leaves nothing but its claims.
    Until(usize),
    /// A timer has brought this forth, and only the steps after the timer's own are run.
    AfterTimer(&'a StepResult<'a>),
}

/// How much of a key or a value is decoded. All of it is checked.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Extent {
    All,
    /// As much as the stage's steps and routes read of the record's value.
    Read,
}

pub enum Attempted {
    /// The record is delivered, filtered or late. After a whole run it must settle before any other is run, since its
    /// writes wait in the task's state.
    Passed(Outcome),
    Failed(Failure),
    /// The calls are in the order in which to make them.
    Lacks(Vec<Call>),
}

impl<'a> Attempt<'a> {
    /// This is the attempt of a record that has not waited, and so has made no call.
    #[inline]
    pub fn first(task: &'a TaskId, input: &'a InputRecord<'a>, now_ms: i64) -> Self {
        static NO_ANSWERS: Answers = Answers::new();
        Attempt { task, input, number: 1, answers: &NO_ANSWERS, now_ms }
    }

    /// Unless the record passes its last step, the run leaves no effects and no writes.
    #[inline]
    pub fn run<'s>(
        self,
        extent: RunExtent<'a>,
        handles: StateHandles<'s>,
        context: Context<'a>,
        effects: &'s mut Effects,
    ) -> Result<Attempted, Blocked> {
        if let Some(failure) = known_failure(self.input, context) {
            return Ok(Attempted::Failed(failure));
        }
        let mut run = StepRunner::new(self, Some(handles), context, effects);
        let attempted = match run.record(extent) {
            Ok(()) if !run.calls.is_empty() => Ok(Attempted::Lacks(std::mem::take(&mut run.calls))),
            Ok(()) if run.is_late => Ok(Attempted::Passed(Outcome::Late)),
            Ok(()) if run.is_forwarded => Ok(Attempted::Passed(Outcome::Forwarded)),
            Ok(()) => Ok(Attempted::Passed(if run.is_delivered { Outcome::Delivered } else { Outcome::Filtered })),
            Err(Stop::Failed(failure)) => Ok(Attempted::Failed(failure)),
            Err(Stop::Blocked(blocked)) => Err(blocked),
        };
        if run.until.is_some() || !matches!(attempted, Ok(Attempted::Passed(_))) {
            run.effects.roll_back(run.start);
            run.handles.and_then(|handles| handles.state).into_iter().for_each(TaskState::drop_writes);
        }
        attempted
    }
}

/// Why a record is not to be tried at all.
#[inline]
pub fn known_failure(input: &InputRecord<'_>, context: Context<'_>) -> Option<Failure> {
    match input.flaw {
        Some(Flaw::UnreadableHeaders) => Some(Failure::invalid("from", "its headers cannot be read")),
        Some(Flaw::Foreign(_)) => {
            Some(Failure::invalid("from", "it is in a retry or replay topic, but is no retry or replay of this stage"))
        }
        None => context.verdict(input)?.failure.clone(),
    }
}

/// One run of an attempt. The steps know it as their [`StepContext`].
struct StepRunner<'a, 's> {
    attempt: Attempt<'a>,
    record: &'a Record<'a>,
    stage: &'a Stage,
    /// These are of the topic that the stage has read the record from.
    codecs: &'a Codecs,
    /// What has come with it through a repartition topic.
    carried: Option<Carried<'a>>,
    context: Context<'a>,
    /// It is `None` where no step is run.
    handles: Option<StateHandles<'s>>,
    frame: Frame<'a>,
    effects: &'s mut Effects,
    start: Savepoint,
    until: Option<usize>,
    /// The place of the step that is running.
    at: usize,
    timestamp: Option<i64>,
    event_id: Option<&'a [u8]>,
    path: ElementPath,
    fan_out: usize,
    calls: Vec<Call>,
    /// A step has made it from many records.
    is_result: bool,
    is_delivered: bool,
    is_forwarded: bool,
    is_late: bool,
}

impl<'a, 's> StepRunner<'a, 's> {
    #[inline]
    fn new(
        attempt: Attempt<'a>,
        handles: Option<StateHandles<'s>>,
        context: Context<'a>,
        effects: &'s mut Effects,
    ) -> Self {
        let (stage, record) = (&*attempt.task.stage, &attempt.input.record);
        StepRunner {
            attempt,
            record,
            stage,
            codecs: &attempt.task.topic().codecs,
            carried: None,
            context,
            handles,
            frame: Frame::new(context.arena, stage.names.slot_count, attempt.now_ms),
            start: effects.savepoint(),
            effects,
            until: None,
            at: 0,
            timestamp: record.timestamp,
            event_id: None,
            path: ElementPath::new(),
            fan_out: 0,
            calls: Vec::new(),
            is_result: false,
            is_delivered: false,
            is_forwarded: false,
            is_late: false,
        }
    }

    #[inline]
    fn record(&mut self, extent: RunExtent<'a>) -> Result<(), Stop> {
        match (extent, self.attempt.input.past.window(&self.stage.id, self.record)) {
            (RunExtent::AfterTimer(result), _) => return self.after_timer(*result),
            (RunExtent::Whole, Some(span)) => return self.replayed(span).and_then(|result| self.after_timer(result)),
            (RunExtent::Whole, None) => {}
            (RunExtent::Until(end), None) => self.until = Some(end),
            // All steps of a replayed result come after the last call.
            (RunExtent::Until(_), Some(_)) => return Ok(()),
        }
        let tombstones = if self.record.value.is_none() { self.stage.source.tombstones } else { Tombstones::Process };
        if tombstones == Tombstones::Drop || self.lacks_object()? {
            return Ok(());
        }
        if tombstones != Tombstones::Process {
            return self.tombstone(tombstones);
        }
        let draft = self.decode(Extent::Read)?;
        self.show_source(&draft)?;
        self.identify(&draft)?;
        self.take_up_names(None)?;
        self.steps(0, draft)
    }

    #[inline(always)]
    fn decode(&mut self, extent: Extent) -> Result<Draft<'a>, Stop> {
        if let Some(source) = &self.stage.source.repartition {
            return self.take_up(source, extent);
        }
        let Record { key, value, headers, .. } = self.whole_record()?;
        let key = self.read(key, headers, &self.codecs.key, Extent::All)?;
        Ok(Draft { key, value: self.read(value, headers, &self.codecs.value, extent)?, headers, deleted: false })
    }

    #[inline(always)]
    fn read(
        &self,
        bytes: Option<&'a [u8]>,
        headers: &[Header<'a>],
        codec: &'a Arc<Codec>,
        extent: Extent,
    ) -> Result<Part<'a>, Stop> {
        let (Some(bytes), Context { catalog, arena, .. }) = (bytes, self.context) else { return Ok(Part(None)) };
        let decoded = if extent == Extent::Read && codec.layout == Layout::Plain(Format::Json) {
            Decoded::of_json(bytes, &mut self.attempt.task.shortcuts.decoder.borrow_mut(), arena)
        } else {
            codec.decode(bytes, headers, catalog, arena)
        };
        let failed = |error| Fault::of_codec(error, format_args!("decode the {}", codec.side.name())).at("from");
        decoded.map(|decoded| Part(Some(decoded))).map_err(failed)
    }

    #[inline]
    fn show_source(&mut self, draft: &Draft<'a>) -> Result<(), Stop> {
        if let Some(slot) = self.stage.names.meta {
            self.frame.set(slot, views::meta(self.attempt, self.carried.as_ref(), self.context.arena));
        }
        self.show_headers(draft).map_err(|fault| fault.at("from"))
    }

    #[inline]
    fn show(&mut self, draft: &Draft<'a>) {
        self.frame.set(self.stage.names.value, draft.value.value());
        self.frame.set(self.stage.names.key, draft.key.value());
    }

    fn steps(&mut self, first: usize, mut draft: Draft<'a>) -> Result<(), Stop> {
        let steps = &self.stage.steps[first..self.until.unwrap_or(self.stage.steps.len())];
        for (at, step) in (first..).zip(steps) {
            if step.changes.value && draft.deleted {
                continue;
            }
            // An earlier element is still to come this way, and this one must see what that one writes.
            if step.state_prefix.is_some() && self.calls.iter().any(|call| call.request.step <= at) {
                return Ok(());
            }
            self.show(&draft);
            self.at = at;
            if at + 1 == self.stage.steps.len()
                && self.until.is_none()
                && let Some(writer) = &self.attempt.task.shortcuts.last_map
            {
                return self.write_last_map(step, writer, &draft);
            }
            match step.step.apply(&mut draft, self).map_err(|fault| self.blame(step, fault))? {
                Flow::On if step.changes.headers => self.show_headers(&draft).map_err(|fault| fault.at(&step.label))?,
                Flow::On => {}
                Flow::Ends => return Ok(()),
                Flow::Stored => {
                    self.is_forwarded = true;
                    return Ok(());
                }
                Flow::Each(items) => return self.each(at, items, draft),
                Flow::Results(results) => return self.each_result(at, results, draft),
                flow @ (Flow::Kept | Flow::Late) => {
                    (self.is_delivered, self.is_late) = (true, self.is_late || matches!(flow, Flow::Late));
                    return Ok(());
                }
            }
        }
        self.is_delivered = true;
        if self.until.is_some() {
            Ok(())
        } else {
            self.route(&draft).map_err(|fault| fault.at(self.stage.exit_label()))
        }
    }

    #[inline]
    fn outgoing(&mut self) -> Option<&mut Outgoing> {
        self.handles.as_mut()?.outgoing.as_deref_mut()
    }

    #[cold]
    fn blame(&self, step: &StageStep, fault: Fault) -> Stop {
        let is_repeatable = |(place, _): &(usize, _)| self.stage.service(*place).is_repeatable();
        match fault {
            Fault::Transient(cause) if !self.attempt.answers.keys().all(is_repeatable) => {
                let message = format_args!("{cause}; a tier would repeat a call that is not idempotent");
                Stop::Failed(Failure::new(Class::Spent, &step.label, message))
            }
            fault => fault.at(&step.label),
        }
    }

    /// Sends each item through the steps after `at`.
    fn each(&mut self, at: usize, items: &[Value<'a>], draft: Draft<'a>) -> Result<(), Stop> {
        self.count_fan_out(items.len()).map_err(|fault| fault.at(&self.stage.steps[at].label))?;
        let depth = self.path.len();
        let headers = self.stage.names.headers.map(|slot| (slot, self.frame.get(slot)));
        for (item, number) in items.iter().zip(0u32..) {
            if let Some((slot, view)) = headers {
                self.frame.set(slot, view);
            }
            let mut element = draft;
            element.value.change(*item);
            self.path.extend(number.to_be_bytes());
            self.steps(at + 1, element).map_err(|stop| match stop {
                Stop::Failed(it) => Stop::Failed(it.reworded(format!("element {number}: {}", it.message()))),
                blocked => blocked,
            })?;
            self.path.truncate(depth);
        }
        Ok(())
    }
}
