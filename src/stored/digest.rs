//! Names of a fixed size for keys and ids, which may be long and are not ours to spread about.

use sha2::{Digest as _, Sha256};
use uuid::Uuid;

pub type Digest = [u8; 16];

/// Stored state depends on it.
pub fn digest(parts: &[&[u8]]) -> Digest {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u32).to_be_bytes());
        hasher.update(part);
    }
    *hasher.finalize().first_chunk().expect("SHA-256 has 32 bytes")
}

/// As a UUID of version 4's form, which is what some services insist on.
pub fn stable_id(parts: &[&[u8]]) -> Uuid {
    uuid::Builder::from_random_bytes(digest(parts)).into_uuid()
}

/// Which element of which `explode` a record is, outermost first: four bytes for each.
pub type ElementPath = Vec<u8>;
