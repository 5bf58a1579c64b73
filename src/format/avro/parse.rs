//! Turns what `apache-avro` parses into a table of types.

use std::collections::HashMap;
use std::sync::Arc;

use apache_avro::Schema as Parsed;
use apache_avro::schema::{InnerDecimalSchema, UuidSchema};

use super::decimal::Places;
use super::defaults::{self, Stated};
use super::prepare::{Notes, NotesByName, Rigour, prepare};
use super::schema::{AvroEnum, AvroField, AvroKind, AvroRecord, AvroSchema, FieldDefault, Type, TypeId, Union};
use super::temporal::{DAYS, MICROS, MILLIS, NANOS, Temporal, TemporalKind};
use super::wire::Size;
use crate::base::value::Typed;
use crate::format::schema::{SchemaError, SchemaReference, SchemaResult};

impl AvroSchema {
    /// Takes what a registry serves: any name will do, and a wrong default is an error only where it is needed.
    pub fn parse(text: &str, references: &[SchemaReference]) -> SchemaResult<AvroSchema> {
        build(prepare(text, references, Rigour::Served)?)
    }

    /// Takes a user's file, and also refuses what a registry would. Its references are taken as served.
    pub fn parse_strictly(text: &str, references: &[SchemaReference]) -> SchemaResult<AvroSchema> {
        build(prepare(text, references, Rigour::Strict)?)
    }
}

fn build((document, notes): (serde_json::Value, NotesByName)) -> SchemaResult<AvroSchema> {
    let Parsed::Record(documents) = Parsed::parse(document).map_err(|error| SchemaError(error.to_string()))? else {
        unreachable!("the prepared document is a record");
    };
    let mut table = TypeTable { notes: &notes, types: Vec::new(), named: HashMap::new(), defaults: Vec::new() };
    let mut root = 0;
    for document in &documents.fields {
        root = table.add(&document.schema);
    }
    let TypeTable { mut types, defaults, .. } = table;
    defaults::fill_in(&mut types, &defaults)?;
    Ok(AvroSchema { first_identity: Typed::new_identities(types.len()), types, root })
}

struct TypeTable<'n> {
    notes: &'n NotesByName,
    types: Vec<Type>,
    named: HashMap<String, TypeId>,
    defaults: Vec<Stated<'n>>,
}

impl<'n> TypeTable<'n> {
    fn add(&mut self, parsed: &Parsed) -> TypeId {
        let name = match parsed {
            Parsed::Ref { name } => return self.named[&name.fullname(None)],
            _ => parsed.name().map(|name| name.fullname(None)),
        };
        let (id, notes) = (self.types.len(), name.as_ref().map(|name| &self.notes[name]));
        // It takes its place first, since a record's fields may name it.
        self.types.push(Type { kind: AvroKind::Null, name: notes.map(|notes| notes.name.clone()) });
        self.named.extend(name.map(|name| (name, id)));
        self.types[id].kind = self.kind(id, parsed, notes);
        id
    }

    fn kind(&mut self, id: TypeId, parsed: &Parsed, notes: Option<&'n Notes>) -> AvroKind {
        let notes = || notes.expect("records and enums have names, and so have notes");
        let temporal = |meaning, unit_nanos| AvroKind::Temporal(Temporal { meaning, unit_nanos });
        match parsed {
            Parsed::Ref { .. } => unreachable!("`add` looks up a type that is only named"),
            Parsed::Array(array) => AvroKind::Array(self.add(&array.items)),
            Parsed::Map(map) => AvroKind::Map(self.add(&map.types)),
            Parsed::Union(union) => AvroKind::Union(self.union(union.variants())),
            Parsed::Record(record) => AvroKind::Record(self.record(id, &record.fields, notes())),
            Parsed::Enum(_) => {
                let symbols = notes().members.iter().map(|symbol| symbol.name.clone()).collect();
                AvroKind::Enum(AvroEnum { symbols, positions: positions(notes()), default: notes().default.clone() })
            }
            Parsed::Null => AvroKind::Null,
            Parsed::Boolean => AvroKind::Boolean,
            Parsed::Int => AvroKind::Int,
            Parsed::Long => AvroKind::Long,
            Parsed::Float => AvroKind::Float,
            Parsed::Double => AvroKind::Double,
            Parsed::String | Parsed::Uuid(UuidSchema::String) => AvroKind::String,
            // The specification has no `uuid` on bytes.
            Parsed::Bytes | Parsed::Uuid(UuidSchema::Bytes) => AvroKind::Bytes(Size::Prefixed),
            Parsed::Fixed(fixed) => AvroKind::Bytes(Size::Fixed(fixed.size)),
            Parsed::Decimal(decimal) => {
                let size = match &decimal.inner {
                    InnerDecimalSchema::Bytes => Size::Prefixed,
                    InnerDecimalSchema::Fixed(fixed) => Size::Fixed(fixed.size),
                };
                AvroKind::Decimal(size, Places { precision: decimal.precision.get(), scale: decimal.scale })
            }
            Parsed::BigDecimal => AvroKind::BigDecimal,
            Parsed::Uuid(UuidSchema::Fixed(_)) => AvroKind::Uuid,
            Parsed::Duration(_) => AvroKind::Duration,
            Parsed::Date => temporal(TemporalKind::Date, DAYS),
            Parsed::TimeMillis => temporal(TemporalKind::TimeOfDay, MILLIS),
            Parsed::TimeMicros => temporal(TemporalKind::TimeOfDay, MICROS),
            Parsed::TimestampMillis => temporal(TemporalKind::Instant, MILLIS),
            Parsed::TimestampMicros => temporal(TemporalKind::Instant, MICROS),
            Parsed::TimestampNanos => temporal(TemporalKind::Instant, NANOS),
            Parsed::LocalTimestampMillis => temporal(TemporalKind::Local, MILLIS),
            Parsed::LocalTimestampMicros => temporal(TemporalKind::Local, MICROS),
            Parsed::LocalTimestampNanos => temporal(TemporalKind::Local, NANOS),
        }
    }

    fn union(&mut self, variants: &[Parsed]) -> Union {
        let null = variants.iter().position(|variant| matches!(variant, Parsed::Null));
        let mut others = (0..variants.len()).filter(|&at| Some(at) != null);
        let sole = others.next().filter(|_| others.next().is_none());
        Union { branches: variants.iter().map(|variant| self.add(variant)).collect(), null, sole }
    }

    fn record(&mut self, id: TypeId, parsed: &[apache_avro::schema::RecordField], notes: &'n Notes) -> AvroRecord {
        let mut fields = Vec::new();
        for (position, (field, member)) in parsed.iter().zip(&notes.members).enumerate() {
            let (name, aliases) = (member.name.clone(), member.aliases.clone());
            fields.push(AvroField { name, aliases, of: self.add(&field.schema), default: FieldDefault::None });
            if let Some(json) = &member.default {
                self.defaults.push(Stated { record: id, position, json, rigour: notes.rigour });
            }
        }
        AvroRecord { fields, positions: positions(notes) }
    }
}

fn positions(notes: &Notes) -> HashMap<Arc<str>, usize> {
    notes.members.iter().map(|member| member.name.clone()).zip(0..).collect()
}
