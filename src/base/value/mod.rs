//! The values that formats decode, expressions read and build, and formats encode.
//!
//! A value is `Copy`. It borrows from the record's bytes, from a compiled expression, or from an
//! arena that is reset for each record.

mod map;
mod projection;
pub mod shape;
mod time;

use std::sync::atomic::{AtomicU64, Ordering};

use bumpalo::Bump;

pub use map::{Entry, Map, MemberSpan};
pub use projection::Projection;
pub use time::{Duration, Timestamp};

// A whole word for the tag keeps copies aligned. With one byte, they stall on the stores before them.
#[repr(u64)]
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    UInt(u64),
    Double(f64),
    /// A JSON number that no `Int` or `UInt` spells the same way, such as `4.50`. It keeps its
    /// digits until something computes with it.
    Number(&'a str),
    /// An exact number in plain notation: an optional `-`, digits, and as many fraction digits as
    /// its scale.
    Decimal(&'a str),
    String(&'a str),
    /// A key, header or value that should be text but is not UTF-8. It can be passed on or read
    /// with `bytes()`; any other use is an error.
    NotText(&'a [u8]),
    Bytes(&'a [u8]),
    Timestamp(Timestamp),
    Duration(Duration),
    List(&'a List<'a>),
    Map(&'a Map<'a>),
    Optional(Option<&'a Value<'a>>),
    /// A type, by its name in CEL.
    Type(&'static str),
}

/// Where a list or map came from, so that an encoder can copy what no step touched.
#[derive(Clone, Copy, Debug)]
pub enum Origin<'a> {
    Built,
    /// It is exactly this JSON text.
    Json(&'a str),
    /// It was this JSON text, and something inside it has changed.
    EditedJson(&'a str),
    /// It is exactly this encoding, under a schema.
    Typed(&'a Typed<'a>),
    /// It was this encoding, and something inside it has changed.
    EditedTyped(&'a Typed<'a>),
}

/// What a schema's decoder leaves for an encoder that may meet the value again.
#[derive(Clone, Copy, Debug)]
pub struct Typed<'a> {
    /// The full name of its record or message type, or empty.
    pub name: &'a str,
    /// It comes from [`Typed::new_identities`], and is equal only for the same type of the same parsed schema.
    pub identity: u64,
    pub bytes: &'a [u8],
    /// The fields that the schema does not know, as they were encoded.
    pub unknown: &'a [u8],
}

impl Typed<'_> {
    /// Matches no type.
    pub const NO_IDENTITY: u64 = 0;

    /// The first of `count` numbers that are never given out again.
    pub fn new_identities(count: usize) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(Typed::NO_IDENTITY + 1);
        NEXT.fetch_add(count as u64, Ordering::Relaxed)
    }
}

impl<'a> Origin<'a> {
    /// What a schema's decoder left, whether or not the value was edited since.
    #[inline]
    pub fn typed(self) -> Option<&'a Typed<'a>> {
        if let Origin::Typed(typed) | Origin::EditedTyped(typed) = self { Some(typed) } else { None }
    }

    #[must_use]
    pub fn edited(self) -> Self {
        match self {
            Origin::Json(text) => Origin::EditedJson(text),
            Origin::Typed(typed) => Origin::EditedTyped(typed),
            other => other,
        }
    }
}

/// With an edited origin, each item is the original one or an edit of it.
#[derive(Clone, Copy, Debug)]
pub struct List<'a> {
    pub items: &'a [Value<'a>],
    pub origin: Origin<'a>,
}

impl<'a> Value<'a> {
    pub fn list(arena: &'a Bump, items: &'a [Value<'a>]) -> Self {
        Value::List(arena.alloc(List { items, origin: Origin::Built }))
    }

    /// Of entries with the same key, the last one's value is kept.
    pub fn map(arena: &'a Bump, entries: &'a [Entry<'a>]) -> Self {
        Value::Map(arena.alloc(Map::new(arena, entries, Origin::Built)))
    }

    pub fn fields<const N: usize>(arena: &'a Bump, names: [&'a str; N], values: [Value<'a>; N]) -> Self {
        Value::map(arena, arena.alloc_slice_fill_with(N, |at| Entry::field(names[at], values[at])))
    }

    /// A `Number`, if these are the digits of one. Encoders copy them unread.
    pub fn number(digits: &'a str) -> Option<Self> {
        let (plain, exponent) = digits.split_once(['e', 'E']).unwrap_or((digits, "0"));
        let exponent = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
        (Value::decimal(plain).is_some() && is_digits(exponent)).then_some(Value::Number(digits))
    }

    /// Gives a `Decimal`, if these are the digits of one.
    pub fn decimal(digits: &'a str) -> Option<Self> {
        let unsigned = digits.strip_prefix('-').unwrap_or(digits);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
        let is_padded = whole.len() > 1 && whole.starts_with('0');
        (is_digits(whole) && is_digits(fraction) && !is_padded).then_some(Value::Decimal(digits))
    }

    pub fn text(bytes: &'a [u8]) -> Self {
        simdutf8::basic::from_utf8(bytes).map_or(Value::NotText(bytes), Value::String)
    }

    /// The value inside any optionals, or `None` if one of them is empty.
    #[inline]
    pub fn present(mut self) -> Option<Self> {
        while let Value::Optional(inner) = self {
            self = *inner?;
        }
        Some(self)
    }

    /// The type's name in CEL.
    pub fn type_name(&self) -> &'static str {
        match self {
            Value::Null => "null_type",
            Value::Bool(_) => "bool",
            Value::Int(_) => "int",
            Value::UInt(_) => "uint",
            Value::Number(digits) if is_long_integer(digits) => "decimal",
            Value::Double(_) | Value::Number(_) => "double",
            Value::Decimal(_) => "decimal",
            Value::String(_) => "string",
            Value::NotText(_) => "text that is not UTF-8",
            Value::Bytes(_) => "bytes",
            Value::Timestamp(_) => "google.protobuf.Timestamp",
            Value::Duration(_) => "google.protobuf.Duration",
            Value::List(_) => "list",
            Value::Map(_) => "map",
            Value::Optional(_) => "optional_type",
            Value::Type(_) => "type",
        }
    }

    /// The type's name in a message.
    pub fn plain_type_name(&self) -> &'static str {
        match self {
            Value::Null => "null",
            Value::Timestamp(_) => "timestamp",
            Value::Duration(_) => "duration",
            other => other.type_name(),
        }
    }

    /// Turns a `Number` into what it computes as; other values stay as they are.
    #[inline]
    pub fn computable(self) -> Self {
        match self {
            // As doubles, two different 30-digit ids would compare equal.
            Value::Number(digits) if is_long_integer(digits) => Value::Decimal(digits),
            Value::Number(digits) => Value::Double(digits.parse().unwrap_or(f64::NAN)),
            other => other,
        }
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_long_integer(digits: &str) -> bool {
    digits != "-0" && digits.bytes().all(|byte| byte == b'-' || byte.is_ascii_digit())
}
