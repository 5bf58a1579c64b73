//! Every format by its name, and what the rest of the program may ask about one.

use super::{Format, FormatResult, JavaNumber, protobuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Plain(Format),
    /// Its records are in the registry's wire format.
    Framed(SchemaKind),
    /// Its records are bare payloads of the schema in a file.
    Unframed(SchemaKind),
    /// JSON in Kafka Connect's envelope. Only sources have it.
    Connect,
}

/// A format with schemas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchemaKind {
    Avro,
    Protobuf,
    JsonSchema,
}

/// How a format differs from JSON, which has none of these.
#[derive(Clone, Copy, Default)]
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

impl Layout {
    /// A topology file uses these names, and a table's store records them too.
    pub const NAMES: [(&str, Layout); 9] = [
        ("json", Layout::Plain(Format::Json)),
        ("text", Layout::Plain(Format::Text)),
        ("bytes", Layout::Plain(Format::Bytes)),
        ("avro", Layout::Framed(SchemaKind::Avro)),
        ("protobuf", Layout::Framed(SchemaKind::Protobuf)),
        ("json_schema", Layout::Framed(SchemaKind::JsonSchema)),
        ("int", Layout::Plain(Format::Number(JavaNumber::Int))),
        ("long", Layout::Plain(Format::Number(JavaNumber::Long))),
        ("double", Layout::Plain(Format::Number(JavaNumber::Double))),
    ];

    /// What to do about a setting that needs a format with schemas.
    pub const NEEDS_FRAMED: &str = "set the format to `avro`, `protobuf` or `json_schema`, or remove this";

    /// Tells it from every other layout, in a table's store.
    pub fn stored_name(self) -> String {
        match self {
            Layout::Connect => "connect".into(),
            Layout::Unframed(kind) => format!("unframed_{}", Layout::Framed(kind).stored_name()),
            _ => Layout::NAMES.iter().find(|(_, layout)| *layout == self).map_or("", |(name, _)| name).into(),
        }
    }

    pub fn schema_kind(self) -> Option<SchemaKind> {
        if let Layout::Framed(kind) | Layout::Unframed(kind) = self { Some(kind) } else { None }
    }

    pub fn is_framed(self) -> bool {
        matches!(self, Layout::Framed(_))
    }

    #[inline]
    pub fn traits(self) -> Traits {
        match self {
            Layout::Plain(Format::Json) => Traits::default(),
            Layout::Plain(Format::Text | Format::Bytes) => Traits { is_scalar: true, ..Traits::default() },
            Layout::Plain(Format::Number(_)) => Traits { is_scalar: true, has_number_types: true, ..Traits::default() },
            Layout::Connect => Traits { has_number_types: true, ..Traits::default() },
            Layout::Framed(kind) | Layout::Unframed(kind) => kind.traits(),
        }
    }
}

impl SchemaKind {
    /// The registry's `schemaType` spells it this way.
    pub fn name(self) -> &'static str {
        match self {
            SchemaKind::Avro => "AVRO",
            SchemaKind::Protobuf => "PROTOBUF",
            SchemaKind::JsonSchema => "JSON",
        }
    }

    #[inline]
    pub fn traits(self) -> Traits {
        let binary = Traits { has_bytes: true, has_number_types: true, ..Traits::default() };
        match self {
            SchemaKind::Avro => Traits { resolves: true, ..binary },
            SchemaKind::Protobuf => {
                Traits { has_messages: true, keeps_unknown_fields: true, has_loose_names: true, ..binary }
            }
            SchemaKind::JsonSchema => Traits::default(),
        }
    }

    /// Takes the way to a record's message off what follows its schema's id.
    #[inline]
    pub fn read_indexes(self, bytes: &[u8]) -> FormatResult<(Vec<i32>, &[u8])> {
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
