//! Numbers from one type into another, or an error where that would change them.

use std::str::FromStr;

use bigdecimal::{BigDecimal, ToPrimitive};

use super::scalar::mismatch;
use crate::format::FormatError;
use crate::value::Value;

/// Longer than any decimal that an expression makes, and short enough to parse quickly.
const LONGEST_NUMBER: usize = 1_100;
/// The bits that a double's fraction has and a float's lacks.
const EXTRA_FRACTION_BITS: u32 = 29;

pub fn integer<T: TryFrom<i128>>(value: Value<'_>) -> Result<T, FormatError> {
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
pub fn double(value: Value<'_>) -> Result<f64, FormatError> {
    let of_integer = |number: i128| Some(number as f64).filter(|&near| near as i128 == number);
    let kept = match value {
        Value::Double(number) => Some(number),
        Value::Int(number) => of_integer(number.into()),
        Value::UInt(number) => of_integer(number.into()),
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

fn of_digits(digits: &str) -> Result<Option<f64>, FormatError> {
    check_spelling(digits)?;
    let near: f64 = digits.parse().map_err(|_| not_a_number())?;
    if !near.is_finite() {
        return Err(out_of_range());
    }
    let surely_kept = digits.len() <= f64::DIGITS as usize && near.is_normal();
    Ok((surely_kept || exact(digits)? == exact(ryu::Buffer::new().format_finite(near))?).then_some(near))
}

/// A number is taken if a float holds it exactly, or shows as it.
pub fn float(value: Value<'_>) -> Result<f32, FormatError> {
    let wide = double(value)?;
    if wide.is_nan() {
        let bits = wide.to_bits();
        let narrow =
            f32::from_bits((bits >> 32) as u32 & 0xff80_0000 | (bits >> EXTRA_FRACTION_BITS) as u32 & 0x7f_ffff);
        return Ok(if narrow.is_nan() { narrow } else { f32::NAN });
    }
    if f64::from(wide as f32) == wide {
        return Ok(wide as f32);
    }
    // By way of the digits: a cast would round a second time, and can miss the float that shows as them.
    let near = ryu::Buffer::new().format_finite(wide).parse::<f32>().ok();
    near.filter(|&near| shown(near) == wide && !matches!(value, Value::Int(_) | Value::UInt(_)))
        .ok_or_else(|| FormatError::new("a float cannot hold it unchanged; round it to 6 significant digits"))
}

/// The double with a float's shortest digits: 0.1, not 0.10000000149011612.
pub fn shown(number: f32) -> f64 {
    if number.is_nan() {
        // A cast may change a NaN's bits.
        let bits = u64::from(number.to_bits());
        return f64::from_bits((bits >> 31) << 63 | 0x7ff << 52 | (bits & 0x7f_ffff) << EXTRA_FRACTION_BITS);
    }
    ryu::Buffer::new().format(number).parse().unwrap_or(number.into())
}

/// Without trailing zeros.
fn exact(digits: &str) -> Result<BigDecimal, FormatError> {
    check_spelling(digits)?;
    Ok(BigDecimal::from_str(digits).map_err(|_| not_a_number())?.normalized())
}

fn check_spelling(digits: &str) -> Result<(), FormatError> {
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
