//! Writes a value as a datum. Parts that were decoded from the very same type are copied as they were.

mod edited_list;
mod scalar;
mod union;

use std::collections::HashSet;

use super::schema::{AvroField, AvroKind, AvroRecord, AvroSchema, FieldDefault, TypeId, Union};
use super::wire::{self, AvroCursor};
use crate::base::limits;
use crate::base::value::{Entry, List, Map, MemberSpan, Origin, Value};
use crate::format::schema::{Conversion, UnknownFields};
use crate::format::{FormatError, FormatResult};

/// Elements looked at besides those that end up written: in branches that did not fit, for the most part.
const MAX_DETOURS: usize = 10 * limits::ELEMENTS;

impl AvroSchema {
    /// Appends the bare datum. After an error, `out` may end in a partial one.
    pub fn encode(&self, value: Value<'_>, conversion: impl Into<Conversion>, out: &mut Vec<u8>) -> FormatResult {
        let Conversion { unknown_fields, base64 } = conversion.into();
        let start = out.len();
        let leeway = if unknown_fields == UnknownFields::Drop { Leeway::Drop } else { Leeway::Convert };
        let mut writer = AvroWriter {
            schema: self,
            out,
            start,
            leeway,
            base64,
            depth: 0,
            elements: 0,
            detours: 0,
            misfits: None,
            past_limit: false,
        };
        writer.value(self.root, &value)?;
        if self.is_raw() {
            let mut cursor = AvroCursor { rest: &out[start..] };
            cursor.long()?;
            out.drain(start..out.len() - cursor.rest.len());
        }
        Ok(())
    }
}

/// How far a value may be from its type. Each allows what the one before does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Leeway {
    /// Each scalar is of the kind that decoding its type gives.
    Exact,
    Convert,
    /// Unknown fields are left out.
    Drop,
}

struct AvroWriter<'w> {
    schema: &'w AvroSchema,
    out: &'w mut Vec<u8>,
    start: usize,
    leeway: Leeway,
    base64: bool,
    depth: usize,
    elements: usize,
    detours: usize,
    /// Branches that a map, known by its address, did not fit. Trying each only once keeps nested unions polynomial.
    misfits: Option<HashSet<(TypeId, usize, Leeway)>>,
    /// No other branch is tried after this.
    past_limit: bool,
}

