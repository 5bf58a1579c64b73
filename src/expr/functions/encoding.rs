//! Base64, hashes, name-based ids and JSON held in text.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::{Function, either, global, mismatch};
use crate::base::value::{Entry, Map, Value};
use crate::expr::{EvalError, EvalResult, Frame};
use crate::format::json;

pub const FUNCTIONS: &[Function] = &[
    global("base64.decode", 1..=1, base64_decode).gives("bytes"),
    global("base64.encode", 1..=1, base64_encode).gives("string"),
    either("parseJson", 1..=1, parse_json),
    either("sha256", 1..=1, sha256).gives("string"),
    global("uuid5", 2..=2, uuid5).gives("string").checking(0, |name| namespace(name).map(drop)),
];

/// Hashing even a short text takes a whole block.
const HASH_COST: usize = 8;

fn bytes_of(value: Value<'_>) -> Result<&[u8], EvalError> {
    match value {
        Value::String(text) => Ok(text.as_bytes()),
        Value::Bytes(bytes) => Ok(bytes),
        other => Err(EvalError::expected("a string or bytes", other)),
    }
}

fn base64_decode<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let [Value::String(text)] = *args else { return mismatch(args) };
    frame.reserve_bytes(base64::decoded_len_estimate(text.len()))?;
    let engine = if text.ends_with('=') { &BASE64_STANDARD } else { &BASE64_STANDARD_NO_PAD };
    let bytes = engine.decode(text).map_err(|_| EvalError::new("the text is not base64"))?;
    Ok(Value::Bytes(frame.arena().alloc_slice_copy(&bytes)))
}

fn base64_encode<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let [Value::Bytes(bytes)] = *args else { return mismatch(args) };
    frame.reserve_bytes(bytes.len().div_ceil(3) * 4)?;
    Ok(Value::String(frame.arena().alloc_str(&BASE64_STANDARD.encode(bytes))))
}

fn parse_json<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let text = bytes_of(args[0])?;
    frame.scan(3 * text.len())?;
    // Each element comes with one of these marks, so they bound what the decoder will build.
    let count = |marks: &[u8]| text.iter().filter(|byte| marks.contains(byte)).count();
    let (containers, separators, fields) = (count(b"[{"), count(b","), count(b":"));
    let elements = containers + separators;
    let built = elements * size_of::<Value>() + fields * size_of::<Entry>() + containers * size_of::<Map>();
    frame.charge(4 + elements as u64, text.len() + built)?;
    let value = json::decode(text, frame.arena()).map_err(|error| EvalError::composed(error.to_string()))?;
    // The text itself may go on, and its next reader may take another of the members.
    match json::rewritten(&value, text) {
        Some(_) => Err(EvalError::new("an object in it repeats a key")),
        None => Ok(value),
    }
}

fn sha256<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    frame.work(HASH_COST)?;
    frame.string(&hex::encode(Sha256::digest(bytes_of(args[0])?)))
}

fn uuid5<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let [Value::String(space), name] = *args else { return mismatch(args) };
    frame.work(HASH_COST)?;
    let id = Uuid::new_v5(&namespace(space)?, bytes_of(name)?);
    frame.string(id.hyphenated().encode_lower(&mut Uuid::encode_buffer()))
}

fn namespace(name: &str) -> Result<Uuid, EvalError> {
    match name {
        "dns" => Ok(Uuid::NAMESPACE_DNS),
        "url" => Ok(Uuid::NAMESPACE_URL),
        "oid" => Ok(Uuid::NAMESPACE_OID),
        "x500" => Ok(Uuid::NAMESPACE_X500),
        _ => {
            Uuid::try_parse(name).map_err(|_| EvalError::new("the namespace must be a UUID, or dns, url, oid or x500"))
        }
    }
}
