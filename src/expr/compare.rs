//! Equality and order.

use std::cmp::Ordering;

use super::{EvalError, EvalResult, Frame, decimal, eval};
use crate::base::limits;
use crate::base::value::Value;

#[derive(Clone, Copy, Debug)]
pub enum Relation {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[inline]
pub fn holds<'a>(frame: &mut Frame<'a>, relation: Relation, a: Value<'a>, b: Value<'a>) -> Result<bool, EvalError> {
    Ok(match relation {
        Relation::Equal => equal(frame, a, b)?,
        Relation::NotEqual => !equal(frame, a, b)?,
        Relation::Less => order(frame, a, b)?.is_some_and(Ordering::is_lt),
        Relation::LessOrEqual => order(frame, a, b)?.is_some_and(Ordering::is_le),
        Relation::Greater => order(frame, a, b)?.is_some_and(Ordering::is_gt),
        Relation::GreaterOrEqual => order(frame, a, b)?.is_some_and(Ordering::is_ge),
    })
}

/// What a value compares as: `None` for an empty optional.
pub fn content(value: Value<'_>) -> Result<Option<Value<'_>>, EvalError> {
    match value.present() {
        Some(Value::NotText(_)) => Err(EvalError::not_text()),
        other => Ok(other),
    }
}

#[inline]
pub fn equal<'a>(frame: &mut Frame<'a>, a: Value<'a>, b: Value<'a>) -> Result<bool, EvalError> {
    match (a, b) {
        (Value::String(a), Value::String(b)) => same_bytes(frame, a.as_bytes(), b.as_bytes()),
        (Value::Int(a), Value::Int(b)) => Ok(a == b),
        _ => equal_within(frame, a, b, 0),
    }
}

#[inline]
fn same_bytes(frame: &mut Frame<'_>, a: &[u8], b: &[u8]) -> Result<bool, EvalError> {
    Ok(a.len() == b.len() && frame.scan(a.len()).map(|()| a == b)?)
}

fn equal_within<'a>(frame: &mut Frame<'a>, a: Value<'a>, b: Value<'a>, depth: usize) -> Result<bool, EvalError> {
    let (a, b) = match (content(a)?, content(b)?) {
        (Some(a), Some(b)) => (a, b),
        (a, b) => return Ok(a.is_none() && b.is_none()),
    };
    match (a, b) {
        (Value::Null, Value::Null) => Ok(true),
        (Value::Bool(a), Value::Bool(b)) => Ok(a == b),
        (Value::String(a), Value::String(b)) => same_bytes(frame, a.as_bytes(), b.as_bytes()),
        (Value::Bytes(a), Value::Bytes(b)) => same_bytes(frame, a, b),
        (Value::Timestamp(a), Value::Timestamp(b)) => Ok(a == b),
        (Value::Duration(a), Value::Duration(b)) => Ok(a == b),
        (Value::Type(a), Value::Type(b)) => Ok(a == b),
        (Value::List(_) | Value::Map(_), _) if depth >= limits::NESTING => Err(EvalError::too_deep()),
        (Value::List(a), Value::List(b)) if a.items.len() == b.items.len() => {
            for (a, b) in a.items.iter().zip(b.items) {
                frame.work(1)?;
                if !equal_within(frame, *a, *b, depth + 1)? {
                    return Ok(false);
                }
            }
            Ok(true)
        }
        (Value::Map(a), Value::Map(b)) if a.entries().len() == b.entries().len() => {
            for entry in a.entries() {
                frame.work(2)?;
                let Some(other) = eval::entry(frame, b, entry.key)? else { return Ok(false) };
                if !equal_within(frame, entry.value, other, depth + 1)? {
                    return Ok(false);
                }
            }
            Ok(true)
        }
        _ if is_number(&a) && is_number(&b) => Ok(order_numbers(frame, a, b)? == Some(Ordering::Equal)),
        _ => Ok(false),
    }
}

/// `None` if either side is NaN or an empty optional.
#[inline]
pub fn order(frame: &mut Frame<'_>, a: Value<'_>, b: Value<'_>) -> Result<Option<Ordering>, EvalError> {
    match (a, b) {
        (Value::Int(a), Value::Int(b)) => Ok(Some(a.cmp(&b))),
        _ => order_any(frame, a, b),
    }
}

