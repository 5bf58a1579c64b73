//! Lists taken as sets: CEL's `sets` namespace, and `distinct`.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use super::lists::items;
use super::{Function, global, method};
use crate::base::limits;
use crate::base::value::Value;
use crate::expr::{EvalError, EvalResult, Frame, compare};

pub const FUNCTIONS: &[Function] = &[
    method("distinct", 1..=1, distinct).gives("list"),
    global("sets.contains", 2..=2, |frame, args| contains(frame, args[0], args[1]).map(Value::Bool)).gives("bool"),
    global("sets.equivalent", 2..=2, equivalent).gives("bool"),
    global("sets.intersects", 2..=2, |frame, args| any_is(frame, args[0], args[1], true).map(Value::Bool))
        .gives("bool"),
];

/// If either list is this short, comparing each pair is quicker than hashing.
const SHORT: usize = 4;

fn distinct<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let set = ValueSet::of(frame, items(args[0])?)?;
    frame.list(set.kept.len(), set.kept)
}

fn contains<'a>(frame: &mut Frame<'a>, whole: Value<'a>, part: Value<'a>) -> Result<bool, EvalError> {
    any_is(frame, whole, part, false).map(|lacks_one| !lacks_one)
}

fn equivalent<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    Ok(Value::Bool(contains(frame, args[0], args[1])? && contains(frame, args[1], args[0])?))
}

/// Whether any item of `sought` is in `list`, or with `present` false, whether any is not.
fn any_is<'a>(frame: &mut Frame<'a>, list: Value<'a>, sought: Value<'a>, present: bool) -> Result<bool, EvalError> {
    let (list, sought) = (items(list)?, items(sought)?);
    let set = (list.len().min(sought.len()) > SHORT).then(|| ValueSet::of(frame, list)).transpose()?;
    for &item in sought {
        frame.work(1)?;
        let is_there = match &set {
            Some(set) => set.vacancy(frame, item)?.is_none(),
            None => is_among(frame, list, item)?,
        };
        if is_there == present {
            return Ok(true);
        }
    }
    Ok(false)
}

fn is_among<'a>(frame: &mut Frame<'a>, list: &[Value<'a>], item: Value<'a>) -> Result<bool, EvalError> {
    for &other in list {
        frame.work(1)?;
        if compare::equal(frame, other, item)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Items with one fingerprint are told apart by the order in which they were kept.
type SetKey = (u64, u32);

#[derive(Default)]
struct ValueSet<'a> {
    hasher: RandomState,
    kept: Vec<Value<'a>>,
    positions: HashMap<SetKey, usize>,
}

impl<'a> ValueSet<'a> {
    fn of(frame: &mut Frame<'a>, items: &[Value<'a>]) -> Result<Self, EvalError> {
        let mut set = ValueSet::default();
        for &item in items {
            if let Some(key) = set.vacancy(frame, item)? {
                frame.reserve_bytes(size_of::<(SetKey, usize)>())?;
                set.positions.insert(key, set.kept.len());
                set.kept.push(item);
            }
        }
        Ok(set)
    }

    /// The key that the item would get, or `None` if the set has its equal.
    fn vacancy(&self, frame: &mut Frame<'a>, item: Value<'a>) -> Result<Option<SetKey>, EvalError> {
        let mut key = (fingerprint(frame, &self.hasher, item, 0)?, 0);
        while let Some(&at) = self.positions.get(&key) {
            frame.work(1)?;
            if compare::equal(frame, self.kept[at], item)? {
                return Ok(None);
            }
            key.1 += 1;
        }
        Ok(Some(key))
    }
}

/// Equal values have equal fingerprints, whatever their numeric types and the order of their fields.
fn fingerprint(frame: &mut Frame<'_>, hasher: &RandomState, value: Value<'_>, depth: usize) -> Result<u64, EvalError> {
    frame.work(1)?;
    let Some(value) = compare::content(value)? else { return Ok(0) };
    frame.read(&value)?;
    Ok(match value {
        Value::List(_) | Value::Map(_) if depth >= limits::NESTING => return Err(EvalError::too_deep()),
        Value::List(list) => list.items.iter().try_fold(1, |so_far, item| {
            fingerprint(frame, hasher, *item, depth + 1).map(|item| hasher.hash_one((so_far, item)))
        })?,
        Value::Map(map) => map.entries().iter().try_fold(2, |so_far, entry| {
            let key = fingerprint(frame, hasher, entry.key, depth + 1)?;
            fingerprint(frame, hasher, entry.value, depth + 1).map(|value| so_far ^ hasher.hash_one((key, value)))
        })?,
        Value::Bool(flag) => hasher.hash_one(flag),
        Value::String(text) | Value::Type(text) => hasher.hash_one(text),
        Value::Bytes(bytes) => hasher.hash_one(bytes),
        Value::Timestamp(instant) => hasher.hash_one(instant.as_nanos()),
        Value::Duration(span) => hasher.hash_one(span.nanos),
        // Adding zero turns -0.0 into 0.0.
        other => hasher.hash_one(compare::nearest_double(other).map(|number| (number + 0.0).to_bits())),
    })
}
