//! Values that a program owns: its literals, and what was computed from them while compiling.

use super::{EvalError, EvalResult, Frame};
use crate::base::value::{Entry, Map, Origin, Value};

#[derive(Debug)]
pub enum Constant {
    /// A value that borrows nothing.
    Plain(Value<'static>),
    String(Box<str>),
    Number(Box<str>),
    Decimal(Box<str>),
    Bytes(Box<[u8]>),
    Optional(Box<Constant>),
    List(Box<[Constant]>),
    Map(Box<[(Constant, Constant)]>),
}

impl Constant {
    pub fn of(value: Value<'_>) -> Constant {
        match value {
            Value::Null => Constant::Plain(Value::Null),
            Value::Bool(flag) => Constant::Plain(Value::Bool(flag)),
            Value::Int(number) => Constant::Plain(Value::Int(number)),
            Value::UInt(number) => Constant::Plain(Value::UInt(number)),
            Value::Double(number) => Constant::Plain(Value::Double(number)),
            Value::Timestamp(instant) => Constant::Plain(Value::Timestamp(instant)),
            Value::Duration(span) => Constant::Plain(Value::Duration(span)),
            Value::Type(name) => Constant::Plain(Value::Type(name)),
            Value::Optional(None) => Constant::Plain(Value::Optional(None)),
            Value::Optional(Some(content)) => Constant::Optional(Box::new(Constant::of(*content))),
            Value::String(text) => Constant::String(text.into()),
            Value::Number(digits) => Constant::Number(digits.into()),
            Value::Decimal(digits) => Constant::Decimal(digits.into()),
            Value::Bytes(bytes) | Value::NotText(bytes) => Constant::Bytes(bytes.into()),
            Value::List(list) => Constant::List(list.items.iter().copied().map(Constant::of).collect()),
            Value::Map(map) => Constant::Map(
                map.entries().iter().map(|entry| (Constant::of(entry.key), Constant::of(entry.value))).collect(),
            ),
        }
    }

    #[inline]
    pub fn value<'a>(&'a self, frame: &mut Frame<'a>) -> EvalResult<'a> {
        match self {
            Constant::Plain(value) => Ok(*value),
            Constant::String(text) => Ok(Value::String(text)),
            Constant::Number(digits) => Ok(Value::Number(digits)),
            Constant::Decimal(digits) => Ok(Value::Decimal(digits)),
            Constant::Bytes(bytes) => Ok(Value::Bytes(bytes)),
            Constant::Optional(content) => optional(content, frame),
            Constant::List(items) => list(items, frame),
            Constant::Map(entries) => map(entries, frame),
        }
    }

    pub fn known_type(&self) -> Option<&'static str> {
        match self {
            Constant::Plain(Value::Optional(_)) | Constant::Optional(_) => None,
            Constant::Plain(value) => Some(value.type_name()),
            Constant::Number(digits) => Some(Value::Number(digits).type_name()),
            Constant::String(_) => Some("string"),
            Constant::Decimal(_) => Some("decimal"),
            Constant::Bytes(_) => Some("bytes"),
            Constant::List(_) => Some("list"),
            Constant::Map(_) => Some("map"),
        }
    }
}

fn optional<'a>(content: &'a Constant, frame: &mut Frame<'a>) -> EvalResult<'a> {
    let content = content.value(frame)?;
    frame.optional(Some(content))
}

fn list<'a>(items: &'a [Constant], frame: &mut Frame<'a>) -> EvalResult<'a> {
    frame.reserve_list(items.len())?;
    let arena = frame.arena();
    Ok(Value::list(arena, arena.alloc_slice_try_fill_iter(items.iter().map(|item| item.value(frame)))?))
}

fn map<'a>(entries: &'a [(Constant, Constant)], frame: &mut Frame<'a>) -> EvalResult<'a> {
    frame.reserve_map(entries.len())?;
    let arena = frame.arena();
    let entries =
        entries.iter().map(|(key, value)| Ok::<_, EvalError>(Entry::new(key.value(frame)?, value.value(frame)?)));
    Ok(Value::Map(arena.alloc(Map::of_distinct(arena, arena.alloc_slice_try_fill_iter(entries)?, Origin::Built))))
}
