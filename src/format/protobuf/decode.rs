//! A payload to values that borrow from it.

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;

use super::ProtobufSchema;
use super::scalar::{self, Scalar, int32, wrong_wire_type};
use super::types::{FieldLabel, ProtoField, ProtoKind, ProtoMessage, Types};
use super::wire::{WireValue, malformed, take_field, take_raw, take_tag};
use crate::base::limits;
use crate::base::value::{Entry, Map, Origin, Typed, Value};
use crate::format::{FormatError, FormatResult};

/// Groups, and messages that come in several parts, are gone over again at every level.
const REREAD_BYTES: usize = 2 * limits::VALUE_BYTES;

impl ProtobufSchema {
    pub fn decode<'a>(
        &'a self,
        indexes: &[i32],
        payload: &'a [u8],
        opens_any: bool,
        arena: &'a Bump,
    ) -> FormatResult<Value<'a>> {
        let message = self.message_at(indexes)?;
        FormatError::check_size(payload.len())?;
        ProtobufDecoder { opens_any, ..ProtobufDecoder::new(&self.types, arena) }.message(message, payload, 0)
    }
}

/// Checks that one occurrence of a field would decode.
pub fn check_field(types: &Types, field: &ProtoField, raw: WireValue<'_>, depth: usize) -> FormatResult {
    let arena = Bump::new();
    ProtobufDecoder::new(types, &arena).field(field, &[Occurrence { place: 0, raw: Some(raw) }], depth).map(|_| ())
}

#[derive(Clone, Copy)]
struct Occurrence<'a> {
    /// This is an index into its message's fields.
    place: usize,
    /// `None` stands in for a field that shows even if it was left out.
    raw: Option<WireValue<'a>>,
}

fn raws<'a>(run: &[Occurrence<'a>]) -> impl Iterator<Item = WireValue<'a>> {
    run.iter().filter_map(|occurrence| occurrence.raw)
}

struct ProtobufDecoder<'a> {
    types: &'a Types,
    arena: &'a Bump,
    elements: usize,
    /// Occurrences held by the messages that are still open.
    held: usize,
    reread: usize,
    opens_any: bool,
}

impl<'a> ProtobufDecoder<'a> {
    fn new(types: &'a Types, arena: &'a Bump) -> Self {
        ProtobufDecoder { types, arena, elements: 0, held: 0, reread: 0, opens_any: false }
    }

