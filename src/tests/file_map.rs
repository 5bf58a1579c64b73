//! Holds the file map of `docs/architecture.md` against the source.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

const PAGE: &str = include_str!("../../docs/architecture.md");
const UNMAPPED: [&str; 4] = ["allocator", "lib", "main", "tests"];

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// The map, and the sections after it.
fn map() -> &'static str {
    PAGE.split_once("## File map").unwrap().1
}

/// As the first column names them, from the top.
fn modules() -> Vec<&'static str> {
    let rows = map().lines().skip_while(|line| !line.starts_with("|-")).take_while(|line| line.starts_with('|'));
    rows.flat_map(|row| quoted(row.split('|').nth(1).unwrap())).collect()
}

fn stem(path: &Path) -> &str {
    path.file_stem().unwrap().to_str().unwrap()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Without comments and tests, which may name any module.
fn code(path: &Path) -> String {
    if stem(path) == "tests" {
        String::new()
    } else if path.is_dir() {
        entries(path).iter().map(|path| code(path)).collect()
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        let text = fs::read_to_string(path).unwrap();
        let lines = text.lines().take_while(|line| *line != "mod tests {");
        lines.filter(|line| !line.trim_start().starts_with("//")).flat_map(|line| [line, "\n"]).collect()
    } else {
        String::new()
    }
}

#[test]
fn the_map_names_every_module() {
    let modules = modules();
    for path in entries(&src()) {
        let is_named = modules.iter().any(|module| path.ends_with(module));
        assert!(is_named || UNMAPPED.contains(&stem(&path)), "the map lacks {}", path.display());
    }
}

#[test]
fn every_path_that_it_names_is_there() {
    let modules = modules();
    let is_inside = |name: &&str| name.split_once('/').is_some_and(|(folder, _)| modules.contains(&folder));
    for name in modules.iter().copied().chain(quoted(map()).filter(is_inside)) {
        assert!(src().join(name).exists(), "there is no src/{name}");
    }
}

#[test]
fn imports_point_down() {
    let (modules, import) = (modules(), Regex::new(r"\bcrate::(\w+|\{[^;]*)").unwrap());
    for (at, module) in modules.iter().enumerate() {
        let above = Vec::from_iter(modules[..at].iter().map(|name| name.trim_end_matches(".rs")));
        for found in import.captures_iter(&code(&src().join(module))) {
            let mut names = found[1].split(|letter: char| !letter.is_alphanumeric() && letter != '_');
            assert_eq!(names.find(|name| above.contains(name)), None, "`{module}` imports a module above it");
        }
    }
}
