//! The `{schema, payload}` that Kafka Connect's `JsonConverter` writes. The schema gives the payload the types that
//! JSON lacks, as Avro's logical types have them.

use std::cell::Cell;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bumpalo::Bump;

use super::avro::decimal::{self, Places};
use super::avro::temporal::{DAYS, MICROS, MILLIS, NANOS, Temporal, TemporalKind};
use super::{FormatError, FormatResult, float, json};
use crate::base::value::{Duration, Map, Timestamp, Value};

/// Gives the payload.
pub fn decode<'a>(bytes: &'a [u8], arena: &'a Bump) -> FormatResult<Value<'a>> {
    let Some((schema, payload)) = parts(json::decode(bytes, arena)?) else {
        return Err(FormatError::new("not a Connect envelope: expected an object with just `schema` and `payload`"));
    };
    let Some(typing) = Typing::of(schema)? else { return Ok(payload) };
    Ok(typing.apply(payload, &Cell::new(0), arena)?.unwrap_or(payload))
}

/// Writes a key that a person has typed. Unless it is an envelope, it gets one with no schema.
pub fn encode_key(key: Value<'_>, out: &mut Vec<u8>) -> FormatResult {
    if parts(key).is_some() {
        return json::encode(key, out);
    }
    out.extend_from_slice(br#"{"schema":null,"payload":"#);
    json::encode(key, out).map(|()| out.push(b'}'))
}

fn parts(envelope: Value<'_>) -> Option<(Value<'_>, Value<'_>)> {
    let Value::Map(map) = envelope else { return None };
    map.field("schema").zip(map.field("payload")).filter(|_| map.entries().len() == 2)
}

/// The part of a schema that changes how its JSON is read.
enum Typing<'a> {
    Bytes,
    Double,
    Decimal {
        scale: i64,
    },
    VariableScaleDecimal,
    Count(Temporal),
    ZonedTimestamp,
    Duration {
        unit_nanos: i64,
    },
    /// The fields are sorted by name.
    Struct(Vec<(&'a str, Typing<'a>)>),
    Array(Box<Typing<'a>>),
    /// Its keys and values. Unless the keys are strings, it is written as a list of pairs.
    Map(Box<[Option<Typing<'a>>; 2]>),
}

fn bad_schema(cause: &str) -> FormatError {
    FormatError::new(format!("not a Connect envelope: its schema {cause}"))
}

fn member<'a>(object: Value<'a>, name: &str) -> Value<'a> {
    if let Value::Map(map) = object { map.field(name).unwrap_or(Value::Null) } else { Value::Null }
}

fn text<'a>(object: Value<'a>, name: &str) -> Option<&'a str> {
    if let Value::String(text) = member(object, name) { Some(text) } else { None }
}

impl<'a> Typing<'a> {
    /// `None` if JSON's own types are right for all of it.
    fn of(schema: Value<'a>) -> FormatResult<Option<Self>> {
        if matches!(schema, Value::Null) {
            return Ok(None);
        }
        let kind = text(schema, "type").ok_or_else(|| bad_schema("lacks a `type`"))?;
        let count = |meaning, unit_nanos| Typing::Count(Temporal { meaning, unit_nanos });
        let name = text(schema, "name").unwrap_or_default();
        let prefixes = ["org.apache.kafka.connect.data.", "io.debezium.time.", "io.debezium.data."];
        let logical = prefixes.into_iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or_default();
        Ok(Some(match (logical, kind) {
            ("Decimal", "bytes") => {
                let scale = text(member(schema, "parameters"), "scale").and_then(|scale| scale.parse().ok());
                Typing::Decimal { scale: scale.ok_or_else(|| bad_schema("has a decimal with no `scale`"))? }
            }
            ("VariableScaleDecimal", "struct") => Typing::VariableScaleDecimal,
            ("Date", "int32") => count(TemporalKind::Date, DAYS),
            ("Time", "int32") => count(TemporalKind::TimeOfDay, MILLIS),
            ("MicroTime", "int64") => count(TemporalKind::TimeOfDay, MICROS),
            ("NanoTime", "int64") => count(TemporalKind::TimeOfDay, NANOS),
            ("Timestamp", "int64") => count(TemporalKind::Instant, MILLIS),
            ("MicroTimestamp", "int64") => count(TemporalKind::Instant, MICROS),
            ("NanoTimestamp", "int64") => count(TemporalKind::Instant, NANOS),
            ("ZonedTimestamp" | "IsoTimestamp", "string") => Typing::ZonedTimestamp,
            ("MicroDuration", "int64") => Typing::Duration { unit_nanos: MICROS },
            ("NanoDuration", "int64") => Typing::Duration { unit_nanos: NANOS },
            (_, "bytes") => Typing::Bytes,
            (_, "float" | "double") => Typing::Double,
            (_, "struct") => return Typing::of_fields(member(schema, "fields")),
            (_, "array") => return Ok(Typing::of(member(schema, "items"))?.map(|items| Typing::Array(items.into()))),
            (_, "map") => {
                Typing::Map([Typing::of(member(schema, "keys"))?, Typing::of(member(schema, "values"))?].into())
            }
            _ => return Ok(None),
        }))
    }

    fn of_fields(fields: Value<'a>) -> FormatResult<Option<Self>> {
        let Value::List(fields) = fields else { return Err(bad_schema("has a struct with no `fields`")) };
        let mut typed = Vec::new();
        for &field in fields.items {
            let name = text(field, "field").ok_or_else(|| bad_schema("has a field with no name"))?;
            let typing = Typing::of(field).map_err(|error| error.at_key(Value::String(name)))?;
            typed.extend(typing.map(|typing| (name, typing)));
        }
        typed.sort_by_key(|(name, _)| *name);
        Ok((!typed.is_empty()).then_some(Typing::Struct(typed)))
    }

