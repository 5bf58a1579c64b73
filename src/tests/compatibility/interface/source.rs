//! The text of the source, for what has no table to ask. `cargo fmt` keeps its layout regular.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

const ONLY_TESTS: [&str; 2] = ["tests", "simulator"];

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// The Rust files at or under this path in `src`, but for tests.
pub fn files(under: &str) -> Vec<String> {
    let path = src().join(under);
    if ONLY_TESTS.iter().any(|name| path.file_stem().unwrap() == *name) {
        Vec::new()
    } else if path.is_dir() {
        let entries = fs::read_dir(path).unwrap().map(|entry| Path::new(under).join(entry.unwrap().file_name()));
        entries.flat_map(|entry| files(entry.to_str().unwrap())).collect()
    } else {
        Vec::from_iter(under.ends_with(".rs").then(|| under.to_owned()))
    }
}

/// Of those files, without comments and tests.
pub fn code(under: &str) -> String {
    let of_file = |file: String| {
        let text = fs::read_to_string(src().join(&file)).unwrap_or_else(|error| panic!("src/{file}: {error}"));
        let lines = text.lines().take_while(|line| *line != "mod tests {");
        String::from_iter(lines.filter(|line| !line.trim_start().starts_with("//")).flat_map(|line| [line, "\n"]))
    };
    files(under).into_iter().map(of_file).collect()
}

/// The `N` groups of each match.
pub fn found<'t, const N: usize>(pattern: &str, text: &'t str) -> Vec<[&'t str; N]> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|groups| groups.extract().1).collect()
}

/// The contents of the string literals.
pub fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('"').skip(1).step_by(2)
}
