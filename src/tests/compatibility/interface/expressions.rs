//! What an expression can name.

use std::collections::BTreeMap;

use super::source;
use crate::expr::{MACROS, Scope, Style, all_functions};
use crate::steps::aggregate::AggregateFunction;

pub fn names() -> Vec<String> {
    let mut lines = Vec::from_iter(MACROS.iter().map(|(_, usage)| format!("macro {usage}")));
    lines.extend(AggregateFunction::NAMES.iter().map(|(name, _)| format!("aggregate {name}")));
    lines.extend(functions());
    lines.extend(variables());
    lines
}

/// A line for each way to call one.
fn functions() -> Vec<String> {
    let mut lines = Vec::new();
    for function in all_functions() {
        let (name, result) = (function.name, function.result.map(|it| format!(" -> {it}")).unwrap_or_default());
        let is_open = *function.arity.end() == usize::MAX;
        for count in if is_open { *function.arity.start()..=*function.arity.start() } else { function.arity.clone() } {
            let arguments = |count| [vec!["_"; count], Vec::from_iter(is_open.then_some("..."))].concat().join(", ");
            if !matches!(function.style, Style::Method) {
                lines.push(format!("function {name}({}){result}", arguments(count)));
            }
            if !matches!(function.style, Style::Global) && count > 0 {
                lines.push(format!("function _.{name}({}){result}", arguments(count - 1)));
            }
        }
    }
    lines
}

/// Those with fixed names, and the fields that are known beforehand, such as those of `meta` and of a call's reply.
fn variables() -> Vec<String> {
    let (code, mut lines) = (source::code(""), Vec::new());
    let one = source::found(r#"\.declare(?:_with_fields)?\(("\w+")"#, &code);
    let several = source::found(r"\[([^\[\]]*)\]\.map\(\|name\| scope\.declare\(", &code);
    for [names] in one.into_iter().chain(several) {
        lines.extend(source::quoted(names).map(|name| format!("variable {name}")));
    }
    // It is built in, and not declared.
    let has_env = Scope::new(BTreeMap::from([("A".to_owned(), String::new())]).into()).compile("env.A").is_ok();
    lines.extend(has_env.then(|| "variable env".to_owned()));
    for [owner, names] in source::found(r"const (\w+)_FIELDS: \[&str; \d+\] =\s*\[([^\]]*)\]", &code) {
        lines.extend(source::quoted(names).map(|name| format!("field {}.{name}", owner.to_lowercase())));
    }
    lines
}
