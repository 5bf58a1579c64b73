//! What is kept of some records of one key. One record is a summary too, so adding it and merging two sessions are the same.

use bumpalo::Bump;

use super::lists::{self, Ranking};
use super::{Aggregate, AggregateFunction, Measure, Windowing, distinct};
use crate::base::limits;
use crate::base::record::is_plausible;
use crate::base::value::{Entry, Map, Origin, Timestamp, Value};
use crate::expr::{EvalError, Frame, fold};
use crate::plan::Fault;
use crate::stored::value as stored;

#[derive(Clone, Copy)]
pub struct WindowSummary<'a> {
    /// These bound its window. A session's bounds are the times of its first and last events.
    pub start: i64,
    pub end: i64,
    /// The latest of its events' times.
    pub newest: i64,
    /// Its last record has this offset in the source.
    pub offset: i64,
    pub key: &'a [u8],
    /// The header that named the key's schema, or empty.
    pub key_schema: &'a [u8],
    /// There is one for each of the aggregate's fields.
    pub partials: &'a [Partial<'a>],
}

#[derive(Clone, Copy)]
pub struct Partial<'a> {
    /// Null until it has had a value. For `countDistinct` it lists the window's sets, or counts a tree's `Last` marks.
    pub value: Value<'a>,
    /// How many values it has had; for `first` and `last`, the time of the one that it holds.
    pub number: i64,
}

impl<'a> Partial<'a> {
    pub const EMPTY: Partial<'static> = Partial { value: Value::Null, number: 0 };

    pub fn items(&self) -> &'a [Value<'a>] {
        if let Value::List(list) = self.value { list.items } else { &[] }
    }

    pub fn last_marks(&self) -> i64 {
        if let Value::Int(marks) = self.value { marks } else { 0 }
    }
}

