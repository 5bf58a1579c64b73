//! The arithmetic of `aggregate`. Unlike `+`, it adds JSON's numbers exactly, by their digits.

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};

use super::arithmetic::Operator;
use super::compare::{self, Relation};
use super::{EvalError, EvalResult, Frame, decimal};
use crate::base::value::Value;

/// The places that a mean may have beyond those of its sum.
const MEAN_PLACES: i64 = 12;
const ADDEND_DIGITS: usize = 100;

#[inline]
pub fn add<'a>(frame: &mut Frame<'a>, a: Value<'a>, b: Value<'a>) -> EvalResult<'a> {
    let overflow = || EvalError::new("the sum overflows; add up `decimal(…)` instead");
    match (a, b) {
        (Value::Int(a), Value::Int(b)) => a.checked_add(b).map(Value::Int).ok_or_else(overflow),
        (Value::Decimal(_), _) | (_, Value::Decimal(_)) => decimal::apply(frame, Operator::Add, a, b),
        (Value::Double(_), _) | (_, Value::Double(_)) => {
            Some(double(a)? + double(b)?).filter(|sum| sum.is_finite()).map(Value::Double).ok_or_else(overflow)
        }
        _ => decimal::apply(frame, Operator::Add, a, b).map(as_written),
    }
}

/// Makes the value the first term of a sum. One of great length would leave no room for the others.
#[inline]
pub fn addend<'a>(frame: &mut Frame<'a>, value: Value<'a>) -> EvalResult<'a> {
    match add(frame, Value::Int(0), value)? {
        Value::Number(digits) | Value::Decimal(digits) if digits.len() > ADDEND_DIGITS => {
            Err(EvalError::composed(format!("the number has more than the limit of {ADDEND_DIGITS} digits")))
        }
        addend => Ok(addend),
    }
}

/// `count` is above 0.
pub fn mean<'a>(frame: &mut Frame<'a>, sum: Value<'a>, count: i64) -> EvalResult<'a> {
    if matches!(sum, Value::Int(_) | Value::Double(_)) {
        return Ok(Value::Double(double(sum)? / count as f64));
    }
    let total = decimal::of(frame, sum)?;
    let scale = total.fractional_digit_count();
    let quotient = decimal::divide(&total, &BigDecimal::from(count), scale + MEAN_PLACES, RoundingMode::HalfEven)?;
    let shortest = quotient.normalized();
    let mean = decimal::store(frame, &shortest.with_scale(shortest.fractional_digit_count().max(scale)))?;
    Ok(if matches!(sum, Value::Decimal(_)) { mean } else { as_written(mean) })
}

/// The one form of all numbers that equal this one: an integer if it can be, or else its fewest digits.
pub fn simplest<'a>(frame: &mut Frame<'a>, number: Value<'a>) -> EvalResult<'a> {
    if let Value::Int(_) = number {
        return Ok(number);
    }
    let exact = decimal::of(frame, number)?.normalized();
    match exact.to_i64().filter(|_| exact.is_integer()) {
        Some(whole) => Ok(Value::Int(whole)),
        None => decimal::store(frame, &exact.with_scale(exact.fractional_digit_count().max(0))),
    }
}

pub fn is_less<'a>(frame: &mut Frame<'a>, a: Value<'a>, b: Value<'a>) -> Result<bool, EvalError> {
    match (a, b) {
        (Value::Number(_), Value::Number(_)) => Ok(decimal::of(frame, a)? < decimal::of(frame, b)?),
        (Value::Double(number), _) | (_, Value::Double(number)) if number.is_nan() => {
            Err(EvalError::new("NaN is neither less nor more than a number"))
        }
        _ => compare::holds(frame, Relation::Less, a, b),
    }
}

/// What [`is_less`] has said of a value and the earlier ones, with the way out.
pub fn mixed_types(error: &EvalError) -> EvalError {
    let fix = "say the type with `decimal(…)`, `string(…)` or `timestamp(…)`";
    EvalError::composed(format!("{error}; if the earlier values are the wrong ones, {fix}"))
}

/// The result goes on computing as the numbers that it was made of.
fn as_written(value: Value<'_>) -> Value<'_> {
    if let Value::Decimal(digits) = value { Value::Number(digits) } else { value }
}

fn double(value: Value<'_>) -> Result<f64, EvalError> {
    compare::nearest_double(value).ok_or_else(|| EvalError::expected("a number", value))
}
