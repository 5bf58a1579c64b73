//! What the formats with a schema have in common.

use super::{FormatError, FormatResult};
use crate::base::value::{Origin, Value};

/// Another schema that a schema names. In a list, each comes after those that it names itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SchemaReference {
    /// An Avro type's full name, a Protobuf import's path, or a JSON Schema's `$ref`.
    pub name: String,
    pub text: String,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct SchemaError(pub String);

pub type SchemaResult<T = ()> = Result<T, SchemaError>;

/// What encoding does with a field that the schema lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnknownFields {
    Error,
    Drop,
}

/// How freely an encoder treats a value that is not quite of its schema.
#[derive(Clone, Copy, Debug)]
pub struct Conversion {
    pub unknown_fields: UnknownFields,
    /// Whether a string stands for bytes in base64, as it does in JSON. In a format that has bytes of
    /// its own, a string that looks like base64 is still text.
    pub base64: bool,
}

impl From<UnknownFields> for Conversion {
    fn from(unknown_fields: UnknownFields) -> Self {
        Conversion { unknown_fields, base64: true }
    }
}

pub const TEXT_FOR_BYTES: &str = "expected bytes, found string; convert it with bytes() or base64.decode()";

/// Bytes of one schema together with its references.
pub const MAX_SCHEMA_BYTES: usize = 8 << 20;

pub fn check_size(text: &str, references: &[SchemaReference]) -> SchemaResult {
    if text.len() + references.iter().map(|reference| reference.text.len()).sum::<usize>() > MAX_SCHEMA_BYTES {
        return Err(SchemaError(format!("the schema is larger than the limit of {} MiB", MAX_SCHEMA_BYTES >> 20)));
    }
    Ok(())
}

/// The error goes on a sentence that has named the schema.
pub fn read_json(text: &str) -> Result<serde_json::Value, String> {
    serde_json::from_str(text).map_err(|error| match error.to_string() {
        cause if cause.starts_with("recursion limit") => "nests deeper than the limit of 127 levels of JSON".to_owned(),
        cause => format!("is not JSON: {cause}"),
    })
}

/// Fields that a decoder could only keep as bytes have no form in another format. The value must be one that
/// was just encoded, which bounds its size and depth.
pub fn refuse_unknown_fields(value: Value<'_>) -> FormatResult {
    match value.present() {
        Some(Value::List(list)) if !matches!(list.origin, Origin::Json(_)) => (list.items.iter().enumerate())
            .try_for_each(|(at, &item)| refuse_unknown_fields(item).map_err(|error| error.at_index(at))),
        Some(Value::Map(map)) => match map.origin {
            Origin::Json(_) => Ok(()),
            Origin::Typed(typed) | Origin::EditedTyped(typed) if !typed.unknown.is_empty() => Err(FormatError::new(
                "it has unknown fields, which only Protobuf can hold; set `unknown_fields: drop` to lose them",
            )),
            _ => (map.entries().iter())
                .try_for_each(|entry| refuse_unknown_fields(entry.value).map_err(|error| error.at_key(entry.key))),
        },
        _ => Ok(()),
    }
}
