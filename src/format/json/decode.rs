//! One pass that checks a whole document and builds values that borrow from it.

use bumpalo::Bump;

use super::scan::plain_run;
use crate::format::FormatError;
use crate::limits;
use crate::value::{Entry, List, Map, Member, Origin, Value};

pub fn decode<'a>(bytes: &'a [u8], arena: &'a Bump) -> Result<Value<'a>, FormatError> {
    FormatError::check_size(bytes.len())?;
    let text = simdutf8::basic::from_utf8(bytes).map_err(|_| FormatError::new("not JSON: it is not UTF-8"))?;
    let mut parser = Parser {
        text,
        at: text.len() - text.trim_start_matches('\u{feff}').len(),
        arena,
        entries: Vec::with_capacity(16),
        items: Vec::new(),
        elements: 0,
    };
    parser.document().map_err(|fault| fault.describe(parser.at, text.len()))
}

#[derive(Clone, Copy)]
enum Fault {
    Value,
    Name,
    Colon,
    Comma,
    Digit,
    Escape,
    Control,
    Trailing,
    TooDeep,
    TooMany,
}

impl Fault {
    #[cold]
    fn describe(self, at: usize, length: usize) -> FormatError {
        let what = match self {
            Fault::TooDeep => return FormatError::too_deep(),
            Fault::TooMany => return FormatError::too_many_elements(),
            _ if length == 0 => return FormatError::new("not JSON: it is empty"),
            _ if at >= length => return FormatError::new(format!("not JSON: it is cut short at byte {length}")),
            Fault::Value => "expected a value",
            Fault::Name => "expected a field name in double quotes",
            Fault::Colon => "expected `:`",
            Fault::Comma => "expected `,` or a closing bracket",
            Fault::Digit => "expected a digit",
            Fault::Escape => "a string has an invalid escape",
            Fault::Control => "a string has an unescaped control character",
            Fault::Trailing => "more follows the value",
        };
        FormatError::new(format!("not JSON: {what} at byte {at}"))
    }
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    arena: &'a Bump,
    /// The members of all objects and arrays that are still open.
    entries: Vec<Entry<'a>>,
    items: Vec<Value<'a>>,
    elements: usize,
}

