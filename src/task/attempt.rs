//! One attempt at one record: decode, run the steps, route, encode.

use bumpalo::collections::Vec as ArenaVec;

use super::draft::{self, Draft, Part};
use super::effects::{Address, Effects, Mark};
use super::{Context, Failure, Outcome, edit};
use crate::expr::{EvalError, Frame, Program};
use crate::format::Format;
use crate::limits;
use crate::plan::{Action, Emit, Path, Stage, Step, Target, Template, Tombstones};
use crate::record::{Partition, Record};
use crate::value::{Entry, Map, Origin, Value};

/// After a failure, `effects` may hold some outputs: the caller rolls them back.
#[inline]
pub fn run<'a>(
    stage: &'a Stage,
    source: &'a Partition,
    record: &Record<'a>,
    context: Context<'a>,
    effects: &mut Effects,
) -> Result<Outcome, Failure> {
    let tombstones = if record.value.is_none() { stage.source.tombstones } else { Tombstones::Process };
    match tombstones {
        Tombstones::Drop => return Ok(Outcome::Filtered),
        Tombstones::Invalid(why) => {
            let message = format!("it is a tombstone, and {why}; set `from.tombstones` to pass, drop or process");
            return Err(Failure::invalid("from", message));
        }
        Tombstones::Pass | Tombstones::Process => {}
    }
    let read = |what, bytes, format| {
        Part::read(bytes, format, context.arena)
            .map_err(|error| Failure::invalid("from", format_args!("cannot decode the {what}: {error}")))
    };
    let draft = Draft {
        key: read("key", record.key, stage.source.formats.key)?,
        value: read("value", record.value, stage.source.formats.value)?,
        headers: record.headers,
        deleted: false,
    };
    let mut attempt = Attempt {
        stage,
        context,
        frame: Frame::new(context.arena, stage.names.slot_count, context.now_ms),
        timestamp: record.timestamp,
        start: effects.mark(),
        effects,
        exploded: 0,
        outcome: Outcome::Filtered,
    };
    if tombstones == Tombstones::Pass {
        return attempt.send_everywhere(&draft);
    }
    if let Some(slot) = stage.names.meta {
        attempt.frame.set(slot, draft::meta_view(source, record, context.arena));
    }
    attempt.show_headers(&draft).map_err(|error| Failure::invalid("from", error))?;
    attempt.steps(&stage.steps, draft)?;
    Ok(attempt.outcome)
}

struct Attempt<'a, 'e> {
    stage: &'a Stage,
    context: Context<'a>,
    frame: Frame<'a>,
    timestamp: Option<i64>,
    effects: &'e mut Effects,
    start: Mark,
    exploded: usize,
    outcome: Outcome,
}

/// What a step does with a record.
enum Flow<'a> {
    On,
    Filtered,
    Exploded(&'a [Value<'a>]),
}

/// A cause, before it is known which step to blame.
struct Fault(String);

impl<E: std::error::Error> From<E> for Fault {
    #[cold]
    fn from(error: E) -> Self {
        Fault(error.to_string())
    }
}

