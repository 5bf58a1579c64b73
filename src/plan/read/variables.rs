//! `${VAR}`, `${VAR:-default}` and `${file:path}` in settings. What they bring in is never read
//! again, as YAML or for more variables.

use std::path::Path;

use super::Environment;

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
        let Some((inside, after)) = after.split_once('}').filter(|(inside, _)| !inside.contains("${")) else {
            let fix = "close it with `}` before the next one, or write `$${` for the characters themselves";
            return Err(Unfilled { message: "`${` is not closed".into(), fix: fix.into(), is_absent: false });
        };
        expanded.push_str(&look_up(inside, env, folder)?);
        rest = after;
    }
    Ok(expanded + rest)
}

fn look_up(inside: &str, env: &Environment, folder: &Path) -> Result<String, Unfilled> {
    if let Some(path) = inside.strip_prefix("file:") {
        let text =
            crate::base::text::read_file(&folder.join(path), super::MAX_FILE_BYTES).map_err(|error| Unfilled {
                message: format!("cannot read {path}: {error}"),
                fix: "a path that is not absolute starts from the topology file's folder".into(),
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
    value.or(default).map(str::to_owned).ok_or_else(|| Unfilled {
        message: format!("the environment variable {name} is not set"),
        fix: format!("set it, or give a default: `${{{name}:-…}}`"),
        is_absent: true,
    })
}
