//! Object stores, and the claim checks that use them.

use std::path::PathBuf;
use std::sync::Arc;

pub struct ObjectStore {
    pub name: String,
    /// As references spell it, without a slash at the end.
    pub url: String,
    pub location: Location,
}

pub enum Location {
    Folder(PathBuf),
    /// `settings` go by their names in the `object_store` crate.
    S3 {
        bucket: String,
        prefix: String,
        settings: Vec<(&'static str, String)>,
    },
}

impl std::fmt::Debug for ObjectStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // The settings hold keys.
        f.debug_struct("ObjectStore").field("url", &self.url).finish_non_exhaustive()
    }
}

/// A value of more than `above` bytes goes to the store, and its record carries a reference.
#[derive(Clone, Debug)]
pub struct ClaimCheck {
    pub store: Arc<ObjectStore>,
    pub above: usize,
}

impl ClaimCheck {
    /// Half of what a topic takes by default.
    pub const DEFAULT_ABOVE: usize = 512 << 10;
}
