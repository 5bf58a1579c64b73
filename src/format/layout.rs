//! Every format by its name, and what the rest of the program may ask about one.

use super::{Format, FormatError, protobuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Plain(Format),
    /// In the registry's wire format.
    Framed(SchemaKind),
}

/// A format with schemas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchemaKind {
    Avro,
    Protobuf,
    JsonSchema,
}

/// How a format differs from JSON.
#[derive(Clone, Copy)]
pub struct Traits {
    /// Its values have neither fields nor items.
    pub is_scalar: bool,
    /// Its values hold bytes as such, so none of its strings stands for bytes in base64.
    pub has_bytes: bool,
    /// A schema says which numbers are integers, whereas in JSON their spelling does.
    pub has_number_types: bool,
    /// A schema defines several types, and each record names one of them.
    pub has_messages: bool,
    /// Decoding keeps fields that the schema lacks, in a form that no other format can write.
    pub keeps_unknown_fields: bool,
    /// Decoding under a reader's schema skips the fields that only the writer's has.
    pub resolves: bool,
    /// Encoding takes `orderId` for `order_id`.
    pub has_loose_names: bool,
}

impl Traits {
    const JSON: Traits = Traits {
        is_scalar: false,
        has_bytes: false,
        has_number_types: false,
        has_messages: false,
        keeps_unknown_fields: false,
        resolves: false,
        has_loose_names: false,
    };
}

impl Layout {
    /// Each by its name in a topology file. A table's store records the name too.
    pub const NAMES: [(&str, Layout); 6] = [
        ("json", Layout::Plain(Format::Json)),
        ("text", Layout::Plain(Format::Text)),
        ("bytes", Layout::Plain(Format::Bytes)),
        ("avro", Layout::Framed(SchemaKind::Avro)),
        ("protobuf", Layout::Framed(SchemaKind::Protobuf)),
        ("json_schema", Layout::Framed(SchemaKind::JsonSchema)),
    ];

    /// What to do about a setting that needs a format with schemas.
    pub const NEEDS_FRAMED: &str = "set the format to `avro`, `protobuf` or `json_schema`, or remove this";

    pub fn is_framed(self) -> bool {
        matches!(self, Layout::Framed(_))
    }

    #[inline]
    pub fn traits(self) -> Traits {
        match self {
            Layout::Plain(Format::Json) => Traits::JSON,
            Layout::Plain(Format::Text | Format::Bytes) => Traits { is_scalar: true, ..Traits::JSON },
            Layout::Framed(kind) => kind.traits(),
        }
    }
}

impl SchemaKind {
    /// As the registry's `schemaType`.
    pub fn name(self) -> &'static str {
        match self {
            SchemaKind::Avro => "AVRO",
            SchemaKind::Protobuf => "PROTOBUF",
            SchemaKind::JsonSchema => "JSON",
        }
    }

    #[inline]
    pub fn traits(self) -> Traits {
        match self {
            SchemaKind::Avro => Traits { has_bytes: true, has_number_types: true, resolves: true, ..Traits::JSON },
            SchemaKind::Protobuf => Traits {
                has_bytes: true,
                has_number_types: true,
                has_messages: true,
                keeps_unknown_fields: true,
                has_loose_names: true,
                ..Traits::JSON
            },
            SchemaKind::JsonSchema => Traits::JSON,
        }
    }

    /// Takes the way to a record's message off what follows its schema's id.
    #[inline]
    pub fn read_indexes(self, bytes: &[u8]) -> Result<(Vec<i32>, &[u8]), FormatError> {
        match self {
            SchemaKind::Protobuf => protobuf::read_indexes(bytes),
            SchemaKind::Avro | SchemaKind::JsonSchema => Ok((Vec::new(), bytes)),
        }
    }

    #[inline]
    pub fn write_indexes(self, indexes: &[i32], out: &mut Vec<u8>) {
        match self {
            SchemaKind::Protobuf => protobuf::write_indexes(indexes, out),
            SchemaKind::Avro | SchemaKind::JsonSchema => {}
        }
    }
}
