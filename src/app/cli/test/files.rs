//! Finds the files of cases.

use std::fs;
use std::path::{Path, PathBuf};

use crate::app::cli::{Usage, file};

const EXTENSIONS: [&str; 2] = ["yaml", "yml"];

/// Finds the files that are `named`, or else those beside the topology file. To find none is an error.
pub fn find(topology: &Path, named: &[PathBuf]) -> Result<Vec<PathBuf>, Usage> {
    let mut found = Vec::new();
    for path in named {
        let files = if path.is_dir() { in_folder(path)? } else { vec![path.clone()] };
        if files.is_empty() {
            return Err(Usage(format!("there are no cases: {} holds no .yaml file", path.display())));
        }
        found.extend(files);
    }
    if named.is_empty() {
        let beside = EXTENSIONS.map(|extension| topology.with_extension(format!("test.{extension}")));
        let folder = topology.with_file_name("tests");
        found.extend(beside.iter().filter(|path| path.exists()).cloned());
        if folder.is_dir() {
            found.extend(in_folder(&folder)?);
        }
        if found.is_empty() {
            let (file, folder) = (beside[0].display(), folder.display());
            return Err(Usage(format!("there are no cases; write them in {file} or {folder}/*.yaml, or name a file")));
        }
    }
    Ok(found)
}

fn in_folder(folder: &Path) -> Result<Vec<PathBuf>, Usage> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.map_err(file::unreadable(folder))?;
    // Editors and archivers leave hidden files of the same ending.
    let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let is_yaml =
        |path: &Path| path.extension().is_some_and(|own| EXTENSIONS.iter().any(|it| own.eq_ignore_ascii_case(it)));
    paths.retain(|path| is_yaml(path) && !is_hidden(path));
    paths.sort();
    Ok(paths)
}
