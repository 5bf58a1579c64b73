//! Conversions between types.

use std::borrow::Cow;

use bigdecimal::ToPrimitive;

use super::{Function, global, mismatch};
use crate::base::value::Value;
use crate::expr::compare::{integer, nearest_double};
use crate::expr::{EvalError, EvalResult, Frame, decimal};

pub const FUNCTIONS: &[Function] = &[
    global("bool", 1..=1, to_bool).gives("bool").converting(),
    global("bytes", 1..=1, to_bytes).gives("bytes").converting(),
    global("decimal", 1..=2, to_decimal).gives("decimal").converting(),
    global("double", 1..=1, to_double).gives("double").converting(),
    global("dyn", 1..=1, |_, args| Ok(args[0])),
    global("int", 1..=1, to_int).gives("int").converting(),
    global("string", 1..=1, to_string).gives("string").converting(),
    global("type", 1..=1, type_of).gives("type"),
    global("uint", 1..=1, to_uint).gives("uint").converting(),
];

fn to_bool<'a>(_: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    match args[0] {
        Value::Bool(_) => Ok(args[0]),
        Value::String("1" | "t" | "T" | "true" | "TRUE" | "True") => Ok(Value::Bool(true)),
        Value::String("0" | "f" | "F" | "false" | "FALSE" | "False") => Ok(Value::Bool(false)),
        Value::String(_) => Err(EvalError::new("the text is not true or false")),
        _ => mismatch(args),
    }
}

fn to_bytes<'a>(_: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    match args[0] {
        Value::Bytes(bytes) | Value::NotText(bytes) => Ok(Value::Bytes(bytes)),
        Value::String(text) => Ok(Value::Bytes(text.as_bytes())),
        _ => mismatch(args),
    }
}

fn to_decimal<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let number = match *args {
        [Value::String(text)] => decimal::parse(frame, text)?,
        [Value::Bytes(bytes), Value::Int(scale)] => {
            frame.work(bytes.len().min(decimal::MAX_DIGITS as usize))?;
            decimal::from_bytes(bytes, scale)?
        }
        [Value::String(_), Value::Int(_)] => {
            let cause = "with a scale it takes bytes; for base64, write `decimal(base64.decode(x), scale)`";
            return Err(EvalError::new(cause));
        }
        [number] => decimal::of(frame, number)?,
        _ => return mismatch(args),
    };
    decimal::store(frame, &number)
}

fn to_double<'a>(_: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    match args[0] {
        Value::String(text) => text.parse().map(Value::Double).map_err(|_| EvalError::new("the text is not a number")),
        other => nearest_double(other).map_or_else(|| mismatch(args), |number| Ok(Value::Double(number))),
    }
}

fn to_int<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let number = match args[0].computable() {
        Value::Timestamp(instant) => Some(instant.as_seconds()),
        // CEL leaves out both ends of the range, since either may have been rounded from beyond it.
        Value::Double(number) if number <= i64::MIN as f64 => None,
        other => whole_number(frame, other)?.and_then(|number| number.try_into().ok()),
    };
    number.map(Value::Int).ok_or_else(|| EvalError::new("the number is out of range for an int"))
}

fn to_uint<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let number = match args[0].computable() {
        Value::Double(number) if number < 0.0 => None,
        other => whole_number(frame, other)?.and_then(|number| number.try_into().ok()),
    };
    number.map(Value::UInt).ok_or_else(|| EvalError::new("the number is out of range for a uint"))
}

/// `None` for a number that is far out of range.
fn whole_number(frame: &mut Frame<'_>, value: Value<'_>) -> Result<Option<i128>, EvalError> {
    match value {
        Value::Int(_) | Value::UInt(_) => Ok(integer(value)),
        Value::Double(number) => Ok(number.to_i128()),
        Value::String(text) => text.parse().map(Some).map_err(|_| EvalError::new("the text is not a 64-bit integer")),
        Value::Decimal(_) => match decimal::of(frame, value)? {
            number if number.is_integer() => Ok(number.to_i128()),
            _ => Err(EvalError::new("the decimal has a fraction; round it first, as in `x.round(0, \"half_even\")`")),
        },
        other => mismatch(&[other]),
    }
}

fn to_string<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    match args[0] {
        Value::Int(number) => frame.string(itoa::Buffer::new().format(number)),
        Value::Null | Value::Type(_) => mismatch(args),
        other => match spell(frame, other)? {
            Cow::Borrowed(text) => Ok(Value::String(text)),
            Cow::Owned(text) => frame.string(&text),
        },
    }
}

/// The text of a value that holds no others.
pub fn spell<'a>(frame: &mut Frame<'_>, value: Value<'a>) -> Result<Cow<'a, str>, EvalError> {
    frame.work(2)?;
    Ok(match value {
        Value::Null => "null".into(),
        Value::Bool(flag) => if flag { "true" } else { "false" }.into(),
        Value::Int(number) => number.to_string().into(),
        Value::UInt(number) => number.to_string().into(),
        Value::Double(f64::INFINITY) => "Infinity".into(),
        Value::Double(f64::NEG_INFINITY) => "-Infinity".into(),
        Value::Double(number) => number.to_string().into(),
        Value::String(text) | Value::Number(text) | Value::Decimal(text) | Value::Type(text) => text.into(),
        Value::Bytes(bytes) => str::from_utf8(bytes).map_err(|_| EvalError::new("the bytes are not UTF-8"))?.into(),
        Value::Timestamp(instant) => instant.to_string().into(),
        Value::Duration(span) => span.to_string().into(),
        Value::NotText(_) | Value::List(_) | Value::Map(_) | Value::Optional(_) => return mismatch(&[value]),
    })
}

fn type_of<'a>(_: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    match args[0] {
        Value::NotText(_) => mismatch(args),
        other => Ok(Value::Type(other.type_name())),
    }
}
