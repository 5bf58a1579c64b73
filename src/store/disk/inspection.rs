//! Looks for the two kinds of damage that `lsm-tree` does not survive, before it opens a folder.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use xxhash_rust::xxh3::xxh3_128;

use super::fault::{WithPath, damaged};
use crate::store::StoreError;

/// A table has fewer than ten sections.
const MAX_SECTIONS: u32 = 255;

/// `current` is the content of the file that names the list of tables.
pub fn check(folder: &Path, current: &[u8]) -> Result<(), StoreError> {
    check_list(folder, current)?;
    for table in fs::read_dir(folder.join("tables")).at(folder)? {
        let table = table.at(folder)?.path();
        // The tree allocates for this count before it checks it, and a failed allocation ends the process.
        if section_count(&table).is_some_and(|count| count > MAX_SECTIONS) {
            return Err(damaged(&table, "its table of contents is garbled"));
        }
    }
    Ok(())
}

/// The tree writes a checksum of its list of tables but never checks it, and a garbled list can hide a table.
fn check_list(folder: &Path, current: &[u8]) -> Result<(), StoreError> {
    let named = current.split_first_chunk().and_then(|(version, rest)| Some((version, rest.first_chunk()?)));
    let (version, checksum) = named.ok_or_else(|| damaged(folder, "a file is cut short"))?;
    let list = folder.join(format!("v{}", u64::from_le_bytes(*version)));
    if xxh3_128(&fs::read(&list).at(&list)?) != u128::from_le_bytes(*checksum) {
        return Err(damaged(&list, "its checksum is wrong"));
    }
    Ok(())
}

/// Returns `None` for a file without a table of contents. The tree knows whether that is damage or a crash's leftover.
fn section_count(table: &Path) -> Option<u32> {
    let file = File::open(table).ok()?;
    let (mut position, mut head) = ([0; 8], [[0; 4]; 2]);
    file.read_exact_at(&mut position, file.metadata().ok()?.len().checked_sub(16)?).ok()?;
    file.read_exact_at(head.as_flattened_mut(), u64::from_le_bytes(position)).ok()?;
    (&head[0] == b"TOC!").then(|| u32::from_le_bytes(head[1]))
}
