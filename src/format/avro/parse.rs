//! Turns what `apache-avro` parses into a table of types.

use std::collections::HashMap;
use std::sync::Arc;

use apache_avro::Schema as Parsed;
use apache_avro::schema::{InnerDecimalSchema, UuidSchema};

use super::decimal::Places;
use super::defaults::{self, Stated};
use super::prepare::{Notes, Prepared, Rigour, prepare};
use super::schema::{Enum, Field, FieldDefault, Kind, Record, Schema, Type, TypeId, Union};
use super::temporal::{DAYS, MICROS, MILLIS, Meaning, NANOS, Temporal};
use super::wire::Size;
use crate::format::schema::{Reference, SchemaError};
use crate::value::Typed;

impl Schema {
    /// As a registry serves it: any name will do, and a wrong default is an error only where it is needed.
    pub fn parse(text: &str, references: &[Reference]) -> Result<Schema, SchemaError> {
        build(prepare(text, references, Rigour::Served)?)
    }

    /// A user's file: also refuses what a registry would. Its references are taken as served.
    pub fn parse_strictly(text: &str, references: &[Reference]) -> Result<Schema, SchemaError> {
        build(prepare(text, references, Rigour::Strict)?)
    }
}

fn build(Prepared { document, notes }: Prepared) -> Result<Schema, SchemaError> {
    let Parsed::Record(documents) = Parsed::parse(document).map_err(|error| SchemaError(error.to_string()))? else {
        unreachable!("the prepared document is a record");
    };
    let mut table = Table { notes: &notes, types: Vec::new(), named: HashMap::new(), defaults: Vec::new() };
    let mut root = 0;
    for document in &documents.fields {
        root = table.add(&document.schema);
    }
    let Table { mut types, defaults, .. } = table;
    defaults::fill_in(&mut types, &defaults)?;
    Ok(Schema { first_identity: Typed::new_identities(types.len()), types, root })
}

struct Table<'n> {
    notes: &'n HashMap<String, Notes>,
    types: Vec<Type>,
    named: HashMap<String, TypeId>,
    defaults: Vec<Stated<'n>>,
}

impl<'n> Table<'n> {
    fn add(&mut self, parsed: &Parsed) -> TypeId {
        let name = match parsed {
            Parsed::Ref { name } => return self.named[&name.fullname(None)],
            _ => parsed.name().map(|name| name.fullname(None)),
        };
        let (id, notes) = (self.types.len(), name.as_ref().map(|name| &self.notes[name]));
        // It takes its place first, since a record's fields may name it.
        self.types.push(Type { kind: Kind::Null, name: notes.map(|notes| notes.name.clone()) });
        self.named.extend(name.map(|name| (name, id)));
        self.types[id].kind = match (parsed, notes) {
            (Parsed::Array(array), _) => Kind::Array(self.add(&array.items)),
            (Parsed::Map(map), _) => Kind::Map(self.add(&map.types)),
            (Parsed::Union(union), _) => Kind::Union(self.union(union.variants())),
            (Parsed::Record(record), Some(notes)) => Kind::Record(self.record(id, &record.fields, notes)),
            (Parsed::Enum(_), Some(notes)) => Kind::Enum(Enum {
                symbols: notes.members.iter().map(|symbol| symbol.name.clone()).collect(),
                positions: positions(notes),
                default: notes.default.clone(),
            }),
            _ => scalar(parsed),
        };
        id
    }

    fn union(&mut self, variants: &[Parsed]) -> Union {
        let null = variants.iter().position(|variant| matches!(variant, Parsed::Null));
        let mut others = (0..variants.len()).filter(|&at| Some(at) != null);
        let sole = others.next().filter(|_| others.next().is_none());
        Union { branches: variants.iter().map(|variant| self.add(variant)).collect(), null, sole }
    }

    fn record(&mut self, id: TypeId, parsed: &[apache_avro::schema::RecordField], notes: &'n Notes) -> Record {
        let mut fields = Vec::new();
        for (position, (field, member)) in parsed.iter().zip(&notes.members).enumerate() {
            let (name, aliases) = (member.name.clone(), member.aliases.clone());
            fields.push(Field { name, aliases, of: self.add(&field.schema), default: FieldDefault::None });
            if let Some(json) = &member.default {
                self.defaults.push(Stated { record: id, position, json, rigour: notes.rigour });
            }
        }
        Record { fields, positions: positions(notes) }
    }
}

fn positions(notes: &Notes) -> HashMap<Arc<str>, usize> {
    notes.members.iter().map(|member| member.name.clone()).zip(0..).collect()
}

fn scalar(parsed: &Parsed) -> Kind {
    let temporal = |meaning, unit_nanos| Kind::Temporal(Temporal { meaning, unit_nanos });
    match parsed {
        Parsed::Null => Kind::Null,
        Parsed::Boolean => Kind::Boolean,
        Parsed::Int => Kind::Int,
        Parsed::Long => Kind::Long,
        Parsed::Float => Kind::Float,
        Parsed::Double => Kind::Double,
        Parsed::String | Parsed::Uuid(UuidSchema::String) => Kind::String,
        // The specification has no `uuid` on bytes.
        Parsed::Bytes | Parsed::Uuid(UuidSchema::Bytes) => Kind::Bytes(Size::Prefixed),
        Parsed::Fixed(fixed) => Kind::Bytes(Size::Fixed(fixed.size)),
        Parsed::Decimal(decimal) => {
            let size = match &decimal.inner {
                InnerDecimalSchema::Bytes => Size::Prefixed,
                InnerDecimalSchema::Fixed(fixed) => Size::Fixed(fixed.size),
            };
            Kind::Decimal(size, Places { precision: decimal.precision.get(), scale: decimal.scale })
        }
        Parsed::BigDecimal => Kind::BigDecimal,
        Parsed::Uuid(UuidSchema::Fixed(_)) => Kind::Uuid,
        Parsed::Duration(_) => Kind::Duration,
        Parsed::Date => temporal(Meaning::Date, DAYS),
        Parsed::TimeMillis => temporal(Meaning::TimeOfDay, MILLIS),
        Parsed::TimeMicros => temporal(Meaning::TimeOfDay, MICROS),
        Parsed::TimestampMillis => temporal(Meaning::Instant, MILLIS),
        Parsed::TimestampMicros => temporal(Meaning::Instant, MICROS),
        Parsed::TimestampNanos => temporal(Meaning::Instant, NANOS),
        Parsed::LocalTimestampMillis => temporal(Meaning::Local, MILLIS),
        Parsed::LocalTimestampMicros => temporal(Meaning::Local, MICROS),
        Parsed::LocalTimestampNanos => temporal(Meaning::Local, NANOS),
        Parsed::Array(_)
        | Parsed::Map(_)
        | Parsed::Union(_)
        | Parsed::Record(_)
        | Parsed::Enum(_)
        | Parsed::Ref { .. } => {
            unreachable!("`Table::add` takes the types that are not scalars")
        }
    }
}
