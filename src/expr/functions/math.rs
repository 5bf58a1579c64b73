//! The `math` namespace, and the rounding of decimals.

use std::cmp::Ordering;

use bigdecimal::RoundingMode;

use super::{Function, global, method, mismatch};
use crate::base::value::Value;
use crate::expr::decimal::{self, rounding_named};
use crate::expr::{EvalError, EvalResult, Frame, compare};

pub const FUNCTIONS: &[Function] = &[
    global("math.greatest", 1..=usize::MAX, |frame, args| extreme(frame, args, Ordering::Greater)),
    global("math.least", 1..=usize::MAX, |frame, args| extreme(frame, args, Ordering::Less)),
    global("math.ceil", 1..=1, |frame, args| to_whole(frame, args[0], f64::ceil, RoundingMode::Ceiling)),
    global("math.floor", 1..=1, |frame, args| to_whole(frame, args[0], f64::floor, RoundingMode::Floor)),
    global("math.round", 1..=1, |frame, args| to_whole(frame, args[0], f64::round, RoundingMode::HalfUp)),
    global("math.trunc", 1..=1, |frame, args| to_whole(frame, args[0], f64::trunc, RoundingMode::Down)),
    global("math.abs", 1..=1, abs),
    global("math.sign", 1..=1, sign),
    global("math.sqrt", 1..=1, sqrt).gives("double"),
    global("math.isFinite", 1..=1, |_, args| classify(args, f64::is_finite)).gives("bool"),
    global("math.isInf", 1..=1, |_, args| classify(args, f64::is_infinite)).gives("bool"),
    global("math.isNaN", 1..=1, |_, args| classify(args, f64::is_nan)).gives("bool"),
    global("math.bitAnd", 2..=2, |_, args| bitwise(args, |a, b| a & b)),
    global("math.bitOr", 2..=2, |_, args| bitwise(args, |a, b| a | b)),
    global("math.bitXor", 2..=2, |_, args| bitwise(args, |a, b| a ^ b)),
    global("math.bitNot", 1..=1, |_, args| with_bits(args, |bits| !bits)),
    global("math.bitShiftLeft", 2..=2, |_, args| shift(args, u64::unbounded_shl)),
    global("math.bitShiftRight", 2..=2, |_, args| shift(args, u64::unbounded_shr)),
    method("round", 3..=3, round).gives("decimal").checking(2, |name| rounding_named(name).map(drop)),
    method("divide", 4..=4, divide).gives("decimal").checking(3, |name| rounding_named(name).map(drop)),
];

/// A double holds every integer up to this one.
const MAX_EXACT_DOUBLE: u64 = 1 << f64::MANTISSA_DIGITS;

fn extreme<'a>(frame: &mut Frame<'a>, args: &[Value<'a>], wanted: Ordering) -> EvalResult<'a> {
    let numbers = if let [Value::List(list)] = args { list.items } else { args };
    let mut best = *numbers.first().ok_or_else(|| EvalError::new("the list is empty"))?;
    for &number in numbers {
        if !compare::is_number(&number) {
            return Err(EvalError::expected("only numbers", number));
        }
        if compare::total_order(frame, number, best)? == wanted {
            best = number;
        }
    }
    Ok(best)
}

fn to_whole<'a>(frame: &mut Frame<'a>, value: Value<'a>, round: fn(f64) -> f64, mode: RoundingMode) -> EvalResult<'a> {
    match value.computable() {
        Value::Double(number) => Ok(Value::Double(round(number))),
        // JSON may spell one number as `10` or as `10.0`, and what is computed from the result must not depend on that.
        Value::Int(number) if number.unsigned_abs() <= MAX_EXACT_DOUBLE => Ok(Value::Double(number as f64)),
        Value::UInt(number) if number <= MAX_EXACT_DOUBLE => Ok(Value::Double(number as f64)),
        Value::Int(_) | Value::UInt(_) | Value::Decimal(_) => {
            let number = decimal::of(frame, value)?;
            decimal::store(frame, &decimal::rounded(&number, 0, mode)?)
        }
        _ => mismatch(&[value]),
    }
}

fn abs<'a>(_: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    match args[0].computable() {
        Value::Int(number) => number.checked_abs().map(Value::Int).ok_or_else(EvalError::overflow),
        Value::UInt(number) => Ok(Value::UInt(number)),
        Value::Double(number) => Ok(Value::Double(number.abs())),
        Value::Decimal(digits) => Ok(Value::Decimal(digits.trim_start_matches('-'))),
        _ => mismatch(args),
    }
}

fn sign<'a>(_: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    match args[0].computable() {
        Value::Int(number) => Ok(Value::Int(number.signum())),
        Value::UInt(number) => Ok(Value::UInt(number.min(1))),
        Value::Double(0.0) => Ok(Value::Double(0.0)),
        Value::Double(number) => Ok(Value::Double(number.signum())),
        Value::Decimal(digits) if digits.trim_matches(['-', '.', '0']).is_empty() => Ok(Value::Decimal("0")),
        Value::Decimal(digits) => Ok(Value::Decimal(if digits.starts_with('-') { "-1" } else { "1" })),
        _ => mismatch(args),
    }
}

fn sqrt<'a>(_: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    match (args[0], compare::nearest_double(args[0])) {
        (Value::Decimal(_), _) | (_, None) => mismatch(args),
        (_, Some(number)) => Ok(Value::Double(number.sqrt())),
    }
}

fn classify<'a>(args: &[Value<'a>], test: fn(f64) -> bool) -> EvalResult<'a> {
    let Value::Double(number) = args[0].computable() else { return mismatch(args) };
    Ok(Value::Bool(test(number)))
}

/// Changes the bits of the first argument and keeps its type.
fn with_bits<'a>(args: &[Value<'a>], change: impl Fn(u64) -> u64) -> EvalResult<'a> {
    match args[0] {
        Value::Int(number) => Ok(Value::Int(change(number.cast_unsigned()).cast_signed())),
        Value::UInt(number) => Ok(Value::UInt(change(number))),
        _ => mismatch(args),
    }
}

fn bitwise<'a>(args: &[Value<'a>], combine: fn(u64, u64) -> u64) -> EvalResult<'a> {
    match *args {
        [Value::Int(_), Value::Int(other)] => with_bits(args, |bits| combine(bits, other.cast_unsigned())),
        [Value::UInt(_), Value::UInt(other)] => with_bits(args, |bits| combine(bits, other)),
        _ => mismatch(args),
    }
}

fn shift<'a>(args: &[Value<'a>], shift: fn(u64, u32) -> u64) -> EvalResult<'a> {
    match args[1] {
        Value::Int(places @ 0..) => with_bits(args, |bits| shift(bits, places.min(64) as u32)),
        Value::Int(_) => Err(EvalError::new("the shift is negative")),
        _ => mismatch(args),
    }
}

fn round<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let [number, scale @ Value::Int(_), rounding @ Value::String(_)] = *args else { return mismatch(args) };
    divide(frame, &[number, Value::Int(1), scale, rounding])
}

fn divide<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let [a, b, Value::Int(scale), Value::String(rounding)] = *args else { return mismatch(args) };
    let (a, b) = (decimal::of(frame, a)?, decimal::of(frame, b)?);
    frame.work(scale.unsigned_abs().min(decimal::MAX_DIGITS as u64) as usize)?;
    decimal::store(frame, &decimal::divide(&a, &b, scale, rounding_named(rounding)?)?)
}
