//! The functions that keep whole values in an order: `collect`, `top`, `maxBy` and their kin. The partial of each is one
//! flat list of its events in that order, so merging two is the same whichever came first.

use std::cmp::Ordering;

use bumpalo::collections::Vec as ArenaVec;

use super::summary::{Partial, converted, is_number};
use super::{AggregateFunction, Measure};
use crate::base::limits;
use crate::expr::{EvalError, fold};
use crate::steps::prelude::*;
use crate::stored::value as stored;

/// An event is its time, its value and, but for `collect`, what it is ranked by.
const TIME: usize = 0;
const VALUE: usize = 1;
const RANK: usize = 2;

pub struct Ranking<'m> {
    pub field: &'m Measure,
    /// Without event time, the earlier of two events is the one that came first.
    pub has_time: bool,
}

/// The partial of one event, whose `value` is not null.
pub fn partial_of<'a>(
    field: &'a Measure,
    time: i64,
    value: Value<'a>,
    frame: &mut Frame<'a>,
) -> Result<Partial<'a>, EvalError> {
    let rank = field.by.as_ref().map(|by| by.eval(frame)).transpose()?;
    let event: &[_] = match rank.map(Value::present) {
        None => frame.arena().alloc([Value::Int(time), value]),
        Some(None | Some(Value::Null)) => return Ok(Partial::EMPTY),
        Some(Some(rank)) => {
            // One that has no order must fail itself, and not every record after it.
            fold::is_less(frame, rank, rank)?;
            frame.arena().alloc([Value::Int(time), value, rank])
        }
    };
    Ok(Partial { value: Value::list(frame.arena(), event), number: 1 })
}

/// The field's value in a result.
pub fn result<'a>(field: &Measure, partial: Partial<'a>, frame: &Frame<'a>) -> Value<'a> {
    let mut values = partial.items().chunks_exact(width(field)).map(|event| event[VALUE]);
    match field.function {
        AggregateFunction::MinBy | AggregateFunction::MaxBy => values.next().unwrap_or(Value::Null),
        _ => Value::list(frame.arena(), frame.arena().alloc_slice_fill_iter(values)),
    }
}

fn width(field: &Measure) -> usize {
    if field.by.is_some() { RANK + 1 } else { VALUE + 1 }
}

impl Ranking<'_> {
    pub fn merge<'a>(&self, a: Partial<'a>, b: Partial<'a>, frame: &mut Frame<'a>) -> Result<Value<'a>, EvalError> {
        let (a, b) = (a.items(), b.items());
        if self.field.by.is_none() && a.len() + b.len() > limits::LIST_ITEMS * width(self.field) {
            return Err(too_long());
        }
        frame.charge(1, size_of_val(a) + size_of_val(b))?;
        let events = self.interleave(a, b, frame).or_else(|error| self.of_mixed_types([a, b], error, frame))?;
        if events.len() > limits::LIST_ITEMS * width(self.field) {
            return Err(too_long());
        }
        Ok(Value::list(frame.arena(), events))
    }

    fn interleave<'a, 'e>(
        &self,
        mut a: &'e [Value<'a>],
        mut b: &'e [Value<'a>],
        frame: &mut Frame<'a>,
    ) -> Result<&'a [Value<'a>], EvalError> {
        let (width, keeps_ties) = (width(self.field), self.field.function.keeps_ties());
        // A tie is never cut off: one too many fails its record.
        let length = (a.len() / width + b.len() / width).min(self.field.keeps + usize::from(keeps_ties)) * width;
        let mut events = ArenaVec::with_capacity_in(length, frame.arena());
        while events.len() < length {
            let takes_b = a.len() < width || b.len() >= width && self.precedes(b, a, frame)?;
            let side = if takes_b { &mut b } else { &mut a };
            if keeps_ties && !events.is_empty() && self.by_rank(&events, side, frame)?.is_ne() {
                break;
            }
            events.extend_from_slice(&side[..width]);
            *side = &side[width..];
        }
        Ok(events.into_bump_slice())
    }

    /// Whether the first event of `one` stands before that of `other`.
    fn precedes<'a>(&self, one: &[Value<'a>], other: &[Value<'a>], frame: &mut Frame<'a>) -> Result<bool, EvalError> {
        let by_rank = if self.field.by.is_some() { self.by_rank(one, other, frame)? } else { Ordering::Equal };
        // Events of one instant may come in any order from different partitions, so their values decide.
        let order = || fixed_order(one[TIME], other[TIME]).then_with(|| fixed_order(one[VALUE], other[VALUE]));
        Ok(by_rank.is_lt() || by_rank.is_eq() && self.has_time && order().is_lt())
    }

    /// Where the rank of the first event of `one` puts it, beside that of `other`.
    fn by_rank<'a>(
        &self,
        one: &[Value<'a>],
        other: &[Value<'a>],
        frame: &mut Frame<'a>,
    ) -> Result<Ordering, EvalError> {
        let ascending = if fold::is_less(frame, one[RANK], other[RANK])? {
            Ordering::Less
        } else if fold::is_less(frame, other[RANK], one[RANK])? {
            Ordering::Greater
        } else {
            Ordering::Equal
        };
        let least_first = matches!(self.field.function, AggregateFunction::MinBy | AggregateFunction::AllMinBy);
        Ok(if least_first { ascending } else { ascending.reverse() })
    }

    /// As for `min`, a stray rank that is held gives way once the expression names its type.
    #[cold]
    fn of_mixed_types<'a>(
        &self,
        both: [&'a [Value<'a>]; 2],
        error: EvalError,
        frame: &mut Frame<'a>,
    ) -> Result<&'a [Value<'a>], EvalError> {
        let events = || both.into_iter().flat_map(|side| side.chunks_exact(RANK + 1));
        let Some(known) = self.field.by.as_ref().map(Program::known_type) else { return Err(error) };
        let model = events().map(|event| event[RANK]).find(|rank| Some(rank.type_name()) == known);
        let model = model.ok_or_else(|| fold::mixed_types(&error))?;
        let mut kept: &[_] = &[];
        for event in events() {
            let is_alike = event[RANK].type_name() == model.type_name() || is_number(event[RANK]) && is_number(model);
            if let Some(rank) = if is_alike { Some(event[RANK]) } else { converted(event[RANK], model) } {
                frame.charge(1, size_of_val(kept))?;
                kept = self.interleave(kept, &[event[TIME], event[VALUE], rank], frame)?;
            }
        }
        Ok(kept)
    }
}

fn too_long() -> EvalError {
    EvalError::composed(format!("the list would pass the limit of {} items", limits::LIST_ITEMS))
}

/// Orders any two values: integers and text as usual, and others by their stored form.
fn fixed_order(a: Value<'_>, b: Value<'_>) -> Ordering {
    let form = |value| match value {
        Value::String(text) => [b"s", text.as_bytes()].concat(),
        Value::NotText(bytes) => [b"s", bytes].concat(),
        other => {
            let mut bytes = Vec::new();
            // One that nests too deeply fails its record when the summary is stored.
            _ = stored::put(other, &mut bytes);
            bytes
        }
    };
    match (a, b) {
        (Value::Int(a), Value::Int(b)) => a.cmp(&b),
        _ => form(a).cmp(&form(b)),
    }
}
