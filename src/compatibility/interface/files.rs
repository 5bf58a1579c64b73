//! The keys of topology files and of files of cases, from the tables that their reader goes by.

use crate::cases;
use crate::topology::keys::{self, Section, Shape};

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
fn shape(path: &str, of: &Shape, lines: &mut Vec<String>) {
    match of {
        Shape::Text => lines.push(format!("{path}: text")),
        Shape::Number => lines.push(format!("{path}: number")),
        Shape::Flag => lines.push(format!("{path}: flag")),
        Shape::Expression => lines.push(format!("{path}: expression")),
        Shape::Template => lines.push(format!("{path}: template")),
        Shape::Choice(names) => lines.extend(names().iter().map(|name| format!("{path}: choice {name}"))),
        Shape::List(item) => shape(&format!("{path}[]"), item, lines),
        Shape::ByName(item) => shape(&format!("{path}.*"), item, lines),
        Shape::Section(inner) => section(&format!("{path}."), inner, lines),
        Shape::AnyOf(shapes) => shapes.iter().for_each(|one| shape(path, one, lines)),
    }
}
