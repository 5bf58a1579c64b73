//! A value to bytes: which schema it is written with, and when it can simply be copied.

use std::sync::Arc;

use super::{
    Answer, Catalog, Codec, CodecError, Decoded, Kind, Layout, Provenance, Question, SchemaId, Side, Subject, Writing,
    framing,
};

use crate::format::FormatError;
use crate::format::schema::refuse_unknown_fields;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handling {
    /// Any header that named its schema still does.
    Copied,
    Encoded,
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
        let handling = self.write(part, catalog, out)?;
        if self.refuses_loss {
            refuse_unknown_fields(part.value)?;
        }
        Ok(handling)
    }

    #[inline]
    fn write(
        self: &Arc<Self>,
        part: &Decoded<'_>,
        catalog: &Catalog,
        out: &mut Vec<u8>,
    ) -> Result<Handling, CodecError> {
        let untouched = part.untouched.filter(|(_, layout)| *layout == self.layout).map(|(bytes, _)| bytes);
        match (self.layout, untouched) {
            (Layout::Plain(format), None) => format.encode(part.value, out)?,
            (_, Some(bytes)) if self.copies_untouched() => return Ok(copy(bytes, out)),
            (Layout::Plain(_), Some(bytes)) => return Ok(copy(bytes, out)),
            (Layout::Framed(kind), _) => return self.encode_framed(kind, part, untouched, catalog, out),
        }
        Ok(Handling::Encoded)
    }

    /// Whether a record in the same format keeps the schema that it came in.
    pub fn carries_schema(&self) -> bool {
        let names_a_subject = matches!(self.subject, Subject::Named(_)) && !self.register;
        self.schema.is_none() && self.message.is_none() && !names_a_subject
    }

    /// A key with another prefix could go to another partition, so not even `register` touches it.
    #[inline]
    fn copies_untouched(&self) -> bool {
        self.carries_schema() && (!self.register || self.side == Side::Key)
    }

    fn encode_framed(
        self: &Arc<Self>,
        kind: Kind,
        part: &Decoded<'_>,
        untouched: Option<&[u8]>,
        catalog: &Catalog,
        out: &mut Vec<u8>,
    ) -> Result<Handling, CodecError> {
        let source = part.provenance.filter(|source| source.codec.layout == self.layout);
        let (id, mut definition, indexes) = match source.filter(|_| self.carries_schema()) {
            Some(source) => self.carry_over(source, untouched.is_some(), catalog)?,
            None => {
                let Writing { id, definition, indexes } = self.writing(Question::Target, catalog)?;
                (*id, definition, &indexes[..])
            }
        };
        if let Some(source) = source {
            let same_id = source.id == SchemaId::Number(id) && source.indexes == indexes;
            match untouched {
                Some(bytes) if same_id => return Ok(copy(bytes, out)),
                // The same schema under another id.
                Some(_) if self.carries_schema() => {
                    framing::write_prefix(id, kind, indexes, out);
                    out.extend_from_slice(source.payload);
                    return Ok(Handling::Encoded);
                }
                // The encoder copies unchanged fields only for the very schema that decoded them.
                _ if same_id => definition = source.writer,
                _ => {}
            }
        }
        framing::write_prefix(id, kind, indexes, out);
        definition.parsed.encode(indexes, part.value, self.conversion, out)?;
        Ok(Handling::Encoded)
    }

    /// The source record's schema: the writer's, unless the steps changed what a reader's made of it.
    fn carry_over<'c>(
        self: &Arc<Self>,
        source: &'c Provenance<'c>,
        untouched: bool,
        catalog: &Catalog,
    ) -> Result<(u32, &'c Arc<super::Definition>, &'c [i32]), CodecError> {
        let (definition, indexes) = match (&source.codec.reader, source.id) {
            (Some(reader), _) if !untouched && !Arc::ptr_eq(reader, source.writer) => (reader, source.read_as),
            // An id holds in every subject.
            (_, SchemaId::Number(id)) if !self.register => return Ok((id, source.writer, source.indexes)),
            _ => (source.writer, source.indexes),
        };
        let question = Question::Carried {
            definition: Arc::clone(definition),
            indexes: indexes.into(),
            source: Arc::clone(source.codec),
        };
        Ok((self.writing(question, catalog)?.id, definition, indexes))
    }

    fn writing<'c>(self: &Arc<Self>, question: Question, catalog: &'c Catalog) -> Result<&'c Writing, CodecError> {
        match catalog.answer(self, question)? {
            Answer::Writing(writing) => Ok(writing),
            Answer::Unreadable(reason) => Err(FormatError::new(reason.replace('\n', " ")).into()),
            Answer::Reading(_) => unreachable!("a question about a target is answered with a writing"),
        }
    }
}

fn copy(bytes: &[u8], out: &mut Vec<u8>) -> Handling {
    out.extend_from_slice(bytes);
    Handling::Copied
}
