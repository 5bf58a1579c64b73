//! `"%s costs %.2f".format([name, price])`.

use bigdecimal::RoundingMode;

use super::convert::spell;
use super::{Function, method, mismatch, strftime, time};
use crate::base::limits;
use crate::base::value::{Map, Value};
use crate::expr::compare::{integer, is_number, nearest_double};
use crate::expr::{EvalError, EvalResult, Frame, decimal};

pub const FUNCTIONS: &[Function] = &[method("format", 2..=3, format)
    .gives("string")
    .checking(1, strftime::check_for_formatting)
    .with_zone(2, strftime::format)];

const DEFAULT_PRECISION: usize = 6;
const MAX_PRECISION: usize = 100;
const MAX_WIDTH: usize = 1000;

fn format<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    if let Value::Timestamp(_) = args[0] {
        return time::in_named_zone(frame, args, 2, strftime::format);
    }
    let [Value::String(mut rest), Value::List(list)] = *args else { return mismatch(args) };
    let mut values = list.items.iter();
    let mut writer = TextWriter { frame, text: String::new() };
    while let Some((plain, clause)) = rest.split_once('%') {
        writer.push(plain)?;
        if let Some(after) = clause.strip_prefix('%') {
            writer.push("%")?;
            rest = after;
            continue;
        }
        let (width, clause) = split_width(clause)?;
        let (precision, clause) = split_precision(clause)?;
        let mut chars = clause.chars();
        let value =
            values.next().ok_or_else(|| EvalError::new("the format has more clauses than the list has values"))?;
        let start = writer.text.len();
        writer.clause(chars.next(), precision, *value)?;
        writer.pad(start, width, *value)?;
        rest = chars.as_str();
    }
    writer.push(rest)?;
    Ok(Value::String(writer.frame.arena().alloc_str(&writer.text)))
}

#[derive(Clone, Copy)]
enum Width {
    Any,
    SpacesBefore(usize),
    ZerosBefore(usize),
    SpacesAfter(usize),
}

fn split_width(clause: &str) -> Result<(Width, &str), EvalError> {
    let (width, clause): (fn(usize) -> Width, _) = match clause.bytes().next() {
        Some(b'-') => (Width::SpacesAfter, &clause[1..]),
        Some(b'0') => (Width::ZerosBefore, clause),
        Some(b'1'..=b'9') => (Width::SpacesBefore, clause),
        _ => return Ok((Width::Any, clause)),
    };
    let (digits, rest) = clause.split_at(clause.bytes().take_while(u8::is_ascii_digit).count());
    match digits.parse() {
        Ok(least @ 0..=MAX_WIDTH) => Ok((width(least), rest)),
        _ => Err(EvalError::composed(format!("a width must be a number from 0 to {MAX_WIDTH}"))),
    }
}

fn split_precision(clause: &str) -> Result<(usize, &str), EvalError> {
    let Some(clause) = clause.strip_prefix('.') else { return Ok((DEFAULT_PRECISION, clause)) };
    let (digits, rest) = clause.split_at(clause.bytes().take_while(u8::is_ascii_digit).count());
    match digits.parse() {
        Ok(precision @ 0..=MAX_PRECISION) => Ok((precision, rest)),
        _ => Err(EvalError::composed(format!("a precision must be a number from 0 to {MAX_PRECISION}"))),
    }
}

struct TextWriter<'f, 'a> {
    frame: &'f mut Frame<'a>,
    text: String,
}

impl TextWriter<'_, '_> {
    fn push(&mut self, text: &str) -> Result<(), EvalError> {
        self.frame.charge(1, text.len())?;
        self.text.push_str(text);
        Ok(())
    }

    /// Widens the text of `value`, which begins at `start`.
    fn pad(&mut self, start: usize, width: Width, value: Value<'_>) -> Result<(), EvalError> {
        let written = &self.text[start..];
        let (least, at, filler) = match width {
            Width::Any => return Ok(()),
            Width::SpacesBefore(least) => (least, start, " "),
            Width::SpacesAfter(least) => (least, self.text.len(), " "),
            Width::ZerosBefore(least) => match value {
                Value::Double(number) if !number.is_finite() => (least, start, " "),
                _ => (least, start + usize::from(is_number(&value) && written.starts_with('-')), "0"),
            },
        };
        let missing = least - written.chars().take(least).count();
        self.frame.charge(1 + least as u64 / 32, missing)?;
        self.text.insert_str(at, &filler.repeat(missing));
        Ok(())
    }

