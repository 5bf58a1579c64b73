//! The formats of keys and values: bytes to [`Value`] and back.

pub mod avro;
pub mod codec;
pub mod connect;
mod digits;
mod error;
mod float;
pub mod json;
mod json_schema;
mod layout;
mod number;
mod parsed;
mod protobuf;
pub mod registry;
pub mod schema;
pub mod shown;

use std::io::Write;

use bumpalo::Bump;

pub use error::{FormatError, FormatResult};
pub use layout::{Layout, SchemaKind};
pub use number::JavaNumber;
pub use parsed::{Parsed, ReadAs, ReadOptions, Resolution};

use crate::base::value::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Text,
    Bytes,
    Number(JavaNumber),
}

impl Format {
    #[inline]
    pub fn decode<'a>(self, bytes: &'a [u8], arena: &'a Bump) -> FormatResult<Value<'a>> {
        match self {
            Format::Json => json::decode(bytes, arena),
            Format::Text => Ok(Value::text(bytes)),
            Format::Bytes => Ok(Value::Bytes(bytes)),
            Format::Number(number) => number.decode(bytes),
        }
    }

    /// Appends to `out`. After an error, `out` may end in a partial value.
    #[inline]
    pub fn encode(self, value: Value<'_>, out: &mut Vec<u8>) -> FormatResult {
        let written = match (self, value.present().unwrap_or(Value::Null)) {
            (Format::Json, value) => return json::encode(value, out),
            (_, Value::Null) => return Err(FormatError::new("it is null; a `tombstone` step writes a null value")),
            (Format::Number(number), value) => return number.encode(value, out),
            (_, Value::String(text) | Value::Type(text)) => out.write_all(text.as_bytes()),
            (_, Value::Bytes(bytes) | Value::NotText(bytes)) => out.write_all(bytes),
            (_, Value::Timestamp(instant)) => write!(out, "{instant}"),
            (_, Value::Duration(span)) => write!(out, "{span}"),
            (_, other) => return json::encode(other, out),
        };
        written.map_err(|error| FormatError::new(error.to_string()))
    }
}