impl AvroWriter<'_> {
    #[inline(always)]
    fn value(&mut self, id: TypeId, value: &Value<'_>) -> FormatResult {
        match (self.schema.kind(id), value) {
            (AvroKind::String, Value::String(text)) => wire::put_bytes(self.out, text.as_bytes()),
            (AvroKind::Long, &Value::Int(number)) => wire::put_long(self.out, number),
            (AvroKind::Int, &Value::Int(number)) if i32::try_from(number).is_ok() => wire::put_long(self.out, number),
            (AvroKind::Boolean, &Value::Bool(flag)) => self.out.push(flag.into()),
            _ => self.other(id, value)?,
        }
        // The size is checked on the way, since a small value that repeats its parts can spell a huge datum.
        FormatError::check_size(self.out.len() - self.start).inspect_err(|_| self.past_limit = true)
    }

    #[inline(never)]
    fn other(&mut self, id: TypeId, value: &Value<'_>) -> FormatResult {
        match (self.schema.kind(id), value) {
            (_, Value::Optional(_)) => self.other(id, &value.present().unwrap_or(Value::Null)),
            (
                _,
                Value::Map(Map { origin: Origin::Typed(typed), .. })
                | Value::List(List { origin: Origin::Typed(typed), .. }),
            ) if typed.identity == self.schema.identity(id) => {
                self.out.extend_from_slice(typed.bytes);
                Ok(())
            }
            (AvroKind::Record(record), Value::Map(map)) => self.record(record, map, self.original(id, map.origin)),
            (AvroKind::Map(values), Value::Map(map)) => self.map(*values, map, self.original(id, map.origin)),
            (AvroKind::Array(items), Value::List(list)) => match self.original(id, list.origin) {
                Some(bytes) => self.edited_list(*items, list, bytes),
                None => self.list(*items, list),
            },
            (AvroKind::Union(union), _) => self.union(union, value),
            _ => self.scalar(id, value),
        }
    }

    /// The bytes that an edited value was decoded from, if they are of this very type.
    #[inline]
    fn original<'v>(&self, id: TypeId, origin: Origin<'v>) -> Option<&'v [u8]> {
        match origin {
            Origin::EditedTyped(typed) if typed.identity == self.schema.identity(id) => Some(typed.bytes),
            _ => None,
        }
    }

    fn record(&mut self, record: &AvroRecord, map: &Map<'_>, original: Option<&[u8]>) -> FormatResult {
        self.enter(record.fields.len())?;
        let (mut in_order, mut known) = (map.entries(), 0);
        for field in &record.fields {
            let (value, kept) = match in_order {
                [entry, rest @ ..] if entry.is_named(&field.name) => {
                    in_order = rest;
                    (Some(&entry.value), kept(entry, original))
                }
                _ => (map.field_ref(&field.name), None),
            };
            known += usize::from(value.is_some());
            match (kept, value) {
                (Some(bytes), _) => self.copy(bytes),
                (None, Some(value)) if is_present(value) => self.value(field.of, value),
                _ => self.absent(field),
            }
            .map_err(|error| error.at_key(Value::String(&field.name)))?;
        }
        if known < map.entries().len() {
            self.refuse_unknown(map, |name| record.positions.contains_key(name))?;
        }
        self.leave(map.origin)
    }

    fn absent(&mut self, field: &AvroField) -> FormatResult {
        match (&field.default, self.schema.kind(field.of)) {
            (FieldDefault::Encoded { bytes, elements }, _) => self.count(*elements).and_then(|()| self.copy(bytes)),
            (FieldDefault::Wrong(cause), _) => Err(FormatError::new(format!("it is missing, and {cause}"))),
            (FieldDefault::None, AvroKind::Null | AvroKind::Union(Union { null: Some(_), .. })) => {
                self.other(field.of, &Value::Null)
            }
            (FieldDefault::None, _) => Err(FormatError::new("it is missing, and the schema gives it no default")),
        }
    }

    #[cold]
    fn refuse_unknown(&mut self, map: &Map<'_>, is_known: impl Fn(&str) -> bool) -> FormatResult {
        if self.leeway == Leeway::Drop {
            return Ok(());
        }
        self.detour(map.entries().len())?;
        let mut present = map.entries().iter().filter(|entry| is_present(&entry.value));
        let unknown = present.find(|entry| !matches!(entry.key, Value::String(name) if is_known(name)));
        let cause = "the schema has no such field; remove it, or set `unknown_fields: drop`";
        unknown.map_or(Ok(()), |entry| Err(FormatError::new(cause).at_key(entry.key)))
    }

    fn map(&mut self, values: TypeId, map: &Map<'_>, original: Option<&[u8]>) -> FormatResult {
        self.enter(map.entries().len())?;
        let present = || map.entries().iter().filter(|entry| is_present(&entry.value));
        let count = present().count();
        wire::put_count(self.out, count);
        for entry in present() {
            match kept(entry, original) {
                Some(bytes) => self.copy(bytes),
                None => self.key(map, entry.key).and_then(|()| self.value(values, &entry.value)),
            }
            // A map's keys are data, so the path leaves them out.
            .map_err(|error| error.at_key(Value::Null))?;
        }
        self.out.extend((count > 0).then_some(0));
        self.leave(map.origin)
    }

    /// A number or a bool is spelt as in JSON.
    fn key(&mut self, map: &Map<'_>, key: Value<'_>) -> FormatResult {
        let spelt = match key {
            Value::String(text) => {
                wire::put_bytes(self.out, text.as_bytes());
                return Ok(());
            }
            Value::Int(number) => number.to_string(),
            Value::UInt(number) => number.to_string(),
            Value::Bool(flag) => flag.to_string(),
            _ => return Err(FormatError::new("a map's key must be a string")),
        };
        if map.field_ref(&spelt).is_some() {
            return Err(FormatError::new("two of the map's keys are the same as strings"));
        }
        wire::put_bytes(self.out, spelt.as_bytes());
        Ok(())
    }

    fn list(&mut self, items: TypeId, list: &List<'_>) -> FormatResult {
        self.enter(list.items.len())?;
        wire::put_count(self.out, list.items.len());
        for (at, item) in list.items.iter().enumerate() {
            self.value(items, item).map_err(|error| error.at_index(at))?;
        }
        self.out.extend((!list.items.is_empty()).then_some(0));
        self.leave(list.origin)
    }

    #[inline]
    fn copy(&mut self, bytes: &[u8]) -> FormatResult {
        self.out.extend_from_slice(bytes);
        FormatError::check_size(self.out.len() - self.start).inspect_err(|_| self.past_limit = true)
    }

    #[inline]
    fn enter(&mut self, elements: usize) -> FormatResult {
        self.depth += 1;
        if self.depth > limits::NESTING { self.stop(FormatError::too_deep()) } else { self.count(elements) }
    }

    #[inline]
    fn leave(&mut self, origin: Origin<'_>) -> FormatResult {
        self.depth -= 1;
        if origin.typed().is_some_and(|typed| !typed.unknown.is_empty()) && self.leeway < Leeway::Drop {
            let cause = "it carries fields that its own schema lacks; set `unknown_fields: drop` to lose them";
            return Err(FormatError::new(cause));
        }
        Ok(())
    }

    #[inline]
    fn count(&mut self, elements: usize) -> FormatResult {
        self.elements += elements;
        if self.elements > limits::ELEMENTS { self.stop(FormatError::too_many_elements()) } else { Ok(()) }
    }

    fn detour(&mut self, elements: usize) -> FormatResult {
        self.detours += elements;
        if self.detours > MAX_DETOURS {
            return self.stop(FormatError::new("fitting it to the schema takes too much work"));
        }
        Ok(())
    }

    #[cold]
    fn stop(&mut self, error: FormatError) -> FormatResult {
        self.past_limit = true;
        Err(error)
    }
}

#[inline(always)]
fn is_present(value: &Value<'_>) -> bool {
    !matches!(value, Value::Optional(_)) || value.present().is_some()
}

/// The bytes of an entry that no edit touched.
#[inline(always)]
fn kept<'v>(entry: &Entry<'_>, original: Option<&'v [u8]>) -> Option<&'v [u8]> {
    match (original?, entry.member) {
        (bytes, MemberSpan::Kept { start, end }) => bytes.get(start as usize..end as usize),
        _ => None,
    }
}
