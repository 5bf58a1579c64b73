//! What a task asks of the local store that mirrors its changelog.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Checkpoint, Key};

/// Values by key. `None` deletes. No key is empty, and a value is no larger than a record.
pub type Changes = BTreeMap<Key, Option<Vec<u8>>>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// Throwing the store away mends it.
    #[error("the local store is damaged: {0}")]
    Damaged(String),
    /// The disk is full or failing, or not ours to use.
    #[error("{0}")]
    Unusable(String),
}

pub trait Store: Send {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError>;

    /// Shows `visit` the keys and values in `range`, in order, until it returns `false`.
    fn scan(&self, range: Range<&[u8]>, visit: &mut dyn FnMut(&[u8], &[u8]) -> bool) -> Result<(), StoreError>;

    /// `None` if it is empty.
    fn checkpoint(&self) -> Result<Option<Checkpoint>, StoreError>;

    /// After a crash, the checkpoint is never there without these changes and all before them.
    fn apply(&mut self, changes: Changes, checkpoint: &Checkpoint) -> Result<(), StoreError>;

    fn clear(&mut self) -> Result<(), StoreError>;
}
