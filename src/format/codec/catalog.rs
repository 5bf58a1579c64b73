//! What the registry has answered so far. Each worker has its own, so a record takes no lock.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::{Codec, CodecError, Definition, Provenance, Reading, SchemaId};

/// This is far more than one record needs, so the answers for it are never pushed out by one another.
const MAX_ANSWERS: usize = 2048;
const MAX_SCHEMA_TEXT: usize = 64 << 20;

#[derive(Default)]
pub struct Catalog {
    answers: BTreeMap<CatalogKey, SchemaAnswer>,
    oldest_first: VecDeque<CatalogKey>,
    schema_text: usize,
}

#[derive(Clone, Debug)]
pub struct Need(Arc<(Arc<Codec>, Question)>);

#[derive(Clone, Debug)]
pub enum Question {
    /// How are records with this id read?
    Writer(SchemaId),
    /// What is written: the codec's own schema, or else its subject's latest?
    Target,
    /// Under which id does a record go out that keeps its schema?
    Carried(Carried),
}

#[derive(Clone, Debug)]
pub struct Carried {
    pub source: Arc<Codec>,
    /// The id that the record came with.
    pub id: SchemaId,
    pub definition: Arc<Definition>,
    pub indexes: Vec<i32>,
    pub handover: Handover,
}

/// How a record goes out that keeps its schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Handover {
    Untouched,
    /// It is encoded again with its writer's schema.
    Edited,
    /// It is encoded again with the `from.schema` that it was read as.
    AsReader,
}

#[derive(Debug)]
pub enum SchemaAnswer {
    Reading(Reading),
    /// Records with this id are invalid, or a compensation cannot be written, for this reason.
    Unreadable(String),
    Writing(Writing),
    /// The id that the record came with holds for the target too.
    SameId,
}

#[derive(Debug)]
pub struct Writing {
    pub id: u32,
    pub definition: Arc<Definition>,
    pub indexes: Vec<i32>,
    /// It identifies the schema as the registry has it. Two schemas may have one id, each in its own context.
    pub fingerprint: u128,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum CatalogKey {
    Writer(usize, SchemaId),
    Target(usize),
    Carried { codec: usize, source: usize, id: SchemaId, handover: Handover, indexes: Vec<i32> },
}

impl CatalogKey {
    #[inline]
    fn of(codec: &Codec, question: &Question) -> CatalogKey {
        match question {
            Question::Writer(id) => CatalogKey::Writer(codec.serial, *id),
            Question::Target => CatalogKey::Target(codec.serial),
            Question::Carried(Carried { source, id, handover, indexes, .. }) => {
                let (id, handover, indexes) = (*id, *handover, indexes.clone());
                CatalogKey::Carried { codec: codec.serial, source: source.serial, id, handover, indexes }
            }
        }
    }
}

impl Need {
    pub fn codec(&self) -> &Codec {
        &self.0.0
    }

    pub fn question(&self) -> &Question {
        &self.0.1
    }

    fn key(&self) -> CatalogKey {
        CatalogKey::of(self.codec(), self.question())
    }
}

impl PartialEq for Need {
    fn eq(&self, other: &Need) -> bool {
        self.key() == other.key()
    }
}

impl SchemaAnswer {
    fn size(&self) -> usize {
        match self {
            SchemaAnswer::Reading(reading) => reading.writer.size(),
            SchemaAnswer::Unreadable(reason) => reason.len(),
            SchemaAnswer::Writing(writing) => writing.definition.size(),
            SchemaAnswer::SameId => 0,
        }
    }
}

impl Catalog {
    #[inline]
    pub(super) fn answer(&self, codec: &Arc<Codec>, question: Question) -> Result<&SchemaAnswer, CodecError> {
        let known = self.answers.get(&CatalogKey::of(codec, &question));
        known.ok_or_else(|| CodecError::Missing(Need(Arc::new((Arc::clone(codec), question)))))
    }

    /// The question is built only if its answer is missing, since workers would contend for its `Arc`s.
    #[inline]
    pub(super) fn carried(
        &self,
        codec: &Arc<Codec>,
        from: &Provenance<'_>,
        handover: Handover,
        (definition, indexes): (&Arc<Definition>, &[i32]),
    ) -> Result<&SchemaAnswer, CodecError> {
        let (id, source) = (from.id, from.codec.serial);
        let key = CatalogKey::Carried { codec: codec.serial, source, id, handover, indexes: indexes.into() };
        if let Some(known) = self.answers.get(&key) {
            return Ok(known);
        }
        let (source, definition) = (Arc::clone(from.codec), Arc::clone(definition));
        self.answer(codec, Question::Carried(Carried { source, id, definition, indexes: indexes.into(), handover }))
    }

    pub fn knows(&self, need: &Need) -> bool {
        self.answers.contains_key(&need.key())
    }

    pub fn learn(&mut self, need: &Need, answer: SchemaAnswer) {
        self.forget(need);
        self.schema_text += answer.size();
        self.answers.insert(need.key(), answer);
        self.oldest_first.push_back(need.key());
        while self.answers.len() > MAX_ANSWERS || self.schema_text > MAX_SCHEMA_TEXT {
            let Some(oldest) = self.oldest_first.pop_front() else { break };
            self.schema_text -= self.answers.remove(&oldest).map_or(0, |answer| answer.size());
        }
    }

    pub fn forget(&mut self, need: &Need) {
        let key = need.key();
        if let Some(answer) = self.answers.remove(&key) {
            self.schema_text -= answer.size();
            self.oldest_first.retain(|known| *known != key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::codec::Codecs;

    #[test]
    fn the_oldest_answers_make_room() {
        let (codec, mut catalog) = (Codecs::default_for("t").value, Catalog::default());
        let need = |id| Need(Arc::new((Arc::clone(&codec), Question::Writer(SchemaId::Number(id)))));
        (0..3000).for_each(|id| catalog.learn(&need(id), SchemaAnswer::Unreadable(String::new())));
        assert_eq!(
            (catalog.answers.len(), catalog.knows(&need(0)), catalog.knows(&need(2999))),
            (MAX_ANSWERS, false, true)
        );

        (3000..3003).for_each(|id| catalog.learn(&need(id), SchemaAnswer::Unreadable("x".repeat(30 << 20))));
        assert_eq!(catalog.answers.len(), 2);
    }
}
