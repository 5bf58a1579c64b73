//! What the formats with a schema have in common.

/// Another schema that a schema names. In a list, each comes after those that it names itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    /// An Avro type's full name, a Protobuf import's path, or a JSON Schema's `$ref`.
    pub name: String,
    pub text: String,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct SchemaError(pub String);

/// What encoding does with a field that the schema lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnknownFields {
    Error,
    Drop,
}

/// Bytes of one schema together with its references.
pub const MAX_SCHEMA_BYTES: usize = 8 << 20;
