//! `${VAR}`, `${VAR:-default}` and `${file:path}` in settings. What they bring in is never read
//! again, as YAML or for more variables.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::Environment;

const MAX_DEPTH: usize = 16;

pub struct Unfilled {
    pub message: String,
    pub fix: String,
    /// It is written correctly, but the variable or the file is not there.
    pub is_absent: bool,
}

pub fn expand(text: &str, env: &Environment, folder: &Path) -> Result<String, Unfilled> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            rest = after;
            continue;
        }
        let Some(end) = closing_brace(after) else {
            let message = format!("`${{` is not closed, or nests deeper than {MAX_DEPTH} levels");
            let message = if after.matches("${").count() < MAX_DEPTH { "`${` is not closed".into() } else { message };
            let fix = "close it with `}`, or write `$${` for the characters themselves";
            return Err(Unfilled { message, fix: fix.into(), is_absent: false });
        };
        expanded.push_str(&look_up(&after[..end], env, folder)?);
        rest = &after[end + 1..];
    }
    Ok(expanded + rest)
}

/// Where the `${` before `text` is closed, past the variables inside it.
pub fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 1;
    for (at, brace) in text.match_indices(['{', '}']) {
        match brace {
            "}" if depth == 1 => return Some(at),
            "}" => depth -= 1,
            _ if !text[..at].ends_with('$') => {}
            _ if depth == MAX_DEPTH => break,
            _ => depth += 1,
        }
    }
    None
}

/// The help for a refused value that has a variable as a shell writes it.
pub fn hint(text: &str) -> Option<String> {
    static BARE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\$\(?([A-Z_][A-Z0-9_]*)\b|^\$([A-Za-z_]\w*)$|^%(\w+)%$").expect("the pattern is fixed")
    });
    let found = BARE.captures(text)?;
    let (whole, [name]) = found.extract();
    // Further in, it may be a piece of a password in a URL.
    let name = if text.starts_with(whole) { name } else { "NAME" };
    Some(format!("for an environment variable, write `${{{name}}}`"))
}

/// The first variable in `text`, without its default, which may be a secret.
pub(super) fn first_in(text: &str) -> Option<String> {
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$\{([A-Za-z_]\w*)([:}])").expect("the pattern is fixed"));
    let (_, [name, end]) = VARIABLE.captures(text)?.extract();
    Some(format!("${{{name}{}}}", if end == ":" { ":…" } else { "" }))
}

fn look_up(inside: &str, env: &Environment, folder: &Path) -> Result<String, Unfilled> {
    if let Some(path) = inside.strip_prefix("file:") {
        let text = crate::base::text::read_file(&folder.join(expand(path, env, folder)?), super::MAX_FILE_BYTES)
            .map_err(|error| Unfilled {
                message: format!("cannot read {path}: {error}"),
                fix: "a path that is not absolute starts from the folder of the file that names it".into(),
                is_absent: true,
            })?;
        return Ok(text.trim_end_matches(['\r', '\n']).to_owned());
    }
    let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        let fix = "write `${NAME}`, `${NAME:-default}` or `${file:path}`";
        return Err(Unfilled { message: "this is not a variable's name".into(), fix: fix.into(), is_absent: false });
    }
    let value = env.get(name).map(String::as_str).filter(|value| !value.is_empty() || default.is_none());
    if let (None, Some(default)) = (value, default) {
        return expand(default, env, folder);
    }
    value.map(str::to_owned).ok_or_else(|| Unfilled {
        message: format!("the environment variable {name} is not set"),
        fix: format!("set it, or give a default: `${{{name}:-…}}`"),
        is_absent: true,
    })
}
