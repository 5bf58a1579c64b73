//! What the registry has answered so far. Each worker has its own, so a record takes no lock.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::{Codec, CodecError, Definition, Reading, SchemaId};

/// Far more than one record needs, so the answers for it are never pushed out by one another.
const MAX_ANSWERS: usize = 2048;
const MAX_SCHEMA_TEXT: usize = 64 << 20;

#[derive(Default)]
pub struct Catalog {
    answers: BTreeMap<Key, Answer>,
    oldest_first: VecDeque<Key>,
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
    /// What id has this schema, in which a record came from `source`, in the codec's subject?
    Carried { definition: Arc<Definition>, indexes: Vec<i32>, source: Arc<Codec> },
}

#[derive(Debug)]
pub enum Answer {
    Reading(Reading),
    /// Records with this id are invalid, or a compensation cannot be written, for this reason.
    Unreadable(String),
    Writing(Writing),
}

#[derive(Debug)]
pub struct Writing {
    pub id: u32,
    pub definition: Arc<Definition>,
    pub indexes: Vec<i32>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Writer(usize, SchemaId),
    Target(usize),
    Carried(usize, usize, Vec<i32>),
}

impl Key {
    #[inline]
    fn of(codec: &Codec, question: &Question) -> Key {
        match question {
            Question::Writer(id) => Key::Writer(codec.serial, *id),
            Question::Target => Key::Target(codec.serial),
            Question::Carried { definition, indexes, .. } => {
                Key::Carried(codec.serial, definition.serial, indexes.clone())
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

    fn key(&self) -> Key {
        Key::of(self.codec(), self.question())
    }
}

impl PartialEq for Need {
    fn eq(&self, other: &Need) -> bool {
        self.key() == other.key()
    }
}

impl Answer {
    fn size(&self) -> usize {
        match self {
            Answer::Reading(reading) => reading.writer.size(),
            Answer::Unreadable(reason) => reason.len(),
            Answer::Writing(writing) => writing.definition.size(),
        }
    }
}

impl Catalog {
    #[inline]
    pub(super) fn answer(&self, codec: &Arc<Codec>, question: Question) -> Result<&Answer, CodecError> {
        let known = self.answers.get(&Key::of(codec, &question));
        known.ok_or_else(|| CodecError::Missing(Need(Arc::new((Arc::clone(codec), question)))))
    }

    pub fn knows(&self, need: &Need) -> bool {
        self.answers.contains_key(&need.key())
    }

    pub fn learn(&mut self, need: &Need, answer: Answer) {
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
    use crate::codec::Codecs;

    #[test]
    fn the_oldest_answers_make_room() {
        let (codec, mut catalog) = (Codecs::default_for("t").value, Catalog::default());
        let need = |id| Need(Arc::new((Arc::clone(&codec), Question::Writer(SchemaId::Number(id)))));
        (0..3000).for_each(|id| catalog.learn(&need(id), Answer::Unreadable(String::new())));
        assert_eq!(
            (catalog.answers.len(), catalog.knows(&need(0)), catalog.knows(&need(2999))),
            (MAX_ANSWERS, false, true)
        );

        (3000..3003).for_each(|id| catalog.learn(&need(id), Answer::Unreadable("x".repeat(30 << 20))));
        assert_eq!(catalog.answers.len(), 2);
    }
}