    fn message(&mut self, at: usize, bytes: &'a [u8], depth: usize) -> FormatResult<Value<'a>> {
        if depth >= limits::NESTING {
            return Err(FormatError::too_deep());
        }
        let message = &self.types.messages[at];
        let held_before = self.held;
        let (occurrences, unknown) = self.sort_out(message, bytes)?;
        message.check_set_fields(occurrences.iter().map(|occurrence| occurrence.place))?;
        let runs = occurrences.chunk_by(|a, b| a.place == b.place);
        let count = runs.clone().count();
        self.count(count)?;
        let mut entries = ArenaVec::with_capacity_in(count, self.arena);
        for run in runs {
            let field = &message.fields[run[0].place];
            let value = self.field(field, run, depth + 1).map_err(|error| field.blame(error))?;
            entries.push(Entry::field(&field.name, value));
        }
        self.held = held_before;
        if self.opens_any
            && let [url, contents] = &mut entries[..]
            && let (Some(held), Value::Bytes(bytes)) = (self.types.held_by(message, url.value), contents.value)
        {
            contents.value = self.message(held, bytes, depth + 1).map_err(|error| error.at_key(contents.key))?;
        }
        let entries = entries.into_bump_slice();
        if let Some(plain) = message.well_known.filter(|_| unknown.is_empty()).and_then(|known| known.plain(entries)) {
            return Ok(plain);
        }
        let typed = self.arena.alloc(Typed { name: &message.name, identity: self.types.identity(at), bytes, unknown });
        Ok(Value::Map(self.arena.alloc(Map::of_distinct(self.arena, entries, Origin::Typed(typed)))))
    }

    /// Fields may come in any order and more than once. Gives the known ones by place, and the rest as they are.
    fn sort_out(
        &mut self,
        message: &ProtoMessage,
        mut bytes: &'a [u8],
    ) -> FormatResult<(Vec<Occurrence<'a>>, &'a [u8])> {
        let mut known = Vec::with_capacity(message.defaulted.len() * 2 + 4);
        known.extend(message.defaulted.iter().map(|&place| Occurrence { place, raw: None }));
        let mut unknown = Vec::new();
        while !bytes.is_empty() {
            let start = bytes;
            let (number, wire_type) = take_tag(&mut bytes)?;
            let raw = take_raw(&mut bytes, number, wire_type);
            let Some(place) = message.place_of(number) else {
                raw?;
                unknown.extend_from_slice(&start[..start.len() - bytes.len()]);
                continue;
            };
            known.push(Occurrence { place, raw: Some(raw.map_err(|error| message.fields[place].blame(error))?) });
            self.held += 1;
            if self.held > limits::ELEMENTS {
                return Err(message.fields[place].blame(FormatError::too_many_elements()));
            }
        }
        known.sort_by_key(|occurrence| occurrence.place);
        Ok((known, self.arena.alloc_slice_copy(&unknown)))
    }

    fn field(&mut self, field: &ProtoField, run: &[Occurrence<'a>], depth: usize) -> FormatResult<Value<'a>> {
        match field.label {
            FieldLabel::Implicit | FieldLabel::Optional | FieldLabel::Required => self.singular(field.kind, run, depth),
            _ if depth >= limits::NESTING => Err(FormatError::too_deep()),
            FieldLabel::Repeated | FieldLabel::Packed => self.list(field.kind, run, depth + 1),
            FieldLabel::Map(key) => self.map(key, field.kind, run, depth + 1),
        }
    }

    /// Of several occurrences, a scalar is the last and a message is all of them merged.
    fn singular(&mut self, kind: ProtoKind, run: &[Occurrence<'a>], depth: usize) -> FormatResult<Value<'a>> {
        let (ProtoKind::Message(message) | ProtoKind::Group(message), 2..) = (kind, raws(run).count()) else {
            let mut last = None;
            for raw in raws(run) {
                last = Some(self.one(kind, raw, depth)?);
            }
            return last.map_or_else(|| self.one(kind, WireValue::zero(kind.wire_type()), depth), Ok);
        };
        let mut merged = Vec::new();
        for raw in raws(run) {
            let mut part = body(kind, raw)?;
            self.reread(part)?;
            merged.extend_from_slice(part);
            // Each part must be whole, or one could supply what is cut off from another.
            while !part.is_empty() {
                take_field(&mut part)?;
            }
        }
        let bytes = self.arena.alloc_slice_copy(&merged);
        drop(merged);
        self.message(message, bytes, depth)
    }

    fn one(&mut self, kind: ProtoKind, raw: WireValue<'a>, depth: usize) -> FormatResult<Value<'a>> {
        match (kind, raw) {
            (ProtoKind::Scalar(of), _) => scalar::read(of, raw),
            (ProtoKind::Enum(at), WireValue::Varint(bits)) => {
                let (names, number) = (&self.types.enums[at].names, int32(bits)?);
                Ok(names.get(&number).map_or(Value::Int(number.into()), |name| Value::String(name)))
            }
            (ProtoKind::Message(message), WireValue::Delimited(bytes)) => self.message(message, bytes, depth),
            (ProtoKind::Group(message), WireValue::Group(bytes)) => {
                self.reread(bytes)?;
                self.message(message, bytes, depth)
            }
            _ => Err(wrong_wire_type()),
        }
    }

    fn list(&mut self, kind: ProtoKind, run: &[Occurrence<'a>], depth: usize) -> FormatResult<Value<'a>> {
        let mut items = Vec::new();
        let mut add = |raw: FormatResult<WireValue<'a>>| {
            self.count(1)?;
            let item = raw.and_then(|raw| self.one(kind, raw, depth));
            items.push(item.map_err(|error| error.at_index(items.len()))?);
            Ok::<_, FormatError>(())
        };
        for raw in raws(run) {
            match raw {
                // Either form is valid, whichever the schema prefers.
                WireValue::Delimited(mut packed) if kind.can_be_packed() => {
                    while !packed.is_empty() {
                        add(take_raw(&mut packed, 0, kind.wire_type()))?;
                    }
                }
                _ => add(Ok(raw))?,
            }
        }
        Ok(Value::list(self.arena, self.arena.alloc_slice_copy(&items)))
    }

    fn map(&mut self, keys: Scalar, kind: ProtoKind, run: &[Occurrence<'a>], depth: usize) -> FormatResult<Value<'a>> {
        let mut entries = Vec::new();
        for raw in raws(run) {
            self.count(1)?;
            // A key is data, so the path does not show it.
            entries.push(self.entry(keys, kind, raw, depth).map_err(|error| error.at_key(Value::Null))?);
        }
        Ok(Value::map(self.arena, self.arena.alloc_slice_copy(&entries)))
    }

    fn entry(&mut self, keys: Scalar, kind: ProtoKind, raw: WireValue<'a>, depth: usize) -> FormatResult<Entry<'a>> {
        let WireValue::Delimited(mut bytes) = raw else { return Err(wrong_wire_type()) };
        let mut key = scalar::read(keys, WireValue::zero(scalar::wire_type(keys)))?;
        let mut value = None;
        while !bytes.is_empty() {
            match take_field(&mut bytes)? {
                (1, raw) => key = scalar::read(keys, raw)?,
                (2, raw) if value.is_none() => value = Some(raw),
                _ => return Err(malformed("a map's entry holds more than a key and a value")),
            }
        }
        Ok(Entry::new(key, self.one(kind, value.unwrap_or(WireValue::zero(kind.wire_type())), depth)?))
    }

    fn count(&mut self, elements: usize) -> FormatResult {
        self.elements += elements;
        if self.elements > limits::ELEMENTS { Err(FormatError::too_many_elements()) } else { Ok(()) }
    }

    fn reread(&mut self, bytes: &[u8]) -> FormatResult {
        self.reread += bytes.len();
        if self.reread > REREAD_BYTES {
            let limit = REREAD_BYTES >> 20;
            return Err(FormatError::new(format!("its groups and split messages pass the limit of {limit} MiB")));
        }
        Ok(())
    }
}

fn body(kind: ProtoKind, raw: WireValue<'_>) -> FormatResult<&[u8]> {
    match (kind, raw) {
        (ProtoKind::Message(_), WireValue::Delimited(bytes)) | (ProtoKind::Group(_), WireValue::Group(bytes)) => {
            Ok(bytes)
        }
        _ => Err(wrong_wire_type()),
    }
}