impl<'a> WindowSummary<'a> {
    /// Makes the partials of one record at `time`. A field takes no notice of a null.
    pub fn partials_of(aggregate: &'a Aggregate, time: i64, frame: &mut Frame<'a>) -> Result<&'a [Partial<'a>], Fault> {
        let partials = frame.arena().alloc_slice_try_fill_iter(aggregate.fields.iter().map(|field| {
            let mut partial = || {
                let Some(argument) = &field.argument else { return Ok(Partial { value: Value::Null, number: 1 }) };
                let (value, number) = match (field.function, argument.eval(frame)?.present().unwrap_or(Value::Null)) {
                    (_, Value::Null) => (Value::Null, 0),
                    (AggregateFunction::Count, _) => (Value::Null, 1),
                    (AggregateFunction::Sum | AggregateFunction::Avg, value) => (fold::addend(frame, value)?, 1),
                    // One that has no order must fail itself, and not every record after it.
                    (AggregateFunction::Min | AggregateFunction::Max, value) => {
                        fold::is_less(frame, value, value).map(|_| (value, 1))?
                    }
                    (AggregateFunction::First | AggregateFunction::Last, value) => (value, time),
                    (AggregateFunction::CountDistinct, value) => return distinct::partial_of(value, frame),
                    (_, value) => return lists::partial_of(field, time, value, frame),
                };
                Ok::<_, EvalError>(Partial { value, number })
            };
            partial().map_err(|error| Fault::from(error).within(format_args!("field {}", field.name)))
        }));
        Ok(partials?)
    }

    /// Of two values with the same time, that of `later` counts as the later.
    pub fn merged(
        &self,
        later: &WindowSummary<'a>,
        aggregate: &Aggregate,
        frame: &mut Frame<'a>,
    ) -> Result<WindowSummary<'a>, Fault> {
        let pairs = aggregate.fields.iter().zip(self.partials).zip(later.partials);
        let partials = frame.arena().alloc_slice_try_fill_iter(pairs.map(|((field, &a), &b)| {
            merge(aggregate, field, a, b, frame)
                .map_err(|error| Fault::from(error).within(format_args!("field {}", field.name)))
        }))?;
        let (start, end, newest) =
            (self.start.min(later.start), self.end.max(later.end), self.newest.max(later.newest));
        Ok(WindowSummary { start, end, newest, offset: self.offset.max(later.offset), partials, ..*later })
    }

    /// Builds a map of its fields.
    pub fn value(&self, aggregate: &'a Aggregate, frame: &mut Frame<'a>) -> Result<Value<'a>, EvalError> {
        let arena = frame.arena();
        let entries = arena.alloc_slice_try_fill_iter(aggregate.shown.iter().map(|&at| {
            let (field, Partial { value, number }) = (&aggregate.fields[at], self.partials[at]);
            let value = match (field.function, number) {
                (AggregateFunction::Count | AggregateFunction::CountDistinct, _) => Value::Int(number),
                (function, _) if function.keeps_events() => lists::result(field, self.partials[at], frame),
                (AggregateFunction::Sum, 0) => Value::Int(0),
                (AggregateFunction::Avg, 1..) => fold::mean(frame, value, number)?,
                _ => value,
            };
            Ok::<_, EvalError>(Entry::field(&field.name, value))
        }))?;
        Ok(Value::Map(arena.alloc(Map::of_distinct(arena, entries, Origin::Built))))
    }

    /// `None` if a value nests too deeply.
    pub fn encode(&self) -> Option<Vec<u8>> {
        let mut out = Vec::with_capacity(32 + self.key.len() + 8 * self.partials.len());
        for number in [self.start, self.end - self.start, self.newest - self.start, self.offset] {
            stored::put_int(number, &mut out);
        }
        stored::put_bytes(self.key, &mut out);
        stored::put_bytes(self.key_schema, &mut out);
        for Partial { value, number } in self.partials {
            stored::put_int(*number, &mut out);
            stored::put(*value, &mut out)?;
        }
        Some(out)
    }

    /// The place of the field that takes the most room, unless the key takes more.
    #[cold]
    pub fn largest_field(&self) -> Option<usize> {
        let size = |partial: &Partial<'_>| {
            let mut out = Vec::new();
            stored::put(partial.value, &mut out).map_or(usize::MAX, |()| out.len())
        };
        self.partials.iter().map(size).zip(0..).max().filter(|(size, _)| *size > self.key.len()).map(|(_, at)| at)
    }

    /// Reads only the key and its schema from the stored form.
    pub fn key_in(mut rest: &'a [u8]) -> Option<[&'a [u8]; 2]> {
        (0..4).try_for_each(|_| stored::take_int(&mut rest).map(drop))?;
        Some([stored::take_bytes(&mut rest)?, stored::take_bytes(&mut rest)?])
    }

    /// Reads only the end from the stored form.
    pub fn end_in(mut rest: &[u8]) -> Option<i64> {
        stored::take_int(&mut rest)?.checked_add(stored::take_int(&mut rest)?).filter(|&end| is_plausible(end))
    }

    pub fn decode(mut rest: &'a [u8], aggregate: &Aggregate, arena: &'a Bump) -> Option<WindowSummary<'a>> {
        if rest.len() > limits::SUMMARY_BYTES {
            return None;
        }
        let rest = &mut rest;
        let [start, length, newest, offset] = [(); 4].map(|()| stored::take_int(rest));
        let (start, key, key_schema) = (start?, stored::take_bytes(rest)?, stored::take_bytes(rest)?);
        let mut partial = || Some(Partial { number: stored::take_int(rest)?, value: stored::take(rest, arena)? });
        let partials = arena.alloc_slice_try_fill_with(aggregate.fields.len(), |_| partial().ok_or(())).ok()?;
        let (end, newest) = (start.checked_add(length?)?, start.checked_add(newest?)?);
        let mut numbers = [start, end, newest].into_iter().chain(partials.iter().map(|partial| partial.number));
        (rest.is_empty() && numbers.all(is_plausible)).then_some(WindowSummary {
            start,
            end,
            newest,
            offset: offset?,
            key,
            key_schema,
            partials,
        })
    }
}

