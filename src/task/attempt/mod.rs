//! One attempt at one record: decode, run the steps, route, encode.
//!
//! An attempt never waits for a call. It says which calls it lacks the answers to, and is run again from the start
//! once they are there.

mod aggregate;
mod claim_check;
mod compensation;
mod http;
mod identity;
mod library;
mod lookup;
mod output;
mod postgres;
mod tombstone;
mod trace;
mod views;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use aggregate::{WindowResult, finish};
pub use compensation::compensate;
pub use http::decode_body;
pub use identity::{event_id, partition_in_marks};
pub use lookup::SeenRows;

use super::aggregate::{Update, WindowSummary};
use super::effects::{Effects, Mark};
use super::failure::{Fault, Stop};
use super::{Context, Memory, TaskId};
use crate::base::limits;
use crate::base::record::{Header, Record};
use crate::base::value::{Entry, Value};
use crate::call::{Ask, CallRequest, HttpResponse};
use crate::expr::{EvalError, Frame};
use crate::format::codec::{Codec, Codecs};
use crate::plan::{Action, Draft, Next, Operator, Part, Role, Stage, Tombstones};
use crate::store::Changes;
use crate::stored::digest::{Digest, ElementPath};
use crate::stored::headers::Past;

/// By place, and then by element or by an object's checksum.
pub type Answers = BTreeMap<(usize, ElementPath), HttpResponse>;

pub struct Call {
    pub path: ElementPath,
    pub request: CallRequest,
}

/// Which attempt this is. Each run of it is given the same.
#[derive(Clone, Copy)]
pub struct Occasion<'a> {
    pub home: &'a TaskId,
    pub record: &'a Record<'a>,
    /// From 1.
    pub number: u32,
    pub past: Past,
    pub answers: &'a Answers,
    /// What expressions and `dedupe` take for the time.
    pub now_ms: i64,
}

/// What the steps read and leave besides effects.
pub struct Means<'m> {
    pub memory: Option<&'m mut Memory>,
    /// The ids that the record has claimed.
    pub owned: &'m mut Vec<Digest>,
    /// `None` if the attempt is not run again once it has made a call.
    pub seen: Option<&'m mut SeenRows>,
    /// Only the steps before this one are run, and nothing is routed.
    pub until: Option<usize>,
}

pub enum Attempted {
    Delivered,
    Filtered,
    Late,
    /// In the order in which to make them.
    Lacks(Vec<Call>),
}

/// Unless it is delivered, filtered or late, `effects` may hold some outputs: the caller rolls them back.
#[inline]
pub fn run<'a, 'e>(
    occasion: Occasion<'a>,
    mut means: Means<'e>,
    context: Context<'a>,
    effects: &'e mut Effects,
) -> Result<Attempted, Stop> {
    if let Some(span) = occasion.past.window(&occasion.home.stage.id, occasion.record) {
        // All of its steps come after the last call.
        return if means.until.is_some() {
            Ok(Attempted::Delivered)
        } else {
            finish(aggregate::replayed(span, occasion, &mut means, context)?, occasion, means, context, effects)
        };
    }
    let stage = &*occasion.home.stage;
    let tombstones = if occasion.record.value.is_none() { stage.source.tombstones } else { Tombstones::Process };
    if tombstones == Tombstones::Drop {
        return Ok(Attempted::Filtered);
    }
    let mut attempt = Attempt::new(occasion, Some(means), context, effects);
    if attempt.lacks_object()? {
        return Ok(Attempted::Lacks(attempt.calls));
    }
    if tombstones != Tombstones::Process {
        return attempt.tombstone(tombstones);
    }
    let draft = attempt.decode()?;
    attempt.show_source(&draft)?;
    attempt.identify(&draft)?;
    attempt.steps(0, draft)?;
    Ok(attempt.end())
}

