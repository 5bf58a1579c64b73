//! `countDistinct`. Each value of a window is an entry of its own, so the summary holds only their count and the sets
//! that they lie in. A window has one set, but for a session that has taken in another of some size.

use bumpalo::Bump;

use super::summary::{Partial, is_number};
use super::windows::{Addition, damaged};
use super::{Aggregate, AggregateFunction, WindowSummary};
use crate::base::limits;
use crate::expr::{EvalError, fold};
use crate::steps::prelude::*;
use crate::store::Key;
use crate::stored::value as stored;

/// When sessions join, a set of up to this many values moves into the other. A larger one stays where it is, since all
/// that a record writes is in memory. It is read this many values at a time.
const MOVED_VALUES: usize = if cfg!(test) { 4 } else { 4096 };
/// What a value that moves takes in a record's writes.
const MOVE_BYTES: usize = 256;
const NAME_BYTES: usize = size_of::<Digest>() + size_of::<i64>() + 1;

/// The values of one field in one window.
#[derive(Clone, Copy)]
struct Set {
    id: Digest,
    /// It tells the sets under one id apart.
    time: i64,
    field: u8,
}

impl Set {
    /// Each of its keys begins with this.
    fn name(&self) -> Key {
        Key::join([&self.id, &self.time.to_be_bytes(), &[self.field]])
    }

    fn key(&self, value: &Digest) -> [u8; NAME_BYTES + size_of::<Digest>()] {
        let mut key = [0; _];
        key[..NAME_BYTES].copy_from_slice(&self.name());
        key[NAME_BYTES..].copy_from_slice(value);
        key
    }

    fn end(&self) -> Key {
        Set { field: self.field + 1, ..*self }.name()
    }
}

/// The partial of one value, until its window has said whether it is new.
pub fn partial_of<'a>(value: Value<'a>, frame: &mut Frame<'a>) -> Result<Partial<'a>, EvalError> {
    let mut form = Vec::new();
    put_canonical(value, &mut form, limits::NESTING, frame)?;
    Ok(Partial { value: Value::Bytes(frame.arena().alloc(digest(&[&form]))), number: 0 })
}

/// Equal values have one form, however their numbers are written and their fields are ordered.
fn put_canonical<'a>(
    value: Value<'a>,
    out: &mut Vec<u8>,
    depth: usize,
    frame: &mut Frame<'a>,
) -> Result<(), EvalError> {
    let inner = || depth.checked_sub(1).ok_or_else(EvalError::too_deep);
    match value.present().unwrap_or(Value::Null) {
        Value::List(list) => {
            out.push(b'l');
            stored::put_int(list.items.len() as i64, out);
            list.items.iter().try_for_each(|item| put_canonical(*item, out, inner()?, frame))
        }
        Value::Map(map) => {
            let mut entries = vec![Vec::new(); map.entries().len()];
            for (entry, form) in map.entries().iter().zip(&mut entries) {
                put_canonical(entry.key, form, inner()?, frame)?;
                put_canonical(entry.value, form, inner()?, frame)?;
            }
            entries.sort();
            out.push(b'm');
            stored::put_int(entries.len() as i64, out);
            out.extend(entries.into_iter().flatten());
            Ok(())
        }
        scalar => {
            let (before, scalar) = (out.len(), if is_number(scalar) { fold::simplest(frame, scalar)? } else { scalar });
            stored::put(scalar, out).ok_or_else(EvalError::too_deep)?;
            frame.charge(1, out.len() - before)
        }
    }
}

impl Aggregate {
    /// The places of the fields that count distinct values.
    pub(super) fn distinct_fields(&self) -> impl Iterator<Item = usize> {
        (0..self.fields.len()).filter(|&at| self.fields[at].function == AggregateFunction::CountDistinct)
    }
}