fn order_any(frame: &mut Frame<'_>, a: Value<'_>, b: Value<'_>) -> Result<Option<Ordering>, EvalError> {
    let (Some(a), Some(b)) = (content(a)?, content(b)?) else { return Ok(None) };
    match (a, b) {
        (Value::Bool(a), Value::Bool(b)) => Ok(Some(a.cmp(&b))),
        (Value::String(a), Value::String(b)) => frame.scan(a.len().min(b.len())).map(|()| Some(a.cmp(b))),
        (Value::Bytes(a), Value::Bytes(b)) => frame.scan(a.len().min(b.len())).map(|()| Some(a.cmp(b))),
        (Value::Timestamp(a), Value::Timestamp(b)) => Ok(Some(a.cmp(&b))),
        (Value::Duration(a), Value::Duration(b)) => Ok(Some(a.cmp(&b))),
        _ if is_number(&a) && is_number(&b) => order_numbers(frame, a, b),
        _ => Err(EvalError::mismatch(&[a, b])),
    }
}

fn order_numbers(frame: &mut Frame<'_>, a: Value<'_>, b: Value<'_>) -> Result<Option<Ordering>, EvalError> {
    frame.read(&a)?;
    frame.read(&b)?;
    // Rounding never swaps two numbers, so only those that round alike need a closer look.
    let rough = nearest_double(a).partial_cmp(&nearest_double(b));
    if rough != Some(Ordering::Equal) {
        return Ok(rough);
    }
    let whole = |number| if let Value::Double(number) = number { Some(number as i128) } else { integer(number) };
    Ok(Some(match (a.computable(), b.computable()) {
        (Value::Decimal(_), _) | (_, Value::Decimal(_)) => decimal::of(frame, a)?.cmp(&decimal::of(frame, b)?),
        (Value::Double(_), Value::Double(_)) => Ordering::Equal,
        (a, b) => whole(a).cmp(&whole(b)),
    }))
}

pub fn is_number(value: &Value<'_>) -> bool {
    matches!(value, Value::Int(_) | Value::UInt(_) | Value::Double(_) | Value::Number(_) | Value::Decimal(_))
}

pub fn integer(value: Value<'_>) -> Option<i128> {
    match value {
        Value::Int(number) => Some(number.into()),
        Value::UInt(number) => Some(number.into()),
        _ => None,
    }
}

/// `None` for what is not a number.
pub fn nearest_double(value: Value<'_>) -> Option<f64> {
    match value {
        Value::Int(number) => Some(number as f64),
        Value::UInt(number) => Some(number as f64),
        Value::Double(number) => Some(number),
        Value::Number(digits) | Value::Decimal(digits) => digits.parse().ok(),
        _ => None,
    }
}

pub fn total_order(frame: &mut Frame<'_>, a: Value<'_>, b: Value<'_>) -> Result<Ordering, EvalError> {
    frame.work(1)?;
    order(frame, a, b)?.ok_or_else(|| EvalError::new("NaN and empty optionals have no order"))
}

/// A stable merge sort. The standard sorts cannot stop at an error or a spent budget, and may panic
/// on an order that is not transitive, as that of mixed decimals and doubles can be.
pub fn sorted_by<'a>(frame: &mut Frame<'a>, items: &[Value<'a>], keys: &[Value<'a>]) -> EvalResult<'a> {
    if let [only] = *keys {
        total_order(frame, only, only)?;
    }
    frame.reserve_bytes(2 * size_of::<usize>() * keys.len())?;
    let mut runs: Vec<usize> = (0..keys.len()).collect();
    let mut merged = Vec::with_capacity(keys.len());
    let mut width = 1;
    while width < keys.len() {
        for pair in runs.chunks(2 * width) {
            let (mut left, mut right) = pair.split_at(width.min(pair.len()));
            while let (Some(&a), Some(&b)) = (left.first(), right.first()) {
                let side = if total_order(frame, keys[a], keys[b])?.is_le() { &mut left } else { &mut right };
                merged.extend(side.split_off_first());
            }
            merged.extend(left.iter().chain(right));
        }
        std::mem::swap(&mut runs, &mut merged);
        merged.clear();
        width *= 2;
    }
    frame.list(runs.len(), runs.iter().map(|&at| items[at]))
}
