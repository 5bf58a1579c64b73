//! Base64, hex, URL escapes, hashes, name-based ids and JSON held in text.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::{Function, either, global, mismatch};
use crate::base::limits;
use crate::base::value::{Entry, List, Map, Origin, Value};
use crate::expr::{EvalError, EvalResult, Frame};
use crate::format::json;

pub const FUNCTIONS: &[Function] = &[
    global("base64.decode", 1..=1, base64_decode).gives("bytes"),
    global("base64.encode", 1..=1, base64_encode).gives("string"),
    global("hex.decode", 1..=1, hex_decode).gives("bytes"),
    global("hex.encode", 1..=1, hex_encode).gives("string"),
    global("hmacSha256", 2..=2, hmac_sha256).gives("string").checking(0, |key| keyed(key.as_bytes()).map(drop)),
    either("parseJson", 1..=1, parse_json),
    either("sha256", 1..=1, sha256).gives("string"),
    either("toJson", 1..=1, to_json).gives("string"),
    global("url.decode", 1..=1, url_decode).gives("string"),
    global("url.encode", 1..=1, url_encode).gives("string"),
    global("uuid5", 2..=2, uuid5).gives("string").checking(0, |name| namespace(name).map(drop)),
];

/// Hashing even a short text takes a whole block.
const HASH_COST: usize = 8;

/// All but the unreserved characters of RFC 3986.
const ESCAPED_IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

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

fn hex_decode<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let [Value::String(text)] = *args else { return mismatch(args) };
    frame.charge(text.len() as u64 / 8, text.len() / 2)?;
    let bytes = frame.arena().alloc_slice_fill_copy(text.len() / 2, 0);
    hex::decode_to_slice(text, bytes).map_err(|_| EvalError::new("the text is not pairs of hex digits"))?;
    Ok(Value::Bytes(bytes))
}

fn hex_encode<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let bytes = bytes_of(args[0])?;
    frame.charge(bytes.len() as u64 / 4, 2 * bytes.len())?;
    Ok(Value::String(frame.arena().alloc_str(&hex::encode(bytes))))
}

fn url_decode<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let [Value::String(text)] = *args else { return mismatch(args) };
    frame.charge(text.len() as u64 / 4, text.len())?;
    // The crate would let a broken escape through as it stands.
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !text.split('%').skip(1).all(is_escape) {
        return Err(EvalError::new("a % in the text is not followed by two hex digits"));
    }
    let decoded = percent_decode_str(text).decode_utf8().map_err(|_| EvalError::new("the escapes are not UTF-8"))?;
    Ok(Value::String(frame.arena().alloc_str(&decoded)))
}

fn url_encode<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let bytes = bytes_of(args[0])?;
    frame.work(bytes.len() / 4)?;
    let parts = percent_encode(bytes, ESCAPED_IN_URL);
    frame.concat(parts.clone().map(str::len).sum(), parts)
}

fn to_json<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let (paid, mut text) = (reserve_json(frame, args[0], 0)?, Vec::new());
    let outcome = json::encode(args[0], &mut text);
    frame.charge(text.len() as u64 / 16, text.len().saturating_sub(paid))?;
    // The path to the field is left out, since a key may come from `env`.
    outcome.map_err(|error| EvalError::composed(error.cause().to_owned()))?;
    Ok(Value::String(frame.arena().alloc_str(str::from_utf8(&text).map_err(|_| EvalError::not_text())?)))
}

/// Pays for each element and for the text in it before any is written, and gives the number of bytes paid for.
fn reserve_json(frame: &mut Frame<'_>, value: Value<'_>, depth: usize) -> Result<usize, EvalError> {
    frame.work(1)?;
    let length = match value.present() {
        Some(
            Value::List(&List { origin: Origin::Json(text), .. }) | Value::Map(&Map { origin: Origin::Json(text), .. }),
        ) => text.len(),
        Some(Value::List(_) | Value::Map(_)) if depth >= limits::NESTING => return Err(EvalError::too_deep()),
        Some(Value::List(list)) => return list.items.iter().map(|item| reserve_json(frame, *item, depth + 1)).sum(),
        Some(Value::Map(map)) => {
            let parts = map.entries().iter().flat_map(|entry| [entry.key, entry.value]);
            return parts.map(|part| reserve_json(frame, part, depth + 1)).sum();
        }
        Some(Value::String(text) | Value::Number(text) | Value::Decimal(text)) => text.len(),
        Some(Value::Bytes(bytes)) => bytes.len(),
        _ => 0,
    };
    frame.reserve_bytes(length).map(|()| length)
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

fn hmac_sha256<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    frame.work(4 * HASH_COST)?;
    let digest = keyed(bytes_of(args[0])?)?.chain_update(bytes_of(args[1])?).finalize();
    frame.string(&hex::encode(digest.into_bytes()))
}

/// A variable that was set to nothing would give digests that anyone can make.
fn keyed(key: &[u8]) -> Result<Hmac<Sha256>, EvalError> {
    Hmac::new_from_slice(key).ok().filter(|_| !key.is_empty()).ok_or_else(|| EvalError::new("the key is empty"))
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
