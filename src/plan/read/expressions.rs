//! Compiles the expressions of a stage, and explains the ways in which YAML bites them.

use saphyr_parser::ScalarStyle;

use super::definitions::expand;
use super::expansion::{Expansion, Traced};
use super::mistake::{Mistake, Span, USED_HERE};
use super::reader::YamlReader;
use super::yaml::{Node, NodeContent, QUOTE_IT};
use super::{odd_spaces, variables};
use crate::expr::{self, CompileError, Program, Scope, Warning};
use crate::plan::Template;

const USE_ENV: &str = "variables are not filled into expressions; write `env.NAME`";

pub fn expression(reader: &mut YamlReader<'_>, scope: &mut Scope, node: &Node) -> Option<Program> {
    let (source, style) = match &node.kind {
        _ if node.is_blank() => return reader.refuse(node, "the expression is missing", "write it after the colon"),
        NodeContent::Scalar(source, style) => (source.as_str(), *style),
        _ => return reader.refuse(node, "expected one expression, not a list or a mapping", QUOTE_IT),
    };
    if looks_like_text(source, is_quoted(node)) {
        let message = format!("`{source}` would be computed, not written as it stands");
        let otherwise = match source {
            "true" | "false" | "null" | "~" => "for the value itself, drop the quotes",
            _ => "for a number, use no quotes or leading zeros",
        };
        return reader.refuse(node, message, format!("{}; {otherwise}", as_text(source)));
    }
    let is_folded = style != ScalarStyle::Literal && reader.text[node.span.clone()].trim().contains('\n');
    if is_folded && has_comment(source) {
        let message = "YAML joins these lines, so the `//` comment would swallow the rest of the expression";
        return reader.refuse(node, message, "write the expression after `|-`, which keeps its lines");
    }
    let expansion = expand(reader, node, 0..source.len())?;
    let program = compile(reader, scope, node, &expansion, None)?;
    if program.known_type() == Some("type") {
        return reader.refuse(node, format!("`{source}` is a type"), as_text(source));
    }
    Some(program)
}

/// An expression that is only a `part` of its node's text, as in a URL.
pub fn embedded(reader: &mut YamlReader<'_>, scope: &mut Scope, node: &Node, part: Span) -> Option<Program> {
    let expansion = expand(reader, node, part.clone())?;
    compile(reader, scope, node, &expansion, Some(&node.key()[part]))
}

/// `embedded` is the expression as it was written, if that is not all of its node's text.
fn compile(
    reader: &mut YamlReader<'_>,
    scope: &mut Scope,
    node: &Node,
    expansion: &Expansion,
    embedded: Option<&str>,
) -> Option<Program> {
    let compiled = scope.compile(&expansion.text);
    reader.warnings.append(&mut scope.warnings);
    let errors = match compiled {
        Ok(program) => return check_literals(reader, node, expansion).map(|()| program),
        Err(errors) => errors,
    };
    for mut error in errors {
        let traced = expansion.trace(node, &error.span);
        if let Some(name) = error.unknown_name.as_ref().filter(|_| !suggests_a_name(&error)) {
            error.help = reader.definitions.help(name).or(error.help);
        }
        if let Some(name) = error.message.strip_prefix("unknown function `").and_then(|rest| rest.split('`').next()) {
            error.help = reader.definitions.help_for_call(name).or(error.help);
        }
        let first = expansion.text.get(error.span.start..).and_then(|rest| rest.chars().next());
        if let Some((name, fix)) = first.and_then(odd_spaces::describe) {
            (error.message, error.help) = (format!("the expression has {name}"), Some(fix.to_owned()));
        }
        let fix = match embedded.filter(|_| traced.used_at.is_empty()) {
            Some(source) => fix_in_part(source, &error),
            None => fix_in_whole(reader, traced.node, &error),
        };
        note_traced(reader, &traced, error.message, &fix);
    }
    None
}

/// The mistake stands where the text was written, and names each use that has brought it in.
fn note_traced(reader: &mut YamlReader<'_>, traced: &Traced<'_>, message: String, fix: &str) {
    let mistake = Mistake::new(&traced.node.locate(reader.text, &traced.part), message, fix);
    reader.mistakes.push(traced.used_at.iter().fold(mistake, |mistake, place| mistake.and(place, USED_HERE)));
}

/// A `${NAME}` in a string stays as it is written. As a key, that text would be one that everyone knows.
fn check_literals(reader: &mut YamlReader<'_>, node: &Node, expansion: &Expansion) -> Option<()> {
    for literal in expr::literals_in(&expansion.text) {
        let Some(variable) = variables::first_in(&expansion.text[literal.clone()]) else { continue };
        let message = format!("`{variable}` in a string of an expression stays as it is written");
        if expr::calls(&expansion.text, "hmacSha256") {
            let message = format!("{message}, so `hmacSha256` would use that text");
            note_traced(reader, &expansion.trace(node, &literal), message, USE_ENV);
            return None;
        }
        reader.warnings.push(Warning { message, fix: USE_ENV });
    }
    Some(())
}

fn is_quoted(node: &Node) -> bool {
    matches!(node.kind, NodeContent::Scalar(_, ScalarStyle::SingleQuoted | ScalarStyle::DoubleQuoted))
}

fn fix_in_whole(reader: &YamlReader<'_>, node: &Node, error: &CompileError) -> String {
    let (source, CompileError { help, unknown_name, .. }) = (node.key(), error);
    let is_plain = matches!(node.kind, NodeContent::Scalar(_, ScalarStyle::Plain));
    let after = reader.text[node.span.end..].lines().next().unwrap_or_default();
    if source.contains("${") {
        USE_ENV.to_owned()
    } else if unknown_name.as_deref() == Some(source)
        && (is_quoted(node) || source.starts_with(char::is_uppercase) || help.is_none())
    {
        match help.as_ref().filter(|_| reader.definitions.has_in_any_case(source)) {
            Some(help) => format!("{help} Otherwise, {}", as_text(source)),
            None => as_text(source),
        }
    } else if let Some(name) =
        unknown_name.as_ref().filter(|name| name.starts_with(char::is_uppercase) && !suggests_a_name(error))
    {
        format!("for text, write `\"{name}\"`")
    } else if let Some(help) = help.as_ref().filter(|_| error.message.starts_with("unknown function")) {
        help.clone()
    } else if is_plain && unknown_name.is_none() && after.trim_start().starts_with('#') {
        format!("YAML ends a value at ` #`; {QUOTE_IT}")
    } else if source.contains('(') {
        help.clone().unwrap_or_else(|| "correct the expression".to_owned())
    } else {
        help.clone().unwrap_or_else(|| format!("correct the expression; {}", as_text(source)))
    }
}

fn fix_in_part(source: &str, error: &CompileError) -> String {
    if source.contains("${") {
        USE_ENV.to_owned()
    } else if source.starts_with('{') && source.ends_with('}') {
        "write one pair of braces around an expression".to_owned()
    } else {
        error.help.clone().unwrap_or_else(|| "correct the expression between the braces".to_owned())
    }
}

fn suggests_a_name(error: &CompileError) -> bool {
    error.help.as_ref().is_some_and(|help| help.starts_with("did you"))
}

fn as_text(source: &str) -> String {
    format!("for text, write `'\"{source}\"'`: YAML takes the outer quotes away")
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

pub fn condition(reader: &mut YamlReader<'_>, scope: &mut Scope, node: &Node) -> Option<Program> {
    if is_quoted(node) && matches!(node.key(), "true" | "false") {
        return reader.refuse(node, format!("in quotes, `{}` looks like text", node.key()), "drop the quotes");
    }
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
