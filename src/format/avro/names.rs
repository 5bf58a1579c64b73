//! Full names, and legal stand-ins for the names that the specification forbids.

pub fn qualified(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.strip_prefix('.').unwrap_or(name).to_owned()
    } else {
        format!("{namespace}.{name}")
    }
}

/// A full name, spelt so that no enclosing namespace applies to it.
pub fn absolute(full: &str) -> String {
    if full.contains('.') { full.to_owned() } else { format!(".{full}") }
}

pub fn legal_name(full: &str) -> String {
    full.split('.').map(legal_word).collect::<Vec<_>>().join(".")
}

/// A word that is legal already stays as it is.
pub fn legal_word(word: &str) -> String {
    let mut legal = String::from(if word.is_empty() { "__x_" } else { "" });
    for (at, letter) in word.char_indices() {
        if letter.is_ascii_alphabetic() || letter == '_' || (at > 0 && letter.is_ascii_digit()) {
            legal.push(letter);
        } else {
            legal.push_str(&format!("__x{:x}_", u32::from(letter)));
        }
    }
    legal
}
