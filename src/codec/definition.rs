//! A parsed schema of any kind, with what it takes to name it to a registry.

use std::sync::Arc;

use crate::format::schema::{Conversion, Reference, SchemaError};
use crate::format::{FormatError, Kind, avro, json_schema, protobuf};
use crate::value::Value;
use crate::value::shape::Shape;

#[derive(Debug)]
pub struct Definition {
    pub(super) serial: usize,
    pub(super) parsed: Parsed,
    pub text: String,
    /// Of a registered schema: the versions that it refers to.
    pub links: Vec<Link>,
    /// Of a file: the files that it imports at any depth, each after those that it imports itself.
    pub imports: Vec<Import>,
    /// The names of those that it imports directly.
    pub imported: Vec<String>,
    references: Vec<Reference>,
}

#[derive(Debug)]
pub(super) enum Parsed {
    Avro(Arc<avro::Schema>),
    Protobuf(protobuf::Schema),
    Json(json_schema::Schema),
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Link {
    pub name: String,
    pub subject: String,
    pub version: u32,
}

#[derive(Clone, Debug)]
pub struct Import {
    pub reference: Reference,
    pub imported: Vec<String>,
}

impl Definition {
    pub fn registered(
        kind: Kind,
        text: String,
        links: Vec<Link>,
        references: &[Reference],
    ) -> Result<Self, SchemaError> {
        Ok(Definition { links, ..Self::parse(kind, text, references, avro::Schema::parse)? })
    }

    pub fn of_file(kind: Kind, text: String, imports: Vec<Import>) -> Result<Self, SchemaError> {
        let references: Vec<_> = imports.iter().map(|import| import.reference.clone()).collect();
        let imported = Self::imports_of(kind, &text)?;
        Ok(Definition { imports, imported, ..Self::parse(kind, text, &references, avro::Schema::parse_strictly)? })
    }

    /// The other files that a schema's text names.
    pub fn imports_of(kind: Kind, text: &str) -> Result<Vec<String>, SchemaError> {
        match kind {
            Kind::Avro => Ok(Vec::new()),
            Kind::Protobuf => protobuf::Schema::imports(text),
            Kind::JsonSchema => json_schema::Schema::external_refs(text),
        }
    }

    fn parse(
        kind: Kind,
        text: String,
        references: &[Reference],
        parse_avro: fn(&str, &[Reference]) -> Result<avro::Schema, SchemaError>,
    ) -> Result<Self, SchemaError> {
        let parsed = match kind {
            Kind::Avro => Parsed::Avro(Arc::new(parse_avro(&text, references)?)),
            Kind::Protobuf => Parsed::Protobuf(protobuf::Schema::parse(&text, references)?),
            Kind::JsonSchema => Parsed::Json(json_schema::Schema::parse(&text, references)?),
        };
        let (serial, references) = (super::next_serial(), references.to_vec());
        Ok(Definition {
            serial,
            parsed,
            text,
            links: Vec::new(),
            imports: Vec::new(),
            imported: Vec::new(),
            references,
        })
    }

    fn texts(&self) -> impl Iterator<Item = &String> {
        [&self.text].into_iter().chain(self.references.iter().map(|reference| &reference.text))
    }

    pub(super) fn size(&self) -> usize {
        self.texts().map(String::len).sum()
    }

    pub fn kind(&self) -> Kind {
        match self.parsed {
            Parsed::Avro(_) => Kind::Avro,
            Parsed::Protobuf(_) => Kind::Protobuf,
            Parsed::Json(_) => Kind::JsonSchema,
        }
    }

    /// The way to a Protobuf message, the first by default. Other kinds have only one type to choose.
    pub fn indexes_of(&self, message: Option<&str>) -> Result<Vec<i32>, SchemaError> {
        if let Parsed::Protobuf(schema) = &self.parsed { schema.message_named(message) } else { Ok(Vec::new()) }
    }

    pub fn record_name(&self, indexes: &[i32]) -> Option<&str> {
        match &self.parsed {
            Parsed::Avro(schema) => schema.record_name(),
            Parsed::Protobuf(schema) => schema.message_name(indexes),
            Parsed::Json(schema) => schema.record_name(),
        }
    }

    /// `Unknown` if there is no such message.
    pub fn shape(&self, message: Option<&str>) -> Shape {
        match &self.parsed {
            Parsed::Avro(schema) => schema.shape(),
            Parsed::Protobuf(schema) => schema.message_named(message).map(|at| schema.shape(&at)).unwrap_or_default(),
            Parsed::Json(schema) => schema.shape(),
        }
    }

    /// Whether two texts differ only in how they are spelled.
    pub fn same_as(&self, other: &Definition) -> bool {
        let json = |text: &String| serde_json::from_str::<serde_json::Value>(text).ok();
        match (&self.parsed, &other.parsed) {
            (Parsed::Protobuf(ours), Parsed::Protobuf(theirs)) => ours.same_as(theirs),
            _ => self.kind() == other.kind() && self.texts().map(json).eq(other.texts().map(json)),
        }
    }

    #[inline]
    pub(super) fn encode(
        &self,
        indexes: &[i32],
        value: Value<'_>,
        conversion: Conversion,
        out: &mut Vec<u8>,
    ) -> Result<(), FormatError> {
        match &self.parsed {
            Parsed::Avro(schema) => schema.encode(value, conversion, out),
            Parsed::Protobuf(schema) => schema.encode(indexes, value, conversion, out),
            Parsed::Json(schema) => schema.encode(value, conversion.unknown_fields, out),
        }
    }
}
