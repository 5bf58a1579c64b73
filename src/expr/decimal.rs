//! Exact arithmetic. Nothing here rounds unless it is given a [`RoundingMode`].

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, One, RoundingMode, Signed, Zero};

use super::arithmetic::Operator;
use super::{EvalError, EvalResult, Frame};
use crate::base::value::Value;

/// Digits before and after the point together, written without an exponent.
pub const MAX_DIGITS: i64 = 1000;

pub fn rounding_named(name: &str) -> Result<RoundingMode, EvalError> {
    match name {
        "up" => Ok(RoundingMode::Up),
        "down" => Ok(RoundingMode::Down),
        "ceiling" => Ok(RoundingMode::Ceiling),
        "floor" => Ok(RoundingMode::Floor),
        "half_up" => Ok(RoundingMode::HalfUp),
        "half_down" => Ok(RoundingMode::HalfDown),
        "half_even" => Ok(RoundingMode::HalfEven),
        _ => Err(EvalError::new("the rounding must be half_even, half_up, half_down, up, down, ceiling or floor")),
    }
}

fn too_long() -> EvalError {
    EvalError::composed(format!("the decimal has more than the limit of {MAX_DIGITS} digits"))
}

/// Checks and pays for a number with this many digits at this scale, before it is spelled out.
fn admit(frame: &mut Frame<'_>, digits: i64, scale: i64) -> Result<(), EvalError> {
    let width = digits.saturating_sub(scale).max(1).saturating_add(scale.max(0));
    if width > MAX_DIGITS {
        return Err(too_long());
    }
    frame.work(4 + width as usize / 2)
}

/// A JSON number counts as the digits that it was written with, and a double as the fewest digits
/// that tell it from every other double. The scale is never negative.
pub fn of(frame: &mut Frame<'_>, value: Value<'_>) -> Result<BigDecimal, EvalError> {
    match value {
        Value::Int(number) => Ok(number.into()),
        Value::UInt(number) => Ok(number.into()),
        Value::Number(digits) | Value::Decimal(digits) => parse(frame, digits),
        Value::Double(number) if number.is_finite() => parse(frame, &number.to_string()),
        Value::Double(_) => Err(EvalError::new("a decimal cannot hold NaN or infinity")),
        other => Err(EvalError::expected("a number", other)),
    }
}

/// Unlike [`of`], it refuses a double, whose digits may already have been rounded.
pub fn operand(frame: &mut Frame<'_>, value: Value<'_>) -> Result<BigDecimal, EvalError> {
    match value {
        Value::Double(_) => Err(EvalError::new("a decimal does not mix with a double; convert it with decimal()")),
        other => of(frame, other),
    }
}

/// It is stricter than `BigDecimal`'s parser, which takes underscores and any exponent.
pub fn parse(frame: &mut Frame<'_>, text: &str) -> Result<BigDecimal, EvalError> {
    let malformed = || EvalError::new("the text is not a decimal number");
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let exponent_digits = exponent.strip_prefix(['-', '+']).unwrap_or(exponent);
    let all_digits =
        [whole, fraction, exponent_digits].iter().all(|part| part.bytes().all(|byte| byte.is_ascii_digit()));
    if !all_digits || whole.len() + fraction.len() == 0 || exponent_digits.is_empty() {
        return Err(malformed());
    }
    let scale = fraction.len() as i64 - i64::from(exponent.parse::<i32>().map_err(|_| too_long())?);
    admit(frame, (whole.len() + fraction.len()) as i64, scale)?;
    let units: BigInt = [whole, fraction].concat().parse().map_err(|_| malformed())?;
    Ok(BigDecimal::new(if mantissa.starts_with('-') { -units } else { units }, scale).with_scale(scale.max(0)))
}

/// Reads big-endian two's complement, as Avro and Kafka Connect write a decimal.
pub fn from_bytes(bytes: &[u8], scale: i64) -> Result<BigDecimal, EvalError> {
    if bytes.is_empty() {
        return Err(EvalError::new("a decimal needs at least one byte"));
    }
    if bytes.len() as i64 > MAX_DIGITS {
        return Err(too_long());
    }
    Ok(BigDecimal::new(BigInt::from_signed_bytes_be(bytes), checked_scale(scale)?))
}

fn checked_scale(scale: i64) -> Result<i64, EvalError> {
    if (-MAX_DIGITS..=MAX_DIGITS).contains(&scale) { Ok(scale) } else { Err(too_long()) }
}

