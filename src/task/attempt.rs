//! One attempt at one record: decode, run the steps, route, encode.

use std::sync::Arc;

use bumpalo::collections::Vec as ArenaVec;

use super::draft::{self, Draft, Part};
use super::effects::{Address, Effects, Mark, Span};
use super::failure::{Fault, Stop};
use super::{Context, Failure, Outcome, edit};
use crate::codec::{Codec, Codecs, Handling};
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
    codecs: &'a Codecs,
    source: &'a Partition,
    record: &Record<'a>,
    context: Context<'a>,
    effects: &mut Effects,
) -> Result<Outcome, Stop> {
    let tombstones = if record.value.is_none() { stage.source.tombstones } else { Tombstones::Process };
    match tombstones {
        Tombstones::Drop => return Ok(Outcome::Filtered),
        Tombstones::Invalid(why) => {
            let message = format!("it is a tombstone, and {why}; set `from.tombstones` to pass, drop or process");
            return Err(Fault::Invalid(message).at("from"));
        }
        Tombstones::Pass | Tombstones::Process => {}
    }
    let read = |bytes: Option<&'a [u8]>, codec: &'a Arc<Codec>| {
        let decoded =
            bytes.map(|bytes| codec.decode(bytes, record.headers, context.catalog, context.arena)).transpose();
        decoded
            .map(Part)
            .map_err(|error| Fault::of_codec(error, format_args!("decode the {}", codec.side.name())).at("from"))
    };
    let draft = Draft {
        key: read(record.key, &codecs.key)?,
        value: read(record.value, &codecs.value)?,
        headers: record.headers,
        deleted: false,
    };
    let mut attempt = Attempt {
        stage,
        codecs,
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
    attempt.show_headers(&draft).map_err(|error| Fault::from(error).at("from"))?;
    attempt.steps(&stage.steps, draft)?;
    Ok(attempt.outcome)
}

struct Attempt<'a, 'e> {
    stage: &'a Stage,
    /// The source's.
    codecs: &'a Codecs,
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

impl<'a> Attempt<'a, '_> {
    fn steps(&mut self, steps: &'a [Step], mut draft: Draft<'a>) -> Result<(), Stop> {
        for (at, step) in steps.iter().enumerate() {
            self.show(&draft);
            match self.step(&step.action, &mut draft).map_err(|fault| fault.at(&step.label))? {
                Flow::On => {}
                Flow::Filtered => return Ok(()),
                Flow::Exploded(items) => return self.each(items, &steps[at + 1..], draft),
            }
        }
        self.outcome = Outcome::Delivered;
        self.route(&draft).map_err(|fault| fault.at("to"))
    }

    fn each(&mut self, items: &[Value<'a>], steps: &'a [Step], draft: Draft<'a>) -> Result<(), Stop> {
        let headers = self.stage.names.headers.map(|slot| (slot, self.frame.get(slot)));
        for (at, item) in items.iter().enumerate() {
            if let Some((slot, view)) = headers {
                self.frame.set(slot, view);
            }
            let mut element = draft;
            element.value.change(*item);
            self.steps(steps, element).map_err(|stop| match stop {
                Stop::Failed(failure) => {
                    Stop::Failed(Failure::invalid(failure.step(), format!("element {at}: {}", failure.message())))
                }
                waits => waits,
            })?;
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
                    return Err(Fault::Invalid(message.clone()));
                }
            }
            Action::Let(names) => {
                for (slot, template) in names {
                    let value = self.build(template)?;
                    self.frame.set(*slot, value);
                }
            }
            Action::Map(template) => draft.value.change(self.whole_value(template)?),
            // Expressions see the edits only from the next step on, so that two fields can swap.
            Action::Set(fields) => {
                for (path, template) in fields {
                    let new = self.build(template)?.present();
                    self.edit(draft, path, new)?;
                }
            }
            Action::Remove(paths) => {
                // The writer's bytes may hold the field even though the reader's schema does not show it.
                if self.codecs.value.hides_fields() && draft.value.0.is_some() {
                    draft.value.change(draft.value.value());
                }
                paths.iter().try_for_each(|path| self.edit(draft, path, None))?;
            }
            Action::Key(template) => draft.key.change_key(self.build(template)?),
            Action::Headers(changes) => self.change_headers(changes, draft)?,
            Action::Tombstone(condition) => draft.deleted = condition.test(&mut self.frame)?,
            Action::Explode(template) => return self.explode(template).map(Flow::Exploded),
            Action::Emit(emit) => self.emit(emit, *draft)?,
            Action::Dedupe(_) | Action::Http(_) => unreachable!("the topology refuses these"),
        }
        Ok(Flow::On)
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

    fn whole_value(&mut self, template: &'a Template) -> Result<Value<'a>, Fault> {
        let value = self.build(template)?.present();
        value.ok_or_else(|| Fault::Invalid("the value is an empty optional; use `orValue`".into()))
    }

    fn edit(&mut self, draft: &mut Draft<'a>, path: &'a Path, new: Option<Value<'a>>) -> Result<(), Fault> {
        let edited = edit::apply(draft.value.value(), path, new, &mut self.frame);
        if let Some(value) = edited.map_err(|error| Fault::Invalid(format!("cannot change {path}: {error}")))? {
            draft.value.change(value);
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
                    Format::Text
                        .encode(value, &mut text)
                        .map_err(|error| Fault::Invalid(format!("header {name}: {error}")))?;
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
            Some(other) => return Err(Fault::Invalid(format!("expected a list, found {}", other.type_name()))),
        };
        self.exploded += items.len();
        if self.exploded > limits::FAN_OUT {
            return Err(Fault::Invalid(format!("it makes more than the limit of {} records", limits::FAN_OUT)));
        }
        Ok(items)
    }

    fn emit(&mut self, emit: &'a Emit, mut draft: Draft<'a>) -> Result<(), Fault> {
        if !self.holds(emit.when.as_ref())? {
            return Ok(());
        }
        // What an `emit` builds is not of the source's schema.
        if let Some(key) = &emit.key {
            draft.key = Part(None);
            draft.key.change_key(self.build(key)?);
        }
        if let Some(value) = &emit.value {
            (draft.value, draft.deleted) = (Part(None), false);
            draft.value.change(self.whole_value(value)?);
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
        Err(Fault::Invalid("no route's `when` holds; end `to` with a route that has none, or `filter` first".into()))
    }

    fn send_everywhere(mut self, draft: &Draft<'a>) -> Result<Outcome, Stop> {
        let routes = &self.stage.routes;
        for (at, route) in routes.iter().enumerate() {
            if routes[..at].iter().all(|earlier| earlier.target.output != route.target.output) {
                self.send(&route.target, draft).map_err(|fault| fault.at("to"))?;
            }
        }
        Ok(Outcome::Delivered)
    }

    fn send(&mut self, target: &Target, draft: &Draft<'a>) -> Result<(), Fault> {
        let topic = self.stage.topic(target.output);
        let (key, stale_key) = self.write(&draft.key, &self.codecs.key, &target.codecs.key)?;
        let value = if draft.deleted { &Part(None) } else { &draft.value };
        let (value, stale_value) = self.write(value, &self.codecs.value, &target.codecs.value)?;
        let headers =
            draft.headers.iter().copied().filter(|header| ![stale_key, stale_value].contains(&Some(header.name)));
        let address = Address { output: target.output, partition: None, timestamp: self.timestamp };
        let written = self.effects.push(address, key, value, headers);
        self.context.rules[target.output.0]
            .admit(&written, self.context.now_ms)
            .map_err(|objection| Fault::Invalid(format!("cannot write to {topic}: {objection}")))?;
        if self.effects.size_since(self.start) > limits::OUTPUT_BYTES {
            return Err(Fault::Invalid(format!("its outputs pass the limit of {} MiB", limits::OUTPUT_BYTES >> 20)));
        }
        Ok(())
    }

    /// Also gives the header that must go: readers would trust the schema that it names over the new prefix.
    #[inline]
    fn write(
        &mut self,
        part: &Part<'a>,
        source: &Codec,
        target: &Arc<Codec>,
    ) -> Result<(Span, Option<&'static [u8]>), Fault> {
        let Some(decoded) = &part.0 else { return Ok((Span::NULL, None)) };
        let written = self.effects.encode(|out| {
            target.encode(decoded, self.context.catalog, out).and_then(|handling| {
                target.refuse_loss(source, decoded)?;
                Ok(handling)
            })
        });
        let (span, handling) = written.map_err(|error| {
            Fault::of_codec(error, format_args!("encode the {} for {}", target.side.name(), target.topic))
        })?;
        let stale = handling == Handling::Encoded && (source.layout.is_framed() || target.layout.is_framed());
        Ok((span, stale.then(|| target.side.schema_header())))
    }
}