impl<'a> Addition<'_, 'a> {
    /// Notes the values of the record `own`, and returns what it adds to `earlier`. A new window's sets are named by
    /// `time`.
    pub fn note_values(
        &mut self,
        (id, time): (Digest, i64),
        earlier: Option<&WindowSummary<'a>>,
        own: WindowSummary<'a>,
    ) -> Result<WindowSummary<'a>, Fault> {
        let arena = self.frame.arena();
        let partials = arena.alloc_slice_copy(own.partials);
        for at in self.aggregate.distinct_fields() {
            let value = if let Value::Bytes(value) = partials[at].value { value.first_chunk() } else { None };
            let sets = match (earlier, value) {
                (Some(_), None) => continue,
                (Some(earlier), Some(_)) => sets_of(id, earlier, at, arena)?,
                (None, _) => &[Set { id, time, field: at as u8 }],
            };
            let mut number = 0;
            if let Some(value) = value
                && !self.has(sets, value)?
            {
                self.frame.charge(1, MOVE_BYTES / 2)?;
                self.state.insert(&sets[0].key(value), Vec::new());
                number = 1;
            }
            partials[at] = match earlier {
                Some(earlier) => Partial { number, ..earlier.partials[at] },
                None => self.partial(sets, number),
            };
        }
        Ok(WindowSummary { partials, ..own })
    }

    /// Joins the sets of two sessions, and returns what `later` adds to `earlier`. It reads only the smaller one's
    /// values, so a value is read again only when its session has at least doubled.
    pub fn join_values(
        &mut self,
        id: Digest,
        earlier: &WindowSummary<'a>,
        later: WindowSummary<'a>,
    ) -> Result<WindowSummary<'a>, Fault> {
        let arena = self.frame.arena();
        let partials = arena.alloc_slice_copy(later.partials);
        for at in self.aggregate.distinct_fields() {
            let mut both = [earlier, &later];
            both.sort_by_key(|session| session.partials[at].number);
            let [smaller, mut count] = both.map(|session| session.partials[at].number);
            let (mut sets, moves) = (sets_of(id, both[1], at, arena)?.to_vec(), smaller <= MOVED_VALUES as i64);
            for &set in sets_of(id, both[0], at, arena)? {
                count += self.take_in(&sets, set, moves)?;
                sets.extend((!moves).then_some(set));
            }
            partials[at] = self.partial(&sets, count - earlier.partials[at].number);
        }
        Ok(WindowSummary { partials, ..later })
    }

    /// Counts the values of `set` that `sets` lack.
    fn take_in(&mut self, sets: &[Set], set: Set, moves: bool) -> Result<i64, Fault> {
        let (mut from, mut count) = (set.name().to_vec(), 0);
        loop {
            let mut keys = Vec::new();
            self.state.scan(&from[..]..&set.end(), |key, _| {
                keys.push(key.to_vec());
                keys.len() < MOVED_VALUES
            })?;
            for key in &keys {
                let value = key[NAME_BYTES..].try_into().map_err(|_| damaged())?;
                let is_new = !self.has(sets, value)?;
                count += i64::from(is_new);
                if moves {
                    self.frame.charge(1, MOVE_BYTES)?;
                    self.state.put(key, None);
                }
                if moves && is_new {
                    self.state.insert(&sets[0].key(value), Vec::new());
                }
            }
            let Some(last) = keys.get(MOVED_VALUES - 1) else { return Ok(count) };
            from = [last, &[0][..]].concat();
        }
    }

    fn has(&self, sets: &[Set], value: &Digest) -> Result<bool, Fault> {
        sets.iter().try_fold(false, |found, set| Ok(found || self.state.get(&set.key(value))?.is_some()))
    }

    fn partial(&self, sets: &[Set], number: i64) -> Partial<'a> {
        let times = self.frame.arena().alloc_slice_fill_iter(sets.iter().map(|set| Value::Int(set.time)));
        Partial { value: Value::list(self.frame.arena(), times), number }
    }
}

/// Frees the values of a window that has closed.
pub fn free(
    state: &mut StepState<'_>,
    id: Digest,
    window: &WindowSummary<'_>,
    of: &Aggregate,
    arena: &Bump,
) -> Result<(), Fault> {
    for at in of.distinct_fields() {
        sets_of(id, window, at, arena)?.iter().for_each(|set| state.free(&*set.name()..&*set.end()));
    }
    Ok(())
}

/// There is at least one.
fn sets_of<'a>(id: Digest, window: &WindowSummary<'_>, at: usize, arena: &'a Bump) -> Result<&'a [Set], Fault> {
    let set = |time: &Value<'_>| match *time {
        Value::Int(time) => Ok(Set { id, time, field: at as u8 }),
        _ => Err(damaged()),
    };
    let sets = arena.alloc_slice_try_fill_iter(window.partials[at].items().iter().map(set))?;
    if sets.is_empty() { Err(damaged()) } else { Ok(sets) }
}
