//! A task's keys and values. Their truth is a changelog partition; a local store mirrors it.

mod disk;
mod interface;
mod keyed_log;
mod memory;
pub mod objects;
mod restore;
mod staged;
pub mod table;

pub use crate::stored::checkpoint::Checkpoint;
pub use crate::stored::key::Key;
pub use disk::Disk;
#[cfg(test)]
pub use disk::{buffer::Buffer, journal::Journal};
pub use interface::{Changes, Store, StoreError};
pub use keyed_log::{KeyedLog, LogChange, LogHandle, LogRecord};
pub use memory::MemoryStore;
pub use restore::{Changelog, Restore, RestoreError};
pub use staged::State;
