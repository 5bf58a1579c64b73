//! A task's keys and values. Their truth is a changelog partition; a local store is a copy of it.

mod changelog;
mod disk;
mod key;
mod memory;
pub mod objects;
mod restore;
mod staged;
mod store;
pub mod table;

pub use changelog::{UnreadableChange, decode as decode_change};
pub use disk::Disk;
#[cfg(test)]
pub use disk::{buffer::Buffer, checkpoint, journal::Journal};
pub use key::Key;
pub use memory::MemoryStore;
pub use restore::{Changelog, Restore, RestoreError};
pub use staged::State;
pub use store::{Changes, Checkpoint, Store, StoreError};
