//! A compacted topic as rows by key. Its truth is the topic; a local store mirrors all of its partitions.

mod cache;
mod entries;
mod expressions;
mod history;
mod key;
mod key_kind;
mod rows;
mod single_fields;
#[cfg(test)]
pub mod tests;

use std::sync::Arc;

use bumpalo::Bump;

pub use crate::stored::table_row::Row;
pub use expressions::RowExpressions;
pub use key::{spell as spell_key, spell_whole as spell_whole_key};
pub use rows::{Rows, Untaken};

use crate::base::value::Value;
use crate::format::codec::Codecs;
use crate::format::{Format, FormatError, Layout};
use crate::stored::table_row;

#[derive(Clone, Debug)]
pub struct Table {
    pub name: String,
    pub topic: String,
    pub codecs: Codecs,
    pub expressions: Arc<RowExpressions>,
    pub history_ms: i64,
    /// The file gives it a `time` or a `history`.
    pub describes_versions: bool,
    /// One of the stage's lookups has `as_of`.
    pub keeps_versions: bool,
}

impl Table {
    /// Spells a key that is looked up. Null gives `None`, since no row has it.
    #[inline]
    pub fn spell<'a>(&self, key: Value<'a>, arena: &'a Bump) -> Result<Option<&'a [u8]>, FormatError> {
        match (self.codecs.key.layout, key.present()) {
            _ if self.has_key() => spell_whole_key(key, arena),
            (_, None | Some(Value::Null)) => Ok(None),
            (Layout::Plain(Format::Number(number)), Some(key)) => spell_whole_key(number.convert(key)?, arena),
            _ => spell_key(key, &self.codecs.key, arena),
        }
    }

    /// Whether its rows are found by something other than their records' keys.
    #[inline]
    fn has_key(&self) -> bool {
        self.expressions.key.is_some()
    }

    fn identity(&self, topic_id: &str) -> String {
        let text = &*self.expressions.text;
        let expressions = (!text.is_empty()).then_some((text, &*self.codecs.value));
        table_row::identity(topic_id, &self.codecs.key, expressions, self.keeps_versions.then_some(self.history_ms))
    }
}
