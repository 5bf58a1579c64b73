//! Text with `${VAR}` and `{expression}` in it, as a URL or a computed topic has.

use super::{Node, Reach, Span, YamlReader, variables};

pub enum Piece {
    Text(String),
    /// A variable that an offline command lacks, as it is written.
    Unknown(String),
    /// The span lies between its braces, in the node's text.
    Expression(Span),
}

pub fn has_expression(node: &Node) -> bool {
    node.scalar().is_some_and(|text| text.match_indices('{').any(|(at, _)| !text[..at].ends_with('$')))
}

/// Only the file's own text is searched for braces, never what a variable brings in. `fix_for` says what to do
/// about a stray brace.
pub fn split(reader: &mut YamlReader<'_>, node: &Node, what: &str, fix_for: fn(char) -> String) -> Option<Vec<Piece>> {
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
                let fix = format!("close the expression and its quotes, or {}", fix_for('{'));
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
            return reader.refuse(node, format!("this {what} has a `}}` with no `{{`"), fix_for('}'));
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
