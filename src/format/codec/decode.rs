//! Bytes to a value, remembering what an encoder needs to pass them on.

use std::sync::Arc;

use bumpalo::Bump;

use super::{Catalog, Codec, CodecError, Definition, Layout, Question, SchemaAnswer, SchemaId, SchemaKind, framing};
use crate::base::record::Header;
use crate::base::value::Value;
use crate::format::schema::SchemaError;
use crate::format::{FormatError, ReadAs, Resolution, json};

/// How records of one writer's schema are read.
#[derive(Debug)]
pub struct Reading {
    pub writer: Arc<Definition>,
    fingerprint: u128,
    resolution: Resolution,
}

impl Reading {
    pub fn new(writer: Arc<Definition>, fingerprint: u128, codec: &Codec) -> Result<Reading, SchemaError> {
        // As one and the same, nothing is resolved, and an edit leaves every other byte alone.
        let same = codec.reader.as_ref().filter(|reader| reader.kind().traits().resolves && reader.same_as(&writer));
        let writer = same.map_or(writer, Arc::clone);
        let resolution = writer.parsed.resolve(codec.reader.as_ref().map(|reader| &reader.parsed))?;
        Ok(Reading { writer, fingerprint, resolution })
    }
}

/// A key or a value on its way through the steps.
#[derive(Clone, Copy)]
pub struct Decoded<'a> {
    pub value: Value<'a>,
    /// What it was read from, for as long as it is not changed.
    pub(super) untouched: Option<(&'a [u8], Layout)>,
    pub(super) provenance: Option<&'a Provenance<'a>>,
}

/// The schema that a record came in.
pub struct Provenance<'a> {
    pub(super) codec: &'a Arc<Codec>,
    pub(super) id: SchemaId,
    pub(super) writer: &'a Arc<Definition>,
    pub(super) fingerprint: &'a u128,
    pub(super) indexes: &'a [i32],
    /// The message that it was read as, in the reader's schema if there is one.
    pub(super) read_as: &'a [i32],
    pub(super) payload: &'a [u8],
}

impl<'a> Decoded<'a> {
    /// A value that came in no schema.
    pub fn new(value: Value<'a>) -> Self {
        Decoded { value, untouched: None, provenance: None }
    }

    pub fn is_changed(&self) -> bool {
        self.untouched.is_none()
    }

    /// Another value in its place, which keeps its schema.
    #[must_use]
    pub fn changed_to(self, value: Value<'a>) -> Self {
        Decoded { value, untouched: None, ..self }
    }
}

impl Codec {
    #[inline(always)]
    pub fn decode<'a>(
        self: &'a Arc<Self>,
        bytes: &'a [u8],
        headers: &[Header<'a>],
        catalog: &'a Catalog,
        arena: &'a Bump,
    ) -> Result<Decoded<'a>, CodecError> {
        let (value, provenance) = match self.layout {
            Layout::Plain(format) => (format.decode(bytes, arena)?, None),
            Layout::Framed(kind) => self.decode_framed(kind, bytes, headers, catalog, arena)?,
        };
        let (bytes, provenance) = match json::rewritten(&value, bytes) {
            None => (bytes, provenance),
            Some(text) => with_payload(text, bytes, provenance, arena),
        };
        Ok(Decoded { value, untouched: Some((bytes, self.layout)), provenance })
    }

    fn decode_framed<'a>(
        self: &'a Arc<Self>,
        kind: SchemaKind,
        bytes: &'a [u8],
        headers: &[Header<'a>],
        catalog: &'a Catalog,
        arena: &'a Bump,
    ) -> Result<(Value<'a>, Option<&'a Provenance<'a>>), CodecError> {
        let framing::WireFrame { id, indexes, payload } = framing::read(bytes, headers, self.side, kind)?;
        let Reading { writer, fingerprint, resolution } = match catalog.answer(self, Question::Writer(id))? {
            SchemaAnswer::Reading(reading) => reading,
            SchemaAnswer::Unreadable(reason) => return Err(FormatError::new(format!("{id} {reason}")).into()),
            _ => unreachable!("a question about a writer is answered with a reading"),
        };
        let indexes = &*arena.alloc_slice_copy(&indexes);
        let reader = self.reader.as_ref().map(|it| ReadAs { schema: &it.parsed, message: self.message.as_deref() });
        let (value, read_as) = writer.parsed.decode(resolution, reader, indexes, payload, arena)?;
        let provenance = arena.alloc(Provenance { codec: self, id, writer, fingerprint, indexes, read_as, payload });
        Ok((value, Some(provenance)))
    }
}

/// What to copy in place of `bytes`, with any prefix that they have.
#[cold]
fn with_payload<'a>(
    payload: &'a [u8],
    bytes: &[u8],
    provenance: Option<&'a Provenance<'a>>,
    arena: &'a Bump,
) -> (&'a [u8], Option<&'a Provenance<'a>>) {
    let Some(source) = provenance else { return (payload, None) };
    let prefix = &bytes[..bytes.len() - source.payload.len()];
    (arena.alloc_slice_copy(&[prefix, payload].concat()), Some(arena.alloc(Provenance { payload, ..*source })))
}
