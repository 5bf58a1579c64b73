//! The `url` of an `http` step: text with `${VAR}` and `{expression}`.
//!
//! No message quotes it, since a variable may bring in a secret.

use reqwest::Url;

use super::UrlPart;
use crate::steps::prelude::*;

enum Piece {
    Text(String),
    /// A variable that an offline command lacks, as it is written.
    Unknown(String),
    /// The span lies between its braces, in the node's text.
    Expression(Span),
}

/// A message and its fix.
type UrlError = (&'static str, &'static str);

const NOT_A_URL: UrlError =
    ("expected an http or https URL", "write http://host:port/path or https://host:port/path, or check its variables");

pub fn read(reader: &mut YamlReader<'_>, scope: &mut Scope, node: &Node) -> Option<Vec<UrlPart>> {
    if node.key().trim().is_empty() {
        return reader.refuse(node, NOT_A_URL.0, NOT_A_URL.1);
    }
    let noted = reader.mistakes.len();
    let pieces = split(reader, node)?;
    if let Some((message, fix)) = flaw(&pieces).filter(|_| reader.mistakes.len() == noted) {
        reader.note(node, message, fix);
    }
    let parts = every(pieces.into_iter().map(|piece| match piece {
        Piece::Text(text) | Piece::Unknown(text) => Some(UrlPart::Text(text)),
        Piece::Expression(span) => embedded(reader, scope, node, span).map(UrlPart::Expression),
    }))?;
    let mut joined = Vec::new();
    for part in parts {
        match (joined.last_mut(), part) {
            (Some(UrlPart::Text(before)), UrlPart::Text(text)) => before.push_str(&text),
            (_, part) => joined.push(part),
        }
    }
    Some(joined)
}

/// Only the file's own text is searched for braces, never what a variable brings in.
fn split(reader: &mut YamlReader<'_>, node: &Node) -> Option<Vec<Piece>> {
    let written = node.key().trim_end();
    let (mut pieces, mut at) = (Vec::new(), written.len() - written.trim_start().len());
    while at < written.len() {
        let rest = &written[at..];
        let (length, piece) = if rest.starts_with("${") || rest.starts_with("$${") {
            let end = match rest.strip_prefix("${") {
                Some(inside) => variables::closing_brace(inside).map(|end| end + 2),
                None => rest.find('}'),
            };
            let length = end.map_or(rest.len(), |end| end + 1);
            (length, variable(reader, node, &rest[..length]))
        } else if rest.starts_with('{') {
            let Some(end) = closing_brace(rest.as_bytes()) else {
                let fix = "close the expression and its quotes, or write `%7B` for the character itself";
                return reader.refuse(node, "`{` is not closed", fix);
            };
            if rest[1..end].trim().is_empty() {
                return reader.refuse(
                    node,
                    "there is no expression between the braces",
                    "write one, as in `{value.id}`",
                );
            }
            (end + 1, Piece::Expression(at + 1..at + end))
        } else if rest.starts_with('}') {
            return reader.refuse(node, "this URL has a `}` with no `{`", "write `%7D` for the character itself");
        } else {
            let next = rest.char_indices().skip(1).find(|(_, character)| "${}".contains(*character));
            let length = next.map_or(rest.len(), |(length, _)| length);
            (length, Piece::Text(rest[..length].to_owned()))
        };
        match (pieces.last_mut(), piece) {
            (Some(Piece::Text(before)), Piece::Text(text)) => before.push_str(&text),
            (_, piece) => pieces.push(piece),
        }
        at += length;
    }
    Some(pieces)
}

fn variable(reader: &mut YamlReader<'_>, node: &Node, written: &str) -> Piece {
    variables::expand(written, &reader.env, reader.folder).map(Piece::Text).unwrap_or_else(|unfilled| {
        if !(unfilled.is_absent && reader.reach == Reach::Offline) {
            reader.note(node, unfilled.message, unfilled.fix);
        }
        Piece::Unknown(written.to_owned())
    })
}

/// Where the `{` that starts `text` is closed, past CEL's own maps and strings.
fn closing_brace(text: &[u8]) -> Option<usize> {
    let (mut depth, mut at) = (0, 0);
    loop {
        match *text.get(at)? {
            b'{' => depth += 1,
            b'}' if depth == 1 => return Some(at),
            b'}' => depth -= 1,
            quote @ (b'"' | b'\'') => {
                let is_raw = text[at - 1].eq_ignore_ascii_case(&b'r');
                let triple = [quote; 3];
                let mark = if text[at..].starts_with(&triple) { &triple[..] } else { &triple[..1] };
                at += mark.len();
                while !text.get(at..)?.starts_with(mark) {
                    at += if text.get(at) == Some(&b'\\') && !is_raw { 2 } else { 1 };
                }
                at += mark.len() - 1;
            }
            _ => {}
        }
        at += 1;
    }
}

/// The first that shows without knowing the missing variables.
fn flaw(pieces: &[Piece]) -> Option<UrlError> {
    let (mut sample, mut is_known, mut in_fragment) = (String::new(), true, false);
    for piece in pieces {
        match piece {
            // Parsers drop or reinterpret these, and so might end the host somewhere else than we do.
            Piece::Text(text) if text.contains(|c: char| c.is_whitespace() || c.is_control() || c == '\\') => {
                let fix = "write a space as `%20`, keep the URL on one line, and check its variables";
                return Some(("this URL holds white space, a control character or a backslash", fix));
            }
            Piece::Text(text) => {
                in_fragment |= text.contains('#');
                sample.push_str(text);
            }
            Piece::Unknown(_) => {
                is_known = false;
                sample.push('x');
            }
            Piece::Expression(_) => {
                if let Some(flaw) = misplaced(&sample, is_known, in_fragment) {
                    return Some(flaw);
                }
                sample.push('x');
            }
        }
    }
    let is_url = after_scheme(&sample).is_some_and(|rest| !rest.starts_with('/')) && Url::parse(&sample).is_ok();
    (is_known && !is_url).then_some(NOT_A_URL)
}

/// Says what is wrong with an expression that follows `before`, if anything.
fn misplaced(before: &str, is_known: bool, in_fragment: bool) -> Option<UrlError> {
    if in_fragment {
        let fix = "move it to the path or the query, or write `%23` for the character itself";
        return Some(("an expression cannot stand after `#`, since that part is never sent", fix));
    }
    if is_known && !after_scheme(before).is_some_and(|rest| rest.contains(['/', '?'])) {
        if before.contains(['/', '?']) && after_scheme(before).is_none() {
            return Some(NOT_A_URL);
        }
        let fix = "start with http://host/ or https://host/, written out or from a `${VARIABLE}`";
        return Some(("an expression may stand only in the path or the query, so that no record picks the host", fix));
    }
    // `%2{x}` would let a record spell `%2F`.
    matches!(before.as_bytes(), [.., b'%'] | [.., b'%', b'0'..=b'9' | b'a'..=b'f' | b'A'..=b'F'])
        .then_some(("an expression cannot complete a `%` escape", "write `%25` for the character itself"))
}

fn after_scheme(url: &str) -> Option<&str> {
    let (scheme, rest) = url.split_once("://")?;
    ["http", "https"].iter().any(|known| known.eq_ignore_ascii_case(scheme)).then_some(rest)
}
