//! The keys of the `state` step, and their reading.

use super::{Deadline, Expiry, KeyState};
use crate::plan::read::keying;
use crate::steps::emit::Emit;
use crate::steps::prelude::*;

pub static STATE: StepKind = StepKind::new("state", KeyShape::Section(&KEYS), "Keeps one value for each key", read);

static KEYS: Section = Section {
    name: "`state`",
    keys: &[
        required("next", KeyShape::Template, "The key's state after this record; null deletes it"),
        optional("into", KeyShape::Text, "Names the key's state before this record, which is null if it has none"),
        optional("expire", KeyShape::Section(&EXPIRE), "Deletes a state at a deadline, and can write an event then"),
        optional("name", KeyShape::Text, "Tells its state from another's (its number among the `state` steps)"),
        timing::TIME,
        timing::GRACE,
        timing::IDLE,
        timing::MAX_AHEAD,
        keying::ACCEPT_EDIT,
    ],
};

static EXPIRE: Section = Section {
    name: "`expire`",
    keys: &[
        optional("after", KeyShape::Text, "How long after the key's last record, in event time"),
        optional("at", KeyShape::Expression, "The deadline, from `state` and `key`; null is none"),
        optional("topic", KeyShape::Text, "The topic for the event"),
        optional("when", KeyShape::Expression, "Writes the event only if true"),
        optional("key", KeyShape::Template, "The event's key (the state's)"),
        optional("value", KeyShape::Template, "The event's value (the state)"),
        TARGET_FORMAT,
        TARGET_KEY_FORMAT,
        TARGET_SCHEMA,
        TARGET_KEY_SCHEMA,
        MESSAGE,
        KEY_MESSAGE,
        FRAMING,
        SUBJECT,
        REGISTER,
        UNKNOWN,
    ],
};

fn read(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, node: &Node) -> Option<Box<dyn Step>> {
    let fields = reader.section(node, &KEYS)?;
    let name = stage.step_id(reader, "state", "name", &fields, node);
    let (time, timing) = timing::read(reader, &mut stage.scope, &fields);
    let keying = keying::read(reader, stage, &fields, &timing.reads, None);
    let into = fields.get("into").and_then(|node| reader.new_name(node)).map(|name| stage.scope.declare(name));
    // An earlier version of the file may have stored other fields, so nothing is assumed of them.
    into.inspect(|&slot| stage.scope.set_shape(slot, Shape::json()));
    let next = fields.get("next").and_then(|node| template(reader, &mut stage.scope, node));
    let expiry = fields.get("expire").map(|node| expiry(reader, stage, node));
    if let Some(node) = fields.get("idle").filter(|_| expiry.is_none()) {
        reader.note(node, "without `expire`, nothing waits for the clock", "add `expire`, or remove this");
    }
    let expiry = expiry.map_or(Some(None), |expiry| expiry.map(Some))?;
    let span = timing.grace + if let Some(Expiry { deadline: Deadline::After(span), .. }) = expiry { span } else { 0 };
    let timing = Timing {
        closes: expiry.is_some(),
        idle: timing.idle.or(Some(timing::USUAL_IDLE_MS)),
        span: ResultSpan { before_timer: span, overlap: span },
        timer_outputs: expiry.iter().flat_map(|expiry| &expiry.event).map(|event| event.target.output).collect(),
        // The words are stored, and keep a step that an edit has put in its place from taking its keys.
        outline: if name == "1" { "state".to_owned() } else { format!("state {name}") },
        keying: Some(keying),
        ..timing
    };
    Some(Box::new(KeyState { name, time, timing, into, next: next?, expiry }))
}

fn expiry(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, node: &Node) -> Option<Expiry> {
    let fields = reader.section(node, &EXPIRE)?;
    // The state takes the place of the value, which no record gives at a deadline.
    let mut scope = Scope::new(Arc::clone(&reader.env));
    let slots = ["state", "key"].map(|name| scope.declare(name));
    scope.set_shape(slots[0], Shape::json());
    scope.set_shape(slots[1], stage.scope.shape(stage.key).clone());
    scope.absent = Some(("value", "no record comes at a deadline; write `state`, which is what `next` has stored"));
    scope.patterns = reader.patterns.clone();
    let own_scope = std::mem::replace(&mut stage.scope, scope);
    let deadline = match (fields.get("after"), fields.get("at")) {
        (after @ Some(_), None) => timing::span(reader, after, 1).map(Deadline::After),
        (None, Some(at)) => expression(reader, &mut stage.scope, at).map(Deadline::At),
        (Some(_), Some(at)) => reader.refuse(at, "`expire` has both `after` and `at`", "remove one of them"),
        (None, None) => reader.refuse(node, "`expire` needs either `after` or `at`", "write `after: 1h` below it"),
    };
    let event = fields.get("topic").map(|_| Emit::read(reader, stage, &fields));
    for (name, node) in fields.0.iter().filter(|(name, _)| event.is_none() && !["after", "at"].contains(name)) {
        reader.note(node, format!("`{name}` is for the event, which has no `topic`"), "add `topic`, or remove this");
    }
    let slot_count = std::mem::replace(&mut stage.scope, own_scope).slot_count();
    Some(Expiry { deadline: deadline?, event: event.map_or(Some(None), |event| event.map(Some))?, slots, slot_count })
}
