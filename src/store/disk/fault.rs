//! Tells damage, which a rebuild mends, from a disk that cannot be used.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use crate::store::StoreError;

pub fn damaged(path: &Path, cause: impl Display) -> StoreError {
    StoreError::Damaged(format!("{}: {cause}", path.display()))
}

pub fn unusable(path: &Path, cause: impl Display) -> StoreError {
    StoreError::Unusable(format!("cannot use {}: {cause}", path.display()))
}

pub trait WithPath<T> {
    fn at(self, path: &Path) -> Result<T, StoreError>;
}

impl<T> WithPath<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, StoreError> {
        self.map_err(|error| sort(path, error))
    }
}

/// Runs the tree's code, which panics on some damage.
pub fn guarded<T>(path: &Path, work: impl FnOnce() -> lsm_tree::Result<T>) -> Result<T, StoreError> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(lsm_tree::Error::Io(error))) => Err(sort(path, error)),
        Ok(Err(lsm_tree::Error::ChecksumMismatch { .. })) => Err(damaged(path, "a checksum is wrong")),
        Ok(Err(lsm_tree::Error::Unrecoverable)) => Err(damaged(path, "a file is missing or malformed")),
        Ok(Err(error)) => Err(damaged(path, format_args!("{error:?}"))),
        Err(_) => Err(damaged(path, "its files make no sense")),
    }
}

fn sort(path: &Path, error: io::Error) -> StoreError {
    match error.kind() {
        // A garbled offset makes a seek invalid.
        ErrorKind::NotFound
        | ErrorKind::AlreadyExists
        | ErrorKind::IsADirectory
        | ErrorKind::NotADirectory
        | ErrorKind::UnexpectedEof
        | ErrorKind::InvalidData
        | ErrorKind::InvalidInput => damaged(path, error),
        _ => unusable(path, error),
    }
}