struct Attempt<'a, 'e> {
    occasion: Occasion<'a>,
    stage: &'a Stage,
    /// The source's.
    codecs: &'a Codecs,
    context: Context<'a>,
    /// `None` where no step is run.
    means: Option<Means<'e>>,
    frame: Frame<'a>,
    effects: &'e mut Effects,
    start: Mark,
    timestamp: Option<i64>,
    event_id: Option<&'a [u8]>,
    path: ElementPath,
    exploded: usize,
    /// By this run's steps in Rust. The task's state gets it only from the run that settles the record.
    written: Option<Changes>,
    calls: Vec<Call>,
    delivered: bool,
    update: Option<Update>,
}

/// What a step does with a record.
enum Flow<'a> {
    On,
    /// It is filtered out, or waits for a call.
    Ends,
    Exploded(&'a [Value<'a>]),
    /// It goes on as what its windows now hold.
    Aggregated(&'a [WindowSummary<'a>]),
}

impl<'a, 'e> Attempt<'a, 'e> {
    #[inline]
    fn new(occasion: Occasion<'a>, means: Option<Means<'e>>, context: Context<'a>, effects: &'e mut Effects) -> Self {
        let stage = &*occasion.home.stage;
        Attempt {
            occasion,
            stage,
            codecs: &occasion.home.topic().codecs,
            context,
            means,
            frame: Frame::new(context.arena, stage.names.slot_count, occasion.now_ms),
            start: effects.mark(),
            effects,
            timestamp: occasion.record.timestamp,
            event_id: None,
            path: ElementPath::new(),
            exploded: 0,
            written: None,
            calls: Vec::new(),
            delivered: false,
            update: None,
        }
    }

    /// Every step has run, or some wait for calls. In the first case, what it has staged takes effect.
    #[inline]
    fn end(mut self) -> Attempted {
        if !self.calls.is_empty() {
            return Attempted::Lacks(self.calls);
        }
        self.keep_written();
        if let Some((update, memory)) = self.update.zip(self.means.and_then(|means| means.memory)) {
            let is_late = update.is_late;
            memory.windows.as_mut().expect("they have made it").apply(&mut memory.state, update, self.context.now_ms);
            if is_late {
                return Attempted::Late;
            }
        }
        if self.delivered { Attempted::Delivered } else { Attempted::Filtered }
    }

