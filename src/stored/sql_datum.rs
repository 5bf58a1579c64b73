//! A value on its way to or from the database. It owns its contents, and keeps its type when it is stored in a mark.

use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bumpalo::Bump;
use serde::{Deserialize, Serialize};

use crate::base::value::{Timestamp, Value};
use crate::format::{FormatError, json};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Datum {
    Null,
    Bool(bool),
    Int(i64),
    /// As text, since JSON has no NaN.
    Double(String),
    Decimal(String),
    Text(String),
    /// In base64.
    Bytes(String),
    /// In RFC 3339.
    Timestamp(String),
    Json(String),
    List(Vec<Datum>),
    /// Text with half of a surrogate pair, in JSON and as bytes. Only a parameter can be that, so it is never stored.
    #[serde(skip)]
    HalfText(String, Box<Datum>),
}

impl Datum {
    pub fn of(value: Value<'_>) -> Result<Datum, FormatError> {
        Ok(match value.present().unwrap_or(Value::Null) {
            Value::Null | Value::Optional(_) => Datum::Null,
            Value::Bool(flag) => Datum::Bool(flag),
            Value::Int(number) => Datum::Int(number),
            Value::UInt(number) => Datum::Decimal(number.to_string()),
            Value::Double(number) => Datum::Double(number.to_string()),
            Value::Number(digits) | Value::Decimal(digits) => Datum::Decimal(digits.to_owned()),
            Value::String(text) | Value::Type(text) => Datum::Text(text.to_owned()),
            Value::Bytes(bytes) => Datum::bytes(bytes),
            text @ Value::NotText(bytes) => match json_text(text) {
                Ok(text) => Datum::HalfText(text, Box::new(Datum::bytes(bytes))),
                Err(_) => Datum::bytes(bytes),
            },
            Value::Timestamp(instant) => Datum::Timestamp(instant.to_string()),
            Value::Duration(span) => Datum::Text(span.to_string()),
            Value::List(list) => Datum::List(list.items.iter().copied().map(Datum::of).collect::<Result<_, _>>()?),
            map @ Value::Map(_) => Datum::Json(json_text(map)?),
        })
    }

    pub fn bytes(bytes: &[u8]) -> Datum {
        Datum::Bytes(BASE64_STANDARD.encode(bytes))
    }

    pub fn value<'a>(&self, arena: &'a Bump) -> Result<Value<'a>, FormatError> {
        let damaged = || FormatError::new("the result that its mark holds is damaged");
        Ok(match self {
            Datum::Null => Value::Null,
            Datum::Bool(flag) => Value::Bool(*flag),
            Datum::Int(number) => Value::Int(*number),
            Datum::Double(text) => Value::Double(text.parse().map_err(|_| damaged())?),
            Datum::Decimal(digits) => {
                let digits = &*arena.alloc_str(digits);
                Value::decimal(digits).or_else(|| Value::number(digits)).ok_or_else(damaged)?
            }
            Datum::Text(text) => Value::String(arena.alloc_str(text)),
            Datum::Bytes(text) => {
                Value::Bytes(arena.alloc_slice_copy(&BASE64_STANDARD.decode(text).map_err(|_| damaged())?))
            }
            Datum::Timestamp(text) => Value::Timestamp(Timestamp::parse(text).ok_or_else(damaged)?),
            Datum::Json(text) | Datum::HalfText(text, _) => json::decode(arena.alloc_str(text).as_bytes(), arena)?,
            Datum::List(items) => {
                Value::list(arena, arena.alloc_slice_try_fill_iter(items.iter().map(|item| item.value(arena)))?)
            }
        })
    }

    /// As a JSON topic would have it.
    pub fn json(&self) -> String {
        match self {
            Datum::Null => "null".to_owned(),
            Datum::Bool(flag) => flag.to_string(),
            Datum::Int(number) => number.to_string(),
            Datum::Double(text) if text.parse().is_ok_and(f64::is_finite) => text.clone(),
            Datum::Decimal(text) | Datum::Json(text) | Datum::HalfText(text, _) => text.clone(),
            Datum::Double(text) | Datum::Text(text) | Datum::Bytes(text) | Datum::Timestamp(text) => {
                serde_json::Value::from(text.as_str()).to_string()
            }
            Datum::List(items) => {
                let mut list = String::from("[");
                for (at, item) in items.iter().enumerate() {
                    _ = write!(list, "{}{}", if at == 0 { "" } else { "," }, item.json());
                }
                list + "]"
            }
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Datum::Null => "null",
            Datum::Bool(_) => "a bool",
            Datum::Int(_) | Datum::Double(_) | Datum::Decimal(_) => "a number",
            Datum::Text(_) | Datum::HalfText(..) => "this text",
            Datum::Bytes(_) => "bytes",
            Datum::Timestamp(_) => "a timestamp",
            Datum::Json(_) => "a map",
            Datum::List(_) => "a list",
        }
    }

    /// In memory.
    pub fn size(&self) -> usize {
        size_of::<Datum>()
            + match self {
                Datum::Null | Datum::Bool(_) | Datum::Int(_) => 0,
                Datum::Double(text)
                | Datum::Decimal(text)
                | Datum::Text(text)
                | Datum::Bytes(text)
                | Datum::Timestamp(text)
                | Datum::Json(text) => text.len(),
                Datum::List(items) => items.iter().map(Datum::size).sum(),
                Datum::HalfText(text, bytes) => text.len() + bytes.size(),
            }
    }
}

fn json_text(value: Value<'_>) -> Result<String, FormatError> {
    let mut text = Vec::new();
    json::encode(value, &mut text)?;
    Ok(String::from_utf8(text).expect("JSON is UTF-8"))
}