impl<'a> Attempt<'a, '_> {
    fn steps(&mut self, steps: &'a [Step], mut draft: Draft<'a>) -> Result<(), Failure> {
        for (at, step) in steps.iter().enumerate() {
            self.show(&draft);
            match self.step(&step.action, &mut draft).map_err(|fault| Failure::invalid(&step.label, fault.0))? {
                Flow::On => {}
                Flow::Filtered => return Ok(()),
                Flow::Exploded(items) => return self.each(items, &steps[at + 1..], draft),
            }
        }
        self.outcome = Outcome::Delivered;
        self.route(&draft).map_err(|fault| Failure::invalid("to", fault.0))
    }

    fn each(&mut self, items: &[Value<'a>], steps: &'a [Step], draft: Draft<'a>) -> Result<(), Failure> {
        let headers = self.stage.names.headers.map(|slot| (slot, self.frame.get(slot)));
        for (at, item) in items.iter().enumerate() {
            if let Some((slot, view)) = headers {
                self.frame.set(slot, view);
            }
            self.steps(steps, Draft { value: Part::changed(*item), ..draft })
                .map_err(|failure| Failure::invalid(failure.step(), format!("element {at}: {}", failure.message())))?;
        }
        Ok(())
    }

    #[inline]
    fn step(&mut self, action: &'a Action, draft: &mut Draft<'a>) -> Result<Flow<'a>, Fault> {
        match action {
            Action::Map(_) | Action::Set(_) | Action::Remove(_) | Action::Explode(_) | Action::Tombstone(_)
                if draft.deleted => {}
            Action::Filter(condition) => {
                return Ok(if condition.test(&mut self.frame)? { Flow::On } else { Flow::Filtered });
            }
            Action::Require { that, message } => {
                if !that.test(&mut self.frame)? {
                    return Err(Fault(message.clone()));
                }
            }
            Action::Let(names) => {
                for (slot, template) in names {
                    let value = self.build(template)?;
                    self.frame.set(*slot, value);
                }
            }
            Action::Map(template) => draft.value = self.whole_value(template)?,
            // Expressions see the edits only from the next step on, so that two fields can swap.
            Action::Set(fields) => {
                for (path, template) in fields {
                    let new = self.build(template)?.present();
                    self.edit(draft, path, new)?;
                }
            }
            Action::Remove(paths) => paths.iter().try_for_each(|path| self.edit(draft, path, None))?,
            Action::Key(template) => draft.key = Part::changed_key(self.build(template)?),
            Action::Headers(changes) => self.change_headers(changes, draft)?,
            Action::Tombstone(condition) => draft.deleted = condition.test(&mut self.frame)?,
            Action::Explode(template) => return self.explode(template).map(Flow::Exploded),
            Action::Emit(emit) => self.emit(emit, *draft)?,
        }
        Ok(Flow::On)
    }

    #[inline]
    fn show(&mut self, draft: &Draft<'a>) {
        self.frame.set(self.stage.names.value, draft.value.decoded);
        self.frame.set(self.stage.names.key, draft.key.decoded);
    }

    #[inline]
    fn show_headers(&mut self, draft: &Draft<'a>) -> Result<(), EvalError> {
        if let Some(slot) = self.stage.names.headers {
            self.frame.charge(draft.headers.len() as u64, draft.headers.len() * size_of::<Entry>())?;
            self.frame.set(slot, draft::headers_view(draft.headers, self.context.arena));
        }
        Ok(())
    }

    fn build(&mut self, template: &'a Template) -> Result<Value<'a>, EvalError> {
        let arena = self.context.arena;
        match template {
            Template::Expression(program) => program.eval(&mut self.frame),
            Template::Fields(fields) => {
                self.frame.charge(1, fields.len() * size_of::<Entry>())?;
                let mut entries = ArenaVec::with_capacity_in(fields.len(), arena);
                for (name, template) in fields {
                    if let Some(value) = self.build(template)?.present() {
                        entries.push(Entry::field(name, value));
                    }
                }
                Ok(Value::Map(arena.alloc(Map::of_distinct(arena, entries.into_bump_slice(), Origin::Built))))
            }
            Template::Items(templates) => {
                self.frame.charge(1, templates.len() * size_of::<Value>())?;
                let mut items = ArenaVec::with_capacity_in(templates.len(), arena);
                for template in templates {
                    items.extend(self.build(template)?.present());
                }
                Ok(Value::list(arena, items.into_bump_slice()))
            }
        }
    }

    fn whole_value(&mut self, template: &'a Template) -> Result<Part<'a>, Fault> {
        let value = self.build(template)?.present();
        value.map(Part::changed).ok_or_else(|| Fault("the value is an empty optional; use `orValue`".into()))
    }

    fn edit(&mut self, draft: &mut Draft<'a>, path: &'a Path, new: Option<Value<'a>>) -> Result<(), Fault> {
        let edited = edit::apply(draft.value.decoded, path, new, &mut self.frame);
        if let Some(value) = edited.map_err(|error| Fault(format!("cannot change {path}: {error}")))? {
            draft.value = Part::changed(value);
        }
        Ok(())
    }

    fn change_headers(&mut self, changes: &'a [(String, Program)], draft: &mut Draft<'a>) -> Result<(), Fault> {
        let arena = self.context.arena;
        self.frame.charge((draft.headers.len() * changes.len()) as u64, size_of_val(draft.headers))?;
        let mut headers = ArenaVec::with_capacity_in(draft.headers.len() + changes.len(), arena);
        headers.extend_from_slice_copy(draft.headers);
        let mut text = Vec::new();
        for (name, program) in changes {
            let value = match program.eval(&mut self.frame)?.present() {
                None | Some(Value::Null) => None,
                Some(value) => {
                    text.clear();
                    Format::Text.encode(value, &mut text).map_err(|error| Fault(format!("header {name}: {error}")))?;
                    self.frame.charge(1, text.len())?;
                    Some(&*arena.alloc_slice_copy(&text))
                }
            };
            draft::put_header(&mut headers, name, value);
        }
        draft.headers = headers.into_bump_slice();
        Ok(self.show_headers(draft)?)
    }

    fn explode(&mut self, template: &'a Template) -> Result<&'a [Value<'a>], Fault> {
        let items = match self.build(template)?.present() {
            Some(Value::List(list)) => list.items,
            None => &[],
            Some(other) => return Err(Fault(format!("expected a list, found {}", other.type_name()))),
        };
        self.exploded += items.len();
        if self.exploded > limits::FAN_OUT {
            return Err(Fault(format!("it makes more than the limit of {} records", limits::FAN_OUT)));
        }
        Ok(items)
    }

    fn emit(&mut self, emit: &'a Emit, mut draft: Draft<'a>) -> Result<(), Fault> {
        if !self.holds(emit.when.as_ref())? {
            return Ok(());
        }
        if let Some(key) = &emit.key {
            draft.key = Part::changed_key(self.build(key)?);
        }
        if let Some(value) = &emit.value {
            (draft.value, draft.deleted) = (self.whole_value(value)?, false);
        }
        self.send(&emit.target, &draft)
    }

    #[inline]
    fn holds(&mut self, condition: Option<&'a Program>) -> Result<bool, EvalError> {
        condition.map_or(Ok(true), |condition| condition.test(&mut self.frame))
    }

    #[inline]
    fn route(&mut self, draft: &Draft<'a>) -> Result<(), Fault> {
        self.show(draft);
        for route in &self.stage.routes {
            if self.holds(route.when.as_ref())? {
                return self.send(&route.target, draft);
            }
        }
        if self.stage.routes.is_empty() {
            return Ok(());
        }
        Err(Fault("no route's `when` holds; end `to` with a route that has none, or `filter` first".into()))
    }

    fn send_everywhere(mut self, draft: &Draft<'a>) -> Result<Outcome, Failure> {
        let routes = &self.stage.routes;
        for (at, route) in routes.iter().enumerate() {
            if routes[..at].iter().all(|earlier| earlier.target.output != route.target.output) {
                self.send(&route.target, draft).map_err(|fault| Failure::invalid("to", fault.0))?;
            }
        }
        Ok(Outcome::Delivered)
    }

    fn send(&mut self, target: &Target, draft: &Draft<'a>) -> Result<(), Fault> {
        let topic = self.stage.topic(target.output);
        let mut write = |what, part: &Part<'a>, format| {
            part.write(format, self.effects)
                .map_err(|error| Fault(format!("cannot encode the {what} for {topic}: {error}")))
        };
        let key = write("key", &draft.key, target.formats.key)?;
        let value = write("value", if draft.deleted { &Part::NULL } else { &draft.value }, target.formats.value)?;
        let address = Address { output: target.output, partition: None, timestamp: self.timestamp };
        let written = self.effects.push(address, key, value, draft.headers.iter().copied());
        self.context.rules[target.output.0]
            .admit(&written, self.context.now_ms)
            .map_err(|objection| Fault(format!("cannot write to {topic}: {objection}")))?;
        if self.effects.size_since(self.start) > limits::OUTPUT_BYTES {
            return Err(Fault(format!("its outputs pass the limit of {} MiB", limits::OUTPUT_BYTES >> 20)));
        }
        Ok(())
    }
}
