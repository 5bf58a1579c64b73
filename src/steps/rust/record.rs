//! A record as a user's step sees it.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Error, Given, JsonEdit, StepVerdict, misfit};

/// One record, as the steps before have left it.
///
/// Keys and values pass through serde as JSON, whatever their topic's format. Changes take effect, in their order,
/// when the step returns the record: until then it reads as it came. What is not changed keeps its bytes.
pub struct Record {
    given: Arc<Given>,
    edits: Vec<JsonEdit>,
}

impl Record {
    /// A record without a key has null, which an `Option` takes. The error is `invalid`, and quotes no data.
    pub fn key<T: DeserializeOwned>(&self) -> Result<T, Error> {
        read("key", &self.given.key)
    }

    /// A tombstone has null, which an `Option` takes. The error is `invalid`, and quotes no data.
    pub fn value<T: DeserializeOwned>(&self) -> Result<T, Error> {
        read("value", &self.given.value)
    }

    /// The last header of this name. `None` if there is none, or it is null.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.given.headers.iter().rfind(|(own, _)| own == name.as_bytes())?.1.as_deref()
    }

    /// The time is in milliseconds since the epoch.
    pub fn timestamp(&self) -> Option<i64> {
        self.given.timestamp
    }

    /// Replaces the key. Null means no key.
    pub fn set_key(&mut self, key: impl Serialize) -> Result<(), Error> {
        self.edits.push(JsonEdit::Key(write("key", &key)?));
        Ok(())
    }

    /// Replaces the whole value.
    pub fn set_value(&mut self, value: impl Serialize) -> Result<(), Error> {
        self.edits.push(JsonEdit::Value(write("value", &value)?));
        Ok(())
    }

    /// Sets one of the value's own fields, and keeps the others. `name` is not a path.
    pub fn set_field(&mut self, name: &str, value: impl Serialize) -> Result<(), Error> {
        self.edits.push(JsonEdit::Field(name.to_owned(), write("field", &value)?));
        Ok(())
    }

    /// Puts one header in place of all of this name. `None` removes them.
    pub fn set_header(&mut self, name: &str, value: Option<&[u8]>) {
        self.edits.push(JsonEdit::Header(name.to_owned(), value.map(Vec::from)));
    }

    pub(super) fn new(given: Arc<Given>) -> Record {
        Record { given, edits: Vec::new() }
    }
}

pub fn verdict(returned: Option<Record>) -> StepVerdict {
    StepVerdict { edits: returned.map(|record| record.edits), state: None }
}

fn read<T: DeserializeOwned>(what: &str, json: &Result<Vec<u8>, String>) -> Result<T, Error> {
    misfit::read(what, json.as_ref().map_err(|cause| Error::invalid(format_args!("cannot read the {what}: {cause}")))?)
}

pub fn write(what: &str, data: &impl Serialize) -> Result<String, Error> {
    serde_json::to_string(data).map_err(|_| Error::invalid(format_args!("the new {what} has no form in JSON")))
}
