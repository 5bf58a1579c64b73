//! A JSON number by its digits, compared and divided exactly in time linear in its length.

use std::cmp::Ordering;

/// The number `0.{digits} × 10^exponent`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExactNumber {
    /// It is -1, 0 or 1.
    pub sign: i8,
    pub exponent: i64,
    /// They are in ASCII, with no zero at either end.
    pub digits: Vec<u8>,
}

/// Larger exponents count as this one, which leaves room to add a text's length.
const LARGEST_EXPONENT: i64 = 1 << 60;

impl ExactNumber {
    /// The text must be a JSON number.
    pub fn parse(text: &str) -> ExactNumber {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let overflow = if exponent.starts_with('-') { i64::MIN } else { i64::MAX };
        let exponent = exponent.parse().unwrap_or(overflow).clamp(-LARGEST_EXPONENT, LARGEST_EXPONENT);
        let (sign, mantissa) = mantissa.strip_prefix('-').map_or((1, mantissa), |rest| (-1, rest));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let mut digits = [whole.as_bytes(), fraction.as_bytes()].concat();
        let Some(first) = digits.iter().position(|&digit| digit != b'0') else {
            return ExactNumber { sign: 0, exponent: 0, digits: Vec::new() };
        };
        digits.drain(..first);
        while digits.pop_if(|digit| *digit == b'0').is_some() {}
        ExactNumber { sign, exponent: exponent + whole.len() as i64 - first as i64, digits }
    }

    pub fn is_integer(&self) -> bool {
        self.last_place() >= 0
    }

    pub fn compare(&self, other: &ExactNumber) -> Ordering {
        let size = (self.exponent, &self.digits).cmp(&(other.exponent, &other.digits));
        self.sign.cmp(&other.sign).then(if self.sign < 0 { size.reverse() } else { size })
    }

    /// The divisor has from 1 to 20 digits, as any number above zero in a schema does.
    pub fn is_multiple_of(&self, divisor: &ExactNumber) -> bool {
        let zeros = self.last_place() - divisor.last_place();
        if self.sign == 0 || zeros < 0 {
            return self.sign == 0;
        }
        let append = |number: u128, digit: u8| number * 10 + u128::from(digit - b'0');
        let modulus = divisor.digits.iter().copied().fold(0, append);
        // Zeros only add factors of 2 and 5, and the modulus has fewer than 70 of either.
        let scaled = self.digits.iter().copied().chain(std::iter::repeat_n(b'0', zeros.min(70) as usize));
        scaled.fold(0, |rest, digit| append(rest, digit) % modulus) == 0
    }

    /// The power of ten that its last digit counts.
    fn last_place(&self) -> i64 {
        self.exponent - self.digits.len() as i64
    }
}
