//! A compacted topic as rows by key. Its truth is the topic; a local store is a copy of all of its partitions.

mod cache;
mod key;
mod rows;
mod stored;
#[cfg(test)]
pub mod tests;

pub use key::spell as spell_key;
pub use rows::{Rows, Untaken};
pub use stored::Row;

use crate::format::codec::Codecs;

#[derive(Debug)]
pub struct Table {
    pub name: String,
    pub topic: String,
    pub codecs: Codecs,
}
