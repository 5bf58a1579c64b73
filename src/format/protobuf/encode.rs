//! A value to a payload. Messages that no step touched are copied as they were.

use std::collections::HashSet;

use prost::encoding::WireType;

use super::ProtobufSchema;
use super::decode::check_field;
use super::scalar::{self, Scalar, mismatch};
use super::types::{FieldLabel, ProtoEnum, ProtoField, ProtoKind, ProtoMessage, Types};
use super::well_known::WellKnown;
use super::wire::{OpenLength, put_tag, take_field};
use crate::base::limits;
use crate::base::value::{Map, Origin, Typed, Value};
use crate::format::schema::{Conversion, TEXT_FOR_BYTES, UnknownFields};
use crate::format::{FormatError, FormatResult};

impl ProtobufSchema {
    /// Appends the payload to `out`. After an error, `out` may end in a partial one.
    pub fn encode(&self, indexes: &[i32], value: Value<'_>, conversion: Conversion, out: &mut Vec<u8>) -> FormatResult {
        let mut encoder = Encoder { types: &self.types, conversion, start: out.len(), out, elements: 0 };
        encoder.message(self.message_at(indexes)?, content(value), 0)
    }
}

fn content(value: Value<'_>) -> Value<'_> {
    value.present().unwrap_or(Value::Null)
}

/// A field's place in its message, and its value.
type SetField<'a> = (usize, Value<'a>);

struct Encoder<'e> {
    types: &'e Types,
    conversion: Conversion,
    out: &'e mut Vec<u8>,
    start: usize,
    /// Defaults take no bytes, so the size alone does not bound the work.
    elements: usize,
}

