//! Object stores, and the claim checks that use them.

use std::path::PathBuf;
use std::sync::Arc;

pub struct ObjectStore {
    pub name: String,
    /// It is spelt as in references, without a slash at the end.
    pub url: String,
    pub location: Location,
}

pub enum Location {
    Folder(PathBuf),
    S3 { bucket: String, prefix: String, access: S3Access },
}

/// What is left out comes from the environment.
#[derive(Clone)]
pub struct S3Access {
    pub endpoint: Option<reqwest::Url>,
    pub region: Option<String>,
    /// The key's id, and its secret.
    pub key: Option<(String, String)>,
}

impl std::fmt::Debug for ObjectStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // The location may hold a secret.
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
