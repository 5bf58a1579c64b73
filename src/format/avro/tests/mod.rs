mod bad_input;
mod corpus;
mod fuzz;
mod oracle;
mod random;
mod resolution;
mod schemas;
mod unions;
mod values;

use std::sync::Arc;

use bumpalo::Bump;

use super::{AvroDecoder, AvroSchema, wire};
use crate::base::value::{Entry, Map, Value};
use crate::format::json;
use crate::format::schema::UnknownFields;

type Outcome<T> = Result<T, String>;

fn schema(text: &str) -> Arc<AvroSchema> {
    Arc::new(AvroSchema::parse(text, &[]).unwrap_or_else(|error| panic!("{error}: {text}")))
}

/// A record's schema, from each field's name and the rest of its definition, beginning with its type.
fn record(name: &str, fields: &[(&str, &str)]) -> String {
    let fields: Vec<_> = fields.iter().map(|(name, rest)| format!(r#"{{"name":"{name}","type":{rest}}}"#)).collect();
    format!(r#"{{"type":"record","name":"{name}","fields":[{}]}}"#, fields.join(","))
}

fn array(items: &str) -> String {
    format!(r#"{{"type":"array","items":{items}}}"#)
}

fn logical(base: &str, name: &str) -> String {
    format!(r#"{{"type":"{base}","logicalType":"{name}"}}"#)
}

fn decimal(precision: usize, scale: usize) -> String {
    format!(r#"{{"type":"bytes","logicalType":"decimal","precision":{precision},"scale":{scale}}}"#)
}

fn longs(numbers: &[i64]) -> Vec<u8> {
    let mut out = Vec::new();
    numbers.iter().for_each(|&number| wire::put_long(&mut out, number));
    out
}

fn encode_with(schema: &AvroSchema, value: Value<'_>, unknown: UnknownFields) -> Outcome<Vec<u8>> {
    let mut out = b"prefix".to_vec();
    schema.encode(value, unknown, &mut out).map_err(|error| error.to_string())?;
    Ok(out.strip_prefix(b"prefix").expect("encoding appends").to_vec())
}

fn encode(schema: &AvroSchema, value: Value<'_>) -> Outcome<Vec<u8>> {
    encode_with(schema, value, UnknownFields::Error)
}

fn from_json(schema_text: &str, text: &str) -> Outcome<Vec<u8>> {
    encode(&schema(schema_text), json::decode(text.as_bytes(), &Bump::new()).unwrap())
}

fn as_json(value: Value<'_>) -> Outcome<String> {
    let mut out = Vec::new();
    json::encode(value, &mut out).map_err(|error| error.to_string())?;
    Ok(String::from_utf8(out).unwrap())
}

fn read(writer: &str, reader: Option<&str>, datum: &[u8]) -> Outcome<String> {
    let decoder =
        AvroDecoder::new(&schema(writer), reader.map(schema).as_ref()).map_err(|error| format!("pair: {error}"))?;
    as_json(decoder.decode(datum, &Bump::new()).map_err(|error| error.to_string())?)
}

fn to_json(schema_text: &str, datum: &[u8]) -> Outcome<String> {
    read(schema_text, None, datum)
}

fn through(schema_text: &str, text: &str) -> Outcome<String> {
    to_json(schema_text, &from_json(schema_text, text)?)
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Outcome<T>, words: &str) {
    let error = outcome.expect_err(words);
    assert!(error.contains(words), "expected {words:?} in {error:?}");
}

/// Changes one field as a `set` step does.
fn set<'a>(arena: &'a Bump, value: Value<'a>, name: &str, new: Value<'a>) -> Value<'a> {
    let Value::Map(map) = value else { panic!("not a map") };
    let entries = arena.alloc_slice_copy(map.entries());
    entries.iter_mut().find(|entry| entry.is_named(name)).expect("it has the field").change(new);
    Value::Map(arena.alloc(Map::of_distinct(arena, entries, map.origin.edited())))
}

/// An equal value with no origin, so that nothing of it can be copied as bytes.
fn rebuilt<'a>(arena: &'a Bump, value: Value<'a>) -> Value<'a> {
    match value {
        Value::List(list) => {
            Value::list(arena, arena.alloc_slice_fill_iter(list.items.iter().map(|&item| rebuilt(arena, item))))
        }
        Value::Map(map) => {
            let entries = map.entries().iter().map(|entry| Entry::new(entry.key, rebuilt(arena, entry.value)));
            Value::map(arena, arena.alloc_slice_fill_iter(entries))
        }
        other => other,
    }
}

#[test]
fn schemas_and_decoders_can_be_shared_between_threads() {
    let writer = schema(r#""int""#);
    let decoder = Arc::new(AvroDecoder::new(&writer, None).unwrap());
    let copy = std::thread::spawn({
        let (writer, decoder) = (writer.clone(), decoder.clone());
        move || encode(&writer, decoder.decode(&[14], &Bump::new()).unwrap())
    });
    assert_eq!(copy.join().unwrap().unwrap(), [14]);
}