impl Encoder<'_> {
    fn message(&mut self, at: usize, value: Value<'_>, depth: usize) -> FormatResult {
        if depth >= limits::NESTING {
            return Err(FormatError::too_deep());
        }
        let message = &self.types.messages[at];
        if let Some(known) = message.well_known
            && let Some(spelling) = known.spell(&message.name, value)?
        {
            let mut fields = spelling.into_iter().flatten();
            self.count(fields.clone().count())?;
            return fields.try_for_each(|(place, value)| self.field(&message.fields[place], value, depth + 1));
        }
        let Value::Map(map) = value else { return Err(mismatch("a map", value)) };
        if let Origin::Typed(typed) = map.origin
            && typed.identity == self.types.identity(at)
        {
            return self.copy(typed.bytes);
        }
        let set = self.set_fields(message, map)?;
        for &(place, value) in &set {
            let field = &message.fields[place];
            let written = match (value, set[0].1) {
                (Value::Map(_), url) if place == 1 && message.is_any() => match self.types.held_by(message, url) {
                    Some(held) => self.tagged(field.number, ProtoKind::Message(held), value, depth + 1),
                    None => Err(FormatError::new("the schema has no message of its `type_url`")),
                },
                _ => self.field(field, value, depth + 1),
            };
            written.map_err(|error| field.blame(error))?;
        }
        let mut places = self.unknown_fields(message, map, &set, depth)?;
        if message.required.is_empty() && message.oneofs.is_empty() {
            return Ok(());
        }
        places.extend(set.iter().map(|&(place, _)| place));
        places.sort_unstable();
        message.check_set_fields(places.into_iter())
    }

    /// Gives them in the order of their numbers, so that equal keys get equal bytes.
    fn set_fields<'a>(&mut self, message: &ProtoMessage, map: &Map<'a>) -> FormatResult<Vec<SetField<'a>>> {
        self.count(map.entries().len())?;
        let mut set = Vec::with_capacity(map.entries().len());
        for entry in map.entries() {
            let Some(value) = entry.value.present() else { continue };
            let place = if let Value::String(name) = entry.key { message.by_name.get(name) } else { None };
            match place {
                Some(&place) if matches!(value, Value::Null) && !self.holds_null(&message.fields[place]) => {}
                Some(&place) => set.push((place, value)),
                None => self
                    .may_drop(|| format!("message `{}` has no such field", message.name))
                    .map_err(|error| error.at_key(entry.key))?,
            }
        }
        set.sort_unstable_by_key(|&(place, _)| place);
        match set.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some(pair) => Err(message.fields[pair[0].0].blame(FormatError::new("it is set under both of its names"))),
            None => Ok(set),
        }
    }

    fn holds_null(&self, field: &ProtoField) -> bool {
        matches!((field.label, field.kind), (FieldLabel::Optional | FieldLabel::Required, ProtoKind::Message(at))
            if self.types.messages[at].well_known == Some(WellKnown::Value))
    }

    /// Writes what the decoder's schema did not know. Gives the places of those that this one knows.
    fn unknown_fields(
        &mut self,
        message: &ProtoMessage,
        map: &Map<'_>,
        set: &[SetField<'_>],
        depth: usize,
    ) -> FormatResult<Vec<usize>> {
        let mut places = Vec::new();
        let Some(&Typed { unknown: mut rest, .. }) = map.origin.typed().filter(|typed| typed.name == message.name)
        else {
            return self.leave_unknown_fields(map).map(|()| places);
        };
        while !rest.is_empty() {
            let start = rest;
            let (number, raw) = take_field(&mut rest)?;
            if let Some(place) = message.place_of(number) {
                let field = &message.fields[place];
                self.count(1)?;
                // Readers take the last occurrence, so it would undo what a step set.
                if set.binary_search_by_key(&place, |&(place, _)| place).is_ok() {
                    let cause = || "it is set, and the input has an unknown field with its number".to_owned();
                    self.may_drop(cause).map_err(|error| field.blame(error))?;
                    continue;
                }
                check_field(self.types, field, raw, depth + 1).map_err(|error| field.blame(error))?;
                places.push(place);
            }
            self.copy(&start[..start.len() - rest.len()])?;
        }
        Ok(places)
    }

    /// Their numbers mean nothing outside their own message type.
    fn leave_unknown_fields(&self, map: &Map<'_>) -> FormatResult {
        match map.origin.typed() {
            Some(typed) if !typed.unknown.is_empty() => {
                self.may_drop(|| format!("it has unknown fields, which only a message `{}` can keep", typed.name))
            }
            _ => Ok(()),
        }
    }

    fn may_drop(&self, cause: impl FnOnce() -> String) -> FormatResult {
        if self.conversion.unknown_fields == UnknownFields::Drop {
            return Ok(());
        }
        Err(FormatError::new(format!("{}; `unknown_fields: drop` leaves such fields out", cause())))
    }

    fn field(&mut self, field: &ProtoField, value: Value<'_>, depth: usize) -> FormatResult {
        match (field.label, value) {
            (FieldLabel::Implicit, _) => {
                let tag = self.out.len();
                put_tag(field.number, field.kind.wire_type(), self.out);
                let contents = self.out.len();
                self.one(field.kind, value, depth)?;
                // Every default is spelt with zeros alone, and nothing else is.
                if self.out[contents..].iter().all(|&byte| byte == 0) {
                    self.out.truncate(tag);
                }
                Ok(())
            }
            (FieldLabel::Optional | FieldLabel::Required, _) => self.tagged(field.number, field.kind, value, depth),
            _ if depth >= limits::NESTING => Err(FormatError::too_deep()),
            (FieldLabel::Map(key), Value::Map(map)) => self.map(field, key, map, depth + 1),
            (FieldLabel::Map(_), other) => Err(mismatch("a map", other)),
            (_, Value::List(list)) => self.list(field, list.items, depth + 1),
            (_, other) => Err(mismatch("a list", other)),
        }
    }

    fn list(&mut self, field: &ProtoField, items: &[Value<'_>], depth: usize) -> FormatResult {
        self.count(items.len())?;
        let packed = (field.label == FieldLabel::Packed && !items.is_empty()).then(|| {
            put_tag(field.number, WireType::LengthDelimited, self.out);
            OpenLength::new(self.out)
        });
        for (at, &item) in items.iter().enumerate() {
            let written = match packed {
                Some(_) => self.one(field.kind, content(item), depth),
                None => self.tagged(field.number, field.kind, content(item), depth),
            };
            written.map_err(|error| error.at_index(at))?;
        }
        if let Some(length) = packed {
            length.close(self.out);
        }
        self.check_size(0)
    }

    fn map(&mut self, field: &ProtoField, key_type: Scalar, map: &Map<'_>, depth: usize) -> FormatResult {
        self.count(map.entries().len())?;
        self.leave_unknown_fields(map)?;
        // Keys that differ as values, such as 1 and "1", can be the same once converted.
        let converts = map.entries().iter().any(|e| matches!(e.key, Value::String(_)) != (key_type == Scalar::String));
        let mut keys = HashSet::new();
        for entry in map.entries() {
            let Some(value) = entry.value.present() else { continue };
            // A key is data, so the path does not show it.
            let in_entry = |error: FormatError| error.at_key(Value::Null);
            put_tag(field.number, WireType::LengthDelimited, self.out);
            let length = OpenLength::new(self.out);
            put_tag(1, scalar::wire_type(key_type), self.out);
            let key = self.out.len();
            scalar::write_key(key_type, entry.key, self.out).map_err(in_entry)?;
            if converts && !keys.insert(self.out[key..].to_vec()) {
                return Err(FormatError::new("two of its keys are the same in the key's type"));
            }
            self.tagged(2, field.kind, value, depth).map_err(in_entry)?;
            length.close(self.out);
        }
        self.check_size(0)
    }

    fn tagged(&mut self, number: u32, kind: ProtoKind, value: Value<'_>, depth: usize) -> FormatResult {
        put_tag(number, kind.wire_type(), self.out);
        self.one(kind, value, depth)?;
        if let ProtoKind::Group(_) = kind {
            put_tag(number, WireType::EndGroup, self.out);
        }
        self.check_size(0)
    }

    fn one(&mut self, kind: ProtoKind, value: Value<'_>, depth: usize) -> FormatResult {
        match kind {
            ProtoKind::Scalar(Scalar::Bytes) if !self.conversion.base64 && matches!(value, Value::String(_)) => {
                return Err(FormatError::new(TEXT_FOR_BYTES));
            }
            ProtoKind::Scalar(of) => scalar::write(of, value, self.out)?,
            ProtoKind::Enum(at) => scalar::write(Scalar::Int32, enum_number(&self.types.enums[at], value)?, self.out)?,
            ProtoKind::Group(message) => self.message(message, value, depth)?,
            ProtoKind::Message(message) => {
                let length = OpenLength::new(self.out);
                self.message(message, value, depth)?;
                length.close(self.out);
            }
        }
        self.check_size(0)
    }

    fn copy(&mut self, bytes: &[u8]) -> FormatResult {
        self.check_size(bytes.len())?;
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    fn check_size(&self, more: usize) -> FormatResult {
        FormatError::check_size(self.out.len() - self.start + more)
    }

    fn count(&mut self, elements: usize) -> FormatResult {
        self.elements += elements;
        if self.elements > limits::ELEMENTS { Err(FormatError::too_many_elements()) } else { Ok(()) }
    }
}

fn enum_number<'a>(definition: &ProtoEnum, value: Value<'a>) -> FormatResult<Value<'a>> {
    let Value::String(name) = value else { return Ok(value) };
    let number = definition.numbers.get(name).map(|&number| Value::Int(number.into()));
    number.ok_or_else(|| FormatError::new(format!("enum `{}` has no such value", definition.name)))
}
