//! `+`, `-`, `*`, `/` and `%`.

use super::compare::{is_number, nearest_double};
use super::{EvalError, EvalResult, Frame, decimal};
use crate::base::value::{Duration, Timestamp, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// `i64` and `u64` share no trait for checked arithmetic.
macro_rules! checked {
    ($operator:expr, $a:expr, $b:expr) => {
        match $operator {
            Operator::Add => $a.checked_add($b),
            Operator::Subtract => $a.checked_sub($b),
            Operator::Multiply => $a.checked_mul($b),
            Operator::Divide => $a.checked_div($b),
            Operator::Remainder => $a.checked_rem($b),
        }
        .ok_or_else(|| if $b == 0 { EvalError::division_by_zero() } else { EvalError::overflow() })
    };
}

#[inline]
pub fn apply<'a>(frame: &mut Frame<'a>, operator: Operator, a: Value<'a>, b: Value<'a>) -> EvalResult<'a> {
    match (a, b) {
        (Value::Int(a), Value::Int(b)) => checked!(operator, a, b).map(Value::Int),
        _ => apply_any(frame, operator, a, b),
    }
}

fn apply_any<'a>(frame: &mut Frame<'a>, operator: Operator, a: Value<'a>, b: Value<'a>) -> EvalResult<'a> {
    use Operator::{Add, Subtract};
    match (a, operator, b) {
        (Value::UInt(a), _, Value::UInt(b)) => checked!(operator, a, b).map(Value::UInt),
        _ if is_number(&a) && is_number(&b) => fractional(frame, operator, a, b),
        (Value::String(a), Add, Value::String(b)) => frame.concat(a.len() + b.len(), [a, b]),
        (Value::Bytes(a), Add, Value::Bytes(b)) => {
            frame.reserve_bytes(a.len() + b.len())?;
            Ok(Value::Bytes(frame.arena().alloc_slice_copy(&[a, b].concat())))
        }
        (Value::List(a), Add, Value::List(b)) => {
            frame.list(a.items.len() + b.items.len(), a.items.iter().chain(b.items).copied())
        }
        (Value::Timestamp(at), Add, Value::Duration(span)) | (Value::Duration(span), Add, Value::Timestamp(at)) => {
            timestamp(at.as_nanos() + i128::from(span.nanos))
        }
        (Value::Timestamp(at), Subtract, Value::Duration(span)) => timestamp(at.as_nanos() - i128::from(span.nanos)),
        (Value::Timestamp(a), Subtract, Value::Timestamp(b)) => duration(a.as_nanos() - b.as_nanos()),
        (Value::Duration(a), Add, Value::Duration(b)) => duration(i128::from(a.nanos) + i128::from(b.nanos)),
        (Value::Duration(a), Subtract, Value::Duration(b)) => duration(i128::from(a.nanos) - i128::from(b.nanos)),
        _ => Err(EvalError::mismatch(&[a, b])),
    }
}

fn fractional<'a>(frame: &mut Frame<'a>, operator: Operator, a: Value<'a>, b: Value<'a>) -> EvalResult<'a> {
    frame.read(&a)?;
    frame.read(&b)?;
    let computable = [a.computable(), b.computable()];
    if computable.iter().any(|number| matches!(number, Value::Decimal(_))) {
        return decimal::apply(frame, operator, a, b);
    }
    let has_double = computable.iter().any(|number| matches!(number, Value::Double(_)));
    match (computable.map(nearest_double), operator) {
        _ if !has_double => Err(EvalError::mismatch(&[a, b])),
        ([Some(a), Some(b)], Operator::Add) => Ok(Value::Double(a + b)),
        ([Some(a), Some(b)], Operator::Subtract) => Ok(Value::Double(a - b)),
        ([Some(a), Some(b)], Operator::Multiply) => Ok(Value::Double(a * b)),
        ([Some(a), Some(b)], Operator::Divide) => Ok(Value::Double(a / b)),
        _ => Err(EvalError::mismatch(&[a, b])),
    }
}

pub fn negate<'a>(frame: &mut Frame<'a>, value: Value<'a>) -> EvalResult<'a> {
    frame.read(&value)?;
    match value.computable() {
        Value::Int(number) => number.checked_neg().map(Value::Int).ok_or_else(EvalError::overflow),
        Value::Double(number) => Ok(Value::Double(-number)),
        Value::Decimal(_) => decimal::apply(frame, Operator::Subtract, Value::Int(0), value),
        Value::Duration(span) => duration(-i128::from(span.nanos)),
        other => Err(EvalError::mismatch(&[other])),
    }
}

pub fn timestamp<'a>(nanos: i128) -> EvalResult<'a> {
    let instant = Timestamp::from_nanos(nanos);
    instant.map(Value::Timestamp).ok_or_else(|| EvalError::new("the timestamp is outside the years 1 to 9999"))
}

pub fn duration<'a>(nanos: i128) -> EvalResult<'a> {
    let nanos = i64::try_from(nanos).map_err(|_| EvalError::new("the duration is longer than 292 years"))?;
    Ok(Value::Duration(Duration { nanos }))
}
