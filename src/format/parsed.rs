//! A schema of any kind, which hands each piece of work to its format.

use std::sync::Arc;

use bumpalo::Bump;

use super::schema::{Conversion, SchemaError, SchemaReference};
use super::{FormatError, SchemaKind, avro, json_schema, protobuf};
use crate::base::value::Value;
use crate::base::value::shape::Shape;

#[derive(Debug)]
pub struct Parsed(Schema);

#[derive(Debug)]
enum Schema {
    Avro(Arc<avro::AvroSchema>),
    Protobuf(protobuf::ProtobufSchema),
    Json(json_schema::JsonSchema),
}

/// What is worked out once for a writer's schema and a reader's.
#[derive(Debug)]
pub struct Resolution(Option<avro::AvroDecoder>);

/// The schema that records are read as in place of their writer's.
#[derive(Clone, Copy)]
pub struct ReadAs<'a> {
    pub schema: &'a Parsed,
    /// Without one, the message that has the name of the writer's.
    pub message: Option<&'a str>,
}

impl Parsed {
    pub fn registered(kind: SchemaKind, text: &str, references: &[SchemaReference]) -> Result<Parsed, SchemaError> {
        Ok(Parsed(match kind {
            SchemaKind::Avro => Schema::Avro(Arc::new(avro::AvroSchema::parse(text, references)?)),
            SchemaKind::Protobuf => Schema::Protobuf(protobuf::ProtobufSchema::parse(text, references)?),
            SchemaKind::JsonSchema => Schema::Json(json_schema::JsonSchema::parse(text, references)?),
        }))
    }

    /// A file can still be corrected, so it may be held to stricter rules.
    pub fn of_file(kind: SchemaKind, text: &str, references: &[SchemaReference]) -> Result<Parsed, SchemaError> {
        match kind {
            SchemaKind::Avro => Ok(Parsed(Schema::Avro(Arc::new(avro::AvroSchema::parse_strictly(text, references)?)))),
            SchemaKind::Protobuf | SchemaKind::JsonSchema => Parsed::registered(kind, text, references),
        }
    }

    /// The other files that a schema's text names.
    pub fn imports_of(kind: SchemaKind, text: &str) -> Result<Vec<String>, SchemaError> {
        match kind {
            SchemaKind::Avro => Ok(Vec::new()),
            SchemaKind::Protobuf => protobuf::ProtobufSchema::imports(text),
            SchemaKind::JsonSchema => json_schema::JsonSchema::external_refs(text),
        }
    }

    /// Whether one of those is known here and to registries, should no file of its name be at hand.
    pub fn knows_import(kind: SchemaKind, name: &str) -> bool {
        kind == SchemaKind::Protobuf && protobuf::ProtobufSchema::is_assumed(name)
    }

    pub fn kind(&self) -> SchemaKind {
        match self.0 {
            Schema::Avro(_) => SchemaKind::Avro,
            Schema::Protobuf(_) => SchemaKind::Protobuf,
            Schema::Json(_) => SchemaKind::JsonSchema,
        }
    }

    /// The way to a message, the first by default. It is empty where there is only one type to choose.
    pub fn indexes_of(&self, message: Option<&str>) -> Result<Vec<i32>, SchemaError> {
        match &self.0 {
            Schema::Protobuf(schema) => schema.message_named(message),
            Schema::Avro(_) | Schema::Json(_) => Ok(Vec::new()),
        }
    }

    pub fn record_name(&self, indexes: &[i32]) -> Option<&str> {
        match &self.0 {
            Schema::Avro(schema) => schema.record_name(),
            Schema::Protobuf(schema) => schema.message_name(indexes),
            Schema::Json(schema) => schema.record_name(),
        }
    }

    /// `Unknown` if there is no such message.
    pub fn shape(&self, message: Option<&str>) -> Shape {
        match &self.0 {
            Schema::Avro(schema) => schema.shape(),
            Schema::Protobuf(schema) => schema.message_named(message).map(|at| schema.shape(&at)).unwrap_or_default(),
            Schema::Json(schema) => schema.shape(),
        }
    }

    /// Whether two differ only in how they are spelled. Each comes with its text and those of its references.
    pub fn same_as<'t>(
        &self,
        texts: impl Iterator<Item = &'t String>,
        other: &Parsed,
        other_texts: impl Iterator<Item = &'t String>,
    ) -> bool {
        let json = |text: &String| serde_json::from_str::<serde_json::Value>(text).ok();
        match &self.0 {
            Schema::Protobuf(ours) => matches!(&other.0, Schema::Protobuf(theirs) if ours.same_as(theirs)),
            Schema::Avro(_) | Schema::Json(_) => {
                self.kind() == other.kind() && texts.map(json).eq(other_texts.map(json))
            }
        }
    }

    /// For records that were written with this schema.
    pub fn resolve(&self, reader: Option<&Parsed>) -> Result<Resolution, SchemaError> {
        Ok(Resolution(match (&self.0, reader) {
            (Schema::Avro(writer), Some(Parsed(Schema::Avro(reader)))) => {
                Some(avro::AvroDecoder::new(writer, Some(reader))?)
            }
            (Schema::Avro(writer), _) => Some(avro::AvroDecoder::new(writer, None)?),
            (Schema::Protobuf(_) | Schema::Json(_), _) => None,
        }))
    }

    /// Reads a record that was written with this schema. Also gives the way to the message that it was read as.
    #[inline]
    pub fn decode<'a>(
        &'a self,
        resolution: &'a Resolution,
        reader: Option<ReadAs<'a>>,
        mut indexes: &'a [i32],
        payload: &'a [u8],
        arena: &'a Bump,
    ) -> Result<(Value<'a>, &'a [i32]), FormatError> {
        let value = match (&resolution.0, &reader.map_or(self, |reader| reader.schema).0) {
            (Some(decoder), _) => decoder.decode(payload, arena)?,
            (None, Schema::Json(schema)) => schema.decode(payload, arena)?,
            (None, Schema::Protobuf(schema)) => {
                if let Some(ReadAs { message, .. }) = reader {
                    let name = message.or(self.record_name(indexes));
                    let found = schema.message_named(Some(name.unwrap_or_default()));
                    indexes = arena.alloc_slice_copy(&found.map_err(|error| FormatError::new(error.0))?);
                }
                schema.decode(indexes, payload, arena)?
            }
            (None, Schema::Avro(_)) => unreachable!("an Avro resolution has a decoder"),
        };
        Ok((value, indexes))
    }

    /// Appends the payload to `out`. After an error, `out` may end in a partial one.
    #[inline]
    pub fn encode(
        &self,
        indexes: &[i32],
        value: Value<'_>,
        conversion: Conversion,
        out: &mut Vec<u8>,
    ) -> Result<(), FormatError> {
        match &self.0 {
            Schema::Avro(schema) => schema.encode(value, conversion, out),
            Schema::Protobuf(schema) => schema.encode(indexes, value, conversion, out),
            Schema::Json(schema) => schema.encode(value, conversion.unknown_fields, out),
        }
    }
}
