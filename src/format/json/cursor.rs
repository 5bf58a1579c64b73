//! A place in a JSON text, and the tokens that begin there.

use bumpalo::Bump;

use super::scan::{Specials, next_special};
use super::surrogates;
use crate::base::value::Value;
use crate::format::FormatError;

/// It is never lent to a function that is not inlined, so that it stays in registers.
#[derive(Clone, Copy)]
pub struct JsonCursor<'a> {
    pub text: &'a str,
    pub at: usize,
}

/// A fault comes with the byte at which it was met.
pub type Scanned<T> = Result<T, (SyntaxFault, usize)>;

#[derive(Clone, Copy)]
pub enum SyntaxFault {
    Value,
    Name,
    Colon,
    Comma,
    Digit,
    Escape,
    Half,
    Control,
    Trailing,
    TooDeep,
    TooMany,
}

impl SyntaxFault {
    #[cold]
    pub fn describe(self, at: usize, length: usize) -> FormatError {
        let what = match self {
            SyntaxFault::TooDeep => return FormatError::too_deep(),
            SyntaxFault::TooMany => return FormatError::too_many_elements(),
            _ if length == 0 => return FormatError::new("not JSON: it is empty"),
            _ if at >= length => return FormatError::new(format!("not JSON: it is cut short at byte {length}")),
            SyntaxFault::Value => "expected a value",
            SyntaxFault::Name => "expected a field name in double quotes",
            SyntaxFault::Colon => "expected `:`",
            SyntaxFault::Comma => "expected `,` or a closing bracket",
            SyntaxFault::Digit => "expected a digit",
            SyntaxFault::Escape => "a string has an invalid escape",
            SyntaxFault::Half => "a string has half of a surrogate pair",
            SyntaxFault::Control => "a string has an unescaped control character",
            SyntaxFault::Trailing => "more follows the value",
        };
        FormatError::new(format!("not JSON: {what} at byte {at}"))
    }
}

// Inlined without optimisation, these would make the frames of 128 nested values too large for a thread's stack.
impl<'a> JsonCursor<'a> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn fail<T>(self, fault: SyntaxFault) -> Scanned<T> {
        Err((fault, self.at))
    }

    /// The byte here, or 0 at the end: no token starts with that.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn peek(self) -> u8 {
        self.text.as_bytes().get(self.at).copied().unwrap_or(0)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn next_token(&mut self) -> u8 {
        while matches!(self.peek(), b' ' | b'\n' | b'\r' | b'\t') {
            self.at += 1;
        }
        self.peek()
    }

    /// Whether this is the next token. It is not passed.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn meets(&mut self, token: u8) -> bool {
        self.peek() == token || self.next_token() == token
    }

    /// Passes an opening bracket, and says whether anything is inside.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn enter(&mut self, close: u8) -> bool {
        self.at += 1;
        let empty = self.meets(close);
        self.at += usize::from(empty);
        !empty
    }

    /// Passes what follows a member, and says whether another comes.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn separator(&mut self, close: u8) -> Option<bool> {
        let next = self.peek();
        let next = if next == b',' || next == close { next } else { self.next_token() };
        (next == b',' || next == close).then(|| self.at += 1).map(|()| next == b',')
    }

    /// Passes a string, unless it has an escape or is faulty.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn plain_string(&mut self, specials: &Specials<'_>) -> Option<&'a str> {
        let (start, end) = (self.at + 1, specials.next(self.at + 1));
        if self.text.as_bytes().get(end) != Some(&b'"') {
            return None;
        }
        self.at = end + 1;
        Some(&self.text[start..end])
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn name(&mut self, specials: &Specials<'_>, arena: &'a Bump) -> Scanned<&'a str> {
        if let Some(name) = self.plain_string(specials) {
            return Ok(name);
        }
        let name;
        (name, self.at) = self.escaped_string(true, arena)?;
        if let Value::String(name) = name { Ok(name) } else { self.fail(SyntaxFault::Half) }
    }

    /// The string that begins here, and where it ends. If it `takes_halves`, it may hold half of a surrogate pair.
    #[cold]
    pub fn escaped_string(mut self, takes_halves: bool, arena: &'a Bump) -> Scanned<(Value<'a>, usize)> {
        let (start, bytes) = (self.at, self.text.as_bytes());
        self.at = next_special(bytes, start + 1);
        while self.peek() == b'\\' {
            self.at = next_special(bytes, self.at + 2);
        }
        if self.peek() != b'"' {
            return self.fail(SyntaxFault::Control);
        }
        let bytes = surrogates::unescape(&self.text[start..=self.at]).ok_or((SyntaxFault::Escape, self.at))?;
        match Value::text(arena.alloc_slice_copy(&bytes)) {
            Value::NotText(_) if !takes_halves => self.fail(SyntaxFault::Half),
            text => Ok((text, self.at + 1)),
        }
    }

    /// Passes a number's whole part, and gives it if that is all and it surely fits.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn short_integer(&mut self) -> Scanned<Option<i64>> {
        let start = self.at;
        let negative = self.peek() == b'-';
        self.at += usize::from(negative);
        let magnitude = if self.peek() == b'0' {
            self.at += 1;
            0
        } else {
            self.digits()?
        };
        let short = self.at - start <= 18 && !(negative && magnitude == 0);
        let whole = !matches!(self.peek(), b'.' | b'e' | b'E');
        Ok((short && whole).then_some(if negative { magnitude.wrapping_neg() } else { magnitude }))
    }

    /// The number that began at `start`, and where it ends.
    #[inline(never)]
    pub fn long_number(mut self, start: usize) -> Scanned<(Value<'a>, usize)> {
        let whole = self.at;
        if self.peek() == b'.' {
            self.at += 1;
            self.digits()?;
        }
        if matches!(self.peek(), b'e' | b'E') {
            self.at += 1;
            self.at += usize::from(matches!(self.peek(), b'+' | b'-'));
            self.digits()?;
        }
        let digits = &self.text[start..self.at];
        if self.at > whole || digits == "-0" {
            return Ok((Value::Number(digits), self.at));
        }
        let number = digits.parse().map(Value::Int).or_else(|_| digits.parse().map(Value::UInt));
        Ok((number.unwrap_or(Value::Number(digits)), self.at))
    }

    /// Passes one or more digits. Their value is right for up to 18 of them.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn digits(&mut self) -> Scanned<i64> {
        let start = self.at;
        let mut value = 0i64;
        while let digit @ b'0'..=b'9' = self.peek() {
            value = value.wrapping_mul(10).wrapping_add(i64::from(digit - b'0'));
            self.at += 1;
        }
        if self.at == start { self.fail(SyntaxFault::Digit) } else { Ok(value) }
    }

    /// `true`, `false` or `null`, and where it ends.
    #[inline(never)]
    pub fn word(self) -> Scanned<(Value<'a>, usize)> {
        let words = [("true", Value::Bool(true)), ("false", Value::Bool(false)), ("null", Value::Null)];
        let rest = &self.text.as_bytes()[self.at..];
        let found = words.into_iter().find(|(word, _)| rest.starts_with(word.as_bytes()));
        found.map_or(self.fail(SyntaxFault::Value), |(word, value)| Ok((value, self.at + word.len())))
    }
}
