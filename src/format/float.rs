//! Conversions to and from `float` and `double` that give `None` where they would round.

use super::digits::Digits;

/// The bits by which a double's fraction is longer than a float's.
const EXTRA_BITS: u32 = f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS;
const FRACTION: u32 = 0x007f_ffff;

/// The double with the float's shortest digits. [`narrow`] gives the same bits back.
pub fn widen(float: f32) -> f64 {
    if float.is_nan() {
        // A cast may change a NaN's payload.
        let (sign, payload) = (u64::from(float.to_bits() >> 31), u64::from(float.to_bits() & FRACTION));
        return f64::from_bits(sign << 63 | f64::INFINITY.to_bits() | payload << EXTRA_BITS);
    }
    ryu::Buffer::new().format(float).parse().unwrap_or(float.into())
}

pub fn narrow(double: f64) -> Option<f32> {
    if double.is_nan() {
        let (sign, payload) = ((double.to_bits() >> 63) as u32, (double.to_bits() >> EXTRA_BITS) as u32 & FRACTION);
        let same_payload = f32::from_bits(sign << 31 | f32::INFINITY.to_bits() | payload);
        return Some(if payload == 0 { f32::NAN } else { same_payload });
    }
    let nearest = double as f32;
    if f64::from(nearest) == double { Some(nearest) } else { from_digits(ryu::Buffer::new().format(double)) }
}

/// The nearest float or double, if printing it gives these digits again.
pub fn from_digits<F: std::str::FromStr + std::fmt::LowerExp + ryu::Float>(text: &str) -> Option<F> {
    /// No double has more significant digits.
    const MOST_DIGITS: usize = 767;
    let (digits, nearest) = (Digits::parse(text)?, text.parse::<F>().ok()?);
    let survives = digits.has_magnitude_of(ryu::Buffer::new().format(nearest))
        || (1..=MOST_DIGITS).contains(&digits.count())
            && digits.has_magnitude_of(&format!("{nearest:.*e}", digits.count() - 1));
    survives.then_some(nearest)
}

pub fn double_of(integer: i128) -> Option<f64> {
    Some(integer as f64).filter(|&double| double as i128 == integer)
}

pub fn float_of(integer: i128) -> Option<f32> {
    Some(integer as f32).filter(|&float| float as i128 == integer)
}
