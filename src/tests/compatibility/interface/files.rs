//! The keys of topology files and of files of cases, from the tables that their reader goes by.

use crate::app::cases;
use crate::topology::keys::{self, KeyShape, Section};

pub fn keys() -> Vec<String> {
    let mut lines = Vec::new();
    section("topology ", &keys::FILE, &mut lines);
    section("cases ", &cases::keys::FILE, &mut lines);
    lines
}

fn section(prefix: &str, section: &Section, lines: &mut Vec<String>) {
    for key in section.keys {
        let path = format!("{prefix}{}", key.name);
        lines.extend(key.required.then(|| format!("{path}: required")));
        shape(&path, &key.shape, lines);
    }
}

/// Each form that a key takes gets a line, so that one more changes no other.
fn shape(path: &str, of: &KeyShape, lines: &mut Vec<String>) {
    match of {
        KeyShape::Text => lines.push(format!("{path}: text")),
        KeyShape::Number => lines.push(format!("{path}: number")),
        KeyShape::Flag => lines.push(format!("{path}: flag")),
        KeyShape::Expression => lines.push(format!("{path}: expression")),
        KeyShape::Template => lines.push(format!("{path}: template")),
        KeyShape::Choice(names) => lines.extend(names().iter().map(|name| format!("{path}: choice {name}"))),
        KeyShape::List(item) => shape(&format!("{path}[]"), item, lines),
        KeyShape::ByName(item) => shape(&format!("{path}.*"), item, lines),
        KeyShape::Section(inner) => section(&format!("{path}."), inner, lines),
        KeyShape::AnyOf(shapes) => shapes.iter().for_each(|one| shape(path, one, lines)),
    }
}
