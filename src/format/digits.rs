//! A number's text taken apart, so that it can be converted without rounding.

/// The significant digits, times ten to the `exponent`. Zero has none.
#[derive(Clone, Copy)]
pub struct Digits<'t> {
    pub negative: bool,
    /// The first run stands before the point, and the second after it.
    runs: [&'t str; 2],
    pub exponent: i64,
    /// Places after the point as it was written, zeros included.
    pub scale: i64,
}

impl<'t> Digits<'t> {
    /// Reads plain or scientific notation.
    pub fn parse(text: &'t str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, power) = match unsigned.split_once(['e', 'E']) {
            Some((mantissa, power)) => (mantissa, i64::from(power.parse::<i32>().ok()?)),
            None => (unsigned, 0),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        if whole.len() + fraction.len() == 0 || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit())
        {
            return None;
        }
        let scale = fraction.len() as i64 - power;
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let (runs, exponent) = match (whole, fraction) {
            ("", "") => (["", ""], 0),
            ("", _) => (["", fraction.trim_start_matches('0')], power - fraction.len() as i64),
            (_, "") => {
                let significant = whole.trim_end_matches('0');
                ([significant, ""], power + (whole.len() - significant.len()) as i64)
            }
            _ => ([whole, fraction], power - fraction.len() as i64),
        };
        Some(Digits { negative: text.starts_with('-'), runs, exponent, scale })
    }

    pub fn count(&self) -> usize {
        self.runs[0].len() + self.runs[1].len()
    }

    pub fn ascii(&self) -> impl Iterator<Item = u8> {
        self.runs[0].bytes().chain(self.runs[1].bytes())
    }

    pub fn has_magnitude_of(&self, text: &str) -> bool {
        Digits::parse(text).is_some_and(|other| self.exponent == other.exponent && self.ascii().eq(other.ascii()))
    }

    /// The digits with this many zeros after them, if that surely fits.
    pub fn followed_by(&self, zeros: usize) -> Option<i128> {
        (self.count() + zeros <= 38).then(|| {
            let digits = self.ascii().fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0'));
            digits * 10i128.pow(zeros as u32) * if self.negative { -1 } else { 1 }
        })
    }
}
