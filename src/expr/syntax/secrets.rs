//! Keeps a key that is written out in an expression from the messages that quote the expression.

use super::tokens;

/// Takes the place of each byte of a hidden literal, so that positions stay as they were.
pub const HIDDEN: char = '\0';

/// The source without the string and bytes literals in the first argument of each `hmacSha256`.
pub fn without_keys(source: &str) -> String {
    let (tokens, mut shown) = (tokens::scan(source), source.to_owned());
    for call in (0..tokens.len()).filter(|&at| tokens[at].text == "hmacSha256") {
        let mut depth = 0;
        for token in &tokens[call + 1..] {
            match token.text {
                "(" | "[" | "{" => depth += 1,
                ")" | "]" | "}" => depth -= 1,
                "," if depth == 1 => break,
                text if depth > 0 && text.ends_with(['"', '\'']) => {
                    shown.replace_range(token.span.clone(), &HIDDEN.to_string().repeat(text.len()));
                }
                _ => {}
            }
            if depth <= 0 {
                break;
            }
        }
    }
    shown
}
