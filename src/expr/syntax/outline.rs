//! What it takes to write one expression into another in place of a name.

use std::ops::Range;

use super::tokens;
use crate::expr::functions;

/// A word that is no field and no function.
pub struct NameUse {
    pub span: Range<usize>,
    /// No operator stands beside it, so any expression can take its place without brackets.
    pub stands_alone: bool,
}

pub fn names_in(source: &str) -> Vec<NameUse> {
    let tokens = tokens::scan(source);
    let text = |at: usize| tokens.get(at).map_or("", |token| token.text);
    let names = tokens.iter().enumerate().filter_map(|(at, token)| {
        let (before, after) = (text(at.wrapping_sub(1)), text(at + 1));
        let is_field = before == "." || before == "?" && text(at.wrapping_sub(2)) == ".";
        let is_method_call = after == "." && text(at + 3) == "(";
        let is_function = after == "("
            || is_method_call && functions::all().any(|it| it.name.split_once('.') == Some((token.text, text(at + 2))));
        let stands_alone = ["", "(", "[", ",", ":"].contains(&before) && ["", ")", "]", "}", ","].contains(&after);
        (is_word(token.text) && !is_field && !is_function).then(|| NameUse { span: token.span.clone(), stands_alone })
    });
    names.collect()
}

/// An expression as a part of another.
pub struct Operand {
    /// It ends here, before any comment that would swallow what follows it.
    pub end: usize,
    /// It has an operator outside of all brackets.
    pub needs_brackets: bool,
}

impl Operand {
    pub fn of(source: &str) -> Operand {
        let (tokens, mut at, mut needs_brackets) = (tokens::scan(source), 0, false);
        while let Some(token) = tokens.get(at) {
            let selects = token.text == "." || token.text == "?" && at > 0 && tokens[at - 1].text == ".";
            let is_value = is_word(token.text) && token.text != "in" || token.text.ends_with(['"', '\'', '`']);
            needs_brackets |= !(selects || is_value || token.partner.is_some());
            at = token.partner.unwrap_or(at).max(at) + 1;
        }
        Operand { end: tokens.last().map_or(0, |token| token.span.end), needs_brackets }
    }
}

fn is_word(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
