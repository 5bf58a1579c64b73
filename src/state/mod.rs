//! A task's keys and values. Their truth is a changelog partition; a local store is a copy of it.

mod disk;
mod memory;
mod store;

pub use disk::Disk;
pub use memory::MemoryStore;
pub use store::{Changes, Checkpoint, Store, StoreError};