#[inline]
fn merge<'a>(
    aggregate: &Aggregate,
    field: &Measure,
    a: Partial<'a>,
    b: Partial<'a>,
    frame: &mut Frame<'a>,
) -> Result<Partial<'a>, EvalError> {
    let counted = |value| Partial { value, number: a.number + b.number };
    Ok(match (field.function, a.value, b.value) {
        (AggregateFunction::Count, ..) => counted(Value::Null),
        (_, _, Value::Null) => a,
        (_, Value::Null, _) => b,
        (AggregateFunction::CountDistinct, Value::Int(one), Value::Int(other)) => {
            counted(Value::Int(one.saturating_add(other)))
        }
        // By now `b` counts only what `a` lacks, and lists the sets of both.
        (AggregateFunction::CountDistinct, _, sets) => counted(sets),
        (
            AggregateFunction::Collect
            | AggregateFunction::MinBy
            | AggregateFunction::MaxBy
            | AggregateFunction::Top
            | AggregateFunction::AllMinBy
            | AggregateFunction::AllMaxBy,
            ..,
        ) => {
            let has_time = aggregate.time.expression.is_some() || aggregate.window != Windowing::Running;
            counted(Ranking { field, has_time }.merge(a, b, frame)?)
        }
        (AggregateFunction::Sum | AggregateFunction::Avg, one, other) => counted(fold::add(frame, one, other)?),
        (AggregateFunction::Min | AggregateFunction::Max, one, other) => {
            match extreme(field.function, one, other, frame) {
                Ok(value) => counted(value),
                Err(error) => counted(of_mixed_types(field, a, other, error, frame)?),
            }
        }
        (AggregateFunction::First, ..) if b.number < a.number => b,
        (AggregateFunction::Last, ..) if b.number >= a.number => b,
        (AggregateFunction::First | AggregateFunction::Last, ..) => a,
    })
}

#[inline]
fn extreme<'a>(
    function: AggregateFunction,
    held: Value<'a>,
    new: Value<'a>,
    frame: &mut Frame<'a>,
) -> Result<Value<'a>, EvalError> {
    let (low, high) = if function == AggregateFunction::Min { (new, held) } else { (held, new) };
    Ok(if fold::is_less(frame, low, high)? { new } else { held })
}

/// The value that is held could be the stray one, and would then fail every later record of its key. It gives way to
/// whatever the field's expression is sure to give. A first number that came as text is converted, which loses nothing.
#[cold]
fn of_mixed_types<'a>(
    field: &Measure,
    held: Partial<'a>,
    new: Value<'a>,
    error: EvalError,
    frame: &mut Frame<'a>,
) -> Result<Value<'a>, EvalError> {
    if held.value.type_name() == new.type_name() || is_number(held.value) && is_number(new) {
        return Err(error);
    }
    let has_one_type = field.argument.as_ref().is_some_and(|argument| argument.known_type().is_some());
    let converted = converted(held.value, new);
    if !(has_one_type || held.number == 1 && converted.is_some()) {
        return Err(fold::mixed_types(&error));
    }
    converted.map_or(Ok(new), |held| extreme(field.function, held, new, frame))
}

/// A number or a time that came as text still counts beside one like `model`.
pub fn converted<'a>(held: Value<'a>, model: Value<'a>) -> Option<Value<'a>> {
    match (held, model) {
        (Value::String(text), Value::Timestamp(_)) => Timestamp::parse(text).map(Value::Timestamp),
        (Value::String(text), _) if is_number(model) => Value::number(text),
        _ => None,
    }
}

pub fn is_number(value: Value<'_>) -> bool {
    matches!(value, Value::Int(_) | Value::UInt(_) | Value::Double(_) | Value::Number(_) | Value::Decimal(_))
}
