//! Numbers from one type into another, or an error where that would change them.

use std::str::FromStr;

use bigdecimal::{BigDecimal, ToPrimitive};

use super::scalar::mismatch;
use crate::base::value::Value;
use crate::format::float::{double_of, narrow, widen};
use crate::format::{FormatError, FormatResult};

/// This is longer than any decimal that an expression makes, and short enough to parse quickly.
const LONGEST_NUMBER: usize = 1_100;

pub fn integer<T: TryFrom<i128>>(value: Value<'_>) -> FormatResult<T> {
    let fraction = || FormatError::new("it is not a whole number, and is never rounded");
    let wide = match value {
        Value::Int(number) => number.into(),
        Value::UInt(number) => number.into(),
        Value::Double(number) if number.fract() == 0.0 => number as i128,
        Value::Double(_) => return Err(fraction()),
        Value::Number(digits) | Value::Decimal(digits) | Value::String(digits) => match digits.parse() {
            Ok(number) if digits.len() <= LONGEST_NUMBER => number,
            _ => match exact(digits)? {
                number if number.fractional_digit_count() > 0 => return Err(fraction()),
                number if number.fractional_digit_count() < -20 => return Err(out_of_range()),
                number => number.with_scale(0).to_i128().ok_or_else(out_of_range)?,
            },
        },
        other => return Err(mismatch("an integer", other)),
    };
    T::try_from(wide).map_err(|_| out_of_range())
}

/// Digits are taken if the nearest double shows as the same number.
pub fn double(value: Value<'_>) -> FormatResult<f64> {
    let kept = match value {
        Value::Double(number) => Some(number),
        Value::Int(number) => double_of(number.into()),
        Value::UInt(number) => double_of(number.into()),
        Value::String("NaN") => Some(f64::NAN),
        Value::String("Infinity") => Some(f64::INFINITY),
        Value::String("-Infinity") => Some(f64::NEG_INFINITY),
        Value::Number(digits) | Value::Decimal(digits) | Value::String(digits) => of_digits(digits)?,
        other => return Err(mismatch("a number", other)),
    };
    kept.ok_or_else(|| {
        FormatError::new("it has more digits than a double holds; round it, or convert it with double()")
    })
}

fn of_digits(digits: &str) -> FormatResult<Option<f64>> {
    check_spelling(digits)?;
    let near: f64 = digits.parse().map_err(|_| not_a_number())?;
    if !near.is_finite() {
        return Err(out_of_range());
    }
    let surely_kept = digits.len() <= f64::DIGITS as usize && near.is_normal();
    Ok((surely_kept || exact(digits)? == exact(ryu::Buffer::new().format_finite(near))?).then_some(near))
}

/// A number is taken if a float holds it exactly, or shows as it.
pub fn float(value: Value<'_>) -> FormatResult<f32> {
    let wide = double(value)?;
    if (wide.is_nan() || f64::from(wide as f32) == wide)
        && let Some(exact) = narrow(wide)
    {
        return Ok(exact);
    }
    // It goes by the digits: a cast would round a second time, and can miss the float that shows as them.
    let near = ryu::Buffer::new().format_finite(wide).parse::<f32>().ok();
    near.filter(|&near| widen(near) == wide && !matches!(value, Value::Int(_) | Value::UInt(_)))
        .ok_or_else(|| FormatError::new("a float cannot hold it unchanged; round it to 6 significant digits"))
}

/// The result has no trailing zeros.
fn exact(digits: &str) -> FormatResult<BigDecimal> {
    check_spelling(digits)?;
    Ok(BigDecimal::from_str(digits).map_err(|_| not_a_number())?.normalized())
}

fn check_spelling(digits: &str) -> FormatResult {
    if digits.len() > LONGEST_NUMBER {
        return Err(FormatError::new("it is too long for a number"));
    }
    let is_numeral = digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E'));
    if !is_numeral || digits.parse::<f64>().is_err() {
        return Err(not_a_number());
    }
    match digits.split_once(['e', 'E']) {
        Some((_, exponent)) if exponent.parse::<i16>().is_err() => Err(out_of_range()),
        _ => Ok(()),
    }
}

fn not_a_number() -> FormatError {
    FormatError::new("the text is not a number")
}

pub fn out_of_range() -> FormatError {
    FormatError::new("the number is out of range for the field's type")
}
