//! How deeply a schema's source nests. The compiler limits messages, but would run out of stack in an option's value,
//! and out of stack or memory in a name of very many parts.

pub const MAX_LEVELS: usize = 64;

/// Counts open brackets, and the dots of one name.
pub fn is_too_deep(source: &str) -> bool {
    let (mut rest, mut brackets, mut dots) = (source.as_bytes(), 0usize, 0);
    while let Some(&byte) = rest.split_off_first() {
        match (byte, rest.first()) {
            (b'/', Some(b'/')) => rest = after(rest, b"\n"),
            (b'/', Some(b'*')) => rest = after(&rest[1..], b"*/"),
            (b'"' | b'\'', _) => rest = after_string(rest, byte),
            (b'{' | b'<' | b'[', _) => (brackets, dots) = (brackets + 1, 0),
            (b'}' | b'>' | b']', _) => (brackets, dots) = (brackets.saturating_sub(1), 0),
            (b';' | b',' | b':' | b'=', _) => dots = 0,
            (b'.', _) => dots += 1,
            _ => {}
        }
        if brackets + dots > MAX_LEVELS {
            return true;
        }
    }
    false
}

fn after<'a>(text: &'a [u8], end: &[u8]) -> &'a [u8] {
    text.windows(end.len()).position(|window| window == end).map_or(&[], |at| &text[at + end.len()..])
}

/// One that is not closed ends with its line.
fn after_string(mut rest: &[u8], quote: u8) -> &[u8] {
    while let Some(&byte) = rest.split_off_first().filter(|&&byte| byte != quote && byte != b'\n') {
        if byte == b'\\' {
            rest.split_off_first();
        }
    }
    rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_strings_neither_count_nor_hide_what_follows() {
        let deep = "{.".repeat(MAX_LEVELS + 1);
        for aside in [format!("// {deep}\n"), format!("/* \n{deep} */"), format!(r#""\"{deep}'" '{deep}'"#)] {
            assert!(!is_too_deep(&aside), "{aside}");
            assert!(is_too_deep(&(aside + &deep)));
        }
    }
}