impl<'a> Parser<'a> {
    fn document(&mut self) -> Result<Value<'a>, Fault> {
        let mut document = Value::Null;
        self.value(0, |_, value| document = value)?;
        self.next_token();
        if self.at < self.text.len() { Err(Fault::Trailing) } else { Ok(document) }
    }

    /// The byte at the cursor, or 0 at the end: no token starts with that.
    #[inline(always)]
    fn peek(&self) -> u8 {
        self.text.as_bytes().get(self.at).copied().unwrap_or(0)
    }

    #[inline(always)]
    fn next_token(&mut self) -> u8 {
        loop {
            let byte = self.peek();
            if byte > b' ' || !matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
                return byte;
            }
            self.at += 1;
        }
    }

    #[inline(always)]
    fn value(&mut self, depth: usize, put: impl FnOnce(&mut Self, Value<'a>)) -> Result<(), Fault> {
        // Each arm stores its own value. One that all of them returned would be copied in pieces, which stalls.
        match self.next_token() {
            b'"' => {
                let text = self.string()?;
                put(self, Value::String(text));
            }
            b'-' | b'0'..=b'9' => {
                let start = self.at;
                if let Some(number) = self.short_integer()? {
                    put(self, Value::Int(number));
                } else {
                    let number = self.long_number(start)?;
                    put(self, number);
                }
            }
            b'{' => {
                let map = self.object(depth + 1)?;
                put(self, Value::Map(map));
            }
            b'[' => {
                let list = self.array(depth + 1)?;
                put(self, Value::List(list));
            }
            _ => {
                let word = self.word()?;
                put(self, word);
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn word(&mut self) -> Result<Value<'a>, Fault> {
        let words = [("true", Value::Bool(true)), ("false", Value::Bool(false)), ("null", Value::Null)];
        let rest = &self.text.as_bytes()[self.at..];
        let (word, value) =
            words.into_iter().find(|(word, _)| rest.starts_with(word.as_bytes())).ok_or(Fault::Value)?;
        self.at += word.len();
        Ok(value)
    }

    fn object(&mut self, depth: usize) -> Result<&'a Map<'a>, Fault> {
        let (open, first) = (self.at, self.entries.len());
        let mut start = open + 1;
        let mut more = self.enter(depth, b'}')?;
        while more {
            if self.next_token() != b'"' {
                return Err(Fault::Name);
            }
            let name = self.string()?;
            if self.next_token() != b':' {
                return Err(Fault::Colon);
            }
            self.at += 1;
            self.value(
                depth,
                #[inline(always)]
                |parser, value| parser.entries.push(Entry::field(name, value)),
            )?;
            more = self.separator(b'}')?;
            if let Some(entry) = self.entries.last_mut() {
                entry.member = Member::Kept { start: (start - open) as u32, end: (self.at - 1 - open) as u32 };
            }
            start = self.at;
        }
        let entries = self.arena.alloc_slice_copy(&self.entries[first..]);
        self.entries.truncate(first);
        Ok(self.arena.alloc(Map::new(self.arena, entries, Origin::Json(&self.text[open..self.at]))))
    }

    fn array(&mut self, depth: usize) -> Result<&'a List<'a>, Fault> {
        let (open, first) = (self.at, self.items.len());
        let mut more = self.enter(depth, b']')?;
        while more {
            self.value(
                depth,
                #[inline(always)]
                |parser, item| parser.items.push(item),
            )?;
            more = self.separator(b']')?;
        }
        let items = self.arena.alloc_slice_copy(&self.items[first..]);
        self.items.truncate(first);
        Ok(self.arena.alloc(List { items, origin: Origin::Json(&self.text[open..self.at]) }))
    }

    /// Passes an opening bracket, and says whether anything is inside.
    #[inline(always)]
    fn enter(&mut self, depth: usize, close: u8) -> Result<bool, Fault> {
        if depth > limits::NESTING {
            return Err(Fault::TooDeep);
        }
        self.at += 1;
        let empty = self.next_token() == close;
        self.at += usize::from(empty);
        Ok(!empty)
    }

    /// Passes what follows a member, and says whether another comes.
    #[inline(always)]
    fn separator(&mut self, close: u8) -> Result<bool, Fault> {
        self.elements += 1;
        if self.elements > limits::ELEMENTS {
            return Err(Fault::TooMany);
        }
        let token = self.next_token();
        if token != b',' && token != close {
            return Err(Fault::Comma);
        }
        self.at += 1;
        Ok(token == b',')
    }

    #[inline(always)]
    fn string(&mut self) -> Result<&'a str, Fault> {
        let start = self.at + 1;
        self.at = start + plain_run(&self.text.as_bytes()[start..]);
        if self.peek() != b'"' {
            return self.escaped_string(start);
        }
        self.at += 1;
        Ok(&self.text[start..self.at - 1])
    }

    #[cold]
    fn escaped_string(&mut self, start: usize) -> Result<&'a str, Fault> {
        while self.peek() == b'\\' {
            self.at = (self.at + 2).min(self.text.len());
            self.at += plain_run(&self.text.as_bytes()[self.at..]);
        }
        if self.peek() != b'"' {
            return Err(Fault::Control);
        }
        let unescaped: String = serde_json::from_str(&self.text[start - 1..=self.at]).map_err(|_| Fault::Escape)?;
        self.at += 1;
        Ok(self.arena.alloc_str(&unescaped))
    }

    /// Passes a number's whole part, and gives it if that is all and it surely fits.
    #[inline(always)]
    fn short_integer(&mut self) -> Result<Option<i64>, Fault> {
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

    fn long_number(&mut self, start: usize) -> Result<Value<'a>, Fault> {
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
            return Ok(Value::Number(digits));
        }
        Ok(digits.parse().map(Value::Int).or_else(|_| digits.parse().map(Value::UInt)).unwrap_or(Value::Number(digits)))
    }

    /// Passes one or more digits. Their value is right for up to 18 of them.
    #[inline(always)]
    fn digits(&mut self) -> Result<i64, Fault> {
        let start = self.at;
        let mut value = 0i64;
        while let digit @ b'0'..=b'9' = self.peek() {
            value = value.wrapping_mul(10).wrapping_add(i64::from(digit - b'0'));
            self.at += 1;
        }
        if self.at == start { Err(Fault::Digit) } else { Ok(value) }
    }
}
