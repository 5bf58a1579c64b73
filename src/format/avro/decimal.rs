//! Decimals between plain notation and big-endian two's complement. Nothing here rounds.

use bigdecimal::num_bigint::BigInt;
use bumpalo::Bump;
use bumpalo::collections::String as ArenaString;

use super::wire::{self, AvroCursor, Size};
use crate::format::digits::Digits;
use crate::format::{FormatError, FormatResult};

/// An expression computes with no more digits either. Converting takes time that grows with their square.
const MAX_DIGITS: usize = 1_000;
/// Any number of `MAX_DIGITS` digits fits in this.
const MAX_BYTES: usize = 416;
const ZEROS: &str = match str::from_utf8(&[b'0'; MAX_DIGITS]) {
    Ok(zeros) => zeros,
    Err(_) => unreachable!(),
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Places {
    pub precision: usize,
    pub scale: usize,
}

impl Places {
    /// A decimal whose `fixed` is too small for its precision is not a valid logical type.
    pub fn fit_in(self, size: usize) -> bool {
        self.precision as f64 <= (size as f64 * 8.0 - 1.0) * std::f64::consts::LOG10_2
    }

    /// How many zeros follow the digits in the unscaled number.
    fn padding(self, digits: &Digits<'_>) -> FormatResult<usize> {
        let Places { precision, scale } = self;
        if scale > MAX_DIGITS {
            return Err(too_long());
        }
        if digits.count() == 0 {
            return Ok(0);
        }
        let Ok(zeros) = usize::try_from(digits.exponent + scale as i64) else {
            let cause = format!("it has more places than decimal({precision},{scale}) holds; round it with round()");
            return Err(FormatError::new(cause));
        };
        match digits.count() + zeros {
            length if length > precision => {
                Err(FormatError::new(format!("it is too large for decimal({precision},{scale})")))
            }
            length if length > MAX_DIGITS => Err(too_long()),
            _ => Ok(zeros),
        }
    }
}

#[cold]
fn too_long() -> FormatError {
    FormatError::new(format!("the decimal has more than the limit of {MAX_DIGITS} digits"))
}

fn sign_byte(bytes: &[u8]) -> u8 {
    if matches!(bytes, [0x80..=0xff, ..]) { 0xff } else { 0 }
}

/// Leaves out the leading bytes that only repeat the sign.
fn shortest(mut bytes: &[u8]) -> &[u8] {
    while let [0, 0..0x80, ..] | [0xff, 0x80..=0xff, ..] = bytes {
        bytes = &bytes[1..];
    }
    bytes
}

/// The plain notation of `unscaled` at this scale. No bytes at all mean zero.
pub fn read<'a>(unscaled: &[u8], scale: i64, arena: &'a Bump) -> FormatResult<&'a str> {
    let unscaled = shortest(unscaled);
    if unscaled.len() > MAX_BYTES || scale.unsigned_abs() > MAX_DIGITS as u64 {
        return Err(too_long());
    }
    if unscaled.len() > 16 {
        return plain(&BigInt::from_signed_bytes_be(unscaled).to_string(), scale, arena);
    }
    let mut wide = [sign_byte(unscaled); 16];
    wide[16 - unscaled.len()..].copy_from_slice(unscaled);
    plain(itoa::Buffer::new().format(i128::from_be_bytes(wide)), scale, arena)
}

/// Reads the contents of a `big-decimal`, which carries its own scale.
pub fn read_big<'a>(contents: &[u8], arena: &'a Bump) -> FormatResult<&'a str> {
    let mut cursor = AvroCursor { rest: contents };
    let (unscaled, scale) = (cursor.bytes(Size::Prefixed)?, cursor.long()?);
    if !cursor.rest.is_empty() {
        return Err(wire::malformed("more follows a big-decimal's scale"));
    }
    read(unscaled, scale, arena)
}

/// Gives the same number with another type's scale.
pub fn rescale<'a>(text: &str, places: Places, arena: &'a Bump) -> FormatResult<&'a str> {
    let mut unscaled = Vec::new();
    write(&mut unscaled, &digits_of(text)?, Size::Prefixed, places)?;
    read(AvroCursor { rest: &unscaled }.bytes(Size::Prefixed)?, places.scale as i64, arena)
}

fn plain<'a>(unscaled: &str, scale: i64, arena: &'a Bump) -> FormatResult<&'a str> {
    let (sign, digits) = unscaled.split_at(usize::from(unscaled.starts_with('-')));
    let places = scale.max(0) as usize;
    let zeros = if digits == "0" { 0 } else { (-scale).max(0) as usize };
    if digits.len() + zeros > MAX_DIGITS {
        return Err(too_long());
    }
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
    let mut text = ArenaString::with_capacity_in(whole.len() + zeros + places + 3, arena);
    text.push_str(sign);
    text.push_str(if whole.is_empty() { "0" } else { whole });
    text.push_str(&ZEROS[..zeros]);
    if places > 0 {
        text.push('.');
        text.push_str(&ZEROS[..places - fraction.len()]);
        text.push_str(fraction);
    }
    Ok(text.into_bump_str())
}

pub fn digits_of(text: &str) -> FormatResult<Digits<'_>> {
    Digits::parse(text).ok_or_else(|| FormatError::new("it is not a decimal number"))
}

pub fn write(out: &mut Vec<u8>, digits: &Digits<'_>, size: Size, places: Places) -> FormatResult {
    let zeros = places.padding(digits)?;
    let (small, large);
    let unscaled = if let Some(number) = digits.followed_by(zeros) {
        small = number.to_be_bytes();
        shortest(&small)
    } else {
        let number = digits.ascii().fold(BigInt::ZERO, |sum, digit| sum * 10u8 + (digit - b'0'));
        let magnitude = number * BigInt::from(10).pow(zeros as u32);
        large = if digits.negative { -magnitude } else { magnitude }.to_signed_bytes_be();
        &large
    };
    match size {
        Size::Prefixed => wire::put_count(out, unscaled.len()),
        Size::Fixed(size) => {
            FormatError::check_size(size)?;
            // `Places::fit_in` held when the schema was parsed, so there is room.
            out.resize(out.len() + size - unscaled.len(), sign_byte(unscaled));
        }
    }
    out.extend_from_slice(unscaled);
    Ok(())
}

/// Writes a `big-decimal`, which keeps the places that the number was written with.
pub fn write_big(out: &mut Vec<u8>, digits: &Digits<'_>) -> FormatResult {
    let (scale, mut contents) = (digits.scale.max(0) as usize, Vec::new());
    write(&mut contents, digits, Size::Prefixed, Places { precision: usize::MAX, scale })?;
    wire::put_count(&mut contents, scale);
    wire::put_bytes(out, &contents);
    Ok(())
}
