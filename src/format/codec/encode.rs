//! A value to bytes: which schema it is written with, and when it can simply be copied.

use std::sync::Arc;

use super::{
    Catalog, Codec, CodecError, Decoded, Handover, Layout, Provenance, Question, Register, SchemaAnswer, SchemaId,
    SchemaKind, Side, Subject, framing,
};

use crate::format::schema::refuse_unknown_fields;
use crate::format::{FormatError, Parsed, connect, json};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handling {
    /// Any header that named its schema still does.
    Copied,
    Encoded,
}

impl Decoded<'_> {
    /// Writes an edited value in the schema that it came in, if only its bytes say which branches its unions are in.
    pub fn with_its_branches(&self) -> Option<Vec<u8>> {
        let Provenance { codec, id: SchemaId::Number(id), writer, indexes, .. } = self.provenance? else { return None };
        let is_read_as_written = codec.reader.as_ref().is_none_or(|reader| Arc::ptr_eq(reader, writer));
        if !is_read_as_written || !matches!(&writer.parsed, Parsed::Avro(schema) if schema.has_open_unions()) {
            return None;
        }
        let mut out = Vec::new();
        framing::write_prefix(*id, SchemaKind::Avro, indexes, &mut out);
        writer.parsed.encode(indexes, self.value, codec.conversion, &mut out).ok().map(|()| out)
    }
}

impl Codec {
    /// Appends to `out`. After an error, `out` may end in a partial value.
    #[inline]
    pub fn encode(
        self: &Arc<Self>,
        part: &Decoded<'_>,
        catalog: &Catalog,
        out: &mut Vec<u8>,
    ) -> Result<Handling, CodecError> {
        let untouched = part.untouched.filter(|(_, layout)| *layout == self.layout).map(|(bytes, _)| bytes);
        let handling = match (self.layout, untouched) {
            (Layout::Plain(format), None) => format.encode(part.value, out).map(|()| Handling::Encoded)?,
            (Layout::Plain(_), Some(bytes)) => copy(bytes, out),
            (Layout::Framed(kind), _) => self.encode_framed(kind, part, untouched, catalog, out)?,
            (Layout::Unframed(_), _) => {
                self.unframed()?.encode(part.value, self.conversion, out).map(|()| Handling::Encoded)?
            }
            // Only what a person has typed is written this way, and a value must bring its own schema.
            (Layout::Connect, _) => {
                let write = if self.side == Side::Key { connect::encode_key } else { json::encode };
                write(part.value, out).map(|()| Handling::Encoded)?
            }
        };
        if self.refuses_loss {
            refuse_unknown_fields(part.value)?;
        }
        Ok(handling)
    }

    /// Whether a record in the same format keeps the schema that it came in.
    pub fn carries_schema(&self) -> bool {
        let names_a_subject = matches!(self.subject, Subject::Named(_)) && self.register != Register::Always;
        self.schema.is_none() && self.message.is_none() && !names_a_subject
    }

    fn encode_framed(
        self: &Arc<Self>,
        kind: SchemaKind,
        part: &Decoded<'_>,
        untouched: Option<&[u8]>,
        catalog: &Catalog,
        out: &mut Vec<u8>,
    ) -> Result<Handling, CodecError> {
        let source = part.provenance.filter(|source| source.codec.layout == self.layout);
        if let Some(source) = source.filter(|_| self.carries_schema()) {
            return self.carry_over(kind, part, source, untouched, catalog, out);
        }
        let writing = match catalog.answer(self, Question::Target)? {
            SchemaAnswer::Writing(writing) => writing,
            SchemaAnswer::Unreadable(reason) => return Err(refused(reason)),
            _ => unreachable!("a question about a target is answered with a writing"),
        };
        let same = source.filter(|source| {
            (source.id, *source.fingerprint, source.indexes)
                == (SchemaId::Number(writing.id), writing.fingerprint, &writing.indexes)
        });
        if let Some(bytes) = untouched.filter(|_| same.is_some()) {
            return Ok(copy(bytes, out));
        }
        // The encoder copies unchanged fields only for the very schema that decoded them.
        let definition = same.map_or(&writing.definition, |source| source.writer);
        framing::write_prefix(writing.id, kind, &writing.indexes, out);
        definition.parsed.encode(&writing.indexes, part.value, self.conversion, out)?;
        Ok(Handling::Encoded)
    }

    /// Writes with the source record's schema: the writer's, unless the steps changed what a reader's made of it.
    fn carry_over(
        self: &Arc<Self>,
        kind: SchemaKind,
        part: &Decoded<'_>,
        source: &Provenance<'_>,
        untouched: Option<&[u8]>,
        catalog: &Catalog,
        out: &mut Vec<u8>,
    ) -> Result<Handling, CodecError> {
        let (handover, definition, indexes) = match &source.codec.reader {
            _ if untouched.is_some() => (Handover::Untouched, source.writer, source.indexes),
            Some(reader) if !Arc::ptr_eq(reader, source.writer) => (Handover::AsReader, reader, source.read_as),
            _ => (Handover::Edited, source.writer, source.indexes),
        };
        let (id, registered_indexes) = match catalog.carried(self, source, handover, (definition, indexes))? {
            SchemaAnswer::Writing(writing) => (SchemaId::Number(writing.id), &writing.indexes[..]),
            SchemaAnswer::SameId => (source.id, indexes),
            SchemaAnswer::Unreadable(reason) => return Err(refused(reason)),
            SchemaAnswer::Reading(_) => unreachable!("only a question about a writer is answered with a reading"),
        };
        if let Some(bytes) = untouched.filter(|_| id == source.id && registered_indexes == indexes) {
            return Ok(copy(bytes, out));
        }
        let SchemaId::Number(id) = id else { unreachable!("only an untouched record keeps a GUID") };
        framing::write_prefix(id, kind, registered_indexes, out);
        match untouched {
            Some(_) => out.extend_from_slice(source.payload),
            None => definition.parsed.encode(indexes, part.value, self.conversion, out)?,
        }
        Ok(Handling::Encoded)
    }
}

fn refused(reason: &str) -> CodecError {
    FormatError::new(reason.replace('\n', " ")).into()
}

fn copy(bytes: &[u8], out: &mut Vec<u8>) -> Handling {
    out.extend_from_slice(bytes);
    Handling::Copied
}