    /// `None` if the value stays as it is. `spelt` counts the bytes of decimals, since a few can spell a thousand digits.
    fn apply(&self, value: Value<'a>, spelt: &Cell<usize>, arena: &'a Bump) -> FormatResult<Option<Value<'a>>> {
        let counted = |digits: &'a str| {
            spelt.set(spelt.get() + digits.len());
            FormatError::check_size(spelt.get()).map(|()| Value::Decimal(digits))
        };
        let decimal = |unscaled: &str, scale| match unscaled {
            // Java writes a zero as one byte, and refuses none.
            "" => Err(FormatError::new("the decimal has no bytes")),
            _ => counted(decimal::read(&base64(unscaled)?, scale, arena)?),
        };
        Ok(match (self, value) {
            // Connect would put the schema's default here, and so hide a column's NULL.
            (_, Value::Null) => None,
            (Typing::Bytes, Value::String(text)) => Some(Value::Bytes(arena.alloc_slice_copy(&base64(text)?))),
            (Typing::Double, Value::Int(number)) => float::double_of(number.into()).map(Value::Double),
            (Typing::Double, _) => None,
            (Typing::Decimal { scale }, Value::String(unscaled)) => Some(decimal(unscaled, *scale)?),
            // These come from `decimal.format=NUMERIC`.
            (Typing::Decimal { .. }, Value::Int(number)) => Some(counted(numeric(&number.to_string(), arena)?)?),
            (Typing::Decimal { .. }, Value::UInt(number)) => Some(counted(numeric(&number.to_string(), arena)?)?),
            (Typing::Decimal { .. }, Value::Number(digits)) => Some(counted(numeric(digits, arena)?)?),
            (Typing::VariableScaleDecimal, _) => match (text(value, "value"), member(value, "scale")) {
                (Some(unscaled), Value::Int(scale)) => Some(decimal(unscaled, scale)?),
                _ => return Err(FormatError::new("expected a decimal's `scale` and `value`")),
            },
            (Typing::Count(temporal), Value::Int(count)) => {
                let mut read = Value::Null;
                temporal.read(count, arena, &mut read);
                Some(read)
            }
            // PostgreSQL's `infinity` stays text.
            (Typing::ZonedTimestamp, Value::String(text)) => Timestamp::parse(text).map(Value::Timestamp),
            (Typing::Duration { unit_nanos }, Value::Int(count)) => Some(match count.checked_mul(*unit_nanos) {
                Some(nanos) => Value::Duration(Duration { nanos }),
                // As a bare number, it could be taken in another unit.
                None => Value::String(arena.alloc_str(&format!("{count} duration-micros"))),
            }),
            (Typing::Struct(fields), Value::Map(map)) => entries(map, spelt, arena, |key| {
                let Value::String(name) = key else { return None };
                fields.binary_search_by_key(&name, |(name, _)| *name).ok().map(|at| &fields[at].1)
            })?,
            (Typing::Map(pair), Value::Map(map)) => entries(map, spelt, arena, |_| pair[1].as_ref())?,
            (Typing::Map(pair), Value::List(list)) => items(list.items, arena, |_, entry| match entry {
                Value::List(entry) if entry.items.len() == 2 => items(entry.items, arena, |at, part| {
                    pair[at].as_ref().map_or(Ok(None), |typing| typing.apply(part, spelt, arena))
                }),
                _ => Err(FormatError::new("expected a map's key and value")),
            })?,
            (Typing::Array(typing), Value::List(list)) => {
                items(list.items, arena, |_, item| typing.apply(item, spelt, arena))?
            }
            _ => {
                let found = value.plain_type_name();
                return Err(FormatError::new(format!("found {found}, which is not the type in the envelope's schema")));
            }
        })
    }
}

fn base64(text: &str) -> FormatResult<Vec<u8>> {
    BASE64_STANDARD.decode(text).map_err(|_| FormatError::new("it is not base64"))
}

fn numeric<'a>(digits: &str, arena: &'a Bump) -> FormatResult<&'a str> {
    let scale = decimal::digits_of(digits)?.scale.max(0) as usize;
    decimal::rescale(digits, Places { precision: usize::MAX, scale }, arena)
}

fn entries<'a: 't, 't>(
    map: &Map<'a>,
    spelt: &Cell<usize>,
    arena: &'a Bump,
    typing_of: impl Fn(Value<'a>) -> Option<&'t Typing<'a>>,
) -> FormatResult<Option<Value<'a>>> {
    let mut changed = None;
    for (at, entry) in map.entries().iter().enumerate() {
        let Some(typing) = typing_of(entry.key) else { continue };
        if let Some(typed) = typing.apply(entry.value, spelt, arena).map_err(|error| error.at_key(entry.key))? {
            changed.get_or_insert_with(|| arena.alloc_slice_copy(map.entries()))[at].change(typed);
        }
    }
    Ok(changed.map(|entries| Value::Map(arena.alloc(Map::of_distinct(arena, entries, map.origin.edited())))))
}

fn items<'a>(
    items: &[Value<'a>],
    arena: &'a Bump,
    apply: impl Fn(usize, Value<'a>) -> FormatResult<Option<Value<'a>>>,
) -> FormatResult<Option<Value<'a>>> {
    let mut changed = None;
    for (at, &item) in items.iter().enumerate() {
        if let Some(typed) = apply(at, item).map_err(|error| error.at_index(at))? {
            changed.get_or_insert_with(|| arena.alloc_slice_copy(items))[at] = typed;
        }
    }
    Ok(changed.map(|items| Value::list(arena, items)))
}
