//! A parsed schema. Types name each other by position, so no chain of them is dropped recursively.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::decimal::Places;
use super::temporal::Temporal;
use super::wire::Size;

#[derive(Debug)]
pub struct AvroSchema {
    pub(super) types: Vec<Type>,
    pub(super) root: TypeId,
    pub(super) first_identity: u64,
}

pub(super) type TypeId = usize;

#[derive(Debug)]
pub(super) struct Type {
    pub kind: AvroKind,
    /// Only a record, an enum or a fixed has one.
    pub name: Option<Name>,
}

#[derive(Clone, Debug)]
pub(super) struct Name {
    pub full: Arc<str>,
    /// These are full names too.
    pub aliases: BTreeSet<String>,
}

#[derive(Debug)]
pub(super) enum AvroKind {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    /// A `uuid` on a string is one too, and so keeps its spelling.
    String,
    Bytes(Size),
    Decimal(Size, Places),
    BigDecimal,
    Uuid,
    Duration,
    Temporal(Temporal),
    Enum(AvroEnum),
    Array(TypeId),
    Map(TypeId),
    Record(AvroRecord),
    Union(Union),
}

/// The fields of the map that stands for a `duration`, in the order of its bytes.
pub(super) const DURATION_PARTS: [&str; 3] = ["months", "days", "milliseconds"];

#[derive(Debug)]
pub(super) struct AvroEnum {
    pub symbols: Vec<Arc<str>>,
    pub positions: HashMap<Arc<str>, usize>,
    pub default: Option<Arc<str>>,
}

#[derive(Debug)]
pub(super) struct AvroRecord {
    pub fields: Vec<AvroField>,
    pub positions: HashMap<Arc<str>, usize>,
}

#[derive(Debug)]
pub(super) struct AvroField {
    pub name: Arc<str>,
    pub aliases: Vec<String>,
    pub of: TypeId,
    pub default: FieldDefault,
}

/// A `Wrong` one holds the reason.
#[derive(Clone, Debug)]
pub(super) enum FieldDefault {
    None,
    Encoded { bytes: Arc<[u8]>, elements: usize },
    Wrong(&'static str),
}

#[derive(Debug)]
pub(super) struct Union {
    pub branches: Vec<TypeId>,
    pub null: Option<usize>,
    /// The branch that is not null, if there is just one.
    pub sole: Option<usize>,
}

/// How closely a named type answers to a name, closest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NameMatch {
    Full,
    Alias,
    Unqualified,
}

impl AvroSchema {
    /// The full name of the top-level type, if it has one.
    pub fn record_name(&self) -> Option<&str> {
        self.types[self.root].name.as_ref().map(|name| &*name.full)
    }

    /// Whether a value alone may not tell which branch of a union it was in.
    pub fn has_open_unions(&self) -> bool {
        self.types.iter().any(|it| matches!(it.kind, AvroKind::Union(Union { sole: None, .. })))
    }

    #[inline]
    pub(super) fn kind(&self, id: TypeId) -> &AvroKind {
        &self.types[id].kind
    }

    #[inline]
    pub(super) fn identity(&self, id: TypeId) -> u64 {
        self.first_identity + id as u64
    }

    /// The registry's clients write a top-level `bytes` without its length.
    pub(super) fn is_raw(&self) -> bool {
        self.kind(self.root).size() == Some(Size::Prefixed)
    }

    /// Whether a record cannot be encoded without this field.
    pub(super) fn requires(&self, field: &AvroField) -> bool {
        match field.default {
            FieldDefault::None => {
                !matches!(self.kind(field.of), AvroKind::Null | AvroKind::Union(Union { null: Some(_), .. }))
            }
            FieldDefault::Encoded { .. } => false,
            FieldDefault::Wrong(_) => true,
        }
    }
}

impl Name {
    pub fn answers_to(&self, full: &str) -> Option<NameMatch> {
        if &*self.full == full {
            Some(NameMatch::Full)
        } else if self.aliases.contains(full) {
            Some(NameMatch::Alias)
        } else {
            (self.full.rsplit('.').next() == full.rsplit('.').next()).then_some(NameMatch::Unqualified)
        }
    }
}

impl AvroKind {
    /// Only a type that is `bytes` or `fixed` underneath has a size.
    pub fn size(&self) -> Option<Size> {
        match *self {
            AvroKind::Bytes(size) | AvroKind::Decimal(size, _) => Some(size),
            AvroKind::BigDecimal => Some(Size::Prefixed),
            AvroKind::Uuid => Some(Size::Fixed(16)),
            AvroKind::Duration => Some(Size::Fixed(12)),
            _ => None,
        }
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kind = match self.kind {
            AvroKind::Null => "null",
            AvroKind::Boolean => "boolean",
            AvroKind::Int => "int",
            AvroKind::Long => "long",
            AvroKind::Float => "float",
            AvroKind::Double => "double",
            AvroKind::String => "string",
            AvroKind::Bytes(Size::Prefixed) => "bytes",
            AvroKind::Bytes(Size::Fixed(size)) => &format!("fixed({size})"),
            AvroKind::Decimal(_, Places { precision, scale }) => &format!("decimal({precision},{scale})"),
            AvroKind::BigDecimal => "big-decimal",
            AvroKind::Uuid => "uuid",
            AvroKind::Duration => "duration",
            AvroKind::Temporal(temporal) => &temporal.to_string(),
            AvroKind::Enum(_) => "enum",
            AvroKind::Array(_) => "array",
            AvroKind::Map(_) => "map",
            AvroKind::Record(_) => "record",
            AvroKind::Union(_) => "union",
        };
        f.write_str(kind)?;
        self.name.as_ref().map_or(Ok(()), |name| write!(f, " {}", name.full))
    }
}
