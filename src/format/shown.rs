//! Keys, values and headers inside a JSON document, without losing a byte of what cannot be decoded.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bumpalo::Bump;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::{Format, FormatError, FormatResult, json};
use crate::base::value::Value;

/// How a string stands for bytes that are not shown in their topic's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    Text,
    Base64,
}

pub struct Shown {
    /// `None` for a null key or value.
    pub json: Option<Box<RawValue>>,
    pub encoding: Option<Encoding>,
}

impl Shown {
    /// Shows the bytes as text if they are UTF-8, or else as base64.
    pub fn raw(bytes: Option<&[u8]>) -> Shown {
        let Some(bytes) = bytes else { return Shown { json: None, encoding: None } };
        let (text, encoding) = match str::from_utf8(bytes) {
            Ok(text) => (to_raw_value(text), Encoding::Text),
            Err(_) => (to_raw_value(&BASE64_STANDARD.encode(bytes)), Encoding::Base64),
        };
        Shown { json: text.ok(), encoding: Some(encoding) }
    }

    /// Shows `decoded` on one line, or else the raw bytes.
    pub fn new(bytes: Option<&[u8]>, decoded: Option<Value<'_>>) -> Shown {
        // JSON's `null` must not look like a tombstone, nor bytes like text.
        let json = decoded.filter(|value| !matches!(value, Value::Null | Value::Bytes(_))).and_then(|value| {
            let mut out = Vec::new();
            json::encode(value, &mut out).ok()?;
            RawValue::from_string(on_one_line(&String::from_utf8(out).ok()?)).ok()
        });
        json.map_or_else(|| Shown::raw(bytes), |json| Shown { json: Some(json), encoding: None })
    }

    pub fn meaning<'a>(&'a self, arena: &'a Bump) -> FormatResult<Meaning<'a>> {
        let Some(json) = &self.json else { return Ok(Meaning::Bytes(None)) };
        let bytes = match (self.encoding, json::decode(json.get().as_bytes(), arena)?) {
            (None, value) => return Ok(Meaning::Value(value)),
            (Some(Encoding::Text), Value::String(text)) => text.into(),
            (Some(Encoding::Base64), Value::String(text)) => {
                BASE64_STANDARD.decode(text).map_err(|_| FormatError::new("it is not base64"))?
            }
            (Some(_), _) => return Err(FormatError::new("with an encoding, it must be a string")),
        };
        Ok(Meaning::Bytes(Some(bytes)))
    }

    fn of_text(bytes: Option<&[u8]>) -> Shown {
        Shown::new(bytes, bytes.map(Value::text))
    }

    fn into_text(self) -> FormatResult<Option<Vec<u8>>> {
        let mut out = Vec::new();
        match self.meaning(&Bump::new())? {
            Meaning::Bytes(bytes) => Ok(bytes),
            Meaning::Value(value) => Format::Text.encode(value, &mut out).map(|()| Some(out)),
        }
    }
}

pub enum Meaning<'a> {
    /// They are written as they are.
    Bytes(Option<Vec<u8>>),
    /// It is written in the topic's format.
    Value(Value<'a>),
}

/// A line break in JSON text is never inside a string.
fn on_one_line(json: &str) -> String {
    json.split(['\n', '\r']).map(|line| line.trim_matches([' ', '\t'])).collect()
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ShownHeader {
    name: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name_encoding: Option<Encoding>,
    value: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_encoding: Option<Encoding>,
}

impl ShownHeader {
    pub fn new(name: &[u8], value: Option<&[u8]>) -> Self {
        let (name, value) = (Shown::of_text(Some(name)), Shown::of_text(value));
        ShownHeader { name: name.json, name_encoding: name.encoding, value: value.json, value_encoding: value.encoding }
    }

    pub fn into_bytes(self) -> FormatResult<(Vec<u8>, Option<Vec<u8>>)> {
        let name = Shown { json: self.name, encoding: self.name_encoding }.into_text()?;
        let value = Shown { json: self.value, encoding: self.value_encoding }.into_text()?;
        Ok((name.ok_or_else(|| FormatError::new("a header has no name"))?, value))
    }
}
