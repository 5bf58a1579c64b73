//! The files in `tests/golden`. A test writes one only if it is missing, and never changes one.

use std::fs;
use std::path::{Path, PathBuf};

pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden").join(name)
}

#[track_caller]
pub fn read(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap_or_else(|error| panic!("cannot read tests/golden/{name}: {error}"))
}

/// Fails unless `written` is what the file holds.
#[track_caller]
pub fn hold(name: &str, written: &str) {
    if !path(name).exists() {
        fs::write(path(name), written).unwrap();
        panic!("tests/golden/{name} was missing, and has been written; check it and commit it");
    }
    let golden = read(name);
    assert!(
        written == golden,
        "this is not what releases have stored, which tests/golden/{name} holds. A new form needs a new version \
         and a file of its own, and this one must stay readable.\nStored:\n{golden}\nWritten now:\n{written}"
    );
}
