//! A compacted topic as rows by key. Its truth is the topic; a local store mirrors all of its partitions.

mod cache;
mod key;
mod rows;
#[cfg(test)]
pub mod tests;

pub use crate::stored::table_row::Row;
pub use key::{spell as spell_key, spell_whole as spell_whole_key};
pub use rows::{Rows, Untaken};

use crate::format::codec::Codecs;

#[derive(Debug)]
pub struct Table {
    pub name: String,
    pub topic: String,
    pub codecs: Codecs,
}
