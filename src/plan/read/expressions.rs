//! Compiles the expressions of a stage, and explains the ways in which YAML bites them.

use saphyr_parser::ScalarStyle;

use super::mistake::{Mistake, Span};
use super::reader::YamlReader;
use super::yaml::{Node, NodeContent, QUOTE_IT};
use crate::expr::{CompileError, Program, Scope};
use crate::plan::Template;

const USE_ENV: &str = "variables are not filled into expressions; write `env.NAME`";

pub fn expression(reader: &mut YamlReader<'_>, scope: &mut Scope, node: &Node) -> Option<Program> {
    let (source, style) = match &node.kind {
        _ if node.is_blank() => return reader.refuse(node, "the expression is missing", "write it after the colon"),
        NodeContent::Scalar(source, style) => (source.as_str(), *style),
        _ => return reader.refuse(node, "expected one expression, not a list or a mapping", QUOTE_IT),
    };
    let quoted = matches!(style, ScalarStyle::SingleQuoted | ScalarStyle::DoubleQuoted);
    let as_text = || format!("for text, write `'\"{source}\"'`: YAML takes the outer quotes away");
    if looks_like_text(source, quoted) {
        let message = format!("`{source}` would be computed, not written as it stands");
        return reader.refuse(node, message, format!("{}; for a number, use no quotes or leading zeros", as_text()));
    }
    let is_folded = style != ScalarStyle::Literal && reader.text[node.span.clone()].trim().contains('\n');
    if is_folded && has_comment(source) {
        let message = "YAML joins these lines, so the `//` comment would swallow the rest of the expression";
        return reader.refuse(node, message, "write the expression after `|-`, which keeps its lines");
    }
    let errors = match compile(reader, scope, if source == "~" { "null" } else { source }) {
        Ok(program) if program.known_type() == Some("type") => {
            return reader.refuse(node, format!("`{source}` is a type"), as_text());
        }
        Ok(program) => return Some(program),
        Err(errors) => errors,
    };
    let after = reader.text[node.span.end..].lines().next().unwrap_or_default();
    for CompileError { span, message, help, unknown_name } in errors {
        let fix = if source.contains("${") {
            USE_ENV.to_owned()
        } else if unknown_name.as_deref() == Some(source)
            && (quoted || source.starts_with(char::is_uppercase) || help.is_none())
        {
            as_text()
        } else if let Some(name) = unknown_name.as_ref().filter(|name| {
            name.starts_with(char::is_uppercase) && !help.as_ref().is_some_and(|help| help.starts_with("did you"))
        }) {
            format!("for text, write `\"{name}\"`")
        } else if let Some(help) = help.as_ref().filter(|_| message.starts_with("unknown function")) {
            help.clone()
        } else if style == ScalarStyle::Plain && unknown_name.is_none() && after.trim_start().starts_with('#') {
            format!("YAML ends a value at ` #`; {QUOTE_IT}")
        } else if source.contains('(') {
            help.unwrap_or_else(|| "correct the expression".to_owned())
        } else {
            help.unwrap_or_else(|| format!("correct the expression; {}", as_text()))
        };
        reader.mistakes.push(Mistake { span: locate(reader.text, node, source, &span), message, fix });
    }
    None
}

/// An expression that is only a `part` of its node's text, as in a URL.
pub fn embedded(reader: &mut YamlReader<'_>, scope: &mut Scope, node: &Node, part: Span) -> Option<Program> {
    let source = &node.key()[part.clone()];
    let errors = match compile(reader, scope, source) {
        Ok(program) => return Some(program),
        Err(errors) => errors,
    };
    for CompileError { span, message, help, .. } in errors {
        let fix = if source.contains("${") {
            USE_ENV.to_owned()
        } else if source.starts_with('{') && source.ends_with('}') {
            "write one pair of braces around an expression".to_owned()
        } else {
            help.unwrap_or_else(|| "correct the expression between the braces".to_owned())
        };
        let span = locate(reader.text, node, node.key(), &(part.start + span.start..part.start + span.end));
        reader.mistakes.push(Mistake { span, message, fix });
    }
    None
}

fn compile(reader: &mut YamlReader<'_>, scope: &mut Scope, source: &str) -> Result<Program, Vec<CompileError>> {
    let compiled = scope.compile(source);
    reader.warnings.extend(scope.warnings.drain(..));
    compiled
}

/// `zip: 01234` would be the number 1234, and `day: "2026-03-01"` the number 2022.
fn looks_like_text(source: &str, quoted: bool) -> bool {
    let unsigned = source.strip_prefix('-').unwrap_or(source);
    let is_code = unsigned.starts_with(|first: char| first.is_ascii_digit())
        && unsigned.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-./".contains(&byte));
    let is_odd_number = matches!(unsigned.as_bytes(), [b'0', b'0'..=b'9', ..])
        || unsigned.contains(['-', '/']) && !unsigned.contains(char::is_alphabetic);
    if quoted { is_code || matches!(source, "" | "~" | "true" | "false" | "null") } else { is_code && is_odd_number }
}

fn has_comment(source: &str) -> bool {
    let (mut quote, mut characters) = (None, source.chars().peekable());
    while let Some(character) = characters.next() {
        match (quote, character) {
            (None, '/') if characters.peek() == Some(&'/') => return true,
            (None, '"' | '\'') => quote = Some(character),
            (Some(_), '\\') => _ = characters.next(),
            (Some(open), _) if open == character => quote = None,
            _ => {}
        }
    }
    false
}

/// Where a part of an expression stands in the file. Quoting and folding add characters there,
/// but keep the order of the rest.
fn locate(text: &str, node: &Node, source: &str, part: &Span) -> Span {
    let mut written = text[node.span.clone()].char_indices().map(|(at, found)| (node.span.start + at, found));
    let mut located: Option<Span> = None;
    for (at, wanted) in source.char_indices().filter(|(at, wanted)| *at < part.end && !wanted.is_whitespace()) {
        let Some((place, _)) = written.find(|(_, found)| *found == wanted) else { return node.span.clone() };
        if at >= part.start {
            located = Some(located.map_or(place, |span| span.start)..place + wanted.len_utf8());
        }
    }
    located.unwrap_or_else(|| node.span.clone())
}

pub fn condition(reader: &mut YamlReader<'_>, scope: &mut Scope, node: &Node) -> Option<Program> {
    let program = expression(reader, scope, node)?;
    match program.known_type() {
        None | Some("bool" | "optional_type") => Some(program),
        Some(other) => {
            reader.refuse(node, format!("a condition must be a bool, not {other}"), "compare it, as in `a == b`")
        }
    }
}

pub fn template(reader: &mut YamlReader<'_>, scope: &mut Scope, node: &Node) -> Option<Template> {
    match &node.kind {
        NodeContent::Mapping(entries) => {
            let fields =
                entries.iter().map(|(key, value)| Some((key.key().to_owned(), template(reader, scope, value)?)));
            every(fields).map(Template::Fields)
        }
        NodeContent::List(items) => every(items.iter().map(|item| template(reader, scope, item))).map(Template::Items),
        _ => expression(reader, scope, node).map(Template::Expression),
    }
}

/// Collects into an `Option`, but goes on past a `None`, so that every mistake is noted.
pub fn every<T>(items: impl Iterator<Item = Option<T>>) -> Option<Vec<T>> {
    let items: Vec<_> = items.collect();
    items.into_iter().collect()
}
