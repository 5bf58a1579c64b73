//! Compacted topics that are read by key, and the step that does.

use super::{Stage, Template};
use crate::expr::Slot;
use crate::format::codec::Codecs;
use crate::store::table::Table;

#[derive(Debug)]
pub struct Lookup {
    /// Its place in [`Stage::tables`].
    pub table: usize,
    /// Without one, the record's.
    pub key: Option<Template>,
    pub into: Slot,
    pub missing: OnMissing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnMissing {
    DeadLetter,
    Null,
    Retry,
}

impl Stage {
    /// The topics of its sources and then of its tables, each with how it is read.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, &Codecs)> {
        let sources = self.source.topics.iter().map(|source| (source.name.as_str(), &source.codecs));
        sources.chain(self.tables.iter().map(|table| (table.topic.as_str(), &table.codecs)))
    }

    /// The first of `reader`'s tables that this stage writes.
    pub fn writes_table_of<'r>(&self, reader: &'r Stage) -> Option<&'r Table> {
        let writes = |topic: &str| self.targets().any(|it| self.topic(it.output) == topic) || self.may_route_to(topic);
        reader.tables.iter().map(|table| &**table).find(|table| writes(&table.topic))
    }
}