    fn clause(&mut self, verb: Option<char>, precision: usize, value: Value<'_>) -> Result<(), EvalError> {
        self.frame.read(&value)?;
        match (verb, value.computable()) {
            (Some('s'), _) => self.value(value, 0),
            (Some('d'), number) if is_number(&number) => self.value(value, 0),
            (Some('f' | 'e'), Value::Double(number)) if !number.is_finite() => self.value(Value::Double(number), 0),
            (Some('f'), Value::Int(_) | Value::UInt(_) | Value::Decimal(_)) => {
                let number = decimal::of(self.frame, value)?;
                self.frame.work(4 + precision)?;
                self.push(&decimal::rounded(&number, precision as i64, RoundingMode::HalfEven)?.to_plain_string())
            }
            (Some(verb @ ('f' | 'e')), _) => {
                let number =
                    nearest_double(value).ok_or_else(|| EvalError::expected("a number for %f or %e", value))?;
                self.frame.work(16 + precision)?;
                self.push(&if verb == 'f' { format!("{number:.precision$}") } else { scientific(number, precision) })
            }
            (Some('b'), Value::Bool(flag)) => self.push(if flag { "1" } else { "0" }),
            (Some(verb @ ('x' | 'X')), Value::String(text)) => self.hex(verb, text.as_bytes()),
            (Some(verb @ ('x' | 'X')), Value::Bytes(bytes)) => self.hex(verb, bytes),
            (Some(verb @ ('d' | 'b' | 'o' | 'x' | 'X')), _) => {
                let number = integer(value).ok_or_else(|| EvalError::expected("an integer for this clause", value))?;
                self.push(&in_radix(verb, number))
            }
            _ => Err(EvalError::new("a clause must be %s, %d, %f, %e, %b, %o, %x, %X or %%")),
        }
    }

    fn hex(&mut self, verb: char, bytes: &[u8]) -> Result<(), EvalError> {
        let encode = if verb == 'x' { hex::encode } else { hex::encode_upper };
        bytes.chunks(32).try_for_each(|chunk| self.push(&encode(chunk)))
    }

    fn value(&mut self, value: Value<'_>, depth: usize) -> Result<(), EvalError> {
        match value {
            Value::List(_) | Value::Map(_) if depth >= limits::NESTING => Err(EvalError::too_deep()),
            Value::List(list) => {
                self.push("[")?;
                for (at, item) in list.items.iter().enumerate() {
                    self.push(if at > 0 { ", " } else { "" })?;
                    self.value(*item, depth + 1)?;
                }
                self.push("]")
            }
            Value::Map(map) => self.map(map, depth + 1),
            other => {
                self.frame.read(&other)?;
                let text = spell(self.frame, other)?;
                self.push(&text)
            }
        }
    }

    fn map(&mut self, map: &Map<'_>, depth: usize) -> Result<(), EvalError> {
        let comparisons_each = 1 + map.entries().len().max(1).ilog2() as usize;
        let mut entries = Vec::new();
        for entry in map.entries() {
            let key = spell(self.frame, entry.key)?;
            self.frame.scan((32 + key.len()) * comparisons_each)?;
            entries.push((key, entry.value));
        }
        entries.sort_by(|(a, _), (b, _)| a.cmp(b));
        self.push("{")?;
        for (at, (key, value)) in entries.iter().enumerate() {
            self.push(if at > 0 { ", " } else { "" })?;
            self.push(key)?;
            self.push(": ")?;
            self.value(*value, depth)?;
        }
        self.push("}")
    }
}

/// CEL signs the exponent and gives it at least two digits.
fn scientific(number: f64, precision: usize) -> String {
    let text = format!("{number:.precision$e}");
    match text.split_once('e').map(|(mantissa, exponent)| (mantissa, exponent.parse::<i32>())) {
        Some((mantissa, Ok(exponent))) => format!("{mantissa}e{exponent:+03}"),
        _ => text,
    }
}

fn in_radix(verb: char, number: i128) -> String {
    let (sign, size) = (if number < 0 { "-" } else { "" }, number.unsigned_abs());
    match verb {
        'b' => format!("{sign}{size:b}"),
        'o' => format!("{sign}{size:o}"),
        'x' => format!("{sign}{size:x}"),
        'X' => format!("{sign}{size:X}"),
        _ => number.to_string(),
    }
}
