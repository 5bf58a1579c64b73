//! Holds the public interface, as the code defines it, against the list in `tests/golden/interface.txt`.

mod commands;
mod expressions;
mod files;
mod json;
mod library;
mod metrics;
mod source;
mod wire;

use std::collections::BTreeSet;

use super::golden;

/// Each line begins with its kind.
fn defined() -> BTreeSet<String> {
    let kinds: [fn() -> Vec<String>; 10] = [
        commands::commands,
        commands::environment,
        commands::exit_codes,
        expressions::names,
        files::keys,
        json::keys,
        library::items,
        metrics::series,
        wire::headers,
        wire::routes,
    ];
    kinds.iter().flat_map(|lines| lines()).collect()
}

fn listed() -> BTreeSet<String> {
    let text = golden::read("interface.txt");
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(str::to_owned).collect()
}

fn missing(of: &BTreeSet<String>, from: &BTreeSet<String>) -> String {
    of.difference(from).map(|line| format!("{line}\n")).collect()
}

#[test]
fn nothing_that_is_listed_has_gone_or_changed() {
    let gone = missing(&listed(), &defined());
    assert!(
        gone.is_empty(),
        "These lines of tests/golden/interface.txt no longer hold, which breaks what users have written against a \
         release. Restore them; change the list only if all that worked still does.\n\n{gone}"
    );
}

#[test]
fn everything_public_is_listed() {
    let new = missing(&defined(), &listed());
    assert!(
        new.is_empty(),
        "These are public and not in tests/golden/interface.txt. Add them there if they are meant to stay for good. \
         A `required` one in a command or section that is already listed is a break.\n\n{new}"
    );
}
