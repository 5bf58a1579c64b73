//! Which dead letters an operator means.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::dead_letter::{DeadLetter, DeadLetterId};
use super::original::Originals;
use super::summary::CauseKey;
use crate::base::record::now_ms;
use crate::base::value::{Entry, Timestamp, Value};
use crate::expr::{Frame, Program, Scope, Slot};
use crate::stored::headers;

const LETTER_FIELDS: [&str; 10] =
    ["class", "step", "message", "attempts", "replays", "failedAt", "topic", "partition", "offset", "group"];

/// A dead letter must meet all that is given.
#[derive(Default)]
pub struct DeadLetterFilter {
    /// Milliseconds since the epoch.
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// A cause's id, or text in it.
    pub cause: Option<String>,
    pub key: Option<String>,
    pub condition: Option<Condition>,
    pub ids: Vec<DeadLetterId>,
    /// Closed dead letters too.
    pub all: bool,
}

/// An expression over `value`, `key`, `headers` and `letter`.
pub struct Condition {
    program: Program,
    slots: [Slot; 4],
    slot_count: usize,
}

impl Condition {
    pub fn compile(source: &str, env: Arc<BTreeMap<String, String>>) -> Result<Condition, String> {
        let mut scope = Scope::new(env);
        let [value, key, headers] = ["value", "key", "headers"].map(|name| scope.declare(name));
        let slots = [value, key, headers, scope.declare_with_fields("letter", &LETTER_FIELDS)];
        let program = scope
            .compile(source)
            .map_err(|errors| Vec::from_iter(errors.into_iter().map(|it| it.message)).join("; "))?;
        Ok(Condition { program, slots, slot_count: scope.slot_count() })
    }
}

/// A filter during one pass.
pub(super) struct FilterPass<'f> {
    filter: &'f DeadLetterFilter,
    ids: BTreeSet<&'f DeadLetterId>,
    cause: Option<String>,
    /// How many dead letters the condition could not judge, and why not the first.
    unjudged: Option<(u64, String)>,
}

impl DeadLetterFilter {
    pub(super) fn pass(&self) -> FilterPass<'_> {
        let cause = self.cause.as_deref().map(str::to_lowercase);
        FilterPass { filter: self, ids: self.ids.iter().collect(), cause, unjudged: None }
    }
}

impl FilterPass<'_> {
    pub fn passes(&mut self, letter: &DeadLetter<'_>, originals: &mut Originals<'_>) -> anyhow::Result<bool> {
        let (filter, time) = (self.filter, letter.failed_at());
        let passes = filter.since.is_none_or(|since| time >= since)
            && filter.until.is_none_or(|until| time < until)
            && (self.ids.is_empty() || self.ids.contains(&letter.id()))
            && self.cause.as_deref().is_none_or(|cause| has_cause(letter, cause));
        if !passes || !filter.key.as_deref().map_or(Ok(true), |key| has_key(letter, key, originals))? {
            return Ok(false);
        }
        let Some(condition) = &filter.condition else { return Ok(true) };
        Ok(meets(letter, condition, originals)?.unwrap_or_else(|why| {
            self.unjudged.get_or_insert((0, why)).0 += 1;
            false
        }))
    }

    /// A mistyped field must not look like an empty result.
    pub fn report(&self) {
        if let Some((letters, first)) = &self.unjudged {
            tracing::warn!(letters, first, "the condition has no answer for some dead letters, which are left out");
        }
    }
}

fn has_cause(letter: &DeadLetter<'_>, wanted: &str) -> bool {
    let cause = CauseKey::of(letter);
    let parts = [letter.kind.name(), letter.class, letter.step, &letter.message, &cause.message];
    cause.id() == wanted || parts.iter().any(|part| part.to_lowercase().contains(wanted))
}

fn has_key(letter: &DeadLetter<'_>, wanted: &str, originals: &mut Originals<'_>) -> anyhow::Result<bool> {
    let (codec, stored) = (&originals.dlt.codecs(letter.origin.map(|origin| origin.topic)).key, letter.stored);
    Ok(originals.translator.has_key(codec, stored, wanted)?)
}

fn meets(
    letter: &DeadLetter<'_>,
    condition: &Condition,
    originals: &mut Originals<'_>,
) -> anyhow::Result<Result<bool, String>> {
    let record = originals.of(letter)?.unwrap_or_else(|_| originals.without_value(letter));
    let (codecs, headers) = (originals.dlt.codecs(record.topic.as_deref()), Vec::from_iter(record.headers()));
    let parts = [(&codecs.value, record.value.as_deref()), (&codecs.key, record.key.as_deref())];
    Ok(originals.translator.decoded(parts, &headers, |decoded, arena| {
        let mut frame = Frame::new(arena, condition.slot_count, now_ms());
        let [value, key] = [0, 1].map(|side| decoded[side].or(parts[side].1.map(Value::text)).unwrap_or(Value::Null));
        let names = headers.iter().filter_map(|header| {
            Some(Entry::field(str::from_utf8(header.name).ok()?, header.value.map_or(Value::Null, Value::text)))
        });
        let facts = LETTER_FIELDS.into_iter().zip(facts(letter)).map(|(name, value)| Entry::field(name, value));
        let [headers, facts] = [Vec::from_iter(names), Vec::from_iter(facts)]
            .map(|entries| Value::map(arena, arena.alloc_slice_copy(&entries)));
        condition.slots.into_iter().zip([value, key, headers, facts]).for_each(|(slot, value)| frame.set(slot, value));
        condition.program.test(&mut frame).map_err(|error| error.to_string())
    })?)
}

fn facts<'a>(letter: &'a DeadLetter<'a>) -> [Value<'a>; 10] {
    let of_origin =
        |part: fn(super::dead_letter::SourcePosition<'a>) -> Value<'a>| letter.origin.map_or(Value::Null, part);
    [
        Value::String(letter.class),
        Value::String(letter.step),
        Value::String(&letter.message),
        Value::Int(letter.stamp.count(headers::ATTEMPT).unwrap_or(0).into()),
        Value::Int(letter.stamp.replays().into()),
        Timestamp::from_millis(letter.failed_at()).map_or(Value::Null, Value::Timestamp),
        of_origin(|origin| Value::String(origin.topic)),
        of_origin(|origin| Value::Int(origin.partition.into())),
        of_origin(|origin| Value::Int(origin.offset)),
        letter.group.map_or(Value::Null, Value::String),
    ]
}
