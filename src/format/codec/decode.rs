//! Bytes to a value, remembering what an encoder needs to pass them on.

use std::sync::Arc;

use bumpalo::Bump;

use super::{Catalog, Codec, CodecError, Definition, Layout, Question, SchemaAnswer, SchemaId, SchemaKind, framing};
use crate::base::record::Header;
use crate::base::value::Value;
use crate::format::json::ProjectingDecoder;
use crate::format::schema::SchemaError;
use crate::format::{Format, FormatError, ReadAs, Resolution, connect, json};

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
        let resolution = writer.parsed.resolve(codec.reader.as_ref().map(|reader| &reader.parsed))?.with(codec.options);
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
    is_changed: bool,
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
        Decoded { value, untouched: None, provenance: None, is_changed: true }
    }

    /// A JSON document, of which only a part may be built.
    #[inline(always)]
    pub fn of_json(bytes: &'a [u8], decoder: &mut ProjectingDecoder, arena: &'a Bump) -> Result<Self, CodecError> {
        let value = decoder.decode(bytes, arena)?;
        let untouched = Some((json::rewritten(&value, bytes).unwrap_or(bytes), Layout::Plain(Format::Json)));
        Ok(Decoded { value, untouched, provenance: None, is_changed: false })
    }

    /// Whether it is not what the task has read.
    pub fn is_changed(&self) -> bool {
        self.is_changed
    }

    /// The same, as a task has read it from a repartition topic.
    #[must_use]
    pub fn as_read(self) -> Self {
        Decoded { is_changed: false, ..self }
    }

    /// The bytes that its source had, for as long as no step has changed it.
    pub fn source_bytes(&self) -> Option<&'a [u8]> {
        self.untouched.map(|(bytes, _)| bytes)
    }

    /// Names the schema that it came in, for [`Codec::revive`]. It is empty if there was none.
    pub fn schema_note(&self, arena: &'a Bump) -> &'a [u8] {
        let Some(Provenance { id, indexes, read_as, .. }) = self.provenance else { return &[] };
        let mut note = match id {
            SchemaId::Number(number) => [&[0][..], &number.to_be_bytes()].concat(),
            SchemaId::Guid(guid) => [&[1][..], guid.as_bytes()].concat(),
        };
        let numbers = [indexes.len() as i32].into_iter().chain(indexes.iter().chain(*read_as).copied());
        note.extend(numbers.flat_map(i32::to_be_bytes));
        arena.alloc_slice_copy(&note)
    }

    /// Another value in its place, which keeps its schema.
    #[must_use]
    pub fn changed_to(self, value: Value<'a>) -> Self {
        Decoded { value, untouched: None, is_changed: true, ..self }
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
            Layout::Unframed(_) => (self.unframed()?.decode(bytes, arena)?, None),
            Layout::Connect => {
                let (value, untouched) = (connect::decode(bytes, arena)?, Some((bytes, self.layout)));
                return Ok(Decoded { value, untouched, provenance: None, is_changed: false });
            }
        };
        let (bytes, provenance) = match json::rewritten(&value, bytes) {
            None => (bytes, provenance),
            Some(text) => with_payload(text, bytes, provenance, arena),
        };
        Ok(Decoded { value, untouched: Some((bytes, self.layout)), provenance, is_changed: false })
    }

    /// Makes a value that a step has changed keep the schema that `note` names, as it did before it was repartitioned.
    #[inline]
    pub fn revive<'a>(
        self: &'a Arc<Self>,
        value: Value<'a>,
        note: &[u8],
        catalog: &'a Catalog,
        arena: &'a Bump,
    ) -> Result<Decoded<'a>, CodecError> {
        let Some((id, rest)) = framing::identify(note).filter(|_| self.layout.is_framed()) else {
            return Ok(Decoded::new(value));
        };
        let numbers = &*arena.alloc_slice_fill_iter(rest.as_chunks().0.iter().map(|it| i32::from_be_bytes(*it)));
        let split = numbers.split_first().and_then(|(count, rest)| rest.split_at_checked(*count as usize));
        let (indexes, read_as) = split.ok_or_else(|| FormatError::new("the note of it is cut short"))?;
        let Reading { writer, fingerprint, .. } = self.reading(id, catalog)?;
        let provenance = Provenance { codec: self, id, writer, fingerprint, indexes, read_as, payload: &[] };
        Ok(Decoded { provenance: Some(arena.alloc(provenance)), ..Decoded::new(value) })
    }

    #[inline]
    fn reading<'a>(self: &Arc<Self>, id: SchemaId, catalog: &'a Catalog) -> Result<&'a Reading, CodecError> {
        match catalog.answer(self, Question::Writer(id))? {
            SchemaAnswer::Reading(reading) => Ok(reading),
            SchemaAnswer::Unreadable(reason) => Err(FormatError::new(format!("{id} {reason}")).into()),
            _ => unreachable!("a question about a writer is answered with a reading"),
        }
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
        let Reading { writer, fingerprint, resolution } = self.reading(id, catalog)?;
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
