//! Says why data does not fit a user's type. Serde's own messages quote the data, which may be a payload or a secret.

use serde::de::DeserializeOwned;
use serde_path_to_error::{Path, Segment};

use super::Error;
use crate::base::value::Value;
use crate::format::FormatError;

const QUOTING: [&str; 4] = ["invalid type: ", "invalid value: ", "invalid length ", "unknown variant `"];

/// `what` names the JSON in the error.
pub fn read<T: DeserializeOwned>(what: &str, json: &[u8]) -> Result<T, Error> {
    // Keeping track of the path costs time, so it is done only after a failure.
    serde_json::from_slice(json)
        .or_else(|_| serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(json)))
        .map_err(|error| {
            let message = error.inner().to_string();
            let message = message.rsplit_once(" at line ").map_or(&*message, |(start, _)| start);
            let cause = without_data(message).unwrap_or("the step's type does not take it");
            Error::invalid(format_args!("cannot read the {what}: {}", at(error.path(), cause)))
        })
}

/// `None` unless the message is one of serde's own.
pub fn without_data(message: &str) -> Option<&str> {
    if message.starts_with("missing field `") {
        return Some(message);
    }
    if message.starts_with("unknown field `") {
        return Some("the step does not know it");
    }
    let is_known = QUOTING.iter().any(|start| message.starts_with(start)) && !message.ends_with("are no variants");
    Some(&message[message.rfind(", expected ").filter(|_| is_known)? + ", ".len()..])
}

pub fn at(path: &Path, cause: &str) -> FormatError {
    path.iter().rev().fold(FormatError::new(cause), |error, segment| match segment {
        Segment::Seq { index } => error.at_index(*index),
        Segment::Map { key: name } | Segment::Enum { variant: name } => error.at_key(Value::String(name)),
        Segment::Unknown => error,
    })
}