    #[inline(always)]
    fn decode(&self) -> Result<Draft<'a>, Stop> {
        let Record { key, value, headers, .. } = self.whole_record()?;
        let (key, value) = (self.read(key, headers, &self.codecs.key)?, self.read(value, headers, &self.codecs.value)?);
        Ok(Draft { key, value, headers, deleted: false })
    }

    #[inline(always)]
    fn read(&self, bytes: Option<&'a [u8]>, headers: &[Header<'a>], codec: &'a Arc<Codec>) -> Result<Part<'a>, Stop> {
        let decoded = bytes.map(|bytes| codec.decode(bytes, headers, self.context.catalog, self.context.arena));
        let failed = |error| Fault::of_codec(error, format_args!("decode the {}", codec.side.name())).at("from");
        decoded.transpose().map(Part).map_err(failed)
    }

    #[inline]
    fn show_source(&mut self, draft: &Draft<'a>) -> Result<(), Stop> {
        if let Some(slot) = self.stage.names.meta {
            self.frame.set(slot, views::meta(self.occasion, self.context.arena));
        }
        self.show_headers(draft).map_err(|error| Fault::from(error).at("from"))
    }

    fn steps(&mut self, first: usize, mut draft: Draft<'a>) -> Result<(), Stop> {
        let until = self.means.as_ref().and_then(|means| means.until);
        let steps = &self.stage.steps[first..until.unwrap_or(self.stage.steps.len())];
        for (at, step) in (first..).zip(steps) {
            self.show(&draft);
            match self.step(at, &step.action, &mut draft).map_err(|fault| fault.at(&step.label))? {
                Flow::On => {}
                Flow::Ends => return Ok(()),
                Flow::Exploded(items) => return self.each(items, at + 1, draft),
                Flow::Aggregated(summaries) => return self.each_update(at, summaries, draft),
            }
        }
        self.delivered = true;
        if until.is_some() { Ok(()) } else { self.route(&draft).map_err(|fault| fault.at("to")) }
    }

    fn each(&mut self, items: &[Value<'a>], first: usize, draft: Draft<'a>) -> Result<(), Stop> {
        let depth = self.path.len();
        let headers = self.stage.names.headers.map(|slot| (slot, self.frame.get(slot)));
        for (at, item) in items.iter().enumerate() {
            if let Some((slot, view)) = headers {
                self.frame.set(slot, view);
            }
            let mut element = draft;
            element.value.change(*item);
            self.path.extend((at as u32).to_be_bytes());
            self.steps(first, element).map_err(|stop| match stop {
                Stop::Failed(failure) => Stop::Failed(failure.reworded(format!("element {at}: {}", failure.message()))),
                blocked => blocked,
            })?;
            self.path.truncate(depth);
        }
        Ok(())
    }

    #[inline]
    fn step(&mut self, at: usize, action: &'a Action, draft: &mut Draft<'a>) -> Result<Flow<'a>, Fault> {
        match action {
            Action::Operator(role, operator) => self.operate(*role, &**operator, draft),
            Action::Use(step) => self.use_step(at, step, draft),
            Action::Emit(emit) => self.emit(emit, *draft).map(|()| Flow::On),
            Action::Aggregate(aggregate) => self.aggregate(aggregate, draft),
            Action::Dedupe(dedupe) => self.dedupe(dedupe),
            Action::Lookup(lookup) => self.lookup(lookup, draft),
            Action::Http(http) => self.http(at, http),
            Action::Postgres(postgres) => self.postgres(at, postgres),
        }
    }

    #[inline]
    fn operate(&mut self, role: Role, operator: &'a dyn Operator, draft: &mut Draft<'a>) -> Result<Flow<'a>, Fault> {
        if role == Role::ChangesValue && draft.deleted {
            return Ok(Flow::On);
        }
        let next = operator.apply(draft, &mut self.frame)?;
        if role == Role::ChangesHeaders {
            self.show_headers(draft)?;
        }
        match next {
            Next::On => Ok(Flow::On),
            Next::Filtered => Ok(Flow::Ends),
            Next::Each(items) => self.counted(items).map(Flow::Exploded),
        }
    }

    /// To the call that this element makes at `step`.
    fn answer(&self, step: usize) -> Option<&'a HttpResponse> {
        self.occasion.answers.get(&(step, self.path.clone()))
    }

    /// The element goes no further in this run.
    fn call(&mut self, step: usize, ask: Ask) -> Result<Flow<'a>, Fault> {
        let request = CallRequest { step, ask };
        self.frame.charge(1, request.size())?;
        self.calls.push(Call { path: self.path.clone(), request });
        Ok(Flow::Ends)
    }

    #[inline]
    fn show(&mut self, draft: &Draft<'a>) {
        self.frame.set(self.stage.names.value, draft.value.value());
        self.frame.set(self.stage.names.key, draft.key.value());
    }

    #[inline]
    fn show_headers(&mut self, draft: &Draft<'a>) -> Result<(), EvalError> {
        if let Some(slot) = self.stage.names.headers {
            self.frame.charge(draft.headers.len() as u64, draft.headers.len() * size_of::<Entry>())?;
            self.frame.set(slot, views::headers(draft.headers, self.context.arena));
        }
        Ok(())
    }

    /// Counts towards the record's fan-out.
    fn counted(&mut self, items: &'a [Value<'a>]) -> Result<&'a [Value<'a>], Fault> {
        self.exploded += items.len();
        if self.exploded > limits::FAN_OUT {
            return Err(Fault::Invalid(format!("it makes more than the limit of {} records", limits::FAN_OUT)));
        }
        Ok(items)
    }
}
