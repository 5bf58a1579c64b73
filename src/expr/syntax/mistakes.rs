//! Says why an expression did not parse, in terms of what was written and not of the grammar.

use cel::ParseError;

use super::tokens::{self, Token};
use crate::expr::CompileError;

pub fn explain(source: &str, tokens: &[Token<'_>], errors: &[ParseError]) -> Vec<CompileError> {
    if tokens.is_empty() {
        return vec![CompileError::new(0..source.len(), "the expression is empty")];
    }
    let is_about_depth = |error: &ParseError| {
        error.msg.contains("Recursion limit") || format!("{:?}", error.source).contains("Recursion limit")
    };
    if errors.iter().any(is_about_depth) {
        return vec![super::too_deep(source)];
    }
    // After an unclosed quote, what looks like code is text.
    let code = tokens.iter().position(|token| matches!(token.text, "\"" | "'")).map_or(tokens.len(), |at| at + 1);
    let mut mistakes: Vec<_> = (0..code).filter_map(|at| slip(tokens, at)).collect();
    if mistakes.is_empty() {
        mistakes.extend(unmatched_bracket(tokens));
    }
    if mistakes.is_empty() {
        // The parser's later errors mostly follow from its first.
        mistakes.push(reword(source, tokens, errors.first()));
    }
    mistakes
}

/// A habit from another language.
fn slip(tokens: &[Token<'_>], at: usize) -> Option<CompileError> {
    let token = &tokens[at];
    let follows_dot =
        matches!(tokens[..at], [.., Token { text: ".", .. }] | [.., Token { text: ".", .. }, Token { text: "?", .. }]);
    let next = tokens.get(at + 1).filter(|next| next.span.start == token.span.end);
    let help = match (token.text, next.map(|next| next.text)) {
        ("\"" | "'", _) => {
            let error = CompileError::new(token.span.clone(), "this string is never closed");
            return Some(error.help(format!("end it with {} on the same line", token.text)));
        }
        ("?", Some(".")) => {
            let error = CompileError::new(token.span.start..token.span.end + 1, "unexpected `?.`");
            return Some(error.help("write `.?` to select a field that may be absent"));
        }
        ("=" | "===", _) => "write `==` to compare",
        ("!==" | "<>", _) => "write `!=`",
        ("&", _) => "write `&&`",
        ("|", _) => "write `||`",
        ("??", _) => "write `a.?b.orValue(default)`",
        ("=>", _) => "name the variable first, as in `items.map(i, i.qty)`; to compare, write `>=`",
        ("$", Some("{")) => "`${…}` is not filled in here; write `env.NAME`",
        ("#", _) => "a comment inside an expression starts with `//`",
        ("“" | "”" | "‘" | "’", _) => "write straight quotes",
        _ if follows_dot => return None,
        ("and" | "AND", _) => "write `&&`",
        ("or" | "OR", _) => "write `||`",
        ("not" | "NOT", _) => "write `!`, as in `!(a in b)`",
        ("if", _) => "write `condition ? a : b`",
        _ => return None,
    };
    Some(unexpected(token).help(help))
}

fn unmatched_bracket(tokens: &[Token<'_>]) -> Option<CompileError> {
    tokens.iter().rev().filter(|token| token.partner.is_none()).find_map(|token| {
        let fault = match token.text {
            "(" | "[" | "{" => "is never closed",
            ")" | "]" | "}" => "has no matching opening bracket",
            _ => return None,
        };
        Some(CompileError::new(token.span.clone(), format!("this `{}` {fault}", token.text)))
    })
}

fn reword(source: &str, tokens: &[Token<'_>], error: Option<&ParseError>) -> CompileError {
    let (position, message) = error.map_or(((1, 1), ""), |error| (error.pos, error.msg.as_str()));
    let at = tokens::at_offset(tokens, offset_of(source, position));
    let Some(token) = tokens.get(at) else {
        let last = &tokens[tokens.len() - 1];
        return CompileError::new(last.span.clone(), format!("the expression ends too soon, after `{}`", last.text));
    };
    let here = |message: &str| CompileError::new(token.span.clone(), message);
    if message.starts_with("reserved identifier") {
        here(&format!("`{}` is a reserved word", token.text))
    } else if ["int", "uint", "double"].iter().any(|kind| message.starts_with(&format!("invalid {kind} literal"))) {
        here("this number is out of range").help("for more digits, write `decimal(\"…\")`")
    } else if token.text.contains('\\') && (message.starts_with("invalid") || message.contains("token recognition")) {
        here("this string has an invalid escape").help(r#"double the backslash, or write a raw string: r"\d+""#)
    } else if at > 0 && tokens[at - 1].text == "." {
        unexpected(token).help("for a field with such a name, write `a[\"name\"]`; for an item of a list, `a[0]`")
    } else {
        unexpected(token)
    }
}

fn unexpected(token: &Token<'_>) -> CompileError {
    CompileError::new(token.span.clone(), format!("unexpected `{}`", token.text))
}

/// The parser counts lines and characters from 1.
fn offset_of(source: &str, (line, column): (isize, isize)) -> usize {
    let line_start: usize = source.split_inclusive('\n').take(line.max(1) as usize - 1).map(str::len).sum();
    let column = source[line_start..].char_indices().nth(column.max(1) as usize - 1);
    column.map_or(source.len(), |(offset, _)| line_start + offset)
}
