//! The registry's wire format: what stands before a payload, or in a header beside it.

use std::fmt;

use uuid::Uuid;

use super::{SchemaKind, Side};
use crate::base::record::Header;
use crate::format::FormatError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SchemaId {
    Number(u32),
    Guid(Uuid),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            SchemaId::Number(number) => write!(f, "schema {number}"),
            SchemaId::Guid(guid) => write!(f, "schema {guid}"),
        }
    }
}

pub struct WireFrame<'a> {
    pub id: SchemaId,
    /// The way to a Protobuf message in its schema.
    pub indexes: Vec<i32>,
    pub payload: &'a [u8],
}

/// As in Java, the last schema header counts, and the prefix only if that is absent or null.
#[inline]
pub fn read<'a>(
    bytes: &'a [u8],
    headers: &[Header<'a>],
    side: Side,
    kind: SchemaKind,
) -> Result<WireFrame<'a>, FormatError> {
    let header = headers.iter().rfind(|header| header.name == side.schema_header()).and_then(|header| header.value);
    let Some((id, rest)) = identify(header.unwrap_or(bytes)) else {
        return Err(FormatError::new(match header {
            Some(_) => "its schema header holds neither an id nor a GUID",
            None => "it does not start with the registry's magic byte and a schema id",
        }));
    };
    let (indexes, rest) = kind.read_indexes(rest)?;
    Ok(WireFrame { id, indexes, payload: if header.is_some() { bytes } else { rest } })
}

/// Returns the schema that the bytes begin with, and the rest of them.
#[inline]
pub fn identify(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    match bytes {
        [0, rest @ ..] => rest.split_first_chunk().map(|(id, rest)| (SchemaId::Number(u32::from_be_bytes(*id)), rest)),
        [1, rest @ ..] => rest.split_first_chunk().map(|(guid, rest)| (SchemaId::Guid(Uuid::from_bytes(*guid)), rest)),
        _ => None,
    }
}

#[inline]
pub fn write_prefix(id: u32, kind: SchemaKind, indexes: &[i32], out: &mut Vec<u8>) {
    out.push(0);
    out.extend_from_slice(&id.to_be_bytes());
    kind.write_indexes(indexes, out);
}
