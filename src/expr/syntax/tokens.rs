//! A rough cut of the source into tokens: enough to match brackets and to spot common slips.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let alternatives = [
        r"//[^\n]*",
        r#"[bB]?[rR](?:"""(?s:.)*?"""|'''(?s:.)*?'''|"[^"\n]*"|'[^'\n]*')"#,
        r#"[bB]?(?:"""(?s:\\.|[^\\])*?"""|'''(?s:\\.|[^\\])*?'''|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')"#,
        r"`[^`\n]*`",
        r"[0-9A-Za-z_]+",
        r"[=!]==|[=!<>]=|<>|=>|&&|\|\||\?\?",
        r"[^ \t\r\n\f]",
    ];
    Regex::new(&alternatives.join("|")).expect("the pattern is valid")
});

pub struct Token<'s> {
    pub text: &'s str,
    pub span: Range<usize>,
    /// A bracket has the position among the tokens of the one that matches it.
    pub partner: Option<usize>,
}

/// Leaves out comments.
pub fn scan(source: &str) -> Vec<Token<'_>> {
    let mut tokens: Vec<Token<'_>> = Vec::new();
    let mut open: Vec<usize> = Vec::new();
    for found in TOKEN.find_iter(source).filter(|found| !found.as_str().starts_with("//")) {
        let (text, at) = (found.as_str(), tokens.len());
        let partner = open.pop_if(|last| matches!((tokens[*last].text, text), ("(", ")") | ("[", "]") | ("{", "}")));
        if let Some(partner) = partner {
            tokens[partner].partner = Some(at);
        } else if matches!(text, "(" | "[" | "{") {
            open.push(at);
        }
        tokens.push(Token { text, span: found.range(), partner });
    }
    tokens
}

/// The position of the token that holds or follows a byte, or the count of tokens if none does.
pub fn at_offset(tokens: &[Token<'_>], offset: usize) -> usize {
    tokens.partition_point(|token| token.span.end <= offset)
}