pub fn store<'a>(frame: &mut Frame<'a>, number: &BigDecimal) -> EvalResult<'a> {
    let scale = number.fractional_digit_count();
    admit(frame, number.digits() as i64, scale)?;
    Ok(Value::Decimal(frame.copy_text(&number.with_scale(scale.max(0)).to_plain_string())?))
}

pub fn apply<'a>(frame: &mut Frame<'a>, operator: Operator, a: Value<'a>, b: Value<'a>) -> EvalResult<'a> {
    let (a, b) = (operand(frame, a)?, operand(frame, b)?);
    let (a_scale, b_scale) = (a.fractional_digit_count(), b.fractional_digit_count());
    // `BigDecimal` takes shortcuts for 0 and 1 that lose the scale, so each result is given its own.
    let result = match operator {
        Operator::Add => (a + b).with_scale(a_scale.max(b_scale)),
        Operator::Subtract => (a - b).with_scale(a_scale.max(b_scale)),
        Operator::Multiply => (a * b).with_scale(a_scale + b_scale),
        Operator::Divide | Operator::Remainder if b.is_zero() => {
            return Err(EvalError::division_by_zero());
        }
        Operator::Divide => exact_quotient(frame, &a, &b)?,
        Operator::Remainder => (a % b).with_scale(a_scale.max(b_scale)),
    };
    store(frame, &result)
}

/// Keeps the dividend's scale less the divisor's, and adds only the places that the result needs.
fn exact_quotient(frame: &mut Frame<'_>, a: &BigDecimal, b: &BigDecimal) -> Result<BigDecimal, EvalError> {
    let least_scale = (a.fractional_digit_count() - b.fractional_digit_count()).max(0);
    // A quotient that ends takes at most a place for each factor 2 or 5 of the divisor: fewer than its bits.
    let scale = least_scale + b.as_bigint_and_scale().0.bits() as i64;
    frame.work(2 * scale as usize)?;
    let (numerator, denominator) = fraction(a, b, scale);
    if !(&numerator % &denominator).is_zero() {
        let cause = "the quotient has no end; say how to round it, as in `a.divide(b, 2, \"half_even\")`";
        return Err(EvalError::new(cause));
    }
    let shortest = BigDecimal::new(numerator / denominator, scale).normalized();
    Ok(shortest.with_scale(shortest.fractional_digit_count().max(least_scale)))
}

/// Two integers whose ratio is `a / b`, counted in units of the last place of `scale`.
fn fraction(a: &BigDecimal, b: &BigDecimal, scale: i64) -> (BigInt, BigInt) {
    let ((a, a_scale), (b, b_scale)) = (a.as_bigint_and_exponent(), b.as_bigint_and_exponent());
    let shift = scale + b_scale - a_scale;
    let power = BigInt::from(10).pow(shift.unsigned_abs() as u32);
    if shift >= 0 { (a * power, b) } else { (a, b * power) }
}

/// Rounds once, from the exact remainder.
pub fn divide(a: &BigDecimal, b: &BigDecimal, scale: i64, mode: RoundingMode) -> Result<BigDecimal, EvalError> {
    if b.is_zero() {
        return Err(EvalError::division_by_zero());
    }
    let (numerator, denominator) = fraction(a, b, checked_scale(scale)?);
    let (truncated, remainder) = (&numerator / &denominator, &numerator % &denominator);
    let sign = numerator.signum() * denominator.signum();
    let against_half = (remainder.abs() * 2u8).cmp(&denominator.abs());
    let away_from_zero = match mode {
        _ if remainder.is_zero() => false,
        RoundingMode::Up => true,
        RoundingMode::Down => false,
        RoundingMode::Ceiling => sign.is_positive(),
        RoundingMode::Floor => sign.is_negative(),
        RoundingMode::HalfUp => against_half.is_ge(),
        RoundingMode::HalfDown => against_half.is_gt(),
        RoundingMode::HalfEven => against_half.is_gt() || against_half.is_eq() && truncated.bit(0),
    };
    Ok(BigDecimal::new(if away_from_zero { truncated + sign } else { truncated }, scale))
}

pub fn rounded(number: &BigDecimal, scale: i64, mode: RoundingMode) -> Result<BigDecimal, EvalError> {
    divide(number, &BigDecimal::one(), scale, mode)
}
