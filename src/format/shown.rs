//! Keys, values and headers inside a JSON document, without losing a byte of what cannot be decoded.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bumpalo::Bump;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::{Format, FormatError, json};
use crate::value::Value;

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
    /// As text if it is UTF-8, else as base64.
    pub fn raw(bytes: Option<&[u8]>) -> Shown {
        let Some(bytes) = bytes else { return Shown { json: None, encoding: None } };
        let (text, encoding) = match str::from_utf8(bytes) {
            Ok(text) => (to_raw_value(text), Encoding::Text),
            Err(_) => (to_raw_value(&BASE64_STANDARD.encode(bytes)), Encoding::Base64),
        };
        Shown { json: text.ok(), encoding: Some(encoding) }
    }

    /// Decoded and on one line, or raw if it cannot be.
    pub fn new(bytes: Option<&[u8]>, format: Format) -> Shown {
        let decoded = bytes.and_then(|bytes| {
            let (arena, mut out) = (Bump::new(), Vec::new());
            match format.decode(bytes, &arena).ok()? {
                // JSON's `null` must not look like a tombstone, nor bytes like text.
                Value::Null | Value::Bytes(_) => return None,
                value => json::encode(value, &mut out).ok()?,
            }
            RawValue::from_string(on_one_line(&String::from_utf8(out).ok()?)).ok()
        });
        decoded.map_or_else(|| Shown::raw(bytes), |json| Shown { json: Some(json), encoding: None })
    }

    /// The bytes that it stands for in a topic of this format.
    pub fn into_bytes(self, format: Format) -> Result<Option<Vec<u8>>, FormatError> {
        let Some(json) = self.json else { return Ok(None) };
        let (arena, mut out) = (Bump::new(), Vec::new());
        match (self.encoding, json::decode(json.get().as_bytes(), &arena)?) {
            (None, value) => format.encode(value, &mut out)?,
            (Some(Encoding::Text), Value::String(text)) => out = text.into(),
            (Some(Encoding::Base64), Value::String(text)) => {
                out = BASE64_STANDARD.decode(text).map_err(|_| FormatError::new("it is not base64"))?;
            }
            (Some(_), _) => return Err(FormatError::new("with an encoding, it must be a string")),
        }
        Ok(Some(out))
    }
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
        let (name, value) = (Shown::new(Some(name), Format::Text), Shown::new(value, Format::Text));
        ShownHeader { name: name.json, name_encoding: name.encoding, value: value.json, value_encoding: value.encoding }
    }

    pub fn into_bytes(self) -> Result<(Vec<u8>, Option<Vec<u8>>), FormatError> {
        let name = Shown { json: self.name, encoding: self.name_encoding }.into_bytes(Format::Text)?;
        let value = Shown { json: self.value, encoding: self.value_encoding }.into_bytes(Format::Text)?;
        Ok((name.ok_or_else(|| FormatError::new("a header has no name"))?, value))
    }
}
